//! Matrices that are hard to factorise. The tests of the generated routines use them too.

/// A matrix's name, and its elements in row-major order, each as a real and an imaginary part.
pub type Exhibit = (&'static str, Vec<[f64; 2]>);

/// `m × n` matrices, for a type whose least normal number is `least`.
///
/// The complex ones are the real ones with their rows and columns turned in the plane, which keeps their rank and the
/// gaps between their eigenvalues.
pub fn gallery(m: usize, n: usize, least: f64, is_complex: bool) -> Vec<Exhibit> {
    let mut rng = fastrand::Rng::with_seed(0);
    let numbers = Vec::from_iter((0..m * n).map(|_| rng.f64() - 0.5));
    let random = |i: usize, j: usize| numbers[i * n + j];
    let one = f64::from;
    let order = m.max(n);
    // From 1 down towards `end`.
    let graded = |k: usize, end: f64| end.powf(k as f64 / order as f64);
    let tiny = least.powf(0.65);
    let kinds: [(_, &dyn Fn(usize, usize) -> f64); _] = [
        ("random", &random),
        ("zero", &|_, _| 0.0),
        ("identity", &|i, j| one(i == j)),
        ("ones", &|_, _| 1.0),
        ("rank one", &|i, j| random(i, 0) * random(0, j)),
        ("repeated columns", &|i, j| random(i, j % 3)),
        ("zero columns", &|i, j| random(i, j) * one(j % 2 == 1)),
        ("chessboard", &|i, j| one((i + j) % 2 == 1)),
        ("repeated eigenvalues", &|i, j| one(i == j) + one(i / 4 == j / 4)),
        ("cyclic", &|i, j| one(i == (j + 1) % m)),
        ("nilpotent", &|i, j| one(i + 1 == j)),
        ("Jordan", &|i, j| one(i + 1 == j) - one(i == j)),
        ("lower Jordan", &|i, j| one(i == j + 1) + 2.0 * one(i == j)),
        ("Jordan of pairs", &|i, j| one(i / 2 == j / 2) * (i as f64 - j as f64) + one(i + 2 == j)),
        ("companion", &|i, j| if i == 0 { random(0, j) } else { one(i == j + 1) }),
        ("Hilbert", &|i, j| 1.0 / (i + j + 1) as f64),
        ("Wilkinson", &|i, j| one(i == j) * (i % 21).abs_diff(10) as f64 + one(i.abs_diff(j) == 1)),
        ("graded", &|i, j| random(i, j) * graded(i, tiny.sqrt()) * graded(j, tiny.sqrt())),
        ("graded upwards", &|i, j| random(i, j) * graded(m - i, tiny.sqrt()) * graded(n - j, tiny.sqrt())),
        ("graded path", &|i, j| one(i.abs_diff(j) == 1) * graded(i.min(j), least)),
        ("scaled columns", &|i, j| random(i, j) * graded(j, 1e-12)),
        ("mixed units", &|i, j| random(i, j) * graded(i, 1e-16) / graded(j, 1e-16)),
        ("huge", &|i, j| random(i, j) / tiny),
        ("tiny", &|i, j| random(i, j) * tiny),
        ("tiny ones", &|_, _| tiny),
        ("subnormal column", &|i, j| random(i, j) * if j == 0 && n > 1 { least / 1e5 } else { 1.0 }),
        ("subnormal triangle", &|i, j| random(i, j) * if i > j { least / 1e5 } else { 1.0 }),
    ];
    let elements = |kind: &dyn Fn(usize, usize) -> f64| {
        let element = |i: usize, j: usize| {
            let angle = if is_complex { 1.0 + i as f64 - j as f64 } else { 0.0 };
            [angle.cos(), angle.sin()].map(|part| part * kind(i, j))
        };
        (0..m * n).map(|at| element(at / n, at % n)).collect()
    };
    kinds.into_iter().map(|(name, kind)| (name, elements(kind))).collect()
}
