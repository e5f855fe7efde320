//! Elementwise arithmetic, logic, comparison and conversion.

use std::f64::consts::SQRT_2;

use luffer_hlo::{
    BinaryOp, Builder, Direction, ElementType, Result, Term, UnaryOp, Value, compose, invalid, unsupported,
};

use super::list::is_unshaped;
use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    [primitives(), functions(), others()].into_iter().flatten().collect()
}

pub fn unary(name: &'static str, function: impl Fn(&Builder, Value) -> Result<Value> + Send + Sync + 'static) -> Op {
    op(name, move |cx| function(cx, cx.input(0)?))
}

/// A function of two operands, which are broadcast together.
fn pairwise(
    name: &'static str,
    function: impl Fn(&Builder, Value, Value) -> Result<Value> + Send + Sync + 'static,
) -> Op {
    op(name, move |cx| {
        let [x, y] = broadcast_together(cx, cx.inputs()?)?;
        function(cx, x, y)
    })
}

pub fn formula(name: &'static str, formula: for<'b> fn(Term<'b>, Term<'b>) -> Term<'b>) -> Op {
    pairwise(name, move |b, x, y| formula(b.term(x), b.term(y)).value())
}

#[rustfmt::skip]
fn primitives() -> Vec<Op> {
    use {BinaryOp::*, Direction::*, UnaryOp::*};
    let unaries = [
        ("Neg", Neg), ("Sign", Sign), ("Sqrt", Sqrt), ("Rsqrt", Rsqrt), ("Exp", Exp), ("Expm1", Expm1), ("Log", Log),
        ("Log1p", Log1p), ("Sin", Sin), ("Cos", Cos), ("Tan", Tan), ("Erf", Erf), ("IsFinite", IsFinite),
        ("LogicalNot", Not), ("Invert", Not),
    ];
    let roundings = [("Floor", Floor), ("Ceil", Ceil), ("Round", RoundEven), ("Rint", RoundEven)];
    let binaries = [
        ("Add", Add), ("AddV2", Add), ("Sub", Sub), ("Mul", Mul), ("Div", Div), ("RealDiv", Div), ("Mod", Rem),
        ("TruncateMod", Rem), ("Pow", Pow), ("Maximum", Max), ("Minimum", Min), ("Atan2", Atan2), ("LogicalAnd", And),
        ("LogicalOr", Or), ("BitwiseAnd", And), ("BitwiseOr", Or), ("BitwiseXor", Xor),
    ];
    let orders = [("Less", Lt), ("LessEqual", Le), ("Greater", Gt), ("GreaterEqual", Ge)];

    let mut ops = Vec::new();
    ops.extend(unaries.map(|(name, op)| unary(name, move |b, x| b.unary(op, x))));
    ops.extend(roundings.map(|(name, op)| unary(name, move |b, x| round(b, op, x))));
    ops.extend(binaries.map(|(name, op)| pairwise(name, move |b, x, y| b.binary(op, x, y))));
    ops.extend(orders.map(|(name, order)| pairwise(name, move |b, x, y| b.compare(order, x, y))));
    ops.extend([op("Equal", |cx| equality(cx, Eq)), op("NotEqual", |cx| equality(cx, Ne))]);
    ops
}

fn functions() -> Vec<Op> {
    vec![
        unary("Abs", |b, x| if b.element(x).is_unsigned() { Ok(x) } else { b.abs(x) }),
        unary("Square", |b, x| b.mul(x, x)),
        unary("Reciprocal", reciprocal),
        unary("Inv", reciprocal),
        unary("IsNan", |b, x| b.term(x).is_nan().value()),
        unary("IsInf", |b, x| b.term(x).is_infinite().value()),
        unary("PopulationCount", |b, x| b.convert(b.unary(UnaryOp::Popcount, x)?, ElementType::U8)),
        unary("Asin", compose::asin),
        unary("Acos", compose::acos),
        unary("Atan", compose::atan),
        unary("Sinh", compose::sinh),
        unary("Cosh", compose::cosh),
        unary("Asinh", compose::asinh),
        unary("Acosh", compose::acosh),
        unary("Atanh", compose::atanh),
        unary("Erfc", compose::erfc),
        unary("Erfinv", compose::erf_inv),
        unary("Ndtri", inverse_normal_distribution),
        unary("Lgamma", compose::lgamma),
        unary("Digamma", |b, x| b.term(x).eq(0.0).select(f64::NEG_INFINITY, b.term(x).then(compose::digamma)).value()),
        unary("BesselI1e", compose::bessel_i1e),
        unary("Conj", compose::conjugate),
        pairwise("Zeta", compose::zeta),
        pairwise("Polygamma", compose::polygamma),
        pairwise("NextAfter", compose::next_after),
        pairwise("FloorMod", floor_mod),
        pairwise("FloorDiv", floor_div),
        pairwise("TruncateDiv", truncate_div),
        formula("SquaredDifference", |x, y| (x - y).then(compose::conjugate) * (x - y)),
        formula("DivNoNan", |x, y| y.eq(0.0).select(0.0, x / y)),
        formula("MulNoNan", |x, y| y.eq(0.0).select(0.0, x * y)),
        formula("Xdivy", |x, y| x.eq(0.0).select(0.0, x / y)),
        formula("Xlogy", |x, y| x.eq(0.0).select(0.0, x * y.log())),
        formula("Xlog1py", |x, y| x.eq(0.0).select(0.0, x * y.log1p())),
        formula("LeftShift", |x, y| x << shift_amount(y)),
        formula("RightShift", |x, y| {
            if x.element().is_signed() { x.shr_arithmetic(shift_amount(y)) } else { x >> shift_amount(y) }
        }),
    ]
}

