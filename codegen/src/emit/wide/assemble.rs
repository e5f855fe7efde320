//! Lays out the stack frame and writes the function's bytes.
//!
//! From the stack pointer up, which is aligned to 64 bytes: the slots of spilled values, the kernel's frame memory, the
//! stack pointer to return to, padding, and the saved registers. There is no frame pointer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::allocate::{Allocation, Item, Label};
use super::encode::encode;
use super::instruction::*;
use super::liveness::Liveness;
use super::opcodes::*;
use super::program::*;
use crate::emit::Emitted;
use crate::kernel::Lane;

const PAGE_BYTES: i32 = 4096;
const LOOP_ALIGNMENT: usize = 32;

/// The recommended instructions that do nothing, by length.
const NOPS: [&[u8]; 9] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0],
    &[0x0f, 0x1f, 0x44, 0, 0],
    &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
    &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
    &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
];

struct Assembler {
    bytes: Vec<u8>,
    /// The displacements that count from the pool, whose place is not yet known.
    pool_sites: Vec<usize>,
    labels: Vec<Option<usize>>,
    long_jumps: Vec<(usize, Label)>,
    /// The offset of each spilled register's slot.
    slots: Vec<i32>,
    frame_start: i32,
    /// Where the old stack pointer is kept, unless the function needs no frame.
    frame_end: Option<i32>,
    saved: Vec<Register>,
}

pub fn assemble(program: &Program, liveness: &Liveness, allocation: &Allocation, pool: &Pool) -> Emitted {
    let (slots, slot_bytes) = assign_slots(program, liveness, &allocation.spilled);
    let frame_start = slot_bytes.next_multiple_of(64) as i32;
    let frame_end = frame_start + program.frame_bytes as i32;
    let mut this = Assembler {
        bytes: Vec::with_capacity(4 * allocation.code.len() + pool.bytes.len() + 128),
        pool_sites: Vec::new(),
        labels: vec![None; allocation.label_count],
        long_jumps: Vec::new(),
        slots,
        frame_start,
        frame_end: (frame_end > 0).then_some(frame_end),
        saved: Register::each(allocation.touched & Register::CALLEE_SAVED).collect(),
    };
    this.prologue();
    for (position, item) in allocation.code.iter().enumerate() {
        match *item {
            Item::Instruction(instruction) => this.instruction(instruction),
            Item::Defined(value, register) if allocation.spilled[value.index()] => {
                let store = Instruction::store(register, program.contents(value).bytes);
                this.instruction(store.at(Address::anchored(Anchor::Slot(value), 0)));
            }
            Item::Defined(..) => {}
            Item::Fixed(FixedCode::Pure(bytes)) => this.bytes.extend(bytes),
            Item::Fixed(FixedCode::Return) => this.epilogue(),
            Item::Jump(label, _) if falls_to(label, &allocation.code[position + 1..]) => {}
            Item::Jump(label, flags) => this.jump(label, flags),
            Item::Label(label) => this.labels[label] = Some(this.bytes.len()),
            Item::Align => this.align(),
        }
    }
    this.finish(pool)
}

fn falls_to(label: Label, rest: &[Item]) -> bool {
    let mut labels = rest.iter().map_while(|item| if let Item::Label(next) = item { Some(*next) } else { None });
    labels.any(|next| next == label)
}

/// Values of one size whose lives do not meet share a slot. Gives the offsets, and the size of them all.
fn assign_slots(program: &Program, liveness: &Liveness, spilled: &[bool]) -> (Vec<i32>, usize) {
    let mut order: Vec<usize> = (0..spilled.len()).filter(|&index| spilled[index]).collect();
    if order.is_empty() {
        return (Vec::new(), 0);
    }
    order.sort_by_key(|&index| liveness.definitions[index]);
    // A variable's slot is written on the second path too, and a loop's is read on the way out.
    let mut ends = liveness.ends.clone();
    for (position, step) in (0..).zip(&program.steps) {
        if let Step::Repeat { join, .. } | Step::EndIf(join) = *step {
            for variable in &program.joins[join] {
                ends[variable.value.index()] = ends[variable.value.index()].max(position);
            }
        }
    }
    let (mut offsets, mut total) = (vec![0; spilled.len()], 0usize);
    let mut by_size: [BinaryHeap<Reverse<(u32, i32)>>; 7] = Default::default();
    for index in order {
        let bytes = usize::from(program.registers[index].bytes);
        let slots = &mut by_size[bytes.ilog2() as usize];
        match slots.peek() {
            Some(&Reverse((end, offset))) if end < liveness.definitions[index] => {
                slots.pop();
                offsets[index] = offset;
            }
            _ => {
                total = total.next_multiple_of(bytes) + bytes;
                offsets[index] = (total - bytes) as i32;
            }
        }
        slots.push(Reverse((ends[index], offsets[index])));
    }
    (offsets, total)
}

