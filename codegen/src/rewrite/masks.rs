//! Keeping masks where planning looks for them: directly on the factors of a contraction, whose sum they shorten.

use std::ops::Range;

use luffer_hlo::{Builder, Op, Result, Size, Value};

use crate::plan;

/// The dimension, length and filler of each of a value's masks, the first first.
fn masks(b: &Builder, x: Value) -> Vec<(usize, Size, Value)> {
    let computation = b.so_far();
    let masks = plan::masks(&computation, x).map(|(dimension, length, filler)| (dimension, length.clone(), filler));
    masks.collect::<Vec<_>>().into_iter().rev().collect()
}

pub(super) fn is_masked(b: &Builder, x: Value, dimensions: &[usize]) -> bool {
    masks(b, x).iter().any(|(dimension, ..)| dimensions.contains(dimension))
}

/// Masks `copy`, which has the elements of `original` in another layout, as that is masked.
pub(super) fn restore(b: &Builder, copy: Value, original: Value) -> Result<Value> {
    let mask = |x, (dimension, length, filler)| b.apply(Op::Mask { dimension, length }, &[x, filler]);
    masks(b, original).into_iter().try_fold(copy, mask)
}

/// A slice of `x`, with the masks of `x` after it.
pub(super) fn slice_along(b: &Builder, x: Value, along: usize, range: Range<usize>) -> Result<Value> {
    let masks = masks(b, x);
    let bare = masks.iter().fold(x, |x, _| b.so_far().definition(x).expect("it is a mask").operands[0]);
    let mask = |x, (dimension, length, filler): (usize, Size, Value)| {
        let length = if dimension == along { length - range.start } else { length };
        b.apply(Op::Mask { dimension, length }, &[x, filler])
    };
    masks.into_iter().try_fold(b.slice_along(bare, along, range.clone())?, mask)
}
