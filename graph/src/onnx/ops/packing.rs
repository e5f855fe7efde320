//! Small codes packed into words, least significant first.

use luffer_hlo::{Builder, ElementType, Result, Tensor, Value, ensure, invalid};

use super::{element_attribute, op};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![op("Pack", pack), op("Unpack", unpack).constants(&[1])]
}

/// `digits` codes below `radix` make one number, which is stored in `bits` bits.
struct Grouping {
    radix: u64,
    digits: usize,
    bits: usize,
}

fn grouping(cx: &Context) -> Result<Grouping> {
    let (radix, digits) =
        match (cx.attrs.get::<usize>("bits")?, cx.attrs.get::<usize>("radix")?, cx.attrs.get("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(digits @ 1..64_usize)) => (radix as u64, digits),
            _ => return Err(invalid!("expected bits from 1 to 8, or else a radix from 2 to 256 and a group size")),
        };
    let count = (radix as i64)
        .checked_pow(digits as u32)
        .ok_or_else(|| invalid!("{digits} digits of radix {radix} exceed 63 bits"))?;
    Ok(Grouping { radix, digits, bits: (count - 1).ilog2() as usize + 1 })
}

/// The value of each of `digits` places, as a vector of u64.
fn places(b: &Builder, radix: u64, digits: usize) -> Result<Value> {
    b.constant(Tensor::vector((0..digits as u32).map(|place| radix.pow(place)).collect()))
}

/// Replaces each u64 along the last axis by its digits.
fn to_digits(b: &Builder, x: Value, radix: u64, digits: usize) -> Result<Value> {
    let (dims, last) = (b.dims(x), b.rank(x) - 1);
    let copies = b.reshape(repeat(b, x, last, digits)?, &[&dims[..], &[digits]].concat())?;
    let shifted = b.div(copies, along(b, places(b, radix, digits)?, copies, last + 1)?)?;
    b.reshape(b.rem(shifted, number(b, x, radix as f64)?)?, &spliced(&dims, last, &[dims[last] * digits]))
}

/// Joins the digits along the last axis into `count` u64. Missing digits are zeros, and spare ones are dropped.
fn from_digits(b: &Builder, x: Value, radix: u64, digits: usize, count: usize) -> Result<Value> {
    let (dims, last) = (b.dims(x), b.rank(x) - 1);
    let grouped = b.reshape(with_size(b, x, last, count * digits)?, &spliced(&dims, last, &[count, digits]))?;
    sum(b, b.mul(grouped, along(b, places(b, radix, digits)?, grouped, last + 1)?)?, &[last + 1])
}

/// Applies `function` to the input as u64 with the axis last, and gives it that axis's size.
fn along_axis(
    cx: &Context,
    element: ElementType,
    function: impl FnOnce(Value, usize) -> Result<Value>,
) -> Result<Value> {
    let x = cx.input(0)?;
    ensure!(
        cx.element(x).is_unsigned() && element.is_unsigned(),
        "cannot pack between {} and {element}",
        cx.element(x)
    );
    let (axis, rank) = (axis(cx.attrs.or("axis", -1)?, cx.rank(x))?, cx.rank(x));
    let y = function(move_axis(cx, cx.convert(x, ElementType::U64)?, axis, rank - 1)?, cx.dims(x)[axis])?;
    move_axis(cx, cx.convert(y, element)?, rank - 1, axis)
}

fn pack(cx: &Context) -> Result<Value> {
    let Grouping { radix, digits, bits } = grouping(cx)?;
    let word = element_attribute(cx, "output_type", ElementType::U8)?;
    along_axis(cx, word, |codes, count| {
        let groups = count.div_ceil(digits);
        let stream = to_digits(cx, from_digits(cx, codes, radix, digits, groups)?, 2, bits)?;
        from_digits(cx, stream, 2, word.bits(), (groups * bits).div_ceil(word.bits()))
    })
}

fn unpack(cx: &Context) -> Result<Value> {
    let (Grouping { radix, digits, bits }, count) = (grouping(cx)?, size(cx.int(1)?)?);
    let groups = count.div_ceil(digits);
    let word_bits = cx.input_element(0)?.bits();
    along_axis(cx, ElementType::U8, |words, found| {
        check_count("words", (groups * bits).div_ceil(word_bits), found)?;
        let numbers = from_digits(cx, to_digits(cx, words, 2, word_bits)?, 2, bits, groups)?;
        cx.slice_along(to_digits(cx, numbers, radix, digits)?, cx.rank(words) - 1, 0..count)
    })
}
