//! Moves the reads of a tensor ahead of its update, which can then happen in place.
//!
//! ```text
//! %y = scatter(%x, %i, %new)          %old = dynamic_slice(%x, %i)
//! %old = dynamic_slice(%x, %i)   ─►   %y = scatter(%x, %i, %new)
//! ```
//!
//! A read brings along what it needs. Each search for that is bounded, so the sweep takes linear time.

use luffer_hlo::{Builder, Computation, Instruction, Op, Region, Result, Value, Values};
use rustc_hash::FxHashMap;

/// The most instructions that move for one read.
const MAX_MOVED: usize = 64;

/// The operands whose memory an instruction may take for its results.
pub fn overwritten_operands(instruction: &Instruction) -> impl Iterator<Item = Value> {
    let Instruction { op, operands, results, .. } = instruction;
    let may_change = move |position: usize| match op {
        Op::DynamicUpdateSlice | Op::Scatter { .. } => position < results.len(),
        Op::While { body, .. } => body.results()[position].index() != position,
        Op::Case(_) => position > 0,
        _ => false,
    };
    operands.iter().enumerate().filter(move |&(position, _)| may_change(position)).map(|(_, &operand)| operand)
}

fn rearranges(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Transpose(_) | Op::Reverse(_))
}

/// The value that this one is in another arrangement.
pub fn viewed(computation: &Computation, value: Value) -> Value {
    let source = |&value: &Value| Some(computation.definition(value).filter(|it| rearranges(&it.op))?.operands[0]);
    std::iter::successors(Some(value), source).take(MAX_MOVED).last().unwrap_or(value)
}

/// `None` if nothing moves, in regions too.
pub fn reads_first(old: &Computation) -> Result<Option<Computation>> {
    let instructions = old.instructions();
    let mut changed_ops: FxHashMap<usize, Op> = FxHashMap::default();
    for (position, Instruction { op, .. }) in instructions.iter().enumerate() {
        let regions = if matches!(op, Op::While { .. } | Op::Case(_)) { op.regions() } else { continue };
        for (number, region) in regions.into_iter().enumerate() {
            let Some(new) = reads_first(region)? else { continue };
            *changed_ops.entry(position).or_insert_with(|| op.clone()).regions_mut()[number] = Region::new(new);
        }
    }
    let order = order(old);
    if changed_ops.is_empty() && order.is_sorted() {
        return Ok(None);
    }
    let (b, parameters) = Builder::new(old.parameter_shapes().iter().cloned())?;
    let mut copies: Vec<Option<Value>> = parameters.into_iter().map(Some).collect();
    copies.resize(old.value_count(), None);
    let copied = |copies: &[Option<Value>], values: &[Value]| -> Values {
        values.iter().map(|value| copies[value.index()].expect("an operand comes before its user")).collect()
    };
    for position in order {
        let Instruction { op, operands, results, source } = &instructions[position];
        b.set_source(source.clone());
        let new = b.push(changed_ops.remove(&position).unwrap_or_else(|| op.clone()), &copied(&copies, operands))?;
        results.iter().zip(new).for_each(|(result, copy)| copies[result.index()] = Some(copy));
    }
    b.finish(copied(&copies, old.results())).map(Some)
}

/// The positions of the instructions, in their new order.
fn order(computation: &Computation) -> Vec<usize> {
    let instructions = computation.instructions();
    let targets = instructions.iter().flat_map(overwritten_operands);
    let large = targets.filter(|&target| computation.shape(target).count() > 1);
    let mut reads: FxHashMap<Value, Vec<usize>> = large.map(|target| (viewed(computation, target), vec![])).collect();
    for (position, Instruction { op, operands, .. }) in instructions.iter().enumerate() {
        if matches!(op, Op::DynamicSlice(_) | Op::Slice(_) | Op::Gather { .. } | Op::Reduce { .. }) {
            reads.entry(viewed(computation, operands[0])).and_modify(|reads| reads.push(position));
        }
    }
    let mut is_placed = vec![false; instructions.len()];
    let mut order = Vec::with_capacity(instructions.len());
    for (position, instruction) in instructions.iter().enumerate() {
        if is_placed[position] {
            continue;
        }
        let targets = overwritten_operands(instruction).map(|target| viewed(computation, target));
        for read in targets.flat_map(|target| reads.remove(&target).unwrap_or_default()) {
            for moved in with_operands(computation, read, &is_placed).unwrap_or_default() {
                is_placed[moved] = true;
                order.push(moved);
            }
        }
        is_placed[position] = true;
        order.push(position);
    }
    order
}

/// An instruction and all that it still waits for, in order; `None` if one of those must stay where it is.
fn with_operands(computation: &Computation, position: usize, is_placed: &[bool]) -> Option<Vec<usize>> {
    let mut found = Vec::new();
    let mut waiting = vec![position];
    while let Some(position) = waiting.pop() {
        if is_placed[position] || found.contains(&position) {
            continue;
        }
        let instruction = &computation.instructions()[position];
        if found.len() == MAX_MOVED
            || instruction.op.has_effects()
            || overwritten_operands(instruction).next().is_some()
        {
            return None;
        }
        found.push(position);
        waiting.extend(instruction.operands.iter().filter_map(|&operand| computation.position(operand)));
    }
    found.sort_unstable();
    Some(found)
}
