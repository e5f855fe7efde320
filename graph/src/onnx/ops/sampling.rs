//! Ops that read images at coordinates that are data.

use luffer_hlo::{BinaryOp, Builder, ElementType, Result, Shape, UnaryOp, Value, ensure};

use super::convolution::{groups, tap_coordinates};
use super::op;
use super::window::{explicit_window, kernel_of, output_sizes};
use crate::helpers::*;
use crate::{Context, OpDefinition, Operand, lower};

pub fn ops() -> Vec<OpDefinition> {
    let on_floats = |name, lower: fn(&Context, Value) -> Result<Value>| {
        op(name, move |cx| widened(cx, cx.input(0)?, |x| lower(cx, x)))
    };
    vec![
        on_floats("AffineGrid", affine_grid).constants(&[1]),
        on_floats("GridSample", grid_sample),
        on_floats("DeformConv", deform_conv),
        on_floats("RoiAlign", roi_align),
        on_floats("MaxRoiPool", max_roi_pool),
    ]
}

/// Grids run from -1 to 1, and list their coordinates from the last axis to the first.
fn affine_grid(cx: &Context, theta: Value) -> Result<Value> {
    let (dims, aligned) = (sizes(&cx.ints(1)?)?, cx.attrs.or("align_corners", false)?);
    ensure!(dims.len() > 2, "expected the sizes of a batch of images, found {dims:?}");
    let space = Shape::new(cx.element(theta), &dims[2..]);
    let coordinate = |axis: usize| {
        let size = space.dims[axis] as f64;
        let (step, first) = if aligned { (2.0 / (size - 1.0).max(1.0), -1.0) } else { (2.0 / size, 1.0 / size - 1.0) };
        plus(cx, times(cx, cx.iota(space.clone(), axis)?, step)?, first)
    };
    let points = (0..space.rank()).rev().map(coordinate).chain([cx.full(&space, 1)]).collect::<Result<Vec<_>>>()?;
    einsum(cx, "nij,...j->n...i", &[theta, stack(cx, &points, space.rank())?])
}

type Taps = fn(&Builder, Value) -> Result<Vec<Tap>>;

fn grid_sample(cx: &Context, x: Value) -> Result<Value> {
    let grid = cx.convert(cx.input(1)?, cx.element(x))?;
    let aligned = cx.attrs.or("align_corners", false)?;
    let (dims, grid_dims) = (dims_from_rank(cx, x, 3)?, cx.dims(grid));
    check_count("dimensions in the grid", dims.len(), grid_dims.len())?;
    let (rank, outputs) = (dims.len() - 2, &grid_dims[1..dims.len() - 1]);
    let grid = cx.reshape(grid, &[dims[0], product(outputs), rank])?;
    let [linear, nearest, cubic]: [Taps; 3] = [linear_taps, nearest_taps, |b, at| cubic_taps(b, at, -0.75)];
    let modes = [("linear", linear), ("bilinear", linear), ("nearest", nearest), ("cubic", cubic), ("bicubic", cubic)];
    let mirror = if aligned { Border::Reflect } else { Border::Symmetric };
    let borders = [("zeros", None), ("border", Some(Border::Edge)), ("reflection", Some(mirror))];
    let border = cx.attrs.choice("padding_mode", &borders)?;
    let taps_at = cx.attrs.choice("mode", &modes)?;
    let taps = |axis: usize| {
        let size = dims[2 + axis] as f64;
        let from_edge = plus(cx, pick(cx, grid, 2, rank - 1 - axis)?, 1)?;
        let at = if aligned {
            times(cx, from_edge, (size - 1.0) / 2.0)?
        } else {
            plus(cx, times(cx, from_edge, size / 2.0)?, -0.5)?
        };
        taps_at(cx, at)
    };
    let samples = interpolate(cx, x, &(0..rank).map(taps).collect::<Result<Vec<_>>>()?, border, BinaryOp::Add)?;
    cx.reshape(samples, &[&dims[..2], outputs].concat())
}

