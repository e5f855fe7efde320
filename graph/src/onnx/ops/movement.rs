//! Ops that move elements by a fixed pattern.

use luffer_hlo::{ElementType, PadDimension, Result, Size, Sizes, Value, ensure, invalid};

use super::{axes_or_all, list, moving, op, required_sizes, scalar_input, size_list};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    moving(vec![
        op("Transpose", transpose),
        op("Concat", concat),
        op("Split", split_evenly_or_by_sizes).constants(&[1]),
        op("Slice", slice).constants(&[1, 2, 3, 4]),
        op("Expand", expand).constants(&[1]),
        op("Tile", tile_axes).constants(&[1, 2]),
        op("Pad", pad).constants(&[1, 3]),
        op("CenterCropPad", center_crop_pad).constants(&[1]),
        op("DepthToSpace", depth_to_space),
        op("SpaceToDepth", space_to_depth),
        op("ReverseSequence", reverse_sequence),
        op("Trilu", trilu),
    ])
}

fn transpose(cx: &Context) -> Result<Value> {
    let rank = cx.input_rank(0)?;
    let permutation = cx.attrs.get("perm")?.map_or_else(|| Ok((0..rank).rev().collect()), |given| axes(given, rank))?;
    cx.transpose(cx.input(0)?, &permutation)
}

fn concat(cx: &Context) -> Result<Value> {
    let along = if cx.version() < 4 { cx.attrs.or("axis", 1)? } else { cx.attrs.require("axis")? };
    cx.concatenate(&cx.all_inputs()?, axis(along, cx.input_rank(0)?)?)
}

/// In opset 1, inputs that hold sizes or axes had the data's type, which was a float.
fn whole_numbers(cx: &Context, index: usize) -> Result<Vec<i64>> {
    let numbers = cx.floats(index)?;
    ensure!(numbers.iter().all(|x| x.fract() == 0.0), "expected whole numbers as input {index}, found {numbers:?}");
    Ok(numbers.into_iter().map(|x| x as i64).collect())
}

/// Before opset 6, a third input named the one axis to tile.
fn tile_axes(cx: &Context) -> Result<Value> {
    let x = cx.input(0)?;
    if cx.version() >= 6 || !cx.has_input(2) {
        return tile(cx, x, &checked_sizes(cx, &cx.size_list(1)?)?);
    }
    let (&[copies], &[along]) = (&whole_numbers(cx, 1)?[..], &whole_numbers(cx, 2)?[..]) else {
        return Err(invalid!("expected one number of tiles and one axis"));
    };
    tile(cx, x, &spliced(&vec![1; cx.rank(x)], axis(along, cx.rank(x))?, &[size(copies)?]))
}

fn split_evenly_or_by_sizes(cx: &Context) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let axis = axis(cx.attrs.or("axis", 0)?, cx.rank(x))?;
    let total = &cx.sizes(x)[axis];
    let count = cx.attrs.get("num_outputs")?;
    let given = match cx.version() < 2 && cx.has_input(1) {
        true => Some(to_sizes(&whole_numbers(cx, 1)?).into_vec()),
        false => size_list(cx, "split", 1, 13)?,
    };
    let sizes = match (given, count) {
        (Some(given), _) => checked_sizes(cx, &given)?,
        (None, None) => Sizes::from_elem(divide_size(cx, "elements", total, cx.output_count())?, cx.output_count()),
        (None, Some(count)) => {
            let each = total.div_ceil(check_limit("num_outputs", factor("num_outputs", count)?, 1 << 16)? as i64);
            (0..count).map(|part| (total - &each * part).max(0).min(&each)).collect()
        }
    };
    split(cx, x, axis, &sizes)
}

