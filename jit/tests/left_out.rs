//! A build without readers and factorisations: `cargo test -p luffer-jit --no-default-features --test left_out`.

#![cfg(not(any(feature = "onnx", feature = "stablehlo", feature = "factorisations")))]

use luffer_hlo::{ErrorKind, Tensor};
use luffer_jit::{Config, Mode, Model, Service};

fn run(text: &str, input: Tensor, mode: Mode) -> luffer_hlo::Result<Vec<Tensor>> {
    Service::new(Config::new(mode))?.session(&Model::parse("test", text)?)?.run(&[input])
}

#[test]
fn each_format_names_its_feature() {
    let folder = tempfile::tempdir().unwrap();
    for (name, feature) in [
        ("model.onnx", "`onnx`"),
        ("model.tflite", "`tflite`"),
        ("model.pb", "`tensorflow`"),
        ("model.mlir", "`stablehlo`"),
        ("model.mlirbc", "`stablehlo`"),
    ] {
        let path = folder.path().join(name);
        std::fs::write(&path, "").unwrap();
        let error = Model::open(&path).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unsupported);
        assert!(error.message.contains(feature), "{error}");
    }
}

#[test]
fn a_large_cholesky_is_made_of_primitives() {
    let diagonal = |x: f32| Tensor::from_vec(&[32, 32], (0..1024).map(|i| if i % 33 == 0 { x } else { 0.0 }).collect());
    let text = "hlo 1 @main(%x: f32[32,32]) { %y = cholesky(%x) lower=true return %y }";
    for mode in [Mode::Strict, Mode::Off] {
        assert_eq!(run(text, diagonal(9.0).unwrap(), mode).unwrap(), [diagonal(3.0).unwrap()]);
    }
}

#[test]
fn a_routine_of_lapack_names_its_feature() {
    let text = r#"hlo 1 @main(%x: f32[1,1]) {
        %factors, %scales = custom_call(%x) target="lapack_sgeqrf_ffi" results=[f32[1,1], f32[1]]
        return %factors
    }"#;
    for mode in [Mode::Strict, Mode::Off] {
        let error = run(text, Tensor::from_vec(&[1, 1], vec![1.0_f32]).unwrap(), mode).unwrap_err();
        assert!(error.message.contains("`factorisations`"), "{error}");
    }
}
