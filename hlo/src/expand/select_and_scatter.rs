//! `SelectAndScatter` of complex numbers. It takes one operand, so it is split into ops that take several.

use super::rules::Rule;
use crate::ElementType::I64;
use crate::{Builder, IndexDimensions, Op, Result, Shape, Value};

pub(super) const RULE: Rule = Rule {
    applies: |op, element, _| matches!(op, Op::SelectAndScatter { .. }) && element.is_complex(),
    expand: select_then_scatter,
};

pub(crate) fn select_then_scatter(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let (Op::SelectAndScatter { window, select, scatter }, &[x, source, init]) = (op, operands) else {
        return b.apply(op.clone(), operands);
    };
    let (shape, flat) = (b.shape(x), [b.shape(x).count()]);
    let positions = b.reshape(b.iota(Shape::new(I64, &flat), 0)?, &shape.dims)?;
    // Padding has position -1, which is never selected, and which the scatter skips.
    let reducer = Builder::region([shape.element, I64, shape.element, I64].map(Shape::scalar), |b, x| {
        let preferred = b.inline(select, &[x[0], x[2]])?[0];
        let stays = b.term(x[3]).lt(0) | (b.term(x[1]).ge(0) & preferred);
        Ok([b.select(stays.value()?, x[0], x[2])?, b.select(stays.value()?, x[1], x[3])?])
    })?;
    let search = Op::ReduceWindow { window: window.clone(), reducer };
    let selected = b.push(search, &[x, positions, init, b.scalar(I64, -1)?])?[1];
    let (collapsed, index_map) = ([0][..].into(), [0][..].into());
    let dimensions =
        Box::new(IndexDimensions { collapsed, index_map, index_vector: shape.rank(), ..Default::default() });
    let operands = [b.broadcast(init, &flat, &[])?, selected, source];
    b.reshape(b.apply(Op::Scatter { dimensions, combiner: scatter.clone() }, &operands)?, &shape.dims)
}
