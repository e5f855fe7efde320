//! Values that the specification and the numerical contract fix.

use super::*;
use crate::{ErrorKind, text};

const REGIONS: &str = "hlo 1
    @add(%a: i32[], %b: i32[]) { %c = add(%a, %b) return %c }
    @digits(%a: i32[], %b: i32[]) { %t = constant i32[] {10} %s = mul(%a, %t) %c = add(%s, %b) return %c }
    @ge(%a: i32[], %b: i32[]) { %c = compare(%a, %b) direction=ge return %c }
    @add16(%a: f16[], %b: f16[]) { %c = add(%a, %b) return %c }
    @max(%a: f32[], %b: f32[]) { %c = max(%a, %b) return %c }
    @max_turned(%a: c64[], %b: c64[]) { %c = max(%b, %a) return %c }
    @by_key(%a: i32[], %b: i32[], %c: u8[], %d: u8[]) { %e = compare(%a, %b) direction=lt return %e }
    @less(%a: i32[], %b: i32[]) { %c = compare(%a, %b) direction=lt return %c }
    @double(%a: i32[], %b: i32[]) { %c = add(%a, %a) return %c, %b }";

fn evaluate_op(op: &str, operands: &[&str], result_count: usize) -> Result<Vec<Tensor>> {
    let names = |prefix, count| (0..count).map(|index| format!("%{prefix}{index}")).collect::<Vec<_>>().join(", ");
    let constants: String =
        operands.iter().enumerate().map(|(index, x)| format!("%x{index} = constant {x}\n")).collect();
    let (x, y, (name, attributes)) =
        (names('x', operands.len()), names('y', result_count), op.split_once(' ').unwrap_or((op, "")));
    let program = format!("{REGIONS} @main() {{ {constants} {y} = {name}({x}) {attributes}\n return {y} }}");
    evaluate(&text::parse(&program).unwrap(), &[], &Plain)
}

/// Compares bits, except those of a NaN.
#[track_caller]
fn check(op: &str, operands: &[&str], results: &[&str]) {
    let print = |tensor: &Tensor| match tensor.element().is_float() {
        true => format!("{} {:?}", tensor.shape(), tensor.to_f64s()),
        false => tensor.to_string(),
    };
    let found: Vec<_> = evaluate_op(op, operands, results.len()).unwrap().iter().map(print).collect();
    assert_eq!(found, results.iter().map(|result| print(&text::parse_tensor(result).unwrap())).collect::<Vec<_>>());
}

const GRID: &str = "i32[2,3] {1, 2, 3, 4, 5, 6}";

#[test]
fn integers_wrap_and_never_trap() {
    let (x, y) = ("i8[4] {-128, 7, -7, 127}", "i8[4] {-1, 0, 2, 127}");
    check("add", &[x, y], &["i8[4] {127, 7, -5, -2}"]);
    check("div", &[x, y], &["i8[4] {-128, -1, -3, 1}"]);
    check("rem", &[x, y], &["i8[4] {0, 7, -1, 0}"]);
    check("div", &["u8[1] {7}", "u8[1] {0}"], &["u8[1] {255}"]);
    check("abs", &[x], &["i8[4] {-128, 7, 7, 127}"]);
    check("pow", &["i8[4] {2, -1, 0, 3}", "i8[4] {-1, -3, 0, 5}"], &["i8[4] {0, -1, 1, -13}"]);
    check("mul", &["i4[2] {7, -8}", "i4[2] {2, -1}"], &["i4[2] {-2, -8}"]);
    check("add", &["bool[2] {true, false}", "bool[2] {true, false}"], &["bool[2] {true, false}"]);
}

#[test]
fn bits_count_within_the_width_of_the_type() {
    let (x, amounts) = ("i8[3] {-2, -2, -2}", "i8[3] {1, 8, -1}");
    check("shl", &[x, amounts], &["i8[3] {-4, 0, 0}"]);
    check("shr_logical", &[x, amounts], &["i8[3] {127, 0, 0}"]);
    check("shr_arithmetic", &[x, amounts], &["i8[3] {-1, -1, -1}"]);
    check("popcount", &["i4[2] {-1, 5}"], &["i4[2] {4, 2}"]);
    check("leading_zeros", &["i16[3] {0, 1, -1}"], &["i16[3] {16, 15, 0}"]);
}

