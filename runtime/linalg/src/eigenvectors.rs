//! Eigenvectors of a Schur form, by back substitution that is guarded as in LAPACK's `trevc`.
//!
//! A repeated eigenvalue makes a pivot zero, so pivots are raised to the eigenvalue's own rounding error. In a Jordan
//! block each step then multiplies the vector by 1/ε, so it is scaled down whenever it grows too long.

use faer::c64;
use faer::prelude::*;

use crate::field::{Field, adjoint};
use crate::scaling::{TINY, normalize};

/// An element up to this size can be multiplied by one of a matrix [in range](crate::scaling::bring_into_range).
const LARGEST: f64 = 1e100;

/// The `x` with `t x = value x` for each of the values, which are in the order of the diagonal.
pub fn right<T: Field>(t: &Mat<T>, values: &[c64]) -> Mat<c64> {
    let n = t.nrows();
    let ends_pair = |k: usize| (1..n).contains(&k) && t[(k, k - 1)] != T::zero();
    let mut vectors = Mat::<c64>::zeros(n, n);
    for (k, &value) in values.iter().enumerate() {
        if ends_pair(k) {
            (0..=k).for_each(|row| vectors[(row, k)] = vectors[(row, k - 1)].conj());
            continue;
        }
        let mut block = k..k + 1 + usize::from(ends_pair(k + 1));
        let mut solution = Solution {
            x: &mut vectors.col_as_slice_mut(k)[..block.end],
            least_pivot: TINY.max(f64::EPSILON * value.l1_norm()),
        };
        if block.len() == 1 {
            solution.x[k] = c64::ONE;
        } else {
            let [b, c] = [t[(k, k + 1)].re(), t[(k + 1, k)].re()];
            let over = |divisor: f64| c64::new(0.0, value.im / divisor);
            solution.x[k..].copy_from_slice(&if b.abs() >= c.abs() {
                [c64::ONE, over(b)]
            } else {
                [over(c), c64::ONE]
            });
        }
        while block.start > 0 {
            block.clone().for_each(|known| solution.substitute(known, &t.col_as_slice(known)[..block.start]));
            block = block.start - 1 - usize::from(ends_pair(block.start - 1))..block.start;
            let shifted = |i: usize, j: usize| {
                let element = t[(block.start + i, block.start + j)].to_c64();
                if i == j { element - value } else { element }
            };
            if block.len() == 1 {
                solution.divide(block.start, shifted(0, 0));
            } else {
                solution.solve_pair(block.start, [0, 1].map(|i| [0, 1].map(|j| shifted(i, j))));
            }
        }
    }
    vectors
}

/// The `y` with `yᴴ t = value yᴴ`. They are right eigenvectors of `tᴴ`, which is a Schur form when read backwards.
pub fn left<T: Field>(t: &Mat<T>, values: &[c64]) -> Mat<c64> {
    let values = Vec::from_iter(values.iter().rev().map(c64::conj));
    right(&adjoint(t.reverse_rows_and_cols()), &values).reverse_rows_and_cols().to_owned()
}

/// Gives a vector length 1, and makes its largest element real.
pub fn standardize(mut vector: ColMut<c64>) {
    normalize(vector.rb_mut().as_mat_mut());
    let size = |row: usize| vector[row].norm_sqr();
    let largest = (0..vector.nrows()).max_by(|&i, &j| size(i).total_cmp(&size(j))).unwrap_or(0);
    let factor = vector[largest].conj() / size(largest).sqrt() / vector.norm_l2();
    vector.rb_mut().iter_mut().for_each(|x| *x *= factor);
    vector[largest].im = 0.0;
}

/// A system in the course of back substitution. Only the direction of its solution matters.
struct Solution<'a> {
    /// The right-hand sides that are left, and then the unknowns that are found.
    x: &'a mut [c64],
    least_pivot: f64,
}

impl Solution<'_> {
    fn substitute<T: Field>(&mut self, known: usize, column: &[T]) {
        let value = self.x[known];
        for (x, element) in self.x.iter_mut().zip(column) {
            *x -= if T::IS_REAL { value * element.re() } else { value * element.to_c64() };
        }
    }

    fn divide(&mut self, k: usize, pivot: c64) {
        let pivot = if pivot.l1_norm() < self.least_pivot { self.least_pivot.into() } else { pivot };
        let dividend = self.x[k];
        let [above, below] = [dividend.l1_norm(), pivot.l1_norm()];
        self.x[k] = if above <= below * LARGEST {
            dividend.over(pivot)
        } else {
            self.x.iter_mut().for_each(|x| *x *= below / above);
            (dividend / above) / (pivot / below)
        };
    }

    /// Solves `m` for the unknowns `k` and `k + 1`, by elimination with complete pivoting.
    fn solve_pair(&mut self, k: usize, m: [[c64; 2]; 2]) {
        let larger = |(i, j): (usize, usize), (p, q): (usize, usize)| {
            if m[p][q].l1_norm() > m[i][j].l1_norm() { (p, q) } else { (i, j) }
        };
        let (i, j) = [(0, 1), (1, 0), (1, 1)].into_iter().fold((0, 0), larger);
        let [first, second] = [k + i, k + 1 - i];
        let multiplier = m[1 - i][j].over(m[i][j]);
        self.x[second] -= multiplier * self.x[first];
        self.divide(second, m[1 - i][1 - j] - multiplier * m[i][1 - j]);
        self.x[first] -= m[i][1 - j] * self.x[second];
        self.divide(first, m[i][j]);
        self.x.swap(first, k + j);
    }
}
