//! Identities that hold for every value, NaNs, infinities and signed zeros included.

use super::{Node, Rewriter};
use crate::{BinaryOp, ElementType, Op, Shape, Tensor, UnaryOp, Value};

pub(super) fn simplify(r: &mut Rewriter, node: &Node) -> Option<Value> {
    match (node.op, node.operands) {
        (&Op::Unary(op), &[x]) => unary(r, op, x),
        (&Op::Binary(op), &[x, y]) => binary(r, op, x, y, node.shape()),
        (Op::Select, &[predicate, on_true, on_false]) => select(r, predicate, on_true, on_false),
        _ => None,
    }
}

fn unary(r: &mut Rewriter, op: UnaryOp, x: Value) -> Option<Value> {
    use UnaryOp::*;
    // Negating a float without a sign bit gives NaN.
    let negates = r.shape(x).element != ElementType::F8E8M0Fnu;
    match (op, r.producer(x)?) {
        (Not, (Op::Unary(Not), &[source])) => Some(source),
        (Neg, (Op::Unary(Neg), &[source])) if negates => Some(source),
        (Abs, (Op::Unary(Abs), _)) => Some(x),
        (Real, (Op::Binary(BinaryOp::Complex), &[part, _])) | (Imag, (Op::Binary(BinaryOp::Complex), &[_, part])) => {
            Some(part)
        }
        _ => None,
    }
}

fn binary(r: &mut Rewriter, op: BinaryOp, x: Value, y: Value, shape: &Shape) -> Option<Value> {
    use BinaryOp::*;
    match op {
        Max | Min | And | Or if x == y => return Some(x),
        Sub | Xor if x == y && shape.element.integer_range().is_some() => return r.full(shape, 0),
        _ => {}
    }
    let (x, y) = if op.commutes(shape.element) && r.splat(x).is_some() { (y, x) } else { (x, y) };
    if shape.element.is_float() {
        let constant = r.splat(y)?.to_f64s()[0];
        float_with_constant(r, op, x, constant, shape)
    } else {
        integer_with_constant(r, op, [x, y], shape)
    }
}

fn integer_with_constant(r: &mut Rewriter, op: BinaryOp, [x, y]: [Value; 2], shape: &Shape) -> Option<Value> {
    use BinaryOp::*;
    let (constant, element) = (r.integer_splat(y)?, shape.element);
    let (least, greatest) = element.integer_range()?;
    let all_ones = if element.is_signed() { -1 } else { greatest };
    let (op, operand) = match (op, constant) {
        (Add | Sub | Or | Xor | Shl | ShrLogical | ShrArithmetic, 0) | (Mul | Div | Pow, 1) => return Some(x),
        (Mul | And, 0) => return Some(y),
        (And, _) if constant == all_ones => return Some(x),
        (Or, _) if constant == all_ones => return Some(y),
        (Max, _) if constant == least => return Some(x),
        (Min, _) if constant == greatest => return Some(x),
        (Shl | ShrLogical, _) if !(0..element.bits() as i128).contains(&constant) => return r.full(shape, 0),
        (Pow, 0) => return r.full(shape, 1),
        (Pow, 2) => return r.apply(Op::Binary(Mul), &[x, x]),
        (Div | Rem, 1..) if constant.count_ones() == 1 && r.built.bounds(x)?.0 >= 0 => match op {
            Div => (ShrLogical, constant.ilog2().into()),
            _ => (And, constant as u64 - 1),
        },
        _ => return None,
    };
    let operand = r.full(shape, operand)?;
    r.apply(Op::Binary(op), &[x, operand])
}

fn float_with_constant(r: &mut Rewriter, op: BinaryOp, x: Value, constant: f64, shape: &Shape) -> Option<Value> {
    use BinaryOp::*;
    match (op, constant) {
        (Mul | Div | Pow, 1.0) | (Max, f64::NEG_INFINITY) | (Min, f64::INFINITY) => Some(x),
        // The other zero would turn -0 into +0.
        (Add, 0.0) if constant.is_sign_negative() => Some(x),
        (Sub, 0.0) if constant.is_sign_positive() => Some(x),
        (Pow, 0.0) => r.full(shape, 1),
        (Pow, 2.0) => r.apply(Op::Binary(Mul), &[x, x]),
        (Pow, -1.0) => {
            let one = r.full(shape, 1)?;
            r.apply(Op::Binary(Div), &[one, x])
        }
        (Div, _) => {
            let reciprocal = r.full(shape, exact_reciprocal(constant, shape.element)?)?;
            r.apply(Op::Binary(Mul), &[x, reciprocal])
        }
        _ => None,
    }
}

/// Only a power of two has one.
fn exact_reciprocal(value: f64, element: ElementType) -> Option<f64> {
    let is_power_of_two = value.is_normal() && value.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    let reciprocal = is_power_of_two.then(|| value.recip())?;
    (Tensor::scalar(reciprocal).convert(element).ok()?.to_f64s() == [reciprocal]).then_some(reciprocal)
}

fn select(r: &mut Rewriter, predicate: Value, on_true: Value, on_false: Value) -> Option<Value> {
    if on_true == on_false {
        return Some(on_true);
    }
    if let Some(constant) = r.integer_splat(predicate) {
        return Some(if constant != 0 { on_true } else { on_false });
    }
    if let Some((Op::Unary(UnaryOp::Not), &[opposite])) = r.producer(predicate) {
        return r.apply(Op::Select, &[opposite, on_false, on_true]);
    }
    let spells_predicate = r.shape(on_true).element == ElementType::Bool
        && (r.integer_splat(on_true), r.integer_splat(on_false)) == (Some(1), Some(0));
    spells_predicate.then_some(predicate)
}
