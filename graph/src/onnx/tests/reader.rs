//! Reading: functions, weights, refusals and limits.

use std::fs;
use std::path::Path;

use luffer_hlo::ErrorKind;

use super::*;
use crate::Dimension;

fn function(name: &str, lines: &[&str], defaults: &[&str]) -> proto::Function {
    proto::Function {
        name: name.into(),
        domain: "local".into(),
        input: names("a"),
        output: names("b"),
        node: lines.iter().map(|line| node(line)).collect(),
        defaults: defaults.iter().map(|text| attribute(text)).collect(),
        ..Default::default()
    }
}

fn with_weight(weight: proto::Tensor) -> proto::Model {
    proto::Graph { initializer: vec![proto::Tensor { name: "w".into(), ..weight }], ..graph("", &[], "w") }.model(21)
}

#[test]
fn functions_are_inlined_with_their_attributes() {
    let mut model = graph("x", &["y = local.Twice(x)", "z = local.Leak(x) slope=0.25"], "y, z").model(17);
    model.functions = vec![
        function("Leak", &["b = LeakyRelu(a) alpha=@slope"], &["slope=0.5"]),
        function("Twice", &["x = local.Leak(a)", "b = local.Leak(x)"], &[]),
    ];
    assert_gives(model.run(&["f32[2] {-8, 1}"]), &["f32[2] {-2, 1}", "f32[2] {-2, 1}"]);
}

#[test]
fn recursive_and_exploding_functions_are_refused() {
    let mut model = graph("x", &["y = local.F0(x)"], "y").model(17);
    model.functions = vec![function("F0", &["b = local.F0(a)"], &[])];
    assert_eq!(model.read().unwrap_err().kind, ErrorKind::Limit);
    let doubling = |level: usize| {
        let next = if level == 40 { "Neg".into() } else { format!("local.F{}", level + 1) };
        function(&format!("F{level}"), &[&format!("t = {next}(a)"), &format!("b = {next}(t)")], &[])
    };
    model.functions = (0..=40).map(doubling).collect();
    assert_fails(model.read(), "expand to over 1000000 nodes");
}

#[test]
fn a_default_graph_that_names_itself_is_refused() {
    let choice = "b = If(a) then_branch=@g else_branch=@g";
    let mut model = graph("x", &["y = local.F(x)"], "y").model(17);
    let default =
        proto::Attribute { name: "g".into(), graph: Some(graph("", &[choice], "b").into()), ..Default::default() };
    model.functions = vec![proto::Function { defaults: vec![default], ..function("F", &[choice], &[]) }];
    assert_fails(model.read(), "passes a graph to a function");
}

#[test]
fn an_unnamed_part_of_a_split_still_counts() {
    assert_gives(graph("x", &["y, = Split(x)"], "y").model(13).run(&["i32[2] {1, 2}"]), &["i32[1] {1}"]);
}

#[test]
fn deep_subgraphs_are_refused() {
    let nest =
        |inner, _| graph("", &["y = If(c)"], "y").with("then_branch", inner).with("else_branch", graph("", &[], "c"));
    let nested = |depth| {
        proto::Graph { input: graph("c", &[], "").input, ..(0..depth).fold(graph("", &[], "c"), nest) }.model(17)
    };
    assert_gives(nested(20).run(&["bool[] {true}"]), &["bool[] {true}"]);
    assert!(nested(200).read().is_err());
}

#[test]
fn nodes_may_come_in_any_order_but_not_in_a_cycle() {
    assert_gives(graph("x", &["z = Neg(y)", "y = Abs(x)"], "z").model(17).run(&["i32[] {3}"]), &["i32[] {-3}"]);
    assert_fails(graph("x", &["z = Neg(y)", "y = Add(x, z)"], "z").model(17).read(), "depends on itself");
    assert_fails(graph("x", &["y = Neg(x)", "y = Abs(x)"], "y").model(17).read(), "two tensors are named 'y'");
}

