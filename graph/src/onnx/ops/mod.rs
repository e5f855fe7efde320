//! ONNX's ops, one family to a module. Each follows the version of the opset that its node was read under.

mod activation;
mod arithmetic;
mod attention;
mod cast;
mod control;
mod convolution;
mod generate;
mod gguf;
mod indexing;
mod linear;
mod loss;
mod microsoft;
mod ml;
mod movement;
mod ngrams;
mod normalize;
mod packing;
mod pool;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod selection;
mod sequence;
mod shape;
mod signal;
mod strings;
mod window;

pub use generate::constant_value;
use luffer_hlo::{Builder, Dims, ElementType, Result, Size, Tensor, Value, ensure, eval, invalid};
pub use microsoft::advice;
pub use random::{draws_random_numbers, seed};

use super::tensor::element_type;
use crate::helpers::axes;
use crate::kind::KindRule;
use crate::lower::IntoOperands;
use crate::{Attributes, Call, Context, Halves, Node, OpDefinition};

/// The domain of ONNX Runtime's own ops.
pub const MICROSOFT: &str = "com.microsoft";

pub fn all() -> impl Iterator<Item = OpDefinition> {
    let families = [
        activation::ops,
        arithmetic::ops,
        attention::ops,
        cast::ops,
        control::ops,
        convolution::ops,
        generate::ops,
        gguf::ops,
        indexing::ops,
        linear::ops,
        loss::ops,
        microsoft::ops,
        ml::ops,
        movement::ops,
        ngrams::ops,
        normalize::ops,
        packing::ops,
        pool::ops,
        quantize::ops,
        random::ops,
        recurrent::ops,
        reduce::ops,
        resize::ops,
        sampling::ops,
        selection::ops,
        sequence::ops,
        shape::ops,
        signal::ops,
        strings::ops,
    ];
    families.into_iter().flat_map(|family| family()).map(strings::extended)
}

/// An op that computes on halves in f32, and whose float outputs have its first input's type.
fn op<R: IntoOperands>(
    name: &'static str,
    lower: impl Fn(&Context) -> Result<R> + Send + Sync + 'static,
) -> OpDefinition {
    OpDefinition::new("", name).lowering(lower).halves(Halves::Widened).half_if(like::<0>)
}

/// An op on host values, which has no lowering.
fn host_op(
    name: &'static str,
    kinds: KindRule,
    kernel: impl Fn(&Call) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> OpDefinition {
    OpDefinition::new("", name).kernel(kernel).kinds(kinds).half_if(|_, _| false)
}

/// Ops that only move elements.
fn moving(ops: Vec<OpDefinition>) -> Vec<OpDefinition> {
    ops.into_iter().map(|op| op.halves(Halves::Stored)).collect()
}

/// The rule for outputs that have the type of an input.
fn like<const INPUT: usize>(node: &Node, _: usize) -> bool {
    node.reads_half(INPUT)
}

/// Whether an attribute names f16; `None` if it names no type.
fn names_half(node: &Node, name: &str) -> Option<bool> {
    let code = node.attrs().get(name).ok()?.filter(|&code| code != 0)?;
    Some(element_type(code) == Ok(ElementType::F16))
}

/// The rule for outputs whose type an attribute gives, and which are otherwise f32.
fn as_stated(node: &Node, _: usize) -> bool {
    ["dtype", "output_dtype", "output_datatype"].iter().any(|name| names_half(node, name) == Some(true))
}

/// The rule for outputs whose type an attribute gives, or else the first input.
fn as_stated_or_like_input(node: &Node, _: usize) -> bool {
    names_half(node, "dtype").unwrap_or(node.reads_half(0))
}

/// The element type that an attribute names. Zero stands for none.
fn element_attribute(cx: &Context, name: &str, default: ElementType) -> Result<ElementType> {
    cx.attrs.get(name)?.filter(|&code| code != 0).map_or(Ok(default), element_type)
}

/// A list that was an attribute, and has been a constant input since some version.
fn list(cx: &Context, name: &str, input: usize, since: u32) -> Result<Option<Vec<i64>>> {
    if cx.version() >= since {
        return cx.optional_ints(input);
    }
    ensure!(!cx.has_input(input), "'{name}' is an input only from opset {since} on, and an attribute before");
    Ok(cx.attrs.get::<&[i64]>(name)?.map(<[i64]>::to_vec))
}

/// As [`list`], for one that may hold run-time sizes.
fn size_list(cx: &Context, name: &str, input: usize, since: u32) -> Result<Option<Vec<Size>>> {
    if cx.version() >= since && cx.has_input(input) {
        return cx.size_list(input).map(Some);
    }
    Ok(list(cx, name, input, since)?.map(|list| list.into_iter().map(Size::from).collect()))
}

fn required_sizes(cx: &Context, name: &str, input: usize, since: u32) -> Result<Vec<Size>> {
    size_list(cx, name, input, since)?.ok_or_else(|| invalid!("'{name}' is missing"))
}

fn required_list(cx: &Context, name: &str, input: usize, since: u32) -> Result<Vec<i64>> {
    list(cx, name, input, since)?.ok_or_else(|| invalid!("'{name}' is missing"))
}

/// An attribute with `count` entries. One that is absent or empty has the default throughout.
fn filled_list(attrs: &Attributes, name: &str, count: usize, default: i64) -> Result<Vec<i64>> {
    let given: &[i64] = attrs.or(name, &[][..])?;
    if given.is_empty() {
        return Ok(vec![default; count]);
    }
    ensure!(given.len() == count, "expected {count} entries in attribute '{name}', found {}", given.len());
    Ok(given.to_vec())
}

fn axes_or_all(given: Option<&[i64]>, rank: usize) -> Result<Dims> {
    given.map_or_else(|| Ok((0..rank).collect()), |given| axes(given, rank))
}

/// An input of one element, whatever its rank.
fn scalar_input(cx: &Context, index: usize) -> Result<Value> {
    let shape = cx.input_shape(index)?;
    ensure!(shape.count() == 1, "expected one element in input {index}, found {shape}");
    cx.reshape(cx.input(index)?, &[])
}

/// What `function` of some tensors gives, for a kernel that shares its work with a lowering.
fn evaluated(inputs: &[Tensor], function: impl FnOnce(&Builder, &[Value]) -> Result<Value>) -> Result<Tensor> {
    let computation = Builder::region(inputs.iter().map(|input| input.shape().clone()), |b, x| Ok([function(b, x)?]))?;
    Ok(eval::evaluate(&computation, inputs, &eval::Plain)?.remove(0))
}
