//! Ahead-of-time builds, linked and run as a user would.

#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use luffer::aot::{Build, Emit};
use luffer::graph::{GraphBuilder, Node};
use luffer::{CpuLevel, Dimension, ElementType, Model, Service, Shape, Tensor, TensorType};
use luffer_codegen::{Target, test_each_target};

use crate::support::{Folder, assert_contains, strict_for};

const CLASSIFY: &str = include_str!("../../examples/aot-c/model.mlir");
const SHARES: &str = "0.657 0.089 0.012 0.242\n0.012 0.242 0.657 0.089\n";
const ODD_NAME: &str = "*/ /* ??/\n#error \\ `\"\u{202e}";

/// The output of a program that must succeed. `line` is split at spaces.
#[track_caller]
fn run(folder: &Folder, line: &str) -> String {
    let mut words = line.split_whitespace();
    let program = words.next().unwrap();
    let program = program.strip_prefix("./").map_or(program.into(), |name| folder.path(name));
    let output = Command::new(program).args(words).current_dir(folder.path("")).output().unwrap();
    assert!(output.status.success(), "{line}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn example() -> Folder {
    let folder = Folder::new();
    folder.write("m.mlir", CLASSIFY).write("main.c", include_str!("../../examples/aot-c/main.c"));
    folder
}

fn wave(dims: &[usize]) -> Tensor {
    Tensor::from_vec(dims, (0..dims.iter().product()).map(|at: usize| (at as f32).sin()).collect()).unwrap()
}

/// `tanh(x * weights)`, large enough to be packed and shared out.
fn layer() -> Model {
    let mut graph = GraphBuilder::new();
    let rows = TensorType::new(ElementType::F32, [Dimension::Symbol("rows".into()), Dimension::Fixed(256)]);
    let (x, weights) = (graph.input("x", rows).unwrap(), graph.constant(wave(&[256, 256])).unwrap());
    let product = graph.add(Node::new("MatMul", [x, weights]).named("product")).unwrap();
    let y = graph.add(Node::new("Tanh", [product]).named("y")).unwrap();
    graph.finish("layer", [y]).unwrap()
}

/// Adds its input to a variable that starts at 40.
fn counter() -> Model {
    let mut graph = GraphBuilder::new();
    let step = graph.input(ODD_NAME, &Shape::scalar(ElementType::I32)).unwrap();
    let total = graph.variable(&format!("total {ODD_NAME}"), Tensor::scalar(40)).unwrap();
    let sum = graph.add(Node::new("AssignAddVariable", [total, step]).in_domain("luffer")).unwrap();
    graph.finish("counter", [sum]).unwrap()
}

#[test]
fn every_kind_of_file_links() {
    let folder = example();
    for (emit, library) in [
        ("object", "classify.o"),
        ("object --target x86_64-unknown-linux-musl", "classify.o -static"),
        ("static", "libclassify.a -static"),
        ("shared", "libclassify.so -Wl,-rpath,$ORIGIN"),
    ] {
        if emit.contains("x86_64") && !cfg!(target_arch = "x86_64") {
            continue;
        }
        folder.succeed(&format!("compile m.mlir --name classify --out-dir . --emit {emit}"));
        run(&folder, &format!("cc -Wall -Wextra -Werror -Wl,--fatal-warnings main.c {library} -pthread -o main"));
        assert_eq!(run(&folder, "./main"), SHARES, "{emit}");
    }
    assert_eq!(run(&folder, "nm --undefined-only classify.o"), "");
    assert!(!run(&folder, "readelf --sections --wide classify.o").contains(" WA"));
}

test_each_target!(an_object_gives_the_bits_of_the_jit_on_any_number_of_threads);

fn an_object_gives_the_bits_of_the_jit_on_any_number_of_threads(target: Target) {
    let (folder, model, x) = (Folder::new(), layer(), wave(&[300, 256]));
    folder.write("driver.c", include_str!("../../.ci/aot-driver.c")).write("input0", x.bytes());
    let config = strict_for(target);
    // The best of the levels is the one that runs.
    let build =
        Build::new("model").shape("rows", &[300]).cpus([config.cpu, CpuLevel::Baseline]).backend(config.backend);
    build.write(&model, folder.path("")).unwrap();
    let session = Service::new(config).unwrap().session(&model).unwrap();
    let expected = session.run(std::slice::from_ref(&x)).unwrap().remove(0);
    run(&folder, "cc driver.c model.o -pthread -o driver");
    for threads in [1, 3] {
        run(folder.write("output0", x.bytes()), &format!("./driver . {threads} 5"));
        assert!(fs::read(folder.path("output0")).unwrap() == expected.bytes(), "on {threads} threads");
    }
}

#[test]
fn an_object_neither_uses_nor_changes_the_flags_of_any_thread() {
    let folder = Folder::new();
    folder.write("m.hlo", include_str!("odd_flags/square.hlo")).write("main.c", include_str!("odd_flags/main.c"));
    folder.succeed("compile m.hlo --name square");
    run(&folder, "cc -Wall -Wextra -Werror main.c square.o -pthread -o main");
    run(&folder, "./main");
}

#[test]
fn two_models_with_state_and_odd_names_link_into_c_and_cpp() {
    let folder = example();
    folder.succeed("compile m.mlir --name classify");
    Build::new("counter").write(&counter(), folder.path("")).unwrap();
    let program = r#"
        #define LUFFER_PTHREADS
        #include "classify.h"
        #include "counter.h"
        #include "counter.h"
        #include <stdio.h>
        #include <string.h>
        int main(void) {
            static char workspace[COUNTER_WORKSPACE_BYTES + 1];
            int step = 3, sum, total;
            const void *inputs[COUNTER_INPUT_COUNT] = {&step};
            void *outputs[COUNTER_OUTPUT_COUNT] = {&sum, &total};
            memcpy(&total, counter_initial_state_0, COUNTER_OUTPUT_1_BYTES);
            if (counter_run(inputs, outputs, workspace, NULL) || counter_run(inputs, outputs, workspace + 1, NULL)) return 1;
            printf("%d %d", sum, total);
            return classify_run(NULL, NULL, NULL, NULL) != LUFFER_RUN_NO_WORKSPACE;
        }
    "#;
    folder.write("two.c", program);
    for language in ["-std=c99 -x c", "-std=c++11 -x c++"] {
        run(
            &folder,
            &format!("cc -Wall -Wextra -pedantic -Werror {language} two.c -x none classify.o counter.o -o two"),
        );
        assert_eq!(run(&folder, "./two"), "46 46");
    }
}

#[test]
fn the_rust_wrapper_checks_lengths_and_takes_threads_state_and_signatures() {
    let folder = Folder::new();
    Build::new("counter").emit(Emit::Static).write(&counter(), folder.path("")).unwrap();
    let build = Build::new("layer").emit(Emit::Static).shape("x", &[1, 256]).signature("many", &[("rows", &[300])]);
    build.write(&layer(), folder.path("")).unwrap();
    let program = r#"
        mod counter;
        mod layer { include!("layer.rs"); }
        fn main() {
            let (mut sum, mut total) = ([0], counter::INITIAL_STATE_0);
            counter::Model::new().run(&[2], &mut sum, &mut total).unwrap();
            assert_eq!([sum, total], [[42]; 2]);
            let mut model = layer::Model::with_threads(|work| std::thread::scope(|scope| drop([scope.spawn(work), scope.spawn(work)])));
            let (mut one, mut many) = (vec![0.0; 256], vec![0.0; 300 * 256]);
            model.run(&[0.5; 256], &mut one).unwrap();
            model.run_many(&vec![0.5; 300 * 256], &mut many).unwrap();
            assert!(one[0] != 0.0 && many.iter().zip(one.iter().cycle()).all(|(a, b)| (a - b).abs() < 1e-4));
            print!("{}", model.run(&[0.5; 255], &mut one).unwrap_err());
        }
    "#;
    run(
        folder.write("main.rs", program),
        "rustc --edition 2024 -D warnings main.rs -L . -l static=counter -l static=layer",
    );
    assert_eq!(run(&folder, "./main"), "input_0: expected 256 elements, found 255");
}

#[test]
fn signatures_share_weights_and_output_never_varies() {
    let (folder, model) = (Folder::new(), layer());
    let build = Build::new("f").shape("rows", &[64]).signature("large", &[("x", &[128, 256])]);
    let contents =
        |name| build.write(&model, folder.path(name)).unwrap().into_iter().map(|path| fs::read(path).unwrap());
    let first: Vec<_> = contents("first").collect();
    assert!(first[0].len() < 256 * 256 * 4 * 3 / 2, "{} bytes", first[0].len());
    assert!(contents("second").eq(first));
}

#[test]
fn interior_tensors_can_be_fetched() {
    let (folder, model) = (Folder::new(), layer());
    Build::new("f").shape("rows", &[2]).fetches(["product", "x"]).write(&model, folder.path("")).unwrap();
    let header = fs::read_to_string(folder.path("f.h")).unwrap();
    assert_contains(&header, "outputs[0] is `product`: `f32[2,256]`\n *   outputs[1] is `x`");
}

#[test]
fn a_file_holds_settings_that_options_override() {
    let folder = Folder::new();
    let model = "func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
      %0 = stablehlo.abs %x : tensor<?xf32>
      return %x, %0 : tensor<?xf32>, tensor<?xf32>
    }";
    let settings = "name = 'f'\nemit = 'static'\ncpu = ['baseline']\nfetch = 'arr_1'
        shape = { arr_0 = [2] }\n[signature.long]\narr_0 = [1_000]";
    folder.write("m.mlir", model).write("f.toml", settings);
    assert_eq!(folder.succeed("compile m.mlir --config f.toml --shape arr_0=3"), "./libf.a\n./f.h\n./f.rs\n");
    let header = fs::read_to_string(folder.path("f.h")).unwrap();
    for part in ["F_OUTPUT_COUNT 1\n", "F_INPUT_0_BYTES 12\n", "F_LONG_OUTPUT_0_BYTES 4000\n", "int f_long_run("] {
        assert_contains(&header, part);
    }
    for (settings, message) in [
        ("\nshapes = 1", "f.toml: line 2: expected name, target"),
        ("emit = 'dll'", "line 1: expected one of object, static, shared, found 'dll'"),
        ("shape.arr_0 = [-1]", "line 1: expected a list of sizes"),
        ("name = ", "f.toml: line 1: "),
    ] {
        assert_contains(&folder.write("f.toml", settings).fail("compile m.mlir --config f.toml"), message);
    }
    assert_contains(&folder.fail("compile m.mlir --name f"), "input 'arr_0' is f32[?]; give its sizes");
}

