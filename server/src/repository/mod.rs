//! The models that are served. A version is swapped in once it is loaded and warm, so no request meets a gap.

mod layout;
mod settings;
mod version;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use luffer::Service;
use parking_lot::RwLock;
pub use version::{Batching, Version};

use self::layout::Source;
use self::settings::Settings;
use self::version::Loader;
use crate::Options;
use crate::protocol::messages::{Address, IndexEntry};
use crate::refusal::{Result, refusal};

const LOADING: &str = "it is loading";
const UNLOADED: &str = "unloaded";

/// Any thread may read it, and one at a time may change it.
pub struct Repository {
    service: Service,
    options: Arc<Options>,
    models: RwLock<BTreeMap<String, Versions>>,
}

/// Each is ready, or has a reason why not.
type Versions = BTreeMap<u64, Result<Arc<Version>, String>>;

fn unready(source: &Source, reason: &str) -> Versions {
    source.versions.keys().map(|&number| (number, Err(reason.into()))).collect()
}

impl Repository {
    /// Finds the models, and loads none.
    pub fn new(service: Service, options: Arc<Options>) -> Result<Self> {
        let mut repository = Self { service, options, models: RwLock::default() };
        let found = repository.scan()?.into_iter().map(|(name, source)| (name, unready(&source, LOADING)));
        *repository.models.get_mut() = found.collect();
        Ok(repository)
    }

    fn scan(&self) -> Result<BTreeMap<String, Source>> {
        layout::scan(&self.options.paths, self.options.name.as_deref())
    }

    /// Loads each model anew, but for those that were unloaded, and forgets those that are gone. Gives the first error.
    pub fn load_all(&self) -> Result<()> {
        let mut sources = self.scan().inspect_err(|error| tracing::error!(%error, "cannot find the models"))?;
        self.models.write().retain(|name, _| sources.contains_key(name));
        let is_unloaded =
            |versions: &Versions| versions.values().all(|it| it.as_ref().is_err_and(|why| why == UNLOADED));
        sources.retain(|name, _| !self.models.read().get(name).is_some_and(is_unloaded));
        let outcomes: Vec<_> = sources.iter().map(|(name, source)| self.load_from(name, source)).collect();
        outcomes.into_iter().collect()
    }

    pub fn load(&self, name: &str) -> Result<()> {
        self.load_from(name, self.scan()?.get(name).ok_or_else(|| unknown(name))?)
    }

    /// A version that fails to load stays as it was.
    fn load_from(&self, name: &str, source: &Source) -> Result<()> {
        let settings = match &source.rival {
            Some(rival) => Err(refusal!(Invalid, "{} has the same name as another model", rival.display())),
            None => Settings::read(source),
        };
        let chosen = settings.as_ref().ok().and_then(|settings| settings.versions.clone());
        let mut numbers =
            chosen.filter(|it| !it.is_empty()).unwrap_or_else(|| source.versions.keys().copied().collect());
        // The newest is the default, so a request must not meet an older one first.
        numbers.sort_by(|a, b| b.cmp(a));

        let mut outcome = Ok(());
        for &number in &numbers {
            let start = Instant::now();
            let earlier = self.models.read().get(name).and_then(|it| it.get(&number)?.clone().ok());
            let load = || {
                let settings = settings.as_ref().map_err(Clone::clone)?;
                let path =
                    source.versions.get(&number).ok_or_else(|| refusal!(Invalid, "there is no version {number}"))?;
                let loader = Loader { service: &self.service, options: &self.options, name, settings };
                let tally = earlier.as_ref().map(|earlier| earlier.tally.clone()).unwrap_or_default();
                loader.load(number, &layout::model_in(path, settings.file_name.as_deref())?, tally)
            };
            let latest = match load() {
                Ok(version) => {
                    tracing::info!(model = name, version = number, seconds = start.elapsed().as_secs_f64(), "loaded");
                    Ok(Arc::new(version))
                }
                Err(error) => {
                    tracing::error!(model = name, version = number, %error, "cannot load");
                    let latest = earlier.clone().ok_or_else(|| error.to_string());
                    outcome = outcome.and(Err(refusal!(Invalid, "cannot load '{name}': {error}")));
                    latest
                }
            };
            self.models.write().entry(name.into()).or_default().insert(number, latest);
        }
        // The versions that have been superseded serve on until their successors can.
        if outcome.is_ok() {
            let mut models = self.models.write();
            let retired: Vec<_> =
                models.entry(name.into()).or_default().extract_if(.., |it, _| !numbers.contains(it)).collect();
            drop((models, retired));
        }
        outcome
    }

    pub fn unload(&self, name: &str) -> Result<()> {
        let mut models = self.models.write();
        let versions = models.get_mut(name).ok_or_else(|| unknown(name))?.values_mut();
        let retired: Vec<_> = versions.map(|version| std::mem::replace(version, Err(UNLOADED.into()))).collect();
        // Freeing a model takes long, so the lock goes first.
        drop((models, retired));
        tracing::info!(model = name, "unloaded");
        Ok(())
    }

    pub fn find(&self, Address { name, version }: &Address) -> Result<Arc<Version>> {
        let models = self.models.read();
        let versions = models.get(name).ok_or_else(|| unknown(name))?;
        let found = match &**version {
            "" => versions.values().rfind(|version| version.is_ok()).or_else(|| versions.values().next_back()),
            number => number.parse().ok().and_then(|number| versions.get(&number)),
        };
        let found = found.ok_or_else(|| refusal!(NotFound, "the model '{name}' has no version '{version}'"))?;
        found.clone().map_err(|reason| refusal!(Unavailable, "the model '{name}' is not ready: {reason}"))
    }

    /// By name, and then by number.
    pub fn ready(&self) -> Vec<Arc<Version>> {
        self.models.read().values().flat_map(BTreeMap::values).flatten().cloned().collect()
    }

    /// What is known, without a look at the folders.
    pub fn states(&self) -> Vec<IndexEntry> {
        self.models.read().iter().flat_map(|(name, versions)| entries(name, versions)).collect()
    }

    /// The same, and the models that have appeared since.
    pub fn index(&self) -> Vec<IndexEntry> {
        let mut index = self.states();
        let mut sources = self.scan().unwrap_or_default();
        sources.retain(|name, _| !self.models.read().contains_key(name));
        sources.iter().for_each(|(name, source)| index.extend(entries(name, &unready(source, UNLOADED))));
        index
    }
}

fn entries<'a>(name: &'a str, versions: &'a Versions) -> impl Iterator<Item = IndexEntry> {
    versions.iter().map(move |(number, version)| {
        let (state, reason) = match version.as_ref().map_err(String::as_str) {
            Ok(_) => ("READY", ""),
            Err(LOADING) => ("LOADING", ""),
            Err(reason) => ("UNAVAILABLE", reason),
        };
        IndexEntry { name: name.into(), version: number.to_string(), state: state.into(), reason: reason.into() }
    })
}

fn unknown(name: &str) -> crate::Refusal {
    refusal!(NotFound, "no model is named '{name}'")
}
