//! Updates that would cost as much as the tensor they change, though they write only a part.

use super::{Node, Rewriter};
use crate::{BinaryOp, Builder, Dims, ElementType, IndexDimensions, Op, Shape, Value, Values};

/// How many updates in a row are looked through.
const MAX_CHAIN: usize = 16;
/// A smaller tensor is passed over as quickly as a part of it is found.
const LEAST_ELEMENTS: usize = 32;

/// `select(p, update(x), x)` becomes an update of `x` that writes only where `p` holds. Both sides may be updates.
pub(super) fn guard(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Select, &[predicate, on_true, on_false]) = (node.op, node.operands) else { return None };
    if node.shape().count() < LEAST_ELEMENTS {
        return None;
    }
    let histories = [on_true, on_false].map(|value| history(r, value, predicate));
    let mut x = *histories[0].iter().find(|value| histories[1].contains(value))?;
    let updates = histories.map(|history| history.into_iter().take_while(|&value| value != x).collect::<Values>());
    for (updates, when) in updates.into_iter().zip([true, false]) {
        x = updates.into_iter().rev().try_fold(x, |x, update| guarded(r, update, x, predicate, when))?;
    }
    Some(x)
}

/// A value and those that it is an update of, for as long as `predicate` can be moved into the updates.
fn history(r: &Rewriter, value: Value, predicate: Value) -> Values {
    let before = |&value: &Value| match r.producer(value)? {
        (Op::DynamicUpdateSlice, &[x, ..]) => Some(x),
        (Op::Scatter { dimensions, .. }, &[x, indices, _]) if can_skip(r, dimensions, x, indices, predicate) => Some(x),
        _ => None,
    };
    std::iter::successors(Some(value), before).take(MAX_CHAIN).collect()
}

/// Does `update` to `x` instead, and only where the predicate is `when`.
fn guarded(r: &mut Rewriter, update: Value, x: Value, predicate: Value, when: bool) -> Option<Value> {
    let (op, mut operands) = r.producer(update).map(|(op, operands)| (op.clone(), Values::from_slice(operands)))?;
    operands[0] = x;
    let (chosen, otherwise) = match &op {
        Op::Scatter { dimensions, .. } => {
            let indices = r.shape(operands[1]).clone();
            let outside = r.full(&indices, indices.element.integer_range()?.1 as u64)?;
            (at_windows(r, predicate, operands[1], dimensions)?, outside)
        }
        _ => (under(r, predicate, &operands)?, under(r, x, &operands)?),
    };
    let [on_true, on_false] = if when { [operands[1], otherwise] } else { [otherwise, operands[1]] };
    operands[1] = r.apply(Op::Select, &[chosen, on_true, on_false])?;
    r.apply(op, &operands)
}

/// Whether the predicate is the same all over each window of a scatter, and the greatest index lies outside.
fn can_skip(r: &Rewriter, dimensions: &IndexDimensions, x: Value, indices: Value, predicate: Value) -> bool {
    let Some((Op::Broadcast { mapping, .. }, &[source])) = r.producer(predicate) else { return false };
    let is_one_wide = |d: &usize| dimensions.collapsed.contains(d) || dimensions.operand_batch.contains(d);
    let greatest = r.shape(indices).element.integer_range().map_or(0, |(_, greatest)| greatest);
    mapping.iter().zip(&r.shape(source).dims).all(|(dimension, &size)| size == 1 || is_one_wide(dimension))
        && dimensions.index_map.iter().any(|&dimension| r.shape(x).dims[dimension] as i128 <= greatest)
}

/// For each component of a scatter's indices, the element of `x` where its window starts.
fn at_windows(r: &mut Rewriter, x: Value, indices: Value, dimensions: &IndexDimensions) -> Option<Value> {
    let (shape, to) = (r.shape(x).clone(), r.shape(indices).clone());
    if let Some((Op::Broadcast { .. }, &[source])) = r.producer(x)
        && r.shape(source).count() == 1
    {
        let scalar = r.reshape(source, &[])?;
        return r.broadcast(scalar, &to.dims, &[]);
    }
    let collapsed = shape.dimensions_except(&[&dimensions.operand_batch]);
    let elements = IndexDimensions { window: Dims::new(), collapsed, ..dimensions.clone() };
    let gather = Op::Gather { dimensions: Box::new(elements), slice_sizes: Dims::from_elem(1, shape.rank()) };
    let gathered = r.apply(gather, &[x, indices])?;
    r.broadcast(gathered, &to.dims, &to.dimensions_except(&[&[dimensions.index_vector]]))
}

/// The part of `x` that a `DynamicUpdateSlice` with these operands covers.
fn under(r: &mut Rewriter, x: Value, operands: &[Value]) -> Option<Value> {
    r.apply(Op::DynamicSlice(r.shape(operands[1]).dims.clone()), &[&[x], &operands[2..]].concat())
}

