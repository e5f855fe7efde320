//! The end of work that runs elsewhere.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use luffer_hlo::{Error, ErrorKind, Result, Tensor, unsupported};
use luffer_runtime::forks;
use parking_lot::Mutex;

use crate::Callback;

/// A kernel's outputs, or why it has none.
pub type Outcome = Result<Vec<Tensor>>;

/// An [`Outcome`] that may not be there yet. It can be waited for, awaited, or given a callback.
///
/// One that was pending at a `fork` holds an error in the child.
#[derive(Clone)]
pub struct Event(Arc<Shared>);

struct Shared {
    outcome: OnceLock<Outcome>,
    listeners: Mutex<Listeners>,
    /// The process whose threads will bring the outcome, by its number of forks.
    process: usize,
}

#[derive(Default)]
struct Listeners {
    callbacks: Vec<Callback>,
    wakers: Vec<Waker>,
}

impl Event {
    /// An event, and what makes it ready.
    pub fn pending() -> (Self, Completion) {
        let event = Self::new(OnceLock::new());
        let shared = event.0.clone();
        let completion = Completion::new(move |outcome| {
            let outcome = shared.outcome.get_or_init(|| outcome);
            let Listeners { callbacks, wakers } = std::mem::take(&mut *shared.listeners.lock());
            wakers.into_iter().for_each(Waker::wake);
            callbacks.into_iter().for_each(|callback| contain_panic(|| callback(outcome)));
        });
        (event, completion)
    }

    /// An event that is ready from the start.
    pub fn ready(outcome: Outcome) -> Self {
        Self::new(outcome.into())
    }

    fn new(outcome: OnceLock<Outcome>) -> Self {
        Self(Arc::new(Shared { outcome, listeners: Mutex::default(), process: forks() }))
    }

    /// Takes no lock, since a forked child could find it held.
    fn outcome(&self) -> Option<&Outcome> {
        static LOST: OnceLock<Outcome> = OnceLock::new();
        let lost = || {
            Err(unsupported!("this process was forked before the work had ended, so only its parent has the result"))
        };
        self.0.outcome.get().or_else(|| (self.0.process != forks()).then(|| LOST.get_or_init(lost)))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.outcome().is_some()
    }

    /// Blocks until it is ready.
    pub fn wait(&self) -> Outcome {
        self.outcome().unwrap_or_else(|| self.0.outcome.wait()).clone()
    }

    /// Calls `callback` on the thread that makes the event ready, or on this one if it is ready now.
    pub fn on_ready(&self, callback: impl FnOnce(&Outcome) + Send + 'static) {
        if let Some(outcome) = self.outcome() {
            return callback(outcome);
        }
        let mut listeners = self.0.listeners.lock();
        let Some(outcome) = self.0.outcome.get() else { return listeners.callbacks.push(Box::new(callback)) };
        drop(listeners);
        callback(outcome);
    }
}

impl Future for Event {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Outcome> {
        if !self.is_ready() {
            let wakers = &mut self.0.listeners.lock().wakers;
            if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
                wakers.push(context.waker().clone());
            }
        }
        self.outcome().cloned().map_or(Poll::Pending, Poll::Ready)
    }
}

/// The duty to report an [`Outcome`]. Dropping it reports an error, so nobody waits for ever.
pub struct Completion(Option<Box<dyn FnOnce(Outcome) + Send>>);

impl Completion {
    /// A completion that reports to `receiver`.
    pub fn new(receiver: impl FnOnce(Outcome) + Send + 'static) -> Self {
        Self(Some(Box::new(receiver)))
    }

    /// Reports the outcome.
    pub fn finish(mut self, outcome: Outcome) {
        self.0.take().expect("only dropping takes the receiver otherwise")(outcome);
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some(receiver) = self.0.take() {
            let cause = if std::thread::panicking() { "panicked" } else { "dropped its completion" };
            receiver(Err(Error::new(ErrorKind::Internal, format_args!("an asynchronous kernel {cause}"))));
        }
    }
}

/// Runs code whose panic has no caller to go to. The panic hook has shown it by then.
pub(crate) fn contain_panic(body: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(body)));
}
