//! The quick run: a few hundred seeds, a program for each fast path, and every program that was ever miscompiled.

#![cfg(unix)]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use luffer_codegen::{Level, Options, Stage, Target, compile, dump, test_each_target};
use luffer_hlo::text;

fn passes(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) {
    let output = Command::new(env!("CARGO_BIN_EXE_luffer-fuzz")).args(arguments).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{report}");
}

fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

/// The random programs, and the files of both folders.
fn all_pass(stages: &str) {
    let programs = ["0..200".into()].into_iter().chain(files("regressions")).chain(files("paths"));
    passes(programs.chain(["--only".into(), stages.into()]));
}

test_each_target!(compiled_code, run_time_sizes);

fn compiled_code(target: Target) {
    all_pass(&target.to_string());
}

fn run_time_sizes(target: Target) {
    passes(["0..150", "--sized", "--only", &target.to_string()]);
}

#[test]
fn optimized_hlo() {
    all_pass("passes");
    passes(["0..300", "--sized", "--only", "passes"]);
}

#[test]
fn gradients() {
    let native = Target::all().filter(|target| target.runs_here()).last().unwrap().to_string();
    passes(["0..600", "--gradients", "--only", &native]);
    passes(["0..150", "--gradients", "--sized", "--only", &native]);
}

#[test]
fn targets_that_cannot_run_here_compile() {
    let targets = Target::all().filter(|target| !target.runs_here()).map(|target| target.to_string());
    all_pass(&Vec::from_iter(targets).join(","));
}

/// Each file is meant for one of the compiler's fast paths. Its comments say what the loops look like if it gets there.
#[test]
fn fast_paths() {
    for path in files("paths") {
        let source = std::fs::read_to_string(&path).unwrap();
        let computation = text::parse(&source).unwrap();
        let options = Options::new(Target::new(Level::Avx512Vnni));
        let loops = dump(&computation, &options, Stage::Loops).unwrap();
        let stated = |key| source.lines().filter_map(move |line| line.strip_prefix(key));
        let kernels = compile(&computation, &options).unwrap().steps.len().to_string();
        assert_eq!(stated("// kernels: ").next(), Some(&*kernels), "{path:?}\n{loops}");
        stated("// shows: ").for_each(|text| assert!(loops.contains(text), "{path:?} lacks {text:?}\n{loops}"));
    }
}
