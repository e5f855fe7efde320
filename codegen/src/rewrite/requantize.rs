//! Folds the division that quantizes a layer's result into the scale of its integer sums, and into its bias.

use luffer_hlo::{BinaryOp, Builder, Instruction, Op, Result, Value};

use super::views::{self, Views};

/// A bias, and the two bounds of an activation.
const MAX_LEVELS: usize = 3;

/// `x / divisor`, if `x` is a result that `is_scaled`, with biases and bounds. All that is divided is far smaller.
pub(super) fn quotient(
    b: &Builder,
    x: Value,
    divisor: Value,
    is_scaled: &dyn Fn(Value) -> bool,
) -> Result<Option<Value>> {
    let is_moderate = views::number(&b.so_far(), divisor).is_some_and(|number| (1e-12..1e12).contains(&number));
    if is_moderate { divided(b, x, divisor, is_scaled, MAX_LEVELS) } else { Ok(None) }
}

fn divided(
    b: &Builder,
    x: Value,
    divisor: Value,
    is_scaled: &dyn Fn(Value) -> bool,
    levels: usize,
) -> Result<Option<Value>> {
    let Some(Instruction { op: Op::Binary(op), operands, .. }) = b.so_far().definition(x).cloned() else {
        return Ok(None);
    };
    if op == BinaryOp::Mul && is_scaled(x) {
        return b.mul(operands[0], b.div(operands[1], divisor)?).map(Some);
    }
    let is_repeated = |&[_, y]: &[Value; 2]| b.shape(Views::of(&b.so_far(), y).base).count() < b.shape(x).count();
    let found = [[operands[0], operands[1]], [operands[1], operands[0]]].into_iter().find(is_repeated);
    match (op, found) {
        (BinaryOp::Add | BinaryOp::Max | BinaryOp::Min, Some([inner, other])) if levels > 0 => {
            let inner = divided(b, inner, divisor, is_scaled, levels - 1)?;
            inner.map(|inner| b.binary(op, inner, b.div(other, divisor)?)).transpose()
        }
        _ => Ok(None),
    }
}
