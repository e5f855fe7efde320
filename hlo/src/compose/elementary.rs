//! Inverse trigonometric and hyperbolic functions, of real and complex numbers. Real ones are within 4 ulps.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E, PI};

use super::formula::real_formula;
use crate::{Builder, ElementType, Result, Term, Value};

/// Beyond this, 1 is lost beside a number's square.
const LARGE: f64 = 1e9;

/// A function of a complex number's real and imaginary parts.
type OfParts = for<'b> fn(Term<'b>, Term<'b>) -> [Term<'b>; 2];

/// Complex numbers are computed in f64 parts.
fn either(b: &Builder, x: Value, real: for<'b> fn(Term<'b>) -> Term<'b>, complex: OfParts) -> Result<Value> {
    if !b.element(x).is_complex() {
        return real_formula(b, [x], |[x]| real(x));
    }
    let [re, im] = parts(b.term(x).convert(ElementType::C128));
    let [re, im] = complex(re, im);
    re.complex(im).convert(b.element(x)).value()
}

fn swapped([re, im]: [Term<'_>; 2]) -> [Term<'_>; 2] {
    [im, re]
}

fn parts(z: Term<'_>) -> [Term<'_>; 2] {
    [z.real(), z.imag()]
}

/// `√(1 - x²)`.
fn other_leg(x: Term<'_>) -> Term<'_> {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

pub fn asin(b: &Builder, x: Value) -> Result<Value> {
    let asin = |x| either(b, x, |x| x.atan2(other_leg(x)), complex_asin);
    b.with_slope(x, asin, |x, _| 1.0 / other_leg(x))
}

pub fn acos(b: &Builder, x: Value) -> Result<Value> {
    let acos = |x| either(b, x, |x| other_leg(x).atan2(x), complex_acos);
    b.with_slope(x, acos, |x, _| -1.0 / other_leg(x))
}

pub fn atan(b: &Builder, x: Value) -> Result<Value> {
    let atan = |x| either(b, x, |x| x.atan2(1.0), |x, y| swapped(complex_atanh(y, x)));
    b.with_slope(x, atan, |x, _| 1.0 / (1.0 + x * x))
}

pub fn asinh(b: &Builder, x: Value) -> Result<Value> {
    let asinh = |x| either(b, x, real_asinh, |x, y| swapped(complex_asin(y, x)));
    b.with_slope(x, asinh, |_, y| 1.0 / y.then(cosh))
}

pub fn acosh(b: &Builder, x: Value) -> Result<Value> {
    let acosh = |x| {
        either(
            b,
            x,
            |x| log1p_or_log_of_double(x, (x - 1.0) + (x - 1.0).sqrt() * (x + 1.0).sqrt()),
            |x, y| {
                let [re, im] = complex_acos(x, y);
                [im.abs(), re.copysign(y)]
            },
        )
    };
    b.with_slope(x, acosh, |x, _| (x - 1.0).rsqrt() * (x + 1.0).rsqrt())
}

pub fn atanh(b: &Builder, x: Value) -> Result<Value> {
    let atanh = |x| either(b, x, |x| (0.5 * (2.0 * x.abs() / (1.0 - x.abs())).log1p()).copysign(x), complex_atanh);
    b.with_slope(x, atanh, |x, _| 1.0 / ((1.0 - x) * (1.0 + x)))
}

/// `log1p(excess)`, or `log(2x)` where `x` is large.
fn log1p_or_log_of_double<'b>(x: Term<'b>, excess: Term<'b>) -> Term<'b> {
    let is_large = x.gt(LARGE);
    let log = is_large.select(x, excess).log1p();
    // Taking 1 for lost would cost `1 / x`.
    is_large.select(log + (LN_2 - 1.0 / x), log)
}

fn real_asinh(x: Term<'_>) -> Term<'_> {
    let size = x.abs();
    log1p_or_log_of_double(size, size + size * size / (1.0 + (1.0 + size * size).sqrt())).copysign(x)
}

/// The legs of the angle that is the real part of `asin(x + iy)`, and its imaginary part, by Kahan's square roots.
fn arcsine<'b>(x: Term<'b>, y: Term<'b>) -> (Term<'b>, Term<'b>) {
    let (x, y) = (x.abs(), y.abs());
    let ([a, b], [c, d]) = (parts((1.0 - x).complex(y).sqrt()), parts((1.0 + x).complex(y).sqrt()));
    let is_large = x.max(y).gt(LARGE);
    let adjacent = is_large.select(y, a * c + b * d);
    (adjacent, is_large.select(x.complex(y).log().real() + LN_2, real_asinh(a * d + b * c)))
}

fn complex_asin<'b>(x: Term<'b>, y: Term<'b>) -> [Term<'b>; 2] {
    let (adjacent, im) = arcsine(x, y);
    [x.atan2(adjacent), im.copysign(y)]
}

fn complex_acos<'b>(x: Term<'b>, y: Term<'b>) -> [Term<'b>; 2] {
    let (adjacent, im) = arcsine(x, y);
    [adjacent.atan2(x), -im.copysign(y)]
}

fn complex_atanh<'b>(re: Term<'b>, im: Term<'b>) -> [Term<'b>; 2] {
    let (x, y) = (re.abs(), im.abs());
    let (larger, gap) = (x.max(y), 1.0 - x);
    let near = 0.25 * (4.0 * x / (gap * gap + y * y)).log1p();
    let at_pole = 0.5 * (LN_2 - y.log());
    let ratio = x.min(y) / larger;
    let far = larger.eq(f64::INFINITY).select(0.0, x / larger / (1.0 + ratio * ratio) / larger);
    let size = larger.gt(LARGE).select(far, (gap.eq(0.0) & y.lt(1.0 / LARGE)).select(at_pole, near));
    let angle = 0.5 * (2.0 * y).atan2(gap * (1.0 + x) - y * y);
    [size.copysign(re), larger.gt(LARGE * LARGE).select(FRAC_PI_2, angle).copysign(im)]
}

