//! Where each virtual register is live and used. Control flow is structured, so a life is one range of positions.

use super::instruction::*;
use super::program::*;

/// Parameters and constants are defined at position zero, where no step is.
pub struct Liveness {
    pub definitions: Vec<u32>,
    /// The last use; or the end of the outermost loop that uses the register and does not define it.
    pub ends: Vec<u32>,
    /// The positions of every use, by register and then in order.
    uses: Vec<u32>,
    use_starts: Vec<u32>,
    /// Indexed by join. A branch's entry means nothing.
    pub loops: Vec<Loop>,
}

#[derive(Clone, Copy, Default)]
pub struct Loop {
    pub start: u32,
    pub end: u32,
    /// For each class, the most values defined in the loop that are live at once.
    pub pressure: [u32; Class::ALL.len()],
    pub clobbered: RegisterSet,
    pub has_inner_loop: bool,
}

impl Liveness {
    pub fn uses(&self, register: Virtual) -> &[u32] {
        &self.uses[self.use_starts[register.index()] as usize..self.use_starts[register.index() + 1] as usize]
    }
}

pub fn analyse(program: &Program) -> Liveness {
    let count = program.registers.len();
    let mut liveness = Liveness {
        definitions: vec![0; count],
        ends: vec![0; count],
        uses: Vec::new(),
        use_starts: vec![0; count + 1],
        loops: vec![Loop::default(); program.joins.len()],
    };
    find_definitions(program, &mut liveness);
    find_uses(program, &mut liveness);
    measure_loops(program, &mut liveness);
    liveness
}

/// Also bounds the loops, and leaves in `use_starts` where each register's uses end.
fn find_definitions(program: &Program, Liveness { definitions, ends, use_starts, loops, .. }: &mut Liveness) {
    for (position, step) in (0..).zip(&program.steps) {
        program.for_each_use(step, |register| use_starts[register.index()] += 1);
        program.for_each_definition(step, |register| {
            (definitions[register.index()], ends[register.index()]) = (position, position);
        });
        match *step {
            Step::Loop { join, .. } => loops[join].start = position,
            Step::Repeat { join, .. } => loops[join].end = position,
            _ => {}
        }
    }
    for index in 1..use_starts.len() {
        use_starts[index] += use_starts[index - 1];
    }
}

fn find_uses(program: &Program, Liveness { definitions, ends, uses, use_starts, loops }: &mut Liveness) {
    uses.resize(use_starts[use_starts.len() - 1] as usize, 0);
    let mut open: Vec<Loop> = Vec::new();
    for (position, step) in program.steps.iter().enumerate().rev() {
        match *step {
            Step::Repeat { join, .. } => open.push(loops[join]),
            Step::Loop { .. } => _ = open.pop(),
            _ => {}
        }
        program.for_each_use(step, |register| {
            let index = register.index();
            let position = position as u32;
            use_starts[index] -= 1;
            uses[use_starts[index] as usize] = position;
            if ends[index] < position {
                ends[index] = open.iter().find(|it| it.start > definitions[index]).map_or(position, |it| it.end);
            }
        });
    }
}

fn measure_loops(program: &Program, Liveness { definitions, ends, loops, .. }: &mut Liveness) {
    // For each position and class: how many values start there, and how many end.
    let mut changes = vec![[(0, 0); Class::ALL.len()]; program.steps.len()];
    for ((contents, &definition), &end) in program.registers.iter().zip(&*definitions).zip(&*ends) {
        if end > definition {
            changes[definition as usize][contents.class as usize].0 += 1;
            changes[end as usize][contents.class as usize].1 += 1;
        }
    }
    let mut live = [0; Class::ALL.len()];
    // Each open loop, with the counts of the values that live through it.
    let mut open: Vec<(Join, [u32; Class::ALL.len()])> = Vec::new();
    for (step, change) in program.steps.iter().zip(changes) {
        live = std::array::from_fn(|class| live[class] - change[class].1);
        match *step {
            Step::Loop { join, .. } => {
                open.iter().for_each(|&(outer, _)| loops[outer].has_inner_loop = true);
                open.push((join, live));
            }
            Step::Repeat { .. } => _ = open.pop(),
            Step::Fixed(ref fixed) => open.iter().for_each(|&(join, _)| loops[join].clobbered |= fixed.clobbered),
            _ => {}
        }
        live = std::array::from_fn(|class| live[class] + change[class].0);
        for &(join, through) in &open {
            let pressure = &mut loops[join].pressure;
            *pressure = std::array::from_fn(|class| pressure[class].max(live[class] - through[class]));
        }
    }
}
