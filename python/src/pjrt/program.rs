//! A StableHLO module as a session of the service, and how its runs are scheduled.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use luffer::device::Outcome;
use luffer::kernel::{Kernel, KernelContext};
use luffer::{CancelToken, Error, Mode, Model, Result, RunOptions, Session, SessionOptions, Tensor};
use luffer_hlo::sharding::{Exchange, Layout};
use luffer_hlo::{Computation, Op, ensure, invalid, stablehlo, unsupported};
use luffer_runtime::CustomCalls;
use parking_lot::Mutex;

use super::buffer::{Buffer, Contents};
use super::client::Client;
use super::division::{Division, has_loops};
use super::event::Event;
use super::interrupt;
use super::memory::Memory;
use super::mpi::Job;
use super::profiler;
use super::topology::{Device, Topology};
use crate::callback::{self, Function};
use crate::ffi;

/// A run this short stays on its caller's thread: handing it over and back would take a tenth as long again.
const INLINE_TIME: Duration = Duration::from_micros(500);

/// What stands in for that time before the first run, unless a loop may take any time.
const INLINE_BYTES: usize = 1 << 20;

pub struct Program {
    client: &'static Client,
    /// They run side by side. Their inputs count as one list, and so do their outputs.
    sessions: Vec<Session>,
    /// For each input, its position among JAX's arguments, and the device whose tile it is.
    sources: Vec<(usize, usize)>,
    output_count: usize,
    pub parameters: Vec<Layout>,
    pub results: Vec<Layout>,
    /// Where tokens stand among JAX's arguments and results. The sessions know nothing of them.
    pub token_arguments: Vec<usize>,
    pub token_results: Vec<usize>,
    /// The kind for each of JAX's results, tokens included.
    pub memories: Vec<usize>,
    has_loops: bool,
    /// Positions among JAX's arguments.
    donated: Vec<usize>,
    pub callbacks: Vec<Arc<Function>>,
    peers: Option<Peers>,
    pub footprint: Footprint,
    is_quick: AtomicBool,
}

/// The processes of a program that sends messages.
struct Peers {
    job: &'static Mutex<Job>,
    processes: Vec<usize>,
    fingerprint: u64,
}

/// Bytes, in the order of PJRT's statistics.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Footprint {
    pub code: usize,
    arguments: usize,
    results: usize,
    donated: usize,
    workspace: usize,
}

impl Footprint {
    pub fn peak(self) -> usize {
        (self.arguments + self.results + self.workspace).saturating_sub(self.donated)
    }
}

pub fn read(code: &[u8]) -> Result<stablehlo::Module> {
    Ok(stablehlo::Module::read(code)?.with_foreign_handlers())
}

impl Program {
    pub fn new(topology: &Topology, code: &[u8], devices: &[&Device]) -> Result<Self> {
        let client = Client::get()?;
        let module = read(code)?;
        let mut processes: Vec<_> = devices.iter().map(|device| device.process).collect();
        // A process without a device compiles the program too, and never runs it.
        let process = if processes.contains(&topology.process) { topology.process } else { processes[0] };
        let Division { computations, parameters, results, has_exchanges } = Division::new(&module, devices, process)?;
        processes.sort_unstable();
        processes.dedup();
        let job = has_exchanges.then(|| Job::join(topology)).transpose()?;
        let peers = job.map(|job| Peers { job, processes, fingerprint: fingerprint(&module, &parameters, &results) });

        let [token_arguments, token_results] = module.token_positions()?;
        let positions: Vec<usize> =
            (0..).filter(|position| !token_arguments.contains(position)).take(parameters.len()).collect();
        // Where JAX could not know the results' tiles, it offers arrays that none has a use for.
        let is_of_use =
            |&at: &usize| devices.len() == 1 || results.iter().any(|it| it.tile.bytes() == parameters[at].tile.bytes());
        let donated: Vec<usize> = module.donated()?.into_iter().filter(is_of_use).map(|at| positions[at]).collect();
        let mut sources = vec![(0, 0); computations.iter().map(|it| it.parameter_shapes().len()).sum()];
        for (layout, &position) in parameters.iter().zip(&positions) {
            layout.slots.iter().enumerate().rev().for_each(|(lane, &slot)| sources[slot] = (position, lane));
        }
        let is_donated = |position: &usize| donated.binary_search(position).is_ok();
        let bytes = |layouts: &[Layout]| layouts.iter().map(|layout| layout.tile.bytes()).sum();
        let given_up = parameters.iter().zip(&positions).filter(|(_, position)| is_donated(position));
        let mut footprint = Footprint {
            arguments: bytes(&parameters),
            results: bytes(&results),
            donated: given_up.map(|(layout, _)| layout.tile.bytes()).sum(),
            ..Footprint::default()
        };

        let has_loops = computations.iter().any(has_loops);
        let output_count = computations.iter().map(|computation| computation.result_shapes().len()).sum();
        let (mut sessions, mut functions) = (Vec::<Session>::new(), Vec::new());
        let repeats: Vec<bool> =
            (0..computations.len()).map(|at| at > 0 && computations[at] == computations[0]).collect();
        for (computation, repeats) in computations.into_iter().zip(repeats) {
            if repeats {
                sessions.push(sessions[0].clone());
                continue;
            }
            functions.extend(callbacks(&computation)?);
            let model = Model::from_computation("jax", computation);
            let mut options = SessionOptions::default();
            let inputs = model.inputs().iter().zip(&sources).filter(|(_, (position, _))| is_donated(position));
            options.donated = inputs.map(|(input, _)| input.name.clone()).collect();
            let session = client.service.session_with(&model, &options)?;
            if client.mode == Mode::Strict {
                let [code, workspace] = session.compile_ahead()?;
                footprint.code += code;
                footprint.workspace = footprint.workspace.max(workspace);
            }
            sessions.push(session);
        }
        Ok(Self {
            memories: (0..results.len() + token_results.len())
                .map(|at| Memory::kind_named(module.memory_kind(at)))
                .collect(),
            is_quick: (footprint.peak() < INLINE_BYTES && !has_loops).into(),
            callbacks: functions,
            has_loops,
            client,
            sessions,
            sources,
            output_count,
            parameters,
            results,
            token_arguments,
            token_results,
            donated,
            peers,
            footprint,
        })
    }

