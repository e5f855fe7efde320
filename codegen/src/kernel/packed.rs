//! Dot products of the integers within a lane, from whatever instructions the target has.

use super::*;

impl Builder {
    /// See [`Packing`]. All three are vectors.
    pub fn dot_add(&self, packing: Packing, a: Value, b: Value, sum: Value) -> Value {
        let is_x86 = self.target.level().is_x86();
        let packed = |op, a, b| self.intern(Op::Packed(op, self.splat(a), self.splat(b)), self.ty(sum));
        let word = |bits| self.integer(sum, bits);
        match packing {
            _ if self.target.has_dot_add(packing) => self.intern(Op::DotAdd(packing, sum, a, b), self.ty(sum)),
            Packing::Halves => self.add(sum, packed(Packed::DotHalves, a, b)),
            Packing::Pairs => {
                let pairs = if is_x86 { packed(Packed::DotPairs, a, b) } else { self.saturated_pairs(a, b) };
                if self.as_constant(sum) == Some(0) { pairs } else { packed(Packed::AddHalves, sum, pairs) }
            }
            _ if !is_x86 => self.intern(Op::DotAdd(packing, sum, a, b), self.ty(sum)),
            // The even bytes, and then the odd ones, are widened to halves: a product by one and zero does that.
            Packing::Bytes | Packing::SignedBytes => [0x0001_0001, 0x0100_0100].into_iter().fold(sum, |sum, ones| {
                let signed = |bytes| packed(Packed::DotPairs, word(ones), bytes);
                let first = match packing {
                    Packing::SignedBytes => signed(a),
                    _ if ones & 1 == 1 => self.and(a, word(0x00ff_00ff)),
                    _ => packed(Packed::DotPairs, a, word(ones)),
                };
                self.add(sum, packed(Packed::DotHalves, first, signed(b)))
            }),
        }
    }

    /// [`Packed::DotPairs`] without its instruction. The compiler itself never asks for that.
    fn saturated_pairs(&self, a: Value, b: Value) -> Value {
        let word = |bits| self.integer(a, bits);
        let half = |mask| {
            let products = self.dot_add(Packing::Bytes, self.and(a, word(mask)), b, self.splat(word(0)));
            self.and(self.max(self.min(products, word(0x7fff)), word(-0x8000)), word(0xffff))
        };
        self.or(half(0xffff), self.shl(half(0xffff_0000), word(16)))
    }
}
