//! The call frame in which a handler finds its arrays and attributes.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use luffer::{ElementType, Result, Shape};
use luffer_hlo::ffi::{Attribute, Dictionary};
use luffer_hlo::{invalid, unsupported};

use super::api::{API, Api, Context, Future, Handler, Stage, States};
use crate::pjrt::{Span, Versioned};

#[repr(C)]
struct Frame<'a> {
    api: &'static Versioned<Api>,
    context: &'a Context<'a>,
    stage: Stage,
    arguments: Versioned<Buffers>,
    results: Versioned<Buffers>,
    attributes: Versioned<Attributes>,
}

/// The size that a frame states leaves out its last field.
#[repr(C)]
struct Whole<'a> {
    frame: Versioned<Frame<'a>>,
    future: *const Future,
}

#[repr(C)]
struct Buffers(usize, *const u32, *const Address);

/// A type, the elements, a rank and the dimensions.
#[repr(C)]
struct Buffer(u32, *mut u8, usize, *const usize);

/// A count, and each one's kind, name and value.
#[repr(C)]
struct Attributes(usize, *const u32, *const Address, *const Address);

#[repr(C)]
struct Scalar(u32, Address);

#[repr(C)]
struct Array(u32, usize, Address);

type Address = *const c_void;

const BUFFER: u32 = 1;
const ARRAY: u32 = 1;
const DICTIONARY: u32 = 2;
const SCALAR: u32 = 3;
const STRING: u32 = 4;

/// Keeps what the frame points to.
#[derive(Default)]
struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    fn list<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        let start = items.as_ptr();
        self.0.push(Box::new(items));
        start
    }

    fn one<T: 'static>(&mut self, item: T) -> Address {
        self.list(vec![item]).cast()
    }

    fn buffers(&mut self, arrays: &[(&Shape, *mut u8)]) -> Result<Versioned<Buffers>> {
        let buffer = |&(shape, data): &(&Shape, _)| {
            Ok(self.one(Versioned::new(Buffer(type_number(shape.element)?, data, shape.rank(), shape.dims.as_ptr()))))
        };
        let buffers = arrays.iter().map(buffer).collect::<Result<_>>()?;
        Ok(Versioned::new(Buffers(arrays.len(), self.list(vec![BUFFER; arrays.len()]), self.list(buffers))))
    }

    fn attributes(&mut self, dictionary: &Dictionary) -> Result<Versioned<Attributes>> {
        let (mut kinds, mut names, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (name, attribute) in dictionary {
            let (kind, value) = match attribute {
                Attribute::Text(text) => (STRING, self.one(Span::of(text))),
                Attribute::Dictionary(inner) => (DICTIONARY, self.attributes(inner).map(|inner| self.one(inner))?),
                Attribute::Numbers(tensor) => {
                    let (element, data) = (type_number(tensor.element())?, self.aligned(tensor.bytes()));
                    match *tensor.dims() {
                        [count] => (ARRAY, self.one(Array(element, count, data))),
                        _ => (SCALAR, self.one(Scalar(element, data))),
                    }
                }
            };
            kinds.push(kind);
            names.push(self.one(Span::text(name)));
            values.push(value);
        }
        Ok(Versioned::new(Attributes(dictionary.len(), self.list(kinds), self.list(names), self.list(values))))
    }

    fn aligned(&mut self, bytes: &[u8]) -> Address {
        let word = |part: &[u8]| u64::from_ne_bytes(std::array::from_fn(|at| part.get(at).copied().unwrap_or(0)));
        self.list(bytes.chunks(size_of::<u64>()).map(word).collect()).cast()
    }
}

/// # Safety
/// Each array must hold its shape's bytes, and nothing else may reach a result during the call.
pub unsafe fn invoke(
    handler: Handler,
    stage: Stage,
    states: &States,
    attributes: &Dictionary,
    arguments: &[(&Shape, *mut u8)],
    results: &[(&Shape, *mut u8)],
) -> Result<()> {
    let mut arena = Arena::default();
    let context = Context { states, scratch: Default::default() };
    let frame = Versioned::new(Frame {
        api: &API,
        context: &context,
        stage,
        arguments: arena.buffers(arguments)?,
        results: arena.buffers(results)?,
        attributes: arena.attributes(attributes)?,
    });
    let mut whole = Whole { frame, future: std::ptr::null() };
    // SAFETY: the frame has the header's layout, and all that it points to outlives the call and its future.
    let mut error = unsafe { handler((&raw mut whole).cast()) };
    if !whole.future.is_null() {
        // SAFETY: it is the first of the two references that were made.
        error = error.or(unsafe { Arc::from_raw(whole.future) }.wait());
    }
    error.map_or(Ok(()), |error| Err(invalid!("{}", error.0.to_string_lossy())))
}

/// `XLA_FFI_DataType`. Types narrower than a byte are left out, since XLA packs them.
fn type_number(element: ElementType) -> Result<u32> {
    use ElementType::*;
    let plain = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64].into_iter().zip(1..);
    let others = [(C64, 15), (Bf16, 16), (C128, 18), (F8E5M2, 19), (F8E4M3Fn, 20), (F8E4M3B11Fnuz, 23)];
    let rare = [(F8E5M2Fnuz, 24), (F8E4M3Fnuz, 25), (F8E4M3, 28), (F8E3M4, 29), (F8E8M0Fnu, 33)];
    let found = plain.chain(others).chain(rare).find(|&(other, _)| other == element);
    found.map(|(_, number)| number).ok_or_else(|| unsupported!("a handler cannot be given {element}"))
}
