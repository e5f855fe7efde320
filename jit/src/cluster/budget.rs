//! The bound on the memory of all signatures.
//!
//! Eviction is by the clock algorithm, so a hit only sets a flag. An evicted signature leaves its table at once, and
//! its code is freed when the last call that holds it returns.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{ClusterKernel, Entry};

pub(crate) struct Budget {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    bytes: usize,
    /// The next to be considered comes first. It also holds the remains of clusters that have ended.
    clock: VecDeque<(Weak<ClusterKernel>, Weak<Entry>)>,
    admitted: usize,
}

/// An entry's standing with the budget.
#[derive(Default)]
pub(super) struct Charge {
    /// 0 unless the entry is admitted. It changes only under the budget's lock.
    bytes: AtomicUsize,
    used: AtomicBool,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Spares the entry at the clock's next pass.
    pub fn touch(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }

    pub(super) fn admit(&self, owner: Weak<ClusterKernel>, entry: &Arc<Entry>) {
        let mut state = self.state.lock();
        if state.clock.len() > 2 * state.admitted {
            state.clock.retain(|(owner, _)| owner.strong_count() > 0);
        }
        state.clock.push_back((owner, Arc::downgrade(entry)));
        state.admitted += 1;
        // Another thread may have found the entry and compiled it by now.
        state.set(entry, entry.bare_bytes() + entry.compiled().map_or(0, |executable| executable.bytes));
        drop(state);
        self.make_room(entry);
    }

    /// Records that the entry now holds `bytes` of HLO or code.
    pub(super) fn charge(&self, entry: &Entry, bytes: usize) {
        let mut state = self.state.lock();
        if entry.charge.bytes() > 0 {
            state.set(entry, entry.bare_bytes() + bytes);
            drop(state);
            self.make_room(entry);
        }
    }

    /// For the entries of a cluster that ends.
    pub(super) fn release(&self, entry: &Entry) {
        self.state.lock().dismiss(entry);
    }

    /// Evicts entries other than `spared` until the rest fit.
    fn make_room(&self, spared: &Entry) {
        // What `next_victim` gives is dropped outside the lock, since dropping a cluster takes it.
        while let Some((owner, entry)) = self.next_victim(spared) {
            if let Some(owner) = owner.upgrade() {
                owner.evict(&entry);
            }
        }
    }

    fn next_victim(&self, spared: &Entry) -> Option<(Weak<ClusterKernel>, Arc<Entry>)> {
        let mut state = self.state.lock();
        let lap = state.clock.len();
        for step in 0..2 * lap {
            if state.bytes <= self.limit {
                break;
            }
            let (owner, weak) = state.clock.pop_front()?;
            let Some(entry) = weak.upgrade() else { continue };
            if std::ptr::eq(&*entry, spared) || (entry.charge.used.swap(false, Relaxed) && step < lap) {
                state.clock.push_back((owner, weak));
                continue;
            }
            state.dismiss(&entry);
            return Some((owner, entry));
        }
        None
    }
}

impl State {
    fn set(&mut self, entry: &Entry, bytes: usize) {
        self.bytes = self.bytes + bytes - entry.charge.bytes.swap(bytes, Relaxed);
    }

    fn dismiss(&mut self, entry: &Entry) {
        self.admitted -= usize::from(entry.charge.bytes() > 0);
        self.set(entry, 0);
    }
}
