//! Gathers and scatters. An index that is out of range is an error if it is known, and otherwise is clamped by a read
//! and skipped by a write.

use luffer_hlo::{BinaryOp, ElementType, Result, Value, ensure};

use super::op;
use crate::helpers::*;
use crate::lower::is_small;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("Gather", gather),
        op("GatherElements", gather_elements),
        op("GatherND", gather_coordinates),
        op("Scatter", scatter_elements),
        op("ScatterElements", scatter_elements),
        op("ScatterND", scatter_coordinates),
        op("TensorScatter", tensor_scatter),
    ]
}

/// The second input, with negative indices counted from the end of `sizes`.
///
/// Large weights are not read: a computation must not depend on their values.
fn indices(cx: &Context, sizes: &[usize]) -> Result<Value> {
    if let Some(known) = small_indices(cx)? {
        for (&index, &size) in known.iter().zip(sizes.iter().cycle()) {
            resolved(index, size)?;
        }
    }
    wrap_indices(cx, cx.input(1)?, sizes)
}

fn small_indices(cx: &Context) -> Result<Option<Vec<i64>>> {
    cx.known(1).filter(|known| is_small(known.shape())).map(|_| cx.ints(1)).transpose()
}

fn resolved(index: i64, size: usize) -> Result<usize> {
    let position = if index < 0 { index + size as i64 } else { index };
    ensure!((0..size as i64).contains(&position), "index {index} is out of range for a dimension of {size}");
    Ok(position as usize)
}

/// The first input, the axis and its size.
fn data_and_axis(cx: &Context) -> Result<(Value, usize, usize)> {
    let x = cx.input(0)?;
    let axis = axis(cx.attrs.or("axis", 0)?, cx.rank(x))?;
    Ok((x, axis, cx.dims(x)[axis]))
}

fn gather(cx: &Context) -> Result<Value> {
    let (x, axis, size) = data_and_axis(cx)?;
    if let Some(&[index]) = small_indices(cx)?.as_deref() {
        let position = resolved(index, size)?;
        let slice = cx.slice_along(x, axis, position..position + 1)?;
        return cx.reshape(slice, &spliced(&cx.dims(x), axis, &cx.input_shape(1)?.dims));
    }
    take(cx, x, indices(cx, &[size])?, axis, 0)
}

fn gather_elements(cx: &Context) -> Result<Value> {
    let (x, axis, size) = data_and_axis(cx)?;
    take_along(cx, x, indices(cx, &[size])?, axis)
}

fn gather_coordinates(cx: &Context) -> Result<Value> {
    let (x, batch) = (cx.input(0)?, size(cx.attrs.or("batch_dims", 0)?)?);
    gather_nd(cx, x, indices(cx, &addressed_sizes(cx, x, cx.input(1)?, batch)?)?, batch)
}

fn reduction(cx: &Context) -> Result<Option<BinaryOp>> {
    use BinaryOp::*;
    let named = [("none", None), ("add", Some(Add)), ("mul", Some(Mul)), ("max", Some(Max)), ("min", Some(Min))];
    cx.attrs.choice("reduction", &named)
}

fn scatter_elements(cx: &Context) -> Result<Value> {
    let (x, axis, size) = data_and_axis(cx)?;
    scatter_nd(cx, x, element_coordinates(cx, indices(cx, &[size])?, axis)?, cx.input(2)?, reduction(cx)?)
}

fn scatter_coordinates(cx: &Context) -> Result<Value> {
    let [x, given, updates] = cx.inputs()?;
    scatter_nd(cx, x, indices(cx, &addressed_sizes(cx, x, given, 0)?)?, updates, reduction(cx)?)
}

/// Writes each sample's new steps into a cache, from that sample's own position on.
fn tensor_scatter(cx: &Context) -> Result<Value> {
    let [cache, update] = cx.inputs()?;
    let axis = axis(cx.attrs.or("axis", -2)?, cx.rank(cache))?;
    ensure!(axis > 0, "the sequence axis cannot be the batch axis");
    let mut steps = positions(cx, &dims_from_rank(cx, update, axis + 1)?[..=axis], axis)?;
    if let Some(starts) = cx.optional(2)? {
        steps = cx.add(steps, along(cx, cx.convert(starts, ElementType::I64)?, steps, 0)?)?;
    }
    if cx.attrs.choice("mode", &[("linear", false), ("circular", true)])? {
        steps = floor_mod(cx, steps, int(cx, cx.dims(cache)[axis] as i64)?)?;
    }
    scatter_nd(cx, cache, element_coordinates(cx, steps, axis)?, update, None)
}
