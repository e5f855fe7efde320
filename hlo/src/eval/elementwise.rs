//! Elementwise ops over bytes, a chunk at a time.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::buffer::{build, with_width};
use super::convert::convert;
use super::number::{Number, each, with_number};
use crate::float_format::format_of;
use crate::{BinaryOp, Direction, ElementType, NonFinite, Op, Result, Shape, Tensor, UnaryOp};

/// How many elements of an array are held wide at once. Scalar code uses chunks of one.
pub(super) const CHUNK: usize = 256;

pub(super) fn map(op: &Op, operands: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let inputs: SmallVec<[&[u8]; 3]> = operands.iter().map(Tensor::bytes).collect();
    let from = operands[operands.len() - 1].element();
    let apply = if shape.count() == 1 { apply::<1> } else { apply::<CHUNK> };
    build(shape, |output| apply(op, from, shape.element, &inputs, output))
}

/// Applies `op` to elements of type `from` (that of its last operand), giving elements of type `to`.
pub(super) fn apply<const N: usize>(op: &Op, from: ElementType, to: ElementType, inputs: &[&[u8]], output: &mut [u8]) {
    let (input_chunk, output_chunk) = (N * from.bytes(), N * to.bytes());
    match op {
        Op::Select => with_width!(to.bytes(), WIDTH => select::<WIDTH>(inputs, output)),
        Op::DotAdd(packing) => {
            let [x, y, sum] = [0, 1, 2].map(|position| inputs[position].as_chunks::<4>().0);
            for (at, output) in output.as_chunks_mut().0.iter_mut().enumerate() {
                let [x, y, sum] = [x[at], y[at], sum[at]].map(u32::from_le_bytes);
                *output = packing.dot_add(x, y, sum).to_le_bytes();
            }
        }
        Op::Binary(BinaryOp::Complex) => {
            let parts = inputs[0].chunks(from.bytes()).zip(inputs[1].chunks(from.bytes())).flat_map(<[_; 2]>::from);
            output.chunks_mut(from.bytes()).zip(parts).for_each(|(output, part)| output.copy_from_slice(part));
        }
        _ => {
            let (first, last) = (inputs[0].chunks(input_chunk), inputs[inputs.len() - 1].chunks(input_chunk));
            for ((x, y), output) in first.zip(last).zip(output.chunks_mut(output_chunk)) {
                apply_to_chunk::<N>(op, from, to, [x, y], output);
            }
        }
    }
}

fn apply_to_chunk<const N: usize>(op: &Op, from: ElementType, to: ElementType, [x, y]: [&[u8]; 2], output: &mut [u8]) {
    match *op {
        Op::Convert(_) => convert::<N>(from, to, x, output),
        // A shift, which keeps a signalling NaN.
        Op::Decode(ElementType::Bf16) => {
            for (&bits, output) in x.as_chunks::<2>().0.iter().zip(output.as_chunks_mut::<4>().0) {
                *output = (u32::from(u16::from_ne_bytes(bits)) << 16).to_ne_bytes();
            }
        }
        Op::Decode(format) => convert::<N>(format, to, x, output),
        Op::Encode(format) => convert::<N>(from, format, x, output),
        Op::Unary(UnaryOp::IsFinite) => widened::<f64, N>(from, x, |x| {
            output.iter_mut().zip(x).for_each(|(output, x)| *output = x.is_finite().into());
        }),
        Op::Unary(op) => with_number!(from, T => widened::<T, N>(from, x, |x| {
            T::unary(op, from, x);
            T::store(to, x, output);
        })),
        Op::Binary(op) => with_number!(from, T => widened::<T, N>(from, x, |x| {
            widened::<T, N>(from, y, |y| T::binary(op, from, x, y));
            T::store(to, x, output);
        })),
        Op::Compare { direction, total_order: true } if from.is_float() => {
            let keys = |bytes| <[u8]>::chunks(bytes, from.bytes()).map(|bytes| order_key(from, bytes));
            for ((x, y), output) in keys(x).zip(keys(y)).zip(output) {
                *output = holds(direction, Some(x.cmp(&y))).into();
            }
        }
        Op::Compare { direction, .. } => with_number!(from, T => widened::<T, N>(from, x, |x| {
            widened::<T, N>(from, y, |y| {
                for ((x, y), output) in x.iter().zip(y).zip(output) {
                    *output = holds(direction, x.order(*y)).into();
                }
            });
        })),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => widened::<f64, N>(from, x, |x| {
            each(x, |x| reduce_precision(x, from, exponent_bits, mantissa_bits));
            f64::store(to, x, output);
        }),
        _ => unreachable!("{} is not elementwise", op.name()),
    }
}

