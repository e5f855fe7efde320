//! Convolutions. Tensors stay channels first; code generation chooses the layouts.

use luffer_hlo::{BinaryOp, Shape, Size, ensure};
use luffer_hlo::{Builder, Convolution, ConvolutionLayout, Dims, ElementType, Result, Value, Window, WindowDimension};

use super::window::*;
use super::{filled_list, op};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("Conv", conv),
        op("ConvTranspose", conv_transpose),
        op("CausalConvWithState", causal_conv),
        op("Col2Im", col2im).constants(&[1, 2]),
    ]
}

fn channels_first(window: Window, feature_groups: usize, element: ElementType) -> Convolution {
    let layout = ConvolutionLayout::channels_first(window.len());
    Convolution {
        window,
        input: layout.clone(),
        filter: layout.clone(),
        output: layout,
        feature_groups,
        batch_groups: 1,
        element,
    }
}

pub fn groups(cx: &Context) -> Result<usize> {
    factor("a number of groups", cx.attrs.or("group", 1)?)
}

/// The convolution that a node's attributes describe, computed in `element`.
pub fn convolve(cx: &Context, x: Value, filter: Value, element: ElementType) -> Result<Value> {
    ensure!(cx.element(x) == cx.element(filter), "cannot convolve {} with {}", cx.shape(x), cx.shape(filter));
    let input = sizes_from_rank(cx, x, 3)?;
    let kernel = kernel_of(cx, &dims_from_rank(cx, filter, 3)?)?;
    cx.convolution(x, filter, channels_first(padded_window(cx, &input[2..], &kernel)?, groups(cx)?, element))
}

pub fn conv(cx: &Context) -> Result<Value> {
    let [x, filter] = cx.inputs()?;
    add_bias(cx, convolve(cx, x, filter, cx.element(x))?, cx.optional(2)?, 1)
}

fn conv_transpose(cx: &Context) -> Result<Value> {
    let ([x, filter], groups) = (cx.inputs()?, groups(cx)?);
    let input = sizes_from_rank(cx, x, 3)?;
    let dims = dims_from_rank(cx, filter, 3)?;
    check_count("dimensions in the filter", input.len(), dims.len())?;
    let window = transposed_window(cx, &input[2..], &kernel_of(cx, &dims)?)?;
    // From [groups × inputs, outputs, …] to [groups × outputs, inputs, …].
    let (inputs, outputs) = (divide("channels", dims[0], groups)?, dims[1]);
    let swapped = move_axis(cx, cx.reshape(filter, &spliced(&dims, 0, &[groups, inputs]))?, 1, 2)?;
    let filter = cx.reshape(swapped, &[&[groups * outputs, inputs], &dims[2..]].concat())?;
    add_bias(cx, cx.convolution(x, filter, channels_first(window, groups, cx.element(x)))?, cx.optional(2)?, 1)
}

fn transposed_window(cx: &Context, input: &[Size], kernel: &[usize]) -> Result<Window> {
    let auto_pad = auto_pad(cx)?;
    let extra = sizes(&filled_list(&cx.attrs, "output_padding", input.len(), 0)?)?;
    // Some exporters put the batch and the channels before the spatial sizes.
    let stated = sizes(cx.attrs.or("output_shape", &[][..])?)?;
    let stated = &stated[if stated.len() == input.len() + 2 { 2 } else { 0 }..];
    ensure!(
        stated.is_empty() || stated.len() == input.len(),
        "expected {} output sizes, found {stated:?}",
        input.len()
    );
    let mut window = explicit_window(cx, kernel)?;
    for (axis, forward) in window.iter_mut().enumerate() {
        let unpadded = (&input[axis] - 1) * forward.stride + extent(forward) + extra[axis];
        let same = matches!(auto_pad, AutoPad::Same(_)).then(|| &input[axis] * forward.stride);
        let output = match stated.get(axis).map(|&size| size.into()).or(same) {
            Some(output) => {
                let excess = cx.settle(&(unpadded - &output).max(0));
                forward.low = split_padding(excess, auto_pad == AutoPad::Same(true)).0;
                output
            }
            None => unpadded - forward.low - forward.high,
        };
        *forward = transposed(cx, forward, &checked_sizes(cx, &[output])?[0], &input[axis]);
    }
    Ok(window)
}

fn causal_conv(cx: &Context) -> Result<[Value; 2]> {
    let [x, filter] = cx.inputs()?;
    let ([batch, channels, length], [_, _, taps]) = (dims_of(cx, x)?, dims_of(cx, filter)?);
    let rhs_dilation = factor("a dilation", cx.attrs.or("dilation", 1)?)?;
    let taps = WindowDimension { rhs_dilation, ..WindowDimension::of_size(factor("a kernel size", taps as i64)?) };
    let history = Shape::new(cx.element(x), &[batch, channels, extent(&taps) as usize - 1]);
    let past = cx.optional(3)?.map_or_else(|| cx.full(&history, 0), Ok)?;
    ensure!(cx.shape(past) == history, "expected a state of {history}, found {}", cx.shape(past));
    let padded = cx.concatenate(&[past, x], 2)?;
    let activated = cx.attrs.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let convolved =
        cx.convolution(padded, filter, channels_first(Window::from_elem(taps, 1), channels, cx.element(x)))?;
    let output = add_bias(cx, convolved, cx.optional(2)?, 1)?;
    let present = cx.slice_along(padded, 2, length..length + history.dims[2])?;
    Ok([if activated { swish(cx, output, 1.0)? } else { output }, present])
}

/// For each spatial axis, the i64 input coordinates under each tap at each output, as `[taps, outputs]`.
pub fn tap_coordinates(b: &Builder, window: &[WindowDimension], input: &[usize]) -> Result<Vec<Value>> {
    let kernel: Dims = window.iter().map(|dimension| dimension.size).collect();
    let outputs = output_sizes(window, input)?;
    let dims = [&kernel[..], &outputs].concat();
    let coordinates = |(axis, dimension): (usize, &WindowDimension)| {
        let tap = times(b, positions(b, &dims, axis)?, dimension.rhs_dilation as f64)?;
        let start = times(b, positions(b, &dims, window.len() + axis)?, dimension.stride as f64)?;
        b.reshape(b.sub(b.add(start, tap)?, int(b, dimension.low)?)?, &[product(&kernel), product(&outputs)])
    };
    window.iter().enumerate().map(coordinates).collect()
}

/// Adds each column's elements to the places in the image that its block covers.
fn col2im(cx: &Context) -> Result<Value> {
    let (x, image, block) = (cx.input(0)?, sizes(&cx.ints(1)?)?, sizes(&cx.ints(2)?)?);
    check_count("block sizes", image.len(), block.len())?;
    let coordinates = stack(cx, &tap_coordinates(cx, &explicit_window(cx, &block)?, &image)?, 2)?;
    let ([batch, rows, blocks], taps) = (dims_of(cx, x)?, product(&block));
    let channels = divide("rows", rows, taps)?;
    let updates = cx.transpose(cx.reshape(x, &[batch * channels, taps, blocks])?, &[1, 2, 0])?;
    let zeros = cx.full(&cx.shape(x).with_dims(&[&image[..], &[batch * channels]].concat()), 0)?;
    let summed = scatter_nd(cx, zeros, coordinates, updates, Some(BinaryOp::Add))?;
    cx.reshape(move_axis(cx, summed, image.len(), 0)?, &[&[batch, channels], &image[..]].concat())
}
