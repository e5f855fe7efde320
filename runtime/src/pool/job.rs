//! One caller's tasks, and work stealing among the threads that run them.
//!
//! The indices are dealt into one contiguous share for each thread, so consecutive kernels find their data in the cache
//! of the core that wrote it. A thread takes from the front of its own share, and then from the back of others'.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::{Line, wait_for};
use crate::abi::Task;

/// It serves one caller after another.
pub(super) struct Job {
    /// The caller's first.
    shares: Box<[Share]>,
    /// How many of them the caller has dealt.
    dealt: Line<AtomicUsize>,
    /// How many tasks workers have ever finished.
    finished: Line<AtomicUsize>,
}

impl Job {
    pub fn new(threads: usize) -> Self {
        let shares = (0..threads).map(|_| Share::default()).collect();
        Self { shares, dealt: Line::default(), finished: Line::default() }
    }

    /// Deals `count` tasks into shares, calls `announce`, and returns when all are done.
    ///
    /// # Safety
    /// As for [`ThreadPool::run`](super::ThreadPool::run), and no other caller has this job meanwhile.
    pub unsafe fn run(
        &self,
        task: Task,
        arguments: *const c_void,
        count: usize,
        shares: usize,
        announce: impl FnOnce(),
    ) {
        let mut goal = self.finished.0.load(Relaxed).wrapping_add(count);
        if self.dealt.0.load(Relaxed) != shares {
            self.dealt.0.store(shares, Relaxed);
        }
        for (number, share) in self.shares[..shares].iter().enumerate().rev() {
            share.task.store(task as *mut (), Relaxed);
            share.arguments.store(arguments.cast_mut(), Relaxed);
            share.indices.store(pack(count * number / shares..count * (number + 1) / shares), Release);
        }
        announce();
        // Only the caller looks at every share, which is enough to leave none behind.
        for (number, share) in self.shares[..shares].iter().enumerate() {
            goal = goal.wrapping_sub(share.drain(number == 0, || true));
        }
        wait_for(Duration::MAX, || self.finished.0.load(Acquire) == goal);
    }

    /// Whether a share has tasks that nobody has claimed.
    pub fn has_tasks(&self, share: usize) -> bool {
        !unpack(self.shares[share].indices.load(Relaxed)).is_empty()
    }

    /// The shares that the worker with a share steals from: those at distances 1, 2, 4 and so on.
    pub fn victims(&self, share: usize) -> impl Iterator<Item = usize> {
        let dealt = self.dealt.0.load(Relaxed).max(1);
        (0..=dealt.ilog2()).map(move |power| (share + (1 << power)) % dealt)
    }

    /// A worker's part: its own share and then its victims', for as long as it `may_stay`.
    pub fn help(&self, share: usize, may_stay: impl Fn() -> bool + Copy) {
        let own = self.shares[share].drain(true, may_stay);
        let stolen: usize = self.victims(share).map(|victim| self.shares[victim].drain(false, may_stay)).sum();
        self.finished.0.fetch_add(own + stolen, Release);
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
    /// Runs tasks until none is left to claim, and says how many.
    fn drain(&self, from_front: bool, may_stay: impl Fn() -> bool) -> usize {
        let mut done = 0;
        while may_stay()
            && let Some(indices) = self.claim(from_front)
        {
            done += indices.len();
            // SAFETY: a job cannot end before its claimed tasks are reported, so the share still describes the job that
            // these indices belong to, for which the caller of `Job::run` vouched.
            unsafe {
                let task = std::mem::transmute::<*mut (), Task>(self.task.load(Relaxed));
                let arguments = self.arguments.load(Relaxed);
                indices.for_each(|index| task(arguments, index));
            }
        }
        done
    }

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
