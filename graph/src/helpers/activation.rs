//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use luffer_hlo::gradient::Backward;
use luffer_hlo::{Builder, Result, Value};

use super::{clamp, is_negative, keep_where, number, plus, times, widened};

pub fn relu(b: &Builder, x: Value) -> Result<Value> {
    // The frameworks give 0 the slope 0, where a maximum would give it a half.
    let rule = |cx: &Backward| {
        Ok(vec![Some(cx.term(cx.outputs()[0]).gt(0.0).select(cx.term(cx.cotangent(0)?), 0.0).value()?)])
    };
    Ok(b.with_gradient(&[x], |x| Ok(vec![b.max(x[0], number(b, x[0], 0)?)?]), rule)?[0])
}

pub fn leaky_relu(b: &Builder, x: Value, slope: f32) -> Result<Value> {
    b.select(is_negative(b, x)?, times(b, x, slope)?, x)
}

pub fn thresholded_relu(b: &Builder, x: Value, threshold: f32) -> Result<Value> {
    keep_where(b, b.gt(x, number(b, x, threshold)?)?, x)
}

pub fn elu(b: &Builder, x: Value, alpha: f32) -> Result<Value> {
    let elu = |x| b.select(is_negative(b, x)?, times(b, b.expm1(x)?, alpha)?, x);
    widened(b, x, |x| b.with_slope(x, elu, move |x, y| x.lt(0.0).select(y + f64::from(alpha), 1.0)))
}

pub fn hard_sigmoid(b: &Builder, x: Value, slope: f32, offset: f32) -> Result<Value> {
    widened(b, x, |x| clamp(b, plus(b, times(b, x, slope)?, offset)?, 0, 1))
}

/// `log(1 + exp(x))`, without overflow.
pub fn softplus(b: &Builder, x: Value) -> Result<Value> {
    let softplus = |x| b.add(relu(b, x)?, b.log1p(b.exp(b.neg(b.abs(x)?)?)?)?);
    widened(b, x, |x| b.with_slope(x, softplus, |x, _| x.logistic()))
}

pub fn softsign(b: &Builder, x: Value) -> Result<Value> {
    widened(b, x, |x| b.div(x, plus(b, b.abs(x)?, 1)?))
}

/// `x * logistic(alpha * x)`.
pub fn swish(b: &Builder, x: Value, alpha: f32) -> Result<Value> {
    widened(b, x, |x| b.mul(x, b.logistic(times(b, x, alpha)?)?))
}

/// With `approximate`, the form that uses `tanh`.
pub fn gelu(b: &Builder, x: Value, approximate: bool) -> Result<Value> {
    widened(b, x, |x| {
        let step = if approximate {
            let cubic = b.add(x, times(b, b.mul(x, b.mul(x, x)?)?, 0.044715)?)?;
            b.tanh(times(b, cubic, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?)?
        } else {
            b.erf(times(b, x, FRAC_1_SQRT_2)?)?
        };
        b.mul(times(b, x, 0.5)?, plus(b, step, 1)?)
    })
}
