//! Methods for the ops that hold regions, which [`Builder::region`] makes, and for calls out of a computation.

use crate::{Builder, CustomCall, IndexDimensions, Op, Region, Result, Shape, Value};

impl Builder {
    /// Replaces `state` by `body` of it for as long as `condition` of it holds.
    pub fn while_loop(&self, state: &[Value], condition: Region, body: Region) -> Result<Vec<Value>> {
        self.several(Op::While { condition, body }, state)
    }

    /// Runs the branch that the scalar i32 `index` picks; out of range, the last.
    pub fn case(&self, index: Value, branches: Vec<Region>, arguments: &[Value]) -> Result<Vec<Value>> {
        self.several(Op::Case(branches), &[&[index], arguments].concat())
    }

    /// A stable sort. `comparator` takes two elements of each operand in turn, and says whether the first goes first.
    pub fn sort(&self, operands: &[Value], dimension: usize, comparator: Region) -> Result<Vec<Value>> {
        self.several(Op::Sort { dimension, comparator }, operands)
    }

    /// `combiner` takes an element and its update. Updates that fall outside `x` are skipped.
    pub fn scatter(
        &self,
        x: Value,
        indices: Value,
        updates: Value,
        dimensions: IndexDimensions,
        combiner: Region,
    ) -> Result<Value> {
        self.apply(Op::Scatter { dimensions: Box::new(dimensions), combiner }, &[x, indices, updates])
    }

    /// Calls a routine that is registered as `target`. It must have no effect but its results.
    pub fn custom_call(
        &self,
        target: &str,
        config: &[u8],
        operands: &[Value],
        results: &[Shape],
    ) -> Result<Vec<Value>> {
        let call =
            CustomCall { target: target.into(), config: config.into(), results: results.into(), has_effects: false };
        self.several(Op::CustomCall(Box::new(call)), operands)
    }

    fn several(&self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        Ok(self.push(op, operands)?.into_vec())
    }
}
