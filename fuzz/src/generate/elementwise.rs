//! Steps that work element by element.

use luffer_hlo::{BinaryOp, Direction, ElementType, Op, Result, UnaryOp, Value, Values};

use super::{Scope, one};

impl Scope<'_> {
    /// `x` and another value of its shape, in either order.
    fn paired(&self, x: Value) -> Result<[Value; 2]> {
        let other = self.like(&self.b.shape(x))?;
        Ok(if self.dice.percent(70) { [x, other] } else { [other, x] })
    }
}

/// The ops of biases, scales and activations.
pub(super) fn arithmetic(s: &Scope, x: Value) -> Result<Values> {
    use BinaryOp::*;
    s.b.push(Op::Binary(s.dice.pick(&[Add, Add, Add, Sub, Mul, Mul, Max, Min])), &s.paired(x)?)
}

pub(super) fn unary(s: &Scope, x: Value) -> Result<Values> {
    let ops: Vec<_> = s.dice.shuffled(UnaryOp::ALL);
    one(Ok(ops.into_iter().find_map(|&op| s.b.unary(op, x).ok()).unwrap_or(x)))
}

pub(super) fn binary(s: &Scope, x: Value) -> Result<Values> {
    let (ops, [x, y]): (Vec<_>, _) = (s.dice.shuffled(BinaryOp::ALL), s.paired(x)?);
    one(Ok(ops.into_iter().find_map(|&op| s.b.binary(op, x, y).ok()).unwrap_or(x)))
}

pub(super) fn choice(s: &Scope, x: Value) -> Result<Values> {
    let shape = s.b.shape(x);
    let compared = if s.dice.percent(60) { x } else { s.like(&shape.with_element(s.element()))? };
    let total_order = s.b.element(compared).is_float() && s.dice.percent(15);
    let direction = s.dice.pick(if s.b.element(compared).is_complex() { &Direction::ALL[..2] } else { Direction::ALL });
    let predicate = match s.dice.count(0..=9) {
        0 => s.like(&shape.with_element(ElementType::Bool))?,
        _ => s.b.apply(Op::Compare { direction, total_order }, &s.paired(compared)?)?,
    };
    let [on_true, on_false] = s.paired(x)?;
    one(if s.dice.percent(15) { Ok(predicate) } else { s.b.select(predicate, on_true, on_false) })
}

pub(super) fn conversion(s: &Scope, x: Value) -> Result<Values> {
    let element = if s.dice.percent(60) { s.element() } else { s.dice.pick(ElementType::ALL) };
    let op = match s.dice.count(0..=9) {
        0 | 1 if ![element, s.b.element(x)].contains(&ElementType::Bool) => Op::Bitcast(element),
        2 => Op::ReducePrecision {
            exponent_bits: s.dice.count(2..=11) as u32,
            mantissa_bits: s.dice.count(1..=24) as u32,
        },
        _ => Op::Convert(element),
    };
    s.b.push(op, &[x])
}

/// Arithmetic on positions, as in masks and computed indices.
pub(super) fn iota(s: &Scope, x: Value) -> Result<Values> {
    use BinaryOp::*;
    let b = s.b;
    let shape = s.b.shape(x);
    let index = shape.with_element(s.dice.pick(&[ElementType::I32, ElementType::I64, ElementType::U8, shape.element]));
    let mut position = b.iota(index.clone(), s.dimension(x)?)?;
    while s.dice.percent(60) {
        let other = if s.dice.percent(30) {
            b.iota(index.clone(), s.dimension(x)?)
        } else {
            b.full(&index, s.dice.signed(-2..=9))
        };
        position = b.binary(s.dice.pick(&[Add, Sub, Mul, Div, Rem, Min, Max, And, ShrLogical]), position, other?)?;
    }
    if s.dice.percent(50) {
        return one(b.add(x, b.convert(position, shape.element)?));
    }
    let mask = b.compare(s.dice.pick(Direction::ALL), position, b.iota(index, s.dimension(x)?)?)?;
    one(b.select(mask, x, s.like(&shape)?))
}
