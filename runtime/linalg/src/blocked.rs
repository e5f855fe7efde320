//! Eigenvalues and singular values by `faer`'s methods for large matrices, whose time is in matrix products.
//!
//! They do not guard against underflow or repeated values. So each function gives `None` unless its result passes a
//! [check], and the caller then takes the slower way.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, bidiag};
use faer::prelude::*;
use faer::{Par, c64};

use crate::field::{Field, Number};
use crate::scaling::normalize;
use crate::spectral::{Eigen, Svd};
use crate::{SingularVectors, Threads, check};

/// Threads meet at each column of a tridiagonal reduction, which pays only while so many bytes are left of the matrix.
const SHARED_BYTES: usize = 1 << 20;

/// `faer`'s tolerances take a matrix to be of size 1. Also gives the unit.
fn normalized<T: Field>(a: MatRef<T>) -> (Mat<T>, f64) {
    let mut copy = a.to_owned();
    let unit = normalize(copy.as_mut());
    (copy, unit)
}

fn real_parts<T: Field>(values: &Diag<T>, unit: f64) -> Vec<f64> {
    values.column_vector().iter().map(|value| value.re() * unit).collect()
}

/// The vectors, and the values in ascending order.
pub fn self_adjoint_eigen<T: Field>(a: MatRef<T>, is_single: bool, threads: Threads) -> Option<(Mat<T>, Vec<f64>)> {
    let (a, unit) = normalized(a);
    let checked = |(v, values): (Mat<T>, Vec<f64>), epsilon| {
        let is_right = check::is_orthonormal(v.as_ref(), epsilon)
            && check::maps(a.as_ref(), v.as_ref(), v.as_ref(), |k| T::real(values[k]), epsilon);
        (is_right && values.is_sorted()).then(|| (v, values.iter().map(|value| value * unit).collect()))
    };
    let in_single = || checked(eigen_in::<T, f32>(a.as_ref(), threads)?, f32::EPSILON.into());
    let found = if is_single && T::IS_REAL { in_single() } else { None };
    found.or_else(|| checked(eigen_in::<T, T>(a.as_ref(), threads)?, f64::EPSILON))
}

/// Works in the type `W`.
fn eigen_in<T: Field, W: Number + 'static>(a: MatRef<T>, threads: Threads) -> Option<(Mat<T>, Vec<f64>)> {
    let (n, a) = (a.nrows(), a.map(|x| x.cast::<W>()));
    let mut params: evd::SelfAdjointEvdParams = faer::Auto::<W>::auto();
    params.tridiag.par_threshold = SHARED_BYTES / size_of::<W>();
    let (v, values) = threads.lend(n, move |par| {
        let (mut values, mut v) = (Diag::zeros(n), Mat::zeros(n, n));
        let mut memory =
            MemBuffer::new(evd::self_adjoint_evd_scratch::<W>(n, ComputeEigenvectors::Yes, par, params.into()));
        let stack = MemStack::new(&mut memory);
        evd::self_adjoint_evd(a.as_ref(), values.as_mut(), Some(v.as_mut()), par, stack, params.into()).ok()?;
        Some((v, values))
    })??;
    Some((v.map(|x| x.cast()), values.column_vector().iter().map(|value| value.to_c64().re).collect()))
}

/// Of a matrix that is not wide, with `u_columns` left vectors.
pub fn svd<T: Field>(a: MatRef<T>, u_columns: usize, threads: Threads) -> Option<Svd<T>> {
    let (m, n) = a.shape();
    let (a, unit) = normalized(a);
    let (a, u, values, v) = threads.lend(n, move |par| {
        let mut values = Diag::zeros(n);
        let [mut u, mut v] = [Mat::zeros(m, u_columns), Mat::zeros(n, n)];
        let vectors = if u_columns > n { SingularVectors::Full } else { SingularVectors::Thin };
        let mut memory = MemBuffer::new(svd::svd_scratch::<T>(m, n, vectors, vectors, par, default()));
        let stack = MemStack::new(&mut memory);
        svd::svd(a.as_ref(), values.as_mut(), Some(u.as_mut()), Some(v.as_mut()), par, stack, default()).ok()?;
        Some((a, u, values, v))
    })??;
    let is_right = [&u, &v].iter().all(|q| check::is_orthonormal(q.as_ref(), f64::EPSILON))
        && check::maps(a.as_ref(), v.as_ref(), u.get(.., ..n), |k| values[k], f64::EPSILON);
    let values = real_parts(&values, unit);
    (is_right && values.iter().rev().is_sorted() && values[n - 1] >= 0.0).then_some(Svd { u, values, v })
}

