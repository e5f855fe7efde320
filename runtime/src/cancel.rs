//! Stopping a run from outside.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use luffer_hlo::{Error, ErrorKind, Result};

use crate::forks;

const CANCELLED: u32 = 1;
const TIMED_OUT: u32 = 2;

/// Stops the runs that were given it, at their next kernel or loop iteration. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<State>);

#[derive(Debug, Default)]
struct State {
    flag: AtomicU32,
    timer: Option<Timer>,
}

#[derive(Debug)]
struct Timer {
    /// Dropping it ends the timer's thread.
    _alive: Sender<()>,
    /// The process that has that thread, by its number of forks.
    process: usize,
}

impl CancelToken {
    /// A token that only [`cancel`](Self::cancel) triggers.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token that also triggers by itself after `timeout`. In a forked child, it counts as triggered.
    pub fn with_timeout(timeout: Duration) -> Result<Self> {
        let (alive, dropped) = mpsc::channel();
        let timer = Some(Timer { _alive: alive, process: forks() });
        let state = Arc::new(State { flag: AtomicU32::new(0), timer });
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
        let reason = match self.0.flag.load(Relaxed) {
            0 if self.0.timer.as_ref().is_none_or(|timer| timer.process == forks()) => return Ok(()),
            0 => "the deadline was set before this process was forked, so its timer has stopped",
            TIMED_OUT => "the run passed its deadline",
            _ => "the run was cancelled",
        };
        Err(Error::new(ErrorKind::Cancelled, reason))
    }

    pub(crate) fn flag(&self) -> &AtomicU32 {
        &self.0.flag
    }
}
