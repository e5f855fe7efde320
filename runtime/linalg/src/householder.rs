//! Factorisations by reflectors `I - τ v vᴴ`, whose vectors start with a 1 that is not stored.
//!
//! `faer`'s own reflectors have a real τ, which JAX's results cannot be expressed in.

use faer::linalg::matmul::matmul;
use faer::perm::swap_cols_idx;
use faer::prelude::*;
use faer::{Accum, Par};

use crate::Threads;
use crate::field::{Field, Number, adjoint, columns, self_adjoint, with_columns_in_order};
use crate::scaling::{SQUARABLE, length, normalize};
use crate::threads::product;

/// How many reflectors are applied in one product.
const BLOCK: usize = 32;

/// A panel of up to so many elements stays in the cache while its reflectors are applied one by one.
const CACHED_ELEMENTS: usize = 1 << 15;

/// Finds the reflector whose adjoint leaves one real number in `x`, and gives its τ. Its vector takes the place of the
/// zeros.
///
/// As in LAPACK's `larfg`, an extreme `x` is scaled first. That is no rare case: in a matrix of ones, each step leaves
/// only the rounding errors of the step before, so that the twentieth column is subnormal.
#[inline]
pub fn annihilate<T: Field>(x: &mut [T]) -> T {
    if x[0].im() == 0.0 && x[1..].iter().all(|&x| x == T::zero()) {
        return T::zero();
    }
    let plain_length = |x: &[T]| match x.len() {
        ..=4 => x.iter().map(|x| x.re() * x.re() + x.im() * x.im()).sum::<f64>().sqrt(),
        _ => ColRef::from_slice(x).norm_l2(),
    };
    let mut unit = 1.0;
    let mut length = plain_length(x);
    if !SQUARABLE.contains(&length) {
        unit = normalize(ColMut::from_slice_mut(x).as_mat_mut());
        length = plain_length(x);
    }
    let beta = -length.copysign(x[0].re());
    let head = x[0] - T::real(beta);
    let reciprocal = T::one() / head;
    x[1..].iter_mut().for_each(|x| *x *= reciprocal);
    x[0] = T::real(beta * unit);
    T::from_c64(head.to_c64() / -beta)
}

struct Reflector<T> {
    v: Col<T>,
    tau: T,
}

impl<T: Number> Reflector<T> {
    /// [Annihilates](annihilate) the first column of `a`.
    fn annihilating(a: MatMut<T>) -> Self {
        let [x] = columns(a);
        let tau = T::in_wide(x, annihilate);
        Self { v: Col::from_fn(x.len(), |row| if row == 0 { T::one() } else { x[row] }), tau }
    }

    /// `c ← hᴴ c`.
    fn apply_adjoint_left(&self, c: MatMut<T>) {
        if self.tau != T::zero() {
            let weights = product(self.v.as_mat().adjoint(), c.rb());
            matmul(c, Accum::Add, self.v.as_mat(), weights.as_ref(), -self.tau.conj(), Par::Seq);
        }
    }

    /// `c ← c h`.
    fn apply_right(&self, c: MatMut<T>) {
        if self.tau != T::zero() {
            let weights = product(c.rb(), self.v.as_mat());
            matmul(c, Accum::Add, weights.as_ref(), self.v.adjoint().as_mat(), -self.tau, Par::Seq);
        }
    }
}

/// `c ← q c`, or `qᴴ c`, for the reflectors below the diagonal of `packed`, whose product is `q = I - v t vᴴ`.
fn apply_block<T: Number>(packed: MatRef<T>, scales: &[T], is_adjoint: bool, c: MatMut<T>, threads: Threads) {
    if c.ncols() == 0 {
        return;
    }
    let unit = |row, column| if row == column { T::one() } else { T::zero() };
    let mut v = packed.subcols(0, scales.len()).to_owned();
    (0..scales.len()).for_each(|column| (0..=column).for_each(|row| v[(row, column)] = unit(row, column)));
    let mut t = Mat::from_fn(scales.len(), scales.len(), |i, j| unit(i, j) * scales[j]);
    let overlaps = threads.inner_products(v.as_ref(), v.as_ref());
    for (row, column) in (0..scales.len()).flat_map(|column| (0..column).map(move |row| (row, column))) {
        let sum = (row..column).fold(T::zero(), |sum, k| sum + t[(row, k)] * overlaps[(k, column)]);
        t[(row, column)] = -scales[column] * sum;
    }
    let t = if is_adjoint { adjoint(t.as_ref()) } else { t };
    let weights = product(t.as_ref(), threads.inner_products(v.as_ref(), c.rb()).as_ref());
    threads.subtract_product(c, v.as_ref(), weights.as_ref());
}

/// Settles column `k`, and gives its reflector's scale.
fn qr_step<T: Number>(a: MatMut<T>, k: usize) -> T {
    let (column, rest) = a.get_mut(k.., k..).split_at_col_mut(1);
    let reflector = Reflector::annihilating(column);
    reflector.apply_adjoint_left(rest);
    reflector.tau
}

pub fn qr<T: Number>(mut a: MatMut<T>, threads: Threads) -> Vec<T> {
    let steps = a.nrows().min(a.ncols());
    let width = match steps {
        _ if steps > BLOCK => BLOCK,
        8.. if a.nrows() * a.ncols() > CACHED_ELEMENTS => steps.div_ceil(2),
        _ => return (0..steps).map(|k| qr_step(a.rb_mut(), k)).collect(),
    };
    let mut scales = Vec::new();
    for start in (0..steps).step_by(width) {
        let (mut panel, rest) = a.rb_mut().get_mut(start.., start..).split_at_col_mut(width.min(steps - start));
        scales.extend(qr(panel.rb_mut(), threads));
        apply_block(panel.rb(), &scales[start..], true, rest, threads);
    }
    scales
}

