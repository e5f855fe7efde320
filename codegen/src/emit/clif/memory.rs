//! Loads, stores and the frame. Gathers and partial vectors go lane by lane, and leave other lanes' memory alone.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{BlockArg, StackSlotData, StackSlotKind};

use super::*;
use crate::kernel::{Access, Active, Memory};

const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

impl Translator<'_> {
    /// A cursor at the top of the function, for what any block may need.
    fn prologue(&mut self) -> FuncCursor<'_> {
        let entry = self.cursor.func.layout.entry_block().expect("translation has begun");
        FuncCursor::new(self.cursor.func).at_first_insertion_point(entry)
    }

    /// The stack is aligned to 16 bytes, so the frame starts at the first multiple of 64 in a larger slot.
    pub(super) fn frame(&mut self) -> ir::Value {
        let frame = self.frame.unwrap_or_else(|| {
            let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, self.function.frame_bytes() + 64, 4);
            let mut prologue = self.prologue();
            let slot = prologue.func.create_sized_stack_slot(slot);
            let inside = prologue.ins().stack_addr(types::I64, slot, 63);
            prologue.ins().band_imm_s(inside, -64)
        });
        *self.frame.insert(frame)
    }

    fn address_of_zeros(&mut self) -> ir::Value {
        let slot = self.zeros.unwrap_or_else(|| {
            let mut prologue = self.prologue();
            let slot = prologue.func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3));
            let zero = prologue.ins().iconst(types::I64, 0);
            prologue.ins().stack_store(types::I64, zero, slot, 0);
            slot
        });
        self.zeros = Some(slot);
        self.ins().stack_addr(types::I64, slot, 0)
    }

    fn is_scattered(&self, access: &Access) -> bool {
        access.index.is_some_and(|(index, _)| self.function.ty(index).vector)
    }

    fn scaled_sum(&mut self, base: Value, index: ir::Value, scale: u8) -> ir::Value {
        let base = self.single(base);
        let scaled = if scale == 1 { index } else { self.ins().ishl_imm_u(index, i64::from(scale.ilog2())) };
        self.ins().iadd(base, scaled)
    }

    /// The address of one lane, where each takes `bytes`, as a register and a displacement.
    pub(super) fn address(&mut self, access: &Access, lane: usize, bytes: usize) -> (ir::Value, i32) {
        let register = match access.index {
            None => self.single(access.base),
            Some((index, scale)) if self.is_scattered(access) => {
                let indices = self.get(index);
                let index = self.extract(&indices, lane);
                let index = self.ins().sextend(types::I64, index);
                return (self.scaled_sum(access.base, index, scale), access.offset);
            }
            Some((index, scale)) => {
                let key = (self.cursor.current_block().expect("a block is open"), access.base, index, scale);
                self.addresses.get(&key).copied().unwrap_or_else(|| {
                    let index = self.single(index);
                    let sum = self.scaled_sum(access.base, index, scale);
                    self.addresses.insert(key, sum);
                    sum
                })
            }
        };
        match access.offset.checked_add((lane * bytes) as i32) {
            Some(offset) => (register, offset),
            None => (self.ins().iadd_imm_u(register, (lane * bytes) as i64), access.offset),
        }
    }

    pub(super) fn load(&mut self, access: &Access, ty: Type) -> Parts {
        let is_adjacent = !self.is_scattered(access);
        match access.active {
            _ if !ty.vector => smallvec![self.load_lane(access, ty.lane, 0)],
            Active::All if is_adjacent => self.load_vector(access, ty),
            Active::Where(mask) if is_adjacent => self.load_masked(access, ty, mask),
            Active::First(count) => self.load_lanes(access, ty, count.into()),
            Active::All | Active::Where(_) => self.load_lanes(access, ty, LANES),
        }
    }

    fn load_lanes(&mut self, access: &Access, ty: Type, count: usize) -> Parts {
        self.assemble(ty, count, |this, lane| this.load_lane(access, ty.lane, lane))
    }

    /// An inactive lane reads zeros from the stack, which costs no branch.
    fn load_lane(&mut self, access: &Access, ty: Lane, lane: usize) -> ir::Value {
        let (mut register, mut offset) = self.address(access, lane, access.memory.bytes(ty));
        if let Active::Where(mask) = access.active {
            let parts = self.get(mask);
            let is_active = if self.function.ty(mask).vector { self.extract(&parts, lane) } else { parts[0] };
            let wanted = self.ins().iadd_imm_s(register, i64::from(offset));
            let zeros = self.address_of_zeros();
            (register, offset) = (self.ins().select(is_active, wanted, zeros), 0);
        }
        let ty = part_type(ty.scalar()).0;
        let ins = self.ins();
        match access.memory {
            Memory::I8 => ins.sload8(ty, UNALIGNED, register, offset),
            Memory::U8 => ins.uload8(ty, UNALIGNED, register, offset),
            Memory::I16 => ins.sload16(ty, UNALIGNED, register, offset),
            Memory::U16 => ins.uload16(ty, UNALIGNED, register, offset),
            Memory::Whole => ins.load(ty, UNALIGNED, register, offset),
            Memory::F16 => unreachable!("only wide vectors load f16"),
        }
    }

    fn load_vector(&mut self, access: &Access, ty: Type) -> Parts {
        let (part, count) = part_type(ty);
        let bytes = access.memory.bytes(ty.lane);
        let load = |index| {
            let (register, offset) = self.address(access, index * LANES / count, bytes);
            match access.memory {
                // Cranelift would sink a load of floats into SSE's `cmpps`, which faults unless it is aligned.
                Memory::Whole if self.is_sse => {
                    let bits = self.ins().load(part.as_int(), UNALIGNED, register, offset);
                    self.bitcast(bits, part)
                }
                Memory::Whole => self.ins().load(part, UNALIGNED, register, offset),
                Memory::I16 => self.ins().sload16x4(UNALIGNED, register, offset),
                Memory::U16 => self.ins().uload16x4(UNALIGNED, register, offset),
                Memory::F16 => unreachable!("only wide vectors load f16"),
                Memory::I8 | Memory::U8 => {
                    let four = self.ins().load(types::I32, UNALIGNED, register, offset);
                    let vector = self.ins().scalar_to_vector(types::I32X4, four);
                    (0..2).fold(self.bitcast(vector, types::I8X16), |narrow, _| match access.memory {
                        Memory::I8 => self.ins().swiden_low(narrow),
                        _ => self.ins().uwiden_low(narrow),
                    })
                }
            }
        };
        (0..count).map(load).collect()
    }

    /// Masks mark the edges of a tensor, so most have every lane set.
    fn load_masked(&mut self, access: &Access, ty: Type, mask: Value) -> Parts {
        let after = self.new_block();
        let mask = self.single(mask);
        let is_full = self.ins().vall_true(mask);
        let [full, partial] = self.fork(is_full);
        for block in [full, partial] {
            self.cursor.insert_block(block);
            let parts = if block == full { self.load_vector(access, ty) } else { self.load_lanes(access, ty, LANES) };
            let arguments: SmallVec<[BlockArg; 2]> = parts.into_iter().map(BlockArg::from).collect();
            self.ins().jump(after, &arguments);
        }
        self.cursor.insert_block(after);
        self.add_parameter(after, ty)
    }

    pub(super) fn store(&mut self, access: &Access, value: Value) {
        let ty = self.function.ty(value);
        let parts = self.get(value);
        let bytes = access.memory.bytes(ty.lane);
        let count = match access.active {
            Active::All => LANES,
            Active::First(count) => count.into(),
            Active::Where(_) => unreachable!("only AVX-512's stores take a mask"),
        };
        if !ty.vector {
            self.store_at(access, (0, bytes), access.memory, parts[0]);
        } else if count < LANES || self.is_scattered(access) {
            for lane in 0..count {
                let scalar = self.extract(&parts, lane);
                self.store_at(access, (lane, bytes), access.memory, scalar);
            }
        } else if access.memory == Memory::Whole {
            for (index, &part) in parts.iter().enumerate() {
                self.store_at(access, (index * LANES / parts.len(), bytes), Memory::Whole, part);
            }
        } else {
            let packed = self.shuffle_bytes(parts[0], parts[0], |byte| ((byte / bytes * 4 + byte % bytes) % 16) as u8);
            let lanes = self.bitcast(packed, if bytes == 1 { types::I32X4 } else { types::I64X2 });
            let first = self.ins().extractlane(lanes, 0);
            self.store_at(access, (0, bytes), Memory::Whole, first);
        }
    }

    fn store_at(&mut self, access: &Access, (lane, bytes): (usize, usize), memory: Memory, value: ir::Value) {
        let (register, offset) = self.address(access, lane, bytes);
        match memory {
            Memory::I8 | Memory::U8 => self.ins().istore8(UNALIGNED, value, register, offset),
            Memory::I16 | Memory::U16 => self.ins().istore16(UNALIGNED, value, register, offset),
            Memory::F16 => unreachable!("f16 is only loaded"),
            Memory::Whole => self.ins().store(UNALIGNED, value, register, offset),
        };
    }
}
