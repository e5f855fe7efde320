//! Windows that are something simpler.

use super::{Node, Rewriter};
use crate::scan::Scan;
use crate::{Builder, Op, PadDimension, Value};

pub(super) fn absorb_pad(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::ReduceWindow { window, reducer }, &[x, init]) = (node.op, node.operands) else { return None };
    let (Op::Pad(padding), &[source, filler]) = r.producer(x)? else { return None };
    if filler != init {
        return None;
    }
    let mut window = window.clone();
    for (dimension, &PadDimension { low, high, interior }) in window.iter_mut().zip(padding) {
        if dimension.lhs_dilation != 1 || interior != 0 || low.min(high) < 0 {
            return None;
        }
        dimension.low += low;
        dimension.high += high;
    }
    r.apply(Op::ReduceWindow { window, reducer: reducer.clone() }, &[source, init])
}

pub(super) fn scan(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::ReduceWindow { window, reducer }, &[x, init]) = (node.op, node.operands) else { return None };
    let scan = Scan::recognize(window, &r.shape(x).dims, reducer, r.splat(init)?)?;
    let operands = [x, init];
    let cumulative = Builder::region(operands.map(|x| r.shape(x).clone()), |b, x| Ok([scan.build(b, x[0], x[1])?]));
    r.inline(&*cumulative.ok()?, &operands)?.pop()
}
