//! Ops that move elements by a fixed pattern.

use luffer_hlo::{BinaryOp, Dims, PadDimension, Result, Size, Value, compose, ensure};

use super::indexing::segments;
use super::window::layout;
use super::{Op, op, output_count, scalar};
use crate::helpers::*;
use crate::{Context, Node, Use};

pub fn ops() -> Vec<Op> {
    let last_is_constant = |node: &Node, index| if index + 1 == node.inputs.len() { Use::Constant } else { Use::Data };
    vec![
        op("Transpose", transpose).constants(&[1]),
        op("ConjugateTranspose", |cx| compose::conjugate(cx, transpose(cx)?)).constants(&[1]),
        op("Concat", |cx| concatenate(cx, 0)).constants(&[0]),
        op("ConcatV2", |cx| concatenate(cx, cx.input_count().saturating_sub(1))).uses(last_is_constant),
        op("Pack", |cx| stack(cx, &cx.all_inputs()?, axis(cx.attrs.or("axis", 0)?, cx.input_rank(0)? + 1)?)),
        op("Unpack", unpack).counted_by("num"),
        op("Split", split_evenly).constants(&[0]).counted_by("num_split"),
        op("SplitV", split_by_sizes).constants(&[1, 2]).counted_by("num_split"),
        op("Tile", |cx| tile(cx, cx.input(0)?, &checked_sizes(cx, &cx.size_list(1)?)?)).constants(&[1]),
        op("Pad", pad).constants(&[1]),
        op("PadV2", pad).constants(&[1]),
        op("MirrorPad", mirror_pad).constants(&[1]),
        op("MirrorPadGrad", mirror_pad_gradient).constants(&[1]),
        op("ReverseV2", |cx| cx.reverse(cx.input(0)?, &axes(&cx.ints(1)?, cx.input_rank(0)?)?)).constants(&[1]),
        op("ReverseSequence", reverse_prefixes),
        op("Roll", roll).constants(&[1, 2]),
        op("SpaceToDepth", space_to_depth),
        op("DepthToSpace", depth_to_space),
        op("SpaceToBatchND", |cx| space_to_batch(cx, &cx.ints(1)?, 2)).constants(&[1, 2]),
        op("BatchToSpaceND", |cx| batch_to_space(cx, &cx.ints(1)?, 2)).constants(&[1, 2]),
        op("SpaceToBatch", |cx| space_to_batch(cx, &[cx.attrs.require("block_size")?; 2], 1)).constants(&[1]),
        op("BatchToSpace", |cx| batch_to_space(cx, &[cx.attrs.require("block_size")?; 2], 1)).constants(&[1]),
    ]
}

fn transpose(cx: &Context) -> Result<Value> {
    cx.transpose(cx.input(0)?, &axes(&cx.ints(1)?, cx.input_rank(0)?)?)
}

fn concatenate(cx: &Context, axis_input: usize) -> Result<Value> {
    let parts = (0..cx.input_count()).filter(|&index| index != axis_input).map(|index| cx.input(index));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    ensure!(!parts.is_empty(), "expected tensors to concatenate");
    cx.concatenate(&parts, axis(cx.int(axis_input)?, cx.rank(parts[0]))?)
}

fn unpack(cx: &Context) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let along = axis(cx.attrs.or("axis", 0)?, cx.rank(x))?;
    check_count("slices", cx.attrs.require("num")?, pinned(cx, &cx.sizes(x)[along]))?;
    (0..cx.output_count()).map(|position| pick(cx, x, along, position)).collect()
}

fn split_evenly(cx: &Context) -> Result<Vec<Value>> {
    let (x, count) = (cx.input(1)?, output_count(&cx.attrs, "num_split")?);
    let along = axis(cx.int(0)?, cx.rank(x))?;
    split(cx, x, along, &vec![divide_size(cx, "elements", &cx.sizes(x)[along], count)?; count])
}

