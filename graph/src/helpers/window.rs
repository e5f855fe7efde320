//! Padding rules, pools and transposed convolutions, all as HLO windows.

use luffer_hlo::{
    BinaryOp, Builder, Dims, Direction, ElementType, Op, PadDimension, Result, Size, Sizes, Value, Window,
    WindowDimension,
};

use super::{check_count, extreme_reducer, factor, highest, lowest, number, product, widened};

/// The distance that a window covers.
pub fn extent(dimension: &WindowDimension) -> i64 {
    (dimension.size as i64 - 1) * dimension.rhs_dilation as i64 + 1
}

/// A window as XLA spells it. `padding` has two entries for each of the sizes, and the other lists one.
pub fn xla_window(sizes: &[usize], strides: &[i64], padding: &[i64], [lhs, rhs]: [&[i64]; 2]) -> Result<Window> {
    let dimension = |axis: usize| {
        Ok(WindowDimension {
            stride: factor("a stride", strides[axis])?,
            low: padding[2 * axis],
            high: padding[2 * axis + 1],
            lhs_dilation: factor("a dilation", lhs[axis])?,
            rhs_dilation: factor("a dilation", rhs[axis])?,
            ..WindowDimension::of_size(sizes[axis])
        })
    };
    (0..sizes.len()).map(dimension).collect()
}

/// Splits padding between both ends. An odd element goes after the input if `odd_high`.
pub fn split_padding(total: i64, odd_high: bool) -> (i64, i64) {
    let half = total.div_euclid(2);
    if odd_high { (half, total - half) } else { (total - half, half) }
}

/// Pads so that the output's size is the input's over the stride, rounded up.
pub fn pad_same(b: &Builder, dimension: &mut WindowDimension, input: impl Into<Size>, odd_high: bool) {
    let input = input.into();
    let stride = dimension.stride as i64;
    if b.are_equal(&input, 0) {
        return (dimension.low, dimension.high) = (0, 0);
    }
    let total = ((input.div_ceil(stride) - 1) * stride + extent(dimension) - &input).max(0);
    dimension.low = b.settle(&if odd_high { total.div_floor(2) } else { total.div_ceil(2) });
    // With this much in all, the number of windows is right for every size.
    dimension.high = total.as_constant().unwrap_or(extent(dimension) - 1) - dimension.low;
}

/// Adds padding for a last window that sticks out, unless that window would start beyond the input.
pub fn round_output_up(b: &Builder, dimension: &mut WindowDimension, input: &Size) {
    let stride = dimension.stride as i64;
    if !input.is_constant() && dimension.high + stride - 1 < extent(dimension) {
        return dimension.high += stride - 1;
    }
    let input_end = input + dimension.low;
    let mut last_start = (&input_end + dimension.high - extent(dimension)).div_ceil(stride) * stride;
    if b.is_at_least(&last_start, &input_end) {
        last_start = last_start - stride;
    }
    dimension.high = b.settle(&(last_start + extent(dimension) - input_end));
}

/// The window that takes a convolution's output, of size `output`, back to an input of size `input`.
pub fn transposed(
    b: &Builder,
    forward: &WindowDimension,
    input: impl Into<Size>,
    output: impl Into<Size>,
) -> WindowDimension {
    let low = extent(forward) - 1 - forward.low;
    let dilated = ((output.into() - 1) * forward.stride + 1).max(0);
    let high = b.settle(&(input.into() + extent(forward) - 1 - dilated - low));
    WindowDimension { stride: 1, low, high, lhs_dilation: forward.stride, reversed: !forward.reversed, ..*forward }
}

/// The window has an entry for every dimension of `x`, as in all pools.
pub fn max_pool(b: &Builder, x: Value, window: Window) -> Result<Value> {
    b.reduce_window(BinaryOp::Max, x, lowest(b, b.element(x))?, window)
}

/// Each window's maximum, and the least of the i64 `labels` that the maximal elements have.
pub fn max_pool_with_labels(b: &Builder, x: Value, labels: Value, window: Window) -> Result<[Value; 2]> {
    let operands = [x, labels, lowest(b, b.element(x))?, highest(b, ElementType::I64)?];
    let results =
        b.push(Op::ReduceWindow { window, reducer: extreme_reducer(b.element(x), Direction::Gt)? }, &operands)?;
    Ok([results[0], results[1]])
}

pub fn sum_pool(b: &Builder, x: Value, window: Window) -> Result<Value> {
    b.reduce_window(BinaryOp::Add, x, number(b, x, 0)?, window)
}

/// Averages over the input's elements, and over as much of the padding as the window `counted` has.
pub fn average_pool(b: &Builder, x: Value, window: Window, counted: Option<&[WindowDimension]>) -> Result<Value> {
    widened(b, x, |x| {
        let sums = sum_pool(b, x, window.clone())?;
        b.div(sums, pool_counts(b, x, &window, counted)?)
    })
}

/// What [`average_pool`] divides by: a scalar, or one count for each element of its result.
pub fn pool_counts(
    b: &Builder,
    x: Value,
    window: &[WindowDimension],
    counted: Option<&[WindowDimension]>,
) -> Result<Value> {
    let sizes = b.sizes(x);
    check_count("window dimensions", sizes.len(), window.len())?;
    let mut uncounted = Window::from_slice(window);
    let mut padding = vec![PadDimension::default(); window.len()];
    for ((rest, padding), counted) in uncounted.iter_mut().zip(&mut padding).zip(counted.unwrap_or_default()) {
        (padding.low, padding.high) = (counted.low, counted.high);
        (rest.low, rest.high) = (rest.low - counted.low, rest.high - counted.high);
    }
    if uncounted.iter().all(|rest| rest.low <= 0 && rest.high <= 0) {
        return number(b, x, product(&window.iter().map(|dimension| dimension.size).collect::<Dims>()) as f64);
    }
    let pooled =
        |(dimension, size): (&WindowDimension, &Size)| if dimension.is_trivial() { Size::ONE } else { size.clone() };
    let ones = b.broadcast_sized(number(b, x, 1)?, &window.iter().zip(&sizes).map(pooled).collect::<Sizes>(), &[])?;
    let counts = sum_pool(b, b.pad(ones, number(b, x, 1)?, &padding)?, uncounted)?;
    let outputs = window.iter().zip(&sizes).map(|(dimension, size)| dimension.sized_output(size));
    super::broadcast_to(b, counts, &outputs.collect::<Result<Sizes>>()?)
}
