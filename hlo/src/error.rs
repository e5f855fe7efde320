//! The error type of everything that builds, reads or runs HLO.

use std::fmt::Display;

/// A value, or an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program or its inputs are wrong.
    Invalid,
    /// The program is right, and uses something that Luffer lacks.
    Unsupported,
    /// The program asks for more than a stated limit, or than the machine has.
    Limit,
    /// The caller cancelled the run, or its deadline passed.
    Cancelled,
    /// A fault in Luffer.
    Internal,
}

/// What went wrong, and where. Programs should look at the kind; the wording may change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// Whose fault it is.
    pub kind: ErrorKind,
    /// For people: the place, and then the cause.
    pub message: String,
}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// Puts the place of the error (a file, node or line) before its message.
    pub fn at(self, place: impl Display) -> Self {
        Self { kind: self.kind, message: format!("{place}: {}", self.message) }
    }
}

/// An [`ErrorKind::Limit`] error if there are more than `limit` of `what`.
pub(crate) fn check_limit(what: &str, count: usize, limit: usize) -> Result<()> {
    if count > limit {
        return Err(Error::new(ErrorKind::Limit, format_args!("more than the limit of {limit} {what}")));
    }
    Ok(())
}

pub fn out_of_memory(bytes: usize) -> Error {
    Error::new(ErrorKind::Limit, format_args!("cannot allocate {bytes} bytes"))
}

/// The error for what a build has left out.
pub fn left_out(what: &str, feature: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format_args!("{what} needs the Cargo feature `{feature}`, which this build lacks"),
    )
}

/// An empty vector with room for `count` values, if the system gives it.
pub fn reserved<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| out_of_memory(count.saturating_mul(size_of::<T>())))?;
    Ok(values)
}

/// An [`ErrorKind::Invalid`] error with a formatted message.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Invalid, format_args!($($message)*)) };
}

/// An [`ErrorKind::Unsupported`] error with a formatted message.
#[macro_export]
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Unsupported, format_args!($($message)*)) };
}

/// Returns an [`ErrorKind::Invalid`] error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::invalid!($($message)*).into());
        }
    };
}
