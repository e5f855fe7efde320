//! Calling compiled code: the one place where tensors become pointers.

use std::cell::RefCell;
use std::ffi::c_void;
use std::slice;
use std::sync::atomic::AtomicU32;

use luffer_hlo::eval::Library;
use luffer_hlo::{Error, ErrorKind, Op, Result, Shape, Tensor, ensure, unsupported};
use parking_lot::Mutex;

use crate::abi::{ALIGNMENT, Entry, Host, LibraryCall, Status, Task};
use crate::{CancelToken, Context, Timeline, catch_panic};

/// What an entry point takes and gives.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// The arguments of each call.
    pub parameters: Vec<Shape>,
    pub inputs: Vec<Input>,
    pub results: Vec<Shape>,
    /// `(parameter, result)`: the result may be given the parameter's own memory.
    pub donations: Vec<(usize, usize)>,
    pub workspace_bytes: usize,
    pub library_calls: Vec<LibraryCall>,
}

/// Where one input of the entry point comes from.
#[derive(Clone, Debug)]
pub enum Input {
    Parameter(usize),
    Bound(Tensor),
}

/// Compiled code that is safe to call, from any number of threads.
pub struct Program {
    entry: Entry,
    interface: Interface,
    /// For each result, the parameter whose memory it may take.
    donors: Vec<Option<usize>>,
    _code: Box<dyn Send + Sync>,
}

impl Program {
    /// # Safety
    /// `entry` must follow the calling convention with exactly this interface, for as long as `code` lives.
    pub unsafe fn new(entry: Entry, code: impl Send + Sync + 'static, interface: Interface) -> Self {
        let mut donors = vec![None; interface.results.len()];
        for &(parameter, result) in &interface.donations {
            assert_eq!(interface.parameters[parameter], interface.results[result]);
            donors[result] = Some(parameter);
        }
        Self { entry, interface, donors, _code: Box::new(code) }
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// Runs the code. A donated argument that no other tensor shares is overwritten, even by a run that fails.
    pub fn run(
        &self,
        context: Context,
        arguments: &mut [Tensor],
        timeline: Option<&mut Timeline>,
    ) -> Result<Vec<Tensor>> {
        self.run_with(context, arguments, timeline, |shape| context.runtime.allocator().tensor(shape))
    }

    /// As [`run`](Self::run), with the results' memory from `allocate`.
    pub fn run_with(
        &self,
        context: Context,
        arguments: &mut [Tensor],
        timeline: Option<&mut Timeline>,
        allocate: impl Fn(&Shape) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let Interface { inputs, results: shapes, workspace_bytes, library_calls, .. } = &self.interface;
        self.check(arguments)?;
        context.check_cancelled()?;
        // The tables of pointers go before the workspace, so that no number of them needs an allocation.
        let table_bytes = ((inputs.len() + shapes.len()) * size_of::<usize>()).next_multiple_of(ALIGNMENT);
        context.runtime.with_workspace(table_bytes.saturating_add(*workspace_bytes), |memory| {
            let (table, workspace) = memory.split_at_mut(table_bytes);
            let (input_table, output_table) = bytemuck::cast_slice_mut::<_, usize>(table).split_at_mut(inputs.len());
            let mut results = Vec::with_capacity(shapes.len());
            for ((shape, donor), address) in shapes.iter().zip(&self.donors).zip(&mut *output_table) {
                let donated =
                    donor.and_then(|donor| Some((writable(&mut arguments[donor])?, arguments[donor].clone())));
                let result;
                (*address, result) = match donated {
                    Some(donated) => donated,
                    None => {
                        let mut fresh = allocate(shape)?;
                        assert_eq!(fresh.shape(), shape);
                        (writable(&mut fresh).expect("a new tensor is not shared"), fresh)
                    }
                };
                results.push(result);
            }
            for (input, address) in inputs.iter().zip(&mut *input_table) {
                let tensor = match input {
                    Input::Parameter(index) => &arguments[*index],
                    Input::Bound(tensor) => tensor,
                };
                *address = tensor.bytes().as_ptr().expose_provenance();
            }
            let call = Call { context, library_calls, timeline: RefCell::new(timeline), failure: Mutex::new(None) };
            let (inputs, outputs) = (input_table.as_ptr().cast(), output_table.as_ptr().cast());
            // SAFETY: every buffer has the size that the interface states, and nothing else can reach an output.
            let status = unsafe { (self.entry)(inputs, outputs, workspace.as_mut_ptr(), &call.host()) };
            call.outcome(status).map(|()| results)
        })?
    }

    fn check(&self, arguments: &[Tensor]) -> Result<()> {
        let parameters = &self.interface.parameters;
        ensure!(
            arguments.len() == parameters.len(),
            "expected {} arguments, found {}",
            parameters.len(),
            arguments.len()
        );
        for (index, (expected, found)) in parameters.iter().zip(arguments.iter().map(Tensor::shape)).enumerate() {
            ensure!(expected == found, "argument {index}: expected {expected}, found {found}");
        }
        Ok(())
    }
}

fn writable(tensor: &mut Tensor) -> Option<usize> {
    Some(tensor.bytes_mut()?.as_mut_ptr().expose_provenance())
}

/// The host's side of one run.
struct Call<'a> {
    context: Context<'a>,
    library_calls: &'a [LibraryCall],
    timeline: RefCell<Option<&'a mut Timeline>>,
    failure: Mutex<Option<Error>>,
}

