//! Splits a scatter of many updates, so that threads can share it.
//!
//! | Into | A part has | And takes |
//! |---|---|---|
//! | Few elements, as a histogram | Its own copy of the elements | Its share of the updates |
//! | Many short rows in order, as a sparse product | Its share of the rows | The updates that fall there |

use luffer_hlo::{BinaryOp, Builder, Computation, Dims, ElementType, IndexDimensions, Instruction, Op, Result, Value};

/// More would cost more to add up than few threads gain.
const PARTS: usize = 4;
/// Fewer are done before another thread has started.
const LEAST_UPDATES: usize = 1 << 16;
/// The copies must stay in the cache, and be less work than the updates.
const MOST_ELEMENTS: usize = 1 << 16;

/// Each owner of rows reads all indices, so more would gain little.
const OWNERS: usize = 2;
/// How many instructions behind the indices are looked at.
const MAX_SEARCHED: usize = 32;
/// A shorter row is written as quickly as its index is read, and a longer one is shared by its columns.
const ROW_BYTES: std::ops::RangeInclusive<usize> = 64..=512;

pub(super) fn pays(computation: &Computation, instruction: &Instruction) -> bool {
    has_few_elements(computation, instruction) || has_short_rows(computation, instruction)
}

pub(super) fn split(b: &Builder, old: &Computation, scatter: &Instruction, operands: &[Value]) -> Result<Value> {
    (if has_few_elements(old, scatter) { by_copies } else { by_owners })(b, &scatter.op, operands)
}

fn has_short_rows(computation: &Computation, instruction: &Instruction) -> bool {
    let (Op::Scatter { dimensions, .. }, &[x, indices, updates]) = (&instruction.op, &instruction.operands[..]) else {
        return false;
    };
    // An owner's test of each index is quick only if the processor can predict it.
    if !seems_sorted(computation, indices, &mut { MAX_SEARCHED }) {
        return false;
    }
    let [x, indices, updates] = [x, indices, updates].map(|value| computation.shape(value));
    let names_rows = dimensions.index_map[..] == [0] && dimensions.collapsed.contains(&0);
    names_rows
        && dimensions.operand_batch.is_empty()
        && matches!(indices.element, ElementType::I32 | ElementType::I64)
        && (MOST_ELEMENTS..1 << 30).contains(&x.count())
        && x.dims[0].is_multiple_of(OWNERS)
        && updates.count() >= x.count()
        && ROW_BYTES.contains(&(updates.bytes() / indices.count()))
}

/// Whether indices are made from a running sum, as the rows of a compressed matrix are.
fn seems_sorted(computation: &Computation, indices: Value, budget: &mut usize) -> bool {
    let Some(Instruction { op, operands, .. }) = computation.definition(indices).filter(|_| *budget > 0) else {
        return false;
    };
    *budget -= 1;
    matches!(op, Op::Cumulative { .. }) || operands.iter().any(|&operand| seems_sorted(computation, operand, budget))
}

fn by_owners(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let (Op::Scatter { dimensions, combiner }, &[x, indices, updates]) = (op, operands) else {
        return b.apply(op.clone(), operands);
    };
    let dims = b.dims(x);
    let rows = dims[0] / OWNERS;
    let indices = repeated(b, indices, OWNERS)?;
    let own = (b.term(indices) - b.term(b.iota(b.shape(indices), 0)?) * rows as i64).value()?;
    let shares = b.reshape(x, &[&[OWNERS, rows], &dims[1..]].concat())?;
    let scatter = Op::Scatter { dimensions: batched(dimensions), combiner: combiner.clone() };
    b.reshape(b.apply(scatter, &[shares, own, repeated(b, updates, OWNERS)?])?, &dims)
}

fn repeated(b: &Builder, x: Value, times: usize) -> Result<Value> {
    b.broadcast(x, &[&[times], &b.dims(x)[..]].concat(), &(1..=b.rank(x)).collect::<Dims>())
}

/// With a first dimension of parts in every operand.
fn batched(dimensions: &IndexDimensions) -> Box<IndexDimensions> {
    let shifted = |list: &[usize]| list.iter().map(|dimension| dimension + 1).collect::<Dims>();
    Box::new(IndexDimensions {
        window: shifted(&dimensions.window),
        collapsed: shifted(&dimensions.collapsed),
        operand_batch: Dims::from_slice(&[0]),
        indices_batch: Dims::from_slice(&[0]),
        index_map: shifted(&dimensions.index_map),
        index_vector: dimensions.index_vector + 1,
    })
}

fn has_few_elements(computation: &Computation, instruction: &Instruction) -> bool {
    let (Op::Scatter { dimensions, combiner }, &[x, _, updates]) = (&instruction.op, &instruction.operands[..]) else {
        return false;
    };
    let elements = computation.shape(x).count();
    let updates = computation.shape(updates);
    let is_long = updates.count() >= LEAST_UPDATES.max(PARTS * elements) && updates.dims[0] >= PARTS;
    let lists_indices_first =
        dimensions.index_vector != 0 && !dimensions.window.contains(&0) && dimensions.operand_batch.is_empty();
    let regroups = matches!(combiner.as_binary(), Some(BinaryOp::Add | BinaryOp::Max | BinaryOp::Min));
    regroups && is_long && lists_indices_first && (1..=MOST_ELEMENTS).contains(&elements)
}

fn by_copies(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let (Op::Scatter { dimensions, combiner }, &[x, indices, updates]) = (op, operands) else {
        return b.apply(op.clone(), operands);
    };
    let shape = b.shape(x);
    let size = b.dims(updates)[0];
    let combine = combiner.as_binary().unwrap_or(BinaryOp::Add);
    let even = size - size % PARTS;
    let in_parts = |x| b.reshape(b.slice_along(x, 0, 0..even)?, &[&[PARTS, even / PARTS], &b.dims(x)[1..]].concat());
    // A maximum may meet the old elements many times, and a sum only once.
    let neutral = if combine == BinaryOp::Add { b.full(&shape, -0.0)? } else { x };
    let copies = repeated(b, neutral, PARTS)?;
    let scatter = Op::Scatter { dimensions: batched(dimensions), combiner: combiner.clone() };
    let parts = b.apply(scatter, &[copies, in_parts(indices)?, in_parts(updates)?])?;
    let part = |number: usize| b.reshape(b.slice_along(parts, 0, number..number + 1)?, &shape.dims);
    let total = (0..PARTS).try_fold(x, |total, number| b.binary(combine, total, part(number)?))?;
    b.apply(op.clone(), &[total, b.slice_along(indices, 0, even..size)?, b.slice_along(updates, 0, even..size)?])
}
