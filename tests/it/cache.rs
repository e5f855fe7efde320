//! The disk cache and `luffer cache`, through real processes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use luffer::{Config, Mode, Service, Tensor};
use serde_json::{Value, json};

use crate::support::{Folder, assert_contains};

const SQUARE: &str = "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}";

const LENGTHS: usize = 12;

fn powers(length: usize, power: i32) -> Tensor {
    Tensor::vector((0..length).map(|at| (at as f32).powi(power)).collect())
}

/// Has the model, and for each length an input and its result.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("m.mlir", SQUARE);
    for length in 1..=LENGTHS {
        folder.save(&format!("in{length}.npz"), &[("arr_0", &powers(length, 1))]);
        folder.save(&format!("out{length}.npz"), &[("arr_0", &powers(length, 2))]);
    }
    folder
}

fn checked_run(length: usize, options: &str) -> String {
    format!("run m.mlir --input in{length}.npz --expect out{length}.npz --mode strict --cache-dir c {options}")
}

/// Runs the model, checks its result, and gives the warnings.
#[track_caller]
fn run(folder: &Folder, length: usize, options: &str) -> String {
    String::from_utf8(folder.expect(0, &checked_run(length, options)).stderr).unwrap()
}

/// The same, after shell commands that limit the process.
fn run_limited(folder: &Folder, limits: &str) -> Output {
    let (luffer, mut shell) = (folder.command(&checked_run(3, "")), Command::new("sh"));
    shell.args(["-c", &format!("ulimit -c 0; {limits}; exec \"$@\""), "sh"]).arg(luffer.get_program());
    shell.args(luffer.get_args()).current_dir(folder.path("")).env_clear().output().unwrap()
}

#[track_caller]
fn ask(folder: &Folder, command: &str) -> Value {
    serde_json::from_str(&folder.succeed(&format!("cache {command} --json --cache-dir c"))).unwrap()
}

