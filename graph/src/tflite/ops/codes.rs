//! Between real numbers and the codes of quantized tensors.

use luffer_hlo::ElementType::{self, F32, F64, I8, I32};
use luffer_hlo::{BinaryOp, Builder, Error, Result, Tensor, Term, UnaryOp, Value, ensure, invalid, unsupported};

use super::fixed_point::{Multiplier, rescale};
use super::{Site, op};
use crate::OpDefinition;
use crate::helpers::*;
use crate::tflite::schema::{Quantization, Spec};

pub fn ops() -> Vec<OpDefinition> {
    let quantize = |s: &Site| match s.is_quantized(0) {
        true => {
            s.requantize(s.centred(0, I32)?, &[f64::from(s.scale(0)?) / f64::from(s.output_scale()?)], Activation::None)
        }
        false => s.store(s.input(0)?, Activation::None),
    };
    vec![op("DEQUANTIZE", |s| s.convert(s.real(0)?, F32)), op("QUANTIZE", quantize)]
}

#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    None,
    Clamp(f32, f32),
    Tanh,
}

impl Activation {
    pub fn apply(self, b: &Builder, x: Value) -> Result<Value> {
        match self {
            Self::None => Ok(x),
            Self::Clamp(0.0, f32::INFINITY) => relu(b, x),
            Self::Clamp(low, high) => clamp(b, x, low, high),
            Self::Tanh => b.tanh(x),
        }
    }
}

impl Quantization {
    /// Its scales or its zero points, for each element of `like`.
    fn spread(&self, b: &Builder, numbers: Tensor, like: Value) -> Result<Value> {
        if numbers.is_splat() {
            return b.broadcast_like(b.constant(slices(&numbers, 0, &[0])?.reshape(&[])?)?, like, &[]);
        }
        // Converters give a bias the axis of its filter.
        along(b, b.constant(numbers)?, like, if b.rank(like) == 1 { 0 } else { self.axis })
    }

    /// The codes less their zero points.
    pub fn centred(&self, b: &Builder, codes: Value, element: ElementType) -> Result<Value> {
        let wide = b.convert(codes, element)?;
        if self.zeros.iter().all(|&zero| zero == 0) {
            return Ok(wide);
        }
        b.sub(wide, self.spread(b, Tensor::vector(self.zeros.clone()).convert(element)?, codes)?)
    }

    pub fn real(&self, b: &Builder, codes: Value) -> Result<Value> {
        b.mul(self.centred(b, codes, F32)?, self.spread(b, Tensor::vector(self.scales.clone()), codes)?)
    }
}

fn quantization(spec: &Spec) -> Result<&Quantization> {
    spec.quantization.as_ref().ok_or_else(|| invalid!("expected tensor '{}' to be quantized", spec.name))
}

/// The scale and the zero point of a tensor that has only one.
pub fn uniform(spec: &Spec) -> Result<(f32, i64)> {
    let Quantization { scales, zeros, .. } = quantization(spec)?;
    ensure!(scales.len() == 1, "expected one scale for tensor '{}', found {}", spec.name, scales.len());
    Ok((scales[0], zeros[0]))
}

