//! Operators on kernel values, so that formulas read as formulas.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use super::coefficients::{DOUBLE, SINGLE};
use crate::kernel::{Binary, Builder, Condition, Lane, Unary, Value};

/// What differs between `f32` and `f64`. Polynomials list their lowest power first.
pub struct Format {
    /// Without the hidden bit.
    pub mantissa_bits: i64,
    pub bias: i64,
    /// The first part is short enough that its product with an exponent is exact.
    pub ln_2: [f64; 2],
    pub half_pi: [f64; 3],
    /// `(exp(r) - 1 - r) / r²`, for `r` within ±ln(2)/2.
    pub exp: &'static [f64],
    /// `(sin(r) - r) / r³` in terms of `r²`, for `r` within ±0.8.
    pub sin: &'static [f64],
    /// `(cos(r) - 1 + r²/2) / r⁴`, likewise.
    pub cos: &'static [f64],
    /// `(atan(t) - t) / t³` in terms of `t²`, for `t` within ±1.
    pub atan: &'static [f64],
    /// A first guess, between √½ and √2.
    pub cbrt: &'static [f64],
}

pub fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// A float, an integer or a `Bool`; a scalar or a vector.
#[derive(Clone, Copy)]
pub struct Number<'b> {
    pub b: &'b Builder,
    pub value: Value,
}

/// A number, or a literal that takes the type of the number that it meets.
pub trait Operand: Copy {
    fn beside(self, other: Number) -> Value;
}

impl Operand for Number<'_> {
    fn beside(self, _: Number) -> Value {
        self.value
    }
}

impl Operand for f64 {
    fn beside(self, other: Number) -> Value {
        other.b.float(other.value, self)
    }
}

impl Operand for i64 {
    fn beside(self, other: Number) -> Value {
        other.b.integer(other.value, self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> $trait<T> for Number<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Shl shl Shl, Shr shr ShrLogical);

impl Neg for Number<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl Number<'_> {
    pub fn with(self, value: Value) -> Self {
        Self { value, ..self }
    }

    /// A constant of the same type.
    pub fn like(self, literal: impl Operand) -> Self {
        self.with(self.b.widen_like(literal.beside(self), self.value))
    }

    pub fn lane(self) -> Lane {
        self.b.ty(self.value).lane
    }

    pub fn is_single(self) -> bool {
        !self.lane().is_64_bit()
    }

    pub fn format(self) -> &'static Format {
        if self.is_single() { &SINGLE } else { &DOUBLE }
    }

    pub fn unary(self, op: Unary) -> Self {
        self.with(self.b.unary(op, self.value))
    }

    pub fn binary(self, op: Binary, other: impl Operand) -> Self {
        self.with(self.b.binary(op, self.value, other.beside(self)))
    }

    pub fn mul_add(self, factor: impl Operand, addend: impl Operand) -> Self {
        self.with(self.b.mul_add(self.value, factor.beside(self), addend.beside(self)))
    }

    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, others) = coefficients.split_last().expect("a polynomial has a term");
        others.iter().rfold(self.like(highest), |sum, &coefficient| sum.mul_add(self, coefficient))
    }

    pub fn compare(self, condition: Condition, other: impl Operand) -> Self {
        self.with(self.b.compare(condition, self.value, other.beside(self)))
    }

    pub fn is_below(self, other: impl Operand) -> Self {
        self.compare(Condition::Lt, other)
    }

    pub fn equals(self, other: impl Operand) -> Self {
        self.compare(Condition::Eq, other)
    }

    pub fn differs_from(self, other: impl Operand) -> Self {
        self.compare(Condition::Ne, other)
    }

    /// `self` where `condition` holds, and `otherwise` elsewhere.
    pub fn or_else(self, condition: Self, otherwise: impl Operand) -> Self {
        self.with(self.b.select(condition.value, self.value, otherwise.beside(self)))
    }

    /// `self`, but `replacement` where `condition` holds.
    pub fn except(self, condition: Self, replacement: impl Operand) -> Self {
        self.like(replacement).or_else(condition, self)
    }

    /// Whether this `Bool` holds in any lane.
    pub fn any(self) -> Value {
        if self.b.ty(self.value).vector { self.b.horizontal(Binary::Or, self.value) } else { self.value }
    }

    /// This and the next two keep a NaN.
    pub fn at_most(self, limit: impl Operand) -> Self {
        self.like(limit).binary(Binary::PickLess, self)
    }

    pub fn at_least(self, limit: impl Operand) -> Self {
        self.like(limit).binary(Binary::PickGreater, self)
    }

    pub fn within(self, limit: f64) -> Self {
        self.at_least(-limit).at_most(limit)
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn round(self) -> Self {
        self.unary(Unary::RoundEven)
    }

    /// Negated where `other` has its sign bit set.
    pub fn times_sign_of(self, other: Self) -> Self {
        self ^ (other & -0.0)
    }

    pub fn convert(self, lane: Lane) -> Self {
        self.with(self.b.convert(self.value, lane, true))
    }

    /// A float's bits.
    pub fn bits(self) -> Self {
        self.with(self.b.bitcast(self.value, if self.is_single() { Lane::I32 } else { Lane::I64 }))
    }

    /// The float with these bits.
    pub fn float(self) -> Self {
        self.with(self.b.bitcast(self.value, if self.is_single() { Lane::F32 } else { Lane::F64 }))
    }

    /// The power of two whose biased exponent is the low bits of this integer.
    pub fn power_of_two(self) -> Self {
        (self << self.format().mantissa_bits).float()
    }

    /// `n`, the whole number nearest `self * factor`, and an integer whose low bits are those of `n + offset`.
    ///
    /// Adding a number whose last place is worth 1 does the rounding, and leaves the integer in the mantissa.
    pub fn nearest(self, factor: f64, offset: i64) -> (Self, Self) {
        let shifter = 1.5 * two_to(self.format().mantissa_bits) + offset as f64;
        let shifted = if factor == 1.0 { self + shifter } else { self.mul_add(factor, shifter) };
        (shifted - shifter, shifted.bits())
    }

    /// Without the last `count` bits of the mantissa.
    pub fn drop_bits(self, count: i64) -> Self {
        (self.bits() & (-1 << count)).float()
    }

    /// The whole `e`, and the `m` between √½ and √2, for which a positive finite number is `m * 2^e`.
    pub fn exponent_and_mantissa(self) -> (Self, Self) {
        let &Format { mantissa_bits, bias, .. } = self.format();
        let root = self.like(std::f64::consts::FRAC_1_SQRT_2).bits();
        let raised = (self * two_to(mantissa_bits)).bits() - (root + (mantissa_bits << mantissa_bits));
        let distance = raised.or_else(self.is_below(two_to(1 - bias)), self.bits() - root);
        let exponent = if self.is_single() {
            distance.binary(Binary::ShrArithmetic, mantissa_bits).convert(Lane::F32)
        } else {
            // Most targets neither shift nor convert vectors of signed 64-bit integers.
            let shifter = two_to(mantissa_bits);
            (((distance ^ i64::MIN) >> mantissa_bits).float() | shifter) - (shifter + 2048.0)
        };
        (exponent, ((distance & ((1 << mantissa_bits) - 1)) + root).float())
    }
}
