//! Comparisons, which give flags or masks, and the selections that take them.

use super::*;

const BOOL: Type = Type { lane: Lane::Bool, vector: false };
const MASK: Type = Type { lane: Lane::Bool, vector: true };

/// The immediate of `vcmpps` and `vpcmpd`.
fn predicate(condition: Condition) -> i32 {
    match condition {
        Condition::Eq => 0,
        Condition::Lt | Condition::LtUnsigned => 1,
        Condition::Le | Condition::LeUnsigned => 2,
        Condition::Ne => 4,
    }
}

impl Selector<'_> {
    pub(super) fn compare(&mut self, value: Value, condition: Condition, a: Value, b: Value) -> Virtual {
        let ty = self.function.ty(a);
        if ty.vector {
            let masks = self.each_part([a, b], |this, [a, b]| this.compare_lanes(condition, ty, a, b));
            if part_count(ty) == 1 {
                return masks[0];
            }
            self.part_masks.insert(value, masks);
            if self.has_avx512() {
                return self.combine_masks(KUNPCKBW, masks[1], masks[0]);
            }
            return self.convert(masks, Lane::I64, Lane::I32.vector(), true)[0];
        }
        let flags = self.compare_scalars(condition, a, b);
        let holds = self.boolean(flags);
        // Unordered floats set the flags as equal ones do.
        let (ordering, op) = match condition {
            Condition::Eq if ty.lane.is_float() => (!Flags::UNORDERED, Binary::And),
            Condition::Ne if ty.lane.is_float() => (Flags::UNORDERED, Binary::Or),
            _ => return holds,
        };
        let ordering = self.boolean(ordering);
        self.binary(op, BOOL, holds, ordering)
    }

    pub(super) fn boolean(&mut self, flags: Flags) -> Virtual {
        // `set` writes one byte, so it starts from a zero.
        let zero = self.constant(BOOL, 0);
        self.compute_in(Field::Rm, BOOL, Instruction::new(SETO.when(flags), 16).rm(zero))
    }

    /// Sets the flags from a scalar `Bool`.
    pub(super) fn flags(&mut self, value: Value) -> Flags {
        let (value, is_inverted) = match *self.function.op(value) {
            Op::Unary(Unary::Not, inner) => (inner, true),
            _ => (value, false),
        };
        let flags = match *self.function.op(value) {
            Op::Compare(condition, a, b)
                if !(self.function.ty(a).lane.is_float() && matches!(condition, Condition::Eq | Condition::Ne)) =>
            {
                self.compare_scalars(condition, a, b)
            }
            _ => {
                let value = self.single(value);
                self.is_set(value)
            }
        };
        if is_inverted { !flags } else { flags }
    }

    /// Sets the flags from whether 32 bits are not all zero.
    pub(super) fn is_set(&mut self, value: Virtual) -> Flags {
        self.effect(Instruction::general(CMP_IMMEDIATE, Lane::I32).rm(value));
        !Flags::EQUAL
    }

    fn compare_scalars(&mut self, condition: Condition, a: Value, b: Value) -> Flags {
        let lane = self.function.ty(a).lane;
        let a = self.single(a);
        let b = self.single(b);
        if lane.is_float() {
            self.compare_floats(condition, lane, a, b)
        } else {
            self.compare_general(condition, lane, a, b)
        }
    }

    /// `Eq` and `Ne` take no account of NaN.
    pub(super) fn compare_floats(&mut self, condition: Condition, lane: Lane, a: Virtual, b: Virtual) -> Flags {
        self.effect(Instruction::new(if lane == Lane::F32 { VUCOMISS } else { VUCOMISD }, 16).reg(b).rm(a));
        match condition {
            Condition::Eq => Flags::EQUAL,
            Condition::Ne => !Flags::EQUAL,
            Condition::Lt | Condition::LtUnsigned => Flags::ABOVE,
            Condition::Le | Condition::LeUnsigned => !Flags::BELOW,
        }
    }

    pub(super) fn compare_general(&mut self, condition: Condition, lane: Lane, a: Virtual, b: Virtual) -> Flags {
        let (mut signed, mut unsigned) = ([Flags::LESS, Flags::GREATER], [Flags::BELOW, Flags::ABOVE]);
        let against = |register, known| Instruction::general(CMP_IMMEDIATE, lane).rm(register).immediate(known);
        self.effect(match (self.immediate(lane, a), self.immediate(lane, b)) {
            (_, Some(known)) => against(a, known),
            (Some(known), None) => {
                signed.reverse();
                unsigned.reverse();
                against(b, known)
            }
            (None, None) => Instruction::general(CMP, lane).reg(a).rm(b),
        });
        match condition {
            Condition::Eq => Flags::EQUAL,
            Condition::Ne => !Flags::EQUAL,
            Condition::Lt => signed[0],
            Condition::Le => !signed[1],
            Condition::LtUnsigned => unsigned[0],
            Condition::LeUnsigned => !unsigned[1],
        }
    }

    /// A mask for one part of `ty`, which may be a scalar float.
    fn compare_lanes(&mut self, condition: Condition, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        let is_unsigned = matches!(condition, Condition::LtUnsigned | Condition::LeUnsigned);
        if ty.lane.is_float() {
            return self.mask_by(VCMPPS.float(ty), predicate(condition), ty, a, b);
        }
        if self.has_avx512() {
            let opcode = if is_unsigned { VPCMPUD } else { VPCMPD };
            return self.mask_by(opcode.sized(ty.lane), predicate(condition), ty, a, b);
        }
        // AVX2 has only "equal" and the signed "greater".
        let [equal, greater] = if ty.lane.is_64_bit() { [VPCMPEQQ, VPCMPGTQ] } else { [VPCMPEQD, VPCMPGTD] };
        let [a, b] =
            [a, b].map(|x| if is_unsigned { self.binary_with(Binary::Xor, ty, x, sign_bit(ty.lane)) } else { x });
        let opposite = match condition {
            Condition::Eq => return self.apply(equal, ty, a, b),
            Condition::Lt | Condition::LtUnsigned => return self.apply(greater, ty, b, a),
            Condition::Ne => self.apply(equal, ty, a, b),
            Condition::Le | Condition::LeUnsigned => self.apply(greater, ty, a, b),
        };
        self.unary(Unary::Not, MASK, opposite)
    }

    pub(super) fn unordered(&mut self, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        self.mask_by(VCMPPS.float(ty), 3, ty, a, b)
    }

    fn mask_by(&mut self, mut opcode: Opcode, predicate: i32, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        // Only the EVEX form writes a mask register.
        if self.has_avx512() {
            opcode.scheme = Scheme::Evex;
        }
        self.compute(MASK, self.on(ty, opcode).vvvv(a).rm(b).immediate(predicate))
    }

    /// A mask for each part of `ty`, from a vector or a scalar `Bool`.
    pub(super) fn masks(&mut self, condition: Value, ty: Type) -> Parts {
        if let Op::Compare(relation, a, b) = *self.function.op(condition)
            && !ty.vector
            && self.function.ty(a) == ty
        {
            return self.each_part([a, b], |this, [a, b]| this.compare_lanes(relation, ty, a, b));
        }
        let mask = self.single(condition);
        if !self.function.ty(condition).vector {
            return [self.splat(Lane::Bool, mask); 2];
        }
        match self.part_masks.get(&condition) {
            _ if part_count(ty) == 1 => [mask; 2],
            Some(&masks) => masks,
            None if self.has_avx512() => {
                [mask, self.compute(MASK, Instruction::new(KSHIFTRW, 16).rm(mask).immediate(8))]
            }
            None => self.convert([mask; 2], Lane::I32, Lane::I64.vector(), true),
        }
    }

    pub(super) fn select(&mut self, condition: Value, on_true: Value, on_false: Value) -> Parts {
        let ty = self.function.ty(on_true);
        let on_true = self.get(on_true);
        let on_false = self.get(on_false);
        if is_general(ty) {
            let flags = self.flags(condition);
            return [self.move_if(flags, ty.lane, on_true[0], on_false[0]); 2];
        }
        let masks = self.masks(condition, ty);
        self.make_parts(ty, |this, part| this.blend(ty, masks[part], on_true[part], on_false[part]))
    }

    pub(super) fn move_if(&mut self, flags: Flags, lane: Lane, on_true: Virtual, on_false: Virtual) -> Virtual {
        self.compute(lane.scalar(), Instruction::general(CMOVO.when(flags), lane).reg(on_false).rm(on_true))
    }

    pub(super) fn blend(&mut self, ty: Type, mask: Virtual, on_true: Virtual, on_false: Virtual) -> Virtual {
        let opcode = match (self.has_avx512(), ty.lane) {
            (true, Lane::Bool) => {
                let chosen = self.combine_masks(KANDW, mask, on_true);
                let others = self.combine_masks(KANDNW, mask, on_false);
                return self.combine_masks(KORW, chosen, others);
            }
            (true, lane) => VBLENDMPS.sized(lane),
            (false, _) if self.known(on_false) == Some(0) => return self.apply(VPAND, ty, mask, on_true),
            (false, Lane::I64 | Lane::F64) => VBLENDVPD,
            (false, _) => VBLENDVPS,
        };
        self.compute(ty, self.on(ty, opcode).vvvv(on_false).rm(on_true).mask(mask))
    }

    /// The minimum or maximum of integers, where no instruction gives it.
    pub(super) fn pick(&mut self, op: Binary, ty: Type, a: Virtual, b: Virtual) -> Virtual {
        let less = if matches!(op, Binary::Min | Binary::Max) { Condition::Lt } else { Condition::LtUnsigned };
        let is_min = matches!(op, Binary::Min | Binary::MinUnsigned);
        if ty.vector {
            let mask = self.compare_lanes(less, ty, a, b);
            return if is_min { self.blend(ty, mask, a, b) } else { self.blend(ty, mask, b, a) };
        }
        let flags = self.compare_general(less, ty.lane, a, b);
        self.move_if(if is_min { !flags } else { flags }, ty.lane, b, a)
    }
}
