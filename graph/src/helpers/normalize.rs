//! Normalisation layers.

use luffer_hlo::{BinaryOp, Builder, Result, Value, Window, WindowDimension, ensure};

use super::{mean, number, plus, spread, times, widened, working_type};

/// The mean and the biased variance over some axes, which are dropped.
pub fn moments(b: &Builder, x: Value, axes: &[usize]) -> Result<[Value; 2]> {
    let average = mean(b, x, axes)?;
    let centred = b.sub(x, spread(b, average, x, axes)?)?;
    Ok([average, mean(b, b.mul(centred, centred)?, axes)?])
}

/// `x` with zero mean and unit variance over some axes; then the mean, and the reciprocal of the standard deviation.
pub fn standardize(b: &Builder, x: Value, axes: &[usize], epsilon: f32) -> Result<[Value; 3]> {
    let [average, variance] = moments(b, x, axes)?;
    let inverse_deviation = b.rsqrt(plus(b, variance, epsilon)?)?;
    let centred = b.sub(x, spread(b, average, x, axes)?)?;
    Ok([b.mul(centred, spread(b, inverse_deviation, x, axes)?)?, average, inverse_deviation])
}

/// Batch normalisation with given `[scale, bias, mean, variance]`, whose dimensions are `x`'s `axes`.
///
/// The four fold into one product and one sum, which a convolution before them can absorb.
pub fn batch_norm(b: &Builder, x: Value, parameters: [Value; 4], axes: &[usize], epsilon: f32) -> Result<Value> {
    let [scale, bias, average, variance] = parameters.map(|value| b.convert(value, working_type(b.element(x))));
    let scale = b.div(scale?, b.sqrt(plus(b, variance?, epsilon)?)?)?;
    let shift = b.sub(bias?, b.mul(average?, scale)?)?;
    widened(b, x, |x| b.add(b.mul(x, b.broadcast_like(scale, x, axes)?)?, b.broadcast_like(shift, x, axes)?))
}

/// `x / (bias + alpha * s) ^ beta`, where `s` sums the squares of `size` neighbours along an axis.
pub fn local_response_norm(
    b: &Builder,
    x: Value,
    axis: usize,
    size: usize,
    [bias, alpha, beta]: [f32; 3],
) -> Result<Value> {
    ensure!(axis < b.rank(x) && size > 0, "cannot take {size} neighbours along axis {axis} of {}", b.shape(x));
    let mut window = Window::from_elem(WindowDimension::of_size(1), b.rank(x));
    window[axis] =
        WindowDimension { low: (size as i64 - 1) / 2, high: size as i64 / 2, ..WindowDimension::of_size(size) };
    widened(b, x, |x| {
        let squares = b.reduce_window(BinaryOp::Add, b.mul(x, x)?, number(b, x, 0)?, window)?;
        b.div(x, b.pow(plus(b, times(b, squares, alpha)?, bias)?, number(b, x, beta)?)?)
    })
}
