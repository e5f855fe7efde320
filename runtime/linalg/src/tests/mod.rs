//! Each factorisation against its definition, on real and complex matrices of awkward kinds.

mod gallery;

use faer::{Scale, c64};

use super::*;
use crate::field::{adjoint, self_adjoint};
use crate::spectral::{BLOCKED_GENERAL, BLOCKED_SYMMETRIC};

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
        routine.run(&Vec::from_iter(matrices), Kind { is_complex: self.is_complex, is_single: false }, Threads::ONE)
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

    /// The values as a column, and the left and right vectors.
    fn eigen(self, a: &Complex, with_vectors: bool) -> (Complex, [Complex; 2]) {
        let results = self.try_run(Routine::Eigen { left: with_vectors, right: with_vectors }, &[a]).unwrap();
        let values = match &results[..results.len() - 3] {
            [re, im] => REAL.vector(re) + REAL.vector(im) * Scale(c64::I),
            both => COMPLEX.vector(&both[0]),
        };
        (values, [3, 2].map(|k| COMPLEX.matrix(a.nrows(), &results[results.len() - k])))
    }

    fn q(self, packed: &Complex, scales: &[f64]) -> Complex {
        let (m, identity) = (packed.nrows(), Mat::identity(packed.nrows(), packed.nrows()));
        let [q] = self.run(Routine::ApplyQ { left: true, adjoint: false }, &[packed, &self.vector(scales), &identity]);
        assert_orthonormal(&self.matrix(m, &q));
        self.matrix(m, &q)
    }
}

fn exhibits(field: In, (m, n): (usize, usize)) -> impl Iterator<Item = (&'static str, Complex)> {
    let all = gallery::gallery(m, n, f64::MIN_POSITIVE, field.is_complex).into_iter();
    all.map(move |(name, parts)| (name, read(Matrix { rows: m, columns: n, parts: parts.as_flattened() })))
}

/// The gallery in each shape. Large matrices take long, so they are only of the kinds that have gone wrong there.
fn each_matrix(shapes: &[(usize, usize)], check: impl Fn(In, &Complex)) {
    for (field, &(m, n)) in shapes.iter().flat_map(|shape| [(REAL, shape), (COMPLEX, shape)]) {
        for (name, a) in exhibits(field, (m, n)) {
            if m.min(n) < 16 || ["random", "ones", "Jordan"].contains(&name) {
                println!("{name}, {m}×{n}, complex: {}", field.is_complex);
                check(field, &a);
            }
        }
    }
}

const SQUARES: [(usize, usize); 5] = [(1, 1), (2, 2), (3, 3), (8, 8), (BLOCKED_SYMMETRIC, BLOCKED_SYMMETRIC)];
const RECTANGLES: [(usize, usize); 8] = [(1, 1), (1, 4), (4, 1), (6, 6), (5, 8), (30, 4), (40, 35), (35, 40)];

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
    for (field, n) in [(REAL, 1), (REAL, 20), (COMPLEX, 20)] {
        for (_, a) in exhibits(field, (n, 12)).filter(|(name, _)| ["random", "huge", "tiny"].contains(name)) {
            let [below, middle, above] = [0, 1, 2].map(|k| a.get(.., k..k + 1).to_owned());
            let t = Mat::from_fn(n, n, |i, j| if i.abs_diff(j) < 2 { a[(i, j + 1 - i)] } else { c64::ZERO });
            let [.., x, _] = field.run::<5>(Routine::TridiagonalSolve, &[&below, &middle, &above, &a]);
            let x = field.matrix(n, &x);
            assert_near(&(&t * &x), &a, t.norm_l2() * x.norm_l2());
        }
    }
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
        assert!((1..m.min(n)).all(|k| r[(k, k)].norm() <= r[(k - 1, k - 1)].norm() * (1.0 + 1e-12) + 1e-320));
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
    each_matrix(&[(1, 1), (2, 2), (3, 3), (8, 8), (BLOCKED_GENERAL, BLOCKED_GENERAL)], |field, a| {
        let (values, [left, right]) = field.eigen(a, true);
        let w = diagonal(&values, a.nrows(), a.nrows());
        assert_near(&(a * &right), &(&right * &w), a.norm_l2());
        assert_near(&(left.adjoint() * a), &(&w * left.adjoint()), a.norm_l2());
        assert!(left.col_iter().chain(right.col_iter()).all(|vector| (vector.norm_l2() - 1.0).abs() < 1e-14));
    });
}

