//! Sizes that vary from call to call.

use luffer::graph::{GraphBuilder, Node};
use luffer::hlo::PadDimension;
use luffer::{
    Config, Dimension, ElementType, Mode, Model, Service, Session, SessionOptions, Shape, Tensor, TensorType,
};
use luffer_codegen::{Target, test_each_target};

use crate::support::{Folder, assert_close, assert_contains, floats, onnx_chain, strict_for, wave};

/// The means of `softmax(x · weights)` over the length.
fn pooled() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", floats("batch length 48")).unwrap();
    let weights = graph.constant(wave(&[48, 80])).unwrap();
    let product = graph.add(Node::new("MatMul", [x, weights])).unwrap();
    let shares = graph.add(Node::new("Softmax", [product]).attribute("axis", 1_i64)).unwrap();
    let axes = graph.constant(Tensor::vector(vec![1_i64])).unwrap();
    let means = graph.add(Node::new("ReduceMean", [product, axes])).unwrap();
    graph.finish("pooled", [shares, means]).unwrap()
}

fn session(config: Config, model: &Model, dynamic: &[(&str, Option<usize>)]) -> Session {
    let options =
        dynamic.iter().fold(SessionOptions::default(), |options, &(name, most)| options.dynamic_size(name, most));
    Service::new(config).unwrap().session_with(model, &options).unwrap()
}

#[track_caller]
fn run_and_compare(session: &Session, inputs: &[Tensor]) {
    let expected = Service::new(Config::new(Mode::Off)).unwrap().session(session.model()).unwrap().run(inputs).unwrap();
    assert_close(&session.run(inputs).unwrap(), &expected);
}

fn signatures(session: &Session) -> Vec<String> {
    let clusters = session.service().stats().clusters;
    clusters.iter().flat_map(|cluster| &cluster.signatures).map(|it| it.signature.clone()).collect()
}

test_each_target!(declared_sizes_compile_once_for_each_range);

fn declared_sizes_compile_once_for_each_range(target: Target) {
    let session = session(strict_for(target), &pooled(), &[("batch", None), ("length", None)]);
    for (batch, length) in [(2, 9), (4, 32), (3, 17), (2, 13), (1, 33), (1, 128), (1, 1), (0, 7)] {
        run_and_compare(&session, &[wave(&[batch, length, 48])]);
    }
    let expected = ["x: f32[2..4,9..32,48]", "x: f32[1,33..128,48]", "x: f32[1,1,48]", "x: f32[0,2..8,48]"];
    assert_eq!(signatures(&session), expected);
    assert_eq!(session.service().stats().total.failed_compiles, 0);
}

#[test]
fn a_maximum_makes_one_range_and_other_sizes_stay_exact() {
    let session = session(Config::new(Mode::Strict), &pooled(), &[("x[1]", Some(200))]);
    for (batch, length) in [(1, 2), (1, 200), (2, 50), (1, 201)] {
        run_and_compare(&session, &[wave(&[batch, length, 48])]);
    }
    assert_eq!(signatures(&session), ["x: f32[1,2..200,48]", "x: f32[2,2..200,48]", "x: f32[1,201..512,48]"]);

    let options = SessionOptions::default().dynamic_size("lenght", None);
    let error = session.service().session_with(&pooled(), &options).unwrap_err();
    assert_eq!(
        error.message,
        "no input or open dimension is named 'lenght'; the model's open dimensions are 'batch', 'length'"
    );
}

#[test]
fn only_auto_finds_the_sizes_that_vary() {
    for (mode, count) in [(Mode::Auto, 2), (Mode::Strict, 4), (Mode::Lazy, 4), (Mode::Off, 4)] {
        let session = session(Config::new(mode), &pooled(), &[]);
        [5, 9, 13, 30].into_iter().for_each(|length| run_and_compare(&session, &[wave(&[3, length, 48])]));
        assert_eq!(signatures(&session).len(), count, "{mode}");
        if mode == Mode::Auto {
            let reason = &session.service().stats().clusters[0].signatures[1].miss_reason;
            assert_eq!(reason, "x: f32[3,9..32,48], was f32[3,5,48]");
        }
    }
}

