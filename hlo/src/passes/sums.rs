//! Gives float sums the forms in which compiled code keeps them accurate.

use super::{Node, Rewriter};
use crate::{BinaryOp, Builder, Op, Value, Values, summation};

pub(super) fn separate(r: &mut Rewriter, node: &Node) -> Option<Values> {
    let ops = summation::separate(node.op)?;
    let operands = |first| node.operands.iter().copied().skip(first).step_by(node.shapes.len()).collect::<Values>();
    ops.into_iter().enumerate().map(|(number, op)| r.apply(op, &operands(number))).collect()
}

pub(super) fn widen_scatter(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Scatter { dimensions, combiner }, &[x, indices, updates]) = (node.op, node.operands) else { return None };
    let wide = summation::scatter_accumulator(r.shape(x), r.shape(updates), combiner)?;
    let scatter = Op::Scatter { dimensions: dimensions.clone(), combiner: Builder::reducer(BinaryOp::Add, wide).ok()? };
    let operands = [r.apply(Op::Convert(wide), &[x])?, indices, r.apply(Op::Convert(wide), &[updates])?];
    let sums = r.apply(scatter, &operands)?;
    r.apply(Op::Convert(node.shape().element), &[sums])
}
