//! A cluster as a kernel: it finds the signature of its arguments, and decides what to do about a miss.

mod budget;
mod compiling;
mod cost;
mod heat;
mod limits;
mod policy;
mod range;
mod running;
mod signature;
mod sized;
mod source;
mod table;
mod variation;
mod wording;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

pub(crate) use budget::Budget;
use cost::{Correction, Estimate, Weights};
use limits::{charged, check_quota, on_quota};
use luffer_device::{Kernel, KernelContext, Outcome, Resources};
use luffer_hlo::{Region, Result, Shape, Tensor};
use luffer_runtime::{Busy, enter};
use parking_lot::Mutex;
use policy::{Decision, History};
use range::Range;
use signature::{Input, Request, Signature};
pub use sized::Outlook;
pub use source::Lowered;
pub(crate) use source::{ClusterKey, Source};
use table::{Entry, Table};
use variation::Variation;

use crate::stats::Counters;
use crate::{ClusterStats, Counts, Mode, Service, SignatureStats};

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