/// Samples what lies under each shifted tap, and multiplies those columns by the filter.
fn deform_conv(cx: &Context, x: Value) -> Result<Value> {
    let input = |index| cx.optional(index)?.map(|given| cx.convert(given, cx.element(x))).transpose();
    let filter = cx.convert(cx.input(1)?, cx.element(x))?;
    let (dims, filter_dims) = (dims_from_rank(cx, x, 3)?, dims_from_rank(cx, filter, 3)?);
    check_count("dimensions in the filter", dims.len(), filter_dims.len())?;
    let (window, space) = (explicit_window(cx, &kernel_of(cx, &filter_dims)?)?, &dims[2..]);
    let outputs = output_sizes(&window, space)?;
    let offset_groups = factor("offset_group", cx.attrs.or("offset_group", 1)?)?;
    let members = divide("channels", dims[1], offset_groups)?;
    let taps = product(&filter_dims[2..]);
    let places = product(&outputs);
    let (images, points) = (dims[0] * offset_groups, product(&[taps, places]));
    let offsets = cx.reshape(cx.convert(cx.input(2)?, cx.element(x))?, &[images, taps, space.len(), places])?;
    let shifted = |(axis, regular)| {
        let at = binary(cx, BinaryOp::Add, cx.convert(regular, cx.element(x))?, pick(cx, offsets, 2, axis)?)?;
        linear_taps(cx, cx.reshape(at, &[images, points])?)
    };
    let shifted =
        tap_coordinates(cx, &window, space)?.into_iter().enumerate().map(shifted).collect::<Result<Vec<_>>>()?;
    let mut columns =
        interpolate(cx, cx.reshape(x, &[&[images, members], space].concat())?, &shifted, None, BinaryOp::Add)?;
    if let Some(mask) = input(4)? {
        columns = binary(cx, BinaryOp::Mul, columns, cx.reshape(mask, &[images, 1, points])?)?;
    }
    let (groups, depth) = (groups(cx)?, product(&filter_dims[1..]));
    let filter = cx.reshape(filter, &[groups, divide("filters", filter_dims[0], groups)?, depth])?;
    let y = einsum(cx, "gmk,ngkp->ngmp", &[filter, cx.reshape(columns, &[dims[0], groups, depth, places])?])?;
    add_bias(cx, cx.reshape(y, &[&[dims[0], filter_dims[0]], &outputs[..]].concat())?, input(3)?, 1)
}

/// A region's own size may decide how many samples a bin takes, so a loop takes one for every bin at a time.
fn roi_align(cx: &Context, x: Value) -> Result<Value> {
    let half_pixel = cx.version() >= 16
        && cx.attrs.choice("coordinate_transformation_mode", &[("half_pixel", true), ("output_half_pixel", false)])?;
    let combine = cx.attrs.choice("mode", &[("avg", BinaryOp::Add), ("max", BinaryOp::Max)])?;
    let corners = times(cx, cx.convert(cx.input(1)?, cx.element(x))?, cx.attrs.or("spatial_scale", 1_f32)?)?;
    let ([_, channels, height, width], [regions, _]) = (dims_of(cx, x)?, dims_of(cx, corners)?);
    let bins = [
        regions,
        factor("a height", cx.attrs.or("output_height", 1)?)?,
        factor("a width", cx.attrs.or("output_width", 1)?)?,
    ];
    let ratio = size(cx.attrs.or("sampling_ratio", 0_i64)?.max(0))?;
    let per_bin = |per_region| cx.reshape(cx.broadcast(per_region, &bins, &[0])?, &[1, product(&bins)]);

    // For each axis: where each bin starts, its length, and its number of samples.
    let mut geometry = Vec::new();
    for axis in [1, 2] {
        let start = per_bin(pick(cx, corners, 1, 2 - axis)?)?;
        let length = cx.sub(per_bin(pick(cx, corners, 1, 4 - axis)?)?, start)?;
        let (start, length) =
            if half_pixel { (plus(cx, start, -0.5)?, length) } else { (start, cx.max(length, number(cx, x, 1)?)?) };
        let bin = over(cx, length, bins[axis] as f64)?;
        let order = cx.iota(Shape::new(cx.element(x), &bins), axis)?;
        let count = if ratio > 0 { cx.full_like(bin, ratio as f64)? } else { relu(cx, cx.ceil(bin)?)? };
        geometry.extend([cx.add(start, cx.mul(cx.reshape_sized(order, &cx.sizes(bin))?, bin)?)?, bin, count]);
    }
    let samples = cx.mul(geometry[2], geometry[5])?;
    let most = reduce(cx, BinaryOp::Max, keep_where(cx, cx.is_finite(samples)?, samples)?, &[0, 1])?;
    let rounds = cx.convert(most, ElementType::I64)?;
    let images = move_axis(cx, x, 1, 0)?;
    let images = cx.reshape(images, &[&[1], &cx.dims(images)[..]].concat())?;
    let fixed = [&[rounds, images, per_bin(cx.convert(cx.input(2)?, ElementType::I64)?)?], &geometry[..]].concat();
    let fixed = lower::computed(cx, &fixed);
    let totals = cx.broadcast(identity(cx, combine, cx.element(x))?, &[1, channels, product(&bins)], &[])?;
    let more = |b: &Builder, state: &[Value], fixed: &[Operand]| b.lt(state[0], fixed[0].value(b)?);
    let totals = lower::while_loop(cx, &[int(cx, 0)?, totals], &fixed, more, |b, state, fixed| {
        let fixed = lower::values(b, fixed)?;
        let (sample, wanted) = region_sample(b, state[0], fixed[1], fixed[2], &fixed[3..], [height, width], combine)?;
        Ok(vec![plus(b, state[0], 1)?, select(b, wanted, b.binary(combine, state[1], sample)?, state[1])?])
    })?[1];
    let pooled = if combine == BinaryOp::Add { binary(cx, BinaryOp::Div, totals, samples)? } else { totals };
    let pooled = keep_where(cx, cx.gt(samples, number(cx, x, 0)?)?, pooled)?;
    move_axis(cx, cx.reshape(pooled, &[&[channels], &bins[..]].concat())?, 0, 1)
}

