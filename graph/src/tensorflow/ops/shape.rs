//! Ops that read or change only shapes.

use luffer_hlo::{Dims, Result, Tensor, ensure};

use super::{Op, index_vector, op};
use crate::helpers::*;
use crate::{Context, Operand, TensorType, Use};

pub fn ops() -> Vec<Op> {
    vec![
        op("Identity", |cx| cx.operand(0).cloned()),
        op("PlaceholderWithDefault", ensure_shape),
        op("EnsureShape", ensure_shape),
        op("Shape", |cx| shape(cx, 0)).shapes(&[0]),
        op("ShapeN", |cx| (0..cx.input_count()).map(|index| shape(cx, index)).collect::<Result<Vec<_>>>())
            .uses(|_, _| Use::Shape),
        op("Size", |cx| index_vector(&cx.attrs, "out_type", &[cx.input_shape(0)?.count()])?.reshape(&[])).shapes(&[0]),
        op("Rank", |cx| Ok(Tensor::scalar(cx.input_shape(0)?.rank() as i32))).shapes(&[0]),
        op("Reshape", |cx| reshape(cx, reshaped_dims(cx.input_shape(0)?, &cx.ints(1)?)?)).constants(&[1]),
        op("ExpandDims", |cx| reshape(cx, unsqueezed_dims(&cx.input_shape(0)?.dims, &[cx.int(1)?])?)).constants(&[1]),
        op("Squeeze", squeeze),
        op("BroadcastTo", |cx| broadcast_to(cx, cx.input(0)?, &sizes(&cx.ints(1)?)?)).constants(&[1]),
        op("BroadcastArgs", |cx| like_input(cx, 0, &broadcast_dims(&sizes(&cx.ints(0)?)?, &sizes(&cx.ints(1)?)?)?))
            .constants(&[0, 1]),
        op("BroadcastGradientArgs", broadcast_axes).constants(&[0, 1]).outputs(&["r0", "r1"]),
        op("ConcatOffset", concatenation_offsets).uses(|_, _| Use::Constant).counted_by("N"),
    ]
}

pub fn shape(cx: &Context, index: usize) -> Result<Tensor> {
    index_vector(&cx.attrs, "out_type", &cx.input_shape(index)?.dims)
}

fn ensure_shape(cx: &Context) -> Result<Operand> {
    cx.attrs.ignore(&["dtype"]);
    if let Some(declared) = cx.attrs.get::<&TensorType>("shape")? {
        ensure!(declared.accepts(cx.input_shape(0)?), "expected {declared}, found {}", cx.input_shape(0)?);
    }
    cx.operand(0).cloned()
}

fn reshape(cx: &Context, dims: Dims) -> Result<Operand> {
    cx.operand(0)?.reshape(cx, &dims)
}

fn squeeze(cx: &Context) -> Result<Operand> {
    let removed = cx.attrs.get::<&[i64]>("squeeze_dims")?.filter(|axes| !axes.is_empty());
    reshape(cx, squeezed_dims(cx.input_shape(0)?, removed)?)
}

/// Sizes in the integer type of an input.
fn like_input(cx: &Context, index: usize, sizes: &[usize]) -> Result<Tensor> {
    dims_tensor(sizes).convert(cx.input_shape(index)?.element)
}

/// For each of two shapes, the axes over which the gradient of their broadcast is summed.
fn broadcast_axes(cx: &Context) -> Result<Vec<Tensor>> {
    let shapes = [sizes(&cx.ints(0)?)?, sizes(&cx.ints(1)?)?];
    let rank = broadcast_dims(&shapes[0], &shapes[1])?.len();
    let differ = shapes[0] != shapes[1];
    let summed = |dims: &Dims| {
        let is_spread = |axis: &usize| (axis + dims.len()).checked_sub(rank).is_none_or(|own| dims[own] == 1);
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
