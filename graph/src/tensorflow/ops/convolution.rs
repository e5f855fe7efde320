//! Convolutions, and their gradients as convolutions with dilated operands.

use luffer_hlo::{
    Convolution, ConvolutionLayout, Dims, ElementType, Result, Shape, Size, Value, Window, WindowDimension, ensure,
};

use super::window::{filter_window, layout};
use super::{Op, op};
use crate::Context;
use crate::helpers::*;

/// The block shape, paddings and crops that a convolution has when it stands for an atrous one.
const ATROUS_INPUTS: &[usize] = &[2, 3, 4];

pub fn ops() -> Vec<Op> {
    use Kind::*;
    let mut ops = Vec::new();
    for (kind, [name, of_input, of_filter]) in [
        (Dense(2), ["Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"]),
        (Dense(3), ["Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"]),
        (
            Depthwise,
            ["DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"],
        ),
    ] {
        ops.extend([
            op(name, move |cx| forward(cx, kind)).constants(ATROUS_INPUTS),
            op(of_input, move |cx| input_gradient(cx, kind)).constants(&[0]),
            op(of_filter, move |cx| filter_gradient(cx, kind)).constants(&[1]),
        ]);
    }
    ops.extend([op("BiasAdd", bias_add), op("BiasAddV1", bias_add), op("BiasAddGrad", bias_gradient)]);
    ops
}

#[derive(Clone, Copy)]
enum Kind {
    /// With this many spatial dimensions.
    Dense(usize),
    Depthwise,
}

/// A forward convolution, and its filter's dimensions as `[spatial…, inputs of a group, outputs]`.
fn describe(
    cx: &Context,
    kind: Kind,
    element: ElementType,
    input: &[Size],
    filter: &[usize],
) -> Result<(Convolution, Dims)> {
    let spatial = if let Kind::Dense(spatial) = kind { spatial } else { 2 };
    check_count("dimensions of the input", spatial + 2, input.len())?;
    check_count("dimensions of the filter", spatial + 2, filter.len())?;
    let layout = layout(cx, input.len())?;
    let channels = pinned(cx, &input[layout.feature]);
    let mut filter = Dims::from_slice(filter);
    if let Kind::Depthwise = kind {
        check_count("channels in the filter", channels, filter[2])?;
        (filter[2], filter[3]) = (1, product(&filter[2..]));
    }
    let convolution = Convolution {
        window: filter_window(cx, &layout, input, &filter, "dilations")?,
        feature_groups: divide("input channels", channels, filter[spatial])?,
        batch_groups: 1,
        input: layout.clone(),
        filter: ConvolutionLayout::filter_spatial_first(spatial),
        output: layout,
        element,
    };
    Ok((convolution, filter))
}

fn forward(cx: &Context, kind: Kind) -> Result<Value> {
    let (mut convolution, filter) =
        describe(cx, kind, cx.input_element(0)?, &cx.input_sizes(0)?, &cx.input_shape(1)?.dims)?;
    if cx.has_input(2) {
        let (block, paddings, crops) = (cx.ints(2)?, sizes(&cx.ints(3)?)?, sizes(&cx.ints(4)?)?);
        check_count("paddings", 2 * block.len(), paddings.len())?;
        check_count("crops", 2 * block.len(), crops.len())?;
        for (dimension, axis) in convolution.window.iter_mut().rev().zip((0..block.len()).rev()) {
            let net = |side: usize| paddings[2 * axis + side] as i64 - crops[2 * axis + side] as i64;
            (dimension.rhs_dilation, dimension.low, dimension.high) =
                (factor("a block size", block[axis])?, net(0), net(1));
        }
    }
    cx.convolution(cx.input(0)?, cx.reshape(cx.input(1)?, &filter)?, convolution)
}

