//! Building computations. Every instruction passes shape inference, so a finished computation is well typed.

mod maker;
mod ops;
mod regions;
mod sized;
mod tape;
mod term;

use std::cell::{Ref, RefCell};
use std::sync::Arc;

pub(crate) use maker::Maker;
use smallvec::SmallVec;
pub(crate) use tape::{Action, Step};
pub use term::{Operand, Term};

use crate::error::check_limit;
use crate::infer::Shapes;
use crate::{Computation, Dims, ElementType, Error, Instruction, Op, Region, Result, Shape, Source};
use crate::{Value, Values, ensure, infer};

const OWN: &str = "expected a value of this builder";

/// Methods take `&self`, so calls nest: `b.add(x, b.mul(y, z)?)`.
///
/// A value belongs to the builder that gave it. For any other, methods that can fail give an error, and the rest panic.
pub struct Builder {
    maker: Maker,
    computation: RefCell<Computation>,
    source: RefCell<Source>,
    /// The errors that terms carry.
    failures: RefCell<Vec<Error>>,
    /// In a bounded program.
    sized: Option<sized::Table>,
    recorder: RefCell<tape::Recorder>,
}

impl Builder {
    /// Starts a computation, and gives its parameters.
    pub fn new(parameters: impl IntoIterator<Item = Shape>) -> Result<(Self, Vec<Value>)> {
        let shapes: Vec<Shape> = parameters.into_iter().collect();
        shapes.iter().try_for_each(Shape::check_limits)?;
        let computation = Computation { parameter_count: shapes.len(), shapes, ..Computation::default() };
        let maker = Maker::new();
        let parameters = computation.parameters().map(|value| value.made_by(maker)).collect();
        let (source, failures, recorder) = Default::default();
        Ok((
            Self { maker, computation: RefCell::new(computation), source, failures, sized: None, recorder },
            parameters,
        ))
    }

    /// Builds a whole computation, whose results are what `body` returns. It can read only its parameters.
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
        let results = results.into_iter().map(|value| self.own(value)).collect::<Result<_>>()?;
        Ok(Computation { results, ..self.computation.into_inner() })
    }

    /// The value as its computation holds it.
    fn own(&self, value: Value) -> Result<Value> {
        let is_own = self.maker.accepts(value.maker) && value.index() < self.so_far().value_count();
        ensure!(is_own, "{value} belongs to another builder; a region must take it as a parameter");
        Ok(value.made_by(Maker::ANY))
    }

    fn inspect<T>(&self, value: Value, read: impl FnOnce(&Shape) -> T) -> Result<T> {
        Ok(read(self.so_far().shape(self.own(value)?)))
    }

    /// Names the origin of the instructions that follow.
    #[doc(hidden)]
    pub fn set_source(&self, source: Source) {
        self.source.replace(source);
    }

    pub(crate) fn source(&self) -> Source {
        self.source.borrow().clone()
    }

    /// What has been built so far. Drop it before adding more.
    #[doc(hidden)]
    pub fn so_far(&self) -> Ref<'_, Computation> {
        self.computation.borrow()
    }

    /// The shape of a value of this builder. Asking makes its [run-time sizes](Self::sizes) fixed ones.
    pub fn shape(&self, value: Value) -> Shape {
        self.pin_sizes_of(value);
        self.inspect(value, Shape::clone).expect(OWN)
    }

    /// The sizes of a value of this builder. Asking makes its [run-time sizes](Self::sizes) fixed ones.
    pub fn dims(&self, value: Value) -> Dims {
        self.pin_sizes_of(value);
        self.inspect(value, |shape| shape.dims.clone()).expect(OWN)
    }

    /// The rank of a value of this builder.
    pub fn rank(&self, value: Value) -> usize {
        self.inspect(value, Shape::rank).expect(OWN)
    }

    /// The element type of a value of this builder.
    pub fn element(&self, value: Value) -> ElementType {
        self.inspect(value, |shape| shape.element).expect(OWN)
    }

    /// The same, or an error for a value of another builder.
    pub(crate) fn checked_element(&self, value: Value) -> Result<ElementType> {
        self.inspect(value, |shape| shape.element)
    }

    /// Adds an instruction, and gives its results.
    #[doc(hidden)]
    pub fn push(&self, op: Op, operands: &[Value]) -> Result<Values> {
        let add = |op| {
            if self.involves_sizes(&op, operands)? { self.push_sized(op, operands) } else { self.append(op, operands) }
        };
        if self.is_recording() {
            self.step(|| Action::Apply(op.clone()), operands, || add(op.clone()))
        } else {
            add(op)
        }
    }

    /// Adds an instruction as it is, at its operands' capacities.
    fn append(&self, op: Op, operands: &[Value]) -> Result<Values> {
        let operands = operands.iter().map(|&value| self.own(value)).collect::<Result<Values>>()?;
        let computation = &mut *self.computation.borrow_mut();
        let shapes = computation.infer(&op, &operands)?;
        let results = computation.append(op, &operands, shapes, self.source.borrow().clone())?;
        Ok(results.iter().map(|value| value.made_by(self.maker)).collect())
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
        if let Some(tape) = self.kept_tape(callee) {
            return self.replay(&tape, arguments);
        }
        let caller = self.source();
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
        let results: Values = (first..self.shapes.len()).map(Value::at).collect();
        self.definitions.extend(results.iter().map(|_| self.instructions.len() as u32));
        let operands = Values::from_slice(operands);
        self.instructions.push(Instruction { op, operands, results: results.clone(), source });
        Ok(results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Use = fn(&Builder, Value, Value) -> Result<Value>;

    #[test]
    fn a_value_of_another_builder_is_refused() {
        let shape = Shape::new(ElementType::F32, &[2]);
        let (outer, x) = Builder::new([shape.clone()]).unwrap();
        // The first has the number of the region's own parameter, and the second a number that the region lacks.
        for foreign in [x[0], outer.neg(x[0]).unwrap()] {
            let uses: [Use; 6] = [
                |_, _, foreign| Ok(foreign),
                |b, own, foreign| b.add(own, foreign),
                |b, _, foreign| b.exp(foreign),
                |b, _, foreign| b.full_like(foreign, 1),
                |b, _, foreign| b.sum(foreign, &[0]),
                |b, _, foreign| b.slice_along(foreign, 0, 0..1),
            ];
            for using in uses {
                let error = Builder::region([shape.clone()], |b, own| Ok([using(b, own[0], foreign)?])).unwrap_err();
                assert!(error.message.contains("belongs to another builder"), "{error}");
            }
        }
    }
}
