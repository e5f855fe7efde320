//! A StableHLO module as a session of the service, and how its runs are scheduled.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use luffer::device::Outcome;
use luffer::kernel::{Kernel, KernelContext};
use luffer::{CancelToken, Error, Mode, Model, Result, RunOptions, Session, SessionOptions, Shape, Tensor};
use luffer_hlo::{Computation, Op, ensure, invalid, stablehlo, unsupported};
use luffer_runtime::CustomCalls;
use parking_lot::Mutex;

use super::buffer::{Buffer, Contents};
use super::client::Client;
use super::event::Event;
use super::memory::Memory;
use super::profiler;
use crate::callback::{self, Function};
use crate::{ffi, interrupt};

/// A run this short stays on its caller's thread: handing it over and back would take a tenth as long again.
const INLINE_TIME: Duration = Duration::from_micros(500);

/// What stands in for that time before the first run, unless a loop may take any time.
const INLINE_BYTES: usize = 1 << 20;

pub struct Program {
    client: &'static Client,
    session: Session,
    pub parameters: Vec<Shape>,
    pub results: Vec<Shape>,
    /// Where tokens stand among JAX's arguments and results. The session knows nothing of them.
    pub token_arguments: Vec<usize>,
    pub token_results: Vec<usize>,
    /// Of JAX's results, tokens included.
    pub memories: Vec<&'static Memory>,
    has_loops: bool,
    /// Positions among the session's inputs.
    donated: Vec<usize>,
    pub callbacks: Vec<Arc<Function>>,
    pub footprint: Footprint,
    is_quick: AtomicBool,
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
    pub fn new(client: &'static Client, code: &[u8]) -> Result<Self> {
        let module = read(code)?;
        let parameters =
            module.parameters()?.iter().map(|parameter| parameter.static_shape()).collect::<Result<Vec<_>>>()?;
        let (computation, donated) = (module.lower(&parameters)?, module.donated()?);
        let (results, callbacks) = (Vec::from_iter(computation.result_shapes().cloned()), callbacks(&computation)?);
        let mut instructions = computation.nested().flat_map(Computation::instructions);
        let has_loops = instructions.any(|instruction| matches!(instruction.op, Op::While { .. }));
        drop(instructions);
        let model = Model::from_computation("jax", computation);
        let mut options = SessionOptions::default();
        options.donated = donated.iter().map(|&input| model.inputs()[input].name.clone()).collect();
        let session = client.service.session_with(&model, &options)?;

        let [code, workspace] = if client.mode == Mode::Strict { session.compile_ahead()? } else { [0, 0] };
        let footprint = Footprint {
            code,
            arguments: parameters.iter().map(Shape::bytes).sum(),
            results: results.iter().map(Shape::bytes).sum(),
            donated: donated.iter().map(|&input| parameters[input].bytes()).sum(),
            workspace,
        };
        let ([token_arguments, token_results], is_quick) =
            (module.token_positions()?, (footprint.peak() < INLINE_BYTES && !has_loops).into());
        let memories = (0..results.len() + token_results.len()).map(|result| Memory::named(module.memory_kind(result)));
        Ok(Self {
            memories: memories.collect(),
            has_loops,
            client,
            session,
            parameters,
            results,
            token_arguments,
            token_results,
            donated,
            callbacks,
            footprint,
            is_quick,
        })
    }

    /// Starts a run, and gives `deliver` each result. Of the donated arguments, those in `kept` stay usable.
    pub fn execute(
        self: &Arc<Self>,
        arguments: &[&Buffer],
        kept: &[usize],
        mut deliver: impl FnMut(Box<Buffer>),
    ) -> Result<Event> {
        let expected = self.session.inputs().len() + self.token_arguments.len();
        ensure!(arguments.len() == expected, "expected {expected} arguments, found {}", arguments.len());
        let positions = (0..arguments.len()).filter(|position| !self.token_arguments.contains(position));
        let inputs = positions.clone().map(|position| arguments[position].contents()).collect::<Result<Vec<_>>>()?;
        let mut donated = self.donated.iter().peekable();
        let is_given_up = |&(input, position): &_| donated.next_if_eq(&&input).is_some() && !kept.contains(&position);
        let given_up: Vec<usize> = positions.enumerate().filter(is_given_up).map(|(_, position)| position).collect();
        check_donations(arguments, &given_up)?;
        given_up.iter().for_each(|&position| arguments[position].delete());
        let cancel = self.has_loops.then(interrupt::after_grace);

        let mut position = 0;
        let mut emit = |result: Option<(&Shape, Contents)>| {
            while self.token_results.contains(&position) {
                deliver(Buffer::token());
                position += 1;
            }
            result.into_iter().for_each(|(shape, contents)| {
                deliver(Buffer::new(Some(shape.clone()), self.memories[position], contents))
            });
            position += 1;
        };
        // Callbacks run on the caller's thread, which keeps them in order and lets them use JAX in turn.
        let is_inline =
            !self.callbacks.is_empty() || self.is_quick.load(Relaxed) && inputs.iter().all(Contents::is_ready);
        let event = if is_inline {
            self.results
                .iter()
                .zip(self.run(inputs, cancel)?)
                .for_each(|(shape, tensor)| emit(Some((shape, Contents::Ready(tensor)))));
            Event::default()
        } else {
            let slots: Vec<_> = self.results.iter().map(|_| Arc::default()).collect();
            let run = Run { program: self.clone(), inputs, cancel, slots: slots.clone() };
            let event = self.client.enqueue(Arc::new(Queued(Mutex::new(Some(run)))));
            self.results
                .iter()
                .zip(slots)
                .for_each(|(shape, slot)| emit(Some((shape, Contents::Promised(slot, event.clone())))));
            event
        };
        emit(None);
        Ok(event)
    }

    fn run(&self, inputs: Vec<Contents>, cancel: Option<CancelToken>) -> Outcome {
        let inputs = inputs.into_iter().map(Contents::into_tensor).collect::<Result<_>>()?;
        let (mut options, start) = (RunOptions::default(), Instant::now());
        (options.cancel, options.profile) = (cancel, profiler::current());
        let outcome = self.session.run_with(inputs, &options);
        self.is_quick.store(start.elapsed() < INLINE_TIME, Relaxed);
        outcome
    }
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
            Op::CustomCall(call) if !CustomCalls::is_built_in(call) => {
                return Err(located(unsupported!("Luffer has no custom call target `{}`", call.target)));
            }
            _ => {}
        }
    }
    Ok(functions)
}
