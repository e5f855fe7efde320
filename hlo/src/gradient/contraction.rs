//! Rules of matmuls and convolutions. Each factor's cotangent is a contraction of the result's with the other factor.

use super::elementwise::convert;
use super::movement::sort_dimensions;
use super::{Backward, Cotangents};
use crate::*;

pub(super) fn dot(cx: &Backward, dimensions: &DotDimensions, element: ElementType) -> Result<Cotangents> {
    let batch = [&dimensions.lhs_batch, &dimensions.rhs_batch];
    let summed = [&dimensions.lhs_contracting, &dimensions.rhs_contracting];
    let free = [0, 1].map(|side| cx.capacity(cx.inputs[side]).dimensions_except(&[batch[side], summed[side]]));
    let starts = [batch[0].len(), batch[0].len() + free[0].len()];
    cx.each(|own| {
        let other = 1 - own;
        // The other's summed dimensions come out in its own order. Each stands for its partner.
        let mut pairs: Vec<_> = summed[other].iter().zip(summed[own]).collect();
        pairs.sort();
        let partners: Dims = pairs.into_iter().map(|(_, &partner)| partner).collect();
        let of_result =
            (cx.cotangent(0)?, (0..starts[0]).collect(), (starts[other]..).take(free[other].len()).collect());
        let mut factors =
            [(of_result, &free[own]), ((cx.inputs[other], batch[other].clone(), free[other].clone()), &partners)];
        // In this order, the cotangents of a plain matmul need no transpose.
        factors.rotate_left(own);
        let [((lhs, lhs_batch, lhs_contracting), rows), ((rhs, rhs_batch, rhs_contracting), columns)] = factors;
        let dimensions = Box::new(DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting });
        let product = cx.apply(Op::Dot { dimensions, element }, &[lhs, rhs])?;
        convert(cx, sort_dimensions(cx, product, &[&batch[own][..], rows, columns].concat())?, cx.inputs[own])
    })
}

pub(super) fn convolution(cx: &Backward, convolution: &Convolution) -> Result<Cotangents> {
    cx.each(|side| {
        let cotangent = if side == 0 { of_input(cx, convolution) } else { of_filter(cx, convolution) };
        convert(cx, cotangent?, cx.inputs[side])
    })
}

/// How far apart the first and the last of `count` dilated elements lie, both included.
fn span(count: usize, dilation: usize) -> i64 {
    ((count as i64 - 1) * dilation as i64 + 1).max(0)
}

/// The window over `outputs` results that visits, for each of `inputs` elements, the results that it went into, last
/// first. Its stride and its lhs dilation have changed places.
pub(super) fn transposed(window: &WindowDimension, inputs: usize, outputs: usize) -> WindowDimension {
    let taps = span(window.size, window.rhs_dilation);
    let low = taps - 1 - window.low;
    let high = span(inputs, window.lhs_dilation) + taps - 1 - span(outputs, window.stride) - low;
    WindowDimension { stride: window.lhs_dilation, lhs_dilation: window.stride, low, high, reversed: false, ..*window }
}

fn exchanged(layout: &ConvolutionLayout) -> ConvolutionLayout {
    ConvolutionLayout { batch: layout.feature, feature: layout.batch, spatial: layout.spatial.clone() }
}

fn of_input(cx: &Backward, convolution: &Convolution) -> Result<Value> {
    let Convolution { window, input, filter, output, feature_groups, batch_groups, element } = convolution;
    // A window's padding is fixed, so run-time sizes give way to their capacities.
    let g = cx.padded_to_capacity(cx.cotangent(0)?, output.spatial.iter().copied())?;
    let (inputs, outputs) = (cx.capacity(cx.inputs[0]).sizes(&input.spatial), cx.capacity(g).sizes(&output.spatial));
    let forwards = window.iter().zip(&filter.spatial).filter(|(window, _)| !window.reversed);
    let weights = cx.reverse(cx.inputs[1], &forwards.map(|(_, &dimension)| dimension).collect::<Dims>())?;
    let groups = feature_groups * batch_groups;
    let back = Convolution {
        window: (0..window.len()).map(|at| transposed(&window[at], inputs[at], outputs[at])).collect(),
        input: output.clone(),
        filter: exchanged(filter),
        output: input.clone(),
        feature_groups: groups,
        batch_groups: 1,
        element: *element,
    };
    let sums = cx.convolution(g, move_groups(cx, weights, groups, filter.batch, filter.feature)?, back)?;
    cropped_like(cx, move_groups(cx, sums, *batch_groups, input.feature, input.batch)?, cx.inputs[0])
}

/// The result's cotangent slides over the input as a filter, and the batch is summed as features are.
fn of_filter(cx: &Backward, convolution: &Convolution) -> Result<Value> {
    let Convolution { window, input, filter, output, feature_groups, batch_groups, element } = convolution;
    let [x, g] = [cx.inputs[0], cx.cotangent(0)?].map(|x| cx.padded_to_capacity(x, 0..cx.rank(x)));
    let (x, g) = (x?, g?);
    let (inputs, outputs) = (cx.shape(x).sizes(&input.spatial), cx.shape(g).sizes(&output.spatial));
    let sliding = |at: usize| {
        let WindowDimension { size, stride, low, lhs_dilation, rhs_dilation, .. } = window[at];
        let high = span(outputs[at], stride) + span(size, rhs_dilation) - 1 - span(inputs[at], lhs_dilation) - low;
        let size = outputs[at];
        WindowDimension { size, stride: rhs_dilation, low, high, lhs_dilation, rhs_dilation: stride, reversed: false }
    };
    let back = Convolution {
        window: (0..window.len()).map(sliding).collect(),
        input: exchanged(input),
        filter: exchanged(output),
        output: exchanged(filter),
        feature_groups: *batch_groups,
        batch_groups: *feature_groups,
        element: *element,
    };
    let backwards = window.iter().zip(&filter.spatial).filter(|(window, _)| window.reversed);
    cx.reverse(cx.convolution(x, g, back)?, &backwards.map(|(_, &dimension)| dimension).collect::<Dims>())
}

/// Takes the outermost factor `groups` out of one dimension, and makes it that of another.
fn move_groups(b: &Builder, x: Value, groups: usize, from: usize, to: usize) -> Result<Value> {
    if groups == 1 {
        return Ok(x);
    }
    let mut dims = b.dims(x);
    dims[from] /= groups;
    let split = b.reshape(x, &[&dims[..from], &[groups], &dims[from..]].concat())?;
    let mut order: Dims = (0..=dims.len()).filter(|&dimension| dimension != from).collect();
    order.insert(to, from);
    dims[to] *= groups;
    b.reshape(b.transpose(split, &order)?, &dims)
}

/// The start of `x`, which was computed at the capacities of `like`.
pub(super) fn cropped_like(b: &Builder, x: Value, like: Value) -> Result<Value> {
    let crop = |x, (dimension, size)| b.slice_sized(x, dimension, Size::ZERO, size, 1);
    b.sizes(like).into_iter().enumerate().try_fold(x, crop)
}
