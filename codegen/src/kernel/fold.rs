//! The builder's pure ops, with the constant folding that index arithmetic relies on.

use super::*;

macro_rules! binary_methods {
    ($($method:ident $op:ident),*) => {
        $(pub fn $method(&self, a: Value, b: Value) -> Value { self.binary(Binary::$op, a, b) })*
    };
}

impl Builder {
    pub fn constant(&self, ty: Type, bits: u64) -> Value {
        let width = match ty.lane {
            Lane::Bool => 1,
            Lane::I32 | Lane::F32 => 32,
            Lane::I64 | Lane::F64 => 64,
        };
        self.intern(Op::Constant(bits & (u64::MAX >> (64 - width))), ty)
    }

    /// A scalar `I64`.
    pub fn index(&self, value: impl TryInto<i64, Error: std::fmt::Debug>) -> Value {
        self.constant(Lane::I64.scalar(), value.try_into().expect("shape limits keep indices small") as u64)
    }

    /// A scalar integer of `like`'s lane type.
    pub fn integer(&self, like: Value, value: i64) -> Value {
        self.constant(self.ty(like).lane.scalar(), value as u64)
    }

    /// A scalar float of `like`'s lane type.
    pub fn float(&self, like: Value, value: f64) -> Value {
        match self.ty(like).lane {
            Lane::F32 => self.constant(Lane::F32.scalar(), (value as f32).to_bits().into()),
            _ => self.constant(Lane::F64.scalar(), value.to_bits()),
        }
    }

    pub fn boolean(&self, value: bool) -> Value {
        self.constant(Lane::Bool.scalar(), value.into())
    }

    pub fn as_constant(&self, value: Value) -> Option<u64> {
        if let Op::Constant(bits) = self.op(value) { Some(bits) } else { None }
    }

    /// The sign-extended value of an integer or `Bool` constant.
    pub fn as_integer(&self, value: Value) -> Option<i64> {
        let bits = self.as_constant(value)?;
        match self.ty(value).lane {
            Lane::Bool => Some(-(bits as i64)),
            Lane::I32 => Some((bits as i32).into()),
            Lane::I64 => Some(bits as i64),
            Lane::F32 | Lane::F64 => None,
        }
    }

    pub fn lane_numbers(&self) -> Value {
        self.intern(Op::LaneNumbers, Lane::I32.vector())
    }

    pub fn splat(&self, value: Value) -> Value {
        match (self.op(value), self.ty(value)) {
            (_, Type { vector: true, .. }) => value,
            (Op::Constant(bits), ty) => self.constant(ty.lane.vector(), bits),
            (_, ty) => self.intern(Op::Splat(value), ty.lane.vector()),
        }
    }

    /// Splats `value` if `like` is a vector.
    pub fn widen_like(&self, value: Value, like: Value) -> Value {
        if self.ty(like).vector { self.splat(value) } else { value }
    }

    fn unify<const N: usize>(&self, values: [Value; N]) -> ([Value; N], Type) {
        let lane = self.ty(values[0]).lane;
        debug_assert!(values.iter().all(|&value| self.ty(value).lane == lane), "operands differ in lane type");
        if values.iter().any(|&value| self.ty(value).vector) {
            (values.map(|value| self.splat(value)), lane.vector())
        } else {
            (values, lane.scalar())
        }
    }

    pub fn unary(&self, op: Unary, value: Value) -> Value {
        match (op, self.as_integer(value)) {
            (Unary::Not, Some(known)) => self.constant(self.ty(value), !known as u64),
            _ => self.intern(Op::Unary(op, value), self.ty(value)),
        }
    }

    binary_methods!(add Add, sub Sub, mul Mul, div Div, min Min, max Max, and And, or Or, xor Xor);
    binary_methods!(shl Shl, shr_logical ShrLogical, shr_arithmetic ShrArithmetic);

    /// A constant operand of a commutative op goes second.
    pub fn binary(&self, op: Binary, a: Value, b: Value) -> Value {
        use Binary::*;
        let ([a, b], ty) = self.unify([a, b]);
        let (a, b) = if op.commutes() && self.as_constant(a).is_some() { (b, a) } else { (a, b) };
        let known = |value: i64| self.constant(ty, value as u64);
        match (op, self.as_integer(a), self.as_integer(b)) {
            (Add, Some(x), Some(y)) => known(x.wrapping_add(y)),
            (Sub, Some(x), Some(y)) => known(x.wrapping_sub(y)),
            (Mul, Some(x), Some(y)) => known(x.wrapping_mul(y)),
            (Min, Some(x), Some(y)) => known(x.min(y)),
            (Max, Some(x), Some(y)) => known(x.max(y)),
            (And, Some(x), Some(y)) => known(x & y),
            (Or, Some(x), Some(y)) => known(x | y),
            (Shl, Some(x), Some(y)) => known(x.wrapping_shl(y as u32)),
            (ShrArithmetic, Some(x), Some(y)) => known(x.wrapping_shr(y as u32)),
            (ShrLogical, Some(x @ 0..), Some(y)) => known(x.wrapping_shr(y as u32)),
            (Add | Sub | Or | Xor | Shl | ShrLogical | ShrArithmetic, _, Some(0)) => a,
            (Mul | Div | DivUnsigned, _, Some(1)) | (And, _, Some(-1)) => a,
            (Mul | And, _, Some(0)) | (Or, _, Some(-1)) => b,
            (Mul, _, Some(y @ 2..)) if y.count_ones() == 1 => self.shl(a, known(y.trailing_zeros().into())),
            _ => self.intern(Op::Binary(op, a, b), ty),
        }
    }

