//! The one calling convention of compiled code, shared by the JIT and by object files.

use std::ffi::c_void;
use std::sync::atomic::AtomicU32;

use luffer_hlo::{Op, Shape};

/// The alignment of a workspace, and the best one for inputs and outputs, which need none.
pub const ALIGNMENT: usize = 64;

/// The most stack that compiled code uses, on the calling thread and on each worker.
pub const STACK_BYTES: usize = 640 << 10;

/// Runs a module, and returns a [`Status`]. Tensors are dense and row-major.
///
/// An output overlaps no other output and no input, except the donated input that the artifact pairs it with.
pub type Entry = unsafe extern "C" fn(
    inputs: *const *const u8,
    outputs: *const *mut u8,
    workspace: *mut u8,
    host: *const Host,
) -> i32;

/// One piece of a kernel's work. Pieces may run in any order, on any threads.
pub type Task = unsafe extern "C" fn(arguments: *const c_void, index: usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Status {
    Ok = 0,
    Cancelled = 1,
    /// A [`LibraryCall`] failed; the host knows why.
    LibraryFailed = 2,
}

/// Everything outside its buffers that compiled code can reach. No field is null.
#[repr(C)]
pub struct Host {
    /// The first argument of each function below.
    pub context: *mut c_void,
    /// Runs `task` for each index below `count`, and returns when all are done.
    pub parallel_for: unsafe extern "C" fn(context: *mut c_void, task: Task, arguments: *const c_void, count: usize),
    /// Runs the artifact's library call number `index` on its operands, then its results. Returns a [`Status`].
    pub library_call: unsafe extern "C" fn(context: *mut c_void, index: usize, buffers: *const *mut u8) -> i32,
    /// Code compiled for profiling calls this before (`end` is 0) and after (1) each run of the step `index`.
    pub mark: unsafe extern "C" fn(context: *mut c_void, index: usize, end: usize),
    /// `while` loops stop once this is not zero.
    pub cancel: *const AtomicU32,
    /// How many threads `parallel_for` has, as far as that is known. It decides the number of tasks, and no result.
    pub threads: usize,
}

/// An FFT or a custom call, which the host runs for compiled code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryCall {
    pub op: Op,
    pub operands: Vec<Shape>,
    pub results: Vec<Shape>,
}
