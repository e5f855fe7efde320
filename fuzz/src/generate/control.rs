//! Loops, branches and calls.

use luffer_hlo::ElementType::I32;
use luffer_hlo::{Builder, CustomCall, Op, Region, Result, Shape, Tensor, Value, Values, ensure};

use super::Scope;
use crate::program::{COPY, pruned};

const MAX_DEPTH: usize = 2;

impl Scope<'_> {
    /// A few other values, then `x`.
    fn with_company(&self, x: Value) -> Result<Vec<Value>> {
        ensure!(self.depth < MAX_DEPTH, "regions are nested too deep");
        let other = |_| match self.dice.percent(50) {
            true => self.like(&self.b.shape(x)),
            false => Ok(self.dice.pick(&self.pool.borrow())),
        };
        (0..self.dice.count(0..=3)).map(other).chain([Ok(x)]).collect()
    }

    /// A region that takes the shapes of `operands`, grows a little, and returns what `finish` gives.
    fn region(
        &self,
        operands: &[Value],
        finish: impl FnOnce(&Scope, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Region> {
        let region = Builder::region(operands.iter().map(|&operand| self.b.shape(operand)), |b, parameters| {
            let inner = Scope::new(self.style, b, parameters, self.depth + 1);
            inner.grow(self.dice.count(0..=4));
            finish(&inner, parameters)
        })?;
        pruned(&region).map(Region::new)
    }

    /// A result for a region. It may be a parameter, an update of one, or the same as another result.
    fn outcome(&self, shape: &Shape) -> Result<Value> {
        match self.find(|found| found == shape).filter(|_| self.dice.percent(60)) {
            Some(old) if self.dice.percent(25) => Ok(super::indexing::updated(self, old).unwrap_or(old)),
            Some(old) => Ok(old),
            None => self.fit(self.latest(), shape),
        }
    }
}

/// The state starts with a limit and a counter, so that the loop ends.
pub(super) fn while_loop(s: &Scope, x: Value) -> Result<Values> {
    let trips =
        s.dice.pick(if s.depth == 0 && s.b.shape(x).count() < 1000 { &[0, 1, 2, 3, 5, 9, 12] } else { &[1, 2, 3] });
    let first = s.dice.pick(&[0, 0, 0, 1, -2]);
    let counting = [s.given(Tensor::scalar(first + trips))?, s.b.scalar(I32, first)?];
    let state = [&counting[..], &s.with_company(x)?].concat();
    let watches_data = s.dice.percent(15);
    let condition = Builder::region(state.iter().map(|&part| s.b.shape(part)), |b, state| {
        let counts = b.lt(state[1], state[0])?;
        if !watches_data {
            return Ok([counts]);
        }
        let all: Vec<_> = (0..b.rank(state[2])).collect();
        Ok([b.and(counts, b.term(b.sum(b.convert(state[2], I32)?, &all)?).lt(5.0).value()?)?])
    })?;
    let body = s.region(&state, |inner, state| {
        let b = inner.b;
        let mut next = vec![state[0], inner.b.add(state[1], inner.b.scalar(I32, 1)?)?];
        for &part in &state[2..] {
            let mut shape = b.shape(part);
            next.push(match inner.dice.count(0..=5) {
                0 => part,
                1 => b.add(part, inner.outcome(&shape)?)?,
                2 if shape.count() > 0 && shape.rank() > 0 => {
                    // One row of a scan's output.
                    let (dimension, mut starts) = (inner.dimension(part)?, vec![b.scalar(I32, 0)?; shape.rank()]);
                    (shape.dims[dimension], starts[dimension]) = (1, state[1]);
                    b.dynamic_update_slice(part, inner.outcome(&shape)?, &starts)?
                }
                _ => inner.outcome(&shape)?,
            });
        }
        Ok(next)
    })?;
    let mut results = s.b.push(Op::While { condition, body }, &state)?;
    let last = results[results.len() - 1];
    results.retain(|result| *result == last || s.dice.percent(50));
    Ok(results)
}

pub(super) fn case(s: &Scope, x: Value) -> Result<Values> {
    let arguments = s.with_company(x)?;
    let count = s.dice.pick(&[1, 2, 2, 2, 3, 4]);
    let shapes: Vec<_> = arguments.iter().rev().take(s.dice.count(1..=3)).map(|&x| s.b.shape(x)).collect();
    let branch = |_| s.region(&arguments, |inner, _| shapes.iter().map(|shape| inner.outcome(shape)).collect());
    let branches = (0..count).map(branch).collect::<Result<_>>()?;
    let index = s.b.convert(s.indices(&[], count - 1)?, I32)?;
    s.b.push(Op::Case(branches), &[&[index], &arguments[..]].concat())
}

/// Ops that fusion does not see through, at least at first.
pub(super) fn opaque(s: &Scope, x: Value) -> Result<Values> {
    let operands = s.with_company(x)?;
    let op = match s.dice.count(0..=2) {
        0 => Op::Barrier,
        1 => Op::Call(s.region(&operands, |inner, _| Ok(vec![inner.latest()]))?),
        _ => Op::CustomCall(Box::new(CustomCall {
            target: COPY.into(),
            config: Vec::new(),
            results: operands.iter().map(|&operand| s.b.shape(operand)).collect(),
            has_effects: s.dice.percent(50),
        })),
    };
    s.b.push(op, &operands)
}
