//! Simulated quantization.

use luffer_hlo::{Result, Term, UnaryOp, Value, ensure};

use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("FakeQuantWithMinMaxArgs", fake_quantize_fixed),
        op("FakeQuantWithMinMaxVars", fake_quantize_learned),
        op("FakeQuantWithMinMaxVarsPerChannel", fake_quantize_learned),
        op("QuantizeAndDequantizeV2", quantize_and_dequantize),
        op("QuantizeAndDequantizeV4", quantize_and_dequantize),
    ]
}

/// A range, moved so that zero falls on a level.
struct Grid<'b> {
    low: Term<'b>,
    high: Term<'b>,
    step: Term<'b>,
    levels_per_unit: Term<'b>,
}

impl<'b> Grid<'b> {
    fn nudged(cx: &Context, min: Term<'b>, max: Term<'b>) -> Result<Self> {
        let (first, last) = (f64::from(cx.attrs.or("narrow_range", false)?), 2_f64.powi(bit_count(cx)?) - 1.0);
        let step = (max - min) / (last - first);
        let zero = (first - min / step).max(first).min(last).unary(UnaryOp::RoundAway);
        Ok(Self {
            low: (first - zero) * step,
            high: (last - zero) * step,
            step,
            levels_per_unit: (last - first) / (max - min),
        })
    }
}

fn bit_count(cx: &Context) -> Result<i32> {
    let bits: i64 = cx.attrs.or("num_bits", 8)?;
    ensure!((1..=62).contains(&bits), "expected 1 to 62 bits, found {bits}");
    Ok(bits as i32)
}

fn fake_quantize_fixed(cx: &Context) -> Result<Value> {
    let (x, min, max) = (cx.input(0)?, cx.attrs.or("min", -6_f32)?, cx.attrs.or("max", 6_f32)?);
    ensure!(min < max, "expected min below max, found {min} and {max}");
    let Grid { low, high, step, levels_per_unit } =
        Grid::nudged(cx, cx.term(number(cx, x, min)?), cx.term(number(cx, x, max)?))?;
    let zero = (-low * levels_per_unit + 0.5).floor();
    (((cx.term(x).min(high).max(low) - low) * levels_per_unit - zero + 0.5).floor() * step).value()
}

fn fake_quantize_learned(cx: &Context) -> Result<Value> {
    let [x, min, max] = cx.inputs()?.map(|value| cx.term(value));
    let dims = &cx.input_shape(0)?.dims;
    let Grid { low, high, step, levels_per_unit } = Grid::nudged(cx, min, max)?;
    let [low, high, step, levels_per_unit, is_unset] = [low, high, step, levels_per_unit, min.eq(0.0) & max.eq(0.0)]
        .map(|term| term.then(|b, x| broadcast_to(b, x, dims)));
    let zero = (-low * levels_per_unit + 0.5).floor();
    is_unset.select(0.0, ((x.min(high).max(low) - low) * levels_per_unit - zero + 0.5).floor() * step).value()
}

/// The scale is the greatest at which both ends of the range still fit the levels.
fn quantize_and_dequantize(cx: &Context) -> Result<Value> {
    use luffer_hlo::BinaryOp::{Max, Min};
    let (x, shape, bits) = (cx.input(0)?, cx.input_shape(0)?, bit_count(cx)?);
    let (is_narrow, is_given) = (cx.attrs.or("narrow_range", false)?, cx.attrs.or("range_given", false)?);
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
    (if rounds_up { (levels + 0.5).floor() } else { levels.round_even() } * step).value()
}
