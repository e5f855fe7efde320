//! Pools, resizing and dilation.

use luffer_hlo::ElementType::{I32, I64};
use luffer_hlo::{PadDimension, Result, Tensor, Value, Window, WindowDimension};

use super::codes::Activation;
use super::{Site, op};
use crate::OpDefinition;
use crate::helpers::*;

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("MAX_POOL_2D", greatest),
        op("AVERAGE_POOL_2D", average),
        op("L2_POOL_2D", root_mean_square),
        op("RESIZE_BILINEAR", resize_codes).constants(&[1]),
        op("DILATE", dilate).constants(&[1]),
    ]
}

/// A pool's activation, as a field of its options. Before it are the padding, the strides and the window's sizes,
/// each with the width first.
const ACTIVATION: usize = 5;

fn window(s: &Site) -> Result<Window> {
    let sizes = sizes_of::<4>(s, s.input(0)?)?;
    let mut window = Window::from_elem(WindowDimension::of_size(1), 4);
    for axis in [1, 2] {
        window[axis] = WindowDimension::of_size(factor("a window size", s.options.int(5 - axis)?)?);
        window[axis].stride = factor("a stride", s.options.int(3 - axis)?)?;
        if !s.options.flag(0)? {
            pad_same(s, &mut window[axis], sizes[axis].clone(), true);
        }
    }
    Ok(window)
}

fn greatest(s: &Site) -> Result<Value> {
    let pooled = max_pool(s, s.input(0)?, window(s)?)?;
    let activation = s.activation(ACTIVATION)?;
    if s.is_quantized(0) { s.store_codes(pooled, activation) } else { activation.apply(s, pooled) }
}

/// `x / divisor` for integers, with ties away from zero.
fn rounded_quotient(s: &Site, x: Value, divisor: Value) -> Result<Value> {
    let (x, divisor) = (s.term(x), s.term(divisor));
    ((x + x.sign() * (divisor >> 1)) / divisor).value()
}

fn average(s: &Site) -> Result<Value> {
    if !s.is_quantized(0) {
        return s.activation(ACTIVATION)?.apply(s, average_pool(s, s.input(0)?, window(s)?, None)?);
    }
    let codes = s.convert(s.input(0)?, I32)?;
    let window = window(s)?;
    let counts = pool_counts(s, codes, &window, None)?;
    s.store_codes(rounded_quotient(s, sum_pool(s, codes, window)?, counts)?, s.activation(ACTIVATION)?)
}

fn root_mean_square(s: &Site) -> Result<Value> {
    let x = s.real(0)?;
    s.store(s.sqrt(average_pool(s, s.mul(x, x)?, window(s)?, None)?)?, s.activation(ACTIVATION)?)
}

/// Positions and weights have ten bits after the point. Floats are resized as TensorFlow does it.
fn resize_codes(s: &Site) -> Result<Value> {
    const ONE: i64 = 1 << 10;
    let aligns_corners = i64::from(s.options.flag(2)?);
    let has_half_pixels = s.options.flag(3)?;
    let targets = sizes(&s.cx.ints(1)?)?;
    let mut x = s.convert(s.input(0)?, if s.spec(0)?.numbers()?.bits() > 8 { I64 } else { I32 })?;
    check_count("sizes", 2, targets.len())?;
    for (axis, &outputs) in (1..).zip(&targets) {
        let (inputs, outputs) =
            (pinned(s, &sizes_of::<4>(s, x)?[axis]) as i64, factor("a size", outputs as i64)? as i64);
        let corner = if outputs > 1 { aligns_corners } else { 0 };
        let step = (ONE * (inputs - corner) + (outputs - corner) / 2) / (outputs - corner);
        let places = (0..outputs).map(|output| output * step + if has_half_pixels { step / 2 - ONE / 2 } else { 0 });
        let below = |place: i64| (place / ONE).max(0);
        let vector = |number: &dyn Fn(i64) -> i64| s.constant(Tensor::vector(places.clone().map(number).collect()));
        let low = take(s, x, vector(&below)?, axis, 0)?;
        let high = take(s, x, vector(&|place| (place + ONE - 1) / ONE)?, axis, 0)?;
        let share = along(s, s.convert(vector(&|place| place - ONE * below(place))?, s.element(x))?, low, axis)?;
        x = (s.term(low) * ONE + (s.term(high) - low) * share).value()?;
    }
    s.store_codes(rounded_quotient(s, x, number(s, x, (ONE * ONE) as f64)?)?, Activation::None)
}

/// It is interior padding, which a window that follows takes as its lhs dilation.
fn dilate(s: &Site) -> Result<Value> {
    let holes = |dilation| Ok(PadDimension { low: 0, high: 0, interior: factor("a dilation", dilation)? - 1 });
    s.pad(s.input(0)?, s.reshape(s.input(2)?, &[])?, &s.cx.ints(1)?.into_iter().map(holes).collect::<Result<Vec<_>>>()?)
}
