//! The Schur form by Francis's QR iteration, with the safeguards of LAPACK's `lahqr`. `faer` keeps its own private.

use std::ops::Range;

use faer::c64;
use faer::prelude::*;

use crate::field::{Field, columns};
use crate::householder::{annihilate, hessenberg, hessenberg_basis};
use crate::rotation::Rotation;
use crate::scaling::{TINY, unit_of};

/// After so many sweeps for one eigenvalue, small ones are no longer spared.
const PATIENCE: usize = 60;
const MAX_SWEEPS_PER_VALUE: usize = 300;

/// Turns `t`, which is [in range](crate::scaling::bring_into_range), into `zᴴ t z`. Gives `z` and the eigenvalues.
///
/// The result is triangular, but for a real matrix's 2×2 blocks `[[a, b], [c, a]]` with `b c < 0`. If only the values
/// are wanted, `z` is empty and `t` is left half done.
pub fn schur_form<T: Field>(t: &mut Mat<T>, wants_form: bool) -> Option<(Mat<T>, Vec<c64>)> {
    let n = t.nrows();
    let scales = hessenberg(t.as_mut());
    let z = if wants_form { hessenberg_basis(t.as_ref(), &scales) } else { Mat::zeros(0, n) };
    (2..n).for_each(|row| t.get_mut(row, ..row - 1).fill(T::zero()));

    let mut form = Form { t, z, active: 0..n };
    let mut values = Vec::with_capacity(n);
    let mut sweeps = 0;
    while values.len() < n {
        form.deflate(n - values.len(), sweeps >= PATIENCE);
        match form.active.len() {
            1 => values.push(form.t[(form.active.start, form.active.start)].to_c64()),
            2 if T::IS_REAL => values.extend(form.settle_real_pair().into_iter().rev()),
            _ if sweeps == MAX_SWEEPS_PER_VALUE => return None,
            _ => {
                sweeps += 1;
                // An odd shift now and then breaks cycles.
                form.sweep(if sweeps % 10 == 0 { form.exceptional_shift() } else { form.wilkinson_shift() });
                continue;
            }
        }
        sweeps = 0;
    }
    values.reverse();
    Some((form.z, values))
}

/// The eigenvalues of `[[a, b], [c, d]]`, free of cancellation.
struct Pair {
    /// The first is the nearer to `a`.
    values: [c64; 2],
    /// `(lead, c)` is an eigenvector for the first.
    lead: c64,
}

impl Pair {
    fn of<T: Field>(block: [T; 4]) -> Self {
        let [a, b, c, d] = block.map(T::to_c64);
        if b == c64::ZERO || c == c64::ZERO {
            return Self { values: [a, d], lead: a - d };
        }
        let half_gap = (a - d) * 0.5;
        let unit = unit_of(half_gap.larger_part().max(b.larger_part().sqrt() * c.larger_part().sqrt()));
        let [gap, above, below] = [half_gap, b, c].map(|x| x * (1.0 / unit));
        let root = (gap * gap + above * below).sqrt();
        let lead = if (gap.conj() * root).re < 0.0 { gap - root } else { gap + root };
        let values = if T::IS_REAL && root.im != 0.0 {
            [1.0, -1.0].map(|sign| c64::new(d.re + half_gap.re, sign * root.im.abs() * unit))
        } else {
            let change = T::from_c64(above).over(T::from_c64(lead)).to_c64() * c;
            [a + change, d - change]
        };
        Self { values, lead: lead * unit }
    }

    fn is_real(&self) -> bool {
        self.lead.im == 0.0
    }
}

struct Form<'a, T> {
    t: &'a mut Mat<T>,
    z: Mat<T>,
    /// The rows and columns of the diagonal block that is being worked on.
    active: Range<usize>,
}

