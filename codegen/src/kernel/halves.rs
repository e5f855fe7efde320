//! Between `F32` and the bits of 16-bit floats. Where there is no instruction, integer arithmetic gives the same bits.

use super::*;

const QUIET: i64 = 1 << 22;
const INFINITY: i64 = 0xff << 23;
/// What the exponent fields of f32 and f16 differ by.
const REBIAS: i64 = (127 - 15) << 23;

impl Builder {
    fn converts_f16(&self, x: Value) -> bool {
        self.ty(x).vector && self.lanes > Target::NARROW_LANES
    }

    pub fn widen_bf16(&self, x: Value) -> Value {
        self.bitcast(self.shl(x, self.integer(x, 16)), Lane::F32)
    }

    pub fn narrow_to_bf16(&self, x: Value) -> Value {
        let bits = self.bitcast(x, Lane::I32);
        let quiet = self.or(bits, self.integer(bits, QUIET));
        let rounded = self.select(self.compare(Condition::Ne, x, x), quiet, self.rounded_at(bits, 16));
        self.shr_logical(rounded, self.integer(bits, 16))
    }

    /// Adds what rounds to the nearest even, once so many low bits are dropped.
    fn rounded_at(&self, bits: Value, dropped: i64) -> Value {
        let word = |value| self.integer(bits, value);
        let is_odd = self.and(self.shr_logical(bits, word(dropped)), word(1));
        self.add(self.add(bits, word((1 << (dropped - 1)) - 1)), is_odd)
    }

    pub fn widen_f16(&self, x: Value) -> Value {
        if self.converts_f16(x) {
            let is_adjacent = |access: &Access| access.index.is_none_or(|(index, _)| !self.ty(index).vector);
            return match self.op(x) {
                Op::Load(access)
                    if access.memory == Memory::U16
                        && access.active == Active::All
                        && is_adjacent(&access)
                        && self.is_current(x) =>
                {
                    self.load(Lane::F32.vector(), Access { memory: Memory::F16, ..access })
                }
                _ => self.intern(Op::WidenF16(x), Lane::F32.vector()),
            };
        }
        let word = |value| self.integer(x, value);
        let magnitude = self.and(x, word(0x7fff));
        let is_below = |limit| self.compare(Condition::Lt, magnitude, word(limit));
        let rebiased = self.add(self.shl(magnitude, word(13)), word(REBIAS));
        let small = self.convert(magnitude, Lane::F32, true);
        let subnormal = self.bitcast(self.mul(small, self.float(small, 1.0 / f64::from(1 << 24))), Lane::I32);
        let special = self.or(rebiased, self.select(is_below(0x7c01), word(INFINITY), word(INFINITY | QUIET)));
        let unsigned = self.select(is_below(0x400), subnormal, self.select(is_below(0x7c00), rebiased, special));
        self.bitcast(self.or(unsigned, self.shl(self.sub(x, magnitude), word(16))), Lane::F32)
    }

    pub fn narrow_to_f16(&self, x: Value) -> Value {
        if self.converts_f16(x) {
            return self.intern(Op::NarrowF16(x), Lane::I32.vector());
        }
        let size = self.unary(Unary::Abs, x);
        let [bits, magnitude] = [x, size].map(|float| self.bitcast(float, Lane::I32));
        let word = |value| self.integer(bits, value);
        // The last place of a sum in [0.5, 1) is worth the least subnormal.
        let subnormal = self.sub(self.bitcast(self.add(size, self.float(x, 0.5)), Lane::I32), word(126 << 23));
        let normal = self.shr_logical(self.rounded_at(self.sub(magnitude, word(REBIAS)), 13), word(13));
        let nan = self.or(self.and(self.shr_logical(magnitude, word(13)), word(0x3ff)), word(0x7e00));
        let is_subnormal = self.compare(Condition::Lt, magnitude, word(REBIAS + (1 << 23)));
        let finite = self.select(is_subnormal, subnormal, self.min(normal, word(0x7c00)));
        let unsigned = self.select(self.compare(Condition::Ne, x, x), nan, finite);
        self.or(unsigned, self.shr_logical(self.xor(bits, magnitude), word(16)))
    }
}
