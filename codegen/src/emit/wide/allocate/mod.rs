//! Register allocation, in one forward scan.
//!
//! A value that is ever read back from its slot is stored there once, right after its definition. So taking a register
//! away emits nothing, and the state is only which value each register holds. When none is free, the value whose next
//! use is furthest away gives up its own.

mod joins;
mod moves;

use super::instruction::*;
use super::liveness::Liveness;
use super::opcodes::{Flags, Role, Span};
use super::program::*;

pub struct Allocation {
    pub code: Vec<Item>,
    pub label_count: usize,
    /// Whether each virtual register needs a slot.
    pub spilled: Vec<bool>,
    pub touched: RegisterSet,
}

pub type Label = usize;

pub enum Item {
    Instruction(Instruction<Register>),
    /// The place to store the value, if it turns out to be spilled.
    Defined(Virtual, Register),
    Fixed(FixedCode),
    Jump(Label, Option<Flags>),
    Label(Label),
    /// The head of an innermost loop follows.
    Align,
}

/// The value in each machine register.
type Holders = [Option<Virtual>; RegisterSet::BITS as usize];

struct Allocator<'a> {
    program: &'a Program,
    liveness: &'a Liveness,
    pool: &'a mut Pool,
    out: Allocation,
    position: u32,
    holders: Holders,
    occupied: RegisterSet,
    /// Indexed by virtual register, as are the next two.
    locations: Vec<Option<Register>>,
    /// The register in which a value saves a move.
    hints: Vec<Option<Register>>,
    /// Zero, except while a loop's head is being planned.
    weights: Vec<u32>,
    loops: Vec<joins::OpenLoop>,
    branches: Vec<joins::OpenBranch>,
}

pub fn allocate(program: &Program, liveness: &Liveness, pool: &mut Pool) -> Allocation {
    let count = program.registers.len();
    let code = Vec::with_capacity(2 * program.steps.len());
    let mut this = Allocator {
        program,
        liveness,
        pool,
        out: Allocation { code, label_count: 0, spilled: vec![false; count], touched: 0 },
        position: 0,
        holders: [None; _],
        occupied: 0,
        locations: vec![None; count],
        hints: vec![None; count],
        weights: vec![0; count],
        loops: Vec::new(),
        branches: Vec::new(),
    };
    for (&parameter, register) in program.parameters.iter().zip(Register::ARGUMENTS) {
        this.define(parameter, register);
    }
    for (position, step) in (0..).zip(&program.steps) {
        this.position = position;
        match *step {
            Step::Nothing => {}
            Step::Compute(instruction, to, field) => this.instruction(instruction, Some((to, field))),
            Step::Effect(instruction) => this.instruction(instruction, None),
            Step::Copy { to, from } => {
                let register = this.overwritable(from, to, 0);
                this.release_if_dead(from);
                this.define(to, register);
            }
            Step::Fixed(ref fixed) => this.fixed(fixed),
            Step::Loop { join, skip } => this.open_loop(join, skip),
            Step::Break { when, .. } => this.break_out(when),
            Step::Repeat { join, when } => this.close_loop(join, when),
            Step::If(flags) => this.open_branch(flags),
            Step::Else(join) => this.switch_branch(join),
            Step::EndIf(join) => this.close_branch(join),
        }
    }
    this.out
}