impl Assembler {
    fn instruction(&mut self, mut instruction: Instruction<Register>) {
        let anchor = instruction.place.map(|place| place.anchor);
        let in_stack = match anchor {
            Some(Anchor::Frame) => Some(self.frame_start),
            Some(Anchor::Slot(value)) => Some(self.slots[value.index()]),
            _ => None,
        };
        if let (Some(start), Some(place)) = (in_stack, &mut instruction.place) {
            place.displacement += start;
            instruction[Field::Rm] = Some(Register::RSP);
        }
        if let Some(site) = encode(&instruction, &mut self.bytes) {
            self.add_to(site, -(self.bytes.len() as i32));
            self.pool_sites.push(site);
        }
    }

    fn add_to(&mut self, site: usize, amount: i32) {
        let word = self.bytes[site..].first_chunk_mut().expect("a displacement has four bytes");
        *word = (i32::from_le_bytes(*word) + amount).to_le_bytes();
    }

    fn jump(&mut self, label: Label, flags: Option<Flags>) {
        let distance = self.labels[label].map(|target| target as i64 - (self.bytes.len() as i64 + 2));
        if let Some(Ok(distance)) = distance.map(i8::try_from) {
            return self.bytes.extend([flags.map_or(0xeb, |flags| 0x70 + flags.0), distance as u8]);
        }
        match flags {
            Some(flags) => self.bytes.extend([0x0f, 0x80 + flags.0]),
            None => self.bytes.push(0xe9),
        }
        self.long_jumps.push((self.bytes.len(), label));
        self.bytes.extend([0; 4]);
    }

    fn align(&mut self) {
        while let padding @ 1.. = self.bytes.len().wrapping_neg() % LOOP_ALIGNMENT {
            self.bytes.extend(NOPS[padding.min(NOPS.len()) - 1]);
        }
    }

    fn push_or_pop(&mut self, byte: u8, register: Register) {
        self.bytes.extend((register.number() >= 8).then_some(0x41));
        self.bytes.push(byte + (register.number() & 7));
    }

    fn prologue(&mut self) {
        for index in 0..self.saved.len() {
            self.push_or_pop(0x50, self.saved[index]);
        }
        let Some(frame_end) = self.frame_end else { return };
        let adjust = |opcode, amount| Instruction::general(opcode, Lane::I64).rm(Register::RSP).immediate(amount);
        let keep_old_pointer = |offset| Instruction::store(Register::RAX, 8).at(Address::based(Register::RSP, offset));
        self.instruction(Instruction::load(Register::RAX, 8).rm(Register::RSP));
        self.instruction(adjust(AND_IMMEDIATE, -64));
        // Touching each page in turn makes an overflow hit the stack's guard.
        let size = frame_end + 64;
        for _ in 0..size / PAGE_BYTES {
            self.instruction(adjust(SUB_IMMEDIATE, PAGE_BYTES));
            self.instruction(keep_old_pointer(0));
        }
        self.instruction(adjust(SUB_IMMEDIATE, size % PAGE_BYTES));
        self.instruction(keep_old_pointer(frame_end));
    }

    fn epilogue(&mut self) {
        const VZEROUPPER: [u8; 3] = [0xc5, 0xf8, 0x77];
        const RET: u8 = 0xc3;
        self.bytes.extend(VZEROUPPER);
        if let Some(frame_end) = self.frame_end {
            self.instruction(Instruction::load(Register::RSP, 8).at(Address::based(Register::RSP, frame_end)));
        }
        for index in (0..self.saved.len()).rev() {
            self.push_or_pop(0x58, self.saved[index]);
        }
        self.bytes.push(RET);
    }

    fn finish(mut self, pool: &Pool) -> Emitted {
        for (site, label) in std::mem::take(&mut self.long_jumps) {
            self.add_to(site, self.labels[label].expect("every label is placed") as i32 - (site as i32 + 4));
        }
        let instructions = self.bytes.len();
        if !self.pool_sites.is_empty() {
            let start = instructions.next_multiple_of(64);
            std::mem::take(&mut self.pool_sites).into_iter().for_each(|site| self.add_to(site, start as i32));
            self.bytes.resize(start, 0xcc);
            self.bytes.extend(&pool.bytes);
        }
        // Aligning the frame and keeping the old stack pointer take up to 64 bytes each.
        let stack_bytes = 8 * (1 + self.saved.len()) + self.frame_end.map_or(0, |end| end as usize + 128);
        Emitted { bytes: self.bytes, instructions, references: Vec::new(), stack_bytes }
    }
}
