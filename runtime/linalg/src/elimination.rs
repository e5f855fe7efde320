//! Gaussian elimination with partial pivoting.

use faer::perm::swap_rows_idx;
use faer::prelude::*;

use crate::field::{Field, Number, columns};
use crate::{Threads, Triangle};

/// Up to so many columns are factored in a column-major copy…
const PANEL: usize = 64;
/// …and up to so many one at a time.
const LEAF: usize = 4;

/// Factors `a` in place by halving its columns, and gives the row that each step swapped with its own.
///
/// Unlike `faer`'s own, it goes on past a zero pivot, so a singular matrix has finite factors.
pub fn lu<T: Number>(mut a: MatMut<T>, threads: Threads) -> Vec<usize> {
    let steps = a.nrows().min(a.ncols());
    if steps <= PANEL && a.row_stride() != 1 && a.nrows() > 1 {
        let mut panel = a.to_owned();
        let pivots = lu(panel.as_mut(), threads);
        a.copy_from(&panel);
        return pivots;
    }
    if steps <= LEAF {
        return (0..steps).map(|k| eliminate(a.rb_mut(), k)).collect();
    }
    let half = (steps / 2).next_multiple_of(LEAF);
    let (mut left, mut right) = a.split_at_col_mut(half);
    let mut pivots = lu(left.rb_mut(), threads);
    swap_rows(right.rb_mut(), &pivots);
    let ((corner, mut below), (mut beside, mut rest)) = (left.split_at_row_mut(half), right.split_at_row_mut(half));
    let triangle = Triangle { a: corner.rb(), is_lower: true, is_conjugated: false, has_unit_diagonal: true };
    threads.solve(triangle, beside.rb_mut());
    threads.subtract_product(rest.rb_mut(), below.rb(), beside.rb());
    let later = lu(rest, threads);
    swap_rows(below.rb_mut(), &later);
    pivots.extend(later.iter().map(|row| row + half));
    pivots
}

/// Settles column `k` of a column-major matrix, and gives the pivot's row.
fn eliminate<T: Number>(mut a: MatMut<T>, k: usize) -> usize {
    if k + 1 == a.nrows() {
        return k;
    }
    let [column] = columns(a.rb_mut().get_mut(k.., k..));
    let sizes = column.iter().map(|x| x.l1_norm()).enumerate();
    let pivot = k + sizes.reduce(|best, next| if next.1 > best.1 { next } else { best }).map_or(0, |best| best.0);
    swap_rows_idx(a.rb_mut(), k, pivot);
    let (first, rest) = a.get_mut(k.., k..).split_at_col_mut(1);
    let [column] = columns(first);
    let (&mut head, multipliers) = column.split_first_mut().expect("the column has its pivot");
    divide(multipliers, head);
    for other in rest.col_iter_mut() {
        let [other] = columns(other.as_mat_mut());
        let top = other[0];
        other[1..].iter_mut().zip(&*multipliers).for_each(|(x, &multiplier)| *x -= multiplier * top);
    }
    pivot
}

/// Turns what lies below a pivot into multipliers. The reciprocal is quicker, but an extreme pivot has none.
fn divide<T: Number>(column: &mut [T], pivot: T) {
    if (1e-18..1e18).contains(&pivot.to_c64().larger_part()) {
        let reciprocal = T::one() / pivot;
        column.iter_mut().for_each(|x| *x *= reciprocal);
    } else if pivot != T::zero() {
        column.iter_mut().for_each(|x| *x = T::from_c64(x.to_c64().over(pivot.to_c64())));
    }
}

/// In the order of memory.
fn swap_rows<T: Number>(mut a: MatMut<T>, pivots: &[usize]) {
    if a.row_stride() != 1 {
        return pivots.iter().enumerate().for_each(|(row, &pivot)| swap_rows_idx(a.rb_mut(), row, pivot));
    }
    for column in a.col_iter_mut() {
        let [column] = columns(column.as_mat_mut());
        pivots.iter().enumerate().for_each(|(row, &pivot)| column.swap(row, pivot));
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
