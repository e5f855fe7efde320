//! An x86 instruction, on virtual registers or on the machine's.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use super::opcodes::*;
use crate::kernel::Lane;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Virtual(pub NonZeroU32);

impl Virtual {
    pub fn index(self) -> usize {
        self.0.get() as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    General,
    Vector,
    Mask,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::General, Self::Vector, Self::Mask];
}

/// A machine register. One 64-bit set holds them all: vectors from 0, general ones from 32, and masks from 48.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

pub type RegisterSet = u64;

impl Register {
    pub const RAX: Self = Self::general(0);
    pub const RCX: Self = Self::general(1);
    pub const RDX: Self = Self::general(2);
    pub const RSP: Self = Self::general(4);
    pub const ARGUMENTS: [Self; 6] =
        [Self::general(7), Self::general(6), Self::RDX, Self::RCX, Self::general(8), Self::general(9)];
    /// `rbx`, `rbp`, and `r12` to `r15`.
    pub const CALLEE_SAVED: RegisterSet = 0xf028 << 32;

    pub const fn general(number: u8) -> Self {
        Self(32 + number)
    }

    pub fn class(self) -> Class {
        match self.0 {
            ..32 => Class::Vector,
            32..48 => Class::General,
            48.. => Class::Mask,
        }
    }

    /// Its number within its class.
    pub fn number(self) -> u8 {
        if self.0 < 32 { self.0 } else { self.0 & 15 }
    }

    pub const fn bit(self) -> RegisterSet {
        1 << self.0
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn set_of(registers: impl IntoIterator<Item = Self>) -> RegisterSet {
        registers.into_iter().fold(0, |set, register| set | register.bit())
    }

    pub fn each(mut set: RegisterSet) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let lowest = (set != 0).then(|| Self(set.trailing_zeros() as u8))?;
            set &= set - 1;
            Some(lowest)
        })
    }
}

/// Where the encoding names a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Reg,
    Vvvv,
    /// A register operand, or the base of the memory operand.
    Rm,
    Index,
    /// The mask that EVEX applies, or the one that `vblendv` names in its immediate.
    Mask,
}

impl Field {
    pub const ALL: [Self; 5] = [Self::Reg, Self::Vvvv, Self::Rm, Self::Index, Self::Mask];
}

/// What a displacement counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    Base,
    /// The kernel's frame memory.
    Frame,
    /// Where a register is spilled.
    Slot(Virtual),
    Pool,
}

/// A memory operand, without its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub anchor: Anchor,
    pub displacement: i32,
    pub scale: u8,
    pub broadcast: bool,
}

impl Place {
    pub fn new(anchor: Anchor, displacement: i32) -> Self {
        Self { anchor, displacement, scale: 1, broadcast: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Address<R> {
    pub base: Option<R>,
    pub index: Option<R>,
    pub place: Place,
}

impl<R> Address<R> {
    pub fn based(base: R, displacement: i32) -> Self {
        Self { base: Some(base), index: None, place: Place::new(Anchor::Base, displacement) }
    }

    pub fn anchored(anchor: Anchor, displacement: i32) -> Self {
        Self { base: None, index: None, place: Place::new(anchor, displacement) }
    }

    pub fn plus(mut self, bytes: usize) -> Self {
        self.place.displacement += bytes as i32;
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction<R> {
    pub opcode: Opcode,
    /// The bytes in a vector: 16, 32 or 64.
    pub length: u8,
    pub operands: [Option<R>; Field::ALL.len()],
    pub place: Option<Place>,
    pub immediate: i32,
    /// Whether the lanes outside the mask become zero.
    pub zeroing: bool,
}

impl<R: Copy> Instruction<R> {
    pub fn new(opcode: Opcode, length: u8) -> Self {
        Self { opcode, length, operands: [None; _], place: None, immediate: 0, zeroing: false }
    }

    /// An instruction on general registers that hold `lane`s.
    pub fn general(opcode: Opcode, lane: Lane) -> Self {
        Self::new(opcode.sized(lane), 16)
    }

    fn with(mut self, field: Field, register: R) -> Self {
        self[field] = Some(register);
        self
    }

    pub fn reg(self, register: R) -> Self {
        self.with(Field::Reg, register)
    }

    pub fn vvvv(self, register: R) -> Self {
        self.with(Field::Vvvv, register)
    }

    pub fn rm(self, register: R) -> Self {
        self.with(Field::Rm, register)
    }

    pub fn mask(self, register: R) -> Self {
        self.with(Field::Mask, register)
    }

    pub fn at(mut self, address: Address<R>) -> Self {
        (self[Field::Rm], self[Field::Index], self.place) = (address.base, address.index, Some(address.place));
        self
    }

    pub fn immediate(self, immediate: i32) -> Self {
        Self { immediate, ..self }
    }

    pub fn address(&self) -> Option<Address<R>> {
        Some(Address { base: self[Field::Rm], index: self[Field::Index], place: self.place? })
    }

    pub fn swap(&mut self, a: Field, b: Field) {
        self.operands.swap(a as usize, b as usize);
    }

    /// The field whose operand may change places with the r/m register.
    pub fn partner(&self) -> Option<Field> {
        let commutes = matches!(self.opcode.role, Role::Commutes | Role::Fused) && self.place.is_none();
        commutes.then_some(if self[Field::Vvvv].is_some() { Field::Vvvv } else { Field::Reg })
    }
}

impl Instruction<Register> {
    /// Fills `to`, of which `bytes` matter, from the r/m operand.
    pub fn load(to: Register, bytes: u8) -> Self {
        Self::transfer([MOV, VMOVUPS, KMOVW], to, bytes)
    }

    pub fn store(from: Register, bytes: u8) -> Self {
        Self::transfer([MOV_STORE, VMOVUPS_STORE, KMOVW_STORE], from, bytes)
    }

    fn transfer([general, vector, mask]: [Opcode; 3], register: Register, bytes: u8) -> Self {
        let instruction = match register.class() {
            Class::General => Self::general(general, Lane::I64),
            Class::Vector => Self::new(vector, bytes),
            Class::Mask => Self::new(mask, 16),
        };
        instruction.reg(register)
    }
}

impl<R> Index<Field> for Instruction<R> {
    type Output = Option<R>;

    fn index(&self, field: Field) -> &Option<R> {
        &self.operands[field as usize]
    }
}

impl<R> IndexMut<Field> for Instruction<R> {
    fn index_mut(&mut self, field: Field) -> &mut Option<R> {
        &mut self.operands[field as usize]
    }
}