#[test]
fn auto_specialises_a_size_that_stays_hot() {
    let session = session(Config::default(), &pooled(), &[("length", None)]);
    let x = [wave(&[4, 500, 48])];
    while signatures(&session).len() < 2 {
        session.run(&x).unwrap();
    }
    run_and_compare(&session, &x);
    assert_eq!(signatures(&session), ["x: f32[4,129..512,48]", "x: f32[4,500,48]"]);
    assert_eq!(session.service().stats().clusters[0].signatures[1].counts.hits, 1);
}

#[test]
fn a_node_that_needs_an_exact_size_gets_it_and_is_named() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", floats("batch length 1")).unwrap();
    let spectrum = graph.add(Node::new("DFT", [x]).named("spectrum")).unwrap();
    let model = graph.finish("dft", [spectrum]).unwrap();
    let session = session(Config::new(Mode::Strict), &model, &[("length", None)]);
    [6, 8, 6].into_iter().for_each(|length| run_and_compare(&session, &[wave(&[1, length, 1])]));
    assert_eq!(signatures(&session), ["x: f32[1,6,1]", "x: f32[1,8,1]"]);
    let part = session.explain(Some(&[wave(&[1, 6, 1])])).unwrap().remove(0);
    assert_eq!(part.compiled.unwrap().unwrap().sizes.exact, ["length, for 'spectrum'"]);
}

#[test]
fn sizes_that_the_model_rejects_are_an_error_and_spoil_nothing() {
    let mut graph = GraphBuilder::new();
    let [x, y] = [("x", "m"), ("y", "n")].map(|(name, dims)| graph.input(name, floats(dims)).unwrap());
    let sum = graph.add(Node::new("Add", [x, y]).named("sum")).unwrap();
    let session = session(Config::new(Mode::Strict), &graph.finish("add", [sum]).unwrap(), &[("m", None), ("n", None)]);
    for length in [3, 5] {
        assert_contains(&session.run(&[wave(&[length]), wave(&[7])]).unwrap_err().message, "node 'sum'");
        run_and_compare(&session, &[wave(&[length]), wave(&[length])]);
    }
    assert_eq!(session.service().stats().total.compiles, 1);
}

#[test]
fn a_length_that_the_data_decides_is_a_run_time_size() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", &Shape::new(ElementType::F32, &[30])).unwrap();
    let count = graph.input("count", &Shape::new(ElementType::I64, &[1])).unwrap();
    let zero = graph.constant(Tensor::vector(vec![0_i64])).unwrap();
    let head = graph.add(Node::new("Slice", [x, zero, count])).unwrap();
    let shares = graph.add(Node::new("Softmax", [head])).unwrap();
    let session = session(Config::new(Mode::Strict), &graph.finish("head", [shares]).unwrap(), &[("count", None)]);
    (9..30_i64).for_each(|count| run_and_compare(&session, &[wave(&[30]), Tensor::vector(vec![count])]));
    assert_eq!(session.service().stats().total.compiles, 1);
}

#[test]
fn a_host_loop_that_grows_its_state_compiles_for_ranges() {
    let mut body = GraphBuilder::new();
    body.input("iteration", &Shape::scalar(ElementType::I64)).unwrap();
    let more = body.input("more", &Shape::scalar(ElementType::Bool)).unwrap();
    let rows = body.input("rows", floats("n 40")).unwrap();
    let weights = body.input("weights", TensorType::default()).unwrap();
    let axes = body.constant(Tensor::vector(vec![0_i64])).unwrap();
    let mean = body.add(Node::new("ReduceMean", [rows, axes])).unwrap();
    let next = body.add(Node::new("MatMul", [mean, weights])).unwrap();
    let next = body.add(Node::new("Tanh", [next])).unwrap();
    let longer = body.add(Node::new("Concat", [rows, next]).attribute("axis", 0_i64)).unwrap();
    let body = body.finish("body", [more, longer]).unwrap();

    let mut graph = GraphBuilder::new();
    let first = graph.input("first", floats("start 40")).unwrap();
    let [trips, weights] = [Tensor::scalar(100_i64), wave(&[40, 40])].map(|value| graph.constant(value).unwrap());
    let repeat = Node::new("Loop", [Some(trips), None, Some(first)]).subgraph("body", &body).capturing([weights]);
    let all = graph.add(repeat).unwrap();
    let session = session(Config::new(Mode::Strict), &graph.finish("grow", [all]).unwrap(), &[("start", None)]);
    run_and_compare(&session, &[wave(&[1, 40])]);
    // The captured weights are no part of the body's signature.
    assert_eq!(signatures(&session).iter().filter(|it| it.contains("rows") && !it.contains("40,40")).count(), 5);

    let parts = session.explain(Some(&[wave(&[1, 40])])).unwrap();
    let (title, body) = &parts[0].within[0].1[0].within[0];
    assert_eq!((&**title, body[0].compiled.as_ref().map(Result::is_ok)), ("body", Some(true)));
}

