//! Steps that move elements by a fixed pattern.

use luffer_hlo::{Dims, ElementType, Op, PadDimension, Result, SliceDimension, Value, Values};

use super::{Scope, one};

pub(super) fn broadcast(s: &Scope, x: Value) -> Result<Values> {
    let shape = s.b.shape(x);
    let rank = shape.rank() + s.dice.count(0..=2);
    let mapping = s.dice.often_shuffled(s.dice.places(shape.rank(), rank));
    let mut dims = Dims::from_elem(1, rank);
    let mut count = shape.count();
    mapping.iter().zip(&shape.dims).for_each(|(&target, &size)| dims[target] = size);
    for size in dims.iter_mut().filter(|size| **size == 1) {
        *size = s.size_beside(count);
        count *= *size;
    }
    s.b.push(Op::Broadcast { dims, mapping }, &[x])
}

/// Splits and merges dimensions, not always along their borders.
pub(super) fn reshape(s: &Scope, x: Value) -> Result<Values> {
    let mut dims = s.b.dims(x);
    for _ in 0..s.dice.count(1..=3) {
        let at = s.dice.count(0..=dims.len().saturating_sub(1));
        match s.dice.count(0..=6) {
            0..3 if at + 1 < dims.len() => {
                let inner = dims.remove(at + 1);
                dims[at] *= inner;
            }
            3 if at + 1 < dims.len() => dims.swap(at, at + 1),
            0..6 if at < dims.len() => {
                let divisors: Vec<_> = (2..dims[at].min(300)).filter(|&d| dims[at].is_multiple_of(d)).collect();
                let inner = if divisors.is_empty() { 1 } else { s.dice.pick(&divisors) };
                dims[at] /= inner;
                dims.insert(at + 1, inner);
            }
            _ => dims.insert(at, 1),
        }
    }
    s.b.push(Op::Reshape(dims), &[x])
}

pub(super) fn transpose(s: &Scope, x: Value) -> Result<Values> {
    s.b.push(Op::Transpose(s.dice.shuffled(0..s.b.rank(x))), &[x])
}

pub(super) fn reverse(s: &Scope, x: Value) -> Result<Values> {
    s.b.push(Op::Reverse(s.dice.subset(0..s.b.rank(x))), &[x])
}

pub(super) fn slice(s: &Scope, x: Value) -> Result<Values> {
    let range = |size: usize| {
        if s.dice.percent(45) {
            return SliceDimension { start: 0, limit: size, stride: 1 };
        }
        let start = s.dice.count(0..=size / 2);
        let shortest = if s.dice.percent(2) { start } else { size.min(start + 1) };
        let limit = if s.dice.percent(40) { size } else { s.dice.count(shortest..=size) };
        SliceDimension {
            start,
            limit,
            stride: if s.dice.percent(2) { s.dice.far() } else { s.dice.pick(&[1, 1, 1, 2, 2, 3, 4]) },
        }
    };
    s.b.push(Op::Slice(s.b.dims(x).into_iter().map(range).collect()), &[x])
}

pub(super) fn pad(s: &Scope, x: Value) -> Result<Values> {
    let edge = || s.dice.pick(&[0, 0, 1, 1, 2, 3, 17, -1, -2]);
    let amounts = |size: usize| match (s.dice.count(0..=99), s.dice.far()) {
        (0..45, _) => PadDimension::default(),
        (45, far) => PadDimension { low: far as i64, high: -(far as i64), interior: 0 },
        (46, far) => PadDimension { low: 1, high: 3 - (size.saturating_sub(1) * far) as i64, interior: far },
        _ => PadDimension { low: edge(), high: edge(), interior: s.dice.pick(&[0, 0, 0, 1, 2]) },
    };
    s.b.push(Op::Pad(s.b.dims(x).into_iter().map(amounts).collect()), &[x, s.scalar(s.b.element(x))?])
}

pub(super) fn concatenate(s: &Scope, x: Value) -> Result<Values> {
    let dimension = s.dimension(x)?;
    let shape = s.b.shape(x);
    if s.dice.percent(25) {
        // A roll.
        let size = shape.dims[dimension];
        let cut = s.dice.count(0..=shape.dims[dimension]);
        let parts = [s.b.slice_along(x, dimension, cut..size)?, s.b.slice_along(x, dimension, 0..cut)?];
        return one(s.b.concatenate(&parts, dimension));
    }
    let mut parts = vec![x];
    for _ in 0..s.dice.pick(&[0, 1, 1, 1, 2, 2, 3, 9]) {
        let mut part = shape.clone();
        if s.dice.percent(50) {
            part.dims[dimension] = s.size_beside(shape.count() / shape.dims[dimension].max(1));
        }
        parts.insert(s.dice.count(0..=parts.len()), s.like(&part)?);
    }
    s.b.push(Op::Concatenate(dimension), &parts)
}

/// Joins values along a new dimension, often the last, which interleaves them.
pub(super) fn stack(s: &Scope, x: Value) -> Result<Values> {
    let shape = s.b.shape(x);
    let mut dims = s.b.dims(x);
    let dimension = if s.dice.percent(60) { dims.len() } else { s.dice.count(0..=dims.len()) };
    dims.insert(dimension, 1);
    let part = |number| s.b.reshape(if number == 0 { x } else { s.like(&shape)? }, &dims);
    let parts = (0..s.dice.count(2..=4)).map(part).collect::<Result<Vec<_>>>()?;
    one(s.b.concatenate(&parts, dimension))
}

/// Sums shifted slices of `x`, and may write the sum back into it.
pub(super) fn stencil(s: &Scope, x: Value) -> Result<Values> {
    let b = s.b;
    let dims = s.b.dims(x);
    let stride = s.dice.pick(&[1, 1, 1, 2, 3, 8]);
    let margins: Dims = dims.iter().map(|&size| s.dice.count(0..=2).min(size.saturating_sub(1))).collect();
    let shifted = |_| {
        let range = |(&size, &margin): (&usize, &usize)| {
            let start = s.dice.count(0..=margin);
            SliceDimension { start, limit: start + size - margin, stride: if margin > 0 { stride } else { 1 } }
        };
        b.slice(x, &dims.iter().zip(&margins).map(range).collect::<Vec<_>>())
    };
    let sum = (0..s.dice.count(1..=9)).map(shifted).try_fold(shifted(0)?, |sum, term| b.add(sum, term?))?;
    if s.dice.percent(60) {
        return one(Ok(sum));
    }
    let starts =
        margins.iter().map(|&margin| b.scalar(ElementType::I32, margin as i32 / 2)).collect::<Result<Vec<_>>>()?;
    one(b.dynamic_update_slice(x, sum, &starts))
}
