//! Eigenvalues and singular values: the steps of each decomposition, and the choice of method.
//!
//! Each function gives `None` for input that is not finite, or if it does not converge.

use faer::c64;
use faer::prelude::*;

use crate::balance::Balance;
use crate::band::Band;
use crate::field::{Field, adjoint, with_columns_in_order};
use crate::householder::{self, apply_q, hessenberg_basis};
use crate::scaling::{bring_into_range, normalize, scale};
use crate::schur::schur_form;
use crate::threads::product;
use crate::{Kind, SingularVectors, Threads, blocked, check, eigenvectors};

/// From this order on, self-adjoint eigenproblems and singular values try a [blocked] method first.
pub const BLOCKED_SYMMETRIC: usize = 33;
/// The same for other eigenproblems. Below it, `faer` too takes one shift or two at a time.
pub const BLOCKED_GENERAL: usize = 75;

/// The vectors, and the values in ascending order.
pub fn self_adjoint_eigen<T: Field>(mut a: Mat<T>, kind: Kind, threads: Threads) -> Option<(Mat<T>, Vec<f64>)> {
    let n = a.nrows();
    if !a.is_all_finite() {
        return None;
    }
    if n >= BLOCKED_SYMMETRIC
        && let Some(found) = blocked::self_adjoint_eigen(a.as_ref(), kind.is_single, threads)
    {
        return Some(found);
    }
    let unit = bring_into_range(a.as_mut());
    let (mut values, mut beside, scales) = householder::tridiagonal(a.as_mut(), true);
    let mut vectors = hessenberg_basis(a.as_ref(), &scales);
    Band { diagonal: &mut values, beside: &mut beside, left: vectors.as_mut(), right: Mat::zeros(0, n).as_mut() }
        .diagonalize_symmetric()?;
    let mut order = Vec::from_iter(0..n);
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
    Some((with_columns_in_order(vectors.as_ref(), &order), order.iter().map(|&k| values[k] * unit).collect()))
}

/// `a = u diag(values) vᴴ`, with the values in descending order. Vectors that were not asked for have no elements.
pub struct Svd<T> {
    pub u: Mat<T>,
    pub values: Vec<f64>,
    pub v: Mat<T>,
}

pub fn svd<T: Field>(mut a: Mat<T>, vectors: SingularVectors, threads: Threads) -> Option<Svd<T>> {
    let (m, n) = a.shape();
    if m < n {
        return svd(adjoint(a.as_ref()), vectors, threads).map(|Svd { u, values, v }| Svd { u: v, values, v: u });
    }
    if !a.is_all_finite() {
        return None;
    }
    let unit = bring_into_range(a.as_mut());
    let u_columns = match vectors {
        SingularVectors::No => None,
        SingularVectors::Thin => Some(n),
        SingularVectors::Full => Some(m),
    };
    // From this shape on, `faer` would start with its own QR, which drops columns that are nearly dependent.
    let mut found =
        if 6 * m >= 11 * n { tall_svd(a, u_columns, threads) } else { squarish_svd(a, u_columns, threads) }?;
    found.values.iter_mut().for_each(|value| *value *= unit);
    Some(found)
}

/// Through the R of a QR factorisation.
fn tall_svd<T: Field>(mut a: Mat<T>, u_columns: Option<usize>, threads: Threads) -> Option<Svd<T>> {
    let (m, n) = a.shape();
    let scales = householder::qr(a.as_mut(), threads);
    let r = Mat::from_fn(n, n, |row, column| if row <= column { a[(row, column)] } else { T::zero() });
    let mut found = squarish_svd(r, u_columns.map(|_| n), threads)?;
    if let Some(columns) = u_columns {
        let mut u = Mat::identity(m, columns);
        u.get_mut(..n, ..n).copy_from(&found.u);
        apply_q(a.as_ref(), &scales, false, u.as_mut(), threads);
        found.u = u;
    }
    Some(found)
}

/// Through a bidiagonal form.
fn squarish_svd<T: Field>(mut a: Mat<T>, u_columns: Option<usize>, threads: Threads) -> Option<Svd<T>> {
    let (m, n) = a.shape();
    let none = || Mat::zeros(0, n);
    if n >= BLOCKED_SYMMETRIC {
        let found = match u_columns {
            Some(columns) => blocked::svd(a.as_ref(), columns, threads),
            None => blocked::bidiagonal(a.as_ref()).and_then(|bands| bidiagonal_svd(none(), bands, none())),
        };
        if found.is_some() {
            return found;
        }
    }
    let (left_scales, right, right_scales) = householder::bidiagonal(a.as_mut());
    let bands = [0, 1].map(|offset| (offset..n).map(|k| a[(k - offset, k)].re()).collect());
    let Some(columns) = u_columns else { return bidiagonal_svd(none(), bands, none()) };
    let mut u = Mat::identity(m, columns);
    apply_q(a.as_ref(), &left_scales, false, u.as_mut(), threads);
    bidiagonal_svd(u, bands, hessenberg_basis(right.as_ref(), &right_scales))
}

