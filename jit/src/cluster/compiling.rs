//! Lowering and compiling a signature, once: on the caller's thread, beside it, or in the background.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use luffer_codegen::Options;
use luffer_device::{KernelContext, Resources, RunOptions};
use luffer_hlo::{Computation, Region, Result};
use luffer_runtime::{Busy, catch_panic, enter, forks};

use super::{ClusterKernel, Entry};
use crate::Counts;
use crate::compile::Executable;
use crate::disk::Label;

/// So many instructions take about a tenth of a second to compile.
const LONG_COMPILE: usize = 5000;
/// Past this many waiting compiles, a signature has to ask again at its next request.
const MAX_BACKLOG: usize = 64;

impl ClusterKernel {
    /// The signature's computation, which it keeps until it is compiled.
    pub(super) fn lowered(&self, entry: &Entry) -> Result<Region> {
        let mut lowered = entry.lowered.lock();
        if let Some(outcome) = &*lowered {
            return outcome.clone();
        }
        let start = Instant::now();
        let outcome = self.source.lower(&entry.signature, self.service.checks());
        self.count(entry, Counts { compile_time: start.elapsed(), ..Counts::default() });
        // A request that chose the evaluator may get here after another has compiled.
        if entry.compiled().is_none() {
            *lowered = Some(outcome.clone());
            self.service.0.budget.charge(entry, outcome.as_ref().map_or(0, |hlo| self.source.bytes_of(hlo)));
        }
        outcome
    }

    /// A range is lowered once, as it is made, so its computation cannot be had after its compile.
    pub(super) fn unless_compiled(&self, entry: &Entry) -> Result<Option<Region>> {
        if entry.range.is_some() { entry.lowered.lock().clone().transpose() } else { self.lowered(entry).map(Some) }
    }

    /// Requests that come meanwhile wait here, which holds up no other signature.
    pub(super) fn compile_once<'a>(&self, entry: &'a Entry, resources: &Resources) -> &'a Result<Executable> {
        let mut is_mine = false;
        let outcome = entry.executable.get_or_init(|| {
            is_mine = true;
            let outcome = catch_panic(|| self.compile(entry, resources));
            self.count(entry, Counts { failed_compiles: outcome.is_err().into(), ..Counts::default() });
            outcome
        });
        if is_mine && let Ok(executable) = outcome {
            entry.lowered.lock().take();
            self.service.0.budget.charge(entry, executable.bytes);
        }
        outcome
    }

    /// A long compile gets a thread, so that its caller can leave. It then goes on, and the next run finds its code.
    pub(super) fn compile_unless_cancelled<'a>(
        &self,
        entry: &'a Arc<Entry>,
        context: KernelContext,
    ) -> Result<&'a Result<Executable>> {
        let is_long = |computation: &Region| {
            computation.nested().map(|it| it.instructions().len()).sum::<usize>() >= LONG_COMPILE
        };
        if let Some(cancel) = &context.options.cancel
            && self.unless_compiled(entry).is_ok_and(|lowered| lowered.as_ref().is_some_and(is_long))
            && let Some(kernel) = self.this.upgrade()
        {
            let (ended, has_ended) = mpsc::channel::<()>();
            let busy = Busy::begin()?;
            let (own, resources) = (entry.clone(), context.resources.clone());
            let compile = move || {
                let _held = (ended, busy);
                enter(|| Ok(kernel.compile_once(&own, &resources).is_ok()))
            };
            // Without a thread, the channel closes at once, and the compile happens below.
            drop(std::thread::Builder::new().name("luffer-compiler".into()).spawn(compile));
            while has_ended.recv_timeout(Duration::from_millis(10)) == Err(mpsc::RecvTimeoutError::Timeout) {
                cancel.check()?;
            }
        }
        Ok(self.compile_once(entry, context.resources))
    }

    pub(super) fn compile_later(&self, entry: &Arc<Entry>, resources: &Resources) {
        let compilers = &self.service.0.compilers;
        let process = forks();
        if compilers.backlog() < MAX_BACKLOG && entry.queued_in.swap(process, Relaxed) != process {
            let (kernel, entry, resources) = (self.this.clone(), Arc::downgrade(entry), resources.clone());
            compilers.submit(move || {
                if let (Ok(_busy), Some(kernel), Some(entry)) = (Busy::begin(), kernel.upgrade(), entry.upgrade()) {
                    kernel.compile_once(&entry, &resources);
                }
            });
        }
    }

    pub(super) fn options(&self, entry: &Entry, computation: &Computation) -> Options {
        self.source.options(&self.service, computation, entry.range.as_ref(), entry.signature.profiled)
    }

    fn compile(&self, entry: &Entry, resources: &Resources) -> Result<Executable> {
        let Self { service, source, .. } = self;
        let (computation, profiled) = (self.lowered(entry)?, entry.signature.profiled);
        let start = Instant::now();
        let options = self.options(entry, &computation);
        let (artifact, counts) = service.compile(&computation, &options, || Label {
            model: source.model.name().into(),
            cluster: source.name.clone(),
            signature: entry.signature.describe(&source.inputs),
            summary: entry.signature.summarize(&source.inputs),
            sizes: entry.signature.sizes(&source.inputs),
        })?;

        // Other requests wait for this work, so no one caller may cancel it.
        let (preparing, uncancelled) = (Instant::now(), RunOptions::default());
        let context = service.library(KernelContext::new(resources, &uncancelled));
        let (prepared, new_bytes) = source.model.0.prepared.resolve(service, context, &artifact, source.weights())?;
        let prepare_time = if prepared.is_empty() { Duration::ZERO } else { preparing.elapsed() };

        let mut executable = Executable::link(artifact, &source.weights, prepared, context.runtime.allocator())?;
        if self.prepared.set(executable.prepared.clone()).is_err() {
            executable.bytes += new_bytes;
        }
        if !profiled {
            executable.steps = Vec::new();
        }
        self.count(entry, Counts { compile_time: start.elapsed() - prepare_time, prepare_time, ..counts });
        Ok(executable)
    }
}
