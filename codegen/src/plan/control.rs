//! Loops and branches. What they change is copied into a buffer of their own, and updated there.

use luffer_hlo::{Computation, ElementType, Instruction, Op, Region, Result, Value};
use rustc_hash::FxHashMap;

use super::region::Scope;
use super::*;

/// A smaller result is copied as quickly as a branch is taken, and may stay in registers.
const LEAST_TIED_BYTES: usize = 256;

impl Scope<'_> {
    pub(super) fn while_loop(&mut self, instruction: &Instruction, condition: &Region, body: &Region) -> Result<()> {
        let mut state = Vec::new();
        for ((&operand, parameter), &next) in instruction.operands.iter().zip(body.parameters()).zip(body.results()) {
            let mut place = self.place(operand);
            if parameter != next {
                place = self.at_capacity(operand)?;
                let own = self.planner.temporary(self.shape(operand));
                self.flow.push(Flow::Do(Work::copy(place.buffer, own.buffer)));
                place = own;
            }
            state.push(place);
        }
        let flag = self.planner.temporary(&Shape::scalar(ElementType::Bool)).buffer;
        let targets = state.iter().map(|place| place.buffer);
        let test = self.planner.region(condition, state.clone(), &[flag], None)?;
        let body = self.planner.region(body, state.clone(), &targets.collect::<Vec<_>>(), None)?;
        self.flow.push(Flow::While(flag, [test, body]));
        instruction.results.iter().zip(state).for_each(|(result, place)| self.places[result.index()] = Some(place));
        Ok(())
    }

    /// A result that some branch makes by updating an operand, or by leaving it as it is, starts as that operand.
    pub(super) fn case(&mut self, instruction: &Instruction, branches: &[Region]) -> Result<()> {
        let Instruction { operands, results, .. } = instruction;
        let targets = self.fresh(results);
        let mut tied: FxHashMap<Value, Place> = FxHashMap::default();
        for (position, &result) in results.iter().enumerate() {
            let origin = branches.iter().find_map(|branch| updated_parameter(branch, branch.results()[position]));
            let Some(operand) = origin.map(|parameter| operands[1 + parameter]) else { continue };
            if self.shape(result).bytes() >= LEAST_TIED_BYTES && !tied.contains_key(&operand) {
                let from = self.at_capacity(operand)?.buffer;
                self.flow.push(Flow::Do(Work::copy(from, targets[position])));
                tied.insert(operand, self.place(result));
            }
        }
        let argument = |operand: &Value| tied.get(operand).cloned().unwrap_or_else(|| self.place(*operand));
        let arguments: Vec<Place> = operands[1..].iter().map(argument).collect();
        let lists = branches.iter().map(|branch| self.planner.region(branch, arguments.clone(), &targets, None));
        let lists = lists.collect::<Result<_>>()?;
        self.flow.push(Flow::Case(self.place(operands[0]).buffer, lists));
        Ok(())
    }
}

/// The parameter that `value` is, after any number of updates.
fn updated_parameter(region: &Computation, mut value: Value) -> Option<usize> {
    while let Some(Instruction { op, operands, results, .. }) = region.definition(value) {
        let position = results.iter().position(|&result| result == value)?;
        value = match op {
            Op::DynamicUpdateSlice | Op::Scatter { .. } | Op::While { .. } => operands[position],
            Op::Case(branches) => {
                operands
                    [1 + branches.iter().find_map(|branch| updated_parameter(branch, branch.results()[position]))?]
            }
            _ => return None,
        };
    }
    Some(value.index())
}
