//! Pools, their gradients, and the other ops that slide a window without summing over channels.

use luffer_hlo::{BinaryOp, Builder, ConvolutionLayout, Dims, ElementType, PadDimension, Result, Shape, Size};
use luffer_hlo::{SliceDimension, Value, Window, WindowDimension, ensure};

use super::indexing::segments;
use super::window::{filter_window, layout, window};
use super::{Op, op};
use crate::Context;
use crate::helpers::*;

/// Dilation and patch extraction write out each tap of their window.
const MAX_TAPS: usize = 1 << 14;

pub fn ops() -> Vec<Op> {
    let maximum = |cx: &Context| max_pool(cx, cx.input(0)?, pool_window(cx, &cx.input_sizes(0)?, 1)?);
    let average = |cx: &Context| average_pool(cx, cx.input(0)?, pool_window(cx, &cx.input_sizes(0)?, 1)?, None);
    vec![
        op("MaxPool", maximum),
        op("MaxPoolV2", maximum).constants(&[1, 2]),
        op("MaxPool3D", maximum),
        op("MaxPoolWithArgmax", max_pool_with_positions).outputs(&["output", "argmax"]),
        op("MaxPoolGrad", max_gradient).shapes(&[1]),
        op("MaxPoolGradV2", max_gradient).shapes(&[1]).constants(&[3, 4]),
        op("MaxPoolGradWithArgmax", gradient_at_positions).shapes(&[0]),
        op("MaxPool3DGrad", max_gradient).shapes(&[1]),
        op("AvgPool", average),
        op("AvgPool3D", average),
        op("AvgPoolGrad", average_gradient).constants(&[0]),
        op("AvgPool3DGrad", average_gradient).constants(&[0]),
        op("Dilation2D", dilation),
        op("ExtractImagePatches", patches),
        op("ExtractVolumePatches", patches),
    ]
}

/// The sizes and strides are attributes, or else the inputs from `first` on.
fn pool_window(cx: &Context, input: &[impl Clone + Into<Size>], first: usize) -> Result<Window> {
    layout(cx, input.len())?;
    match cx.has_input(first) {
        true => window(cx, input, [&cx.ints(first)?, &cx.ints(first + 1)?, &[]]),
        false => window(cx, input, [cx.attrs.require("ksize")?, cx.attrs.require("strides")?, &[]]),
    }
}

fn max_pool_with_positions(cx: &Context) -> Result<[Value; 2]> {
    let dims: [usize; 4] = dims_of(cx, cx.input(0)?)?;
    let counted = if cx.attrs.or("include_batch_in_index", false)? { &dims[..] } else { &dims[1..] };
    let labels = broadcast_to(cx, cx.reshape(positions(cx, &[product(counted)], 0)?, counted)?, &dims)?;
    let [maxima, positions] = max_pool_with_labels(cx, cx.input(0)?, labels, pool_window(cx, &dims, 1)?)?;
    Ok([maxima, cx.convert(positions, cx.attrs.or("Targmax", ElementType::I64)?)?])
}

fn max_gradient(cx: &Context) -> Result<Value> {
    let (x, shape) = (cx.input(0)?, cx.input_shape(0)?);
    let select = Builder::region(vec![Shape::scalar(shape.element); 2], |b, x| Ok([b.ge(x[0], x[1])?]))?;
    let window = pool_window(cx, &shape.dims, 3)?;
    let scatter = Builder::reducer(BinaryOp::Add, shape.element)?;
    cx.apply(luffer_hlo::Op::SelectAndScatter { window, select, scatter }, &[x, cx.input(2)?, number(cx, x, 0)?])
}

fn gradient_at_positions(cx: &Context) -> Result<Value> {
    cx.attrs.ignore(&["ksize", "strides", "padding", "Targmax"]);
    let shape = cx.input_shape(0)?;
    let gradient = cx.input(1)?;
    let mut places = cx.term(cx.input(2)?).convert(ElementType::I64);
    if !cx.attrs.or("include_batch_in_index", false)? {
        let image = product(shape.dims.get(1..).unwrap_or_default());
        places = places + cx.term(positions(cx, &cx.sizes(gradient), 0)?) * image as i64;
    }
    cx.reshape(segments(cx, BinaryOp::Add, gradient, places.value()?, shape.count())?, &shape.dims)
}

