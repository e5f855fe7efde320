//! Sums with updates of zeros, which may be done as updates of the other term.

use luffer_hlo::{BinaryOp, Computation, Instruction, Op, Value};

use super::{Ball, Limits, UNKNOWN, magnitudes};

/// Widens the ball of an `add`: it may skip adding zeros, and take the other terms in any order.
pub(super) fn bound(computation: &Computation, add: &Instruction, values: &[Ball], sum: Ball) -> Ball {
    let Some(limits) = sum.center.element().real().float_format().map(Limits::of) else { return sum };
    let mut parts = Vec::new();
    add.operands.iter().for_each(|&operand| written(computation, operand, &mut parts, 4));
    if parts.is_empty() {
        return sum;
    }
    let sizes = |value: &Value| magnitudes(&values[value.index()].center);
    let meetings = |&(_, meetings): &(Value, usize)| meetings as f64;
    let largest =
        |value: &Value| sizes(value).into_iter().fold(0.0, |a: f64, b| if b.is_nan() { UNKNOWN } else { a.max(b) });
    let count: f64 = parts.iter().map(meetings).sum();
    let size = add.operands.iter().map(largest).sum::<f64>()
        + parts.iter().map(|part| meetings(part) * largest(&part.0)).sum::<f64>();
    let error = match size < limits.greatest {
        _ if count <= 1.0 => 0.0,
        true => 2.0 * count * limits.epsilon * size,
        false => UNKNOWN,
    };
    let is_complex = sum.center.element().is_complex();
    let widened = |(size, radius): (f64, f64)| {
        (radius + error).max(if size == 0.0 || is_complex { f64::MIN_POSITIVE } else { 0.0 })
    };
    let radii = magnitudes(&sum.center).into_iter().zip(sum.radii()).map(widened).collect();
    Ball { slack: sum.slack, ..Ball::new(sum.center, radii) }
}

/// Lists what the updates behind a value write, each with how often it can meet one element.
fn written(computation: &Computation, value: Value, parts: &mut Vec<(Value, usize)>, levels: usize) {
    let Some(Instruction { op, operands, .. }) = computation.definition(value).filter(|_| levels > 0) else { return };
    match op {
        Op::Pad(_) => parts.push((operands[0], 1)),
        Op::DynamicUpdateSlice => parts.push((operands[1], 1)),
        Op::Scatter { .. } if operands.len() == 3 => {
            parts.push((operands[2], computation.shape(operands[1]).count().max(1)))
        }
        Op::Binary(BinaryOp::Add) => return operands.iter().for_each(|&x| written(computation, x, parts, levels - 1)),
        Op::Reshape(_) | Op::Convert(_) | Op::Slice(_) | Op::Transpose(_) | Op::Broadcast { .. } | Op::Select => {}
        _ => return,
    }
    written(computation, operands[usize::from(*op == Op::Select)], parts, levels - 1);
}
