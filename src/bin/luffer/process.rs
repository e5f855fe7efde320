//! How the process ends: with a status and a message, whatever went wrong.

use std::process::ExitCode;

use luffer::{ErrorKind, Result};
use luffer_runtime::catch_panic;

/// Runs the command, and reports its error.
pub fn guard(command: impl FnOnce() -> Result<()>) -> ExitCode {
    // As with any filter, a reader that has seen enough ends the process.
    // SAFETY: the default action runs no code of ours.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL)
    };
    // Every panic becomes an error that carries its message.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let Err(error) = catch_panic(command) else { return ExitCode::SUCCESS };
    tell!("error: {error}");
    if error.kind == ErrorKind::Internal {
        tell!("This is a fault in Luffer. RUST_BACKTRACE=1 may show where, and --mode off may avoid it.");
    }
    ExitCode::FAILURE
}
