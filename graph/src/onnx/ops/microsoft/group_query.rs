//! `GroupQueryAttention`: a decoder's attention, with its cache of keys and values.
//!
//! Each sequence has its own length, so its new keys go to a place of their own. The cache keeps its capacity if that
//! suffices, and holds zeros after a sequence's end.

use luffer_hlo::ElementType::I64;
use luffer_hlo::bounds::Bounds;
use luffer_hlo::{BinaryOp, Result, Size, Value, ensure, unsupported};

use super::attention::scale;
use super::{without_inputs, without_switches};
use crate::helpers::*;
use crate::onnx::ops::attention::{join_heads, rotate, scores, soft_capped, split_heads, weighted_values};
use crate::onnx::ops::op;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![op("GroupQueryAttention", attention).constants(&[6])]
}

/// Where each sequence's new tokens are in the cache, as vectors of i64.
struct Span {
    start: Value,
    end: Value,
}

fn attention(cx: &Context) -> Result<[Value; 4]> {
    without_inputs(cx, &[(12, "k_scale"), (13, "v_scale"), (14, "q_norm_weight"), (15, "k_norm_weight")])?;
    without_switches(cx, &["sliding_window_cache", "kv_cache_bit_width"])?;
    cx.attrs.ignore(&["q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"]);
    for name in ["k_quant_type", "v_quant_type"] {
        if cx.attrs.or(name, "NONE")? != "NONE" {
            return Err(unsupported!("attribute '{name}' is supported only as NONE"));
        }
    }
    let [mut query, mut key, value] = by_head(cx)?;
    let [batch, _, steps, _] = &sizes_of(cx, query)?;
    let total = checked_sizes(cx, &[cx.one_size(6)?])?.remove(0);
    let end = plus(cx, cx.reshape_sized(cx.convert(cx.input(5)?, I64)?, std::slice::from_ref(batch))?, 1)?;
    let new = cx.optional(16)?.map_or_else(|| cx.min(end, cx.size(steps)?), |counts| cx.convert(counts, I64))?;
    let span = Span { start: cx.sub(end, new)?, end };

    let offsets = positions(cx, &[batch, steps], 1)?;
    let places = cx.add(offsets, along(cx, span.start, offsets, 0)?)?;
    let is_interleaved = cx.attrs.or("rotary_interleaved", false)?;
    if cx.attrs.or("do_rotary", false)? {
        let rows = cx.optional(9)?.map_or(Ok(places), |ids| rotary_rows(cx, ids, offsets, &total))?;
        let angles = [take(cx, cx.input(7)?, rows, 0, 0)?, take(cx, cx.input(8)?, rows, 0, 0)?];
        [query, key] = [rotate(cx, query, angles, is_interleaved)?, rotate(cx, key, angles, is_interleaved)?];
    }
    let [keys, values] = present(cx, [key, value], &span, &total)?;
    let used = |cache| cx.slice_sized(cache, 2, Size::ZERO, total.clone(), 1);

    let mut scores = soft_capped(cx, scores(cx, query, used(keys)?, scale(cx)?)?)?;
    let sizes = cx.sizes(scores);
    if let Some(bias) = cx.optional(10)? {
        let bias = cx.slice_sized(cx.convert(bias, cx.element(scores))?, 3, Size::ZERO, total.clone(), 1)?;
        scores = cx.add(scores, broadcast_to(cx, bias, &sizes)?)?;
    }
    let is_visible = cx.broadcast_sized(visible(cx, places, &span, &total)?, &sizes, &[0, 2, 3])?;
    let weights = weights(cx, cx.select(is_visible, scores, lowest(cx, cx.element(scores))?)?)?;
    let shown = match cx.attrs.or("qk_output", 0_i64)? {
        0 | 1 => keep_where(cx, is_visible, scores)?,
        2 => weights,
        other => return Err(unsupported!("expected qk_output 0 to 2, found {other}")),
    };
    let output = join_heads(cx, weighted_values(cx, weights, used(values)?)?)?;
    Ok([cx.convert(output, cx.element(query))?, keys, values, cx.convert(shown, cx.element(query))?])
}

/// The rows of the rotary tables that `position_ids` name. A first prompt counts on from the first of them.
fn rotary_rows(cx: &Context, ids: Value, offsets: Value, total: &Size) -> Result<Value> {
    let sizes = cx.sizes(offsets);
    let ids = cx.slice_sized(cx.convert(ids, I64)?, 1, Size::ZERO, sizes[1].clone(), 1)?;
    let first = take(cx, take(cx, ids, int(cx, 0)?, 0, 0)?, int(cx, 0)?, 0, 0)?;
    let is_first_prompt = cx.eq(cx.size(&sizes[1])?, cx.size(total)?)?;
    cx.select(is_first_prompt, cx.add(offsets, first)?, ids)
}

