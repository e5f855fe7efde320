//! From nests to kernels: which run together, on how many threads, and where their buffers are.

mod group;
mod order;
mod print;
mod verify;
mod workspace;

use std::mem::take;

use luffer_hlo::{ElementType, Shape};
use luffer_runtime::abi::{LibraryCall, STACK_BYTES};
use rustc_hash::FxHashMap;
pub use verify::verify;
pub use workspace::Workspace;

use self::group::Unit;
use crate::flow::{BufferId, Flow, Mapped, Touches};
use crate::loops::{Access, Expr, Index, Nest, Node, Role};
use crate::machine::Machine;
use crate::plan::{Action, Buffer, Home, Origin, Plan, Work};
use crate::sort::Sorting;

/// The most that a kernel's local buffers take of its stack. The rest is for blocked reductions, spills and callers.
const FRAME_BYTES: usize = STACK_BYTES - (192 << 10);
/// As many as the largest usual machines have threads. Each costs the memory of a block that is too large for the
/// stack.
pub const REUSING_TASKS: usize = 64;
/// The most nodes in a kernel of small nests. A smaller one is more likely to have twins, and compiles beside others.
const SERIAL_NODES: usize = 4000;
/// What the loops and addresses of a nest add to a function, counted in nodes.
const NEST_NODES: usize = 20;

