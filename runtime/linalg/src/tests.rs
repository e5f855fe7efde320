//! Each factorisation against its definition, on real and complex matrices of awkward kinds.

use faer::{Scale, c64};

use super::*;
use crate::field::{adjoint, self_adjoint};

type Complex = Mat<c64>;

/// Runs routines in one field, on matrices that are held as complex.
#[derive(Clone, Copy)]
struct In {
    is_complex: bool,
}

const REAL: In = In { is_complex: false };
const COMPLEX: In = In { is_complex: true };

impl In {
    fn try_run(self, routine: Routine, operands: &[&Complex]) -> Option<Results> {
        let parts: Vec<_> =
            operands.iter().map(|a| if self.is_complex { numbers(a) } else { numbers(&a.map(|x| x.re)) }).collect();
        let matrices =
            operands.iter().zip(&parts).map(|(a, parts)| Matrix { rows: a.nrows(), columns: a.ncols(), parts });
        assert!(routine.accepts(&Vec::from_iter(operands.iter().map(|a| a.shape()))));
        routine.run(&Vec::from_iter(matrices), self.is_complex)
    }

    fn run<const N: usize>(self, routine: Routine, operands: &[&Complex]) -> [Vec<f64>; N] {
        self.try_run(routine, operands).unwrap().try_into().unwrap()
    }

    /// A result with so many rows.
    fn matrix(self, rows: usize, parts: &[f64]) -> Complex {
        let columns = parts.len().checked_div(rows << usize::from(self.is_complex)).unwrap_or(0);
        let matrix = Matrix { rows, columns, parts };
        if self.is_complex { read(matrix) } else { read::<f64>(matrix).map(|&x| c64::from(x)) }
    }

    fn vector(self, parts: &[f64]) -> Complex {
        self.matrix(1, parts).transpose().to_owned()
    }

    fn q(self, packed: &Complex, scales: &[f64]) -> Complex {
        let (m, identity) = (packed.nrows(), Mat::identity(packed.nrows(), packed.nrows()));
        let [q] = self.run(Routine::ApplyQ { left: true, adjoint: false }, &[packed, &self.vector(scales), &identity]);
        assert_orthonormal(&self.matrix(m, &q));
        self.matrix(m, &q)
    }
}

/// Random, zero, rank-one, cyclic, nilpotent, huge and tiny matrices of each shape.
fn each_matrix(shapes: &[(usize, usize)], check: impl Fn(In, &Complex)) {
    let mut random = fastrand::Rng::with_seed(0);
    for (field, &(m, n)) in shapes.iter().flat_map(|shape| [(REAL, shape), (COMPLEX, shape)]) {
        let dense =
            field.matrix(m, &Vec::from_iter((0..(m * n) << u8::from(field.is_complex)).map(|_| random.f64() - 0.5)));
        check(field, &dense);
        if m.max(n) < 10 {
            let ones =
                |is_one: &dyn Fn(usize, usize) -> bool| Mat::from_fn(m, n, |i, j| c64::from(f64::from(is_one(i, j))));
            let patterns =
                [ones(&|_, _| false), ones(&|_, _| true), ones(&|i, j| i == (j + 1) % m), ones(&|i, j| i + 1 == j)];
            let scaled = [1e200, 1e-200].map(|factor| &dense * Scale(c64::from(factor)));
            patterns.iter().chain(&scaled).for_each(|a| check(field, a));
        }
    }
}

const SQUARES: [(usize, usize); 5] = [(1, 1), (2, 2), (3, 3), (8, 8), (35, 35)];
const RECTANGLES: [(usize, usize); 7] = [(1, 1), (1, 4), (4, 1), (6, 6), (5, 8), (40, 35), (35, 40)];

#[track_caller]
fn assert_near(found: &Complex, expected: &Complex, size: f64) {
    let error = found - expected;
    assert!(error.is_all_finite() && error.norm_max() <= 1e-13 * size, "expected {expected:?}, found {found:?}");
}

#[track_caller]
fn assert_orthonormal(q: &Complex) {
    assert_near(&(q.adjoint() * q), &Mat::identity(q.ncols(), q.ncols()), 1.0);
}

