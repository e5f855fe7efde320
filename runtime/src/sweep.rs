//! Giving back memory that is kept for reuse, by the second-chance (clock) algorithm.
//!
//! Whatever is kept has a mark, which a call that needs it sets. A sweep frees what has no mark, and clears the marks
//! of the rest. Calls start the sweeps, so a process that pauses between large calls finds its memory still there.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The least time between two sweeps. What no call needs is freed by the second.
pub(crate) const PERIOD: Duration = Duration::from_millis(1500);

pub(crate) struct Kept<T> {
    pub value: T,
    was_needed: bool,
}

impl<T> Kept<T> {
    pub fn new(value: T) -> Self {
        Self { value, was_needed: true }
    }

    pub fn mark_needed(&mut self) {
        self.was_needed = true;
    }

    pub fn survives_sweep(&mut self) -> bool {
        std::mem::take(&mut self.was_needed)
    }
}

/// When the next sweep is due.
pub(crate) struct Schedule {
    start: Instant,
    /// In milliseconds from the start.
    last_sweep: AtomicU64,
}

impl Schedule {
    pub fn new() -> Self {
        Self { start: Instant::now(), last_sweep: AtomicU64::new(0) }
    }

    /// Whether the caller is to sweep now. Of several that ask together, one is.
    #[inline]
    pub fn claim(&self, now: Instant) -> bool {
        let now = now.duration_since(self.start).as_millis() as u64;
        let advance = |last| (now >= last + PERIOD.as_millis() as u64).then_some(now);
        self.last_sweep.fetch_update(Relaxed, Relaxed, advance).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use luffer_hlo::eval::Library;
    use luffer_hlo::{FftKind, Tensor};
    use num_complex::Complex32;

    use super::*;
    use crate::Runtime;

    const LARGE: usize = 8 << 20;

    /// Makes a call in each period, with a workspace and a result of its size, and gives the bytes that are then held.
    fn held_after(runtime: &Runtime, now: &mut Instant, sizes: &[usize]) -> usize {
        for &bytes in sizes {
            *now += PERIOD;
            runtime.release_unused_memory(*now);
            runtime.with_workspace(bytes, |_| drop(runtime.allocator().allocate(bytes))).unwrap();
        }
        let stats = runtime.allocator().stats();
        stats.bytes_in_use + stats.idle_bytes
    }

    #[test]
    fn smaller_calls_give_memory_back() {
        let (runtime, now) = (Runtime::new(1), &mut Instant::now());
        assert_eq!(held_after(&runtime, now, &[LARGE, 100]), 2 * LARGE);
        assert_eq!(held_after(&runtime, now, &[100]), 100);
        // The workspace of a second caller lies beneath the one that later calls use.
        runtime.with_workspace(LARGE, |_| runtime.with_workspace(LARGE, |_| {})).unwrap().unwrap();
        assert_eq!(held_after(&runtime, now, &[LARGE, LARGE]), 2 * LARGE);
    }

    #[test]
    fn steady_calls_keep_their_memory_however_rare() {
        let (runtime, now) = (Runtime::new(1), &mut Instant::now());
        runtime.with_workspace(LARGE, |workspace| workspace[0] = 7).unwrap();
        for _ in 0..3 {
            *now += 100 * PERIOD;
            runtime.release_unused_memory(*now);
            runtime.with_workspace(100, |_| {}).unwrap();
            runtime.release_unused_memory(*now);
            assert_eq!(runtime.with_workspace(LARGE, |workspace| workspace[0]), Ok(7));
        }
    }

    #[test]
    fn only_long_fft_plans_are_forgotten() {
        let (runtime, now) = (Runtime::new(1), &mut Instant::now());
        for length in [64, 1 << 16] {
            let signal = Tensor::vector(vec![Complex32::ONE; length]);
            runtime.context().fft(FftKind::Forward, &[length], &signal).unwrap();
        }
        held_after(&runtime, now, &[100, 100]);
        assert_eq!(runtime.planners.forward_lengths(), [64]);
    }
}