/// One size may be -1, for what the others leave.
fn split_by_sizes(cx: &Context) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let mut given = cx.size_list(1)?;
    let along = axis(cx.int(2)?, cx.rank(x))?;
    check_count("sizes", cx.attrs.require("num_split")?, given.len())?;
    if let Some(free) = given.iter().position(|size| cx.are_equal(size, -1)) {
        given[free] = given.iter().fold(&cx.sizes(x)[along] - 1, |left, size| left - size);
    }
    split(cx, x, along, &checked_sizes(cx, &given)?)
}

/// An input of `count` rows, each with the amounts before and after a dimension.
fn margins(cx: &Context, index: usize, count: usize) -> Result<Vec<PadDimension>> {
    let amounts = sizes(&cx.ints(index)?)?;
    ensure!(amounts.len() == 2 * count, "expected {count} pairs of amounts, found {}", cx.input_shape(index)?);
    Ok(amounts.chunks(2).map(|pair| PadDimension { low: pair[0] as i64, high: pair[1] as i64, interior: 0 }).collect())
}

fn pad(cx: &Context) -> Result<Value> {
    let x = cx.input(0)?;
    let filler = if cx.has_input(2) { scalar(cx, 2)? } else { number(cx, x, 0)? };
    let amounts = checked_sizes(cx, &cx.size_list(1)?)?;
    ensure!(amounts.len() == 2 * cx.rank(x), "expected {} pairs of amounts, found {}", cx.rank(x), cx.input_shape(1)?);
    pad_constant(cx, x, filler, amounts.chunks(2).map(|pair| [&pair[0], &pair[1]]).enumerate())
}

fn border(cx: &Context) -> Result<Border> {
    cx.attrs.choice("mode", &[("REFLECT", Border::Reflect), ("SYMMETRIC", Border::Symmetric)])
}

fn mirror_pad(cx: &Context) -> Result<Value> {
    let border = border(cx)?;
    let mut margins = margins(cx, 1, cx.input_rank(0)?)?.into_iter().enumerate();
    margins.try_fold(cx.input(0)?, |x, (axis, margin)| pad_border(cx, x, axis, margin.low, margin.high, border))
}

fn mirror_pad_gradient(cx: &Context) -> Result<Value> {
    let border = border(cx)?;
    let mut margins = margins(cx, 1, cx.input_rank(0)?)?.into_iter().enumerate();
    margins.try_fold(cx.input(0)?, |gradient, (axis, PadDimension { low, high, .. })| {
        let (rows, padded) = (move_axis(cx, gradient, axis, 0)?, cx.dims(gradient)[axis]);
        let size = size(padded as i64 - low - high)?;
        let sources = border_positions(cx, cx.sub(positions(cx, &[padded], 0)?, int(cx, low)?)?, size, border)?;
        move_axis(cx, segments(cx, BinaryOp::Add, rows, sources, size)?, 0, axis)
    })
}

fn reverse_prefixes(cx: &Context) -> Result<Value> {
    let [x, lengths] = cx.inputs()?;
    let batch = axis(cx.attrs.or("batch_dim", 0)?, cx.rank(x))?;
    let time = axis(cx.attrs.require("seq_dim")?, cx.rank(x))?;
    reverse_sequences(cx, x, lengths, batch, time)
}

fn roll(cx: &Context) -> Result<Value> {
    let (shifts, axes) = (cx.ints(1)?, cx.ints(2)?);
    check_count("shifts", axes.len(), shifts.len())?;
    let dims = &cx.input_shape(0)?.dims;
    // An axis may come many times, and its shifts add up.
    let mut totals = vec![0; dims.len()];
    for (shift, along) in shifts.into_iter().zip(axes) {
        let along = axis(along, dims.len())?;
        let size = dims[along].max(1);
        totals[along] = (totals[along] + shift.rem_euclid(size as i64) as usize) % size;
    }
    totals.into_iter().enumerate().filter(|&(_, shift)| shift > 0).try_fold(cx.input(0)?, |x, (along, shift)| {
        let (cut, size) = (dims[along] - shift, dims[along]);
        cx.concatenate(&[cx.slice_along(x, along, cut..size)?, cx.slice_along(x, along, 0..cut)?], along)
    })
}

