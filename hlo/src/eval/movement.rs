//! Ops that move elements by a fixed pattern. Each is a copy between two strided views.

use smallvec::SmallVec;

use super::buffer::{build, filled, with_width};
use crate::{Dims, PadDimension, Result, Shape, SliceDimension, Tensor, row_major_strides};

/// Where the elements of a block lie, counted in elements.
#[derive(Clone)]
pub(super) struct View {
    pub start: isize,
    pub strides: SmallVec<[isize; 4]>,
}

impl View {
    pub fn dense(dims: &[usize]) -> Self {
        Self { start: 0, strides: row_major_strides(dims).iter().map(|&stride| stride as isize).collect() }
    }

    /// Begins `first` elements along a dimension, and takes `count` of them, `step` apart.
    pub fn narrow(&mut self, dimension: usize, first: usize, step: isize, count: usize) {
        self.start += first as isize * self.strides[dimension];
        // The step of a single element is unbounded, and never taken.
        self.strides[dimension] *= if count > 1 { step } else { 0 };
    }

    /// A view with only these dimensions, in this order.
    pub fn along(&self, dimensions: &[usize]) -> Self {
        Self { start: self.start, strides: dimensions.iter().map(|&dimension| self.strides[dimension]).collect() }
    }
}

/// One loop of a copy.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: isize,
}

/// The loops that copy a block between two views, merged where they are contiguous in both.
pub(super) struct Copier {
    axes: SmallVec<[Axis; 4]>,
    width: usize,
}

impl Copier {
    pub fn new(shape: &Shape, from: &View, to: &View) -> Self {
        let mut axes = SmallVec::<[Axis; 4]>::new();
        for (dimension, &size) in shape.dims.iter().enumerate().filter(|(_, size)| **size != 1) {
            let axis = Axis { size, from: from.strides[dimension], to: to.strides[dimension] };
            match axes.last_mut() {
                Some(outer) if (outer.from, outer.to) == (axis.from * size as isize, axis.to * size as isize) => {
                    *outer = Axis { size: outer.size * size, ..axis };
                }
                _ => axes.push(axis),
            }
        }
        if shape.count() == 0 {
            axes = SmallVec::from_elem(Axis { size: 0, from: 0, to: 0 }, 1);
        }
        Self { axes, width: shape.element.bytes() }
    }

    pub fn copy(&self, source: &[u8], from: isize, target: &mut [u8], to: isize) {
        with_width!(self.width, WIDTH => {
            copy_axes::<WIDTH>(&self.axes, source.as_chunks().0, from, target.as_chunks_mut().0, to);
        });
    }
}

fn copy_axes<const N: usize>(axes: &[Axis], source: &[[u8; N]], from: isize, target: &mut [[u8; N]], to: isize) {
    let starts = |axis: Axis| (0..axis.size as isize).map(move |step| (from + step * axis.from, to + step * axis.to));
    match *axes {
        [] => target[to as usize] = source[from as usize],
        [Axis { size, from: 1, to: 1 }] => {
            target[to as usize..][..size].copy_from_slice(&source[from as usize..][..size]);
        }
        [Axis { size, from: 0, to: 1 }] => target[to as usize..][..size].fill(source[from as usize]),
        [axis] => starts(axis).for_each(|(from, to)| target[to as usize] = source[from as usize]),
        [axis, ref inner @ ..] => starts(axis).for_each(|(from, to)| copy_axes(inner, source, from, target, to)),
    }
}

/// Copies a block of `shape` from a view of `source` to a view of `target`.
pub(super) fn copy(shape: &Shape, source: &Tensor, from: &View, target: &mut [u8], to: &View) {
    Copier::new(shape, from, to).copy(source.bytes(), from.start, target, to.start);
}

/// The elements in a view of `x`, as a tensor of `shape`.
pub(super) fn materialize(x: &Tensor, view: &View, shape: &Shape) -> Result<Tensor> {
    let dense = View::dense(&shape.dims);
    let copier = Copier::new(shape, view, &dense);
    if shape.count() == x.shape().count() && matches!(copier.axes[..], [] | [Axis { from: 1, .. }]) {
        return x.reshape(&shape.dims);
    }
    build(shape, |output| copier.copy(x.bytes(), view.start, output, 0))
}

/// Stands for a position outside the tensor.
pub(super) const OUTSIDE: usize = usize::MAX;

