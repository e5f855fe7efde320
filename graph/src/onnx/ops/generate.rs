//! Ops that make a tensor from attributes and sizes.

use std::f64::consts::TAU;

use luffer_hlo::{ElementType, Result, Shape, Tensor, Value, ensure, invalid};

use super::{as_stated, as_stated_or_like_input, element_attribute, like, op};
use crate::helpers::*;
use crate::{Attribute, Attributes, Context, Node, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let window =
        |name, terms: &'static [f64]| op(name, move |cx| cosine_window(cx, terms)).constants(&[0]).half_if(as_stated);
    vec![
        op("Constant", |cx| constant_value(&cx.attrs)),
        op("ConstantOfShape", constant_of_shape).constants(&[0]).half_if(fills_with_half),
        op("EyeLike", eye_like).shapes(&[0]).half_if(as_stated_or_like_input),
        op("Range", range).constants(&[0, 1, 2]),
        op("OneHot", one_hot_values).constants(&[1]).half_if(like::<2>),
        window("HannWindow", &[0.5, -0.5]),
        op("HammingWindow", hamming_window).constants(&[0]).half_if(as_stated),
        window("BlackmanWindow", &[0.42, -0.5, 0.08]),
    ]
}

pub fn constant_value(attrs: &Attributes) -> Result<Tensor> {
    const NAMES: [&str; 8] = [
        "value",
        "sparse_value",
        "value_int",
        "value_ints",
        "value_float",
        "value_floats",
        "value_string",
        "value_strings",
    ];
    match NAMES.into_iter().find_map(|name| Some((name, attrs.raw(name)?))) {
        Some((name @ "value_floats", _)) => Ok(Tensor::vector(attrs.require::<&[f32]>(name)?.to_vec())),
        Some((name @ "value_strings", _)) => super::strings::vector(attrs.require(name)?),
        Some((_, Attribute::String(text))) => Tensor::from_strings(&[], [text]),
        Some((_, Attribute::Int(value))) => Ok(Tensor::scalar(*value)),
        Some((_, Attribute::Ints(values))) => Ok(Tensor::vector(values.clone())),
        Some((_, Attribute::Float(value))) => Ok(Tensor::scalar(*value)),
        Some((name, _)) => attrs.require::<&Tensor>(name).cloned(),
        None => Err(invalid!("attribute 'value' is missing")),
    }
}

fn fills_with_half(node: &Node, _: usize) -> bool {
    node.attrs().require::<&Tensor>("value").is_ok_and(|value| value.element() == ElementType::F16)
}

fn constant_of_shape(cx: &Context) -> Result<Value> {
    let value = cx.attrs.get::<&Tensor>("value")?.map_or(Ok(Tensor::scalar(0_f32)), |value| value.reshape(&[]))?;
    cx.broadcast_sized(cx.constant(value)?, &checked_sizes(cx, &cx.size_list(0)?)?, &[])
}

fn eye_like(cx: &Context) -> Result<Value> {
    let on_diagonal = cx.eq(diagonal_offsets(cx, &cx.input_sizes(0)?)?, int(cx, cx.attrs.or("k", 0)?)?)?;
    cx.convert(on_diagonal, element_attribute(cx, "dtype", cx.input_element(0)?)?)
}

fn range(cx: &Context) -> Result<Value> {
    let element = cx.input_element(0)?;
    let stash = element_attribute(cx, "stash_type", ElementType::F32)?;
    ensure!(cx.float(2)? != 0.0, "a range's step must not be 0");
    if let Some(range) = sized_range(cx)? {
        return Ok(range);
    }
    let count = if element.is_integer() {
        let (span, step) = (i128::from(cx.int(1)?) - i128::from(cx.int(0)?), i128::from(cx.int(2)?));
        ((span + step - step.signum()) / step) as f64
    } else {
        ((cx.float(1)? - cx.float(0)?) / cx.float(2)?).ceil()
    };
    let working = if element.is_narrow_float() { stash } else { element };
    let scalar = |index| cx.convert(cx.constant(cx.constant_input(index)?.reshape(&[])?)?, working);
    let steps = cx.iota(Shape::new(working, &[size(count.max(0.0) as i64)?]), 0)?;
    cx.convert(cx.add(scalar(0)?, cx.mul(steps, scalar(2)?)?)?, element)
}

fn one_hot_values(cx: &Context) -> Result<Value> {
    let mut indices = cx.convert(cx.input(0)?, ElementType::I64)?;
    let depth = match cx.contents(1) {
        Some([depth]) => depth.clone(),
        _ => size(cx.float(1)? as i64)?.into(),
    };
    if cx.version() >= 11 {
        indices = wrap_indices(cx, indices, &[&depth])?;
    }
    let hot = one_hot(cx, indices, depth, axis(cx.attrs.or("axis", -1)?, cx.rank(indices) + 1)?)?;
    let values = cx.reshape(cx.input(2)?, &[2])?;
    cx.select(hot, pick(cx, values, 0, 1)?, pick(cx, values, 0, 0)?)
}

fn hamming_window(cx: &Context) -> Result<Value> {
    let (alpha, beta): (f32, f32) = if cx.version() < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    cosine_window(cx, &[cx.attrs.or("alpha", alpha)?.into(), (-cx.attrs.or("beta", beta)?).into()])
}

/// The sum of `terms[k] * cos(2πkn / period)`.
fn cosine_window(cx: &Context, terms: &[f64]) -> Result<Value> {
    let length = size(cx.int(0)?)?;
    let period = length as f64 - if cx.attrs.or("periodic", true)? { 0.0 } else { 1.0 };
    let steps = cx.iota(Shape::new(ElementType::F64, &[length]), 0)?;
    let mut total = cx.full_like(steps, terms[0])?;
    for (k, &term) in terms.iter().enumerate().skip(1) {
        total = cx.add(total, times(cx, cx.cos(times(cx, steps, TAU * k as f64 / period)?)?, term)?)?;
    }
    cx.convert(total, element_attribute(cx, "output_datatype", ElementType::F32)?)
}
