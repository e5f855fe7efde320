//! Loop-invariant code motion.
//!
//! Every invariant value of a loop is first made outside it. The loop is then rebuilt to take those that it still needs
//! as unchanged state, except for constants, sizes, iotas and broadcasts, which cost nothing to make again inside.

use rustc_hash::FxHashMap;

use super::constants::is_speculable;
use super::control::unchanged_state;
use super::{Node, Rewriter};
use crate::{Computation, Instruction, Op, Region, Shape, Value, Values};

/// Elementwise work on broadcasts alone stays in the loop above this size: outside, it would have to be stored.
const MAX_STORED: usize = 4096;

fn is_free(op: &Op) -> bool {
    matches!(op, Op::Constant(_) | Op::Size(_) | Op::Iota { .. } | Op::Broadcast { .. })
}

/// A loop's condition or body.
struct Part<'a> {
    region: &'a Computation,
    /// For each invariant value of the region, its equal outside the loop.
    outside: Vec<Option<Value>>,
    /// The results that the rebuilt region computes.
    results: Values,
}

impl<'a> Part<'a> {
    /// Copies the region's invariant instructions to `r`.
    fn new(r: &mut Rewriter, region: &'a Computation, state: &[Option<Value>], results: Values) -> Option<Self> {
        let mut outside = state.to_vec();
        for instruction in region.instructions() {
            let operands: Option<Values> = instruction.operands.iter().map(|x| outside[x.index()]).collect();
            match operands.filter(|operands| is_speculable(&instruction.op) && !inflates(r, &instruction.op, operands))
            {
                Some(operands) => outside.extend(r.copy(instruction, &operands)?.into_iter().map(Some)),
                None => outside.extend(instruction.results.iter().map(|_| None)),
            }
        }
        Some(Self { region, outside, results })
    }

    fn stays(&self, instruction: &Instruction) -> bool {
        instruction.results.first().is_none_or(|result| self.outside[result.index()].is_none())
    }

    fn loses_work(&self) -> bool {
        self.region.instructions().iter().any(|instruction| !self.stays(instruction) && !is_free(&instruction.op))
    }

    /// The values outside that the rebuilt region reads.
    fn needs(&self) -> impl Iterator<Item = Value> {
        let staying = self.region.instructions().iter().filter(|instruction| self.stays(instruction));
        let used = staying.flat_map(|instruction| &instruction.operands).chain(&self.results);
        used.filter_map(|value| self.outside[value.index()])
    }
}

fn inflates(r: &Rewriter, op: &Op, operands: &[Value]) -> bool {
    let is_spread = |&x: &Value| matches!(r.producer(x), Some((Op::Broadcast { .. } | Op::Iota { .. }, _)));
    op.is_elementwise() && r.shape(operands[0]).count() > MAX_STORED && operands.iter().all(is_spread)
}

/// The state of the rebuilt loop: what changes, then what is only read.
struct State {
    operands: Vec<Value>,
    /// The parameter that brings in each value that is only read.
    captured: FxHashMap<Value, Value>,
}

impl State {
    fn capture(&mut self, outer: &Computation, value: Value) {
        let stored = match outer.definition(value) {
            Some(Instruction { op, operands, .. }) if is_free(op) => operands.first().copied(),
            _ => Some(value),
        };
        let Some(stored) = stored.filter(|&stored| outer.constant(stored).is_none()) else { return };
        self.captured.entry(stored).or_insert_with(|| {
            self.operands.push(stored);
            Value::at(self.operands.len() - 1)
        });
    }

    /// The equal within `inner` of a value that was captured.
    fn import(&self, inner: &mut Rewriter, outer: &Computation, value: Value) -> Option<Value> {
        if let Some(&parameter) = self.captured.get(&value) {
            return Some(parameter);
        }
        let free = outer.definition(value)?;
        let operands: Values = free.operands.iter().map(|&x| self.import(inner, outer, x)).collect::<Option<_>>()?;
        Some(inner.copy(free, &operands)?[0])
    }

    /// Rebuilds `part`. With `carries`, it also returns the captured state.
    fn rebuild(&self, r: &mut Rewriter, part: &Part, carries: bool) -> Option<Region> {
        let shapes: Vec<Shape> = self.operands.iter().map(|&operand| r.shape(operand).clone()).collect();
        let (outer, mut inner) = (&r.built, Rewriter::new(r.context, &shapes, part.region.instructions().len()));
        let mut parameters = inner.built.parameters();
        let mut copies = vec![None; part.region.value_count()];
        for changing in part.region.parameters().filter(|parameter| part.outside[parameter.index()].is_none()) {
            copies[changing.index()] = parameters.next();
        }
        let read = |inner: &mut Rewriter, copies: &mut [Option<Value>], values: &[Value]| {
            let one = |value: &Value| {
                let copy = &mut copies[value.index()];
                *copy = copy.or_else(|| self.import(inner, outer, part.outside[value.index()]?));
                *copy
            };
            values.iter().map(one).collect::<Option<Values>>()
        };
        for instruction in part.region.instructions().iter().filter(|instruction| part.stays(instruction)) {
            let operands = read(&mut inner, &mut copies, &instruction.operands)?;
            for (result, copy) in instruction.results.iter().zip(inner.copy(instruction, &operands)?) {
                copies[result.index()] = Some(copy);
            }
        }
        let mut results = read(&mut inner, &mut copies, &part.results)?;
        results.extend(parameters.filter(|_| carries));
        let rebuilt = inner.finish(&results);
        Some(r.context.adopt(rebuilt))
    }
}

pub(super) fn hoist(r: &mut Rewriter, node: &Node) -> Option<Values> {
    let Op::While { condition, body } = node.op else { return None };
    let unchanged = unchanged_state(body);
    let invariant: Vec<_> = node.operands.iter().zip(&unchanged).map(|(&x, &same)| same.then_some(x)).collect();
    let changing = |values: &[Value]| -> Values {
        values.iter().zip(&unchanged).filter(|(_, same)| !**same).map(|(&value, _)| value).collect()
    };
    let test = Part::new(r, condition, &invariant, condition.results().into())?;
    let step = Part::new(r, body, &invariant, changing(body.results()))?;
    let takes_free = invariant.iter().flatten().any(|&x| r.producer(x).is_some_and(|(op, _)| is_free(op)));
    if !(takes_free || test.loses_work() || step.loses_work()) {
        return None;
    }

    let mut state = State { operands: changing(node.operands).into_vec(), captured: FxHashMap::default() };
    test.needs().chain(step.needs()).for_each(|value| state.capture(&r.built, value));
    let (condition, body) = (state.rebuild(r, &test, false)?, state.rebuild(r, &step, true)?);
    let mut results = r.push(Op::While { condition, body }, &state.operands)?.into_iter();
    invariant.iter().map(|operand| operand.or_else(|| results.next())).collect()
}