/// Gives `work` the values of at most `N` elements.
pub(super) fn widened<T: Number, const N: usize>(element: ElementType, bytes: &[u8], work: impl FnOnce(&mut [T])) {
    let values = &mut [T::default(); N][..if N == 1 { 1 } else { bytes.len() / element.bytes() }];
    T::load(element, bytes, values);
    work(values);
}

/// Replaces `x` by `op(x, y)`.
pub(super) fn accumulate<const N: usize>(op: BinaryOp, element: ElementType, x: &mut [u8], y: &[u8]) {
    let chunk = N * element.bytes();
    with_number!(element, T => for (x, y) in x.chunks_mut(chunk).zip(y.chunks(chunk)) {
        widened::<T, N>(element, y, |y| {
            let values = &mut [T::default(); N][..y.len()];
            T::load(element, x, values);
            T::binary(op, element, values, y);
            T::store(element, values, x);
        });
    })
}

fn select<const WIDTH: usize>(inputs: &[&[u8]], output: &mut [u8]) {
    let choices = inputs[1].as_chunks::<WIDTH>().0.iter().zip(inputs[2].as_chunks().0);
    for ((output, &predicate), (on_true, on_false)) in output.as_chunks_mut().0.iter_mut().zip(inputs[0]).zip(choices) {
        *output = if predicate != 0 { *on_true } else { *on_false };
    }
}

fn holds(direction: Direction, order: Option<Ordering>) -> bool {
    order.map_or(direction == Direction::Ne, |order| match direction {
        Direction::Eq => order.is_eq(),
        Direction::Ne => order.is_ne(),
        Direction::Lt => order.is_lt(),
        Direction::Le => order.is_le(),
        Direction::Gt => order.is_gt(),
        Direction::Ge => order.is_ge(),
    })
}

/// The place of one real element in its type's total order.
pub(super) fn order_key(element: ElementType, bytes: &[u8]) -> i128 {
    let mut key = [0];
    i128::load(element, bytes, &mut key);
    let Some(format) = element.float_format() else { return key[0] };
    let bits = key[0] as u64;
    if format.non_finite == NonFinite::NanNegativeZero && bits == format.nan() {
        return i128::MIN;
    }
    let magnitude = i128::from(bits & format.magnitude_mask());
    if bits & format.sign_mask() == 0 { magnitude } else { !magnitude }
}

/// Works on the bits of the type that `element` is computed in. Only fewer exponent bits flush subnormals.
fn reduce_precision(x: f64, element: ElementType, exponent_bits: u32, mantissa_bits: u32) -> f64 {
    if x.is_nan() {
        return if mantissa_bits == 0 { f64::INFINITY } else { x };
    }
    let (own, wide) = (format_of(element), format_of(element.max(ElementType::F32)));
    let mut magnitude = x.abs();
    if mantissa_bits < own.mantissa_bits {
        let (bits, dropped) = (wide.encode(magnitude), wide.mantissa_bits - mantissa_bits);
        let rounded = bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1);
        magnitude = wide.decode(rounded >> dropped << dropped);
    }
    if exponent_bits < own.exponent_bits {
        let bias = (1 << (exponent_bits - 1)) - 1;
        if magnitude >= 2_f64.powi(bias + 1) {
            magnitude = f64::INFINITY;
        } else if magnitude < 2_f64.powi(1 - bias) {
            magnitude = 0.0;
        }
    }
    magnitude.copysign(x)
}
