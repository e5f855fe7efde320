//! The quick run: a few hundred seeds, and every program that was ever miscompiled.

#![cfg(unix)]

use std::ffi::OsStr;
use std::process::Command;

fn passes(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) {
    let output = Command::new(env!("CARGO_BIN_EXE_luffer-fuzz")).args(arguments).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{report}");
}

#[test]
fn random_programs() {
    passes(["0..200"]);
}

#[test]
fn regressions() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/regressions")).unwrap();
    passes(folder.map(|entry| entry.unwrap().path()));
}
