//! Pools.

use luffer_hlo::{BinaryOp, Builder, Dims, Result, Value, Window, WindowDimension};

use super::op;
use super::window::*;
use crate::helpers::*;
use crate::{Attribute, Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("MaxPool", max),
        op("AveragePool", |cx| average(cx, cx.input(0)?)),
        op("LpPool", |cx| {
            norm(cx, cx.input(0)?, power(cx)?, |powers| sum_pool(cx, powers, windows(cx, powers)?.whole))
        }),
        op("GlobalMaxPool", |cx| global(cx, cx.input(0)?, |x, axes| reduce(cx, BinaryOp::Max, x, axes))),
        op("GlobalAveragePool", |cx| global(cx, cx.input(0)?, |x, axes| mean(cx, x, axes))),
        op("GlobalLpPool", |cx| {
            global(cx, cx.input(0)?, |x, axes| norm(cx, x, power(cx)?, |powers| sum(cx, powers, axes)))
        }),
        op("MaxUnpool", max_unpool).constants(&[2]),
    ]
}

/// Windows with an entry for every dimension of the input.
struct Windows {
    /// With the padding that the node asks for.
    stated: Window,
    /// With what `ceil_mode` adds to that.
    whole: Window,
}

fn windows(cx: &Context, x: Value) -> Result<Windows> {
    let dims = sizes_from_rank(cx, x, 3)?;
    let mut stated = padded_window(cx, &dims[2..], &sizes(cx.attrs.require("kernel_shape")?)?)?;
    stated.insert_many(0, [WindowDimension::of_size(1); 2]);
    let mut whole = stated.clone();
    if cx.attrs.or("ceil_mode", false)? && auto_pad(cx)? == AutoPad::Explicit {
        whole.iter_mut().zip(dims).skip(2).for_each(|(dimension, size)| round_output_up(cx, dimension, &size));
    }
    Ok(Windows { stated, whole })
}

fn max(cx: &Context) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let window = windows(cx, x)?.whole;
    let column_major = cx.attrs.or("storage_order", false)?;
    if cx.output_count() < 2 {
        return Ok(vec![max_pool(cx, x, window)?]);
    }
    // Of equal elements the first in row-major order wins, whichever order the result counts in.
    let dims = cx.dims(x);
    let labels = cx.reshape(positions(cx, &[product(&dims)], 0)?, &dims)?;
    let [maxima, places] = max_pool_with_labels(cx, x, labels, window)?;
    Ok(vec![maxima, if column_major { take(cx, column_major_positions(cx, &dims)?, places, 0, 0)? } else { places }])
}

/// For each element in row-major order, its position if the first spatial dimension runs fastest within each channel.
fn column_major_positions(b: &Builder, dims: &[usize]) -> Result<Value> {
    let mut order: Dims = (0..dims.len()).collect();
    order[2..].reverse();
    let stored: Dims = order.iter().map(|&axis| dims[axis]).collect();
    regroup(b, positions(b, &[product(dims)], 0)?, &stored, &order, &[product(dims)])
}

pub fn average(cx: &Context, x: Value) -> Result<Value> {
    let Windows { stated, whole } = windows(cx, x)?;
    average_pool(cx, x, whole, cx.attrs.or("count_include_pad", false)?.then_some(&stated))
}

/// It was a float in opset 1.
fn power(cx: &Context) -> Result<f64> {
    match cx.attrs.raw("p") {
        Some(&Attribute::Float(p)) => Ok(p.into()),
        _ => Ok(factor("p", cx.attrs.or("p", 2)?)? as f64),
    }
}

pub fn global(cx: &Context, x: Value, function: impl Fn(Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let spatial: Dims = (2..rank_from(cx, x, 2)?).collect();
    keep_dims(cx, function(x, &spatial)?, x, &spatial)
}

fn max_unpool(cx: &Context) -> Result<Value> {
    let [x, indices] = cx.inputs()?;
    let mut dims = dims_from_rank(cx, x, 3)?;
    let window = explicit_window(cx, &sizes(cx.attrs.require("kernel_shape")?)?)?;
    check_count("spatial dimensions in the kernel", dims.len() - 2, window.len())?;
    for (length, pool) in dims[2..].iter_mut().zip(&window) {
        *length = size((*length as i64 - 1) * pool.stride as i64 + extent(pool) - pool.low - pool.high)?;
    }
    let dims = cx.optional_ints(2)?.map_or(Ok(dims), |given| sizes(&given))?;
    let zeros = cx.full(&cx.shape(x).with_dims(&[product(&dims)]), 0)?;
    cx.reshape(scatter_nd(cx, zeros, cx.reshape(indices, &[cx.shape(x).count(), 1])?, flatten(cx, x)?, None)?, &dims)
}
