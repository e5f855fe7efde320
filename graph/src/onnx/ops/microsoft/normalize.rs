//! Layer normalisations, with the sums and lookups before them.

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{BinaryOp, ElementType, Result, Value};

use super::quantized::dequantized;
use super::with_bias;
use crate::helpers::*;
use crate::onnx::ops::normalize::{root_mean_square, scale_and_shift, unit_root_mean_square};
use crate::onnx::ops::{element_attribute, op};
use crate::{Context, Halves, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let first_and_sum = |node: &crate::Node, output| node.reads_half(0) && output % 3 == 0;
    vec![
        op("SkipLayerNormalization", |cx| skip(cx, false)).half_if(first_and_sum),
        op("SkipSimplifiedLayerNormalization", |cx| skip(cx, true)).half_if(first_and_sum),
        op("EmbedLayerNormalization", embed).halves(Halves::Stored).half_if(|node, _| node.reads_half(2)),
        op("QEmbedLayerNormalization", quantized_embed).half_if(|_, _| false),
    ]
}

pub fn in_default_domain() -> OpDefinition {
    let lower = |cx: &Context| {
        let [y, inverse] = root_mean_square(cx)?;
        Ok([y, cx.convert(inverse, element_attribute(cx, "stash_type", ElementType::F32)?)?])
    };
    op("SimplifiedLayerNormalization", lower).half_if(|node, output| node.reads_half(1) && output == 0)
}

fn epsilon(cx: &Context) -> Result<f32> {
    cx.attrs.or("epsilon", 1e-12)
}

/// The simplified form takes no mean away, and adds no shift.
fn skip(cx: &Context, is_simplified: bool) -> Result<[Value; 4]> {
    let [x, skip, scale] = cx.inputs()?;
    let total = with_bias(cx, binary(cx, BinaryOp::Add, x, skip)?, if is_simplified { 3 } else { 4 })?;
    let wide = widen(cx, total)?;
    let last = [axis(-1, cx.rank(total))?];
    let [y, average, inverse] = if is_simplified {
        let [y, inverse] = unit_root_mean_square(cx, wide, &last, epsilon(cx)?)?;
        [y, cx.full_like(inverse, 0)?, inverse]
    } else {
        standardize(cx, wide, &last, epsilon(cx)?)?
    };
    let statistic = |value| cx.convert(keep_dims(cx, value, y, &last)?, ElementType::F32);
    let shift = if is_simplified { None } else { cx.optional(3)? };
    let y = scale_and_shift(cx, y, scale, shift, |parameter| along(cx, parameter, y, last[0]))?;
    Ok([y, statistic(average)?, statistic(inverse)?, total])
}

fn embed(cx: &Context) -> Result<[Value; 3]> {
    cx.attrs.ignore(&["mask_index_type"]);
    embedded(cx, cx.has_input(8), |_, x| widen(cx, x))
}

/// Each table, the scale and the shift has its own scale six inputs on, and its zero point five after that.
fn quantized_embed(cx: &Context) -> Result<[Value; 3]> {
    embedded(cx, false, |index, x| dequantized(cx, x, [index + 6, index + 11]))
}

/// `decode` makes floats of what comes from an input.
fn embedded(cx: &Context, has_positions: bool, decode: impl Fn(usize, Value) -> Result<Value>) -> Result<[Value; 3]> {
    let [batch, steps] = sizes_of(cx, cx.input(0)?)?;
    let rows = |table: usize, ids: usize| {
        let [rows, _] = sizes_of(cx, cx.input(table)?)?;
        cx.check_indices(ids, &Bounds::new(&[rows]))?;
        decode(table, take(cx, cx.input(table)?, cx.input(ids)?, 0, 0)?)
    };
    let places =
        if has_positions { rows(3, 8)? } else { decode(3, cx.slice_sized(cx.input(3)?, 0, 0.into(), steps, 1)?)? };
    let mut total = binary(cx, BinaryOp::Add, rows(2, 0)?, places)?;
    if cx.has_input(1) {
        total = binary(cx, BinaryOp::Add, total, rows(4, 1)?)?;
    }
    let [y, ..] = standardize(cx, total, &[2], epsilon(cx)?)?;
    let [scale, shift] = [5, 6].map(|index| decode(index, cx.input(index)?));
    let y = scale_and_shift(cx, y, scale?, Some(shift?), |parameter| along(cx, parameter, y, 2))?;
    let lengths = match cx.optional(7)? {
        Some(mask) => sum(cx, cx.convert(cx.eq(mask, number(cx, mask, 1)?)?, ElementType::I32)?, &[1])?,
        None => broadcast_to(cx, cx.scalar(ElementType::I32, 0)?, &[batch])?,
    };
    Ok([y, lengths, total])
}
