//! Errors. A caller may use one through the plugin's functions, or through the table that it starts with.

use luffer::ErrorKind;

use super::abi::{ExtensionHead, Out, Span, functions};

/// A `PJRT_Error`.
#[repr(C)]
pub struct Error {
    table: &'static Table,
    cause: luffer::Error,
}

/// A `PJRT_Error_FunctionTable`.
#[repr(C)]
struct Table {
    bytes: usize,
    instance_bytes: usize,
    extensions: Option<&'static ExtensionHead>,
    destroy: extern "C" fn(Option<Box<Error>>),
    message: extern "C" fn(&Error, start: &mut Out<*const u8>, length: &mut Out<usize>),
    code: extern "C" fn(&Error) -> u32,
    for_each_payload: extern "C" fn(&Error, visitor: usize, argument: usize),
}

static TABLE: Table = Table {
    bytes: size_of::<Table>(),
    // The part of an error that the header describes.
    instance_bytes: size_of::<&Table>(),
    extensions: None,
    destroy: Error::destroy,
    message: Error::message,
    code: Error::code,
    for_each_payload: Error::for_each_payload,
};

impl Error {
    pub fn new(cause: luffer::Error) -> Box<Self> {
        Box::new(Self { table: &TABLE, cause })
    }

    extern "C" fn destroy(_: Option<Box<Self>>) {}

    extern "C" fn message(&self, start: &mut Out<*const u8>, length: &mut Out<usize>) {
        start.write(self.cause.message.as_ptr());
        length.write(self.cause.message.len());
    }

    /// Its `PJRT_Error_Code`.
    extern "C" fn code(&self) -> u32 {
        match self.cause.kind {
            ErrorKind::Cancelled => 1,
            ErrorKind::Invalid => 3,
            ErrorKind::Limit => 8,
            ErrorKind::Unsupported => 12,
            _ => 13,
        }
    }

    /// It has none.
    extern "C" fn for_each_payload(&self, _: usize, _: usize) {}
}

functions! {
    fn destroy(error: Option<Box<Error>>) {
        error.take()
    }

    fn message(error: &'call Error, message: Out<Span<u8>>) {
        message.write(Span::text(&error.cause.message))
    }

    fn code(error: &'call Error, code: Out<u32>) {
        code.write(error.code())
    }
}
