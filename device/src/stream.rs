//! Launches that keep their order.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Completion, Device, Event, Launch};

/// Runs kernels on a device one after another, whether or not they succeed. Different streams overlap.
pub struct Stream {
    device: Arc<dyn Device>,
    last: Mutex<Event>,
}

impl Stream {
    /// An empty stream.
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self { device, last: Mutex::new(Event::ready(Ok(Vec::new()))) }
    }

    /// Starts a kernel once everything before it has ended.
    pub fn launch(&self, launch: Launch) -> Event {
        let device = self.device.clone();
        self.then(move |done| drop(device.compute_async(launch, Box::new(|outcome| done.finish(outcome.clone())))))
    }

    /// Holds back what is launched from now on until `event`, which may be another stream's, is ready.
    pub fn wait_for(&self, event: Event) {
        self.then(move |done| event.on_ready(|_| done.finish(Ok(Vec::new()))));
    }

    /// Blocks until everything that was launched so far has ended.
    pub fn sync(&self) {
        let last = self.last.lock().clone();
        drop(last.wait());
    }

    fn then(&self, start: impl FnOnce(Completion) + Send + 'static) -> Event {
        let (event, done) = Event::pending();
        let previous = std::mem::replace(&mut *self.last.lock(), event.clone());
        previous.on_ready(move |_| start(done));
        event
    }
}
