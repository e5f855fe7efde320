//! Gaussian elimination with partial pivoting.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::perm::swap_rows_idx;
use faer::prelude::*;
use faer::{Accum, Par};

use crate::field::Field;
use crate::scaling::SQUARABLE;

/// Factors `a` in place, and gives the row that each step swapped with its own.
///
/// Unlike `faer`'s own, it goes on past a zero pivot, so a singular matrix has finite factors.
pub fn lu<T: Field>(mut a: MatMut<T>) -> Vec<usize> {
    let steps = a.nrows().min(a.ncols());
    if steps == 0 {
        return Vec::new();
    }
    if steps == 1 {
        let size = |row: usize| a[(row, 0)].l1_norm();
        let pivot = (1..a.nrows()).fold(0, |best, row| if size(row) > size(best) { row } else { best });
        swap_rows_idx(a.rb_mut(), 0, pivot);
        let (top, below) = a.split_at_row_mut(1);
        divide(below.col_mut(0), top[(0, 0)]);
        return vec![pivot];
    }
    let half = steps / 2;
    let (mut left, mut right) = a.split_at_col_mut(half);
    let mut pivots = lu(left.rb_mut());
    swap_rows(right.rb_mut(), &pivots);
    let ((corner, mut below), (mut beside, mut rest)) = (left.split_at_row_mut(half), right.split_at_row_mut(half));
    solve_unit_lower_triangular_in_place(corner.rb(), beside.rb_mut(), Par::Seq);
    matmul(rest.rb_mut(), Accum::Add, below.rb(), beside.rb(), -T::one(), Par::Seq);
    let later = lu(rest);
    swap_rows(below.rb_mut(), &later);
    pivots.extend(later.iter().map(|row| row + half));
    pivots
}

/// Turns what lies below a pivot into multipliers. The reciprocal is quicker, but an extreme pivot has none.
fn divide<T: Field>(column: ColMut<T>, pivot: T) {
    if SQUARABLE.contains(&pivot.larger_part()) {
        let reciprocal = T::one() / pivot;
        column.iter_mut().for_each(|x| *x *= reciprocal);
    } else if pivot != T::zero() {
        column.iter_mut().for_each(|x| *x = x.over(pivot));
    }
}

/// A column at a time, since columns are contiguous.
fn swap_rows<T: Field>(a: MatMut<T>, pivots: &[usize]) {
    for mut column in a.col_iter_mut() {
        for (row, &pivot) in pivots.iter().enumerate() {
            (column[row], column[pivot]) = (column[pivot], column[row]);
        }
    }
}

/// Solves in place. The first of `below` and the last of `above` lie outside the matrix. `None` if it is singular.
///
/// A pivot below `tolerance` times the largest element of the upper factor is raised to that size.
pub fn solve_tridiagonal<T: Field>(
    [below, diagonal, above]: [Vec<T>; 3],
    mut x: MatMut<T>,
    tolerance: f64,
) -> Option<()> {
    let (n, zero) = (diagonal.len(), T::zero());
    // Each row of the upper factor, from its diagonal on.
    let mut rows: Vec<_> = (0..n).map(|k| [diagonal[k], above[k], zero]).collect();
    for k in 1..n {
        let mut next = [below[k], diagonal[k], above[k]];
        if next[0].l1_norm() > rows[k - 1][0].l1_norm() {
            std::mem::swap(&mut next, &mut rows[k - 1]);
            swap_rows_idx(x.rb_mut(), k - 1, k);
        }
        let factor = if next[0] == zero { zero } else { next[0].over(rows[k - 1][0]) };
        rows[k] = [next[1] - factor * rows[k - 1][1], next[2] - factor * rows[k - 1][2], zero];
        x.rb_mut().col_iter_mut().for_each(|mut x| x[k] = x[k] - factor * x[k - 1]);
    }
    let within = rows.iter().enumerate().flat_map(|(k, row)| row.iter().take(n - k));
    let largest = within.map(|element| element.l1_norm()).fold(0.0, f64::max);
    let least = tolerance * if largest == 0.0 { 1.0 } else { largest };
    for [pivot, ..] in rows.iter_mut().filter(|row| row[0].l1_norm() < least) {
        *pivot = T::real(least.copysign(pivot.re()));
    }
    for mut x in x.col_iter_mut() {
        for k in (0..n).rev() {
            let rest = (k + 1..n.min(k + 3)).fold(x[k], |rest, later| rest - rows[k][later - k] * x[later]);
            x[k] = rest.over(rows[k][0]);
        }
    }
    rows.iter().all(|row| row[0] != zero).then_some(())
}