#[test]
fn a_chain_of_100_000_nodes_needs_no_deep_stack() {
    let lines: Vec<_> = (0..100_000).rev().map(|link| format!("t{} = Neg(t{link})", link + 1)).collect();
    let graph = graph("t0", &lines.iter().map(String::as_str).collect::<Vec<_>>(), "t100000").model(17).read().unwrap();
    let inputs = tensors(&["i32[2] {1, -2}"]);
    let computation =
        graph.as_cluster().lower(&graph, Checks::default(), &control::arguments(&graph, &inputs)).unwrap();
    assert_gives(luffer_hlo::eval::evaluate(&computation, &inputs, &RUNTIME.context()), &["i32[2] {1, -2}"]);
}

#[test]
fn all_unsupported_ops_are_listed_at_once() {
    let lines = ["a = Odd(x)", "b = Odd(a)", "c = com.microsoft.BeamSearch(b)", "y = If(c)"];
    let model = graph("x", &lines, "y").with("then_branch", graph("", &["z = my.Inner(x)"], "z")).model(17);
    for part in ["Odd (2 nodes), com.microsoft.BeamSearch, my.Inner", "register its definition", "the decoder alone"] {
        assert_fails(model.read(), part);
    }
    assert_fails(graph("x", &["y = Neg(x)"], "y").model(99).read(), "or older, found 99");
}

#[test]
fn inputs_keep_their_symbolic_dimensions() {
    let mut graph = graph("x, w", &["w := f32[] {1}"], "x");
    let dims = [(None, "batch"), (Some(3), ""), (Some(-1), "")]
        .map(|(size, symbol)| proto::Dimension { size, symbol: symbol.into() });
    graph.input[0].declared.tensor =
        Some(proto::TensorType { element: 1, shape: Some(proto::Shape { dims: dims.into() }) });
    let graph = graph.model(17).read().unwrap();
    let &[input] = graph.inputs() else { panic!("an input with an initializer is a weight") };
    let expected = [Dimension::Symbol("batch".into()), Dimension::Fixed(3), Dimension::Unknown];
    assert_eq!(graph.tensor(input).declared.dims.as_deref(), Some(&expected[..]));
}

#[test]
fn weights_come_packed_in_fields_or_sparse() {
    let of = |data_type| proto::Tensor { dims: vec![3], data_type, ..Default::default() };
    for (weight, expected) in [
        (proto::Tensor { raw_data: Some(vec![0xf7, 0x08].into()), ..of(22) }, "i4[3] {7, -1, -8}"),
        (proto::Tensor { int32_data: vec![0b10_01_11], ..of(25) }, "u2[3] {3, 1, 2}"),
        (proto::Tensor { int32_data: vec![0x3c00, 0xc000, 0], ..of(10) }, "f16[3] {1, -2, 0}"),
        (proto::Tensor { int32_data: vec![0, 2, 1], ..of(9) }, "bool[3] {false, true, true}"),
        (proto::Tensor { uint64_data: vec![1, 2, 3], ..of(12) }, "u32[3] {1, 2, 3}"),
    ] {
        assert_gives(with_weight(weight).run(&[]), &[expected]);
    }
    let (values, indices) = (stored("w", &tensor("f32[2] {5, 6}")), stored("", &tensor("i64[2,2] {0, 1, 1, 0}")));
    let sparse_initializer = vec![proto::SparseTensor { values, indices, dims: vec![2, 2] }];
    assert_gives(
        proto::Graph { sparse_initializer, ..graph("", &[], "w") }.model(17).run(&[]),
        &["f32[2,2] {0, 5, 6, 0}"],
    );
}

