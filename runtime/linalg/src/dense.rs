//! The routines that work straight in their results' memory, in the matrices' own precision.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use faer::prelude::*;
use faer::{c32, c64};

use crate::field::Number;
use crate::scaling::unit_of;
use crate::{SingularVectors, Threads, Triangle, cholesky, elimination, householder, spectral};

/// How many elements one task copies.
const COPIED: usize = 1 << 16;

/// `op(a) x = b`, or `x op(a) = b`, for a triangular `a`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Solve {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transposed: bool,
    pub conjugated: bool,
}

/// What to compute, with `(operands) -> results`. Each is a row-major matrix or a vector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direct {
    /// `getrf`: `(a) -> factors, pivots, info`. Positions count from 1.
    Lu,
    /// `(a) -> factor`, with zeros in the other triangle, and NaN in its own unless `a` is positive definite.
    Cholesky { lower: bool },
    /// `(a, b) -> x`.
    Solve(Solve),
    /// `geqrf`: `(a) -> r and reflectors, scales`.
    Qr,
    /// `orgqr`: `(reflectors, scales) -> q`.
    FormQ,
    /// The thin `gesdd` of a matrix that is at least twice as tall as wide: `(a) -> zeros, values, u, vᴴ, info`.
    TallSvd,
}

/// Its method is not generic, so that it is compiled in this crate.
pub trait Dense: Pod + Send + Sync {
    /// The first result has so many `columns`. Each result is aligned for its elements.
    fn run(routine: Direct, operands: &[&[Self]], results: &mut [&mut [u8]], columns: usize, threads: Threads);
}

macro_rules! dense {
    ($($type:ty: $part:ty),*) => {$(
        impl Dense for $type {
            fn run(routine: Direct, operands: &[&[Self]], results: &mut [&mut [u8]], columns: usize, threads: Threads) {
                run::<Self, $part>(routine, operands, results, columns, threads)
            }
        }
    )*};
}

dense!(f32: f32, f64: f64, c32: f32, c64: f64);

/// `P` is the type of a real part.
fn run<T: Number + Pod, P: Number + Pod>(
    routine: Direct,
    operands: &[&[T]],
    results: &mut [&mut [u8]],
    columns: usize,
    threads: Threads,
) {
    let (first, others) = results.split_first_mut().expect("every routine has a result");
    let x: &mut [T] = cast_slice_mut(first);
    let by_columns = || {
        let a = MatRef::from_row_major_slice(operands[0], operands[0].len() / columns, columns);
        let mut copy = Mat::zeros(a.nrows(), columns);
        threads.copy(copy.as_mut(), a);
        copy
    };
    if let Direct::Lu | Direct::Cholesky { .. } | Direct::Solve(_) = routine {
        let parts = x.chunks_mut(COPIED).zip(operands[operands.len() - 1].chunks(COPIED));
        threads.each(parts.collect(), |(to, from)| to.copy_from_slice(from));
    }
    match (routine, others) {
        (Direct::Lu, [pivots, info]) => {
            info.copy_from_slice(&lu(x, columns, cast_slice_mut(pivots), threads).to_ne_bytes())
        }
        (Direct::Cholesky { lower }, []) => factor(x, columns, lower, threads),
        (Direct::Solve(how), []) => solve(operands[0], operands[0].len().isqrt(), x, how, threads),
        (Direct::Qr, [scales]) => {
            let mut a = by_columns();
            scales.copy_from_slice(cast_slice(&householder::qr(a.as_mut(), threads)));
            threads.copy(matrix(x, columns), a.as_ref());
        }
        (Direct::FormQ, []) => {
            threads.copy(matrix(x, columns), householder::form_q(by_columns().as_ref(), operands[1], threads).as_ref())
        }
        (Direct::TallSvd, [values, u, v, info]) => {
            x.fill(T::zero());
            let [u, v]: [&mut [T]; 2] = [cast_slice_mut(u), cast_slice_mut(v)];
            let found = tall_svd(by_columns(), matrix(u, columns), matrix(v, columns), threads);
            if found.is_none() {
                u.iter_mut().chain(v).for_each(|x| *x = nan());
            }
            let value = |k: usize| found.as_ref().map_or_else(nan, |values| values[k].cast());
            cast_slice_mut::<_, P>(values).iter_mut().enumerate().for_each(|(k, place)| *place = value(k));
            info.copy_from_slice(&i32::from(found.is_none()).to_ne_bytes());
        }
        _ => unreachable!("the results are not those of {routine:?}"),
    }
}

fn nan<T: Number>() -> T {
    c64::new(f64::NAN, f64::NAN).cast()
}

/// Through the R of a QR factorisation, which is small, and is decomposed in double precision.
fn tall_svd<T: Number>(mut a: Mat<T>, u: MatMut<T>, mut v_adjoint: MatMut<T>, threads: Threads) -> Option<Vec<f64>> {
    let n = a.ncols();
    // A column's length must not overflow, nor its elements be subnormal.
    let size = T::from_real_impl(&a.norm_max()).to_c64().re;
    let unit = if (1e-18..1e18).contains(&size) { 1.0 } else { unit_of(size) };
    if unit != 1.0 {
        a = a.map(|x| (x.to_c64() / unit).cast());
    }
    let scales = householder::qr(a.as_mut(), threads);
    let r =
        Mat::from_fn(n, n, |row, column| if row <= column { a[(row, column)] } else { T::zero() }.cast::<T::Wide>());
    let found = spectral::svd(r, SingularVectors::Thin, threads)?;
    let mut left = Mat::zeros(a.nrows(), n);
    left.get_mut(..n, ..).copy_from(found.u.map(|x| x.cast::<T>()));
    householder::apply_q(a.as_ref(), &scales, false, left.as_mut(), threads);
    threads.copy(u, left.as_ref());
    v_adjoint.copy_from(found.v.map(|x| x.cast::<T>()).adjoint());
    Some(found.values.iter().map(|value| value * unit).collect())
}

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
            own.fill(nan());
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