    /// `a * b + c`, rounded once where the target can.
    pub fn mul_add(&self, a: Value, b: Value, c: Value) -> Value {
        if !self.target.has_fma() || !self.ty(a).lane.is_float() {
            return self.add(self.mul(a, b), c);
        }
        let ([a, b, c], ty) = self.unify([a, b, c]);
        self.intern(Op::Fma(a, b, c), ty)
    }

    pub fn compare(&self, condition: Condition, a: Value, b: Value) -> Value {
        let ([a, b], ty) = self.unify([a, b]);
        let ty = ty.with_lane(Lane::Bool);
        let (Some(x), Some(y)) = (self.as_integer(a), self.as_integer(b)) else {
            return self.intern(Op::Compare(condition, a, b), ty);
        };
        let holds = match condition {
            Condition::Eq => x == y,
            Condition::Ne => x != y,
            Condition::Lt => x < y,
            Condition::Le => x <= y,
            Condition::LtUnsigned => (x as u64) < y as u64,
            Condition::LeUnsigned => x as u64 <= y as u64,
        };
        self.constant(ty, holds.into())
    }

    pub fn select(&self, condition: Value, on_true: Value, on_false: Value) -> Value {
        let ([on_true, on_false], ty) = self.unify([self.widen_like(on_true, condition), on_false]);
        match self.as_constant(condition) {
            Some(0) => on_false,
            None if on_true != on_false => self.intern(Op::Select(condition, on_true, on_false), ty),
            _ => on_true,
        }
    }

    /// See [`Op::Convert`].
    pub fn convert(&self, value: Value, lane: Lane, signed: bool) -> Value {
        let ty = self.ty(value).with_lane(lane);
        match (self.as_constant(value), self.as_integer(value)) {
            _ if self.ty(value) == ty => value,
            (Some(bits), Some(known)) if !lane.is_float() => {
                self.constant(ty, if signed { known as u64 } else { bits })
            }
            _ => self.intern(Op::Convert { value, signed }, ty),
        }
    }

    pub fn bitcast(&self, value: Value, lane: Lane) -> Value {
        let ty = self.ty(value).with_lane(lane);
        match self.op(value) {
            _ if self.ty(value) == ty => value,
            Op::Constant(bits) => self.constant(ty, bits),
            Op::Bitcast(original) => original,
            _ => self.intern(Op::Bitcast(value), ty),
        }
    }

    pub fn extract(&self, vector: Value, lane: usize) -> Value {
        match (self.op(vector), self.ty(vector)) {
            (_, Type { vector: false, .. }) => vector,
            (Op::Constant(bits), ty) => self.constant(ty.lane.scalar(), bits),
            (Op::Splat(scalar), _) => scalar,
            (_, ty) => self.intern(Op::Extract(vector, lane as u8), ty.lane.scalar()),
        }
    }

    /// A vector whose first `count` lanes come from `scalar`. The others mean nothing.
    pub fn assemble(&self, count: usize, mut scalar: impl FnMut(usize) -> Value) -> Value {
        let first = self.splat(scalar(0));
        (1..count)
            .fold(first, |vector, lane| self.intern(Op::Insert(vector, scalar(lane), lane as u8), self.ty(vector)))
    }

    /// Applies a scalar function to each lane in turn.
    pub fn lane_by_lane<const N: usize>(&self, operands: [Value; N], scalar: impl Fn([Value; N]) -> Value) -> Value {
        if !operands.iter().any(|&operand| self.ty(operand).vector) {
            return scalar(operands);
        }
        self.assemble(self.lanes, |lane| scalar(operands.map(|operand| self.extract(operand, lane))))
    }

    /// See [`Op::Shuffle`].
    pub fn shuffle(&self, a: Value, b: Value, source: impl Fn(usize) -> usize) -> Value {
        let pattern = std::array::from_fn(|lane| if lane < self.lanes { source(lane) as u8 } else { 0 });
        self.intern(Op::Shuffle(self.splat(a), self.splat(b), pattern), self.ty(a).lane.vector())
    }

    /// The columns of a square of 32-bit lanes. The first two rounds stay within 16 bytes, where shuffles are cheapest.
    pub fn transpose(&self, mut rows: Vec<Value>) -> Vec<Value> {
        // Each round swaps one bit of the row's number with one of the lane's.
        for bit in (0..self.lanes.ilog2()).map(|round| 1 << round) {
            let swap = |row: usize| {
                let high = usize::from(row & bit != 0);
                self.shuffle(rows[row & !bit], rows[row | bit], |lane| {
                    let other = if lane & bit == 0 { 0 } else { self.lanes };
                    other + if bit == 1 { lane & !3 | high << 1 | lane >> 1 & 1 } else { lane & !bit | row & bit }
                })
            };
            rows = (0..self.lanes).map(swap).collect();
        }
        rows.chunks_mut(4).for_each(|four| four.swap(1, 2));
        rows
    }

    pub fn horizontal(&self, op: Binary, vector: Value) -> Value {
        self.intern(Op::Horizontal(op, self.splat(vector)), self.ty(vector).lane.scalar())
    }
}
