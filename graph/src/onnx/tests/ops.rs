//! Every op against known results.

use std::collections::BTreeSet;

use super::*;

/// A model of one node, from `ops.txt`.
pub struct Case {
    pub text: &'static str,
    pub model: proto::Model,
    pub inputs: Vec<Tensor>,
    expected: Vec<&'static str>,
}

pub fn cases() -> impl Iterator<Item = Case> {
    include_str!("ops.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|text| {
        let (given, expected) = text.split_once(" => ").unwrap();
        let (mut parts, expected) = (given.split(" | "), expected.split(" | ").collect::<Vec<_>>());
        let (op, rest) = parts.next().unwrap().split_once('@').unwrap();
        let (version, attributes) = rest.split_once(' ').unwrap_or((rest, ""));
        let name = |(index, part)| if part == "_" { String::new() } else { format!("x{index}") };
        let slots: Vec<_> = parts.clone().enumerate().map(name).collect();
        let present: Vec<_> = slots.iter().filter(|name| !name.is_empty()).cloned().collect();
        let outputs = (0..expected.len()).map(|index| format!("y{index}")).collect::<Vec<_>>().join(",");
        let line = format!("{outputs} = {op}({}) {attributes}", slots.join(","));
        let model = graph(&present.join(","), &[&line], &outputs).model(version.parse().unwrap());
        Case { text, model, inputs: parts.filter(|&part| part != "_").map(tensor).collect(), expected }
    })
}

#[test]
fn each_case_gives_its_results_or_its_error() {
    let failure = |case: Case| {
        let outcome =
            case.model.read().and_then(|graph| Interpreter::new(&RUNTIME.context()).run(&graph, &case.inputs));
        let holds = match (&outcome, case.expected[0].strip_prefix("error: ")) {
            (Ok(found), None) => agree(&tensors(&case.expected), found),
            (Err(error), Some(part)) => error.message.contains(part),
            _ => false,
        };
        (!holds).then(|| format!("{}\n  found {}\n", case.text, describe(&outcome)))
    };
    let failures: String = cases().filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn every_op_has_a_case() {
    let with_own_tests = ["If", "Loop", "Scan", "SequenceMap", "Bernoulli", "Multinomial"];
    let covered: BTreeSet<_> = cases().filter_map(|case| case.text.split('@').next()).chain(with_own_tests).collect();
    let names = crate::onnx::ops().map(|op| op.to_string());
    let missing: Vec<_> = names.filter(|name| !covered.contains(&**name) && !name.starts_with("Random")).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn a_cast_from_strings_saturates_as_one_from_numbers_does() {
    let model = graph("x", &["text = Cast(x) to=8", "y = Cast(text) to=17"], "y").model(19);
    assert_gives(model.run(&["f32[3] {1000, -inf, 1.1}"]), &["f8e4m3fn[3] {0x7e, 0xfe, 0x39}"]);
}

#[test]
fn random_ops_have_their_distributions() {
    let draws = [
        ("RandomUniform() shape=[4000] low=2.0 high=4.0", "f32[]", 3.0, 1.0 / 3.0),
        ("RandomUniformLike(x) dtype=11", "i32[4000]", 0.5, 1.0 / 12.0),
        ("RandomNormal() shape=[4000] mean=1.0 scale=0.5", "f32[]", 1.0, 0.25),
        ("RandomNormalLike(x)", "f16[4000]", 0.0, 1.0),
        ("Multinomial(x) sample_size=4000", "f32[1,3] {0, -inf, 1.0986}", 1.5, 0.75),
        ("Bernoulli(quarters)", "f32[]", 0.25, 0.1875),
        ("Dropout(quarters, , on)", "f32[]", 0.25, 0.0625),
    ];
    for (call, input, mean, variance) in draws {
        let fixed =
            ["on := bool[] {true}", "size := i64[1] {4000}", "quarters = ConstantOfShape(size) value=f32[1]{0.25}"];
        let model = graph("x", &[&fixed[..], &[&format!("y = {call} seed=1.0")]].concat(), "y").model(22);
        let values = model.run(&[input]).unwrap()[0].to_f64s();
        let found = values.iter().sum::<f64>() / 4000.0;
        let spread = values.iter().map(|value| (value - found).powi(2)).sum::<f64>() / 4000.0;
        assert!((found - mean).abs() < 0.05 && (spread / variance - 1.0).abs() < 0.1, "{call}: {found}, {spread}");
    }
}

#[test]
fn a_seed_fixes_the_sequence_of_runs() {
    let two_runs = |attributes: &str| {
        let graph = graph("", &[&format!("y = RandomUniform() shape=[8] {attributes}")], "y").model(22).read().unwrap();
        [(); 2].map(|()| Interpreter::new(&RUNTIME.context()).run(&graph, &[]).unwrap())
    };
    let seeded = two_runs("seed=3.0");
    assert_ne!(seeded[0], seeded[1]);
    assert_eq!(seeded, two_runs("seed=3.0"));
    assert_ne!(seeded, two_runs("seed=4.0"));
    assert_ne!(two_runs(""), two_runs(""));
}

/// The sums are of each element times its number, with each block scaled to 1, from ONNX's reference implementation.
#[test]
fn block_formats_decode() {
    let formats = [
        ("q1_0", 128, 18, 3148.00),
        ("q2_0", 64, 18, -419.50),
        ("tq2_0", 256, 66, 28625.50),
        ("q4_0", 32, 18, 310.50),
        ("q4_1", 32, 20, 1241.99),
        ("q5_0", 32, 22, 73.34),
        ("q5_1", 32, 24, -163.39),
        ("q8_0", 32, 34, -26.22),
        ("q8_1", 32, 36, 92.89),
        ("q2_k", 256, 84, 60879.73),
        ("q3_k", 256, 110, -3349.21),
        ("q4_k", 256, 144, 612.47),
        ("q5_k", 256, 176, 3038.14),
        ("q6_k", 256, 210, 3027.73),
        ("q8_k", 256, 292, 71.75),
    ];
    for (format, elements, bytes, expected) in formats {
        let line = format!("y = DequantizePacked(x) format=gguf:{format} shape=[2,{elements}]");
        let blocks = Tensor::vector((0..2 * bytes).map(|position: usize| ((position * 37 + 11) % 239) as u8).collect());
        let graph = graph("x", &[&line], "y").model(29).read().unwrap();
        let decoded = Interpreter::new(&RUNTIME.context()).run(&graph, &[blocks]).unwrap()[0].to_f64s();
        let scaled = decoded.chunks(elements).flat_map(|block| {
            let greatest = block.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
            block.iter().map(move |value| value / greatest)
        });
        let found: f64 = scaled.zip(1..).map(|(value, number)| value * f64::from(number)).sum();
        assert!((found - expected).abs() < 0.02, "{format}: expected {expected}, found {found}");
    }
}
