//! Arithmetic in vector and mask registers, which includes that on scalar floats.

use super::*;

impl Selector<'_> {
    pub(super) fn vector_unary(&mut self, op: Unary, ty: Type, a: Virtual) -> Virtual {
        let rounds = if ty.vector { [VROUNDPS, VROUNDPD] } else { [VROUNDSS, VROUNDSD] };
        // The 8 keeps the "inexact" exception quiet.
        let round = |mode: i32| self.on(ty, rounds[usize::from(ty.lane.is_64_bit())]).immediate(8 | mode);
        let instruction = match op {
            Unary::Neg if ty.lane.is_float() => return self.binary_with(Binary::Xor, ty, a, sign_bit(ty.lane)),
            Unary::Neg => {
                let zero = self.constant(ty, 0);
                return self.binary(Binary::Sub, ty, zero, a);
            }
            Unary::Abs => return self.binary_with(Binary::And, ty, a, sign_bit(ty.lane) - 1),
            Unary::Not if ty.lane != Lane::Bool => return self.binary_with(Binary::Xor, ty, a, u64::MAX),
            Unary::Not if self.has_avx512() => Instruction::new(KNOTW, 16),
            Unary::Not => return self.binary_with(Binary::Xor, ty, a, 1),
            Unary::Sqrt => self.on(ty, VSQRTPS.float(ty)),
            Unary::RoundEven => round(0),
            Unary::Floor => round(1),
            Unary::Ceil => round(2),
            Unary::Truncate => round(3),
            Unary::Popcount | Unary::LeadingZeros => unreachable!("{op:?} takes scalar integers"),
        };
        // Scalar forms copy their other lanes from somewhere: from `a`, that adds no dependency.
        self.compute(ty, if ty.vector { instruction } else { instruction.vvvv(a) }.rm(a))
    }

    pub(super) fn float_binary(&mut self, op: Binary, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        let opcode = match op {
            Binary::Add => VADDPS.float(ty),
            Binary::Sub => VSUBPS.float(ty),
            Binary::Mul => VMULPS.float(ty),
            Binary::Div => VDIVPS.float(ty),
            Binary::PickLess => VMINPS.float(ty),
            Binary::PickGreater => VMAXPS.float(ty),
            Binary::And => VANDPS.float(ty.lane.vector()),
            Binary::Or => VORPS.float(ty.lane.vector()),
            Binary::Xor => VXORPS.float(ty.lane.vector()),
            Binary::Min | Binary::Max => return self.extremum(op == Binary::Max, ty, a, b),
            _ => unreachable!("{op:?} takes integers"),
        };
        self.apply(opcode, ty, a, b)
    }

    /// IEEE 754's `minimum` or `maximum`. x86's instructions give their second operand for a NaN and for two zeros.
    fn extremum(&mut self, is_max: bool, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        let pick = if is_max { Binary::PickGreater } else { Binary::PickLess };
        let infinity = if ty.lane == Lane::F32 { f32::INFINITY.to_bits().into() } else { f64::INFINITY.to_bits() };
        let sign = sign_bit(ty.lane);
        match self.known(b) {
            // Adding +0 turns -0 into +0.
            Some(0) if is_max => {
                let picked = self.binary(pick, ty, b, a);
                return self.binary(Binary::Add, ty, picked, b);
            }
            Some(bits) if bits & !sign <= infinity && (is_max || bits != sign) => return self.binary(pick, ty, b, a),
            _ => {}
        }
        let ordered = if is_max && self.has_avx512() {
            const MAXIMUM_WITH_ITS_SIGN: i32 = 0b0101;
            self.compute(ty, self.on(ty, VRANGEPS.float(ty)).vvvv(a).rm(b).immediate(MAXIMUM_WITH_ITS_SIGN))
        } else {
            let (one_way, other_way) = (self.binary(pick, ty, a, b), self.binary(pick, ty, b, a));
            self.binary(if is_max { Binary::And } else { Binary::Or }, ty, one_way, other_way)
        };
        // A NaN with more bits set is a NaN still, so the minimum is done.
        if !is_max {
            return ordered;
        }
        let unordered = self.unordered(ty, a, b);
        if !self.has_avx512() {
            return self.binary(Binary::Or, ty, ordered, unordered);
        }
        let nan = self.constant(ty, infinity | infinity >> 1);
        self.blend(ty, unordered, nan, ordered)
    }

    pub(super) fn fma(&mut self, ty: Type, a: Virtual, b: Virtual, c: Virtual) -> Virtual {
        self.compute(ty, self.on(ty, VFMADD231PS.float(ty)).reg(c).vvvv(a).rm(b))
    }

    pub(super) fn mask_binary(&mut self, op: Binary, a: Virtual, b: Virtual) -> Virtual {
        let opcode = match op {
            Binary::And => KANDW,
            Binary::Or => KORW,
            Binary::Xor => KXORW,
            _ => unreachable!("{op:?} takes numbers"),
        };
        self.combine_masks(opcode, a, b)
    }

    pub(super) fn combine_masks(&mut self, opcode: Opcode, a: Virtual, b: Virtual) -> Virtual {
        self.compute(Lane::Bool.vector(), Instruction::new(opcode, 32).vvvv(a).rm(b))
    }

    pub(super) fn integer_binary(&mut self, op: Binary, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        let lane = ty.lane;
        let is_long = ty.lane.is_64_bit();
        let either = |opcodes: [Opcode; 2]| opcodes[usize::from(is_long)];
        if is_long && !self.has_avx512() {
            match op {
                Binary::Mul => return self.multiply_by_halves(a, b),
                Binary::Min | Binary::Max | Binary::MinUnsigned | Binary::MaxUnsigned => {
                    return self.pick(op, ty, a, b);
                }
                Binary::ShrArithmetic => return self.shift_with_sign(a, b),
                _ => {}
            }
        }
        let opcode = match (op, self.known(b)) {
            (Binary::Shl, Some(count)) => return self.shift(either([VPSLLD, VPSLLQ]), a, count),
            (Binary::ShrLogical, Some(count)) => return self.shift(either([VPSRLD, VPSRLQ]), a, count),
            (Binary::ShrArithmetic, Some(count)) => return self.shift(either([VPSRAD, VPSRAQ]), a, count),
            (Binary::Shl, None) => VPSLLVD.sized(lane),
            (Binary::ShrLogical, None) => VPSRLVD.sized(lane),
            (Binary::ShrArithmetic, None) => VPSRAVD.sized(lane),
            (Binary::Add, _) => either([VPADDD, VPADDQ]),
            (Binary::Sub, _) => either([VPSUBD, VPSUBQ]),
            (Binary::Mul, _) => VPMULLD.sized(lane),
            (Binary::Min, _) => VPMINSD.sized(lane),
            (Binary::Max, _) => VPMAXSD.sized(lane),
            (Binary::MinUnsigned, _) => VPMINUD.sized(lane),
            (Binary::MaxUnsigned, _) => VPMAXUD.sized(lane),
            (Binary::And, _) => VPAND.sized(lane),
            (Binary::Or, _) => VPOR.sized(lane),
            (Binary::Xor, _) => VPXOR.sized(lane),
            _ => unreachable!("{op:?} takes no vectors of integers"),
        };
        self.apply(opcode, ty, a, b)
    }

    fn shift(&mut self, opcode: Opcode, a: Virtual, count: u64) -> Virtual {
        let ty = Lane::I32.vector();
        self.compute_in(Field::Vvvv, ty, self.on(ty, opcode).rm(a).immediate(count as i32))
    }

    /// `x << n | x >> (width - n)` is one instruction on AVX-512.
    pub(super) fn rotation(&mut self, op: Binary, a: Value, b: Value) -> Option<Parts> {
        let function = self.function;
        let ty = self.function.ty(a);
        if op != Binary::Or || !ty.vector || !self.has_avx512() {
            return None;
        }
        let (x, left, right) =
            [(a, b), (b, a)].into_iter().find_map(|(a, b)| match (*function.op(a), *function.op(b)) {
                (Op::Binary(Binary::Shl, x, left), Op::Binary(Binary::ShrLogical, y, right)) if x == y => {
                    Some((x, function.constant(left)?, function.constant(right)?))
                }
                _ => None,
            })?;
        let is_rotation = left.checked_add(right) == Some(8 * u64::from(lane_bytes(ty.lane)));
        is_rotation.then(|| self.each_part([x], |this, [x]| this.shift(VPROLD.sized(ty.lane), x, left)))
    }

    /// AVX2 multiplies only the low dwords of 64-bit lanes.
    fn multiply_by_halves(&mut self, a: Virtual, b: Virtual) -> Virtual {
        let ty = Lane::I64.vector();
        let [first, second] = [(a, b), (b, a)].map(|(a, b)| {
            let high = self.shift(VPSRLQ, a, 32);
            self.apply(VPMULUDQ, ty, high, b)
        });
        let cross = self.apply(VPADDQ, ty, first, second);
        let high = self.shift(VPSLLQ, cross, 32);
        let low = self.apply(VPMULUDQ, ty, a, b);
        self.apply(VPADDQ, ty, high, low)
    }

    /// AVX2 shifts only zeros into 64-bit lanes, so negative ones are complemented before and after.
    fn shift_with_sign(&mut self, a: Virtual, count: Virtual) -> Virtual {
        let ty = Lane::I64.vector();
        let zero = self.constant(ty, 0);
        let sign = self.apply(VPCMPGTQ, ty, zero, a);
        let magnitude = self.binary(Binary::Xor, ty, a, sign);
        let shifted = self.binary(Binary::ShrLogical, ty, magnitude, count);
        self.binary(Binary::Xor, ty, shifted, sign)
    }
}
