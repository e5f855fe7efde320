//! Whether a decomposition is right to rounding, in time n². NaN fails every check.
//!
//! This is Freivalds's test: a matrix of residuals is multiplied by one irregular vector, and never formed.

use faer::prelude::*;

use crate::field::Field;

/// Weights of size 1 to 2, so that the length of `m * probe` is near the Frobenius norm of `m`.
fn probe<T: Field>(length: usize) -> Col<T> {
    Col::from_fn(length, |k| {
        let weight = (k as f64).powi(2).cos();
        T::real(weight + weight.signum())
    })
}

/// Several times what a stable method leaves in a matrix of this shape and of norm 1.
fn tolerance((rows, columns): (usize, usize)) -> f64 {
    8.0 * (columns as f64 + (rows as f64).sqrt()) * f64::EPSILON
}

pub fn is_orthonormal<T: Field>(q: MatRef<T>) -> bool {
    let x = probe::<T>(q.ncols());
    (q.adjoint() * (q * &x) - x).norm_l2() <= tolerance(q.shape())
}

/// Whether `a v = u diag(values)`, for columns of length 1.
pub fn maps<T: Field>(a: MatRef<T>, v: MatRef<T>, u: MatRef<T>, values: impl Fn(usize) -> T) -> bool {
    let x = probe::<T>(v.ncols());
    let scaled = Col::from_fn(x.nrows(), |k| x[k] * values(k));
    (a * (v * x) - u * scaled).norm_l2() <= tolerance(a.shape()) * a.norm_l2()
}

/// Whether the values and their squares sum to the traces of `a` and `a²`.
pub fn has_traces<T: Field>(a: MatRef<T>, values: &[c64]) -> bool {
    let square = |k: usize| (a.row(k) * a.col(k)).widened();
    let first: c64 = values.iter().enumerate().map(|(k, value)| value - a[(k, k)].widened()).sum();
    let second: c64 = values.iter().enumerate().map(|(k, value)| value * value - square(k)).sum();
    let norm = a.norm_l2();
    let error = tolerance(a.shape()) * norm;
    first.norm() <= error && second.norm() <= error * norm
}
