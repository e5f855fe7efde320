//! Splits a scatter of many updates into few elements, as a histogram is. Each part has its own copy of the elements,
//! so threads can share the parts.

use luffer_hlo::{BinaryOp, Builder, Computation, Dims, IndexDimensions, Instruction, Op, Result, Value};

/// More would cost more to add up than few threads gain.
const PARTS: usize = 4;
/// Fewer are done before another thread has started.
const LEAST_UPDATES: usize = 1 << 16;
/// The copies must stay in the cache, and be much less work than the updates.
const MOST_ELEMENTS: usize = 1 << 16;

pub(super) fn pays(computation: &Computation, instruction: &Instruction) -> bool {
    let (Op::Scatter { dimensions, combiner }, &[x, _, updates]) = (&instruction.op, &instruction.operands[..]) else {
        return false;
    };
    let elements = computation.shape(x).count();
    let updates = computation.shape(updates);
    let is_long = updates.count() >= LEAST_UPDATES.max(4 * PARTS * elements) && updates.dims[0] >= PARTS;
    let lists_indices_first =
        dimensions.index_vector != 0 && !dimensions.window.contains(&0) && dimensions.operand_batch.is_empty();
    let regroups = matches!(combiner.as_binary(), Some(BinaryOp::Add | BinaryOp::Max | BinaryOp::Min));
    regroups && is_long && lists_indices_first && (1..=MOST_ELEMENTS).contains(&elements)
}

pub(super) fn split(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let (Op::Scatter { dimensions, combiner }, &[x, indices, updates]) = (op, operands) else {
        return b.apply(op.clone(), operands);
    };
    let shape = b.shape(x);
    let size = b.dims(updates)[0];
    let combine = combiner.as_binary().unwrap_or(BinaryOp::Add);
    let even = size - size % PARTS;
    let in_parts = |x| b.reshape(b.slice_along(x, 0, 0..even)?, &[&[PARTS, even / PARTS], &b.dims(x)[1..]].concat());
    let shifted = |list: &[usize]| list.iter().map(|dimension| dimension + 1).collect::<Dims>();
    let batched = IndexDimensions {
        window: shifted(&dimensions.window),
        collapsed: shifted(&dimensions.collapsed),
        operand_batch: Dims::from_slice(&[0]),
        indices_batch: Dims::from_slice(&[0]),
        index_map: shifted(&dimensions.index_map),
        index_vector: dimensions.index_vector + 1,
    };
    // A maximum may meet the old elements many times, and a sum only once.
    let neutral = if combine == BinaryOp::Add { b.full(&shape, -0.0)? } else { x };
    let copies = b.broadcast(neutral, &[&[PARTS], &shape.dims[..]].concat(), &(1..=shape.rank()).collect::<Dims>())?;
    let scatter = Op::Scatter { dimensions: Box::new(batched), combiner: combiner.clone() };
    let parts = b.apply(scatter, &[copies, in_parts(indices)?, in_parts(updates)?])?;
    let part = |number: usize| b.reshape(b.slice_along(parts, 0, number..number + 1)?, &shape.dims);
    let total = (0..PARTS).try_fold(x, |total, number| b.binary(combine, total, part(number)?))?;
    b.apply(op.clone(), &[total, b.slice_along(indices, 0, even..size)?, b.slice_along(updates, 0, even..size)?])
}
