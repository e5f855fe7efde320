//! Elementwise ops, activations and reductions.

use luffer_hlo::ElementType::{F32, I16, I32};
use luffer_hlo::{BinaryOp, Dims, Result, Size, Tensor, UnaryOp, Value, ensure};

use super::codes::{Activation, uniform};
use super::fixed_point::{Multiplier, rescale, rescale_whole};
use super::{Site, op};
use crate::OpDefinition;
use crate::helpers::*;

pub fn ops() -> Vec<OpDefinition> {
    let clamping = |name, low, high| op(name, move |s| clamp_to(s, Activation::Clamp(low, high)));
    let of_reals = |name, function: fn(&Site, Value) -> Result<Value>| {
        op(name, move |s| s.store(function(s, s.real(0)?)?, Activation::None))
    };
    vec![
        op("ADD", |s| add(s, BinaryOp::Add)),
        op("SUB", |s| add(s, BinaryOp::Sub)),
        op("MUL", multiply),
        op("DIV", |s| on_reals(s, BinaryOp::Div)),
        op("SQUARED_DIFFERENCE", squared_difference),
        clamping("RELU", 0.0, f32::INFINITY),
        clamping("RELU6", 0.0, 6.0),
        clamping("RELU_N1_TO_1", -1.0, 1.0),
        clamping("RELU_0_TO_1", 0.0, 1.0),
        op("LEAKY_RELU", leaky),
        op("PRELU", parametric),
        op("HARD_SWISH", hard_swish),
        of_reals("GELU", |s, x| gelu(s, x, s.options.flag(0)?)),
        of_reals("SOFTMAX", |s, x| softmax(s, times(s, x, s.options.get::<f32>(0)?)?, &[axis(-1, s.rank(x))?])),
        of_reals("L2_NORMALIZATION", normalize),
        op("MEAN", |s| add_up(s, true)).constants(&[1]),
        op("SUM", |s| add_up(s, false)).constants(&[1]),
        op("CONCATENATION", concatenate),
    ]
}

fn on_reals(s: &Site, op: BinaryOp) -> Result<Value> {
    s.store(binary(s, op, s.real(0)?, s.real(1)?)?, s.activation(0)?)
}

/// Both inputs in steps of one size, with `shift` bits to spare, and that size.
fn aligned(s: &Site, shift: i64) -> Result<([Value; 2], f64)> {
    let common = 2.0 * f64::from(s.scale(0)?.max(s.scale(1)?));
    let [x, y] = [0, 1].map(|slot| {
        rescale_whole(s, (s.term(s.centred(slot, I32)?) << shift).value()?, f64::from(s.scale(slot)?) / common)
    });
    Ok(([x?, y?], common / f64::from(1 << shift)))
}

fn add(s: &Site, op: BinaryOp) -> Result<Value> {
    if !s.is_quantized(0) {
        return on_reals(s, op);
    }
    let ([x, y], step) = aligned(s, if s.output()?.element == Some(I16) { 15 } else { 20 })?;
    s.requantize(binary(s, op, x, y)?, &[step / f64::from(s.output_scale()?)], s.activation(0)?)
}

fn multiply(s: &Site) -> Result<Value> {
    if !s.is_quantized(0) {
        return on_reals(s, BinaryOp::Mul);
    }
    let products = binary(s, BinaryOp::Mul, s.centred(0, I32)?, s.centred(1, I32)?)?;
    s.requantize(
        products,
        &[f64::from(s.scale(0)?) * f64::from(s.scale(1)?) / f64::from(s.output_scale()?)],
        s.activation(0)?,
    )
}

fn squared_difference(s: &Site) -> Result<Value> {
    let square = |x, y| binary(s, BinaryOp::Sub, x, y).and_then(|difference| s.mul(difference, difference));
    if !s.is_quantized(0) || s.output()?.element == Some(I16) {
        return s.store(square(s.real(0)?, s.real(1)?)?, Activation::None);
    }
    let ([x, y], step) = aligned(s, 7)?;
    s.requantize(square(x, y)?, &[step * step / f64::from(s.output_scale()?)], Activation::None)
}

fn clamp_to(s: &Site, activation: Activation) -> Result<Value> {
    match s.is_quantized(0) {
        true => s.requantize(s.centred(0, I32)?, &[(s.scale(0)? / s.output_scale()?).into()], activation),
        false => activation.apply(s, s.input(0)?),
    }
}

/// The output for the input where that is positive, and elsewhere for sums whose steps are `ratio` of the output's.
fn by_sign(s: &Site, x: Value, sums: Value, ratio: f32) -> Result<Value> {
    let positive = rescale_whole(s, x, (s.scale(0)? / s.output_scale()?).into())?;
    let negative = times(s, rescale_whole(s, sums, ratio.abs().into())?, ratio.signum())?;
    s.store_steps(select(s, is_negative(s, x)?, negative, positive)?, Activation::None)
}

fn leaky(s: &Site) -> Result<Value> {
    let slope = s.options.get::<f32>(0)?;
    if !s.is_quantized(0) {
        return leaky_relu(s, s.input(0)?, slope);
    }
    let x = s.centred(0, I32)?;
    by_sign(s, x, x, s.scale(0)? * slope / s.output_scale()?)
}

