//! Division by a constant, as Granlund and Montgomery's multiplication by its reciprocal.
//!
//! The reciprocal is rounded up to one bit more than a word of `bits`. Each function gives its low word, and the shift
//! that follows the multiplication.

/// With `high` the upper word of `a * factor`, the quotient is `(high + (a - high) / 2) >> shift`.
/// The divisor is not a power of two.
pub fn unsigned(divisor: u64, bits: u32) -> (u64, u32) {
    let shift = divisor.ilog2();
    let divisor = u128::from(divisor);
    (((((2 << shift) - divisor) << bits) / divisor + 1) as u64, shift)
}

/// With `high` the upper word of the signed `a * factor`, the quotient by the divisor's magnitude is
/// `(high + a) >> shift`, plus one if `a` is negative.
pub fn signed(divisor: i64, bits: u32) -> (u64, u32) {
    let magnitude = u128::from(divisor.unsigned_abs());
    let shift = (magnitude - 1).max(1).ilog2();
    (((1 << (bits + shift)) / magnitude + 1) as u64, shift)
}
