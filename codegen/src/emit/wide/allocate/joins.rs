//! Loops and branches. The first path into a join settles what each register holds there, and the second conforms.
//!
//! At a loop's head the registers go first to the loop's own values, by their peak count. Values from outside get what
//! is left, so that whatever must be spilled or reloaded for the loop's sake moves out of it.

use std::cmp::Reverse;

use super::super::liveness::Loop;
use super::*;

/// The registers of each class that a join's variables leave for the values computed from them.
const WORKING_REGISTERS: u32 = 2;

pub(super) struct OpenLoop {
    pub join: Join,
    /// The registers of its variables.
    pub claimed: RegisterSet,
    head: Point,
    exit: Point,
}

/// A label, and what the registers hold there.
pub(super) struct Point {
    label: Label,
    holders: Holders,
}

fn held(holders: &Holders) -> impl Iterator<Item = (Register, Virtual)> {
    (0..).zip(holders).filter_map(|(register, holder)| Some((Register(register), (*holder)?)))
}

fn occupied(holders: &Holders) -> RegisterSet {
    Register::set_of(held(holders).map(|(register, _)| register))
}

fn find(holders: &Holders, value: Virtual) -> Option<Register> {
    holders.iter().position(|&holder| holder == Some(value)).map(|register| Register(register as u8))
}

