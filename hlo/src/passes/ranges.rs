//! Bounds on integers, and the ops that they settle.

use super::{Node, Rewriter};
use crate::{BinaryOp, Computation, Direction, Instruction, Op, Value};

/// How many levels of ops are searched for bounds.
const MAX_LEVELS: usize = 6;

/// The least and the greatest value.
type Bounds = (i128, i128);

impl Computation {
    /// Bounds on the elements of an integer or boolean value.
    #[doc(hidden)]
    pub fn bounds(&self, value: Value) -> Option<Bounds> {
        bounds(self, value, MAX_LEVELS)
    }
}

fn bounds(computation: &Computation, value: Value, levels: usize) -> Option<Bounds> {
    let whole = computation.shape(value).element.integer_range()?;
    let unwrapped = levels.checked_sub(1).and_then(|levels| before_wrapping(computation, value, levels));
    Some(unwrapped.filter(|&(least, greatest)| whole.0 <= least && greatest <= whole.1).unwrap_or(whole))
}

fn before_wrapping(computation: &Computation, value: Value, levels: usize) -> Option<Bounds> {
    let Instruction { op, operands, .. } = computation.definition(value)?;
    let operand = |position: usize| bounds(computation, operands[position], levels);
    match op {
        Op::Constant(tensor) => (tensor.shape().count() == 1).then(|| (tensor.integer(0), tensor.integer(0))),
        Op::Size(size) => Some((size.bounds().0.into(), size.bounds().1.into())),
        Op::Iota { shape, dimension } => Some((0, shape.dims[*dimension].saturating_sub(1) as i128)),
        Op::Convert(_) | Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Reverse(_) | Op::Slice(_) => {
            operand(0)
        }
        Op::Binary(op) => binary(*op, operand(0)?, operand(1)?),
        _ => None,
    }
}

fn binary(op: BinaryOp, x: Bounds, y: Bounds) -> Option<Bounds> {
    let natural = x.0 >= 0 && y.0 >= 0;
    Some(match op {
        BinaryOp::Add => (x.0 + y.0, x.1 + y.1),
        BinaryOp::Sub => (x.0 - y.1, x.1 - y.0),
        BinaryOp::Max => (x.0.max(y.0), x.1.max(y.1)),
        BinaryOp::Min => (x.0.min(y.0), x.1.min(y.1)),
        BinaryOp::Mul if natural => (x.0.checked_mul(y.0)?, x.1.checked_mul(y.1)?),
        BinaryOp::Div if natural && y.0 > 0 => (x.0 / y.1, x.1 / y.0),
        BinaryOp::Rem if natural && y.0 > 0 => (0, x.1.min(y.1 - 1)),
        BinaryOp::And if natural => (0, x.1.min(y.1)),
        BinaryOp::And if y.0 >= 0 => (0, y.1),
        BinaryOp::Xor if natural => (0, (x.1.max(y.1) as u128 + 1).next_power_of_two() as i128 - 1),
        BinaryOp::ShrLogical if natural => (x.0 >> y.1.min(64), x.1 >> y.0.min(64)),
        _ => return None,
    })
}

pub(super) fn decide(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let &[x, y] = node.operands else { return None };
    let constant = match *node.op {
        Op::Compare { direction, .. } => compare(direction, r.built.bounds(x)?, r.built.bounds(y)?)?.into(),
        Op::Binary(op @ BinaryOp::ShrLogical) => {
            let (least, greatest) = binary(op, r.built.bounds(x)?, r.built.bounds(y)?)?;
            (least == greatest).then_some(least as u64)?
        }
        _ => return None,
    };
    r.full(node.shape(), constant)
}

fn compare(direction: Direction, x: Bounds, y: Bounds) -> Option<bool> {
    let less = |x: Bounds, y: Bounds| (x.1 < y.0 || x.0 >= y.1).then_some(x.1 < y.0);
    match direction {
        Direction::Lt => less(x, y),
        Direction::Gt => less(y, x),
        Direction::Ge => less(x, y).map(|less| !less),
        Direction::Le => less(y, x).map(|greater| !greater),
        Direction::Eq | Direction::Ne => (x.1 < y.0 || y.1 < x.0).then_some(direction == Direction::Ne),
    }
}
