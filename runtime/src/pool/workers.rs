//! The workers: which job each helps, and when it sleeps.
//!
//! With `n` jobs open, worker `i` takes share `i / n` of the `i % n`th. Share 0 is each caller's own, so the workers
//! below `n` rest, and no more threads run than the pool has. A worker looks again after each claim. So when a second
//! caller comes to a pool of eight, workers 2, 4 and 6 stay with the first, 3, 5 and 7 move over, and 1 rests.
//!
//! Waking a thread takes system calls. A caller wakes at most one worker, and each that wakes does so for two more.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use super::job::Job;
use super::{IS_WORKING, Line, ThreadPool, wait_for};
use crate::abi::Task;
use crate::placement::{LastCpu, StartCpu};
use crate::{thread_builder, with_default_float_flags};

/// How long an idle worker stays awake. Waking one costs tens of microseconds, more than many kernels take.
pub(super) const AWAKE: Duration = Duration::from_millis(2);

/// Those of one process. They are never joined, since a forked child does not have them.
pub(super) struct Workers(Arc<Shared>);

struct Shared {
    /// Entry 0 stands for the callers, and is not used.
    workers: Box<[Line<Worker>]>,
    jobs: Box<[OnceLock<Job>]>,
    /// Whether a caller has job 0. While it has no rival, workers do not read this, so it stays in the caller's cache.
    is_first_open: Line<AtomicBool>,
    /// A bit for each other job that a caller has.
    others: Line<AtomicU64>,
    sleepers: Line<AtomicUsize>,
    is_dismissed: AtomicBool,
    /// Whether there is a CPU for each thread.
    has_room: bool,
}

#[derive(Default)]
struct Worker {
    thread: OnceLock<Thread>,
    last_cpu: LastCpu,
    is_asleep: AtomicBool,
}

impl Workers {
    pub fn start(threads: usize) -> Self {
        let shared = Arc::new(Shared {
            workers: (0..threads).map(|_| Line::default()).collect(),
            jobs: (0..threads.min(u64::BITS as usize)).map(|_| OnceLock::new()).collect(),
            is_first_open: Line::default(),
            others: Line::default(),
            sleepers: Line::default(),
            is_dismissed: AtomicBool::new(false),
            has_room: threads <= ThreadPool::available_threads(),
        });
        let spawn = |index: usize, start_cpu: StartCpu| {
            let shared = shared.clone();
            let serve = move || with_default_float_flags(|| shared.serve(index, start_cpu));
            // The share of a worker that cannot be started is stolen like any other.
            _ = thread_builder(format!("luffer-{index}")).spawn(serve);
        };
        StartCpu::start(|start_cpu| (1..threads).for_each(|index| spawn(index, start_cpu)));
        Self(shared)
    }

    /// Runs the tasks, and says so, unless there are so many callers that none would be helped.
    ///
    /// # Safety
    /// As for [`ThreadPool::run`].
    pub unsafe fn run(&self, task: Task, arguments: *const c_void, count: usize) -> bool {
        let shared = &*self.0;
        let Some(number) = shared.open_job() else { return false };
        let threads = shared.workers.len();
        let open = shared.open_jobs();
        let position = (open & ((1 << number) - 1)).count_ones() as usize;
        let shares = (threads - position).div_ceil(open.count_ones() as usize).min(count);
        let announce = || {
            // Pairs with the fence in `sleep`: either the worker sees its share, or this thread sees it asleep.
            fence(SeqCst);
            shared.wake(1);
            if shared.has_room {
                LastCpu::keep_away(shared.workers[1..shares].iter().map(|worker| &worker.0.last_cpu));
            }
        };
        // SAFETY: the caller vouches for the tasks, and the job is this thread's until it is closed.
        unsafe { shared.jobs[number].get_or_init(|| Job::new(threads)).run(task, arguments, count, shares, announce) };
        shared.close_job(number);
        true
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.is_dismissed.store(true, Relaxed);
        fence(SeqCst);
        self.0.workers.iter().filter_map(|worker| worker.0.thread.get()).for_each(Thread::unpark);
    }
}

