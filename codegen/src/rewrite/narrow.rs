//! Weights that are f32 only in name.
//!
//! Most f32 exports come from bf16 or f16 checkpoints. A product with few rows takes as long as its weights take to
//! read, so such a weight is packed in its 16 bits, and the tile widens what it loads. No bit of a result changes.

use luffer_hlo::ElementType::{Bf16, F16, F32};
use luffer_hlo::expand::expand;
use luffer_hlo::{Builder, Computation, ElementType, Instruction, Op, Result, Tensor, Value};

use crate::machine::Machine;

/// With more rows, widening a weight for each row of tiles costs more than reading it whole.
pub(super) const MAX_ROWS: usize = 8;

/// The parameters for which it matters whether they have a [`narrow_type`].
pub fn narrowable(computation: &Computation) -> Vec<usize> {
    let weight = |Instruction { op, operands, .. }: &Instruction| {
        let Op::Dot { dimensions, element: F32 } = op else { return None };
        let left = computation.shape(operands[0]);
        let rows = left.sizes(&left.dimensions_except(&[&dimensions.lhs_batch, &dimensions.lhs_contracting]));
        viewed_parameter(computation, operands[1]).filter(|_| rows.iter().product::<usize>() <= MAX_ROWS)
    };
    let mut parameters: Vec<_> = computation.instructions().iter().filter_map(weight).collect();
    parameters.sort_unstable();
    parameters.dedup();
    parameters
}

/// A 16-bit float that has every element of an f32 tensor as a finite value.
pub fn narrow_type(tensor: &Tensor) -> Option<ElementType> {
    /// Most tensors fail within their first piece, and a piece is checked without branches.
    const PIECE: usize = 4096;
    let all = |holds: fn(u32) -> bool| {
        let pieces = tensor.bytes().chunks(PIECE).map(|piece| piece.as_chunks::<4>().0);
        pieces.into_iter().all(|piece| piece.iter().fold(true, |all, &bytes| all & holds(u32::from_ne_bytes(bytes))))
    };
    match tensor.element() {
        F32 if all(|bits| (bits as u16 == 0) & f32::from_bits(bits).is_finite()) => Some(Bf16),
        F32 if all(is_f16) => Some(F16),
        _ => None,
    }
}

/// Eleven significant bits, of which the lowest is worth at least 2^-24.
fn is_f16(bits: u32) -> bool {
    let size = f32::from_bits(bits).abs();
    // The last place of a sum in [0.5, 1) is worth 2^-24.
    (bits & 0x1fff == 0) & (size <= 65504.0) & ((size >= 0.25) | (size + 0.5 - 0.5 == size))
}

/// The parameter whose elements a value only rearranges.
pub(super) fn viewed_parameter(computation: &Computation, mut value: Value) -> Option<usize> {
    while let Some(Instruction { op, operands, .. }) = computation.definition(value) {
        value = matches!(op, Op::Transpose(_) | Op::Reshape(_) | Op::Slice(_)).then(|| operands[0])?;
    }
    Some(value.index())
}

/// Whether a tile widens the type in an instruction or two.
pub(super) fn widens_quickly(element: ElementType, machine: &Machine) -> bool {
    element == Bf16 || machine.loads_f16
}

/// Converts with the ops that are left after expansion.
pub(super) fn narrowed(b: &Builder, x: Value, element: ElementType) -> Result<Value> {
    let conversion = Builder::region([b.shape(x)], |b, x| Ok([b.convert(x[0], element)?]))?;
    Ok(b.inline(&expand(&conversion)?, &[x])?[0])
}

/// Whether an instruction widens such a weight, which is left to the tile.
pub fn is_widening(computation: &Computation, instruction: &Instruction) -> bool {
    instruction.op == Op::Convert(F32) && matches!(computation.shape(instruction.operands[0]).element, Bf16 | F16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_and_finite_values_are_narrowed() {
        let least = 2_f32.powi(-24);
        let of = |last: f32| narrow_type(&Tensor::vector([vec![-0.0; 5000], vec![last]].concat()));
        assert_eq!([1.5, -3e38_f32.log2().floor().exp2(), least / 2.0].map(of), [Some(Bf16); 3]);
        assert_eq!([1.0 + 1.0 / 1024.0, 65504.0, -1023.0 * least, 2047.0 * least].map(of), [Some(F16); 4]);
        let inexact = [0.1, 1.0 + 1.0 / 2048.0, 2.0 * 65504.0, 1023.5 * least, f32::INFINITY, f32::NAN];
        assert_eq!(inexact.map(of), [None; 6]);
    }
}