/// `a` without what lies more than `depth` places below the diagonal.
fn upper(a: &Complex, depth: usize) -> Complex {
    Mat::from_fn(a.nrows(), a.ncols(), |i, j| if i <= j + depth { a[(i, j)] } else { c64::ZERO })
}

fn diagonal(values: &Complex, rows: usize, columns: usize) -> Complex {
    Mat::from_fn(rows, columns, |i, j| if i == j { values[(i, 0)] } else { c64::ZERO })
}

#[test]
fn lu() {
    each_matrix(&RECTANGLES, |field, a| {
        let [factors, pivots, info] = field.run(Routine::Lu, &[a]);
        let (factors, steps, mut swapped) = (field.matrix(a.nrows(), &factors), pivots.len(), a.clone());
        (0..steps).for_each(|k| faer::perm::swap_rows_idx(swapped.as_mut(), k, pivots[k] as usize - 1));
        let l = (&factors - upper(&factors, 0)).get(.., ..steps) + Complex::identity(a.nrows(), steps);
        assert_near(&(&l * upper(&factors, 0).get(..steps, ..)), &swapped, a.norm_l2());
        assert!(l.norm_max() < 1.5 && (a.norm_max() > 0.0 || info == [1.0]));
    });
}

#[test]
fn tridiagonal_solve() {
    each_matrix(&[(1, 12), (20, 12)], |field, a| {
        let ([below, middle, above], n) = ([0, 1, 2].map(|k| a.get(.., k..k + 1).to_owned()), a.nrows());
        let t = Mat::from_fn(n, n, |i, j| if i.abs_diff(j) < 2 { a[(i, j + 1 - i)] } else { c64::ZERO });
        let [.., x, _] = field.run::<5>(Routine::TridiagonalSolve, &[&below, &middle, &above, a]);
        assert_near(&(t * field.matrix(n, &x)), a, field.matrix(n, &x).norm_l2());
    });
}

#[test]
fn qr() {
    each_matrix(&RECTANGLES, |field, a| {
        let ((m, n), [packed, scales]) = (a.shape(), field.run(Routine::Qr, &[a]));
        let packed = field.matrix(m, &packed);
        let q = field.q(&packed, &scales);
        assert_near(&(&q * upper(&packed, 0)), a, a.norm_l2());
        let [thin] = field.run(Routine::FormQ, &[&packed.get(.., ..m.min(n)).to_owned(), &field.vector(&scales)]);
        assert_near(&field.matrix(m, &thin), &q.get(.., ..m.min(n)).to_owned(), 1.0);
        let routine = Routine::ApplyQ { left: false, adjoint: false };
        let [product] = field.run(routine, &[&packed, &field.vector(&scales), &adjoint(a.as_ref())]);
        assert_near(&field.matrix(n, &product), &(a.adjoint() * q), a.norm_l2());
    });
}

#[test]
fn pivoted_qr() {
    each_matrix(&RECTANGLES, |field, a| {
        let ((m, n), [packed, order, scales]) =
            (a.shape(), field.run(Routine::PivotedQr, &[a, &Mat::zeros(a.ncols(), 1)]));
        let (r, ordered) = (field.matrix(m, &packed), Mat::from_fn(m, n, |i, j| a[(i, order[j] as usize - 1)]));
        assert_near(&(field.q(&r, &scales) * upper(&r, 0)), &ordered, a.norm_l2());
        assert!((1..m.min(n)).all(|k| r[(k, k)].norm() <= r[(k - 1, k - 1)].norm() * (1.0 + 1e-12)));
    });
}

