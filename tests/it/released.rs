//! Programs as the first release shipped them. They must keep working.

use luffer::Tensor;

use crate::support::{Folder, onnx_chain};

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
