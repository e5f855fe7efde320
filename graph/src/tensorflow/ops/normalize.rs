//! Normalisation layers.

use luffer_hlo::{Dims, Result, Value};

use super::window::layout;
use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    const FORWARD: &[&str] =
        &["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"];
    const BACKWARD: &[&str] =
        &["x_backprop", "scale_backprop", "offset_backprop", "reserve_space_3", "reserve_space_4"];
    vec![
        op("FusedBatchNorm", fused_batch_norm).outputs(&FORWARD[..5]),
        op("FusedBatchNormV2", fused_batch_norm).outputs(&FORWARD[..5]),
        op("FusedBatchNormV3", fused_batch_norm).outputs(FORWARD),
        op("FusedBatchNormGrad", batch_norm_gradient).outputs(BACKWARD),
        op("FusedBatchNormGradV2", batch_norm_gradient).outputs(BACKWARD),
        op("FusedBatchNormGradV3", batch_norm_gradient).outputs(&[
            "x_backprop",
            "scale_backprop",
            "offset_backprop",
            "reserve_space_4",
            "reserve_space_5",
        ]),
        op("LRN", response_norm),
        op("L2Loss", |cx| widened(cx, cx.input(0)?, |x| times(cx, sum(cx, flatten(cx, cx.mul(x, x)?)?, &[0])?, 0.5))),
    ]
}

struct BatchNorm {
    channels: usize,
    /// The dimensions that statistics are taken over.
    others: Dims,
    epsilon: f32,
    is_training: bool,
}

impl BatchNorm {
    fn of(cx: &Context) -> Result<Self> {
        cx.attrs.ignore(&["U"]);
        let shape = cx.capacity(cx.input(0)?);
        let channels = layout(cx, shape.rank())?.feature;
        let (epsilon, is_training) = (cx.attrs.or("epsilon", 1e-4)?, cx.attrs.or("is_training", true)?);
        Ok(Self { channels, others: shape.dimensions_except(&[&[channels]]), epsilon, is_training })
    }
}

fn fused_batch_norm(cx: &Context) -> Result<[Value; 6]> {
    let BatchNorm { channels, others, epsilon, is_training } = BatchNorm::of(cx)?;
    let [x, scale, offset, old_mean, old_variance] = cx.inputs()?;
    let rate = cx.attrs.or("exponential_avg_factor", 1_f32)?;
    let [average, variance] = if is_training { moments(cx, widen(cx, x)?, &others)? } else { [old_mean, old_variance] };
    let y = batch_norm(cx, x, [scale, offset, average, variance], &[channels], epsilon)?;
    let count = if is_training { product(&cx.shape(x).sizes(&others)) as f64 } else { 1.0 };
    let running = |old, new| match rate {
        _ if !is_training => Ok(old),
        1.0 => Ok(new),
        _ => cx.add(times(cx, old, 1.0 - rate)?, times(cx, new, rate)?),
    };
    let unbiased = times(cx, variance, count / (count - 1.0).max(1.0))?;
    Ok([y, running(old_mean, average)?, running(old_variance, unbiased)?, average, variance, number(cx, scale, 0)?])
}

fn batch_norm_gradient(cx: &Context) -> Result<[Value; 5]> {
    let BatchNorm { channels, others, epsilon, is_training } = BatchNorm::of(cx)?;
    let [gradient, x, scale, average, variance] = cx.inputs()?;
    let (element, gradient, x) = (cx.element(x), widen(cx, gradient)?, widen(cx, x)?);
    let spread = |vector| along(cx, vector, x, channels).map(|value| cx.term(value));
    let inverse_deviation = cx.rsqrt(plus(cx, variance, epsilon)?)?;
    let standard = (cx.term(x) - spread(average)?) * spread(inverse_deviation)?;
    let of_scale = sum(cx, (standard * gradient).value()?, &others)?;
    let of_offset = sum(cx, gradient, &others)?;
    let mut direct = cx.term(gradient);
    if is_training {
        direct =
            direct - (spread(of_offset)? + standard * spread(of_scale)?) / product(&cx.shape(x).sizes(&others)) as f64;
    }
    let of_x = (direct * spread(cx.mul(scale, inverse_deviation)?)?).convert(element).value()?;
    let unused = cx.full(&cx.shape(scale).with_dims(&[0]), 0)?;
    Ok([of_x, of_scale, of_offset, unused, unused])
}

fn response_norm(cx: &Context) -> Result<Value> {
    let parameters = [cx.attrs.or("bias", 1.0)?, cx.attrs.or("alpha", 1.0)?, cx.attrs.or("beta", 0.5)?];
    local_response_norm(cx, cx.input(0)?, 3, 2 * size(cx.attrs.or("depth_radius", 5)?)? + 1, parameters)
}