/// The queries, keys and values. Without the last two, the first input has all three side by side.
fn by_head(cx: &Context) -> Result<[Value; 3]> {
    let [heads, key_heads] = ["num_heads", "kv_num_heads"].map(|name| factor(name, cx.attrs.require(name)?));
    let counts = [heads?, key_heads.clone()?, key_heads?];
    let parts = if cx.has_input(1) {
        cx.inputs::<3>()?.into()
    } else {
        let [_, _, features] = sizes_of(cx, cx.input(0)?)?;
        let size = divide("features", pinned(cx, &features), counts.iter().sum())?;
        split(cx, cx.input(0)?, 2, &counts.map(|count| count * size))?
    };
    Ok([
        split_heads(cx, parts[0], counts[0])?,
        split_heads(cx, parts[1], counts[1])?,
        split_heads(cx, parts[2], counts[2])?,
    ])
}

/// The caches with the new keys and values in them.
fn present(cx: &Context, new: [Value; 2], span: &Span, total: &Size) -> Result<[Value; 2]> {
    let [batch, heads, steps, size] = sizes_of(cx, new[0])?;
    let past = cx.optional(3)?.map(|keys| Ok([keys, cx.input(4)?])).transpose()?;
    let before = past.map_or(Ok(Size::ZERO), |[keys, _]| sizes_of::<4>(cx, keys).map(|sizes| sizes[2].clone()))?;
    let grows = cx.are_equal(&before + &steps, total) && cx.require_equal(&before + &steps, total);
    if let Some(past) = past.filter(|_| grows && cx.checks.appends && batch == Size::ONE && !cx.has_input(16)) {
        let place =
            format!("{}: a cache that grows in place needs seqlens_k to be its length less one", cx.node.place());
        Bounds::new(&[1]).check_when_run(cx, cx.sub(span.end, cx.size(total)?)?, &place)?;
        return Ok([cx.concatenate(&[past[0], new[0]], 2)?, cx.concatenate(&[past[1], new[1]], 2)?]);
    }
    ensure!(cx.require_at_least(total, &steps), "expected a total length of at least {steps}, found {total}");
    let length = if grows || !cx.is_at_least(&before, total) { total.clone() } else { before.clone() };
    let place = positions(cx, &[&batch, &length], 1)?;
    let offset = cx.sub(place, along(cx, span.start, place, 0)?)?;
    let sizes = [batch, heads, length.clone(), size];
    let spread = |x| cx.broadcast_sized(x, &sizes, &[0, 2]);
    let (is_old, is_held) = (spread(is_negative(cx, offset)?)?, spread(cx.lt(place, along(cx, span.end, place, 0)?)?)?);
    let cache = |part: usize| {
        let placed = keep_where(cx, is_held, take(cx, new[part], offset, 2, 1)?)?;
        let Some(past) = past else { return Ok(placed) };
        let old = cx.pad_sized(past[part], number(cx, past[part], 0)?, 2, Size::ZERO, &length - &before)?;
        cx.select(is_old, old, placed)
    };
    Ok([cache(0)?, cache(1)?])
}

/// Which keys the query at each of `places` sees, as `[batch, queries, keys]`.
fn visible(cx: &Context, places: Value, span: &Span, total: &Size) -> Result<Value> {
    let key = positions(cx, &[&cx.sizes(places)[..], std::slice::from_ref(total)].concat(), 2)?;
    let behind = cx.sub(cx.broadcast_like(places, key, &[0, 1])?, key)?;
    let mut is_visible = cx.lt(key, along(cx, span.end, key, 0)?)?;
    if cx.attrs.or("causal", true)? {
        is_visible = cx.and(is_visible, cx.ge(behind, int(cx, 0)?)?)?;
    }
    match cx.attrs.or("local_window_size", -1_i64)? {
        ..0 => Ok(is_visible),
        window => cx.and(is_visible, cx.lt(behind, int(cx, window)?)?),
    }
}

/// A softmax, in which each head may have a sink: one more score, without a value.
fn weights(cx: &Context, scores: Value) -> Result<Value> {
    let is_smooth = cx.attrs.or("smooth_softmax", 0_i64)? == 1;
    if !is_smooth && !cx.has_input(11) {
        return softmax(cx, scores, &[3]);
    }
    let greatest = reduce(cx, BinaryOp::Max, scores, &[3])?;
    let sink = cx.optional(11)?.map_or_else(
        || number(cx, scores, 0),
        |sinks| along(cx, cx.convert(sinks, cx.element(scores))?, greatest, 1),
    )?;
    let greatest = cx.max(greatest, sink)?;
    let powers = cx.exp(cx.sub(scores, spread(cx, greatest, scores, &[3])?)?)?;
    let total = cx.add(sum(cx, powers, &[3])?, cx.exp(cx.sub(sink, greatest)?)?)?;
    cx.div(powers, spread(cx, total, scores, &[3])?)
}