impl Site<'_> {
    pub fn activation(&self, field: usize) -> Result<Activation> {
        Ok(match self.options.get::<u8>(field)? {
            0 => Activation::None,
            1 => Activation::Clamp(0.0, f32::INFINITY),
            2 => Activation::Clamp(-1.0, 1.0),
            3 => Activation::Clamp(0.0, 6.0),
            4 => Activation::Tanh,
            code => return Err(unsupported!("the fused activation {code} is not supported")),
        })
    }

    pub fn is_quantized(&self, slot: usize) -> bool {
        self.spec(slot).is_ok_and(|spec| spec.quantization.is_some())
    }

    pub fn scale(&self, slot: usize) -> Result<f32> {
        Ok(uniform(self.spec(slot)?)?.0)
    }

    pub fn scales(&self, slot: usize) -> Result<&[f32]> {
        Ok(&quantization(self.spec(slot)?)?.scales)
    }

    pub fn output_scale(&self) -> Result<f32> {
        Ok(uniform(self.output()?)?.0)
    }

    pub fn centred(&self, slot: usize, element: ElementType) -> Result<Value> {
        quantization(self.spec(slot)?)?.centred(self, self.input(slot)?, element)
    }

    /// An input as the numbers that it stands for.
    pub fn real(&self, slot: usize) -> Result<Value> {
        let x = self.input(slot)?;
        self.spec(slot)?.quantization.as_ref().map_or(Ok(x), |quantization| quantization.real(self, x))
    }

    pub fn optional_real(&self, slot: usize) -> Result<Option<Value>> {
        self.has(slot).then(|| self.real(slot)).transpose()
    }

    /// The output that stands for some numbers.
    pub fn store(&self, x: Value, activation: Activation) -> Result<Value> {
        let Some(quantization) = &self.output()?.quantization else { return activation.apply(self, x) };
        let x = activation.apply(self, x)?;
        let element = self.output()?.numbers()?;
        let steps = self.unary(
            UnaryOp::RoundAway,
            self.div(x, quantization.spread(self, Tensor::vector(quantization.scales.clone()), x)?)?,
        )?;
        let zeros = quantization.spread(self, Tensor::vector(quantization.zeros.clone()).convert(F32)?, x)?;
        self.convert(self.add(steps, zeros)?, element)
    }

    /// The output for some whole numbers of its steps.
    pub fn store_steps(&self, steps: Value, activation: Activation) -> Result<Value> {
        self.store_codes(plus(self, steps, uniform(self.output()?)?.1 as f64)?, activation)
    }

    pub fn store_codes(&self, codes: Value, activation: Activation) -> Result<Value> {
        let (scale, zero) = uniform(self.output()?)?;
        let element = self.output()?.numbers()?;
        let (least, greatest) =
            element.integer_range().map_or((0.0, 0.0), |(least, greatest)| (least as f64, greatest as f64));
        let code = |real: f32| (f64::from((real / scale).round()) + zero as f64).clamp(least, greatest);
        let (low, high) = match activation {
            Activation::None => (least, greatest),
            Activation::Clamp(low, high) => (code(low), code(high)),
            Activation::Tanh => return Err(unsupported!("a fused tanh of a quantized output is not supported")),
        };
        self.convert(clamp(self, codes, low, high)?, element)
    }

    /// The output for integer sums, whose steps are `ratios` of its own: one, or one for each channel.
    pub fn requantize(&self, sums: Value, ratios: &[f64], activation: Activation) -> Result<Value> {
        let multipliers = ratios.iter().map(|&ratio| Multiplier::new(ratio)).collect::<Result<Vec<_>>>()?;
        self.store_steps(rescale(self, sums, &multipliers, self.output()?.numbers()?.bits() as i32)?, activation)
    }
}

/// What a *hybrid* op, one with floats as inputs and codes as weights, takes `x` for: each part that `axes` span is
/// rounded to bytes that just cover its range.
pub fn quantized_by_range(b: &Builder, x: Value, axes: &[usize], is_asymmetric: bool) -> Result<Value> {
    let extreme = |op| Ok::<_, Error>(b.term(reduce(b, op, x, axes)?).binary(op, 0.0));
    let (least, greatest) = (extreme(BinaryOp::Min)?, extreme(BinaryOp::Max)?);
    let each = |part: Term| Ok::<_, Error>(b.term(spread(b, part.value()?, x, axes)?));
    if !is_asymmetric {
        let range = greatest.max(-least);
        let range = range.eq(0.0).select(127.0, range);
        let codes = (b.term(x) * each(127.0 / range)?).unary(UnaryOp::RoundAway).max(-127.0).convert(I8);
        return (codes.convert(F32) * each(range / 127.0)?).value();
    }
    let scale = (greatest.convert(F64) - least.convert(F64)) / 255.0;
    let scale = scale.eq(0.0).select(1.0, scale);
    let zero = (-128.0 - least.convert(F64) / scale).unary(UnaryOp::RoundAway).convert(I8).convert(F32);
    let codes = (b.term(x) * each(1.0 / scale.convert(F32))? + each(zero)?).unary(UnaryOp::RoundAway).convert(I8);
    ((codes.convert(F32) - each(zero)?) * each(scale.convert(F32))?).value()
}
