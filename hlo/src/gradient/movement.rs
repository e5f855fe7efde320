//! Rules of ops that move elements by a fixed pattern. Each is the op that moves them back.

use super::{Backward, Cotangents};
use crate::{Builder, Dims, ElementType, Op, PadDimension, Result, Size, SliceDimension, Value};

/// Transposes `x` so that its dimensions' `labels` rise.
pub(super) fn sort_dimensions(b: &Builder, x: Value, labels: &[usize]) -> Result<Value> {
    let mut order: Dims = (0..labels.len()).collect();
    order.sort_by_key(|&dimension| labels[dimension]);
    b.transpose(x, &order)
}

pub(super) fn total(b: &Builder, x: Value) -> Result<Value> {
    b.sum(x, &(0..b.rank(x)).collect::<Dims>())
}

pub(super) fn reshape(cx: &Backward) -> Result<Cotangents> {
    cx.each(|_| cx.reshape_sized(cx.cotangent(0)?, &cx.sizes(cx.inputs[0])))
}

pub(super) fn broadcast(cx: &Backward, mapping: &[usize]) -> Result<Cotangents> {
    let sizes = cx.sizes(cx.inputs[0]);
    let g = cx.cotangent(0)?;
    let grown = cx.sizes(g);
    let source = |dimension: usize| {
        let is_repeated = |&from: &usize| sizes[from] != grown[dimension] && cx.are_equal(&sizes[from], 1);
        mapping.iter().position(|&to| to == dimension).filter(|from| !is_repeated(from))
    };
    let repeated: Dims = (0..grown.len()).filter(|&dimension| source(dimension).is_none()).collect();
    let kept: Dims = (0..grown.len()).filter_map(source).collect();
    let sums = if repeated.is_empty() { g } else { cx.sum(g, &repeated)? };
    cx.each(|_| cx.reshape_sized(sort_dimensions(cx, sums, &kept)?, &sizes))
}

pub(super) fn concatenate(cx: &Backward, dimension: usize) -> Result<Cotangents> {
    let mut starts = vec![Size::ZERO];
    for (position, &part) in cx.inputs.iter().enumerate() {
        starts.push(&starts[position] + &cx.sizes(part)[dimension]);
    }
    cx.each(|position| {
        let count = cx.sizes(cx.inputs[position])[dimension].clone();
        cx.slice_sized(cx.cotangent(0)?, dimension, starts[position].clone(), count, 1)
    })
}

pub(super) fn slice_along(cx: &Backward, dimension: usize, start: &Size, stride: usize) -> Result<Cotangents> {
    cx.each(|_| spread(cx, cx.cotangent(0)?, dimension, start, stride))
}

pub(super) fn slice(cx: &Backward, ranges: &[SliceDimension]) -> Result<Cotangents> {
    let undo =
        |g, (dimension, range): (usize, &SliceDimension)| spread(cx, g, dimension, &range.start.into(), range.stride);
    cx.each(|_| ranges.iter().enumerate().try_fold(cx.cotangent(0)?, undo))
}

/// Puts `g` among zeros, where a slice along one dimension took the input's elements from.
fn spread(cx: &Backward, g: Value, dimension: usize, start: &Size, stride: usize) -> Result<Value> {
    let zero = cx.scalar(cx.element(g), 0)?;
    let mut padding = vec![PadDimension::default(); cx.rank(g)];
    padding[dimension].interior = stride - 1;
    let g = cx.pad(g, zero, &padding)?;
    let high = &cx.sizes(cx.inputs[0])[dimension] - start - &cx.sizes(g)[dimension];
    cx.pad_sized(g, zero, dimension, start.clone(), high)
}

pub(super) fn pad_along(cx: &Backward, dimension: usize, low: &Size, high: &Size) -> Result<Cotangents> {
    let g = cx.cotangent(0)?;
    let zero = cx.scalar(cx.element(cx.outputs[0]), 0)?;
    cx.each(|position| match position {
        0 => cx.pad_sized(g, zero, dimension, -low, -high),
        _ => filler(cx, |x, filler| cx.pad_sized(x, filler, dimension, low.clone(), high.clone())),
    })
}

pub(super) fn pad(cx: &Backward, padding: &[PadDimension]) -> Result<Cotangents> {
    cx.each(|position| match position {
        0 => unpad(cx, cx.cotangent(0)?, cx.inputs[0], padding),
        _ => filler(cx, |x, filler| cx.pad(x, filler, padding)),
    })
}

/// The elements of `g` that lie where padding put those of `x`, and zeros for any that it cropped.
pub(super) fn unpad(b: &Builder, g: Value, x: Value, padding: &[PadDimension]) -> Result<Value> {
    let undone = padding.iter().map(|amounts| PadDimension { low: -amounts.low, high: -amounts.high, interior: 0 });
    let mut g = b.pad(g, b.scalar(b.element(g), 0)?, &undone.collect::<Vec<_>>())?;
    for (dimension, size) in b.sizes(x).into_iter().enumerate() {
        g = b.slice_sized(g, dimension, Size::ZERO, size, padding[dimension].interior + 1)?;
    }
    Ok(g)
}

pub(super) fn mask(cx: &Backward, op: &Op) -> Result<Cotangents> {
    cx.each(|position| match position {
        0 => cx.apply(op.clone(), &[cx.cotangent(0)?, cx.scalar(cx.element(cx.outputs[0]), 0)?]),
        _ => filler(cx, |x, filler| cx.apply(op.clone(), &[x, filler])),
    })
}

/// The cotangent of the scalar that `fill` puts among the input's elements.
fn filler(cx: &Backward, fill: impl FnOnce(Value, Value) -> Result<Value>) -> Result<Value> {
    let [no, yes] = [0, 1].map(|flag| cx.scalar(ElementType::Bool, flag));
    let is_filler = fill(cx.broadcast_like(no?, cx.inputs[0], &[])?, yes?)?;
    total(cx, cx.term(is_filler).select(cx.term(cx.cotangent(0)?), 0.0).value()?)
}
