//! Why a call has no answer, in terms that both encodings have.

use axum::http::StatusCode;
use luffer::ErrorKind;
use tonic::Code;

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub(crate) kind: Kind,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Invalid,
    Unsupported,
    Unauthenticated,
    Forbidden,
    NotFound,
    /// The same request would be refused again.
    TooLarge,
    /// It may succeed later.
    Overloaded,
    Unavailable,
    TimedOut,
    Internal,
}

/// A [`Refusal`] of some kind, with a formatted message.
macro_rules! refusal {
    ($kind:ident, $($message:tt)*) => { $crate::Refusal::new($crate::refusal::Kind::$kind, format!($($message)*)) };
}
pub(crate) use refusal;

impl Refusal {
    /// Messages quote what clients sent, and gRPC carries them in a header.
    const MAX_BYTES: usize = 1024;

    pub(crate) fn new(kind: Kind, mut message: String) -> Self {
        if message.len() > Self::MAX_BYTES {
            message.truncate(message.floor_char_boundary(Self::MAX_BYTES));
            message.push('…');
        }
        Self { kind, message }
    }

    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }

    pub(crate) fn codes(&self) -> (StatusCode, Code) {
        match self.kind {
            Kind::Invalid => (StatusCode::BAD_REQUEST, Code::InvalidArgument),
            Kind::Unsupported => (StatusCode::BAD_REQUEST, Code::Unimplemented),
            Kind::Unauthenticated => (StatusCode::UNAUTHORIZED, Code::Unauthenticated),
            Kind::Forbidden => (StatusCode::FORBIDDEN, Code::PermissionDenied),
            Kind::NotFound => (StatusCode::NOT_FOUND, Code::NotFound),
            Kind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
            Kind::Overloaded => (StatusCode::TOO_MANY_REQUESTS, Code::ResourceExhausted),
            Kind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
            Kind::TimedOut => (StatusCode::GATEWAY_TIMEOUT, Code::DeadlineExceeded),
            Kind::Internal => (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal),
        }
    }
}

impl From<luffer::Error> for Refusal {
    fn from(error: luffer::Error) -> Self {
        let kind = match error.kind {
            ErrorKind::Invalid => Kind::Invalid,
            ErrorKind::Unsupported => Kind::Unsupported,
            ErrorKind::Limit => Kind::TooLarge,
            ErrorKind::Cancelled => Kind::TimedOut,
            _ => Kind::Internal,
        };
        Self::new(kind, error.message)
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        refusal!(Internal, "{error}")
    }
}

impl From<Refusal> for tonic::Status {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.codes().1, refusal.message)
    }
}