/// Checks that `gradient` is of the convolution's output, and gives the window with its input and output sizes.
fn geometry(
    forward: &Convolution,
    input: &[usize],
    filter: &[usize],
    gradient: &Shape,
) -> Result<Vec<(WindowDimension, usize, usize)>> {
    let (mut output, mut found) = (Dims::from_slice(input), Vec::new());
    output[forward.output.feature] = filter[filter.len() - 1];
    for (dimension, &axis) in forward.window.iter().zip(&forward.input.spatial) {
        output[axis] = dimension.output_size(input[axis])?;
        found.push((*dimension, input[axis], output[axis]));
    }
    ensure!(gradient.dims == output, "expected a gradient of dimensions {output:?}, found {gradient}");
    Ok(found)
}

fn input_gradient(cx: &Context, kind: Kind) -> Result<Value> {
    let (given, gradient, mut input) = (cx.input_shape(1)?, cx.input_shape(2)?, sizes(&cx.ints(0)?)?);
    if input.len() == 2 && gradient.rank() == 4 && given.rank() == 4 {
        // Only the height and the width are given.
        let layout = layout(cx, 4)?;
        input.insert(0, gradient.dims[0]);
        input.insert(layout.feature, given.dims[2]);
    }
    let shape = gradient.with_dims(&input);
    shape.check_limits()?;
    let (forward, filter) = describe(cx, kind, shape.element, &to_sizes(&shape.dims), &given.dims)?;
    let backward = |(dimension, input, output): (_, usize, usize)| transposed(cx, &dimension, input, output);
    let window: Window = geometry(&forward, &input, &filter, gradient)?.into_iter().map(backward).collect();

    // Within each group, inputs and outputs change roles.
    let (spatial, groups) = (window.len(), forward.feature_groups);
    let parts =
        [product(&filter[..spatial]), filter[spatial], groups, divide("output channels", filter[spatial + 1], groups)?];
    let dims = [&filter[..spatial], &[parts[3], groups * parts[1]]].concat();
    let filter = regroup(cx, cx.input(1)?, &parts, &[0, 3, 2, 1], &dims)?;
    cx.convolution(cx.input(2)?, filter, Convolution { window, ..forward })
}

/// The output's gradient slides over the input as a filter, with the batch as the dimension that is summed over.
fn filter_gradient(cx: &Context, kind: Kind) -> Result<Value> {
    let (input, given) = (cx.input_shape(0)?, sizes(&cx.ints(1)?)?);
    input.with_dims(&given).check_limits()?;
    let (forward, filter) = describe(cx, kind, input.element, &to_sizes(&input.dims), &given)?;
    let backward = |(dimension, input, output): (WindowDimension, usize, usize)| {
        let swapped = WindowDimension {
            size: output,
            stride: dimension.rhs_dilation,
            rhs_dilation: dimension.stride,
            ..dimension
        };
        WindowDimension {
            high: extent(&dimension) - 1 + extent(&swapped).max(0) - input as i64 - dimension.low,
            ..swapped
        }
    };
    let swap = |layout: &ConvolutionLayout| ConvolutionLayout {
        batch: layout.feature,
        feature: layout.batch,
        ..layout.clone()
    };
    let convolution = Convolution {
        window: geometry(&forward, &input.dims, &filter, cx.input_shape(2)?)?.into_iter().map(backward).collect(),
        input: swap(&forward.input),
        filter: swap(&forward.output),
        output: swap(&forward.filter),
        feature_groups: 1,
        batch_groups: forward.feature_groups,
        element: forward.element,
    };
    cx.reshape(cx.convolution(cx.input(0)?, cx.input(2)?, convolution)?, &given)
}

fn bias_add(cx: &Context) -> Result<Value> {
    let [x, bias] = cx.inputs()?;
    let channels = if cx.rank(x) == 1 { 0 } else { layout(cx, cx.rank(x))?.feature };
    cx.attrs.ignore(&["data_format"]);
    check_count("biases", pinned(cx, &cx.sizes(x)[channels]), dims_of::<1>(cx, bias)?[0])?;
    add_bias(cx, x, Some(bias), channels)
}

fn bias_gradient(cx: &Context) -> Result<Value> {
    let shape = cx.input_shape(0)?;
    sum(cx, cx.input(0)?, &shape.dimensions_except(&[&[layout(cx, shape.rank())?.feature]]))
}
