//! Memory, threads and the calling convention of compiled code.

pub mod abi;
mod cancel;
mod context;
mod fft;
mod float_flags;
mod fork;
mod gemm;
mod guard;
#[cfg_attr(not(feature = "factorisations"), path = "lapack/absent.rs")]
mod lapack;
mod memory;
mod placement;
mod pool;
mod profile;
mod program;
mod stack;
mod sweep;
mod workspaces;

pub use cancel::CancelToken;
pub use context::{Context, CustomCallTarget, CustomCalls, Runtime, catch_panic};
pub use float_flags::with_default_float_flags;
pub use fork::{Busy, PerProcess, forks};
pub use guard::enter;
pub use lapack::HAS_FACTORISATIONS;
pub use memory::{Allocator, AllocatorStats, Buffer};
pub use placement::StartCpu;
pub use pool::ThreadPool;
pub use profile::{Span, Timeline};
pub use program::{Input, Interface, Program};
pub use stack::thread_builder;
