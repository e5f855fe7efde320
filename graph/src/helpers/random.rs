//! Random numbers. A host op draws one key for each run, and the elements are hashes of it and their positions.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use luffer_hlo::{Builder, ElementType, Result, Size, Tensor, Value};

use crate::OpDefinition;

/// An op without inputs that gives another scalar u64 each time that it runs. A seed fixes the sequence.
pub fn random_key_op(seed: Option<u64>) -> Arc<OpDefinition> {
    let next = AtomicU64::new(seed.unwrap_or_else(|| RandomState::new().hash_one(0)).rotate_left(32));
    let draw = move |_: &crate::Call| Ok(vec![Tensor::scalar(next.fetch_add(1, Ordering::Relaxed))]);
    let mut op = OpDefinition::new("luffer", "RandomKey").kernel(draw);
    op.stateful = true;
    Arc::new(op)
}

/// Random u64 of the given sizes, from which `compose::uniform` and `compose::normal` make numbers.
pub fn random_words(b: &Builder, key: Value, sizes: &[Size]) -> Result<Value> {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut flat = b.broadcast_sized(word(b, 0)?, sizes, &[])?;
    for axis in 0..sizes.len() {
        let stride = b.convert(b.size(sizes[axis + 1..].iter().product::<Size>())?, ElementType::U64)?;
        flat = b.add(flat, b.mul(b.iota_sized(ElementType::U64, sizes, axis)?, stride)?)?;
    }
    mix(b, b.add(mix(b, key)?, b.mul(flat, word(b, GOLDEN_RATIO)?)?)?)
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
