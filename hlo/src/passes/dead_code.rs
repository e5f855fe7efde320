//! Removes instructions that no result or effect needs, along with unused loop state and branch results.

use super::{Context, DCE};
use crate::{Computation, Instruction, Op, Region, Value, Values};

pub(super) fn eliminate(context: &mut Context, mut computation: Computation) -> Computation {
    if context.allows(DCE) {
        let (parameters, before) = (vec![true; computation.parameter_count], size(&computation));
        prune(&mut computation, &parameters);
        if size(&computation) != before {
            context.record(DCE);
        }
    }
    computation
}

fn size(computation: &Computation) -> usize {
    computation.instructions.iter().map(|instruction| 1 + instruction.operands.len() + instruction.results.len()).sum()
}

fn filtered(values: &[Value], keep: &[bool]) -> Values {
    values.iter().zip(keep).filter(|(_, keep)| **keep).map(|(&value, _)| value).collect()
}

/// Removes what is dead, and the parameters that are not marked. Those must be unused.
fn prune(computation: &mut Computation, parameters: &[bool]) {
    let mut live = vec![false; computation.value_count()];
    computation.results.iter().for_each(|result| live[result.index()] = true);
    let mut needed = vec![false; computation.instructions.len()];
    for (instruction, needed) in computation.instructions.iter_mut().zip(&mut needed).rev() {
        *needed = instruction.results.iter().any(|result| live[result.index()]) || instruction.op.has_effects();
        if *needed {
            narrow(instruction, &live);
            instruction.operands.iter().for_each(|operand| live[operand.index()] = true);
        }
    }
    let mut needed = needed.into_iter();
    computation.instructions.retain(|_| needed.next() == Some(true));
    renumber(computation, parameters);
}

/// Closes the gaps among the values, and brings the summaries up to date.
fn renumber(computation: &mut Computation, parameters: &[bool]) {
    let (mut renamed, mut count) = (vec![Value::at(usize::MAX); computation.value_count()], 0);
    let Computation { parameter_count, instructions, results, shapes, definitions, depth, .. } = computation;
    let mut define = |renamed: &mut [Value], old: usize| {
        shapes.swap(count, old);
        (renamed[old], count) = (Value::at(count), count + 1);
        renamed[old]
    };
    let kept = (0..parameters.len()).filter(|&parameter| parameters[parameter]);
    *parameter_count = kept.fold(0, |_, parameter| define(&mut renamed, parameter).index() + 1);
    definitions.clear();
    for (instruction, position) in instructions.iter_mut().zip(0..) {
        instruction.operands.iter_mut().for_each(|operand| *operand = renamed[operand.index()]);
        instruction.results.iter_mut().for_each(|result| *result = define(&mut renamed, result.index()));
        definitions.extend(instruction.results.iter().map(|_| position));
    }
    results.iter_mut().for_each(|result| *result = renamed[result.index()]);
    shapes.truncate(count);
    *depth = instructions.iter().map(|instruction| instruction.op.depth()).max().unwrap_or(0);
}

/// Drops the results of a loop or a case that are not `live`, and the operands that only they need.
fn narrow(instruction: &mut Instruction, live: &[bool]) {
    let Instruction { op, operands, results, .. } = instruction;
    let used = || results.iter().map(|result| live[result.index()]).collect::<Vec<_>>();
    match op {
        Op::While { condition, body } => {
            let mut seeds = needed_parameters(condition, &[true], false);
            seeds.iter_mut().zip(used()).for_each(|(seed, used)| *seed |= used);
            let mut state = needed_parameters(body, &seeds, true);
            state.iter_mut().zip(seeds).for_each(|(needed, seed)| *needed |= seed);
            restrict(condition, &state, &[true]);
            restrict(body, &state, &state);
            (*operands, *results) = (filtered(operands, &state), filtered(results, &state));
        }
        Op::Case(branches) => {
            // The index comes before the branches' arguments.
            let (used, mut needed) = (used(), vec![false; operands.len()]);
            needed[0] = true;
            for branch in branches.iter() {
                needed[1..].iter_mut().zip(needed_parameters(branch, &used, false)).for_each(|(all, one)| *all |= one);
            }
            branches.iter_mut().for_each(|branch| restrict(branch, &needed[1..], &used));
            (*operands, *results) = (filtered(operands, &needed), filtered(results, &used));
        }
        _ => {}
    }
}

/// The parameters that the marked results and the effects need. If `loops`, a parameter needs the result in its place.
fn needed_parameters(region: &Computation, results: &[bool], loops: bool) -> Vec<bool> {
    let mut pending = filtered(region.results(), results).into_vec();
    let effects = region.instructions().iter().filter(|instruction| instruction.op.has_effects());
    pending.extend(effects.flat_map(|instruction| &instruction.operands));
    let mut live = vec![false; region.value_count()];
    while let Some(value) = pending.pop() {
        if std::mem::replace(&mut live[value.index()], true) {
            continue;
        }
        match region.definition(value) {
            Some(instruction) => {
                instruction.results.iter().for_each(|result| live[result.index()] = true);
                pending.extend(&instruction.operands);
            }
            None if loops => pending.push(region.results()[value.index()]),
            None => {}
        }
    }
    live.truncate(region.parameter_count);
    live
}

/// Leaves a region with only the marked parameters and results.
fn restrict(region: &mut Region, parameters: &[bool], results: &[bool]) {
    if parameters.contains(&false) || results.contains(&false) {
        let region = Region::make_mut(region);
        region.results = filtered(&region.results, results).into_vec();
        prune(region, parameters);
    }
}
