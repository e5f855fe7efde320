//! The command, as a user calls it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::FromRawFd;
use std::process::Stdio;
use std::ptr::null_mut;

use luffer::Tensor;

use crate::support::{Folder, assert_contains, onnx_chain};

const SCALE: &str = "func.func @main(%x: tensor<3xf32>, %n: tensor<3xi32>) -> tensor<3xf32> {
  %0 = stablehlo.convert %n : (tensor<3xi32>) -> tensor<3xf32>
  %1 = stablehlo.multiply %x, %0 : tensor<3xf32>
  return %1 : tensor<3xf32>
}";

fn product() -> Tensor {
    Tensor::vector(vec![1.0_f32, 4.5, -8.0])
}

fn folder() -> Folder {
    let (folder, x, n) = (Folder::new(), Tensor::vector(vec![0.5_f32, 1.5, -2.0]), Tensor::vector(vec![2, 3, 4]));
    folder.write("m.mlir", SCALE).save("x.npy", &[("", &x)]).save("n.npy", &[("", &n)]);
    for name in ["in.npz", "in.safetensors"] {
        folder.save(name, &[("arr_1", &n), ("arr_0", &x)]);
    }
    folder
}

#[test]
fn inputs_come_by_name_or_by_position() {
    let folder = folder();
    for inputs in ["in.npz", "in.safetensors", "x.npy -i n.npy", "arr_1=n.npy -i x.npy", "arr_0=in.npz -i arr_1=n.npy"]
    {
        folder.succeed(&format!("run m.mlir --input {inputs} --output out.npz"));
        assert_eq!(folder.load("out.npz"), [product()]);
    }
    assert_contains(&folder.succeed("run m.mlir --input in.npz"), "arr_0  f32[3]  [1.0000, 4.5000, -8.0000]");
}

#[test]
fn wider_inputs_are_converted_if_they_fit() {
    let folder = folder();
    let save = |x: f64, n: i64| {
        folder.save(
            "wide.npz",
            &[("arr_0", &Tensor::vector(vec![x, 1.5, -2.0])), ("arr_1", &Tensor::vector(vec![n, 3, 4]))],
        )
    };
    let notes = save(0.5, 2).expect(0, "run m.mlir -i wide.npz -o out.npy").stderr;
    assert_contains(&String::from_utf8_lossy(&notes), "input 'arr_0' was converted from f64 to f32");
    assert_eq!(folder.load("out.npy"), [product()]);
    assert_contains(&save(1e300, 2).fail("run m.mlir -i wide.npz"), "the value 1e300, which does not fit");
    assert_contains(&save(0.5, 1 << 40).fail("run m.mlir -i wide.npz"), "input 'arr_1': expected i32, found i64");
}

#[test]
fn text_opens_as_people_save_it() {
    let folder = folder();
    folder.write("modèle 1.MLIR", format!("\u{feff}{}", SCALE.replace('\n', "\r\n")));
    assert!(folder.command("run -i in.npz -o OUT.NPZ").arg("modèle 1.MLIR").status().unwrap().success());
    assert_eq!(folder.load("OUT.NPZ"), [product()]);
}

#[test]
fn tests_and_known_failures_open_as_people_save_them() {
    let folder = Folder::new();
    folder.write("GOOD.MLIR", "func.func @main() { return }").write("déjà vu.mlir", "nonsense");
    folder.write("known.txt", "\u{feff}déjà vu.mlir is no program\r\n\r\n# GOOD.MLIR passes\r\n");
    assert_contains(&folder.succeed("test . --known-failures known.txt"), "1 passed, 1 failed");
    folder.write("chance.txt", "? déjà vu.mlir\n? GOOD.MLIR\n");
    assert_contains(&folder.succeed("test . --known-failures chance.txt"), "1 passed, 1 failed");
}

