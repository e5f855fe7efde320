//! Kernels: what a device runs.

use luffer_hlo::{Result, Tensor};
use luffer_runtime::{CancelToken, catch_panic};

use crate::{Completion, Event, Outcome, Resources, RunOptions};

/// Code that turns tensors into tensors, on any number of threads at once. Dropping it deletes it.
pub trait Kernel: Send + Sync {
    /// Gives the outputs. An input for which [`Tensor::bytes_mut`] succeeds may be overwritten and returned.
    fn compute(&self, context: KernelContext, inputs: &mut [Tensor]) -> Outcome;

    /// As `compute`, but free to return before it has finished `done`.
    fn compute_async(&self, context: KernelContext, mut inputs: Vec<Tensor>, done: Completion) {
        done.finish(catch_panic(move || self.compute(context, &mut inputs)));
    }
}

impl<F: Fn(KernelContext, &mut [Tensor]) -> Outcome + Send + Sync> Kernel for F {
    fn compute(&self, context: KernelContext, inputs: &mut [Tensor]) -> Outcome {
        self(context, inputs)
    }
}

/// A kernel that waits for something, and holds no thread meanwhile. [`Asynchronous`] makes it a [`Kernel`].
pub trait AsyncKernel: Send + Sync {
    /// Starts the work, and sees to it that `done` is finished on some thread.
    fn start(&self, context: KernelContext, inputs: Vec<Tensor>, done: Completion);
}

/// An [`AsyncKernel`] as a [`Kernel`].
pub struct Asynchronous<K>(pub K);

impl<K: AsyncKernel> Kernel for Asynchronous<K> {
    fn compute(&self, context: KernelContext, inputs: &mut [Tensor]) -> Outcome {
        let (event, done) = Event::pending();
        self.0.start(context, inputs.to_vec(), done);
        event.wait()
    }

    fn compute_async(&self, context: KernelContext, inputs: Vec<Tensor>, done: Completion) {
        self.0.start(context, inputs, done);
    }
}

/// What a device gives a kernel for one run.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct KernelContext<'a> {
    pub resources: &'a Resources,
    pub options: &'a RunOptions,
}

impl<'a> KernelContext<'a> {
    /// For implementations of [`Device`](crate::Device).
    pub fn new(resources: &'a Resources, options: &'a RunOptions) -> Self {
        Self { resources, options }
    }

    /// An error once the run has been cancelled. A kernel that takes long should ask now and then.
    pub fn check_cancelled(&self) -> Result<()> {
        self.options.cancel.as_ref().map_or(Ok(()), CancelToken::check)
    }

    /// Runs `kernel` unless the run has been cancelled, and turns a panic into an error.
    pub fn run(self, kernel: &dyn Kernel, inputs: &mut [Tensor]) -> Outcome {
        self.check_cancelled()?;
        catch_panic(|| kernel.compute(self, inputs))
    }

    /// As [`run`](Self::run), through [`Kernel::compute_async`].
    pub fn start(self, kernel: &dyn Kernel, inputs: Vec<Tensor>, done: Completion) {
        match self.check_cancelled() {
            // A panic drops `done`, which reports it.
            Ok(()) => crate::event::contain_panic(|| kernel.compute_async(self, inputs, done)),
            Err(error) => done.finish(Err(error)),
        }
    }
}
