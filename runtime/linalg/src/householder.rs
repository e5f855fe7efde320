//! Factorisations by reflectors `I - τ v vᴴ`, whose vectors start with a 1 that is not stored.
//!
//! `faer`'s own reflectors have a real τ, which JAX's results cannot be expressed in.

use faer::linalg::matmul::matmul;
use faer::perm::swap_cols_idx;
use faer::prelude::*;
use faer::{Accum, Par};

use crate::field::{Field, adjoint, scale, self_adjoint};

/// How many reflectors are applied in one product.
const BLOCK: usize = 32;

/// A product of reflectors, as `I - v t vᴴ`.
pub struct Reflectors<T> {
    v: Mat<T>,
    t: Mat<T>,
}

impl<T: Field> Reflectors<T> {
    /// Of the vectors below the diagonal of `packed`.
    fn new(packed: MatRef<T>, scales: &[T]) -> Self {
        let unit = |row, column| if row == column { T::one() } else { T::zero() };
        let v = Mat::from_fn(packed.nrows(), scales.len(), |i, j| if i > j { packed[(i, j)] } else { unit(i, j) });
        let mut t = Mat::from_fn(scales.len(), scales.len(), |i, j| unit(i, j) * scales[j]);
        if scales.len() > 1 {
            let overlaps = v.adjoint() * &v;
            for (row, column) in (0..scales.len()).flat_map(|column| (0..column).map(move |row| (row, column))) {
                let sum = (row..column).fold(T::zero(), |sum, k| sum + t[(row, k)] * overlaps[(k, column)]);
                t[(row, column)] = -scales[column] * sum;
            }
        }
        Self { v, t }
    }

    /// The reflector whose adjoint leaves one real number in the column `x`. Its vector takes the place of the zeros.
    pub fn annihilating(mut x: MatMut<T>) -> Self {
        let (first, rest) = (x[(0, 0)], x.rb().get(1.., ..).norm_l2());
        let mut tau = T::zero();
        if rest != 0.0 || first.im() != 0.0 {
            let length = T::real(-first.abs().hypot(rest).copysign(first.re()));
            tau = (length - first) * length.recip();
            scale(x.rb_mut(), (first - length).recip());
            x[(0, 0)] = length;
        }
        Self::new(x.rb(), &[tau])
    }

    fn scale(&self) -> T {
        self.t[(0, 0)]
    }

    /// `c ← q c`, or `qᴴ c`.
    pub fn apply_left(&self, c: MatMut<T>, is_adjoint: bool) {
        let t = if is_adjoint { adjoint(self.t.as_ref()) } else { self.t.clone() };
        let weights = t * (self.v.adjoint() * c.rb());
        matmul(c, Accum::Add, &self.v, weights, -T::one(), Par::Seq);
    }

    /// `c ← c q`.
    pub fn apply_right(&self, c: MatMut<T>) {
        let weights = c.rb() * &self.v * &self.t;
        matmul(c, Accum::Add, weights, self.v.adjoint(), -T::one(), Par::Seq);
    }
}

/// Settles column `k`, and gives its reflector's scale.
fn qr_step<T: Field>(a: MatMut<T>, k: usize) -> T {
    let (column, rest) = a.get_mut(k.., k..).split_at_col_mut(1);
    let reflector = Reflectors::annihilating(column);
    reflector.apply_left(rest, true);
    reflector.scale()
}

pub fn qr<T: Field>(mut a: MatMut<T>) -> Vec<T> {
    let (steps, mut scales) = (a.nrows().min(a.ncols()), Vec::new());
    for start in (0..steps).step_by(BLOCK) {
        let (mut panel, rest) = a.rb_mut().get_mut(start.., start..).split_at_col_mut(BLOCK.min(steps - start));
        scales.extend((0..panel.ncols()).map(|k| qr_step(panel.rb_mut(), k)));
        Reflectors::new(panel.rb(), &scales[start..]).apply_left(rest, true);
    }
    scales
}

/// Each step takes the longest column that is left, once those that go first are done. Also gives their order.
pub fn pivoted_qr<T: Field>(a: &mut Mat<T>, goes_first: &[bool]) -> (Vec<usize>, Vec<T>) {
    let mut order = Vec::from_iter(0..a.ncols());
    order.sort_by_key(|&column| !goes_first[column]);
    *a = Mat::from_fn(a.nrows(), a.ncols(), |row, column| a[(row, order[column])]);
    let steps = (0..a.nrows().min(a.ncols())).map(|k| {
        if !goes_first[order[k]] {
            let lengths = (k..a.ncols()).map(|column| (column, a.get(k.., column).norm_l2()));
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
pub fn apply_q<T: Field>(packed: MatRef<T>, scales: &[T], is_adjoint: bool, mut c: MatMut<T>) {
    let mut blocks: Vec<_> = (0..).step_by(BLOCK).zip(scales.chunks(BLOCK)).collect();
    if !is_adjoint {
        blocks.reverse();
    }
    for (start, scales) in blocks {
        Reflectors::new(packed.get(start.., start..), scales).apply_left(c.rb_mut().get_mut(start.., ..), is_adjoint);
    }
}

/// `a ← qᴴ a q`, which is zero below its first subdiagonal, where the reflectors go.
pub fn hessenberg<T: Field>(mut a: MatMut<T>) -> Vec<T> {
    let steps = (1..a.nrows()).map(|k| {
        let reflector = Reflectors::annihilating(a.rb_mut().get_mut(k.., k - 1..k));
        reflector.apply_right(a.rb_mut().get_mut(.., k..));
        reflector.apply_left(a.rb_mut().get_mut(k.., k..), true);
        reflector.scale()
    });
    steps.collect()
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
