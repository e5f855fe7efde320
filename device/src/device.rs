//! What it takes to be a device.

use std::sync::Arc;

use luffer_hlo::{Result, Shape, Tensor};
use luffer_runtime::{AllocatorStats, CancelToken, Runtime};

use crate::{CompileQuota, Event, Kernel, Outcome, Profile};

/// Something that runs kernels. An error or a panic in a kernel reaches its caller, and leaves the device usable.
pub trait Device: Send + Sync {
    /// What nodes and sessions call it, such as `cpu:0`.
    fn name(&self) -> &str;

    /// Picks among the kernels that are registered for an op.
    fn kind(&self) -> &str {
        "cpu"
    }

    /// Its threads and its allocator.
    fn resources(&self) -> &Resources;

    /// Runs a kernel to its end. The kernel may overwrite an input that no other tensor shares.
    fn compute(&self, kernel: &dyn Kernel, inputs: &mut [Tensor], options: &RunOptions) -> Outcome;

    /// Starts a kernel, which may overlap with others. `done` is called once, before the event is ready.
    fn compute_async(&self, launch: Launch, done: Callback) -> Event;

    /// Waits until every kernel that was started has ended, and its `done` has returned.
    fn sync(&self) -> Result<()>;
}

/// Hears how a kernel ended.
pub type Callback = Box<dyn FnOnce(&Outcome) + Send>;

/// A kernel with all that it needs to run later.
#[non_exhaustive]
pub struct Launch {
    pub kernel: Arc<dyn Kernel>,
    pub inputs: Vec<Tensor>,
    pub options: RunOptions,
}

impl Launch {
    /// A launch with the default options.
    pub fn new(kernel: Arc<dyn Kernel>, inputs: Vec<Tensor>) -> Self {
        Self { kernel, inputs, options: RunOptions::default() }
    }
}

/// What a caller decides about one run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Stops the run on request, or at a deadline.
    pub cancel: Option<CancelToken>,
    /// Receives the time of each kernel. Clusters are compiled once more, with timers between their steps.
    pub profile: Option<Profile>,
    /// The most bytes that one cluster's results and workspace may take. Past it, the run fails before it allocates.
    #[doc(hidden)]
    pub memory_limit: Option<usize>,
    /// Bounds and measures the compiling that the run causes.
    #[doc(hidden)]
    pub compile_quota: Option<CompileQuota>,
    /// Compile at the first request, whatever the mode, unless that is `off`.
    #[doc(hidden)]
    pub is_warming: bool,
}

impl RunOptions {
    /// Sets [`cancel`](Self::cancel).
    pub fn with_cancel(self, token: CancelToken) -> Self {
        Self { cancel: Some(token), ..self }
    }

    /// Sets [`profile`](Self::profile).
    pub fn with_profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }
}

/// The threads, memory and workspaces of one device. Clones share them.
#[derive(Clone)]
pub struct Resources(Arc<Runtime>);

impl Resources {
    /// `threads` counts the caller's own.
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Runtime::new(threads)))
    }

    /// How many threads one kernel may use.
    pub fn threads(&self) -> usize {
        self.0.pool().threads()
    }

    /// Runs `body` for each index below `count`, on all threads.
    pub fn parallel_for(&self, count: usize, body: impl Fn(usize) + Sync) {
        self.0.pool().for_each(count, &body);
    }

    /// An aligned tensor of unspecified content, to be filled through [`Tensor::bytes_mut`].
    pub fn allocate(&self, shape: &Shape) -> Result<Tensor> {
        shape.check_limits()?;
        self.0.allocator().tensor(shape)
    }

    /// What the allocator has handed out.
    pub fn allocator_stats(&self) -> AllocatorStats {
        self.0.allocator().stats()
    }

    #[doc(hidden)]
    pub fn runtime(&self) -> &Runtime {
        &self.0
    }
}
