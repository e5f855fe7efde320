//! Ops that treat every lane alike.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use luffer_hlo::Packing;

use super::*;
use crate::emit::reciprocal;
use crate::kernel::{Binary, Condition, Packed, Unary};

impl Translator<'_> {
    pub(super) fn unary(&mut self, op: Unary, a: ir::Value) -> ir::Value {
        let ty = self.type_of(a);
        let ins = self.ins();
        match op {
            Unary::Neg if ty.lane_type().is_float() => ins.fneg(a),
            Unary::Neg => ins.ineg(a),
            Unary::Abs => ins.fabs(a),
            Unary::Sqrt => ins.sqrt(a),
            Unary::Floor => ins.floor(a),
            Unary::Ceil => ins.ceil(a),
            Unary::Truncate => ins.trunc(a),
            Unary::RoundEven => ins.nearest(a),
            Unary::Not if ty == types::I8 => ins.bxor_imm_u(a, 1),
            Unary::Not => ins.bnot(a),
            Unary::Popcount => ins.popcnt(a),
            Unary::LeadingZeros => ins.clz(a),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, a: Value, b: Value) -> Parts {
        let ty = self.function.ty(a);
        match (op, *self.function.op(b)) {
            // Cranelift shifts all of a vector's lanes by one scalar.
            (Binary::Shl | Binary::ShrLogical | Binary::ShrArithmetic, count) if ty.vector => {
                let count = match count {
                    Op::Constant(count) => self.filled(types::I32, count),
                    Op::Splat(count) => self.single(count),
                    _ => return self.each_lane([a, b], ty, |this, [a, b]| this.combine(op, a, b)),
                };
                self.each_part([a], |this, [a]| this.combine(op, a, count))
            }
            (Binary::Div, Op::Constant(divisor @ 1..)) if !ty.lane.is_float() => {
                self.each_part([a], |this, [a]| this.divide_signed_by(a, divisor))
            }
            (Binary::DivUnsigned, Op::Constant(divisor @ 1..)) => {
                self.each_part([a], |this, [a]| this.divide_unsigned_by(a, divisor))
            }
            _ => self.each_part([a, b], |this, [a, b]| this.combine(op, a, b)),
        }
    }

    pub(super) fn combine(&mut self, op: Binary, a: ir::Value, b: ir::Value) -> ir::Value {
        let is_float = self.type_of(a).lane_type().is_float();
        let ins = self.ins();
        match op {
            Binary::Add if is_float => ins.fadd(a, b),
            Binary::Sub if is_float => ins.fsub(a, b),
            Binary::Mul if is_float => ins.fmul(a, b),
            Binary::Div if is_float => ins.fdiv(a, b),
            Binary::Min if is_float => ins.fmin(a, b),
            Binary::Max if is_float => ins.fmax(a, b),
            Binary::Add => ins.iadd(a, b),
            Binary::Sub => ins.isub(a, b),
            Binary::Mul => ins.imul(a, b),
            Binary::Div => self.divide_signed(a, b),
            Binary::DivUnsigned => {
                let one = self.filled(self.type_of(b), 1);
                let never_zero = self.ins().umax(b, one);
                self.ins().udiv(a, never_zero)
            }
            Binary::Min => ins.smin(a, b),
            Binary::Max => ins.smax(a, b),
            Binary::MinUnsigned => ins.umin(a, b),
            Binary::MaxUnsigned => ins.umax(a, b),
            Binary::PickLess => self.pick_if_less((a, b), a, b),
            Binary::PickGreater => self.pick_if_less((b, a), a, b),
            Binary::And => ins.band(a, b),
            Binary::Or => ins.bor(a, b),
            Binary::Xor => ins.bxor(a, b),
            Binary::Shl => ins.ishl(a, b),
            Binary::ShrLogical => ins.ushr(a, b),
            Binary::ShrArithmetic => ins.sshr(a, b),
        }
    }

    /// Spelled as the patterns from which Cranelift makes x86's `min` and `max`.
    fn pick_if_less(&mut self, (left, right): (ir::Value, ir::Value), a: ir::Value, b: ir::Value) -> ir::Value {
        let ty = self.type_of(a);
        let less = self.ins().fcmp(FloatCC::LessThan, left, right);
        if !ty.is_vector() {
            return self.ins().select(less, a, b);
        }
        let mask = self.bitcast(less, ty);
        self.ins().bitselect(mask, a, b)
    }

    /// Keeps 0 and -1 from the instruction, which would trap: a hoisted division may run before its guard.
    fn divide_signed(&mut self, a: ir::Value, b: ir::Value) -> ir::Value {
        let one = self.filled(self.type_of(b), 1);
        let successor = self.ins().iadd_imm_u(b, 1);
        let is_special = self.ins().icmp(IntCC::UnsignedLessThanOrEqual, successor, one);
        let divisor = self.ins().select(is_special, one, b);
        let quotient = self.ins().sdiv(a, divisor);
        let negated = self.ins().ineg(a);
        self.ins().select(is_special, negated, quotient)
    }

    fn divide_unsigned_by(&mut self, a: ir::Value, divisor: u64) -> ir::Value {
        if divisor.is_power_of_two() {
            return self.ins().ushr_imm_u(a, i64::from(divisor.ilog2()));
        }
        let (factor, shift) = reciprocal::unsigned(divisor, self.type_of(a).bits());
        let reciprocal = self.filled(self.type_of(a), factor);
        let high = self.ins().umulhi(a, reciprocal);
        let rest = self.ins().isub(a, high);
        let half = self.ins().ushr_imm_u(rest, 1);
        let sum = self.ins().iadd(high, half);
        self.ins().ushr_imm_u(sum, i64::from(shift))
    }

    /// The divisor is given as its bits.
    fn divide_signed_by(&mut self, a: ir::Value, bits: u64) -> ir::Value {
        let ty = self.type_of(a);
        let divisor = if ty == types::I32 { i64::from(bits as i32) } else { bits as i64 };
        let (factor, shift) = reciprocal::signed(divisor, ty.bits());
        let reciprocal = self.filled(ty, factor);
        let high = self.ins().smulhi(a, reciprocal);
        let sum = self.ins().iadd(a, high);
        let floor = self.ins().sshr_imm_u(sum, i64::from(shift));
        let sign = self.ins().sshr_imm_u(a, i64::from(ty.bits() - 1));
        if divisor < 0 { self.ins().isub(sign, floor) } else { self.ins().isub(floor, sign) }
    }

    pub(super) fn packed(&mut self, op: Packed, operands: [ir::Value; 2]) -> ir::Value {
        let halves = match op {
            Packed::DotHalves => return self.dot_halves(operands),
            Packed::DotPairs => {
                let [unsigned, signed] = operands.map(|operand| self.bitcast(operand, types::I8X16));
                self.ins().x86_pmaddubsw(signed, unsigned)
            }
            Packed::AddHalves => {
                let [a, b] = operands.map(|operand| self.bitcast(operand, types::I16X8));
                self.ins().iadd(a, b)
            }
        };
        self.bitcast(halves, types::I32X4)
    }

    /// Cranelift makes one `pmaddwd` of just this form.
    fn dot_halves(&mut self, operands: [ir::Value; 2]) -> ir::Value {
        let halves = operands.map(|operand| self.bitcast(operand, types::I16X8));
        let [a, b] = halves.map(|half| self.ins().swiden_low(half));
        let low = self.ins().imul(a, b);
        let [a, b] = halves.map(|half| self.ins().swiden_high(half));
        let high = self.ins().imul(a, b);
        self.ins().iadd_pairwise(low, high)
    }

    /// Cranelift makes one `vpdpbusd`, `usdot` or `sdot` of just this tree.
    pub(super) fn dot_bytes(&mut self, packing: Packing, [sum, first, second]: [ir::Value; 3]) -> ir::Value {
        let [first, second] = [first, second].map(|lanes| self.bitcast(lanes, types::I8X16));
        let [low, high] = match packing {
            Packing::SignedBytes => [self.ins().swiden_low(first), self.ins().swiden_high(first)],
            _ => [self.ins().uwiden_low(first), self.ins().uwiden_high(first)],
        };
        let halves = [[low, self.ins().swiden_low(second)], [high, self.ins().swiden_high(second)]];
        let [low, high] = halves.map(|[first, second]| {
            // Its two rules differ in the order of the factors.
            let [a, b] = if self.is_x86 { [second, first] } else { [first, second] };
            let products = self.ins().imul(a, b);
            let low = self.ins().swiden_low(products);
            let high = self.ins().swiden_high(products);
            self.ins().iadd_pairwise(low, high)
        });
        let dots = self.ins().iadd_pairwise(low, high);
        self.ins().iadd(dots, sum)
    }

    pub(super) fn compare(&mut self, condition: Condition, a: Value, b: Value) -> ir::Value {
        let (integer, float) = match condition {
            Condition::Eq => (IntCC::Equal, FloatCC::Equal),
            Condition::Ne => (IntCC::NotEqual, FloatCC::NotEqual),
            Condition::Lt => (IntCC::SignedLessThan, FloatCC::LessThan),
            Condition::Le => (IntCC::SignedLessThanOrEqual, FloatCC::LessThanOrEqual),
            Condition::LtUnsigned => (IntCC::UnsignedLessThan, FloatCC::LessThan),
            Condition::LeUnsigned => (IntCC::UnsignedLessThanOrEqual, FloatCC::LessThanOrEqual),
        };
        let is_float = self.function.ty(a).lane.is_float();
        let masks = self.each_part([a, b], |this, [a, b]| {
            if is_float { this.ins().fcmp(float, a, b) } else { this.ins().icmp(integer, a, b) }
        });
        if masks.len() == 2 { self.low_halves(&masks) } else { masks[0] }
    }

    pub(super) fn select(&mut self, condition: Value, on_true: Value, on_false: Value) -> Parts {
        let mask = self.single(condition);
        if !self.function.ty(condition).vector {
            return self.each_part([on_true, on_false], |this, [a, b]| this.ins().select(mask, a, b));
        }
        let (on_true, on_false) = (self.get(on_true), self.get(on_false));
        let masks: Parts = match on_true.len() {
            1 => smallvec![mask],
            _ => smallvec![self.shuffle(mask, mask, [0, 0, 1, 1]), self.shuffle(mask, mask, [2, 2, 3, 3])],
        };
        let blend = |part: usize| {
            let [a, b] = [on_true[part], on_false[part]].map(|choice| self.bitcast(choice, types::I32X4));
            let mask = masks[part];
            let chosen = if self.is_x86 { self.ins().blendv(mask, a, b) } else { self.ins().bitselect(mask, a, b) };
            self.bitcast(chosen, self.type_of(on_true[part]))
        };
        (0..masks.len()).map(blend).collect()
    }
}
