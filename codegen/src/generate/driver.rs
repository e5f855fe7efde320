//! The entry point, which launches the kernels in order, through the loops and branches that span several.

use std::mem::offset_of;

use luffer_runtime::abi::Host;

use super::Generated;
use super::control::{self, Steps};

use crate::Target;
use crate::flow::{BufferId, Flow};
use crate::kernel::{Access, Builder, Callee, Function, FunctionId, Lane, Op, Value};
use crate::schedule::{self, Launch};

/// The most steps in one list of one function, which keeps compile time linear.
const CHUNK: usize = 128;

/// Where the entry point finds a buffer.
#[derive(Clone, Copy)]
pub enum Location {
    Input(usize),
    Output(usize),
    Workspace(usize),
}

pub struct Driver<'a> {
    pub target: Target,
    pub routines: &'a [Generated],
    pub locations: &'a [Option<Location>],
    /// The input that holds zeros, if a kernel needs them.
    pub zeros: usize,
    pub profile: bool,
}

enum Call<'a> {
    Launch(&'a Launch, usize),
    Chunk(FunctionId),
}

impl Driver<'_> {
    /// The entry point, and the functions that it is split into. In the linked code the routines lie between the two.
    pub fn generate(&self, flow: &[Flow<Launch>]) -> (Function, Vec<Function>) {
        let mut chunks = Vec::new();
        let calls = self.calls(flow, &mut 0, &mut chunks);
        (self.function("entry".into(), &calls), chunks)
    }

    fn calls<'a>(
        &self,
        list: &'a [Flow<Launch>],
        steps: &mut usize,
        chunks: &mut Vec<Function>,
    ) -> Vec<Flow<Call<'a>>> {
        let convert = |flow: &'a Flow<Launch>| match flow {
            Flow::Do(launch) => Flow::Do(Call::Launch(launch, std::mem::replace(steps, *steps + 1))),
            Flow::While(flag, lists) => {
                Flow::While(*flag, lists.each_ref().map(|list| self.calls(list, steps, chunks)))
            }
            Flow::Case(index, lists) => {
                Flow::Case(*index, lists.iter().map(|list| self.calls(list, steps, chunks)).collect())
            }
        };
        let mut calls: Vec<_> = list.iter().map(convert).collect();
        while calls.len() > CHUNK {
            let outline = |chunk| {
                chunks.push(self.function(format!("entry_part_{}", chunks.len()), chunk));
                Flow::Do(Call::Chunk(FunctionId((self.routines.len() + chunks.len()) as u32)))
            };
            calls = calls.chunks(CHUNK).map(outline).collect();
        }
        calls
    }

    fn function(&self, name: String, calls: &[Flow<Call>]) -> Function {
        let (b, mut longest) = (Builder::new(name, 4, self.target, self.target.lanes()), 0);
        for flow in calls {
            flow.for_each_step(|call| {
                if let Call::Launch(launch, _) = call {
                    longest = longest.max(launch.buffers.len());
                }
            });
        }
        control::follow(&b, &Body { driver: self, b: &b, table: b.allocate(8 * (longest + 2)) }, calls);
        b.finish()
    }
}

struct Body<'a> {
    driver: &'a Driver<'a>,
    b: &'a Builder,
    /// The pointers for the launch at hand.
    table: Value,
}

impl Body<'_> {
    fn host(&self, field: usize) -> Value {
        control::pointer(self.b, self.b.parameter(3), field / 8)
    }

    fn call_host(&self, field: usize, arguments: &[Value]) -> Value {
        self.b.call(Callee::Address(self.host(field)), &[&[self.host(offset_of!(Host, context))], arguments].concat())
    }

    fn launch(&self, launch: &Launch) {
        let (b, count) = (self.b, launch.buffers.len());
        let pass = |position: usize, pointer| b.store(Access::at(self.table, 8 * position as i32), pointer);
        launch.buffers.iter().enumerate().for_each(|(position, &buffer)| pass(position, self.address(buffer)));
        let number = match launch.callee {
            schedule::Callee::Routine(number) => number,
            schedule::Callee::Library(number) => {
                return control::check(
                    b,
                    self.call_host(offset_of!(Host, library_call), &[b.index(number), self.table]),
                );
            }
        };
        let (Generated { tasks, extras, .. }, id) = (&self.driver.routines[number], FunctionId(number as u32 + 1));
        if extras.zero_bytes > 0 {
            pass(count, control::pointer(b, b.parameter(0), self.driver.zeros));
        }
        if extras.cancel_flag {
            pass(count + 1, self.cancel_flag());
            control::check(b, b.call(Callee::Local(id), &[self.table, b.index(0)]));
        } else if *tasks == 1 {
            b.call(Callee::Local(id), &[self.table, b.index(0)]);
        } else {
            let task = b.intern(Op::FunctionAddress(id), Lane::I64.scalar());
            self.call_host(offset_of!(Host, parallel_for), &[task, self.table, b.index(*tasks)]);
        }
    }
}

impl<'a> Steps for Body<'a> {
    type Step = Call<'a>;

    fn run(&self, call: &Call) {
        let b = self.b;
        match *call {
            Call::Chunk(id) => {
                control::check(b, b.call(Callee::Local(id), &[0, 1, 2, 3].map(|position| b.parameter(position))))
            }
            Call::Launch(launch, step) => {
                let mark = |end| {
                    self.driver.profile.then(|| self.call_host(offset_of!(Host, mark), &[b.index(step), b.index(end)]))
                };
                mark(0);
                self.launch(launch);
                mark(1);
            }
        }
    }

    fn address(&self, buffer: BufferId) -> Value {
        let b = self.b;
        match self.driver.locations[buffer.index()].expect("every buffer that is used has a location") {
            Location::Input(position) => control::pointer(b, b.parameter(0), position),
            Location::Output(position) => control::pointer(b, b.parameter(1), position),
            Location::Workspace(offset) => b.add(b.parameter(2), b.index(offset)),
        }
    }

    fn cancel_flag(&self) -> Value {
        self.host(offset_of!(Host, cancel))
    }
}
