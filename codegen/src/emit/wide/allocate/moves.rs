//! Getting values into registers: from other registers, from their slots, or from nothing. None of it changes the
//! flags.

use smallvec::SmallVec;

use super::super::opcodes::*;
use super::*;
use crate::kernel::Lane;

struct Move {
    to: Register,
    from: Register,
    bytes: u8,
}

impl Allocator<'_> {
    pub(super) fn slot(&mut self, value: Virtual) -> Address<Register> {
        self.out.spilled[value.index()] = true;
        Address::anchored(Anchor::Slot(value), 0)
    }

    /// Where an instruction can read a value that is in no register.
    pub(super) fn memory_operand(&mut self, value: Virtual, opcode: Opcode, length: u8) -> Option<Address<Register>> {
        if self.location(value).is_some() {
            return None;
        }
        match self.program.contents(value).constant {
            None => Some(self.slot(value)),
            Some(Constant::Pooled(offset)) => Some(Address::anchored(Anchor::Pool, offset)),
            Some(Constant::Splat { bits, bytes }) => {
                let broadcast = self.program.has_avx512() && opcode.broadcasts(bytes);
                let total = if broadcast { bytes } else { opcode.memory_bytes(length)? };
                let mut address = self.pool.repeated(bits, bytes, total);
                address.place.broadcast = broadcast;
                Some(address)
            }
            Some(Constant::Bits(_) | Constant::FrameAddress(_)) => None,
        }
    }

    /// Writes `value` to a register, and records nothing.
    pub(super) fn fill(&mut self, to: Register, value: Virtual) {
        let Contents { class, bytes: length, constant } = self.program.contents(value);
        let load = Instruction::load(to, length);
        let set = |lane, bits: u64| Instruction::general(MOV_IMMEDIATE, lane).rm(to).immediate(bits as i32);
        let instruction = match (self.location(value), constant) {
            (_, Some(Constant::Splat { bits: 0, .. })) => Instruction::new(VPXOR, 16).reg(to).vvvv(to).rm(to),
            (Some(from), _) => load.rm(from),
            (None, None) => load.at(self.slot(value)),
            (None, Some(Constant::Pooled(offset))) => load.at(Address::anchored(Anchor::Pool, offset)),
            (None, Some(Constant::Splat { bits, bytes })) => {
                let opcode = if bytes == 8 { VPBROADCASTQ } else { VPBROADCASTD };
                Instruction::new(opcode, length).reg(to).at(self.pool.repeated(bits, bytes, bytes))
            }
            (None, Some(Constant::Bits(bits))) => match class {
                Class::General if u32::try_from(bits).is_ok() => set(Lane::I32, bits),
                Class::General if i32::try_from(bits as i64).is_ok() => set(Lane::I64, bits),
                _ => load.at(self.pool.repeated(bits, 8, 8)),
            },
            (None, Some(Constant::FrameAddress(offset))) => {
                Instruction::general(LEA, Lane::I64).reg(to).at(Address::anchored(Anchor::Frame, offset))
            }
        };
        self.out.touched |= to.bit();
        self.emit(instruction);
    }

    /// A parallel move: writes values to registers as if all at once, and records nothing.
    ///
    /// Each round of its loop finishes a move, so it ends.
    pub(super) fn permute(&mut self, wanted: impl Iterator<Item = (Register, Virtual)>) {
        let mut moves: SmallVec<[Move; 8]> = SmallVec::new();
        let mut fills: SmallVec<[(Register, Virtual); 32]> = SmallVec::new();
        for (to, value) in wanted {
            self.out.touched |= to.bit();
            match self.location(value) {
                Some(from) if from == to => {}
                Some(from) => moves.push(Move { to, from, bytes: self.program.contents(value).bytes }),
                None => fills.push((to, value)),
            }
        }
        while !moves.is_empty() {
            let sources = Register::set_of(moves.iter().map(|pending| pending.from));
            if let Some(ready) = moves.iter().position(|pending| sources & pending.to.bit() == 0) {
                let Move { to, from, bytes } = moves.swap_remove(ready);
                self.emit(Instruction::load(to, bytes).rm(from));
            } else {
                // Only cycles are left, and an exchange shortens one.
                let Move { to, from, bytes } = moves.swap_remove(0);
                let displaced = moves.iter_mut().find(|pending| pending.from == to).expect("it is part of a cycle");
                displaced.from = from;
                self.exchange(to, from, bytes.max(displaced.bytes));
                moves.retain(|pending| pending.to != pending.from);
            }
        }
        fills.into_iter().for_each(|(to, value)| self.fill(to, value));
    }

    fn exchange(&mut self, a: Register, b: Register, bytes: u8) {
        let xor = match a.class() {
            Class::General => return self.emit(Instruction::new(XCHG, 16).reg(a).rm(b)),
            Class::Vector => Instruction::new(VPXOR, bytes),
            Class::Mask => Instruction::new(KXORW, 32),
        };
        [a, b, a].into_iter().for_each(|to| self.emit(xor.reg(to).vvvv(a).rm(b)));
    }
}
