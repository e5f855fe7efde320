//! Statements: loops, branches and returns.

use super::*;
use crate::kernel::{Block, Carried, Merged, Statement};

impl Selector<'_> {
    pub(super) fn statements(&mut self, block: &Block) {
        for statement in block {
            match statement {
                Statement::Let(value) => self.parts[value.index()] = Some(self.value(*value)),
                Statement::Store(access, value) => self.store(access, *value),
                Statement::Prefetch(access) => self.prefetch(access),
                Statement::For { index, start, end, step, carried, body } => {
                    self.counted_loop(*index, (*start, *end, *step), carried, body);
                }
                Statement::While { carried, test, condition, body } => self.while_loop(carried, test, *condition, body),
                Statement::If { condition, then, otherwise, merged } => {
                    self.branch(*condition, then, otherwise, merged);
                }
                Statement::Call { .. } => unreachable!("a kernel makes no calls"),
                Statement::Return(value) => {
                    let value = self.single(*value);
                    self.leave(value);
                }
            }
        }
    }

    /// The register of each part of each value.
    fn flatten(&mut self, values: impl Iterator<Item = Value>) -> Vec<Virtual> {
        values.flat_map(|value| self.get(value).into_iter().take(part_count(self.function.ty(value)))).collect()
    }

    /// Gives the values new registers.
    fn rename(&mut self, values: impl Iterator<Item = Value> + Clone) -> Vec<Virtual> {
        values.clone().for_each(|value| _ = self.bind_fresh(value));
        self.flatten(values)
    }

    /// Starts a join from each value and what it is on the first path.
    fn open_join(&mut self, pairs: impl Iterator<Item = (Value, Value)> + Clone) -> Join {
        let firsts = self.flatten(pairs.clone().map(|(_, first)| first));
        let values = self.rename(pairs.map(|(value, _)| value));
        let variable = |(value, first)| Variable { value, first, second: value, result: value };
        self.program.joins.push(values.into_iter().zip(firsts).map(variable).collect());
        self.program.joins.len() - 1
    }

    /// Records the second path. A variable that another takes is copied first, so they can be updated in any order.
    fn close_join(&mut self, join: Join, seconds: Vec<Virtual>) {
        let mut variables = std::mem::take(&mut self.program.joins[join]);
        // They were numbered one after another.
        let numbers =
            variables.first().map_or(0..0, |first| first.value.index()..first.value.index() + variables.len());
        for (variable, second) in variables.iter_mut().zip(seconds) {
            let is_another = second != variable.value && numbers.contains(&second.index());
            variable.second = if is_another { self.copy(second) } else { second };
        }
        self.program.joins[join] = variables;
    }

    fn repeat(&mut self, join: Join, when: Option<Flags>, values: impl Iterator<Item = Value> + Clone) {
        let results = self.rename(values);
        self.program.joins[join].iter_mut().zip(results).for_each(|(variable, result)| variable.result = result);
        self.program.steps.push(Step::Repeat { join, when });
    }

    /// The test is at the bottom, and is repeated before the loop only if that may run no iteration.
    fn counted_loop(
        &mut self,
        index: Value,
        (start, end, step): (Value, Value, u32),
        carried: &[Carried],
        body: &Block,
    ) {
        let pairs = [(index, start)].into_iter().chain(carried.iter().map(|carried| (carried.value, carried.initial)));
        let first = self.single(start);
        let limit = self.single(end);
        let always_runs = self.known(first).zip(self.known(limit)).is_some_and(|(a, b)| (a as i64) < b as i64);
        let skip = (!always_runs).then(|| !self.compare_general(Condition::Lt, Lane::I64, first, limit));
        let join = self.open_join(pairs.clone());
        self.program.steps.push(Step::Loop { join, skip });
        self.statements(body);

        let index = self.single(index);
        let next = self.binary_with(Binary::Add, Lane::I64.scalar(), index, step.into());
        let mut seconds = self.flatten(carried.iter().map(|carried| carried.next));
        seconds.insert(0, next);
        self.close_join(join, seconds);
        let again = self.compare_general(Condition::Lt, Lane::I64, next, limit);
        self.repeat(join, Some(again), pairs.map(|(value, _)| value));
    }

    fn while_loop(&mut self, carried: &[Carried], test: &Block, condition: Value, body: &Block) {
        let join = self.open_join(carried.iter().map(|carried| (carried.value, carried.initial)));
        self.program.steps.push(Step::Loop { join, skip: None });
        self.statements(test);
        let when = !self.flags(condition);
        self.program.steps.push(Step::Break { join, when });
        self.statements(body);
        let seconds = self.flatten(carried.iter().map(|carried| carried.next));
        self.close_join(join, seconds);
        self.repeat(join, None, carried.iter().map(|carried| carried.value));
    }

    fn branch(&mut self, condition: Value, then: &Block, otherwise: &Block, merged: &[Merged]) {
        let flags = self.flags(condition);
        self.program.steps.push(Step::If(flags));
        self.statements(then);
        let join = self.open_join(merged.iter().map(|merged| (merged.value, merged.then)));
        self.program.steps.push(Step::Else(join));
        self.statements(otherwise);
        let seconds = self.flatten(merged.iter().map(|merged| merged.otherwise));
        self.close_join(join, seconds);
        self.program.steps.push(Step::EndIf(join));
    }

    pub(super) fn leave(&mut self, status: Virtual) {
        let arguments = [(Register::RAX, status)].into_iter().collect();
        let fixed = Fixed { code: FixedCode::Return, arguments, result: None, clobbered: 0 };
        self.program.steps.push(Step::Fixed(Box::new(fixed)));
    }
}
