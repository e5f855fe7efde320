//! How the process ends: with a status and a message, whatever went wrong.
//!
//! Ctrl-C keeps its default action, which stops a compile as surely as a run. Files appear only once they are whole.

use std::process::ExitCode;

use luffer::{ErrorKind, Result};
use luffer_runtime::{catch_panic, enter};

/// Runs the command, and reports its error.
pub fn guard(command: impl FnOnce() -> Result<()>) -> ExitCode {
    #[cfg(unix)]
    set_signal_actions();
    // Every panic becomes an error that carries its message.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let Err(error) = catch_panic(|| enter(command)) else { return ExitCode::SUCCESS };
    tell!("error: {error}");
    if error.kind == ErrorKind::Internal {
        tell!("This is a fault in Luffer. RUST_BACKTRACE=1 may show where, and --mode off may avoid it.");
    }
    ExitCode::FAILURE
}

#[cfg(unix)]
fn set_signal_actions() {
    /// Tensors are allocated fallibly. For anything smaller, Rust says how much it lacked, and aborts.
    extern "C" fn on_abort(_: libc::c_int) {
        const MESSAGE: &str = "error: out of memory\n";
        if std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) {
            // SAFETY: a signal handler may call both, and the message has that length.
            unsafe {
                libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
                libc::_exit(1)
            }
        }
    }
    // SAFETY: the handler neither allocates nor locks.
    unsafe {
        libc::signal(libc::SIGABRT, on_abort as *const () as libc::sighandler_t);
        // As with any filter, a reader that has seen enough ends the process.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
}

/// A client that leaves must not end a server.
#[cfg(feature = "server")]
pub fn survive_closed_sockets() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}
