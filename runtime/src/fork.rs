//! What a forked child may do.
//!
//! A child has only the thread that forked, so a lock that another held is never released. State that the child can do
//! without is [`PerProcess`]. Work on any other is [`Busy`], and gives the child an error in place of a hang.

use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use luffer_hlo::{Result, unsupported};

/// A number that changes in the child of a `fork`, which inherits no threads.
pub fn forks() -> usize {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    #[cfg(unix)]
    {
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCH: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only increments an atomic, which is allowed right after a fork.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
    }
    FORKS.load(Relaxed)
}

/// State that a forked child starts afresh. It neither sees nor drops its parent's, which may be half updated.
pub struct PerProcess<T> {
    value: Option<T>,
    process: usize,
    child: OnceLock<Box<Self>>,
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self { value: Some(T::default()), process: forks(), child: OnceLock::new() }
    }
}

impl<T: Default> Deref for PerProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        match &self.value {
            Some(value) if self.process == forks() => value,
            _ => self.child.get_or_init(Box::default),
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.process != forks() {
            std::mem::forget(self.value.take());
        }
    }
}

/// In the high half, the number of forks before the last work began. In the low half, how much work is under way.
static STATE: AtomicU64 = AtomicU64::new(0);

/// Marks work that may hold a lock, until it is dropped.
pub struct Busy(());

impl Busy {
    #[inline]
    pub fn begin() -> Result<Self> {
        let generation = (forks() as u64) << 32;
        let next = |state: u64| match (state >> 32 << 32 == generation, state as u32) {
            (true, _) => Some(state + 1),
            (false, 0) => Some(generation + 1),
            (false, _) => None,
        };
        STATE.fetch_update(Relaxed, Relaxed, next).map(|_| Self(())).map_err(|_| {
            unsupported!(
                "this process was forked while another thread was opening, running or compiling a model, so it \
                 cannot use Luffer; fork while nothing runs or compiles in the background, or start a new process"
            )
        })
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        STATE.fetch_sub(1, Relaxed);
    }
}
