//! Devices, streams, variables and kernels.
//!
//! A [`Device`] runs [`Kernel`]s. This crate does not know what a graph is, nor that some kernels are compiled.

mod cpu;
mod device;
mod event;
mod kernel;
mod node;
mod plugin;
mod profile;
mod quota;
mod registry;
mod stream;
mod variable;
mod workers;

pub use cpu::Cpu;
pub use device::{Callback, Device, Launch, Resources, RunOptions};
pub use event::{Completion, Event, Outcome};
pub use kernel::{AsyncKernel, Asynchronous, Kernel, KernelContext};
pub use node::{AttributeValue, NodeInfo};
pub use profile::{Interval, Profile, ProfileRow};
pub use quota::CompileQuota;
pub use registry::{KernelDefinition, KernelRegistry, OpName, OpSchema};
pub use stream::Stream;
pub use variable::Variable;
pub use workers::Workers;