/// Each expected value must be found, to within this share of its own size.
#[track_caller]
fn assert_values(found: &Complex, expected: impl IntoIterator<Item = c64>, share: f64) {
    for expected in expected {
        let is_found = found.col(0).iter().any(|found| (found - expected).norm() <= share * expected.norm());
        assert!(is_found, "expected {expected} in {found:?}");
    }
}

#[test]
fn eigenvalues_do_not_depend_on_units() {
    for (field, n) in [(REAL, 3), (COMPLEX, 8), (REAL, BLOCKED_GENERAL)] {
        let (_, a) = exhibits(field, (n, n)).next().unwrap();
        let unit = |k: usize| 1e200_f64.powf(k as f64 / n as f64);
        let (values, _) = field.eigen(&Mat::from_fn(n, n, |i, j| a[(i, j)] * (unit(i) / unit(j))), false);
        assert_values(&values, field.eigen(&a, false).0.col(0).iter().copied(), 1e-11);
    }
}

#[test]
fn roots_of_polynomials() {
    for roots in [[1e6, 2e6, 3e6, 4e6, 5e6], [1e-30, 2e-30, 3e-30, 4e-30, 5e-30], [1e-8, 1e-4, 1.0, 1e4, 1e8]] {
        let mut coefficients = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0];
        for root in roots {
            (1..6).rev().for_each(|k| coefficients[k] -= root * coefficients[k - 1]);
        }
        let companion =
            Mat::from_fn(5, 5, |i, j| c64::from(if i == 0 { -coefficients[j + 1] } else { f64::from(i == j + 1) }));
        for field in [REAL, COMPLEX] {
            assert_values(&field.eigen(&companion, false).0, roots.map(c64::from), 1e-11);
        }
    }
}

#[test]
fn a_reordered_triangle_has_exact_eigenvalues() {
    let order = [3, 0, 4, 2, 1];
    let a = Mat::from_fn(5, 5, |i, j| c64::from(f64::from(order[i] >= order[j])));
    assert_eq!(REAL.eigen(&a, false).0, Mat::full(5, 1, c64::ONE));
    assert_eq!(REAL.run::<6>(Routine::Schur, &[&a])[2], [1.0; 5]);
}

#[test]
fn small_values_of_graded_matrices_keep_their_digits() {
    for field in [REAL, COMPLEX] {
        let [downwards, upwards] = [[1.0, 1e-20, 1e-20, 2e-40], [2e-40, 1e-20, 1e-20, 1.0]].map(|a| REAL.matrix(2, &a));
        let symmetric = |a| REAL.vector(&field.run::<3>(Routine::SelfAdjointEigen { lower: true }, &[a])[1]);
        for found in [symmetric(&downwards), symmetric(&upwards), field.eigen(&downwards, false).0] {
            assert_values(&found, [1.0, 1e-40].map(c64::from), 1e-14);
        }
        // A bidiagonal matrix's singular values multiply to the product of its diagonal.
        let a = Mat::from_fn(6, 6, |i, j| c64::from(if i == j { 1e-10 } else { f64::from(i + 1 == j) }));
        let [_, values, ..] = field.run::<5>(Routine::Svd(SingularVectors::No), &[&a]);
        assert!((values.iter().product::<f64>() / 1e-60 - 1.0).abs() < 1e-14, "{values:?}");
    }
}

/// A failed check would go unseen but for the time that it costs.
#[test]
fn blocked_methods_pass_their_checks_on_ordinary_matrices() {
    let random = |n| exhibits(REAL, (n, n)).next().unwrap().1.map(|x| x.re);
    let a = random(BLOCKED_SYMMETRIC);
    assert!(blocked::self_adjoint_eigen(self_adjoint(a.as_ref(), true).as_ref(), false, Threads::ONE).is_some());
    assert!(blocked::svd(a.as_ref(), a.ncols(), Threads::ONE).is_some());
    let a = random(BLOCKED_GENERAL);
    assert!(blocked::eigen(a.as_ref(), [true; 2]).unwrap().has_vectors_of(a.as_ref()));
}

#[test]
fn empty_matrices() {
    use Routine::*;
    let square = [Hessenberg, Tridiagonal { lower: false }, SelfAdjointEigen { lower: true }, Schur];
    for routine in square.into_iter().chain([Lu, Qr, Eigen { left: true, right: true }, Svd(SingularVectors::Thin)]) {
        assert!(REAL.try_run(routine, &[&Mat::new()]).unwrap()[0].is_empty());
    }
    let [_, _, u, ..] = REAL.run::<5>(Svd(SingularVectors::Full), &[&Mat::zeros(2, 0)]);
    assert_eq!(u, [1.0, 0.0, 0.0, 1.0]);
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
