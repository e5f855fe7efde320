//! Events.

use luffer::{Result, device};

use super::abi::{Out, functions};
use super::error::Error;

/// The end of a run, or `None` for what was done at once.
#[derive(Clone, Default)]
pub struct Event(pub Option<device::Event>);

impl Event {
    pub fn failed(error: luffer::Error) -> Self {
        Self(Some(device::Event::ready(Err(error))))
    }

    pub fn is_ready(&self) -> bool {
        self.0.as_ref().is_none_or(device::Event::is_ready)
    }

    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |event| event.wait().map(drop))
    }
}

functions! {
    fn destroy(event: Option<Box<Event>>) {
        event.take()
    }

    fn is_ready(event: &'call Event, is_ready: Out<bool>) {
        is_ready.write(event.is_ready())
    }

    fn wait(event: &'call Event) {
        event.wait()?
    }

    fn on_ready(event: &'call Event, callback: extern "C" fn(Option<Box<Error>>, usize), argument: usize) {
        let (callback, argument) = (*callback, *argument);
        match &event.0 {
            None => callback(None, argument),
            Some(event) => event.on_ready(move |outcome| callback(outcome.as_ref().err().cloned().map(Error::new), argument)),
        }
    }
}