fn others() -> Vec<Op> {
    vec![
        op("AddN", add_all),
        op("ApproximateEqual", approximately_equal),
        op("ClipByValue", clip),
        op("Select", select_rows),
        op("SelectV2", |cx| select(cx, cx.input(0)?, cx.input(1)?, cx.input(2)?)),
        op("Cast", cast),
        op("Bitcast", |cx| cx.bitcast(cx.input(0)?, cx.attrs.require("type")?)),
        op("Complex", |cx| converted(cx, binary(cx, BinaryOp::Complex, cx.input(0)?, cx.input(1)?)?)),
        op("Real", |cx| converted(cx, cx.real(cx.input(0)?)?)),
        op("Imag", |cx| converted(cx, cx.imag(cx.input(0)?)?)),
        op("ComplexAbs", |cx| converted(cx, cx.abs(cx.input(0)?)?)),
        op("Angle", |cx| converted(cx, cx.atan2(cx.imag(cx.input(0)?)?, cx.real(cx.input(0)?)?)?)),
    ]
}

fn round(b: &Builder, op: UnaryOp, x: Value) -> Result<Value> {
    if b.element(x).is_integer() { Ok(x) } else { b.unary(op, x) }
}

fn equality(cx: &Context, direction: Direction) -> Result<Value> {
    let is_lenient = !cx.attrs.or("incompatible_shape_error", true)?;
    if is_lenient
        && broadcast_sizes(cx, &to_sizes(&cx.input_shape(0)?.dims), &to_sizes(&cx.input_shape(1)?.dims)).is_err()
    {
        return cx.scalar(ElementType::Bool, u8::from(direction == Direction::Ne));
    }
    compare(cx, direction, cx.input(0)?, cx.input(1)?)
}

/// In f64, so that `2p - 1` keeps the digits of a small `p`.
fn inverse_normal_distribution(b: &Builder, p: Value) -> Result<Value> {
    let centred = b.term(p).convert(ElementType::F64) * 2.0 - 1.0;
    (centred.then(compose::erf_inv) * SQRT_2).convert(b.element(p)).value()
}

fn floor_div(b: &Builder, x: Value, y: Value) -> Result<Value> {
    let (x, y) = (b.term(x), b.term(y));
    if !x.element().is_integer() {
        return (x / y).floor().value();
    }
    (x / y - ((x % y).ne(0) & (x.lt(0) ^ y.lt(0))).convert(x.element())).value()
}

fn truncate_div(b: &Builder, x: Value, y: Value) -> Result<Value> {
    let quotient = b.term(x) / y;
    if !quotient.element().is_float() {
        return quotient.value();
    }
    quotient.lt(0.0).select(quotient.ceil(), quotient.floor()).value()
}

fn shift_amount(amount: Term) -> Term {
    amount.max(0).min(amount.element().bits() as i64 - 1)
}

/// Gradients also add lists, of which one that was never set adds nothing.
fn add_all(cx: &Context) -> Result<Value> {
    let mut terms = cx.all_inputs()?.into_iter().filter(|&x| !is_unshaped(&cx.capacity(x)));
    let first = terms.next().map_or_else(|| cx.input(0), Ok)?;
    terms.try_fold(first, |total, x| cx.add(total, x))
}

fn approximately_equal(cx: &Context) -> Result<Value> {
    (cx.term(cx.input(0)?) - cx.input(1)?).abs().lt(f64::from(cx.attrs.or("tolerance", 1e-5_f32)?)).value()
}

fn clip(cx: &Context) -> Result<Value> {
    let [x, low, high] = broadcast_together(cx, cx.inputs()?)?;
    cx.max(cx.min(x, high)?, low)
}

/// A vector as the condition chooses along the first dimension.
fn select_rows(cx: &Context) -> Result<Value> {
    let [condition, on_true, on_false] = cx.inputs()?;
    let condition = if cx.rank(condition) == 1 { along(cx, condition, on_true, 0)? } else { condition };
    cx.select(condition, on_true, on_false)
}

fn cast(cx: &Context) -> Result<Value> {
    let (mut x, target): (_, ElementType) = (cx.input(0)?, cx.attrs.require("DstT")?);
    let source = cx.element(x);
    if source.is_complex() && !target.is_complex() {
        x = cx.real(x)?;
    }
    let formats = source.real().float_format().zip(target.real().float_format());
    let dropped = formats.map_or(0, |(from, to)| from.mantissa_bits.saturating_sub(to.mantissa_bits));
    if cx.attrs.or("Truncate", false)? && dropped > 0 {
        if target.is_complex() {
            return Err(unsupported!("truncating complex numbers is not supported"));
        }
        let word =
            ElementType::integer(true, source.real().bits()).ok_or_else(|| invalid!("cannot truncate {source}"))?;
        let exact = cx.term(x);
        x = exact.is_nan().select(exact, (exact.bitcast(word) & -1_i64 << dropped).bitcast(source.real())).value()?;
    }
    cx.convert(x, target)
}

fn converted(cx: &Context, x: Value) -> Result<Value> {
    cx.convert(x, cx.attrs.or("Tout", cx.element(x))?)
}