/// Of `u b vᴴ`, where `b` has these two diagonals, and a row of zeros for each further column of `u`.
fn bidiagonal_svd<T: Field>(mut u: Mat<T>, [mut values, mut beside]: [Vec<f64>; 2], mut v: Mat<T>) -> Option<Svd<T>> {
    let n = values.len();
    Band { diagonal: &mut values, beside: &mut beside, left: u.as_mut(), right: v.as_mut() }.diagonalize_upper()?;
    (0..n).filter(|&k| values[k] < 0.0).for_each(|k| scale(v.get_mut(.., k..k + 1), -1.0));
    let mut order = Vec::from_iter(0..u.ncols());
    order[..n].sort_by(|&i, &j| values[j].abs().total_cmp(&values[i].abs()));
    Some(Svd {
        u: with_columns_in_order(u.as_ref(), &order),
        values: order[..n].iter().map(|&k| values[k].abs()).collect(),
        v: with_columns_in_order(v.as_ref(), &order[..n]),
    })
}

/// Turns `t` into its [Schur form](schur_form) `zᴴ t z`. Gives `z` and the eigenvalues.
pub fn schur<T: Field>(t: &mut Mat<T>) -> Option<(Mat<T>, Vec<c64>)> {
    if !t.is_all_finite() {
        return None;
    }
    // Scaling is left out, since `z` must be unitary.
    let balance = Balance::permuting(t.as_mut());
    let unit = bring_into_range(t.as_mut());
    let (z, values) = schur_form(t, true)?;
    scale(t.as_mut(), unit);
    Some((balance.restore_order(z), values.iter().map(|value| value * unit).collect()))
}

pub struct Eigen {
    pub values: Vec<c64>,
    /// The left ones and the right ones. A side that was not asked for is empty.
    pub vectors: [Mat<c64>; 2],
}

/// The values, and the left and right vectors that `sides` asks for.
pub fn eigen<T: Field>(a: Mat<T>, sides: [bool; 2]) -> Option<Eigen> {
    if !a.is_all_finite() {
        return None;
    }
    let mut balanced = a.clone();
    let balance = Balance::permuting_and_scaling(balanced.as_mut());
    let restore = |Eigen { values, vectors: [left, right] }| {
        let mut vectors = [balance.restore_eigenvectors(left, true), balance.restore_eigenvectors(right, false)];
        vectors.iter_mut().flat_map(|vectors| vectors.col_iter_mut()).for_each(eigenvectors::standardize);
        Eigen { values, vectors }
    };
    if a.nrows() >= BLOCKED_GENERAL
        && let Some(found) = blocked::eigen(balanced.as_ref(), sides).map(restore)
        && found.has_vectors_of(a.as_ref())
    {
        return Some(found);
    }
    eigen_by_schur_form(balanced, sides).map(restore)
}

fn eigen_by_schur_form<T: Field>(mut t: Mat<T>, [left, right]: [bool; 2]) -> Option<Eigen> {
    let unit = bring_into_range(t.as_mut());
    let (z, values) = schur_form(&mut t, left || right)?;
    let z = z.map(|x| x.to_c64());
    let left = if left { product(z.as_ref(), eigenvectors::left(&t, &values).as_ref()) } else { Mat::new() };
    let right = if right { product(z.as_ref(), eigenvectors::right(&t, &values).as_ref()) } else { Mat::new() };
    Some(Eigen { values: values.iter().map(|value| value * unit).collect(), vectors: [left, right] })
}

impl Eigen {
    pub fn has_vectors_of<T: Field>(&self, a: MatRef<T>) -> bool {
        let mut a = a.map(|x| x.to_c64());
        let unit = normalize(a.as_mut());
        let value = |k: usize| self.values[k] / unit;
        let [left, right] = self.vectors.each_ref().map(Mat::as_ref);
        (right.ncols() == 0 || check::maps(a.as_ref(), right, right, value, f64::EPSILON))
            && (left.ncols() == 0
                || check::maps(adjoint(a.as_ref()).as_ref(), left, left, |k| value(k).conj(), f64::EPSILON))
    }
}
