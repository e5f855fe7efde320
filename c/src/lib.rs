//! The functions of `luffer.h`, which says what each asks of its caller.
//!
//! Their parameters have types that say who owns what, so that only the pointers with a length need `unsafe`.

#![allow(clippy::missing_safety_doc, reason = "the header is the contract")]

mod abi;
mod arrays;
mod options;

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::time::Duration;

use luffer_core::{self as luffer, CancelToken, Result, RunOptions, files};
use luffer_hlo::ensure;

use self::abi::{Error, Failure, Text, Texts, guard, items, required};
use self::arrays::{Array, Port, Ports, Results};
use self::options::Options;

type Out<'a, T> = Option<&'a mut MaybeUninit<Box<T>>>;

pub struct Session {
    session: luffer::Session,
    ports: [Ports; 2],
}

pub struct State {
    state: luffer::State,
    ports: [Ports; 2],
}

#[repr(C)]
struct Stats {
    size: usize,
    counts: [u64; 6],
    seconds: [f64; 2],
}

fn give<T>(out: Out<T>, make: impl FnOnce() -> Result<T>) -> Failure {
    guard(|| {
        required("a place for the result", out)?.write(Box::new(make()?));
        Ok(())
    })
}

/// Ending a session joins threads, which must not unwind into C either.
fn free<T>(owned: T) {
    guard(|| {
        drop(owned);
        Ok(())
    });
}

fn run_options(timeout: f64) -> Result<RunOptions> {
    let timeout = Duration::try_from_secs_f64(timeout)
        .map_err(|_| luffer_hlo::invalid!("expected a timeout, found {timeout}"))?;
    let mut options = RunOptions::default();
    options.cancel = (!timeout.is_zero()).then(|| CancelToken::with_timeout(timeout)).transpose()?;
    Ok(options)
}

impl Session {
    fn new(session: luffer::Session) -> Self {
        Self { ports: [session.inputs(), session.outputs()].map(Ports::new), session }
    }

    fn run(&self, inputs: &[Array], timeout: f64) -> Result<Vec<luffer::Tensor>> {
        let session = &self.session;
        arrays::lending(inputs, session.model(), |inputs, _| session.run_with(inputs, &run_options(timeout)?))
    }
}

#[unsafe(no_mangle)]
extern "C" fn luffer_version() -> u32 {
    1
}

#[unsafe(no_mangle)]
extern "C" fn luffer_error_kind(error: Option<&Error>) -> i32 {
    error.map_or(0, |error| error.kind)
}

