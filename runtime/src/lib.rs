//! Memory, threads and the calling convention of compiled code.

pub mod abi;
mod cancel;
mod context;
mod fft;
mod fork;
mod gemm;
mod lapack;
mod memory;
mod placement;
mod pool;
mod profile;
mod program;

pub use cancel::CancelToken;
pub use context::{Context, CustomCallTarget, CustomCalls, Runtime, catch_panic};
pub use fork::{Busy, PerProcess, forks};
pub use memory::{Allocator, AllocatorStats, Buffer};
pub use placement::Home;
pub use pool::ThreadPool;
pub use profile::{Span, Timeline};
pub use program::{Input, Interface, Program};
