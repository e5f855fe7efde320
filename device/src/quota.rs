//! A bound on the compiling that runs may cause.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use luffer_hlo::{Error, ErrorKind, Result};

/// The time that the runs which are given it may spend on lowering and compiling. Clones share their account.
///
/// Once it is used up, a run that needs new code fails with [`ErrorKind::Limit`]. Work that has begun is finished.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct CompileQuota {
    limit: Duration,
    account: Arc<Account>,
}

#[derive(Debug, Default)]
struct Account {
    spent_nanos: AtomicU64,
    has_refused: AtomicBool,
}

impl CompileQuota {
    /// A quota of which nothing is spent.
    pub fn new(limit: Duration) -> Self {
        Self { limit, account: Arc::default() }
    }

    /// What has been used.
    pub fn spent(&self) -> Duration {
        Duration::from_nanos(self.account.spent_nanos.load(Relaxed))
    }

    /// Whether a run has gone without code for the lack of it.
    pub fn has_refused(&self) -> bool {
        self.account.has_refused.load(Relaxed)
    }

    pub fn charge(&self, time: Duration) {
        self.account.spent_nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.spent() < self.limit {
            return Ok(());
        }
        self.account.has_refused.store(true, Relaxed);
        Err(Error::new(ErrorKind::Limit, "these shapes need new code, and the limit on compile work has been reached"))
    }
}
