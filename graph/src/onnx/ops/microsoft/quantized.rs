//! Ops on quantized tensors. Each dequantizes, computes in f32 and quantizes; the compiler finds the integers.

use luffer_hlo::ElementType::{F32, I32};
use luffer_hlo::{BinaryOp, Dims, Result, Value, ensure};

use super::with_bias;
use crate::helpers::*;
use crate::onnx::ops::quantize::{self, aligned, centred, dynamic_quantize, integer_matmul, to_integers};
use crate::onnx::ops::{activation, convolution, op, pool, recurrent, scalar_input};
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let mut ops = vec![
        op("QLinearAdd", add),
        op("QLinearMul", |cx| quantized(cx, binary(cx, BinaryOp::Mul, real(cx, 0)?, real(cx, 3)?)?, 6, 0)),
        op("QLinearSigmoid", |cx| unary(cx, |x| cx.logistic(x))),
        op("QLinearLeakyRelu", |cx| unary(cx, |x| leaky_relu(cx, x, cx.attrs.or("alpha", 0.01)?))),
        op("QLinearSoftmax", |cx| {
            unary(cx, |x| {
                activation::over_classes(cx, x, cx.attrs.require::<i64>("opset")? < 13, |x, axis| {
                    softmax(cx, x, &[axis])
                })
            })
        }),
        op("QLinearAveragePool", |cx| unary(cx, |x| channels_first(cx, x, |x| pool::average(cx, x)))),
        op("QLinearGlobalAveragePool", |cx| {
            unary(cx, |x| channels_first(cx, x, |x| pool::global(cx, x, |x, axes| mean(cx, x, axes))))
        }),
        op("QLinearReduceMean", |cx| unary(cx, |x| reduce_mean(cx, x))),
        op("QLinearWhere", |cx| quantized(cx, select(cx, cx.input(0)?, real(cx, 1)?, real(cx, 4)?)?, 7, 1)),
        op("QLinearConcat", concat),
        op("QLinearConv", conv),
        op("QGemm", gemm),
        op("MatMulIntegerToFloat", integer_to_float).half_if(|node, _| node.reads_half(2)),
        op("DynamicQuantizeMatMul", dynamic_matmul),
        op("DynamicQuantizeLSTM", recurrent::quantized_lstm),
    ];
    ops.extend(quantize::ops().into_iter().filter(|op| matches!(&*op.name, "QuantizeLinear" | "DequantizeLinear")));
    ops
}

/// The floats that `x` stands for, by the one scale and the optional zero point among the inputs.
pub fn dequantized(cx: &Context, x: Value, [scale, zero]: [usize; 2]) -> Result<Value> {
    cx.mul(steps(cx, x, zero)?, scale_of(cx, scale)?)
}

fn scale_of(cx: &Context, index: usize) -> Result<Value> {
    cx.convert(scalar_input(cx, index)?, F32)
}

/// How many steps each code is from its zero point.
fn steps(cx: &Context, x: Value, zero: usize) -> Result<Value> {
    ensure!(cx.element(x).is_integer(), "expected quantized integers, found {}", cx.element(x));
    let x = cx.convert(x, F32)?;
    if cx.has_input(zero) { cx.sub(x, cx.convert(scalar_input(cx, zero)?, F32)?) } else { Ok(x) }
}

/// An input that its scale and zero point follow.
fn real(cx: &Context, index: usize) -> Result<Value> {
    dequantized(cx, cx.input(index)?, [index + 1, index + 2])
}

/// Rounds a number of steps, and adds the zero point after the input `scale`. The type is that of the input `like`.
fn rounded(cx: &Context, steps: Value, scale: usize, like: usize) -> Result<Value> {
    let zero = cx.has_input(scale + 1).then(|| scalar_input(cx, scale + 1)).transpose()?;
    to_integers(cx, steps, zero, zero.map_or(cx.input_element(like)?, |zero| cx.element(zero)))
}

fn quantized(cx: &Context, x: Value, scale: usize, like: usize) -> Result<Value> {
    rounded(cx, cx.div(x, scale_of(cx, scale)?)?, scale, like)
}

fn unary(cx: &Context, function: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    quantized(cx, function(real(cx, 0)?)?, 3, 0)
}

/// An input in steps of the result's scale.
fn rescaled(cx: &Context, index: usize, scale: usize) -> Result<Value> {
    cx.mul(steps(cx, cx.input(index)?, index + 2)?, cx.div(scale_of(cx, index + 1)?, scale_of(cx, scale)?)?)
}

