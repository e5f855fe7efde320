//! Gathers, scatters and segment reductions.

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Shape, Value, ensure};

use super::{Op, op, row_numbers};
use crate::helpers::*;
use crate::{Context, Node, Use};

pub fn ops() -> Vec<Op> {
    use BinaryOp::*;
    let indices_are_constant =
        |node: &Node, index| if index < node.inputs.len() / 2 { Use::Constant } else { Use::Data };
    let mut ops = vec![
        op("Gather", gather),
        op("GatherV2", gather).constants(&[2]),
        op("GatherNd", gather_coordinates),
        op("ScatterNd", scatter_into_zeros).constants(&[2]),
        op("InvertPermutation", invert_permutation),
        op("UnravelIndex", unravel_index).constants(&[1]),
        op("DynamicStitch", stitch).uses(indices_are_constant),
        op("ParallelDynamicStitch", stitch).uses(indices_are_constant),
        op("Bincount", count_bins).constants(&[1]),
        op("DenseBincount", count_bins).constants(&[1]),
        op("SparseToDense", densify).constants(&[1]),
        op("HistogramFixedWidth", histogram).constants(&[2]),
        op("SegmentMean", |cx| scaled_segments(cx, cx.input(0)?, cx.input(1)?, row_count(cx, 1)?, 1.0)).constants(&[1]),
    ];
    for (name, combine) in [
        ("TensorScatterUpdate", None),
        ("TensorScatterAdd", Some(Add)),
        ("TensorScatterSub", Some(Sub)),
        ("TensorScatterMin", Some(Min)),
        ("TensorScatterMax", Some(Max)),
    ] {
        ops.push(op(name, move |cx| scatter_coordinates(cx, combine)));
    }
    for (sorted, unsorted, combine) in [
        ("SegmentSum", "UnsortedSegmentSum", Add),
        ("SegmentProd", "UnsortedSegmentProd", Mul),
        ("SegmentMax", "UnsortedSegmentMax", Max),
        ("SegmentMin", "UnsortedSegmentMin", Min),
    ] {
        ops.push(op(sorted, move |cx| sorted_segments(cx, combine)).constants(&[1]));
        ops.push(
            op(unsorted, move |cx| segments(cx, combine, cx.input(0)?, cx.input(1)?, size(cx.int(2)?)?))
                .constants(&[2]),
        );
    }
    for (name, with_count, power) in [
        ("SparseSegmentSum", "SparseSegmentSumWithNumSegments", 0.0),
        ("SparseSegmentSqrtN", "SparseSegmentSqrtNWithNumSegments", 0.5),
        ("SparseSegmentMean", "SparseSegmentMeanWithNumSegments", 1.0),
    ] {
        ops.push(op(name, move |cx| sparse_segments(cx, power, row_count(cx, 2)?)).constants(&[2]));
        ops.push(op(with_count, move |cx| sparse_segments(cx, power, size(cx.int(3)?)?)).constants(&[3]));
    }
    ops
}

pub fn gather(cx: &Context) -> Result<Value> {
    let ([x, indices], batch) = (cx.inputs()?, cx.attrs.or("batch_dims", 0_i64)?);
    let batch = size(if batch < 0 { batch + cx.rank(indices) as i64 } else { batch })?;
    let along = if cx.has_input(2) { axis(cx.int(2)?, cx.rank(x))? } else { batch };
    let slices = take(cx, x, indices, along, batch)?;
    cx.check_indices(1, &Bounds::new(&[&cx.sizes(x)[along]]))?;
    Ok(slices)
}

/// An input that picks slices of `x` along its first dimension.
pub fn row_indices(cx: &Context, index: usize, x: Value) -> Result<Value> {
    cx.check_indices(index, &Bounds::new(&sizes_from_rank(cx, x, 1)?[..1]))?;
    cx.input(index)
}

/// Whether an index out of range reads zeros or is skipped, where by default it is TensorFlow's error.
fn ignores_bad_indices(cx: &Context) -> Result<bool> {
    cx.attrs.choice("bad_indices_policy", &[("", false), ("DEFAULT", false), ("ERROR", false), ("IGNORE", true)])
}

