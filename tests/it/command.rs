//! `luffer run`, `bench` and `info`, as a user calls them.

use luffer::Tensor;

use crate::support::{Folder, assert_contains};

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
        ("m.mlir -i in.npz --expect x.npy", "expected 0.5 at element 0, found 1 (3 of 3 differ)"),
    ] {
        assert_contains(&folder.fail(&format!("run {arguments}")), cause);
    }
    for usage in ["", "run", "run m.mlir --mode eager", "run m.mlir --threads 0", "run m.mlir --shape x"] {
        folder.expect(2, usage);
    }
}

#[test]
fn random_inputs_need_open_sizes() {
    let folder = Folder::new();
    folder
        .write("m.mlir", "func.func @main(%x: tensor<?x2xbf16>) -> tensor<?x2xbf16> { return %x : tensor<?x2xbf16> }");
    assert_contains(&folder.fail("run m.mlir --random-inputs"), "--shape arr_0=1x1");
    folder.succeed("run m.mlir --random-inputs --shape arr_0=5x2 --output x.npz");
    assert_contains(&folder.succeed("run m.mlir --input x.npz --expect x.npz"), "bf16[5,2]");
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
