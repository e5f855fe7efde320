//! The conventions of `pjrt_c_api.h`. All of the plugin's trust in its caller is placed here.
//!
//! Each function takes one struct, which later versions only lengthen. [`functions`] declares the fields that Luffer
//! needs with types that say who owns what, so that bodies are safe code.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Deref;

use luffer::{ElementType, Result};
use luffer_hlo::{ensure, unsupported};
use luffer_runtime::catch_panic;

use super::error::Error;

/// A field that the function writes, or never reads.
pub type Out<T> = MaybeUninit<T>;

pub type Function = unsafe extern "C" fn(arguments: *mut c_void) -> Option<Box<Error>>;

/// What every struct of the interface starts with.
#[repr(C)]
pub struct Versioned<T> {
    bytes: usize,
    extensions: Option<&'static ExtensionHead>,
    pub fields: T,
}

impl<T> Versioned<T> {
    pub const fn new(fields: T) -> Self {
        Self { bytes: size_of::<Self>(), extensions: None, fields }
    }

    pub const fn extended(fields: T, first: &'static ExtensionHead) -> Self {
        Self { bytes: size_of::<Self>(), extensions: Some(first), fields }
    }
}

/// A table of optional functions, in a list of such tables.
#[repr(C)]
pub struct Extension<const N: usize> {
    pub head: ExtensionHead,
    functions: [Function; N],
}

#[repr(C)]
pub struct ExtensionHead {
    bytes: usize,
    kind: u32,
    next: Option<&'static Self>,
}

impl ExtensionHead {
    /// For the last extension, which is a `T`.
    pub const fn last<T>(kind: u32) -> Self {
        Self { bytes: size_of::<T>(), kind, next: None }
    }
}

impl<const N: usize> Extension<N> {
    pub const fn new(kind: u32, next: Option<&'static ExtensionHead>, functions: &[Function; N]) -> Self {
        Self { head: ExtensionHead { bytes: size_of::<Self>(), kind, next }, functions: *functions }
    }
}

/// Defines functions from their fields, which the body sees as mutable references.
macro_rules! functions {
    ($($(#[$meta:meta])* fn $name:ident($($field:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$meta])*
        pub unsafe extern "C" fn $name(arguments: *mut std::ffi::c_void) -> Option<Box<$crate::pjrt::error::Error>> {
            #[repr(C)]
            struct Fields<'call> {
                $($field: $type,)*
                borrows: std::marker::PhantomData<&'call ()>,
            }
            fn body(Fields { $($field,)* .. }: &mut Fields) -> luffer::Result<()> {
                $body;
                Ok(())
            }
            // SAFETY: the fields are those of the header's struct for this function.
            unsafe { $crate::pjrt::abi::enter(arguments, body) }
        }
    )*};
}
pub(crate) use functions;

/// # Safety
/// `arguments` must point to a struct of the interface, whose fields start as those of `T`.
pub unsafe fn enter<T>(arguments: *mut c_void, body: fn(&mut T) -> Result<()>) -> Option<Box<Error>> {
    let call = || {
        // SAFETY: every struct starts with its size, which leaves out the padding at its end.
        let bytes = unsafe { *arguments.cast::<usize>() }.next_multiple_of(size_of::<usize>());
        ensure!(bytes >= size_of::<Versioned<T>>(), "this version of JAX is too old for Luffer");
        // SAFETY: the struct is long enough, and is ours for the call.
        body(unsafe { &mut (*arguments.cast::<Versioned<T>>()).fields })
    };
    catch_panic(call).err().map(Error::new)
}

/// A pointer and then a count. One that comes in is valid for the call; one that goes out, while its owner lives.
#[repr(C)]
pub struct Span<T> {
    start: *const T,
    count: usize,
}

// SAFETY: it stands for a shared slice.
unsafe impl<T: Sync> Sync for Span<T> {}

// SAFETY: as above.
unsafe impl<T: Sync> Send for Span<T> {}

impl<T> Span<T> {
    pub const fn of(items: &[T]) -> Self {
        Self { start: items.as_ptr(), count: items.len() }
    }
}

impl Span<u8> {
    pub const fn text(text: &str) -> Self {
        Self::of(text.as_bytes())
    }
}

impl<T> Deref for Span<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: only spans that came in are read, and only during their call.
        unsafe { slice(self.start, self.count) }
    }
}

/// # Safety
/// As for [`std::slice::from_raw_parts`], except that `start` may be anything if `count` is zero.
pub unsafe fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// Bytes that the caller frees with the function that follows them.
#[repr(C)]
pub struct Owned {
    bytes: Span<u8>,
    owner: Box<Box<[u8]>>,
    free: extern "C" fn(Box<Box<[u8]>>),
}

impl From<Vec<u8>> for Owned {
    fn from(bytes: Vec<u8>) -> Self {
        extern "C" fn free(_: Box<Box<[u8]>>) {}
        let owner = Box::new(bytes.into_boxed_slice());
        Self { bytes: Span::of(&owner), owner, free }
    }
}

/// The fields of a `PJRT_NamedValue`.
#[repr(C)]
pub struct NamedValue {
    pub name: Span<u8>,
    pub kind: u32,
    pub value: Scalar,
    pub count: usize,
}

#[repr(C)]
pub union Scalar {
    pub integer: i64,
    pub integers: &'static i64,
    pub float: f32,
}

impl NamedValue {
    const INTEGER: u32 = 1;
    const INTEGERS: u32 = 2;
    const FLOAT: u32 = 3;

    pub fn float(name: &'static str, float: f64) -> Versioned<Self> {
        Versioned::new(Self {
            name: Span::text(name),
            kind: Self::FLOAT,
            value: Scalar { float: float as f32 },
            count: 1,
        })
    }

    pub const fn list(name: &'static str, items: &'static [i64]) -> Versioned<Self> {
        let value = Scalar { integers: &items[0] };
        Versioned::new(Self { name: Span::text(name), kind: Self::INTEGERS, value, count: items.len() })
    }

    pub fn integer(&self) -> Option<i64> {
        // SAFETY: the kind says which field is set.
        if self.kind == Self::INTEGER { Some(unsafe { self.value.integer }) } else { None }
    }
}

pub const TOKEN_TYPE: u32 = 23;

/// `PJRT_Buffer_Type`, by number.
const TYPES: [Option<ElementType>; 30] = {
    use ElementType::*;
    macro_rules! list {
        ($([$($element:ident)*])*) => { [$(None, $(Some($element),)*)*] };
    }
    list! {
        [Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 F32 F64 Bf16 C64 C128 F8E5M2 F8E4M3Fn F8E4M3B11Fnuz F8E5M2Fnuz F8E4M3Fnuz I4 U4]
        [I2 U2 F8E4M3 F8E3M4 F8E8M0Fnu F4E2M1Fn]
    }
};

pub fn element_type(number: u32) -> Result<ElementType> {
    let element = TYPES.get(number as usize).copied().flatten();
    element.ok_or_else(|| unsupported!("arrays of PJRT's type number {number} are not supported"))
}

pub fn type_number(element: ElementType) -> Result<u32> {
    let number = TYPES.iter().position(|&other| other == Some(element));
    number.map(|number| number as u32).ok_or_else(|| unsupported!("{element} arrays cannot be passed to or from JAX"))
}
