//! Where the time of some runs went.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use luffer_runtime::Timeline;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Collects the time of each kernel in the runs that are given it. Clones share what they collect.
#[derive(Clone, Debug, Default)]
pub struct Profile(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    rows: Vec<ProfileRow>,
    positions: FxHashMap<(String, Option<usize>), usize>,
    intervals: Vec<Interval>,
}

/// One step of a compiled cluster, or a whole kernel.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProfileRow {
    /// The model's own names of the nodes that it computes.
    pub nodes: Vec<String>,
    /// The ops that it holds.
    pub ops: Vec<String>,
    /// The function that runs, as `perf` names it.
    pub kernel: String,
    /// Into how many pieces its work is cut for the threads. Zero for what is not compiled.
    pub tasks: usize,
    pub calls: u64,
    pub time: Duration,
}

/// One call of a row.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Interval {
    /// A position in [`Profile::rows`].
    pub row: usize,
    pub thread: ThreadId,
    pub start: Instant,
    pub duration: Duration,
}

impl Profile {
    /// An empty profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// In the order in which they first ran.
    pub fn rows(&self) -> Vec<ProfileRow> {
        self.0.lock().rows.clone()
    }

    /// The first 100,000 calls.
    pub fn intervals(&self) -> Vec<Interval> {
        self.0.lock().intervals.clone()
    }

    /// Adds a call of the kernel `owner`, which ends now.
    #[doc(hidden)]
    pub fn add_call(&self, owner: &str, start: Instant, describe: impl FnOnce(&mut ProfileRow)) {
        let (duration, mut state) = (start.elapsed(), self.0.lock());
        let row = state.add((owner.into(), None), 1, duration, describe);
        state.add_interval(row, start, duration);
    }

    /// Adds the steps of a run of the compiled code `owner`.
    #[doc(hidden)]
    pub fn add_timeline(&self, owner: &str, timeline: &Timeline, describe: impl Fn(usize, &mut ProfileRow)) {
        let mut state = self.0.lock();
        let add = |(step, &(calls, time))| {
            (calls > 0).then(|| state.add((owner.into(), Some(step)), calls, time, |row| describe(step, row)))
        };
        let rows: Vec<_> = timeline.totals.iter().enumerate().map(add).collect();
        for span in &timeline.spans {
            state.add_interval(rows[span.step].expect("a step with a span has run"), span.start, span.duration);
        }
    }
}

impl State {
    fn add(
        &mut self,
        key: (String, Option<usize>),
        calls: u64,
        time: Duration,
        describe: impl FnOnce(&mut ProfileRow),
    ) -> usize {
        let position = *self.positions.entry(key).or_insert(self.rows.len());
        if position == self.rows.len() {
            describe(self.rows.push_mut(ProfileRow::default()));
        }
        self.rows[position].calls += calls;
        self.rows[position].time += time;
        position
    }

    fn add_interval(&mut self, row: usize, start: Instant, duration: Duration) {
        if self.intervals.len() < Timeline::MAX_SPANS {
            self.intervals.push(Interval { row, thread: thread::current().id(), start, duration });
        }
    }
}
