//! Attention, and rotary position embeddings.

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Shape, Size, Value, ensure, invalid};

use super::{element_attribute, op};
use crate::helpers::*;
use crate::{Context, OpDefinition, lower};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        // The values, and the past state, may have a type of their own.
        op("Attention", attention).half_if(|node, output| node.reads_half(if output == 2 { 2 } else { 0 })),
        op("LinearAttention", linear_attention).half_if(|node, output| {
            let has_past = node.inputs.get(3).is_some_and(Option::is_some);
            node.reads_half(if output > 0 && has_past { 3 } else { 0 })
        }),
        op("RotaryEmbedding", rotary),
    ]
}

/// From `[batch, steps, heads × size]` to `[batch, steps, heads, size]`.
fn unpack_heads(b: &Builder, x: Value, heads: usize) -> Result<Value> {
    let [batch, steps, features] = sizes_of(b, x)?;
    b.reshape_sized(x, &[batch, steps, heads.into(), divide_size(b, "features", &features, heads)?])
}

/// From `[batch, steps, heads × size]` to `[batch, heads, steps, size]`.
pub fn split_heads(b: &Builder, x: Value, heads: usize) -> Result<Value> {
    move_axis(b, unpack_heads(b, x, heads)?, 2, 1)
}

pub fn join_heads(b: &Builder, x: Value) -> Result<Value> {
    let [batch, heads, steps, size] = sizes_of(b, x)?;
    b.reshape_sized(move_axis(b, x, 1, 2)?, &[batch, steps, heads * size])
}

/// The scaled products of queries and keys, as `[batch, heads, queries, keys]`.
pub fn scores(b: &Builder, query: Value, key: Value, scale: Option<f32>) -> Result<Value> {
    let [.., size] = sizes_of::<4>(b, query)?;
    let scale = scale.map_or_else(|| (pinned(b, &size) as f64).sqrt().recip(), f64::from);
    times(b, by_key_head(b, "bhgqd,bhkd->bhgqk", query, key)?, scale)
}

/// Squeezes the scores into the range that the attribute `softcap` gives, if there is one.
pub fn soft_capped(cx: &Context, scores: Value) -> Result<Value> {
    let cap = cx.attrs.or("softcap", 0_f32)?;
    if cap > 0.0 { times(cx, cx.tanh(over(cx, scores, cap)?)?, cap) } else { Ok(scores) }
}

pub fn weighted_values(b: &Builder, weights: Value, value: Value) -> Result<Value> {
    by_key_head(b, "bhgqk,bhkd->bhgqd", weights, value)
}

/// The query heads that share a key head are rows of one product with it.
fn by_key_head(b: &Builder, equation: &str, x: Value, y: Value) -> Result<Value> {
    let [batch, heads, queries, last] = &sizes_of(b, x)?;
    let [_, key_heads, ..] = &sizes_of::<4>(b, y)?;
    let sharing = &Size::from(divide("query heads", pinned(b, heads), pinned(b, key_heads))?);
    let grouped = b.reshape_sized(widen(b, x)?, &to_sizes(&[batch, key_heads, sharing, queries, last]))?;
    let result = einsum(b, equation, &[grouped, b.convert(y, b.element(grouped))?])?;
    b.reshape_sized(result, &to_sizes(&[batch, heads, queries, &b.sizes(result)[4]]))
}

/// An input as `[batch, heads, steps, size]`. An attribute says how many heads one of rank 3 has.
fn by_head(cx: &Context, index: usize, attribute: &str) -> Result<Value> {
    let (x, heads) = (cx.input(index)?, cx.attrs.get::<usize>(attribute)?);
    if cx.rank(x) == 4 {
        return Ok(x);
    }
    let heads = heads.ok_or_else(|| invalid!("an input of rank 3 needs attribute '{attribute}'"))?;
    split_heads(cx, x, heads)
}

/// Undoes [`by_head`] for the first input.
fn like_first_input(cx: &Context, y: Value) -> Result<Value> {
    let y = cx.convert(y, cx.input_element(0)?)?;
    if cx.input_rank(0)? == 4 { Ok(y) } else { join_heads(cx, y) }
}