#[test]
fn each_mistake_is_named() {
    let folder = folder();
    let archive = std::fs::read(folder.path("in.npz")).unwrap();
    folder
        .write("cut.npz", &archive[..archive.len() / 2])
        .write("cut.mlir", &SCALE[..90])
        .write("cut.onnx", b"\x08\x07\x3a\x7f");
    folder.write("odd.mlir", SCALE.replace("multiply", "frobnicate")).write("notes.txt", "hello");
    folder.save("short.npy", &[("", &Tensor::vector(vec![1_f32]))]);
    for (arguments, cause) in [
        ("absent.mlir", "cannot read absent.mlir"),
        ("cut.mlir", "cut.mlir: line 2"),
        ("cut.onnx", "cut.onnx: truncated"),
        ("notes.txt", "expected a model"),
        ("odd.mlir -i in.npz", "frobnicate"),
        ("m.mlir -i absent.npz", "cannot read absent.npz"),
        ("m.mlir -i cut.npz", "cut.npz: truncated"),
        ("m.mlir -i y=x.npy", "no input is named 'y'; the model takes 'arr_0' (f32[3]), 'arr_1' (i32[3])"),
        ("m.mlir -i x.npy", "input 'arr_1' (i32[3]) is missing"),
        ("m.mlir -i n.npy -i n.npy", "input 'arr_0': expected f32[3], found i32[3]"),
        ("m.mlir -i short.npy -i n.npy", "input 'arr_0': expected f32[3], found f32[1]"),
        ("m.mlir -i in.npz -i arr_0=x.npy", "given twice"),
        ("m.mlir -i in.npz --fetch z", "no output is named 'z'"),
        ("m.mlir -i in.npz -o nowhere/out.npz", "cannot write nowhere/out.npz"),
        ("m.mlir -i in.npz -o out.json", "expected a name that ends in .npz"),
        ("m.mlir -i in.npz --fetch \u{1b}[2J", r"no output is named '\u{1b}[2J'"),
        ("m.mlir -i in.npz --expect x.npy", "expected 0.5 at element 0, found 1 (3 of 3 differ)"),
    ] {
        assert_contains(&folder.fail(&format!("run {arguments}")), cause);
    }
    for usage in ["--mode eager", "--threads 0", "--shape x", "--tolerance nan", "--timeout=-1", "--cache-limit 1X"] {
        folder.expect(2, &format!("run m.mlir {usage}"));
    }
    folder.expect(2, "");
    folder.expect(2, "run");
}

#[test]
fn an_empty_variable_is_unset() {
    let (folder, names) = (folder(), ["LUFFER_MODE", "LUFFER_THREADS", "LUFFER_CACHE_DIR", "LUFFER_TIMEOUT"]);
    assert!(
        folder
            .command("run m.mlir -i in.npz -o out.npz")
            .envs(names.map(|name| (name, "")))
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn no_subcommand_minds_a_closed_pipe() {
    let folder = folder();
    folder.write("t.mlir", "func.func @main() { return }");
    let on_a_model = ["run -i in.npz", "bench -i in.npz --duration 0", "info", "explain", "opt", "compile --name m"];
    let on_a_model = on_a_model.into_iter().chain(["cache warm"]).map(|command| format!("{command} m.mlir"));
    let on_the_cache = ["ls", "stats", "verify", "report -o r.html", "prune", "clear"];
    let others = ["test t.mlir", "ops", "completions bash", "--help"].map(String::from);
    for arguments in on_a_model.chain(on_the_cache.map(|command| format!("cache {command}"))).chain(others) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(&arguments).stdout(writer).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{arguments}");
    }
}

#[test]
fn progress_shows_on_a_terminal() {
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: the first two pointers are to integers, and the others may be null.
    assert_eq!(unsafe { libc::openpty(&mut screen, &mut terminal, null_mut(), null_mut(), null_mut()) }, 0);
    // SAFETY: both were just opened, and nothing else owns them.
    let [screen, terminal] = [screen, terminal].map(|descriptor| unsafe { File::from_raw_fd(descriptor) });
    let folder = folder();
    let mut command = folder.command("bench m.mlir -i in.npz --duration 60");
    let mut child = command.env("TERM", "xterm").stdout(Stdio::null()).stderr(terminal).spawn().unwrap();
    drop(command);
    let mut drawn = BufReader::new(&screen).split(b'\r').map_while(Result::ok);
    let is_shown = drawn.any(|line| String::from_utf8_lossy(&line).contains("Timing"));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(is_shown);
}

#[test]
fn random_inputs_need_open_sizes() {
    let folder = Folder::new();
    folder
        .write("m.mlir", "func.func @main(%x: tensor<?x2xbf16>) -> tensor<?x2xbf16> { return %x : tensor<?x2xbf16> }");
    assert_contains(&folder.fail("run m.mlir --random-inputs"), "--shape arr_0=1x1");
    folder.succeed("run m.mlir --random-inputs --shape arr_0=5x2 --output x.npz");
    assert_contains(&folder.succeed("run m.mlir --input x.npz --expect x.npz"), "bf16[5,2]");
    folder.write("m.onnx", onnx_chain(&[("", "Exp")]));
    assert_contains(&folder.fail("run m.onnx --random-inputs --shape length=2x3"), "expected one size");
}

#[test]
fn bench_reports_its_figures_and_the_last_results() {
    let folder = folder();
    let report = folder.succeed("bench m.mlir --input in.npz --output out.npz --duration 0.01 --json");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert!(["compile_ms", "first_ms", "run_ms"].iter().all(|key| report[key].as_f64().unwrap() > 0.0), "{report}");
    assert_eq!(folder.load("out.npz"), [product()]);
}

#[test]
fn info_lists_ports_and_ops() {
    let expected =
        "Inputs\n  arr_0  f32[3]\n  arr_1  i32[3]\nOutputs\n  arr_0  f32[3]\nOps: 2\n  convert   1\n  multiply  1\n";
    assert_eq!(folder().succeed("info m.mlir"), format!("{expected}Weights: 0 B\n"));
}
