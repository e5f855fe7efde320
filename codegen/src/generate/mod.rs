//! From a schedule to kernel IR: a function for each routine, and the entry point that calls them.

mod access;
mod control;
mod driver;
mod forward;
mod kernel;
mod nest;
mod passes;
mod prefetch;
mod summation;
mod tile;
mod values;

pub use driver::{Driver, Location};
use luffer_hlo::Result;

use crate::Target;
use crate::kernel::{Builder, Function};
use crate::loops::Nest;
use crate::schedule::Routine;

pub struct Generated {
    pub function: Function,
    pub tasks: usize,
    pub extras: Extras,
}

/// What a routine needs in its table after its buffers, in this order.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub zero_bytes: usize,
    /// Only a routine of one task has loops to cancel.
    pub cancel_flag: bool,
}

/// Roughly how many values a routine's function will have.
pub fn cost(routine: &Routine) -> usize {
    let Routine::Loops(kernel) = routine else { return 500 };
    let mut cost = 0;
    let copies = |nest: &Nest| if nest.accumulators.is_empty() { 4 } else { 16 };
    kernel.body.iter().for_each(|flow| flow.for_each_step(|part| cost += part.nest.nodes.len() * copies(&part.nest)));
    cost
}

pub fn routine(name: String, routine: &Routine, target: Target) -> Result<Generated> {
    match routine {
        Routine::Loops(kernel) => Ok(kernel::generate(name, kernel, target)),
        Routine::Sort(sorting) => {
            let b = Builder::new(name, 2, target, target.lanes());
            let positions = 0..=sorting.operands.len() + sorting.results.len();
            let buffers: Vec<_> = positions.map(|position| control::pointer(&b, b.parameter(0), position)).collect();
            sorting.emit(&b, &buffers, b.parameter(1))?;
            Ok(Generated { function: b.finish(), tasks: sorting.tasks(), extras: Extras::default() })
        }
    }
}