#[test]
fn floats_keep_nan_and_the_sign_of_zero() {
    let (x, y) = ("f32[4] {nan, 1, -0.0, 0}", "f32[4] {1, nan, 0, -0.0}");
    check("max", &[x, y], &["f32[4] {nan, nan, 0, 0}"]);
    check("min", &[x, y], &["f32[4] {nan, nan, -0.0, -0.0}"]);
    check("sign", &[x], &["f32[4] {nan, 1, -0.0, 0}"]);
    check("compare direction=ne", &[x, y], &["bool[4] {true, true, false, false}"]);
    check("compare direction=lt total_order=true", &[x, y], &["bool[4] {false, true, true, false}"]);
    check("round_even", &["f32[3] {0.5, -0.5, 2.5}"], &["f32[3] {0, -0.0, 2}"]);
    check("round_away", &["f32[3] {0.49999997, -0.5, 2.5}"], &["f32[3] {0, -1, 3}"]);
    check("logistic", &["f64[3] {-inf, 0, 800}"], &["f64[3] {0, 0.5, 1}"]);
    check("mul", &["f32[] {1e-38}", "f32[] {1e-7}"], &["f32[] {1e-45}"]);
    check("reduce dimensions=[0] reducer=@max", &["f32[3] {1, nan, 2}", "f32[] {-inf}"], &["f32[] {nan}"]);
}

#[test]
fn conversions_saturate_and_round_once() {
    check("convert to=i8", &["f32[4] {nan, 300, -inf, -1.9}"], &["i8[4] {0, 127, -128, -1}"]);
    check("convert to=u64", &["f64[2] {-1, 1e30}"], &["u64[2] {0, 18446744073709551615}"]);
    check("convert to=bool", &["f32[3] {nan, -0.0, 0.5}"], &["bool[3] {true, false, true}"]);
    check("convert to=f16", &["f64[2] {1.00048828125001, 65520}"], &["f16[2] {1.0009765625, inf}"]);
    check("convert to=f32", &["i64[] {1152921573326323713}"], &["f32[] {1152921642045800448}"]);
    check("bitcast to=u4", &["u8[1] {33}"], &["u4[1,2] {1, 2}"]);
    check("bitcast to=f32", &["u16[2] {0, 16256}"], &["f32[] {1}"]);
    check("reduce_precision exponent_bits=5 mantissa_bits=2", &["f32[3] {1.125, 1e5, 1e-5}"], &["f32[3] {1, inf, 0}"]);
}

#[test]
fn narrow_floats_sum_wide_and_round_each_result_once() {
    let x = "f16[3] {2048, 1, 1}";
    check("reduce dimensions=[0] reducer=@add16", &[x, "f16[] {0}"], &["f16[] {2050}"]);
    check("dot lhs_contracting=[0] rhs_contracting=[0] element=f16", &[x, "f16[3] {1, 1, 1}"], &["f16[] {2050}"]);
    check("cumulative dimension=0 reducer=@add16", &[x], &["f16[3] {2048, 2048, 2050}"]);
}

#[test]
fn complex_arithmetic() {
    check("mul", &["c64[] {(1, 2)}", "c64[] {(3, -1)}"], &["c64[] {(5, 5)}"]);
    check("div", &["c128[] {(1e300, 1e300)}", "c128[] {(1e300, 1e300)}"], &["c128[] {(1, 0)}"]);
    check("abs", &["c64[] {(3, -4)}"], &["f32[] {5}"]);
    check("sqrt", &["c64[2] {(-4, 0), (-4, -0.0)}"], &["c64[2] {(0, 2), (0, -2)}"]);
}

