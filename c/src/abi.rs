//! Errors, strings and lists, as C has them.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use luffer_hlo::{ErrorKind, Result, ensure, invalid};
use luffer_runtime::catch_panic;

pub struct Error {
    pub kind: i32,
    pub message: CString,
}

pub type Failure = Option<Box<Error>>;

/// No panic gets past this.
pub fn guard(body: impl FnOnce() -> Result<()>) -> Failure {
    let error = catch_panic(body).err()?;
    let kind = match error.kind {
        ErrorKind::Invalid => 1,
        ErrorKind::Unsupported => 2,
        ErrorKind::Limit => 3,
        ErrorKind::Cancelled => 4,
        _ => 5,
    };
    Some(Box::new(Error { kind, message: c_string(&error.message) }))
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no zero is left")
}

pub fn required<T>(what: &str, given: Option<T>) -> Result<T> {
    given.ok_or_else(|| invalid!("expected {what}, found NULL"))
}

/// # Safety
/// Unless it is null or `count` is zero, `first` points to that many items, which outlive the call.
pub unsafe fn items<'a, T>(what: &str, first: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!first.is_null(), "expected {what}, found NULL");
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// A string or null. Only C makes one, or Rust from a string that it keeps.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn of(string: Option<&CString>) -> Self {
        Self(string.map_or(std::ptr::null(), |string| string.as_ptr()))
    }

    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: it ends in a zero.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn read(&self) -> Result<Option<&str>> {
        self.bytes().map(|bytes| str::from_utf8(bytes).map_err(|error| invalid!("expected UTF-8: {error}"))).transpose()
    }

    pub fn path(&self) -> Result<&Path> {
        Ok(Path::new(OsStr::from_bytes(required("a path", self.bytes())?)))
    }
}

/// Null, or a list that ends in null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Texts(*const Text);

impl Texts {
    pub fn read(&self) -> Result<Vec<&str>> {
        // SAFETY: nothing after the list's end is read.
        let text = |position| (!self.0.is_null()).then(|| unsafe { &*self.0.add(position) });
        (0..).map_while(|position| text(position)?.read().transpose()).collect()
    }
}
