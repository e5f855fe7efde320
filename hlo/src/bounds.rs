//! Bounds checks on indices, which gathers and scatters would otherwise clamp or skip.
//!
//! A check is a few comparisons and a `case`. Only when it fails does it call the library, which words the error.

use crate::{BinaryOp, Builder, CustomCall, Dims, ElementType, Error, Op, Result, Tensor, Value, ensure, invalid};

/// The custom call that always fails. Its configuration is the place to blame; its operands are those of [`Bounds`].
const TARGET: &str = "luffer_index_out_of_range";

/// The indices that are valid: a range for all, or one for each position along the last axis.
pub struct Bounds {
    least: Vec<i64>,
    sizes: Vec<i64>,
}

impl Bounds {
    /// From 0 to before each size.
    pub fn new(sizes: &[usize]) -> Self {
        Self { least: vec![0; sizes.len()], sizes: sizes.iter().map(|&size| size as i64).collect() }
    }

    /// With negative indices too, which count from the end.
    pub fn wrapping(sizes: &[usize]) -> Self {
        Self { least: sizes.iter().map(|&size| -(size as i64)).collect(), ..Self::new(sizes) }
    }

    /// Checks indices that are known.
    pub fn check(&self, indices: &Tensor) -> Result<()> {
        for (index, (&least, &size)) in indices.to_i64s().iter().zip(self.least.iter().zip(&self.sizes).cycle()) {
            ensure!((least..size).contains(index), "index {index} is out of range for a dimension of {size}");
        }
        Ok(())
    }

    /// Adds instructions that end the run with an error at `place` if an index is out of range.
    pub fn check_when_run(&self, b: &Builder, indices: Value, place: &str) -> Result<()> {
        let indices = b.convert(indices, ElementType::I64)?;
        let (dims, axes): (_, Dims) = (b.dims(indices), (0..b.rank(indices)).collect());
        let spread = |bounds: &[i64]| match bounds {
            &[bound] => b.full_like(indices, bound),
            _ => b.broadcast(b.constant(Tensor::vector(bounds.to_vec()))?, &dims, &[dims.len().saturating_sub(1)]),
        };
        let is_outside = b.or(b.lt(indices, spread(&self.least)?)?, b.ge(indices, spread(&self.sizes)?)?)?;
        let fails = b.reduce(BinaryOp::Or, is_outside, b.scalar(ElementType::Bool, 0)?, &axes)?;
        let pass = Builder::region([b.shape(indices)], |_, _| Ok([]))?;
        let fail = Builder::region([b.shape(indices)], |b, indices| {
            let [least, sizes] = [&self.least, &self.sizes].map(|bounds| b.constant(Tensor::vector(bounds.clone())));
            let call = CustomCall { target: TARGET.into(), config: place.into(), results: vec![], has_effects: true };
            b.push(Op::CustomCall(call.into()), &[indices[0], least?, sizes?])
        })?;
        b.case(b.convert(fails, ElementType::I32)?, vec![pass, fail], &[indices]).map(drop)
    }
}

/// The error that a call stands for, if it is that of a failed check.
pub fn failure(call: &CustomCall, operands: &[Tensor]) -> Option<Error> {
    if call.target != TARGET {
        return None;
    }
    let error = match operands {
        [indices, least, sizes] => Bounds { least: least.to_i64s(), sizes: sizes.to_i64s() }.check(indices).err(),
        _ => None,
    };
    Some(error.unwrap_or_else(|| invalid!("an index is out of range")).at(String::from_utf8_lossy(&call.config)))
}
