//! `luffer test` and `luffer opt`, and StableHLO files in the command.

use luffer::Tensor;

use crate::support::{Folder, assert_contains};

const CHECKS: &str = include_str!("../../hlo/src/stablehlo/tests/first.mlir");
const ARTIFACT: &[u8] = include_bytes!("../../hlo/src/stablehlo/tests/later.mlirbc");
const MODES: [&str; 2] = ["off", "strict"];

const PROGRAM: &str = "func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
  %one = stablehlo.constant dense<1> : tensor<2xi32>
  %same = stablehlo.multiply %x, %one : tensor<2xi32>
  %unused = stablehlo.negate %x : tensor<2xi32>
  %sum = stablehlo.add %same, %x : tensor<2xi32>
  return %sum : tensor<2xi32>
}";

fn failing(folder: &Folder, arguments: &str) -> String {
    String::from_utf8(folder.expect(1, arguments).stdout).unwrap()
}

#[test]
fn test_fails_when_an_expected_value_is_altered() {
    let folder = Folder::new();
    folder.write("a.mlir", CHECKS).write("b.mlirbc", ARTIFACT).write("notes.txt", "not a test");
    for mode in MODES {
        assert_eq!(folder.succeed(&format!("test --mode {mode} . a.mlir")), "2 passed, 0 failed\n");
    }
    folder.write("a.mlir", CHECKS.replace("dense<[6, 15]>", "dense<[6, 16]>"));
    for mode in MODES {
        let report = failing(&folder, &format!("test --allow-rounding --mode {mode} ."));
        assert_contains(&report, "FAILED ./a.mlir: line ");
        assert!(
            report.ends_with("element 1: expected 16, found 15 (1 of 2 values fail)\n1 passed, 1 failed\n"),
            "{report}"
        );
    }
}

#[test]
fn test_counts_rounding_on_a_line_of_its_own() {
    let text = "func.func @main() {
      %found = stablehlo.constant dense<0x3F800005> : tensor<f32>
      %expected = stablehlo.constant dense<1.0> : tensor<f32>
      stablehlo.custom_call @check.expect_close(%found, %expected) : (tensor<f32>, tensor<f32>) -> ()
      return
    }";
    let folder = Folder::new();
    folder.write("a.mlir", text);
    assert!(failing(&folder, "test --mode off a.mlir").ends_with("0 passed, 1 failed\n"));
    let report = folder.succeed("test --mode off --allow-rounding a.mlir");
    assert_eq!(report, "1 test that passed needed --allow-rounding\n1 passed, 0 failed\n");
}

#[test]
fn test_holds_failures_against_a_list() {
    let folder = Folder::new();
    folder.write("a.mlir", "").write("known.txt", "# why\na.mlir  is empty\n");
    assert!(folder.succeed("test --mode off --known-failures known.txt .").ends_with("0 passed, 1 failed\n"));
    folder.write("a.mlir", CHECKS);
    assert_contains(&failing(&folder, "test --mode off --known-failures known.txt ."), "PASSED ./a.mlir");
}

#[test]
fn test_refuses_a_path_without_tests() {
    let folder = Folder::new();
    assert_contains(&folder.fail("test ."), "expected .mlir");
    assert_contains(&folder.fail("test missing"), "missing: ");
}

#[test]
fn opt_runs_the_named_passes() {
    let folder = Folder::new();
    folder.write("p.mlir", PROGRAM);
    let ops = |options: &str| {
        let text = folder.succeed(&format!("opt p.mlir {options}"));
        ["mul(", "neg(", "add("].map(|op| text.contains(op))
    };
    assert_eq!(ops("--emit input"), [true, true, true]);
    assert_eq!(ops("--passes dce"), [true, false, true]);
    assert_eq!(ops(""), [false, false, true]);
    assert_contains(&folder.succeed("opt --list-passes"), "algebra");
    assert_contains(&folder.fail("opt p.mlir --passes nope"), "unknown pass \"nope\"");
}

#[test]
fn opt_prints_each_stage() {
    let folder = Folder::new();
    folder.write("p.mlir", PROGRAM);
    for (stage, part) in
        [("expanded", "add("), ("loops", "add"), ("kernel", "fn entry"), ("cranelift", "iadd"), ("assembly", "ret")]
    {
        assert_contains(&folder.succeed(&format!("opt p.mlir --cpu baseline --emit {stage}")), part);
    }
    assert_eq!(folder.succeed("opt p.mlir --emit nothing"), "");
}

#[test]
fn opt_writes_a_program_that_runs_after_any_number_of_rewrites() {
    let folder = Folder::new();
    folder.write("p.mlir", PROGRAM).save("in.npz", &[("arr_0", &Tensor::vector(vec![1, -3]))]);
    for limit in 0..4 {
        folder.succeed(&format!("opt p.mlir --stop-after {limit} --output p.hlo"));
        folder.succeed("run p.hlo --mode off --input in.npz --output out.npz");
        assert_eq!(folder.load("out.npz"), [Tensor::vector(vec![2, -6])]);
    }
}

#[test]
fn much_work_on_constants_alone_is_compiled() {
    let numbers = Vec::from_iter(0..20_000_i32);
    let text = format!(
        "func.func @main() -> tensor<20000xi32> {{
           %numbers = stablehlo.constant dense<{numbers:?}> : tensor<20000xi32>
           %squares = stablehlo.multiply %numbers, %numbers : tensor<20000xi32>
           return %squares : tensor<20000xi32>
         }}"
    );
    let folder = Folder::new();
    folder.write("p.mlir", text).succeed("run p.mlir --mode strict --output out.npz");
    assert_eq!(folder.load("out.npz"), [Tensor::vector(numbers.iter().map(|n| n * n).collect())]);
}

#[test]
fn errors_point_at_the_line() {
    let folder = Folder::new();
    folder.write("p.mlir", PROGRAM.replace("stablehlo.negate", "stablehlo.sqrt")).write("cut.mlirbc", &ARTIFACT[..99]);
    assert_contains(&folder.fail("opt p.mlir --emit nothing"), "line 4, column 3: sqrt");
    assert_contains(&folder.fail("info cut.mlirbc"), "cut.mlirbc: byte ");
}
