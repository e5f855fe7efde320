//! Values that must be known at compile time, since they decide shapes.

use smallvec::SmallVec;

use super::{Scope, Site};
use crate::stablehlo::attribute::{Integers, sizes};
use crate::{Dims, Op, Region, Result, Shape, Size, Sizes, Tensor, Value, ensure, eval, unsupported};

/// Shape arithmetic is small; nothing larger is evaluated while lowering.
const MAX_KNOWN_ELEMENTS: usize = 4096;

impl Scope<'_> {
    /// The value, if it follows from constants by small steps.
    pub(super) fn known(&self, wanted: Value) -> Result<Option<Tensor>> {
        if self.builder.is_bounded()
            && let Some(contents) = self.builder.contents(wanted, true)
        {
            let Some(numbers) = contents.iter().map(Size::as_constant).collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            let shape = self.builder.shape(wanted);
            return Tensor::from_vec(&shape.dims, numbers)?.convert(shape.element).map(Some);
        }
        let (computation, mut known) = (self.builder.so_far(), self.known.borrow_mut());
        let mut pending = vec![wanted];
        while let Some(&value) = pending.last() {
            match computation.definition(value) {
                _ if known.contains_key(&value) => drop(pending.pop()),
                _ if let Some(tensor) = computation.constant(value) => drop(known.insert(value, Some(tensor.clone()))),
                _ if self.builder.has_run_time_size(value) => drop(known.insert(value, None)),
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
    let needs_library = matches!(op, Op::CustomCall(_) | Op::Fft { .. } | Op::Size(_) | Op::Mask { .. });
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
        self.known_integers(value)?.ok_or_else(|| {
            self.b.pin_sources_of(value);
            unsupported!("shapes that depend on data are not supported")
        })
    }

    /// The elements of an operand, if they are integers that depend on run-time sizes.
    pub(super) fn symbolic(&self, value: Value) -> Option<Sizes> {
        let is_possible = self.b.is_bounded() && self.b.element(value).is_integer();
        let contents = is_possible.then(|| self.b.contents(value, true))??;
        (!contents.iter().all(Size::is_constant)).then(|| contents.into())
    }

    /// As [`integers`](Self::integers), for an op that can take run-time sizes among them.
    pub(super) fn size_list(&self, value: Value) -> Result<Sizes> {
        self.symbolic(value).map_or_else(|| Ok(self.integers(value)?.into_iter().map(Size::from).collect()), Ok)
    }

    /// As [`result_shape`](Self::result_shape), likewise.
    pub(super) fn result_sizes(&self, listed: Value) -> Result<Sizes> {
        self.symbolic(listed).map_or_else(|| Ok(crate::size::fixed(&self.result_shape(listed)?.dims)), Ok)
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