#[test]
fn weights_in_compiled_branches_are_prepared_once() {
    let branch = |scale: f32| {
        let mut graph = GraphBuilder::new();
        let [x, bytes] = ["x", "bytes"].map(|name| graph.input(name, TensorType::default()).unwrap());
        let scale = graph.constant(Tensor::scalar(scale)).unwrap();
        let weights = graph.add(Node::new("DequantizeLinear", [bytes, scale])).unwrap();
        let product = graph.add(Node::new("MatMul", [x, weights])).unwrap();
        graph.finish("branch", [product]).unwrap()
    };
    let mut graph = GraphBuilder::new();
    let flag = graph.input("flag", &Shape::scalar(ElementType::Bool)).unwrap();
    let x = graph.input("x", &Shape::new(ElementType::F32, &[2, 128])).unwrap();
    let bytes =
        graph.constant(Tensor::from_vec(&[128, 128], (0..128 * 128).map(|at| at as i8).collect()).unwrap()).unwrap();
    let choice = Node::new("If", [flag]).subgraph("then_branch", &branch(0.5)).subgraph("else_branch", &branch(0.25));
    let y = graph.add(choice.capturing([x, bytes])).unwrap();
    let session = session(Config::new(Mode::Strict), &graph.finish("choice", [y]).unwrap(), &[]);
    let inputs = |flag| [Tensor::from_bools(&[], [flag]).unwrap(), wave(&[2, 128])];
    [true, false].into_iter().for_each(|flag| run_and_compare(&session, &inputs(flag)));
    let artifact = session.explain(Some(&inputs(true))).unwrap().remove(0).compiled.unwrap().unwrap().artifact;
    assert!(artifact.workspace_bytes < 128 * 128, "{}", artifact.workspace_bytes);
}

#[test]
fn a_function_of_sizes_and_a_symbolic_module_compile_once() {
    let declared = TensorType::new(ElementType::F32, [Dimension::Unknown]);
    let mean = Model::from_function("mean", [declared], 1, |b, x| {
        let length = b.convert(b.size(&b.sizes(x[0])[0])?, ElementType::F32)?;
        Ok(vec![b.div(b.sum(x[0], &[0])?, length)?])
    });
    let text = "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
        %y = stablehlo.multiply %x, %x : tensor<?xf32>
        return %y : tensor<?xf32>
    }";
    for model in [mean, Model::parse("square", text).unwrap()] {
        let session = session(Config::new(Mode::Strict), &model, &[("arr_0", None)]);
        (9..20).for_each(|length| run_and_compare(&session, &[wave(&[length])]));
        assert_eq!(signatures(&session), ["arr_0: f32[9..32]"]);
    }
}

test_each_target!(weights_that_are_exactly_halves_give_the_same_bits_from_half_the_bytes);

