//! Scans: reductions that store their accumulators at every step.

use luffer_hlo::ElementType::{self, Bool, F32, F64};
use luffer_hlo::summation::{SHORT_RUN, is_float_sum};
use luffer_hlo::{BinaryOp, Computation, Instruction, Result, UnaryOp};

use super::lower::Lowering;
use super::region::{Scope, nest_over};
use super::*;
use crate::loops::{Id, Index, NestBuilder, Role};
use crate::scalar::{ScalarOp, Scalars, interpret};

/// How a scan carries its running value.
#[derive(Clone, Copy)]
enum Accumulation<'a> {
    /// As the reducer has it.
    Plain(&'a Computation),
    /// A long sum of f32, in f64.
    Widened,
    /// A long sum of f64, with Neumaier's compensation: a second accumulator adds up what rounding added to the first.
    /// Neither waits for more than one addition at each step.
    Compensated,
}

impl<'a> Accumulation<'a> {
    fn choose(reducer: &'a Computation, element: ElementType, length: usize) -> Self {
        match element {
            F32 if length > SHORT_RUN && is_float_sum(reducer) => Self::Widened,
            F64 if length > SHORT_RUN && is_float_sum(reducer) => Self::Compensated,
            _ => Self::Plain(reducer),
        }
    }

    fn start(self, b: &mut NestBuilder, first: &[Id]) -> Vec<Id> {
        match self {
            Self::Plain(_) => first.to_vec(),
            Self::Widened => vec![b.op(ScalarOp::Convert, F64, first)],
            Self::Compensated => vec![first[0], b.constant(F64, 0)],
        }
    }

    /// The next accumulators, and the results.
    fn step(self, b: &mut NestBuilder, running: &[Id], terms: &[Id]) -> Result<(Vec<Id>, Vec<Id>)> {
        let add = |b: &mut NestBuilder, x, y| b.op(ScalarOp::Binary(BinaryOp::Add), F64, &[x, y]);
        let sub = |b: &mut NestBuilder, x, y| b.op(ScalarOp::Binary(BinaryOp::Sub), F64, &[x, y]);
        Ok(match self {
            Self::Plain(reducer) => {
                let next = interpret(b, reducer, &[running, terms].concat())?;
                (next.clone(), next)
            }
            Self::Widened => {
                let term = b.op(ScalarOp::Convert, F64, terms);
                let sum = add(b, running[0], term);
                (vec![sum], vec![b.op(ScalarOp::Convert, F32, &[sum])])
            }
            Self::Compensated => {
                // Knuth's TwoSum.
                let sum = add(b, running[0], terms[0]);
                let added = sub(b, sum, running[0]);
                let kept = sub(b, sum, added);
                let errors = [sub(b, kept, running[0]), sub(b, added, terms[0])];
                let error = add(b, errors[0], errors[1]);
                let excess = add(b, running[1], error);
                // An infinite sum has NaN for its excess.
                let is_finite = b.op(ScalarOp::Unary(UnaryOp::IsFinite), Bool, &[excess]);
                let corrected = sub(b, sum, excess);
                (vec![sum, excess], vec![b.select(is_finite, corrected, sum)])
            }
        })
    }
}

impl<'a> Scope<'a> {
    pub(super) fn cumulative(
        &mut self,
        instruction: &'a Instruction,
        dimension: usize,
        reverse: bool,
        reducer: &Computation,
    ) -> Result<()> {
        let Instruction { operands, results, .. } = instruction;
        let shape = self.shape(results[0]);
        let mut across = shape.dims.clone();
        let length = std::mem::replace(&mut across[dimension], 1);
        self.fresh(results);
        let places: Vec<Place> = results.iter().map(|&result| self.place(result)).collect();
        let (mut nest, point) = nest_over!(self, &luffer_hlo::size::fixed(&across));
        nest.credit(instruction);
        let at = |step: Index| {
            let mut at = point.at.to_vec();
            at[dimension] = if reverse { &step * -1 + (length as i64 - 1) } else { step };
            at
        };
        let elements = |nest: &mut Lowering, at: &[Index]| -> Result<Vec<_>> {
            operands.iter().map(|&operand| nest.element(operand, at.to_vec(), None)).collect()
        };
        let first = elements(&mut nest, &at(0.into()))?;
        places.iter().zip(&first).for_each(|(place, &element)| nest.store(place, &at(0.into()), element));
        if length > 1 {
            let at = at(nest.b.axis(length - 1, Role::Reduction) + 1);
            let accumulation = Accumulation::choose(reducer, shape.element, length);
            let initial = accumulation.start(&mut nest.b, &first);
            let running = nest.b.running(&initial);
            let terms = elements(&mut nest, &at)?;
            let (next, totals) = accumulation.step(&mut nest.b, &running, &terms)?;
            for (place, total) in places.iter().zip(totals) {
                let to = nest.access(place, &at, None);
                nest.b.store(to, total, true);
            }
            nest.b.reduce(&initial, &next, None);
        }
        self.flow.push(Flow::Do(nest.finish()));
        Ok(())
    }
}
