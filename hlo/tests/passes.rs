//! File tests of the passes: `passes/NAME.hlo` goes through the pass `NAME`, and must print as `passes/NAME.out`.
//!
//! `UPDATE_EXPECT=1` rewrites the outputs. Values are checked apart from them, so a wrong output cannot be blessed.

use std::path::Path;

use expect_test::expect_file;
use fastrand::Rng;
use luffer_hlo::eval::{Plain, evaluate};
use luffer_hlo::passes::{PASSES, Pipeline};
use luffer_hlo::{Computation, Shape, Tensor, text, verify};

/// Small integers, which sums keep exact, and with `special` the values that break false identities.
fn argument(shape: &Shape, special: bool, random: &mut Rng) -> Tensor {
    let number = |_| match special && random.bool() {
        true => random.choice([-0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.1]).unwrap(),
        false => random.i8(-3..=9).into(),
    };
    Tensor::from_f64s(shape.clone(), &(0..shape.count()).map(number).collect::<Vec<_>>()).unwrap()
}

fn values(computation: &Computation, arguments: &[Tensor]) -> Vec<String> {
    let print = |result: &Tensor| format!("{} {:?}", result.shape(), result.to_f64s());
    evaluate(computation, arguments, &Plain).unwrap().iter().map(print).collect()
}

/// Verifies the computation after each single rewrite, and holds its values to the original's.
fn check_each_step(pipeline: Pipeline, original: &Computation, name: &str) {
    let multiplies = original.instructions().iter().any(|step| matches!(step.op.name(), "dot" | "convolution"));
    let random = &mut Rng::with_seed(1);
    for limit in 1..=pipeline.run(original).unwrap().rewrites.len() {
        let rewritten = pipeline.stop_after(limit).run(original).unwrap().computation;
        verify(&rewritten).unwrap_or_else(|error| panic!("{name}, rewrite {limit}: {error}"));
        for special in [false, !multiplies, !multiplies] {
            let arguments: Vec<_> =
                original.parameter_shapes().iter().map(|shape| argument(shape, special, random)).collect();
            assert_eq!(
                values(&rewritten, &arguments),
                values(original, &arguments),
                "{name}, rewrite {limit}:\n{rewritten}"
            );
        }
    }
}

#[test]
fn every_pass_has_its_effect_and_keeps_values() {
    for pass in PASSES {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes").join(pass.name).with_extension("hlo");
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let original = text::parse(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let pipeline = Pipeline::only([pass.name, "dce"]).unwrap();
        check_each_step(pipeline, &original, pass.name);
        check_each_step(Pipeline::all(), &original, pass.name);
        let outcome = pipeline.run(&original).unwrap();
        assert!(outcome.rewrites.contains(&pass.name), "{} did nothing", pass.name);
        expect_file![path.with_extension("out")].assert_eq(&outcome.computation.to_string());
    }
}

#[test]
fn an_unknown_pass_is_named() {
    assert!(
        Pipeline::only(["fuse"]).unwrap_err().message.starts_with("unknown pass \"fuse\"; the passes are inline, ")
    );
}
