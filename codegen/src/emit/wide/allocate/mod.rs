//! Register allocation by Belady's furthest-next-use rule, in one forward scan of a program in SSA form. It follows
//! Braun and Hack's extension of that rule to loops, and assigns the registers as it spills.
//!
//! The state is only which value each register holds. An operand that is in no register is read from its slot, or made
//! again if it is a constant. When no register is free, the value whose next use is furthest away gives up its own.
//! A value that is ever read from its slot is stored there once, right after its definition, so eviction emits nothing.
//!
//! With two registers, and an `f` that takes no operand from memory:
//!
//! | Step | Code | `r0` | `r1` | Why |
//! |---|---|---|---|---|
//! | `a = load` | `r0 = load`, `slot = r0` | `a` | | The assembler adds the store, as `a` turns out to be spilled |
//! | `b = load` | `r1 = load` | `a` | `b` | |
//! | `c = load` | `r0 = load` | `c` | `b` | `b` is next used in one step, and `a` in two |
//! | `d = f(b, c)` | `r0 = f(r1, r0)` | `d` | | `b` and `c` die |
//! | `e = f(a, d)` | `r1 = slot`, `r0 = f(r1, r0)` | `e` | | |
//!
//! Where two paths meet, the first settles what each register holds and the second moves its values there ([`joins`]).
//!
//! It ends because no decision is taken back: the scan visits each step once, and a loop's head reads ahead only to the
//! end of its body. A step always gets its registers, since it pins at most five and the smallest class has seven.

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

/// When a value is next read, with that step's position. The greatest is the furthest away.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum NextUse {
    /// In this iteration of the innermost loop, or anywhere if no loop is open.
    Ahead(u32),
    NextIteration(u32),
    AfterLoop(u32),
}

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
    /// Where each open branch goes on: at its second side, or at its end.
    branches: Vec<joins::Point>,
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
        if let Some(value) = self.holders[register.index()].take() {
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
        self.holders[register.index()] = Some(value);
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
        let claimed = self.loops.last().map_or(0, |open| open.claimed);
        let unclaimed = free & !claimed;
        // A callee-saved register costs a push and a pop.
        let preferences = [free & hint, unclaimed & !Register::CALLEE_SAVED, unclaimed, free];
        let best = preferences.into_iter().find(|&set| set != 0)?;
        Register::each(best).next()
    }

    /// An empty register for `value`, outside `pinned`.
    fn take(&mut self, value: Virtual, pinned: RegisterSet) -> Register {
        let candidates = self.program.allocatable(self.program.contents(value).class) & !pinned;
        if let Some(free) = self.choose(value, candidates & !self.occupied) {
            return free;
        }
        let next_use = |register: &Register| self.holders[register.index()].map(|held| self.next_use(held));
        let victim = Register::each(candidates).max_by_key(next_use).expect("no step pins a whole class");
        self.vacate(victim);
        victim
    }

    fn next_use(&self, value: Virtual) -> NextUse {
        let uses = self.liveness.uses(value);
        let first_use_from = |position| {
            let earlier = uses.partition_point(|&at| at < position);
            uses.get(earlier).copied().unwrap_or(u32::MAX)
        };
        let next = first_use_from(self.position);
        let Some(open) = self.loops.last() else { return NextUse::Ahead(next) };
        let around = self.liveness.loops[open.join];
        if next <= around.end {
            return NextUse::Ahead(next);
        }
        let first = first_use_from(around.start + 1);
        if first <= around.end { NextUse::NextIteration(first) } else { NextUse::AfterLoop(next) }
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
        // A spent operand is in a register that nothing needs afterwards. An absent one is in none.
        let is_spent = |value: Option<Virtual>| value.is_some_and(|v| self.is_dying(v) && self.location(v).is_some());
        let is_absent = |value: Option<Virtual>| value.is_some_and(|value| self.location(value).is_none());
        // A fused multiply-add overwrites its addend, but has other forms that overwrite a factor.
        let overwrites_factor = instruction.opcode.role == Role::Fused && !is_spent(instruction[Field::Reg]);
        if let Some(partner) = instruction.partner() {
            let (left, right) = (instruction[partner], instruction[Field::Rm]);
            let overwrites_left = partner == Field::Reg || overwrites_factor;
            let saves_load = is_absent(left) && !is_absent(right);
            let saves_copy = overwrites_left && !is_spent(left) && is_spent(right);
            if saves_load || saves_copy {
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

    /// Emits an instruction. Its result, if it has one, goes in the field and overwrites any operand there.
    fn instruction(&mut self, mut instruction: Instruction<Virtual>, result: Option<(Virtual, Field)>) {
        self.commute(&mut instruction);
        let (mut assigned, pinned) = self.assign_operands(&instruction, result.map(|(_, field)| field));
        let Some((to, field)) = result else {
            self.release_operands(&instruction);
            return self.emit(assigned);
        };
        let overwritten = instruction[field].map(|operand| self.overwritable(operand, to, pinned));
        // Any other result may take the register of an operand that dies here.
        self.release_operands(&instruction);
        let register = overwritten.unwrap_or_else(|| self.take(to, 0));
        assigned[field] = Some(register);
        self.emit(assigned);
        self.define(to, register);
    }

    /// The instruction with a register or an address for each operand outside `skipped`, and the registers that it
    /// reads.
    fn assign_operands(
        &mut self,
        instruction: &Instruction<Virtual>,
        skipped: Option<Field>,
    ) -> (Instruction<Register>, RegisterSet) {
        let Instruction { opcode, length, operands, place, immediate, zeroing } = *instruction;
        let mut assigned = Instruction { opcode, length, operands: [None; _], place, immediate, zeroing };
        // Fetching one operand must not evict another.
        let mut pinned = Register::set_of(operands.into_iter().flatten().filter_map(|value| self.location(value)));
        for field in Field::ALL.into_iter().filter(|&field| Some(field) != skipped) {
            let Some(value) = instruction[field] else { continue };
            let may_be_memory = field == Field::Rm && place.is_none() && opcode.span != Span::Never;
            if may_be_memory && let Some(address) = self.memory_operand(value, opcode, length) {
                assigned = assigned.at(address);
            } else {
                let register = self.in_register(value, pinned);
                pinned |= register.bit();
                assigned[field] = Some(register);
            }
        }
        (assigned, pinned)
    }

    fn release_operands(&mut self, instruction: &Instruction<Virtual>) {
        for operand in instruction.operands.into_iter().flatten() {
            self.release_if_dead(operand);
        }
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
