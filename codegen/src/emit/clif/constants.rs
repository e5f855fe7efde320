//! Constants, and where they are made.
//!
//! On x86-64 a vector constant is an operand in memory, so each use has its own and none holds a register. On AArch64 it
//! takes three instructions to build. There an innermost loop's are made before it, and others once in their block.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};

use super::*;

impl Translator<'_> {
    pub(super) fn constant(&mut self, ty: Type, bits: u64) -> Parts {
        let (part, count) = part_type(ty);
        let bits = if ty == Lane::Bool.vector() { bits.wrapping_neg() } else { bits };
        smallvec![self.filled(part, bits); count]
    }

    /// The low bits of `bits` in every lane of `ty`.
    pub(super) fn filled(&mut self, ty: ir::Type, bits: u64) -> ir::Value {
        let bits = bits & (u64::MAX >> (64 - ty.lane_bits()));
        if ty.is_int() {
            return self.ins().iconst(ty, bits as i64);
        }
        self.literal(ty, (0..ty.lane_count()).map(|lane| u128::from(bits) << (lane * ty.lane_bits())).sum())
    }

    /// A float or a vector with these bits.
    pub(super) fn literal(&mut self, ty: ir::Type, bits: u128) -> ir::Value {
        if self.is_x86 || bits == 0 {
            return build(&mut self.cursor, ty, bits);
        }
        let position = self.cursor.position();
        self.preheader.inspect(|&branch| self.cursor.goto_inst(branch));
        let block = self.cursor.current_block().expect("a block is open");
        let value = *self.constants.entry((block, ty, bits)).or_insert_with(|| build(&mut self.cursor, ty, bits));
        self.cursor.set_position(position);
        value
    }
}

fn build(cursor: &mut FuncCursor, ty: ir::Type, bits: u128) -> ir::Value {
    match ty {
        types::F32 => cursor.ins().f32const(Ieee32::with_bits(bits as u32)),
        types::F64 => cursor.ins().f64const(Ieee64::with_bits(bits as u64)),
        _ => {
            let constant = cursor.func.dfg.constants.insert(bits.to_le_bytes().as_slice().into());
            cursor.ins().vconst(ty, constant)
        }
    }
}
