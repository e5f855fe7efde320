//! Reductions, scans, ranking and searching.

use luffer_hlo::{BinaryOp, Builder, Dims, Direction, ElementType, Result, Tensor, Value, compose};

use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    use BinaryOp::*;
    let mut ops = vec![
        reduction("Mean", mean),
        reduction("EuclideanNorm", euclidean_norm),
        op("ArgMax", |cx| position_of_extreme(cx, true)).constants(&[1]),
        op("ArgMin", |cx| position_of_extreme(cx, false)).constants(&[1]),
        op("Cumsum", |cx| running(cx)?.reduce(cx, Add, cx.input(0)?)).constants(&[1]),
        op("Cumprod", |cx| running(cx)?.reduce(cx, Mul, cx.input(0)?)).constants(&[1]),
        op("CumulativeLogsumexp", |cx| running(cx)?.log_sum_exp(cx, cx.input(0)?)).constants(&[1]),
        op("TopK", |cx| greatest(cx, cx.attrs.require("k")?)).outputs(&["values", "indices"]),
        op("TopKV2", |cx| greatest(cx, cx.int(1)?)).constants(&[1]).outputs(&["values", "indices"]),
        op("InTopKV2", is_among_greatest),
        op("NthElement", nth_element).constants(&[1]),
        op("LowerBound", |cx| search(cx, Direction::Lt)),
        op("UpperBound", |cx| search(cx, Direction::Le)),
        op("Bucketize", bucketize),
    ];
    for (name, combine) in [("Sum", Add), ("Prod", Mul), ("Max", Max), ("Min", Min), ("All", And), ("Any", Or)] {
        ops.push(reduction(name, move |b, x, axes| reduce(b, combine, x, axes)));
    }
    ops
}

fn reduction(
    name: &'static str,
    function: impl Fn(&Builder, Value, &[usize]) -> Result<Value> + Send + Sync + 'static,
) -> Op {
    let lower = move |cx: &Context| {
        let x = cx.input(0)?;
        let axes = axes(&cx.ints(1)?, cx.rank(x))?;
        let reduced = function(cx, x, &axes)?;
        if cx.attrs.or("keep_dims", false)? { keep_dims(cx, reduced, x, &axes) } else { Ok(reduced) }
    };
    op(name, lower).constants(&[1])
}

fn euclidean_norm(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    widened(b, x, |x| b.sqrt(sum(b, b.mul(x, compose::conjugate(b, x)?)?, axes)?))
}

fn position_of_extreme(cx: &Context, greatest: bool) -> Result<Value> {
    let x = cx.input(0)?;
    cx.convert(
        arg_extreme(cx, x, axis(cx.int(1)?, cx.rank(x))?, greatest)?,
        cx.attrs.or("output_type", ElementType::I64)?,
    )
}

fn running(cx: &Context) -> Result<Running> {
    Ok(Running {
        axis: axis(cx.int(1)?, cx.input_rank(0)?)?,
        exclusive: cx.attrs.or("exclusive", false)?,
        reverse: cx.attrs.or("reverse", false)?,
    })
}

fn greatest(cx: &Context, count: i64) -> Result<[Value; 2]> {
    cx.attrs.ignore(&["sorted"]);
    let x = cx.input(0)?;
    let [values, positions] = top_k(cx, x, size(count)?, axis(-1, cx.rank(x))?, true)?;
    Ok([values, cx.convert(positions, cx.attrs.or("index_type", ElementType::I32)?)?])
}

fn is_among_greatest(cx: &Context) -> Result<Value> {
    let [predictions, targets, count] = cx.inputs()?;
    let [batch, classes] = dims_of(cx, predictions)?;
    let own = take_along(cx, predictions, cx.reshape(targets, &[batch, 1])?, 1)?;
    let better = cx.convert(compare(cx, Direction::Gt, predictions, own)?, cx.element(count))?;
    let is_finite = reduce(cx, BinaryOp::And, cx.is_finite(predictions)?, &[1])?;
    let targets = cx.term(targets);
    (cx.term(sum(cx, better, &[1])?).lt(count) & is_finite & targets.ge(0) & targets.lt(classes as i64)).value()
}

fn nth_element(cx: &Context) -> Result<Value> {
    let (x, position) = (cx.input(0)?, size(cx.int(1)?)?);
    let along = axis(-1, cx.rank(x))?;
    pick(cx, top_k(cx, x, position + 1, along, cx.attrs.or("reverse", false)?)?[0], along, position)
}

/// A binary search for how many of each row's sorted entries stand in the given order to each of its values.
fn search(cx: &Context, order: Direction) -> Result<Value> {
    let [sorted, values] = cx.inputs()?;
    let [_, length] = dims_of(cx, sorted)?;
    let mut passed = cx.term(cx.full(&cx.shape(values).with_element(ElementType::I64), 0)?);
    for step in (0..usize::BITS - length.leading_zeros()).rev().map(|bit| 1_i64 << bit) {
        let entries = (passed + (step - 1)).then(|b, places| take_along(b, sorted, places, 1));
        passed = ((passed + step).le(length as i64) & entries.compare(order, values)).select(passed + step, passed);
    }
    passed.convert(cx.attrs.or("out_type", ElementType::I32)?).value()
}

fn bucketize(cx: &Context) -> Result<Value> {
    let (x, boundaries): (_, &[f32]) = (widen(cx, cx.input(0)?)?, cx.attrs.require("boundaries")?);
    let column: Dims = cx.dims(x).into_iter().chain([1]).collect();
    let boundaries = cx.convert(cx.constant(Tensor::vector(boundaries.to_vec()))?, cx.element(x))?;
    let reached = cx.not(compare(cx, Direction::Lt, cx.reshape(x, &column)?, boundaries)?)?;
    sum(cx, cx.convert(reached, ElementType::I32)?, &[cx.rank(x)])
}
