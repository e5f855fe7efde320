//! The thread pool.
//!
//! A caller deals its tasks out as a [job](job), runs them beside the [workers](workers), and waits for tasks, never
//! for threads: a worker that is asleep or descheduled only loses its share.

mod job;
#[cfg(test)]
mod tests;
mod workers;

use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::workers::Workers;
use crate::abi::Task;
use crate::{PerProcess, with_default_float_flags};

/// How long a waiting thread keeps its core to itself.
const SPIN: Duration = Duration::from_micros(100);

thread_local! {
    /// Whether the thread is at work on a job. What its tasks launch would only take workers from that job.
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

pub struct ThreadPool {
    threads: usize,
    /// The first job starts them.
    workers: PerProcess<OnceLock<Workers>>,
}

impl ThreadPool {
    pub const MAX_THREADS: usize = 1024;

    /// A pool of `threads`, the caller's included.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.clamp(1, Self::MAX_THREADS), workers: PerProcess::default() }
    }

    /// How many threads the affinity mask and the cgroup's quota allow.
    pub fn available_threads() -> usize {
        thread::available_parallelism().map_or(1, usize::from)
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs `task` for each index below `count`. Callers that overlap share the workers evenly.
    ///
    /// # Safety
    /// `task` must be safe to call with `arguments` and each index once, from several threads at a time.
    pub unsafe fn run(&self, task: Task, arguments: *const c_void, count: usize) {
        let is_divisible = self.threads > 1 && (2..=u32::MAX as usize).contains(&count);
        if is_divisible && !IS_WORKING.replace(true) {
            // SAFETY: the caller vouches for each index.
            let has_run =
                unsafe { self.workers.get_or_init(|| Workers::start(self.threads)).run(task, arguments, count) };
            IS_WORKING.set(false);
            if has_run {
                return;
            }
        }
        // SAFETY: as above.
        (0..count).for_each(|index| unsafe { task(arguments, index) });
    }

    /// Runs `body` for each index below `count`. A panic resumes on the caller once all are done.
    pub fn for_each(&self, count: usize, body: &(dyn Fn(usize) + Sync)) {
        unsafe extern "C" fn call(arguments: *const c_void, index: usize) {
            // SAFETY: `arguments` points to `guarded` below, which outlives the job.
            unsafe { (*arguments.cast::<&(dyn Fn(usize) + Sync)>())(index) }
        }
        let panic = Mutex::new(None);
        let guarded: &(dyn Fn(usize) + Sync) = &|index| {
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| with_default_float_flags(|| body(index)))) {
                *panic.lock() = Some(payload);
            }
        };
        // SAFETY: `guarded` is `Sync`, and is what `call` expects.
        unsafe { self.run(call, (&raw const guarded).cast(), count) };
        if let Some(payload) = panic.into_inner() {
            resume_unwind(payload);
        }
    }

    /// Runs `body` on each item.
    pub fn for_each_item<T: Send>(&self, items: impl IntoIterator<Item = T>, body: impl Fn(&mut T) + Sync) {
        let items: Vec<_> = items.into_iter().map(Mutex::new).collect();
        self.for_each(items.len(), &|index| body(&mut items[index].lock()));
    }
}

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Line<T>(T);

/// Whether `ready` came true within `patience`.
fn wait_for(patience: Duration, ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > patience => return false,
            waited if waited > SPIN => thread::yield_now(),
            _ => {}
        }
    }
}