#[test]
fn a_refused_build_says_why_and_writes_nothing() {
    let folder = example();
    let fft = "func.func @main(%x: tensor<8xcomplex<f32>>) -> tensor<8xcomplex<f32>> {
      %0 = stablehlo.fft %x, type = FFT, length = [8] : (tensor<8xcomplex<f32>>) -> tensor<8xcomplex<f32>>
      return %0 : tensor<8xcomplex<f32>>
    }";
    folder.write("fft.mlir", fft);
    fs::create_dir_all(folder.path("out/taken.rs")).unwrap();
    for (arguments, message) in [
        ("fft.mlir --name f", "line 2: `fft` needs Luffer's runtime"),
        ("m.mlir --name ../f", "expected a name of"),
        ("m.mlir --name f --shape y=1", "no input or dimension is named 'y'"),
        ("m.mlir --name f --shape arr_0=3x3", "expected f32[2,3], found f32[3,3]"),
        ("m.mlir --name f --fetch y", "no output is named 'y'"),
        ("m.mlir --name f --target aarch64-apple-darwin", "cannot write objects for aarch64-apple-darwin"),
        ("m.mlir --name f --target aarch64-unknown-linux-gnu --cpu baseline,avx2", "no CPU level 'avx2'"),
        ("m.mlir --name taken", "cannot write out/taken.rs"),
    ] {
        assert_contains(&folder.fail(&format!("compile {arguments} --out-dir out")), message);
        assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 1, "{arguments}");
    }
}

#[test]
fn shapes_that_depend_on_data_and_labelled_kernels_are_refused_by_node() {
    for (op, arity, label) in [("Reshape", 2, None), ("NonZero", 1, None), ("Neg", 1, Some("mine"))] {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", &Shape::new(ElementType::I64, &[2])).unwrap();
        let y = graph
            .add(label.into_iter().fold(Node::new(op, vec![x; arity]).named("culprit"), Node::with_label))
            .unwrap();
        let error = Build::new("f").write(&graph.finish("m", [y]).unwrap(), Folder::new().path("")).unwrap_err();
        assert_contains(&error.to_string(), "'culprit'");
    }
}
