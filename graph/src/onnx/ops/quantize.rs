//! Quantisation, and products of quantised tensors.

use luffer_hlo::{BinaryOp, Builder, Dims, ElementType, Result, Value, ensure};

use super::cast::saturated;
use super::convolution::convolve;
use super::{element_attribute, names_half, op, scalar_input};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("QuantizeLinear", quantize),
        op("DequantizeLinear", dequantize)
            .half_if(|node, _| names_half(node, "output_dtype").unwrap_or(node.reads_half(1))),
        op("DynamicQuantizeLinear", |cx| dynamic_quantize(cx, cx.input(0)?)),
        op("MatMulInteger", |cx| integer_matmul(cx, with_zero(cx, [0, 2])?, with_zero(cx, [1, 3])?)),
        op("ConvInteger", |cx| integer_conv(cx, [0, 2], [1, 3])),
        op("QLinearMatMul", linear_matmul),
        op("QLinearConv", linear_conv),
    ]
}

/// An input that has one value for all of `x`, for each position along an axis, or for each block along it.
fn parameter(cx: &Context, index: usize, x: Value) -> Result<Value> {
    let (along_axis, block) = (cx.attrs.or("axis", 1)?, size(cx.attrs.or("block_size", 0)?)?);
    let given = cx.convert(cx.input(index)?, cx.element(x))?;
    let rank = cx.rank(x);
    if cx.shape(given).count() == 1 {
        return cx.reshape(given, &[]);
    }
    let axis = axis(along_axis, rank)?;
    if block == 0 {
        return dims_of::<1>(cx, given).and_then(|_| along(cx, given, x, axis));
    }
    let dims = cx.dims(x);
    let expected = spliced(&dims, axis, &[dims[axis].div_ceil(block)]);
    ensure!(cx.dims(given) == expected, "expected {expected:?} values for the blocks, found {}", cx.shape(given));
    cx.slice_along(repeat(cx, given, axis, block.min(dims[axis]))?, axis, 0..dims[axis])
}

/// Rounds, adds the zero point and saturates.
pub fn to_integers(b: &Builder, x: Value, zero_point: Option<Value>, element: ElementType) -> Result<Value> {
    let rounded = b.round_even(x)?;
    b.convert(zero_point.map_or(Ok(rounded), |zero| b.add(rounded, b.convert(zero, b.element(x))?))?, element)
}

fn quantize(cx: &Context) -> Result<Value> {
    let implied = cx.optional_operand(2).map(|zero| zero.element());
    let element = element_attribute(cx, "output_dtype", implied.unwrap_or(ElementType::U8))?;
    ensure!(
        implied.is_none_or(|implied| implied == element),
        "the zero point does not have the output's type {element}"
    );
    let scale = cx.input_element(1)?;
    let is_arithmetic = scale.is_float() && scale.bits() >= 16;
    let precision = element_attribute(cx, "precision", if is_arithmetic { scale } else { ElementType::F32 })?;
    let (x, saturate) = (cx.convert(cx.input(0)?, precision)?, cx.attrs.or("saturate", true)?);
    let x = widen(cx, cx.div(x, parameter(cx, 1, x)?)?)?;
    let zero_point = implied.map(|_| parameter(cx, 2, x)).transpose()?;
    if element.is_integer() {
        return to_integers(cx, x, zero_point, element);
    }
    let x = zero_point.map_or(Ok(x), |zero| cx.add(x, zero))?;
    if saturate { saturated(cx, x, element) } else { cx.convert(x, element) }
}

fn dequantize(cx: &Context) -> Result<Value> {
    let element = element_attribute(cx, "output_dtype", cx.input_element(1)?)?;
    let mut x = cx.convert(cx.input(0)?, working_type(element))?;
    if cx.has_input(2) {
        x = cx.sub(x, parameter(cx, 2, x)?)?;
    }
    cx.convert(cx.mul(x, parameter(cx, 1, x)?)?, element)
}

/// The codes, their scale and their zero point.
pub fn dynamic_quantize(b: &Builder, x: Value) -> Result<[Value; 3]> {
    let zero = number(b, x, 0)?;
    let axes = (0..b.rank(x)).collect::<Dims>();
    let least = b.reduce(BinaryOp::Min, x, zero, &axes)?;
    let greatest = b.reduce(BinaryOp::Max, x, zero, &axes)?;
    let scale = b.select(b.eq(least, greatest)?, number(b, x, 1)?, over(b, b.sub(greatest, least)?, 255)?)?;
    let zero_point = to_integers(b, b.div(b.neg(least)?, scale)?, None, ElementType::U8)?;
    Ok([to_integers(b, b.div(x, scale)?, Some(zero_point), ElementType::U8)?, scale, zero_point])
}

