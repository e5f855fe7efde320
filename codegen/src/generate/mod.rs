//! From a schedule to kernel IR: a function for each routine, and the entry point that calls them.

mod access;
mod blocking;
mod control;
mod driver;
mod forward;
mod kernel;
mod limits;
mod loops;
mod nest;
mod prefetch;
mod sharing;
mod summation;
mod tile;
mod values;

use luffer_hlo::{ElementType, Result, Shape, Tensor};

use self::driver::{Driver, Location};
use crate::kernel::{Builder, Function};
use crate::loops::Nest;
use crate::plan::{Buffer, Home};
use crate::schedule::{Routine, Schedule, Workspace};
use crate::{Argument, Options, Target, Tasks, threads};

/// All the kernel IR of a computation.
pub struct Program {
    /// The entry point, each routine, and then what the entry point is split into.
    pub functions: Vec<Function>,
    /// Of each routine.
    pub tasks: Vec<Tasks>,
    /// What to pass as each input of the entry point.
    pub arguments: Vec<Argument>,
}

impl Program {
    pub fn routine(&self, number: usize) -> &Function {
        &self.functions[1 + number]
    }
}

pub struct Generated {
    pub function: Function,
    pub tasks: Tasks,
    pub extras: Extras,
}

/// What a routine needs in its table after its buffers, in this order.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub zero_bytes: usize,
    /// Only a routine of one task has loops to cancel.
    pub cancel_flag: bool,
    /// The values of the symbols.
    pub sizes: bool,
}

pub struct Generator<'a> {
    pub schedule: &'a Schedule,
    pub workspace: &'a Workspace,
    pub options: &'a Options,
}

impl Generator<'_> {
    pub fn routines(&self) -> Result<Vec<Generated>> {
        let routines = &self.schedule.routines;
        let names = self.schedule.names();
        let costs: Vec<usize> = routines.iter().map(cost).collect();
        let generate =
            |(): &mut (), number: usize| routine(names[number].clone(), &routines[number], self.options.target);
        threads::map(&costs, || (), generate).into_iter().collect()
    }

    pub fn add_driver(&self, routines: Vec<Generated>) -> Result<Program> {
        let Options { target, profile, .. } = *self.options;
        let (locations, mut arguments) = self.locate_buffers();
        let mut input = |argument| {
            arguments.push(argument);
            Location::Input(arguments.len() - 1)
        };
        let zero_bytes = routines.iter().map(|routine| routine.extras.zero_bytes).max().filter(|&bytes| bytes > 0);
        let zeros = zero_bytes.map(|bytes| Tensor::new(Shape::new(ElementType::U8, &[bytes]), vec![0_u8; bytes]));
        let zeros = zeros.transpose()?.map(Argument::Constant).map(&mut input);
        let sizes = routines.iter().any(|routine| routine.extras.sizes).then(|| input(Argument::Sizes));
        let driver = Driver { target, routines: &routines, locations: &locations, zeros, sizes, profile };
        let (entry, parts) = driver.generate(&self.schedule.flow);
        let tasks = routines.iter().map(|routine| routine.tasks).collect();
        let functions = [entry].into_iter().chain(routines.into_iter().map(|routine| routine.function)).chain(parts);
        Ok(Program { functions: functions.collect(), tasks, arguments })
    }

    /// Where each buffer is, and the arguments of the entry point: only the inputs that it reads.
    fn locate_buffers(&self) -> (Vec<Option<Location>>, Vec<Argument>) {
        let Schedule { buffers, flow, .. } = self.schedule;
        let mut is_used = vec![false; buffers.len()];
        flow.iter().for_each(|flow| flow.for_each_buffer(|buffer| is_used[buffer.index()] = true));
        let mut arguments = Vec::new();
        let location = |(number, buffer): (usize, &Buffer)| match &buffer.home {
            Home::Input(argument) => is_used[number].then(|| {
                arguments.push(argument.clone());
                Location::Input(arguments.len() - 1)
            }),
            Home::Output(position) => Some(Location::Output(*position)),
            Home::Temporary => self.workspace.places[number].as_ref().map(|(offset, _)| Location::Workspace(*offset)),
        };
        (buffers.iter().enumerate().map(location).collect(), arguments)
    }
}

/// Roughly how many values a routine's function will have.
fn cost(routine: &Routine) -> usize {
    let Routine::Loops(kernel) = routine else { return 500 };
    let mut cost = 0;
    let instances = |nest: &Nest| if nest.accumulators.is_empty() { 4 } else { 16 };
    kernel
        .body
        .iter()
        .for_each(|flow| flow.for_each_step(|part| cost += part.nest.nodes.len() * instances(&part.nest)));
    cost
}

fn routine(name: String, routine: &Routine, target: Target) -> Result<Generated> {
    match routine {
        Routine::Loops(kernel) => Ok(kernel::generate(name, kernel, target)),
        Routine::Sort(sorting) => {
            let b = Builder::new(name, 2, target, target.lanes());
            let positions = 0..=sorting.operands.len() + sorting.results.len();
            let buffers: Vec<_> = positions.map(|position| control::pointer(&b, b.parameter(0), position)).collect();
            sorting.emit(&b, &buffers, b.parameter(1))?;
            Ok(Generated { function: b.finish(), tasks: Tasks::exactly(sorting.tasks()), extras: Extras::default() })
        }
    }
}
