//! State between requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use luffer::State;
use parking_lot::Mutex;

use crate::protocol::{SequenceId, Step};
use crate::refusal::{Result, refusal};
use crate::repository::Version;

pub struct Sequences {
    /// By their models' names.
    live: Mutex<HashMap<(String, SequenceId), Arc<Sequence>>>,
    limit: usize,
}

pub struct Sequence {
    /// The one that it began on.
    pub version: Arc<Version>,
    /// Its lock is fair, so requests run in the order of their arrival.
    pub state: Arc<tokio::sync::Mutex<State>>,
    last_used: Mutex<Instant>,
}

impl Sequence {
    pub fn new(version: Arc<Version>) -> Arc<Self> {
        let state = Arc::new(version.first_state.clone().into());
        Arc::new(Self { version, state, last_used: Instant::now().into() })
    }
}

impl Sequences {
    pub fn new(limit: usize) -> Self {
        Self { live: Mutex::default(), limit }
    }

    pub fn len(&self) -> usize {
        self.live.lock().len()
    }

    /// A start replaces any sequence of the same id.
    pub fn begin(&self, version: &Arc<Version>, step: Step) -> Result<Turn<'_>> {
        let mut live = self.live.lock();
        let key = (version.name.clone(), step.id.clone());
        if step.is_start {
            if live.len() >= self.limit && !live.contains_key(&key) {
                return Err(refusal!(Overloaded, "the limit of {} sequences has been reached", self.limit));
            }
            live.insert(key.clone(), Sequence::new(version.clone()));
        }
        let sequence = live.get(&key).cloned().ok_or_else(|| {
            refusal!(Invalid, "this sequence has not started, has ended or has timed out; begin with sequence_start")
        })?;
        Ok(Turn { sequences: self, sequence, step, has_run: false })
    }

    pub fn end_all(&self, model: &str) {
        self.live.lock().retain(|(name, _), _| name != model);
    }

    /// Ends those that have been idle for too long.
    pub fn sweep(&self) {
        self.live.lock().retain(|_, sequence| {
            Arc::strong_count(sequence) > 1 || sequence.last_used.lock().elapsed() < sequence.version.sequence_idle
        });
    }
}

/// One request's use of a sequence. It ends when this is dropped, as it also is at a deadline or if the client leaves.
pub struct Turn<'a> {
    sequences: &'a Sequences,
    pub sequence: Arc<Sequence>,
    step: Step,
    pub has_run: bool,
}

impl Drop for Turn<'_> {
    /// A step that has not run leaves its sequence as it was: not begun, or not ended.
    fn drop(&mut self) {
        let Self { sequences, sequence, step, has_run } = &*self;
        *sequence.last_used.lock() = Instant::now();
        let key = (sequence.version.name.clone(), step.id.clone());
        let is_over = if *has_run { step.is_end } else { step.is_start };
        let mut live = sequences.live.lock();
        if is_over && live.get(&key).is_some_and(|current| Arc::ptr_eq(current, sequence)) {
            live.remove(&key);
        }
    }
}
