//! How the tasks of a launch share a nest's tiles. Their number is known only at run time.
//!
//! The outer loops are taken as one, and each task runs an even part of its trips. Of 6 panels with 22 rows of tiles
//! each, task 2 of 16 has trips 16 to 23: the last six rows of panel 0, and the first two of panel 1.

use super::driver::TASK_COUNT;
use super::nest::Emitter;
use crate::Tasks;
use crate::kernel::{Access, Binary, Builder, Lane, Value};

/// More tasks than this balance a few threads no better.
const USUAL_TASKS: usize = 64;
/// Two for each thread of the largest machines.
const MOST_TASKS: usize = 256;
/// The bits of a [`Fraction`].
const FRACTION_BITS: usize = 16;

/// Where a task's part of any range starts and ends, in fixed point. One pair of divisions serves all of a kernel's
/// nests.
#[derive(Clone, Copy)]
pub(super) struct Fraction([Value; 2]);

impl Fraction {
    pub fn of_task(b: &Builder) -> Self {
        let count = b.load(Lane::I64.scalar(), Access::at(b.parameter(0), TASK_COUNT));
        // Rounding up gives each task one trip where there are as many of both.
        let bound = |task| {
            let scaled = b.shl(task, b.index(FRACTION_BITS));
            b.binary(Binary::DivUnsigned, b.add(scaled, b.sub(count, b.index(1))), count)
        };
        Self([b.parameter(1), b.add(b.parameter(1), b.index(1))].map(bound))
    }
}

/// The trips that a task runs, of the next so many loops taken as one.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub start: Value,
    pub end: Value,
    pub loops: usize,
}

impl Emitter<'_> {
    /// How many of the outer loops are shared out, and among how many tasks.
    pub fn plan_tasks(&self) -> (usize, Tasks) {
        // A task should be at least half of the least work that is worth a second thread.
        let worthwhile = (self.nest.cycles(self.machine) * 2 / self.machine.parallel_cycles).clamp(2, MOST_TASKS);
        let wanted = worthwhile.next_power_of_two();
        // A few trips too many would make some tasks twice as long as the others.
        let about = |count: usize, trips: usize| if trips <= 2 * count { trips } else { count };
        let among = |trips| Tasks { usual: about(wanted.min(USUAL_TASKS), trips), most: about(wanted, trips) };
        let mut trips = 1;
        for (level, &axis) in self.tile.order.iter().enumerate() {
            if trips >= wanted {
                return (level, among(trips));
            }
            let outer = trips;
            trips *= self.most_trips(axis);
            if let Some(blocking) = self.tile.blocking.filter(|_| self.tile.vector == Some(axis)) {
                // A narrower strip is slower for each column, so there are more only where threads would be idle.
                let usual = (outer * blocking.strips).min(2 * USUAL_TASKS);
                return (level + 1, Tasks { usual, most: trips.min(wanted).max(usual) });
            }
        }
        (self.tile.order.len(), among(trips))
    }

    pub fn share(&mut self, Fraction(bounds): Fraction, loops: usize) -> Share {
        let b = self.b;
        let trips = self.trips(&self.tile.order[..loops]);
        let [start, end] = bounds.map(|bound| b.shr_logical(b.mul(trips, bound), b.index(FRACTION_BITS)));
        Share { start, end, loops }
    }
}
