//! Normalisation layers.

use luffer_hlo::{BinaryOp, Builder, Dims, ElementType, Result, Value, ensure, unsupported};

use super::{axes_or_all, element_attribute, like, names_half, op};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("BatchNormalization", batch)
            .half_if(|node, output| node.reads_half(if output == 0 { 0 } else { 2 + output })),
        op("InstanceNormalization", instance),
        op("GroupNormalization", group),
        op("LayerNormalization", layer).half_if(|node, output| match output {
            0 => node.reads_half(1),
            _ => names_half(node, "stash_type") == Some(true),
        }),
        op("RMSNormalization", |cx| root_mean_square(cx).map(|[y, _]| y)).half_if(like::<1>),
        op("MeanVarianceNormalization", mean_variance),
        op("LpNormalization", lp),
        op("LRN", local_response),
    ]
}

fn epsilon(cx: &Context) -> Result<f32> {
    cx.attrs.or("epsilon", 1e-5)
}

/// The first input in the type for statistics, which is never narrower than f32 or than its own.
fn stashed(cx: &Context) -> Result<Value> {
    let stash = element_attribute(cx, "stash_type", ElementType::F32)?;
    cx.convert(cx.input(0)?, working_type(stash).max(working_type(cx.input_element(0)?)))
}

/// `x * scale + bias`, where `fit` gives the parameters the dimensions of `x`.
pub fn scale_and_shift(
    b: &Builder,
    x: Value,
    scale: Value,
    bias: Option<Value>,
    fit: impl Fn(Value) -> Result<Value>,
) -> Result<Value> {
    let fitted = |parameter| fit(b.convert(parameter, b.element(x))?);
    let scaled = b.mul(x, fitted(scale)?)?;
    b.convert(bias.map_or(Ok(scaled), |bias| b.add(scaled, fitted(bias)?))?, b.element(scale))
}

fn batch(cx: &Context) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    // A vector is a batch with one channel.
    let column = if cx.rank(x) == 1 { cx.reshape_sized(x, &unsqueezed_sizes(&cx.sizes(x), &[1])?)? } else { x };
    let mut results = batch_of_channels(cx, column)?;
    results[0] = cx.reshape_sized(results[0], &cx.sizes(x))?;
    Ok(results)
}

fn batch_of_channels(cx: &Context, x: Value) -> Result<Vec<Value>> {
    // The outputs tell training from testing, and the parameters' rank whether they differ from place to place.
    cx.attrs.ignore(&["is_test", "spatial"]);
    let [_, scale, bias, average, variance] = cx.inputs()?;
    let momentum = cx.attrs.or("momentum", 0.9_f32)?;
    let kept: Dims = (1..=cx.rank(scale)).collect();
    if !cx.attrs.or("training_mode", false)? && cx.output_count() == 1 {
        return Ok(vec![batch_norm(cx, x, [scale, bias, average, variance], &kept, epsilon(cx)?)?]);
    }
    if cx.output_count() > 3 {
        return Err(unsupported!("the saved mean and variance of training are not supported"));
    }
    let [new_average, new_variance] = moments(cx, widen(cx, x)?, &cx.capacity(x).dimensions_except(&[&kept]))?;
    let running = |old, new| {
        widened(cx, old, |old| {
            cx.add(times(cx, old, momentum)?, times(cx, cx.convert(new, cx.element(old))?, 1.0 - momentum)?)
        })
    };
    let y = batch_norm(cx, x, [scale, bias, new_average, new_variance], &kept, epsilon(cx)?)?;
    Ok(vec![y, running(average, new_average)?, running(variance, new_variance)?])
}

fn instance(cx: &Context) -> Result<Value> {
    let x = widen(cx, cx.input(0)?)?;
    let [y, ..] = standardize(cx, x, &(2..cx.rank(x)).collect::<Dims>(), epsilon(cx)?)?;
    scale_and_shift(cx, y, cx.input(1)?, Some(cx.input(2)?), |parameter| along(cx, parameter, y, 1))
}

