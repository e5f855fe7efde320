//! Loops and branches. What they change is copied into a buffer of their own, and updated there.

use luffer_hlo::{Builder, Computation, ElementType, Instruction, Op, Region, Result, Value};
use rustc_hash::FxHashMap;

use super::region::Scope;
use super::*;

/// A smaller result is copied as quickly as a branch is taken, and may stay in registers.
const LEAST_TIED_BYTES: usize = 256;
/// A smaller part of a loop's state is copied within the L1 cache, which does not repay a second copy of the body.
const LEAST_SWAPPED_BYTES: usize = 16 << 10;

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
        let test = self.planner.region(condition, state.clone(), &[flag], None)?;
        let mut pass = self.planner.region(body, state.clone(), &buffers(&state), None)?;
        let copied = self.planner.copied_back(&pass, &state);
        let is_innermost =
            !body.nested().flat_map(Computation::instructions).any(|it| matches!(it.op, Op::While { .. }));
        if copied.contains(&true) && is_innermost && !condition.has_effects() {
            pass = self.planner.two_passes(condition, body, &state, &copied)?;
        }
        self.flow.push(Flow::While(flag, [test, pass]));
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

impl Planner {
    /// For each part of a loop's state, whether it is large and a pass ends by copying it into place.
    fn copied_back(&self, pass: &[Flow<Work>], state: &[Place]) -> Vec<bool> {
        let copies = pass.iter().rev().map_while(|step| match step {
            Flow::Do(Work { action: Action::Copy, buffers, .. }) => Some(buffers[1]),
            _ => None,
        });
        let large = copies.filter(|to| self.buffers[to.index()].shape.bytes() >= LEAST_SWAPPED_BYTES);
        let large: Vec<_> = large.collect();
        state.iter().map(|place| large.contains(&place.buffer)).collect()
    }

    /// Double buffering: one pass writes the `swapped` parts to spare buffers, and the next writes them back. They are
    /// copied only if the loop ends between the two.
    fn two_passes(
        &mut self,
        condition: &Region,
        body: &Region,
        state: &[Place],
        swapped: &[bool],
    ) -> Result<Vec<Flow<Work>>> {
        let mut between = state.to_vec();
        let mut ending = Vec::new();
        for part in (0..state.len()).filter(|&part| swapped[part]) {
            between[part] = self.temporary(&body.parameter_shapes()[part]);
            ending.push(Flow::Do(Work::copy(between[part].buffer, state[part].buffer)));
        }
        let choice = self.temporary(&Shape::scalar(ElementType::I32)).buffer;
        let goes_on = Builder::region(condition.parameter_shapes().iter().cloned(), |b, state| {
            Ok([b.convert(b.inline(condition, state)?[0], ElementType::I32)?])
        })?;
        let mut flow = self.region(body, state.to_vec(), &buffers(&between), None)?;
        flow.extend(self.region(&goes_on, between.clone(), &[choice], None)?);
        flow.push(Flow::Case(choice, vec![ending, self.region(body, between, &buffers(state), None)?]));
        Ok(flow)
    }
}

fn buffers(places: &[Place]) -> Vec<BufferId> {
    places.iter().map(|place| place.buffer).collect()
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
