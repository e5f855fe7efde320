//! A bounded set of background threads, for whole jobs. The pieces of one kernel go to the runtime's pool instead.

use std::cell::Cell;
use std::collections::VecDeque;
// Not `parking_lot`, whose global table of sleepers would point at threads that a forked child does not have.
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use luffer_runtime::{PerProcess, thread_builder, with_default_float_flags};

use crate::event::contain_panic;

thread_local! {
    /// The address of the queue that this thread serves.
    static SERVING: Cell<usize> = const { Cell::new(0) };
}

/// Starts jobs in the order given. Threads start on demand, and end once this is dropped and the queue is empty.
pub struct Workers {
    name: &'static str,
    limit: usize,
    queue: PerProcess<Arc<Queue>>,
}

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    settled: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    idle: usize,
    holds: usize,
    closed: bool,
}

impl Workers {
    pub fn new(name: &'static str, limit: usize) -> Self {
        Self { name, limit, queue: PerProcess::default() }
    }

    pub fn submit(&self, job: impl FnOnce() + Send + 'static) {
        let (queue, unfinished) = (&*self.queue, self.hold());
        let job = move || {
            contain_panic(|| with_default_float_flags(job));
            drop(unfinished);
        };
        let mut state = lock(&queue.state);
        if state.jobs.len() >= state.idle && state.threads < self.limit {
            let served = queue.clone();
            state.threads += usize::from(thread_builder(self.name).spawn(move || served.serve()).is_ok());
        }
        if state.threads == 0 {
            drop(state);
            return job();
        }
        state.jobs.push_back(Box::new(job));
        queue.filled.notify_one();
    }

    /// How many jobs have not started yet.
    pub fn backlog(&self) -> usize {
        lock(&self.queue.state).jobs.len()
    }

    /// Keeps [`wait`](Self::wait) from returning until the result is dropped.
    pub fn hold(&self) -> impl Send + use<> {
        lock(&self.queue.state).holds += 1;
        Hold(self.queue.clone())
    }

    /// Blocks until no job is left.
    pub fn wait(&self) {
        drop(self.queue.settled.wait_while(lock(&self.queue.state), |state| state.holds > 0));
    }

    pub fn owns_this_thread(&self) -> bool {
        SERVING.get() == Arc::as_ptr(&self.queue).addr()
    }

    /// Whether any `Workers` own this thread. If such threads waited for further jobs, they could all be waiting.
    pub fn in_job() -> bool {
        SERVING.get() != 0
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        lock(&self.queue.state).closed = true;
        self.queue.filled.notify_all();
    }
}

impl Queue {
    fn serve(&self) {
        SERVING.set(std::ptr::from_ref(self).addr());
        let mut state = lock(&self.state);
        loop {
            match state.jobs.pop_front() {
                Some(job) => {
                    drop(state);
                    job();
                    state = lock(&self.state);
                }
                None if state.closed => return,
                None => {
                    state.idle += 1;
                    state = self.filled.wait(state).unwrap_or_else(PoisonError::into_inner);
                    state.idle -= 1;
                }
            }
        }
    }
}

struct Hold(Arc<Queue>);

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.holds -= 1;
        if state.holds == 0 {
            self.0.settled.notify_all();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
