//! `luffer bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use luffer::{Result, Tensor};
use serde_json::json;

use crate::command::job::{Deadline, Job, JobArgs};
use crate::command::outputs::OutputArgs;
use crate::command::progress::Progress;
use crate::command::settings::Settings;
use crate::command::terminal::{millis, table, time};
use crate::command::{parse, profile};

/// Time a model's compilation and its calls
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer bench model.onnx --input in.npz --mode strict --json
  luffer bench model.onnx --random-inputs --shape input_ids=1x128 --profile
  luffer bench program.mlir --random-inputs --trace trace.json")]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    outputs: OutputArgs,
    #[command(flatten)]
    deadline: Deadline,
    /// How long to keep calling
    #[arg(long, default_value = "0.5", value_name = "SECONDS", value_parser = parse::seconds)]
    duration: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also time each kernel, in further calls
    #[arg(long)]
    profile: bool,
    /// Write the kernels of further calls as a Chrome trace
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let service = self.settings.service()?;
        let job = self.job.load(&service, self.deadline.timeout)?;
        let progress = Progress::spinner("Timing");
        let start = Instant::now();
        let mut outputs = job.call()?;
        let first = job.load_time + start.elapsed();

        let mut samples = steady_calls(&job, self.duration, &mut outputs)?;
        samples.sort_unstable();
        let (run, counts) = (samples[samples.len() / 2], service.stats().total);
        job.report_failed_compiles();
        self.outputs.deliver(&job.session, &outputs)?;

        let kernels =
            (self.profile || self.trace.is_some()).then(|| profile::measure(&job, self.duration)).transpose()?;
        if let (Some(path), Some(kernels)) = (&self.trace, &kernels) {
            kernels.write_trace(path)?;
        }
        drop(progress);

        let kernels = kernels.filter(|_| self.profile);
        if self.json {
            let mut report = json!({
                "load_ms": millis(job.load_time),
                "compiles": counts.compiles,
                "disk_hits": counts.disk_hits,
                "remote_hits": counts.remote_hits,
                "compile_ms": millis(counts.compile_time),
                "prepare_ms": millis(counts.prepare_time),
                "first_ms": millis(first),
                "run_ms": millis(run),
                "calls": samples.len(),
            });
            if let Some(kernels) = kernels {
                report["profile"] = kernels.to_json();
            }
            return say!("{report}");
        }
        let spread = format!("the median of {} calls; the fastest took {}", samples.len(), time(samples[0]));
        let rows = [
            ("load", job.load_time, "reading the model, and clustering"),
            ("compile", counts.compile_time, "lowering, optimising and generating code"),
            ("prepare", counts.prepare_time, "folding and packing weights"),
            ("first", first, "from opening the model to its first result"),
            ("run", run, &spread),
        ];
        table(rows.map(|(name, duration, meaning)| [name.into(), format!("{:>9}", time(duration)), meaning.into()]))?;
        kernels.map_or(Ok(()), |kernels| kernels.print())
    }
}

/// The times of a round of calls. A round in which the service compiled is not steady, so another follows.
fn steady_calls(job: &Job, duration: Duration, outputs: &mut Vec<Tensor>) -> Result<Vec<Duration>> {
    const MAX_ROUNDS: usize = 3;
    const MIN_CALLS: usize = 3;
    let compiles = || {
        job.session.service().wait_for_compiles();
        job.session.service().stats().total.compiles
    };
    // Slow calls may overrun, since a median needs a few.
    let allowance = |calls| if calls < MIN_CALLS { duration.saturating_mul(10) } else { duration };
    let mut samples = Vec::new();
    for _ in 0..MAX_ROUNDS {
        let (before, round) = (compiles(), Instant::now());
        samples.clear();
        while samples.is_empty() || round.elapsed() < allowance(samples.len()) {
            let start = Instant::now();
            outputs.clear();
            *outputs = job.call()?;
            samples.push(start.elapsed());
        }
        if compiles() == before {
            break;
        }
    }
    Ok(samples)
}
