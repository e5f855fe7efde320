//! Stopping a run from outside.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use luffer_hlo::{Error, ErrorKind, Result};

const CANCELLED: u32 = 1;
const TIMED_OUT: u32 = 2;

/// Stops the runs that were given it, at their next kernel or loop iteration. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<State>);

#[derive(Debug, Default)]
struct State {
    flag: AtomicU32,
    /// Dropping it ends the timer's thread.
    _timer: Option<Sender<()>>,
}

impl CancelToken {
    /// A token that only [`cancel`](Self::cancel) triggers.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token that also triggers by itself after `timeout`.
    pub fn with_timeout(timeout: Duration) -> Result<Self> {
        let (timer, dropped) = mpsc::channel();
        let state = Arc::new(State { flag: AtomicU32::new(0), _timer: Some(timer) });
        let watched: Weak<State> = Arc::downgrade(&state);
        let wait = move || {
            if let (Err(RecvTimeoutError::Timeout), Some(state)) = (dropped.recv_timeout(timeout), watched.upgrade()) {
                state.flag.store(TIMED_OUT, Relaxed);
            }
        };
        let started = std::thread::Builder::new().name("luffer-timer".into()).spawn(wait);
        started.map_err(|error| Error::new(ErrorKind::Limit, error).at("cannot start a timer"))?;
        Ok(Self(state))
    }

    /// Triggers the token, for good. A signal handler may call this.
    pub fn cancel(&self) {
        self.0.flag.store(CANCELLED, Relaxed);
    }

    /// An error, once the token has been triggered.
    pub fn check(&self) -> Result<()> {
        match self.0.flag.load(Relaxed) {
            0 => Ok(()),
            TIMED_OUT => Err(Error::new(ErrorKind::Cancelled, "the run passed its deadline")),
            _ => Err(Error::new(ErrorKind::Cancelled, "the run was cancelled")),
        }
    }

    pub(crate) fn flag(&self) -> &AtomicU32 {
        &self.0.flag
    }
}
