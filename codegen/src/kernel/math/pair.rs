//! Numbers of twice the precision, kept as the sum of two floats.

use std::ops::{Add, Div, Mul};

use super::number::{Number, Operand, two_to};

#[derive(Clone, Copy)]
pub struct Pair<'b> {
    pub high: Number<'b>,
    pub low: Number<'b>,
}

impl<'b> Pair<'b> {
    pub fn constant(like: Number<'b>, high: f64, low: f64) -> Self {
        Self { high: like.like(high), low: like.like(low) }
    }

    /// Knuth's exact sum.
    pub fn sum(a: Number<'b>, b: Number<'b>) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// The exact sum, where `a` is a multiple of `b`'s last place, as it is if it is the larger.
    pub fn ordered_sum(a: Number<'b>, b: Number<'b>) -> Self {
        let high = a + b;
        Self { high, low: (a - high) + b }
    }

    /// The exact product of numbers that are far from overflow; without a fused multiply-add, by Dekker's method.
    pub fn product(a: Number<'b>, b: impl Operand) -> Self {
        let (b, high) = (a.like(b), a * b);
        if a.b.target.has_fma() {
            return Self { high, low: a.mul_add(b, -high) };
        }
        let [(a, a_rest), (b, b_rest)] = [a, b].map(|x| {
            let spread = x * (two_to(x.format().mantissa_bits / 2 + 1) + 1.0);
            let half = spread - (spread - x);
            (half, x - half)
        });
        Self { high, low: a * b - high + a * b_rest + a_rest * b + a_rest * b_rest }
    }

    pub fn plus_small(self, addend: Number<'b>) -> Self {
        Self { low: self.low + addend, ..self }
    }

    pub fn times(self, factor: Number<'b>) -> Self {
        let product = Self::product(self.high, factor);
        Self { low: self.low.mul_add(factor, product.low), ..product }
    }

    /// The same number, with a low part below the high part's last place.
    pub fn normalize(self) -> Self {
        Self::ordered_sum(self.high, self.low)
    }

    pub fn or_else(self, condition: Number<'b>, otherwise: Self) -> Self {
        Self { high: self.high.or_else(condition, otherwise.high), low: self.low.or_else(condition, otherwise.low) }
    }

    pub fn round(self) -> Number<'b> {
        self.high + self.low
    }
}

/// `a * b + c`, on any target, where the product nearly cancels `c`.
pub fn residual<'b>(a: Number<'b>, b: impl Operand, c: Number<'b>) -> Number<'b> {
    if a.b.target.has_fma() {
        return a.mul_add(b, c);
    }
    let product = Pair::product(a, b);
    c + product.high + product.low
}

/// The left side must be the larger, or zero.
impl Add for Pair<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::ordered_sum(self.high, other.high).plus_small(self.low + other.low)
    }
}

impl Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let product = self.times(other.high);
        Self { low: self.high.mul_add(other.low, product.low), ..product }
    }
}

impl Div for Pair<'_> {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let high = self.high / other.high;
        let rest = (-high).mul_add(other.low, residual(-high, other.high, self.high) + self.low);
        Self { high, low: rest / other.high }
    }
}