#[unsafe(no_mangle)]
extern "C" fn luffer_error_message(error: Option<&Error>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn luffer_error_free(_: Failure) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn luffer_open(path: Text, options: *const Options, session: Out<Session>) -> Failure {
    give(session, || {
        // SAFETY: the header's contract.
        let options = unsafe { Options::read(options) }?;
        options.open(|service, opening| service.open_with(path.path()?, opening)).map(Session::new)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn luffer_open_bytes(
    bytes: *const u8,
    length: usize,
    format: Text,
    options: *const Options,
    session: Out<Session>,
) -> Failure {
    give(session, || {
        // SAFETY: the header's contract.
        let (bytes, options) = unsafe { (items("the model", bytes, length)?, Options::read(options)?) };
        let format = required("a format", format.read()?)?;
        options.open(|service, opening| service.open_bytes(bytes.to_vec(), format, opening)).map(Session::new)
    })
}

#[unsafe(no_mangle)]
extern "C" fn luffer_close(session: Option<Box<Session>>) {
    free(session);
}

#[unsafe(no_mangle)]
extern "C" fn luffer_input(session: Option<&Session>, index: usize) -> Option<&Port> {
    session?.ports[0].get(index)
}

#[unsafe(no_mangle)]
extern "C" fn luffer_output(session: Option<&Session>, index: usize) -> Option<&Port> {
    session?.ports[1].get(index)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn luffer_run(
    session: Option<&Session>,
    inputs: *const Array,
    count: usize,
    timeout: f64,
    results: Out<Results>,
) -> Failure {
    give(results, || {
        // SAFETY: the header's contract.
        let inputs = unsafe { items("the inputs", inputs, count) }?;
        Results::new(required("a session", session)?.run(inputs, timeout)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn luffer_run_into(
    session: Option<&Session>,
    inputs: *const Array,
    count: usize,
    timeout: f64,
    outputs: *const Array,
    output_count: usize,
) -> Failure {
    guard(|| {
        // SAFETY: the header's contract.
        let (inputs, outputs) =
            unsafe { (items("the inputs", inputs, count)?, items("the outputs", outputs, output_count)?) };
        let session = required("a session", session)?;
        let ports = session.session.outputs();
        ensure!(ports.len() == outputs.len(), "expected {} outputs, found {}", ports.len(), outputs.len());
        arrays::copy_out(&session.run(inputs, timeout)?, ports, outputs)
    })
}

#[unsafe(no_mangle)]
extern "C" fn luffer_result(results: Option<&Results>, index: usize) -> Option<&Array> {
    results?.get(index)
}

#[unsafe(no_mangle)]
extern "C" fn luffer_results_free(_: Option<Box<Results>>) {}

#[unsafe(no_mangle)]
extern "C" fn luffer_state_new(session: Option<&Session>, ties: Texts, state: Out<State>) -> Failure {
    give(state, || {
        let names = ties.read()?;
        let (pairs, rest) = names.as_chunks();
        ensure!(rest.is_empty(), "expected an input for each tied output");
        let ties: Vec<_> = pairs.iter().map(|&[output, input]| (output, input)).collect();
        let state = required("a session", session)?.session.state(&ties)?;
        Ok(State { ports: [state.inputs(), state.outputs()].map(Ports::new), state })
    })
}

#[unsafe(no_mangle)]
extern "C" fn luffer_state_input(state: Option<&State>, index: usize) -> Option<&Port> {
    state?.ports[0].get(index)
}

#[unsafe(no_mangle)]
extern "C" fn luffer_state_output(state: Option<&State>, index: usize) -> Option<&Port> {
    state?.ports[1].get(index)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn luffer_state_run(
    state: Option<&mut State>,
    inputs: *const Array,
    count: usize,
    timeout: f64,
    results: Out<Results>,
) -> Failure {
    give(results, || {
        let state = &mut required("a state", state)?.state;
        // SAFETY: the header's contract.
        let inputs = unsafe { items("the inputs", inputs, count) }?;
        Results::new(arrays::lending(inputs, &state.session().model().clone(), |inputs, is_lent| {
            let outputs = state.run_with(inputs, &run_options(timeout)?)?;
            state.disown(is_lent).inspect_err(|_| state.reset()).map(|()| outputs)
        })?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn luffer_state_reset(state: Option<&mut State>) {
    state.into_iter().for_each(|state| state.state.reset());
}

#[unsafe(no_mangle)]
extern "C" fn luffer_state_free(state: Option<Box<State>>) {
    free(state);
}

#[unsafe(no_mangle)]
extern "C" fn luffer_save_variables(session: Option<&Session>, path: Text) -> Failure {
    guard(|| files::save_variables(required("a session", session)?.session.model(), path.path()?))
}

#[unsafe(no_mangle)]
extern "C" fn luffer_load_variables(session: Option<&Session>, path: Text) -> Failure {
    guard(|| files::load_variables(required("a session", session)?.session.model(), path.path()?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn luffer_read_stats(session: Option<&Session>, stats: *mut Stats) -> Failure {
    guard(|| {
        // SAFETY: it starts with its size.
        let size = *required("a place for the statistics", unsafe { stats.cast::<usize>().as_ref() })?;
        let found = required("a session", session)?.session.service().stats();
        let total = found.total;
        let counts =
            [total.hits, total.misses, total.uncompiled_runs, total.compiles, total.disk_hits, found.bytes as u64];
        let filled =
            Stats { size, counts, seconds: [total.compile_time, total.run_time].map(|time| time.as_secs_f64()) };
        // SAFETY: the caller's struct has `size` bytes.
        unsafe {
            stats.cast::<u8>().copy_from_nonoverlapping((&raw const filled).cast(), size.min(size_of::<Stats>()))
        };
        Ok(())
    })
}
