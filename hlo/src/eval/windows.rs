//! Ops that move a window over their input, one tap at a time.

use super::Library;
use super::buffer::{filled, writable, zeros};
use super::movement::{OUTSIDE, advance, broadcast, pick};
use super::reduce::accumulating_wide;
use super::region::{Reducer, ScalarRegion};
use super::sums;
use crate::scan::Scan;
use crate::summation::{SHORT_RUN, is_float_sum};
use crate::{Builder, Computation, Dims, Region, Result, Tensor, WindowDimension};

/// A window over an input, with the number of places that it takes along each dimension.
pub(super) struct Sweep<'a> {
    pub window: &'a [WindowDimension],
    pub input: &'a [usize],
    pub places: &'a [usize],
}

impl Sweep<'_> {
    /// Visits the taps in row-major order.
    pub fn for_each_tap(&self, mut visit: impl FnMut(&[usize]) -> Result<()>) -> Result<()> {
        let sizes: Dims = self.window.iter().map(|dimension| dimension.size).collect();
        let mut tap = Dims::from_elem(0, sizes.len());
        // A window that fits nowhere may still have more taps than there is time for.
        let mut more = !sizes.contains(&0) && !self.places.contains(&0);
        while more {
            visit(&tap)?;
            more = advance(&mut tap, &sizes);
        }
        Ok(())
    }

    /// Finds the input element under `tap`, or [`OUTSIDE`], for the places from number `first` on.
    pub fn locate(&self, tap: &[usize], mut first: usize, mut positions: &mut [usize]) {
        let Some(last) = self.window.len().checked_sub(1) else { return positions.fill(0) };
        let under = |axis: usize, place| self.window[axis].input_position(self.input[axis], place, tap[axis]);
        while !positions.is_empty() {
            let (mut row, column) = (first / self.places[last], first % self.places[last]);
            let (mut base, mut stride) = (Some(0), self.input[last]);
            for axis in (0..last).rev() {
                base = base.zip(under(axis, row % self.places[axis])).map(|(base, position)| base + position * stride);
                (row, stride) = (row / self.places[axis], stride * self.input[axis]);
            }
            let (run, rest) = positions.split_at_mut(positions.len().min(self.places[last] - column));
            for (position, place) in run.iter_mut().zip(column..) {
                *position = base.zip(under(last, place)).map_or(OUTSIDE, |(base, position)| base + position);
            }
            (first, positions) = (first + run.len(), rest);
        }
    }
}

pub(super) fn reduce_window(
    operands: &[Tensor],
    window: &[WindowDimension],
    reducer: &Region,
    places: &[usize],
    library: &dyn Library,
) -> Result<Vec<Tensor>> {
    if let [x, init] = operands
        && let Some(scan) = Scan::recognize(window, x.dims(), reducer, init)
    {
        let cumulative =
            Builder::region([x, init].map(|x| x.shape().clone()), |b, x| Ok([scan.build(b, x[0], x[1])?]))?;
        return super::evaluate(&cumulative, operands, library);
    }
    let sweep = Sweep { window, input: operands[0].dims(), places };
    if is_float_sum(reducer) && window.iter().map(|dimension| dimension.size).fold(1, usize::saturating_mul) > SHORT_RUN
    {
        return Ok(vec![sums::windows(&operands[0], &operands[1], &sweep)?]);
    }
    accumulating_wide(operands, reducer, |operands, reducer| {
        let (inputs, inits) = operands.split_at(operands.len() / 2);
        let mut results = inits.iter().map(|init| broadcast(init, places, &[])).collect::<Result<Vec<_>>>()?;
        let mut picked = results.iter().map(|result| zeros(result.shape())).collect::<Result<Vec<_>>>()?;
        let mut positions = filled(results[0].shape().count(), OUTSIDE)?;
        let mut targets = results.iter_mut().map(writable).collect::<Result<Vec<_>>>()?;
        let mut reducer = Reducer::new(reducer, library);
        sweep.for_each_tap(|tap| {
            sweep.locate(tap, 0, &mut positions);
            for ((input, init), picked) in inputs.iter().zip(inits).zip(&mut picked) {
                pick(input.bytes(), &positions, init.bytes(), writable(picked)?);
            }
            reducer.combine(&mut targets, 0, &picked.iter().map(Tensor::bytes).collect::<Vec<_>>(), 0, positions.len())
        })?;
        Ok(results)
    })
}

pub(super) fn select_and_scatter(
    operands: &[Tensor],
    window: &[WindowDimension],
    select: &Computation,
    scatter: &Computation,
    library: &dyn Library,
) -> Result<Tensor> {
    let (x, source, init) = (&operands[0], &operands[1], &operands[2]);
    let count = source.shape().count();
    let (mut selected, mut candidates) = (filled(count, OUTSIDE)?, filled(count, OUTSIDE)?);
    let mut select = ScalarRegion::new(select, library);
    let sweep = Sweep { window, input: x.dims(), places: source.dims() };
    sweep.for_each_tap(|tap| {
        sweep.locate(tap, 0, &mut candidates);
        for (selected, &candidate) in selected.iter_mut().zip(&candidates).filter(|(_, new)| **new != OUTSIDE) {
            let stays = *selected != OUTSIDE && {
                select.set(0, x.bytes(), *selected);
                select.set(1, x.bytes(), candidate);
                select.test()?
            };
            *selected = if stays { *selected } else { candidate };
        }
        Ok(())
    })?;

    let mut result = broadcast(init, x.dims(), &[])?;
    let (mut targets, mut scatter) = ([writable(&mut result)?], Reducer::new(scatter, library));
    for (place, &position) in selected.iter().enumerate().filter(|(_, position)| **position != OUTSIDE) {
        scatter.combine(&mut targets, position, &[source.bytes()], place, 1)?;
    }
    Ok(result)
}