/// Applies a function of images with their channels last, and of the node's block size.
fn on_blocks(cx: &Context, function: impl FnOnce(Value, &[Size; 4], usize) -> Result<Value>) -> Result<Value> {
    let channels = layout(cx, 4)?.feature;
    let block = factor("a block size", cx.attrs.require("block_size")?)?;
    let x = move_axis(cx, cx.input(0)?, channels, 3)?;
    move_axis(cx, function(x, &sizes_of(cx, x)?, block)?, 3, channels)
}

fn space_to_depth(cx: &Context) -> Result<Value> {
    on_blocks(cx, |x, [batch, height, width, depth], block| {
        let (rows, columns) = (&divide_size(cx, "rows", height, block)?, &divide_size(cx, "columns", width, block)?);
        let block = &Size::from(block);
        let sizes = [batch, rows, columns, &(depth * block * block)];
        regroup(cx, x, &[batch, rows, block, columns, block, depth], &[0, 1, 3, 2, 4, 5], &sizes)
    })
}

fn depth_to_space(cx: &Context) -> Result<Value> {
    on_blocks(cx, |x, [batch, rows, columns, depth], block| {
        let depth = &divide_size(cx, "channels", depth, block * block)?;
        let block = &Size::from(block);
        let sizes = [batch, &(rows * block), &(columns * block), depth];
        regroup(cx, x, &[batch, rows, columns, block, block, depth], &[0, 1, 3, 2, 4, 5], &sizes)
    })
}

fn block_sizes(cx: &Context, block: &[i64]) -> Result<Dims> {
    dims_from_rank(cx, cx.input(0)?, 1 + block.len())?;
    block.iter().map(|&size| factor("a block size", size)).collect()
}

fn space_to_batch(cx: &Context, block: &[i64], paddings: usize) -> Result<Value> {
    let (block, mut x) = (block_sizes(cx, block)?, cx.input(0)?);
    for (axis, margin) in margins(cx, paddings, block.len())?.into_iter().enumerate() {
        x = pad_along(cx, x, number(cx, x, 0)?, 1 + axis, margin)?;
    }
    let (mut dims, count) = (cx.dims(x), block.len());
    let mut parts = vec![dims[0]];
    for (size, &step) in dims[1..].iter_mut().zip(&block) {
        *size = divide("padded elements", *size, step)?;
        parts.extend([*size, step]);
    }
    parts.push(product(&dims[1 + count..]));
    dims[0] = dims[0].saturating_mul(product(&block));
    let permutation: Dims =
        (1..=count).map(|axis| 2 * axis).chain([0]).chain((0..=count).map(|axis| 2 * axis + 1)).collect();
    regroup(cx, x, &parts, &permutation, &dims)
}

fn batch_to_space(cx: &Context, block: &[i64], crops: usize) -> Result<Value> {
    let (block, mut dims) = (block_sizes(cx, block)?, cx.input_shape(0)?.dims.clone());
    let count = block.len();
    dims[0] = divide("batch entries", dims[0], product(&block))?;
    let parts = [&block, &dims[..=count], &[product(&dims[1 + count..])]].concat();
    dims[1..].iter_mut().zip(&block).for_each(|(size, step)| *size *= step);
    let pairs = (0..count).flat_map(|axis| [count + 1 + axis, axis]);
    let permutation: Dims = [count].into_iter().chain(pairs).chain([2 * count + 1]).collect();
    let whole = regroup(cx, cx.input(0)?, &parts, &permutation, &dims)?;
    margins(cx, crops, count)?.into_iter().enumerate().try_fold(whole, |x, (axis, PadDimension { low, high, .. })| {
        cx.slice_along(x, 1 + axis, low as usize..size(dims[1 + axis] as i64 - high)?)
    })
}