/// `total + update(zeros)`, which is the gradient of a lookup, adds to `total` only where the update writes.
pub(super) fn accumulate(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Binary(BinaryOp::Add), &[x, y]) = (node.op, node.operands) else { return None };
    let shape = node.shape();
    if shape.count() < LEAST_ELEMENTS || matches!(shape.element, ElementType::Bool | ElementType::F8E8M0Fnu) {
        return None;
    }
    let (total, terms) = terms(r, y).map(|terms| (x, terms)).or_else(|| Some((y, terms(r, x)?)))?;
    terms.into_iter().rev().try_fold(total, |total, term| match term {
        Term::Block(operands) => add_block(r, total, operands),
        Term::Padded(block, starts) => {
            let starts = starts.iter().map(|&start| r.full(&Shape::scalar(ElementType::I64), start as u64));
            let operands = [Some(total), Some(block)].into_iter().chain(starts).collect::<Option<_>>()?;
            add_block(r, total, operands)
        }
        Term::Windows(dimensions, [indices, updates]) => {
            let combiner = Builder::reducer(BinaryOp::Add, shape.element).ok()?;
            r.apply(Op::Scatter { dimensions, combiner }, &[total, indices, updates])
        }
    })
}

fn add_block(r: &mut Rewriter, total: Value, mut operands: Values) -> Option<Value> {
    let old = under(r, total, &operands)?;
    (operands[0], operands[1]) = (total, r.apply(Op::Binary(BinaryOp::Add), &[old, operands[1]])?);
    r.apply(Op::DynamicUpdateSlice, &operands)
}

/// A tensor that is zero but for a part.
enum Term {
    /// The operands of a `DynamicUpdateSlice`.
    Block(Values),
    Padded(Value, Dims),
    /// The indices and updates of a scatter.
    Windows(Box<IndexDimensions>, [Value; 2]),
}

/// `value` as a sum of such terms, the last first.
fn terms(r: &Rewriter, mut value: Value) -> Option<Vec<Term>> {
    let is_zero = |value| r.splat(value).is_some_and(crate::Tensor::has_only_zero_bits);
    let whole = r.shape(value);
    let is_part = |part| r.shape(part).count() <= whole.count() / 4;
    // Narrow floats round at each step, so the order of their terms shows.
    let reorders = !whole.element.is_narrow_float();
    let mut terms = Vec::new();
    while terms.is_empty() || !is_zero(value) {
        let (op, operands) = r.producer(value).filter(|_| terms.is_empty() || reorders && terms.len() < MAX_CHAIN)?;
        let (term, rest) = match (op, operands) {
            (Op::DynamicUpdateSlice, &[rest, block, ..]) if is_part(block) => {
                let mut operands = Values::from_slice(operands);
                operands[1] = if is_zero(rest) { block } else { added_by(r, &operands)? };
                (Term::Block(operands), rest)
            }
            (Op::Pad(padding), &[block, filler]) if is_part(block) && is_zero(filler) => {
                let is_plain = padding.iter().all(|pad| pad.low >= 0 && pad.high >= 0 && pad.interior == 0);
                let starts = padding.iter().map(|pad| pad.low as usize).collect();
                (is_plain.then_some(Term::Padded(block, starts))?, filler)
            }
            (Op::Scatter { dimensions, combiner }, &[rest, indices, updates]) if is_part(updates) => {
                let is_single = r.shape(indices).dims.iter().enumerate().all(|(dimension, &size)| {
                    size == 1 || dimension == dimensions.index_vector || dimensions.indices_batch.contains(&dimension)
                });
                let adds = combiner.as_binary() == Some(BinaryOp::Add) && (reorders || is_single);
                let sets = super::indexing::overwrites(combiner) && is_single && is_zero(rest);
                ((adds || sets).then(|| Term::Windows(dimensions.clone(), [indices, updates]))?, rest)
            }
            _ => return None,
        };
        terms.push(term);
        value = rest;
    }
    Some(terms)
}

/// What a `DynamicUpdateSlice` with these operands adds to the elements that it replaces, if that is all it does.
fn added_by(r: &Rewriter, operands: &[Value]) -> Option<Value> {
    let (Op::Binary(BinaryOp::Add), &[x, y]) = r.producer(operands[1])? else { return None };
    let is_old = |value| match r.producer(value) {
        Some((Op::DynamicSlice(_), read)) => read[0] == operands[0] && read[1..] == operands[2..],
        _ => false,
    };
    [(x, y), (y, x)].into_iter().find(|&(old, _)| is_old(old)).map(|(_, added)| added)
}