    /// Starts a run on a list of arguments for each device, and gives `deliver` each device's number and results in turn.
    ///
    /// Of the donated arguments, those in `kept` stay usable.
    pub fn execute(
        self: &Arc<Self>,
        devices: &[&'static Device],
        arguments: &[&[&Buffer]],
        kept: &[usize],
        mut deliver: impl FnMut(usize, usize, Box<Buffer>),
    ) -> Result<Event> {
        let (expected, found) = (self.parameters.len() + self.token_arguments.len(), arguments[0].len());
        ensure!(expected == found, "expected {expected} arguments, found {found}");
        let inputs = self.sources.iter().map(|&(position, lane)| arguments[lane][position].contents());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let given_up: Vec<usize> = self.donated.iter().copied().filter(|position| !kept.contains(position)).collect();
        arguments.iter().try_for_each(|arguments| check_donations(arguments, &given_up))?;
        arguments.iter().for_each(|arguments| given_up.iter().for_each(|&position| arguments[position].delete()));
        let cancel = self.has_loops.then(interrupt::after_grace);

        let (outputs, event) = self.start(devices[0], inputs, cancel)?;
        let mut results = self.results.iter();
        for (position, &kind) in self.memories.iter().enumerate() {
            let layout = if self.token_results.contains(&position) { None } else { results.next() };
            for (lane, device) in devices.iter().enumerate() {
                let tile = |it: &Layout| {
                    Buffer::new(Some(it.tile.clone()), device.memories[kind], outputs[it.slots[lane]].clone())
                };
                deliver(lane, position, layout.map_or_else(|| Buffer::token(device.memories[0]), tile));
            }
        }
        Ok(event)
    }

    fn start(
        self: &Arc<Self>,
        device: &Device,
        inputs: Vec<Contents>,
        cancel: Option<CancelToken>,
    ) -> Result<(Vec<Contents>, Event)> {
        // Callbacks run on the caller's thread, which keeps them in order and lets them use JAX in turn.
        let is_quick = || self.peers.is_none() && self.is_quick.load(Relaxed) && inputs.iter().all(Contents::is_ready);
        if !self.callbacks.is_empty() || is_quick() {
            self.peers.iter().for_each(|_| self.client.exchanges.sync());
            return Ok((self.run(inputs, cancel)?.into_iter().map(Contents::Ready).collect(), Event::default()));
        }
        let stream = if self.peers.is_some() { &self.client.exchanges } else { &device.stream };
        // A run that waited on a worker for another stream could keep that stream from its turn.
        inputs.iter().filter_map(Contents::pending).for_each(|event| stream.wait_for(event));
        let slots: Vec<_> = (0..self.output_count).map(|_| Arc::default()).collect();
        let run = Run { program: self.clone(), inputs, cancel, slots: slots.clone() };
        let event = self.client.enqueue(stream, Arc::new(Queued(Mutex::new(Some(run)))));
        Ok((slots.into_iter().map(|slot| Contents::Promised(slot, event.clone())).collect(), event))
    }

    fn run(&self, inputs: Vec<Contents>, cancel: Option<CancelToken>) -> Outcome {
        let Some(Peers { job, processes, fingerprint }) = &self.peers else { return self.run_here(inputs, cancel) };
        job.lock().agree(processes, *fingerprint);
        // The others would wait for this one's messages.
        self.run_here(inputs, cancel).inspect_err(|error| job.lock().abort(&error.message))
    }

    fn run_here(&self, inputs: Vec<Contents>, cancel: Option<CancelToken>) -> Outcome {
        let inputs = inputs.into_iter().map(Contents::into_tensor).collect::<Result<_>>()?;
        let mut options = RunOptions::default();
        let start = Instant::now();
        (options.cancel, options.profile) = (cancel, profiler::current());
        let outcome = match &self.sessions[..] {
            [only] => only.run_with(inputs, &options),
            sessions => side_by_side(sessions, inputs, &options),
        };
        self.is_quick.store(start.elapsed() < INLINE_TIME, Relaxed);
        outcome
    }
}

fn side_by_side(sessions: &[Session], inputs: Vec<Tensor>, options: &RunOptions) -> Outcome {
    let mut inputs = inputs.into_iter();
    std::thread::scope(|scope| {
        let start = |session: &Session| {
            let session = session.clone();
            let own = inputs.by_ref().take(session.inputs().len()).collect();
            scope.spawn(move || session.run_with(own, options))
        };
        let threads: Vec<_> = sessions.iter().map(start).collect();
        let outcomes =
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(outcomes.collect::<Result<Vec<_>>>()?.concat())
    })
}

/// The same in every process for one program. The module's bytes are not: they hold paths, and the keys of callbacks.
fn fingerprint(module: &stablehlo::Module, parameters: &[Layout], results: &[Layout]) -> u64 {
    let mut hasher = DefaultHasher::new();
    module.for_each_op(|name, bytes| (name, bytes).hash(&mut hasher));
    parameters.iter().chain(results).for_each(|layout| (&layout.sharding, &layout.tile).hash(&mut hasher));
    hasher.finish() | 1
}

/// As on XLA, a call may not read the array that it gives up.
fn check_donations(arguments: &[&Buffer], given_up: &[usize]) -> Result<()> {
    let address = |position: usize| std::ptr::from_ref(arguments[position]);
    let mut donors: Vec<_> = given_up.iter().map(|&position| (address(position), position)).collect();
    donors.sort_unstable();
    for position in (0..arguments.len()).filter(|_| !donors.is_empty()) {
        let first = donors.get(donors.partition_point(|&(donor, _)| donor < address(position)));
        if let Some((_, other)) = first.filter(|&&(donor, other)| donor == address(position) && other != position) {
            return Err(invalid!("cannot donate argument {other}, since the same buffer is also argument {position}"));
        }
    }
    Ok(())
}

/// A run on the stream, whose inputs come from earlier ones. It lets go of everything before its event is ready, so
/// that the next run may overwrite what was donated to it.
struct Queued(Mutex<Option<Run>>);

struct Run {
    program: Arc<Program>,
    inputs: Vec<Contents>,
    cancel: Option<CancelToken>,
    slots: Vec<Arc<OnceLock<Tensor>>>,
}

impl Kernel for Queued {
    fn compute(&self, _: KernelContext, _: &mut [Tensor]) -> Outcome {
        let Run { program, inputs, cancel, slots } = self.0.lock().take().expect("it is launched once");
        slots.into_iter().zip(program.run(inputs, cancel)?).for_each(|(slot, tensor)| drop(slot.set(tensor)));
        Ok(Vec::new())
    }
}

/// The Python functions that the computation calls. A call that nothing can answer is refused now, with its line.
fn callbacks(computation: &Computation) -> Result<Vec<Arc<Function>>> {
    let mut functions = Vec::new();
    for instruction in computation.nested().flat_map(Computation::instructions) {
        let located = |error| instruction.source.name().into_iter().fold(error, Error::at);
        match &instruction.op {
            Op::CustomCall(call) if call.target == callback::TARGET => functions.push(Function::find(&call.config)?),
            Op::CustomCall(call) if call.target == luffer_hlo::ffi::TARGET => {
                ffi::Instance::of(&call.config).map_err(located)?;
            }
            Op::CustomCall(call) if !CustomCalls::is_built_in(call) && call.target != Exchange::TARGET => {
                return Err(located(unsupported!("Luffer has no custom call target `{}`", call.target)));
            }
            _ => {}
        }
    }
    Ok(functions)
}