fn attention(cx: &Context) -> Result<[Value; 4]> {
    let query = by_head(cx, 0, "q_num_heads")?;
    let with_past = |index, past| {
        let new = by_head(cx, index, "kv_num_heads")?;
        cx.optional(past)?.map_or(Ok(new), |past| cx.concatenate(&[past, new], 2))
    };
    let (key, value) = (with_past(1, 4)?, with_past(2, 5)?);
    let scores = scores(cx, query, key, cx.attrs.get("scale")?)?;
    let [batch, _, queries, keys] = &sizes_of(cx, scores)?;
    let capped = soft_capped(cx, scores)?;
    let bias = bias(cx, cx.element(scores), [batch, queries, keys])?;
    let biased = bias.map_or(Ok(capped), |bias| cx.add(capped, broadcast_to(cx, bias, &cx.sizes(capped))?))?;

    let precision = element_attribute(cx, "softmax_precision", cx.element(scores))?;
    let mut weights = softmax(cx, cx.convert(biased, precision)?, &[3])?;
    if let Some(bias) = bias {
        let last = [cx.rank(bias) - 1];
        let sees_any = cx.ne(reduce(cx, BinaryOp::Max, bias, &last)?, lowest(cx, cx.element(bias))?)?;
        weights = keep_where(cx, keep_dims(cx, sees_any, bias, &last)?, weights)?;
    }
    let stages = [scores, capped, biased, weights];
    let mode = cx.attrs.or("qk_matmul_output_mode", 0_usize)?;
    let shown = stages.get(mode).ok_or_else(|| invalid!("expected qk_matmul_output_mode 0 to 3, found {mode}"))?;
    let output = like_first_input(cx, weighted_values(cx, weights, value)?)?;
    Ok([output, key, value, cx.convert(*shown, cx.element(query))?])
}

/// What the masks add to the scores. It broadcasts against them.
fn bias(cx: &Context, element: ElementType, dims @ [_, _, keys]: [&Size; 3]) -> Result<Option<Value>> {
    let (zero, never) = (cx.scalar(element, 0)?, lowest(cx, element)?);
    let mut terms = Vec::new();
    if let Some(mask) = cx.optional(3)? {
        let mask = if cx.element(mask) == ElementType::Bool {
            cx.select(mask, zero, never)?
        } else {
            cx.convert(mask, element)?
        };
        let last = rank_from(cx, mask, 1)? - 1;
        let given = &cx.sizes(mask)[last];
        // A mask that is too short hides the other keys. Before opset 24, one of a single column was broadcast.
        terms.push(if cx.version() < 24 && cx.are_equal(given, 1) || cx.are_equal(given, keys) {
            mask
        } else {
            cx.pad_sized(mask, never, last, Size::ZERO, (keys - given).max(0))?
        });
    }
    if let Some(visible) = visible_keys(cx, dims)? {
        terms.push(cx.select(visible, zero, never)?);
    }
    terms.into_iter().map(Ok).reduce(|first, second| binary(cx, BinaryOp::Add, first?, second?)).transpose()
}

/// Which keys each query may see by position alone, as `[batch or 1, 1, queries, keys]`.
fn visible_keys(cx: &Context, [batch, queries, keys]: [&Size; 3]) -> Result<Option<Value>> {
    let one = &Size::from(1);
    let dims = [if cx.has_input(6) { batch } else { one }, one, queries, keys];
    let (key, mut conditions) = (positions(cx, &dims, 3)?, Vec::new());
    let mut first_query = cx.size(cx.optional_operand(4).map_or(Size::ZERO, |past| past.sizes()[2].clone()))?;
    if let Some(lengths) = cx.optional(6)? {
        let lengths = along(cx, lengths, key, 0)?;
        conditions.push(cx.lt(key, lengths)?);
        first_query = cx.sub(lengths, cx.size(queries)?)?;
    }
    let ahead = cx.sub(key, cx.add(positions(cx, &dims, 2)?, first_query)?)?;
    let left = cx.attrs.or("left_window_size", -1_i64)?;
    let right = cx.attrs.or("right_window_size", -1_i64)?;
    let right = if cx.attrs.or("is_causal", false)? { 0 } else { right };
    if left >= 0 {
        conditions.push(cx.ge(ahead, int(cx, -left)?)?);
    }
    if right >= 0 {
        conditions.push(cx.le(ahead, int(cx, right)?)?);
    }
    conditions.into_iter().map(Ok).reduce(|first, second| cx.and(first?, second?)).transpose()
}

