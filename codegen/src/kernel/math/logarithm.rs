//! Logarithms, powers and roots, which start from `x = m * 2^e` with `m` between √½ and √2.
//!
//! With `f = m - 1` and `s = f / (2 + f)`, `ln(m) = 2 atanh(s)`, whose series is short.

use super::coefficients::{LOG_DOUBLE, LOG_SINGLE, POW_DOUBLE_LOG, POW_SINGLE_EXP, POW_SINGLE_LOG, TWO_THIRDS};
use super::exponential::exp_of_pair;
use super::number::{Number, two_to};
use super::pair::Pair;
use crate::kernel::{Lane, Unary};

/// `ln(1 + f) - f + addend`. For `f32`, a longer polynomial is quicker than the division.
fn shortfall<'b>(f: Number<'b>, addend: Number<'b>) -> Number<'b> {
    if f.is_single() {
        return (f * f).mul_add(f.polynomial(LOG_SINGLE), addend);
    }
    let s = f / (f + 2.0);
    let half_square = f * f * 0.5;
    (s * s).mul_add((s * s).polynomial(LOG_DOUBLE), half_square).mul_add(s, addend) - half_square
}

/// `ln(x)`, plus a `correction` below its last place.
fn corrected_log<'b>(x: Number<'b>, correction: Option<Number<'b>>) -> Number<'b> {
    let (e, m) = x.exponent_and_mantissa();
    let [head, tail] = x.format().ln_2;
    let f = m - 1.0;
    let small = correction.map_or_else(|| e * tail, |correction| e.mul_add(tail, correction));
    let regular = e.mul_add(head, f) + shortfall(f, small);
    let not_positive = x.like(f64::NEG_INFINITY).or_else(x.equals(0.0), f64::NAN);
    regular.or_else(x.is_below(f64::INFINITY), x).or_else(x.like(0.0).is_below(x), not_positive)
}

pub fn log(x: Number) -> Number {
    corrected_log(x, None)
}

/// The logarithm of the rounded `1 + x`, corrected to first order for what the rounding lost.
pub fn log1p(x: Number) -> Number {
    let sum = x + 1.0;
    corrected_log(sum, Some((x - (sum - 1.0)) / sum)).except(x.equals(0.0), x)
}

/// `2^(y * log2(x))` in `f64`, with polynomials just long enough for an `f32` result.
fn single_power<'b>(x: Number<'b>, y: Number<'b>) -> Number<'b> {
    let (e, m) = x.exponent_and_mantissa();
    let [e, m, y] = [e, m, y].map(|single| single.convert(Lane::F64));
    let s = (m - 1.0) / (m + 1.0);
    let exponent = ((s * s).polynomial(POW_SINGLE_LOG).mul_add(s, e) * y).within(1000.0);
    let (n, biased) = exponent.nearest(1.0, exponent.format().bias);
    ((exponent - n).polynomial(POW_SINGLE_EXP) * biased.power_of_two()).convert(Lane::F32)
}

/// `exp(y * ln(x))`. The exponent may be 700 or more, so the logarithm needs ten bits beyond the result's.
fn double_power<'b>(x: Number<'b>, y: Number<'b>) -> Number<'b> {
    let (e, m) = x.exponent_and_mantissa();
    let [head, tail] = x.format().ln_2;
    let s = Pair { high: m - 1.0, low: x.like(0.0) } / Pair::ordered_sum(x.like(1.0), m);
    let square = s * s;
    let series = Pair::constant(x, TWO_THIRDS[0], TWO_THIRDS[1]) + square.times(square.high.polynomial(POW_DOUBLE_LOG));
    let linear = Pair { high: e * head, low: e * tail } + Pair { high: s.high + s.high, low: s.low + s.low };
    exp_of_pair((linear + square * s * series).normalize().times(y))
}

pub fn pow<'b>(x: Number<'b>, y: Number<'b>) -> Number<'b> {
    // Larger exponents, infinity included, are all even and all saturate.
    let base = x.abs();
    let y = y.within(two_to(70));
    let regular = if x.is_single() { single_power(base, y) } else { double_power(base, y) };
    let is_extreme = base.equals(0.0) | base.equals(f64::INFINITY);
    let magnitude = regular.except(is_extreme, x.like(0.0).or_else(base.equals(0.0) ^ y.is_below(0.0), f64::INFINITY));

    let is_whole = y.round().equals(y);
    let is_odd = is_whole & (y * 0.5).round().differs_from(y * 0.5);
    let is_real = (is_whole | is_extreme | x.like(0.0).is_below(x)) & x.equals(x) & y.equals(y);
    magnitude
        .times_sign_of(x)
        .or_else(is_odd, magnitude)
        .or_else(is_real, f64::NAN)
        .except(y.equals(0.0) | x.equals(1.0), 1.0)
}

/// Newton's method on `m * 2^j`, where `e = 3k + j`. Its residual is exact, and so are the roots of cubes.
pub fn cbrt(x: Number) -> Number {
    let (e, m) = x.abs().exponent_and_mantissa();
    let (k, biased) = e.nearest(1.0 / 3.0, x.format().bias);
    let j = k.mul_add(-3.0, e);
    // The parabola through `base^j` at -1, 0 and 1.
    let raised = |base: f64| j.polynomial(&[1.0, (base - 1.0 / base) / 2.0, (base + 1.0 / base) / 2.0 - 1.0]);
    let cube = m * raised(2.0);
    let improve = |root| {
        let square = Pair::product(root, root);
        let found = square.times(root);
        root - (found.high - cube + found.low) / (square.high * 3.0)
    };
    let root = improve(m.polynomial(x.format().cbrt) * raised(1.259_921_049_894_873_2));
    let root = if x.is_single() { root } else { improve(root) };
    (root * biased.power_of_two()).times_sign_of(x).or_else(x.abs().is_below(f64::INFINITY) & x.differs_from(0.0), x)
}

pub fn rsqrt(x: Number) -> Number {
    x.like(1.0) / x.unary(Unary::Sqrt)
}
