//! What compiled code calls back: the thread pool, the library's routines and the profiler's marks.

use std::cell::RefCell;
use std::ffi::c_void;
use std::slice;
use std::sync::atomic::AtomicU32;

use luffer_hlo::eval::Library;
use luffer_hlo::{Error, ErrorKind, Op, Result, Shape, Tensor, unsupported};
use parking_lot::Mutex;

use crate::abi::{Host, LibraryCall, Status, Task};
use crate::{CancelToken, Context, Timeline, catch_panic, lapack};

/// The host's side of one run.
pub(super) struct Call<'a> {
    context: Context<'a>,
    library_calls: &'a [LibraryCall],
    timeline: RefCell<Option<&'a mut Timeline>>,
    failure: Mutex<Option<Error>>,
}

impl<'a> Call<'a> {
    pub fn new(context: Context<'a>, library_calls: &'a [LibraryCall], timeline: Option<&'a mut Timeline>) -> Self {
        Self { context, library_calls, timeline: RefCell::new(timeline), failure: Mutex::new(None) }
    }

    /// The table points to this call, which must stay where it is for as long as the code runs.
    pub fn host(&self) -> Host {
        static NEVER: AtomicU32 = AtomicU32::new(0);
        let cancel = self.context.cancel.map_or(&NEVER, CancelToken::flag);
        let threads = self.context.runtime.pool().threads();
        Host { context: (&raw const *self).cast_mut().cast(), parallel_for, library_call, mark, cancel, threads }
    }

    pub fn outcome(self, status: i32) -> Result<()> {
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
