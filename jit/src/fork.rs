//! What a forked child may do.
//!
//! A child has only the thread that forked. If any other was at work here, the locks that it held and the compile that
//! it had begun would never be released, so the child gets an error in place of a hang.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use luffer_hlo::{Result, unsupported};
use luffer_runtime::forks;

/// In the high half, the number of forks before the last work began. In the low half, how much work is under way.
static STATE: AtomicU64 = AtomicU64::new(0);

/// Marks work that may hold a lock, until it is dropped.
pub(crate) struct Busy(());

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
                 cannot use Luffer; fork between runs and after `wait_for_compiles`, or start a new process"
            )
        })
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        STATE.fetch_sub(1, Relaxed);
    }
}
