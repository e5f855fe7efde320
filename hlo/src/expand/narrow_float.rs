//! Narrow floats in f32: rounding to their values, and going between those values and their bits.
//!
//! [`decode`] and [`encode`] undo each other exactly, so either form of a value can be moved about.

use crate::ElementType::{self, Bf16, F8E8M0Fnu, F16, F32, F64, I32, U8, U16};
use crate::float_format::format_of;
use crate::{NonFinite, Op, Term};

const MANTISSA_BITS: i64 = 23;
const BIAS: i64 = 127;
const INFINITY: i64 = 0xff << MANTISSA_BITS;
/// The highest bit of the mantissa.
const QUIET: i64 = 1 << (MANTISSA_BITS - 1);
const SIGN: i64 = 1 << 31;

/// The type that holds the bits.
pub(super) fn storage(element: ElementType) -> ElementType {
    if element.bytes() == 2 { U16 } else { U8 }
}

fn power_of_two(exponent: i64) -> f64 {
    libm::scalbn(1.0, exponent as i32)
}

/// The f32 that these bits stand for.
pub(super) fn decode(stored: Term, element: ElementType) -> Term {
    let (format, bits) = (format_of(element), stored.convert(I32));
    let spare = MANTISSA_BITS - i64::from(format.mantissa_bits);
    match element {
        Bf16 => return decode_quietly(stored, element),
        F8E8M0Fnu => {
            return ((bits << spare) | (bits.eq(0) | bits.eq(0xff)).select(bits.constant(QUIET), 0)).bitcast(F32);
        }
        _ => {}
    }
    let magnitude = bits & format.magnitude_mask() as i64;
    let normal = (magnitude << spare) + ((BIAS - i64::from(format.bias)) << MANTISSA_BITS);
    let least = power_of_two(i64::from(format.min_exponent()) - i64::from(format.mantissa_bits));
    let finite = magnitude.lt(1 << format.mantissa_bits).select((magnitude.convert(F32) * least).bits(), normal);
    let unsigned = match format.non_finite {
        NonFinite::Ieee | NonFinite::NanAllOnes => {
            magnitude.gt(format.max_finite() as i64).select(normal | INFINITY, finite)
        }
        NonFinite::NanNegativeZero => bits.eq(format.nan() as i64).select(INFINITY | QUIET, finite),
        NonFinite::None => finite,
    };
    (unsigned | ((bits ^ magnitude) << (32 - element.bits() as i64))).bitcast(F32)
}

/// As [`decode`] for a 16-bit float, with one op. A signalling NaN of f16 becomes quiet, as it does in arithmetic.
pub(super) fn decode_quietly(stored: Term, element: ElementType) -> Term {
    stored.then(|b, stored| b.apply(Op::Decode(element), &[stored]))
}

/// The bits of an f32 that the type can hold.
pub(super) fn encode(x: Term, element: ElementType) -> Term {
    let (format, bits) = (format_of(element), x.bits());
    let spare = MANTISSA_BITS - i64::from(format.mantissa_bits);
    if matches!(element, Bf16 | F8E8M0Fnu) {
        return (bits >> spare).convert(storage(element));
    }
    let (size, least_normal) = (x.abs(), power_of_two(format.min_exponent().into()));
    let top = size.bits() >> spare;
    let normal = top - ((BIAS - i64::from(format.bias)) << format.mantissa_bits);
    // Adding the least normal value lines a subnormal's digits up with the mantissa.
    let subnormal = ((size + least_normal).bits() >> spare) & ((1 << format.mantissa_bits) - 1);
    let finite = size.lt(least_normal).select(subnormal, normal);
    let magnitude = match format.non_finite {
        NonFinite::Ieee => size.lt(f64::INFINITY).select(finite, top & format.magnitude_mask() as i64),
        NonFinite::NanAllOnes | NonFinite::NanNegativeZero => x.is_nan().select(format.nan() as i64, finite),
        NonFinite::None => finite,
    };
    (magnitude | ((bits & SIGN) >> (32 - element.bits() as i64))).convert(storage(element))
}

/// Converts any real number to the type with a single rounding, and gives it as an f32.
pub(super) fn round(x: Term, element: ElementType) -> Term {
    let is_half = matches!(element, F16 | Bf16);
    if is_half && x.element().is_integer() && x.element().bits() == 8 {
        return x.convert(F32);
    }
    if is_half && (x.element() == F32 || x.element().bits() < 32) {
        return decode_quietly(x.convert(F32).then(|b, x| b.apply(Op::Encode(element), &[x])), element);
    }
    let has_range_of_f32 = format_of(element).exponent_bits == 8;
    let x = match x.element() {
        F64 => x,
        // Whatever f32 would round overflows anyway.
        _ if !has_range_of_f32 => x.convert(F32),
        from if from.bits() == 64 => to_odd(x),
        _ => x.convert(F64),
    };
    round_by_addition(x, element).convert(F32)
}

/// A 64-bit integer as an f64. Bits that do not fit are folded into one that does, where they still break ties.
fn to_odd(x: Term) -> Term {
    const LOW: i64 = (1 << 11) - 1;
    let folded = (x | ((x & LOW) + LOW)) & !LOW;
    x.convert(F64).abs().lt(power_of_two(53)).select(x, folded).convert(F64)
}

/// Adds a power of two so large that the sum keeps just the wanted digits, and takes it away again.
fn round_by_addition(x: Term, element: ElementType) -> Term {
    let (format, wide) = (format_of(element), format_of(x.element()));
    let (size, greatest) = (x.abs(), format.decode(format.max_finite()));
    let field = |exponent: i32| i64::from(exponent + wide.bias) << wide.mantissa_bits;
    let exponent =
        (x.bits() & wide.overflow() as i64).max(field(format.min_exponent())).min(field(libm::ilogb(greatest)));
    let offset =
        (exponent + (i64::from(wide.mantissa_bits - format.mantissa_bits) << wide.mantissa_bits)).bitcast(x.element());
    let rounded = (size + offset) - offset;
    let fits = rounded.le(greatest);
    match format.non_finite {
        _ if !format.signed => (fits & x.gt(0.0)).select(rounded.max(format.decode(0)), f64::NAN),
        NonFinite::Ieee => rounded.gt(greatest).select(f64::INFINITY, rounded).copysign(x),
        NonFinite::NanAllOnes => fits.select(rounded, f64::NAN).copysign(x),
        NonFinite::NanNegativeZero => fits.select(x.lt(0.0).select(0.0 - rounded, rounded), -f64::NAN),
        NonFinite::None => x.is_nan().select(0.0, fits.select(rounded, greatest).copysign(x)),
    }
}
