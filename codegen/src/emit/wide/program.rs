//! A function as a list of steps on virtual registers, each of which is defined once.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::instruction::*;
use super::opcodes::Flags;

pub struct Program {
    /// The bytes in a vector: 32 on AVX2, and 64 on AVX-512.
    pub length: u8,
    pub frame_bytes: u32,
    pub parameters: Vec<Virtual>,
    pub steps: Vec<Step>,
    pub joins: Vec<Vec<Variable>>,
    /// Indexed by virtual register. None is numbered zero.
    pub registers: Vec<Contents>,
    pub pool: Pool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Contents {
    pub class: Class,
    pub bytes: u8,
    /// No step defines a constant: the allocator makes it where it is needed.
    pub constant: Option<Constant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    /// All of a general or a mask register.
    Bits(u64),
    /// The same `bytes` in every lane.
    Splat {
        bits: u64,
        bytes: u8,
    },
    /// The vector at this offset in the pool.
    Pooled(i32),
    FrameAddress(i32),
}

/// A value that arrives by two paths: a loop's entry and its back edge, or the two sides of a branch.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    pub value: Virtual,
    pub first: Virtual,
    pub second: Virtual,
    /// The last value of a loop's variable. It has a name of its own, so that spilling it costs the loop nothing.
    pub result: Virtual,
}

/// A position in [`Program::joins`].
pub type Join = usize;

/// Nothing between the step that sets the flags and those that read them changes them.
#[derive(Debug)]
pub enum Step {
    Nothing,
    /// Defines a register, which goes in the field. An operand that is in that field too is overwritten.
    Compute(Instruction<Virtual>, Virtual, Field),
    /// A store, a prefetch or a comparison.
    Effect(Instruction<Virtual>),
    Copy {
        to: Virtual,
        from: Virtual,
    },
    Fixed(Box<Fixed>),
    /// Opens a loop, whose body is not run at all if `skip` holds.
    Loop {
        join: Join,
        skip: Option<Flags>,
    },
    /// Leaves the loop, which then has no other way out.
    Break {
        join: Join,
        when: Flags,
    },
    /// Closes the loop, and runs it again: always, or `when` the flags say so.
    Repeat {
        join: Join,
        when: Option<Flags>,
    },
    If(Flags),
    Else(Join),
    EndIf(Join),
}

/// Code that takes and gives its values in particular registers.
#[derive(Debug)]
pub struct Fixed {
    pub code: FixedCode,
    pub arguments: SmallVec<[(Register, Virtual); 4]>,
    pub result: Option<(Register, Virtual)>,
    pub clobbered: RegisterSet,
}

#[derive(Clone, Copy, Debug)]
pub enum FixedCode {
    /// Has no effect but its result.
    Pure(&'static [u8]),
    Return,
}

impl Program {
    pub fn has_avx512(&self) -> bool {
        self.length == 64
    }

    pub fn add_register(&mut self, contents: Contents) -> Virtual {
        self.registers.push(contents);
        Virtual(NonZeroU32::new(self.registers.len() as u32 - 1).expect("the list starts with a placeholder"))
    }

    pub fn contents(&self, register: Virtual) -> Contents {
        self.registers[register.index()]
    }

    /// The registers of a class that may hold values: not the stack pointer, nor the mask that means "no mask".
    pub fn allocatable(&self, class: Class) -> RegisterSet {
        match class {
            Class::General => 0xffff << 32 & !Register::RSP.bit(),
            Class::Vector if self.has_avx512() => 0xffff_ffff,
            Class::Vector => 0xffff,
            Class::Mask => 0xfe << 48,
        }
    }

    pub fn for_each_use(&self, step: &Step, mut visit: impl FnMut(Virtual)) {
        match *step {
            Step::Nothing | Step::If(_) => {}
            Step::Compute(ref instruction, ..) | Step::Effect(ref instruction) => {
                instruction.operands.into_iter().flatten().for_each(visit);
            }
            Step::Copy { from, .. } => visit(from),
            Step::Fixed(ref fixed) => fixed.arguments.iter().for_each(|&(_, argument)| visit(argument)),
            Step::Loop { join, .. } | Step::Else(join) => self.joins[join].iter().for_each(|v| visit(v.first)),
            Step::Break { join, .. } => self.joins[join].iter().for_each(|v| visit(v.value)),
            Step::Repeat { join, .. } | Step::EndIf(join) => self.joins[join].iter().for_each(|v| visit(v.second)),
        }
    }

    pub fn for_each_definition(&self, step: &Step, mut visit: impl FnMut(Virtual)) {
        match *step {
            Step::Compute(_, to, _) | Step::Copy { to, .. } => visit(to),
            Step::Fixed(ref fixed) => fixed.result.into_iter().for_each(|(_, result)| visit(result)),
            Step::Loop { join, .. } | Step::Else(join) => self.joins[join].iter().for_each(|v| visit(v.value)),
            Step::Repeat { join, .. } => self.joins[join].iter().for_each(|v| visit(v.result)),
            Step::Nothing | Step::Effect(_) | Step::Break { .. } | Step::If(_) | Step::EndIf(_) => {}
        }
    }
}

/// The constants that follow a function's code, each aligned to its size.
#[derive(Default)]
pub struct Pool {
    pub bytes: Vec<u8>,
    offsets: FxHashMap<SmallVec<[u8; 64]>, i32>,
}

impl Pool {
    pub fn offset(&mut self, entry: impl IntoIterator<Item = u8>) -> i32 {
        *self.offsets.entry(entry.into_iter().collect()).or_insert_with_key(|entry| {
            let offset = self.bytes.len().next_multiple_of(entry.len());
            self.bytes.resize(offset, 0);
            self.bytes.extend_from_slice(entry);
            offset as i32
        })
    }

    /// An entry of `total` bytes that repeats the low `bytes` of `bits`.
    pub fn repeated(&mut self, bits: u64, bytes: u8, total: u8) -> Address<Register> {
        let entry = bits.to_le_bytes().into_iter().take(bytes.into()).cycle().take(total.into());
        Address::anchored(Anchor::Pool, self.offset(entry))
    }
}
