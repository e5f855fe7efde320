//! What a handler may call: the table of `xla/ffi/api/c_api.h`, version 0.3.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use luffer::{Shape, Tensor};
use parking_lot::{Condvar, Mutex};

use crate::pjrt::{Client, Versioned};

pub type Handler = unsafe extern "C" fn(frame: *mut c_void) -> Outcome;
pub type Outcome = Option<Box<Error>>;
type Out<T> = MaybeUninit<T>;

pub struct Error(pub CString);

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Stage {
    Instantiate,
    Prepare,
    Initialize,
    Execute,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Instantiate, Self::Prepare, Self::Initialize, Self::Execute];
}

/// The address of what a handler has stored at each stage.
#[derive(Default)]
pub struct States([AtomicUsize; Stage::ALL.len()]);

/// An `XLA_FFI_ExecutionContext`.
pub struct Context<'a> {
    pub states: &'a States,
    /// Is freed when the call ends.
    pub scratch: Mutex<Vec<Tensor>>,
}

/// The end of a handler's work that goes on after it has returned.
#[derive(Default)]
pub struct Future(Mutex<Option<Outcome>>, Condvar);

impl Future {
    pub fn wait(&self) -> Outcome {
        let mut outcome = self.0.lock();
        self.1.wait_while(&mut outcome, |outcome| outcome.is_none());
        outcome.take().flatten()
    }

    /// # Safety
    /// `future` must come from `create_future`, and is settled once.
    unsafe fn settle(future: *const Self, outcome: Outcome) -> Outcome {
        // SAFETY: this is the second of the two references that were made.
        let future = unsafe { Arc::from_raw(future) };
        *future.0.lock() = Some(outcome);
        future.1.notify_all();
        None
    }
}

#[repr(C)]
pub struct Api {
    version: Versioned<[i32; 2]>,
    /// For handlers that are built into XLA, which are never called.
    internal: usize,
    functions: [unsafe extern "C" fn(*mut c_void) -> Outcome; 18],
}

/// Defines functions from the fields of their one struct.
macro_rules! functions {
    ($(fn $name:ident($($field:ident: $type:ty),*) $body:block)*) => {$(
        unsafe extern "C" fn $name(arguments: *mut c_void) -> Outcome {
            #[repr(C)]
            struct Fields<'call> {
                $($field: $type,)*
                borrows: std::marker::PhantomData<&'call ()>,
            }
            // SAFETY: the fields are those of the header's struct for this function.
            let Fields { $($field,)* .. } = unsafe { &mut (*arguments.cast::<Versioned<Fields>>()).fields };
            $body
        }
    )*};
}

pub static API: Versioned<Api> = Versioned::new(Api {
    version: Versioned::new([0, 3]),
    internal: 0,
    functions: [
        create_error,
        error_message,
        destroy_error,
        refuse, // Handler_Register
        refuse, // Stream_Get
        refuse, // Type_Register
        refuse, // ExecutionContext_Get
        set_state,
        state,
        allocate,
        free,
        schedule,
        thread_count,
        create_future,
        set_available,
        set_error,
        run_id,
        device_ordinal,
    ],
});

fn failure(message: &str) -> Outcome {
    Some(Box::new(Error(CString::new(message).unwrap_or_default())))
}

functions! {
    fn refuse() {
        failure("Luffer gives handlers no streams, no user data and no registry")
    }

    fn create_error(message: *const c_char) {
        // SAFETY: it is a C string.
        Some(Box::new(Error(unsafe { CStr::from_ptr(*message) }.into())))
    }

    fn error_message(error: &'call Error, message: Out<*const c_char>) {
        message.write(error.0.as_ptr());
        None
    }

    fn destroy_error(error: Outcome) {
        drop(error.take());
        None
    }

    fn set_state(context: &'call Context<'call>, stage: Stage, _type: usize, state: usize) {
        context.states.0[*stage as usize].store(*state, Relaxed);
        None
    }

    fn state(context: &'call Context<'call>, stage: Stage, _type: usize, state: Out<usize>) {
        match *state.write(context.states.0[*stage as usize].load(Relaxed)) {
            0 => failure("the handler has set no state"),
            _ => None,
        }
    }

    fn allocate(context: &'call Context<'call>, bytes: usize, alignment: usize, data: Out<*mut u8>) {
        let alignment = (*alignment).max(1).next_power_of_two();
        let shape = Shape::new(luffer::ElementType::U8, &[bytes.saturating_add(alignment)]);
        let mut tensor = match Client::get().and_then(|client| client.resources().allocate(&shape)) {
            Ok(tensor) => tensor,
            Err(error) => return failure(&error.message),
        };
        let start = tensor.bytes_mut().expect("a new tensor is not shared").as_mut_ptr();
        data.write(start.wrapping_add(start.align_offset(alignment)));
        context.scratch.lock().push(tensor);
        None
    }

    fn free() {
        None
    }

    // The pool runs only launches that their caller waits for, so a task runs at once.
    fn schedule(_context: usize, task: extern "C" fn(usize), data: usize) {
        task(*data);
        None
    }

    fn thread_count(_context: usize, count: &'call mut i64) {
        **count = 1;
        None
    }

    fn create_future(future: Out<*const Future>) {
        let shared = Arc::<Future>::default();
        // One reference comes back in the call's frame, and the other when the future is settled.
        std::mem::forget(shared.clone());
        future.write(Arc::into_raw(shared));
        None
    }

    fn set_available(future: *const Future) {
        // SAFETY: the header asks that of the handler.
        unsafe { Future::settle(*future, None) }
    }

    fn set_error(future: *const Future, error: Outcome) {
        // SAFETY: as above.
        unsafe { Future::settle(*future, error.take()) }
    }

    fn run_id(_context: usize, id: Out<i64>) {
        id.write(0);
        None
    }

    fn device_ordinal(_context: usize, ordinal: Out<i32>) {
        ordinal.write(0);
        None
    }
}
