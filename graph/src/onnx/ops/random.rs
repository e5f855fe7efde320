//! Ops that draw random numbers. The reader gives each such node a key as a last, captured input.

use luffer_hlo::{BinaryOp, ElementType, Result, Shape, Tensor, Value, compose, ensure, invalid};

use super::{as_stated, as_stated_or_like_input, element_attribute, op};
use crate::helpers::*;
use crate::lower::Operands;
use crate::{Attribute, Attributes, Context, Node, OpDefinition, Operand, TensorId};

pub fn ops() -> Vec<OpDefinition> {
    let given = |cx: &Context| Ok(Shape { element: ElementType::F32, dims: sizes(cx.attrs.require("shape")?)? });
    vec![
        op("RandomUniform", move |cx| uniform(cx, &given(cx)?)).half_if(as_stated),
        op("RandomUniformLike", |cx| uniform(cx, cx.input_shape(0)?)).shapes(&[0]).half_if(as_stated_or_like_input),
        op("RandomNormal", move |cx| normal(cx, &given(cx)?)).half_if(as_stated),
        op("RandomNormalLike", |cx| normal(cx, cx.input_shape(0)?)).shapes(&[0]).half_if(as_stated_or_like_input),
        op("Bernoulli", bernoulli).half_if(as_stated_or_like_input),
        op("Multinomial", multinomial),
        op("Dropout", dropout),
    ]
}

/// Whether the node needs a key. Dropout does only if it may be training.
pub fn draws_random_numbers(node: &Node, fixed_weight: impl FnOnce(TensorId) -> Option<Tensor>) -> bool {
    let may_hold = |flag| fixed_weight(flag).is_none_or(|flag| flag.bytes() != [0]);
    node.op.domain.is_empty()
        && match &*node.op.name {
            "Dropout" => node.inputs.get(2).copied().flatten().is_some_and(may_hold),
            "RandomUniform" | "RandomUniformLike" | "RandomNormal" | "RandomNormalLike" => true,
            name => name == "Bernoulli" || name == "Multinomial",
        }
}

pub fn seed(attrs: &Attributes) -> Result<Option<u64>> {
    match attrs.raw("seed") {
        Some(&Attribute::Int(seed)) => Ok(Some(seed as u64)),
        _ => Ok(attrs.get::<f32>("seed")?.map(|seed| seed.to_bits().into())),
    }
}

fn words(cx: &Context, dims: &[usize]) -> Result<Value> {
    cx.attrs.ignore(&["seed"]);
    let captures = cx.operands_from(cx.input_count())?;
    let key = captures.last().ok_or_else(|| invalid!("the node has no random key; only a model's reader adds one"))?;
    random_words(cx, key.value(cx)?, dims)
}

/// Uniform numbers in `[0, 1)` with the shape of the floats `like`.
fn chances(cx: &Context, like: &Shape) -> Result<Value> {
    let element = working_type(like.element);
    compose::uniform(cx, words(cx, &like.dims)?, cx.scalar(element, 0)?, cx.scalar(element, 1)?)
}

/// A distribution's parameter, in the type of the result.
fn parameter(cx: &Context, like: &Shape, name: &str, default: f32) -> Result<Value> {
    cx.scalar(element_attribute(cx, "dtype", like.element)?, cx.attrs.or(name, default)?)
}

fn uniform(cx: &Context, like: &Shape) -> Result<Value> {
    compose::uniform(cx, words(cx, &like.dims)?, parameter(cx, like, "low", 0.0)?, parameter(cx, like, "high", 1.0)?)
}

fn normal(cx: &Context, like: &Shape) -> Result<Value> {
    compose::normal(cx, words(cx, &like.dims)?, parameter(cx, like, "mean", 0.0)?, parameter(cx, like, "scale", 1.0)?)
}

fn bernoulli(cx: &Context) -> Result<Value> {
    let shape = cx.input_shape(0)?;
    cx.convert(cx.lt(chances(cx, shape)?, widen(cx, cx.input(0)?)?)?, element_attribute(cx, "dtype", shape.element)?)
}

/// A sample's class is the number of cumulative probabilities that a uniform number reaches.
fn multinomial(cx: &Context) -> Result<Value> {
    let (logits, samples) = (widen(cx, cx.input(0)?)?, size(cx.attrs.or("sample_size", 1)?)?);
    let [batch, classes] = dims_of(cx, logits)?;
    ensure!(classes > 0, "expected at least one class, found {}", cx.shape(logits));
    let running = Running { axis: 1, exclusive: false, reverse: false };
    let bounds = running.reduce(cx, BinaryOp::Add, softmax(cx, logits, &[1])?)?;
    let drawn = chances(cx, &cx.shape(logits).with_dims(&[batch, samples]))?;
    let dims = [batch, samples, classes - 1];
    let bounds = cx.broadcast(cx.slice_along(bounds, 1, 0..classes - 1)?, &dims, &[0, 2])?;
    let reached = cx.ge(cx.broadcast(drawn, &dims, &[0, 1])?, bounds)?;
    sum(cx, cx.convert(reached, element_attribute(cx, "dtype", ElementType::I32)?)?, &[2])
}

fn dropout(cx: &Context) -> Result<Operands> {
    let shape = cx.input_shape(0)?;
    if cx.node.captures == 0 {
        cx.attrs.ignore(&["ratio", "seed", "is_test"]);
        let mask =
            cx.full(&shape.with_element(if cx.version() < 10 { shape.element } else { ElementType::Bool }), 1)?;
        return Ok([cx.operand(0)?.clone(), Operand::computed(cx, mask)].into_iter().collect());
    }
    let x = widen(cx, cx.input(0)?)?;
    let ratio = cx.optional(1)?.map_or_else(|| number(cx, x, 0.5), |ratio| cx.convert(ratio, cx.element(x)))?;
    let ratio = keep_where(cx, cx.reshape(cx.input(2)?, &[])?, cx.reshape(ratio, &[])?)?;
    let kept = cx.ge(chances(cx, shape)?, ratio)?;
    let scaled = keep_where(cx, kept, cx.div(x, cx.sub(number(cx, x, 1)?, ratio)?)?)?;
    Ok([cx.convert(scaled, shape.element)?, kept].map(|value| Operand::computed(cx, value)).into_iter().collect())
}
