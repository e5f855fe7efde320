//! A kernel's function, which has the form of a task: it takes a table of pointers and the number of the task.

use std::cell::{Cell, OnceCell, RefCell};

use super::control::{self, Steps};
use super::forward::{self, Run, Stored};
use super::nest::{Emitter, Memory, Share};
use super::prefetch::Rows;
use super::tile::{self, Passes, Tile};
use super::values::quotient;
use super::{Extras, Generated};
use crate::Target;
use crate::flow::{BufferId, Flow};
use crate::kernel::{Builder, Condition, Value};
use crate::loops::Nest;
use crate::schedule::{Kernel, PARALLEL_CYCLES, Part, Slot, Threading};

/// More tasks than this balance the threads no better.
const MAX_TASKS: usize = 64;

pub(super) fn generate(name: String, kernel: &Kernel, target: Target) -> Generated {
    let b = Builder::new(name, 2, target, target.lanes());
    let block = if let Threading::Blocks(_) = kernel.threading { b.parameter(1) } else { b.index(0) };
    // A local buffer holds only this task's block, so its pointer is as far before the frame as that block is into it.
    let local = |slot: &Slot| match *slot {
        Slot::Local(bytes) => Some(b.sub(b.allocate(bytes), b.mul(block, b.index(bytes)))),
        Slot::Passed(_) => None,
    };
    let locals: Vec<_> = kernel.slots.iter().map(local).collect();
    let passed = locals.iter().filter(|local| local.is_none()).count();
    let tasks = Cell::new(if let Threading::Blocks(blocks) = kernel.threading { blocks } else { 1 });
    let generator = Generator {
        b: &b,
        kernel,
        target,
        block,
        locals,
        passed,
        tasks,
        extras: Cell::default(),
        kept: OnceCell::new(),
        stored: RefCell::default(),
    };
    control::follow(&b, &generator, &kernel.body);
    let (tasks, extras) = (generator.tasks.get(), generator.extras.get());
    Generated { function: b.finish(), tasks, extras }
}

struct Generator<'a> {
    b: &'a Builder,
    kernel: &'a Kernel,
    target: Target,
    block: Value,
    locals: Vec<Option<Value>>,
    /// How many buffers the table holds. The zeros and the cancel flag follow.
    passed: usize,
    tasks: Cell<usize>,
    extras: Cell<Extras>,
    /// The nests that run in passes share this.
    kept: OnceCell<Value>,
    stored: RefCell<Stored>,
}

impl Generator<'_> {
    /// Deals a nest's tiles out to the tasks, from its outermost loop inwards. Gives how many tasks have work.
    fn shares(&self, nest: &Nest, tile: &Tile, in_place: bool) -> (Vec<Share>, usize) {
        let (b, lanes) = (self.b, self.target.lanes());
        let wanted = (nest.cycles(lanes) * 2 / PARALLEL_CYCLES).clamp(2, MAX_TASKS).next_power_of_two();
        let (mut counts, mut tasks) = (Vec::new(), 1);
        for &axis in &tile.order {
            let (whole, rest) = Emitter::tiles(nest, tile, axis, lanes, !in_place);
            let (tiles, room) = (whole + usize::from(rest > 0), wanted.div_ceil(tasks));
            // A few tiles too many would make some tasks twice as long as the others.
            let passes = tile.passes.filter(|_| tile.vector == Some(axis));
            counts.push(match passes {
                _ if room == 1 => 1,
                Some(passes) => passes.strips,
                None if tiles <= 2 * room => tiles,
                None => room,
            });
            tasks *= counts[counts.len() - 1];
            if passes.is_some() {
                break;
            }
        }
        let (mut rest, mut inner) = (b.parameter(1), tasks);
        let share = |parts: usize| {
            inner /= parts;
            let part = if parts == 1 { b.index(0) } else { quotient(b, rest, inner, tasks) };
            rest = b.sub(rest, b.mul(part, b.index(inner)));
            Share { part, parts }
        };
        (counts.into_iter().map(share).collect(), tasks)
    }

    /// What the nest before a product, which is usually its packing, will read in the next block.
    fn upcoming(&self, product: &Part) -> Option<Rows> {
        let (b, Threading::Blocks(_)) = (self.b, self.kernel.threading) else { return None };
        let part = self.kernel.body.windows(2).find_map(|pair| match pair {
            [Flow::Do(before), Flow::Do(part)] if std::ptr::eq(part, product) => Some(before),
            _ => None,
        })?;
        (product.nest.product().is_some() && part.nest.product().is_none()).then_some(())?;

        let (tile, memory) = (Tile::of_one_point(&part.nest), PartMemory { generator: self, slots: &part.slots });
        Emitter::new(b, &part.nest, &tile, &memory, b.add(self.block, b.index(1)), false).footprint()
    }
}

impl Steps for Generator<'_> {
    type Step = Part;

    fn run(&self, part: &Part) {
        let (b, memory) = (self.b, PartMemory { generator: self, slots: &part.slots });
        let mut upcoming = self.upcoming(part);
        for piece in part.nest.clone().pieces() {
            let (nest, tile) = tile::choose(piece.coalesced(), self.target);
            let mut emitter = Emitter::new(b, &nest, &tile, &memory, self.block, part.in_place);
            emitter.upcoming = upcoming.take();
            if self.kernel.threading == Threading::Spread {
                let (shares, tasks) = self.shares(&nest, &tile, part.in_place);
                self.tasks.set(self.tasks.get().max(tasks));
                b.when(b.compare(Condition::Lt, b.parameter(1), b.index(tasks)), || emitter.loops(0, &shares));
            } else {
                emitter.loops(0, &[]);
            }
        }
        b.fence();
    }

    fn address(&self, buffer: BufferId) -> Value {
        match (self.kernel.slots[buffer.index()], self.locals[buffer.index()]) {
            (Slot::Passed(position), _) => control::pointer(self.b, self.b.parameter(0), position),
            (_, local) => local.expect("every local has its memory"),
        }
    }

    fn carried(&self, flow: &Flow<Part>) -> Vec<(BufferId, Run)> {
        forward::carried(flow)
    }

    fn stored(&self) -> Option<&RefCell<Stored>> {
        (self.kernel.threading == Threading::Serial).then_some(&self.stored)
    }

    fn cancel_flag(&self) -> Value {
        self.extras.update(|extras| Extras { cancel_flag: true, ..extras });
        control::pointer(self.b, self.b.parameter(0), self.passed + 1)
    }
}

struct PartMemory<'a> {
    generator: &'a Generator<'a>,
    slots: &'a [BufferId],
}

impl Memory for PartMemory<'_> {
    fn pointer(&self, slot: usize) -> Value {
        self.generator.address(self.slots[slot])
    }

    fn is_local(&self, slot: usize) -> bool {
        self.generator.locals[self.slots[slot].index()].is_some()
    }

    fn stored(&self, slot: usize) -> Option<(&RefCell<Stored>, BufferId)> {
        Some((self.generator.stored()?, self.slots[slot]))
    }

    fn kept(&self) -> Value {
        let Generator { b, kept, .. } = self.generator;
        // The value itself may belong to a branch that has ended.
        let address = *kept.get_or_init(|| b.allocate(Passes::MAX_BYTES));
        b.intern(b.op(address), b.ty(address))
    }

    fn zeros(&self, bytes: usize) -> Value {
        let Generator { b, extras, passed, .. } = self.generator;
        extras.update(|extras| Extras { zero_bytes: extras.zero_bytes.max(bytes), ..extras });
        control::pointer(b, b.parameter(0), *passed)
    }
}
