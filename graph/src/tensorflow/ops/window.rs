//! The attributes that convolutions and pools share. Their lists have an entry for every dimension of the input.

use luffer_hlo::{ConvolutionLayout, Result, Size, Window, WindowDimension, ensure, invalid};

use crate::Context;
use crate::helpers::{check_count, factor, pad_same, size};

/// Where `data_format` puts the channels of a tensor of this rank.
pub fn layout(cx: &Context, rank: usize) -> Result<ConvolutionLayout> {
    ensure!(rank >= 2, "expected rank 2 or more, found rank {rank}");
    match cx.attrs.or("data_format", "NHWC")? {
        "NHWC" | "NDHWC" => Ok(ConvolutionLayout::channels_last(rank - 2)),
        "NCHW" | "NCDHW" => Ok(ConvolutionLayout::channels_first(rank - 2)),
        other => Err(invalid!("expected channels first or last as the data format, found '{other}'")),
    }
}

/// The window over an input of the given dimensions, padded as the node says. `dilations` may be empty.
pub fn window(
    cx: &Context,
    input: &[impl Clone + Into<Size>],
    [sizes, strides, dilations]: [&[i64]; 3],
) -> Result<Window> {
    let dilations = if dilations.is_empty() { &vec![1; input.len()] } else { dilations };
    for (what, list) in [("window sizes", sizes), ("strides", strides), ("dilations", dilations)] {
        check_count(what, input.len(), list.len())?;
    }
    let padding: &str = cx.attrs.require("padding")?;
    let explicit: &[i64] = cx.attrs.or("explicit_paddings", &[][..])?;
    check_count("explicit paddings", if padding == "EXPLICIT" { 2 * input.len() } else { 0 }, explicit.len())?;
    let dimension = |axis: usize| {
        let mut dimension = WindowDimension {
            stride: factor("a stride", strides[axis])?,
            rhs_dilation: factor("a dilation", dilations[axis])?,
            ..WindowDimension::of_size(factor("a window size", sizes[axis])?)
        };
        match padding {
            "VALID" => {}
            "SAME" => pad_same(cx, &mut dimension, input[axis].clone(), true),
            "EXPLICIT" => {
                (dimension.low, dimension.high) =
                    (size(explicit[2 * axis])? as i64, size(explicit[2 * axis + 1])? as i64)
            }
            _ => return Err(invalid!("expected padding SAME, VALID or EXPLICIT, found '{padding}'")),
        }
        Ok(dimension)
    };
    (0..input.len()).map(dimension).collect()
}

/// The window of a filter whose first dimensions are spatial, with an entry for each of those.
pub fn filter_window(
    cx: &Context,
    layout: &ConvolutionLayout,
    input: &[impl Clone + Into<Size>],
    filter: &[usize],
    dilations: &str,
) -> Result<Window> {
    let mut sizes = vec![1; input.len()];
    layout.spatial.iter().zip(filter).for_each(|(&axis, &size)| sizes[axis] = size as i64);
    let whole = window(cx, input, [&sizes, cx.attrs.require("strides")?, cx.attrs.or(dilations, &[][..])?])?;
    let is_spatial = [layout.batch, layout.feature].iter().all(|&axis| whole[axis] == WindowDimension::of_size(1));
    ensure!(is_spatial, "expected no stride, dilation or padding along the batch and the channels");
    Ok(layout.spatial.iter().map(|&axis| whole[axis]).collect())
}
