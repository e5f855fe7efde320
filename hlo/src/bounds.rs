//! Bounds checks on indices, which gathers and scatters would otherwise clamp or skip.
//!
//! A check is a few comparisons and a `case`. Only when it fails does it call the library, which words the error.

use crate::{
    BinaryOp, Builder, CustomCall, Dims, ElementType, Error, Op, Result, Size, Tensor, Value, ensure, invalid,
};

/// The custom call that always fails. Its configuration is the place to blame; its operands are those of [`Bounds`].
pub(crate) const TARGET: &str = "luffer_index_out_of_range";

/// The indices that are valid: a range for all, or one for each position along the last axis.
pub struct Bounds {
    least: Vec<Size>,
    sizes: Vec<Size>,
}

impl Bounds {
    /// From 0 to before each size.
    pub fn new(sizes: &[impl Clone + Into<Size>]) -> Self {
        Self { least: vec![Size::ZERO; sizes.len()], sizes: sizes.iter().cloned().map(Into::into).collect() }
    }

    /// With negative indices too, which count from the end.
    pub fn wrapping(sizes: &[impl Clone + Into<Size>]) -> Self {
        let Self { sizes, .. } = Self::new(sizes);
        Self { least: sizes.iter().map(|size| -size).collect(), sizes }
    }

    /// Checks indices that are known.
    pub fn check(&self, b: &Builder, indices: &Tensor) -> Result<()> {
        for (&index, (least, size)) in indices.to_i64s().iter().zip(self.least.iter().zip(&self.sizes).cycle()) {
            let is_valid = b.require_at_least(index, least) && b.require_at_least(size - 1, index);
            ensure!(is_valid, "index {index} is out of range for a dimension of {size}");
        }
        Ok(())
    }

    /// Adds instructions that end the run with an error at `place` if an index is out of range.
    pub fn check_when_run(&self, b: &Builder, indices: Value, place: &str) -> Result<()> {
        let indices = b.convert(indices, ElementType::I64)?;
        let vector = |b: &Builder, bounds: &[Size]| b.tensor_of_sizes(ElementType::I64, &[bounds.len()], bounds);
        let spread = |bounds: &[Size]| match bounds {
            [bound] => b.size(bound),
            _ => b.broadcast_like(vector(b, bounds)?, indices, &[b.rank(indices).saturating_sub(1)]),
        };
        let is_outside = b.or(b.lt(indices, spread(&self.least)?)?, b.ge(indices, spread(&self.sizes)?)?)?;
        let axes: Dims = (0..b.rank(indices)).collect();
        let fails = b.reduce(BinaryOp::Or, is_outside, b.scalar(ElementType::Bool, 0)?, &axes)?;
        // The library takes fixed shapes. What lies beyond a run-time size comes to it as zeros.
        let indices = b.padded_to_capacity(indices, axes)?;
        let pass = b.region_like(&[indices], |_, _| Ok([]))?;
        let fail = b.region_like(&[indices], |b, indices| {
            let call = CustomCall { target: TARGET.into(), config: place.into(), results: vec![], has_effects: true };
            b.push(Op::CustomCall(call.into()), &[indices[0], vector(b, &self.least)?, vector(b, &self.sizes)?])
        })?;
        b.case(b.convert(fails, ElementType::I32)?, vec![pass, fail], &[indices]).map(drop)
    }
}

/// The error that a call stands for, if it is that of a failed check.
pub fn failure(call: &CustomCall, operands: &[Tensor]) -> Option<Error> {
    if call.target != TARGET {
        return None;
    }
    let constants = |tensor: &Tensor| tensor.to_i64s().into_iter().map(Size::from).collect();
    let error = match (operands, Builder::new([])) {
        ([indices, least, sizes], Ok((b, _))) => {
            Bounds { least: constants(least), sizes: constants(sizes) }.check(&b, indices).err()
        }
        _ => None,
    };
    Some(error.unwrap_or_else(|| invalid!("an index is out of range")).at(String::from_utf8_lossy(&call.config)))
}