impl<T: Field> Form<'_, T> {
    fn block(&self, k: usize) -> [T; 4] {
        [(k, k), (k, k + 1), (k + 1, k), (k + 1, k + 1)].map(|place| self.t[place])
    }

    /// The rows and columns of `t` that are kept up to date.
    fn extent(&self) -> Range<usize> {
        if self.z.nrows() > 0 { 0..self.t.nrows() } else { self.active.clone() }
    }

    /// Makes that block active which ends at `end` and has no negligible subdiagonal element.
    fn deflate(&mut self, end: usize, is_impatient: bool) {
        let norm = || self.t.get(self.active.clone(), self.active.clone()).norm_max();
        let floor = if is_impatient { TINY.max(f64::EPSILON * norm()) } else { TINY };
        let split = (1..end).rev().find(|&k| self.t[(k, k - 1)].l1_norm() <= floor || self.is_negligible(k, end));
        if let Some(k) = split {
            self.t[(k, k - 1)] = T::zero();
        }
        self.active = split.unwrap_or(0)..end;
    }

    /// Ahues and Tisseur's test: the element left of `(k, k)` is small, and barely moves even a small eigenvalue.
    fn is_negligible(&self, k: usize, end: usize) -> bool {
        let block = self.block(k - 1);
        let [a, b, c, d] = block.map(|x| x.l1_norm());
        let mut nearby = a + d;
        if nearby == 0.0 {
            let rows = [k - 1, k + 1].into_iter().filter(|row| (1..end).contains(row));
            nearby = rows.map(|row| self.t[(row, row - 1)].l1_norm()).sum();
        }
        if c > f64::EPSILON * nearby {
            return false;
        }
        // `b c ≤ ε d gap`, without the products' underflow.
        let gap = (block[0] - block[3]).l1_norm();
        let size = b.max(c) + d.max(gap);
        b.min(c) * (b.max(c) / size) <= TINY.max(f64::EPSILON * d.min(gap) * (d.max(gap) / size))
    }

    fn wilkinson_shift(&self) -> c64 {
        Pair::of(self.block(self.active.end - 2)).values[1]
    }

    fn exceptional_shift(&self) -> c64 {
        let last = self.active.end - 1;
        let rows = self.active.clone().skip(1).rev().take(2);
        let size: f64 = rows.map(|row| self.t[(row, row - 1)].l1_norm()).sum();
        self.t[(last, last)].to_c64() + c64::new(0.75, 0.66) * size
    }

    /// Chases a bulge down the active block. A real matrix takes the shift and its conjugate at once.
    fn sweep(&mut self, shift: c64) {
        let Range { start, end } = self.active;
        let [a, b, c, d] = self.block(start);
        if T::IS_REAL {
            // The first column of the product of both shifted matrices, in a form that neither cancels nor underflows.
            let [a, b, c, d, below] = [a, b, c, d, self.t[(start + 2, start + 1)]].map(|x| x.re());
            let gap = a - shift.re;
            let size = gap.abs() + shift.im.abs() + c.abs();
            let first = c / size * b + gap / size * gap + shift.im / size * shift.im;
            self.reflect(start, [first, c / size * (gap + (d - shift.re)), c / size * below].map(T::real));
        } else {
            self.reflect(start, [a - T::from_c64(shift), c]);
        }
        for k in start + 1..end - 1 {
            if T::IS_REAL && k + 2 < end { self.chase::<3>(k) } else { self.chase::<2>(k) }
        }
    }

    /// Moves the bulge, which has `N` rows from `k` on, out of column `k - 1`.
    fn chase<const N: usize>(&mut self, k: usize) {
        let left = self.reflect::<N>(k, std::array::from_fn(|row| self.t[(k + row, k - 1)]));
        (1..N).for_each(|row| self.t[(k + row, k - 1)] = T::zero());
        self.t[(k, k - 1)] = left;
    }

    /// Changes `N` vectors of the basis, so that vector `k` points along `v`. Gives what that leaves of `v`.
    fn reflect<const N: usize>(&mut self, k: usize, mut v: [T; N]) -> T {
        let tau = annihilate(&mut v);
        let extent = self.extent();
        let conjugates = v.map(|x| x.conj());
        // `x ← x - scale (dual · x) along`, where both vectors start with an implied 1.
        let reflected = |mut x: [T; N], scale: T, dual: &[T; N], along: &[T; N]| {
            let weight = scale * (1..N).fold(x[0], |sum, i| sum + dual[i] * x[i]);
            x[0] -= weight;
            (1..N).for_each(|i| x[i] -= weight * along[i]);
            x
        };
        for column in k..extent.end {
            let x = self.t.col_as_slice_mut(column)[k..].first_chunk_mut().expect("the bulge is within the matrix");
            *x = reflected(*x, tau.conj(), &conjugates, &v);
        }
        let above = self.t.get_mut(extent.start..self.active.end.min(k + N + 1), k..);
        for part in [above, self.z.get_mut(.., k..)] {
            let rows = part.nrows();
            let mut columns = columns::<T, N>(part).map(|column| &mut column[..rows]);
            for row in 0..rows {
                let x = reflected(std::array::from_fn(|i| columns[i][row]), tau, &v, &conjugates);
                columns.iter_mut().zip(x).for_each(|(column, x)| column[row] = x);
            }
        }
        v[0]
    }

    /// Turns the two basis vectors of the active block.
    fn rotate(&mut self, rotation: Rotation) {
        let k = self.active.start;
        let extent = self.extent();
        for column in k..extent.end {
            let [upper, lower] = [(k, column), (k + 1, column)];
            (self.t[upper], self.t[lower]) = rotation.turn(self.t[upper], self.t[lower]);
        }
        rotation.turn_columns(self.t.get_mut(extent.start..k + 2, ..), k);
        rotation.turn_columns(self.z.as_mut(), k);
    }

    /// Makes a real active block of two rows triangular, or else gives it equal diagonal elements, as LAPACK's
    /// `lanv2` does. Gives its eigenvalues.
    fn settle_real_pair(&mut self) -> [c64; 2] {
        let k = self.active.start;
        let [a, b, c, d] = self.block(k).map(|x| x.re());
        let mut pair = Pair::of([a, b, c, d]);
        if !pair.is_real() && a != d {
            let (twice, _) = Rotation::annihilating(b + c, d - a);
            self.rotate(Rotation::annihilating(1.0 + twice.cos, twice.sin).0);
            [self.t[(k, k)], self.t[(k + 1, k + 1)]] = [T::real(pair.values[0].re); 2];
            // Rounding may have made a close pair real.
            pair = Pair::of(self.block(k));
        }
        if pair.is_real() {
            self.rotate(Rotation::annihilating(pair.lead.re, self.t[(k + 1, k)].re()).0);
            [self.t[(k, k)], self.t[(k + 1, k + 1)]] = pair.values.map(T::from_c64);
            self.t[(k + 1, k)] = T::zero();
        }
        pair.values
    }
}
