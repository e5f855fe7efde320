//! The workers that run requests.
//!
//! A model may have as many runs under way as there are cores, and the library's pool shares the cores among whichever
//! there are. There are a few more workers than that, so that one busy model holds up no other.

mod allowance;
mod batch;
mod queue;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub use allowance::Allowance;
use luffer::{CancelToken, CompileQuota, RunOptions, State, Tensor};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{OwnedMutexGuard, oneshot};

use self::queue::{Load, Next, Queue};
use crate::Limits;
use crate::refusal::{Kind, Result, refusal};
use crate::repository::Version;

const SPARE_WORKERS: usize = 2;
/// Enough for the library to stay on the worker's own stack.
const STACK_BYTES: usize = 8 << 20;

pub struct Scheduler {
    queue: Mutex<Queue>,
    filled: Condvar,
    /// The whole server's. Each client has a smaller one too.
    compiling: Allowance,
    memory_limit: usize,
}

struct Job {
    inputs: Vec<Tensor>,
    /// `None` if it cannot be part of a batch.
    rows: Option<usize>,
    state: Option<OwnedMutexGuard<State>>,
    client: Arc<Allowance>,
    arrival: Instant,
    ticket: Weak<Ticket>,
    reply: oneshot::Sender<Result<Answer>>,
}

pub struct Answer {
    pub outputs: Vec<Tensor>,
    pub rows: usize,
    pub queue_time: Duration,
    pub run_time: Duration,
}

/// The future of a request owns it, and so holds that request's run. A run that nobody holds is cancelled.
#[derive(Default)]
struct Ticket(Mutex<Option<Arc<Hold>>>);

struct Hold(CancelToken);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Job {
    fn is_wanted(&self) -> bool {
        self.ticket.strong_count() > 0
    }

    fn answer(self, outcome: Result<Vec<Tensor>>, start: Instant) {
        let (queue_time, run_time, rows) = (start - self.arrival, start.elapsed(), self.rows.unwrap_or(1));
        _ = self.reply.send(outcome.map(|outputs| Answer { outputs, rows, queue_time, run_time }));
    }
}

impl Scheduler {
    pub fn start(cores: usize, limits: &Limits) -> Result<Arc<Self>> {
        let scheduler = Arc::new(Self {
            queue: Mutex::new(Queue::new(limits.queue, cores)),
            filled: Condvar::new(),
            compiling: Allowance::new(limits.compile_share),
            memory_limit: limits.memory,
        });
        for _ in 0..cores + SPARE_WORKERS {
            let thread = std::thread::Builder::new().name("luffer-worker".into());
            let scheduler = scheduler.clone();
            thread.stack_size(STACK_BYTES).spawn(move || scheduler.work())?;
        }
        Ok(scheduler)
    }

    pub fn load(&self, version: &Arc<Version>) -> Load {
        self.queue.lock().load(version)
    }

    /// Dropping the future cancels the work.
    pub async fn run(
        &self,
        version: &Arc<Version>,
        inputs: Vec<Tensor>,
        state: Option<OwnedMutexGuard<State>>,
        client: Arc<Allowance>,
    ) -> Result<Answer> {
        let ticket = Arc::default();
        let (reply, answer) = oneshot::channel();
        let rows = batch::rows(&inputs).filter(|_| version.batching.is_some() && state.is_none());
        let job = Job { inputs, rows, state, client, arrival: Instant::now(), ticket: Arc::downgrade(&ticket), reply };
        self.queue.lock().push(version, job)?;
        self.filled.notify_one();
        answer.await.map_err(|_| refusal!(Internal, "the request was lost"))?
    }

    fn work(&self) {
        let mut queue = self.queue.lock();
        loop {
            match queue.next() {
                Next::Wait(None) => self.filled.wait(&mut queue),
                Next::Wait(Some(due)) => _ = self.filled.wait_until(&mut queue, due),
                Next::Run(version, mut jobs) => {
                    // This worker may have been the one that watched the clock for another batch.
                    if queue.has_waiting() {
                        self.filled.notify_one();
                    }
                    MutexGuard::unlocked(&mut queue, || {
                        jobs.retain(Job::is_wanted);
                        // A panic drops the jobs, which tells their clients.
                        _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.serve(&version, jobs)));
                    });
                    queue.finish(&version);
                }
            }
        }
    }

    /// One request's fault must not be another's, so a batch that fails runs again one by one.
    fn serve(&self, version: &Version, jobs: Vec<Job>) {
        let start = Instant::now();
        if let Some(outputs) = (jobs.len() > 1).then(|| self.run_together(version, &jobs)).flatten() {
            return jobs.into_iter().zip(outputs).for_each(|(job, outputs)| job.answer(Ok(outputs), start));
        }
        for mut job in jobs {
            let start = Instant::now();
            let inputs = std::mem::take(&mut job.inputs);
            let mut state = job.state.take();
            let outcome = self.execute(version, std::slice::from_ref(&job), |options| match &mut state {
                Some(state) => state.run_with(inputs, options),
                None => version.session.run_with(inputs, options),
            });
            drop(state);
            job.answer(outcome, start);
        }
    }

    fn run_together(&self, version: &Version, jobs: &[Job]) -> Option<Vec<Vec<Tensor>>> {
        let requests: Vec<_> = jobs.iter().map(|job| &job.inputs[..]).collect();
        let outputs = self.execute(version, jobs, |options| version.session.run_with(batch::join(&requests)?, options));
        batch::split(&outputs.ok()?, &jobs.iter().filter_map(|job| job.rows).collect::<Vec<_>>())
    }

    /// Makes one run for these jobs, within the limits.
    fn execute(
        &self,
        version: &Version,
        jobs: &[Job],
        run: impl FnOnce(&RunOptions) -> luffer::Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let hold = Arc::new(Hold(CancelToken::new()));
        jobs.iter().filter_map(|job| job.ticket.upgrade()).for_each(|ticket| *ticket.0.lock() = Some(hold.clone()));
        let mut options = RunOptions::default().with_cancel(hold.0.clone());
        drop(hold);
        let may_compile = self.compiling.has_room() && jobs.iter().any(|job| job.client.has_room());
        let quota = CompileQuota::new(if may_compile { Duration::MAX } else { Duration::ZERO });
        (options.compile_quota, options.memory_limit) = (Some(quota.clone()), Some(self.memory_limit));

        let start = Instant::now();
        let outcome = run(&options);
        self.compiling.charge(quota.spent());
        jobs.iter().for_each(|job| job.client.charge(quota.spent() / jobs.len() as u32));
        if outcome.is_ok() {
            version.tally.note_run(jobs.iter().map(|job| job.rows.unwrap_or(1)).sum(), start.elapsed());
        }
        outcome.map_err(|error| match crate::Refusal::from(error) {
            refusal if quota.has_refused() => crate::Refusal { kind: Kind::Overloaded, ..refusal },
            refusal => refusal,
        })
    }
}
