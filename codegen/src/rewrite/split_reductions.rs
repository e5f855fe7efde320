//! Splits a long sum with few results in two, so that threads can share it and memory is read in order.

use luffer_hlo::{BinaryOp, Builder, Computation, Dims, Instruction, Op, Result, Value};

/// Below this many elements, one thread is done before another has started.
const LONG: usize = 1 << 16;

/// Into how many parts the first dimension of a reduction is cut. Only its shape decides.
pub(super) fn parts(computation: &Computation, instruction: &Instruction) -> Option<usize> {
    let (Op::Reduce { dimensions, reducer }, &[x, _]) = (&instruction.op, &instruction.operands[..]) else {
        return None;
    };
    let shape = computation.shape(x);
    let results = computation.shape(instruction.result()).count();
    let regroups = matches!(reducer.as_binary()?, BinaryOp::Add | BinaryOp::Max | BinaryOp::Min);
    let first = shape.dims.iter().position(|&size| size > 1)?;
    let is_long = shape.count() >= LONG && shape.count() / 256 >= results;
    // The parts would run to the capacity.
    let is_masked = crate::plan::masks(computation, x).next().is_some();
    if !regroups || is_masked || !is_long || !dimensions.contains(&first) {
        return None;
    }
    let size = shape.dims[first];
    (4..=16).rev().find(|&parts| size.is_multiple_of(parts)).or(Some(size.min(16)))
}

pub(super) fn split(b: &Builder, op: &Op, operands: &[Value], parts: usize) -> Result<Value> {
    let (Op::Reduce { dimensions, reducer }, &[x, init]) = (op, operands) else { return b.apply(op.clone(), operands) };
    let mut dims = b.dims(x);
    let first = dims.iter().position(|&size| size > 1).unwrap_or(0);
    let size = dims[first];
    let even = dims[first] - dims[first] % parts;
    dims[first] /= parts;
    dims.insert(0, parts);
    // A maximum may meet its init many times, and a sum only once.
    let neutral = if reducer.as_binary() == Some(BinaryOp::Add) { b.scalar(b.element(x), -0.0)? } else { init };
    let reduce = |x, init, dimensions: Dims| b.apply(Op::Reduce { dimensions, reducer: reducer.clone() }, &[x, init]);
    let partial = reduce(
        b.reshape(b.slice_along(x, first, 0..even)?, &dims)?,
        neutral,
        dimensions.iter().map(|dimension| dimension + 1).collect(),
    )?;
    let total = reduce(partial, init, Dims::from_slice(&[0]))?;
    match reducer.as_binary().filter(|_| even < size) {
        Some(op) => b.binary(op, total, reduce(b.slice_along(x, first, even..size)?, neutral, dimensions.clone())?),
        None => Ok(total),
    }
}
