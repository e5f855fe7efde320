//! Keeps a thread off the core of the one that it helps.
//!
//! In a virtual machine, Linux takes an idle core for a busy one. It starts or wakes a thread on its caller's core, and
//! leaves the two to share that for several milliseconds.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The core of a thread that starts others.
#[derive(Clone, Copy)]
pub struct Home(i32);

impl Home {
    /// Runs `spawn`, whose threads each [`leave`](Self::leave) first, and lets them get that far.
    pub fn start<T>(spawn: impl FnOnce(Self) -> T) -> T {
        let started = spawn(Self(system::core()));
        std::thread::yield_now();
        started
    }

    pub fn leave(self) {
        if system::core() == self.0 {
            system::without_core(system::thread(), self.0, || {});
        }
    }
}

/// Where a thread was last seen.
#[derive(Default)]
pub(crate) struct Whereabouts {
    /// Zero until it has reported.
    thread: AtomicI32,
    /// One more than the core's number, or 0 if it is not known.
    core: AtomicI32,
}

impl Whereabouts {
    /// Called by the thread itself. It writes only if it has moved, so the line stays in its readers' caches.
    pub fn report(&self) {
        let core = system::core() + 1;
        if self.core.load(Relaxed) != core {
            self.thread.store(system::thread(), Relaxed);
            self.core.store(core, Release);
        }
    }

    /// Moves the thread, if it was last on the caller's core.
    pub fn keep_away(&self) {
        if self.core.load(Acquire) == system::core() + 1 {
            self.core.store(0, Relaxed);
            self.wake_elsewhere(|| {});
        }
    }

    /// Runs `wake` while the caller's core is closed to the thread.
    pub fn wake_elsewhere(&self, wake: impl FnOnce()) {
        match self.thread.load(Relaxed) {
            0 => wake(),
            thread => system::without_core(thread, system::core(), wake),
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use libc::cpu_set_t;

    pub fn core() -> i32 {
        // SAFETY: it takes nothing, and only reports.
        unsafe { libc::sched_getcpu() }
    }

    pub fn thread() -> i32 {
        // SAFETY: as above.
        unsafe { libc::gettid() }
    }

    pub fn without_core(thread: i32, core: i32, action: impl FnOnce()) {
        const BYTES: usize = size_of::<cpu_set_t>();
        // SAFETY: a set is plain bits, each call gets its true size, and `core` is checked to be within it.
        unsafe {
            let mut allowed: cpu_set_t = std::mem::zeroed();
            if !(0..libc::CPU_SETSIZE).contains(&core) || libc::sched_getaffinity(thread, BYTES, &mut allowed) != 0 {
                return action();
            }
            let mut others = allowed;
            libc::CPU_CLR(core as usize, &mut others);
            // The system refuses an empty set, which changes nothing.
            libc::sched_setaffinity(thread, BYTES, &others);
            action();
            libc::sched_setaffinity(thread, BYTES, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn core() -> i32 {
        -1
    }

    pub fn thread() -> i32 {
        0
    }

    pub fn without_core(_: i32, _: i32, action: impl FnOnce()) {
        action();
    }
}