#[test]
fn movement() {
    check("transpose permutation=[1, 0]", &[GRID], &["i32[3,2] {1, 4, 2, 5, 3, 6}"]);
    check("reverse dimensions=[1]", &[GRID], &["i32[2,3] {3, 2, 1, 6, 5, 4}"]);
    check("slice ranges=[1:2, 0:3:2]", &[GRID], &["i32[1,2] {4, 6}"]);
    check("broadcast to=[2, 2] mapping=[1, 0]", &["i32[1,2] {1, 2}"], &["i32[2,2] {1, 1, 2, 2}"]);
    check("pad padding=[{high=-1}, {low=-1 high=1 interior=1}]", &[GRID, "i32[] {9}"], &["i32[1,5] {9, 2, 9, 3, 9}"]);
    check("concatenate dimension=1", &["i32[2,1] {7, 8}", "i32[2,0] {}", GRID], &["i32[2,4] {7, 1, 2, 3, 8, 4, 5, 6}"]);
    check("iota shape=f32[2,2] dimension=0", &[], &["f32[2,2] {0, 0, 1, 1}"]);
}

#[test]
fn reads_clamp_their_starts_and_scatter_skips() {
    let (low, high) = ("i8[] {-5}", "u64[] {18446744073709551615}");
    check("dynamic_slice sizes=[1, 2]", &[GRID, low, high], &["i32[1,2] {2, 3}"]);
    check("dynamic_update_slice", &[GRID, "i32[1,2] {8, 9}", high, low], &["i32[2,3] {1, 2, 3, 8, 9, 6}"]);
    let columns = "gather window=[0] collapsed=[1] index_map=[1] index_vector=1 sizes=[2, 1]";
    check(columns, &[GRID, "i32[2] {7, -1}"], &["i32[2,2] {3, 1, 6, 4}"]);
    let per_row = "gather collapsed=[1] operand_batch=[0] indices_batch=[1] index_map=[1] index_vector=0 sizes=[1, 1]";
    check(per_row, &[GRID, "i32[1,2] {2, 0}"], &["i32[2] {3, 4}"]);
    let scatter = "scatter window=[1] index_map=[0] index_vector=1 combiner=@digits";
    check(
        scatter,
        &["i32[3] {7, 8, 9}", "i32[3] {-1, 0, 2}", "i32[3,2] {1, 2, 3, 4, 5, 6}"],
        &["i32[3] {723, 84, 95}"],
    );
}

#[test]
fn contractions() {
    let batched = "dot lhs_batch=[1] rhs_batch=[0] lhs_contracting=[0] rhs_contracting=[1] element=i32";
    check(batched, &[GRID, "i32[3,2] {1, 0, 0, 1, 1, 1}"], &["i32[3] {1, 5, 9}"]);
    check(
        "dot lhs_contracting=[0] rhs_contracting=[0] element=i32",
        &["i8[1] {-128}", "u8[1] {255}"],
        &["i32[] {-32640}"],
    );
    check("dot lhs_contracting=[0] rhs_contracting=[0] element=f32", &["f32[0,2] {}", "f32[0] {}"], &["f32[2] {0, 0}"]);
    let convolution = |attributes: &str| {
        let layout = "{batch=0 feature=1 spatial=[2]}";
        format!("convolution {attributes} input={layout} filter={layout} output={layout} element=i32")
    };
    let (line, taps) = ("i32[1,1,3] {1, 2, 3}", "i32[1,1,2] {10, 1}");
    check(&convolution("window=[{size=2 low=1 lhs_dilation=2}]"), &[line, taps], &["i32[1,1,5] {1, 10, 2, 20, 3}"]);
    check(
        &convolution("window=[{size=2 high=1 rhs_dilation=2 reversed=true}]"),
        &[line, taps],
        &["i32[1,1,2] {31, 2}"],
    );
    let scales = "i32[2,1,1] {10, 1}";
    check(&convolution("window=[{}] feature_groups=2"), &["i32[1,2,1] {3, 4}", scales], &["i32[1,2,1] {30, 4}"]);
    check(
        &convolution("window=[{}] batch_groups=2"),
        &["i32[4,1,1] {3, 4, 5, 6}", scales],
        &["i32[2,2,1] {30, 5, 40, 6}"],
    );
}

