use std::sync::{Arc, OnceLock};
use std::time::Duration;

use luffer_hlo::size::{Boundary, Extent};
use luffer_hlo::{CustomCall, ElementType, Error, ErrorKind, Op, Storage};
use parking_lot::Mutex;

use super::*;
use crate::abi::{Host, LibraryCall};
use crate::{CancelToken, CustomCalls, Runtime, catch_panic};

/// Adds two i32 through the workspace, then hands the sum to library call 0.
unsafe extern "C" fn entry(inputs: *const *const u8, outputs: *const *mut u8, sum: *mut u8, host: *const Host) -> i32 {
    // SAFETY: `program` describes these buffers.
    unsafe {
        *sum.cast::<i32>() = *(*inputs).cast::<i32>() + *(*inputs.add(1)).cast::<i32>();
        ((*host).library_call)((*host).context, 0, [sum, *outputs].as_ptr())
    }
}

fn program(target: &str) -> Program {
    let scalar = || vec![Shape::scalar(ElementType::I32)];
    let call = CustomCall { target: target.into(), config: Vec::new(), results: scalar(), has_effects: false };
    let interface = Interface {
        parameters: scalar(),
        inputs: vec![Input::Parameter(0), Input::Bound(Tensor::scalar(10))],
        results: scalar(),
        boundary: None,
        donations: vec![(0, 0)],
        workspace_bytes: 4,
        library_calls: vec![LibraryCall { op: Op::CustomCall(call.into()), operands: scalar(), results: scalar() }],
    };
    // SAFETY: `entry` keeps to this interface.
    unsafe { Program::new(entry, (), interface) }
}

fn run(target: &str, arguments: &mut [Tensor], cancel: Option<&CancelToken>) -> Result<Vec<Tensor>> {
    let mut calls = CustomCalls::default();
    calls.register("copy", Arc::new(|_, operands| Ok(operands.to_vec())));
    calls.register("wrong", Arc::new(|_, _| Ok(vec![Tensor::scalar(1_i64)])));
    calls.register("panic", Arc::new(|_, _| panic!("broken")));
    program(target).run(Context { runtime: &Runtime::new(1), custom_calls: &calls, cancel }, &[], arguments, None)
}

#[test]
fn only_an_unshared_argument_is_donated() {
    let kept = Tensor::scalar(1);
    assert_eq!(run("copy", &mut [kept.clone()], None).unwrap(), [Tensor::scalar(11)]);
    assert_eq!(kept, Tensor::scalar(1));
    let mut given = [kept];
    let results = run("copy", &mut given, None).unwrap();
    assert_eq!((&results[0], results[0].bytes().as_ptr()), (&Tensor::scalar(11), given[0].bytes().as_ptr()));
}

#[test]
fn storage_that_changes_its_length_is_never_overrun() {
    /// Gives all its bytes to the first few readers, and none to anyone else.
    struct Fickle(Vec<i32>, Mutex<std::ops::Range<usize>>);
    impl Storage for Fickle {
        fn bytes(&self) -> &[u8] {
            self.1.lock().next().map_or(&[], |_| self.0.bytes())
        }

        fn bytes_mut(&mut self) -> Option<&mut [u8]> {
            Some(&mut [])
        }
    }
    let fickle = |readers| Tensor::new(Shape::scalar(ElementType::I32), Fickle(vec![1], Mutex::new(0..readers)));
    assert_eq!(run("copy", &mut [fickle(9).unwrap()], None).unwrap(), [Tensor::scalar(11)]);
    assert!(catch_panic(|| run("copy", &mut [fickle(1)?], None)).unwrap_err().message.ends_with("its length"));
}

#[test]
fn storage_that_moves_its_bytes_is_left_alone_while_they_are_written() {
    /// Reading it moves the bytes that it last lent for writing.
    struct Restless {
        written: Mutex<Vec<i32>>,
        read: OnceLock<Vec<i32>>,
    }
    impl Storage for Restless {
        fn bytes(&self) -> &[u8] {
            self.read.get_or_init(|| std::mem::take(&mut *self.written.lock()).to_vec()).bytes()
        }

        fn bytes_mut(&mut self) -> Option<&mut [u8]> {
            self.written.get_mut().extend(self.read.take().into_iter().flatten());
            self.written.get_mut().bytes_mut()
        }
    }
    let restless = Restless { written: Mutex::new(vec![1]), read: OnceLock::new() };
    let mut given = [Tensor::new(Shape::scalar(ElementType::I32), restless).unwrap()];
    assert_eq!(run("copy", &mut given, None).unwrap(), [Tensor::scalar(11)]);
    assert_eq!(given, [Tensor::scalar(11)]);
}

#[test]
fn sizes_are_checked_and_decide_the_results() {
    /// Copies as many bytes as its one symbol says.
    unsafe extern "C" fn copy(inputs: *const *const u8, outputs: *const *mut u8, _: *mut u8, _: *const Host) -> i32 {
        // SAFETY: the interface below describes these buffers.
        unsafe { (*outputs).copy_from(*inputs, *(*inputs.add(1)).cast::<usize>()) };
        0
    }
    let symbol = luffer_hlo::size::Symbol { index: 0, least: 1, most: 4 };
    let extents = || vec![Extent::dense([symbol])];
    let interface = Interface {
        parameters: vec![Shape::new(ElementType::U8, &[4])],
        inputs: vec![Input::Parameter(0), Input::Sizes],
        results: vec![Shape::new(ElementType::U8, &[4])],
        boundary: Some(Boundary { symbols: vec![symbol], parameters: extents(), results: extents() }),
        ..Interface::default()
    };
    // SAFETY: `copy` keeps to this interface.
    let (program, runtime) = (unsafe { Program::new(copy, (), interface) }, Runtime::new(1));
    let bytes = Tensor::vector(vec![7_u8, 8]);
    let run = |size| program.run(runtime.context(), &[size], &mut [bytes.clone()], None);
    assert_eq!(run(2).unwrap(), std::slice::from_ref(&bytes));
    assert_eq!(run(3).unwrap_err().message, "argument 0: expected u8[3], found u8[2]");
    assert_eq!(run(5).unwrap_err().message, "the sizes [5] are outside the program's ranges");
}

#[test]
fn errors_name_their_cause() {
    let error = |target, argument| run(target, &mut [argument], None).unwrap_err().message;
    assert_eq!(error("copy", Tensor::scalar(1_u8)), "argument 0: expected i32[], found u8[]");
    assert_eq!(error("absent", Tensor::scalar(1)), "no custom call target `absent` is registered");
    assert_eq!(error("wrong", Tensor::scalar(1)), "custom call `wrong`: expected a result of i32[], found i64[]");
    assert_eq!(error("panic", Tensor::scalar(1)), "custom call `panic`: panicked: broken");
}

#[test]
fn a_triggered_token_stops_a_run() {
    let (cancelled, late) = (CancelToken::new(), CancelToken::with_timeout(Duration::ZERO).unwrap());
    cancelled.clone().cancel();
    while late.check().is_ok() {
        std::thread::yield_now();
    }
    for (token, message) in [(cancelled, "the run was cancelled"), (late, "the run passed its deadline")] {
        let error = run("copy", &mut [Tensor::scalar(1)], Some(&token)).unwrap_err();
        assert_eq!(error, Error::new(ErrorKind::Cancelled, message));
    }
}