fn parametric(s: &Site) -> Result<Value> {
    if !s.is_quantized(0) {
        let x = s.input(0)?;
        return select(s, is_negative(s, x)?, binary(s, BinaryOp::Mul, x, s.real(1)?)?, x);
    }
    let x = s.centred(0, I32)?;
    by_sign(s, x, binary(s, BinaryOp::Mul, x, s.centred(1, I32)?)?, s.scale(0)? * s.scale(1)? / s.output_scale()?)
}

/// For bytes it is a table, of what the kernel computes in 16 bits.
fn hard_swish(s: &Site) -> Result<Value> {
    let element = s.spec(0)?.numbers()?;
    if !s.is_quantized(0) || element.bits() != 8 {
        let x = s.term(s.real(0)?);
        return s.store((x * (x + 3.0).max(0.0).min(6.0) / 6.0).value()?, Activation::None);
    }
    let (scale, zero) = uniform(s.spec(0)?)?;
    let [to_output, to_gate] =
        [s.output_scale()?, 3.0 / 32768.0].map(|step| Multiplier::new((scale / 128.0 / step).into()));
    let to_output = to_output?;
    let to_gate = to_gate?;
    let least = if element.is_signed() { -128 } else { 0 };
    ensure!(to_output.exponent <= 0, "its output's scale is below 1/128 of its input's");
    let product = |x: i64, by: Multiplier| (x * by.short_mantissa() + (1 << 14)) >> 15;
    let shifted = |x: i64, by: i32| match by {
        0.. => (x << by).clamp(-32768, 32767),
        _ => x.signum() * ((x.abs() + (1 << (-by - 1))) >> -by),
    };
    let steps = (least..least + 256).map(|code| {
        let x = (code - zero).clamp(-255, 255) * 128;
        let last = to_gate.exponent.min(1);
        let gate = (shifted(product(shifted(x, to_gate.exponent - last), to_gate), last) + 32768) >> 1;
        shifted(gate * product(x, to_output) / 32768, to_output.exponent) as i32
    });
    let table = s.store_steps(s.constant(Tensor::vector(steps.collect()))?, Activation::None)?;
    take(s, table, plus(s, s.convert(s.input(0)?, I32)?, -least as f64)?, 0, 0)
}

fn normalize(s: &Site, x: Value) -> Result<Value> {
    let last = [axis(-1, s.rank(x))?];
    let norms = s.term(sum(s, s.mul(x, x)?, &last)?).sqrt().max(1e-6).value()?;
    s.div(x, spread(s, norms, x, &last)?)
}

fn add_up(s: &Site, averages: bool) -> Result<Value> {
    let x = s.input(0)?;
    let mut axes = s.cx.ints(1)?.into_iter().map(|given| axis(given, s.rank(x))).collect::<Result<Dims>>()?;
    axes.sort_unstable();
    axes.dedup();
    let result = match (s.is_quantized(0), averages) {
        (true, _) => add_up_codes(s, &axes, averages)?,
        (false, true) => mean(s, x, &axes)?,
        (false, false) => sum(s, x, &axes)?,
    };
    if s.options.flag(0)? { keep_dims(s, result, x, &axes) } else { Ok(result) }
}

fn add_up_codes(s: &Site, axes: &[usize], averages: bool) -> Result<Value> {
    let x = s.centred(0, I32)?;
    let mut multiplier = Multiplier::new(f64::from(s.scale(0)?) / f64::from(s.output_scale()?))?;
    if averages {
        // The division joins the multiplier.
        let count = pinned(s, &axes.iter().map(|&axis| s.sizes(x)[axis].clone()).product::<Size>()).max(1);
        let shift = (count.ilog2() as i32).min(32).min(31 + multiplier.exponent);
        multiplier = Multiplier {
            mantissa: (multiplier.mantissa << shift) / count as i64,
            exponent: multiplier.exponent - shift,
        };
    }
    s.store_steps(rescale(s, sum(s, x, axes)?, &[multiplier], 31)?, Activation::None)
}

fn concatenate(s: &Site) -> Result<Value> {
    let output = s.output()?;
    let part = |slot: usize| match (&s.spec(slot)?.quantization, &output.quantization) {
        (Some(own), Some(other)) if own != other => {
            let (scale, zero) = uniform(s.spec(slot)?)?;
            let codes = s.term(s.input(slot)?).convert(F32);
            let ratio = scale * s.output_scale()?.recip();
            let steps = (codes * f64::from(ratio) + f64::from(-zero as f32 * ratio)).unary(UnaryOp::RoundAway);
            s.store_steps(steps.value()?, Activation::None)
        }
        _ => s.input(slot),
    };
    let parts = (0..s.operator.inputs.len()).map(part).collect::<Result<Vec<_>>>()?;
    let joined = s.concatenate(&parts, axis(s.options.int(0)?, s.rank(s.input(0)?))?)?;
    if output.quantization.is_some() {
        s.store_codes(joined, s.activation(1)?)
    } else {
        s.activation(1)?.apply(s, joined)
    }
}