#[test]
fn hessenberg_and_tridiagonal() {
    each_matrix(&SQUARES[1..], |field, a| {
        let n = a.nrows();
        let basis = |packed: &Complex, scales: &[f64]| {
            let mut q = Complex::identity(n, n);
            q.get_mut(1.., 1..).copy_from(field.q(&packed.get(1.., ..).to_owned(), scales));
            q
        };
        let [packed, scales, _] = field.run(Routine::Hessenberg, &[a]);
        let (h, q) = (upper(&field.matrix(n, &packed), 1), basis(&field.matrix(n, &packed), &scales));
        assert_near(&(&q * h * q.adjoint()), a, a.norm_l2());

        let [packed, middle, beside, scales, _] = field.run(Routine::Tridiagonal { lower: true }, &[a]);
        let bands = [&middle, &beside];
        let t = Mat::from_fn(n, n, |i, j| c64::from(bands.get(i.abs_diff(j)).map_or(0.0, |band| band[i.min(j)])));
        let q = basis(&field.matrix(n, &packed), &scales);
        assert_near(&(&q * t * q.adjoint()), &self_adjoint(a.as_ref(), true), a.norm_l2());
    });
}

#[test]
fn self_adjoint_eigen() {
    each_matrix(&SQUARES, |field, a| {
        for lower in [false, true] {
            let (n, [vectors, values, _]) = (a.nrows(), field.run(Routine::SelfAdjointEigen { lower }, &[a]));
            let (v, w) = (field.matrix(n, &vectors), diagonal(&REAL.vector(&values), n, n));
            assert!(values.is_sorted());
            assert_orthonormal(&v);
            assert_near(&(&v * w * v.adjoint()), &self_adjoint(a.as_ref(), lower), a.norm_l2());
        }
    });
}

#[test]
fn eigen() {
    each_matrix(&SQUARES, |field, a| {
        let (n, results) = (a.nrows(), field.try_run(Routine::Eigen { left: true, right: true }, &[a]).unwrap());
        let values = match &results[..results.len() - 3] {
            [re, im] => REAL.vector(re) + REAL.vector(im) * Scale(c64::I),
            both => COMPLEX.vector(&both[0]),
        };
        let ([left, right], w) =
            ([3, 2].map(|k| COMPLEX.matrix(n, &results[results.len() - k])), diagonal(&values, n, n));
        assert_near(&(a * &right), &(&right * &w), a.norm_l2());
        assert_near(&(left.adjoint() * a), &(&w * left.adjoint()), a.norm_l2());
        assert!(left.col_iter().chain(right.col_iter()).all(|vector| (vector.norm_l2() - 1.0).abs() < 1e-14));
    });
}

#[test]
fn schur() {
    each_matrix(&SQUARES, |field, a| {
        let (n, results) = (a.nrows(), field.try_run(Routine::Schur, &[a]).unwrap());
        let [t, z] = [0, 1].map(|k| field.matrix(n, &results[k]));
        assert_orthonormal(&z);
        assert_near(&(&z * upper(&t, usize::from(!field.is_complex)) * z.adjoint()), a, a.norm_l2());
        for k in (1..n).filter(|&k| t[(k, k - 1)] != c64::ZERO) {
            assert!(t[(k, k)] == t[(k - 1, k - 1)] && results[3][k] == -results[3][k - 1] && results[3][k] < 0.0);
        }
    });
}

#[test]
fn svd() {
    each_matrix(&RECTANGLES, |field, a| {
        let [_, alone, ..] = field.run::<5>(Routine::Svd(SingularVectors::No), &[a]);
        for (vectors, kept) in [(SingularVectors::Thin, alone.len()), (SingularVectors::Full, a.ncols())] {
            let [_, values, u, v, _] = field.run(Routine::Svd(vectors), &[a]);
            let (u, v, s) = (field.matrix(a.nrows(), &u), field.matrix(kept, &v), REAL.vector(&values));
            assert!(values.iter().rev().is_sorted());
            assert_near(&REAL.vector(&alone), &s, a.norm_l2());
            assert_orthonormal(&u);
            assert_orthonormal(&adjoint(v.as_ref()));
            assert_near(&(&u * diagonal(&s, u.ncols(), kept) * v), a, a.norm_l2());
        }
    });
}

#[test]
fn iterations_refuse_what_is_not_finite() {
    use Routine::*;
    for routine in
        [SelfAdjointEigen { lower: true }, Eigen { left: false, right: true }, Schur, Svd(SingularVectors::Thin)]
    {
        for number in [f64::NAN, f64::INFINITY] {
            assert_eq!(REAL.try_run(routine, &[&REAL.matrix(2, &[1.0, 2.0, number, 3.0])]), None);
        }
    }
}
