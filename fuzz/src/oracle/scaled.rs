//! Contractions of dequantized factors, whose scales may be applied after the sum.

use luffer_hlo::{BinaryOp, Computation, Instruction, Op, Value};

use super::{Ball, UNKNOWN, magnitudes};

/// Leaves open the sign of such a contraction's zeros, and lets a division of it round as a part of its scale.
pub(super) fn bound(computation: &Computation, instruction: &Instruction, values: &[Ball], ball: Ball) -> Ball {
    let sizes = |value: Value| magnitudes(&values[value.index()].center);
    let errors: Vec<f64> = match (&instruction.op, &instruction.operands[..]) {
        _ if !ball.center.element().is_float() => return ball,
        _ if is_scaled_contraction(computation, instruction) => vec![0.0; ball.center.shape().count()],
        (Op::Binary(BinaryOp::Div), &[x, divisor]) if let Some(sums) = sums_behind(computation, x, 4) => {
            // A bias may cancel most of a sum, and is divided on its own.
            let terms = sizes(x).into_iter().zip(sizes(sums)).zip(sizes(divisor));
            let error = |((x, sum), divisor): ((f64, f64), f64)| 4.0 * f64::from(f32::EPSILON) * (x + sum) / divisor;
            terms.map(error).map(|error| if error.is_nan() { UNKNOWN } else { error }).collect()
        }
        _ => return ball,
    };
    let widened = |((size, radius), error): ((f64, f64), f64)| {
        (radius + error).max(if size == 0.0 { f64::MIN_POSITIVE } else { 0.0 })
    };
    let radii = magnitudes(&ball.center).into_iter().zip(ball.radii()).zip(errors).map(widened).collect();
    Ball { slack: ball.slack, ..Ball::new(ball.center, radii) }
}

fn is_scaled_contraction(computation: &Computation, Instruction { op, operands, .. }: &Instruction) -> bool {
    matches!(op, Op::Dot { .. } | Op::Convolution(_)) && operands.iter().any(|&x| is_scaled(computation, x))
}

/// Whether `value` is a view of a product, as a dequantized factor is.
fn is_scaled(computation: &Computation, value: Value) -> bool {
    computation.definition(value).is_some_and(|instruction| match instruction.op {
        Op::Binary(BinaryOp::Mul) => true,
        Op::Broadcast { .. }
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Reverse(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Convert(_) => is_scaled(computation, instruction.operands[0]),
        _ => false,
    })
}

/// The scaled contraction that `value` is, after biases and bounds.
fn sums_behind(computation: &Computation, value: Value, levels: usize) -> Option<Value> {
    let instruction = computation.definition(value).filter(|_| levels > 0)?;
    match instruction.op {
        Op::Binary(BinaryOp::Add | BinaryOp::Max | BinaryOp::Min) | Op::Convert(_) => {
            instruction.operands.iter().find_map(|&x| sums_behind(computation, x, levels - 1))
        }
        _ => is_scaled_contraction(computation, instruction).then_some(value),
    }
}
