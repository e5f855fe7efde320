//! Bad input gets an error that says where and why.

use std::fmt::Write;

use expect_test::expect;
use fastrand::Rng;

use super::*;
use crate::{Error, ErrorKind};

fn error_of(body: &str) -> Error {
    run(&format!("func.func @main(%x: tensor<2xf32>) {{\n{body}\nreturn\n}}"), &[Tensor::vector(vec![0_f32; 2])])
        .unwrap_err()
}

#[test]
fn errors_name_their_line() {
    let bodies = [
        "%0 = stablehlo.add %x, %y : tensor<2xf32>",
        "%0 = stablehlo.reshape %x : (tensor<2xf32>) -> tensor<3xf32>",
        r#"%0 = stablehlo.abs %x : (tensor<2xf32>) -> tensor<2xi32> loc("model.py":9:1)"#,
        "%0 = stablehlo.constant dense<[1, 2, 3]> : tensor<2xi8>",
        "%0 = stablehlo.constant dense<300> : tensor<i8>",
        "%0 = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xf80>",
        r#"%0 = "stablehlo.infeed"(%x) : (tensor<2xf32>) -> tensor<2xf32>"#,
        r#"%0 = "stablehlo.all_gather"(%x) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<4xf32>"#,
        "call @main(%x) : (tensor<2xf32>) -> ()",
    ];
    expect![[r#"
        line 2, column 26: %y is not defined
        line 2, column 1: reshape: reshape(f32[2]): expected 2 elements, found 3 in f32[3]
        line 2, column 1: model.py:9: abs: expected i32[2] as declared, found f32[2]
        line 2, column 40: expected 2 elements, found 3
        line 2, column 34: expected a value of type i8, found `300`
        line 2, column 60: element type f80 is not supported
        line 2, column 1: infeed: this op is not supported
        line 2, column 1: all_gather: expected ids below 1 in `replica_groups`, found 1
        @main calls itself, which is not supported
    "#]]
    .assert_eq(&bodies.map(|body| error_of(body).message + "\n").concat());
}

#[test]
fn input_past_a_limit_is_refused() {
    let mut doubling = String::from("call @f0() : () -> ()\n");
    for level in 0..60 {
        let call = format!("call @f{}() : () -> ()\n", level + 1);
        write!(doubling, "return }}\nfunc.func private @f{level}() {{\n{call}{call}").unwrap();
    }
    let chain: String =
        (0..500).map(|n| format!("call @f{n}() : () -> ()\nreturn }}\nfunc.func @f{n}() {{\n")).collect();
    let bodies = [
        doubling,
        chain,
        r#""stablehlo.case"() ({"#.repeat(10_000),
        format!("%0 = stablehlo.abs %x {{a = {}", "[".repeat(10_000)),
        format!("%0 = stablehlo.abs %x : {}", "tuple<".repeat(10_000)),
        "%0 = stablehlo.iota dim = 0 : tensor<99999999x99999999xi8>".into(),
        format!("%0 = stablehlo.abs %x : tensor<{}f32>", "1x".repeat(65)),
        "%size = stablehlo.constant dense<4611686018427387904> : tensor<2xi64>
         %end = stablehlo.constant dense<1.0> : tensor<f32>
         %0 = stablehlo.rng %end, %end, %size, distribution = UNIFORM
           : (tensor<f32>, tensor<f32>, tensor<2xi64>) -> tensor<?x?xf32>"
            .into(),
    ];
    for error in bodies.map(|body| error_of(&body)) {
        assert_eq!(error.kind, ErrorKind::Limit, "{error}");
    }
}

#[test]
fn aliases_cannot_build_what_would_be_refused_if_written_out() {
    let tuples = format!("!t = tensor<f32>\n{}", "!t = tuple<!t, !t>\n".repeat(15));
    let arguments: String = (0..100).map(|n| format!("%x{n}: !t, ")).collect();
    for text in [
        format!("#a = []\n{}", "#a = [#a]\n".repeat(100_000)),
        format!("#a = {{n}}\n{}", "#a = {dimension_numbers = #a, dimension_numbers = #a}\n".repeat(60)),
        format!("{tuples}func.func @main({arguments}) {{ return }}"),
    ] {
        assert_eq!(Module::parse(&text).unwrap_err().kind, ErrorKind::Limit);
    }
}

/// Reads and lowers mutants of `files`, of which some must be accepted and most refused.
fn mutants_never_panic(files: &[&[u8]], mutate: impl Fn(&mut Vec<u8>, &mut Rng)) {
    let count = std::env::var("LUFFER_TEST_MUTANTS").map_or(1500, |count| count.parse().unwrap());
    let is_refused = |&seed: &u64| {
        let mut random = Rng::with_seed(seed);
        let mut file = random.choice(files).unwrap().to_vec();
        (0..random.usize(1..3)).for_each(|_| mutate(&mut file, &mut random));
        let outcome = std::panic::catch_unwind(|| {
            let length = [Shape::new(crate::ElementType::I32, &[4])];
            Test::read_all(&file).map(drop).or_else(|_| Module::read(&file)?.lower(&length).map(drop))
        });
        let error = outcome.unwrap_or_else(|_| panic!("seed {seed}: {}", file.escape_ascii())).err();
        error.inspect(|error| assert_ne!(error.kind, ErrorKind::Internal, "seed {seed}: {error}")).is_some()
    };
    let refused = (0..count).filter(is_refused).count() as u64;
    assert!((count / 2..count).contains(&refused), "{refused} of {count} were refused");
}

#[test]
fn mutated_text() {
    const NUMBERS: [&str; 8] = ["0", "1", "2", "-1", "65", "4294967296", "9223372036854775807", "-9223372036854775808"];
    let helper = &FIRST[FIRST.find("func.func private").unwrap()..];
    let functions = FIRST.split("\n\n").chain(LATER.split("\n\n")).filter(|part| part.starts_with("func.func @"));
    let files: Vec<_> = functions.map(|function| format!("{function}\n{helper}")).chain([SYMBOLIC.into()]).collect();
    let words: Vec<_> = FIRST.split([' ', '\n']).chain(SYMBOLIC.split(' ')).collect();
    mutants_never_panic(&Vec::from_iter(files.iter().map(String::as_bytes)), |file, random| {
        let at = random.usize(..=file.len());
        let next = |from: usize, is: fn(&u8) -> bool| file[from..].iter().position(is).map_or(file.len(), |n| from + n);
        let (digit, space) = (next(at, u8::is_ascii_digit), next(at, u8::is_ascii_whitespace));
        let word = (space + 1).min(file.len());
        let (range, text) = match random.u8(..8) {
            0 => (at..file.len(), ""),
            1 => (at..space, random.choice(["", "é", "\0", "\"", "?", "(", "]", ">", "#", "\\"]).unwrap()),
            2..5 => (word..next(word, u8::is_ascii_whitespace), *random.choice(&words).unwrap()),
            _ => (digit..next(digit, |byte| !byte.is_ascii_digit()), random.choice(NUMBERS).unwrap()),
        };
        file.splice(range, text.bytes());
    });
}

#[test]
fn mutated_bytecode() {
    mutants_never_panic(&[FIRST_ARTIFACTS[0], FIRST_ARTIFACTS[1], LATER_ARTIFACT], |file, random| {
        let at = random.usize(..file.len());
        match random.u8(..20) {
            0 => file.truncate(at + 1),
            1..8 => file[at] = random.u8(..),
            // Another number of one byte.
            _ => file[at] = random.u8(..40) << 1 | 1,
        }
    });
}
