//! The attributes that convolutions and pools share, read into HLO windows.

use luffer_hlo::{Dims, Result, Size, Window, WindowDimension, ensure};

use super::filled_list;
use crate::Context;
use crate::helpers::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AutoPad {
    Explicit,
    Valid,
    /// With whether an odd element of padding goes after the input.
    Same(bool),
}

pub fn auto_pad(cx: &Context) -> Result<AutoPad> {
    use AutoPad::*;
    let named = [
        ("NOTSET", Explicit),
        ("", Explicit),
        ("VALID", Valid),
        ("SAME_UPPER", Same(true)),
        ("SAME_LOWER", Same(false)),
    ];
    cx.attrs.choice("auto_pad", &named)
}

/// The window that `strides`, `dilations` and `pads` give a kernel.
pub fn explicit_window(cx: &Context, kernel: &[usize]) -> Result<Window> {
    let rank = kernel.len();
    let strides = filled_list(&cx.attrs, "strides", rank, 1)?;
    let dilations = filled_list(&cx.attrs, "dilations", rank, 1)?;
    let pads = filled_list(&cx.attrs, "pads", 2 * rank, 0)?;
    let dimension = |axis: usize| {
        Ok(WindowDimension {
            stride: factor("a stride", strides[axis])?,
            rhs_dilation: factor("a dilation", dilations[axis])?,
            low: size(pads[axis])? as i64,
            high: size(pads[rank + axis])? as i64,
            ..WindowDimension::of_size(factor("a kernel size", kernel[axis] as i64)?)
        })
    };
    (0..rank).map(dimension).collect()
}

/// The window over an input's spatial sizes, with `auto_pad` applied.
pub fn padded_window(cx: &Context, input: &[impl Clone + Into<Size>], kernel: &[usize]) -> Result<Window> {
    check_count("spatial dimensions in the kernel", input.len(), kernel.len())?;
    let (mut window, auto_pad) = (explicit_window(cx, kernel)?, auto_pad(cx)?);
    for (dimension, input) in window.iter_mut().zip(to_sizes(input)) {
        match auto_pad {
            AutoPad::Explicit => {}
            AutoPad::Valid => (dimension.low, dimension.high) = (0, 0),
            AutoPad::Same(odd_high) => pad_same(cx, dimension, input, odd_high),
        }
    }
    Ok(window)
}

/// The spatial sizes of a filter, which `kernel_shape` may repeat.
pub fn kernel_of(cx: &Context, filter: &[usize]) -> Result<Dims> {
    if let Some(stated) = cx.attrs.get::<&[i64]>("kernel_shape")? {
        ensure!(sizes(stated)?[..] == filter[2..], "expected a kernel of {stated:?}, found {:?}", &filter[2..]);
    }
    Ok(Dims::from_slice(&filter[2..]))
}

pub fn output_sizes(window: &[WindowDimension], input: &[usize]) -> Result<Dims> {
    window.iter().zip(input).map(|(dimension, &size)| dimension.output_size(size)).collect()
}