fn add(cx: &Context) -> Result<Value> {
    rounded(cx, binary(cx, BinaryOp::Add, rescaled(cx, 0, 6)?, rescaled(cx, 3, 6)?)?, 6, 0)
}

fn concat(cx: &Context) -> Result<Value> {
    ensure!(cx.input_count() % 3 == 2, "expected a scale and a zero point for the result and for each input");
    let part = |index| quantized(cx, real(cx, index)?, 0, index);
    let parts = (2..cx.input_count()).step_by(3).map(part).collect::<Result<Vec<_>>>()?;
    cx.concatenate(&parts, axis(cx.attrs.require("axis")?, cx.input_rank(2)?)?)
}

/// Runs a function that wants the channels before the spatial dimensions.
fn channels_first(cx: &Context, x: Value, function: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    if !cx.attrs.or("channels_last", false)? {
        return function(x);
    }
    let last = rank_from(cx, x, 2)? - 1;
    move_axis(cx, function(move_axis(cx, x, last, 1)?)?, 1, last)
}

fn reduce_mean(cx: &Context, x: Value) -> Result<Value> {
    let given: &[i64] = cx.attrs.require("axes")?;
    let axes: Dims = if given.is_empty() { (0..cx.rank(x)).collect() } else { axes(given, cx.rank(x))? };
    let means = mean(cx, x, &axes)?;
    if cx.attrs.require("keepdims")? { keep_dims(cx, means, x, &axes) } else { Ok(means) }
}

fn conv(cx: &Context) -> Result<Value> {
    let x = centred(cx, cx.input(0)?, cx.optional(2)?, 0)?;
    channels_first(cx, x, |x| {
        let sums = convolution::convolve(cx, x, centred(cx, cx.input(3)?, cx.optional(5)?, 0)?, I32)?;
        quantize::requantize(cx, add_bias(cx, sums, cx.optional(8)?, 1)?, [1, 1])
    })
}

fn gemm(cx: &Context) -> Result<Value> {
    let operand = |index: usize, transposed, axis| {
        let [_, _] = sizes_of(cx, cx.input(index)?)?;
        let matrix = transpose_matrices(cx, cx.input(index)?, cx.attrs.or(transposed, false)?)?;
        centred(cx, matrix, cx.optional(index + 2)?, axis)
    };
    let sums = with_bias(cx, matmul_as(cx, operand(0, "transA", 0)?, operand(3, "transB", 1)?, I32)?, 6)?;
    let scale = times(cx, cx.mul(scale_of(cx, 1)?, aligned(cx, cx.input(4)?, 2, 1)?)?, cx.attrs.or("alpha", 1_f32)?)?;
    let scale = if cx.has_input(7) { cx.div(scale, scale_of(cx, 7)?)? } else { scale };
    let scaled = binary(cx, BinaryOp::Mul, cx.convert(sums, F32)?, scale)?;
    if cx.has_input(7) { rounded(cx, scaled, 7, 0) } else { Ok(scaled) }
}

/// The product of two tensors, each with an optional zero point and a scale that broadcast against it.
pub fn scaled_matmul(cx: &Context, [lhs, rhs]: [(Value, Option<Value>); 2], scales: [Value; 2]) -> Result<Value> {
    let sums = cx.convert(integer_matmul(cx, lhs, rhs)?, F32)?;
    let [rows, columns] = scales.map(|scale| cx.convert(scale, F32));
    binary(cx, BinaryOp::Mul, sums, binary(cx, BinaryOp::Mul, rows?, columns?)?)
}

fn integer_to_float(cx: &Context) -> Result<Value> {
    let [lhs, rhs, lhs_scale, rhs_scale] = cx.inputs()?;
    with_bias(cx, scaled_matmul(cx, [(lhs, cx.optional(4)?), (rhs, cx.optional(5)?)], [lhs_scale, rhs_scale])?, 6)
}

fn dynamic_matmul(cx: &Context) -> Result<Value> {
    let [lhs, scale, zero] = dynamic_quantize(cx, cx.input(0)?)?;
    with_bias(cx, scaled_matmul(cx, [(lhs, Some(zero)), (cx.input(1)?, cx.optional(3)?)], [scale, cx.input(2)?])?, 4)
}
