//! A cluster as a kernel: it finds the signature of its arguments, and runs compiled code or the evaluator.

mod budget;
mod cost;
mod heat;
mod limits;
mod policy;
mod range;
mod signature;
mod sized;
mod source;
mod table;
mod variation;
mod wording;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

pub(crate) use budget::Budget;
use cost::{Correction, Estimate, Weights};
use limits::{charged, check_memory, check_quota, on_quota};
use luffer_codegen::Options;
use luffer_device::{Kernel, KernelContext, Outcome, Profile, Resources, RunOptions};
use luffer_hlo::{Computation, Region, Result, Shape, Tensor, eval};
use luffer_runtime::{Busy, Context, Timeline, catch_panic, enter, forks};
use parking_lot::Mutex;
use policy::{Decision, History};
use range::Range;
use signature::{Input, Request, Signature};
pub use sized::Outlook;
pub use source::Lowered;
pub(crate) use source::{ClusterKey, Source};
use table::{Entry, Table};
use variation::Variation;

use crate::compile::Executable;
use crate::disk::Label;
use crate::state::append_in_place;
use crate::stats::Counters;
use crate::{ClusterStats, Counts, Mode, Service, SignatureStats};

/// So many instructions take about a tenth of a second to compile.
const LONG_COMPILE: usize = 5000;
/// Past this many waiting compiles, a signature has to ask again at its next request.
const MAX_BACKLOG: usize = 64;

pub(crate) struct ClusterKernel {
    /// Orders clusters by age.
    pub number: u64,
    pub source: Source,
    service: Service,
    table: Table,
    variation: Mutex<Variation>,
    counters: Counters,
    correction: Correction,
    /// Those of the first signature. They count as the model's own, and are never evicted.
    prepared: OnceLock<Vec<Arc<Tensor>>>,
    this: Weak<Self>,
}

