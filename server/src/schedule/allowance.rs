//! The time that may go to compiling, as a token bucket.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// It holds what so many seconds give.
const WINDOW_SECONDS: f64 = 20.0;

pub struct Allowance {
    /// The seconds that each second adds.
    share: f64,
    /// In seconds, and negative after a compile that took more than there was; and when that was so.
    balance: Mutex<(f64, Instant)>,
}

impl Allowance {
    pub fn new(share: f64) -> Self {
        Self { share, balance: Mutex::new((share * WINDOW_SECONDS, Instant::now())) }
    }

    /// Takes that much out, and gives the rest.
    fn settle(&self, spent: Duration) -> f64 {
        let mut balance = self.balance.lock();
        let earned = self.share * balance.1.elapsed().as_secs_f64();
        *balance = ((balance.0 + earned).min(self.share * WINDOW_SECONDS) - spent.as_secs_f64(), Instant::now());
        balance.0
    }

    pub fn has_room(&self) -> bool {
        self.settle(Duration::ZERO) > 0.0
    }

    pub fn charge(&self, spent: Duration) {
        if !spent.is_zero() {
            self.settle(spent);
        }
    }
}