/// Copies the elements at `positions` to `target`, and `filler` for each that is [`OUTSIDE`].
pub(super) fn pick(source: &[u8], positions: &[usize], filler: &[u8], target: &mut [u8]) {
    with_width!(filler.len(), WIDTH => {
        let (source, filler) = (source.as_chunks::<WIDTH>().0, &filler.as_chunks().0[0]);
        for (target, &position) in target.as_chunks_mut().0.iter_mut().zip(positions) {
            *target = *source.get(position).unwrap_or(filler);
        }
    });
}

/// Steps a row-major index, and says whether it is still within `dims`.
pub(super) fn advance(index: &mut [usize], dims: &[usize]) -> bool {
    index.iter_mut().zip(dims).rev().any(|(position, &size)| {
        *position = if *position + 1 < size { *position + 1 } else { 0 };
        *position > 0
    })
}

pub(super) fn iota(shape: &Shape, dimension: usize) -> Result<Tensor> {
    let mut line = filled(shape.dims[dimension], 0_i64)?;
    line.iter_mut().zip(0..).for_each(|(element, position)| *element = position);
    broadcast(&Tensor::vector(line).convert(shape.element)?, &shape.dims, &[dimension])
}

pub(super) fn broadcast(x: &Tensor, dims: &[usize], mapping: &[usize]) -> Result<Tensor> {
    let mut view = View { start: 0, strides: SmallVec::from_elem(0, dims.len()) };
    for ((&target, &size), stride) in mapping.iter().zip(x.dims()).zip(View::dense(x.dims()).strides) {
        view.strides[target] = if size == 1 { 0 } else { stride };
    }
    materialize(x, &view, &x.shape().with_dims(dims))
}

pub(super) fn transpose(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    materialize(x, &View::dense(x.dims()).along(permutation), &x.shape().with_dims(&x.shape().sizes(permutation)))
}

/// Undoes [`transpose`].
pub(super) fn transpose_back(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    let mut inverse: Dims = (0..permutation.len()).collect();
    inverse.sort_by_key(|&position| permutation[position]);
    transpose(x, &inverse)
}

pub(super) fn reverse(x: &Tensor, dimensions: &[usize]) -> Result<Tensor> {
    let mut view = View::dense(x.dims());
    for &dimension in dimensions {
        view.narrow(dimension, x.dims()[dimension].saturating_sub(1), -1, x.dims()[dimension]);
    }
    materialize(x, &view, x.shape())
}

pub(super) fn slice(x: &Tensor, ranges: &[SliceDimension], shape: &Shape) -> Result<Tensor> {
    let mut view = View::dense(x.dims());
    for (dimension, range) in ranges.iter().enumerate() {
        view.narrow(dimension, range.start, range.stride as isize, shape.dims[dimension]);
    }
    materialize(x, &view, shape)
}

pub(super) fn pad(x: &Tensor, filler: &Tensor, padding: &[PadDimension], shape: &Shape) -> Result<Tensor> {
    let mut result = broadcast(filler, &shape.dims, &[])?;
    let (mut from, mut to, mut kept) = (View::dense(x.dims()), View::dense(&shape.dims), x.shape().clone());
    for (dimension, amounts) in padding.iter().enumerate() {
        let step = if x.dims()[dimension] > 1 { amounts.interior + 1 } else { 1 };
        let cropped = |amount: i64| (amount.min(0).unsigned_abs() as usize).div_ceil(step);
        let (first, count) = (cropped(amounts.low), &mut kept.dims[dimension]);
        *count = count.saturating_sub(first + cropped(amounts.high));
        if *count == 0 {
            return Ok(result);
        }
        from.narrow(dimension, first, 1, *count);
        to.narrow(dimension, (amounts.low + (first * step) as i64) as usize, step as isize, *count);
    }
    copy(&kept, x, &from, super::buffer::writable(&mut result)?, &to);
    Ok(result)
}

pub(super) fn concatenate(parts: &[Tensor], dimension: usize, shape: &Shape) -> Result<Tensor> {
    build(shape, |output| {
        let mut to = View::dense(&shape.dims);
        for part in parts {
            copy(part.shape(), part, &View::dense(part.dims()), output, &to);
            to.start += part.dims()[dimension] as isize * to.strides[dimension];
        }
    })
}
