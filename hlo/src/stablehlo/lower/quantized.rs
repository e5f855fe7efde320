//! Arithmetic on uniformly quantized tensors: dequantize, compute, quantize.

use super::Site;
use crate::stablehlo::ir::Id;
use crate::stablehlo::types::Quantization;
use crate::{Builder, ElementType, Result, Tensor, Value, Values, ensure, unsupported};

/// The scales or the zero points, spread over the dimensions of `like`.
fn spread(b: &Builder, parameters: Tensor, element: ElementType, axis: Option<usize>, like: Value) -> Result<Value> {
    let parameters = b.convert(b.constant(parameters)?, element)?;
    match axis {
        Some(axis) => b.broadcast(parameters, &b.dims(like), &[axis]),
        None => b.reshape(parameters, &[]),
    }
}

fn scales(b: &Builder, quantization: &Quantization, like: Value) -> Result<Value> {
    ensure!(
        quantization.expressed.is_float(),
        "expected a floating-point expressed type, found {}",
        quantization.expressed
    );
    spread(b, quantization.scales.clone(), quantization.expressed, quantization.axis, like)
}

fn zero_points(b: &Builder, quantization: &Quantization, element: ElementType, like: Value) -> Result<Value> {
    spread(b, quantization.zero_points.clone(), element, quantization.axis, like)
}

fn dequantize(b: &Builder, stored: Value, quantization: &Quantization) -> Result<Value> {
    // The difference need not fit the storage type.
    let wide = if b.element(stored).bits() < 32 { ElementType::I32 } else { ElementType::I64 };
    let steps = b.sub(b.convert(stored, wide)?, zero_points(b, quantization, wide, stored)?)?;
    b.mul(b.convert(steps, quantization.expressed)?, scales(b, quantization, stored)?)
}

fn quantize(b: &Builder, x: Value, quantization: &Quantization, storage: ElementType) -> Result<Value> {
    let (expressed, (least, greatest)) = (quantization.expressed, quantization.range);
    let steps = b.add(b.div(x, scales(b, quantization, x)?)?, zero_points(b, quantization, expressed, x)?)?;
    b.convert(b.round_even(b.clamp(b.scalar(expressed, least)?, steps, b.scalar(expressed, greatest)?)?)?, storage)
}

impl Site<'_> {
    fn quantization(&self, id: Id) -> Option<&Quantization> {
        self.frame.function.type_of(id).quantization()
    }

    pub(super) fn is_quantized(&self) -> bool {
        let mut ids = self.operation.operands.iter().copied().chain(self.operation.results.clone());
        ids.any(|id| self.quantization(id).is_some())
    }

    /// A reducer gets the stored integers as they are, so they must stand for the same numbers in its results.
    pub(super) fn check_scales_are_kept(&self) -> Result<()> {
        let mut given = self.operation.operands.iter().filter_map(|&id| self.quantization(id));
        let kept = self.operation.results.clone().filter_map(|id| self.quantization(id));
        // Inits or updates follow the inputs, in the same order.
        let mut kept = kept.cycle();
        let is_kept = |given: &Quantization| {
            kept.next().is_some_and(|kept| kept.scales == given.scales && kept.zero_points == given.zero_points)
        };
        if !given.all(is_kept) {
            return Err(unsupported!("a region with other scales or zero points than its inputs is not supported"));
        }
        Ok(())
    }

    pub(super) fn quantized(&self, name: &str) -> Result<Values> {
        let operands =
            self.operands.iter().zip(&self.operation.operands).map(|(&x, &id)| {
                self.quantization(id).map_or(Ok(x), |quantization| dequantize(self.b, x, quantization))
            });
        let results = Site { operands: &operands.collect::<Result<Values>>()?, ..*self }.arithmetic(name)?;
        let quantized =
            results.into_iter().zip(self.operation.results.clone()).map(|(x, id)| match self.quantization(id) {
                Some(quantization) => {
                    quantize(self.b, x, quantization, self.frame.function.type_of(id).tensor()?.element)
                }
                None => Ok(x),
            });
        quantized.collect()
    }
}