impl ClusterKernel {
    /// The service's kernel for this source, which is new unless another session has the same.
    pub fn shared(service: &Service, source: Source) -> Arc<Self> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let mut clusters = service.0.clusters.lock();
        if let Some(existing) = clusters.get(&source.key).and_then(Weak::upgrade) {
            return existing;
        }
        let kernel = Arc::new_cyclic(|this| Self {
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            source,
            service: service.clone(),
            table: Table::default(),
            variation: Mutex::default(),
            counters: Counters::default(),
            correction: Correction::default(),
            prepared: OnceLock::new(),
            this: this.clone(),
        });
        clusters.insert(kernel.source.key.clone(), kernel.this.clone());
        kernel
    }

    /// What a first call with these inputs would compile.
    pub fn lower(&self, inputs: &[Tensor]) -> Result<Lowered> {
        self.source.check_numbers(inputs)?;
        if let Some(lowered) = self.lower_declared(inputs) {
            return Ok(lowered);
        }
        Ok(self.describe(&self.request(inputs, false).into(), self.lower_exact(inputs)?, None))
    }

    fn lower_exact(&self, inputs: &[Tensor]) -> Result<Region> {
        self.source.lower(&self.request(inputs, false).into(), self.service.checks())
    }

    fn describe(&self, signature: &Signature, computation: Region, range: Option<&Range>) -> Lowered {
        let Source { name, inputs, weights, .. } = &self.source;
        Lowered {
            name: name.clone(),
            signature: signature.describe(inputs),
            summary: signature.summarize(inputs),
            options: self.source.options(&self.service, &computation, range, false),
            computation,
            weights: weights.clone(),
        }
    }

    /// Compiles now, for a cluster without constant inputs, and returns the bytes of its code and of its workspace.
    pub fn compile_ahead(&self, shapes: &[Shape], resources: &Resources) -> Result<[usize; 2]> {
        let entry = self.admit(self.request(shapes, false));
        let executable = self.compile_once(&entry, resources).as_ref().map_err(Clone::clone)?;
        Ok([executable.bytes, executable.program.interface().workspace_bytes])
    }

    /// Whether a request failed before any of it ran.
    pub fn failed_to_lower(&self, context: KernelContext, inputs: &[Tensor]) -> bool {
        match self.table.find(self.request(inputs, context.options.profile.is_some())) {
            Some(entry) => entry.compiled().is_none() && self.lowered(&entry).is_err(),
            None => self.lower_exact(inputs).is_err(),
        }
    }

    /// Whether a request would be a hit.
    pub fn is_compiled(&self, context: KernelContext, inputs: &[Tensor]) -> bool {
        let profiled = context.options.profile.is_some();
        let range = self.range_for(inputs, profiled).map(|(entry, _)| entry);
        self.table.find(self.request(inputs, profiled)).into_iter().chain(range).any(|entry| entry.compiled().is_some())
    }

    pub fn stats(&self) -> ClusterStats {
        let describe = |entry: &Arc<Entry>| SignatureStats {
            signature: entry.signature.summarize(&self.source.inputs),
            miss_reason: entry.miss_reason.clone(),
            compiled: entry.compiled().is_some(),
            error: entry.executable.get().and_then(|outcome| Some(outcome.as_ref().err()?.to_string())),
            counts: entry.counters.read(),
            bytes: entry.charge.bytes(),
        };
        let (name, counts) = (self.source.name.clone(), self.counters.read());
        let signatures = self.table.entries().iter().map(describe).collect();
        ClusterStats { name, counts, megamorphic: policy::is_megamorphic(&counts), signatures }
    }

    fn request<'a, T>(&'a self, inputs: &'a [T], profiled: bool) -> Request<'a, T> {
        Request { inputs, constant: &self.source.constant, profiled }
    }

    #[inline(always)]
    fn count(&self, entry: &Entry, counts: Counts) {
        entry.counters.add(&counts);
        self.counters.add(&counts);
        self.service.0.counters.add(&counts);
    }

    #[cold]
    fn admit(&self, request: Request<impl Input>) -> Arc<Entry> {
        let (entry, is_new) = self.table.insert(request, &self.source.inputs);
        if is_new {
            self.count(&entry, Counts { signatures: 1, ..Counts::default() });
            self.service.0.budget.admit(self.this.clone(), &entry);
        }
        entry
    }

    fn evict(&self, entry: &Arc<Entry>) {
        self.table.remove(entry);
        self.count(entry, Counts { evictions: 1, ..Counts::default() });
    }

    #[cold]
    fn miss(&self, entry: &Arc<Entry>, sizes: &[usize], context: KernelContext, inputs: &mut [Tensor]) -> Outcome {
        let config = &self.service.0.config;
        // Its own requests are counted here, so that threads that miss together each get another number.
        let request = entry.requests.fetch_add(1, Relaxed) + 1;
        self.count(entry, Counts { misses: 1, ..Counts::default() });
        let options = context.options;
        if self.source.can_split && entry.range.is_none() {
            // What does not lower whole runs in pieces, so no compile has failed.
            charged(options, || self.lowered(entry))?;
        }
        let history = History { request, signature: entry.counters.read(), cluster: self.counters.read() };
        let count = self.source.weights.len();
        let weights = if self.prepared.get().is_some() { Weights::Prepared(count) } else { Weights::Unprepared(count) };
        let mut estimated = None;
        let estimate = || {
            // Another request may have compiled it meanwhile.
            let Some(computation) = self.unless_compiled(entry)? else { return Ok(Estimate::ALREADY_COMPILED) };
            let disk = self.service.0.disk.as_ref().filter(|_| !entry.signature.profiled);
            let is_on_disk = disk.is_some_and(|disk| disk.contains(&computation, &self.options(entry, &computation)));
            let estimate = cost::estimate(&computation, weights, context.resources.threads(), is_on_disk);
            estimated = Some(estimate.uncompiled_seconds);
            Ok(self.correction.apply(estimate))
        };
        let decision = match config.mode {
            mode if options.is_warming && mode != Mode::Off => Decision::Compile,
            _ => charged(options, || policy::decide(config, &history, estimate))?,
        };
        match decision {
            Decision::Compile => match on_quota(options, || self.compile_unless_cancelled(entry, context))?? {
                Ok(executable) => return self.run(entry, executable, sizes, context, inputs, Counts::default()),
                // A range that has failed is passed over, so this falls back to the exact shape.
                Err(_) if entry.range.is_some() => return self.compute(context, inputs),
                Err(error) if config.mode == Mode::Strict => return Err(error.clone()),
                Err(_) => {}
            },
            Decision::CompileInBackground => self.compile_later(entry, context.resources),
            Decision::Evaluate => {}
        }
        let start = Instant::now();
        let outcome = self.evaluate(entry, context, inputs);
        if let (Some(estimated), Ok(_)) = (estimated, &outcome) {
            // A range's estimate is that of its top.
            self.correction.learn(estimated, start.elapsed(), entry.range.is_some());
        }
        outcome
    }

    #[inline(always)]
    fn run(
        &self,
        entry: &Entry,
        executable: &Executable,
        sizes: &[usize],
        context: KernelContext,
        inputs: &mut [Tensor],
        counts: Counts,
    ) -> Outcome {
        let (library, start) = (self.service.library(context), Instant::now());
        check_memory(context.options, || executable.program.bytes_needed(sizes))?;
        library.runtime.release_unused_memory(start);
        let call = |inputs: &mut [Tensor]| match &context.options.profile {
            None => executable.program.run(library, sizes, inputs, None),
            Some(profile) => self.run_profiled(entry, executable, sizes, library, inputs, profile),
        };
        let outcome = match entry.range.as_ref().filter(|range| !range.appends.is_empty()) {
            None => call(inputs),
            Some(Range { appends, boundary, .. }) => {
                let capacities = &executable.program.interface().parameters;
                let dims = |result: usize| boundary.results[result].dims(sizes);
                append_in_place(appends, inputs, capacities, library.runtime.allocator(), dims, call)
            }
        };
        self.count(entry, Counts { run_time: start.elapsed(), ..counts });
        outcome
    }

    #[cold]
    fn run_profiled(
        &self,
        entry: &Entry,
        executable: &Executable,
        sizes: &[usize],
        library: Context,
        inputs: &mut [Tensor],
        profile: &Profile,
    ) -> Outcome {
        let mut timeline = Timeline::default();
        let outcome = executable.program.run(library, sizes, inputs, Some(&mut timeline));
        profile.add_timeline(&format!("{}.{}", self.number, entry.number), &timeline, |step, row| {
            let step = executable.steps[step].clone();
            row.tasks = step.tasks.on(library.runtime.pool().threads());
            (row.nodes, row.ops, row.kernel) = (step.sources, step.ops, step.kernel);
        });
        outcome
    }

    fn evaluate(&self, entry: &Entry, context: KernelContext, inputs: &[Tensor]) -> Outcome {
        let exact = entry.range.is_none().then(|| charged(context.options, || self.lowered(entry))).transpose()?;
        let start = Instant::now();
        // The evaluator knows only exact shapes, so for a range their lowering is part of each run.
        let computation = exact.map_or_else(|| self.lower_exact(inputs), Ok)?;
        check_memory(context.options, || eval::peak_bytes(&computation))?;
        context.resources.runtime().release_unused_memory(start);
        let arguments = [inputs, &self.source.weights].concat();
        let outcome = eval::evaluate(&computation, &arguments, &self.service.library(context));
        self.count(entry, Counts { uncompiled_runs: 1, uncompiled_time: start.elapsed(), ..Counts::default() });
        if let Some(profile) = &context.options.profile {
            profile.add_call(&self.number.to_string(), start, |row| {
                (row.nodes, row.kernel) = (vec![self.source.name.clone()], "evaluator".into());
            });
        }
        outcome
    }

    /// The signature's computation, which it keeps until it is compiled.
    fn lowered(&self, entry: &Entry) -> Result<Region> {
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
    fn unless_compiled(&self, entry: &Entry) -> Result<Option<Region>> {
        if entry.range.is_some() { entry.lowered.lock().clone().transpose() } else { self.lowered(entry).map(Some) }
    }

    /// Requests that come meanwhile wait here, which holds up no other signature.
    fn compile_once<'a>(&self, entry: &'a Entry, resources: &Resources) -> &'a Result<Executable> {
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
    fn compile_unless_cancelled<'a>(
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

    fn compile_later(&self, entry: &Arc<Entry>, resources: &Resources) {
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

    fn options(&self, entry: &Entry, computation: &Computation) -> Options {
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

impl Kernel for ClusterKernel {
    fn compute(&self, context: KernelContext, inputs: &mut [Tensor]) -> Outcome {
        enter(|| {
            let request = self.request(inputs, context.options.profile.is_some());
            // Holding the entry keeps its code alive, even if it is evicted meanwhile.
            let exact = self.table.find(request);
            if exact.as_ref().is_none_or(|entry| entry.compiled().is_none()) {
                self.source.check_numbers(inputs)?;
                let mut range = self.range_for(inputs, request.profiled);
                if range.is_none() && exact.is_none() {
                    check_quota(context.options)?;
                    range = self.new_range_for(inputs, context.options);
                }
                if let Some((entry, sizes)) = range.filter(|(entry, _)| !entry.has_failed()) {
                    return self.compute_in_range(&entry, &sizes, context, inputs);
                }
            }
            let entry = exact.unwrap_or_else(|| self.admit(request));
            entry.charge.touch();
            let Some(executable) = entry.compiled() else { return self.miss(&entry, &[], context, inputs) };
            self.run(&entry, executable, &[], context, inputs, Counts { hits: 1, ..Counts::default() })
        })
    }
}

impl Drop for ClusterKernel {
    fn drop(&mut self) {
        let Ok(_busy) = Busy::begin() else { return };
        self.table.entries().iter().for_each(|entry| self.service.0.budget.release(entry));
        let mut clusters = self.service.0.clusters.lock();
        if clusters.get(&self.source.key).is_some_and(|known| known.ptr_eq(&self.this)) {
            clusters.remove(&self.source.key);
        }
    }
}
