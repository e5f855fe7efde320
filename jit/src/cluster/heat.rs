//! Which sizes of a range are hot, in constant memory.
//!
//! This is the summary of Misra and Gries, weighted by time. A size takes a free counter, and one that finds none
//! lowers them all. So a counter never exceeds the truth, and only a size with more than its share of the time gets
//! far.

use std::time::Duration;

const COUNTERS: usize = 8;

#[derive(Default)]
pub(super) struct Heat([(u64, Duration); COUNTERS]);

impl Heat {
    /// Notes a call by the hash of its sizes. Once they have had `enough`, it says so and forgets them.
    pub fn reaches(&mut self, hash: u64, time: Duration, enough: Duration) -> bool {
        let own = self.0.iter().position(|&(other, _)| other == hash);
        let Some(slot) = own.or_else(|| self.0.iter().position(|(_, total)| total.is_zero())) else {
            self.0.iter_mut().for_each(|(_, total)| *total = total.saturating_sub(time));
            return false;
        };
        let total = self.0[slot].1 + time;
        self.0[slot] = (hash, if total < enough { total } else { Duration::ZERO });
        total >= enough
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_frequent_size_turns_hot() {
        let mut heat = Heat::default();
        let call = Duration::from_millis(1);
        assert!(!(0..10_000).any(|number| heat.reaches(number % 100, call, 10 * call)));
        let sizes = (0..100).flat_map(|other| [7, 1000 + other]);
        let hot: Vec<_> = sizes.filter(|&size| heat.reaches(size, call, 50 * call)).collect();
        assert_eq!(hot, [7]);
    }
}