/// One field of each entry, from the most recently used.
fn column(folder: &Folder, field: &str) -> Vec<Value> {
    ask(folder, "ls").as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

fn ids(folder: &Folder) -> Vec<String> {
    column(folder, "id").iter().map(|id| id.as_str().unwrap().into()).collect()
}

fn latest(folder: &Folder) -> PathBuf {
    folder.path(&format!("c/{}.luffer", ids(folder)[0]))
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[track_caller]
fn assert_one_warning(warnings: &str, part: &str) {
    assert!(warnings.starts_with("warning: ") && warnings.lines().count() == 1, "{warnings}");
    assert_contains(warnings, part);
}

#[test]
fn another_process_loads_what_one_compiled() {
    let folder = folder();
    assert_eq!(run(&folder, 3, ""), "");
    assert_eq!(folder.path("c").metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let mut config = Config::new(Mode::Strict);
    config.cache_dir = Some(folder.path("c"));
    let service = Service::new(config).unwrap();
    let session = service.session(&service.open(folder.path("m.mlir")).unwrap()).unwrap();
    assert_eq!(session.run(&[powers(3, 1)]).unwrap(), [powers(3, 2)]);
    let counts = service.stats().total;
    assert_eq!((counts.compiles, counts.disk_hits), (0, 1));

    run(&folder, 3, "");
    run(&folder, 3, "--no-cache");
    run(&folder, 3, "--cache-read-only");
    run(&folder, 4, "--cache-read-only");
    assert_eq!(column(&folder, "hits"), [2]);
    assert_eq!(column(&folder, "signature"), ["arr_0: f32[3]"]);
}

#[test]
fn only_run_has_a_cache_by_default() {
    let folder = folder();
    // Enough work to take more than the least compile time that is worth storing.
    let steps: String = (0..400).map(|at| format!("%{} = sin(%{at}) ", at + 1)).collect();
    folder.write("m.hlo", format!("hlo 1 @main(%0: f32[3]) {{ {steps} return %400 }}"));
    folder.succeed("bench m.hlo --random-inputs --mode strict --duration 0");
    folder.succeed("run m.hlo --random-inputs --mode strict --no-cache");
    assert!(!folder.path(".cache").exists());
    folder.succeed("run m.hlo --random-inputs --mode strict");
    assert_contains(&folder.succeed("cache ls"), "1 entry");
    assert!(folder.path(".cache/luffer").is_dir());
}

#[test]
fn racing_processes_keep_to_the_limit() {
    let folder = folder();
    run(&folder, 1, "");
    let limit = 4 * latest(&folder).metadata().unwrap().len();
    std::thread::scope(|scope| {
        for racer in 0..8 {
            let (folder, options) = (&folder, format!("--cache-limit {limit}"));
            let race =
                move || (0..6).for_each(|lap| assert_eq!(run(folder, 1 + (racer + lap) % LENGTHS, &options), ""));
            scope.spawn(race);
        }
    });
    let stats = ask(&folder, "stats");
    assert!((1..=limit).contains(&stats["bytes"].as_u64().unwrap()), "{stats}");
    assert_eq!(ask(&folder, "verify")["damaged"], json!([]));
}

#[test]
fn the_least_recently_used_entry_makes_room() {
    let folder = folder();
    let age = |hours: u64| {
        let time = std::time::SystemTime::now() - std::time::Duration::from_secs(3600 * hours);
        fs::File::open(latest(&folder)).unwrap().set_modified(time).unwrap();
    };
    for (length, hours) in [(5, 9), (6, 8), (7, 7)] {
        run(&folder, length, "");
        age(hours);
    }
    run(&folder, 5, "");
    age(6);
    run(&folder, 9, &format!("--cache-limit {}", ask(&folder, "stats")["bytes"].as_u64().unwrap() * 7 / 6));
    assert_eq!(column(&folder, "signature"), ["arr_0: f32[9]", "arr_0: f32[5]", "arr_0: f32[7]"]);
    assert_eq!(ask(&folder, "prune --unused-for 6.5h")["removed"], 1);
    assert_one_warning(&run(&folder, 2, "--cache-limit 100"), "larger than its limit of 100");
}

#[test]
fn a_kill_while_writing_leaves_no_entry() {
    let folder = folder();
    // The kernel kills a process that writes past this limit, which is within the entry.
    assert!(run_limited(&folder, "ulimit -f 1").status.signal().is_some());
    assert!(folder.path("c/luffer.draft").metadata().unwrap().len() > 0 && ids(&folder).is_empty());
    assert_eq!(run(&folder, 3, ""), "");
    assert!(!folder.path("c/luffer.draft").exists() && ids(&folder).len() == 1);
}

#[test]
fn a_full_or_unwritable_folder_fails_no_run() {
    let folder = folder();
    // With the signal ignored, a write past the limit fails as it does on a full disk.
    for blocks in [0, 1] {
        let output = run_limited(&folder, &format!("trap '' XFSZ; ulimit -f {blocks}"));
        assert!(output.status.success() && !folder.path("c/luffer.draft").exists() && ids(&folder).is_empty());
        assert_one_warning(str::from_utf8(&output.stderr).unwrap(), "cannot be written");
    }
    fs::remove_dir_all(folder.path("c")).unwrap();
    folder.write("c", "a file");
    assert_one_warning(&run(&folder, 3, ""), "the cache folder");
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let folder = folder();
    run(&folder, 3, "");
    let path = latest(&folder);
    let whole = fs::read(&path).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 0x40], &whole[at + 1..]].concat();
    let truncations = [0, 20, 300, whole.len() - 1].map(|length| whole[..length].to_vec());
    for damaged in truncations.into_iter().chain([0, 13, 20, 40, 150, whole.len() / 2, whole.len() - 1].map(flipped)) {
        fs::write(&path, damaged).unwrap();
        assert_eq!(ids(&folder).len(), 1);
        assert_contains(&folder.fail("cache verify --cache-dir c"), "damaged entries");
        assert_one_warning(&run(&folder, 3, ""), "is damaged");
        assert_eq!(run(&folder, 3, ""), "");
    }
    fs::File::options().write(true).open(&path).unwrap().set_len(1 << 32).unwrap();
    assert_one_warning(&run(&folder, 3, ""), "larger than any entry");
    fs::write(&path, "nonsense").unwrap();
    assert_eq!(ask(&folder, "prune")["removed"], 1);
}

/// A folder that an early build wrote. Every release must go on listing, showing and checking it.
fn copy_sample(folder: &Folder) -> PathBuf {
    fs::create_dir(folder.path("c")).unwrap();
    set_mode(&folder.path("c"), 0o700);
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/cache-format-1")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), folder.path("c").join(file.file_name())).unwrap();
    }
    latest(folder)
}

#[test]
fn the_stored_sample_still_opens() {
    let folder = folder();
    copy_sample(&folder);
    assert_eq!(column(&folder, "signature"), ["arr_0: f32[3]"]);
    assert_eq!(ask(&folder, "verify"), json!({ "entries": 1, "damaged": [] }));
    let shown = folder.succeed(&format!("cache show {} --cache-dir c", &ids(&folder)[0][..4]));
    for part in ["x86_64-unknown-linux-gnu", "avx2", "mul(%0, %0) -> f32[3]", "Buffer plan", "vmulps"] {
        assert_contains(&shown, part);
    }
    run(&folder, 3, "");
    let ids = ids(&folder);
    assert_contains(&folder.succeed(&format!("cache diff {} {} --cache-dir c", ids[0], ids[1])), "different builds");
    assert_eq!(ask(&folder, "prune --other-builds")["removed"], 1);
}

