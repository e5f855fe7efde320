//! The entry point, which launches the kernels in order, through the loops and branches that span several.
//!
//! Only those loops and branches become code. The launches between them are data: a *launch list*, which one small
//! loop walks. So the time that Cranelift spends here does not grow with the number of kernels.
//!
//! A launch is a record of 64-bit entries:
//!
//! | Entry | Holds |
//! |---|---|
//! | [`CALLEE`] | The distance from this entry to the kernel, or the number of a library call |
//! | [`TASKS`], [`MOST_TASKS`] | The kernel's [`Tasks`]; zero for a library call |
//! | [`STEP`] | The launch's number in a profile |
//! | [`COUNT`] | How many pointers the callee takes |
//! | [`POINTERS`] and on | Each of them, as a [`Pointer`] |

use std::mem::offset_of;

use luffer_runtime::abi::Host;

use super::Generated;
use super::control::{self, Steps};
use crate::flow::{BufferId, Flow};
use crate::kernel::{Access, Builder, Callee, Condition, Datum, Function, FunctionId, Lane, Value};
use crate::schedule::{self, Launch};
use crate::{Target, Tasks};

const CALLEE: usize = 0;
const TASKS: usize = 1;
const MOST_TASKS: usize = 2;
const STEP: usize = 3;
const COUNT: usize = 4;
const POINTERS: usize = 5;

/// Where a kernel finds how many tasks its launch has: the offset from its table of pointers.
pub(super) const TASK_COUNT: i32 = -8;

/// The parameters of the entry point, which every function here starts with.
const INPUTS: u32 = 0;
const OUTPUTS: u32 = 1;
const WORKSPACE: u32 = 2;
const HOST: u32 = 3;
const PARAMETERS: [u32; 4] = [INPUTS, OUTPUTS, WORKSPACE, HOST];

/// The most calls, loops and branches in one list of one function, which keeps compile time linear.
const MAX_LIST: usize = 128;

/// Where the entry point finds a buffer.
#[derive(Clone, Copy)]
pub enum Location {
    Input(usize),
    Output(usize),
    Workspace(usize),
}

/// So many bytes into the workspace; or the pointer that is stored so many bytes into another parameter.
#[derive(Clone, Copy)]
struct Pointer {
    parameter: u32,
    offset: usize,
}

impl Pointer {
    const CANCEL_FLAG: Self = Self { parameter: HOST, offset: offset_of!(Host, cancel) };
    /// In a record, the parameter takes this many low bits, and the offset the rest.
    const PARAMETER_BITS: u32 = PARAMETERS.len().ilog2();

    fn to(location: Location) -> Self {
        match location {
            Location::Input(position) => Self { parameter: INPUTS, offset: 8 * position },
            Location::Output(position) => Self { parameter: OUTPUTS, offset: 8 * position },
            Location::Workspace(offset) => Self { parameter: WORKSPACE, offset },
        }
    }

    fn value(self, b: &Builder) -> Value {
        let address = b.add(b.parameter(self.parameter), b.index(self.offset));
        if self.parameter == WORKSPACE { address } else { control::pointer(b, address, 0) }
    }

    fn encode(self) -> Datum {
        Datum::Integer((self.offset as i64) << Self::PARAMETER_BITS | i64::from(self.parameter))
    }

    /// The value of a pointer that is known only at run time. `parameters` is a copy of them in memory.
    fn decode(b: &Builder, encoded: Value, parameters: Value) -> Value {
        let parameter = b.and(encoded, b.index(PARAMETERS.len() - 1));
        let offset = b.shr_logical(encoded, b.index(Self::PARAMETER_BITS));
        let address = b.add(b.load(Lane::I64.scalar(), element(parameters, parameter, 0)), offset);
        // A branch here would be hard to predict, so the workspace's pointers load something harmless.
        let is_direct = b.compare(Condition::Eq, parameter, b.index(WORKSPACE));
        let stored = control::pointer(b, b.select(is_direct, parameters, address), 0);
        b.select(is_direct, address, stored)
    }
}

/// Entry `first + index` of an array of 64-bit entries.
fn element(array: Value, index: Value, first: usize) -> Access {
    Access { index: Some((index, 8)), ..Access::at(array, 8 * first as i32) }
}

pub struct Driver<'a> {
    pub target: Target,
    pub routines: &'a [Generated],
    pub locations: &'a [Option<Location>],
    /// The inputs that hold zeros and the symbols' values, if a kernel needs them.
    pub zeros: Option<Location>,
    pub sizes: Option<Location>,
    pub profile: bool,
}

enum Call {
    /// Walks a launch list.
    Launches(Vec<Datum>),
    /// Runs a part of a list that was too long for one function.
    Outlined(FunctionId),
}

