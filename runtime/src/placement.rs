//! Keeps a thread off the CPU of the one that it helps.
//!
//! In a virtual machine, Linux takes an idle CPU for a busy one. It starts or wakes a thread on its caller's CPU, and
//! leaves the two to share that for several milliseconds.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The CPU of a thread that starts others.
#[derive(Clone, Copy)]
pub struct StartCpu(i32);

impl StartCpu {
    /// Runs `spawn`, whose threads each [`leave`](Self::leave) first, and lets them get that far.
    pub fn start<T>(spawn: impl FnOnce(Self) -> T) -> T {
        let started = spawn(Self(system::cpu()));
        std::thread::yield_now();
        started
    }

    pub fn leave(self) {
        if system::cpu() == self.0 {
            system::without_cpu(system::thread(), self.0, || {});
        }
    }
}

/// Where a thread was last seen.
#[derive(Default)]
pub(crate) struct LastCpu {
    /// Zero until it has reported.
    thread: AtomicI32,
    /// One more than the CPU's number, or 0 if it is not known.
    cpu: AtomicI32,
}

impl LastCpu {
    /// Called by the thread itself. It writes only if it has moved, so the line stays in its readers' caches.
    pub fn report(&self) {
        let cpu = system::cpu() + 1;
        if self.cpu.load(Relaxed) != cpu {
            self.thread.store(system::thread(), Relaxed);
            self.cpu.store(cpu, Release);
        }
    }

    /// Moves each of the threads that was last on the caller's CPU.
    pub fn keep_away<'a>(threads: impl Iterator<Item = &'a Self>) {
        let own = system::cpu() + 1;
        for thread in threads.filter(|thread| thread.cpu.load(Acquire) == own) {
            thread.cpu.store(0, Relaxed);
            thread.wake_elsewhere(|| {});
        }
    }

    /// Runs `wake` while the caller's CPU is closed to the thread.
    pub fn wake_elsewhere(&self, wake: impl FnOnce()) {
        match self.thread.load(Relaxed) {
            0 => wake(),
            thread => system::without_cpu(thread, system::cpu(), wake),
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use libc::cpu_set_t;

    pub fn cpu() -> i32 {
        // SAFETY: it takes nothing, and only reports.
        unsafe { libc::sched_getcpu() }
    }

    pub fn thread() -> i32 {
        // SAFETY: as above.
        unsafe { libc::gettid() }
    }

    pub fn without_cpu(thread: i32, cpu: i32, action: impl FnOnce()) {
        const BYTES: usize = size_of::<cpu_set_t>();
        // SAFETY: a set is plain bits, each call gets its true size, and `cpu` is checked to be within it.
        unsafe {
            let mut allowed: cpu_set_t = std::mem::zeroed();
            if !(0..libc::CPU_SETSIZE).contains(&cpu) || libc::sched_getaffinity(thread, BYTES, &mut allowed) != 0 {
                return action();
            }
            let mut others = allowed;
            libc::CPU_CLR(cpu as usize, &mut others);
            // The system refuses an empty set, which changes nothing.
            libc::sched_setaffinity(thread, BYTES, &others);
            action();
            libc::sched_setaffinity(thread, BYTES, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn cpu() -> i32 {
        -1
    }

    pub fn thread() -> i32 {
        0
    }

    pub fn without_cpu(_: i32, _: i32, action: impl FnOnce()) {
        action();
    }
}
