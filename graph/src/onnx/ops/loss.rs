//! Loss functions.

use luffer_hlo::{Dims, ElementType, Result, Value};

use super::op;
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("NegativeLogLikelihoodLoss", |cx| widened(cx, cx.input(0)?, |x| negative_log_likelihood(cx, x))),
        op("SoftmaxCrossEntropyLoss", cross_entropy),
    ]
}

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn cross_entropy(cx: &Context) -> Result<[Value; 2]> {
    let scores = cx.input(0)?;
    let logarithms = log_softmax(cx, widen(cx, scores)?, &[axis(1, cx.rank(scores))?])?;
    let narrow = |result| cx.convert(result, cx.element(scores));
    Ok([narrow(negative_log_likelihood(cx, logarithms)?)?, narrow(logarithms)?])
}

fn negative_log_likelihood(cx: &Context, logarithms: Value) -> Result<Value> {
    let targets = cx.convert(cx.input(1)?, ElementType::I64)?;
    let column = cx.reshape_sized(targets, &unsqueezed_sizes(&cx.sizes(targets), &[1])?)?;
    let picked = pick(cx, take_along(cx, logarithms, column, 1)?, 1, 0)?;
    let mut weights = match cx.optional(2)? {
        Some(per_class) => take(cx, cx.convert(per_class, cx.element(picked))?, targets, 0, 0)?,
        None => cx.full_like(picked, 1)?,
    };
    let mut losses = cx.mul(cx.neg(picked)?, weights)?;
    if let Some(ignored) = cx.attrs.get("ignore_index")? {
        let counts = cx.ne(targets, int(cx, ignored)?)?;
        (losses, weights) = (keep_where(cx, counts, losses)?, keep_where(cx, counts, weights)?);
    }
    let total = |x| sum(cx, x, &(0..cx.rank(x)).collect::<Dims>());
    let reductions = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    match cx.attrs.choice("reduction", &reductions)? {
        Reduction::Mean => cx.div(total(losses)?, total(weights)?),
        Reduction::Sum => total(losses),
        Reduction::None => Ok(losses),
    }
}
