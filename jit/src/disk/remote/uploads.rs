//! Entries on their way to a store. A process waits for them as it ends, unless the store has fallen silent.

use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::{Duration, Instant};

use luffer_runtime::PerProcess;

/// Past this, entries are dropped rather than queued.
const MAX_PENDING_BYTES: usize = 256 << 20;
/// How long a store may be silent and still be waited for: one that has answered its last request, and any other.
const PATIENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(1)];

#[derive(Default)]
pub struct Uploads {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    pending_bytes: usize,
    is_healthy: bool,
    /// When the oldest request was made that no answer has followed.
    silent_since: Option<Instant>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Services that live in a static or in Python's heap are never dropped.
static ALL: LazyLock<PerProcess<Mutex<Vec<Weak<Uploads>>>>> = LazyLock::new(PerProcess::default);

impl Uploads {
    pub fn new() -> Arc<Self> {
        extern "C" fn wait_for_all() {
            lock(&ALL).iter().filter_map(Weak::upgrade).for_each(|uploads| uploads.wait());
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler uses no thread-local state, and does not unwind.
        WATCH.call_once(|| _ = unsafe { libc::atexit(wait_for_all) });
        let uploads = Arc::<Self>::default();
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&uploads));
        uploads
    }

    /// Notes a request that sends so many bytes, if there is room for them.
    pub fn begin(&self, bytes: usize) -> bool {
        let mut state = lock(&self.state);
        let has_room = state.pending_bytes == 0 || state.pending_bytes + bytes <= MAX_PENDING_BYTES;
        if has_room {
            state.pending_bytes += bytes;
            state.silent_since.get_or_insert_with(Instant::now);
        }
        has_room
    }

    pub fn end(&self, bytes: usize, is_answered: bool) {
        let mut state = lock(&self.state);
        state.pending_bytes -= bytes;
        state.is_healthy = is_answered;
        state.silent_since = (state.pending_bytes > 0).then(Instant::now);
        self.changed.notify_all();
    }

    /// Notes that a request is overdue.
    pub fn doubt(&self) {
        lock(&self.state).is_healthy = false;
    }

    pub fn wait(&self) {
        let mut state = lock(&self.state);
        while let Some(since) = state.silent_since.filter(|_| state.pending_bytes > 0)
            && let Some(left) = PATIENCE[usize::from(!state.is_healthy)].checked_sub(since.elapsed())
        {
            state = self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
