//! What one version of a model has done, for Triton's statistics and for Prometheus alike.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::Refusal;
use crate::protocol::messages::{BatchStatistics, ModelStatistics, Total};
use crate::refusal::{Kind, Result};
use crate::repository::Version;
use crate::schedule::Answer;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Success,
    Invalid,
    Refused,
    TimedOut,
    Abandoned,
    Failed,
}

/// The label of each [`Outcome`], in order.
pub(super) const OUTCOMES: [&str; 6] = ["success", "invalid", "refused", "timed_out", "abandoned", "failed"];

pub struct Tally {
    pub(super) totals: Mutex<Totals>,
    pub(super) request_seconds: Histogram,
    pub(super) queue_seconds: Histogram,
}

#[derive(Default)]
pub(super) struct Totals {
    pub statistics: ModelStatistics,
    pub outcomes: [u64; OUTCOMES.len()],
    /// By their rows.
    runs: BTreeMap<usize, Total>,
}

impl Default for Tally {
    fn default() -> Self {
        let seconds = || Histogram::new(exponential_buckets(1e-4, 2.0, 19));
        Self { totals: Mutex::default(), request_seconds: seconds(), queue_seconds: seconds() }
    }
}

impl Total {
    fn add(&mut self, time: Duration) {
        self.count += 1;
        self.ns += time.as_nanos() as u64;
    }
}

impl Tally {
    pub fn note_run(&self, rows: usize, time: Duration) {
        /// Clients choose the rows, and must not choose the size of the table.
        const MAX_SIZES: usize = 256;
        let mut totals = self.totals.lock();
        totals.statistics.execution_count += 1;
        if totals.runs.len() < MAX_SIZES || totals.runs.contains_key(&rows) {
            totals.runs.entry(rows).or_default().add(time);
        }
    }

    pub fn statistics(&self, name: &str, version: u64) -> ModelStatistics {
        let totals = self.totals.lock();
        let batch = |(&rows, total): (&usize, &Total)| BatchStatistics {
            batch_size: rows as u64,
            compute_infer: total.clone(),
            ..BatchStatistics::default()
        };
        let batch_stats = totals.runs.iter().map(batch).collect();
        ModelStatistics { name: name.into(), version: version.to_string(), batch_stats, ..totals.statistics.clone() }
    }
}

/// One request, which is counted when this is dropped. If it has not ended by then, its client or its time has gone.
pub struct Call<'a> {
    version: &'a Version,
    start: Instant,
    outcome: Outcome,
    rows: usize,
    /// Decoding, waiting, running and encoding.
    times: [Duration; 4],
}

impl<'a> Call<'a> {
    pub fn begin(version: &'a Version) -> Self {
        Self { version, start: Instant::now(), outcome: Outcome::Abandoned, rows: 0, times: Default::default() }
    }

    pub fn decoding<T>(&mut self, decode: impl FnOnce() -> Result<T>) -> Result<T> {
        decode().inspect(|_| self.times[0] = self.start.elapsed())
    }

    pub fn encoding<T>(&mut self, answer: &Answer, encode: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let encoded = encode();
        self.times = [self.times[0], answer.queue_time, answer.run_time, start.elapsed()];
        self.rows = answer.rows;
        encoded
    }

    pub fn end(mut self, refusal: Option<&Refusal>) {
        self.outcome = match refusal.map(|refusal| refusal.kind) {
            None => Outcome::Success,
            Some(Kind::TooLarge | Kind::Overloaded) => Outcome::Refused,
            Some(Kind::TimedOut) => Outcome::TimedOut,
            Some(Kind::Internal) => Outcome::Failed,
            Some(_) => Outcome::Invalid,
        };
        if let Some(error) = refusal.filter(|refusal| refusal.kind == Kind::Internal) {
            tracing::error!(model = self.version.name, version = self.version.number, %error, "a request failed");
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let Version { name, number, tally, .. } = self.version;
        let time = self.start.elapsed();
        tracing::debug!(
            model = name,
            version = number,
            outcome = OUTCOMES[self.outcome as usize],
            seconds = time.as_secs_f64(),
            "request"
        );
        let Totals { statistics, outcomes, .. } = &mut *tally.totals.lock();
        outcomes[self.outcome as usize] += 1;
        statistics.last_inference = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let stats = &mut statistics.inference_stats;
        if self.outcome != Outcome::Success {
            return stats.fail.add(time);
        }
        stats.success.add(time);
        let parts = [&mut stats.compute_input, &mut stats.queue, &mut stats.compute_infer, &mut stats.compute_output];
        parts.into_iter().zip(self.times).for_each(|(total, time)| total.add(time));
        statistics.inference_count += self.rows as u64;
        tally.request_seconds.observe(time.as_secs_f64());
        tally.queue_seconds.observe(self.times[1].as_secs_f64());
    }
}
