//! A cluster's signatures. Its lock is held only to look up, add or remove one, never while anything compiles or runs.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use luffer_hlo::{Region, Result};
use parking_lot::{Mutex, RwLock};

use super::budget::Charge;
use super::signature::Input;
use super::{Request, Signature};
use crate::compile::Executable;
use crate::stats::Counters;

/// How many evictions a cluster remembers, to give them as the reason for a miss.
const REMEMBERED_EVICTIONS: usize = 256;

#[derive(Default)]
pub(super) struct Table(RwLock<State>);

#[derive(Default)]
struct State {
    entries: HashTable<Arc<Entry>>,
    inserted: u64,
    latest: Option<Signature>,
    evicted_hashes: VecDeque<u64>,
}

/// All that is known of one signature.
pub(super) struct Entry {
    /// Orders a cluster's entries by age.
    pub number: u64,
    pub signature: Signature,
    pub miss_reason: String,
    pub lowered: Mutex<Option<Result<Region>>>,
    /// A failure stays too, so that it is not tried again.
    pub executable: OnceLock<Result<Executable>>,
    /// How many have missed.
    pub requests: AtomicU64,
    /// The process that asked for a background compile, by its number of forks. A child has to ask again.
    pub queued_in: AtomicUsize,
    pub counters: Counters,
    pub charge: Charge,
    hash: u64,
}

impl Entry {
    pub fn compiled(&self) -> Option<&Executable> {
        self.executable.get()?.as_ref().ok()
    }

    /// The memory that it takes with neither HLO nor code.
    pub fn bare_bytes(&self) -> usize {
        size_of::<Self>() + self.signature.bytes() + self.miss_reason.capacity()
    }
}

impl Table {
    pub fn find(&self, request: Request<impl Input>) -> Option<Arc<Entry>> {
        self.0.read().find(request.hash(), request)
    }

    /// The request's entry, and whether it is new. `names` are the inputs'.
    pub fn insert(&self, request: Request<impl Input>, names: &[String]) -> (Arc<Entry>, bool) {
        let (hash, signature) = (request.hash(), Signature::from(request));
        let mut state = self.0.write();
        if let Some(entry) = state.find(hash, request) {
            return (entry, false);
        }
        let miss_reason = match state.latest.replace(signature.clone()) {
            _ if state.evicted_hashes.contains(&hash) => "evicted earlier".into(),
            Some(latest) if request.matches(&latest) => "evicted earlier".into(),
            Some(latest) => signature.difference(&latest, names),
            None => "the first request".into(),
        };
        state.inserted += 1;
        let entry = Arc::new(Entry {
            number: state.inserted,
            signature,
            miss_reason,
            lowered: Mutex::new(None),
            executable: OnceLock::new(),
            requests: AtomicU64::new(0),
            queued_in: AtomicUsize::new(usize::MAX),
            counters: Counters::default(),
            charge: Charge::default(),
            hash,
        });
        state.entries.insert_unique(hash, entry.clone(), |entry| entry.hash);
        (entry, true)
    }

    pub fn remove(&self, entry: &Arc<Entry>) {
        let mut state = self.0.write();
        if let Ok(found) = state.entries.find_entry(entry.hash, |other| Arc::ptr_eq(entry, other)) {
            found.remove();
        }
        state.evicted_hashes.truncate(REMEMBERED_EVICTIONS - 1);
        state.evicted_hashes.push_front(entry.hash);
    }

    /// Oldest first.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        let mut entries: Vec<_> = self.0.read().entries.iter().cloned().collect();
        entries.sort_by_key(|entry| entry.number);
        entries
    }
}

impl State {
    fn find(&self, hash: u64, request: Request<impl Input>) -> Option<Arc<Entry>> {
        self.entries.find(hash, |entry| request.matches(&entry.signature)).cloned()
    }
}
