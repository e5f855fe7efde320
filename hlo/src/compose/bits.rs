//! Ops that are defined on the bits of numbers.

use crate::{Builder, ElementType, Result, Value, ensure, invalid, unsupported};

/// The float next to `from` in the direction of `towards`.
pub fn next_after(b: &Builder, from: Value, towards: Value) -> Result<Value> {
    let element = b.element(from);
    let format = element.float_format().ok_or_else(|| invalid!("expected floats, found {element}"))?;
    let unsigned =
        ElementType::integer(false, element.bits()).ok_or_else(|| unsupported!("{element} is not supported"))?;
    let (from, towards, sign) = (b.term(from), b.term(towards), format.sign_mask() as i64);
    let bits = from.bitcast(unsigned);
    let stepped = (from.lt(towards) ^ from.lt(0.0)).select(bits + 1, bits - 1);
    // A format without -0 has NaN in its place.
    let stepped = if format.nan() == format.sign_mask() { stepped.eq(sign).select(0, stepped) } else { stepped };
    let moved = from.eq(0.0).select(towards.bitcast(unsigned) & sign | 1, stepped).bitcast(element);
    (from.is_nan() | towards.is_nan()).select(f64::NAN, from.eq(towards).select(towards, moved)).value()
}

/// The upper half of the product of two integers.
pub fn multiply_high(b: &Builder, x: Value, y: Value) -> Result<Value> {
    let element = b.element(x);
    ensure!(element.is_integer(), "expected integers, found {element}");
    let (x, y) = (b.term(x), b.term(y));
    let (wide_x, wide_y) = (x.convert(ElementType::U64), y.convert(ElementType::U64));
    if element.bits() < 64 {
        return ((wide_x * wide_y) >> element.bits() as i64).convert(element).value();
    }
    const LOW: i64 = u32::MAX as i64;
    let (x_low, x_high, y_low, y_high) = (wide_x & LOW, wide_x >> 32, wide_y & LOW, wide_y >> 32);
    let middle = x_high * y_low + ((x_low * y_low) >> 32);
    let high = (x_high * y_high + (middle >> 32) + ((x_low * y_high + (middle & LOW)) >> 32)).convert(element);
    if element.is_signed() { high - x.lt(0).select(y, 0) - y.lt(0).select(x, 0) } else { high }.value()
}