/// What the loop over launch lists must be able to do.
#[derive(Default)]
struct Needs {
    pointers: usize,
    library_calls: bool,
    serial_kernels: bool,
    parallel_kernels: bool,
}

/// What has been gathered from the flow so far.
#[derive(Default)]
struct Gathered {
    steps: usize,
    needs: Needs,
    outlined: Vec<Function>,
}

impl Driver<'_> {
    /// The entry point, and the functions that it calls. In the linked code the routines lie between the two.
    pub fn generate(&self, flow: &[Flow<Launch>]) -> (Function, Vec<Function>) {
        let mut gathered = Gathered::default();
        let calls = self.calls(flow, &mut gathered);
        if let [Flow::Do(Call::Launches(list))] = &calls[..] {
            let b = self.builder("entry".into(), PARAMETERS.len());
            self.walk(&b, bounds(&b, list), &gathered.needs);
            return (b.finish(), Vec::new());
        }
        let b = self.builder("launch_list".into(), PARAMETERS.len() + 2);
        self.walk(&b, [4, 5].map(|position| b.parameter(position)), &gathered.needs);
        let others = [b.finish()].into_iter().chain(gathered.outlined);
        (self.function("entry".into(), &calls), others.collect())
    }

    /// The function at a position among those that follow the routines. The first walks launch lists.
    fn after_routines(&self, position: usize) -> FunctionId {
        FunctionId((1 + self.routines.len() + position) as u32)
    }

    fn builder(&self, name: String, parameter_count: usize) -> Builder {
        Builder::new(name, parameter_count, self.target, self.target.lanes())
    }

    fn pointer(&self, buffer: BufferId) -> Pointer {
        Pointer::to(self.locations[buffer.index()].expect("every buffer that is used has a location"))
    }

    /// The same flow, with neighbouring launches joined in lists.
    fn calls(&self, list: &[Flow<Launch>], gathered: &mut Gathered) -> Vec<Flow<Call>> {
        let mut calls = Vec::new();
        for flow in list {
            match flow {
                Flow::Do(launch) => {
                    let record = self.record(launch, gathered);
                    match calls.last_mut() {
                        Some(Flow::Do(Call::Launches(list))) => list.extend(record),
                        _ => calls.push(Flow::Do(Call::Launches(record))),
                    }
                }
                Flow::While(flag, lists) => {
                    calls.push(Flow::While(*flag, lists.each_ref().map(|list| self.calls(list, gathered))));
                }
                Flow::Case(index, lists) => {
                    calls.push(Flow::Case(*index, lists.iter().map(|list| self.calls(list, gathered)).collect()));
                }
            }
        }
        while calls.len() > MAX_LIST {
            let outline = |part| {
                let number = gathered.outlined.len();
                gathered.outlined.push(self.function(format!("entry_part_{number}"), part));
                Flow::Do(Call::Outlined(self.after_routines(1 + number)))
            };
            calls = calls.chunks(MAX_LIST).map(outline).collect();
        }
        calls
    }

    fn record(&self, launch: &Launch, Gathered { steps, needs, .. }: &mut Gathered) -> Vec<Datum> {
        let integer = |value: usize| Datum::Integer(value as i64);
        let mut record = vec![integer(0); POINTERS];
        record.extend(launch.buffers.iter().map(|&buffer| self.pointer(buffer).encode()));
        match launch.callee {
            schedule::Callee::Library(number) => {
                record[CALLEE] = integer(number);
                needs.library_calls = true;
            }
            schedule::Callee::Routine(number) => {
                let Generated { tasks, extras, .. } = self.routines[number];
                assert!(tasks.usual > 0, "a kernel has a task");
                record[CALLEE] = Datum::DistanceTo(FunctionId(1 + number as u32));
                record[TASKS] = integer(tasks.usual);
                record[MOST_TASKS] = integer(tasks.most);
                // Each has its own position, so the flag fills in for one that the program lacks.
                if extras.zero_bytes > 0 || extras.cancel_flag || extras.sizes {
                    let pointer = |location: Option<Location>| location.map_or(Pointer::CANCEL_FLAG, Pointer::to);
                    record.extend([self.zeros, None, self.sizes].map(pointer).map(Pointer::encode));
                }
                needs.serial_kernels |= tasks.usual == 1;
                needs.parallel_kernels |= tasks.usual > 1;
            }
        }
        let count = record.len() - POINTERS;
        record[COUNT] = integer(count);
        record[STEP] = integer(*steps);
        needs.pointers = needs.pointers.max(count);
        *steps += 1;
        record
    }

    fn function(&self, name: String, calls: &[Flow<Call>]) -> Function {
        let b = self.builder(name, PARAMETERS.len());
        control::follow(&b, &Body { driver: self, b: &b }, calls);
        b.finish()
    }

    /// Makes each launch from `start` to `end`, and returns from the function if one fails.
    fn walk(&self, b: &Builder, [start, end]: [Value; 2], needs: &Needs) {
        let parameters = b.allocate(8 * (PARAMETERS.len() + 1 + needs.pointers));
        for position in PARAMETERS {
            b.store(Access::at(parameters, 8 * position as i32), b.parameter(position));
        }
        let pointers = b.add(parameters, b.index(8 * (PARAMETERS.len() + 1)));
        let has_more = |state: &[Value]| b.compare(Condition::Ne, state[0], end);
        b.while_loop(&[start], has_more, |state| {
            let record = state[0];
            let count = control::pointer(b, record, COUNT);
            let next = b.add(record, b.mul(b.add(count, b.index(POINTERS)), b.index(8)));
            b.repeat((b.index(0), count, 1), |index| {
                let encoded = b.load(Lane::I64.scalar(), element(record, index, POINTERS));
                b.store(element(pointers, index, 0), Pointer::decode(b, encoded, parameters));
            });
            self.mark(b, record, 0);
            launch(b, record, pointers, needs);
            self.mark(b, record, 1);
            vec![next]
        });
    }

    /// Tells a profile of the start (0) or the end (1) of a launch.
    fn mark(&self, b: &Builder, record: Value, end: usize) {
        if self.profile {
            call_host(b, offset_of!(Host, mark), &[control::pointer(b, record, STEP), b.index(end)]);
        }
    }
}

