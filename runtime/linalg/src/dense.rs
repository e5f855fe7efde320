//! The routines that work in place on row-major matrices, in their own precision.

use faer::prelude::*;
use faer::{c32, c64};

use crate::field::Number;
use crate::{Threads, Triangle, cholesky, elimination};

/// `op(a) x = b`, or `x op(a) = b`, for a triangular `a`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Solve {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transposed: bool,
    pub conjugated: bool,
}

/// The methods are not generic, so that they are compiled in this crate.
pub trait Dense: Sized + Send + Sync {
    /// `getrf`. Positions count from 1. Gives that of the first zero pivot, or 0.
    fn lu(a: &mut [Self], columns: usize, pivots: &mut [i32], threads: Threads) -> i32;

    /// Leaves zeros in the other triangle, and NaN in its own unless `a` is positive definite.
    fn cholesky(a: &mut [Self], n: usize, lower: bool, threads: Threads);

    /// `x` holds `b` at first.
    fn solve(a: &[Self], n: usize, x: &mut [Self], solve: Solve, threads: Threads);
}

macro_rules! dense {
    ($($type:ty)*) => {$(
        impl Dense for $type {
            fn lu(a: &mut [Self], columns: usize, pivots: &mut [i32], threads: Threads) -> i32 {
                lu(a, columns, pivots, threads)
            }

            fn cholesky(a: &mut [Self], n: usize, lower: bool, threads: Threads) {
                factor(a, n, lower, threads)
            }

            fn solve(a: &[Self], n: usize, x: &mut [Self], how: Solve, threads: Threads) {
                solve(a, n, x, how, threads)
            }
        }
    )*};
}

dense!(f32 f64 c32 c64);

fn matrix<T>(elements: &mut [T], columns: usize) -> MatMut<'_, T> {
    let rows = elements.len() / columns;
    MatMut::from_row_major_slice_mut(elements, rows, columns)
}

fn lu<T: Number>(a: &mut [T], columns: usize, pivots: &mut [i32], threads: Threads) -> i32 {
    let rows = elimination::lu(matrix(a, columns), threads);
    pivots.iter_mut().zip(rows).for_each(|(pivot, row)| *pivot = row as i32 + 1);
    (0..pivots.len()).find(|k| a[k * columns + k] == T::zero()).map_or(0, |k| k as i32 + 1)
}

fn factor<T: Number>(a: &mut [T], n: usize, lower: bool, threads: Threads) {
    let view = if lower { matrix(a, n) } else { matrix(a, n).transpose_mut() };
    let is_definite = cholesky::cholesky(view, threads).is_some();
    for (k, row) in a.chunks_exact_mut(n).enumerate() {
        let (before, after) = row.split_at_mut(k + usize::from(lower));
        let (own, other) = if lower { (before, after) } else { (after, before) };
        other.fill(T::zero());
        if !is_definite {
            own.fill(T::from_c64(c64::new(f64::NAN, f64::NAN)));
        }
    }
}

fn solve<T: Number>(a: &[T], n: usize, x: &mut [T], how: Solve, threads: Threads) {
    // `x a = b` is `aᵀ xᵀ = bᵀ`.
    let is_transposed = how.transposed == how.left_side;
    let a = MatRef::from_row_major_slice(a, n, n);
    let triangle = Triangle {
        a: if is_transposed { a.transpose() } else { a },
        is_lower: how.lower != is_transposed,
        is_conjugated: how.conjugated,
        has_unit_diagonal: how.unit_diagonal,
    };
    let sides = x.len() / n;
    threads.solve(triangle, if how.left_side { matrix(x, sides) } else { matrix(x, n).transpose_mut() });
}