impl Allocator<'_> {
    fn emit(&mut self, instruction: Instruction<Register>) {
        self.out.code.push(Item::Instruction(instruction));
    }

    fn location(&self, value: Virtual) -> Option<Register> {
        self.locations[value.index()]
    }

    /// Whether no later step needs the value.
    fn is_dying(&self, value: Virtual) -> bool {
        self.liveness.ends[value.index()] <= self.position
    }

    fn vacate(&mut self, register: Register) {
        if let Some(value) = self.holders[usize::from(register.0)].take() {
            self.locations[value.index()] = None;
            self.occupied &= !register.bit();
        }
    }

    fn release_if_dead(&mut self, value: Virtual) {
        if let Some(register) = self.location(value).filter(|_| self.is_dying(value)) {
            self.vacate(register);
        }
    }

    fn bind(&mut self, value: Virtual, register: Register) {
        self.vacate(register);
        self.holders[usize::from(register.0)] = Some(value);
        self.locations[value.index()] = Some(register);
        self.occupied |= register.bit();
        self.out.touched |= register.bit();
    }

    fn define(&mut self, value: Virtual, register: Register) {
        self.bind(value, register);
        self.out.code.push(Item::Defined(value, register));
        self.release_if_dead(value);
    }

    /// The best of `free` for `value`. The registers of the loop's variables wait for their next values.
    fn choose(&self, value: Virtual, free: RegisterSet) -> Option<Register> {
        let hint = self.hints[value.index()].map_or(0, Register::bit);
        let unclaimed = free & !self.loops.last().map_or(0, |open| open.claimed);
        let choices = [free & hint, unclaimed & !Register::CALLEE_SAVED, unclaimed, free];
        Register::each(choices.into_iter().find(|&set| set != 0)?).next()
    }

    /// An empty register for `value`, outside `pinned`.
    fn take(&mut self, value: Virtual, pinned: RegisterSet) -> Register {
        let candidates = self.program.allocatable(self.program.contents(value).class) & !pinned;
        self.choose(value, candidates & !self.occupied).unwrap_or_else(|| {
            let wait = |register: &Register| self.holders[usize::from(register.0)].map(|held| self.next_use(held));
            let victim = Register::each(candidates).max_by_key(wait).expect("no step pins a whole class");
            self.vacate(victim);
            victim
        })
    }

    /// Orders values by when they are next read: in this pass of the loop, in its next pass, or after it.
    fn next_use(&self, value: Virtual) -> (u8, u32) {
        let uses = self.liveness.uses(value);
        let first_from = |position| uses.get(uses.partition_point(|&at| at < position)).copied().unwrap_or(u32::MAX);
        let next = first_from(self.position);
        match self.loops.last().map(|open| self.liveness.loops[open.join]) {
            Some(around) if next > around.end => {
                let first = first_from(around.start + 1);
                if first <= around.end { (1, first) } else { (2, next) }
            }
            _ => (0, next),
        }
    }

    fn in_register(&mut self, value: Virtual, pinned: RegisterSet) -> Register {
        self.location(value).unwrap_or_else(|| {
            let register = self.take(value, pinned);
            self.fill(register, value);
            self.bind(value, register);
            register
        })
    }

    /// A register that holds `value`, and may be overwritten with `result`.
    fn overwritable(&mut self, value: Virtual, result: Virtual, pinned: RegisterSet) -> Register {
        match self.location(value) {
            Some(register) if self.is_dying(value) => register,
            location => {
                let register = self.take(result, pinned | location.map_or(0, Register::bit));
                self.fill(register, value);
                register
            }
        }
    }

    /// Reorders operands so that the overwritten one is no longer needed, and one that is in memory can stay there.
    fn commute(&self, instruction: &mut Instruction<Virtual>) {
        let is_spent = |value: Option<Virtual>| value.is_some_and(|v| self.is_dying(v) && self.location(v).is_some());
        let is_absent = |value: Option<Virtual>| value.is_some_and(|value| self.location(value).is_none());
        let overwrites_factor = instruction.opcode.role == Role::Fused && !is_spent(instruction[Field::Reg]);
        if let Some(partner) = instruction.partner() {
            let (left, right) = (instruction[partner], instruction[Field::Rm]);
            let overwrites_left = partner == Field::Reg || overwrites_factor;
            if is_absent(left) && !is_absent(right) || overwrites_left && !is_spent(left) && is_spent(right) {
                instruction.swap(partner, Field::Rm);
            }
        }
        if overwrites_factor && is_spent(instruction[Field::Vvvv]) {
            instruction.swap(Field::Reg, Field::Vvvv);
            if instruction.place.is_none() && is_absent(instruction[Field::Vvvv]) {
                instruction.swap(Field::Vvvv, Field::Rm);
                instruction.opcode = instruction.opcode.adding_rm();
            } else {
                instruction.opcode = instruction.opcode.adding_vvvv();
            }
        }
    }

    fn instruction(&mut self, mut instruction: Instruction<Virtual>, result: Option<(Virtual, Field)>) {
        self.commute(&mut instruction);
        let Instruction { opcode, length, operands, place, immediate, zeroing } = instruction;
        let mut assigned = Instruction { opcode, length, operands: [None; _], place, immediate, zeroing };
        let mut pinned =
            operands.iter().fold(0, |set, v| set | v.and_then(|v| self.location(v)).map_or(0, Register::bit));
        for field in Field::ALL {
            let Some(value) = instruction[field].filter(|_| result.is_none_or(|(_, at)| at != field)) else { continue };
            let may_be_memory = field == Field::Rm && place.is_none() && opcode.span != Span::Never;
            if may_be_memory && let Some(address) = self.memory_operand(value, opcode, length) {
                assigned = assigned.at(address);
            } else {
                let register = self.in_register(value, pinned);
                pinned |= register.bit();
                assigned[field] = Some(register);
            }
        }
        let overwritten = result.and_then(|(to, field)| Some(self.overwritable(instruction[field]?, to, pinned)));
        operands.into_iter().flatten().for_each(|value| self.release_if_dead(value));
        let Some((to, field)) = result else { return self.emit(assigned) };
        let register = overwritten.unwrap_or_else(|| self.take(to, 0));
        assigned[field] = Some(register);
        self.emit(assigned);
        self.define(to, register);
    }

    fn fixed(&mut self, fixed: &Fixed) {
        self.permute(fixed.arguments.iter().copied());
        self.out.code.push(Item::Fixed(fixed.code));
        Register::each(fixed.clobbered & self.occupied).for_each(|register| self.vacate(register));
        fixed.arguments.iter().for_each(|&(_, argument)| self.release_if_dead(argument));
        if let Some((register, result)) = fixed.result {
            self.define(result, register);
        }
    }
}
