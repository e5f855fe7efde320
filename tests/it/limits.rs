//! Runs that are stopped, starved or forked.

#![cfg(unix)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use luffer::{CancelToken, ErrorKind, Mode, Model, RunOptions, Tensor};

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

#[test]
#[cfg(target_os = "linux")]
fn asking_for_too_much_memory_is_an_error() {
    let (folder, huge) = (Folder::new(), "tensor<250000000000xf32>");
    folder.write(
        "out.mlir",
        format!("func.func @main() -> {huge} {{ %0 = stablehlo.iota dim = 0 : {huge} return %0 : {huge} }}"),
    );
    folder.write("in.mlir", format!("func.func @main(%x: {huge}) -> {huge} {{ return %x : {huge} }}"));
    for arguments in ["run out.mlir --mode off", "run out.mlir --mode strict", "run in.mlir --random-inputs"] {
        let limit = libc::rlimit { rlim_cur: 4 << 30, rlim_max: 4 << 30 };
        let restrict = move || {
            // SAFETY: the pointer is to a whole `rlimit`.
            unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) };
            Ok(())
        };
        let mut command = folder.command(arguments);
        // SAFETY: that call is allowed between a fork and an exec.
        let output = unsafe { command.pre_exec(restrict) }.output().unwrap();
        assert_contains(&String::from_utf8_lossy(&output.stderr), "cannot allocate");
        assert_eq!(output.status.code(), Some(1));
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

    let mut g = Sketch::with_extensions(service.extensions());
    let y = g.op("y", "Pause", [g.x]);
    let paused = service.session(&g.finish([y])).unwrap().run_async(vec![floats(&[])], &RunOptions::default());
    gate.wait();
    let is_refused =
        holds_in_a_child(|| session.run(&[floats(&[])]).is_err_and(|error| error.message.contains("forked")));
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
