//! Conversions: merging them, and moving them into arithmetic on iotas.

use super::{Node, Rewriter};
use crate::{BinaryOp, ElementType, Op, Value, Values};

/// How many levels of arithmetic are searched for iotas and constants.
const MAX_LEVELS: usize = 6;

pub(super) fn simplify(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Convert(to) | Op::Bitcast(to), &[x]) = (node.op, node.operands) else { return None };
    let (middle, to) = (r.shape(x).element, *to);
    if middle == to {
        return Some(x);
    }
    let truncates = middle.is_integer() && to.is_integer() && to.bits() <= middle.bits();
    match (node.op, r.producer(x)?) {
        (Op::Bitcast(_), (Op::Bitcast(_), &[source])) => {
            let from = r.shape(source).element;
            let regroups_once = from == to || from.bits() == middle.bits() || middle.bits() == to.bits();
            // Between a 6-bit float and its byte, a bitcast drops or adds bits.
            let keeps_bits = [from, middle, to].iter().all(|element| element.bits() != 6);
            (regroups_once && keeps_bits).then(|| r.apply(Op::Bitcast(to), &[source]))?
        }
        (Op::Convert(_), (Op::Convert(_), &[source])) => {
            let from = r.shape(source).element;
            (widens(from, middle) || from.is_integer() && truncates).then(|| r.apply(Op::Convert(to), &[source]))?
        }
        // A mask stays next to the reduction or contraction that it is for, which can then stop at its length.
        (Op::Convert(_), (mask @ Op::Mask { .. }, &[source, filler])) => {
            let mask = mask.clone();
            let operands = [r.apply(Op::Convert(to), &[source])?, r.apply(Op::Convert(to), &[filler])?];
            r.apply(mask, &operands)
        }
        (Op::Convert(_), (&Op::Iota { ref shape, dimension }, _)) => {
            let fits = middle.is_integer() && shape.dims[dimension] as i128 <= middle.integer_range()?.1 + 1;
            if !fits {
                return None;
            }
            r.apply(Op::Iota { shape: node.shape().clone(), dimension }, &[])
        }
        (Op::Convert(_), (op @ Op::Binary(_), operands)) if truncates && is_index_arithmetic(r, x, MAX_LEVELS) => {
            let (op, operands) = (op.clone(), Values::from_slice(operands));
            let narrow: Values = operands.iter().map(|&x| r.apply(Op::Convert(to), &[x])).collect::<Option<_>>()?;
            r.apply(op, &narrow)
        }
        _ => None,
    }
}

/// Whether `to` holds every value of `from`, and converts it onwards by the same rules.
fn widens(from: ElementType, to: ElementType) -> bool {
    match (from.integer_range(), to.integer_range()) {
        (Some(from), Some(to)) => to.0 <= from.0 && from.1 <= to.1,
        _ => from.is_float() && matches!(to, ElementType::F32 | ElementType::F64) && from.bits() < to.bits(),
    }
}

/// Whether `value` comes from iotas and constants, by ops whose low bits depend on low bits alone.
fn is_index_arithmetic(r: &Rewriter, value: Value, levels: usize) -> bool {
    use BinaryOp::*;
    match r.producer(value) {
        Some((Op::Iota { .. } | Op::Constant(_), _)) => true,
        Some((Op::Binary(Add | Sub | Mul | And | Or | Xor) | Op::Broadcast { .. }, operands)) => {
            levels > 0 && operands.iter().all(|&operand| is_index_arithmetic(r, operand, levels - 1))
        }
        _ => false,
    }
}
