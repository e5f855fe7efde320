//! QR iterations that make a real tridiagonal or bidiagonal matrix diagonal, as LAPACK's `steqr` and `bdsqr` do.

use std::ops::Range;

use faer::prelude::*;

use crate::field::Field;
use crate::rotation::Rotation;
use crate::scaling::TINY;

/// After so many sweeps without a split, small eigenvalues are no longer spared.
const PATIENCE: usize = 30;

/// The matrix `left b rightᴴ`, which every step preserves. A basis that is not wanted has no rows.
pub struct Band<'a, T> {
    pub diagonal: &'a mut [f64],
    pub beside: &'a mut [f64],
    pub left: MatMut<'a, T>,
    pub right: MatMut<'a, T>,
}

impl<T: Field> Band<'_, T> {
    /// For a symmetric tridiagonal `b`. Both bases turn alike, so one is enough.
    pub fn diagonalize_symmetric(self) -> Option<()> {
        self.iterate(|block, sweeps| block.symmetric_step(sweeps))
    }

    /// For an upper bidiagonal `b`. The singular values come with either sign, and to high relative accuracy.
    pub fn diagonalize_upper(self) -> Option<()> {
        self.iterate(|block, _| block.bidiagonal_step())
    }

    /// Takes steps on the last block that has no zero beside its diagonal, until none is left. A step is told how
    /// many went before it on that block.
    ///
    /// Sweeps must run from large elements to small ones, so a block that grows downwards is handed over upside down.
    fn iterate(mut self, step: impl Fn(Band<T>, usize)) -> Option<()> {
        let n = self.diagonal.len();
        let mut previous = n..n;
        let mut is_upside_down = false;
        let mut sweeps = 0;
        while let Some(block) = self.last_block(previous.end) {
            if block.end <= previous.start {
                let top = self.diagonal[block.start].abs() + self.beside[block.start].abs();
                is_upside_down = top < self.diagonal[block.end - 1].abs() + self.beside[block.end - 2].abs();
            }
            sweeps = if block == previous { sweeps + 1 } else { 0 };
            if sweeps > 10 * (PATIENCE + n) {
                return None;
            }
            if is_upside_down {
                step(self.block(&block).upside_down(), sweeps);
                self.block(&block).upside_down();
            } else {
                step(self.block(&block), sweeps);
            }
            previous = block;
        }
        Some(())
    }

    fn last_block(&self, end: usize) -> Option<Range<usize>> {
        let last = self.beside[..end.saturating_sub(1)].iter().rposition(|&x| x != 0.0)?;
        let start = self.beside[..last].iter().rposition(|&x| x == 0.0).map_or(0, |zero| zero + 1);
        Some(start..last + 2)
    }

    fn block(&mut self, block: &Range<usize>) -> Band<'_, T> {
        Band {
            diagonal: &mut self.diagonal[block.clone()],
            beside: &mut self.beside[block.start..block.end - 1],
            left: self.left.rb_mut().get_mut(.., block.clone()),
            right: self.right.rb_mut().get_mut(.., block.clone()),
        }
    }

    /// Reverses the order of rows and columns, and transposes. The numbers are moved, and the bases only viewed so.
    fn upside_down(self) -> Self {
        let Self { diagonal, beside, left, right } = self;
        diagonal.reverse();
        beside.reverse();
        Self { diagonal, beside, left: right.reverse_cols_mut(), right: left.reverse_cols_mut() }
    }

    fn largest(&self) -> f64 {
        self.diagonal.iter().chain(&*self.beside).fold(0.0, |largest, x| x.abs().max(largest))
    }

    /// Splits the block, or else chases one bulge down it.
    fn symmetric_step(self, sweeps: usize) {
        let floor = if sweeps < PATIENCE { TINY } else { TINY.max(f64::EPSILON * self.largest()) };
        let Self { diagonal: d, beside: e, mut left, mut right } = self;
        let last = e.len();
        let is_negligible = |&k: &usize| {
            let error = e[k].abs() / f64::EPSILON;
            // The first test of the two is only the cheaper.
            e[k].abs() <= floor
                || (error <= d[k].abs().max(d[k + 1].abs()) && error <= d[k].abs().sqrt() * d[k + 1].abs().sqrt())
        };
        if let Some(k) = (0..last).rev().find(is_negligible) {
            e[k] = 0.0;
            return;
        }
        let mut turn_bases = |rotation: Rotation, k| {
            rotation.turn_columns(left.rb_mut(), k);
            rotation.turn_columns(right.rb_mut(), k);
        };
        // The last 2×2 block has the eigenvector `(1, tangent)`, and Wilkinson's shift as its other eigenvalue.
        let half_gap = (d[last - 1] - d[last]) / 2.0;
        let tangent = e[last - 1] / (half_gap + Rotation::annihilating(half_gap, e[last - 1]).1);
        let shift = d[last] - tangent * e[last - 1];
        if last == 1 {
            turn_bases(Rotation::annihilating(1.0, tangent).0, 0);
            d[0] += tangent * e[0];
            d[1] = shift;
            e[0] = 0.0;
            return;
        }
        let mut bulge = (d[0] - shift, e[0]);
        for k in 0..last {
            let (rotation @ Rotation { cos, sin }, length) = Rotation::annihilating(bulge.0, bulge.1);
            if k > 0 {
                e[k - 1] = length;
            }
            let change = (d[k + 1] - d[k]) * sin + 2.0 * cos * e[k];
            d[k] += sin * change;
            d[k + 1] -= sin * change;
            e[k] = cos * change - e[k];
            if k + 1 < last {
                bulge = (e[k], sin * e[k + 1]);
                e[k + 1] *= cos;
            }
            turn_bases(rotation, k);
        }
    }

    /// The same by Demmel and Kahan's rules, from "Accurate singular values of bidiagonal matrices".
    fn bidiagonal_step(self) {
        const TOLERANCE: f64 = 4.0 * f64::EPSILON;
        let largest = self.largest();
        let (d, e) = (&*self.diagonal, &mut *self.beside);
        let last = e.len();
        if e[last - 1].abs() <= TOLERANCE * d[last].abs() {
            e[last - 1] = 0.0;
            return;
        }
        // The least of these estimates is within a factor √n of the least singular value.
        let mut estimate = d[0].abs();
        let mut least = estimate;
        for k in 0..last {
            if e[k].abs() <= TINY.max(TOLERANCE * estimate) {
                e[k] = 0.0;
                return;
            }
            estimate = d[k + 1].abs() * (estimate / (estimate + e[k].abs()));
            least = least.min(estimate);
        }
        // A shift brings errors of ε times the largest value, which would swamp a much smaller one.
        if least * 100.0 * d.len() as f64 <= largest {
            return self.sweep_without_shift();
        }
        let [above, below] = [d[last - 1].abs(), d[last].abs()];
        let [long, short] =
            [above + below, above - below].map(|side| Rotation::annihilating(side, e[last - 1]).1.abs());
        self.sweep_with_shift(2.0 * above / (long + short) * below);
    }

    fn sweep_with_shift(self, shift: f64) {
        let Self { diagonal: d, beside: e, mut left, mut right } = self;
        let mut bulge = ((d[0].abs() - shift) * (d[0].signum() + shift / d[0]), e[0]);
        for k in 0..e.len() {
            let (of_columns, length) = Rotation::annihilating(bulge.0, bulge.1);
            if k > 0 {
                e[k - 1] = length;
            }
            (d[k], e[k]) = of_columns.turn(d[k], e[k]);
            let (of_rows, length) = Rotation::annihilating(d[k], of_columns.sin * d[k + 1]);
            d[k] = length;
            (e[k], d[k + 1]) = of_rows.turn(e[k], of_columns.cos * d[k + 1]);
            if k + 1 < e.len() {
                bulge = (e[k], of_rows.sin * e[k + 1]);
                e[k + 1] *= of_rows.cos;
            }
            of_columns.turn_columns(right.rb_mut(), k);
            of_rows.turn_columns(left.rb_mut(), k);
        }
    }

    /// This form never subtracts, so every element keeps its relative accuracy.
    fn sweep_without_shift(self) {
        let Self { diagonal: d, beside: e, mut left, mut right } = self;
        let [mut of_rows, mut of_columns] = [Rotation::IDENTITY; 2];
        for k in 0..e.len() {
            let length;
            (of_columns, length) = Rotation::annihilating(d[k] * of_columns.cos, e[k]);
            if k > 0 {
                e[k - 1] = of_rows.sin * length;
            }
            (of_rows, d[k]) = Rotation::annihilating(of_rows.cos * length, d[k + 1] * of_columns.sin);
            of_columns.turn_columns(right.rb_mut(), k);
            of_rows.turn_columns(left.rb_mut(), k);
        }
        let last = e.len();
        let corner = d[last] * of_columns.cos;
        d[last] = corner * of_rows.cos;
        e[last - 1] = corner * of_rows.sin;
    }
}
