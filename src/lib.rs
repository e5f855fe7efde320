//! An XLA-like JIT compilation service for CPUs.
//!
//! ```no_run
//! use luffer::{Session, Tensor};
//!
//! let session = Session::open("model.onnx")?;
//! let image = Tensor::from_vec(&[1, 3, 224, 224], vec![0.5_f32; 3 * 224 * 224])?;
//! let outputs = session.run(&[image])?;
//! println!("{:?}", outputs[0].values::<f32>()?);
//! # Ok::<(), luffer::Error>(())
//! ```
//!
//! A [`Model`] comes from a file, from a [`graph::GraphBuilder`] or from an [`hlo::Builder`]. A [`Session`] runs it
//! on a [`Service`], which decides what to compile and when, and keeps the code.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod files;
pub mod graph;

pub use luffer_device::{RunOptions, Variable};
pub use luffer_graph::{Dimension, TensorType};
pub use luffer_hlo::{Element, ElementType, Error, ErrorKind, Result, Shape, Storage, Tensor};
pub use luffer_jit::{Config, CpuLevel, Mode, Model, Port, Service, Session, SessionOptions};
pub use luffer_runtime::CancelToken;

/// Computations of HLO primitives, built by hand.
///
/// ```
/// use luffer::hlo::Builder;
/// use luffer::{ElementType, Model, Service, Shape, Tensor};
///
/// let (b, x) = Builder::new([Shape::new(ElementType::F32, &[3])])?;
/// let squares = b.sum(b.mul(x[0], x[0])?, &[0])?;
/// let model = Model::from_computation("squares", b.finish([squares])?);
///
/// let outputs = Service::global()?.session(&model)?.run(&[Tensor::vector(vec![1.0_f32, 2.0, 3.0])])?;
/// assert_eq!(*outputs[0].values::<f32>()?, [14.0]);
/// # Ok::<(), luffer::Error>(())
/// ```
pub mod hlo {
    pub use luffer_hlo::{BinaryOp, Builder, Computation, Direction, Region, Value};
    pub use luffer_hlo::{Convolution, ConvolutionLayout, DotDimensions, IndexDimensions};
    pub use luffer_hlo::{PadDimension, SliceDimension, WindowDimension};
}

/// Ahead-of-time builds: a model as an object file that needs neither Luffer nor a runtime.
///
/// ```no_run
/// // build.rs
/// luffer::aot::Build::new("encoder").shape("input_ids", &[1, 128]).link_into_crate("encoder.onnx")?;
/// # Ok::<(), luffer::Error>(())
/// ```
pub mod aot {
    pub use luffer_jit::aot::{Build, Emit};
}

/// Devices, and work that overlaps on them.
pub mod device {
    pub use luffer_device::{Callback, Completion, Cpu, Device, Event, Launch, Outcome, Resources, Stream};
    pub use luffer_runtime::AllocatorStats;
}

/// Ops, kernels and lowerings of your own. [`Extensions`](kernel::Extensions) registers them.
pub mod kernel {
    pub use luffer_device::{AsyncKernel, Asynchronous, Kernel, KernelContext, KernelDefinition};
    pub use luffer_device::{AttributeValue, NodeInfo, OpSchema};
    pub use luffer_jit::{Extensions, Lowering};
}

/// What a service has done, and where the time went.
pub mod stats {
    pub use luffer_device::{Interval, Profile, ProfileRow};
    pub use luffer_jit::{ClusterStats, Counts, SignatureStats, Stats};
}

/// Keeps the manual's examples compiling.
#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/jit.md"), include_str!("../docs/kernels.md"))]
struct Manual;
