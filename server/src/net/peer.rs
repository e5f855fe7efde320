//! What is known of one connection: whether it is at work, and how much it has had compiled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::Extensions;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::body::Charge;
use crate::Limits;
use crate::schedule::Allowance;

/// A connection gets this much of the server's compile time, so that one which sends ever new shapes leaves the rest.
const COMPILE_PART: f64 = 0.25;
/// How long a connection may take to begin its first request.
const GREETING: Duration = Duration::from_secs(10);

pub struct Peer {
    compiling: Arc<Allowance>,
    activity: Mutex<Activity>,
    /// Tells the connection to make room for another.
    pub evicted: Notify,
}

struct Activity {
    requests: usize,
    since: Instant,
    has_spoken: bool,
}

/// A request that is under way.
pub struct Busy(Arc<Peer>);

impl Peer {
    pub fn new(limits: &Limits) -> Arc<Self> {
        Arc::new(Self {
            compiling: Arc::new(Allowance::new(limits.compile_share * COMPILE_PART)),
            activity: Mutex::new(Activity { requests: 0, since: Instant::now(), has_spoken: false }),
            evicted: Notify::new(),
        })
    }

    pub fn begin(self: &Arc<Self>) -> Busy {
        self.activity.lock().requests += 1;
        Busy(self.clone())
    }

    /// Whether it has made a request, and since when it has had none; `None` while it has one.
    pub fn idleness(&self) -> Option<(bool, Instant)> {
        let activity = self.activity.lock();
        (activity.requests == 0).then_some((activity.has_spoken, activity.since))
    }

    /// Ends once the connection has had no request for so long. Its client may have been too slow to send a header or
    /// to take an answer.
    pub async fn idle_for(&self, limit: Duration) {
        loop {
            let left = self.idleness().map_or(limit, |(has_spoken, since)| {
                (if has_spoken { limit } else { limit.min(GREETING) }).saturating_sub(since.elapsed())
            });
            if left.is_zero() {
                return;
            }
            tokio::time::sleep(left).await;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        *activity = Activity { requests: activity.requests - 1, since: Instant::now(), has_spoken: true };
    }
}

/// What a handler knows of its request's origin.
#[derive(Clone)]
pub struct Caller {
    pub(super) peer: Arc<Peer>,
    pub(super) charge: Arc<Charge>,
}

impl Caller {
    pub fn of(extensions: &Extensions) -> &Self {
        extensions.get().expect("every request is given one")
    }

    pub fn compiling(&self) -> &Arc<Allowance> {
        &self.peer.compiling
    }

    /// Marks the start of one message of a stream.
    pub fn begin(&self) -> Busy {
        self.peer.begin()
    }

    /// Says that what has arrived so far is no longer held.
    pub fn release(&self) {
        self.charge.release();
    }
}