#[test]
fn reducers_see_their_operands_in_order() {
    check("reduce dimensions=[1, 0] reducer=@digits", &[GRID, "i32[] {9}"], &["i32[] {9123456}"]);
    check("reduce dimensions=[0] reducer=@add", &["i32[0,2] {}", "i32[] {9}"], &["i32[2] {9, 9}"]);
    check("cumulative dimension=1 reversed=true reducer=@digits", &[GRID], &["i32[2,3] {321, 32, 3, 654, 65, 6}"]);
    let window = "reduce_window window=[{size=3 stride=2 low=-1 high=2 lhs_dilation=2}] reducer=@digits";
    check(window, &["i32[3] {1, 2, 3}", "i32[] {9}"], &["i32[2] {9929, 9939}"]);
    let pool = "select_and_scatter window=[{size=2 low=1}] select=@ge scatter=@digits";
    check(pool, &["i32[3] {-5, -5, 7}", "i32[3] {1, 2, 3}", "i32[] {9}"], &["i32[3] {912, 9, 93}"]);
    let nowhere = "select_and_scatter window=[{size=1099511627776}] select=@ge scatter=@digits";
    check(nowhere, &["i32[2] {1, 2}", "i32[0] {}", "i32[] {9}"], &["i32[2] {9, 9}"]);
    let zeros = ["c64[1] {(0, 0)}", "c64[] {(-0.0, 0)}"];
    check("reduce dimensions=[0] reducer=@max_turned", &zeros, &["c64[] {(-0.0, 0)}"]);
}

#[test]
fn ties_keep_their_order() {
    let sorted = ["i32[4] {1, 1, 2, 2}", "u8[4] {1, 3, 0, 2}"];
    check("sort dimension=0 comparator=@by_key", &["i32[4] {2, 1, 2, 1}", "u8[4] {0, 1, 2, 3}"], &sorted);
    check("top_k k=4", &["f32[5] {-0.0, 3, nan, 0, 3}"], &["f32[4] {nan, 3, 3, 0}", "i32[4] {2, 1, 4, 3}"]);
}

#[test]
fn control_flow() {
    check("while condition=@less body=@double", &["i32[] {3}", "i32[] {20}"], &["i32[] {24}", "i32[] {20}"]);
    check("case branches=[@add, @digits]", &["i32[] {0}", "i32[] {3}", "i32[] {4}"], &["i32[] {7}"]);
    check("case branches=[@add, @digits]", &["i32[] {-1}", "i32[] {3}", "i32[] {4}"], &["i32[] {34}"]);
}

#[test]
fn linear_algebra_reads_one_triangle() {
    check("cholesky lower=true", &["f32[2,2] {4, nan, 2, 10}"], &["f32[2,2] {2, 0, 1, 3}"]);
    check("cholesky lower=false", &["f32[2,2] {1, 2, 2, 1}"], &["f32[2,2] {nan, nan, 0, nan}"]);
    let factor = "f32[2,2] {2, nan, 1, 4}";
    check("triangular_solve left_side=true lower=true", &[factor, "f32[2,1] {2, 9}"], &["f32[2,1] {1, 2}"]);
    check("triangular_solve left_side=false lower=true", &[factor, "f32[1,2] {4, 8}"], &["f32[1,2] {1, 2}"]);
}

#[test]
fn errors_name_their_cause() {
    let error = evaluate_op("fft kind=fft lengths=[1] source=\"spectrum\"", &["c64[1] {(1, 0)}"], 1).unwrap_err();
    assert_eq!(error.message, "spectrum: fft needs the runtime library");
    let identity = text::parse("hlo 1 @main(%x: f32[2]) { return %x }").unwrap();
    let error = evaluate(&identity, &[Tensor::scalar(1)], &Plain).unwrap_err();
    assert_eq!(
        (error.kind, &*error.message),
        (ErrorKind::Invalid, "expected f32[2] at position 0 of the arguments, found i32[]")
    );
}
