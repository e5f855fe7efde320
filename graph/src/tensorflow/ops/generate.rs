//! Ops that make a tensor from a few scalars.

use luffer_hlo::{ElementType, Result, Shape, Value, ensure};

use super::{Op, op, scalar};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("Fill", |cx| cx.broadcast_sized(scalar(cx, 1)?, &checked_sizes(cx, &cx.size_list(0)?)?, &[]))
            .constants(&[0]),
        op("ZerosLike", |cx| filled_like(cx, 0)).shapes(&[0]),
        op("OnesLike", |cx| filled_like(cx, 1)).shapes(&[0]),
        op("Empty", empty).constants(&[0]),
        op("Range", range).constants(&[0, 1, 2]),
        op("LinSpace", linear_space).constants(&[2]),
        op("OneHot", one_hot_values).constants(&[1]),
    ]
}

fn empty(cx: &Context) -> Result<Value> {
    cx.attrs.ignore(&["init"]);
    cx.full(&Shape { element: cx.attrs.require("dtype")?, dims: sizes(&cx.ints(0)?)? }, 0)
}

fn filled_like(cx: &Context, number: i32) -> Result<Value> {
    broadcast_to(cx, cx.scalar(cx.input_element(0)?, number)?, &cx.input_sizes(0)?)
}

fn range(cx: &Context) -> Result<Value> {
    if let Some(range) = sized_range(cx)? {
        return Ok(range);
    }
    let element = cx.input_element(0)?;
    let start = cx.float(0)?;
    let limit = cx.float(1)?;
    let delta = cx.float(2)?;
    ensure!(delta != 0.0 && (limit - start) * delta >= 0.0, "a step of {delta} does not lead from {start} to {limit}");
    let count = match element {
        _ if element.is_integer() => cx.int(1)?.abs_diff(cx.int(0)?).div_ceil(cx.int(2)?.unsigned_abs()) as f64,
        ElementType::F64 => ((limit - start) / delta).ceil(),
        _ => ((limit as f32 - start as f32) / delta as f32).ceil().into(),
    };
    let steps = cx.convert(positions(cx, &[size(count as i64)?], 0)?, element)?;
    cx.add(cx.mul(steps, scalar(cx, 2)?)?, scalar(cx, 0)?)
}

fn linear_space(cx: &Context) -> Result<Value> {
    let (start, stop, count) = (scalar(cx, 0)?, scalar(cx, 1)?, factor("a count", cx.int(2)?)?);
    let (steps, last) = (cx.term(positions(cx, &[count], 0)?), (count as i64 - 1).max(1));
    let spaced = steps.convert(cx.element(start)) * ((cx.term(stop) - start) / last) + start;
    steps.eq(last).select(stop, spaced).value()
}

fn one_hot_values(cx: &Context) -> Result<Value> {
    let indices = cx.input(0)?;
    let chosen = one_hot(cx, indices, size(cx.int(1)?)?, axis(cx.attrs.or("axis", -1)?, cx.rank(indices) + 1)?)?;
    cx.select(chosen, scalar(cx, 2)?, scalar(cx, 3)?)
}
