//! Long float sums that take their terms in order: those of windows and scans.
//!
//! They run in f64 with Neumaier's compensation, which adds up beside the sum what each addition rounded away. In three
//! digits, 1000 + 4 + 4 stays 1000 with an excess of -8, and the result is 1010.

use super::buffer::{filled, writable, zeros};
use super::movement::{OUTSIDE, pick};
use super::windows::Sweep;
use crate::summation::widest;
use crate::{Result, Tensor};

#[derive(Clone, Copy)]
struct Compensated {
    sum: f64,
    /// By how much `sum` exceeds the exact sum.
    excess: f64,
}

impl Compensated {
    const EMPTY: Self = Self { sum: -0.0, excess: 0.0 };

    /// Knuth's TwoSum finds the rounding error exactly.
    fn add(&mut self, term: f64) {
        let sum = self.sum + term;
        let added = sum - self.sum;
        self.excess += (sum - added - self.sum) + (added - term);
        self.sum = sum;
    }

    fn value(self) -> f64 {
        if self.excess.is_finite() { self.sum - self.excess } else { self.sum }
    }
}

/// The real numbers in each element of a tensor.
fn parts(x: &Tensor) -> usize {
    if x.element().is_complex() { 2 } else { 1 }
}

pub(super) fn running(x: &Tensor, dimension: usize, reverse: bool) -> Result<Tensor> {
    let row = parts(x) * x.dims()[dimension + 1..].iter().product::<usize>();
    let length = x.dims()[dimension];
    let wide = x.convert(widest(x.element()))?;
    let terms = wide.view::<f64>();
    let mut result = zeros(wide.shape())?;
    let totals: &mut [f64] = bytemuck::cast_slice_mut(writable(&mut result)?);
    let mut sums = filled(row, Compensated::EMPTY)?;
    for (terms, totals) in terms.chunks(length * row).zip(totals.chunks_mut(length * row)) {
        sums.fill(Compensated::EMPTY);
        for step in 0..length {
            let start = row * if reverse { length - 1 - step } else { step };
            for ((sum, &term), total) in sums.iter_mut().zip(&terms[start..]).zip(&mut totals[start..]) {
                sum.add(term);
                *total = sum.value();
            }
        }
    }
    result.convert(x.element())
}

pub(super) fn windows(x: &Tensor, init: &Tensor, sweep: &Sweep) -> Result<Tensor> {
    let element = widest(x.element());
    let (wide, init) = (x.convert(element)?, init.convert(element)?);
    let mut row = zeros(&wide.shape().with_dims(sweep.places))?;
    let mut positions = filled(row.shape().count(), OUTSIDE)?;
    let mut sums = filled(positions.len() * parts(x), Compensated::EMPTY)?;
    let mut add_picked = |positions: &[usize]| {
        pick(wide.bytes(), positions, init.bytes(), writable(&mut row)?);
        sums.iter_mut().zip(&*row.view::<f64>()).for_each(|(sum, &term)| sum.add(term));
        Ok(())
    };
    // Where every position is outside, that is the init.
    add_picked(&positions)?;
    sweep.for_each_tap(|tap| {
        sweep.locate(tap, 0, &mut positions);
        add_picked(&positions)
    })?;
    let totals: &mut [f64] = bytemuck::cast_slice_mut(writable(&mut row)?);
    totals.iter_mut().zip(sums).for_each(|(total, sum)| *total = sum.value());
    row.convert(x.element())
}
