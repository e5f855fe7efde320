//! Circular functions. An angle becomes a count of quarter turns and a remainder within about ±π/4.

use std::f64::consts::FRAC_2_PI;

use super::coefficients::{DOUBLE, TWO_OVER_PI};
use super::number::{Number, two_to};
use super::pair::{Pair, residual};
use crate::kernel::{Access, Binary, Lane};

/// The remainder of an angle that is not negative, and an integer whose last two bits count its quarter turns.
fn reduce(x: Number) -> (Pair, Number) {
    // Cody and Waite's method: π/2 in three parts.
    let (n, quadrant) = x.nearest(FRAC_2_PI, 0);
    let [first, second, third] = x.format().half_pi;
    let middle = Pair::product(n, -second);
    let r = Pair::ordered_sum(residual(n, -first, x), middle.high).plus_small(n.mul_add(-third, middle.low));

    let is_huge = x.like(two_to(if x.is_single() { 17 } else { 40 })).is_below(x) & x.is_below(f64::INFINITY);
    let values = |r: Pair, quadrant: Number| vec![r.high.value, r.low.value, quadrant.value];
    let with_huge = || {
        let (huge, turns) = reduce_huge(x);
        values(huge.or_else(is_huge, r), turns.nearest(1.0, 0).1.or_else(is_huge, quadrant))
    };
    let merged = x.b.branch(is_huge.any(), with_huge, || values(r, quadrant));
    (Pair { high: x.with(merged[0]), low: x.with(merged[1]) }, x.with(merged[2]))
}

/// Payne and Hanek's method: multiplies by 2/π digit by digit, in `f64`, from the first digit that adds more than whole
/// turns. Every product is exact, and so is the sum for as long as it cancels.
fn reduce_huge(x: Number) -> (Pair, Number) {
    let b = x.b;
    // No angle is nearer to a multiple of π/2 than 2^-30 as an `f32`, or 2^-62 as an `f64`.
    let iterations = if x.is_single() { 9 } else { 13 };
    let last_start = (x.format().bias - 54) / 16;
    let table = b.allocate(size_of_val(&TWO_OVER_PI));
    for (entry, digits) in (0..=(last_start + iterations) as i32 / 4).zip(TWO_OVER_PI.chunks(4)) {
        let bits = digits.iter().rfold(0, |bits, &digit| bits << 16 | u64::from(digit));
        b.store(Access::at(table, 8 * entry), b.constant(Lane::I64.scalar(), bits));
    }

    let wide = x.convert(Lane::F64);
    let exponent = (wide.bits() >> 52).convert(Lane::I32) - DOUBLE.bias;
    let start = ((exponent.binary(Binary::Max, 54) - 54) >> 4).binary(Binary::Min, last_start);
    let scaled = (wide.bits() - (start.convert(Lane::I64) << 56)).float();
    let pieces = if x.is_single() { vec![scaled] } else { vec![scaled.drop_bits(26), scaled - scaled.drop_bits(26)] };
    let index = if b.ty(x.value).vector { start } else { start.convert(Lane::I64) };

    let initial = [0.0, 0.0, 0.0, 1.0].map(|number| wide.like(number).value);
    let state = b.fold((b.index(0), b.index(2 * iterations), 2), &initial, |offset, state| {
        let [high, low, mut turns, weight] = [0, 1, 2, 3].map(|at| x.with(state[at]));
        let access = Access { index: Some((index.value, 2)), ..Access::at(b.add(table, offset), 0) };
        let digit = x.with(b.load_in_order(b.ty(start.value), access)) & 0xffff;
        let mut sum = Pair { high, low };
        let weight = weight * two_to(-16);
        for &piece in &pieces {
            let product = piece * (digit.convert(Lane::F64) * weight);
            let next = Pair::sum(sum.high, (product * 0.25).round().mul_add(-4.0, product));
            turns = turns + next.high.round();
            sum = Pair::sum(next.high - next.high.round(), next.low + sum.low);
        }
        vec![sum.high.value, sum.low.value, turns.value, weight.value]
    });
    let [high, low, turns] = [0, 1, 2].map(|at| x.with(state[at]));
    let r = Pair { high, low } * Pair::constant(wide, DOUBLE.half_pi[0], DOUBLE.half_pi[1]);
    let high = r.high.convert(x.lane());
    let low = if x.is_single() { (r.high - high.convert(Lane::F64)).convert(Lane::F32) } else { r.low };
    (Pair { high, low }, turns.convert(x.lane()))
}

