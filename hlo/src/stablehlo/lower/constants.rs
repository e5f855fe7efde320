//! Constants, values that must be known at compile time, and the checks of tests.

use smallvec::SmallVec;

use super::{Record, Scope, Site};
use crate::stablehlo::attribute::{Dense, Integers, sizes};
use crate::stablehlo::check::{Check, Comparison, Expected};
use crate::{Dims, Op, Region, Result, Shape, Tensor, Value, Values, ensure, eval, invalid, unsupported};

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
    fn dense(&self, dense: &Dense) -> Result<Value> {
        let data = self.b.constant(dense.data.clone())?;
        if dense.data.dims().is_empty() { self.b.broadcast(data, &dense.shape.dims, &[]) } else { Ok(data) }
    }

    pub(super) fn constant(&self) -> Result<Value> {
        let dense = self.attributes.dense("value")?;
        let Some(record) = self.scope.record.as_ref().filter(|_| self.stands_for_input(dense)) else {
            return self.dense(dense);
        };
        // The barrier keeps regions from taking copies, and later gives way to a parameter.
        let input = self.b.apply(Op::Barrier, &[self.b.constant(dense.data.clone())?])?;
        record.borrow_mut().inputs.insert(input, dense.data.clone());
        if dense.data.shape() == &dense.shape {
            return Ok(input);
        }
        self.b.apply(Op::Barrier, &[self.b.broadcast(input, &dense.shape.dims, &[])?])
    }

    /// A test's inputs are the constants of functions without arguments. If the test calls such functions, its own
    /// scalars are part of the program.
    fn stands_for_input(&self, dense: &Dense) -> bool {
        let function = self.frame.function;
        let owns_scalars = self.scope.context.owner_of_scalars.is_some_and(|owner| std::ptr::eq(owner, function));
        function.body.arguments.is_empty() && !(owns_scalars && dense.data.dims().is_empty())
    }

    pub(super) fn iota(&self, shape: Shape) -> Result<Value> {
        self.b.iota(shape.with_element(self.result_element()?), self.attributes.size("iota_dimension", None)?)
    }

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

    pub(super) fn check(&self, comparison: Comparison) -> Result<Values> {
        let Some(record) = &self.scope.record else {
            return Err(unsupported!("checks run only in tests, and outside regions"));
        };
        let (actual, expected) = match *self.operands {
            [actual, expected] => (actual, expected),
            [actual] => (actual, self.dense(self.attributes.dense("value")?)?),
            _ => return Err(invalid!("expected 1 or 2 operands, found {}", self.operands.len())),
        };
        let (shape, found) = (self.b.shape(expected), self.b.shape(actual));
        ensure!(shape == found, "expected {shape}, found {found}");

        // Expected values stay with the host where they can, out of reach of the code under test.
        let (computation, Record { inputs, checks, results }) = (self.b.so_far(), &mut *record.borrow_mut());
        let position = results.len();
        results.push(actual);
        let expected = match inputs.get(&expected).or(computation.constant(expected)) {
            Some(tensor) => Expected::Constant(tensor.clone()),
            None => {
                results.push(expected);
                Expected::NextResult
            }
        };
        checks.push(Check { comparison, position, expected, source: self.operation.source.clone() });
        Ok(Values::new())
    }
}
