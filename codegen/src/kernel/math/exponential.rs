//! `exp` and the functions made from it.
//!
//! Each writes its argument as `n * ln(2) + r` with a whole `n`, takes `exp(r)` from a polynomial, and scales by `2^n`.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{ERF_DOUBLE_FAR, ERF_DOUBLE_NEAR, ERF_SINGLE};
use super::number::{Format, Number, two_to};
use super::pair::Pair;

/// Far past overflow and underflow, while `2^(n/2)` is still a normal number.
fn saturated(x: Number) -> Number {
    x.within(1.35 * x.format().bias as f64)
}

/// `r`, unrounded, and an integer whose low bits are `n + offset`.
fn reduce(x: Number, offset: i64) -> (Pair, Number) {
    let (n, biased) = x.nearest(LOG2_E, offset);
    let [head, tail] = x.format().ln_2;
    (Pair { high: n.mul_add(-head, x), low: n * -tail }, biased)
}

/// `exp(r)`, and the same integer.
fn unscaled(x: Number, offset: i64) -> (Number, Number) {
    let (n, biased) = x.nearest(LOG2_E, offset);
    let [head, tail] = x.format().ln_2;
    let r = n.mul_add(-tail, n.mul_add(-head, x));
    (r.polynomial(x.format().exp).mul_add(r, 1.0).mul_add(r, 1.0), biased)
}

/// `exp(r) - 1 - r.high`.
fn excess(r: Pair) -> Number {
    let rounded = r.round();
    (rounded * rounded).mul_add(rounded.polynomial(rounded.format().exp), r.low)
}

/// Scales in two halves, which reaches the subnormals and infinity. The integer is `n` with twice the bias.
fn scale<'b>(x: Number<'b>, biased: Number<'b>) -> Number<'b> {
    let half = biased >> 1;
    x * half.power_of_two() * (biased - half).power_of_two()
}

pub fn exp(x: Number) -> Number {
    let (mantissa, biased) = unscaled(saturated(x), 2 * x.format().bias);
    scale(mantissa, biased)
}

/// Exact wherever the result is a float.
pub fn exp_of_pair(x: Pair) -> Number {
    let (r, biased) = reduce(saturated(x.high), 2 * x.high.format().bias);
    let r = r.plus_small(x.low.within(0.25));
    scale(Pair::ordered_sum(r.high.like(1.0), r.high).plus_small(excess(r)).round(), biased)
}

pub fn expm1(x: Number) -> Number {
    let &Format { mantissa_bits, bias, .. } = x.format();
    // Half the result is computed, since `2^n` may overflow where the result does not.
    let (r, biased) = reduce(x.at_least(-64.0).at_most((bias as f64 + 1.25) * LN_2), bias - 1);
    let scale = biased.power_of_two();
    let half = (Pair::sum(scale, x.like(-0.5)) + Pair { high: scale * r.high, low: scale * excess(r) }).round();
    (half + half).except(x.abs().is_below(two_to(-mantissa_bits - 2)), x)
}

/// A shorter `expm1` for arguments within ±40, whose callers damp the error that grows with `n`. Zero loses its sign.
fn moderate_expm1(x: Number) -> Number {
    let (n, biased) = x.nearest(LOG2_E, x.format().bias);
    let [head, tail] = x.format().ln_2;
    let r = if x.is_single() { n.mul_add(-LN_2, x) } else { n.mul_add(-tail, n.mul_add(-head, x)) };
    let scale = biased.power_of_two();
    (r * r).mul_add(r.polynomial(x.format().exp), r).mul_add(scale, scale - 1.0)
}

/// `e / (1 + e)` below zero and `1 / (1 + e)` above, with `e = exp(-|x|)`. All are scaled up, to keep `e` normal.
pub fn logistic(x: Number) -> Number {
    let bias = x.format().bias;
    let one = two_to(64);
    let (mantissa, biased) = unscaled((x | -0.0).at_least(-(bias + 60) as f64 * LN_2), bias + 64);
    let e = mantissa * biased.power_of_two();
    e.or_else(x.is_below(0.0), one) / (e + one)
}

/// `t / (t + 2)` with `t = expm1(2|x|)`, which is accurate both near zero and near one.
pub fn tanh(x: Number) -> Number {
    let magnitude = x.abs().at_most(20.0);
    let t = moderate_expm1(magnitude + magnitude);
    (t / (t + 2.0)).times_sign_of(x)
}

/// `1 - exp(ln(erfc|x|))`, where that logarithm is smooth enough for one polynomial.
pub fn erf(x: Number) -> Number {
    if x.is_single() {
        let negative = (x | -0.0).at_least(-4.0);
        return moderate_expm1(negative.polynomial(ERF_SINGLE).mul_add(negative, negative)).abs().times_sign_of(x);
    }
    let magnitude = x.abs().at_most(6.0);
    let near = (x * x).polynomial(ERF_DOUBLE_NEAR).mul_add(magnitude, magnitude);
    let far = -moderate_expm1((magnitude - 1.0).polynomial(ERF_DOUBLE_FAR));
    far.or_else(x.like(1.0).is_below(magnitude), near).times_sign_of(x)
}
