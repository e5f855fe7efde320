//! The caches that keep artifacts between processes: a folder, and behind it a fleet's store. No trouble with either
//! fails a run.

mod artifact;
mod entry;
mod folder;
mod key;
mod level;
mod local;
mod remote;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant, SystemTime};

pub use entry::{Buffer, Details, Entry, Fault, Header, Kernel, Summary};
pub use folder::Folder;
pub use level::{Level, Listed};
use luffer_codegen::{Artifact, Options};
use luffer_hlo::{Computation, Result};
pub use remote::Remote;

use self::key::Key;
use self::local::Local;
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
    local: Option<Local>,
    pub remote: Option<Remote>,
}

impl DiskCache {
    pub fn new(config: &Config) -> Result<Option<Self>> {
        let (local, remote) = (Local::new(config), Remote::new(config)?);
        Ok((local.is_some() || remote.is_some()).then_some(Self { local, remote }))
    }

    /// Whether [`compile`](Self::compile) will probably have no need to.
    pub fn contains(&self, computation: &Computation, options: &Options) -> bool {
        self.local.as_ref().is_some_and(|local| local.contains(&Key::new(computation, options).id))
    }

    /// Loads the artifact from the nearest level that has it, or else compiles and stores it.
    pub fn compile(
        &self,
        computation: &Computation,
        options: &Options,
        label: impl FnOnce() -> Label,
    ) -> Result<(Artifact, Counts)> {
        let key = Key::new(computation, options);
        let local = self.local.as_ref().filter(|local| local.is_usable());
        let decode = |entry: &Entry| {
            let Header { id, build, triple, target, .. } = &entry.header;
            if (id, &**build, &**triple, target) != (&key.id, BUILD, TRIPLE, &options.target.to_string()) {
                return Err(Fault::Foreign(format!("it is entry {id:?}, for {target:?} by Luffer {build:?}")));
            }
            entry.artifact(computation, options).map_err(Fault::damaged)
        };
        let loaded = local.map(|local| local.load(&key.id, decode));
        if let Some(Ok(Some(artifact))) = loaded {
            return Ok((artifact, Counts { disk_hits: 1, ..Counts::default() }));
        }
        let local = local.filter(|local| local.is_writable());
        if let Some((entry, artifact)) = self.remote.as_ref().and_then(|remote| remote.load(&key.id, decode)) {
            let is_stored = local.is_some_and(|local| local.store(&key.id, entry.bytes()));
            return Ok((artifact, Counts { remote_hits: 1, disk_writes: is_stored.into(), ..Counts::default() }));
        }

        let start = Instant::now();
        let artifact = luffer_codegen::compile(computation, options)?;
        let compile_time = start.elapsed();
        let local = local.filter(|local| compile_time >= local.min_compile_time || matches!(loaded, Some(Err(_))));
        let mut counts = Counts { compiles: 1, ..Counts::default() };
        if local.is_some() || self.remote.is_some() {
            let header = header(key, label(), options, compile_time);
            let details = Details::of(&artifact, computation);
            let (interface, constants) = artifact::encode(&artifact, computation);
            let bytes = entry::compose(&header, [&interface, &artifact.code.bytes, &constants], &details);
            counts.disk_writes = local.is_some_and(|local| local.store(&header.id, &bytes)).into();
            self.remote.iter().for_each(|remote| remote.store(&header.id, &bytes, compile_time));
        }
        Ok((artifact, counts))
    }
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