/// In opset 18 the parameters were one to a group, and later one to a channel.
fn group(cx: &Context) -> Result<Value> {
    let (x, groups) = (stashed(cx)?, size(cx.attrs.require("num_groups")?)?);
    let sizes = sizes_from_rank(cx, x, 2)?;
    let members = divide("channels", pinned(cx, &sizes[1]), groups)?;
    let grouped = cx.reshape_sized(x, &spliced(&sizes, 1, &to_sizes(&[groups, members])))?;
    let [y, ..] = standardize(cx, grouped, &(2..=sizes.len()).collect::<Dims>(), epsilon(cx)?)?;
    let y = cx.reshape_sized(y, &sizes)?;
    let copies = if cx.version() < 21 { members } else { 1 };
    scale_and_shift(cx, y, cx.input(1)?, Some(cx.input(2)?), |parameter| {
        along(cx, repeat(cx, parameter, 0, copies)?, y, 1)
    })
}

fn trailing_axes(cx: &Context, x: Value) -> Result<Dims> {
    Ok((axis(cx.attrs.or("axis", -1)?, cx.rank(x))?..cx.rank(x)).collect())
}

fn layer(cx: &Context) -> Result<[Value; 3]> {
    let (x, stash) = (stashed(cx)?, element_attribute(cx, "stash_type", ElementType::F32)?);
    let axes = trailing_axes(cx, x)?;
    let [y, average, inverse_deviation] = standardize(cx, x, &axes, epsilon(cx)?)?;
    let statistic = |value| cx.convert(keep_dims(cx, value, x, &axes)?, stash);
    let y =
        scale_and_shift(cx, y, cx.input(1)?, cx.optional(2)?, |parameter| broadcast_to(cx, parameter, &cx.sizes(x)))?;
    Ok([y, statistic(average)?, statistic(inverse_deviation)?])
}

/// With the reciprocal of the root.
pub fn root_mean_square(cx: &Context) -> Result<[Value; 2]> {
    let x = stashed(cx)?;
    let axes = trailing_axes(cx, x)?;
    let [y, inverse] = unit_root_mean_square(cx, x, &axes, epsilon(cx)?)?;
    let y = scale_and_shift(cx, y, cx.input(1)?, None, |scale| broadcast_to(cx, scale, &cx.sizes(x)))?;
    Ok([y, keep_dims(cx, inverse, x, &axes)?])
}

/// `x` over the root of its mean square along some axes, and the reciprocal of that root.
pub fn unit_root_mean_square(b: &Builder, x: Value, axes: &[usize], epsilon: f32) -> Result<[Value; 2]> {
    let inverse = b.rsqrt(plus(b, mean(b, b.mul(x, x)?, axes)?, epsilon)?)?;
    Ok([b.mul(x, spread(b, inverse, x, axes)?)?, inverse])
}

fn mean_variance(cx: &Context) -> Result<Value> {
    widened(cx, cx.input(0)?, |x| {
        let given: &[i64] = cx.attrs.or("axes", &[0, 2, 3][..])?;
        let axes = axes_or_all((!given.is_empty()).then_some(given), cx.rank(x))?;
        let [average, variance] = moments(cx, x, &axes)?;
        let deviation = plus(cx, cx.sqrt(variance)?, cx.attrs.or("epsilon", 1e-9_f32)?)?;
        cx.div(cx.sub(x, spread(cx, average, x, &axes)?)?, spread(cx, deviation, x, &axes)?)
    })
}

/// Divides by the greatest magnitude first, so that no square overflows or vanishes. Zeros stay zeros.
fn lp(cx: &Context) -> Result<Value> {
    let p = cx.attrs.or("p", 2_i64)?;
    ensure!(p == 1 || p == 2, "expected p to be 1 or 2, found {p}");
    widened(cx, cx.input(0)?, |x| {
        let axes = [axis(cx.attrs.or("axis", -1)?, cx.rank(x))?];
        let divided = |x, divisor| {
            let usable = cx.ne(divisor, number(cx, x, 0)?)?;
            cx.div(x, spread(cx, cx.select(usable, divisor, number(cx, x, 1)?)?, x, &axes)?)
        };
        let greatest = reduce(cx, BinaryOp::Max, cx.abs(x)?, &axes)?;
        let x = divided(x, keep_where(cx, cx.is_finite(greatest)?, greatest)?)?;
        divided(x, norm(cx, x, p as f64, |powers| sum(cx, powers, &axes))?)
    })
}

fn local_response(cx: &Context) -> Result<Value> {
    let (size, alpha) = (factor("a size", cx.attrs.require("size")?)?, cx.attrs.or("alpha", 1e-4_f32)?);
    let parameters = [cx.attrs.or("bias", 1.0)?, alpha / size as f32, cx.attrs.or("beta", 0.75)?];
    local_response_norm(cx, cx.input(0)?, 1, size, parameters)
}
