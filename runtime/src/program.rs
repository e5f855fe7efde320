//! Calling compiled code: the one place where tensors become pointers.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::slice;
use std::sync::atomic::AtomicU32;

use luffer_hlo::eval::Library;
use luffer_hlo::size::{Boundary, Extent};
use luffer_hlo::{Error, ErrorKind, Op, Result, Shape, Tensor, ensure, unsupported};
use parking_lot::Mutex;

use crate::abi::{ALIGNMENT, Entry, Host, LibraryCall, Status, Task};
use crate::{CancelToken, Context, Timeline, catch_panic, lapack};

/// What an entry point takes and gives.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// The arguments of each call.
    pub parameters: Vec<Shape>,
    pub inputs: Vec<Input>,
    pub results: Vec<Shape>,
    /// With run-time sizes, the true ones. The shapes above are then capacities.
    pub boundary: Option<Boundary>,
    /// `(parameter, result)`: the code finds the parameter in the result's memory.
    pub donations: Vec<(usize, usize)>,
    pub workspace_bytes: usize,
    pub library_calls: Vec<LibraryCall>,
}

impl Interface {
    /// The shape of the tensor that is passed as a parameter, for these values of the symbols.
    fn parameter(&self, index: usize, sizes: &[usize]) -> Cow<'_, Shape> {
        passed(&self.parameters[index], self.boundary.as_ref().map(|boundary| &boundary.parameters[index]), sizes)
    }

    fn result(&self, index: usize, sizes: &[usize]) -> Cow<'_, Shape> {
        passed(&self.results[index], self.boundary.as_ref().map(|boundary| &boundary.results[index]), sizes)
    }
}

/// A tensor that is not dense is passed at its capacity.
#[inline(always)]
fn passed<'a>(capacity: &'a Shape, extent: Option<&Extent>, sizes: &[usize]) -> Cow<'a, Shape> {
    match extent {
        Some(extent) if extent.is_dense => Cow::Owned(Shape { element: capacity.element, dims: extent.dims(sizes) }),
        _ => Cow::Borrowed(capacity),
    }
}

/// Where one input of the entry point comes from.
#[derive(Clone, Debug)]
pub enum Input {
    Parameter(usize),
    Bound(Tensor),
    /// The values of the boundary's symbols.
    Sizes,
}

/// Compiled code that is safe to call, from any number of threads.
pub struct Program {
    entry: Entry,
    interface: Interface,
    /// For each result, the parameter whose memory it may take.
    donors: Vec<Option<usize>>,
    /// The same pairs, by parameter.
    heirs: Vec<Option<usize>>,
    _code: Box<dyn Send + Sync>,
}

