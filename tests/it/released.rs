//! Programs and files as each release shipped or wrote them. They must keep working, so `tests/data` is never rewritten.

use std::path::Path;

use luffer::{Config, Mode, Model, Optimizer, Service, Tensor, files};
use serde_json::{Value, json};

use crate::gradients;
use crate::serve::client::{Server, request, with};
use crate::support::{Folder, assert_close, assert_contains, onnx_chain, wave};

#[path = "../data/release-1/training.rs"]
mod training;

#[test]
fn the_training_example_builds_and_runs() {
    assert_eq!(training::main(), Ok(()));
}

/// It finds that release's header beside it.
#[test]
fn a_plugin_of_the_old_header_runs() {
    let folder = Folder::new();
    folder.build_plugin("tests/data/release-1/ops.c", "ops.so");
    folder.write("m.onnx", onnx_chain(&[("", "Neg"), ("example", "Relay")]));
    folder.save("x.npy", &[("t0", &Tensor::vector(vec![1.0_f32, -2.0]))]);
    folder.succeed("run m.onnx -i x.npy --plugin ./ops.so --output y.npy");
    assert_eq!(folder.load("y.npy"), [Tensor::vector(vec![-1.0_f32, 2.0])]);
}

fn stored(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

#[test]
fn hlo_text_of_every_op_means_what_it_did() {
    let text = std::fs::read_to_string(stored("release-1/every_op.hlo")).unwrap();
    let printed = luffer_hlo::text::parse(&text).unwrap().to_string();
    assert_eq!(printed, text);
}

/// Their headers share types and a pool of threads, so all three must agree on those.
#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn objects_of_every_release_link_into_one_program() {
    let folder = Folder::new();
    for name in ["release-1/classify.h", "release-1/classify.o", "release-2/model.h", "release-2/model.o"] {
        std::fs::copy(stored(name), folder.path(name.split_once('/').unwrap().1)).unwrap();
    }
    folder.write("negate.hlo", "hlo 1 @main(%x: f32[4]) { %y = neg(%x) return %y }");
    folder.succeed("compile negate.hlo --name negate");
    let main = r#"
        #include <stdio.h>
        static char workspace[1 << 16];
        int main(void) {
            const float features[6] = {2, 0, 0, 0, 0, 2};
            float shares[8], doubled[4], negated[4];
            luffer_pool pool;
            const luffer_threads *threads = luffer_pool_start(&pool, 2);
            int status = classify_run((const void *[]){features}, (void *[]){shares}, workspace, threads)
                || model_run_sized((size_t[]){4}, (const void *[]){shares}, (void *[]){doubled}, workspace, threads)
                || negate_run((const void *[]){doubled}, (void *[]){negated}, workspace, threads);
            luffer_pool_stop(&pool);
            printf("%.2f %.2f %.2f %.2f", negated[0], negated[1], negated[2], negated[3]);
            return status;
        }
    "#;
    let mut names = ["classify", "model", "negate"];
    for _ in names {
        let includes = names.map(|name| format!("#include \"{name}.h\"\n")).concat();
        folder.write("main.c", format!("#define LUFFER_PTHREADS\n{includes}{main}"));
        crate::aot::run(&folder, "cc -Wall -Wextra -Werror main.c classify.o model.o negate.o -pthread -o main");
        assert_eq!(crate::aot::run(&folder, "./main"), "-1.31 -0.18 -0.02 -0.48");
        names.rotate_left(1);
    }
}

#[test]
fn a_remote_entry_for_a_range_is_listed_verified_and_shown() {
    let folder = Folder::new();
    let ask = |arguments: &str| {
        let mut command = folder.command(arguments);
        command.env("LUFFER_CACHE_REMOTE", format!("file://{}", stored("release-2/remote").display()));
        let output = command.env("LUFFER_CACHE_KEY", "1".repeat(64)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    assert_eq!(ask("cache ls --json")[0]["signature"], "arr_0: f32[2..32]");
    assert_eq!(ask("cache verify --json"), json!({ "entries": 1, "damaged": [] }));
    assert_contains(ask("cache show 98e4 --json")["hlo"].as_str().unwrap(), "add(");
}

/// It holds twenty steps of Adam.
#[test]
fn training_goes_on_from_a_checkpoint() {
    let service = Service::new(Config::new(Mode::Strict)).unwrap();
    let [fresh, resumed] = [(); 2]
        .map(|()| service.differentiate(&gradients::classifier(), &gradients::training(Optimizer::Adam)).unwrap());
    let inputs = [wave(&[2, 8]), Tensor::vector(vec![4_i64, 1])];
    let step = |model: &Model| service.session(model).unwrap().run(&inputs).unwrap();
    (0..20).for_each(|_| drop(step(&fresh)));
    files::load_variables(&resumed, stored("release-2/adam.safetensors")).unwrap();
    // The second loss depends on the optimizer's moments too.
    for _ in 0..2 {
        assert_close(&step(&resumed), &step(&fresh));
    }
}

#[test]
fn a_served_models_settings_are_read() {
    let folder = Folder::new();
    folder.write("sum.toml", std::fs::read(stored("release-2/sum.toml")).unwrap()).write(
        "sum.mlir",
        "func.func @main(%x: tensor<?x1xf32>, %s: tensor<?x1xf32>) -> (tensor<?x1xf32>, tensor<?x1xf32>) {
           %y = stablehlo.concatenate %s, %x, dim = 0 : (tensor<?x1xf32>, tensor<?x1xf32>) -> tensor<?x1xf32>
           return %y, %y : tensor<?x1xf32>, tensor<?x1xf32>
         }",
    );
    let server = Server::start(&folder, "sum.mlir");
    for (is_first, expected) in [(true, json!([5.0])), (false, json!([5.0, 5.0]))] {
        let step = with(request("FP32", &[1, 1], json!([5])), json!({ "sequence_id": 1, "sequence_start": is_first }));
        assert_eq!(server.infer("sum", step).data(), expected);
    }
}
