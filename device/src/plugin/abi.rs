//! The header's declarations, which it documents.

use std::ffi::{CStr, c_char, c_void};

use luffer_hlo::{ElementType, Result, ensure, invalid};

use super::Context;

pub const VERSION: u32 = 1;

pub type Init = unsafe extern "C" fn(&'static Api, *mut Context);
pub type Getter<T> = unsafe extern "C" fn(&mut Context, Text, Option<&mut usize>) -> *const T;

#[repr(C)]
pub struct Api {
    pub size: usize,
    pub register_op: unsafe extern "C" fn(&mut Context, *const Op),
    pub register_kernel: unsafe extern "C" fn(&mut Context, *const Kernel),
    pub fail: unsafe extern "C" fn(&mut Context, Text),
    pub ints: Getter<i64>,
    pub floats: Getter<f32>,
    pub string: Getter<u8>,
    pub input: extern "C" fn(&Context, usize) -> *const Tensor,
    pub add_output: unsafe extern "C" fn(&mut Context, Text, usize, *const usize) -> *mut u8,
    pub finish: unsafe extern "C" fn(*mut Context),
    pub register_gradient: unsafe extern "C" fn(&mut Context, Text, Text, Text),
}

#[repr(C)]
pub struct Tensor {
    pub element: *const c_char,
    pub rank: usize,
    pub dims: *const usize,
    pub data: *const u8,
}

#[repr(C)]
pub struct Op {
    pub size: usize,
    pub domain: Text,
    pub name: Text,
    pub attributes: Texts,
    pub shapes: Option<unsafe extern "C" fn(*mut Context)>,
}

#[repr(C)]
pub struct Kernel {
    pub size: usize,
    pub domain: Text,
    pub op: Text,
    pub device: Text,
    pub label: Text,
    pub types: Texts,
    pub priority: i32,
    pub asynchronous: i32,
    pub create: Option<unsafe extern "C" fn(*mut Context) -> *mut c_void>,
    pub compute: Option<unsafe extern "C" fn(*mut c_void, *mut Context)>,
    pub destroy: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// The struct `name`, from a plugin that may have been built against a later header, in which it is longer.
///
/// # Safety
/// `pointer` is null, or points to a size and is valid for that many bytes.
pub unsafe fn sized<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    ensure!(!pointer.is_null(), "expected a `{name}`, found NULL");
    // SAFETY: the caller's promise.
    let (size, known) = (unsafe { *pointer.cast::<usize>() }, size_of::<T>());
    ensure!(size >= known, "expected a `{name}` whose `size` is at least {known}, found {size}");
    // SAFETY: both lie within that size.
    let (fields, later) = unsafe { (&*pointer, std::slice::from_raw_parts(pointer.add(1).cast::<u8>(), size - known)) };
    ensure!(later.iter().all(|&byte| byte == 0), "a `{name}` sets fields that only a later release of Luffer knows");
    Ok(fields)
}

/// Null, or a string that ends in 0. Only a plugin makes one, and it is read only during the call that passed it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn read(self) -> Option<String> {
        // SAFETY: the type's invariant.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned())
    }
}

/// Null, or a list of [`Text`] that ends in null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Texts(*const Text);

impl Texts {
    pub fn read(self) -> Vec<String> {
        // SAFETY: the type's invariant; reading stops at the null.
        (0..).map_while(|index| unsafe { self.0.as_ref().and_then(|_| (*self.0.add(index)).read()) }).collect()
    }
}

pub fn element_type(name: &str) -> Result<ElementType> {
    ElementType::from_name(name.trim()).ok_or_else(|| invalid!("expected an element type such as f32, found '{name}'"))
}
