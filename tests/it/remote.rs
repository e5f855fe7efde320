//! The remote cache, on a shared folder and on a store that never answers.

use std::net::TcpListener;
use std::process::Output;

use serde_json::Value;

use crate::support::{Folder, assert_contains};

const BENCH: &str = "bench m.mlir --random-inputs --mode strict --duration 0 --json";

struct Fleet(Folder);

impl Fleet {
    fn new() -> Self {
        let folder = Folder::new();
        folder.write("m.mlir", include_str!("../../examples/feed_forward.mlir"));
        Self(folder)
    }

    /// `key` is repeated to 64 digits.
    fn run(&self, key: &str, arguments: &str) -> Output {
        let mut command = self.0.command(arguments);
        command.env("LUFFER_CACHE_REMOTE", format!("file://{}", self.0.path("store").display()));
        command.env("LUFFER_CACHE_KEY", key.repeat(64)).output().unwrap()
    }

    fn report(&self, key: &str, arguments: &str) -> (Value, String) {
        let Output { stdout, stderr, .. } = self.run(key, arguments);
        let warnings = String::from_utf8(stderr).unwrap();
        (serde_json::from_slice(&stdout).unwrap_or_else(|_| panic!("{warnings}")), warnings)
    }

    /// The compiles and the remote hits of a new process.
    fn counts(&self, key: &str, more: &str) -> ([u64; 2], String) {
        let (report, warnings) = self.report(key, &format!("{BENCH} {more}"));
        (["compiles", "remote_hits"].map(|name| report[name].as_u64().unwrap()), warnings)
    }

    fn objects(&self) -> Vec<std::path::PathBuf> {
        self.0.path("store").read_dir().into_iter().flatten().map(|file| file.unwrap().path()).collect()
    }
}

#[test]
fn what_one_compiled_the_others_load_if_it_is_authentic() {
    let fleet = Fleet::new();
    assert_eq!(fleet.counts("1", "--cache-remote-read-only").0, [1, 0]);
    assert!(fleet.objects().is_empty());
    assert_eq!([fleet.counts("1", "").0, fleet.counts("1", "--cache-dir own").0], [[1, 0], [0, 1]]);
    assert_eq!(fleet.counts("1", "--cache-dir own").0, [0, 0]);

    let (counts, warnings) = fleet.counts("2", "--cache-read-only");
    assert_eq!(counts, [1, 0]);
    assert_contains(&warnings, "stored with another key");
    let mut bytes = std::fs::read(&fleet.objects()[0]).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&fleet.objects()[0], bytes).unwrap();
    assert_eq!([fleet.counts("1", "").0, fleet.counts("1", "").0], [[1, 0], [0, 1]]);

    for (key, cause) in [("", "it needs a key"), ("x", "expected 64 hexadecimal digits")] {
        assert_contains(&String::from_utf8(fleet.run(key, BENCH).stderr).unwrap(), cause);
    }
}

#[test]
fn the_cache_commands_work_on_it() {
    let fleet = Fleet::new();
    assert_eq!(fleet.report("1", "cache warm m.mlir --json").0["stored"], 1);
    assert_eq!(fleet.report("1", "cache warm m.mlir --json").0["present"], 1);
    let listed = fleet.report("1", "cache ls --json").0;
    assert_eq!(listed[0]["model"], "m");
    let shown = fleet.report("1", &format!("cache show {} --json", listed[0]["id"].as_str().unwrap())).0;
    assert_contains(shown["hlo"].as_str().unwrap(), "dot(");
    assert!(fleet.run("1", "cache verify").status.success() && !fleet.run("2", "cache verify").status.success());
    assert_contains(&String::from_utf8(fleet.run("2", "cache prune").stderr).unwrap(), "probably wrong");
    assert_eq!(fleet.report("1", "cache prune --cache-limit 0 --json").0["removed"], 1);
    assert!(fleet.objects().is_empty());
}

#[test]
fn a_silent_store_fails_no_run() {
    let (fleet, silent) = (Fleet::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = fleet.0.command(&format!("{BENCH} --cache-remote s3://bucket/code"));
    command.env("AWS_ENDPOINT_URL_S3", format!("http://{}", silent.local_addr().unwrap())).env("NO_PROXY", "*");
    command.envs([("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")]);
    let output = command.env("LUFFER_CACHE_KEY", "1".repeat(64)).output().unwrap();
    assert!(output.status.success());
    assert_contains(&String::from_utf8(output.stderr).unwrap(), "is slower than compiling");
}
