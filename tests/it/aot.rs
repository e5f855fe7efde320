//! Ahead-of-time builds, linked and run as a user would.

#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use luffer::aot::{Build, Emit};
use luffer::graph::{GraphBuilder, Node};
use luffer::{CpuLevel, ElementType, Model, Service, Shape, Tensor, TensorType};
use luffer_codegen::{Target, test_each_target};

use crate::gradients::{classifier, training};
use crate::support::{Folder, assert_close, assert_contains, floats, strict_for, wave};

const CLASSIFY: &str = include_str!("../../examples/aot-c/model.mlir");
const SHARES: &str = "0.657 0.089 0.012 0.242\n0.012 0.242 0.657 0.089\n";
const ODD_NAME: &str = "*/ /* ??/\n#error \\ `\"\u{202e}";

/// The output of a program that must succeed. `line` is split at spaces.
#[track_caller]
pub fn run(folder: &Folder, line: &str) -> String {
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

/// `tanh(x * weights)`, large enough to be packed and shared out.
fn layer() -> Model {
    let mut graph = GraphBuilder::new();
    let (x, weights) = (graph.input("x", floats("rows 256")).unwrap(), graph.constant(wave(&[256, 256])).unwrap());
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
    // The best of the levels is the one that runs. An object for AArch64 has only one.
    let levels = [config.cpu].into_iter().chain(target.level().is_x86().then_some(CpuLevel::Baseline));
    let build = Build::new("model").shape("rows", &[300]).cpus(levels).backend(config.backend);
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
fn a_shared_object_describes_itself() {
    let folder = Folder::new();
    Build::new("layer").ranges("rows", [1..=9]).emit(Emit::Shared).write(&layer(), folder.path("")).unwrap();
    folder.write("main.c", "#include \"layer.h\"\n#include <stdio.h>\nint main(void) { puts(layer_description); }");
    run(&folder, "cc main.c ./liblayer.so -Wl,-rpath,$ORIGIN -o main");
    let description: serde_json::Value = serde_json::from_str(&run(&folder, "./main")).unwrap();
    let x = serde_json::json!({ "name": "x", "type": "f32", "dims": [9, 256], "sizes": ["rows", 256], "bytes": 9216 });
    assert_eq!(description["functions"][0]["inputs"][0], x);
    assert_eq!(description["functions"][0]["sizes"][0]["most"], 9);
}

#[test]
fn a_training_step_lowers_its_loss_from_c_as_in_the_jit() {
    let (folder, service) = (Folder::new(), Service::global().unwrap());
    let model = service.differentiate(&classifier(), &training(luffer::Optimizer::Sgd)).unwrap();
    Build::new("train").shape("rows", &[2]).shape("target", &[2]).write(&model, folder.path("")).unwrap();
    let program = r#"
        #include "train.h"
        #include <stdio.h>
        #include <string.h>
        int main(void) {
            static char workspace[TRAIN_WORKSPACE_BYTES + 1];
            float x[16], loss, weight[40], bias[5], rate;
            long long classes[] = {4, 1}, step, count;
            for (int i = 0; i < 16; i++) x[i] = i % 3 - 1;
            memcpy(weight, train_initial_state_0, sizeof weight);
            memcpy(bias, train_initial_state_1, sizeof bias);
            memcpy(&rate, train_initial_state_2, sizeof rate);
            memcpy(&count, train_initial_state_3, sizeof count);
            const void *inputs[TRAIN_INPUT_COUNT] = {x, classes};
            void *outputs[TRAIN_OUTPUT_COUNT] = {&loss, &step, weight, bias, &rate, &count};
            while (count < 20) {
                if (train_run(inputs, outputs, workspace, NULL)) return 1;
                printf("%.9g ", loss);
            }
            return 0;
        }
    "#;
    run(folder.write("train.c", program), "cc train.c train.o -o train");
    let losses: Vec<f32> = run(&folder, "./train").split_whitespace().map(|loss| loss.parse().unwrap()).collect();
    assert!(losses[19] < losses[0] / 4.0, "{losses:?}");

    let x = Tensor::from_vec(&[2, 8], (0..16).map(|i| (i % 3 - 1) as f32).collect()).unwrap();
    let (session, inputs) = (service.session(&model).unwrap(), [x, Tensor::vector(vec![4_i64, 1])]);
    for loss in losses {
        assert_close(&[Tensor::scalar(loss)], &session.run(&inputs).unwrap()[..1]);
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
    let call = "func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
      %0 = stablehlo.custom_call @mine(%x) : (tensor<8xf32>) -> tensor<8xf32>
      return %0 : tensor<8xf32>
    }";
    folder.write("call.mlir", call);
    fs::create_dir_all(folder.path("out/taken.rs")).unwrap();
    for (arguments, message) in [
        ("call.mlir --name f", "line 2: the custom call `mine` needs Luffer's runtime"),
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

/// Builds `model` and a C program, and gives the outputs of each call: `None` if its sizes are refused.
///
/// A call is its sizes and its inputs. Buffers end at a page that faults.
fn run_sized(build: Build, model: &Model, calls: &[(Vec<usize>, Vec<Tensor>)]) -> Vec<Option<Tensor>> {
    let folder = Folder::new();
    build.write(model, folder.path("")).unwrap();
    run(folder.write("main.c", include_str!("sized.c")), "cc -Wall -Wextra -Werror main.c model.o -pthread -o main");
    let call = |(sizes, inputs): &(Vec<usize>, Vec<Tensor>)| {
        inputs.iter().enumerate().for_each(|(index, input)| _ = folder.write(&format!("input{index}"), input.bytes()));
        let sizes: Vec<_> = sizes.iter().map(usize::to_string).collect();
        let dims = run(&folder, &format!("./main {}", sizes.join(" ")));
        let dims: Vec<usize> = dims.split_whitespace().map(|size| size.parse().ok()).collect::<Option<_>>()?;
        Some(Tensor::new(Shape::new(ElementType::F32, &dims), fs::read(folder.path("output")).unwrap()).unwrap())
    };
    calls.iter().map(call).collect()
}

#[track_caller]
fn assert_runs_as_the_jit(build: Build, model: &Model, calls: &[(Vec<usize>, Vec<Tensor>)], refused: usize) {
    let session = Service::global().unwrap().session(model).unwrap();
    let found = run_sized(build, model, calls);
    let (good, bad) = found.split_at(calls.len() - refused);
    for (found, (_, inputs)) in good.iter().zip(calls) {
        assert_close(found.as_slice(), &session.run(inputs).unwrap()[..1]);
    }
    assert!(bad.iter().all(Option::is_none));
}

#[test]
fn one_object_serves_ranges_of_sizes_and_refuses_others() {
    let build =
        Build::new("model").shape("batch", &[1]).ranges("new", [1..=40]).ranges("past", [0..=130]).fetches(["y"]);
    let call = |(new, past)| (vec![new, past], vec![wave(&[1, 2, new, 24]), wave(&[1, 2, past, 24])]);
    let calls = [(1, 0), (40, 0), (1, 1), (1, 32), (2, 33), (33, 129), (40, 130), (0, 5), (41, 5), (1, 131)].map(call);
    assert_runs_as_the_jit(build, &crate::state::decoder(), &calls, 3);
}

#[test]
fn an_object_covers_both_parities_of_same_padding_and_sizes_that_must_agree() {
    let mut graph = GraphBuilder::new();
    let [x, y] = [("x", "1 2 n"), ("y", "1 2 m")].map(|(name, dims)| graph.input(name, floats(dims)).unwrap());
    let (sum, filter) = (graph.add(Node::new("Add", [x, y])).unwrap(), graph.constant(wave(&[3, 2, 3])).unwrap());
    let strided =
        Node::new("Conv", [sum, filter]).attribute("strides", vec![2_i64]).attribute("auto_pad", "SAME_UPPER");
    let z = graph.add(strided).unwrap();
    let build = Build::new("model").ranges("n", [3..=40]).ranges("m", [3..=40]);
    let call = |(n, m)| (vec![n, m], vec![wave(&[1, 2, n]), wave(&[1, 2, m])]);
    let calls = [(3, 3), (4, 4), (31, 31), (32, 32), (39, 39), (40, 40), (5, 6), (33, 32)].map(call);
    assert_runs_as_the_jit(build, &graph.finish("strided", [z]).unwrap(), &calls, 2);
}

/// Either `x` or two of it, as a merged decoder gives other shapes with its cache than without.
pub fn merged() -> Model {
    let branch = |copies: usize| {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", TensorType::default()).unwrap();
        let joined = graph.add(Node::new("Concat", vec![x; copies]).attribute("axis", 0_i64)).unwrap();
        graph.finish("branch", [joined]).unwrap()
    };
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", floats("n")).unwrap();
    let flag = graph.input("twice", &Shape::new(ElementType::Bool, &[1])).unwrap();
    let choice = Node::new("If", [flag]).subgraph("then_branch", &branch(2)).subgraph("else_branch", &branch(1));
    let y = graph.add(choice.capturing([x])).unwrap();
    graph.finish("merged", [y]).unwrap()
}

#[test]
fn a_boolean_input_picks_between_branches_of_other_shapes() {
    let build = Build::new("model").ranges("n", [1..=50]);
    let call = |(n, flag)| (vec![n], vec![wave(&[n]), Tensor::from_bools(&[1], [flag]).unwrap()]);
    let calls = [(1, true), (7, false), (7, true), (50, true), (51, false)].map(call);
    assert_runs_as_the_jit(build.clone(), &merged(), &calls, 1);

    let folder = Folder::new();
    build.emit(Emit::Static).write(&merged(), folder.path("")).unwrap();
    let program = r#"
        mod model;
        use model::{Error, Model};
        fn main() {
            let (mut model, mut y) = (Model::new(), [0.0; 100]);
            assert_eq!((Model::SIZE_N, Model::output_dims([2], true)), (0, Ok([vec![4]])));
            model.run_sized([2], &[1.0, 2.0], &[true], &mut y).unwrap();
            assert_eq!(y[..5], [1.0, 2.0, 1.0, 2.0, 0.0]);
            assert_eq!(model.run_sized([51], &[0.0; 51], &[true], &mut y), Err(Error::SizeOutOfRange));
            println!("{}", model.run_sized([2], &[1.0, 2.0], &[true], &mut y[..3]).unwrap_err());
            model.run(&[3.0; 50], &[true], &mut y).unwrap();
            assert_eq!(y, [3.0; 100]);
        }
    "#;
    run(folder.write("main.rs", program), "rustc --edition 2024 -D warnings main.rs -L . -l static=model");
    assert_eq!(run(&folder, "./main"), "output_0: expected 4 elements, found 3\n");
}
