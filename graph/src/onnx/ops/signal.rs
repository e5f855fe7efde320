//! Fourier transforms. A signal's last dimension holds a real part, or a real and an imaginary one.

use luffer_hlo::{Builder, Dims, ElementType, FftKind, Op, Result, Tensor, Value, ensure};

use super::{as_stated, element_attribute, op};
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("DFT", |cx| in_f64(cx, dft)).constants(&[1, 2]),
        op("STFT", |cx| in_f64(cx, stft)).constants(&[1, 3]),
        op("MelWeightMatrix", mel_weights).constants(&[0, 1, 2, 3, 4]).half_if(as_stated),
    ]
}

/// In f32, a weak frequency beside a strong one can cancel to exactly zero, and models divide by it to get its phase.
fn in_f64(cx: &Context, function: fn(&Context, Value) -> Result<Value>) -> Result<Value> {
    let x = cx.input(0)?;
    cx.convert(function(cx, cx.convert(x, ElementType::F64)?)?, cx.element(x))
}

fn dft(cx: &Context, x: Value) -> Result<Value> {
    let default = if cx.has_input(2) {
        cx.int(2)?
    } else if cx.version() < 20 {
        1
    } else {
        -2
    };
    let axis = axis(cx.attrs.or("axis", default)?, cx.rank(x))?;
    let inverse = cx.attrs.or("inverse", false)?;
    let one_sided = cx.attrs.or("onesided", false)?;
    let given = cx.dims(x)[axis] as i64;
    let length = if cx.has_input(1) {
        cx.int(1)?
    } else if inverse && one_sided {
        2 * (given - 1)
    } else {
        given
    };
    transform(cx, x, axis, size(length)?, inverse, one_sided)
}

/// Cuts or pads the axis to the length first. A one-sided spectrum has only the frequencies that are not negative.
fn transform(b: &Builder, x: Value, axis: usize, length: usize, inverse: bool, one_sided: bool) -> Result<Value> {
    let (dims, last) = (b.dims(x), b.rank(x) - 1);
    ensure!(axis < last && matches!(dims[last], 1 | 2), "cannot transform {} along axis {axis}", b.shape(x));
    ensure!(length > 0, "expected a length above 0");
    let (is_real, half) = (dims[last] == 1, length / 2 + 1);
    let (kind, taken) = match (inverse, one_sided) {
        (false, true) if is_real => (FftKind::RealForward, length),
        (false, _) => (FftKind::Forward, length),
        (true, true) => (FftKind::RealInverse, half),
        (true, false) => (FftKind::Inverse, length),
    };
    let x = move_axis(b, with_size(b, x, axis, taken)?, axis, last - 1)?;
    let real = pick(b, x, last, 0)?;
    let imaginary = if is_real { number(b, x, 0)? } else { pick(b, x, last, 1)? };
    let signal = if kind == FftKind::RealForward { real } else { b.complex(real, imaginary)? };
    let y = b.apply(Op::Fft { kind, lengths: Dims::from_slice(&[length]) }, &[signal])?;
    let y = if kind == FftKind::Forward && one_sided { b.slice_along(y, last - 1, 0..half)? } else { y };
    let parts = if kind == FftKind::RealInverse { vec![y] } else { vec![b.real(y)?, b.imag(y)?] };
    move_axis(b, stack(b, &parts, last)?, last - 1, axis)
}

fn stft(cx: &Context, x: Value) -> Result<Value> {
    // Exporters leave out a real signal's last dimension.
    let x = if cx.rank(x) == 2 { cx.reshape(x, &[&cx.dims(x)[..], &[1]].concat())? } else { x };
    let [_, samples, _] = dims_of(cx, x)?;
    let step = factor("a step", cx.int(1)?)?;
    let window = cx.optional(2)?;
    let length =
        if cx.has_input(3) { size(cx.int(3)?)? } else { window.map_or(samples, |window| cx.shape(window).count()) };
    ensure!(length <= samples, "a frame of {length} does not fit a signal of {samples}");
    let grid = [(samples - length) / step + 1, length];
    let sources = cx.add(times(cx, positions(cx, &grid, 0)?, step as f64)?, positions(cx, &grid, 1)?)?;
    let mut frames = take(cx, x, sources, 1, 0)?;
    if let Some(window) = window {
        frames = cx.mul(frames, along(cx, cx.convert(window, cx.element(x))?, frames, 2)?)?;
    }
    transform(cx, frames, 2, length, false, cx.attrs.or("onesided", true)?)
}

/// A triangle for each band, from the centre of the band before it to that of the next.
fn mel_weights(cx: &Context) -> Result<Value> {
    let bands = check_limit("a number of bands", size(cx.int(0)?)?, 1 << 16)?;
    let length = size(cx.int(1)?)?;
    let rate = cx.float(2)?;
    let mel = |index| cx.float(index).map(|hertz| (hertz / 700.0).ln_1p());
    let (low, step) = (mel(3)?, (mel(4)? - mel(3)?) / (bands + 2) as f64);
    let bin = |edge: usize| ((length + 1) as f64 * 700.0 * (low + edge as f64 * step).exp_m1() / rate).floor();
    let at = cx.convert(positions(cx, &[length / 2 + 1, bands], 0)?, ElementType::F64)?;
    let edges =
        |first: usize| along(cx, cx.constant(Tensor::vector((first..first + bands).map(bin).collect()))?, at, 1);
    let centre = edges(1)?;
    let foot = cx.select(cx.lt(at, centre)?, edges(0)?, edges(2)?)?;
    let slope = cx.div(cx.sub(at, foot)?, cx.sub(centre, foot)?)?;
    let weights =
        cx.select(cx.eq(at, centre)?, number(cx, at, 1)?, keep_where(cx, cx.is_finite(slope)?, relu(cx, slope)?)?)?;
    cx.convert(weights, element_attribute(cx, "output_datatype", ElementType::F32)?)
}