/// Where a launch list starts and ends, once it is among the function's data.
fn bounds(b: &Builder, list: &[Datum]) -> [Value; 2] {
    let start = b.data(list);
    [start, b.add(start, b.index(8 * list.len()))]
}

/// Calls what a record names. Only a library call or a kernel of one task can fail.
fn launch(b: &Builder, record: Value, pointers: Value, needs: &Needs) {
    let callee = control::pointer(b, record, CALLEE);
    let tasks = control::pointer(b, record, TASKS);
    let kernel = || b.add(b.add(record, b.index(8 * CALLEE)), callee);
    let library = || vec![call_host(b, offset_of!(Host, library_call), &[callee, pointers])];
    let serial = || vec![b.call(Callee::Address(kernel()), &[pointers, b.index(0)])];
    let parallel = || {
        let threads = control::pointer(b, b.parameter(HOST), offset_of!(Host, threads) / 8);
        let wanted = b.max(b.mul(threads, b.index(Tasks::PER_THREAD)), tasks);
        let count = b.min(wanted, control::pointer(b, record, MOST_TASKS));
        b.store(Access::at(pointers, TASK_COUNT), count);
        call_host(b, offset_of!(Host, parallel_for), &[kernel(), pointers, count]);
        vec![b.constant(Lane::I32.scalar(), 0)]
    };
    // A constant condition leaves out the side that no record takes.
    let has_tasks = |count: usize, can_hold: bool, can_fail: bool| {
        if can_hold && can_fail { b.compare(Condition::Eq, tasks, b.index(count)) } else { b.boolean(can_hold) }
    };
    let is_library = has_tasks(0, needs.library_calls, needs.serial_kernels || needs.parallel_kernels);
    let status = b.branch(is_library, library, || {
        b.branch(has_tasks(1, needs.serial_kernels, needs.parallel_kernels), serial, parallel)
    });
    control::check(b, status[0]);
}

/// Calls the function at this offset in the host's table.
fn call_host(b: &Builder, offset: usize, arguments: &[Value]) -> Value {
    let field = |offset: usize| control::pointer(b, b.parameter(HOST), offset / 8);
    b.call(Callee::Address(field(offset)), &[&[field(offset_of!(Host, context))], arguments].concat())
}

struct Body<'a> {
    driver: &'a Driver<'a>,
    b: &'a Builder,
}

impl Steps for Body<'_> {
    type Step = Call;

    fn run(&self, call: &Call) {
        let b = self.b;
        let mut arguments = Vec::from(PARAMETERS.map(|position| b.parameter(position)));
        let callee = match call {
            Call::Outlined(id) => *id,
            Call::Launches(list) => {
                arguments.extend(bounds(b, list));
                self.driver.after_routines(0)
            }
        };
        control::check(b, b.call(Callee::Local(callee), &arguments));
    }

    fn address(&self, buffer: BufferId) -> Value {
        self.driver.pointer(buffer).value(self.b)
    }

    fn cancel_flag(&self) -> Value {
        Pointer::CANCEL_FLAG.value(self.b)
    }
}