/// Each head keeps a `[key size, value size]` matrix, which every step decays, updates and reads.
fn linear_attention(cx: &Context) -> Result<Vec<Value>> {
    cx.attrs.ignore(&["chunk_size"]);
    let rules =
        [("gated_delta", [true, true]), ("linear", [false, false]), ("gated", [true, false]), ("delta", [false, true])];
    let [gated, delta] = cx.attrs.choice("update_rule", &rules)?;
    ensure!(
        [cx.has_input(4), cx.has_input(5)] == [gated, delta],
        "the update rule decides whether decay and beta are given"
    );
    let count = |name| factor("a number of heads", cx.attrs.require(name)?);
    let (query_heads, key_heads) = (count("q_num_heads")?, count("kv_num_heads")?);
    let heads = Some(size(cx.attrs.or("v_num_heads", 0)?)?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    // As `[steps, batch, heads, size]`, with at least as many heads as the state has.
    let sequence = |index, own: usize| {
        let x = move_axis(cx, unpack_heads(cx, widen(cx, cx.input(index)?)?, own)?, 1, 0)?;
        repeat(cx, x, 2, divide("heads", heads.max(own), own)?)
    };
    let mut sequences = vec![sequence(0, query_heads)?, sequence(1, key_heads)?, sequence(2, heads)?];
    let [steps, batch, output_heads, key_size] = dims_of(cx, sequences[0])?;
    let value_size = cx.dims(sequences[2])[3];
    if gated {
        sequences.push(cx.exp(sequence(4, heads)?)?);
    }
    if delta {
        sequences.push(sequence(5, dims_of::<3>(cx, cx.input(5)?)?[2])?);
    }
    let dims = [batch, heads, key_size, value_size];
    let past = cx.optional(3)?.map_or_else(|| cx.full(&Shape::new(cx.input_element(0)?, &dims), 0), Ok)?;
    ensure!(cx.dims(past)[..] == dims, "expected a state of {dims:?}, found {}", cx.shape(past));
    let (readers, keeps_states) = (divide("query heads", output_heads, heads)?, cx.output_count() > 2);

    let results = lower::scan(cx, steps, &[widen(cx, past)?], &sequences, &[], |b, step| {
        let mut state = step.state[0];
        let query = step.slices[0];
        let key = step.slices[1];
        let mut update = step.slices[2];
        if gated {
            state = b.mul(state, b.broadcast(step.slices[3], &dims, &[0, 1, 2])?)?;
        }
        if delta {
            let error = b.sub(update, einsum(b, "bhk,bhkv->bhv", &[key, state])?)?;
            update = binary(b, BinaryOp::Mul, step.slices[step.slices.len() - 1], error)?;
        }
        state = b.add(state, b.mul(b.broadcast(key, &dims, &[0, 1, 2])?, b.broadcast(update, &dims, &[0, 1, 3])?)?)?;
        let read = einsum(b, "bhrk,bhkv->bhrv", &[b.reshape(query, &[batch, heads, readers, key_size])?, state])?;
        let output = b.reshape(read, &[batch, output_heads * value_size])?;
        Ok(if keeps_states { vec![state, output, state] } else { vec![state, output] })
    })?;
    let scale = cx.attrs.or("scale", 0_f32)?;
    let scale = if scale == 0.0 { (key_size as f64).sqrt().recip() } else { scale.into() };
    let output = cx.convert(move_axis(cx, times(cx, results[1], scale)?, 0, 1)?, cx.input_element(0)?)?;
    let states = results.get(2).map(|&states| move_axis(cx, states, 0, 1)).transpose()?;
    let states = [results[0]].into_iter().chain(states).map(|state| cx.convert(state, cx.element(past)));
    [Ok(output)].into_iter().chain(states).collect()
}

fn rotary(cx: &Context) -> Result<Value> {
    let x = widen(cx, by_head(cx, 0, "num_heads")?)?;
    let [.., size] = sizes_of::<4>(cx, x)?;
    let rotated = Some(cx.attrs.or("rotary_embedding_dim", 0_usize)?).filter(|&rotated| rotated > 0);
    let pairs = divide("features", rotated.unwrap_or_else(|| pinned(cx, &size)), 2)?;
    if cx.has_input(3) {
        cx.check_indices(3, &Bounds::new(&sizes_from_rank(cx, cx.input(1)?, 1)?[..1]))?;
    }
    let angles = |index| {
        let table = cx.input(index)?;
        let rows = cx.optional(3)?.map_or(Ok(table), |positions| take(cx, table, positions, 0, 0))?;
        check_count("angles", pairs, pinned(cx, &sizes_of::<3>(cx, rows)?[2])).map(|()| rows)
    };
    like_first_input(cx, rotate(cx, x, [angles(1)?, angles(2)?], cx.attrs.or("interleaved", false)?)?)
}

/// Rotates pairs of the first features of each head. The cosines and sines are `[batch or 1, steps, pairs]`.
pub fn rotate(b: &Builder, x: Value, angles: [Value; 2], is_interleaved: bool) -> Result<Value> {
    let [batch, heads, steps, size] = sizes_of(b, x)?;
    let pairs = pinned(b, &sizes_of::<3>(b, angles[0])?[2]);
    let head = b.slice_along(x, 3, 0..2 * pairs)?;
    let (parts, axis) = if is_interleaved { ([pairs, 2], 4) } else { ([2, pairs], 3) };
    let paired = b.reshape_sized(head, &[&[batch, heads, steps], &to_sizes(&parts)[..]].concat())?;
    let (real, imaginary) = (pick(b, paired, axis, 0)?, pick(b, paired, axis, 1)?);
    let [cos, sin] = angles.map(|rows| b.broadcast_like(b.convert(rows, b.element(x))?, real, &[0, 2, 3]));
    let (cos, sin) = (cos?, sin?);
    let rotated =
        [b.sub(b.mul(cos, real)?, b.mul(sin, imaginary)?)?, b.add(b.mul(sin, real)?, b.mul(cos, imaginary)?)?];
    let head = b.reshape_sized(stack(b, &rotated, axis)?, &b.sizes(head))?;
    b.concatenate(&[head, b.slice_along(x, 3, 2 * pairs..pinned(b, &size))?], 3)
}
