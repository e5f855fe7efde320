//! Conversions between number types. Cranelift's plain float-to-integer conversions trap, so none is used.

use super::*;

impl Translator<'_> {
    pub(super) fn convert(&mut self, value: Value, to: Type, signed: bool) -> Parts {
        use Lane::*;
        let from = self.function.ty(value).lane;
        let part = part_type(to).0;
        if !to.vector {
            return self.each_part([value], |this, [a]| this.convert_alike(a, part, signed));
        }
        let parts = self.get(value);
        match (from, to.lane) {
            (F32, I32) if self.is_x86 && signed => smallvec![self.ins().x86_cvtt2dq(part, parts[0])],
            (F32, I32) | (I32, F32) | (I64, F64) => {
                parts.iter().map(|&a| self.convert_alike(a, part, signed)).collect()
            }
            (F64, I64) if !self.is_x86 => parts.iter().map(|&a| self.convert_alike(a, part, signed)).collect(),
            (I64, I32) => smallvec![self.low_halves(&parts)],
            (I32, I64) if signed => smallvec![self.ins().swiden_low(parts[0]), self.ins().swiden_high(parts[0])],
            (I32, I64) => smallvec![self.ins().uwiden_low(parts[0]), self.ins().uwiden_high(parts[0])],
            (I32 | F32, F64) => [parts[0], self.high_half(parts[0])].map(|a| self.low_half_to_f64(a, signed)).into(),
            (F64, F32) => {
                let (low, high) = (self.ins().fvdemote(parts[0]), self.ins().fvdemote(parts[1]));
                smallvec![self.shuffle(low, high, [0, 1, 4, 5])]
            }
            (F64, I32) if signed => {
                let [low, high] = [parts[0], parts[1]].map(|a| self.f64_to_low_half(a));
                smallvec![self.shuffle(low, high, [0, 1, 4, 5])]
            }
            _ => self.each_lane([value], to, |this, [a]| this.convert_alike(a, part.lane_type(), signed)),
        }
    }

    /// Converts a scalar, or a vector whose lanes keep their width.
    fn convert_alike(&mut self, a: ir::Value, to: ir::Type, signed: bool) -> ir::Value {
        let from = self.type_of(a);
        let widens = from.bits() < to.bits();
        let ins = self.ins();
        match (from.lane_type().is_float(), to.lane_type().is_float()) {
            (true, true) if widens => ins.fpromote(to, a),
            (true, true) => ins.fdemote(to, a),
            (true, false) if signed => ins.fcvt_to_sint_sat(to, a),
            (true, false) => ins.fcvt_to_uint_sat(to, a),
            (false, true) if signed => ins.fcvt_from_sint(to, a),
            (false, true) => ins.fcvt_from_uint(to, a),
            (false, false) if !widens => ins.ireduce(to, a),
            (false, false) if signed => ins.sextend(to, a),
            (false, false) => ins.uextend(to, a),
        }
    }

    fn low_half_to_f64(&mut self, a: ir::Value, signed: bool) -> ir::Value {
        if self.type_of(a) == types::F32X4 {
            return self.ins().fvpromote_low(a);
        }
        let wide = if signed { self.ins().swiden_low(a) } else { self.ins().uwiden_low(a) };
        self.convert_alike(wide, types::F64X2, signed)
    }

    /// On x86, Cranelift knows this conversion only as the whole pattern.
    fn f64_to_low_half(&mut self, a: ir::Value) -> ir::Value {
        let ty = types::I64X2;
        let zero = self.filled(types::I64X2, 0);
        let wide = if self.is_x86 { self.ins().x86_cvtt2dq(ty, a) } else { self.ins().fcvt_to_sint_sat(ty, a) };
        self.ins().snarrow(wide, zero)
    }
}
