//! Moves work on weights alone out of the computation, into arguments that are prepared once.

use std::collections::BTreeSet;

use luffer_hlo::{Builder, Computation, Instruction, Op, Region, Result, Value, Values};
use rustc_hash::FxHashMap;

use super::is_widening;
use crate::Argument;

/// Smaller constants are not worth a computation of their own.
const LEAST_CONSTANT: usize = 1024;
/// Recipes repeat the work that they share. All together may be this many times as long as the computation.
const MOST_COPIES: usize = 16;

/// For each value that is the same in every call, the elements of the largest weight behind it.
pub(super) fn masses(computation: &Computation, weights: &[usize]) -> Vec<Option<usize>> {
    let mut masses = vec![None; computation.parameter_shapes().len()];
    weights.iter().for_each(|&weight| masses[weight] = Some(computation.parameter_shapes()[weight].count()));
    for Instruction { op, operands, results, .. } in computation.instructions() {
        let mass = match op {
            Op::Constant(tensor) => {
                Some(Some(tensor.shape().count()).filter(|&count| count >= LEAST_CONSTANT).unwrap_or(0))
            }
            Op::While { .. } | Op::Case(_) | Op::CustomCall(_) | Op::Fft { .. } => None,
            Op::Size(_) | Op::Mask { .. } => None,
            _ => operands.iter().try_fold(0, |most, operand| Some(masses[operand.index()]?.max(most))),
        };
        masses.extend(results.iter().map(|_| mass));
    }
    masses
}

/// The computation without that work, and what to pass as each of its parameters.
pub fn separate(old: Computation, weights: &[usize]) -> Result<(Computation, Vec<Argument>)> {
    let mut arguments: Vec<_> = old.parameters().map(|parameter| Argument::Parameter(parameter.index())).collect();
    let masses = masses(&old, weights);
    // Views cost nothing, and what outgrows its weights has been shaped by the signature.
    let is_worth_preparing =
        |instruction @ Instruction { op, results, .. }: &Instruction| match (op, masses[results[0].index()]) {
            (_, None | Some(0)) => false,
            (
                Op::Constant(_)
                | Op::Broadcast { .. }
                | Op::Reshape(_)
                | Op::Transpose(_)
                | Op::Slice(_)
                | Op::Reverse(_),
                _,
            ) => false,
            (Op::Barrier, _) => true,
            (Op::Bitcast(_), _) => false,
            _ if is_widening(&old, instruction) => false,
            (_, Some(mass)) => old.shape(results[0]).count() <= mass,
        };
    let mut needed = vec![false; old.value_count()];
    old.results().iter().for_each(|result| needed[result.index()] = true);
    let mut kept = Vec::new();
    let mut prepared = Vec::new();
    let mut recipes = Vec::new();
    let mut allowance = MOST_COPIES * old.instructions().len();
    for instruction in old.instructions().iter().rev() {
        if !instruction.results.iter().any(|result| needed[result.index()]) && !instruction.op.has_effects() {
            continue;
        }
        if instruction.results.len() == 1 && allowance > 0 && is_worth_preparing(instruction) {
            let (computation, weights) = recipe(&old, instruction.result())?;
            allowance = allowance.saturating_sub(computation.instructions().len());
            recipes.push(Argument::Prepared { computation, weights });
            prepared.push(instruction.result());
        } else {
            instruction.operands.iter().for_each(|operand| needed[operand.index()] = true);
            kept.push(instruction);
        }
    }
    if prepared.is_empty() {
        return Ok((old, arguments));
    }
    arguments.extend(recipes.into_iter().rev());
    let parameters: Vec<Value> = old.parameters().chain(prepared.into_iter().rev()).collect();
    Ok((extract(&old, &parameters, kept.into_iter().rev(), old.results())?, arguments))
}

/// The computation of one value, and the weights that it takes.
fn recipe(old: &Computation, result: Value) -> Result<(Region, Vec<usize>)> {
    let mut pending = vec![result];
    let mut weights = Vec::new();
    let mut positions = BTreeSet::new();
    while let Some(value) = pending.pop() {
        match old.position(value) {
            Some(position) if positions.insert(position) => pending.extend(&old.instructions()[position].operands),
            None if !weights.contains(&value) => weights.push(value),
            _ => {}
        }
    }
    let instructions = positions.into_iter().map(|position| &old.instructions()[position]);
    let computation = Region::new(extract(old, &weights, instructions, &[result])?);
    Ok((computation, weights.into_iter().map(Value::index).collect()))
}

/// Some of a computation's instructions, as a computation of the values that they need.
fn extract<'a>(
    old: &Computation,
    parameters: &[Value],
    instructions: impl Iterator<Item = &'a Instruction>,
    results: &[Value],
) -> Result<Computation> {
    let (b, new) = Builder::new(parameters.iter().map(|&value| old.shape(value).clone()))?;
    let mut values: FxHashMap<Value, Value> = parameters.iter().copied().zip(new).collect();
    for Instruction { op, operands, results, source } in instructions {
        b.set_source(source.clone());
        let operands: Values = operands.iter().map(|operand| values[operand]).collect();
        values.extend(results.iter().copied().zip(b.push(op.clone(), &operands)?));
    }
    b.finish(results.iter().map(|result| values[result]))
}