/// Shapes a scale or zero point to broadcast against a tensor of the given rank, a vector going along `axis`.
pub fn aligned(b: &Builder, parameter: Value, rank: usize, axis: usize) -> Result<Value> {
    match b.shape(parameter).count() {
        1 => b.reshape(parameter, &[]),
        count if b.rank(parameter) == 1 && axis < rank => {
            b.reshape(parameter, &spliced(&vec![1; rank - axis], 0, &[count]))
        }
        _ => Ok(parameter),
    }
}

/// `x` less its optional zero point, of which a vector goes along `axis`. Differences of bytes fit i16; 8-bit floats
/// become f32.
pub fn centred(b: &Builder, x: Value, zero: Option<Value>, axis: usize) -> Result<Value> {
    ensure!(b.element(x).bits() <= 8, "expected 8-bit elements, found {}", b.element(x));
    let element = if b.element(x).is_float() { ElementType::F32 } else { ElementType::I16 };
    let x = b.convert(x, element)?;
    let Some(zero) = zero else { return Ok(x) };
    b.sub(x, broadcast_to(b, aligned(b, b.convert(zero, element)?, b.rank(x), axis)?, &b.sizes(x))?)
}

fn with_zero(cx: &Context, [input, zero]: [usize; 2]) -> Result<(Value, Option<Value>)> {
    Ok((cx.input(input)?, cx.optional(zero)?))
}

fn rows(rank: usize) -> usize {
    rank.saturating_sub(2)
}

fn columns(rank: usize) -> usize {
    rank.saturating_sub(1)
}

/// Each factor comes with its zero point.
pub fn integer_matmul(
    b: &Builder,
    (lhs, left): (Value, Option<Value>),
    (rhs, right): (Value, Option<Value>),
) -> Result<Value> {
    let (lhs, rhs) = (centred(b, lhs, left, rows(b.rank(lhs)))?, centred(b, rhs, right, columns(b.rank(rhs)))?);
    let floats = b.element(lhs).is_float() || b.element(rhs).is_float();
    matmul_as(b, lhs, rhs, if floats { ElementType::F32 } else { ElementType::I32 })
}

fn integer_conv(cx: &Context, x: [usize; 2], filter: [usize; 2]) -> Result<Value> {
    let ((x, x_zero), (filter, filter_zero)) = (with_zero(cx, x)?, with_zero(cx, filter)?);
    convolve(cx, centred(cx, x, x_zero, 1)?, centred(cx, filter, filter_zero, 0)?, ElementType::I32)
}

fn linear_matmul(cx: &Context) -> Result<Value> {
    let product = integer_matmul(cx, with_zero(cx, [0, 2])?, with_zero(cx, [3, 5])?)?;
    requantize(cx, product, [rows(cx.rank(product)), columns(cx.rank(product))])
}

fn linear_conv(cx: &Context) -> Result<Value> {
    requantize(cx, add_bias(cx, integer_conv(cx, [0, 2], [3, 5])?, cx.optional(8)?, 1)?, [1, 1])
}

/// Takes a product to its output's scale and zero point. `axes` are those of its operands' scales.
pub fn requantize(cx: &Context, product: Value, axes: [usize; 2]) -> Result<Value> {
    let scale = |index, axis| aligned(cx, cx.convert(cx.input(index)?, ElementType::F32)?, cx.rank(product), axis);
    let both = binary(cx, BinaryOp::Mul, scale(1, axes[0])?, scale(4, axes[1])?)?;
    let ratio = broadcast_to(cx, binary(cx, BinaryOp::Div, both, scale(6, axes[0])?)?, &cx.sizes(product))?;
    let scaled = cx.mul(cx.convert(product, ElementType::F32)?, ratio)?;
    let zero_point = scalar_input(cx, 7)?;
    match cx.element(zero_point) {
        element if element.is_float() => saturated(cx, cx.add(scaled, widen(cx, zero_point)?)?, element),
        element => to_integers(cx, scaled, Some(zero_point), element),
    }
}
