//! Timing the steps of compiled code.

use std::time::{Duration, Instant};

/// What code compiled for profiling reported during one run.
#[derive(Debug, Default)]
pub struct Timeline {
    /// For each step, how often it ran and how long that took.
    pub totals: Vec<(u64, Duration)>,
    /// The first runs, in the order that they ended.
    pub spans: Vec<Span>,
    open: Vec<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub step: usize,
    pub start: Instant,
    pub duration: Duration,
}

impl Timeline {
    /// Keeps a long loop from filling memory.
    pub const MAX_SPANS: usize = 100_000;

    pub(crate) fn begin(&mut self) {
        self.open.push(Instant::now());
    }

    pub(crate) fn end(&mut self, step: usize) {
        let Some(start) = self.open.pop() else { return };
        let duration = start.elapsed();
        if self.totals.len() <= step {
            self.totals.resize(step + 1, Default::default());
        }
        self.totals[step].0 += 1;
        self.totals[step].1 += duration;
        if self.spans.len() < Self::MAX_SPANS {
            self.spans.push(Span { step, start, duration });
        }
    }
}
