//! Building computations. Every instruction passes shape inference, so a finished computation is well typed.

mod ops;
mod regions;
mod term;

use std::cell::{Ref, RefCell};
use std::sync::Arc;

use smallvec::SmallVec;
pub use term::{Operand, Term};

use crate::error::check_limit;
use crate::infer::Shapes;
use crate::{Computation, Dims, ElementType, Error, Instruction, Op, Region, Result, Shape, Source};
use crate::{Value, Values, ensure, infer};

/// Methods take `&self`, so calls nest: `b.add(x, b.mul(y, z)?)`.
pub struct Builder {
    computation: RefCell<Computation>,
    source: RefCell<Source>,
    /// The errors that terms carry.
    failures: RefCell<Vec<Error>>,
}

impl Builder {
    /// Starts a computation, and gives its parameters.
    pub fn new(parameters: impl IntoIterator<Item = Shape>) -> Result<(Self, Vec<Value>)> {
        let shapes: Vec<Shape> = parameters.into_iter().collect();
        shapes.iter().try_for_each(Shape::check_limits)?;
        let computation = Computation { parameter_count: shapes.len(), shapes, ..Computation::default() };
        let parameters = computation.parameters().collect();
        Ok((
            Self { computation: RefCell::new(computation), source: RefCell::default(), failures: RefCell::default() },
            parameters,
        ))
    }

    /// Builds a whole computation, whose results are what `body` returns.
    pub fn region<R: IntoIterator<Item = Value>>(
        parameters: impl IntoIterator<Item = Shape>,
        body: impl FnOnce(&Builder, &[Value]) -> Result<R>,
    ) -> Result<Region> {
        let (builder, parameters) = Self::new(parameters)?;
        let results = body(&builder, &parameters)?;
        builder.finish(results).map(Arc::new)
    }

    /// The computation that gives `results`.
    pub fn finish(self, results: impl IntoIterator<Item = Value>) -> Result<Computation> {
        let mut computation = self.computation.into_inner();
        computation.results = results.into_iter().collect();
        check_defined(&computation, &computation.results)?;
        Ok(computation)
    }

    /// Names the origin of the instructions that follow.
    #[doc(hidden)]
    pub fn set_source(&self, source: Source) {
        self.source.replace(source);
    }

    /// What has been built so far. Drop it before adding more.
    #[doc(hidden)]
    pub fn so_far(&self) -> Ref<'_, Computation> {
        self.computation.borrow()
    }

    /// The shape of a value of this builder.
    pub fn shape(&self, value: Value) -> Shape {
        self.so_far().shape(value).clone()
    }

    /// The sizes of a value of this builder.
    pub fn dims(&self, value: Value) -> Dims {
        self.so_far().shape(value).dims.clone()
    }

    /// The rank of a value of this builder.
    pub fn rank(&self, value: Value) -> usize {
        self.so_far().shape(value).rank()
    }

    /// The element type of a value of this builder.
    pub fn element(&self, value: Value) -> ElementType {
        self.so_far().shape(value).element
    }

    /// Adds an instruction, and gives its results.
    #[doc(hidden)]
    pub fn push(&self, op: Op, operands: &[Value]) -> Result<Values> {
        let computation = &mut *self.computation.borrow_mut();
        let shapes = computation.infer(&op, operands)?;
        computation.append(op, operands, shapes, self.source.borrow().clone())
    }

    /// Adds an instruction that has one result.
    #[doc(hidden)]
    pub fn apply(&self, op: Op, operands: &[Value]) -> Result<Value> {
        let results = self.push(op, operands)?;
        ensure!(results.len() == 1, "expected one result, found {}", results.len());
        Ok(results[0])
    }

    /// Copies `callee`'s instructions here, and gives its results.
    #[doc(hidden)]
    pub fn inline(&self, callee: &Computation, arguments: &[Value]) -> Result<Values> {
        ensure!(
            arguments.len() == callee.parameter_count,
            "expected {} arguments, found {}",
            callee.parameter_count,
            arguments.len()
        );
        let caller = self.source.borrow().clone();
        let mut copies = arguments.to_vec();
        for Instruction { op, operands, source, .. } in callee.instructions() {
            self.set_source(if source.name().is_some() { source } else { &caller }.clone());
            let operands: Values = operands.iter().map(|operand| copies[operand.index()]).collect();
            copies.extend(self.push(op.clone(), &operands)?);
        }
        self.set_source(caller);
        Ok(callee.results().iter().map(|result| copies[result.index()]).collect())
    }
}

impl Computation {
    /// The shapes that `op` would give on these operands.
    pub(crate) fn infer(&self, op: &Op, operands: &[Value]) -> Result<Shapes> {
        check_defined(self, operands)?;
        let shapes: SmallVec<[&Shape; 4]> = operands.iter().map(|&value| self.shape(value)).collect();
        infer::result_shapes(op, &shapes)
    }

    /// Adds an instruction whose `shapes` came from [`Self::infer`].
    pub(crate) fn append(&mut self, op: Op, operands: &[Value], shapes: Shapes, source: Source) -> Result<Values> {
        let depth = self.depth.max(op.depth());
        check_limit("nested regions", depth, Self::MAX_DEPTH)?;
        check_limit("instructions", self.instructions.len() + 1, Self::MAX_INSTRUCTIONS)?;
        self.depth = depth;
        self.has_effects |= op.has_effects();

        let first = self.shapes.len();
        self.shapes.extend(shapes);
        let results: Values = (first as u32..self.shapes.len() as u32).map(Value).collect();
        self.definitions.extend(results.iter().map(|_| self.instructions.len() as u32));
        let operands = Values::from_slice(operands);
        self.instructions.push(Instruction { op, operands, results: results.clone(), source });
        Ok(results)
    }
}

fn check_defined(computation: &Computation, values: &[Value]) -> Result<()> {
    for value in values {
        ensure!(value.index() < computation.value_count(), "{value} belongs to another computation");
    }
    Ok(())
}
