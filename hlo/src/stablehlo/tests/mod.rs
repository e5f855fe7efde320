//! The readers and the lowering.
//!
//! Each `.mlirbc` beside this file is `jax.extend.mlir.serialize_portable_artifact(text, version, True)` of its
//! `.mlir`.

mod malformed;
mod sharded;

use super::{Module, Test, Verdict};
use crate::ElementType::F32;
use crate::eval::{Plain, evaluate};
use crate::{ErrorKind, Result, Shape, Tensor};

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

/// The values of `%y`, which `body` must define.
fn values_of(body: &str, declared: &str) -> Result<Vec<f64>> {
    let text = format!("func.func @main() -> {declared} {{\n{body}\nreturn %y : {declared}\n}}");
    Ok(run(&text, &[])?[0].to_f64s())
}

#[test]
fn a_number_in_an_attribute_is_read_as_its_type() {
    let like = |number: &str, element: &str| {
        let text = format!(
            r#"func.func @main() -> tensor<{element}> {{
                 %x = stablehlo.constant dense<0> : tensor<i8>
                 %y = "chlo.constant_like"(%x) {{value = {number}}} : (tensor<i8>) -> tensor<{element}>
                 return %y : tensor<{element}>
               }}"#
        );
        run(&text, &[]).unwrap().remove(0)
    };
    assert_eq!(like("0x7F80 : bf16", "bf16").to_f64s(), [f64::INFINITY]);
    assert_eq!(like("0xFC00 : f16", "f16").to_f64s(), [f64::NEG_INFINITY]);
    assert_eq!(like("0.1 : f32", "f64"), Tensor::scalar(f64::from(0.1_f32)));
    assert_eq!(like("9007199254740993 : i64", "i64"), Tensor::scalar(9_007_199_254_740_993_i64));
    assert_eq!(like("18446744073709551615 : ui64", "ui64"), Tensor::scalar(u64::MAX));
}

#[test]
fn a_float_without_infinities_is_never_infinite() {
    let body = "%x = stablehlo.constant dense<[6.0, -6.0]> : tensor<2xf4E2M1FN>
        %y = chlo.is_inf %x : tensor<2xf4E2M1FN> -> tensor<2xi1>";
    assert_eq!(values_of(body, "tensor<2xi1>").unwrap(), [0.0, 0.0]);
}

#[test]
fn quantized_tensors_stand_for_their_numbers() {
    const FINE: &str = "!quant.uniform<i8:f32, 0.5:3>";
    let iota = format!(
        "%x = stablehlo.iota dim = 0 : tensor<3x{FINE}>
         %y = stablehlo.uniform_dequantize %x : (tensor<3x{FINE}>) -> tensor<3xf32>"
    );
    assert_eq!(values_of(&iota, "tensor<3xf32>").unwrap(), [0.0, 1.0, 2.0]);
    let sum_in = |wide: &str| {
        let body = format!(
            "%x = stablehlo.iota dim = 0 : tensor<3x{FINE}>
             %zero = stablehlo.constant dense<0.0> : tensor<f32>
             %init = stablehlo.uniform_quantize %zero : (tensor<f32>) -> tensor<{FINE}>
             %sum = stablehlo.reduce(%x init: %init) applies stablehlo.add across dimensions = [0]
               : (tensor<3x{FINE}>, tensor<{FINE}>) -> tensor<{wide}>
             %y = stablehlo.uniform_dequantize %sum : (tensor<{wide}>) -> tensor<f32>"
        );
        values_of(&body, "tensor<f32>").map_err(|error| error.kind)
    };
    assert_eq!(sum_in("!quant.uniform<i32:f32, 0.5:3>"), Ok(vec![3.0]));
    assert_eq!(sum_in("!quant.uniform<i32:f32, 1.0>"), Err(ErrorKind::Unsupported));
}

#[test]
fn constants_share_a_resource() {
    let text = r#"func.func @main() -> (tensor<2xi8>, tensor<2xi8>) {
          %x = stablehlo.constant dense_resource<pair> : tensor<2xi8>
          %y = stablehlo.constant dense_resource<pair> : tensor<2xi8>
          return %x, %y : tensor<2xi8>, tensor<2xi8>
        }
        {-# dialect_resources: { builtin: { pair: "0x0100000005FF" } } #-}"#;
    let results = run(text, &[]).unwrap();
    assert_eq!(results[0], Tensor::vector(vec![5_i8, -1]));
    assert_eq!(results[0].bytes().as_ptr(), results[1].bytes().as_ptr());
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