pub fn gather_coordinates(cx: &Context) -> Result<Value> {
    let [x, indices] = cx.inputs()?;
    let slices = gather_nd(cx, x, indices, 0)?;
    let sizes = addressed_sizes(cx, x, indices, 0)?;
    if !ignores_bad_indices(cx)? {
        cx.check_indices(1, &Bounds::new(&sizes))?;
        return Ok(slices);
    }
    let limits = broadcast_to(cx, cx.tensor_of_sizes(ElementType::I64, &[sizes.len()], &sizes)?, &cx.sizes(indices))?;
    let (coordinates, last) = (cx.term(indices).convert(ElementType::I64), cx.rank(indices) - 1);
    let is_valid = reduce(cx, BinaryOp::And, (coordinates.ge(0) & coordinates.lt(limits)).value()?, &[last])?;
    keep_where(cx, cx.broadcast_like(is_valid, slices, &Vec::from_iter(0..last))?, slices)
}

pub fn scatter_coordinates(cx: &Context, combine: Option<BinaryOp>) -> Result<Value> {
    scatter_at(cx, cx.input(0)?, 1, combine)
}

/// The indices are the input `first`, and the updates the next. A vector of indices stands for a column.
fn scatter_at(cx: &Context, x: Value, first: usize, combine: Option<BinaryOp>) -> Result<Value> {
    let (indices, updates) = (cx.input(first)?, cx.input(first + 1)?);
    let is_column = cx.rank(indices) == 1 && cx.rank(updates) == cx.rank(x);
    if !ignores_bad_indices(cx)? {
        let sizes =
            if is_column { sizes_from_rank(cx, x, 1)?[..1].into() } else { addressed_sizes(cx, x, indices, 0)? };
        cx.check_indices(first, &Bounds::new(&sizes))?;
    }
    if is_column {
        scatter_rows(cx, x, indices, updates, combine)
    } else {
        scatter_nd(cx, x, indices, updates, combine)
    }
}

fn scatter_into_zeros(cx: &Context) -> Result<Value> {
    let updates = cx.input(1)?;
    let zeros = cx.full(&cx.shape(updates).with_dims(&sizes(&cx.ints(2)?)?), 0)?;
    let combine = if cx.element(updates) == ElementType::Bool { BinaryOp::Or } else { BinaryOp::Add };
    scatter_at(cx, zeros, 0, Some(combine))
}

/// Updates the slices of `x` along its first dimension. A scalar update goes to all their elements.
pub fn scatter_rows(b: &Builder, x: Value, indices: Value, updates: Value, combine: Option<BinaryOp>) -> Result<Value> {
    let dims = [&b.dims(indices), &dims_from_rank(b, x, 1)?[1..]].concat();
    let updates = if b.rank(updates) == 0 { broadcast_to(b, updates, &dims)? } else { updates };
    scatter_nd(b, x, b.reshape(indices, &[&b.dims(indices)[..], &[1]].concat())?, updates, combine)
}

fn invert_permutation(cx: &Context) -> Result<Value> {
    let order = cx.input(0)?;
    let places = cx.iota(cx.shape(order), 0)?;
    scatter_rows(cx, places, order, places, None)
}

fn unravel_index(cx: &Context) -> Result<Value> {
    let (shape, flat) = (cx.input_shape(0)?.with_dims(&sizes(&cx.ints(1)?)?), cx.term(cx.input(0)?));
    shape.check_limits()?;
    let coordinate = |axis: usize| (flat / product(&shape.dims[axis + 1..]) as i64 % shape.dims[axis] as i64).value();
    stack(cx, &(0..shape.rank()).map(coordinate).collect::<Result<Vec<_>>>()?, 0)
}

/// One more than the greatest element of a constant input.
fn row_count(cx: &Context, index: usize) -> Result<usize> {
    Ok(row_numbers(cx, index)?.into_iter().max().map_or(0, |last| last + 1))
}

fn stitch(cx: &Context) -> Result<Value> {
    let count = cx.input_count() / 2;
    let rows = (0..count).try_fold(0, |rows, part| row_count(cx, part).map(|own| own.max(rows)))?;
    let mut merged = cx.full(&rows_like(cx, cx.input(count)?, cx.input(0)?, rows)?, 0)?;
    for part in 0..count {
        merged = scatter_rows(cx, merged, cx.input(part)?, cx.input(count + part)?, None)?;
    }
    Ok(merged)
}

/// The shape of `count` of the slices of `data` that `indices` label.
fn rows_like(b: &Builder, data: Value, indices: Value, count: usize) -> Result<Shape> {
    let dims = dims_from_rank(b, data, b.rank(indices))?;
    Ok(b.shape(data).with_dims(&[&[count], &dims[b.rank(indices)..]].concat()))
}

