//! Reductions, running totals and ranking.

use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Value};

use super::{axes_or_all, list, op};
use crate::helpers::*;
use crate::{Context, OpDefinition};

type Reduction = fn(&Builder, Value, &[usize]) -> Result<Value>;

pub fn ops() -> Vec<OpDefinition> {
    let reduction = |name, function: Reduction| op(name, move |cx| over_axes(cx, function)).constants(&[1]);
    vec![
        reduction("ReduceSum", sum),
        reduction("ReduceMean", mean),
        reduction("ReduceProd", |b, x, axes| reduce(b, BinaryOp::Mul, x, axes)),
        reduction("ReduceMax", |b, x, axes| reduce(b, BinaryOp::Max, x, axes)),
        reduction("ReduceMin", |b, x, axes| reduce(b, BinaryOp::Min, x, axes)),
        reduction("ReduceSumSquare", |b, x, axes| sum(b, b.mul(x, x)?, axes)),
        reduction("ReduceL1", |b, x, axes| sum(b, b.abs(x)?, axes)),
        reduction("ReduceL2", |b, x, axes| norm(b, x, 2.0, |powers| sum(b, powers, axes))),
        reduction("ReduceLogSum", |b, x, axes| widened(b, x, |x| b.log(sum(b, x, axes)?))),
        reduction("ReduceLogSumExp", log_sum_exp),
        op("ArgMax", |cx| position_of_extreme(cx, true)),
        op("ArgMin", |cx| position_of_extreme(cx, false)),
        op("CumSum", |cx| running(cx, BinaryOp::Add)).constants(&[1]),
        op("CumProd", |cx| running(cx, BinaryOp::Mul)).constants(&[1]),
        op("LogCumSumExp", running_log_sum_exp),
        op("TopK", best).constants(&[1]),
    ]
}

fn over_axes(cx: &Context, function: Reduction) -> Result<Value> {
    let (x, keeps_all) = (cx.input(0)?, cx.attrs.or("noop_with_empty_axes", false)?);
    let given = list(cx, "axes", 1, if cx.node.op.name == "ReduceSum" { 13 } else { 18 })?.unwrap_or_default();
    let axes = axes_or_all((keeps_all || !given.is_empty()).then_some(&given), cx.rank(x))?;
    with_kept_dims(cx, function(cx, x, &axes)?, x, &axes)
}

fn with_kept_dims(cx: &Context, reduced: Value, x: Value, axes: &[usize]) -> Result<Value> {
    if cx.attrs.or("keepdims", true)? { keep_dims(cx, reduced, x, axes) } else { Ok(reduced) }
}

fn position_of_extreme(cx: &Context, greatest: bool) -> Result<Value> {
    let x = cx.input(0)?;
    let axis = axis(cx.attrs.or("axis", 0)?, cx.rank(x))?;
    let position = if cx.attrs.or("select_last_index", false)? {
        cx.sub(cx.size(&cx.sizes(x)[axis] - 1)?, arg_extreme(cx, cx.reverse(x, &[axis])?, axis, greatest)?)?
    } else {
        arg_extreme(cx, x, axis, greatest)?
    };
    with_kept_dims(cx, position, x, &[axis])
}

fn running(cx: &Context, kind: BinaryOp) -> Result<Value> {
    let x = cx.input(0)?;
    let (exclusive, reverse) = (cx.attrs.or("exclusive", false)?, cx.attrs.or("reverse", false)?);
    Running { axis: axis(cx.int(1)?, cx.rank(x))?, exclusive, reverse }.reduce(cx, kind, x)
}

fn running_log_sum_exp(cx: &Context) -> Result<Value> {
    let x = cx.input(0)?;
    Running { axis: axis(cx.attrs.or("axis", 0)?, cx.rank(x))?, exclusive: false, reverse: false }.log_sum_exp(cx, x)
}

fn best(cx: &Context) -> Result<[Value; 2]> {
    cx.attrs.ignore(&["sorted"]);
    let (x, k) = (cx.input(0)?, if cx.version() < 10 { cx.attrs.require("k")? } else { cx.int(1)? });
    let axis = axis(cx.attrs.or("axis", -1)?, cx.rank(x))?;
    let [values, positions] = top_k(cx, x, size(k)?, axis, cx.attrs.or("largest", true)?)?;
    Ok([values, cx.convert(positions, ElementType::I64)?])
}
