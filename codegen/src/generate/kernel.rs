//! A kernel's function, which has the form of a task: it takes a table of pointers and the number of the task.

use std::cell::{Cell, OnceCell, RefCell};

use super::control::{self, Steps};
use super::forward::{self, Run, Stored};
use super::nest::{Emitter, Memory};
use super::prefetch::Rows;
use super::sharing::Fraction;
use super::tile::{self, ReductionBlocking, Tile};
use super::{Extras, Generated};
use crate::flow::{BufferId, Flow};
use crate::kernel::{Builder, Condition, Value};
use crate::machine::Machine;
use crate::schedule::{Kernel, Part, REUSING_TASKS, Slot, Threading};
use crate::{Target, Tasks};

pub(super) fn generate(name: String, kernel: &Kernel, target: Target) -> Generated {
    let b = Builder::new(name, 2, target, target.lanes());
    let blocks = if let Threading::Blocks(blocks) = kernel.threading { blocks } else { 1 };
    let reuses = kernel.slots.iter().any(|slot| matches!(slot, Slot::Reused { .. }));
    let tasks = Cell::new(Tasks::exactly(if reuses { REUSING_TASKS } else { blocks }));
    let extras = Cell::default();
    let machine = Machine::new(target);
    let run = |block: Value| {
        // The memory holds only this block, so its pointer is as far before that as the block is into the buffer.
        let local = |slot: &Slot| match *slot {
            Slot::Local(bytes) => Some(b.sub(b.allocate(bytes), b.mul(block, b.index(bytes)))),
            Slot::Reused { position, bytes } => {
                let start = control::pointer(&b, b.parameter(0), position);
                Some(b.sub(start, b.mul(b.sub(block, b.parameter(1)), b.index(bytes))))
            }
            Slot::Passed(_) => None,
        };
        let body = KernelBody {
            b: &b,
            kernel,
            machine: &machine,
            block,
            locals: kernel.slots.iter().map(local).collect(),
            passed: kernel.slots.iter().filter_map(|slot| slot.position()).count(),
            tasks: &tasks,
            extras: &extras,
            kept: OnceCell::new(),
            spare: OnceCell::new(),
            stored: RefCell::default(),
        };
        control::follow(&b, &body, &kernel.body);
    };
    match kernel.threading {
        Threading::Blocks(_) if reuses => b.repeat((b.parameter(1), b.index(blocks), REUSING_TASKS), |block| {
            b.fence();
            run(block);
        }),
        Threading::Blocks(_) => run(b.parameter(1)),
        Threading::Serial | Threading::Spread => run(b.index(0)),
    }
    Generated { function: b.finish(), tasks: tasks.get(), extras: extras.get() }
}

struct KernelBody<'a> {
    b: &'a Builder,
    kernel: &'a Kernel,
    machine: &'a Machine,
    block: Value,
    locals: Vec<Option<Value>>,
    /// How many buffers the table holds. The [`Extras`] follow.
    passed: usize,
    tasks: &'a Cell<Tasks>,
    extras: &'a Cell<Extras>,
    /// Blocked reductions share this.
    kept: OnceCell<Value>,
    spare: OnceCell<Value>,
    stored: RefCell<Stored>,
}

impl KernelBody<'_> {
    /// The address of stack memory that all of the kernel's nests share.
    fn frame_slot(&self, slot: &OnceCell<Value>, bytes: usize) -> Value {
        let b = self.b;
        // The value itself may belong to a branch that has ended.
        let address = *slot.get_or_init(|| b.allocate(bytes));
        b.intern(b.op(address), b.ty(address))
    }

    /// Runs the task's share of a nest's tiles.
    fn spread(&self, emitter: &mut Emitter) {
        let (loops, tasks) = emitter.plan_tasks();
        self.tasks.update(|old| Tasks { usual: old.usual.max(tasks.usual), most: old.most.max(tasks.most) });
        if tasks.usual == 1 {
            return self
                .b
                .when(self.b.compare(Condition::Eq, self.b.parameter(1), self.b.index(0)), || emitter.loops(0, None));
        }
        let share = emitter.share(Fraction::of_task(self.b), loops);
        emitter.loops(0, Some(share));
    }

    /// What the nest before a contraction, which is usually its packing, will read in the next block.
    fn upcoming(&self, current: &Part) -> Option<Rows> {
        let b = self.b;
        let Threading::Blocks(_) = self.kernel.threading else { return None };
        let part = self.kernel.body.windows(2).find_map(|pair| match pair {
            [Flow::Do(before), Flow::Do(part)] if std::ptr::eq(part, current) => Some(before),
            _ => None,
        })?;
        if current.nest.contraction().is_none() || part.nest.contraction().is_some() {
            return None;
        }
        let tile = Tile::of_one_point(&part.nest);
        let memory = PartMemory { body: self, slots: &part.slots };
        Emitter::new(b, self.machine, &part.nest, &tile, &memory, b.add(self.block, b.index(1)), false).footprint()
    }
}

impl Steps for KernelBody<'_> {
    type Step = Part;

    fn run(&self, part: &Part) {
        let b = self.b;
        let memory = PartMemory { body: self, slots: &part.slots };
        let mut upcoming = self.upcoming(part);
        for piece in part.nest.clone().split_index_set() {
            let (nest, tile) = tile::choose(piece.coalesced(), self.machine);
            let mut emitter = Emitter::new(b, self.machine, &nest, &tile, &memory, self.block, part.in_place);
            emitter.upcoming = upcoming.take();
            b.when(emitter.has_points(), || match self.kernel.threading {
                Threading::Spread => self.spread(&mut emitter),
                Threading::Serial | Threading::Blocks(_) => emitter.loops(0, None),
            });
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
    body: &'a KernelBody<'a>,
    slots: &'a [BufferId],
}

impl Memory for PartMemory<'_> {
    fn pointer(&self, slot: usize) -> Value {
        self.body.address(self.slots[slot])
    }

    fn is_local(&self, slot: usize) -> bool {
        self.body.locals[self.slots[slot].index()].is_some()
    }

    fn stored(&self, slot: usize) -> Option<(&RefCell<Stored>, BufferId)> {
        Some((self.body.stored()?, self.slots[slot]))
    }

    fn kept(&self) -> Value {
        self.body.frame_slot(&self.body.kept, ReductionBlocking::MAX_BYTES)
    }

    fn spare(&self) -> Value {
        self.body.frame_slot(&self.body.spare, 2 * 8 * self.body.b.lanes)
    }

    fn sizes(&self) -> Value {
        let KernelBody { b, extras, passed, .. } = self.body;
        extras.update(|extras| Extras { sizes: true, ..extras });
        control::pointer(b, b.parameter(0), passed + 2)
    }

    fn zeros(&self, bytes: usize) -> Value {
        let KernelBody { b, extras, passed, .. } = self.body;
        extras.update(|extras| Extras { zero_bytes: extras.zero_bytes.max(bytes), ..extras });
        control::pointer(b, b.parameter(0), *passed)
    }
}