/// Each step takes the longest column that is left, once those that go first are done. Also gives their order.
pub fn pivoted_qr<T: Field>(a: &mut Mat<T>, goes_first: &[bool]) -> (Vec<usize>, Vec<T>) {
    let mut order = Vec::from_iter(0..a.ncols());
    order.sort_by_key(|&column| !goes_first[column]);
    *a = with_columns_in_order(a.as_ref(), &order);
    let steps = (0..a.nrows().min(a.ncols())).map(|k| {
        if !goes_first[order[k]] {
            let lengths = (k..a.ncols()).map(|column| (column, length(a.get(k.., column))));
            let (longest, _) = lengths.fold((k, 0.0), |best, next| if next.1 > best.1 { next } else { best });
            swap_cols_idx(a.as_mut(), k, longest);
            order.swap(k, longest);
        }
        qr_step(a.as_mut(), k)
    });
    let scales = steps.collect();
    (order, scales)
}

/// `c ← q c`, or `qᴴ c`, for the `q` that [`qr`] left in `packed`.
pub fn apply_q<T: Number>(packed: MatRef<T>, scales: &[T], is_adjoint: bool, mut c: MatMut<T>, threads: Threads) {
    let mut blocks: Vec<_> = (0..).step_by(BLOCK).zip(scales.chunks(BLOCK)).collect();
    if !is_adjoint {
        blocks.reverse();
    }
    for (start, scales) in blocks {
        apply_block(packed.get(start.., start..), scales, is_adjoint, c.rb_mut().get_mut(start.., ..), threads);
    }
}

/// The first columns of the `q` that [`qr`] left in `packed`. A block leaves the identity's columns before its own.
pub fn form_q<T: Number>(packed: MatRef<T>, scales: &[T], threads: Threads) -> Mat<T> {
    let mut q = Mat::identity(packed.nrows(), packed.ncols());
    for (block, scales) in scales.chunks(BLOCK).enumerate().rev() {
        let start = block * BLOCK;
        apply_block(packed.get(start.., start..), scales, false, q.get_mut(start.., start..), threads);
    }
    q
}

/// `a ← qᴴ a q`, which is zero below its first subdiagonal, where the reflectors go.
pub fn hessenberg<T: Field>(mut a: MatMut<T>) -> Vec<T> {
    let steps = (1..a.nrows()).map(|k| {
        let reflector = Reflector::annihilating(a.rb_mut().get_mut(k.., k - 1..k));
        reflector.apply_right(a.rb_mut().get_mut(.., k..));
        reflector.apply_adjoint_left(a.rb_mut().get_mut(k.., k..));
        reflector.tau
    });
    steps.collect()
}

/// The `q` whose reflectors lie below the first subdiagonal of `packed`, as [`hessenberg`] leaves them.
pub fn hessenberg_basis<T: Field>(packed: MatRef<T>, scales: &[T]) -> Mat<T> {
    let mut q = Mat::identity(packed.nrows(), packed.nrows());
    if !scales.is_empty() {
        apply_q(packed.get(1.., ..), scales, false, q.get_mut(1.., 1..), Threads::ONE);
    }
    q
}

/// Reduces one triangle of a self-adjoint matrix. Gives the diagonal, the one beside it, and the scales.
pub fn tridiagonal<T: Field>(mut a: MatMut<T>, lower: bool) -> (Vec<f64>, Vec<f64>, Vec<T>) {
    if !lower {
        // The upper triangle is reduced from its far end.
        let (mut diagonal, mut beside, mut scales) = tridiagonal(a.reverse_rows_and_cols_mut(), true);
        diagonal.reverse();
        beside.reverse();
        scales.reverse();
        return (diagonal, beside, scales);
    }
    let mut whole = self_adjoint(a.rb(), true);
    let scales = hessenberg(whole.as_mut());
    a.copy_from_triangular_lower(&whole);
    let band = |offset: usize| (offset..a.nrows()).map(|row| a[(row, row - offset)].re()).collect();
    (band(0), band(1), scales)
}

/// `a ← qᴴ a p`, which is real and upper bidiagonal, for an `a` that is not wide.
///
/// `q` is left in `a` as by [`qr`]. Gives its scales, and the reflectors and scales of `p` for [`hessenberg_basis`].
pub fn bidiagonal<T: Field>(mut a: MatMut<T>) -> (Vec<T>, Mat<T>, Vec<T>) {
    let n = a.ncols();
    let mut right = Mat::zeros(n, n);
    let [mut left_scales, mut right_scales] = [Vec::new(), Vec::new()];
    for k in 0..n {
        left_scales.push(qr_step(a.rb_mut(), k));
        if k + 1 < n {
            (k + 1..n).for_each(|column| right[(column, k)] = a[(k, column)].conj());
            let reflector = Reflector::annihilating(right.get_mut(k + 1.., k..));
            reflector.apply_right(a.rb_mut().get_mut(k + 1.., k + 1..));
            a[(k, k + 1)] = right[(k + 1, k)];
            right_scales.push(reflector.tau);
        }
    }
    (left_scales, right, right_scales)
}
