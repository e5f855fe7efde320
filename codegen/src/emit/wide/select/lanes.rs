//! Ops that move values between lanes. A *chunk* is 16 bytes, within which x86 shuffles most cheaply.

use super::*;

const DWORDS: Type = Type { lane: Lane::I32, vector: true };

/// Four two-bit choices as an immediate.
fn choices(choice: impl Fn(usize) -> usize) -> i32 {
    (0..4).map(|at| (choice(at) as i32 & 3) << (2 * at)).sum()
}

impl Selector<'_> {
    pub(super) fn lanes_per_part(&self, lane: Lane) -> usize {
        self.function.lanes / part_count(lane.vector())
    }

    pub(super) fn splat(&mut self, lane: Lane, scalar: Virtual) -> Virtual {
        let ty = lane.vector();
        let scalar = if lane == Lane::Bool { self.unary(Unary::Neg, Lane::I32.scalar(), scalar) } else { scalar };
        if lane == Lane::Bool && self.has_avx512() {
            return self.compute(ty, Instruction::new(KMOVW_IN, 16).rm(scalar));
        }
        let (float, opcode) = if lane.is_64_bit() { (Lane::F64, VPBROADCASTQ) } else { (Lane::F32, VPBROADCASTD) };
        let scalar = if lane.is_float() { scalar } else { self.bitcast(scalar, float.scalar()) };
        self.compute(ty, self.on(ty, opcode).rm(scalar))
    }

    /// The mask, for one part of `lane`s, that has the lanes in the bit set.
    pub(super) fn mask_of(&mut self, lane: Lane, set: u64) -> Virtual {
        if self.has_avx512() {
            return self.intern(Lane::Bool.vector(), Constant::Bits(set));
        }
        self.dwords(|dword| (set as u32 >> (dword / part_count(lane.vector())) & 1).wrapping_neg())
    }

    /// One bit for each lane of a vector `Bool`.
    fn mask_bits(&mut self, mask: Virtual) -> Virtual {
        let instruction = if self.has_avx512() { Instruction::new(KMOVW_OUT, 16) } else { self.on(DWORDS, VMOVMSKPS) };
        self.compute(Lane::I32.scalar(), instruction.rm(mask))
    }

    /// Two registers whose low halves are the halves of `vector`.
    pub(super) fn halves(&mut self, vector: Virtual) -> Parts {
        let opcode = if self.has_avx512() { VEXTRACTF64X4 } else { VEXTRACTF128 };
        [vector, self.compute_in(Field::Rm, DWORDS, self.on(DWORDS, opcode).reg(vector).immediate(1))]
    }

    /// A register that starts with a chunk of `vector`.
    pub(super) fn chunk(&mut self, vector: Virtual, index: usize) -> Virtual {
        if index == 0 {
            return vector;
        }
        self.compute_in(
            Field::Rm,
            Lane::F32.scalar(),
            self.on(DWORDS, VEXTRACTF128).reg(vector).immediate(index as i32),
        )
    }

    pub(super) fn extract(&mut self, lane: Lane, vector: Parts, index: usize) -> Virtual {
        let ty = lane.scalar();
        if lane == Lane::Bool {
            let bits = self.mask_bits(vector[0]);
            let shifted = self.binary_with(Binary::ShrLogical, Lane::I32.scalar(), bits, index as u64);
            return self.binary_with(Binary::And, ty, shifted, 1);
        }
        let per_part = self.lanes_per_part(lane);
        let dwords = part_count(lane.vector());
        let dword = index % per_part * dwords;
        let chunk = self.chunk(vector[index / per_part], dword / 4);
        match dword % 4 {
            0 if lane.is_float() => chunk,
            0 => self.bitcast(chunk, ty),
            dword if lane.is_float() => {
                self.compute(ty, self.on(ty, VPSHUFD).rm(chunk).immediate(choices(|at| dword + at)))
            }
            dword => {
                let instruction = Instruction::general(VPEXTRD, lane).reg(chunk).immediate((dword / dwords) as i32);
                self.compute_in(Field::Rm, ty, instruction)
            }
        }
    }

    pub(super) fn insert(&mut self, lane: Lane, mut vector: Parts, scalar: Virtual, index: usize) -> Parts {
        let ty = lane.vector();
        let per_part = self.lanes_per_part(lane);
        let splat = self.splat(lane, scalar);
        let part = index / per_part;
        let index = index % per_part;
        let dwords = part_count(ty);
        vector[part] = if self.has_avx512() {
            let mask = self.mask_of(lane, 1 << index);
            self.blend(ty, mask, splat, vector[part])
        } else {
            let set = ((1 << dwords) - 1) << (index * dwords);
            self.compute(ty, self.on(ty, VPBLENDD).vvvv(vector[part]).rm(splat).immediate(set))
        };
        [vector[0], vector[dwords - 1]]
    }

    /// A vector whose first `count` lanes come from `scalar`, and whose others are zero.
    pub(super) fn assemble(
        &mut self,
        lane: Lane,
        count: usize,
        mut scalar: impl FnMut(&mut Self, usize) -> Virtual,
    ) -> Parts {
        let zeros = [self.constant(lane.vector(), 0); 2];
        (0..count).fold(zeros, |vector, index| {
            let scalar = scalar(self, index);
            self.insert(lane, vector, scalar, index)
        })
    }

    /// Dword `i` of the result is dword `source(i)` of `a` and `b` laid end to end.
    pub(super) fn shuffle(&mut self, a: Virtual, b: Virtual, source: impl Fn(usize) -> usize) -> Virtual {
        let lanes = self.function.lanes;
        let from_b: u32 = (0..lanes).map(|lane| u32::from(source(lane) >= lanes) << lane).sum();
        let (a, b) = match from_b.count_ones() as usize {
            0 => (a, a),
            count if count == lanes => (b, b),
            _ => (a, b),
        };
        if let Some(instruction) = self.shuffle_by_immediate(a, b, &source) {
            return self.compute(DWORDS, instruction);
        }
        let indices = self.dwords(|lane| source(lane) as u32);
        if a == b {
            return self.apply(VPERMPS, DWORDS, indices, a);
        }
        if self.has_avx512() {
            return self.compute(DWORDS, self.on(DWORDS, VPERMT2PS).reg(a).vvvv(indices).rm(b));
        }
        let [a, b] = [(a, 0), (b, 1)].map(|(vector, side)| {
            let stays = (0..lanes).all(|lane| source(lane) / lanes != side || source(lane) % lanes == lane);
            if stays { vector } else { self.apply(VPERMPS, DWORDS, indices, vector) }
        });
        self.compute(DWORDS, self.on(DWORDS, VPBLENDD).vvvv(a).rm(b).immediate(from_b as i32))
    }

    /// The shuffles that need no vector of indices.
    fn shuffle_by_immediate(
        &self,
        a: Virtual,
        b: Virtual,
        source: impl Fn(usize) -> usize,
    ) -> Option<Instruction<Virtual>> {
        let lanes = self.function.lanes;
        let period = if a == b { lanes } else { 2 * lanes };
        let is = |expected: &dyn Fn(usize) -> usize| {
            (0..lanes).all(|lane| (expected(lane) ^ source(lane)) & (period - 1) == 0)
        };
        let interleaves = |from: usize| is(&|lane| lane % 2 * lanes + lane / 4 * 4 + from + lane % 4 / 2);
        let chunk = |at: usize| source(4 * at) / 4;
        let (opcode, immediate) = if is(&|lane| lane % 4 / 2 * lanes + lane / 4 * 4 + source(lane % 4) % 4) {
            (VSHUFPS, choices(&source))
        } else if interleaves(0) {
            (VUNPCKLPS, 0)
        } else if interleaves(2) {
            (VUNPCKHPS, 0)
        } else if self.has_avx512() && is(&|lane| lane / 8 * lanes + chunk(lane / 4) % 4 * 4 + lane % 4) {
            (VSHUFF32X4, choices(chunk))
        } else if !self.has_avx512() && is(&|lane| chunk(lane / 4) * 4 + lane % 4) {
            (VPERM2F128, (chunk(0) | chunk(1) << 4) as i32)
        } else {
            return None;
        };
        Some(self.on(DWORDS, opcode).vvvv(a).rm(b).immediate(immediate))
    }

    pub(super) fn horizontal(&mut self, op: Binary, lane: Lane, vector: Parts) -> Virtual {
        if lane == Lane::Bool {
            return self.horizontal_mask(op, vector[0]);
        }
        let ty = lane.vector();
        let mut total = if lane.is_64_bit() { self.binary(op, ty, vector[0], vector[1]) } else { vector[0] };
        let mut distance = self.function.lanes / 2;
        while distance >= part_count(ty) {
            let swapped = self.shuffle(total, total, |dword| dword ^ distance);
            total = self.binary(op, ty, total, swapped);
            distance /= 2;
        }
        self.extract(lane, [total; 2], 0)
    }

    fn horizontal_mask(&mut self, op: Binary, mask: Virtual) -> Virtual {
        let dword = Lane::I32.scalar();
        let bits = self.mask_bits(mask);
        let flags = match op {
            Binary::Or => self.is_set(bits),
            Binary::And => {
                let all = self.constant(dword, (1 << self.function.lanes) - 1);
                self.compare_general(Condition::Eq, Lane::I32, bits, all)
            }
            _ => {
                let count = self.unary(Unary::Popcount, dword, bits);
                return self.binary_with(Binary::And, dword, count, 1);
            }
        };
        self.boolean(flags)
    }
}
