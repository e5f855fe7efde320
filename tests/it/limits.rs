//! Runs that are stopped, starved or forked.

#![cfg(unix)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use luffer::device::{Event, Launch, Stream};
use luffer::{CancelToken, ErrorKind, Mode, Model, RunOptions, Tensor, Variable};

use crate::graphs::{Sketch, check_polynomial, floats, kernel, polynomial, service, session};
use crate::support::{Folder, assert_contains};

/// It ends only for an even number.
const COUNTDOWN: &str = "func.func @main(%start: tensor<i32>) -> tensor<i32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %end = stablehlo.while(%n = %start) : tensor<i32> cond {
    %more = stablehlo.compare NE, %n, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.subtract %n, %two : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  return %end : tensor<i32>
}";

fn endless() -> Folder {
    let folder = Folder::new();
    folder.write("m.mlir", COUNTDOWN).save("odd.npy", &[("", &Tensor::scalar(1))]);
    folder
}

#[test]
fn an_endless_loop_can_be_cancelled_or_given_a_deadline() {
    for mode in [Mode::Strict, Mode::Off] {
        let session = session(mode, &Model::parse("countdown", COUNTDOWN).unwrap());
        let start = |token: &CancelToken| {
            session.run_async(vec![Tensor::scalar(1)], &RunOptions::default().with_cancel(token.clone()))
        };
        let token = CancelToken::new();
        let (cancelled, late) = (start(&token), start(&CancelToken::with_timeout(Duration::from_millis(50)).unwrap()));
        assert_contains(&late.wait().unwrap_err().message, "passed its deadline");
        token.cancel();
        assert_eq!(cancelled.wait().unwrap_err().kind, ErrorKind::Cancelled);
        assert_eq!(session.run(&[Tensor::scalar(10)]).unwrap(), [Tensor::scalar(0)]);
    }
    assert_contains(&endless().fail("run m.mlir -i odd.npy --timeout 0.05"), "passed its deadline");
}

#[test]
fn ctrl_c_ends_the_command_and_leaves_no_output() {
    let folder = endless();
    let mut command = folder.command("run m.mlir -i odd.npy -o out.npz --timeout 60");
    let as_on_a_terminal = || {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        Ok(())
    };
    // SAFETY: that call is allowed between a fork and an exec.
    let mut child = unsafe { command.pre_exec(as_on_a_terminal) }.spawn().unwrap();
    std::thread::sleep(Duration::from_millis(100));
    // SAFETY: the child has not been waited for, so the id is still its own.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) };
    assert_eq!((child.wait().unwrap().signal(), folder.path("out.npz").exists()), (Some(libc::SIGINT), false));
}

/// The message of a command that must fail within 4 GiB of addresses, and must not hang.
#[cfg(target_os = "linux")]
#[track_caller]
fn refusal(folder: &Folder, arguments: &str) -> String {
    let restrict = || {
        for (resource, most) in [(libc::RLIMIT_AS, 4 << 30), (libc::RLIMIT_CPU, 60)] {
            // SAFETY: the pointer is to a whole `rlimit`.
            unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) };
        }
        Ok(())
    };
    let mut command = folder.command(arguments);
    // SAFETY: that call is allowed between a fork and an exec.
    let output = unsafe { command.pre_exec(restrict) }.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(1), "{arguments}: {message}");
    message
}

#[test]
#[cfg(target_os = "linux")]
fn asking_for_too_much_memory_is_an_error() {
    let (folder, huge) = (Folder::new(), "tensor<250000000000xf32>");
    folder.write(
        "out.mlir",
        format!("func.func @main() -> {huge} {{ %0 = stablehlo.iota dim = 0 : {huge} return %0 : {huge} }}"),
    );
    folder.write("in.mlir", format!("func.func @main(%x: {huge}) -> {huge} {{ return %x : {huge} }}"));
    let vectors = "tensor<250000x1000000xf32>";
    folder.write(
        "svd.mlir",
        format!(
            "func.func @main(%x: tensor<2x2xf32>) -> {vectors} {{
               %0 = stablehlo.custom_call @lapack_sgesdd_ffi(%x) {{mhlo.backend_config = {{mode = 78 : ui8}}}}
                 : (tensor<2x2xf32>) -> {vectors}
               return %0 : {vectors}
             }}"
        ),
    );
    // Its tensors fit, and the scratch memory of so long a prime length does not.
    folder.write(
        "fft.hlo",
        "hlo 1 @main(%x: c128[]) {
           %signal = broadcast(%x) to=[25000009]
           %spectrum = fft(%signal) kind=fft lengths=[25000009]
           return %spectrum
         }",
    );
    assert_contains(&refusal(&folder, "run fft.hlo --random-inputs --mode strict"), "cannot allocate");
    for (model, mode) in ["out", "in", "svd"].into_iter().flat_map(|model| [(model, "off"), (model, "strict")]) {
        let message = refusal(&folder, &format!("run {model}.mlir --random-inputs --mode {mode}"));
        assert_contains(&message, "cannot allocate");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn deep_cyclic_and_recursive_models_are_refused() {
    let main =
        |body: &str| format!("func.func @main(%x: tensor<i32>) -> tensor<i32> {{ {body} return %0 : tensor<i32> }}");
    let open = "%0 = \"stablehlo.case\"(%x) ({ ".repeat(100_000);
    let close = " }) : (tensor<i32>) -> tensor<i32> stablehlo.return %0 : tensor<i32>".repeat(100_000);
    let node = |name, input| format!("node {{ name: '{name}' op: 'Neg' input: '{input}' }}");
    for (name, model, cause) in [
        ("deep.mlir", main(&(open + &close)), "levels of nesting"),
        ("recursive.mlir", main("%0 = call @main(%x) : (tensor<i32>) -> tensor<i32>"), "calls itself"),
        ("cyclic.pbtxt", node("a", "b") + &node("b", "a") + &node("c", "b"), "depends on itself"),
    ] {
        assert_contains(&refusal(Folder::new().write(name, model), &format!("run {name} --random-inputs")), cause);
    }
}

/// Whether `body` holds in a forked child, without hanging.
fn holds_in_a_child(body: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child leaves without running the parent's destructors.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(60);
                libc::_exit(i32::from(!std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or(false)))
            }
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    status == 0
}

