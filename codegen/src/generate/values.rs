//! The value of each node in one instance of a tile's body. It is a vector exactly if it varies along the vector axis.

use luffer_hlo::ElementType;
use smallvec::SmallVec;

use super::nest::{Emitter, UnrollIndex};
use crate::kernel::{Binary, Builder, Condition, Lane, Unary, Value};
use crate::loops::{AxisSet, Expr, Id, Index, has};
use crate::scalar;

/// `x / divisor`, for an `x` from 0 to `greatest`: a scalar `I64` or a vector of `I32`.
pub(super) fn quotient(b: &Builder, x: Value, divisor: usize, greatest: usize) -> Value {
    let bits = divisor.next_power_of_two().trailing_zeros();
    match b.as_integer(x) {
        Some(known) => b.constant(b.ty(x), (known / divisor as i64) as u64),
        _ if divisor.is_power_of_two() => b.shr_logical(x, b.integer(x, bits.into())),
        _ if b.ty(x).vector => {
            // The half keeps the product at least half a unit from any whole number, far more than its error.
            let lane = if greatest < 1 << 20 { Lane::F32 } else { Lane::F64 };
            let real = b.convert(x, lane, true);
            b.convert(b.mul(b.add(real, b.float(real, 0.5)), b.float(real, 1.0 / divisor as f64)), Lane::I32, true)
        }
        _ if greatest.max(divisor) < 1 << 31 => {
            b.shr_logical(b.mul(x, b.index((1_usize << (31 + bits)).div_ceil(divisor))), b.index(31 + bits))
        }
        _ => b.binary(Binary::DivUnsigned, x, b.index(divisor)),
    }
}

/// The same for a scalar divisor that is known only at run time. Its reciprocal is found once, outside the loops.
fn sized_quotient(b: &Builder, x: Value, divisor: Value, [greatest, greatest_divisor]: [usize; 2]) -> Value {
    let divisor = b.max(divisor, b.index(1));
    if b.ty(x).vector {
        let [real, divisor] = [x, divisor].map(|value| b.convert(value, Lane::F64, true));
        let reciprocal = b.div(b.float(divisor, 1.0), divisor);
        return b.convert(b.mul(b.add(real, b.float(real, 0.5)), reciprocal), Lane::I32, true);
    }
    // Rounding the reciprocal up adds less than `x / 2^shift`, which must stay below `1 / divisor`.
    let shift = greatest.leading_zeros().saturating_sub(2).min(61);
    if greatest.saturating_mul(greatest_divisor) >> shift != 0 {
        return b.binary(Binary::DivUnsigned, x, divisor);
    }
    let reciprocal = b.add(b.binary(Binary::DivUnsigned, b.index(1_usize << shift), divisor), b.index(1));
    b.shr_logical(b.mul(x, reciprocal), b.index(shift as usize))
}