pub fn segments(b: &Builder, combine: BinaryOp, data: Value, ids: Value, count: usize) -> Result<Value> {
    let element = b.element(data);
    let initial = match combine {
        BinaryOp::Max => lowest_finite(b, element)?,
        BinaryOp::Min if element.is_float() => b.neg(lowest_finite(b, element)?)?,
        _ => identity(b, combine, element)?,
    };
    scatter_rows(b, b.broadcast(initial, &rows_like(b, data, ids, count)?.dims, &[])?, ids, data, Some(combine))
}

/// Here the greatest and the least of an empty segment are zero.
fn sorted_segments(cx: &Context, combine: BinaryOp) -> Result<Value> {
    let ([data, ids], count) = (cx.inputs()?, row_count(cx, 1)?);
    let shape = rows_like(cx, data, ids, count)?;
    let mut initial = cx.full(&shape, u8::from(combine == BinaryOp::Mul))?;
    if matches!(combine, BinaryOp::Max | BinaryOp::Min) {
        initial = scatter_rows(cx, initial, ids, data, None)?;
    }
    scatter_rows(cx, initial, ids, data, Some(combine))
}

/// Each segment's sum, over its size to the given power: 0, a half or 1.
fn scaled_segments(b: &Builder, data: Value, ids: Value, count: usize, power: f64) -> Result<Value> {
    let totals = segments(b, BinaryOp::Add, data, ids, count)?;
    if power == 0.0 {
        return Ok(totals);
    }
    let ones = b.full(&b.shape(ids).with_element(ElementType::I64), 1)?;
    let sizes = b.term(segments(b, BinaryOp::Add, ones, ids, count)?).max(1).convert(b.element(data));
    b.div(totals, along(b, if power == 1.0 { sizes } else { sizes.sqrt() }.value()?, totals, 0)?)
}

fn sparse_segments(cx: &Context, power: f64, count: usize) -> Result<Value> {
    cx.attrs.ignore(&["sparse_gradient"]);
    let data = cx.input(0)?;
    scaled_segments(cx, take(cx, data, row_indices(cx, 1, data)?, 0, 0)?, cx.input(2)?, count, power)
}

fn densify(cx: &Context) -> Result<Value> {
    let (indices, dims) = (cx.input(0)?, sizes(&cx.ints(1)?)?);
    let count = cx.dims(indices).first().copied().unwrap_or(1);
    let indices = cx.reshape(indices, &[count, dims.len()])?;
    let values = broadcast_to(cx, cx.input(2)?, &[count])?;
    scatter_nd(cx, cx.broadcast(cx.input(3)?, &dims, &[])?, indices, values, None)
}

fn histogram(cx: &Context) -> Result<Value> {
    let values = flatten(cx, cx.input(0)?)?;
    let range = cx.input(1)?;
    let bins = factor("a number of bins", cx.int(2)?)?;
    let [values, low, high] = [values, pick(cx, range, 0, 0)?, pick(cx, range, 0, 1)?].map(|value| cx.term(value));
    let step = (high - low).convert(ElementType::F64) / bins as f64;
    let places =
        ((values.max(low) - low).convert(ElementType::F64) / step).min(bins as f64 - 1.0).convert(ElementType::I64);
    let ones = places.constant(1).convert(cx.attrs.or("dtype", ElementType::I32)?);
    segments(cx, BinaryOp::Add, ones.value()?, places.value()?, bins)
}

/// A matrix of values gives a row of counts for each of its rows, in the dense form of the op.
fn count_bins(cx: &Context) -> Result<Value> {
    let (mut values, bins, weights) = (cx.input(0)?, size(cx.int(1)?)?, cx.input(2)?);
    let shape = cx.shape(values).with_element(cx.element(weights));
    let is_binary = cx.attrs.or("binary_output", false)?;
    let weights = if is_binary || cx.shape(weights).count() == 0 { cx.full(&shape, 1)? } else { weights };
    ensure!(
        cx.shape(weights) == shape,
        "expected a weight for each of {}, found {}",
        cx.shape(values),
        cx.shape(weights)
    );
    let combine = (!is_binary).then_some(BinaryOp::Add);
    if cx.node.op.name == "Bincount" || shape.rank() != 2 {
        return scatter_rows(cx, cx.full(&shape.with_dims(&[bins]), 0)?, values, weights, combine);
    }
    values = element_coordinates(cx, values, 1)?;
    scatter_nd(cx, cx.full(&shape.with_dims(&[shape.dims[0], bins]), 0)?, values, weights, combine)
}
