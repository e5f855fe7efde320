//! Elementwise arithmetic, comparisons and logic.

use luffer_hlo::{BinaryOp, Builder, Direction, ElementType, Result, Tensor, Value, compose, ensure};

use super::{like, op};
use crate::helpers::*;
use crate::lower::is_small;
use crate::{Context, Halves, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let unary = |name, function: fn(&Builder, Value) -> Result<Value>| op(name, move |cx| function(cx, cx.input(0)?));
    let arithmetic = |name, kind| op(name, move |cx| pair(cx).and_then(|[x, y]| cx.binary(kind, x, y)));
    let comparison = |name, direction| op(name, move |cx| pair(cx).and_then(|[x, y]| cx.compare(direction, x, y)));
    vec![
        unary("Abs", Builder::abs),
        unary("Neg", Builder::neg),
        unary("Sign", Builder::sign),
        unary("Floor", Builder::floor),
        unary("Ceil", Builder::ceil),
        unary("Round", Builder::round_even),
        unary("Reciprocal", reciprocal),
        unary("Sqrt", Builder::sqrt),
        unary("Exp", Builder::exp),
        unary("Expm1", Builder::expm1),
        unary("Log", Builder::log),
        unary("Log1p", Builder::log1p),
        unary("Erf", |b, x| widened(b, x, |x| b.erf(x))),
        unary("Sin", Builder::sin),
        unary("Cos", Builder::cos),
        unary("Tan", Builder::tan),
        unary("Asin", compose::asin),
        unary("Acos", compose::acos),
        unary("Atan", compose::atan),
        unary("Sinh", compose::sinh),
        unary("Cosh", compose::cosh),
        unary("Asinh", compose::asinh),
        unary("Acosh", compose::acosh),
        unary("Atanh", compose::atanh),
        unary("Not", Builder::not),
        unary("BitwiseNot", Builder::not),
        unary("IsNaN", |b, x| b.ne(x, x)),
        // Models ask this to learn whether a value has overflowed.
        op("IsInf", is_inf).halves(Halves::Rounded),
        arithmetic("Add", BinaryOp::Add),
        arithmetic("Sub", BinaryOp::Sub),
        arithmetic("Mul", BinaryOp::Mul),
        arithmetic("Div", BinaryOp::Div),
        arithmetic("And", BinaryOp::And),
        arithmetic("Or", BinaryOp::Or),
        arithmetic("Xor", BinaryOp::Xor),
        arithmetic("BitwiseAnd", BinaryOp::And),
        arithmetic("BitwiseOr", BinaryOp::Or),
        arithmetic("BitwiseXor", BinaryOp::Xor),
        op("BitShift", bit_shift),
        op("Mod", modulo),
        op("Pow", pow),
        comparison("Equal", Direction::Eq),
        comparison("Less", Direction::Lt),
        comparison("LessOrEqual", Direction::Le),
        comparison("Greater", Direction::Gt),
        comparison("GreaterOrEqual", Direction::Ge),
        op("Max", |cx| combine(cx, BinaryOp::Max)),
        op("Min", |cx| combine(cx, BinaryOp::Min)),
        op("Sum", |cx| combine(cx, BinaryOp::Add)),
        op("Mean", average),
        op("Clip", clip),
        op("Where", |cx| select(cx, cx.input(0)?, cx.input(1)?, cx.input(2)?)).half_if(like::<1>),
    ]
}

/// Both inputs, broadcast. Before opset 7, an attribute could align the second with any axis of the first.
fn pair(cx: &Context) -> Result<[Value; 2]> {
    let [x, mut y] = cx.inputs()?;
    if cx.version() < 7 {
        cx.attrs.ignore(&["broadcast"]);
        if let Some(first) = cx.attrs.get("axis")? {
            let mut dims = cx.dims(y);
            dims.resize(dims.len().max(cx.rank(x) - axis(first, cx.rank(x))?), 1);
            y = cx.reshape(y, &dims)?;
        }
    }
    broadcast_together(cx, [x, y])
}

fn combine(cx: &Context, kind: BinaryOp) -> Result<Value> {
    (1..cx.input_count()).try_fold(cx.input(0)?, |result, index| binary(cx, kind, result, cx.input(index)?))
}

fn average(cx: &Context) -> Result<Value> {
    widened(cx, cx.input(0)?, |first| {
        let add = |total, index| binary(cx, BinaryOp::Add, total, widen(cx, cx.input(index)?)?);
        over(cx, (1..cx.input_count()).try_fold(first, add)?, cx.input_count() as f64)
    })
}

fn is_inf(cx: &Context) -> Result<Value> {
    let x = widen(cx, cx.input(0)?)?;
    // Nothing equals NaN, so it stands for a side that is not wanted.
    let side = |name, infinity| cx.eq(x, number(cx, x, if cx.attrs.or(name, true)? { infinity } else { f32::NAN })?);
    cx.or(side("detect_positive", f32::INFINITY)?, side("detect_negative", f32::NEG_INFINITY)?)
}

fn bit_shift(cx: &Context) -> Result<Value> {
    let [x, amount] = pair(cx)?;
    let right = if cx.element(x).is_signed() { BinaryOp::ShrArithmetic } else { BinaryOp::ShrLogical };
    cx.attrs.require::<&str>("direction")?;
    cx.binary(cx.attrs.choice("direction", &[("LEFT", BinaryOp::Shl), ("RIGHT", right)])?, x, amount)
}

fn modulo(cx: &Context) -> Result<Value> {
    let [x, y] = pair(cx)?;
    if cx.attrs.or("fmod", false)? {
        return cx.rem(x, y);
    }
    let remainder = floor_mod(cx, x, y)?;
    if !cx.element(x).is_float() {
        return Ok(remainder);
    }
    // Even a zero has the divisor's sign.
    cx.select(is_negative(cx, y)?, cx.neg(cx.abs(remainder)?)?, cx.abs(remainder)?)
}

/// The exponent may have a type of its own.
fn pow(cx: &Context) -> Result<Value> {
    let [base, exponent] = pair(cx)?;
    let (element, other) = (cx.element(base), cx.element(exponent));
    // Beyond 2^24 an f32 is even, and the power of a negative base would lose its sign.
    let fits_f32 = |known: &Tensor| is_small(known.shape()) && known.to_f64s().iter().all(|n| n.abs() <= 16_777_216.0);
    let working = match () {
        _ if element == other => element,
        _ if element.is_integer() && other.is_integer() => ElementType::I64,
        _ if other.is_integer() && (other.bits() < 32 || cx.known(1).is_some_and(fits_f32)) => working_type(element),
        _ => working_type(element).max(working_type(other)),
    };
    cx.convert(cx.pow(cx.convert(base, working)?, cx.convert(exponent, working)?)?, element)
}

fn clip(cx: &Context) -> Result<Value> {
    ensure!(cx.version() >= 11 || cx.input_count() <= 1, "the bounds are inputs only from opset 11 on");
    let mut x = cx.input(0)?;
    for (index, name, default, kind) in [(1, "min", f32::MIN, BinaryOp::Max), (2, "max", f32::MAX, BinaryOp::Min)] {
        let bound =
            if cx.version() < 11 { Some(number(cx, x, cx.attrs.or(name, default)?)?) } else { cx.optional(index)? };
        if let Some(bound) = bound {
            x = cx.binary(kind, x, cx.reshape(bound, &[])?)?;
        }
    }
    Ok(x)
}
