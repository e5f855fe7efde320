//! Ops that move values between lanes.

use super::*;
use crate::kernel::Binary;

impl Translator<'_> {
    /// A scalar as a vector holds it: a `Bool` becomes a mask.
    fn scalar_to_lane(&mut self, scalar: ir::Value) -> ir::Value {
        if self.type_of(scalar) == types::I8 { self.ins().bmask(types::I32, scalar) } else { scalar }
    }

    pub(super) fn lane_to_scalar(&mut self, lane: ir::Value, ty: Type) -> ir::Value {
        if ty.lane == Lane::Bool { self.ins().icmp_imm_u(ir::condcodes::IntCC::NotEqual, lane, 0) } else { lane }
    }

    pub(super) fn splat(&mut self, scalar: ir::Value, ty: Type) -> Parts {
        let (part, count) = part_type(ty);
        let lane = self.scalar_to_lane(scalar);
        smallvec![self.ins().splat(part, lane); count]
    }

    pub(super) fn extract(&mut self, vector: &[ir::Value], lane: usize) -> ir::Value {
        let per_part = LANES / vector.len();
        self.ins().extractlane(vector[lane / per_part], (lane % per_part) as u8)
    }

    pub(super) fn insert(&mut self, vector: &mut [ir::Value], scalar: ir::Value, lane: usize) {
        let per_part = LANES / vector.len();
        let scalar = self.scalar_to_lane(scalar);
        vector[lane / per_part] = self.ins().insertlane(vector[lane / per_part], scalar, (lane % per_part) as u8);
    }

    /// A vector whose first `count` lanes come from `scalar`, and whose others are zero.
    pub(super) fn assemble(
        &mut self,
        ty: Type,
        count: usize,
        mut scalar: impl FnMut(&mut Self, usize) -> ir::Value,
    ) -> Parts {
        let mut vector = self.constant(ty, 0);
        for lane in 0..count {
            let scalar = scalar(self, lane);
            self.insert(&mut vector, scalar, lane);
        }
        vector
    }

    /// Applies `f` to the corresponding lanes of vectors, where Cranelift has only the scalar instruction.
    pub(super) fn each_lane<const N: usize>(
        &mut self,
        operands: [Value; N],
        ty: Type,
        f: impl Fn(&mut Self, [ir::Value; N]) -> ir::Value,
    ) -> Parts {
        let operands = operands.map(|operand| self.get(operand));
        self.assemble(ty, LANES, |this, lane| {
            let scalars = operands.each_ref().map(|operand| this.extract(operand, lane));
            f(this, scalars)
        })
    }

    /// Byte `i` of the result, which has `a`'s type, is byte `source(i)` of `a` and `b` laid end to end.
    pub(super) fn shuffle_bytes(&mut self, a: ir::Value, b: ir::Value, source: impl Fn(usize) -> u8) -> ir::Value {
        let pattern: [u8; 16] = std::array::from_fn(source);
        let pattern = self.cursor.func.dfg.immediates.push(pattern.as_slice().into());
        let first = self.bitcast(a, types::I8X16);
        let second = if a == b { first } else { self.bitcast(b, types::I8X16) };
        let shuffled = self.ins().shuffle(first, second, pattern);
        self.bitcast(shuffled, self.type_of(a))
    }

    /// The same, by 32-bit lanes.
    pub(super) fn shuffle(&mut self, a: ir::Value, b: ir::Value, lanes: [u8; 4]) -> ir::Value {
        self.shuffle_bytes(a, b, |byte| lanes[byte / 4] * 4 + byte as u8 % 4)
    }

    /// The low 32 bits of each 64-bit lane.
    pub(super) fn low_halves(&mut self, vector: &[ir::Value]) -> ir::Value {
        let halves = self.shuffle(vector[0], vector[1], [0, 2, 4, 6]);
        self.bitcast(halves, types::I32X4)
    }

    pub(super) fn high_half(&mut self, vector: ir::Value) -> ir::Value {
        self.shuffle(vector, vector, [2, 3, 2, 3])
    }

    pub(super) fn horizontal(&mut self, op: Binary, vector: Value) -> ir::Value {
        let ty = self.function.ty(vector);
        let parts = self.get(vector);
        match (ty.lane, op) {
            (Lane::Bool, Binary::Or) => self.ins().vany_true(parts[0]),
            (Lane::Bool, Binary::And) => self.ins().vall_true(parts[0]),
            _ => {
                let high = parts.get(1).copied().unwrap_or_else(|| self.high_half(parts[0]));
                let pair = self.combine(op, parts[0], high);
                let (first, second) = (self.ins().extractlane(pair, 0), self.ins().extractlane(pair, 1));
                let total = self.combine(op, first, second);
                self.lane_to_scalar(total, ty)
            }
        }
    }
}