fn average_gradient(cx: &Context) -> Result<Value> {
    let dims = sizes(&cx.ints(0)?)?;
    let forward = pool_window(cx, &dims, 2)?;
    let outputs =
        forward.iter().zip(&dims).map(|(dimension, &size)| dimension.output_size(size)).collect::<Result<Dims>>()?;
    ensure!(
        cx.input_shape(1)?.dims == outputs,
        "expected a gradient of dimensions {outputs:?}, found {}",
        cx.input_shape(1)?
    );
    let backward =
        |axis: usize| WindowDimension { reversed: false, ..transposed(cx, &forward[axis], dims[axis], outputs[axis]) };
    widened(cx, cx.input(1)?, |gradient| {
        let counts = pool_counts(cx, cx.full(&cx.shape(gradient).with_dims(&dims), 0)?, &forward, None)?;
        sum_pool(cx, cx.div(gradient, counts)?, (0..dims.len()).map(backward).collect())
    })
}

/// The elements of `x` that one tap meets as the window moves, with `filler` for padding.
fn under_tap(b: &Builder, x: Value, filler: Value, window: &[WindowDimension], mut tap: usize) -> Result<Value> {
    let (mut padding, mut ranges) = (Vec::new(), Vec::new());
    for (dimension, size) in window.iter().zip(b.dims(x)).rev() {
        let low = dimension.low - (tap % dimension.size * dimension.rhs_dilation) as i64;
        let limit = (dimension.output_size(size)? * dimension.stride).saturating_sub(dimension.stride - 1);
        let high = limit as i64 - low - size as i64;
        // Padding first and cropping second keeps a tap that never meets the input in range.
        padding.insert(0, PadDimension { low: low.max(0), high: high.max(0), interior: 0 });
        let start = (-low).max(0) as usize;
        ranges.insert(0, SliceDimension { start, limit: start + limit, stride: dimension.stride });
        tap /= dimension.size;
    }
    b.slice(b.pad(x, filler, &padding)?, &ranges)
}

fn tap_count(window: &[WindowDimension]) -> Result<usize> {
    check_limit("a window", product(&window.iter().map(|dimension| dimension.size).collect::<Dims>()), MAX_TAPS)
}

fn dilation(cx: &Context) -> Result<Value> {
    let [x, filter] = cx.inputs()?;
    let (dims, [height, width, channels]): ([usize; 4], _) = (dims_of(cx, x)?, dims_of(cx, filter)?);
    check_count("channels in the filter", dims[3], channels)?;
    let spatial = filter_window(cx, &ConvolutionLayout::channels_last(2), &dims, &[height, width], "rates")?;
    let window = [WindowDimension::of_size(1), spatial[0], spatial[1], WindowDimension::of_size(1)];
    let (taps, least) = (tap_count(&window)?, lowest_finite(cx, cx.element(x))?);
    let filter = cx.reshape(filter, &[taps, channels])?;
    (0..taps).try_fold(least, |greatest, tap| {
        let raised = add_bias(cx, x, Some(pick(cx, filter, 0, tap)?), 3)?;
        cx.max(greatest, under_tap(cx, raised, least, &window, tap)?)
    })
}

fn patches(cx: &Context) -> Result<Value> {
    let (x, attrs) = (cx.input(0)?, &cx.attrs);
    let window = window(
        cx,
        &dims_from_rank(cx, x, 4)?,
        [attrs.require("ksizes")?, attrs.require("strides")?, attrs.or("rates", &[][..])?],
    )?;
    let taps = (0..tap_count(&window)?).map(|tap| under_tap(cx, x, number(cx, x, 0)?, &window, tap));
    cx.concatenate(&taps.collect::<Result<Vec<_>>>()?, window.len() - 1)
}
