//! The disk cache, which keeps artifacts between processes. No trouble with it fails a run.

mod artifact;
mod entry;
mod folder;
mod key;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

pub use entry::{Buffer, Details, Entry, Fault, Header, Kernel, Summary};
pub use folder::{Folder, Listed};
use luffer_codegen::{Artifact, Options};
use luffer_hlo::{Computation, Result};

use self::key::Key;
use crate::sizes::NamedSize;
use crate::{Config, Counts};

/// The release, and a hash of the compiler's source.
pub const BUILD: &str = env!("LUFFER_BUILD");
const TRIPLE: &str = env!("LUFFER_TRIPLE");

/// What an entry is for, in words for people. It is no part of the key.
#[derive(Default)]
pub(crate) struct Label {
    pub model: String,
    pub cluster: String,
    pub signature: String,
    pub summary: String,
    pub sizes: Vec<NamedSize>,
}

pub(crate) struct DiskCache {
    folder: Folder,
    is_read_only: bool,
    is_shared: bool,
    limit: u64,
    min_compile_time: Duration,
    /// Trouble with the folder would recur at every compile, so it is told once.
    has_warned: AtomicBool,
}

impl DiskCache {
    pub fn new(config: &Config) -> Option<Self> {
        Some(Self {
            folder: Folder::new(config.cache_dir.as_ref()?),
            is_read_only: config.cache_read_only,
            is_shared: config.cache_shared,
            limit: config.cache_dir_bytes,
            min_compile_time: config.cache_min_compile_time,
            has_warned: AtomicBool::new(false),
        })
    }

    /// Whether [`compile`](Self::compile) will probably have no need to.
    pub fn contains(&self, computation: &Computation, options: &Options) -> bool {
        self.folder.path_of(&Key::new(computation, options).id).exists() && self.is_usable()
    }

    /// Loads the artifact, or else compiles and stores it.
    pub fn compile(
        &self,
        computation: &Computation,
        options: &Options,
        label: impl FnOnce() -> Label,
    ) -> Result<(Artifact, Counts)> {
        let key = self.is_usable().then(|| Key::new(computation, options));
        let loaded = key.as_ref().map(|key| self.load(key, computation, options));
        if let Some(Ok(Some(artifact))) = loaded {
            return Ok((artifact, Counts { disk_hits: 1, ..Counts::default() }));
        }
        let start = Instant::now();
        let artifact = luffer_codegen::compile(computation, options)?;
        let compile_time = start.elapsed();
        let is_worth_storing = compile_time >= self.min_compile_time || matches!(loaded, Some(Err(_)));
        let is_stored = key.filter(|_| is_worth_storing && !self.is_read_only).is_some_and(|key| {
            let header = header(key, label(), options, compile_time);
            let outcome = self.store(&header, &artifact, computation);
            outcome.map_err(|error| self.warn_once(format_args!("cannot be written: {error}"))).is_ok()
        });
        Ok((artifact, Counts { compiles: 1, disk_writes: is_stored.into(), ..Counts::default() }))
    }

    /// An entry is code that this process will run, so nobody else may have been able to write it.
    fn is_usable(&self) -> bool {
        let is_exposed =
            !self.is_shared && self.folder.path().metadata().is_ok_and(|found| !folder::is_private(&found));
        if is_exposed {
            self.warn_once(
                "is not used, because other users may write to it (--cache-shared says that you trust them)",
            );
        }
        !is_exposed
    }

    fn load(&self, key: &Key, computation: &Computation, options: &Options) -> Result<Option<Artifact>, Fault> {
        let path = self.folder.path_of(&key.id);
        let load = || {
            let entry = Entry::read(&path)?;
            let Header { id, build, triple, target, .. } = &entry.header;
            if (id, &**build, &**triple, target) != (&key.id, BUILD, TRIPLE, &options.target.to_string()) {
                return Err(Fault::Foreign(format!("it is entry {id:?}, for {target:?} by Luffer {build:?}")));
            }
            if !self.is_shared && !entry.is_private {
                return Err(Fault::Foreign("other users may write to it".into()));
            }
            entry.artifact(computation, options).map_err(Fault::damaged)
        };
        match load() {
            Ok(artifact) => {
                if !self.is_read_only {
                    // Whoever may read an entry and not write it still has the use of it.
                    let _ = entry::record_hit(&path);
                }
                Ok(Some(artifact))
            }
            Err(Fault::Unreadable(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(Fault::Unreadable(error)) => {
                self.warn_once(format_args!("cannot be read: {error}"));
                Ok(None)
            }
            Err(fault) => {
                warn(format_args!("the cache entry {} is {fault}; compiling instead", path.display()));
                Err(fault)
            }
        }
    }

    fn store(&self, header: &Header, artifact: &Artifact, computation: &Computation) -> io::Result<()> {
        let (interface, constants) = artifact::encode(artifact, computation);
        let details = Details::of(artifact, computation);
        let bytes = entry::compose(header, [&interface, &artifact.code.bytes, &constants], &details);
        if bytes.len() as u64 > entry::MAX_BYTES {
            return Err(io::Error::other(format!("an entry may have at most {} bytes", entry::MAX_BYTES)));
        }
        self.folder.insert(&header.id, &bytes, self.limit)
    }

    fn warn_once(&self, trouble: impl Display) {
        if !self.has_warned.swap(true, Relaxed) {
            warn(format_args!("the cache folder {} {trouble}", self.folder.path().display()));
        }
    }
}

fn warn(message: impl Display) {
    // A closed standard error must not fail the run either.
    let _ = io::stderr().write_all(format!("warning: {message}\n").as_bytes());
}

fn header(key: Key, label: Label, options: &Options, compile_time: Duration) -> Header {
    const MAX_CHARACTERS: usize = 16 << 10;
    const MAX_SIZES: usize = 64;
    let Label { model, cluster, signature, summary, mut sizes } = label;
    sizes.retain(|size| size.name.len() <= MAX_CHARACTERS / MAX_SIZES);
    sizes.truncate(MAX_SIZES);
    let bounded = |text: String| text.chars().take(MAX_CHARACTERS).collect();
    let Options { weights, donations, .. } = options;
    Header {
        id: key.id,
        computation: key.computation,
        build: BUILD.into(),
        triple: TRIPLE.into(),
        target: options.target.to_string(),
        model: bounded(model),
        cluster: bounded(cluster),
        signature: bounded(signature),
        summary: bounded(summary),
        sizes,
        options: bounded(format!("{} weights, donations {donations:?}", weights.len())),
        compile_ms: compile_time.as_secs_f64() * 1e3,
        created: entry::seconds(SystemTime::now()),
    }
}
