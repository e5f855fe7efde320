//! `TensorList`, the older `TensorArray`, and optional values.
//!
//! A list is its elements stacked along a first dimension, with zeros for those that were never set. Until the shape of
//! its elements is known, a list of length `n` is a `bool[n,0]`. A `TensorArray` travels in its flow value.

use luffer_hlo::{Builder, Dims, ElementType, Result, Shape, Tensor, Value, ensure, invalid, unsupported};

use super::indexing::{row_indices, scatter_rows};
use super::{Op, op, row_numbers};
use crate::helpers::*;
use crate::{Context, Node, TensorType, Use};

pub fn ops() -> Vec<Op> {
    let growing_index =
        |node: &Node, index| if index == 1 && may_grow(&node.attrs()) == Ok(true) { Use::Constant } else { Use::Data };
    vec![
        op("EmptyTensorList", |cx| reserve(cx, 0, cx.ints(0)?)).constants(&[0]),
        op("TensorListReserve", |cx| reserve(cx, size(cx.int(1)?)?, cx.ints(0)?)).constants(&[0, 1]),
        op("TensorListFromTensor", |cx| typed(cx).and_then(|_| cx.operand(0).cloned())),
        op("TensorListScatterV2", scatter_into_new).constants(&[1, 3]),
        op("TensorListScatterIntoExistingList", |cx| scatter(cx, cx.input(0)?, cx.input(2)?, cx.input(1)?, 2))
            .constants(&[2]),
        op("TensorListLength", |cx| length(cx, 0)).shapes(&[0]),
        op("TensorListElementShape", element_shape).shapes(&[0]),
        op("TensorListStack", stacked).constants(&[1]),
        op("TensorListConcatV2", |cx| concatenated(cx, shaped(cx, 0, Some(1))?))
            .constants(&[1])
            .outputs(&["tensor", "lengths"]),
        op("TensorListGetItem", |cx| get_item(cx, shaped(cx, 0, Some(2))?)).constants(&[2]),
        op("TensorListGather", |cx| gather(cx, shaped(cx, 0, Some(2))?)).constants(&[2]),
        op("TensorListSetItem", |cx| set_item(cx, cx.input(0)?)).uses(growing_index),
        op("TensorListResize", |cx| with_size(cx, cx.input(0)?, 0, size(cx.int(1)?)?)).constants(&[1]),
        op("TensorListPushBack", push),
        op("TensorListPopBack", pop).constants(&[1]).outputs(&["output_handle", "tensor"]),
        op("TensorArrayV3", array).constants(&[0]).outputs(&["handle", "flow"]),
        op("TensorArraySizeV3", |cx| length(cx, 1)).shapes(&[0, 1]),
        op("TensorArrayReadV3", |cx| get_item(cx, shaped(cx, 2, None)?)).shapes(&[0]),
        op("TensorArrayGatherV3", |cx| gather(cx, shaped(cx, 2, None)?)).shapes(&[0]),
        op("TensorArrayConcatV3", |cx| concatenated(cx, shaped(cx, 1, None)?))
            .shapes(&[0])
            .outputs(&["value", "lengths"]),
        op("TensorArrayWriteV3", |cx| set_item(cx, cx.input(3)?)).shapes(&[0]),
        op("TensorArrayScatterV3", |cx| scatter(cx, cx.input(3)?, cx.input(1)?, cx.input(2)?, 1))
            .shapes(&[0])
            .constants(&[1]),
        op("FakeParam", unused_value),
        op("OptionalNone", |cx| cx.full(&unshaped(0), 0)),
        op("OptionalFromValue", optional_value),
        op("OptionalGetValue", optional_value),
    ]
}

fn unshaped(length: usize) -> Shape {
    Shape::new(ElementType::Bool, &[length, 0])
}

pub fn is_unshaped(list: &Shape) -> bool {
    list.element == ElementType::Bool && matches!(list.dims[..], [_, 0])
}

/// The type of the elements, if the op names it.
fn typed(cx: &Context) -> Result<Option<ElementType>> {
    Ok(cx.attrs.get("element_dtype")?.or(cx.attrs.get("dtype")?))
}

/// The shape of a list whose elements have the given dimensions, if none of them is -1.
fn list_shape(cx: &Context, length: usize, dims: &[i64]) -> Result<Option<Shape>> {
    let dims = sizes(dims).ok().map(|dims| [&[length], &dims[..]].concat());
    Ok(typed(cx)?.zip(dims).map(|(element, dims)| Shape::new(element, &dims)))
}

fn reserve(cx: &Context, length: usize, dims: Vec<i64>) -> Result<Value> {
    cx.full(&list_shape(cx, length, &dims)?.unwrap_or_else(|| unshaped(length)), 0)
}

fn declared_dims(cx: &Context) -> Result<Vec<i64>> {
    cx.attrs.ignore(&["element_shape_except0"]);
    let dims = cx.attrs.get::<&TensorType>("element_shape")?.and_then(TensorType::fixed_dims);
    Ok(dims.map_or(vec![-1], |dims| dims_tensor(&dims).to_i64s()))
}

fn array(cx: &Context) -> Result<[Value; 2]> {
    if cx.attrs.or("dynamic_size", false)? {
        return Err(unsupported!("an array that grows is not supported; export it with TensorFlow 2's control flow"));
    }
    cx.attrs.ignore(&["clear_after_read", "identical_element_shapes", "tensor_array_name"]);
    Ok([int(cx, 0)?, reserve(cx, size(cx.int(0)?)?, declared_dims(cx)?)?])
}

