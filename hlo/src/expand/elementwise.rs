//! Elementwise ops that no processor has, from those that all do.

use super::rules::Rule;
use crate::float_format::format_of;
use crate::{BinaryOp, Builder, FloatFormat, Op, Result, Term, UnaryOp, Value};

pub(super) const RULE: Rule = Rule {
    applies: |op, element, _| match op {
        Op::ReducePrecision { .. } | Op::Compare { total_order: true, .. } => true,
        Op::Unary(UnaryOp::RoundAway | UnaryOp::Real | UnaryOp::Imag) => true,
        Op::Binary(BinaryOp::Pow) => element.is_integer(),
        _ => false,
    },
    expand,
};

fn expand(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let (x, y) = (b.term(operands[0]), b.term(operands[operands.len() - 1]));
    let result = match *op {
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            reduce_precision(x, format_of(x.element()), exponent_bits, mantissa_bits)
        }
        Op::Compare { direction, .. } => order_key(x).compare(direction, order_key(y)),
        Op::Unary(UnaryOp::RoundAway) => round_away(x),
        Op::Unary(UnaryOp::Real) => x,
        Op::Unary(UnaryOp::Imag) => x.constant(0),
        _ => integer_power(x, y, significant_bits(b, operands[1])),
    };
    result.value()
}

/// Rounds an f32 or f64 that holds a number of format `own`.
pub(super) fn reduce_precision(x: Term, own: FloatFormat, exponent_bits: u32, mantissa_bits: u32) -> Term {
    let mut magnitude = x.abs();
    if mantissa_bits < own.mantissa_bits {
        magnitude =
            round_off(magnitude.bits(), format_of(x.element()).mantissa_bits - mantissa_bits).bitcast(x.element());
    }
    if exponent_bits < own.exponent_bits {
        let bias = (1 << (exponent_bits - 1)) - 1;
        let flushed = magnitude.lt(2_f64.powi(1 - bias)).select(0.0, magnitude);
        magnitude = magnitude.ge(2_f64.powi(bias + 1)).select(f64::INFINITY, flushed);
    }
    x.is_nan().select(if mantissa_bits == 0 { x.constant(f64::INFINITY) } else { x }, magnitude.copysign(x))
}

/// Rounds an integer to a multiple of `2^dropped`, ties to even.
pub(super) fn round_off(bits: Term, dropped: u32) -> Term {
    (bits + (((bits >> i64::from(dropped)) & 1) + ((1 << (dropped - 1)) - 1))) & (-1 << dropped)
}

/// An integer that compares as `x` does in total order.
fn order_key(x: Term) -> Term {
    if !x.element().is_float() {
        return x;
    }
    let bits = x.bits();
    bits ^ (bits.shr_arithmetic(x.element().bits() as i64 - 1) >> 1)
}

fn round_away(x: Term) -> Term {
    // A whole half would carry the number just below it up to 1.
    let almost_half = 0.5 - format_of(x.element()).epsilon() / 4.0;
    (x.abs() + almost_half).floor().copysign(x)
}

/// How many low bits of an integer may be set.
fn significant_bits(b: &Builder, mut value: Value) -> usize {
    let (width, computation) = (b.element(value).bits(), b.so_far());
    while let Some(instruction) = computation.definition(value)
        && matches!(instruction.op, Op::Broadcast { .. })
    {
        value = instruction.operands[0];
    }
    let all = computation.constant(value).map_or(-1, |known| known.to_i64s().iter().fold(0, |all, x| all | x));
    width.min(64 - all.leading_zeros() as usize)
}

/// By repeated squaring. A negative exponent gives 0, unless the base is 1 or -1.
fn integer_power<'b>(base: Term<'b>, exponent: Term<'b>, bits: usize) -> Term<'b> {
    let (mut power, mut square) = (base.constant(1), base);
    for bit in 0..bits {
        power = (exponent & (1 << bit)).ne(0).select(power * square, power);
        square = square * square;
    }
    if base.element().is_signed() { (exponent.lt(0) & base.abs().ne(1)).select(0, power) } else { power }
}