#[test]
fn an_entry_for_another_build_or_cpu_is_never_run() {
    let folder = folder();
    let mut foreign = vec![fs::read(copy_sample(&folder)).unwrap()];
    ask(&folder, "clear");
    run(&folder, 3, "--cpu baseline");
    let (own, own_id) = (latest(&folder), ids(&folder).remove(0));
    // The next format, whose checksum holds.
    foreign.push([b"luffer-cache 2", &fs::read(&own).unwrap()[14..]].concat());
    assert_eq!(run(&folder, 3, ""), "");
    let native = ids(&folder).into_iter().find(|id| *id != own_id);
    foreign.extend(native.map(|id| fs::read(folder.path(&format!("c/{id}.luffer"))).unwrap()));
    for entry in foreign {
        fs::write(&own, entry).unwrap();
        assert!(column(&folder, "error").iter().all(Value::is_null));
        assert_one_warning(&run(&folder, 3, "--cpu baseline"), "is foreign");
    }
}

#[test]
fn what_others_may_write_is_used_only_on_request() {
    let folder = folder();
    run(&folder, 3, "");
    set_mode(&folder.path("c"), 0o777);
    assert_one_warning(&run(&folder, 3, ""), "other users may write");
    assert_eq!(column(&folder, "hits"), [0]);
    assert_eq!(run(&folder, 3, "--cache-shared"), "");
    assert_eq!(column(&folder, "hits"), [1]);
    set_mode(&folder.path("c"), 0o755);
    set_mode(&latest(&folder), 0o666);
    assert_one_warning(&run(&folder, 3, ""), "other users may write");
}

#[test]
fn warming_and_looking() {
    let folder = folder();
    assert_eq!(ask(&folder, "ls"), json!([]));
    assert_eq!(
        ask(&folder, "warm m.mlir --shape arr_0=2..6:2,9"),
        json!({ "shapes": 4, "stored": 4, "present": 0, "rejected": 0 })
    );
    assert_eq!(
        ask(&folder, "warm m.mlir --shape arr_0=4..5"),
        json!({ "shapes": 2, "stored": 1, "present": 1, "rejected": 0 })
    );
    assert_eq!(ask(&folder, "ls --sort hits")[0]["signature"], "arr_0: f32[4]");
    assert_eq!(ask(&folder, "ls --filter arr_0 --filter [9]").as_array().unwrap().len(), 1);
    let stats = ask(&folder, "stats");
    assert_eq!([&stats["entries"], &stats["hits"], &stats["clusters"][0]["signatures"]], [5, 1, 5]);
    let ids = ids(&folder);
    assert_eq!(ask(&folder, &format!("diff {} {}", ids[0], ids[1]))["reasons"], json!(["the signatures differ"]));
    assert_contains(&folder.fail("cache --cache-dir c show xyz"), "starts with 'xyz'");
    assert_contains(&folder.fail("cache warm m.mlir --shape arr_0=2x2 --cache-dir c"), "arr_0=2x2: input 'arr_0'");
    for shapes in ["1..99999999999", "1..999x1..999"] {
        assert_contains(
            &folder.fail(&format!("cache warm m.mlir --shape arr_0={shapes}")),
            "at most 10000 combinations",
        );
    }
    for shapes in ["3..1", "1..9:0", ""] {
        folder.expect(2, &format!("cache warm m.mlir --shape arr_0={shapes}"));
    }
}

#[test]
fn a_report_keeps_names_as_text() {
    let folder = folder();
    folder.write("<b>&.mlir", SQUARE);
    ask(&folder, "warm <b>&.mlir --shape arr_0=7");
    ask(&folder, "report -o report.html");
    let page = fs::read_to_string(folder.path("report.html")).unwrap();
    assert!(page.contains("&lt;b&gt;&amp;") && page.contains("f32[7]") && !page.contains("<b>&"), "{page}");
}

#[test]
fn clear_removes_only_entries() {
    let folder = folder();
    run(&folder, 3, "");
    let others = ["c/notes.txt", "c/model.luffer", "c/0123456789abcdef0123456789abcdef.json"];
    others.iter().for_each(|name| _ = folder.write(name, "mine"));
    assert_contains(&folder.fail("cache clear --cache-dir c --cache-read-only"), "read-only");
    assert_eq!(ask(&folder, "clear")["removed"], 1);
    assert!(ids(&folder).is_empty() && others.iter().all(|name| folder.path(name).exists()));
}
