//! Fourier transforms.

use luffer_hlo::{Dims, FftKind, Result, Value};

use super::{Op, op};
use crate::Context;
use crate::helpers::*;

pub fn ops() -> Vec<Op> {
    use FftKind::*;
    let mut ops = Vec::new();
    for (kind, names) in [
        (Forward, ["FFT", "FFT2D", "FFT3D"]),
        (Inverse, ["IFFT", "IFFT2D", "IFFT3D"]),
        (RealForward, ["RFFT", "RFFT2D", "RFFT3D"]),
        (RealInverse, ["IRFFT", "IRFFT2D", "IRFFT3D"]),
    ] {
        ops.extend((1..).zip(names).map(|(rank, name)| op(name, move |cx| fourier(cx, kind, rank)).constants(&[1])));
    }
    ops
}

/// A real transform crops its input, or pads it with zeros, to fit the lengths that it is given.
fn fourier(cx: &Context, kind: FftKind, rank: usize) -> Result<Value> {
    let mut x = cx.input(0)?;
    let dims = dims_from_rank(cx, x, rank)?;
    let lengths: Dims =
        cx.optional_ints(1)?.map_or_else(|| Ok(dims[dims.len() - rank..].into()), |lengths| sizes(&lengths))?;
    check_count("lengths", rank, lengths.len())?;
    for (axis, &length) in (dims.len() - rank..).zip(&lengths) {
        let is_halved = kind == FftKind::RealInverse && axis + 1 == dims.len();
        x = with_size(cx, x, axis, if is_halved { length / 2 + 1 } else { length })?;
    }
    cx.apply(luffer_hlo::Op::Fft { kind, lengths }, &[x])
}
