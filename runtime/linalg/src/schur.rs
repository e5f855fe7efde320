//! The Schur form by Francis's double-shift QR iteration. `faer` keeps its own private.

use faer::c64;
use faer::prelude::*;

use crate::field::{Field, normalize, scale};
use crate::householder::{Reflectors, apply_q, hessenberg};

const MAX_STEPS_PER_VALUE: usize = 300;

/// Turns `t` into `zᴴ t z`, which is triangular but for a real matrix's 2×2 blocks. Gives `z` and the eigenvalues.
pub fn schur<T: Field>(t: &mut Mat<T>) -> Option<(Mat<T>, Vec<c64>)> {
    let (n, unit) = (t.nrows(), normalize(t)?);
    let (scales, mut z) = (hessenberg(t.as_mut()), Mat::identity(n, n));
    apply_q(t.get(n.min(1).., ..), &scales, false, z.get_mut(n.min(1).., ..));
    (2..n).for_each(|row| t.get_mut(row, ..row - 1).fill(T::zero()));

    let (mut form, mut values, mut steps) = (Form { t, z }, Vec::new(), 0);
    while let Some(last) = (n - values.len()).checked_sub(1) {
        match form.deflate(last) {
            first if first == last => values.push(form.t[(last, last)].widened()),
            first if first + 1 == last => values.extend(form.settle_pair(first).into_iter().rev()),
            _ if steps == MAX_STEPS_PER_VALUE => return None,
            first => {
                steps += 1;
                // An odd shift now and then breaks cycles.
                form.sweep(first, last, steps % 10 == 0);
                continue;
            }
        }
        steps = 0;
    }
    scale(form.t.as_mut(), T::real(unit));
    Some((form.z, values.into_iter().rev().map(|value| value * unit).collect()))
}

struct Form<'a, T> {
    t: &'a mut Mat<T>,
    z: Mat<T>,
}

impl<T: Field> Form<'_, T> {
    /// The first row of the block that ends at `last` and has no negligible subdiagonal element.
    fn deflate(&mut self, last: usize) -> usize {
        let size = |row: usize, column: usize| self.t[(row, column)].l1_norm();
        let is_negligible = |&k: &usize| {
            let beside = Some(size(k - 1, k - 1) + size(k, k)).filter(|&sum| sum > 0.0);
            size(k, k - 1) <= (f64::EPSILON * beside.unwrap_or(1.0)).max(f64::MIN_POSITIVE / f64::EPSILON)
        };
        let first = (1..=last).rev().find(is_negligible);
        first.inspect(|&k| self.t[(k, k - 1)] = T::zero()).unwrap_or(0)
    }

    /// Changes the basis from `k` on, so that its first vector points along `direction`.
    fn turn(&mut self, k: usize, direction: &[T]) {
        let (reflector, span) = (
            Reflectors::annihilating(Mat::from_fn(direction.len(), 1, |row, _| direction[row]).as_mut()),
            k..k + direction.len(),
        );
        let rows = ..self.t.nrows().min(span.end + 1);
        reflector.apply_left(self.t.get_mut(span.clone(), k.saturating_sub(1)..), true);
        reflector.apply_right(self.t.get_mut(rows, span.clone()));
        reflector.apply_right(self.z.get_mut(.., span));
    }

    fn block(&self, k: usize) -> [T; 4] {
        [(k, k), (k, k + 1), (k + 1, k), (k + 1, k + 1)].map(|place| self.t[place])
    }

    /// Chases a bulge down the block from `first` to `last`.
    fn sweep(&mut self, first: usize, last: usize, is_exceptional: bool) {
        let [mut p, mut q, mut r, mut s] = self.block(last - 1);
        if is_exceptional {
            r = T::real(r.abs() + self.t[(last - 1, last - 2)].abs());
            p = s + T::real(0.75) * r;
            (q, s) = (T::real(-0.4375) * r, p);
        }
        // The first column of the product of both shifted matrices, in a form that does not cancel.
        let [a, b, c, d] = self.block(first);
        self.turn(
            first,
            &[((a - p) * (a - s) - q * r) * c.recip() + b, (a - p) + (d - s), self.t[(first + 2, first + 1)]],
        );
        for k in first + 1..last {
            let bulge: Vec<_> = (k..=last.min(k + 2)).map(|row| self.t[(row, k - 1)]).collect();
            self.turn(k, &bulge);
            self.t.get_mut(k + 1..k + bulge.len(), k - 1).fill(T::zero());
        }
    }

    /// Makes the 2×2 block at `k` triangular, or else gives it equal diagonal elements. Gives its eigenvalues.
    fn settle_pair(&mut self, k: usize) -> [c64; 2] {
        let [a, b, c, d] = self.block(k).map(T::widened);
        let half_gap = (a - d) * 0.5;
        let root = (half_gap * half_gap + b * c).sqrt();
        if T::IS_REAL && root.im != 0.0 {
            let angle = 0.5 * (d - a).re.atan2((b + c).re);
            self.turn(k, &[T::real(angle.cos()), T::real(angle.sin())]);
            let mean = (a + d).re * 0.5;
            (self.t[(k, k)], self.t[(k + 1, k + 1)]) = (T::real(mean), T::real(mean));
            return [1.0, -1.0].map(|sign| c64::new(mean, sign * root.im.abs()));
        }
        let root = if (half_gap.conj() * root).re < 0.0 { -root } else { root };
        self.turn(k, &[half_gap + root, c].map(T::narrowed));
        self.t[(k + 1, k)] = T::zero();
        [k, k + 1].map(|k| self.t[(k, k)].widened())
    }
}
