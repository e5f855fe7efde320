//! The exact remainder, by long division with digits of about half a mantissa or, with a fused multiply-add, a whole
//! one.

use super::number::{Format, Number, two_to};
use crate::kernel::{Condition, Unary, Value};

pub fn rem<'b>(x: Number<'b>, y: Number<'b>) -> Number<'b> {
    let &Format { mantissa_bits, .. } = x.format();
    let has_fma = x.b.target.has_fma();
    let digit_bits = if has_fma { mantissa_bits } else { mantissa_bits / 2 };
    let (dividend, divisor) = (x.abs(), y.abs());
    let (_, mantissa) = divisor.exponent_and_mantissa();
    let mantissa = mantissa.except(mantissa.is_below(1.0), mantissa + mantissa);
    let is_unfinished = |rest: Value| divisor.compare(Condition::Le, x.with(rest));

    let take_digit = |state: &[Value]| {
        let rest = x.with(state[0]);
        // The divisor times the power of two that brings it within one digit of the rest. Infinity masks the exponent.
        let step = (mantissa * (rest & f64::INFINITY) * two_to(1 - digit_bits)).at_least(divisor);
        let digit = -(rest / step).unary(Unary::Truncate);
        let next = if has_fma {
            digit.mul_add(step, rest)
        } else {
            let head = step.drop_bits(mantissa_bits - digit_bits + 1);
            rest + digit * head + digit * (step - head)
        };
        // The quotient may have been rounded up to a whole number.
        vec![next.except(next.is_below(0.0), next + step).or_else(is_unfinished(rest.value), rest).value]
    };
    let initial = dividend.or_else(dividend.is_below(f64::INFINITY) & x.like(0.0).is_below(divisor), f64::NAN);
    let rest = x.b.while_loop(&[initial.value], |state| is_unfinished(state[0]).any(), take_digit);
    x.with(rest[0]).times_sign_of(x)
}
