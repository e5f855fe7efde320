//! Ops that read or change only shapes.

use luffer_hlo::{Dims, Result, Shape, Size, Sizes, Tensor, ensure};

use super::{Op, index_vector, op};
use crate::gradient::Gradient;
use crate::helpers::*;
use crate::{Context, Dimension, Operand, TensorType, Use};

pub fn ops() -> Vec<Op> {
    vec![
        op("Identity", |cx| cx.operand(0).cloned()),
        op("StopGradient", |cx| cx.operand(0).cloned()).gradient(Gradient::Stopped),
        op("PreventGradient", |cx| {
            cx.attrs.ignore(&["message"]);
            cx.operand(0).cloned()
        })
        .gradient(Gradient::Rule(std::sync::Arc::new(|_, _| Err(luffer_hlo::invalid!("the model forbids it"))))),
        op("PlaceholderWithDefault", ensure_shape),
        op("EnsureShape", ensure_shape),
        op("Shape", |cx| shape(cx, 0)).shapes(&[0]),
        op("ShapeN", |cx| (0..cx.input_count()).map(|index| shape(cx, index)).collect::<Result<Vec<_>>>())
            .uses(|_, _| Use::Shape),
        op("Size", |cx| size_tensor(cx, &[], &[cx.input_sizes(0)?.iter().product()])).shapes(&[0]),
        op("Rank", |cx| Ok(Tensor::scalar(cx.input_rank(0)? as i32))).shapes(&[0]),
        op("Reshape", |cx| reshape(cx, reshaped_sizes(cx, &cx.input_sizes(0)?, &cx.size_list(1)?)?)).constants(&[1]),
        op("ExpandDims", |cx| reshape(cx, unsqueezed_sizes(&cx.input_sizes(0)?, &[cx.int(1)?])?)).constants(&[1]),
        op("Squeeze", squeeze),
        op("BroadcastTo", |cx| broadcast_to(cx, cx.input(0)?, &checked_sizes(cx, &cx.size_list(1)?)?)).constants(&[1]),
        op("BroadcastArgs", broadcast_shapes).constants(&[0, 1]),
        op("BroadcastGradientArgs", broadcast_axes).constants(&[0, 1]).outputs(&["r0", "r1"]),
        op("ConcatOffset", concatenation_offsets).uses(|_, _| Use::Constant).counted_by("N"),
    ]
}

pub fn shape(cx: &Context, index: usize) -> Result<Operand> {
    size_tensor(cx, &[cx.input_rank(index)?], &cx.input_sizes(index)?)
}

fn size_tensor(cx: &Context, dims: &[usize], sizes: &[Size]) -> Result<Operand> {
    let capacities = index_vector(&cx.attrs, "out_type", &sizes.iter().map(Size::capacity).collect::<Dims>())?;
    Operand::of_sizes(capacities.element(), dims, sizes)
}

fn broadcast_shapes(cx: &Context) -> Result<Operand> {
    let sizes = broadcast_sizes(cx, &checked_sizes(cx, &cx.size_list(0)?)?, &checked_sizes(cx, &cx.size_list(1)?)?)?;
    Operand::of_sizes(cx.input_element(0)?, &[sizes.len()], &sizes)
}

fn ensure_shape(cx: &Context) -> Result<Operand> {
    cx.attrs.ignore(&["dtype"]);
    if let Some(declared) = cx.attrs.get::<&TensorType>("shape")? {
        let sizes = cx.input_sizes(0)?;
        let stated = |axis: usize| match declared.dims.as_ref().and_then(|dims| dims.get(axis)) {
            Some(&Dimension::Fixed(size)) if cx.require_equal(&sizes[axis], size) => size,
            _ => sizes[axis].capacity(),
        };
        let shape = Shape { element: cx.input_element(0)?, dims: (0..sizes.len()).map(stated).collect() };
        ensure!(declared.accepts(&shape), "expected {declared}, found {shape}");
    }
    cx.operand(0).cloned()
}

fn reshape(cx: &Context, dims: Sizes) -> Result<Operand> {
    cx.operand(0)?.reshape(cx, &dims)
}

fn squeeze(cx: &Context) -> Result<Operand> {
    let removed = cx.attrs.get::<&[i64]>("squeeze_dims")?.filter(|axes| !axes.is_empty());
    reshape(cx, squeezed_sizes(cx, &cx.input_sizes(0)?, removed)?)
}

/// Sizes in the integer type of an input.
fn like_input(cx: &Context, index: usize, sizes: &[usize]) -> Result<Tensor> {
    dims_tensor(sizes).convert(cx.input_element(index)?)
}

/// For each of two shapes, the axes over which the gradient of their broadcast is summed.
fn broadcast_axes(cx: &Context) -> Result<Vec<Tensor>> {
    let shapes = [checked_sizes(cx, &cx.size_list(0)?)?, checked_sizes(cx, &cx.size_list(1)?)?];
    let rank = broadcast_sizes(cx, &shapes[0], &shapes[1])?.len();
    let differ =
        shapes[0].len() != shapes[1].len() || shapes[0].iter().zip(&shapes[1]).any(|(x, y)| !cx.are_equal(x, y));
    let summed = |dims: &Sizes| {
        let is_spread =
            |axis: &usize| (axis + dims.len()).checked_sub(rank).is_none_or(|own| cx.are_equal(&dims[own], 1));
        like_input(cx, 0, &(0..rank).filter(|axis| differ && is_spread(axis)).collect::<Dims>())
    };
    shapes.iter().map(summed).collect()
}

fn concatenation_offsets(cx: &Context) -> Result<Vec<Tensor>> {
    let (mut offsets, mut reached) = (Vec::new(), 0);
    for index in 1..cx.input_count() {
        let dims = sizes(&cx.ints(index)?)?;
        let (along, mut offset) = (axis(cx.int(0)?, dims.len())?, vec![0; dims.len()]);
        offset[along] = reached;
        reached += dims[along];
        offsets.push(like_input(cx, index, &offset)?);
    }
    Ok(offsets)
}