/// The two diagonals of a bidiagonal matrix with the singular values of `a`, which is in range and not wide.
pub fn bidiagonal<T: Field>(a: MatRef<T>) -> Option<[Vec<f64>; 2]> {
    let (m, n) = a.shape();
    let mut a = a.to_owned();
    let [mut left, mut right] = [n, n - 1].map(|count| Mat::zeros(1, count));
    let mut memory = MemBuffer::new(bidiag::bidiag_in_place_scratch::<T>(m, n, Par::Seq, default()));
    bidiag::bidiag_in_place(a.as_mut(), left.as_mut(), right.as_mut(), Par::Seq, MemStack::new(&mut memory), default());
    let bands = [0, 1].map(|offset| Vec::from_iter((offset..n).map(|k| a[(k - offset, k)].abs())));
    // It multiplies each row by the reciprocal of its length, which may overflow.
    bands.iter().flatten().all(|x| x.is_finite()).then_some(bands)
}

/// Only the values are checked here. What the vectors are worth shows once balancing is undone.
pub fn eigen<T: Field>(a: MatRef<T>, sides: [bool; 2]) -> Option<Eigen> {
    let n = a.nrows();
    let (a, unit) = normalized(a);
    let [left, right] = sides.map(|side| if side { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No });
    let mut memory = MemBuffer::new(evd::evd_scratch::<T>(n, left, right, Par::Seq, default()));
    let stack = MemStack::new(&mut memory);
    let sizes = sides.map(|side| if side { n } else { 0 });
    let (values, vectors): (Vec<c64>, _) = if T::IS_REAL {
        let a = a.map(|x| x.re());
        let mut packed = sizes.map(|n| Mat::zeros(n, n));
        let [mut re, mut im] = [n, n].map(Diag::zeros);
        let [left, right] = packed.each_mut().map(wanted);
        evd::evd_real(a.as_ref(), re.as_mut(), im.as_mut(), left, right, Par::Seq, stack, default()).ok()?;
        let values: Vec<_> = (0..n).map(|k| c64::new(re[k], im[k])).collect();
        let vectors = packed.map(|packed| unpack_pairs(packed, &values));
        (values, vectors)
    } else {
        let a = a.map(|x| x.to_c64());
        let mut values = Diag::zeros(n);
        let mut vectors = sizes.map(|n| Mat::zeros(n, n));
        let [left, right] = vectors.each_mut().map(wanted);
        evd::evd_cplx(a.as_ref(), values.as_mut(), left, right, Par::Seq, stack, default()).ok()?;
        (values.column_vector().iter().copied().collect(), vectors)
    };
    // `faer` does not tell when its iteration gives up.
    check::has_traces(a.as_ref(), &values)
        .then(|| Eigen { values: values.iter().map(|value| value * unit).collect(), vectors })
}

fn wanted<T>(vectors: &mut Mat<T>) -> Option<MatMut<'_, T>> {
    (vectors.ncols() > 0).then(|| vectors.as_mut())
}

/// The vectors of two conjugate values share two columns: the parts of the first.
fn unpack_pairs(packed: Mat<f64>, values: &[c64]) -> Mat<c64> {
    let mut vectors = packed.map(|&x| c64::from(x));
    let mut k = 0;
    while k + 1 < packed.ncols() {
        let is_pair = values[k].im != 0.0;
        for row in (0..packed.nrows()).filter(|_| is_pair) {
            vectors[(row, k)].im = packed[(row, k + 1)];
            vectors[(row, k + 1)] = vectors[(row, k)].conj();
        }
        k += 1 + usize::from(is_pair);
    }
    vectors
}