#[test]
fn a_few_bytes_cannot_ask_for_a_terabyte() {
    let empty = proto::Tensor { dims: vec![1 << 38], data_type: 1, ..Default::default() };
    assert_fails(with_weight(empty).read(), "expected 1099511627776 bytes");
    let (values, indices) = (stored("w", &tensor("f32[0]")), stored("", &tensor("i64[0]")));
    let sparse_initializer = vec![proto::SparseTensor { values, indices, dims: vec![1 << 38] }];
    assert_fails(proto::Graph { sparse_initializer, ..graph("", &[], "w") }.model(17).read(), "expand to more than");
    let filled = graph("", &["size := i64[2] {4000000, 4000000}", "y = ConstantOfShape(size)"], "y").model(17);
    assert_eq!(filled.run(&[]).unwrap_err().kind, ErrorKind::Limit);
}

/// Saves a model whose one weight is two bytes from an offset of 1 in another file.
fn save_external(path: &Path, location: &str) {
    let external_data = [("location", location), ("offset", "1")]
        .map(|(key, value)| proto::Entry { key: key.into(), value: value.into() })
        .into();
    let weight = proto::Tensor { dims: vec![2], data_type: 2, is_external: true, external_data, ..Default::default() };
    fs::write(path, with_weight(weight).encode_to_vec()).unwrap();
}

fn load_weight(path: &Path) -> Result<Vec<Tensor>> {
    let graph = crate::onnx::load(path, crate::Opening::default())?;
    assert!(matches!(graph.weight_files(), [file] if file.is_file() && file != path));
    Ok(graph.weight(graph.outputs()[0]).into_iter().cloned().collect())
}

#[cfg(unix)]
#[test]
fn external_weights_stay_within_the_folder_of_the_model() {
    use std::os::unix::fs::symlink;
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    ["model", "blobs", "snapshot"].into_iter().for_each(|folder| fs::create_dir(at(folder)).unwrap());
    ["model/data", "outside", "blobs/data"].into_iter().for_each(|file| fs::write(at(file), [1, 2, 3]).unwrap());
    fs::write(at("model/short"), [1, 2]).unwrap();
    symlink(at("outside"), at("model/link")).unwrap();
    let load = |location: &str| {
        save_external(&at("model/m.onnx"), location);
        load_weight(&at("model/m.onnx"))
    };
    assert_gives(load("./data"), &["u8[2] {2, 3}"]);
    assert_fails(load("short"), "at least 3 bytes, found 2");
    assert_fails(load("absent"), "cannot read");
    for location in ["../outside", "link", at("outside").to_str().unwrap()] {
        assert_fails(load(location), "outside the model's folder");
    }

    // A model hub's cache links every file of a snapshot into one folder of blobs.
    save_external(&at("blobs/model"), "weights");
    symlink(at("blobs/model"), at("snapshot/m.onnx")).unwrap();
    symlink(at("blobs/data"), at("snapshot/weights")).unwrap();
    assert_gives(load_weight(&at("snapshot/m.onnx")), &["u8[2] {2, 3}"]);
}

#[test]
fn of_two_imports_of_a_domain_the_highest_counts() {
    // Before opset 13, the shares are of all dimensions from the second on.
    for versions in [[11, 13], [13, 11]] {
        let mut model = graph("x", &["y = Softmax(x)"], "y").model(versions[0]);
        model.opset_import.push(proto::Opset { domain: "ai.onnx".into(), version: versions[1] });
        assert_eq!(model.run(&["f32[1,2,1] {1, 1}"]).unwrap(), tensors(&["f32[1,2,1] {1, 1}"]));
    }
}

#[test]
fn halves_stay_in_f32_until_an_output_or_a_cast() {
    let lines = ["square = Mul(x, x)", "y = Sqrt(square)", "cast = Cast(square) to=10", "z = Sqrt(cast)"];
    let mut model = graph("x", &lines, "y, square, z").model(17);
    let declared = proto::TensorType { element: 10, shape: None };
    model.graph.as_mut().unwrap().input[0].declared = proto::Type { tensor: Some(declared), ..Default::default() };
    let expected = tensors(&["f16[1] {300}", "f16[1] {inf}", "f16[1] {inf}"]);
    assert_eq!(model.run(&["f16[1] {300}"]).unwrap(), expected);
}
