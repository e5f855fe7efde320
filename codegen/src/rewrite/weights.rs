//! Moves work on weights alone out of the computation, into arguments that are prepared once.

use std::collections::BTreeSet;

use luffer_hlo::{Builder, Computation, Instruction, Op, Region, Result, Shape, Value, Values};
use rustc_hash::FxHashMap;

use crate::Argument;

/// Smaller constants are not worth a computation of their own.
const LEAST_CONSTANT: usize = 1024;
/// Recipes repeat the work that they share. All together may be this many times as long as the computation.
const MOST_COPIES: usize = 16;

/// A smaller table is decoded once and for all, even if it is only looked up.
const LEAST_TABLE: usize = 64 << 10;

/// The largest weight behind a value.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mass {
    pub count: usize,
    element_bytes: usize,
}

impl Mass {
    fn of(shape: &Shape) -> Self {
        Self { count: shape.count(), element_bytes: shape.element.bytes() }
    }

    pub fn is_narrow(self) -> bool {
        self.count > 0 && self.element_bytes < 4
    }
}

/// The mass of each value that is the same in every call. Packed integers are a weight's last form, which each call
/// decodes, so nothing after them has any.
pub(super) fn masses(computation: &Computation, weights: &[usize]) -> Vec<Option<Mass>> {
    let mut masses = vec![None; computation.parameter_shapes().len()];
    weights.iter().for_each(|&weight| masses[weight] = Some(Mass::of(&computation.parameter_shapes()[weight])));
    let is_packed = |&value: &Value| {
        computation.shape(value).element.is_integer()
            && computation.definition(value).is_some_and(|it| it.op == Op::Barrier)
    };
    for Instruction { op, operands, results, .. } in computation.instructions() {
        let mass = match op {
            Op::Constant(tensor) => {
                Some(Some(Mass::of(tensor.shape())).filter(|mass| mass.count >= LEAST_CONSTANT).unwrap_or_default())
            }
            Op::While { .. } | Op::Case(_) | Op::CustomCall(_) | Op::Fft { .. } => None,
            Op::Size(_) | Op::Mask { .. } => None,
            _ if operands.iter().any(is_packed) => None,
            _ => operands.iter().try_fold(Mass::default(), |most, operand| Some(masses[operand.index()]?.max(most))),
        };
        masses.extend(results.iter().map(|_| mass));
    }
    masses
}

fn is_view(op: &Op) -> bool {
    matches!(
        op,
        Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_) | Op::Bitcast(_)
    )
}

/// The computation without that work, and what to pass as each of its parameters.
pub fn separate(old: Computation, weights: &[usize]) -> Result<(Computation, Vec<Argument>)> {
    let mut arguments: Vec<_> = old.parameters().map(|parameter| Argument::Parameter(parameter.index())).collect();
    let masses = masses(&old, weights);
    // Whether every user so far only looks elements up, or works on them for one that does.
    let mut is_table = vec![true; old.value_count()];
    old.results().iter().for_each(|result| is_table[result.index()] = false);
    // Views cost nothing, and what outgrows its weights has been shaped by the signature.
    let is_worth_preparing = |op: &Op, result: Value, is_table: bool| match (op, masses[result.index()]) {
        (_, None | Some(Mass { count: 0, .. })) | (Op::Constant(_), _) => false,
        _ if is_view(op) => false,
        (Op::Barrier, _) => true,
        (_, Some(mass)) => {
            let shape = old.shape(result);
            let widens = op.is_elementwise() && mass.count >= LEAST_TABLE && shape.element.bytes() > mass.element_bytes;
            shape.count() <= mass.count && !(is_table && widens)
        }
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
        if let [result] = instruction.results[..]
            && allowance > 0
            && is_worth_preparing(&instruction.op, result, is_table[result.index()])
        {
            let (computation, weights) = recipe(&old, instruction.result())?;
            allowance = allowance.saturating_sub(computation.instructions().len());
            recipes.push(Argument::Prepared { computation, weights });
            prepared.push(instruction.result());
        } else {
            let Instruction { op, operands, results, .. } = instruction;
            let works_for_table = (op.is_elementwise() || is_view(op))
                && is_table[results[0].index()]
                && masses[results[0].index()].is_some();
            for (position, operand) in operands.iter().enumerate() {
                needed[operand.index()] = true;
                is_table[operand.index()] &=
                    works_for_table || position == 0 && matches!(op, Op::Gather { .. } | Op::DynamicSlice(_));
            }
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
