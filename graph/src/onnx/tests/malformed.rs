//! Damaged models give results or errors, never panics. `LUFFER_FUZZ_ROUNDS` makes the search longer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use luffer_hlo::{Computation, ElementType, Op, Shape};
use luffer_runtime::{CancelToken, Context};

use super::*;
use crate::helpers::product;

const INTS: [i64; 14] = [0, 1, -1, 2, -2, 3, 5, 64, 1 << 20, 1 << 31, 1 << 40, i64::MAX, i64::MIN, i64::MIN + 1];
const FLOATS: [f32; 8] = [0.0, -1.0, 0.3, 7.0, 1e30, 1e-30, f32::INFINITY, f32::NAN];

fn any<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn mutate_list<T: Copy>(random: &mut Rng, list: &mut Vec<T>, choices: &[T]) {
    match random.u8(..5) {
        0 => drop(list.pop()),
        1 => list.push(any(random, choices)),
        2 => list.fill(any(random, choices)),
        _ if list.is_empty() => {}
        _ => *random.choice(list.iter_mut()).unwrap() = any(random, choices),
    }
}

fn mutate_tensor(random: &mut Rng, tensor: &Tensor) -> Tensor {
    let mut shape = tensor.shape().clone();
    if shape.element.is_host() {
        return Tensor::scalar(1.0_f32);
    }
    match random.u8(..4) {
        0 => shape.element = any(random, ElementType::ALL),
        1 if shape.element.is_integer() => {
            let mut values = tensor.to_i64s();
            mutate_list(random, &mut values, &INTS);
            let changed = Tensor::vector(values).convert(shape.element).unwrap();
            return changed.reshape(&shape.dims).unwrap_or(changed);
        }
        1 => return Tensor::from_f64s(shape.clone(), &vec![any(random, &FLOATS).into(); shape.count()]).unwrap(),
        _ => {
            let mut dims = shape.dims.to_vec();
            mutate_list(random, &mut dims, &[0, 1, 2, 3]);
            shape = Shape::new(shape.element, &dims);
        }
    }
    let values: Vec<_> = tensor.to_f64s().into_iter().chain([1.0]).cycle().take(shape.count()).collect();
    Tensor::from_f64s(shape, &values).unwrap()
}

fn mutate_graph(random: &mut Rng, graph: &mut proto::Graph) {
    let Some(node) = random.choice(graph.node.iter_mut()) else { return };
    match (random.u8(..10), random.choice(node.attribute.iter_mut())) {
        (0, _) => drop(node.input.pop()),
        (1, _) => random.shuffle(&mut node.input),
        (2, _) => node.input.push(random.choice(&node.input).cloned().unwrap_or_default()),
        (3, _) => node.output.push(format!("extra{}", node.output.len())),
        (4, _) => drop(node.attribute.pop()),
        (5, _) => drop(if random.bool() { graph.input.pop() } else { graph.output.pop() }),
        (_, Some(proto::Attribute { graph: Some(inner), .. })) => mutate_graph(random, inner),
        (_, Some(proto::Attribute { int: Some(int), .. })) => *int = any(random, &INTS),
        (_, Some(proto::Attribute { float: Some(float), .. })) => *float = any(random, &FLOATS),
        (_, Some(attribute)) => mutate_list(random, &mut attribute.ints, &INTS),
        (_, None) => random.choice(node.input.iter_mut()).into_iter().for_each(String::clear),
    }
}

/// Whether it is quick to evaluate. A model may rightly ask for any amount of work.
fn is_light(computation: &Computation) -> bool {
    let is_short = |op: &Op| match op {
        Op::ReduceWindow { window, .. } => product(&window.iter().map(|d| d.size).collect::<Vec<_>>()) < 1000,
        op => op.regions().iter().all(|region| is_light(region)),
    };
    computation.values().all(|value| {
        product(&computation.shape(value).dims.iter().map(|&size| size.max(1)).collect::<Vec<_>>()) < 10_000
    }) && computation.instructions().iter().all(|instruction| is_short(&instruction.op))
}

/// Gives whether the model ran.
fn try_model(bytes: Vec<u8>, inputs: &[Tensor]) -> bool {
    let Ok(graph) = crate::onnx::read(bytes.into(), Registry::standard()).map(Arc::new) else { return false };
    let lowered = graph.as_cluster().lower(&graph, Checks::default(), &control::arguments(&graph, inputs));
    let cancel = CancelToken::with_timeout(Duration::from_millis(20)).unwrap();
    let library = Context { cancel: Some(&cancel), ..RUNTIME.context() };
    let needs_host = || graph.nodes().iter().any(|node| node.op.has_kernel());
    lowered.map_or_else(|_| needs_host(), |computation| is_light(&computation))
        && Interpreter::new(&library).run(&graph, inputs).is_ok()
}

#[test]
fn mutated_models_never_panic() {
    let rounds = std::env::var("LUFFER_FUZZ_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap());
    let (mut tried, mut ran, mut panics) = (0, 0, String::new());
    for (seed, (model, inputs)) in
        ops::cases().map(|case| (case.model, case.inputs)).chain(control::samples()).enumerate()
    {
        let (random, original) = (&mut Rng::with_seed(seed as u64), model.encode_to_vec());
        for _ in 0..rounds {
            let (mut model, mut inputs) = (proto::Model::decode(&original[..]).unwrap(), inputs.clone());
            for _ in 0..random.u8(1..4) {
                match (random.u8(..8), random.choice(inputs.iter_mut())) {
                    (0, _) => model.opset_import[0].version = random.i64(0..30),
                    (1..5, Some(input)) => *input = mutate_tensor(random, input),
                    _ => mutate_graph(random, model.graph.as_mut().unwrap()),
                }
            }
            let mut bytes = model.encode_to_vec();
            if random.u8(..8) == 0 {
                mutate_list(random, &mut bytes, &[0, 1, 2, 8, 10, 18, 0x7f, 0x80, 0xff]);
            }
            tried += 1;
            match catch_unwind(AssertUnwindSafe(|| try_model(bytes, &inputs))) {
                Ok(has_run) => ran += usize::from(has_run),
                Err(_) => {
                    panics += &format!("{:?} on {}\n", model.graph.unwrap().node, describe(&Ok(inputs)));
                    break;
                }
            }
        }
    }
    assert!(panics.is_empty(), "{panics}");
    assert!(ran * 10 > tried, "only {ran} of {tried} models were sound enough to run");
}
