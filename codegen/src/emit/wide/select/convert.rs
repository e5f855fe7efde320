//! Conversions between number types.

use Lane::{F32, F64, I32, I64};

use super::*;

/// The instruction that converts lanes, of all pairs but `I64` to `I32`.
fn conversion(from: Lane, to: Lane, signed: bool) -> Opcode {
    let [unsigned_form, signed_form] = match (from, to) {
        (I32, I64) => [VPMOVZXDQ, VPMOVSXDQ],
        (I32, F32) => [VCVTUDQ2PS, VCVTDQ2PS],
        (I32, F64) => [VCVTUDQ2PD, VCVTDQ2PD],
        (I64, F32) => [VCVTUQQ2PS, VCVTQQ2PS],
        (I64, F64) => [VCVTUQQ2PD, VCVTQQ2PD],
        (F32, I32) => [VCVTTPS2UDQ, VCVTTPS2DQ],
        (F32, I64) => [VCVTTPS2UQQ, VCVTTPS2QQ],
        (F64, I32) => [VCVTTPD2UDQ, VCVTTPD2DQ],
        (F64, I64) => [VCVTTPD2UQQ, VCVTTPD2QQ],
        (F32, F64) => [VCVTPS2PD; 2],
        (F64, F32) => [VCVTPD2PS; 2],
        _ => unreachable!("no instruction converts {from:?} to {to:?}"),
    };
    if signed { signed_form } else { unsigned_form }
}

impl Selector<'_> {
    pub(super) fn bitcast(&mut self, a: Virtual, to: Type) -> Virtual {
        match to.lane {
            _ if to.vector => a,
            F32 | F64 => self.compute(to, Instruction::general(VMOVD, to.lane).rm(a)),
            _ => self.compute_in(Field::Rm, to, Instruction::general(VMOVD_OUT, to.lane).reg(a)),
        }
    }

    pub(super) fn convert(&mut self, parts: Parts, from: Lane, to: Type, signed: bool) -> Parts {
        if !to.vector {
            return [self.convert_scalar(parts[0], from, to.lane, signed); 2];
        }
        if (from, to.lane) == (I64, I32) {
            return [self.shuffle(parts[0], parts[1], |lane| 2 * lane); 2];
        }
        let opcode = conversion(from, to.lane, signed);
        if opcode.scheme == Scheme::Evex && !self.has_avx512() {
            if (from, to.lane) == (I32, F32) {
                return [self.unsigned_words_to_floats(parts[0]); 2];
            }
            return self.assemble(to.lane, self.function.lanes, |this, lane| {
                let scalar = this.extract(from, parts, lane);
                this.convert_scalar(scalar, from, to.lane, signed)
            });
        }
        let convert = |this: &mut Self, a| this.compute(to, this.on(to, opcode).rm(a));
        match (from.is_64_bit(), to.lane.is_64_bit()) {
            (false, true) => self.halves(parts[0]).map(|half| convert(self, half)),
            (true, false) => {
                let [low, high] = parts.map(|part| convert(self, part));
                let opcode = if self.has_avx512() { VINSERTF64X4 } else { VINSERTF128 };
                [self.compute(to, self.on(to, opcode).vvvv(low).rm(high).immediate(1)); 2]
            }
            _ => self.make_parts(to, |this, part| convert(this, parts[part])),
        }
    }

    /// The low halves of a vector's lanes, side by side. Rounding to f16 gives them that way.
    pub(super) fn dense_halves(&mut self, bits: Value) -> Virtual {
        let ty = I32.vector();
        if let Op::NarrowF16(floats) = *self.function.op(bits) {
            let floats = self.single(floats);
            return self.compute_in(Field::Rm, ty, self.on(ty, VCVTPS2PH).reg(floats).immediate(0));
        }
        let bits = self.single(bits);
        if self.has_avx512() {
            self.compute_in(Field::Rm, ty, self.on(ty, VPMOVDW).reg(bits))
        } else {
            self.pack(bits, 2)
        }
    }

    /// Each half of a dword converts exactly, and their sum is rounded once.
    fn unsigned_words_to_floats(&mut self, a: Virtual) -> Virtual {
        let [high, low] = [(Binary::ShrLogical, 16), (Binary::And, 0xffff)].map(|(op, bits)| {
            let half = self.binary_with(op, I32.vector(), a, bits);
            self.convert([half; 2], I32, F32.vector(), true)[0]
        });
        let scale = self.constant(F32.vector(), 65536f32.to_bits().into());
        self.fma(F32.vector(), high, scale, low)
    }

    pub(super) fn convert_scalar(&mut self, a: Virtual, from: Lane, to: Lane, signed: bool) -> Virtual {
        let ty = to.scalar();
        match (from, to, signed) {
            (I64, I32, _) => a,
            (I32, I64, _) => self.compute(ty, Instruction::new(if signed { MOVSXD } else { MOV }, 16).rm(a)),
            (F32, F64, _) => self.apply(VCVTSS2SD, ty, a, a),
            (F64, F32, _) => self.apply(VCVTSD2SS, ty, a, a),
            (I32 | I64, _, true) => {
                let zero = self.constant(ty, 0);
                self.apply(if to == F32 { VCVTSI2SS } else { VCVTSI2SD }.sized(from), ty, zero, a)
            }
            (_, _, true) => {
                self.compute(ty, Instruction::general(if from == F32 { VCVTTSS2SI } else { VCVTTSD2SI }, to).rm(a))
            }
            (I32, _, false) => {
                let long = self.convert_scalar(a, I32, I64, false);
                self.convert_scalar(long, I64, to, true)
            }
            (_, I32, false) => self.convert_scalar(a, from, I64, true),
            (I64, _, false) => self.unsigned_to_float(a, to),
            (_, _, false) => self.float_to_unsigned(a, from),
        }
    }

    /// A number with its top bit set is halved, keeping its lowest bit for the rounding, and doubled as a float.
    fn unsigned_to_float(&mut self, a: Virtual, to: Lane) -> Virtual {
        let long = I64.scalar();
        let is_large = self.binary_with(Binary::ShrLogical, long, a, 63);
        let half = self.binary(Binary::ShrLogical, long, a, is_large);
        let lowest = self.binary(Binary::And, long, a, is_large);
        let reduced = self.binary(Binary::Or, long, half, lowest);
        let factor = self.binary_with(Binary::Add, long, is_large, 1);
        let [reduced, factor] = [reduced, factor].map(|integer| self.convert_scalar(integer, I64, to, true));
        self.binary(Binary::Mul, to.scalar(), reduced, factor)
    }

    /// From 2^63 up, the signed conversion gives just the top bit, and that of the excess gives the others.
    fn float_to_unsigned(&mut self, a: Virtual, from: Lane) -> Virtual {
        let long = I64.scalar();
        let limit = 1u64 << 63;
        let limit = if from == F32 { (limit as f32).to_bits().into() } else { (limit as f64).to_bits() };
        let excess = self.binary_with(Binary::Sub, from.scalar(), a, limit);
        let [direct, excess] = [a, excess].map(|float| self.convert_scalar(float, from, I64, true));
        let is_large = self.binary_with(Binary::ShrArithmetic, long, direct, 63);
        let others = self.binary(Binary::And, long, excess, is_large);
        self.binary(Binary::Or, long, direct, others)
    }
}
