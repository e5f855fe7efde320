//! Parlett and Reinsch's balancing, as in LAPACK's `gebal`: an exact similarity that makes eigenvalues easier to find.
//!
//! The QR iteration errs by ε times the matrix's norm. `[[1, 1e16], [1e-16, 1]]` would lose its eigenvalues 0 and 2 to
//! that, but in other units it is `[[1, 1], [1, 1]]`.

use std::ops::Range;

use faer::perm::{swap_cols_idx, swap_rows_idx};
use faer::prelude::*;

use crate::field::Field;
use crate::scaling::{TINY, length, normalize, unit_of};

/// The balanced matrix's element `(i, j)` is `a[order[i], order[j]] * scales[j] / scales[i]`.
pub struct Balance {
    order: Vec<usize>,
    scales: Vec<f64>,
    /// Outside these rows and columns, the balanced matrix is triangular.
    core: Range<usize>,
}

impl Balance {
    /// Reorders `a` to be as nearly triangular as its zeros allow, which lays eigenvalues bare on the diagonal.
    pub fn permuting<T: Field>(mut a: MatMut<T>) -> Self {
        let n = a.nrows();
        let links = |line: ColRef<T>, k: usize| (0..n).filter(|&other| other != k && line[other] != T::zero()).count();
        // How many elements off the diagonal each row and each column has within the core.
        let mut in_row = Vec::from_iter((0..n).map(|k| links(a.rb().row(k).transpose(), k)));
        let mut in_column = Vec::from_iter((0..n).map(|k| links(a.rb().col(k), k)));
        let mut order = Vec::from_iter(0..n);
        let mut core = 0..n;
        loop {
            let (from, to) = if let Some(k) = core.clone().rev().find(|&k| in_row[k] == 0) {
                core.end -= 1;
                (k, core.end)
            } else if let Some(k) = core.clone().find(|&k| in_column[k] == 0) {
                core.start += 1;
                (k, core.start - 1)
            } else {
                return Self { order, scales: vec![1.0; n], core };
            };
            swap_rows_idx(a.rb_mut(), from, to);
            swap_cols_idx(a.rb_mut(), from, to);
            [&mut order, &mut in_row, &mut in_column].into_iter().for_each(|list| list.swap(from, to));
            for k in core.clone() {
                in_row[k] -= usize::from(a[(k, to)] != T::zero());
                in_column[k] -= usize::from(a[(to, k)] != T::zero());
            }
        }
    }

    /// Also scales `a` until each row of the core is about as long as its column.
    ///
    /// This ends, since each change shortens the core and there are only so many scales.
    pub fn permuting_and_scaling<T: Field>(mut a: MatMut<T>) -> Self {
        let mut balance = Self::permuting(a.rb_mut());
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for k in balance.core.clone() {
                let Some(factor) = balance.improvement(a.rb(), k) else { continue };
                for other in (0..a.nrows()).filter(|&other| other != k) {
                    a[(other, k)] = a[(other, k)].times(factor);
                    a[(k, other)] = a[(k, other)].times(1.0 / factor);
                }
                balance.scales[k] *= factor;
                has_changed = true;
            }
        }
        balance
    }

    /// What to multiply column `k` and divide row `k` by, if that is worth it and overflows nothing.
    fn improvement<T: Field>(&self, a: MatRef<T>, k: usize) -> Option<f64> {
        let lines = [a.col(k), a.row(k).transpose()];
        // Counting the diagonal prevents scaling that the eigenvalues do not need, and that would harm the vectors.
        let [column, row] = lines.map(|line| length(line.get(self.core.clone())));
        let factor = unit_of(row.sqrt() / column.sqrt() * std::f64::consts::SQRT_2).clamp(TINY, 1.0 / TINY);
        let is_worth_it = column + row > TINY && column * factor + row / factor < 0.95 * (column + row);
        let is_safe = || {
            let largest = (lines[0].norm_max() * factor).max(lines[1].norm_max() / factor);
            largest.is_finite() && (TINY..1.0 / TINY).contains(&(self.scales[k] * factor))
        };
        (is_worth_it && is_safe()).then_some(factor)
    }

    /// Turns right eigenvectors of the balanced matrix, or left ones, into those of the original, of any length.
    pub fn restore_eigenvectors(&self, mut vectors: Mat<c64>, are_left: bool) -> Mat<c64> {
        for mut vector in vectors.col_iter_mut() {
            normalize(vector.rb_mut().as_mat_mut());
            for (x, scale) in vector.iter_mut().zip(&self.scales) {
                *x *= if are_left { 1.0 / scale } else { *scale };
            }
        }
        self.restore_order(vectors)
    }

    /// Puts the rows of `vectors` back in the original's order.
    pub fn restore_order<T: Field>(&self, vectors: Mat<T>) -> Mat<T> {
        let mut places = vec![0; self.order.len()];
        self.order.iter().enumerate().for_each(|(place, &row)| places[row] = place);
        Mat::from_fn(vectors.nrows(), vectors.ncols(), |row, column| vectors[(places[row], column)])
    }
}
