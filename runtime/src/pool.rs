//! The thread pool.
//!
//! A job's indices are dealt into one contiguous share per thread, so consecutive kernels find their data in the
//! cache of the core that wrote it. A thread takes from the front of its own share, then from the back of others'.
//! The caller waits for tasks, never for threads: a worker that is asleep or descheduled only loses its share.

use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::abi::Task;
use crate::placement::{Home, Whereabouts};
use crate::{PerProcess, thread_builder, with_default_float_flags};

/// How long a waiting thread keeps its core to itself.
const SPIN: Duration = Duration::from_micros(100);
/// How long an idle worker stays awake. Waking one costs tens of microseconds, more than many kernels take.
const AWAKE: Duration = Duration::from_millis(2);

pub struct ThreadPool {
    threads: usize,
    /// Locked for the length of a job, and hired by the first.
    crew: PerProcess<Mutex<Option<Crew>>>,
}

impl ThreadPool {
    pub const MAX_THREADS: usize = 1024;

    /// A pool of `threads`, the caller's included.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.clamp(1, Self::MAX_THREADS), crew: PerProcess::default() }
    }

    /// How many threads the affinity mask and the cgroup's quota allow.
    pub fn available_threads() -> usize {
        thread::available_parallelism().map_or(1, usize::from)
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs `task` for each index below `count`. While the pool is busy, the caller runs them all itself.
    ///
    /// # Safety
    /// `task` must be safe to call with `arguments` and each index once, from several threads at a time.
    pub unsafe fn run(&self, task: Task, arguments: *const c_void, count: usize) {
        let divisible = self.threads > 1 && (2..=u32::MAX as usize).contains(&count);
        let Some(mut crew) = divisible.then(|| self.crew.try_lock()).flatten() else {
            // SAFETY: the caller vouches for each index.
            return (0..count).for_each(|index| unsafe { task(arguments, index) });
        };
        crew.get_or_insert_with(|| Crew::hire(self.threads)).run(task, arguments, count);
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

/// The workers of one process. They are never joined, since a forked child does not have them.
struct Crew {
    board: Arc<Board>,
    /// Each with its seat.
    workers: Vec<(usize, Thread)>,
    /// Whether there is a core for each thread.
    has_room: bool,
}

impl Crew {
    fn hire(threads: usize) -> Self {
        let shares = (0..threads).map(|_| Share::default()).collect();
        let whereabouts = (0..threads).map(|_| Line::default()).collect();
        let board = Arc::new(Board { shares, whereabouts, finished: Line::default(), rest: Line::default() });
        // The share of a worker that cannot be started is stolen like any other.
        let start = |seat, home: Home| {
            let board = board.clone();
            let serve = move || with_default_float_flags(|| board.serve(seat, home));
            Some((seat, thread_builder(format!("luffer-{seat}")).spawn(serve).ok()?.thread().clone()))
        };
        let workers = Home::start(|home| (1..threads).filter_map(|seat| start(seat, home)).collect());
        let has_room = threads <= ThreadPool::available_threads();
        Self { workers, has_room, board }
    }

    fn run(&self, task: Task, arguments: *const c_void, count: usize) {
        let board = &*self.board;
        let goal = board.finished.0.load(Relaxed).wrapping_add(count);
        let seats = board.shares.len().min(count);
        for (seat, share) in board.shares[..seats].iter().enumerate().rev() {
            share.task.store(task as *mut (), Relaxed);
            share.arguments.store(arguments.cast_mut(), Relaxed);
            share.indices.store(pack(count * seat / seats..count * (seat + 1) / seats), Release);
        }
        // Pairs with the fence in `serve`: either the worker sees its share, or this thread sees it asleep.
        fence(SeqCst);
        let has_sleepers = board.rest.0.sleepers.load(Relaxed) > 0;
        for (seat, worker) in self.workers.iter().take(seats - 1) {
            match (has_sleepers, self.has_room.then(|| &board.whereabouts[*seat].0)) {
                (true, Some(whereabouts)) => whereabouts.wake_elsewhere(|| worker.unpark()),
                (true, None) => worker.unpark(),
                (false, Some(whereabouts)) => whereabouts.keep_away(),
                (false, None) => {}
            }
        }
        let goal = goal.wrapping_sub(board.work(0));
        wait_for(Duration::MAX, || board.finished.0.load(Acquire) == goal);
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.rest.0.dismissed.store(true, Release);
        self.workers.iter().for_each(|(_, worker)| worker.unpark());
    }
}

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Line<T>(T);

struct Board {
    /// The caller's, then each worker's.
    shares: Box<[Share]>,
    whereabouts: Box<[Line<Whereabouts>]>,
    /// How many tasks the workers have ever finished.
    finished: Line<AtomicUsize>,
    rest: Line<Rest>,
}

#[derive(Default)]
struct Rest {
    sleepers: AtomicUsize,
    dismissed: AtomicBool,
}

impl Board {
    fn serve(&self, seat: usize, home: Home) {
        home.leave();
        let Rest { sleepers, dismissed } = &self.rest.0;
        let called = || !unpack(self.shares[seat].indices.load(Relaxed)).is_empty() || dismissed.load(Acquire);
        while !dismissed.load(Acquire) {
            self.whereabouts[seat].0.report();
            if wait_for(AWAKE, called) {
                self.finished.0.fetch_add(self.work(seat), Release);
                continue;
            }
            sleepers.fetch_add(1, Relaxed);
            fence(SeqCst);
            if !called() {
                thread::park();
            }
            sleepers.fetch_sub(1, Relaxed);
        }
    }

    /// Runs tasks until none is left to claim, and says how many.
    fn work(&self, seat: usize) -> usize {
        let mut done = 0;
        let (before, after) = self.shares.split_at(seat);
        for (distance, share) in after.iter().chain(before).enumerate() {
            while let Some(indices) = share.claim(distance == 0) {
                done += indices.len();
                // SAFETY: a job cannot end before its claimed tasks are reported, so the share still describes the
                // job that these indices belong to, for which the caller of `ThreadPool::run` vouched.
                unsafe {
                    let task = std::mem::transmute::<*mut (), Task>(share.task.load(Relaxed));
                    let arguments = share.arguments.load(Relaxed);
                    indices.for_each(|index| task(arguments, index));
                }
            }
        }
        done
    }
}

/// All that a worker needs to start, in the one cache line that it watches.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    indices: AtomicU64,
    task: AtomicPtr<()>,
    arguments: AtomicPtr<c_void>,
}

impl Share {
    /// Takes an eighth of what is left, or one index.
    fn claim(&self, from_front: bool) -> Option<Range<usize>> {
        let split = |packed| {
            let Range { start, end } = unpack(packed);
            let step = ((end - start) / 8).max(1);
            let parts = || match from_front {
                true => (start..start + step, start + step..end),
                false => (end - step..end, start..end - step),
            };
            (start < end).then(parts)
        };
        let before = self.indices.fetch_update(Acquire, Relaxed, |packed| split(packed).map(|(_, left)| pack(left)));
        split(before.ok()?).map(|(claimed, _)| claimed)
    }
}

fn pack(range: Range<usize>) -> u64 {
    (range.end as u64) << 32 | range.start as u64
}

fn unpack(packed: u64) -> Range<usize> {
    packed as u32 as usize..(packed >> 32) as usize
}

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

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn runs_each_index_once(pool: &ThreadPool, count: usize) -> bool {
        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        pool.for_each(count, &|index| _ = runs[index].fetch_add(1, Relaxed));
        runs.iter().all(|runs| runs.load(Relaxed) == 1)
    }

    /// Returns only if two threads run at once.
    fn meet(pool: &ThreadPool) {
        let barrier = Barrier::new(2);
        pool.for_each(2, &|_| _ = barrier.wait());
    }

    #[test]
    fn concurrent_and_nested_callers_run_every_index_once() {
        let pool = ThreadPool::new(3);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..500).for_each(|count| assert!(runs_each_index_once(&pool, count))));
            }
        });
        pool.for_each(5, &|count| assert!(runs_each_index_once(&pool, count)));
    }

    #[test]
    fn workers_wake_after_a_panic_and_a_pause() {
        let pool = ThreadPool::new(2);
        assert!(catch_unwind(AssertUnwindSafe(|| pool.for_each(4, &|index| assert_ne!(index, 3)))).is_err());
        thread::sleep(5 * AWAKE);
        meet(&pool);
    }

    #[test]
    #[cfg(unix)]
    fn a_forked_child_can_use_the_pool() {
        let pool = ThreadPool::new(2);
        meet(&pool);
        let mut status = -1;
        // SAFETY: the child uses only the pool, and leaves without running the parent's destructors.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::alarm(60);
                    libc::_exit(i32::from(!runs_each_index_once(&pool, 100)))
                }
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
    }
}