impl Shared {
    fn open_job(&self) -> Option<usize> {
        if !self.is_first_open.0.swap(true, Acquire) {
            return Some(0);
        }
        let free = |others: u64| Some((others | 1).trailing_ones() as usize).filter(|&free| free < self.jobs.len());
        free(self.others.0.fetch_update(Acquire, Relaxed, |others| Some(others | 1 << free(others)?)).ok()?)
    }

    fn close_job(&self, number: usize) {
        if number == 0 {
            self.is_first_open.0.store(false, Release);
        } else {
            self.others.0.fetch_and(!(1 << number), Release);
        }
    }

    /// A bit for each. Job 0 counts as open unless another is.
    fn open_jobs(&self) -> u64 {
        match self.others.0.load(Relaxed) {
            0 => 1,
            others => others | u64::from(self.is_first_open.0.load(Relaxed)),
        }
    }

    /// The job that a worker is to help and its share of that, if it can find tasks there.
    fn assignment(&self, index: usize, open: u64) -> Option<(&Job, usize)> {
        if open == 1 {
            return self.jobs[0].get().filter(|job| job.has_tasks(index)).map(|job| (job, index));
        }
        let (share, position) = deal(index, open.count_ones() as usize)?;
        let number = (0..position).fold(open, |open, _| open & (open - 1)).trailing_zeros();
        let job = self.jobs[number as usize].get()?;
        // The job may have been dealt when it had other rivals, and so other workers.
        (job.has_tasks(share) || job.victims(share).any(|victim| job.has_tasks(victim))).then_some((job, share))
    }

    fn is_called(&self, index: usize) -> bool {
        self.assignment(index, self.open_jobs()).is_some() || self.is_dismissed.load(Relaxed)
    }

    fn serve(&self, index: usize, start_cpu: StartCpu) {
        start_cpu.leave();
        IS_WORKING.set(true);
        let worker = &self.workers[index].0;
        worker.thread.get_or_init(thread::current);
        while !self.is_dismissed.load(Relaxed) {
            worker.last_cpu.report();
            if !wait_for(AWAKE, || self.is_called(index)) {
                self.sleep(index);
                self.wake(2);
            }
            let mut open = self.open_jobs();
            let mut assignment = self.assignment(index, open);
            while let Some((job, share)) = assignment {
                job.help(share, || self.open_jobs() == open);
                let before = std::mem::replace(&mut open, self.open_jobs());
                // A job that has lost its rivals dealt this worker no share of its own.
                let alone = || self.jobs[0].get().map(|job| (job, index));
                assignment = match open {
                    _ if open == before => None,
                    1 => alone(),
                    _ => self.assignment(index, open),
                };
            }
        }
    }

    fn sleep(&self, index: usize) {
        let is_asleep = &self.workers[index].0.is_asleep;
        is_asleep.store(true, Relaxed);
        self.sleepers.0.fetch_add(1, Release);
        fence(SeqCst);
        if !self.is_called(index) {
            thread::park();
        }
        is_asleep.store(false, Relaxed);
        self.sleepers.0.fetch_sub(1, Relaxed);
    }

    /// Wakes at most so many of the sleeping workers that have tasks.
    fn wake(&self, most: usize) {
        if self.sleepers.0.load(Acquire) == 0 {
            return;
        }
        let is_mine = |&(index, Line(worker)): &(usize, &Line<Worker>)| {
            worker.is_asleep.load(Relaxed) && self.is_called(index) && worker.is_asleep.swap(false, Relaxed)
        };
        for (_, Line(worker)) in self.workers.iter().enumerate().filter(is_mine).take(most) {
            let unpark = || worker.thread.get().into_iter().for_each(Thread::unpark);
            if self.has_room { worker.last_cpu.wake_elsewhere(unpark) } else { unpark() }
        }
    }
}

/// A worker's share, and the position of its job among those that are open. `None` if a caller has taken its place.
fn deal(index: usize, open_jobs: usize) -> Option<(usize, usize)> {
    (index >= open_jobs).then_some((index / open_jobs, index % open_jobs))
}
