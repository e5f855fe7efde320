//! Algorithm selection within loops and branches.
//!
//! Work on what a loop never changes moves before it, like work on a weight. Work on weights moves out of a branch. In
//! the end, all that reaches the top is prepared once.

use luffer_hlo::{Builder, Computation, Op, Region, Result, Value, Values};

use super::{algorithms, weights};
use crate::Argument;
use crate::machine::Machine;

/// `weights` are positions among the branches' parameters.
pub(super) fn case(
    b: &Builder,
    branches: &[Region],
    mut operands: Values,
    weights: &[usize],
    machine: &Machine,
) -> Result<Values> {
    let given = Values::from_slice(&operands[1..]);
    let mut hoisted = Vec::new();
    for branch in branches {
        let selected = algorithms::select(branch, weights, &[], machine)?;
        let first = operands.len() - 1;
        let rest = hoist(b, selected.unwrap_or_else(|| Computation::clone(branch)), weights, &given, &mut operands)?;
        hoisted.push((rest, first..operands.len() - 1));
    }
    // Every branch takes what any of them has prepared.
    let with_all = |(rest, own): (Computation, std::ops::Range<usize>)| match operands.len() == 1 + given.len() {
        true => Ok(Region::new(rest)),
        false => Builder::region(operands[1..].iter().map(|&operand| b.shape(operand)), |b, parameters| {
            b.inline(&rest, &[&parameters[..given.len()], &parameters[own]].concat())
        }),
    };
    b.push(Op::Case(hoisted.into_iter().map(with_all).collect::<Result<_>>()?), &operands)
}

/// `weights` are positions in the state.
pub(super) fn while_loop(
    b: &Builder,
    condition: &Region,
    body: &Region,
    mut state: Values,
    weights: &[usize],
    machine: &Machine,
) -> Result<Values> {
    let count = state.len();
    let mut invariants: Vec<usize> = (0..count).filter(|&part| body.results()[part].index() == part).collect();
    let selected = algorithms::select(body, &invariants, &[], machine)?;
    if selected.is_none() {
        // Without a contraction, what is moved before the loop only pays if it is done once for all calls.
        invariants.retain(|part| weights.contains(part));
        if invariants.is_empty() {
            return b.push(Op::While { condition: condition.clone(), body: body.clone() }, &state);
        }
    }
    let step = selected.unwrap_or_else(|| Computation::clone(body));
    let step = hoist(b, step, &invariants, &state.clone(), &mut state)?;
    let shapes = || step.parameter_shapes().iter().cloned();
    let condition = Builder::region(shapes(), |b, state| b.inline(condition, &state[..count]))?;
    let body =
        Builder::region(shapes(), |b, state| Ok(b.inline(&step, state)?.into_iter().chain(state[count..].to_vec())))?;
    Ok(b.push(Op::While { condition, body }, &state)?[..count].into())
}

/// Does a region's work on its `fixed` parameters in `b`, on `arguments`. The rest takes the results, which are added
/// to `operands`, after its own parameters.
fn hoist(
    b: &Builder,
    region: Computation,
    fixed: &[usize],
    arguments: &[Value],
    operands: &mut Values,
) -> Result<Computation> {
    let (rest, taken) = weights::separate(region, fixed)?;
    for argument in taken {
        let Argument::Prepared { computation, weights } = argument else { continue };
        let sources: Values = weights.iter().map(|&parameter| arguments[parameter]).collect();
        operands.extend(b.inline(&computation, &sources)?);
    }
    Ok(rest)
}
