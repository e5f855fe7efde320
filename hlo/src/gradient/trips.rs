//! A bound on a loop's trip count, from an induction variable.
//!
//! In `while i < n && error > 1e-6 { …; i += 2 }`, the gap `n - i` shrinks by 2 in each pass, so there are at most
//! `⌈(n - i₀) / 2⌉`.

use crate::*;

/// Counters and limits are a few ops away from the state.
const MAX_DEPTH: usize = 16;

pub(super) fn bound(b: &Builder, condition: &Region, body: &Region, state: &[Value]) -> Result<Size> {
    let (condition, body) = (passes::optimize(condition)?, passes::optimize(body)?);
    let course = |value: Value| {
        let Affine { part, offset } = Affine::of(&condition, value, 0)?;
        let Some(part) = part else { return Some((offset, 0)) };
        let next = Affine::of(&body, body.results()[part], 0).filter(|next| next.part == Some(part))?;
        Some((offset + b.contents(state[part], false)?.first()?, next.offset.as_constant()?))
    };
    let mut pending = vec![(condition.results()[0], 0)];
    let mut bounds = Vec::new();
    while let Some((test, depth)) = pending.pop() {
        let Some(Instruction { op, operands, .. }) = condition.definition(test) else { continue };
        match op {
            Op::Binary(BinaryOp::And) | Op::Reshape(_) if depth < MAX_DEPTH => {
                pending.extend(operands.iter().map(|&operand| (operand, depth + 1)));
            }
            Op::Constant(tensor) if tensor.integer(0) == 0 => bounds.push(Size::ZERO),
            &Op::Compare { direction, .. } => {
                bounds.extend(passes_until(direction, operands.iter().map(|&x| course(x))))
            }
            _ => {}
        }
    }
    let unbounded = || unsupported!("a loop has one only if a counter bounds its trip count, by constants or sizes");
    bounds.into_iter().reduce(Size::min).ok_or_else(unbounded)
}

/// How long a comparison holds, given each side's first value and its step.
fn passes_until(direction: Direction, sides: impl Iterator<Item = Option<(Size, i64)>>) -> Option<Size> {
    let mut sides = sides.collect::<Option<Vec<_>>>()?;
    if matches!(direction, Direction::Gt | Direction::Ge) {
        sides.reverse();
    }
    let [(low, low_step), (high, high_step)] = <[_; 2]>::try_from(sides).ok()?;
    let gap = match direction {
        Direction::Lt | Direction::Gt => high - low,
        Direction::Le | Direction::Ge => high - low + 1,
        Direction::Eq | Direction::Ne => return None,
    };
    // A counter that could wrap around bounds nothing.
    let rate = low_step.checked_sub(high_step).filter(|&rate| rate > 0 && gap.bounds().1 < 1 << 30)?;
    Some(gap.max(0).div_ceil(rate))
}

/// An integer that is a part of the state, or none, plus an offset.
struct Affine {
    part: Option<usize>,
    offset: Size,
}

impl Affine {
    fn of(region: &Computation, value: Value, depth: usize) -> Option<Self> {
        let shape = region.shape(value);
        if depth > MAX_DEPTH || shape.count() != 1 || !matches!(shape.element, ElementType::I32 | ElementType::I64) {
            return None;
        }
        let Some(Instruction { op, operands, .. }) = region.definition(value) else {
            return Some(Self { part: Some(value.index()), offset: Size::ZERO });
        };
        let operand = |position: usize| Self::of(region, operands[position], depth + 1);
        match op {
            Op::Constant(tensor) => Some(Self { part: None, offset: tensor.to_i64s()[0].into() }),
            Op::Size(size) => Some(Self { part: None, offset: size.clone() }),
            Op::Reshape(_) | Op::Broadcast { .. } | Op::Convert(_) => operand(0),
            Op::Binary(BinaryOp::Add) => {
                let (x, y) = (operand(0)?, operand(1)?);
                let has_one_part = x.part.is_none() || y.part.is_none();
                has_one_part.then(|| Self { part: x.part.or(y.part), offset: x.offset + y.offset })
            }
            Op::Binary(BinaryOp::Sub) => {
                let (x, y) = (operand(0)?, operand(1).filter(|y| y.part.is_none())?);
                Some(Self { offset: x.offset - y.offset, ..x })
            }
            _ => None,
        }
    }
}