fn slice(cx: &Context) -> Result<Value> {
    let mut x = cx.input(0)?;
    let (starts, ends) = (required_sizes(cx, "starts", 1, 10)?, required_sizes(cx, "ends", 2, 10)?);
    let axes = axes(&list(cx, "axes", 3, 10)?.unwrap_or_else(|| (0..starts.len() as i64).collect()), cx.rank(x))?;
    let steps = cx.optional_ints(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    for (what, found) in [("ends", ends.len()), ("axes", axes.len()), ("steps", steps.len())] {
        check_count(what, starts.len(), found)?;
    }
    for (position, &axis) in axes.iter().enumerate() {
        // Unlike Python, a backward slice that starts before the first element takes that element.
        let first = -&cx.sizes(x)[axis];
        let start =
            if steps[position] > 0 || cx.is_at_least(&starts[position], &first) { &starts[position] } else { &first };
        x = slice_like_python(cx, x, axis, [start, &ends[position]], steps[position])?;
    }
    Ok(x)
}

fn expand(cx: &Context) -> Result<Value> {
    broadcast_to(cx, cx.input(0)?, &broadcast_sizes(cx, &cx.input_sizes(0)?, &checked_sizes(cx, &cx.size_list(1)?)?)?)
}

fn pad(cx: &Context) -> Result<Value> {
    let x = cx.input(0)?;
    let pads = required_sizes(cx, if cx.version() < 2 { "paddings" } else { "pads" }, 1, 11)?;
    let axes = axes_or_all(cx.optional_ints(3)?.as_deref(), cx.rank(x))?;
    check_count("pads", 2 * axes.len(), pads.len())?;
    let filler = match cx.optional_operand(2) {
        _ if cx.version() < 11 => number(cx, x, cx.attrs.or("value", 0_f32)?)?,
        Some(given) if given.shape(cx).count() > 0 => scalar_input(cx, 2)?,
        _ => number(cx, x, 0)?,
    };
    let mut amounts = axes.iter().zip(&pads).zip(&pads[axes.len()..]);
    let modes = [
        ("constant", None),
        ("reflect", Some(Border::Reflect)),
        ("edge", Some(Border::Edge)),
        ("wrap", Some(Border::Wrap)),
    ];
    if let Some(border) = cx.attrs.choice("mode", &modes)? {
        return amounts
            .try_fold(x, |x, ((&axis, low), high)| pad_border(cx, x, axis, cx.pin(low), cx.pin(high), border));
    }
    pad_constant(cx, x, filler, amounts.map(|((&axis, low), high)| (axis, [low, high])))
}

fn center_crop_pad(cx: &Context) -> Result<Value> {
    let (x, wanted) = (cx.input(0)?, sizes(&cx.ints(1)?)?);
    let axes = axes_or_all(cx.attrs.get("axes")?, cx.rank(x))?;
    check_count("sizes", axes.len(), wanted.len())?;
    let mut padding = vec![PadDimension::default(); cx.rank(x)];
    for (&axis, &size) in axes.iter().zip(&wanted) {
        let change = size as i64 - cx.dims(x)[axis] as i64;
        padding[axis] = PadDimension { low: change / 2, high: change - change / 2, interior: 0 };
    }
    cx.pad(x, number(cx, x, 0)?, &padding)
}

/// The block's size, and whether the position within a block is the slower part of a channel's number.
fn block(cx: &Context) -> Result<(usize, bool)> {
    let size = check_limit("a block size", factor("a block size", cx.attrs.require("blocksize")?)?, 1 << 11)?;
    Ok((size, cx.attrs.choice("mode", &[("DCR", true), ("CRD", false)])?))
}

fn depth_to_space(cx: &Context) -> Result<Value> {
    let (x, (size, block_major)) = (cx.input(0)?, block(cx)?);
    let [n, channels, h, w] = &sizes_of(cx, x)?;
    let c = &divide_size(cx, "channels", channels, size * size)?;
    let size = &Size::from(size);
    let (parts, order) = match block_major {
        true => ([n, size, size, c, h, w], [0, 3, 4, 1, 5, 2]),
        false => ([n, c, size, size, h, w], [0, 1, 4, 2, 5, 3]),
    };
    regroup(cx, x, &parts, &order, &[n, c, &(h * size), &(w * size)])
}

fn space_to_depth(cx: &Context) -> Result<Value> {
    let (x, (size, block_major)) = (cx.input(0)?, block(cx)?);
    let [n, c, rows, columns] = &sizes_of(cx, x)?;
    let (h, w) = (&divide_size(cx, "rows", rows, size)?, &divide_size(cx, "columns", columns, size)?);
    let order = if block_major { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let size = &Size::from(size);
    regroup(cx, x, &[n, c, h, size, w, size], &order, &[n, &(c * size * size), h, w])
}

fn reverse_sequence(cx: &Context) -> Result<Value> {
    let [x, lengths] = cx.inputs()?;
    let (batch, time) = (cx.attrs.or("batch_axis", 1)?, cx.attrs.or("time_axis", 0)?);
    reverse_sequences(cx, x, lengths, axis(batch, cx.rank(x))?, axis(time, cx.rank(x))?)
}

fn trilu(cx: &Context) -> Result<Value> {
    let x = cx.input(0)?;
    let k = if cx.has_input(1) { scalar_input(cx, 1)? } else { int(cx, 0)? };
    ensure!(cx.element(k) == ElementType::I64, "expected an i64 as k, found {}", cx.shape(k));
    let offsets = diagonal_offsets(cx, &cx.sizes(x))?;
    keep_where(cx, if cx.attrs.or("upper", true)? { cx.ge(offsets, k)? } else { cx.le(offsets, k)? }, x)
}
