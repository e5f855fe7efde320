//! Generated sorts against the evaluator, bit for bit, at lengths that reach each method.

use luffer::{Config, ElementType, Mode, Model, Service, Shape, Tensor};
use luffer_codegen::{Target, test_each_target};

use crate::support::strict_for;

/// Each has its own method, or lies just past the end of a vector.
const SHAPES: [[usize; 2]; 8] = [[3, 0], [2, 1], [5, 3], [3, 16], [2, 37], [2, 161], [9, 1000], [1, 5003]];

/// Random bits, where half of the rows draw on a few values: ties, both zeros, the extremes, and perhaps NaN.
fn random(shape: &Shape, rng: &mut fastrand::Rng) -> Tensor {
    let (bytes, top) = (shape.element.bytes(), 1u64 << (shape.element.bits() - 1));
    let mut data = Vec::new();
    for row in 0..shape.dims[0] {
        let few = [0, top, 1, top + 1, top >> 1, top - 1, u64::MAX];
        let mut bits = || match row % 4 {
            0 => rng.u64(..) & !(top >> 1),
            1 => few[rng.usize(..5)],
            2 => rng.u64(..),
            _ => few[rng.usize(..7)],
        };
        let mask = if shape.element == ElementType::Bool { 1 } else { u64::MAX };
        data.extend((0..shape.dims[1]).flat_map(|_| (bits() & mask).to_le_bytes().into_iter().take(bytes)));
    }
    Tensor::new(shape.clone(), data).unwrap()
}

test_each_target!(one_key_of_each_type, each_kind_of_comparator_at_each_length, prefixes_of_a_sort, top_k);

fn check(target: Target, text: &str) {
    let computation = luffer_hlo::text::parse(&format!("hlo 1 {text}")).unwrap();
    let mut rng = fastrand::Rng::with_seed(7);
    let inputs: Vec<Tensor> = computation.parameter_shapes().iter().map(|shape| random(shape, &mut rng)).collect();
    let model = Model::from_computation("sort", computation);
    let run = |config| Service::new(config).unwrap().session(&model).unwrap().run(&inputs).unwrap();
    assert!(run(strict_for(target)) == run(Config::new(Mode::Off)), "{text}");
}

/// Sorts `%x` of `element`s, and `%y` of `i16`s, by a comparator on `%a`, `%b`, `%i` and `%j`.
fn sort(element: &str, [rows, length]: [usize; 2], comparator: &str, dimension: usize, then: &str) -> String {
    format!(
        "@first(%a: {element}[], %b: {element}[], %i: i16[], %j: i16[]) {{ {comparator} return %r }}
        @main(%x: {element}[{rows},{length}], %y: i16[{rows},{length}]) {{
            %p, %q = sort(%x, %y) dimension={dimension} comparator=@first {then} }}"
    )
}

fn one_key_of_each_type(target: Target) {
    let elements = ["bool", "i8", "u16", "i32", "u32", "i64", "u64", "f32", "f64"];
    for (number, element) in elements.into_iter().enumerate() {
        for shape in [[4, 37], [4, 300]] {
            let comparator = format!("%r = compare(%a, %b) direction={}", ["lt", "gt"][number % 2]);
            check(target, &sort(element, shape, &comparator, 1, "return %p, %q"));
        }
    }
}

fn each_kind_of_comparator_at_each_length(target: Target) {
    let lexicographic = "%less = compare(%a, %b) direction=lt total_order=true
        %same = compare(%a, %b) direction=eq total_order=true
        %rest = compare(%i, %j) direction=gt %tie = and(%same, %rest) %r = or(%less, %tie)";
    let no_order = "%c = convert(%j) to=f32 %r = compare(%a, %c) direction=le";
    for shape in SHAPES {
        for comparator in ["%r = compare(%a, %b) direction=lt total_order=true", lexicographic, no_order] {
            check(target, &sort("f32", shape, comparator, 1, "return %p, %q"));
        }
    }
    check(target, &sort("f32", [200, 5], lexicographic, 0, "return %q"));
}

fn prefixes_of_a_sort(target: Target) {
    for (element, wanted) in [("f32", 1), ("f64", 7), ("u8", 100)] {
        let then = format!("%s = slice(%p) ranges=[0:4, 0:1] %t = slice(%q) ranges=[1:4, 0:{wanted}] return %s, %t");
        check(target, &sort(element, [4, 1003], "%r = compare(%a, %b) direction=gt", 1, &then));
    }
}

fn top_k(target: Target) {
    for element in ["f32", "f64", "u32", "i8", "bf16"] {
        for (length, k) in [(5, 5), (8, 2), (70, 1), (1003, 9), (3001, 200)] {
            check(target, &format!("@main(%x: {element}[4,{length}]) {{ %p, %q = top_k(%x) k={k} return %p, %q }}"));
        }
    }
}
