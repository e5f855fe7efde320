//! What the folder and the remote store have in common, for those who inspect them.

use std::io;
use std::time::SystemTime;

use super::entry::{Entry, Fault, Summary};
use super::key::DIGITS;

const EXTENSION: &str = ".luffer";

pub trait Level: Sync {
    /// Its path or URL.
    fn name(&self) -> String;

    /// How many entries are worth reading at once.
    fn concurrency(&self) -> usize {
        1
    }

    /// The least recently used comes first.
    fn list(&self) -> io::Result<Vec<Listed>>;

    fn summary(&self, listed: &Listed) -> Result<Summary, Fault>;

    fn entry(&self, listed: &Listed) -> Result<Entry, Fault>;

    /// Removes the unwanted entries, and then the least recently used until the rest fit. Gives those removed.
    fn prune(&self, limit: u64, is_unwanted: &dyn Fn(&Listed) -> bool) -> io::Result<Vec<Listed>>;
}

/// A file or an object that is named as an entry is.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    pub last_used: SystemTime,
    pub id: String,
    pub bytes: u64,
}

pub(super) fn file_name(id: &str) -> String {
    format!("{id}{EXTENSION}")
}

pub(super) fn id_in(file_name: &str) -> Option<&str> {
    let is_id = |id: &&str| id.len() == DIGITS && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    file_name.strip_suffix(EXTENSION).filter(is_id)
}

/// What [`Level::prune`] removes of a listing, and the size of the rest.
pub(super) fn select(listed: Vec<Listed>, limit: u64, is_unwanted: impl Fn(&Listed) -> bool) -> (Vec<Listed>, u64) {
    let (mut removed, kept): (Vec<_>, Vec<_>) = listed.into_iter().partition(is_unwanted);
    let mut used = kept.iter().map(|entry| entry.bytes).sum();
    for entry in kept {
        if used > limit {
            used -= entry.bytes;
            removed.push(entry);
        }
    }
    (removed, used)
}
