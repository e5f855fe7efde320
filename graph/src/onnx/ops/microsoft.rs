//! The simple ones among the fused ops that ONNX Runtime's optimiser puts into a model.

use luffer_hlo::{BinaryOp, ElementType, Result, Value};

use super::normalize::scale_and_shift;
use super::{MICROSOFT, op};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let mut ops = vec![
        op("FusedMatMul", fused_matmul),
        op("Gelu", |cx| gelu(cx, cx.input(0)?, false)),
        op("BiasGelu", |cx| gelu(cx, with_bias(cx, cx.input(0)?, 1)?, false)),
        op("FastGelu", |cx| gelu(cx, with_bias(cx, cx.input(0)?, 1)?, true)),
        op("QuickGelu", |cx| swish(cx, cx.input(0)?, cx.attrs.or("alpha", 1.702)?)),
        op("SkipLayerNormalization", skip_layer_norm).half_if(|node, output| node.reads_half(0) && output % 3 == 0),
    ];
    ops.iter_mut().for_each(|op| op.domain = MICROSOFT.into());
    ops
}

fn with_bias(cx: &Context, x: Value, index: usize) -> Result<Value> {
    cx.optional(index)?.map_or(Ok(x), |bias| binary(cx, BinaryOp::Add, x, bias))
}

fn fused_matmul(cx: &Context) -> Result<Value> {
    let operand = |index, transposed, rows_first| {
        let mut x = cx.input(index)?;
        if cx.attrs.or(rows_first, false)? {
            x = move_axis(cx, x, 0, rank_from(cx, x, 3)? - 2)?;
        }
        transpose_matrices(cx, x, cx.attrs.or(transposed, false)? && cx.rank(x) > 1)
    };
    let product = matmul(cx, operand(0, "transA", "transBatchA")?, operand(1, "transB", "transBatchB")?)?;
    times(cx, product, cx.attrs.or("alpha", 1_f32)?)
}

fn skip_layer_norm(cx: &Context) -> Result<[Value; 4]> {
    let [x, skip, scale] = cx.inputs()?;
    let total = with_bias(cx, binary(cx, BinaryOp::Add, x, skip)?, 4)?;
    let last = [axis(-1, cx.rank(total))?];
    let [y, average, inverse_deviation] = standardize(cx, widen(cx, total)?, &last, cx.attrs.or("epsilon", 1e-12)?)?;
    let statistic = |value| cx.convert(keep_dims(cx, value, y, &last)?, ElementType::F32);
    let y = scale_and_shift(cx, y, scale, cx.optional(3)?, |parameter| along(cx, parameter, y, last[0]))?;
    Ok([y, statistic(average)?, statistic(inverse_deviation)?, total])
}
