//! The lowering of tests: their inputs become parameters, and what their checks read becomes results.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{Context, Scope, Site, size};
use crate::stablehlo::Module;
use crate::stablehlo::attribute::Dense;
use crate::stablehlo::check::{Check, Comparison, Expected, Test};
use crate::stablehlo::ir::Function;
use crate::{Builder, Op, Result, Tensor, Value, Values, ensure, invalid, unsupported};

/// Lowers a function without arguments to a computation whose results are what its checks look at.
pub(in crate::stablehlo) fn test(module: &Module, function: &Function) -> Result<Test> {
    size::check(module, function)?;
    let context = Context { owner_of_scalars: calls_for_data(function).then_some(function), ..Context::new(module)? };
    let (b, _) = Builder::new([])?;
    let scope = Scope { record: Some(RefCell::default()), ..Scope::new(&context, &b) };
    scope.inline(function, &[], None)?;
    let Record { inputs, checks, results } = scope.record.unwrap_or_default().into_inner();
    let (computation, inputs) = b.finish(results)?.lift(|value| inputs.get(&value))?;
    Ok(Test { computation, inputs, checks })
}

/// Whether `function` takes its data from functions without arguments.
fn calls_for_data(function: &Function) -> bool {
    function.body.operations.iter().any(|operation| &*operation.name == "call" && operation.operands.is_empty())
}

/// What the lowering of a test collects.
#[derive(Default)]
pub(super) struct Record {
    inputs: FxHashMap<Value, Tensor>,
    checks: Vec<Check>,
    /// The values that the checks read.
    results: Vec<Value>,
}

impl Site<'_> {
    /// The value of a constant, if it stands for an input of a test.
    pub(super) fn test_input(&self, dense: &Dense) -> Result<Option<Value>> {
        let Some(record) = self.scope.record.as_ref().filter(|_| self.stands_for_input(dense)) else {
            return Ok(None);
        };
        // The barrier keeps regions from taking copies, and later gives way to a parameter.
        let input = self.b.apply(Op::Barrier, &[self.b.constant(dense.data.clone())?])?;
        record.borrow_mut().inputs.insert(input, dense.data.clone());
        if dense.data.shape() == &dense.shape {
            return Ok(Some(input));
        }
        self.b.apply(Op::Barrier, &[self.b.broadcast(input, &dense.shape.dims, &[])?]).map(Some)
    }

    /// A test's inputs are the constants of functions without arguments. If the test calls such functions, its own
    /// scalars are part of the program.
    fn stands_for_input(&self, dense: &Dense) -> bool {
        let function = self.frame.function;
        let owns_scalars = self.scope.context.owner_of_scalars.is_some_and(|owner| std::ptr::eq(owner, function));
        function.body.arguments.is_empty() && !(owns_scalars && dense.data.dims().is_empty())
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