fn sine_and_cosine(Pair { high: r, low }: Pair) -> (Pair, Pair) {
    let square = r * r;
    let format = r.format();
    let parabola = Pair::ordered_sum(r.like(1.0), square * -0.5);
    let sine = Pair { high: r, low: (r * square).mul_add(square.polynomial(format.sin), low * parabola.high) };
    (sine, parabola.plus_small((square * square).mul_add(square.polynomial(format.cos), -r * low)))
}

/// A float whose sign is bit number `bit` of the integer.
fn sign_from(integer: Number, bit: i64) -> Number {
    (integer << (if integer.is_single() { 31 } else { 63 } - bit)).float()
}

/// The sine of `|x|` plus so many quarter turns.
fn shifted_sine(x: Number, quarters: i64) -> Number {
    let (r, quadrant) = reduce(x.abs());
    let (sine, cosine) = sine_and_cosine(r);
    let quadrant = quadrant + quarters;
    sine.round().or_else((quadrant & 1).equals(0), cosine.round()).times_sign_of(sign_from(quadrant, 1))
}

/// A scalar is waited for, so one that needs no reduction branches around it. The bits are the same either way.
fn with_shortcut<'b>(
    x: Number<'b>,
    small: impl FnOnce(Pair<'b>, Pair<'b>) -> Number<'b>,
    any: impl FnOnce() -> Number<'b>,
) -> Number<'b> {
    if x.b.ty(x.value).vector {
        return any();
    }
    let small = || {
        let (sine, cosine) = sine_and_cosine(Pair { high: x.abs(), low: x.like(0.0) });
        vec![small(sine, cosine).value]
    };
    x.with(x.b.branch(x.abs().is_below(0.785).value, small, || vec![any().value])[0])
}

pub fn sin(x: Number) -> Number {
    with_shortcut(x, |sine, _| sine.round(), || shifted_sine(x, 0)).times_sign_of(x)
}

pub fn cos(x: Number) -> Number {
    with_shortcut(x, |_, cosine| cosine.round(), || shifted_sine(x, 1))
}

pub fn tan(x: Number) -> Number {
    let (r, quadrant) = reduce(x.abs());
    let (sine, cosine) = sine_and_cosine(r);
    let is_even = (quadrant & 1).equals(0);
    let quotient = sine.or_else(is_even, cosine).normalize() / cosine.or_else(is_even, sine).normalize();
    quotient.round().times_sign_of(sign_from(quadrant, 0) ^ x)
}

/// The arctangent of the smaller magnitude over the larger, added to or taken from 0, π/2 or π.
pub fn atan2<'b>(y: Number<'b>, x: Number<'b>) -> Number<'b> {
    let rise = y.abs();
    let run = x.abs();
    let format = x.format();
    let (is_steep, is_left) = (run.is_below(rise), x.bits().is_below(0));
    let ratio = run.or_else(is_steep, rise) / rise.or_else(is_steep, run);
    let ratio = ratio.except(rise.equals(run), x.like(0.0).or_else(run.equals(0.0), 1.0));
    let t = ratio.except(is_steep ^ is_left, -ratio);
    let quarters = x.like(2.0).or_else(is_left, 0.0).except(is_steep, 1.0);
    let tail = (t * (t * t)).mul_add((t * t).polynomial(format.atan), quarters * format.half_pi[1]);
    Pair::ordered_sum(quarters * format.half_pi[0], t).plus_small(tail).round().times_sign_of(y)
}