/// Every bin's sample with the given number, and whether the bin has that many.
fn region_sample(
    b: &Builder,
    round: Value,
    images: Value,
    image: Value,
    geometry: &[Value],
    sizes: [usize; 2],
    combine: BinaryOp,
) -> Result<(Value, Value)> {
    let (round, columns) = (b.convert(round, b.element(images))?, geometry[5]);
    let place = [b.floor(b.div(round, columns)?)?, b.rem(round, columns)?];
    let mut taps = vec![vec![Tap { position: image, weight: None }]];
    let mut near = b.scalar(ElementType::Bool, 1)?;
    for ((axis, place), size) in geometry.chunks(3).zip(place).zip(sizes) {
        let at = b.add(axis[0], b.div(b.mul(plus(b, place, 0.5)?, axis[1])?, axis[2])?)?;
        near = b.and(near, b.eq(at, clamp(b, at, -1, size as f64)?)?)?;
        taps.push(linear_taps(b, clamp(b, at, 0, size as f64 - 1.0)?)?);
    }
    let sample = keep_where(b, near, interpolate(b, images, &taps, Some(Border::Edge), combine)?)?;
    Ok((sample, b.lt(place[0], geometry[2])?))
}

/// Each region in turn masks the columns of its bins, then their rows. An empty bin gives zero.
fn max_roi_pool(cx: &Context, x: Value) -> Result<Value> {
    let regions = cx.convert(cx.input(1)?, cx.element(x))?;
    let ([count, _], [_, _, _, _]) = (dims_of(cx, regions)?, dims_of(cx, x)?);
    let bins = sizes(cx.attrs.require("pooled_shape")?)?;
    check_count("pooled sizes", 2, bins.len())?;
    let scale = cx.attrs.or("spatial_scale", 1_f32)?;
    let pooled = lower::scan(cx, count, &[], &[regions], &[Operand::computed(cx, x)], |b, step| {
        let field = |position| pick(b, step.slices[0], 0, position);
        let mut image = read_row(b, step.invariants[0].value(b)?, b.convert(field(0)?, ElementType::I64)?)?;
        let never = lowest(b, b.element(image))?;
        for axis in [2, 1] {
            let corner = |position| b.unary(UnaryOp::RoundAway, times(b, field(position)?, scale)?);
            let (start, dims) = (corner(3 - axis)?, b.dims(image));
            let length = b.max(plus(b, b.sub(corner(5 - axis)?, start)?, 1)?, number(b, start, 1)?)?;
            let grid = b.shape(image).with_dims(&spliced(&dims, axis, &[bins[axis - 1], dims[axis]]));
            let bin = b.iota(grid.clone(), axis)?;
            let at = b.sub(b.iota(grid.clone(), axis + 1)?, start)?;
            let edge = |bin| b.mul(bin, over(b, length, bins[axis - 1] as f64)?);
            let within = b.and(b.ge(at, b.floor(edge(bin)?)?)?, b.lt(at, b.ceil(edge(plus(b, bin, 1)?)?)?)?)?;
            image = reduce(b, BinaryOp::Max, b.select(within, spread(b, image, at, &[axis])?, never)?, &[axis + 1])?;
        }
        Ok(vec![keep_where(b, b.ne(image, never)?, image)?])
    })?;
    Ok(pooled[0])
}
