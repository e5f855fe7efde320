//! The logarithm of the gamma function, and its derivatives.

use std::f64::consts::{FRAC_1_PI, PI, TAU};

use super::elementary::half_turns;
use super::formula::{chebyshev, polynomial, real_formula};
use super::series;
use crate::gradient::Backward;
use crate::{Builder, Result, Term, Value};

/// B₂, B₄, …: the weights of every asymptotic series here.
const BERNOULLI: [f64; 9] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
];

/// From here on, the asymptotic series are good enough.
const ASYMPTOTIC: f64 = 9.0;

/// The sum of `B₂ₖ / (divisor(2k) x²ᵏ⁻²)`.
fn asymptotic(x: Term<'_>, divisor: fn(f64) -> f64) -> Term<'_> {
    let count = if x.element().bits() > 32 { BERNOULLI.len() } else { 3 };
    let weights: Vec<f64> = (0..count).map(|k| BERNOULLI[k] / divisor(2.0 * (k + 1) as f64)).collect();
    polynomial(1.0 / (x * x), &weights)
}

/// Where to reflect, and the argument from 0.5 up that remains.
fn reflected(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let reflects = x.lt(0.5);
    (reflects, reflects.select(1.0 - x, x))
}

fn log_gamma(argument: Term<'_>) -> Term<'_> {
    let (reflects, x) = reflected(argument);
    let log = x.log();
    let near = (x - 1.0) * (x - 2.0) * chebyshev(log * (1.0 / 1.5) - 0.5, series::LGAMMA);
    let far = (x - 0.5) * (log - 1.0) + (asymptotic(x, |n| n * (n - 1.0)) / x + (0.5 * TAU.ln() - 0.5));
    let direct = x.lt(ASYMPTOTIC).select(near, far);
    let angle = half_turns(argument);
    let mirrored = -(angle.sin().abs() * FRAC_1_PI).log() - direct;
    (x.is_infinite() | reflects & angle.eq(0.0)).select(f64::INFINITY, reflects.select(mirrored, direct))
}

fn psi(argument: Term<'_>) -> Term<'_> {
    const ROOT: f64 = 1.461_632_144_968_362_2;
    let (reflects, x) = reflected(argument);
    let log = x.log();
    let near = (x - ROOT) / x * chebyshev(log * (1.0 / 1.5) - 0.5, series::DIGAMMA);
    let direct = x.lt(ASYMPTOTIC).select(near, log - (0.5 + asymptotic(x, |n| n) / x) / x);
    let angle = half_turns(argument);
    reflects.select(angle.eq(0.0).select(f64::NAN, direct - PI / angle.tan()), direct)
}

/// Sums the first terms, and the rest by Euler and Maclaurin.
fn hurwitz_zeta<'b>(s: Term<'b>, q: Term<'b>) -> Term<'b> {
    const DIRECT: usize = 12;
    let rest = q + DIRECT as f64;
    let inverse_square = 1.0 / (rest * rest);
    let corrections = (1..BERNOULLI.len()).rev().fold(s.constant(0.0), |inner, k| {
        let n = 2.0 * k as f64;
        (inner + BERNOULLI[k]) * ((s + (n - 1.0)) * (s + n) * inverse_square * (1.0 / ((n + 1.0) * (n + 2.0))))
    });
    let tail = rest.pow(1.0 - s) * (1.0 / (s - 1.0) + (0.5 + 0.5 * s / rest * (corrections + BERNOULLI[0])) / rest);
    let sum = (0..DIRECT).rev().fold(tail, |sum, k| sum + (q + k as f64).pow(-s));

    let is_pole = q.le(0.0) & q.floor().eq(q);
    let at_pole = (s % 2.0).eq(0.0).select(f64::INFINITY, s.constant(f64::NAN));
    let is_undefined = s.lt(1.0) | q.le(0.0) & s.floor().ne(s);
    s.eq(1.0).select(f64::INFINITY, is_undefined.select(f64::NAN, is_pole.select(at_pole, sum)))
}

/// `log |Γ(x)|`, within 16 ulps of the result or of 1, whichever is larger.
pub fn lgamma(b: &Builder, x: Value) -> Result<Value> {
    b.with_slope(x, |x| real_formula(b, [x], |[x]| log_gamma(x)), |x, _| x.then(digamma))
}

/// NaN at the poles; elsewhere as accurate as [`lgamma`].
pub fn digamma(b: &Builder, x: Value) -> Result<Value> {
    b.with_slope(x, |x| real_formula(b, [x], |[x]| psi(x)), |x, _| x.then(trigamma))
}

/// The sum converges slowly for negative arguments, so those are reflected.
fn trigamma(b: &Builder, x: Value) -> Result<Value> {
    real_formula(b, [x], |[argument]| {
        let (reflects, x) = reflected(argument);
        let direct = hurwitz_zeta(x.constant(2.0), x);
        let pole = PI / reflects.select(half_turns(argument), 1.0).sin();
        reflects.select(pole * pole - direct, direct)
    })
}

/// The sum of `(q + k)⁻ˢ` over all `k` from 0. For positive `q`, as accurate as [`lgamma`].
pub fn zeta(b: &Builder, s: Value, q: Value) -> Result<Value> {
    real_formula(b, [s, q], |[s, q]| hurwitz_zeta(s, q))
}

/// The `n`th derivative of [`digamma`].
pub fn polygamma(b: &Builder, n: Value, x: Value) -> Result<Value> {
    let rule = |cx: &Backward| {
        let next = polygamma(cx, (cx.term(cx.inputs()[0]) + 1.0).value()?, cx.inputs()[1])?;
        Ok(vec![None, Some(cx.mul(cx.cotangent(0)?, next)?)])
    };
    Ok(b.with_gradient(&[n, x], |x| Ok(vec![derivative_of_digamma(b, x[0], x[1])?]), rule)?[0])
}

fn derivative_of_digamma(b: &Builder, n: Value, x: Value) -> Result<Value> {
    real_formula(b, [n, x], |[n, x]| {
        let derivative = (2.0 * (n % 2.0) - 1.0) * log_gamma(n + 1.0).exp().round_even() * hurwitz_zeta(n + 1.0, x);
        (n.lt(0.0) | n.floor().ne(n)).select(f64::NAN, n.eq(0.0).select(psi(x), derivative))
    })
}
