//! The built-in device.

use luffer_hlo::{Result, Tensor, ensure};

use crate::event::contain_panic;
use crate::{Callback, Completion, Device, Event, Kernel, KernelContext, Launch, Outcome};
use crate::{Resources, RunOptions, Workers};

/// A share of the host's cores, with an allocator of its own.
pub struct Cpu {
    name: String,
    resources: Resources,
    workers: Workers,
}

impl Cpu {
    /// Kernels that wait, on a file say, should overlap even on a device with one thread.
    const MIN_OVERLAP: usize = 4;

    /// A device on which one kernel may use `threads` threads. None is started before it is needed.
    pub fn new(name: impl Into<String>, threads: usize) -> Self {
        let resources = Resources::new(threads);
        let workers = Workers::new("luffer-device", resources.threads().max(Self::MIN_OVERLAP));
        Self { name: name.into(), resources, workers }
    }
}

impl Device for Cpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn resources(&self) -> &Resources {
        &self.resources
    }

    fn compute(&self, kernel: &dyn Kernel, inputs: &mut [Tensor], options: &RunOptions) -> Outcome {
        KernelContext::new(&self.resources, options).run(kernel, inputs)
    }

    fn compute_async(&self, launch: Launch, done: Callback) -> Event {
        let (event, ready) = Event::pending();
        let (resources, unfinished) = (self.resources.clone(), self.workers.hold());
        let completion = Completion::new(move |outcome| {
            contain_panic(|| done(&outcome));
            ready.finish(outcome);
            drop(unfinished);
        });
        let Launch { kernel, inputs, options } = launch;
        self.workers.submit(move || KernelContext::new(&resources, &options).start(&*kernel, inputs, completion));
        event
    }

    fn sync(&self) -> Result<()> {
        ensure!(!self.workers.owns_this_thread(), "a kernel or callback on {} cannot wait for that device", self.name);
        self.workers.wait();
        Ok(())
    }
}
