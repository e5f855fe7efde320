//! Weights that use fewer bits than their type has. What is found of them is part of a compilation's options.
//!
//! Most f32 exports come from bf16 or f16 checkpoints, and so do many quantized models' scales. A product with few rows
//! takes as long as its weights take to read, so those are packed in their 16 bits. No bit of a result changes.

use luffer_hlo::ElementType::{Bf16, F16, F32, I8, U8};
use luffer_hlo::{Computation, ElementType, Instruction, Op, Tensor};

use super::MAX_HALF_ROWS;
use super::views::Views;
use crate::Target;
use crate::machine::Machine;

/// A smaller f32 weight is likely to stay in a cache, and gains nothing from being narrow.
const LEAST_NARROWED: usize = 32 << 10;
/// From so many elements on, a model's weights are narrow in products of any number of rows. A second, wide form for
/// those with many would cost more to make and to keep than widening panels does.
const LEAST_ALWAYS_NARROWED: usize = 32 << 20;
const LEAST_SCALES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Narrow {
    /// Each f32 is a finite value of this 16-bit float.
    Half(ElementType),
    /// The bytes span half of their range, as with `reduce_range`. Then x86's `pmaddubsw` cannot saturate.
    SevenBits,
}

impl Narrow {
    pub(super) fn seven_bits(element: ElementType) -> (i64, i64) {
        if element == I8 { (-64, 64) } else { (0, 128) }
    }
}

/// The parameters for which it matters whether they are [`narrow`].
pub fn narrowable(computation: &Computation, target: Target) -> Vec<usize> {
    let machine = Machine::new(target);
    let shapes = computation.parameter_shapes();
    let is_byte = |&parameter: &usize| matches!(shapes[parameter].element, I8 | U8);
    let bytes: Vec<usize> = (0..shapes.len()).filter(is_byte).collect();
    let floats = |value, least| {
        let base = Views::of(computation, value).base.index();
        shapes.get(base).filter(|shape| shape.element == F32 && shape.count() >= least).map(|_| base)
    };
    let second_factor = |instruction: &Instruction| match instruction.op {
        Op::Dot { element: F32, .. } => floats(instruction.operands[1], LEAST_NARROWED),
        _ => None,
    };
    let total: usize = computation.instructions().iter().filter_map(second_factor).map(|at| shapes[at].count()).sum();
    let most_rows = if total >= LEAST_ALWAYS_NARROWED { usize::MAX } else { MAX_HALF_ROWS };
    let weight = |Instruction { op, operands, .. }: &Instruction| match op {
        Op::Dot { dimensions, element: F32 } => {
            let left = computation.shape(operands[0]);
            let rows = left.sizes(&left.dimensions_except(&[&dimensions.lhs_batch, &dimensions.lhs_contracting]));
            floats(operands[1], LEAST_NARROWED).filter(|_| rows.iter().product::<usize>() <= most_rows)
        }
        Op::Broadcast { .. } if !bytes.is_empty() => floats(operands[0], LEAST_SCALES),
        _ => None,
    };
    let mut parameters: Vec<_> = computation.instructions().iter().filter_map(weight).collect();
    parameters.extend(bytes.iter().filter(|_| machine.byte_dot.is_none() && machine.has_pair_dot));
    parameters.sort_unstable();
    parameters.dedup();
    parameters
}

pub fn narrow(tensor: &Tensor) -> Option<Narrow> {
    /// Most tensors fail within their first piece, and a piece is checked without branches.
    const PIECE: usize = 4096;
    let all = |holds: fn(u32) -> bool| {
        let pieces = tensor.bytes().chunks(PIECE).map(|piece| piece.as_chunks::<4>().0);
        pieces.into_iter().all(|piece| piece.iter().fold(true, |all, &bytes| all & holds(u32::from_ne_bytes(bytes))))
    };
    let spans_half = |least: i64| {
        let holds = |piece: &[u8]| piece.iter().fold(true, |all, byte| all & (byte.wrapping_sub(least as u8) <= 128));
        tensor.bytes().chunks(PIECE).all(holds)
    };
    match tensor.element() {
        F32 if all(|bits| (bits as u16 == 0) & f32::from_bits(bits).is_finite()) => Some(Narrow::Half(Bf16)),
        F32 if all(is_f16) => Some(Narrow::Half(F16)),
        element @ (I8 | U8) if spans_half(Narrow::seven_bits(element).0) => Some(Narrow::SevenBits),
        _ => None,
    }
}

/// Eleven significant bits, of which the lowest is worth at least 2^-24.
fn is_f16(bits: u32) -> bool {
    let size = f32::from_bits(bits).abs();
    // The last place of a sum in [0.5, 1) is worth 2^-24.
    (bits & 0x1fff == 0) & (size <= 65504.0) & ((size >= 0.25) | (size + 0.5 - 0.5 == size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_and_finite_values_are_narrowed() {
        let least = 2_f32.powi(-24);
        let of = |last: f32| narrow(&Tensor::vector([vec![-0.0; 5000], vec![last]].concat()));
        assert_eq!([1.5, -3e38_f32.log2().floor().exp2(), least / 2.0].map(of), [Some(Narrow::Half(Bf16)); 3]);
        assert_eq!(
            [1.0 + 1.0 / 1024.0, 65504.0, -1023.0 * least, 2047.0 * least].map(of),
            [Some(Narrow::Half(F16)); 4]
        );
        let inexact = [0.1, 1.0 + 1.0 / 2048.0, 2.0 * 65504.0, 1023.5 * least, f32::INFINITY, f32::NAN];
        assert_eq!(inexact.map(of), [None; 6]);
    }

    #[test]
    fn bytes_of_half_the_range_are_found() {
        let signed = [[-64, 64], [-65, 0], [0, 65]].map(|bytes| narrow(&Tensor::vector::<i8>(bytes.into())));
        let unsigned = [[0, 128], [0, 129], [255, 0]].map(|bytes| narrow(&Tensor::vector::<u8>(bytes.into())));
        assert_eq!([signed, unsigned], [[Some(Narrow::SevenBits), None, None]; 2]);
    }
}