impl Allocator<'_> {
    fn new_point(&mut self, holders: Holders) -> Point {
        let label = self.out.label_count;
        self.out.label_count += 1;
        Point { label, holders }
    }

    pub(super) fn open_loop(&mut self, join: Join, skip: Option<Flags>) {
        let variables = &self.program.joins[join];
        let facts = self.liveness.loops[join];
        let kept = self.worth_keeping(&facts);
        let mut holders = [None; _];
        let mut displaced = Vec::new();
        for value in kept {
            match self.location(value).filter(|register| facts.clobbered & register.bit() == 0) {
                Some(register) => holders[register.index()] = Some(value),
                None => displaced.push(value),
            }
        }
        let claimed = self.place_variables(variables, &mut holders, facts.clobbered);
        let mut taken = occupied(&holders) | facts.clobbered;
        for value in displaced {
            let free = self.program.allocatable(self.program.contents(value).class) & !taken;
            if let Some(register) = self.choose(value, free) {
                holders[register.index()] = Some(value);
                taken |= register.bit();
            }
        }
        self.conform(&holders, variables, |variable| variable.first);

        let head = self.new_point(holders);
        let exit = self.new_point(holders);
        if skip.is_some() {
            self.out.code.push(Item::Jump(exit.label, skip));
        }
        if !facts.has_inner_loop {
            self.out.code.push(Item::Align);
        }
        self.enter(&head, variables);
        self.loops.push(OpenLoop { join, claimed, head, exit });
    }

    /// The values from outside a loop that get the registers which its own values leave: first those that it uses most,
    /// then those that merely pass through.
    fn worth_keeping(&mut self, facts: &Loop) -> Vec<Virtual> {
        let mut used = self.weigh_uses(facts);
        used.sort_by_key(|value| Reverse(self.weights[value.index()]));
        let is_passing = |&value: &Virtual| self.weights[value.index()] == 0 && !self.is_dying(value);
        let passing = self.holders.into_iter().flatten().filter(is_passing);

        let mut room = Class::ALL.map(|class| self.room_in(facts, class, &used));
        let mut kept = Vec::new();
        for value in used.iter().copied().chain(passing) {
            let room = &mut room[self.program.contents(value).class as usize];
            if *room > 0 {
                *room -= 1;
                kept.push(value);
            }
        }
        used.iter().for_each(|value| self.weights[value.index()] = 0);
        kept
    }

    /// The values from outside that a loop uses. Sets their weights, in which each inner loop counts eightfold.
    fn weigh_uses(&mut self, facts: &Loop) -> Vec<Virtual> {
        let mut used = Vec::new();
        let mut depth = 0_i32;
        for step in &self.program.steps[facts.start as usize + 1..=facts.end as usize] {
            self.program.for_each_use(step, |value| {
                if self.liveness.definitions[value.index()] >= facts.start {
                    return;
                }
                let weight = &mut self.weights[value.index()];
                if *weight == 0 {
                    used.push(value);
                }
                *weight = weight.saturating_add(1 << (3 * depth).min(24));
            });
            match step {
                Step::Loop { .. } => depth += 1,
                Step::Repeat { .. } => depth -= 1,
                _ => {}
            }
        }
        used
    }

    /// How many registers of a class a loop leaves for values from outside, of which it uses `used`.
    fn room_in(&self, facts: &Loop, class: Class, used: &[Virtual]) -> usize {
        let usable = (self.program.allocatable(class) & !facts.clobbered).count_ones();
        let spare = usable.saturating_sub(facts.pressure[class as usize]) as usize;
        let wanted = used.iter().filter(|&&value| self.program.contents(value).class == class).count();
        // Those that stay in memory need a register to pass through.
        if wanted > spare { spare.saturating_sub(1) } else { spare }
    }

    pub(super) fn break_out(&mut self, when: Flags) {
        let exit = &mut self.loops.last_mut().expect("a break is in a loop").exit;
        exit.holders = self.holders;
        self.out.code.push(Item::Jump(exit.label, Some(when)));
        self.release_dead();
    }

    pub(super) fn close_loop(&mut self, join: Join, when: Option<Flags>) {
        let variables = &self.program.joins[join];
        let OpenLoop { head, mut exit, .. } = self.loops.pop().expect("a loop is open");
        self.conform(&head.holders, variables, |variable| variable.second);
        self.out.code.push(Item::Jump(head.label, when));

        // From here on, each variable goes by the name of its result.
        let mut in_memory = Vec::new();
        for variable in variables {
            match find(&exit.holders, variable.value) {
                Some(register) => exit.holders[register.index()] = Some(variable.result),
                None => in_memory.push(variable),
            }
        }
        self.enter(&exit, &[]);
        variables.iter().for_each(|variable| self.mark_defined(variable.result));
        for variable in in_memory {
            if !self.is_dying(variable.result) {
                let register = self.take(variable.result, 0);
                self.fill(register, variable.value);
                self.define(variable.result, register);
            }
        }
    }

    pub(super) fn open_branch(&mut self, flags: Flags) {
        let otherwise = self.new_point(self.holders);
        self.out.code.push(Item::Jump(otherwise.label, Some(!flags)));
        self.branches.push(otherwise);
    }

    /// After the branch, registers keep only what the first side left as it was, so an empty second side needs no code.
    pub(super) fn switch_branch(&mut self, join: Join) {
        let variables = &self.program.joins[join];
        let otherwise = self.branches.pop().expect("a branch is open");
        let mut after = otherwise.holders;
        for (holder, now) in after.iter_mut().zip(self.holders) {
            holder.take_if(|&mut value| now != Some(value) || self.is_dying(value));
        }
        self.place_variables(variables, &mut after, 0);
        self.conform(&after, variables, |variable| variable.first);
        let end = self.new_point(after);
        self.out.code.push(Item::Jump(end.label, None));
        self.enter(&otherwise, &[]);
        self.branches.push(end);
    }

    pub(super) fn close_branch(&mut self, join: Join) {
        let variables = &self.program.joins[join];
        let mut end = self.branches.pop().expect("a branch is open");
        let is_variable = |value| variables.iter().any(|variable| variable.value == value);
        for holder in &mut end.holders {
            holder.take_if(|&mut value| self.is_dying(value) && !is_variable(value));
        }
        self.conform(&end.holders, variables, |variable| variable.second);
        self.enter(&end, variables);
    }

    /// Gives variables empty registers, and returns those. Variables that get none live in their slots.
    fn place_variables(&mut self, variables: &[Variable], holders: &mut Holders, avoided: RegisterSet) -> RegisterSet {
        let taken = occupied(holders);
        let mut claimed = 0;
        let mut unplaced: Vec<&Variable> = variables.iter().collect();
        // Those that can stay in the registers where they arrive come first, and the others take what is left.
        for must_stay in [true, false] {
            unplaced.retain(|variable| {
                let unclaimed = self.program.allocatable(self.program.contents(variable.value).class) & !claimed;
                let free = if unclaimed.count_ones() > WORKING_REGISTERS { unclaimed & !taken } else { 0 };
                let preferred = free & !avoided;
                let register = if must_stay {
                    self.location(variable.first).filter(|register| preferred & register.bit() != 0)
                } else {
                    self.choose(variable.result, preferred).or_else(|| self.choose(variable.result, free))
                };
                if let Some(register) = register {
                    holders[register.index()] = Some(variable.value);
                    self.hints[variable.second.index()] = Some(register);
                    claimed |= register.bit();
                }
                register.is_none()
            });
        }
        claimed
    }

    /// Makes the registers hold `holders`, with each variable set to its `source`.
    fn conform(&mut self, holders: &Holders, variables: &[Variable], source: impl Fn(&Variable) -> Virtual) {
        let mut wanted = *holders;
        for variable in variables {
            match find(holders, variable.value) {
                Some(register) => wanted[register.index()] = Some(source(variable)),
                None if source(variable) == variable.value => {}
                None => {
                    let from = self.in_register(source(variable), 0);
                    let slot = self.slot(variable.value);
                    self.emit(Instruction::store(from, self.program.contents(variable.value).bytes).at(slot));
                }
            }
        }
        self.permute(held(&wanted));
    }

    /// Continues at a point, which defines `variables`.
    fn enter(&mut self, Point { label, holders }: &Point, variables: &[Variable]) {
        self.out.code.push(Item::Label(*label));
        Register::each(self.occupied).for_each(|register| self.vacate(register));
        held(holders).for_each(|(register, value)| self.bind(value, register));
        variables.iter().for_each(|variable| self.mark_defined(variable.value));
        self.release_dead();
    }

    /// A value that arrives in a register is stored here, if it turns out to be spilled.
    fn mark_defined(&mut self, value: Virtual) {
        if let Some(register) = self.location(value) {
            self.out.code.push(Item::Defined(value, register));
        }
    }

    fn release_dead(&mut self) {
        self.holders.into_iter().flatten().for_each(|value| self.release_if_dead(value));
    }
}
