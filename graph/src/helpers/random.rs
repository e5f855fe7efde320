//! Random numbers. A host op draws one key for each run, and the elements are hashes of it and their positions.

use std::f64::consts::TAU;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use luffer_hlo::{Builder, ElementType, Result, Shape, Tensor, Value};

use super::{number, times};
use crate::OpDefinition;

/// An op without inputs that gives another scalar u64 each time that it runs. A seed fixes the sequence.
pub fn random_key_op(seed: Option<u64>) -> Arc<OpDefinition> {
    let next = AtomicU64::new(seed.unwrap_or_else(|| RandomState::new().hash_one(0)).rotate_left(32));
    let draw = move |_: &crate::Call| Ok(vec![Tensor::scalar(next.fetch_add(1, Ordering::Relaxed))]);
    let mut op = OpDefinition::new("luffer", "RandomKey").kernel(draw);
    op.stateful = true;
    Arc::new(op)
}

/// Uniform in `[0, 1)`, as f32 or f64.
pub fn random_uniform(b: &Builder, key: Value, shape: &Shape) -> Result<Value> {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let positions = b.iota(Shape::new(ElementType::U64, &[shape.count()]), 0)?;
    let bits = mix(b, b.add(mix(b, key)?, b.mul(positions, word(b, GOLDEN_RATIO)?)?)?)?;
    let digits = if shape.element == ElementType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
    let whole = b.convert(b.shr_logical(bits, word(b, (64 - digits).into())?)?, shape.element)?;
    b.reshape(times(b, whole, 0.5_f64.powi(digits as i32))?, &shape.dims)
}

/// Standard normal, as f32 or f64, by the Box-Muller transform.
pub fn random_normal(b: &Builder, key: Value, shape: &Shape) -> Result<Value> {
    let (first, second) = (random_uniform(b, key, shape)?, random_uniform(b, b.not(key)?, shape)?);
    let radius = b.sqrt(times(b, b.log(b.sub(number(b, first, 1)?, first)?)?, -2)?)?;
    b.mul(radius, b.cos(times(b, second, TAU)?)?)
}

/// The output function of SplitMix64.
fn mix(b: &Builder, x: Value) -> Result<Value> {
    let fold = |x, shift| b.xor(x, b.shr_logical(x, word(b, shift)?)?);
    let x = b.mul(fold(x, 30)?, word(b, 0xbf58_476d_1ce4_e5b9)?)?;
    fold(b.mul(fold(x, 27)?, word(b, 0x94d0_49bb_1331_11eb)?)?, 31)
}

fn word(b: &Builder, value: u64) -> Result<Value> {
    b.constant(Tensor::scalar(value))
}
