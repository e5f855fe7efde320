//! Ctrl-C during JAX's runs, which go on in the background while Python does something else.

use std::ffi::c_int;
use std::io::Read;
use std::os::fd::IntoRawFd;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{LazyLock, Once};
use std::time::Duration;
use std::{mem, ptr, thread};

use luffer::CancelToken;
use parking_lot::Mutex;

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
