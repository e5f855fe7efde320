//! Attention with its projections or its masks, and rotary embeddings.

use luffer_hlo::ElementType::I64;
use luffer_hlo::bounds::Bounds;
use luffer_hlo::{Result, Size, Value, ensure, invalid, unsupported};

use super::quantized::scaled_matmul;
use super::{with_bias, without_inputs, without_switches};
use crate::helpers::*;
use crate::onnx::ops::attention::{join_heads, rotate, scores, split_heads, weighted_values};
use crate::onnx::ops::op;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("Attention", attention),
        op("QAttention", quantized_attention).half_if(|node, _| node.reads_half(2)),
        op("MultiHeadAttention", multi_head),
        op("RotaryEmbedding", rotary),
    ]
}

fn heads(cx: &Context) -> Result<usize> {
    factor("a number of heads", cx.attrs.require("num_heads")?)
}

/// Zero stands for the usual scale.
pub fn scale(cx: &Context) -> Result<Option<f32>> {
    Ok(cx.attrs.get("scale")?.filter(|&scale| scale != 0.0))
}

fn attention(cx: &Context) -> Result<Vec<Value>> {
    without_inputs(cx, &[(6, "past_sequence_length")])?;
    cx.attrs.ignore(&["rotary_embedding_dim"]);
    let projected = with_bias(cx, matmul(cx, cx.input(0)?, cx.input(1)?)?, 2)?;
    self_attention(cx, projected, cx.optional(3)?, cx.optional(4)?, cx.optional(5)?)
}

fn quantized_attention(cx: &Context) -> Result<Vec<Value>> {
    let factors = [(cx.input(0)?, cx.optional(6)?), (cx.input(1)?, cx.optional(7)?)];
    let projected = with_bias(cx, scaled_matmul(cx, factors, [cx.input(3)?, cx.input(4)?])?, 2)?;
    self_attention(cx, projected, cx.optional(5)?, cx.optional(8)?, None)
}

/// `projected` has the queries, keys and values side by side. `past` stacks earlier keys on earlier values.
fn self_attention(
    cx: &Context,
    projected: Value,
    mask: Option<Value>,
    past: Option<Value>,
    bias: Option<Value>,
) -> Result<Vec<Value>> {
    without_switches(cx, &["do_rotary", "past_present_share_buffer"])?;
    let [_, _, features] = sizes_of(cx, projected)?;
    let widths = match cx.attrs.get::<&[i64]>("qkv_hidden_sizes")? {
        Some(widths) => sizes(widths)?,
        None => vec![divide("features", pinned(cx, &features), 3)?; 3].into(),
    };
    check_count("hidden sizes", 3, widths.len())?;
    let parts = split(cx, projected, 2, &widths)?;
    let [query, key, value] = [0, 1, 2].map(|part| split_heads(cx, parts[part], heads(cx)?));
    let past = past.map(|past| Ok([pick(cx, past, 0, 0)?, pick(cx, past, 0, 1)?])).transpose()?;
    let [output, key, value, _] = attend(cx, [query?, key?, value?], past, mask, bias)?;
    Ok(if cx.output_count() > 1 { vec![output, stack(cx, &[key, value], 0)?] } else { vec![output] })
}

