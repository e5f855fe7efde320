//! Rules of elementwise ops. In each, `y` is the result and `g` its cotangent.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::{Backward, Cotangents};
use crate::compose::conjugate;
use crate::{BinaryOp, Builder, Result, UnaryOp, Value};

pub(super) fn unary(cx: &Backward, op: UnaryOp) -> Result<Cotangents> {
    use UnaryOp::*;
    let [x, y, g] = cx.terms()?;
    let is_complex = x.element().is_complex();
    let over_size = |z: crate::Term<'_>| -> Result<Value> {
        let size = x.abs().eq(0.0).select(1.0, x.abs());
        (z.real() / size).complex(z.imag() / size).value()
    };
    let cotangent = match op {
        Abs if is_complex => return cx.each(|_| over_size(x.then(conjugate) * g.convert(x.element()))),
        Sign if is_complex => {
            return cx.each(|_| over_size(g - (g * y).real().convert(x.element()) * y.then(conjugate)));
        }
        Sign | Floor | Ceil | RoundEven | RoundAway | Not | Popcount | LeadingZeros | IsFinite => return Ok(Vec::new()),
        Imag if !is_complex => return Ok(Vec::new()),
        Real => g.convert(x.element()),
        Imag => g.constant(0).complex(-g),
        Abs => x.ge(0.0).select(g, -g),
        Neg => -g,
        Sqrt => g * (0.5 / y),
        Rsqrt => g * (-0.5 * (y / x)),
        Cbrt => g / (3.0 * y * y),
        Exp => g * y,
        Expm1 => g * (y + 1.0),
        Log => g / x,
        Log1p => g / (x + 1.0),
        Logistic => g * (y * (1.0 - y)),
        Tanh => g * ((1.0 + y) * (1.0 - y)),
        Sin => g * x.cos(),
        Cos => -(g * x.sin()),
        Tan => g * (1.0 + y * y),
        Erf => g * (FRAC_2_SQRT_PI * (-(x * x)).exp()),
    };
    cx.each(|_| cotangent.value())
}

pub(super) fn binary(cx: &Backward, op: BinaryOp) -> Result<Cotangents> {
    use BinaryOp::*;
    let [lhs, y, g] = cx.terms()?;
    let rhs = cx.term(cx.inputs[1]);
    cx.each(|position| {
        let is_lhs = position == 0;
        let [own, other] = if is_lhs { [lhs, rhs] } else { [rhs, lhs] };
        let cotangent = match op {
            Add => g,
            Sub | Rem if is_lhs => g,
            Sub => -g,
            Rem => -(g * ((lhs - y) / rhs).round_even()),
            Mul => g * other,
            Div if is_lhs => g / rhs,
            Div => -(g * (y / rhs)),
            // `x⁰` is constant, and so is `0ʸ`.
            Pow if is_lhs => g * (rhs * lhs.pow(rhs.eq(0.0).select(1.0, rhs - 1.0))),
            Pow => g * (lhs.eq(0.0).select(1.0, lhs).log() * y),
            // Equal operands share the gradient.
            Max | Min => own.eq(y).select(other.eq(y).select(0.5 * g, g), 0.0),
            Atan2 => g * (if is_lhs { rhs } else { -lhs } / (lhs * lhs + rhs * rhs)),
            Complex if is_lhs => g.real(),
            Complex => -g.imag(),
            And | Or | Xor | Shl | ShrLogical | ShrArithmetic => unreachable!("integers have no cotangents"),
        };
        cotangent.value()
    })
}

pub(super) fn select(cx: &Backward) -> Result<Cotangents> {
    let [predicate, _, g] = cx.terms()?;
    cx.each(|position| if position == 1 { predicate.select(g, 0.0) } else { predicate.select(0.0, g) }.value())
}

/// A cotangent in the type of `x`.
pub(super) fn convert(b: &Builder, g: Value, x: Value) -> Result<Value> {
    let drops_imaginary = b.element(g).is_complex() && !b.element(x).is_complex();
    b.convert(if drops_imaginary { b.real(g)? } else { g }, b.element(x))
}
