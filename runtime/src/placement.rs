//! Keeps a worker off the core of the thread that it helps.
//!
//! Linux often wakes a thread on the core where a worker spins, and then leaves the two to share that core for several
//! milliseconds while another idles.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Where a thread was last seen.
#[derive(Default)]
pub(crate) struct Whereabouts {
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

    /// Runs `wake`. If the thread was last on the caller's core, that core is closed to it meanwhile.
    pub fn keep_away(&self, wake: impl FnOnce()) {
        let core = system::core();
        if core < 0 || self.core.load(Acquire) != core + 1 {
            return wake();
        }
        self.core.store(0, Relaxed);
        system::without_core(self.thread.load(Relaxed), core as usize, wake);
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

    pub fn without_core(thread: i32, core: usize, action: impl FnOnce()) {
        // SAFETY: a set is plain bits, each call gets its true size, and `core` is checked to be within it.
        unsafe {
            let mut allowed: cpu_set_t = std::mem::zeroed();
            if core >= libc::CPU_SETSIZE as usize
                || libc::sched_getaffinity(thread, size_of::<cpu_set_t>(), &mut allowed) != 0
            {
                return action();
            }
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            // The system refuses an empty set, which changes nothing.
            libc::sched_setaffinity(thread, size_of::<cpu_set_t>(), &others);
            action();
            libc::sched_setaffinity(thread, size_of::<cpu_set_t>(), &allowed);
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

    pub fn without_core(_: i32, _: usize, action: impl FnOnce()) {
        action();
    }
}
