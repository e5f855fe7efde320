//! Algorithm selection within loops and branches. What a loop never changes is packed before it, like a weight.

use luffer_hlo::{Builder, Op, Region, Result, Value, Values};

use super::{algorithms, weights};
use crate::Argument;
use crate::machine::Machine;

pub(super) fn case(b: &Builder, branches: &[Region], operands: &[Value], machine: &Machine) -> Result<Values> {
    let select =
        |branch: &Region| Ok(algorithms::select(branch, &[], machine)?.map_or_else(|| branch.clone(), Region::new));
    b.push(Op::Case(branches.iter().map(select).collect::<Result<_>>()?), operands)
}

pub(super) fn while_loop(
    b: &Builder,
    condition: &Region,
    body: &Region,
    mut state: Values,
    machine: &Machine,
) -> Result<Values> {
    let count = state.len();
    let invariants: Vec<usize> = (0..count).filter(|&part| body.results()[part].index() == part).collect();
    let Some(selected) = algorithms::select(body, &invariants, machine)? else {
        return b.push(Op::While { condition: condition.clone(), body: body.clone() }, &state);
    };
    let (step, arguments) = weights::separate(selected, &invariants)?;
    for argument in arguments {
        let Argument::Prepared { computation, weights } = argument else { continue };
        let sources: Values = weights.iter().map(|&part| state[part]).collect();
        state.extend(b.inline(&computation, &sources)?);
    }
    let shapes = || step.parameter_shapes().iter().cloned();
    let condition = Builder::region(shapes(), |b, state| b.inline(condition, &state[..count]))?;
    let body =
        Builder::region(shapes(), |b, state| Ok(b.inline(&step, state)?.into_iter().chain(state[count..].to_vec())))?;
    Ok(b.push(Op::While { condition, body }, &state)?[..count].into())
}
