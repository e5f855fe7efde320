//! Loops and branches. The first path into a join settles what each register holds there, and the second conforms.

use std::cmp::Reverse;

use super::super::liveness::Loop;
use super::*;

/// The registers of each class that a join's variables leave for the values computed from them.
const WORKING_REGISTERS: u32 = 2;

pub(super) struct OpenLoop {
    pub join: Join,
    /// The registers of its variables.
    pub claimed: RegisterSet,
    head: (Label, Holders),
    exit: (Label, Holders),
}

/// The next label, and what the registers hold there.
pub(super) struct OpenBranch(Label, Holders);

fn held(holders: &Holders) -> impl Iterator<Item = (Register, Virtual)> {
    (0..).zip(holders).filter_map(|(register, holder)| Some((Register(register), (*holder)?)))
}

fn occupied(holders: &Holders) -> RegisterSet {
    held(holders).fold(0, |set, (register, _)| set | register.bit())
}

fn find(holders: &Holders, value: Virtual) -> Option<Register> {
    holders.iter().position(|&holder| holder == Some(value)).map(|register| Register(register as u8))
}

impl Allocator<'_> {
    fn new_label(&mut self) -> Label {
        self.out.label_count += 1;
        self.out.label_count - 1
    }

    pub(super) fn open_loop(&mut self, join: Join, skip: Option<Flags>) {
        let (variables, facts) = (&self.program.joins[join], self.liveness.loops[join]);
        let kept = self.worth_keeping(&facts);
        let mut holders = [None; _];
        let mut homeless = Vec::new();
        for value in kept {
            match self.location(value).filter(|register| facts.clobbered & register.bit() == 0) {
                Some(register) => holders[usize::from(register.0)] = Some(value),
                None => homeless.push(value),
            }
        }
        let claimed = self.place_variables(variables, &mut holders, facts.clobbered);
        let mut taken = occupied(&holders) | facts.clobbered;
        for value in homeless {
            let free = self.program.allocatable(self.program.contents(value).class) & !taken;
            if let Some(register) = self.choose(value, free) {
                holders[usize::from(register.0)] = Some(value);
                taken |= register.bit();
            }
        }
        self.conform(&holders, variables, |variable| variable.first);

        let (head, exit) = (self.new_label(), self.new_label());
        self.out.code.extend(skip.map(|flags| Item::Jump(exit, Some(flags))));
        self.out.code.extend((!facts.has_inner_loop).then_some(Item::Align));
        self.enter(head, &holders, variables);
        self.loops.push(OpenLoop { join, claimed, head: (head, holders), exit: (exit, holders) });
    }

    /// The values from outside a loop that get the registers which its own values leave: first those that it uses most,
    /// then those that merely pass through.
    fn worth_keeping(&mut self, facts: &Loop) -> Vec<Virtual> {
        let mut candidates = Vec::new();
        let mut depth = 0;
        for step in &self.program.steps[facts.start as usize + 1..=facts.end as usize] {
            self.program.for_each_use(step, |value| {
                if self.liveness.definitions[value.index()] < facts.start {
                    let weight = &mut self.weights[value.index()];
                    candidates.extend((*weight == 0).then_some(value));
                    *weight = weight.saturating_add(1 << (3 * depth).min(24));
                }
            });
            depth += i32::from(matches!(step, Step::Loop { .. })) - i32::from(matches!(step, Step::Repeat { .. }));
        }
        candidates.sort_by_key(|value| Reverse(self.weights[value.index()]));
        let mut room = Class::ALL.map(|class| {
            let usable = (self.program.allocatable(class) & !facts.clobbered).count_ones();
            let spare = usable.saturating_sub(facts.pressure[class as usize]) as usize;
            // Those that stay in memory need a register to pass through.
            let wanted = candidates.iter().filter(|&&value| self.program.contents(value).class == class).count();
            if wanted > spare { spare.saturating_sub(1) } else { spare }
        });
        let is_passing = |&value: &Virtual| self.weights[value.index()] == 0 && !self.is_dying(value);
        candidates.extend(self.holders.into_iter().flatten().filter(is_passing));
        candidates.retain(|&value| {
            self.weights[value.index()] = 0;
            let room = &mut room[self.program.contents(value).class as usize];
            std::mem::replace(room, room.saturating_sub(1)) > 0
        });
        candidates
    }

    pub(super) fn break_out(&mut self, when: Flags) {
        let exit = &mut self.loops.last_mut().expect("a break is in a loop").exit;
        exit.1 = self.holders;
        self.out.code.push(Item::Jump(exit.0, Some(when)));
        self.release_dead();
    }

    pub(super) fn close_loop(&mut self, join: Join, when: Option<Flags>) {
        let variables = &self.program.joins[join];
        let OpenLoop { head, exit: (exit, mut holders), .. } = self.loops.pop().expect("a loop is open");
        self.conform(&head.1, variables, |variable| variable.second);
        self.out.code.push(Item::Jump(head.0, when));

        let mut in_memory = Vec::new();
        for variable in variables {
            match find(&holders, variable.value) {
                Some(register) => holders[usize::from(register.0)] = Some(variable.result),
                None => in_memory.push(variable),
            }
        }
        self.enter(exit, &holders, &[]);
        for variable in variables {
            self.out.code.extend(self.location(variable.result).map(|at| Item::Defined(variable.result, at)));
        }
        for variable in in_memory {
            if !self.is_dying(variable.result) {
                let register = self.take(variable.result, 0);
                self.fill(register, variable.value);
                self.define(variable.result, register);
            }
        }
    }

    pub(super) fn open_branch(&mut self, flags: Flags) {
        let otherwise = self.new_label();
        self.out.code.push(Item::Jump(otherwise, Some(!flags)));
        self.branches.push(OpenBranch(otherwise, self.holders));
    }

    /// After the branch, registers keep only what the first side left as it was, so an empty second side needs no code.
    pub(super) fn switch_branch(&mut self, join: Join) {
        let variables = &self.program.joins[join];
        let OpenBranch(otherwise, before) = self.branches.pop().expect("a branch is open");
        let unchanged =
            |at: usize| before[at].filter(|&value| self.holders[at] == Some(value) && !self.is_dying(value));
        let mut after: Holders = std::array::from_fn(unchanged);
        self.place_variables(variables, &mut after, 0);
        self.conform(&after, variables, |variable| variable.first);
        let end = self.new_label();
        self.out.code.push(Item::Jump(end, None));
        self.enter(otherwise, &before, &[]);
        self.branches.push(OpenBranch(end, after));
    }

    pub(super) fn close_branch(&mut self, join: Join) {
        let variables = &self.program.joins[join];
        let OpenBranch(end, mut after) = self.branches.pop().expect("a branch is open");
        let is_variable = |value| variables.iter().any(|variable| variable.value == value);
        for holder in &mut after {
            holder.take_if(|&mut value| self.is_dying(value) && !is_variable(value));
        }
        self.conform(&after, variables, |variable| variable.second);
        self.enter(end, &after, variables);
    }

    /// Gives variables empty registers, where they first arrive if possible. Those that get none live in their slots.
    fn place_variables(&mut self, variables: &[Variable], holders: &mut Holders, avoided: RegisterSet) -> RegisterSet {
        let (taken, mut claimed) = (occupied(holders), 0);
        let mut unplaced: Vec<&Variable> = variables.iter().collect();
        for must_stay in [true, false] {
            unplaced.retain(|variable| {
                let class = self.program.allocatable(self.program.contents(variable.value).class);
                let has_room = (class & !claimed).count_ones() > WORKING_REGISTERS;
                let free = if has_room { class & !taken & !claimed } else { 0 };
                let register = if must_stay {
                    self.location(variable.first).filter(|register| free & !avoided & register.bit() != 0)
                } else {
                    self.choose(variable.result, free & !avoided).or_else(|| self.choose(variable.result, free))
                };
                let Some(register) = register else { return true };
                holders[usize::from(register.0)] = Some(variable.value);
                self.hints[variable.second.index()] = Some(register);
                claimed |= register.bit();
                false
            });
        }
        claimed
    }

    /// Makes the registers hold `holders`, with each variable set to its `source`.
    fn conform(&mut self, holders: &Holders, variables: &[Variable], source: impl Fn(&Variable) -> Virtual) {
        let mut wanted = *holders;
        for variable in variables {
            match find(holders, variable.value) {
                Some(register) => wanted[usize::from(register.0)] = Some(source(variable)),
                None if source(variable) == variable.value => {}
                None => {
                    let (from, slot) = (self.in_register(source(variable), 0), self.slot(variable.value));
                    self.emit(Instruction::store(from, self.program.contents(variable.value).bytes).at(slot));
                }
            }
        }
        self.permute(held(&wanted));
    }

    /// Continues at `label`, which defines `variables`.
    fn enter(&mut self, label: Label, holders: &Holders, variables: &[Variable]) {
        self.out.code.push(Item::Label(label));
        Register::each(self.occupied).for_each(|register| self.vacate(register));
        held(holders).for_each(|(register, value)| self.bind(value, register));
        for variable in variables {
            self.out.code.extend(self.location(variable.value).map(|at| Item::Defined(variable.value, at)));
        }
        self.release_dead();
    }

    fn release_dead(&mut self) {
        self.holders.into_iter().flatten().for_each(|value| self.release_if_dead(value));
    }
}
