//! All that the `luffer` crate shows, for programs that want less than all of it.
//!
//! Each reader is a feature (`onnx`, `stablehlo`, `tensorflow`, `tflite`), and so are the `factorisations` and the
//! `remote-cache`. All but the last are on by default. What is left out gives an error that names its feature.
//!
//! ```toml
//! luffer = { package = "luffer-core", version = "0.1", default-features = false, features = ["onnx"] }
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod files;
pub mod graph;

#[doc(hidden)]
pub use luffer_device::CompileQuota;
pub use luffer_device::{RunOptions, Variable};
pub use luffer_graph::gradient::{Loss, Optimizer};
pub use luffer_graph::{Dimension, TensorType};
pub use luffer_hlo::{Dims, Element, ElementType, Error, ErrorKind, Result, Shape, Storage, Tensor};
pub use luffer_jit::{
    Backend, Config, CpuLevel, GradientOptions, Mode, Model, OpenOptions, Port, Service, Session, SessionOptions, State,
};
pub use luffer_runtime::CancelToken;

/// Computations of HLO primitives, built by hand.
///
/// This is a convolution with a stride of 2, over an input that is padded at both ends:
///
/// ```
/// use luffer::hlo::{Builder, Convolution, ConvolutionLayout, Window, WindowDimension};
/// use luffer::{ElementType, Model, Service, Shape, Tensor};
///
/// let (b, x) = Builder::new([Shape::new(ElementType::F32, &[1, 1, 5])])?;
/// let filter = b.full(&Shape::new(ElementType::F32, &[1, 1, 3]), 1)?;
/// let layout = ConvolutionLayout::channels_first(1);
/// let convolution = Convolution {
///     window: Window::from_iter([WindowDimension { stride: 2, low: 1, high: 1, ..WindowDimension::of_size(3) }]),
///     input: layout.clone(),
///     filter: layout.clone(),
///     output: layout,
///     feature_groups: 1,
///     batch_groups: 1,
///     element: ElementType::F32,
/// };
/// let sums = b.convolution(x[0], filter, convolution)?;
/// let model = Model::from_computation("sums", b.finish([sums])?);
///
/// let signal = Tensor::from_vec(&[1, 1, 5], vec![1.0_f32, 2.0, 3.0, 4.0, 5.0])?;
/// let outputs = Service::global()?.session(&model)?.run(&[signal])?;
/// assert_eq!(*outputs[0].values::<f32>()?, [3.0, 9.0, 9.0]);
/// # Ok::<(), luffer::Error>(())
/// ```
pub mod hlo {
    pub use luffer_hlo::gradient::Backward;
    pub use luffer_hlo::{BinaryOp, Builder, Computation, Region, Size, Sizes, Value};
    pub use luffer_hlo::{Convolution, ConvolutionLayout, DotDimensions, IndexDimensions};
    pub use luffer_hlo::{PadDimension, SliceDimension, Window, WindowDimension};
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
///
/// ```
/// use std::sync::Arc;
///
/// use luffer::device::{Cpu, Launch, Stream};
/// use luffer::{Config, Model, Service, Tensor};
///
/// let device = Arc::new(Cpu::new("background", 1));
/// let mut config = Config::default();
/// config.devices.push(device.clone());
/// let model = Model::parse("negate", "hlo 1 @main(%x: i32[]) { %y = neg(%x) return %y }")?;
/// let session = Service::new(config)?.session(&model)?;
///
/// let stream = Stream::new(device);
/// let [first, second] = [1, 2].map(|x| stream.launch(Launch::new(session.kernel(), vec![Tensor::scalar(x)])));
/// assert_eq!(second.wait()?, [Tensor::scalar(-2)]);
/// assert!(first.is_ready());
/// # Ok::<(), luffer::Error>(())
/// ```
pub mod device {
    pub use luffer_device::{Callback, Completion, Cpu, Device, Event, Launch, Outcome, Resources, Stream};
    pub use luffer_runtime::AllocatorStats;
}

/// Ops, kernels and lowerings of your own. [`Extensions`](kernel::Extensions) registers them.
///
/// ```
/// use luffer::graph::{GraphBuilder, Node};
/// use luffer::kernel::{KernelContext, KernelDefinition};
/// use luffer::{Config, ElementType, Service, Shape, Tensor};
///
/// fn positive(_: KernelContext, inputs: &mut [Tensor]) -> luffer::Result<Vec<Tensor>> {
///     Ok(vec![Tensor::vector(inputs[0].values::<i32>()?.iter().copied().filter(|&x| x > 0).collect())])
/// }
///
/// let mut config = Config::default();
/// config.extensions.add_kernel(KernelDefinition::new("example", "Positive", |_| Ok(positive)));
/// let mut graph = GraphBuilder::with_extensions(&config.extensions);
/// let x = graph.input("x", &Shape::new(ElementType::I32, &[3]))?;
/// let kept = graph.add(Node::new("Positive", [x]).in_domain("example"))?;
///
/// let session = Service::new(config)?.session(&graph.finish("filter", [kept])?)?;
/// assert_eq!(session.run(&[Tensor::vector(vec![4, -5, 6])])?, [Tensor::vector(vec![4, 6])]);
/// # Ok::<(), luffer::Error>(())
/// ```
pub mod kernel {
    pub use luffer_device::{AsyncKernel, Asynchronous, Kernel, KernelContext, KernelDefinition};
    pub use luffer_device::{AttributeValue, NodeInfo, OpSchema};
    pub use luffer_jit::{Extensions, Lowering};
}

/// What a service has done, and where the time went.
///
/// ```
/// use luffer::stats::Profile;
/// use luffer::{Config, Mode, Model, RunOptions, Service, Tensor};
///
/// let service = Service::new(Config::new(Mode::Strict))?;
/// let session = service.session(&Model::parse("exp", "hlo 1 @main(%x: f32[64]) { %y = exp(%x) return %y }")?)?;
/// let inputs = vec![Tensor::vector(vec![1.0_f32; 64])];
/// for _ in 0..3 {
///     session.run(&inputs)?;
/// }
/// let counts = service.stats().total;
/// assert_eq!((counts.compiles, counts.hits), (1, 2));
///
/// let profile = Profile::new();
/// session.run_with(inputs, &RunOptions::default().with_profile(profile.clone()))?;
/// for row in profile.rows() {
///     println!("{:?} took {:?}", row.ops, row.time);
/// }
/// # Ok::<(), luffer::Error>(())
/// ```
pub mod stats {
    pub use luffer_device::{Interval, Profile, ProfileRow};
    pub use luffer_jit::{ClusterStats, Counts, RemoteStats, SignatureStats, Stats};
}
