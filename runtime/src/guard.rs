//! The one way into Luffer, for a thread that may have any stack and any floating-point flags.

use luffer_hlo::Result;

use crate::{stack, with_default_float_flags};

/// Runs `body` with IEEE 754's default flags and with enough stack, and leaves the thread's flags as they were.
///
/// Whatever reads, lowers, compiles or runs a model starts here. Calls may nest, and cost a few nanoseconds.
#[inline]
pub fn enter<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    stack::with_room(|| with_default_float_flags(body))?
}