/// Where `exp(-x)` is lost beside `exp(x)`, which may overflow although its half does not, the root is taken.
fn hyperbolic<'b>(size: Term<'b>, of_expm1: impl Fn(Term<'b>) -> Term<'b>) -> Term<'b> {
    let is_large = size.gt(80.0);
    let grown = is_large.select(0.5 * size, size).expm1();
    is_large.select(0.5 * grown * grown, of_expm1(grown))
}

pub fn sinh(b: &Builder, x: Value) -> Result<Value> {
    let sinh = |x| {
        either(
            b,
            x,
            |x| hyperbolic(x.abs(), |e| 0.5 * (e + e / (e + 1.0))).copysign(x),
            |x, y| swapped(parts(y.complex(x).sin())),
        )
    };
    b.with_slope(x, sinh, |x, _| x.then(cosh))
}

pub fn cosh(b: &Builder, x: Value) -> Result<Value> {
    let cosh = |x| {
        either(b, x, |x| hyperbolic(x.abs(), |e| 1.0 + 0.5 * e * (e / (e + 1.0))), |x, y| parts((-y).complex(x).cos()))
    };
    b.with_slope(x, cosh, |x, _| x.then(sinh))
}

/// Exact at integers.
pub fn exp2(b: &Builder, x: Value) -> Result<Value> {
    either(b, x, |x| x.constant(2.0).pow(x), |x, y| parts((x * LN_2).complex(y * LN_2).exp()))
}

/// Exact at powers of two.
pub fn log2(b: &Builder, x: Value) -> Result<Value> {
    let log2 = |x| {
        either(
            b,
            x,
            |x| {
                let log = x.log() * LOG2_E;
                x.constant(2.0).pow(log.round_even()).eq(x).select(log.round_even(), log)
            },
            |x, y| parts(x.complex(y).log()).map(|part| part * LOG2_E),
        )
    };
    b.with_slope(x, log2, |x, _| LOG2_E / x)
}

pub fn square(b: &Builder, x: Value) -> Result<Value> {
    if !b.element(x).is_complex() {
        return b.mul(x, x);
    }
    let square = |z| {
        let [x, y] = parts(b.term(z));
        (x.is_finite() & x.abs().eq(y.abs())).select(0.0, (x - y) * (x + y)).complex(2.0 * (x * y)).value()
    };
    b.with_slope(x, square, |z, _| z + z)
}

pub fn conjugate(b: &Builder, x: Value) -> Result<Value> {
    if b.element(x).is_complex() { b.complex(b.real(x)?, b.neg(b.imag(x)?)?) } else { Ok(x) }
}

/// `π` times the distance from `x` up or down to the nearest integer.
pub(super) fn half_turns(x: Term<'_>) -> Term<'_> {
    PI * (x - x.round_even())
}
