//! The time of each kernel: as a table, as JSON and as a Chrome trace.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use luffer::stats::{Profile, ProfileRow};
use luffer::{Result, files};
use serde_json::{Value, json};

use crate::command::job::Job;
use crate::command::terminal::{abridged, millis, table, time};

pub struct Kernels {
    profile: Profile,
    calls: u32,
    /// Of the calls, from start to end.
    elapsed: Duration,
    /// The part of that in compiled clusters.
    compiled: Duration,
}

/// Calls the model for about `duration`, with timers between its kernels.
pub fn measure(job: &Job, duration: Duration) -> Result<Kernels> {
    const MAX_CALLS: u32 = 1000;
    let call = |profile: &Profile| {
        job.session.run_with(job.inputs.clone(), &job.options.clone().with_profile(profile.clone()))
    };
    let run_time = || job.session.service().stats().total.run_time;
    call(&Profile::new())?;
    let (profile, before, start, mut calls) = (Profile::new(), run_time(), Instant::now(), 0);
    while calls == 0 || (calls < MAX_CALLS && start.elapsed() < duration) {
        call(&profile)?;
        calls += 1;
    }
    Ok(Kernels { profile, calls, elapsed: start.elapsed(), compiled: run_time() - before })
}

impl Kernels {
    pub fn print(&self) -> Result<()> {
        let share = |part: Duration| format!("{:5.1}%", 100.0 * part.div_duration_f64(self.elapsed));
        say!("\nEach call, of which {} is in compiled clusters:", share(self.compiled).trim())?;
        let line = |row: ProfileRow| {
            let (each, runs) = (format!("{:>9}", time(row.time / self.calls)), row.calls / u64::from(self.calls));
            [share(row.time), each, runs.to_string(), row.kernel, abridged(&row.ops, 6), abridged(&row.nodes, 3)]
        };
        let heading = [" share", "     time", "runs", "kernel", "ops", "nodes"].map(String::from);
        table([heading].into_iter().chain(self.slowest_first().into_iter().map(line)))
    }

    pub fn to_json(&self) -> Value {
        let entry = |ProfileRow { nodes, ops, kernel, tasks, calls, time, .. }| {
            let runs = calls / u64::from(self.calls);
            let ms = millis(time / self.calls);
            json!({ "kernel": kernel, "nodes": nodes, "ops": ops, "tasks": tasks, "runs": runs, "ms": ms })
        };
        let kernels: Vec<_> = self.slowest_first().into_iter().map(entry).collect();
        json!({ "compiled_share": self.compiled.div_duration_f64(self.elapsed), "kernels": kernels })
    }

    pub fn write_trace(&self, path: &Path) -> Result<()> {
        let (rows, intervals) = (self.profile.rows(), self.profile.intervals());
        let origin = intervals.iter().map(|interval| interval.start).min().unwrap_or_else(Instant::now);
        let mut threads = HashMap::new();
        files::replace(path, |out| {
            write!(out, r#"{{"traceEvents":["#)?;
            for (position, interval) in intervals.iter().enumerate() {
                let unused = threads.len();
                let thread = *threads.entry(interval.thread).or_insert(unused);
                let row = &rows[interval.row];
                let name = if row.nodes.is_empty() { row.kernel.clone() } else { abridged(&row.nodes, 3) };
                let event = json!({
                    "name": name, "ph": "X", "pid": 0, "tid": thread,
                    "ts": 1e3 * millis(interval.start - origin), "dur": 1e3 * millis(interval.duration),
                    "args": { "kernel": row.kernel, "ops": abridged(&row.ops, 12) },
                });
                write!(out, "{}\n{event}", if position == 0 { "" } else { "," })?;
            }
            writeln!(out, "]}}")
        })
    }

    fn slowest_first(&self) -> Vec<ProfileRow> {
        let mut rows = self.profile.rows();
        rows.sort_by_key(|row| Reverse(row.time));
        rows
    }
}
