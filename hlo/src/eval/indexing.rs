//! Ops whose positions are data.

use smallvec::SmallVec;

use super::Library;
use super::buffer::{writable, zeros};
use super::movement::{Copier, View, advance, copy, materialize};
use super::region::Reducer;
use crate::summation::scatter_accumulator;
use crate::{BinaryOp, Builder, Computation, Dims, IndexDimensions, Result, Shape, Tensor};

/// The view of a block of `sizes` within `dims`, whose `starts` are clamped so that it fits.
fn block(dims: &[usize], starts: impl Iterator<Item = i128>, sizes: &[usize]) -> View {
    let mut view = View::dense(dims);
    for (dimension, start) in starts.enumerate() {
        view.start += start.clamp(0, (dims[dimension] - sizes[dimension]) as i128) as isize * view.strides[dimension];
    }
    view
}

pub(super) fn dynamic_slice(x: &Tensor, starts: &[Tensor], shape: &Shape) -> Result<Tensor> {
    materialize(x, &block(x.dims(), starts.iter().map(|start| start.integer(0)), &shape.dims), shape)
}

pub(super) fn dynamic_update_slice(mut x: Tensor, update: &Tensor, starts: &[Tensor]) -> Result<Tensor> {
    let to = block(x.dims(), starts.iter().map(|start| start.integer(0)), update.dims());
    copy(update.shape(), update, &View::dense(update.dims()), writable(&mut x)?, &to);
    Ok(x)
}

fn offset(index: &[usize], view: &View) -> isize {
    index.iter().zip(&view.strides).map(|(&position, stride)| position as isize * stride).sum()
}

/// Visits the windows in row-major order, with each one's start in the operand and its offset in `windows`.
fn for_each_window(
    rank: usize,
    indices: &Tensor,
    dimensions: &IndexDimensions,
    windows: &Shape,
    mut visit: impl FnMut(&[i128], isize) -> Result<()>,
) -> Result<()> {
    let IndexDimensions { window, operand_batch, indices_batch, index_map, index_vector, .. } = dimensions;
    let outer = indices.shape().dimensions_except(&[&[*index_vector]]);
    let dense = View::dense(indices.dims());
    let (vectors, component_stride) = (dense.along(&outer), dense.strides.get(*index_vector).copied().unwrap_or(0));
    let places = View::dense(&windows.dims).along(&windows.dimensions_except(&[window]));
    let (counts, mut index) = (indices.shape().sizes(&outer), Dims::from_elem(0, outer.len()));
    let mut start = SmallVec::<[i128; 4]>::from_elem(0, rank);
    let mut more = windows.count() > 0;
    while more {
        let vector = offset(&index, &vectors);
        for (&dimension, component) in index_map.iter().zip(0..) {
            start[dimension] = indices.integer((vector + component * component_stride) as usize);
        }
        for (&dimension, &batch) in operand_batch.iter().zip(indices_batch) {
            start[dimension] = index[batch - usize::from(batch > *index_vector)] as i128;
        }
        visit(&start, offset(&index, &places))?;
        more = advance(&mut index, &counts);
    }
    Ok(())
}

pub(super) fn gather(
    x: &Tensor,
    indices: &Tensor,
    dimensions: &IndexDimensions,
    slice_sizes: &[usize],
    shape: &Shape,
) -> Result<Tensor> {
    let kept = x.shape().dimensions_except(&[&dimensions.collapsed, &dimensions.operand_batch]);
    let (from, to) = (View::dense(x.dims()).along(&kept), View::dense(&shape.dims).along(&dimensions.window));
    let copier = Copier::new(&shape.with_dims(&shape.sizes(&dimensions.window)), &from, &to);
    let mut result = zeros(shape)?;
    let output = writable(&mut result)?;
    for_each_window(x.dims().len(), indices, dimensions, shape, |start, place| {
        copier.copy(x.bytes(), block(x.dims(), start.iter().copied(), slice_sizes).start, output, place);
        Ok(())
    })?;
    Ok(result)
}

pub(super) fn scatter(
    mut results: Vec<Tensor>,
    dimensions: &IndexDimensions,
    combiner: &Computation,
    library: &dyn Library,
) -> Result<Vec<Tensor>> {
    if let [x, indices, updates] = &results[..]
        && let Some(wide) = scatter_accumulator(x.shape(), updates.shape(), combiner)
    {
        let operands = vec![x.convert(wide)?, indices.clone(), updates.convert(wide)?];
        let sums = scatter(operands, dimensions, &*Builder::reducer(BinaryOp::Add, wide)?, library)?;
        return Ok(vec![sums[0].convert(x.element())?]);
    }
    let rest = results.split_off(results.len() / 2);
    let (indices, updates) = (&rest[0], &rest[1..]);
    let (shape, windows) = (results[0].shape().clone(), updates[0].shape());
    let kept = shape.dimensions_except(&[&dimensions.collapsed, &dimensions.operand_batch]);

    // A window as a block of the operand's rank.
    let (mut sizes, to) = (Dims::from_elem(1, shape.rank()), View::dense(&shape.dims));
    let mut from = View { start: 0, strides: SmallVec::from_elem(0, shape.rank()) };
    for (&dimension, &within) in kept.iter().zip(&dimensions.window) {
        (sizes[dimension], from.strides[dimension]) =
            (windows.dims[within], View::dense(&windows.dims).strides[within]);
    }

    let mut combiner = Reducer::new(combiner, library);
    let mut targets = results.iter_mut().map(writable).collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = updates.iter().map(Tensor::bytes).collect();
    for_each_window(shape.rank(), indices, dimensions, windows, |start, place| {
        let (mut source, mut target, mut inside) = (place, 0, sizes.clone());
        for (dimension, &start) in start.iter().enumerate() {
            let (first, limit) = (start.max(0), (start + sizes[dimension] as i128).min(shape.dims[dimension] as i128));
            if first >= limit {
                return Ok(());
            }
            inside[dimension] = (limit - first) as usize;
            source += (first - start) as isize * from.strides[dimension];
            target += first as isize * to.strides[dimension];
        }
        let run = if from.strides.last() == Some(&1) { inside.pop().unwrap_or(1) } else { 1 };
        let mut index = Dims::from_elem(0, inside.len());
        loop {
            let (source, target) = (source + offset(&index, &from), target + offset(&index, &to));
            combiner.combine(&mut targets, target as usize, &sources, source as usize, run)?;
            if !advance(&mut index, &inside) {
                return Ok(());
            }
        }
    })?;
    Ok(results)
}
