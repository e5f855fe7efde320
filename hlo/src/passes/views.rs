//! Ops that only move elements: dropping those that move nothing, and merging neighbours.

use smallvec::SmallVec;

use super::{Node, Rewriter};
use crate::{Dims, Op, PadDimension, SliceDimension, Value};

/// A slice is looked for in at most this many parts of a concatenation, which keeps the sweep linear.
const MAX_SEARCHED_PARTS: usize = 256;

impl Rewriter<'_> {
    pub fn reshape(&mut self, x: Value, dims: &[usize]) -> Option<Value> {
        if self.shape(x).dims[..] == *dims { Some(x) } else { self.apply(Op::Reshape(dims.into()), &[x]) }
    }

    /// The dense block of `sizes` at `starts`.
    pub fn block(&mut self, x: Value, starts: &[usize], sizes: &[usize]) -> Option<Value> {
        let ranges = starts.iter().zip(sizes).map(|(&start, &size)| range(start, size, 1));
        self.apply(Op::Slice(ranges.collect()), &[x])
    }
}

pub(super) fn simplify(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (&x, dims) = (node.operands.first()?, &node.shape().dims);
    match node.op {
        Op::Reshape(_) | Op::Slice(_) if r.shape(x).dims == *dims => Some(x),
        Op::Concatenate(_) if node.operands.len() == 1 => Some(x),
        Op::Reshape(_) => match r.producer(x)? {
            (Op::Reshape(_), &[source]) => r.reshape(source, dims),
            _ => None,
        },
        Op::Transpose(permutation) => transpose(r, x, permutation, dims),
        Op::Reverse(dimensions) => reverse(r, x, dimensions),
        Op::Slice(ranges) if !dims.contains(&0) => slice(r, x, ranges, dims),
        Op::Pad(padding) => pad(r, x, node.operands[1], padding, dims),
        _ => None,
    }
}

fn transpose(r: &mut Rewriter, x: Value, permutation: &[usize], dims: &[usize]) -> Option<Value> {
    if let Some((Op::Transpose(inner), &[source])) = r.producer(x) {
        return r.apply(Op::Transpose(permutation.iter().map(|&dimension| inner[dimension]).collect()), &[source]);
    }
    let keeps_order = permutation.iter().zip(dims).filter(|(_, size)| **size != 1).is_sorted();
    keeps_order.then(|| r.reshape(x, dims))?
}

fn reverse(r: &mut Rewriter, x: Value, dimensions: &[usize]) -> Option<Value> {
    let (source, inner) = match r.producer(x) {
        Some((Op::Reverse(inner), &[source])) => (source, &inner[..]),
        _ => (x, &[][..]),
    };
    let dims = &r.shape(x).dims;
    let flipped: Dims =
        (0..dims.len()).filter(|d| dims[*d] > 1 && dimensions.contains(d) != inner.contains(d)).collect();
    if flipped.is_empty() {
        return Some(source);
    }
    (source != x || flipped[..] != *dimensions).then(|| r.apply(Op::Reverse(flipped), &[source]))?
}

/// The range of `count` elements. That of a single element has stride 1.
fn range(start: usize, count: usize, stride: usize) -> SliceDimension {
    let stride = if count > 1 { stride } else { 1 };
    SliceDimension { start, limit: start + (count * stride).saturating_sub(stride - 1), stride }
}

fn slice(r: &mut Rewriter, x: Value, given: &[SliceDimension], dims: &[usize]) -> Option<Value> {
    let mut ranges: SmallVec<[_; 2]> =
        given.iter().zip(dims).map(|(given, &count)| range(given.start, count, given.stride)).collect();
    // No shape bounds a stride that is never taken, so it must not reach the arithmetic on positions.
    if ranges.iter().zip(given).any(|(range, given)| range.stride != given.stride) {
        return r.apply(Op::Slice(ranges), &[x]);
    }
    let source = match r.producer(x)? {
        (Op::Slice(inner), &[source]) => {
            for ((outer, inner), &count) in ranges.iter_mut().zip(inner).zip(dims) {
                *outer = range(inner.start + outer.start * inner.stride, count, outer.stride * inner.stride);
            }
            source
        }
        (&Op::Concatenate(dimension), parts) => {
            let mut offset = 0;
            let part = parts.iter().take(MAX_SEARCHED_PARTS).find(|&&part| {
                offset += r.shape(part).dims[dimension];
                offset > ranges[dimension].start
            })?;
            let size = r.shape(*part).dims[dimension];
            ranges[dimension] = within(ranges[dimension], (offset - size) as i64, size)?;
            *part
        }
        (Op::Pad(padding), &[source, _]) if padding.iter().all(|amounts| amounts.interior == 0) => {
            for ((range, amounts), &size) in ranges.iter_mut().zip(padding).zip(&r.shape(source).dims) {
                *range = within(*range, amounts.low, size)?;
            }
            source
        }
        _ => return None,
    };
    r.apply(Op::Slice(ranges), &[source])
}

/// `range` relative to a part of `size` at `offset`, if it lies wholly in there.
fn within(range: SliceDimension, offset: i64, size: usize) -> Option<SliceDimension> {
    let shifted = |position: usize| usize::try_from(position as i64 - offset).ok().filter(|&position| position <= size);
    Some(SliceDimension { start: shifted(range.start)?, limit: shifted(range.limit)?, ..range })
}

fn pad(r: &mut Rewriter, x: Value, filler: Value, padding: &[PadDimension], dims: &[usize]) -> Option<Value> {
    // As with a slice's stride, no shape bounds the interior of a dimension that has none.
    let tight = |(&amounts, &size): (&PadDimension, &usize)| PadDimension {
        interior: if size > 1 { amounts.interior } else { 0 },
        ..amounts
    };
    let tightened: SmallVec<_> = padding.iter().zip(&r.shape(x).dims).map(tight).collect();
    if tightened[..] != *padding {
        return r.apply(Op::Pad(tightened), &[x, filler]);
    }
    if padding.iter().all(|amounts| amounts.low <= 0 && amounts.high <= 0 && amounts.interior == 0) {
        let starts: Dims = padding.iter().map(|amounts| amounts.low.unsigned_abs() as usize).collect();
        return r.block(x, &starts, dims);
    }
    match r.producer(x)? {
        (Op::Broadcast { .. }, &[source]) if source == filler => r.broadcast(filler, dims, &[]),
        (Op::Pad(inner), &[source, inner_filler]) if inner_filler == filler => {
            let merge = |(outer, inner): (&PadDimension, &PadDimension)| {
                let merged = PadDimension { low: inner.low + outer.low, high: inner.high + outer.high, ..*inner };
                (inner.low >= 0 && inner.high >= 0 && outer.interior == 0).then_some(merged)
            };
            r.apply(Op::Pad(padding.iter().zip(inner).map(merge).collect::<Option<_>>()?), &[source, filler])
        }
        _ => None,
    }
}
