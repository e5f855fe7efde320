//! Weights that a model keeps in other files.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use luffer_hlo::{Result, ensure, invalid};
use rustc_hash::FxHashMap;

use super::proto::Entry;
use crate::file::{self, Access};

/// Maps each file once. By default the model has no folder, and may name no file.
#[derive(Default)]
pub struct ExternalFiles {
    model: Option<PathBuf>,
    access: Access,
    mapped: FxHashMap<String, Bytes>,
}

impl ExternalFiles {
    pub fn beside(model: &Path, access: Access) -> Self {
        Self { model: Some(model.into()), access, mapped: FxHashMap::default() }
    }

    /// The bytes that a tensor's `external_data` names; `size` of them, unless it gives a length.
    pub fn read(&mut self, entries: &[Entry], size: usize) -> Result<Bytes> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key: &str, default: usize| match entry(key) {
            Some(text) => text.parse().map_err(|_| invalid!("expected a number as its external {key}, found '{text}'")),
            None => Ok(default),
        };
        let location = entry("location").ok_or_else(|| invalid!("its data is external, but it names no file"))?;
        if !self.mapped.contains_key(location) {
            self.mapped.insert(location.into(), self.access.read(&self.resolve(location)?)?);
        }
        let (bytes, start) = (&self.mapped[location], number("offset", 0)?);
        let end = start.saturating_add(number("length", size)?);
        ensure!(end <= bytes.len(), "expected '{location}' to hold at least {end} bytes, found {}", bytes.len());
        Ok(bytes.slice(start..end))
    }

    /// The files that have been read.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.model.iter().flat_map(|model| self.mapped.keys().map(|location| model.with_file_name(location))).collect()
    }

    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let model = self.model.as_ref().ok_or_else(|| invalid!("its data is in '{location}'; load it from a file"))?;
        file::beside(model, location)
    }
}