fn multi_head(cx: &Context) -> Result<[Value; 4]> {
    without_inputs(cx, &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    let query = cx.input(0)?;
    let heads = heads(cx)?;
    // A packed input is `[batch, steps, heads, parts, size]`.
    let part = |packed, position| {
        let [batch, steps, heads, _, size] = sizes_of(cx, packed)?;
        cx.reshape_sized(pick(cx, packed, 3, position)?, &[batch, steps, heads * size])
    };
    let parts = match (cx.optional(1)?, cx.optional(2)?) {
        (Some(key), Some(value)) => [query, key, value],
        (Some(packed), None) => [query, part(packed, 0)?, part(packed, 1)?],
        (None, _) => [part(query, 0)?, part(query, 1)?, part(query, 2)?],
    };
    let width = pinned(cx, &sizes_of::<3>(cx, parts[0])?[2]);
    let by_head = |position: usize| {
        // Keys and values that come by head have their bias already.
        let x = parts[position];
        if cx.rank(x) == 4 {
            return Ok(x);
        }
        let own = position * width..position * width + pinned(cx, &sizes_of::<3>(cx, x)?[2]);
        let bias = cx.optional(3)?.map(|bias| cx.slice_along(bias, 0, own)).transpose()?;
        split_heads(cx, add_bias(cx, x, bias, 2)?, heads)
    };
    let past = cx.optional(6)?.map(|keys| Ok([keys, cx.input(7)?])).transpose()?;
    attend(cx, [by_head(0)?, by_head(1)?, by_head(2)?], past, cx.optional(4)?, cx.optional(5)?)
}

/// The output, all keys and values, and the scores before the softmax.
fn attend(
    cx: &Context,
    [query, key, value]: [Value; 3],
    past: Option<[Value; 2]>,
    mask: Option<Value>,
    bias: Option<Value>,
) -> Result<[Value; 4]> {
    let after = |part: usize, new| past.map_or(Ok(new), |past| cx.concatenate(&[past[part], new], 2));
    let (key, value) = (after(0, key)?, after(1, value)?);
    let mut scores = scores(cx, query, key, scale(cx)?)?;
    let [batch, _, queries, keys] = &sizes_of(cx, scores)?;
    let filter = number(cx, scores, cx.attrs.or("mask_filter_value", -10_000_f32)?)?;
    let zero = number(cx, scores, 0)?;
    let mut masked = mask.map(|mask| cx.select(unmasked(cx, mask, batch, keys)?, zero, filter)).transpose()?;
    if cx.attrs.or("unidirectional", false)? && !cx.are_equal(queries, 1) {
        let first = past.map_or(Size::ZERO, |past| cx.sizes(past[0])[2].clone());
        let is_visible = cx.le(diagonal_offsets(cx, &[queries, keys])?, cx.size(first)?)?;
        masked = Some(select(cx, is_visible, masked.unwrap_or(zero), lowest_finite(cx, cx.element(scores))?)?);
    }
    for term in bias.into_iter().chain(masked) {
        scores = cx.add(scores, broadcast_to(cx, cx.convert(term, cx.element(scores))?, &cx.sizes(scores))?)?;
    }
    let output = join_heads(cx, weighted_values(cx, softmax(cx, scores, &[3])?, value)?)?;
    Ok([cx.convert(output, cx.element(query))?, key, value, cx.convert(scores, cx.element(query))?])
}

/// Which keys a mask lets through, as `[batch, 1, queries or 1, keys]`.
///
/// A vector has each sequence's end, and then perhaps its start. Otherwise there is a number for each key.
fn unmasked(cx: &Context, mask: Value, batch: &Size, keys: &Size) -> Result<Value> {
    let sizes = cx.sizes(mask);
    let added: &[i64] = match &sizes[..] {
        [count] => {
            let place = positions(cx, &[batch, &Size::ONE, &Size::ONE, keys], 3)?;
            let bound = |start: &Size| {
                along(cx, cx.convert(cx.slice_sized(mask, 0, start.clone(), batch.clone(), 1)?, I64)?, place, 0)
            };
            let is_before_end = cx.lt(place, bound(&Size::ZERO)?)?;
            if cx.are_equal(count, batch * 2) {
                return cx.and(is_before_end, cx.ge(place, bound(batch)?)?);
            }
            let is_known = cx.are_equal(count, batch) || cx.are_equal(count, batch * 3 + 2);
            ensure!(is_known, "expected one or two mask indices for each of {batch} sequences, found {count}");
            return Ok(is_before_end);
        }
        [_, _] => &[1, 2],
        [_, _, _] => &[1],
        _ => return Err(unsupported!("a mask of rank {} is not supported", sizes.len())),
    };
    cx.reshape_sized(cx.gt(mask, number(cx, mask, 0)?)?, &unsqueezed_sizes(&sizes, added)?)
}

fn rotary(cx: &Context) -> Result<Value> {
    without_switches(cx, &["is_packed_batching"])?;
    if cx.attrs.or("scale", 1_f32)? != 1.0 {
        return Err(unsupported!("attribute 'scale' is supported only as 1"));
    }
    let [x, places, cos, sin] = cx.inputs()?;
    let [rows, pairs] = dims_of(cx, cos)?;
    let heads = cx.attrs.or("num_heads", 0_usize)?;
    let by_head = match (cx.rank(x), heads) {
        (4, _) => x,
        (_, 0) => split_heads(cx, x, divide("features", pinned(cx, &sizes_of::<3>(cx, x)?[2]), 2 * pairs)?)?,
        _ => split_heads(cx, x, heads)?,
    };
    let rotated = Some(cx.attrs.or("rotary_embedding_dim", 0_usize)?).filter(|&rotated| rotated > 0);
    let pairs = rotated.map_or(Ok(pairs), |rotated| divide("features", rotated, 2))?;
    cx.check_indices(1, &Bounds::new(&[rows]))?;
    let places = match cx.rank(places) {
        2 => places,
        // One position is where every sequence starts.
        _ => {
            let start = cx
                .reshape(cx.convert(places, I64)?, &[])
                .map_err(|_| invalid!("expected one position, or a matrix of them"))?;
            cx.add(positions(cx, &[Size::ONE, cx.sizes(by_head)[2].clone()], 1)?, start)?
        }
    };
    let [cos, sin] = [cos, sin].map(|table| cx.slice_along(take(cx, table, places, 0, 0)?, 2, 0..pairs));
    let wide = widen(cx, by_head)?;
    let result = cx.convert(rotate(cx, wide, [cos?, sin?], cx.attrs.or("interleaved", false)?)?, cx.element(x))?;
    if cx.rank(x) == 4 { Ok(result) } else { join_heads(cx, result) }
}