#[test]
fn a_forked_child_works_or_gets_an_error() {
    // Other tests' threads would count as work under way, so this one starts over in a process of its own.
    if std::env::var_os("FORKING_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone.env("FORKING_ALONE", "1").arg("a_forked_child_works_or_gets_an_error").output().unwrap();
        return assert_contains(&String::from_utf8_lossy(&output.stdout), " 1 passed");
    }
    let gate = Arc::new(Barrier::new(2));
    let service = service(Mode::Async, |config| {
        let gate = gate.clone();
        config.extensions.add_kernel(kernel("Pause", move |x| Ok((gate.wait(), gate.wait(), x.clone()).2)));
    });
    let session = service.session(&polynomial()).unwrap();
    let work = |length| {
        check_polynomial(&session, length);
        service.wait_for_compiles();
        check_polynomial(&session, length);
        session.run_async(vec![floats(&vec![0.0; length])], &RunOptions::default()).wait().is_ok()
    };
    assert!(work(100_000));
    assert!(holds_in_a_child(|| work(200_000) && service.stats().total.compiles == 2));
    let deadline = RunOptions::default().with_cancel(CancelToken::with_timeout(Duration::MAX).unwrap());
    let has_no_timer = || session.run_with(vec![floats(&[])], &deadline).is_err_and(|e| e.message.contains("forked"));
    assert!(holds_in_a_child(has_no_timer));

    let (stream, (pending, _completion)) = (Stream::new(service.devices()[0].clone()), Event::pending());
    stream.wait_for(pending.clone());
    assert!(holds_in_a_child(|| {
        stream.sync();
        pending.wait().is_err() && stream.launch(Launch::new(session.kernel(), vec![floats(&[])])).wait().is_ok()
    }));

    let mut g = Sketch::with_extensions(service.extensions());
    let y = g.op("y", "Pause", [g.x]);
    let paused = service.session(&g.finish([y])).unwrap().run_async(vec![floats(&[])], &RunOptions::default());
    gate.wait();
    let variable = Variable::new(floats(&[1.0]));
    let is_refused = holds_in_a_child(|| {
        let errors = [session.run(&[floats(&[])]).err(), paused.wait().err(), variable.read().err()];
        errors.into_iter().all(|error| error.is_some_and(|error| error.message.contains("forked")))
    });
    gate.wait();
    assert!(is_refused && paused.wait().is_ok());
}

#[test]
#[cfg(target_os = "linux")]
fn code_is_never_writable_and_executable() {
    let session = session(Mode::Strict, &polynomial());
    check_polynomial(&session, 3);
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(" rwx"));
}

#[test]
fn a_cancelled_run_leaves_a_long_compile_to_the_next() {
    use luffer::{CancelToken, Config, ErrorKind, Mode, Model, RunOptions, Service, Shape, Tensor};

    let (b, x) = luffer::hlo::Builder::new([Shape::new(luffer::ElementType::I32, &[2])]).unwrap();
    let y = (0..3000).try_fold(x[0], |y, _| b.xor(b.add(y, x[0])?, y)).unwrap();
    let service = Service::new(Config::new(Mode::Strict)).unwrap();
    let session = service.session(&Model::from_computation("chain", b.finish([y]).unwrap())).unwrap();
    let (token, inputs) = (CancelToken::new(), vec![Tensor::vector(vec![3, 5])]);
    let error = std::thread::scope(|scope| {
        let run = scope.spawn(|| session.run_with(inputs.clone(), &RunOptions::default().with_cancel(token.clone())));
        while service.stats().total.misses == 0 {
            std::thread::yield_now();
        }
        token.cancel();
        run.join().unwrap()
    });
    assert!(error.is_ok() || error.is_err_and(|error| error.kind == ErrorKind::Cancelled));
    let expected = [3, 5].map(|x: i32| (0..3000).fold(x, |y, _| y.wrapping_add(x) ^ y));
    assert_eq!(session.run(&inputs).unwrap(), [Tensor::vector(expected.to_vec())]);
    assert_eq!(service.stats().total.compiles, 1);
}
