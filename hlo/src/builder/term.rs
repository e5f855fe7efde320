//! Elementwise formulas, written with operators.

use std::ops;

use crate::{BinaryOp, Builder, Direction, Element, ElementType, Result, Tensor, UnaryOp, Value};

/// A value under construction: `(b.term(x) * 2.0 + y).sqrt().value()?`.
///
/// An error travels with the terms built on it, and comes out of [`Term::value`]. `>>` shifts in zeros.
#[derive(Clone, Copy)]
pub struct Term<'b> {
    builder: &'b Builder,
    /// An error is a position in the builder's `failures`.
    value: Result<Value, usize>,
}

/// What can stand beside a term. A number takes that term's element type.
pub trait Operand<'b>: Copy {
    fn beside(self, other: Term<'b>) -> Term<'b>;

    /// The term, if this is one.
    fn as_term(self) -> Option<Term<'b>> {
        None
    }
}

impl<'b> Operand<'b> for Term<'b> {
    fn beside(self, _: Term<'b>) -> Term<'b> {
        self
    }

    fn as_term(self) -> Option<Term<'b>> {
        Some(self)
    }
}

impl<'b> Operand<'b> for Value {
    fn beside(self, other: Term<'b>) -> Term<'b> {
        other.builder.term(self)
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Term<'b>) -> Term<'b> {
        other.constant(self)
    }
}

impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Term<'b>) -> Term<'b> {
        other.constant(self)
    }
}

impl Builder {
    #[doc(hidden)]
    pub fn term(&self, value: Value) -> Term<'_> {
        Term { builder: self, value: Ok(value) }
    }
}

macro_rules! unary {
    ($($method:ident $op:ident),*) => {
        $(pub fn $method(self) -> Self { self.unary(UnaryOp::$op) })*
    };
}

macro_rules! binary {
    ($general:ident $kind:ident: $($method:ident $op:ident),*) => {
        $(pub fn $method(self, other: impl Operand<'b>) -> Self { self.$general($kind::$op, other) })*
    };
}

impl<'b> Term<'b> {
    unary!(abs Abs, sign Sign, floor Floor, ceil Ceil, round_even RoundEven, is_finite IsFinite, sqrt Sqrt);
    unary!(rsqrt Rsqrt, cbrt Cbrt, exp Exp, expm1 Expm1, log Log, log1p Log1p, logistic Logistic, tanh Tanh);
    unary!(sin Sin, cos Cos, tan Tan, erf Erf, real Real, imag Imag);
    binary!(binary BinaryOp: pow Pow, max Max, min Min, atan2 Atan2, shr_arithmetic ShrArithmetic, complex Complex);
    binary!(compare Direction: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    pub fn value(self) -> Result<Value> {
        self.value.map_err(|failure| self.builder.failures.borrow()[failure].clone())
    }

    /// The element type; f64 after an error.
    pub fn element(self) -> ElementType {
        self.value.map_or(ElementType::F64, |value| self.builder.element(value))
    }

    /// Goes on with any method of the builder.
    pub fn then(self, build: impl FnOnce(&Builder, Value) -> Result<Value>) -> Self {
        let value = self.value.and_then(|value| {
            build(self.builder, value).map_err(|error| {
                let mut failures = self.builder.failures.borrow_mut();
                failures.push(error);
                failures.len() - 1
            })
        });
        Self { value, ..self }
    }

    /// A constant of this term's shape.
    pub fn constant<T: Element>(self, number: T) -> Self {
        self.then(|b, x| b.broadcast_like(b.constant(Tensor::scalar(number).convert(b.element(x))?)?, x, &[]))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.then(|b, x| b.unary(op, x))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'b>) -> Self {
        self.then(|b, x| b.binary(op, x, other.beside(self).value()?))
    }

    pub fn compare(self, direction: Direction, other: impl Operand<'b>) -> Self {
        self.then(|b, x| b.compare(direction, x, other.beside(self).value()?))
    }

    /// Chooses by this predicate. At least one choice must be a term, to give the type.
    pub fn select(self, on_true: impl Operand<'b>, on_false: impl Operand<'b>) -> Self {
        let like = on_true.as_term().or(on_false.as_term()).unwrap_or(self);
        self.then(|b, x| b.select(x, on_true.beside(like).value()?, on_false.beside(like).value()?))
    }

    pub fn convert(self, element: ElementType) -> Self {
        self.then(|b, x| b.convert(x, element))
    }

    pub fn bitcast(self, element: ElementType) -> Self {
        self.then(|b, x| b.bitcast(x, element))
    }

    /// The bits of an f32 or f64, as a signed integer.
    pub fn bits(self) -> Self {
        self.bitcast(if self.element() == ElementType::F32 { ElementType::I32 } else { ElementType::I64 })
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// This f32 or f64, with the sign bit of `sign`.
    pub fn copysign(self, sign: Self) -> Self {
        let sign_bit = i64::MIN >> (64 - self.element().bits());
        (self.abs().bits() | (sign.bits() & sign_bit)).bitcast(self.element())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Term<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'b> ops::$trait<Term<'b>> for f64 {
            type Output = Term<'b>;

            fn $method(self, other: Term<'b>) -> Term<'b> {
                other.constant(self).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr ShrLogical);

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