fn weights_that_are_exactly_halves_give_the_same_bits_from_half_the_bytes(target: Target) {
    let (x, shape) = (wave(&[1, 200]), [200, 256]);
    let product = |weights: Vec<f32>| {
        let mut graph = GraphBuilder::new();
        let input = graph.input("x", x.shape()).unwrap();
        let weights = graph.constant(Tensor::from_vec(&shape, weights).unwrap()).unwrap();
        let y = graph.add(Node::new("MatMul", [input, weights])).unwrap();
        let session = session(strict_for(target), &graph.finish("product", [y]).unwrap(), &[]);
        let lowered = session.lower(std::slice::from_ref(&x)).unwrap().remove(0);
        (session.run(std::slice::from_ref(&x)).unwrap().remove(0), lowered.options.narrow_weights)
    };
    for element in [ElementType::Bf16, ElementType::F16] {
        let scaled = |(at, value): (usize, &f32)| value * if at % 3 == 0 { 1e-5 } else { 1.0 };
        let weights = Tensor::vector::<f32>(wave(&shape).view().iter().enumerate().map(scaled).collect());
        let mut weights = weights.convert(element).unwrap().convert(ElementType::F32).unwrap().view().into_owned();
        let (narrow, found) = product(weights.clone());
        // This reaches only the first column.
        weights[0] = 0.1;
        let (wide, none) = product(weights);
        assert_eq!((found, none), (vec![(1, luffer_codegen::Narrow::Half(element))], vec![]));
        assert_eq!(narrow.bytes()[4..], wide.bytes()[4..]);
    }
}

#[test]
fn the_cache_says_which_size_varies_and_is_warmed_for_ranges() {
    let folder = Folder::new();
    folder.write("m.onnx", onnx_chain(&[("", "Exp"), ("", "Softmax")]));
    folder.succeed("cache warm m.onnx --shape length=5..8");
    let advice = "length has 4 values, from 5 to 8. With the mode `auto`, one compile serves a range of sizes";
    assert_contains(&folder.succeed("cache stats"), advice);
    folder.succeed("cache report --output report.html");
    assert_contains(&std::fs::read_to_string(folder.path("report.html")).unwrap(), "give --dynamic length");

    folder.succeed("cache clear");
    assert_contains(
        &folder.succeed("cache warm m.onnx --dynamic length --shape length=1..100000"),
        "stored 13 signatures",
    );
    assert_contains(&folder.succeed("cache ls"), "t0: f32[513..1024]");
    folder.succeed("run m.onnx --mode strict --dynamic length --random-inputs --shape length=777");
    assert_contains(&folder.succeed("cache ls --sort hits"), "13 entries");
    assert_contains(&folder.succeed("cache stats --json"), "\"hits\":1,");
    assert_contains(&folder.succeed("explain m.onnx --shape length=40"), "length = 33..128");
}

#[test]
fn a_merged_model_runs_in_pieces_and_no_compile_fails() {
    let session = session(Config::new(Mode::Strict), &crate::aot::merged(), &[("n", None)]);
    for length in 9..19 {
        run_and_compare(&session, &[wave(&[length]), Tensor::from_bools(&[1], [length % 2 == 0]).unwrap()]);
    }
    let counts = session.service().stats().total;
    assert_eq!((counts.compiles, counts.failed_compiles), (2, 0));
}

#[test]
fn a_reduction_may_be_read_both_through_a_mask_and_directly() {
    let model = Model::from_function("twice", [floats("n 8")], 1, |b, x| {
        let sums = b.sum(x[0], &[1])?;
        let padding = [PadDimension { low: 0, high: 1, interior: 0 }];
        let longer = b.pad(sums, b.scalar(ElementType::F32, 0)?, &padding)?;
        Ok(vec![b.add(b.slice_sized(longer, 0, 0.into(), b.sizes(sums)[0].clone(), 1)?, sums)?])
    });
    let session = session(Config::new(Mode::Strict), &model, &[("n", None)]);
    [2, 3].into_iter().for_each(|rows| run_and_compare(&session, &[wave(&[rows, 8])]));
    assert_eq!(signatures(&session), ["arr_0: f32[2..4,8]"]);
}

#[test]
fn a_cache_that_grows_gets_one_wide_range() {
    let session = session(Config::default(), &crate::state::decoder(), &[]);
    for past in 0..140 {
        run_and_compare(&session, &[wave(&[1, 2, 1, 24]), wave(&[1, 2, past, 24])]);
    }
    let ranges: Vec<_> = signatures(&session).into_iter().filter(|it| it.contains("..")).collect();
    assert_eq!(ranges, ["x: f32[1,2,1,24], past.keys: f32[1,2,2..512,24]"]);
}
