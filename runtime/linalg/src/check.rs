//! Whether a decomposition is right to rounding, in time n². NaN fails every check.
//!
//! This is Freivalds's test: a matrix of residuals is multiplied by one irregular vector, and never formed.

use faer::prelude::*;

use crate::field::Field;
use crate::threads::product;

/// Weights of size 1 to 2, so that the length of `m * probe` is near the Frobenius norm of `m`.
fn probe<T: Field>(length: usize) -> Mat<T> {
    Mat::from_fn(length, 1, |k, _| {
        let weight = (k as f64).powi(2).cos();
        T::real(weight + weight.signum())
    })
}

/// Several times what a stable method leaves in a matrix of this shape and of norm 1.
fn tolerance((rows, columns): (usize, usize), epsilon: f64) -> f64 {
    8.0 * (columns as f64 + (rows as f64).sqrt()) * epsilon
}

pub fn is_orthonormal<T: Field>(q: MatRef<T>, epsilon: f64) -> bool {
    let x = probe::<T>(q.ncols());
    (product(q.adjoint(), product(q, x.as_ref()).as_ref()) - x).norm_l2() <= tolerance(q.shape(), epsilon)
}

/// Whether `a v = u diag(values)`, for columns of length 1.
pub fn maps<T: Field>(a: MatRef<T>, v: MatRef<T>, u: MatRef<T>, values: impl Fn(usize) -> T, epsilon: f64) -> bool {
    let x = probe::<T>(v.ncols());
    let scaled = Mat::from_fn(x.nrows(), 1, |k, _| x[(k, 0)] * values(k));
    (product(a, product(v, x.as_ref()).as_ref()) - product(u, scaled.as_ref())).norm_l2()
        <= tolerance(a.shape(), epsilon) * a.norm_l2()
}

/// Whether the values and their squares sum to the traces of `a` and `a²`.
pub fn has_traces<T: Field>(a: MatRef<T>, values: &[c64]) -> bool {
    let square = |k: usize| (a.row(k) * a.col(k)).to_c64();
    let first: c64 = values.iter().enumerate().map(|(k, value)| value - a[(k, k)].to_c64()).sum();
    let second: c64 = values.iter().enumerate().map(|(k, value)| value * value - square(k)).sum();
    let norm = a.norm_l2();
    let error = tolerance(a.shape(), f64::EPSILON) * norm;
    first.norm() <= error && second.norm() <= error * norm
}
