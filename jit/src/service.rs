//! The service: what all sessions share.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};

use luffer_codegen::Target;
use luffer_device::{Cpu, Device, KernelContext, Workers};
use luffer_graph::Checks;
use luffer_hlo::{Result, ensure, invalid};
use luffer_runtime::{Busy, Context, ThreadPool, enter};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::cluster::{Budget, ClusterKernel, ClusterKey};
use crate::disk::{DiskCache, Remote};
use crate::stats::Counters;
use crate::{Config, Extensions, Model, OpenOptions, Session, SessionOptions, Stats};

/// Decides what to compile and when, and keeps the code. Clones share everything, and any thread may use them.
#[derive(Clone)]
pub struct Service(pub(crate) Arc<State>);

pub(crate) struct State {
    /// Has at least one device.
    pub config: Config,
    pub target: Target,
    pub budget: Budget,
    pub disk: Option<DiskCache>,
    pub compilers: Workers,
    pub counters: Counters,
    /// Sessions own their clusters, and share those that they have in common.
    pub clusters: Mutex<FxHashMap<Arc<ClusterKey>, Weak<ClusterKernel>>>,
}

impl Service {
    /// Starts no thread before one is needed.
    pub fn new(mut config: Config) -> Result<Self> {
        let threads = config.threads.unwrap_or_else(ThreadPool::available_threads);
        let most = ThreadPool::MAX_THREADS;
        ensure!((1..=most).contains(&threads), "expected from 1 to {most} threads, found {threads}");
        ensure!(config.compile_threads > 0, "expected at least one compile thread");
        ensure!(config.max_cluster_size > 0, "expected a maximum cluster size of at least 1");
        if config.devices.is_empty() {
            config.devices.push(Arc::new(Cpu::new("cpu:0", threads)));
        }
        Ok(Self(Arc::new(State {
            target: config.backend.target(config.cpu.on_host()?),
            budget: Budget::new(config.cache_bytes),
            disk: DiskCache::new(&config)?,
            compilers: Workers::new("luffer-compiler", config.compile_threads),
            counters: Counters::default(),
            clusters: Mutex::default(),
            config,
        })))
    }

    /// The process's own service, which has the default settings.
    pub fn global() -> Result<&'static Self> {
        static GLOBAL: LazyLock<Result<Service>> = LazyLock::new(|| Service::new(Config::default()));
        GLOBAL.as_ref().map_err(Clone::clone)
    }

    /// As [`Model::open`], with this service's [`Extensions`].
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Model> {
        self.open_with(path, &OpenOptions::default())
    }

    /// As [`open`](Self::open), with options.
    pub fn open_with(&self, path: impl AsRef<Path>, options: &OpenOptions) -> Result<Model> {
        Model::open_with(path.as_ref(), options, self.extensions())
    }

    /// The same for the contents of a file with the extension `format`, such as `onnx`. It must hold all its weights.
    pub fn open_bytes(&self, bytes: Vec<u8>, format: &str, options: &OpenOptions) -> Result<Model> {
        Model::open_bytes(bytes, format, options, self.extensions())
    }

    /// A session from the model's inputs to its outputs.
    pub fn session(&self, model: &Model) -> Result<Session> {
        self.session_with(model, &SessionOptions::default())
    }

    /// A session with other feeds, fetches or placement.
    pub fn session_with(&self, model: &Model, options: &SessionOptions) -> Result<Session> {
        enter(|| Session::new(self, model, options))
    }

    /// The first is the default.
    pub fn devices(&self) -> &[Arc<dyn Device>] {
        &self.0.config.devices
    }

    /// The device of this name.
    pub fn device(&self, name: &str) -> Result<&Arc<dyn Device>> {
        self.device_number(name).map(|number| &self.devices()[number])
    }

    pub(crate) fn device_number(&self, name: &str) -> Result<usize> {
        self.devices().iter().position(|device| device.name() == name).ok_or_else(|| {
            let names: Vec<_> = self.devices().iter().map(|device| device.name()).collect();
            invalid!("no device is named '{name}'; there is {}", names.join(", "))
        })
    }

    /// What was added to the built-in ops.
    pub fn extensions(&self) -> &Extensions {
        &self.0.config.extensions
    }

    /// Blocks until no compile is left in the background, and the remote cache has their code or has fallen silent.
    pub fn wait_for_compiles(&self) {
        self.0.compilers.wait();
        self.remote().into_iter().for_each(Remote::wait_for_uploads);
    }

    fn remote(&self) -> Option<&Remote> {
        self.0.disk.as_ref()?.remote.as_ref()
    }

    /// What has happened so far.
    pub fn stats(&self) -> Stats {
        let (total, remote) = (self.0.counters.read(), self.remote().map(Remote::stats).unwrap_or_default());
        let Ok(_busy) = Busy::begin() else { return Stats { total, bytes: 0, clusters: Vec::new(), remote } };
        let mut clusters: Vec<_> = self.0.clusters.lock().values().filter_map(Weak::upgrade).collect();
        clusters.sort_by_key(|cluster| cluster.number);
        Stats {
            total,
            remote,
            bytes: self.0.budget.bytes(),
            clusters: clusters.iter().map(|cluster| cluster.stats()).collect(),
        }
    }

    pub(crate) fn checks(&self) -> Checks {
        Checks { indices: self.0.config.check_indices, appends: false }
    }

    /// What compiled and evaluated HLO draw on.
    pub(crate) fn library<'a>(&'a self, context: KernelContext<'a>) -> Context<'a> {
        let (runtime, cancel) = (context.resources.runtime(), context.options.cancel.as_ref());
        Context { runtime, custom_calls: &self.extensions().custom_calls, cancel }
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("mode", &self.0.config.mode).finish_non_exhaustive()
    }
}
