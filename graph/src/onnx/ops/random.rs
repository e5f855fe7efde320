//! Ops that draw random numbers. The reader gives each such node a key as a last, captured input.

use luffer_hlo::{BinaryOp, ElementType, Result, Size, Sizes, Tensor, Value, compose, ensure, invalid};

use super::{as_stated, as_stated_or_like_input, element_attribute, op};
use crate::helpers::*;
use crate::lower::Operands;
use crate::{Attribute, Attributes, Context, Node, OpDefinition, Operand, TensorId};

pub fn ops() -> Vec<OpDefinition> {
    let given = |cx: &Context| Ok((ElementType::F32, to_sizes(&sizes(cx.attrs.require("shape")?)?)));
    let like = |cx: &Context| Ok((cx.input_element(0)?, cx.input_sizes(0)?));
    vec![
        op("RandomUniform", move |cx| uniform(cx, given(cx)?)).half_if(as_stated),
        op("RandomUniformLike", move |cx| uniform(cx, like(cx)?)).shapes(&[0]).half_if(as_stated_or_like_input),
        op("RandomNormal", move |cx| normal(cx, given(cx)?)).half_if(as_stated),
        op("RandomNormalLike", move |cx| normal(cx, like(cx)?)).shapes(&[0]).half_if(as_stated_or_like_input),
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

fn words(cx: &Context, sizes: &[Size]) -> Result<Value> {
    cx.attrs.ignore(&["seed"]);
    let captures = cx.operands_from(cx.input_count())?;
    let key = captures.last().ok_or_else(|| invalid!("the node has no random key; only a model's reader adds one"))?;
    random_words(cx, key.value(cx)?, sizes)
}

/// Uniform numbers in `[0, 1)`, to compare with floats of a type.
fn chances(cx: &Context, element: ElementType, sizes: &[Size]) -> Result<Value> {
    let element = working_type(element);
    compose::uniform(cx, words(cx, sizes)?, cx.scalar(element, 0)?, cx.scalar(element, 1)?)
}

/// A distribution's parameter, in the type of the result.
fn parameter(cx: &Context, like: ElementType, name: &str, default: f32) -> Result<Value> {
    cx.scalar(element_attribute(cx, "dtype", like)?, cx.attrs.or(name, default)?)
}

fn uniform(cx: &Context, (like, sizes): (ElementType, Sizes)) -> Result<Value> {
    compose::uniform(cx, words(cx, &sizes)?, parameter(cx, like, "low", 0.0)?, parameter(cx, like, "high", 1.0)?)
}

fn normal(cx: &Context, (like, sizes): (ElementType, Sizes)) -> Result<Value> {
    compose::normal(cx, words(cx, &sizes)?, parameter(cx, like, "mean", 0.0)?, parameter(cx, like, "scale", 1.0)?)
}

fn bernoulli(cx: &Context) -> Result<Value> {
    let element = cx.input_element(0)?;
    let drawn = cx.lt(chances(cx, element, &cx.input_sizes(0)?)?, widen(cx, cx.input(0)?)?)?;
    cx.convert(drawn, element_attribute(cx, "dtype", element)?)
}

/// A sample's class is the number of cumulative probabilities that a uniform number reaches.
fn multinomial(cx: &Context) -> Result<Value> {
    let (logits, samples) = (widen(cx, cx.input(0)?)?, size(cx.attrs.or("sample_size", 1)?)?);
    let [batch, classes] = dims_of(cx, logits)?;
    ensure!(classes > 0, "expected at least one class, found {}", cx.shape(logits));
    let running = Running { axis: 1, exclusive: false, reverse: false };
    let bounds = running.reduce(cx, BinaryOp::Add, softmax(cx, logits, &[1])?)?;
    let drawn = chances(cx, cx.element(logits), &to_sizes(&[batch, samples]))?;
    let dims = [batch, samples, classes - 1];
    let bounds = cx.broadcast(cx.slice_along(bounds, 1, 0..classes - 1)?, &dims, &[0, 2])?;
    let reached = cx.ge(cx.broadcast(drawn, &dims, &[0, 1])?, bounds)?;
    sum(cx, cx.convert(reached, element_attribute(cx, "dtype", ElementType::I32)?)?, &[2])
}

fn dropout(cx: &Context) -> Result<Operands> {
    let element = cx.input_element(0)?;
    let sizes = cx.input_sizes(0)?;
    if cx.node.captures == 0 {
        cx.attrs.ignore(&["ratio", "seed", "is_test"]);
        let mask =
            broadcast_to(cx, cx.scalar(if cx.version() < 10 { element } else { ElementType::Bool }, 1)?, &sizes)?;
        return Ok([cx.operand(0)?.clone(), Operand::computed(cx, mask)].into_iter().collect());
    }
    let x = widen(cx, cx.input(0)?)?;
    let ratio = cx.optional(1)?.map_or_else(|| number(cx, x, 0.5), |ratio| cx.convert(ratio, cx.element(x)))?;
    let ratio = keep_where(cx, cx.reshape(cx.input(2)?, &[])?, cx.reshape(ratio, &[])?)?;
    let kept = cx.ge(chances(cx, element, &sizes)?, ratio)?;
    let scaled = keep_where(cx, kept, cx.div(x, cx.sub(number(cx, x, 1)?, ratio)?)?)?;
    Ok([cx.convert(scaled, element)?, kept].map(|value| Operand::computed(cx, value)).into_iter().collect())
}
