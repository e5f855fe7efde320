//! The quick run: a few hundred seeds, a program for each fast path, and every program that was ever miscompiled.

#![cfg(unix)]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use luffer_codegen::{Level, Options, Stage, Target, compile, dump};
use luffer_hlo::text;

fn passes(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) {
    let output = Command::new(env!("CARGO_BIN_EXE_luffer-fuzz")).args(arguments).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{report}");
}

fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn random_programs() {
    passes(["0..200"]);
}

#[test]
fn regressions() {
    passes(files("regressions"));
}

/// Each file is meant for one of the compiler's fast paths. Its comments say what the loops look like if it gets there.
#[test]
fn fast_paths() {
    for path in files("paths") {
        let source = std::fs::read_to_string(&path).unwrap();
        let (computation, options) = (text::parse(&source).unwrap(), Options::new(Target::new(Level::Avx512Vnni)));
        let loops = dump(&computation, &options, Stage::Loops).unwrap();
        let stated = |key| source.lines().filter_map(move |line| line.strip_prefix(key));
        let kernels = compile(&computation, &options).unwrap().steps.len().to_string();
        assert_eq!(stated("// kernels: ").next(), Some(&*kernels), "{path:?}\n{loops}");
        stated("// shows: ").for_each(|text| assert!(loops.contains(text), "{path:?} lacks {text:?}\n{loops}"));
    }
    passes(files("paths"));
}
