//! The level of the cache that is this machine's own.

use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::entry::{self, Entry, Fault};
use super::folder::{self, Folder};
use crate::Config;
use crate::config::Warn;

pub(super) struct Local {
    folder: Folder,
    is_read_only: bool,
    is_shared: bool,
    limit: u64,
    pub min_compile_time: Duration,
    warn: Warn,
    /// Trouble with the folder would recur at every compile, so it is told once.
    has_warned: AtomicBool,
}

impl Local {
    pub fn new(config: &Config) -> Option<Self> {
        Some(Self {
            folder: Folder::new(config.cache_dir.as_ref()?),
            is_read_only: config.cache_read_only,
            is_shared: config.cache_shared,
            limit: config.cache_dir_bytes,
            min_compile_time: config.cache_min_compile_time,
            warn: config.on_warning.clone(),
            has_warned: AtomicBool::new(false),
        })
    }

    pub fn contains(&self, id: &str) -> bool {
        self.folder.path_of(id).exists() && self.is_usable()
    }

    /// An entry is code that this process will run, so nobody else may have been able to write it.
    pub fn is_usable(&self) -> bool {
        let is_exposed =
            !self.is_shared && self.folder.path().metadata().is_ok_and(|found| !folder::is_private(&found));
        if is_exposed {
            self.warn_once(
                "is not used, because other users may write to it (--cache-shared says that you trust them)",
            );
        }
        !is_exposed
    }

    /// What `decode` makes of the entry. An error means that there is one, and that it should be replaced.
    pub fn load<T>(&self, id: &str, decode: impl Fn(&Entry) -> Result<T, Fault>) -> Result<Option<T>, Fault> {
        let path = self.folder.path_of(id);
        let trusted = |entry: Entry| match self.is_shared || entry.is_private {
            true => decode(&entry),
            false => Err(Fault::Foreign("other users may write to it".into())),
        };
        match Entry::read(&path).and_then(trusted) {
            Ok(decoded) => {
                if !self.is_read_only {
                    // Whoever may read an entry and not write it still has the use of it.
                    let _ = entry::record_hit(&path);
                }
                Ok(Some(decoded))
            }
            Err(Fault::Unreadable(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(Fault::Unreadable(error)) => {
                self.warn_once(format_args!("cannot be read: {error}"));
                Ok(None)
            }
            Err(fault) => {
                (self.warn)(&format!("the cache entry {} is {fault}; compiling instead", path.display()));
                Err(fault)
            }
        }
    }

    pub fn is_writable(&self) -> bool {
        !self.is_read_only
    }

    /// Says whether it was stored.
    pub fn store(&self, id: &str, bytes: &[u8]) -> bool {
        let outcome = entry::check_size(bytes).and_then(|()| self.folder.insert(id, bytes, self.limit));
        outcome.map_err(|error| self.warn_once(format_args!("cannot be written: {error}"))).is_ok()
    }

    fn warn_once(&self, trouble: impl Display) {
        if !self.has_warned.swap(true, Relaxed) {
            (self.warn)(&format!("the cache folder {} {trouble}", self.folder.path().display()));
        }
    }
}
