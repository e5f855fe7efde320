//! The rule of each step.

use super::{Backward, Cotangents, contraction, control, elementwise, indexing, linear, movement, reduction};
use crate::builder::{Action, Step};
use crate::{Error, Op, Result, Source, unsupported};

pub(super) fn apply(cx: &Backward, action: &Action) -> Result<Cotangents> {
    match action {
        Action::Apply(op) => primitive(cx, op),
        Action::Custom(_, Some(rule)) => cx.ask(&**rule),
        Action::Iota(..) | Action::Custom(_, None) => Ok(Vec::new()),
        Action::Broadcast(_, mapping) => movement::broadcast(cx, mapping),
        Action::Reshape(_) => movement::reshape(cx),
        Action::Slice { dimension, start, stride, .. } => movement::slice_along(cx, *dimension, start, *stride),
        Action::Pad { dimension, low, high } => movement::pad_along(cx, *dimension, low, high),
        Action::DynamicSlice(_) => indexing::dynamic_slice(cx),
        Action::Gather(dimensions, _) => indexing::gather(cx, dimensions),
    }
}

fn primitive(cx: &Backward, op: &Op) -> Result<Cotangents> {
    match op {
        // These read nothing or give integers, so no cotangent reaches them.
        Op::Constant(_) | Op::Iota { .. } | Op::Size(_) | Op::Compare { .. } => Ok(Vec::new()),
        Op::Decode(_) | Op::Encode(_) | Op::DotAdd(_) => Ok(Vec::new()),

        Op::Unary(op) => elementwise::unary(cx, *op),
        Op::Binary(op) => elementwise::binary(cx, *op),
        Op::Select => elementwise::select(cx),
        Op::Convert(_) => cx.each(|_| elementwise::convert(cx, cx.cotangent(0)?, cx.inputs[0])),
        Op::ReducePrecision { .. } | Op::Reverse(_) => cx.each(|_| cx.apply(op.clone(), &[cx.cotangent(0)?])),
        Op::Barrier => cx.each(|position| cx.apply(Op::Barrier, &[cx.cotangent(position)?])),

        Op::Mask { .. } => movement::mask(cx, op),
        Op::Broadcast { mapping, .. } => movement::broadcast(cx, mapping),
        Op::Reshape(_) => movement::reshape(cx),
        Op::Transpose(permutation) => cx.each(|_| movement::sort_dimensions(cx, cx.cotangent(0)?, permutation)),
        Op::Slice(ranges) => movement::slice(cx, ranges),
        Op::Pad(padding) => movement::pad(cx, padding),
        Op::Concatenate(dimension) => movement::concatenate(cx, *dimension),

        Op::DynamicSlice(_) => indexing::dynamic_slice(cx),
        Op::DynamicUpdateSlice => indexing::dynamic_update_slice(cx),
        Op::Gather { dimensions, .. } => indexing::gather(cx, dimensions),
        Op::Scatter { dimensions, combiner } => indexing::scatter(cx, dimensions, combiner),
        Op::Sort { dimension, comparator } => indexing::sort(cx, *dimension, comparator),
        Op::TopK(_) => indexing::top_k(cx),

        Op::Dot { dimensions, element } => contraction::dot(cx, dimensions, *element),
        Op::Convolution(convolution) => contraction::convolution(cx, convolution),

        Op::Reduce { dimensions, reducer } => reduction::reduce(cx, dimensions, reducer),
        Op::ReduceWindow { window, reducer } => reduction::reduce_window(cx, window, reducer),
        Op::SelectAndScatter { .. } => reduction::select_and_scatter(cx, op),
        Op::Cumulative { dimension, reverse, reducer } => reduction::cumulative(cx, *dimension, *reverse, reducer),

        Op::While { condition, body } => control::while_loop(cx, condition, body),
        Op::Case(branches) => control::case(cx, branches),
        Op::Call(callee) => control::call(cx, callee),

        Op::Cholesky { lower } => linear::cholesky(cx, *lower),
        Op::TriangularSolve(solve) => linear::triangular_solve(cx, *solve),
        Op::Fft { kind, lengths } => linear::fft(cx, *kind, lengths),

        Op::CustomCall(call) => match cx.call_rule(&call.target) {
            Some(rule) => Backward { config: &call.config, ..*cx }.ask(&*rule),
            None => Err(unsupported!("no gradient is registered for the custom call `{}`", call.target)),
        },
        Op::Bitcast(_) => Err(unsupported!("floats that are made from the bits of others have no gradient")),
        Op::Contract(_) => Err(unsupported!("a product of encoded factors has no gradient")),
    }
}

/// Names the node or line of a step, unless that is the place of the step around it.
pub(super) fn blame(error: Error, step: &Step, outer: &Source) -> Error {
    match step.source.name().filter(|&name| Some(name) != outer.name()) {
        Some(name) => error.at(format_args!("the gradient of '{name}'")),
        None => error,
    }
}