impl Program {
    /// # Safety
    /// `entry` must follow the calling convention with exactly this interface, for as long as `code` lives.
    pub unsafe fn new(entry: Entry, code: impl Send + Sync + 'static, interface: Interface) -> Self {
        let mut donors = vec![None; interface.results.len()];
        let mut heirs = vec![None; interface.parameters.len()];
        for &(parameter, result) in &interface.donations {
            assert_eq!(interface.parameters[parameter], interface.results[result]);
            if let Some(boundary) = &interface.boundary {
                let (from, to) = (&boundary.parameters[parameter], &boundary.results[result]);
                assert!(from == to || !(from.is_dense || to.is_dense), "{from} cannot be donated to {to}");
            }
            let earlier = [donors[result].replace(parameter), heirs[parameter].replace(result)];
            assert_eq!(earlier, [None; 2], "memory is donated once");
        }
        Self { entry, interface, donors, heirs, _code: Box::new(code) }
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// Runs the code. A donated argument that no other tensor shares is overwritten, even by a run that fails. A
    /// shared one is copied first.
    ///
    /// `sizes` has the value of each of the boundary's symbols.
    pub fn run(
        &self,
        context: Context,
        sizes: &[usize],
        arguments: &mut [Tensor],
        timeline: Option<&mut Timeline>,
    ) -> Result<Vec<Tensor>> {
        self.run_with(context, sizes, arguments, timeline, |shape| context.runtime.allocator().tensor(shape))
    }

    /// As [`run`](Self::run), with the results' memory from `allocate`.
    pub fn run_with(
        &self,
        context: Context,
        sizes: &[usize],
        arguments: &mut [Tensor],
        timeline: Option<&mut Timeline>,
        allocate: impl Fn(&Shape) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let run = |scratch: &mut [u8]| self.run_in(scratch, context, sizes, arguments, timeline, allocate);
        context.runtime.with_workspace(self.scratch_bytes(), run)?
    }

    /// The memory that a run needs beside its arguments and results.
    pub fn scratch_bytes(&self) -> usize {
        self.table_bytes().saturating_add(self.interface.workspace_bytes)
    }

    /// The memory of a run's scratch and results.
    pub fn bytes_needed(&self, sizes: &[usize]) -> usize {
        let results = (0..self.donors.len()).map(|index| self.interface.result(index, sizes).bytes());
        results.fold(self.scratch_bytes(), usize::saturating_add)
    }

    /// The tables of pointers go before the workspace, so that no number of them needs an allocation.
    fn table_bytes(&self) -> usize {
        ((self.interface.inputs.len() + self.interface.results.len()) * size_of::<usize>()).next_multiple_of(ALIGNMENT)
    }

    /// As [`run_with`](Self::run_with), in the caller's own aligned [scratch memory](Self::scratch_bytes).
    pub fn run_in(
        &self,
        scratch: &mut [u8],
        context: Context,
        sizes: &[usize],
        arguments: &mut [Tensor],
        timeline: Option<&mut Timeline>,
        allocate: impl Fn(&Shape) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        assert!(scratch.len() >= self.scratch_bytes() && scratch.as_ptr().addr().is_multiple_of(ALIGNMENT));
        let Interface { inputs, library_calls, .. } = &self.interface;
        self.check(sizes, arguments)?;
        context.check_cancelled()?;
        let (table, workspace) = scratch.split_at_mut(self.table_bytes());
        let (input_table, output_table) = bytemuck::cast_slice_mut(table).split_at_mut(inputs.len());
        let results = self.bind(input_table, output_table, sizes, arguments, allocate)?;
        let call = Call { context, library_calls, timeline: RefCell::new(timeline), failure: Mutex::new(None) };
        let (inputs, outputs) = (input_table.as_ptr().cast(), output_table.as_ptr().cast());
        // SAFETY: every buffer has the size that the interface states, and nothing else can reach an output.
        let status = unsafe { (self.entry)(inputs, outputs, workspace.as_mut_ptr(), &call.host()) };
        call.outcome(status).map(|()| results)
    }

    /// Fills the tables of addresses, and gives the tensors that will hold the results.
    ///
    /// A writable address stands for a mutable borrow of the storage, which lasts until the run ends. Any call of its
    /// methods meanwhile could move or free the bytes, so a donated argument is also read through that address.
    fn bind(
        &self,
        input_table: &mut [Address],
        output_table: &mut [Address],
        sizes: &[usize],
        arguments: &mut [Tensor],
        allocate: impl Fn(&Shape) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let mut results = Vec::with_capacity(self.donors.len());
        for (index, (&donor, address)) in self.donors.iter().zip(&mut *output_table).enumerate() {
            *address = donor.and_then(|donor| writable(&mut arguments[donor]));
            if let (Some(donor), Some(_)) = (donor, &address) {
                results.push(arguments[donor].clone());
                continue;
            }
            let shape = &*self.interface.result(index, sizes);
            let fresh = results.push_mut(allocate(shape)?);
            assert_eq!(fresh.shape(), shape);
            if let Some(shared) = donor {
                fresh.bytes_mut().expect("a new tensor is not shared").copy_from_slice(whole(&arguments[shared]));
            }
            *address = Some(writable(fresh).expect("a new tensor is not shared"));
        }
        for (input, address) in self.interface.inputs.iter().zip(input_table) {
            *address = match *input {
                Input::Parameter(index) => {
                    self.heirs[index].map_or_else(|| readable(&arguments[index]), |heir| output_table[heir])
                }
                Input::Bound(ref tensor) => readable(tensor),
                Input::Sizes => NonZeroUsize::new(sizes.as_ptr().expose_provenance()),
            };
        }
        Ok(results)
    }

    fn check(&self, sizes: &[usize], arguments: &[Tensor]) -> Result<()> {
        if let Some(boundary) = &self.interface.boundary {
            ensure!(boundary.admits(sizes), "the sizes {sizes:?} are outside the program's ranges");
        }
        let parameters = &self.interface.parameters;
        ensure!(
            arguments.len() == parameters.len(),
            "expected {} arguments, found {}",
            parameters.len(),
            arguments.len()
        );
        for (index, found) in arguments.iter().map(Tensor::shape).enumerate() {
            let expected = &*self.interface.parameter(index, sizes);
            ensure!(expected == found, "argument {index}: expected {expected}, found {found}");
        }
        Ok(())
    }
}

/// An entry of a table of pointers.
type Address = Option<NonZeroUsize>;

/// Safe code can implement `Storage`, so the length that it gave before is not relied on.
fn whole(tensor: &Tensor) -> &[u8] {
    let bytes = tensor.bytes();
    assert!(bytes.len() == tensor.shape().bytes(), "a tensor's storage has changed its length");
    bytes
}

fn readable(tensor: &Tensor) -> Address {
    NonZeroUsize::new(whole(tensor).as_ptr().expose_provenance())
}

/// As [`readable`], unless the bytes are shared or read-only.
fn writable(tensor: &mut Tensor) -> Address {
    let length = tensor.shape().bytes();
    NonZeroUsize::new(tensor.bytes_mut().filter(|bytes| bytes.len() == length)?.as_mut_ptr().expose_provenance())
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
        let threads = self.context.runtime.pool().threads();
        Host { context: (&raw const *self).cast_mut().cast(), parallel_for, library_call, mark, cancel, threads }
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
                runtime.planners.transform(runtime.pool(), *kind, lengths, element, operands[0], results[0])?;
            }
            Op::CustomCall(custom)
                if let Some(done) = lapack::call_directly(&self.context, custom, &call.operands, operands, results) =>
            {
                done?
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

#[cfg(test)]
mod tests {
    use std::sync::{Arc, OnceLock};
    use std::time::Duration;

    use luffer_hlo::{CustomCall, ElementType, Storage};

    use super::*;
    use crate::{CustomCalls, Runtime};

    /// Adds two i32 through the workspace, then hands the sum to library call 0.
    unsafe extern "C" fn entry(
        inputs: *const *const u8,
        outputs: *const *mut u8,
        sum: *mut u8,
        host: *const Host,
    ) -> i32 {
        // SAFETY: `program` describes these buffers.
        unsafe {
            *sum.cast::<i32>() = *(*inputs).cast::<i32>() + *(*inputs.add(1)).cast::<i32>();
            ((*host).library_call)((*host).context, 0, [sum, *outputs].as_ptr())
        }
    }

    fn program(target: &str) -> Program {
        let scalar = || vec![Shape::scalar(ElementType::I32)];
        let call = CustomCall { target: target.into(), config: Vec::new(), results: scalar(), has_effects: false };
        let interface = Interface {
            parameters: scalar(),
            inputs: vec![Input::Parameter(0), Input::Bound(Tensor::scalar(10))],
            results: scalar(),
            boundary: None,
            donations: vec![(0, 0)],
            workspace_bytes: 4,
            library_calls: vec![LibraryCall { op: Op::CustomCall(call.into()), operands: scalar(), results: scalar() }],
        };
        // SAFETY: `entry` keeps to this interface.
        unsafe { Program::new(entry, (), interface) }
    }

    fn run(target: &str, arguments: &mut [Tensor], cancel: Option<&CancelToken>) -> Result<Vec<Tensor>> {
        let mut calls = CustomCalls::default();
        calls.register("copy", Arc::new(|_, operands| Ok(operands.to_vec())));
        calls.register("wrong", Arc::new(|_, _| Ok(vec![Tensor::scalar(1_i64)])));
        calls.register("panic", Arc::new(|_, _| panic!("broken")));
        program(target).run(Context { runtime: &Runtime::new(1), custom_calls: &calls, cancel }, &[], arguments, None)
    }

    #[test]
    fn only_an_unshared_argument_is_donated() {
        let kept = Tensor::scalar(1);
        assert_eq!(run("copy", &mut [kept.clone()], None).unwrap(), [Tensor::scalar(11)]);
        assert_eq!(kept, Tensor::scalar(1));
        let mut given = [kept];
        let results = run("copy", &mut given, None).unwrap();
        assert_eq!((&results[0], results[0].bytes().as_ptr()), (&Tensor::scalar(11), given[0].bytes().as_ptr()));
    }

    #[test]
    fn storage_that_changes_its_length_is_never_overrun() {
        /// Gives all its bytes to the first few readers, and none to anyone else.
        struct Fickle(Vec<i32>, Mutex<std::ops::Range<usize>>);
        impl Storage for Fickle {
            fn bytes(&self) -> &[u8] {
                self.1.lock().next().map_or(&[], |_| self.0.bytes())
            }

            fn bytes_mut(&mut self) -> Option<&mut [u8]> {
                Some(&mut [])
            }
        }
        let fickle = |readers| Tensor::new(Shape::scalar(ElementType::I32), Fickle(vec![1], Mutex::new(0..readers)));
        assert_eq!(run("copy", &mut [fickle(9).unwrap()], None).unwrap(), [Tensor::scalar(11)]);
        assert!(catch_panic(|| run("copy", &mut [fickle(1)?], None)).unwrap_err().message.ends_with("its length"));
    }

    #[test]
    fn storage_that_moves_its_bytes_is_left_alone_while_they_are_written() {
        /// Reading it moves the bytes that it last lent for writing.
        struct Restless {
            written: Mutex<Vec<i32>>,
            read: OnceLock<Vec<i32>>,
        }
        impl Storage for Restless {
            fn bytes(&self) -> &[u8] {
                self.read.get_or_init(|| std::mem::take(&mut *self.written.lock()).to_vec()).bytes()
            }

            fn bytes_mut(&mut self) -> Option<&mut [u8]> {
                self.written.get_mut().extend(self.read.take().into_iter().flatten());
                self.written.get_mut().bytes_mut()
            }
        }
        let restless = Restless { written: Mutex::new(vec![1]), read: OnceLock::new() };
        let mut given = [Tensor::new(Shape::scalar(ElementType::I32), restless).unwrap()];
        assert_eq!(run("copy", &mut given, None).unwrap(), [Tensor::scalar(11)]);
        assert_eq!(given, [Tensor::scalar(11)]);
    }

    #[test]
    fn sizes_are_checked_and_decide_the_results() {
        /// Copies as many bytes as its one symbol says.
        unsafe extern "C" fn copy(
            inputs: *const *const u8,
            outputs: *const *mut u8,
            _: *mut u8,
            _: *const Host,
        ) -> i32 {
            // SAFETY: the interface below describes these buffers.
            unsafe { (*outputs).copy_from(*inputs, *(*inputs.add(1)).cast::<usize>()) };
            0
        }
        let symbol = luffer_hlo::size::Symbol { index: 0, least: 1, most: 4 };
        let extents = || vec![Extent::dense([symbol])];
        let interface = Interface {
            parameters: vec![Shape::new(ElementType::U8, &[4])],
            inputs: vec![Input::Parameter(0), Input::Sizes],
            results: vec![Shape::new(ElementType::U8, &[4])],
            boundary: Some(Boundary { symbols: vec![symbol], parameters: extents(), results: extents() }),
            ..Interface::default()
        };
        // SAFETY: `copy` keeps to this interface.
        let (program, runtime) = (unsafe { Program::new(copy, (), interface) }, Runtime::new(1));
        let bytes = Tensor::vector(vec![7_u8, 8]);
        let run = |size| program.run(runtime.context(), &[size], &mut [bytes.clone()], None);
        assert_eq!(run(2).unwrap(), std::slice::from_ref(&bytes));
        assert_eq!(run(3).unwrap_err().message, "argument 0: expected u8[3], found u8[2]");
        assert_eq!(run(5).unwrap_err().message, "the sizes [5] are outside the program's ranges");
    }

    #[test]
    fn errors_name_their_cause() {
        let error = |target, argument| run(target, &mut [argument], None).unwrap_err().message;
        assert_eq!(error("copy", Tensor::scalar(1_u8)), "argument 0: expected i32[], found u8[]");
        assert_eq!(error("absent", Tensor::scalar(1)), "no custom call target `absent` is registered");
        assert_eq!(error("wrong", Tensor::scalar(1)), "custom call `wrong`: expected a result of i32[], found i64[]");
        assert_eq!(error("panic", Tensor::scalar(1)), "custom call `panic`: panicked: broken");
    }

    #[test]
    fn a_triggered_token_stops_a_run() {
        let (cancelled, late) = (CancelToken::new(), CancelToken::with_timeout(Duration::ZERO).unwrap());
        cancelled.clone().cancel();
        while late.check().is_ok() {
            std::thread::yield_now();
        }
        for (token, message) in [(cancelled, "the run was cancelled"), (late, "the run passed its deadline")] {
            let error = run("copy", &mut [Tensor::scalar(1)], Some(&token)).unwrap_err();
            assert_eq!(error, Error::new(ErrorKind::Cancelled, message));
        }
    }
}
