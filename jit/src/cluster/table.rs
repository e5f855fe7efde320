//! A cluster's signatures. Its lock is held only to look up, add or remove one, never while anything compiles or runs.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use luffer_hlo::{Computation, Region, Result, Tensor};
use parking_lot::{Mutex, RwLock};

use super::budget::Charge;
use super::range::{Range, Values};
use super::signature::Input;
use super::variation::hash;
use super::{Request, Signature};
use crate::Port;
use crate::compile::Executable;
use crate::stats::Counters;

/// How many evictions a cluster remembers, to give them as the reason for a miss.
const REMEMBERED_EVICTIONS: usize = 256;

#[derive(Default)]
pub(super) struct Table(RwLock<State>);

#[derive(Default)]
struct State {
    entries: HashTable<Arc<Entry>>,
    /// The signatures with run-time sizes. They are few, and a call tries each.
    ranges: Vec<Arc<Entry>>,
    inserted: u64,
    latest: Option<Signature>,
    evicted_hashes: VecDeque<u64>,
}

/// All that is known of one signature.
pub(super) struct Entry {
    /// Orders a cluster's entries by age.
    pub number: u64,
    pub signature: Signature,
    /// `None` for an exact signature.
    pub range: Option<Range>,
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

    pub fn has_failed(&self) -> bool {
        self.executable.get().is_some_and(Result::is_err)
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

    /// The newest range that serves a call, and the call's sizes.
    pub fn find_range(&self, inputs: &[Tensor], profiled: bool, has_state: bool) -> Option<(Arc<Entry>, Values)> {
        self.0.read().ranges.iter().rev().filter(|entry| entry.signature.profiled == profiled).find_map(|entry| {
            let sizes = entry.range.as_ref()?.admit(&entry.signature.arguments, inputs, has_state)?;
            Some((entry.clone(), sizes))
        })
    }

    /// The request's entry, and whether it is new.
    pub fn insert(&self, request: Request<impl Input>, ports: &[Port]) -> (Arc<Entry>, bool) {
        let (hash, signature) = (request.hash(), Signature::from(request));
        let mut state = self.0.write();
        if let Some(entry) = state.find(hash, request) {
            return (entry, false);
        }
        let entry = Arc::new(state.new_entry(hash, signature, ports));
        state.entries.insert_unique(hash, entry.clone(), |entry| entry.hash);
        (entry, true)
    }

    pub fn insert_range(&self, signature: Signature, range: Range, lowered: Computation, ports: &[Port]) -> Arc<Entry> {
        let hash = hash((&signature, range.guards(), range.appends.len()));
        let lowered = Mutex::new(Some(Ok(lowered.into())));
        let mut state = self.0.write();
        let entry = Arc::new(Entry { range: Some(range), lowered, ..state.new_entry(hash, signature, ports) });
        state.ranges.push(entry.clone());
        entry
    }

    pub fn remove(&self, entry: &Arc<Entry>) {
        let mut state = self.0.write();
        if let Ok(found) = state.entries.find_entry(entry.hash, |other| Arc::ptr_eq(entry, other)) {
            found.remove();
        }
        state.ranges.retain(|other| !Arc::ptr_eq(entry, other));
        state.evicted_hashes.truncate(REMEMBERED_EVICTIONS - 1);
        state.evicted_hashes.push_front(entry.hash);
    }

    /// Oldest first.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        let state = self.0.read();
        let mut entries: Vec<_> = state.entries.iter().chain(&state.ranges).cloned().collect();
        entries.sort_by_key(|entry| entry.number);
        entries
    }
}

impl State {
    fn new_entry(&mut self, hash: u64, signature: Signature, ports: &[Port]) -> Entry {
        let miss_reason = match self.latest.replace(signature.clone()) {
            _ if self.evicted_hashes.contains(&hash) => "evicted earlier".into(),
            Some(latest) => signature.difference(&latest, ports),
            None => "the first request".into(),
        };
        self.inserted += 1;
        Entry {
            number: self.inserted,
            signature,
            range: None,
            miss_reason,
            lowered: Mutex::new(None),
            executable: OnceLock::new(),
            requests: AtomicU64::new(0),
            queued_in: AtomicUsize::new(usize::MAX),
            counters: Counters::default(),
            charge: Charge::default(),
            hash,
        }
    }

    fn find(&self, hash: u64, request: Request<impl Input>) -> Option<Arc<Entry>> {
        self.entries.find(hash, |entry| request.matches(&entry.signature)).cloned()
    }
}