impl Emitter<'_> {
    pub fn is_vector(&self, axes: AxisSet) -> bool {
        self.tile.vector.is_some_and(|axis| has(axes, axis))
    }

    /// Does not recur along arithmetic, of which a reducer may hold any amount.
    pub fn value(&mut self, id: Id, instance: UnrollIndex) -> Value {
        let key = |this: &Self, id: Id| (id, instance & this.masks[id.index()]);
        if let Some(&value) = self.known.get(&key(self, id)) {
            return value;
        }
        let mut waiting = SmallVec::<[Id; 16]>::new();
        let mut next = id;
        loop {
            if let Expr::Apply(_, operands) = &self.nest[next].expr
                && let Some(&operand) = operands.iter().find(|&&operand| !self.known.contains_key(&key(self, operand)))
            {
                waiting.push(std::mem::replace(&mut next, operand));
                continue;
            }
            let value = self.compute(next, key(self, next).1);
            self.known.insert(key(self, next), value);
            let Some(user) = waiting.pop() else { return value };
            next = user;
        }
    }

    fn compute(&mut self, id: Id, instance: UnrollIndex) -> Value {
        let b = self.b;
        let nest = self.nest;
        let node = &nest[id];
        match &node.expr {
            Expr::Axis(_) => self.index(&Index::of(id), instance),
            Expr::Quotient(dividend, divisor) | Expr::Remainder(dividend, divisor) => {
                let x = self.index(dividend, instance);
                let whole = quotient(b, x, *divisor as usize, nest.range(dividend).1 as usize);
                match node.expr {
                    Expr::Quotient(..) => whole,
                    _ if divisor.count_ones() == 1 => b.and(x, b.integer(x, divisor - 1)),
                    _ => b.sub(x, b.mul(whole, b.integer(x, *divisor))),
                }
            }
            Expr::Clamped(value, low, high) => self.clamp(*value, instance, *low, *high),
            Expr::Size(size) => self.size(size),
            Expr::Scaled(index, size) => {
                let x = self.index(index, instance);
                b.mul(x, b.convert(self.size(size), b.ty(x).lane, true))
            }
            Expr::SizedQuotient(dividend, size, _) | Expr::SizedRemainder(dividend, size) => {
                let x = self.index(dividend, instance);
                let divisor = self.size(size);
                let whole = sized_quotient(b, x, divisor, [nest.range(dividend).1 as usize, size.capacity()]);
                match node.expr {
                    Expr::SizedQuotient(..) => whole,
                    _ => b.sub(x, b.mul(whole, b.convert(divisor, b.ty(x).lane, true))),
                }
            }
            Expr::Constant(bits) => b.constant(scalar::lane(node.element).scalar(), *bits),
            Expr::Number(index) => b.convert(self.index(index, instance), scalar::lane(node.element), true),
            Expr::Within(index, limit) => {
                let x = self.index(index, instance);
                b.compare(
                    Condition::LtUnsigned,
                    x,
                    b.integer(x, if b.ty(x).vector { (*limit).min(1 << 30) } else { *limit }),
                )
            }
            Expr::Load(access) => self.load(access, node, instance),
            Expr::Apply(op, operands) => {
                // Along an unrolled axis, each instance knows which part of a concatenation it is in.
                if *op == scalar::ScalarOp::Select
                    && let Some(holds) = b.as_constant(self.value(operands[0], instance))
                {
                    return self.value(operands[if holds != 0 { 1 } else { 2 }], instance);
                }
                let values: SmallVec<[Value; 3]> =
                    operands.iter().map(|&operand| self.value(operand, instance)).collect();
                scalar::apply(b, *op, nest[operands[operands.len() - 1]].element, node.element, &values)
            }
            Expr::Running(number) | Expr::Total(number) => self.accumulators[*number],
        }
    }

    fn clamp(&mut self, id: Id, instance: UnrollIndex, low: i64, high: i64) -> Value {
        let b = self.b;
        let element = self.nest[id].element;
        let value = self.value(id, instance);
        let is_vector = b.ty(value).vector;
        let x = if is_vector { value } else { b.convert(value, Lane::I64, element.is_signed()) };
        let clamped = match element {
            _ if element.integer_range() == Some((low.into(), high.into())) => x,
            ElementType::U32 | ElementType::U64 => b.binary(Binary::MinUnsigned, x, b.integer(x, high)),
            _ => b.max(b.min(x, b.integer(x, high)), b.integer(x, low)),
        };
        if is_vector { b.convert(clamped, Lane::I32, true) } else { clamped }
    }

    /// The lanes of an instance that are points of the nest.
    pub fn lane_mask(&self, instance: UnrollIndex) -> Value {
        if let Some(lanes) = self.tail_lanes() {
            return self.b.compare(Condition::Lt, self.b.lane_numbers(), self.b.convert(lanes, Lane::I32, true));
        }
        match (self.b, self.active_lanes(instance)) {
            (b, active) if active == b.lanes => b.boolean(true),
            (b, active) => b.compare(Condition::Lt, b.lane_numbers(), b.constant(Lane::I32.scalar(), active as u64)),
        }
    }

    /// How many lanes are points, where only the run tells.
    pub fn tail_lanes(&self) -> Option<Value> {
        self.spans[self.tile.vector?].lanes
    }

    /// An index, taken apart.
    pub fn parts(&mut self, index: &Index, instance: UnrollIndex) -> Parts {
        let b = self.b;
        let nest = self.nest;
        let mut parts = Parts { terms: SmallVec::new(), constant: index.constant, stride: 0, scattered: None };
        for &(atom, factor) in &index.terms {
            let (value, offset) = match nest[atom].expr {
                Expr::Axis(axis) => {
                    parts.stride += if self.tile.vector == Some(axis) { factor } else { 0 };
                    (self.spans[axis].start, self.offset(instance, axis) as i64)
                }
                _ => (self.value(atom, instance), 0),
            };
            match b.as_integer(value) {
                Some(known) => parts.constant = parts.constant.wrapping_add((known + offset).wrapping_mul(factor)),
                None if b.ty(value).vector => {
                    let term = b.mul(value, b.integer(value, factor));
                    parts.scattered = Some(parts.scattered.map_or(term, |sum| b.add(sum, term)));
                }
                None => parts.terms.push(Term { value, factor, offset, atom }),
            }
        }
        // Outer terms go first, so that their sums leave the inner loops.
        parts.terms.sort_by_key(|term| b.depth(term.value));
        parts
    }

    /// The value of an index: a scalar `I64`, or a vector of `I32`.
    pub fn index(&mut self, index: &Index, instance: UnrollIndex) -> Value {
        let b = self.b;
        let parts = self.parts(index, instance);
        let sum = parts.terms.iter().fold(b.index(0), |sum, term| term.add_to(b, sum, 1));
        let constant =
            b.index(parts.terms.iter().fold(parts.constant, |sum, term| sum.wrapping_add(term.displacement())));
        match parts.across_lanes(b) {
            Some(lanes) => b.add(b.add(lanes, b.convert(constant, Lane::I32, true)), b.convert(sum, Lane::I32, true)),
            None => b.add(sum, constant),
        }
    }
}

/// `Σ terms + constant`, and in lane `i` also `stride * i + scattered[i]`.
pub(super) struct Parts {
    pub terms: SmallVec<[Term; 4]>,
    pub constant: i64,
    pub stride: i64,
    pub scattered: Option<Value>,
}

/// `(value + offset) * factor`.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub value: Value,
    pub factor: i64,
    pub offset: i64,
    pub atom: Id,
}

impl Term {
    pub fn displacement(&self) -> i64 {
        self.offset.wrapping_mul(self.factor)
    }

    /// `sum + value * factor * scale`.
    pub fn add_to(&self, b: &Builder, sum: Value, scale: i64) -> Value {
        match self.factor.wrapping_mul(scale) {
            -1 => b.add(sum, b.unary(Unary::Neg, self.value)),
            factor => b.add(sum, b.mul(self.value, b.index(factor))),
        }
    }
}

impl Parts {
    /// What differs between lanes.
    pub fn across_lanes(&self, b: &Builder) -> Option<Value> {
        let regular =
            (self.stride != 0).then(|| b.mul(b.lane_numbers(), b.constant(Lane::I32.scalar(), self.stride as u64)));
        regular.into_iter().chain(self.scattered).reduce(|x, y| b.add(x, y))
    }
}
