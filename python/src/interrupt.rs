//! Ctrl-C during a run. Python's own handler only sets a flag, which nothing reads until the run has ended.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{mem, ptr};

use luffer::{CancelToken, Result};
use luffer_runtime::catch_panic;

/// What Ctrl-C triggers: a run's deadline, or else a token that serves every run until then. That one is never freed,
/// since a handler on another thread may still be reading it.
static TOKEN: AtomicPtr<CancelToken> = AtomicPtr::new(ptr::null_mut());
/// How many signal handlers are using it.
static HANDLERS: AtomicUsize = AtomicUsize::new(0);

/// Gives `body` a token that Ctrl-C triggers. Python hears of the signal too. Only the main thread may call this.
///
/// With a `deadline`, the token is that.
pub fn cancellable<T>(deadline: Option<CancelToken>, body: impl FnOnce(CancelToken) -> Result<T>) -> Result<T> {
    let usual = current_token().filter(|token| token.check().is_ok()).unwrap_or_else(new_token);
    let token = deadline.as_ref().unwrap_or(usual);
    TOKEN.store(ptr::from_ref(token).cast_mut(), SeqCst);
    // SAFETY: all zeros are the default action, with no flags.
    let (mut ours, mut pythons): (libc::sigaction, libc::sigaction) = unsafe { mem::zeroed() };
    ours.sa_sigaction = on_interrupt as *const () as libc::sighandler_t;
    ours.sa_flags = libc::SA_ONSTACK;
    // SAFETY: the handler neither allocates nor locks.
    unsafe { libc::sigaction(libc::SIGINT, &ours, &mut pythons) };
    let outcome = catch_panic(|| body(token.clone()));
    // SAFETY: it is the action that was there before.
    unsafe { libc::sigaction(libc::SIGINT, &pythons, ptr::null_mut()) };
    TOKEN.store(ptr::from_ref(usual).cast_mut(), SeqCst);
    // A handler on another thread may still be reading the deadline.
    while HANDLERS.load(SeqCst) > 0 {
        std::hint::spin_loop();
    }
    outcome
}

extern "C" fn on_interrupt(_: c_int) {
    // SAFETY: Python allows this call in a signal handler, without the GIL.
    unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    HANDLERS.fetch_add(1, SeqCst);
    if let Some(token) = current_token() {
        token.cancel();
    }
    HANDLERS.fetch_sub(1, SeqCst);
}

fn current_token() -> Option<&'static CancelToken> {
    // SAFETY: the pointer is null, leaked, or a deadline that outlives every handler which can see it.
    unsafe { TOKEN.load(SeqCst).as_ref() }
}

fn new_token() -> &'static CancelToken {
    let token: &'static CancelToken = Box::leak(Box::default());
    TOKEN.store(ptr::from_ref(token).cast_mut(), Release);
    token
}
