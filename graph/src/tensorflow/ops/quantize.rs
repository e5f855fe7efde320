//! Simulated quantization.

use luffer_hlo::{Builder, Result, Term, UnaryOp, Value, ensure};

use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("FakeQuantWithMinMaxArgs", fake_quantize_fixed),
        op("FakeQuantWithMinMaxVars", |cx| fake_quantize(cx, cx.inputs()?, Scaling::Divide)),
        op("FakeQuantWithMinMaxVarsPerChannel", |cx| fake_quantize(cx, cx.inputs()?, Scaling::Multiply)),
        op("QuantizeAndDequantizeV2", quantize_and_dequantize),
        op("QuantizeAndDequantizeV4", quantize_and_dequantize),
    ]
}

fn bit_count(cx: &Context) -> Result<i32> {
    let bits: i64 = cx.attrs.or("num_bits", 8)?;
    ensure!((1..=62).contains(&bits), "expected 1 to 62 bits, found {bits}");
    Ok(bits as i32)
}

/// How values become levels. The two differ at ties, and TensorFlow's ops differ in which they use.
#[derive(PartialEq)]
enum Scaling {
    Multiply,
    Divide,
}

fn fake_quantize_fixed(cx: &Context) -> Result<Value> {
    let (x, min, max) = (cx.input(0)?, cx.attrs.or("min", -6_f32)?, cx.attrs.or("max", 6_f32)?);
    ensure!(min < max, "expected min below max, found {min} and {max}");
    fake_quantize(cx, [x, number(cx, x, min)?, number(cx, x, max)?], Scaling::Multiply)
}

/// The range is first moved so that zero falls on a level.
fn fake_quantize(cx: &Context, operands: [Value; 3], scaling: Scaling) -> Result<Value> {
    let ([x, min, max], dims) = (operands.map(|value| cx.term(value)), cx.dims(operands[0]));
    let first = f64::from(cx.attrs.or("narrow_range", false)?);
    let last = 2_f64.powi(bit_count(cx)?) - 1.0;
    let (step, density) = ((max - min) / (last - first), (last - first) / (max - min));
    let zero = (first - min / step).max(first).min(last).unary(UnaryOp::RoundAway);
    let (low, high) = ((first - zero) * step, (last - zero) * step);
    let [low, high, step, density, offset, is_unset] =
        [low, high, step, density, (-low * density + 0.5).floor(), min.eq(0.0) & max.eq(0.0)]
            .map(|term| term.then(|b, x| broadcast_to(b, x, &dims)));
    let shifted = x.min(high).max(low) - low;
    let levels = if scaling == Scaling::Divide { shifted / step } else { shifted * density };
    let rounded = is_unset.select(0.0, (levels - offset + 0.5).floor() * step);
    // As in TensorFlow, what lies beyond an end of the range hands its gradient to that end.
    let [min, max] = [min, max].map(|end| end.then(|b, end| broadcast_to(b, end, &dims)));
    straight_through(cx, rounded, is_unset.select(x, x.lt(low).select(min, x.gt(high).select(max, x))))
}

/// `rounded`, with the gradient of `smooth`.
fn straight_through(b: &Builder, rounded: Term, smooth: Term) -> Result<Value> {
    if !b.is_recording() {
        return rounded.value();
    }
    let inputs = [rounded.value()?, smooth.value()?];
    Ok(b.with_gradient(&inputs, |x| Ok(vec![x[0]]), |cx| Ok(vec![None, Some(cx.cotangent(0)?)]))?[0])
}

/// The scale is the greatest at which both ends of the range still fit the levels.
fn quantize_and_dequantize(cx: &Context) -> Result<Value> {
    use luffer_hlo::BinaryOp::{Max, Min};
    let (x, shape, bits) = (cx.input(0)?, cx.input_shape(0)?, bit_count(cx)?);
    let is_narrow = cx.attrs.or("narrow_range", false)?;
    let is_given = cx.attrs.or("range_given", false)?;
    let (first, last) = match cx.attrs.or("signed_input", true)? {
        true => (f64::from(is_narrow) - 2_f64.powi(bits - 1), 2_f64.powi(bits - 1) - 1.0),
        false => (0.0, 2_f64.powi(bits) - 1.0),
    };
    let kept = match cx.attrs.or("axis", -1)? {
        -1 => Default::default(),
        channels => axes(&[channels], shape.rank())?,
    };
    let others = shape.dimensions_except(&[&kept]);
    let bound = |index, op| {
        if is_given { cx.reshape(cx.input(index)?, &shape.sizes(&kept)) } else { reduce(cx, op, x, &others) }
    };
    let [min, max] = [bound(1, Min)?, bound(2, Max)?].map(|value| cx.term(value));
    let [from_min, from_max] =
        [(min, first), (max, last)].map(|(end, level)| (end * level).gt(0.0).select(level / end, f64::INFINITY));
    let by_min = from_min.lt(from_max);
    let (scale, step) = (by_min.select(from_min, from_max), by_min.select(min / first, max / last));
    let [scale, step, low, high] = [scale, step, by_min.select(min, first * step), by_min.select(last * step, max)]
        .map(|term| term.then(|b, reduced| spread(b, reduced, x, &others)));
    let levels = step.eq(0.0).select(0.0, if is_given { cx.term(x).min(high).max(low) } else { cx.term(x) } * scale);
    let rounds_up = cx.attrs.choice("round_mode", &[("HALF_TO_EVEN", false), ("HALF_UP", true)])?;
    let rounded = if rounds_up { (levels + 0.5).floor() } else { levels.round_even() } * step;
    // V2 lets the gradient through everywhere, and V4 only within a given range.
    let x = cx.term(x);
    let [min, max] = [min, max].map(|end| end.then(|b, reduced| spread(b, reduced, x.value()?, &others)));
    let clips = is_given && cx.node.op.name.ends_with('4');
    straight_through(cx, rounded, if clips { x.lt(min).select(min, x.gt(max).select(max, x)) } else { x })
}
