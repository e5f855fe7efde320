//! Host routines that pick out as many elements as the data says.

use std::collections::BTreeMap;

use luffer_hlo::{ElementType, Result, Shape, Tensor, ensure, invalid, row_major_strides};

use super::{check_limit, product, spliced};

/// The flat positions of the elements that are not zero.
pub fn nonzero_positions(x: &Tensor) -> Result<Vec<usize>> {
    // A complex number is zero if both its parts are.
    let parts = if x.element().is_complex() { 2 } else { 1 };
    let flags =
        x.reinterpret(Shape::new(x.element().real(), &[x.shape().count() * parts]))?.convert(ElementType::Bool)?;
    let numbers = flags.bytes().chunks(parts).enumerate();
    Ok(numbers.filter(|(_, flags)| flags.contains(&1)).map(|(position, _)| position).collect())
}

/// The i64 coordinates of the elements that are not zero: one element to a row if `as_rows`, or else to a column.
pub fn nonzero(x: &Tensor, as_rows: bool) -> Result<Tensor> {
    let (found, dims, strides) = (nonzero_positions(x)?, x.dims(), row_major_strides(x.dims()));
    let coordinate = &|position: usize, axis: usize| (position / strides[axis] % dims[axis]) as i64;
    if as_rows {
        let rows = found.iter().flat_map(|&position| (0..dims.len()).map(move |axis| coordinate(position, axis)));
        Tensor::from_vec(&[found.len(), dims.len()], rows.collect())
    } else {
        let rows = (0..dims.len()).flat_map(|axis| found.iter().map(move |&position| coordinate(position, axis)));
        Tensor::from_vec(&[dims.len(), found.len()], rows.collect())
    }
}

/// The slices at the given positions along an axis.
pub fn slices(x: &Tensor, axis: usize, positions: &[usize]) -> Result<Tensor> {
    let dims = x.dims();
    let within = dims.get(axis).is_some_and(|size| positions.iter().all(|position| position < size));
    ensure!(within, "a position is out of range along axis {axis} of {}", x.shape());
    let shape = x.shape().with_dims(&spliced(dims, axis, &[positions.len()]));
    let run = product(&dims[axis + 1..]) * x.element().bytes();
    let mut bytes = Vec::with_capacity(shape.bytes());
    for block in x.bytes().chunks((dims[axis] * run).max(1)) {
        positions.iter().for_each(|position| bytes.extend_from_slice(&block[position * run..][..run]));
    }
    Tensor::new(shape, bytes)
}

/// Stacks tensors of one shape along a new axis.
pub fn stack_tensors(parts: &[Tensor], axis: usize) -> Result<Tensor> {
    let shape = parts.first().ok_or_else(|| invalid!("expected at least one tensor to stack"))?.shape();
    for part in parts {
        ensure!(part.shape() == shape, "cannot stack {shape} with {}", part.shape());
    }
    let (before, after) = shape.dims.split_at(super::axis(axis as i64, shape.rank() + 1)?);
    let stacked = shape.with_dims(&[before, &[parts.len()], after].concat());
    let run = product(&shape.dims[axis..]) * shape.element.bytes();
    let mut bytes = Vec::with_capacity(stacked.bytes());
    for start in (0..shape.bytes()).step_by(run.max(1)) {
        parts.iter().for_each(|part| bytes.extend_from_slice(&part.bytes()[start..][..run]));
    }
    Tensor::new(stacked, bytes)
}

/// The distinct slices along an axis.
pub struct Unique {
    /// Where each first occurs.
    pub first: Vec<usize>,
    /// Which of them each slice of the input is.
    pub inverse: Vec<usize>,
    pub counts: Vec<usize>,
}

/// Whether [`unique`] takes one NaN for another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nans {
    Equal,
    Distinct,
}

/// In ascending order if `sorted`, with NaN last, or else in order of first occurrence.
pub fn unique(x: &Tensor, axis: usize, sorted: bool, nans: Nans) -> Result<Unique> {
    ensure!(axis < x.dims().len() && !x.element().is_complex(), "cannot order {} along axis {axis}", x.shape());
    let size = x.dims()[axis];
    let run = product(&x.dims()[axis + 1..]);
    let keys = order_keys(x, nans);
    check_limit("a number of empty slices", if keys.is_empty() { size } else { 0 }, 1 << 20)?;
    let mut groups = BTreeMap::<Vec<i64>, Vec<usize>>::new();
    for position in 0..size {
        let key = keys.chunks((size * run).max(1)).flat_map(|block| &block[position * run..][..run]);
        groups.entry(key.copied().collect()).or_default().push(position);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    if !sorted {
        groups.sort_unstable_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; size];
    groups.iter().enumerate().for_each(|(rank, group)| group.iter().for_each(|&position| inverse[position] = rank));
    Ok(Unique {
        first: groups.iter().map(|group| group[0]).collect(),
        inverse,
        counts: groups.iter().map(Vec::len).collect(),
    })
}

/// Integers that order as the elements do. Both zeros have one key.
fn order_keys(x: &Tensor, nans: Nans) -> Vec<i64> {
    let float_key = |(position, value): (usize, f64)| {
        if value.is_nan() {
            return f64::INFINITY.to_bits() as i64 + 1 + if nans == Nans::Distinct { position as i64 } else { 0 };
        }
        let bits = (value + 0.0).to_bits() as i64;
        if bits < 0 { bits ^ i64::MAX } else { bits }
    };
    match x.element() {
        ElementType::U64 => x.view::<i64>().iter().map(|bits| bits ^ i64::MIN).collect(),
        element if element.is_float() => x.to_f64s().into_iter().enumerate().map(float_key).collect(),
        _ => x.to_i64s(),
    }
}

/// Greedily keeps the best of boxes `[y1, x1, y2, x2]` that overlap no better one by more than `max_overlap`.
pub fn non_max_suppression(
    boxes: &[[f32; 4]],
    scores: &[f32],
    limit: usize,
    max_overlap: f32,
    min_score: Option<f32>,
) -> Vec<usize> {
    let qualifies = |&index: &usize| min_score.is_none_or(|least| scores[index] > least);
    let mut candidates: Vec<usize> = (0..boxes.len().min(scores.len())).filter(qualifies).collect();
    candidates.sort_by(|&first, &second| scores[second].total_cmp(&scores[first]));
    let mut kept: Vec<usize> = Vec::new();
    for candidate in candidates {
        if kept.len() < limit && !kept.iter().any(|&other| overlap(boxes[candidate], boxes[other]) > max_overlap) {
            kept.push(candidate);
        }
    }
    kept
}

/// Intersection over union; NaN for two empty boxes.
fn overlap(first: [f32; 4], second: [f32; 4]) -> f32 {
    let span =
        |corners: [f32; 4], axis: usize| (corners[axis].min(corners[axis + 2]), corners[axis].max(corners[axis + 2]));
    let common = |a, b| -> f32 {
        let length = |axis| (span(a, axis).1.min(span(b, axis).1) - span(a, axis).0.max(span(b, axis).0)).max(0.0);
        length(0) * length(1)
    };
    let intersection = common(first, second);
    intersection / (common(first, first) + common(second, second) - intersection)
}