impl Call<'_> {
    fn host(&self) -> Host {
        static NEVER: AtomicU32 = AtomicU32::new(0);
        let cancel = self.context.cancel.map_or(&NEVER, CancelToken::flag);
        Host { context: (&raw const *self).cast_mut().cast(), parallel_for, library_call, mark, cancel }
    }

    fn outcome(self, status: i32) -> Result<()> {
        if status == Status::Ok as i32 {
            return Ok(());
        }
        self.failure.into_inner().map_or_else(|| self.context.check_cancelled(), Err)?;
        Err(Error::new(ErrorKind::Internal, format_args!("compiled code returned status {status}")))
    }

    fn run_library(&self, call: &LibraryCall, operands: &[&[u8]], results: &mut [&mut [u8]]) -> Result<()> {
        let runtime = self.context.runtime;
        match &call.op {
            Op::Fft { kind, lengths } => {
                let element = call.operands[0].element;
                runtime.planners.transform(runtime.pool(), *kind, lengths, element, operands[0], results[0]);
            }
            Op::CustomCall(custom) => {
                // Copied, since the target may keep them.
                let copy = |(shape, bytes): (&Shape, &&[u8])| {
                    let mut buffer = runtime.allocator().allocate(bytes.len())?;
                    buffer.as_mut_slice().copy_from_slice(bytes);
                    Tensor::new(shape.clone(), buffer)
                };
                let operands = call.operands.iter().zip(operands).map(copy).collect::<Result<Vec<_>>>()?;
                let found = self.context.custom_call(custom, &operands)?;
                results.iter_mut().zip(&found).for_each(|(result, found)| result.copy_from_slice(found.bytes()));
            }
            other => return Err(unsupported!("`{}` is not a library routine", other.name())),
        }
        Ok(())
    }
}

unsafe extern "C" fn parallel_for(call: *mut c_void, task: Task, arguments: *const c_void, count: usize) {
    // SAFETY: `call` came from `Call::host`, and compiled code passes a task with the arguments that it expects.
    unsafe { (*call.cast::<Call>()).context.runtime.pool().run(task, arguments, count) }
}

unsafe extern "C" fn library_call(call: *mut c_void, index: usize, buffers: *const *mut u8) -> i32 {
    // SAFETY: `call` came from `Call::host`.
    let call = unsafe { &*call.cast::<Call>() };
    let outcome = catch_panic(|| {
        let library_call @ LibraryCall { operands, results, .. } = &call.library_calls[index];
        let buffer = |(position, shape): (usize, &Shape)| match shape.bytes() {
            0 => (std::ptr::dangling_mut(), 0),
            // SAFETY: compiled code passes a pointer for each operand and result.
            bytes => (unsafe { *buffers.add(position) }, bytes),
        };
        let mut buffers = operands.iter().chain(results).enumerate().map(buffer);
        // SAFETY: each buffer holds its shape's bytes.
        let read = |(start, bytes): (*mut u8, usize)| unsafe { slice::from_raw_parts(start, bytes) };
        // SAFETY: as above, and a result overlaps no other buffer.
        let write = |(start, bytes)| unsafe { slice::from_raw_parts_mut(start, bytes) };
        let operands: Vec<_> = buffers.by_ref().take(operands.len()).map(read).collect();
        call.run_library(library_call, &operands, &mut buffers.map(write).collect::<Vec<_>>())
    });
    let Err(error) = outcome else { return Status::Ok as i32 };
    *call.failure.lock() = Some(error);
    Status::LibraryFailed as i32
}

unsafe extern "C" fn mark(call: *mut c_void, step: usize, end: usize) {
    // SAFETY: `call` came from `Call::host`, and only the entry point's own thread marks steps.
    match unsafe { &*call.cast::<Call>() }.timeline.borrow_mut().as_mut() {
        Some(timeline) if end == 0 => timeline.begin(),
        Some(timeline) => timeline.end(step),
        None => {}
    }
}