/// One function. It knows its buffers only by their slots, so equal work on other buffers shares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub body: Vec<Flow<Part>>,
    pub slots: Vec<Slot>,
    pub threading: Threading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Threading {
    Serial,
    /// The one nest's own loops are shared out.
    Spread,
    /// Each task runs every nest, at one of this many points of their block axis.
    Blocks(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    /// The pointer is this entry of the kernel's arguments.
    Passed(usize),
    /// The bytes of one block, on the stack.
    Local(usize),
    /// As `Passed`, of a buffer that has only the bytes of one block for each task. The kernel then has
    /// [`REUSING_TASKS`] tasks, each of which runs several blocks.
    Reused { position: usize, bytes: usize },
}

impl Slot {
    pub fn position(self) -> Option<usize> {
        if let Self::Passed(position) | Self::Reused { position, .. } = self { Some(position) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub nest: Nest,
    /// The kernel's slot for each of the nest's.
    pub slots: Vec<BufferId>,
    /// Whether it may read what it writes, and so must not visit a point twice.
    pub in_place: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    Loops(Kernel),
    Sort(Sorting),
}

#[derive(Clone, Copy)]
pub enum Callee {
    Routine(usize),
    Library(usize),
}

pub struct Launch {
    pub callee: Callee,
    pub buffers: Vec<BufferId>,
    pub origin: Origin,
}

impl Touches for Launch {
    fn buffers(&self) -> &[BufferId] {
        &self.buffers
    }
}

pub struct Schedule {
    pub buffers: Vec<Buffer>,
    pub routines: Vec<Routine>,
    pub library_calls: Vec<LibraryCall>,
    pub flow: Vec<Flow<Launch>>,
}

impl Schedule {
    /// In program order.
    pub fn launches(&self) -> Vec<&Launch> {
        let mut launches = Vec::new();
        self.flow.iter().for_each(|flow| flow.for_each_step(|launch| launches.push(launch)));
        launches
    }
}

pub fn schedule(Plan { mut buffers, flow }: Plan, machine: &Machine) -> Schedule {
    let mut touches = vec![0; buffers.len()];
    flow.iter().for_each(|flow| flow.for_each_buffer(|buffer| touches[buffer.index()] += 1));
    let units = group::group(flow, &buffers, machine);
    let (routines, library_calls, reused) = Default::default();
    let mut scheduler = Scheduler { buffers: &buffers, machine, touches, routines, library_calls, reused };
    let flow = scheduler.list(units);
    let Scheduler { routines, library_calls, reused, .. } = scheduler;
    for (buffer, bytes) in reused {
        buffers[buffer.index()].shape = Shape::new(ElementType::U8, &[REUSING_TASKS, bytes]);
    }
    let mut numbered: Vec<_> = routines.into_iter().collect();
    numbered.sort_unstable_by_key(|&(_, number)| number);
    let routines = numbered.into_iter().map(|(routine, _)| routine).collect();
    Schedule { buffers, routines, library_calls, flow }
}

struct Scheduler<'a> {
    buffers: &'a [Buffer],
    machine: &'a Machine,
    /// How many steps of the whole plan name each buffer.
    touches: Vec<usize>,
    routines: FxHashMap<Routine, usize>,
    library_calls: Vec<LibraryCall>,
    /// Each buffer in a [`Slot::Reused`], with the bytes of a block.
    reused: Vec<(BufferId, usize)>,
}

/// The nodes of a flow that one thread runs; `None` if it needs more, or a library.
fn serial_size(flow: &Flow<Unit>) -> Option<usize> {
    let mut size = Some(0);
    flow.for_each_step(|unit| match unit {
        Unit::Serial(Work { action: Action::Nest(nest), .. }) => {
            size = size.map(|size| size + nest.nodes.len() + NEST_NODES)
        }
        _ => size = None,
    });
    size.filter(|&size| size <= 4 * SERIAL_NODES || flow.selector().is_none())
}

impl Scheduler<'_> {
    fn list(&mut self, units: Vec<Flow<Unit>>) -> Vec<Flow<Launch>> {
        let mut launches = Vec::new();
        let mut run = Vec::new();
        let mut run_size = 0;
        for unit in units {
            let size = serial_size(&unit);
            if !run.is_empty() && size.is_none_or(|size| run_size + size > SERIAL_NODES) {
                launches.push(Flow::Do(self.kernel(take(&mut run), Threading::Serial)));
                run_size = 0;
            }
            if let Some(size) = size {
                run_size += size;
                run.push(unit.map(&|buffer| buffer, &mut |unit| match unit {
                    Unit::Serial(work) => work,
                    _ => unreachable!("only serial flows have a size"),
                }));
                continue;
            }
            launches.push(match unit.map_lists(|list| self.list(list)) {
                Mapped::Control(control) => control,
                Mapped::Step(unit) => Flow::Do(self.unit(unit)),
            });
        }
        launches.extend((!run.is_empty()).then(|| Flow::Do(self.kernel(run, Threading::Serial))));
        launches
    }

    fn unit(&mut self, unit: Unit) -> Launch {
        match unit {
            Unit::Blocks(works, blocks) => {
                self.kernel(works.into_iter().map(Flow::Do).collect(), Threading::Blocks(blocks))
            }
            Unit::Serial(work) | Unit::Alone(work) => {
                let callee = match work.action {
                    Action::Sort(sorting) => self.routine(Routine::Sort(sorting)),
                    Action::Library(call) => {
                        self.library_calls.push(call);
                        Callee::Library(self.library_calls.len() - 1)
                    }
                    Action::Nest(_) | Action::Copy => return self.kernel(vec![Flow::Do(work)], Threading::Spread),
                };
                Launch { callee, buffers: work.buffers, origin: work.origin }
            }
        }
    }

    fn routine(&mut self, routine: Routine) -> Callee {
        let next = self.routines.len();
        Callee::Routine(*self.routines.entry(routine).or_insert(next))
    }

    /// The temporaries that a kernel's blocks do not keep to their own slices of. Grouping has checked only those that
    /// pass from one nest to another.
    fn unsliced(&self, body: &[Flow<Work>], threading: Threading) -> Vec<BufferId> {
        let Threading::Blocks(blocks) = threading else { return Vec::new() };
        let mut unsliced = Vec::new();
        for step in body {
            let Flow::Do(Work { action: Action::Nest(nest), buffers, .. }) = step else { continue };
            for (access, node) in nest.accesses() {
                let Buffer { shape, home, .. } = &self.buffers[buffers[access.slot].index()];
                if matches!(home, Home::Temporary) && !stays_in_slice(nest, access, node, shape.bytes() / blocks) {
                    unsliced.push(buffers[access.slot]);
                }
            }
        }
        unsliced
    }

    fn kernel(&mut self, body: Vec<Flow<Work>>, threading: Threading) -> Launch {
        let mut numbers = FxHashMap::default();
        let mut used = Vec::<(BufferId, usize)>::new();
        for flow in &body {
            flow.for_each_buffer(|buffer| {
                let number = *numbers.entry(buffer).or_insert(used.len());
                if number == used.len() {
                    used.push((buffer, 0));
                }
                used[number].1 += 1;
            });
        }
        let unsliced = self.unsliced(&body, threading);
        let mut passed = Vec::new();
        let mut frame = 0;
        let slot = |(buffer, touches): (BufferId, usize)| {
            let Buffer { shape, home, .. } = &self.buffers[buffer.index()];
            let (bytes, is_shared) = match threading {
                Threading::Serial => (shape.bytes(), shape.bytes() > self.machine.l1_bytes / 2),
                Threading::Blocks(blocks) => (shape.bytes() / blocks, touches == 1 || unsliced.contains(&buffer)),
                Threading::Spread => (0, true),
            };
            let is_local = matches!(home, Home::Temporary) && touches == self.touches[buffer.index()] && !is_shared;
            if is_local && frame + bytes.next_multiple_of(64) <= FRAME_BYTES {
                frame += bytes.next_multiple_of(64);
                return Slot::Local(bytes);
            }
            let position = passed.len();
            passed.push(buffer);
            if is_local && matches!(threading, Threading::Blocks(blocks) if blocks >= 2 * REUSING_TASKS) {
                self.reused.push((buffer, bytes));
                return Slot::Reused { position, bytes };
            }
            Slot::Passed(position)
        };
        let slots = used.into_iter().map(slot).collect();
        let rename = |buffer: BufferId| BufferId(numbers[&buffer] as u32);
        let mut origin = Origin::new();
        let mut part = |work: Work| {
            let Action::Nest(nest) = work.action else { unreachable!("kernels are made of nests") };
            let storage = |slot: usize| self.buffers[work.buffers[slot].index()].storage;
            let is_stored = |slot| nest.stores.iter().any(|store| storage(store.to.slot) == storage(slot));
            let in_place = nest.loads().any(|(access, _)| is_stored(access.slot));
            origin.extend(work.origin);
            Part { nest, slots: work.buffers.into_iter().map(rename).collect(), in_place }
        };
        let body = body.into_iter().map(|flow| flow.map(&rename, &mut part)).collect();
        Launch { callee: self.routine(Routine::Loops(Kernel { body, slots, threading })), buffers: passed, origin }
    }
}

/// Whether each block of a nest keeps an access within its own slice of the buffer.
fn stays_in_slice(nest: &Nest, access: &Access, node: &Node, slice_bytes: usize) -> bool {
    let is_block = |&atom: &_| matches!(nest[atom].expr, Expr::Axis(axis) if nest.axes[axis].role == Role::Block);
    let Some(block) = access.at.atoms().find(is_block) else { return false };
    let elements = (slice_bytes / node.element.bytes()) as i64;
    let (least, greatest) = nest.range(&(access.at.clone() - &(&Index::of(block) * elements)));
    0 <= least && greatest < elements
}
