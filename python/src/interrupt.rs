//! Ctrl-C during a run. Python's own handler only sets a flag, which nothing reads until the run has ended.

use std::ffi::c_int;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{mem, ptr};

use luffer::{CancelToken, Result};
use luffer_runtime::catch_panic;

/// Serves every run until it is triggered. It is never freed, since a handler on another thread may still be reading it.
static TOKEN: AtomicPtr<CancelToken> = AtomicPtr::new(ptr::null_mut());

/// Gives `body` a token that Ctrl-C triggers. Python hears of the signal too. Only the main thread may call this.
pub fn cancellable<T>(body: impl FnOnce(CancelToken) -> Result<T>) -> Result<T> {
    let token = current_token().filter(|token| token.check().is_ok()).unwrap_or_else(new_token);
    // SAFETY: all zeros are the default action, with no flags.
    let (mut ours, mut pythons): (libc::sigaction, libc::sigaction) = unsafe { mem::zeroed() };
    ours.sa_sigaction = on_interrupt as *const () as libc::sighandler_t;
    ours.sa_flags = libc::SA_ONSTACK;
    // SAFETY: the handler neither allocates nor locks.
    unsafe { libc::sigaction(libc::SIGINT, &ours, &mut pythons) };
    let outcome = catch_panic(|| body(token.clone()));
    // SAFETY: it is the action that was there before.
    unsafe { libc::sigaction(libc::SIGINT, &pythons, ptr::null_mut()) };
    outcome
}

extern "C" fn on_interrupt(_: c_int) {
    // SAFETY: Python allows this call in a signal handler, without the GIL.
    unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    if let Some(token) = current_token() {
        token.cancel();
    }
}

fn current_token() -> Option<&'static CancelToken> {
    // SAFETY: the pointer is null or leaked.
    unsafe { TOKEN.load(Acquire).as_ref() }
}

fn new_token() -> &'static CancelToken {
    let token: &'static CancelToken = Box::leak(Box::default());
    TOKEN.store(ptr::from_ref(token).cast_mut(), Release);
    token
}
