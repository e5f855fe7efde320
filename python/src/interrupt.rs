//! Ctrl-C during a run. Python's own handler only sets a flag, which nothing reads until the run has ended.

use std::ffi::c_int;
use std::io::Read;
use std::os::fd::IntoRawFd;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicUsize};
use std::sync::{LazyLock, Once};
use std::time::Duration;
use std::{mem, ptr, thread};

use luffer::{CancelToken, Result};
use luffer_runtime::catch_panic;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::SeqCst;

/// Serves every run until it is triggered. It is never freed, since a handler on another thread may still be reading
/// it.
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

/// How long a JAX run may go on after Ctrl-C. One that ends by then keeps its results, for a checkpoint perhaps.
const GRACE: Duration = Duration::from_millis(500);

/// Serves the JAX runs that were asked for since the last Ctrl-C.
static PENDING: LazyLock<Mutex<CancelToken>> = LazyLock::new(Mutex::default);
/// The end of a pipe that wakes the thread which cancels them.
static ALARM: AtomicI32 = AtomicI32::new(-1);
/// The handler that `on_interrupt_later` has taken the place of.
static CHAINED: AtomicUsize = AtomicUsize::new(0);

/// A token that is triggered a while after the next Ctrl-C. Any thread may call this.
pub fn after_grace() -> CancelToken {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| drop(watch()));
    let pending = PENDING.lock();
    // Notebooks set their handler again for each cell, so it is looked at each time.
    // SAFETY: all zeros are an action.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: it only reads the action.
    unsafe { libc::sigaction(libc::SIGINT, ptr::null(), &mut action) };
    let ours = on_interrupt_later as *const () as libc::sighandler_t;
    if ![libc::SIG_DFL, libc::SIG_IGN, ours].contains(&action.sa_sigaction) && action.sa_flags & libc::SA_SIGINFO == 0 {
        CHAINED.store(mem::replace(&mut action.sa_sigaction, ours), Release);
        // SAFETY: the handler neither allocates nor locks.
        unsafe { libc::sigaction(libc::SIGINT, &action, ptr::null_mut()) };
    }
    pending.clone()
}

fn watch() -> std::io::Result<()> {
    let (mut reader, writer) = std::io::pipe()?;
    thread::Builder::new().name("luffer-interrupt".into()).spawn(move || {
        let mut sender = [0; size_of::<u32>()];
        while reader.read_exact(&mut sender).is_ok() {
            // A forked child shares the pipe.
            if u32::from_ne_bytes(sender) == std::process::id() {
                let interrupted = mem::take(&mut *PENDING.lock());
                thread::sleep(GRACE);
                interrupted.cancel();
            }
        }
    })?;
    ALARM.store(writer.into_raw_fd(), Release);
    Ok(())
}

extern "C" fn on_interrupt_later(signal: c_int) {
    // The handler that this one calls may have been chained to it in turn.
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    if IS_BUSY.swap(true, AcqRel) {
        return;
    }
    let sender = std::process::id().to_ne_bytes();
    // SAFETY: `write` is allowed in a handler, and `CHAINED` was set to a handler of this type before this one was.
    unsafe {
        libc::write(ALARM.load(Acquire), sender.as_ptr().cast(), sender.len());
        mem::transmute::<usize, extern "C" fn(c_int)>(CHAINED.load(Acquire))(signal);
    }
    IS_BUSY.store(false, Release);
}
