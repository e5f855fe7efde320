//! Gathers and scatters. An index that is out of range is an error if it is known, or if indices are checked.
//! Otherwise it is clamped by a read and skipped by a write.

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{BinaryOp, ElementType, Result, Size, Value, ensure};

use super::op;
use crate::helpers::*;
use crate::lower::is_small;
use crate::{Context, Halves, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("Gather", gather).halves(Halves::Stored),
        op("GatherElements", gather_elements).halves(Halves::Stored),
        op("GatherND", gather_coordinates).halves(Halves::Stored),
        op("Scatter", scatter_elements),
        op("ScatterElements", scatter_elements),
        op("ScatterND", scatter_coordinates),
        op("TensorScatter", tensor_scatter).halves(Halves::Stored),
    ]
}

/// The second input, with negative indices counted from the end of `sizes`.
///
/// Large weights are not read: a computation must not depend on their values.
fn indices(cx: &Context, sizes: &[Size]) -> Result<Value> {
    let wrapped = wrap_indices(cx, cx.input(1)?, sizes)?;
    let bounds = Bounds::wrapping(sizes);
    match cx.known(1).filter(|known| is_small(known.shape())) {
        Some(known) => bounds.check(cx, known)?,
        None => cx.check_indices(1, &bounds)?,
    }
    Ok(wrapped)
}

/// The first input, the axis and its size.
fn data_and_axis(cx: &Context) -> Result<(Value, usize, Size)> {
    let x = cx.input(0)?;
    let axis = axis(cx.attrs.or("axis", 0)?, cx.rank(x))?;
    Ok((x, axis, cx.sizes(x)[axis].clone()))
}

fn gather(cx: &Context) -> Result<Value> {
    let (x, axis, size) = data_and_axis(cx)?;
    if let Some(known) = cx.known(1).filter(|known| known.shape().count() == 1) {
        let index = cx.int(1)?;
        Bounds::wrapping(&[&size]).check(cx, known)?;
        let slice = cx.slice_sized(x, axis, if index < 0 { size + index } else { index.into() }, Size::ONE, 1)?;
        return cx.reshape_sized(slice, &spliced(&cx.sizes(x), axis, &cx.input_sizes(1)?));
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

/// How an element and its updates become one.
#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Combine(BinaryOp),
    Mean,
}

fn scatter(cx: &Context, x: Value, coordinates: Value, updates: Value) -> Result<Value> {
    let named = [
        ("none", Reduction::Replace),
        ("add", Reduction::Combine(BinaryOp::Add)),
        ("mul", Reduction::Combine(BinaryOp::Mul)),
        ("max", Reduction::Combine(BinaryOp::Max)),
        ("min", Reduction::Combine(BinaryOp::Min)),
        ("mean", Reduction::Mean),
    ];
    match cx.attrs.choice("reduction", &named)? {
        Reduction::Replace => scatter_nd(cx, x, coordinates, updates, None),
        Reduction::Combine(op) => scatter_nd(cx, x, coordinates, updates, Some(op)),
        Reduction::Mean => scatter_mean(cx, x, coordinates, updates),
    }
}

fn scatter_elements(cx: &Context) -> Result<Value> {
    let (x, axis, size) = data_and_axis(cx)?;
    scatter(cx, x, element_coordinates(cx, indices(cx, &[size])?, axis)?, cx.input(2)?)
}

fn scatter_coordinates(cx: &Context) -> Result<Value> {
    let [x, given, updates] = cx.inputs()?;
    scatter(cx, x, indices(cx, &addressed_sizes(cx, x, given, 0)?)?, updates)
}

/// Writes each sample's new steps into a cache, from that sample's own position on.
fn tensor_scatter(cx: &Context) -> Result<Value> {
    let [cache, update] = cx.inputs()?;
    let axis = axis(cx.attrs.or("axis", -2)?, cx.rank(cache))?;
    ensure!(axis > 0, "the sequence axis cannot be the batch axis");
    let mut steps = positions(cx, &sizes_from_rank(cx, update, axis + 1)?[..=axis], axis)?;
    if let Some(starts) = cx.optional(2)? {
        steps = cx.add(steps, along(cx, cx.convert(starts, ElementType::I64)?, steps, 0)?)?;
    }
    if cx.attrs.choice("mode", &[("linear", false), ("circular", true)])? {
        steps = floor_mod(cx, steps, cx.size(&cx.sizes(cache)[axis])?)?;
    }
    scatter_nd(cx, cache, element_coordinates(cx, steps, axis)?, update, None)
}
