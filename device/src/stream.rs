//! Launches that keep their order.

use std::collections::VecDeque;
use std::sync::Arc;

use luffer_runtime::PerProcess;
use parking_lot::Mutex;

use crate::event::contain_panic;
use crate::{Completion, Device, Event, Launch};

/// Runs kernels on a device one after another, whether or not they succeed. Different streams overlap.
pub struct Stream {
    device: Arc<dyn Device>,
    queue: PerProcess<Arc<Mutex<Queue>>>,
}

/// What has not ended, from the one that is under way. That one's start has been taken.
type Queue = VecDeque<(Option<Start>, Event)>;
type Start = Box<dyn FnOnce() + Send>;

impl Stream {
    /// An empty stream.
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self { device, queue: PerProcess::default() }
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
        let last = self.queue.lock().back().map(|(_, event)| event.clone());
        drop(last.map(|event| event.wait()));
    }

    fn then(&self, start: impl FnOnce(Completion) + Send + 'static) -> Event {
        let (event, done) = Event::pending();
        self.queue.lock().push_back((Some(Box::new(|| start(done))), event.clone()));
        advance(self.queue.clone());
        event
    }
}

/// Starts what is due. What ends at once is followed in this loop, since nested callbacks could overflow the stack.
fn advance(queue: Arc<Mutex<Queue>>) {
    while let Some((start, event)) = take_due(&queue) {
        // A panic drops the completion, which reports it.
        contain_panic(start);
        if !event.is_ready() {
            return event.on_ready(move |_| advance(queue));
        }
    }
}

fn take_due(queue: &Mutex<Queue>) -> Option<(Start, Event)> {
    let mut queue = queue.lock();
    queue.pop_front_if(|(_, event)| event.is_ready());
    let (start, event) = queue.front_mut()?;
    Some((start.take()?, event.clone()))
}
