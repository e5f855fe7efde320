//! Values that must be known at compile time, since they decide shapes.

use smallvec::SmallVec;

use super::{Scope, Site};
use crate::stablehlo::attribute::{Integers, sizes};
use crate::{Dims, Op, Region, Result, Shape, Tensor, Value, ensure, eval, unsupported};

/// Shape arithmetic is small; nothing larger is evaluated while lowering.
const MAX_KNOWN_ELEMENTS: usize = 4096;

impl Scope<'_> {
    /// The value, if it follows from constants by small steps.
    pub(super) fn known(&self, wanted: Value) -> Result<Option<Tensor>> {
        let (computation, mut known) = (self.builder.so_far(), self.known.borrow_mut());
        let mut pending = vec![wanted];
        while let Some(&value) = pending.last() {
            match computation.definition(value) {
                _ if known.contains_key(&value) => drop(pending.pop()),
                _ if let Some(tensor) = computation.constant(value) => drop(known.insert(value, Some(tensor.clone()))),
                Some(step) if is_cheap(&step.op) && computation.shape(value).count() <= MAX_KNOWN_ELEMENTS => {
                    let before = pending.len();
                    pending.extend(step.operands.iter().filter(|operand| !known.contains_key(operand)));
                    if pending.len() == before {
                        let operands: Option<Vec<_>> =
                            step.operands.iter().map(|operand| known[operand].clone()).collect();
                        let apply =
                            |operands| eval::apply(&step.op, operands, computation.shapes_made_by(step), &eval::Plain);
                        let results = operands.map(apply).transpose()?;
                        for (position, &result) in step.results.iter().enumerate() {
                            known.insert(result, results.as_ref().map(|results| results[position].clone()));
                        }
                    }
                }
                _ => drop(known.insert(value, None)),
            }
        }
        Ok(known[&wanted].clone())
    }
}

/// Whether small operands and results mean little work.
fn is_cheap(op: &Op) -> bool {
    let is_unbounded = matches!(op, Op::ReduceWindow { .. } | Op::SelectAndScatter { .. } | Op::Convolution(_));
    let needs_library = matches!(op, Op::CustomCall(_) | Op::Fft { .. });
    let is_plain = |region: &&Region| region.instructions().iter().all(|step| step.op.is_elementwise());
    !is_unbounded && !needs_library && !matches!(op, Op::While { .. }) && op.regions().iter().all(is_plain)
}

impl Site<'_> {
    pub(super) fn known_integers(&self, value: Value) -> Result<Option<Integers>> {
        let shape = self.b.shape(value);
        ensure!(shape.element.integer_range().is_some(), "expected integers, found {shape}");
        Ok(self.scope.known(value)?.map(|tensor| SmallVec::from_slice(&tensor.to_i64s())))
    }

    /// An operand that decides a shape.
    pub(super) fn integers(&self, value: Value) -> Result<Integers> {
        self.known_integers(value)?.ok_or_else(|| unsupported!("shapes that depend on data are not supported"))
    }

    pub(super) fn sizes(&self, value: Value) -> Result<Dims> {
        sizes("sizes", &self.integers(value)?)
    }

    /// The result's shape, from an operand that lists its sizes or else from its type.
    pub(super) fn result_shape(&self, listed: Value) -> Result<Shape> {
        let declared = self.result_type(0)?;
        match declared.shape() {
            Some(shape) if self.known_integers(listed)?.is_none() => Ok(shape),
            _ => Ok(Shape { element: declared.element, dims: self.sizes(listed)? }),
        }
    }
}