/// A list to read from. If nothing was put in it, another input or an attribute gives its elements' shape.
fn shaped(cx: &Context, index: usize, element_shape: Option<usize>) -> Result<Value> {
    let list = cx.input(index)?;
    let dims = element_shape.map_or_else(|| declared_dims(cx), |input| cx.ints(input))?;
    let declared = list_shape(cx, dims_from_rank(cx, list, 1)?[0], &dims)?;
    match declared {
        _ if !is_unshaped(&cx.shape(list)) => Ok(list),
        Some(shape) => cx.full(&shape, 0),
        None => Err(invalid!("nothing was put in the list, and the shape of its elements is not fully declared")),
    }
}

/// A list to put elements of the given shape in.
fn holding(b: &Builder, list: Value, item: &Shape) -> Result<Value> {
    let expected = item.with_dims(&[&dims_from_rank(b, list, 1)?[..1], &item.dims].concat());
    match b.shape(list) {
        shape if shape == expected => Ok(list),
        shape if is_unshaped(&shape) => b.full(&expected, 0),
        shape => Err(unsupported!("the elements of a list must have one shape, and {item} does not fit {shape}")),
    }
}

fn length(cx: &Context, index: usize) -> Result<Tensor> {
    let length = cx.input_shape(index)?.dims.first().ok_or_else(|| invalid!("expected a list, found a scalar"))?;
    Ok(Tensor::scalar(check_limit("a list's length", *length, i32::MAX as usize)? as i32))
}

fn element_shape(cx: &Context) -> Result<Tensor> {
    let (list, element) = (cx.input_shape(0)?, cx.attrs.or("shape_type", ElementType::I32)?);
    list.dims.get(1..).filter(|_| !is_unshaped(list)).map_or(Tensor::scalar(-1_i64), dims_tensor).convert(element)
}

fn stacked(cx: &Context) -> Result<Value> {
    let list = shaped(cx, 0, Some(1))?;
    if let Ok(expected) = usize::try_from(cx.attrs.or("num_elements", -1_i64)?) {
        check_count("elements", expected, cx.dims(list)[0])?;
    }
    Ok(list)
}

fn concatenated(b: &Builder, list: Value) -> Result<[Value; 2]> {
    let dims = dims_from_rank(b, list, 2)?;
    let joined: Dims = [dims[0] * dims[1]].into_iter().chain(dims[2..].iter().copied()).collect();
    Ok([b.reshape(list, &joined)?, b.full(&Shape::new(ElementType::I64, &dims[..1]), dims[1] as i64)?])
}

fn grown(b: &Builder, list: Value, length: usize) -> Result<Value> {
    with_size(b, list, 0, dims_from_rank(b, list, 1)?[0].max(length))
}

fn may_grow(attrs: &crate::Attributes) -> Result<bool> {
    attrs.or("resize_if_index_out_of_bounds", false)
}

fn position(cx: &Context, list: Value) -> Result<Value> {
    cx.reshape(row_indices(cx, 1, list)?, &[])
}

fn get_item(cx: &Context, list: Value) -> Result<Value> {
    read_row(cx, list, position(cx, list)?)
}

fn gather(cx: &Context, list: Value) -> Result<Value> {
    take(cx, list, row_indices(cx, 1, list)?, 0, 0)
}

fn set_item(cx: &Context, list: Value) -> Result<Value> {
    typed(cx)?;
    let list = if may_grow(&cx.attrs)? { grown(cx, list, size(cx.int(1)?)? + 1)? } else { list };
    write_row(cx, holding(cx, list, cx.input_shape(2)?)?, position(cx, list)?, cx.input(2)?)
}

/// The list grows to hold all the indices, which are the given constant input.
fn scatter(cx: &Context, list: Value, indices: Value, items: Value, input: usize) -> Result<Value> {
    typed(cx)?;
    let rows = row_numbers(cx, input)?;
    let item = cx.shape(items).with_dims(&dims_from_rank(cx, items, 1)?[1..]);
    let list = holding(cx, grown(cx, list, rows.iter().max().map_or(0, |last| last + 1))?, &item)?;
    let is_whole = cx.shape(list) == cx.shape(items) && rows.into_iter().eq(0..cx.dims(list)[0]);
    if is_whole { Ok(items) } else { scatter_rows(cx, list, indices, items, None) }
}

fn scatter_into_new(cx: &Context) -> Result<Value> {
    scatter(cx, cx.full(&unshaped(size(cx.int(3)?.max(0))?), 0)?, cx.input(1)?, cx.input(0)?, 1)
}

fn push(cx: &Context) -> Result<Value> {
    typed(cx)?;
    let item = stack(cx, &[cx.input(1)?], 0)?;
    cx.concatenate(&[holding(cx, cx.input(0)?, cx.input_shape(1)?)?, item], 0)
}

fn pop(cx: &Context) -> Result<[Value; 2]> {
    let list = shaped(cx, 0, Some(1))?;
    let last = cx.dims(list)[0].checked_sub(1).ok_or_else(|| invalid!("the list is empty"))?;
    Ok([cx.slice_along(list, 0, 0..last)?, pick(cx, list, 0, last)?])
}

/// An optional that holds one tensor is that tensor.
fn optional_value(cx: &Context) -> Result<crate::Operand> {
    ensure!(cx.input_count() == 1, "expected an optional of one tensor, found {}", cx.input_count());
    cx.operand(0).cloned()
}

/// What a branch gives in place of a value that only the other branch's gradient reads.
fn unused_value(cx: &Context) -> Result<Value> {
    let dims = cx.attrs.require::<&TensorType>("shape")?.fixed_dims().unwrap_or_default();
    cx.full(&Shape { element: cx.attrs.require("dtype")?, dims }, 0)
}
