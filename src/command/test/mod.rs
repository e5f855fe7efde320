//! `luffer test`.

mod find;
mod known;
mod onnx;
mod stablehlo;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use known::KnownFailures;
use luffer::{CancelToken, Mode, Result, RunOptions, Service};
use luffer_hlo::invalid;
use luffer_runtime::{ThreadPool, catch_panic, thread_builder};

use crate::command::parse;
use crate::command::progress::Progress;
use crate::command::settings::Settings;
use crate::command::terminal::{count, printable};

/// Run StableHLO files that contain checks, and ONNX test folders
///
/// The mode is `strict` unless one is given, and constants that stand for inputs are never folded, so generated code
/// is what gets tested. What is unsupported counts as failed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer test add.mlir
  luffer test --allow-rounding stablehlo/testdata
  luffer test --mode off onnx/backend/test/data/node")]
pub struct Args {
    /// Tests, or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Let an inexact StableHLO check pass if no error is above 8·ε·max|expected| (2·ε for narrow floats)
    #[arg(long)]
    allow_rounding: bool,
    /// Succeed if exactly these tests fail: lines of the end of a path, and a reason
    #[arg(long, value_name = "FILE")]
    known_failures: Option<PathBuf>,
    /// Fail a test that runs longer than this
    #[arg(long, env = "LUFFER_TIMEOUT", value_name = "SECONDS", value_parser = parse::seconds, default_value = "60")]
    timeout: Duration,
    #[command(flatten)]
    settings: Settings,
}

/// How a test passed.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    AsWritten,
    WithinRounding,
    /// It ran, and says nothing of its results.
    Unchecked,
}

/// What one test runs with.
struct Harness<'a> {
    service: &'a Service,
    options: RunOptions,
    allow_rounding: bool,
}

type Runner = fn(&Path, &Harness) -> Result<Pass>;

impl Args {
    pub fn run(mut self) -> Result<()> {
        self.settings.mode.get_or_insert(Mode::Strict);
        let known = self.known_failures.as_deref().map(KnownFailures::read).transpose()?.unwrap_or_default();
        let (service, tests) = (self.settings.service()?, find::tests(&self.paths)?);
        let (mut passes, mut surprises) = (Vec::new(), 0);
        self.run_all(&service, &tests, |path, outcome| {
            let (name, should_pass) = (printable(&path.to_string_lossy()), known.should_pass(path));
            let is_known = should_pass != Some(true);
            surprises += usize::from(should_pass == Some(outcome.is_err()));
            passes.extend(outcome.as_ref().ok().copied());
            match outcome {
                Ok(_) if is_known => say!("PASSED {name}, which is listed as a known failure"),
                Ok(_) => Ok(()),
                Err(error) => {
                    say!("{} {name}: {}", if is_known { "known" } else { "FAILED" }, printable(&error.message))
                }
            }
        })?;
        for (kind, text) in [(Pass::Unchecked, "had no checks"), (Pass::WithinRounding, "needed --allow-rounding")] {
            let number = passes.iter().filter(|&&pass| pass == kind).count();
            if number > 0 {
                say!("{} that passed {text}", count(number, "test"))?;
            }
        }
        say!("{} passed, {} failed", passes.len(), tests.len() - passes.len())?;
        if surprises > 0 {
            // The count stays the last line, even where both streams go to one file.
            std::process::exit(1);
        }
        Ok(())
    }

    /// Runs tests side by side, and reports them in order.
    fn run_all(
        &self,
        service: &Service,
        tests: &[(PathBuf, Runner)],
        mut report: impl FnMut(&Path, Result<Pass>) -> Result<()>,
    ) -> Result<()> {
        let (senders, outcomes): (Vec<_>, Vec<_>) = tests.iter().map(|_| mpsc::sync_channel(1)).unzip();
        let (next, progress) = (AtomicUsize::new(0), Progress::bar("Testing", tests.len()));
        let work = || {
            for number in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&n| n < tests.len()) {
                let (path, runner) = &tests[number];
                let outcome = catch_panic(|| runner(path, &self.harness(service)?));
                progress.advance();
                if senders[number].send(outcome).is_err() {
                    break;
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..self.settings.threads.unwrap_or_else(ThreadPool::available_threads).min(tests.len()) {
                let thread = thread_builder("luffer-test").spawn_scoped(scope, work);
                thread.map_err(|error| invalid!("cannot start a thread: {error}"))?;
            }
            let outcomes = outcomes.into_iter().map(|outcome| outcome.recv().expect("every test is run"));
            tests.iter().zip(outcomes).try_for_each(|((path, _), outcome)| report(path, outcome))
        })
    }

    fn harness<'a>(&self, service: &'a Service) -> Result<Harness<'a>> {
        let mut options = RunOptions::default();
        options.cancel = Some(CancelToken::with_timeout(self.timeout)?);
        Ok(Harness { service, options, allow_rounding: self.allow_rounding })
    }
}
