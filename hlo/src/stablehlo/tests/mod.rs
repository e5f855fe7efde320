//! The readers and the lowering.
//!
//! Each `.mlirbc` beside this file is `jax.extend.mlir.serialize_portable_artifact(text, version, True)` of its `.mlir`.

mod malformed;

use super::{Module, Test, Verdict};
use crate::ElementType::F32;
use crate::eval::{Plain, evaluate};
use crate::{Result, Shape, Tensor};

const FIRST: &str = include_str!("first.mlir");
const LATER: &str = include_str!("later.mlir");
const FIRST_ARTIFACTS: [&[u8]; 2] = [include_bytes!("first.mlirbc"), include_bytes!("first.current.mlirbc")];
const LATER_ARTIFACT: &[u8] = include_bytes!("later.mlirbc");
const SYMBOLIC: &str = include_str!("symbolic.mlir");

fn run_tests(file: impl AsRef<[u8]>, allow_rounding: bool) -> Result<Vec<Verdict>> {
    let run = |test: &Test| test.judge(&evaluate(&test.computation, &test.inputs, &Plain)?, allow_rounding);
    Test::read_all(file.as_ref())?.iter().filter(|test| test.check_count() > 0).map(run).collect()
}

fn run(text: &str, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    let shapes: Vec<_> = arguments.iter().map(|argument| argument.shape().clone()).collect();
    evaluate(&Module::read(text.as_bytes())?.lower(&shapes)?, arguments, &Plain)
}

#[test]
fn ops_give_their_results_in_text_and_in_bytecode() {
    for (text, artifacts) in [(FIRST, &FIRST_ARTIFACTS[..]), (LATER, &[LATER_ARTIFACT])] {
        let expected = vec![Verdict::AsWritten; text.matches("@check.").count()];
        for file in [text.as_bytes()].iter().chain(artifacts) {
            assert_eq!(run_tests(file, false).unwrap(), expected);
        }
    }
}

#[test]
fn the_generic_form_with_locations_crlf_and_a_byte_order_mark() {
    let text = r#"#here = loc("model.py":7:3)
        "builtin.module"() <{sym_name = "m"}> ({ // a comment
          "func.func"() <{arg_attrs = [{tf.aliasing_output = 0 : i32}], function_type = (tensor<f32>) -> tensor<f32>, sym_name = "main"}> ({
          ^bb0(%x: tensor<f32> loc("x")):
            %0 = "stablehlo.negate"(%x) : (tensor<f32>) -> tensor<f32> loc(#named)
            "func.return"(%0) : (tensor<f32>) -> () loc(unknown)
          }) : () -> ()
        }) : () -> ()
        #named = loc("jit(f)/neg"(callsite(#here at #here)))"#;
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(run(&text, &[Tensor::scalar(2_f32)]).unwrap(), [Tensor::scalar(-2_f32)]);
    let module = Module::parse(&text).unwrap();
    assert_eq!(module.donated().unwrap(), [0]);
    let computation = module.lower(&[Shape::scalar(F32)]).unwrap();
    assert_eq!(computation.instructions()[0].source.name(), Some("jit(f)/neg (model.py:7)"));
}

#[test]
fn an_op_without_a_line_takes_that_of_its_call() {
    let text = r#"func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = call @shared(%x) : (tensor<f32>) -> tensor<f32> loc("model.py":7:3)
          return %0 : tensor<f32>
        }
        func.func private @shared(%x: tensor<f32>) -> tensor<f32> {
          %0 = stablehlo.negate %x : tensor<f32> loc("neg")
          return %0 : tensor<f32>
        }"#;
    let computation = Module::parse(text).unwrap().lower(&[Shape::scalar(F32)]).unwrap();
    assert_eq!(computation.instructions()[0].source.name(), Some("model.py:7"));
}

#[test]
fn symbolic_dimensions_follow_the_arguments() {
    let pairs = |count: usize| run(SYMBOLIC, &[Tensor::vector(Vec::from_iter(0..count as i32))]);
    assert_eq!(pairs(2).unwrap(), [Tensor::vector(vec![1])]);
    assert_eq!(pairs(6).unwrap(), [Tensor::vector(vec![1, 5, 9])]);
    assert!(pairs(5).unwrap_err().message.ends_with("5 is odd"));
}

#[test]
fn checks_hold_values_to_their_bounds() {
    let outcome = |check: &str, found: &str, allow_rounding| {
        let text = format!(
            "func.func @main() {{
               %found = stablehlo.constant dense<[{found}, 0x7FC00000]> : tensor<2xf32>
               %expected = stablehlo.constant dense<[1.0, 0xFFC00001]> : tensor<2xf32>
               stablehlo.custom_call @check.{check}(%found, %expected) : (tensor<2xf32>, tensor<2xf32>) -> ()
               return
             }}"
        );
        run_tests(text, allow_rounding).ok().map(|verdicts| verdicts[0])
    };
    assert_eq!(outcome("expect_eq", "1.0", false), Some(Verdict::AsWritten));
    assert_eq!(outcome("expect_eq", "0x3F800001", true), None);
    assert_eq!(outcome("expect_close", "0x3F800003", false), Some(Verdict::AsWritten));
    assert_eq!(outcome("expect_close", "0x3F800004", false), None);
    assert_eq!(outcome("expect_close", "0x3F800008", true), Some(Verdict::WithinRounding));
    assert_eq!(outcome("expect_close", "0x3F800009", true), None);
    assert_eq!(outcome("expect_almost_eq", "1.0009", false), Some(Verdict::AsWritten));
    assert_eq!(outcome("expect_almost_eq", "1.0011", true), None);
    assert_eq!(outcome("expect_almost_eq", "0x7FC00000", true), None);
}

#[test]
fn the_inputs_of_a_test_are_not_folded() {
    let tests = Test::read_all(FIRST.as_bytes()).unwrap();
    let optimized = crate::passes::optimize(&tests[0].computation).unwrap();
    assert_eq!(tests[0].inputs[1], Tensor::from_bools(&[3], [true, false, true]).unwrap());
    assert!(optimized.instructions().iter().any(|step| step.op.name() == "xor"), "{optimized}");
}
