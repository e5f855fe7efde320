//! ONNX test folders, and the page of supported ops.

use std::collections::BTreeMap;

use expect_test::expect_file;
use luffer::graph::{GraphBuilder, Node};
use luffer::{Config, Dimension, ElementType, Mode, Service, SessionOptions, Tensor, TensorType};
use luffer_graph::Registry;

use crate::support::{Folder, assert_contains, onnx_chain};

/// A `TensorProto` that holds a short vector of floats.
fn tensor_file(values: &[f32]) -> Vec<u8> {
    let header = [0x08, values.len() as u8, 0x10, 1, 0x4a, size_of_val(values) as u8];
    header.into_iter().chain(values.iter().flat_map(|value| value.to_le_bytes())).collect()
}

#[test]
fn test_folders_pass_within_their_tolerance() {
    let folder = Folder::new();
    let cases: [(_, _, &[f32]); 4] = [
        ("close", "Sqrt", &[2.001, f32::NAN]),
        ("far", "Sqrt", &[2.003, f32::NAN]),
        ("short", "Sqrt", &[2.0]),
        ("unknown", "Root", &[2.0, f32::NAN]),
    ];
    for (name, op, expected) in cases {
        std::fs::create_dir_all(folder.path(&format!("suite/{name}/test_data_set_0"))).unwrap();
        folder.write(&format!("suite/{name}/model.onnx"), onnx_chain(&[("", op)]));
        folder.write(&format!("suite/{name}/test_data_set_0/input_0.pb"), tensor_file(&[4.0, -1.0]));
        folder.write(&format!("suite/{name}/test_data_set_0/output_0.pb"), tensor_file(expected));
    }
    assert_eq!(folder.succeed("test suite/close --mode off"), "1 passed, 0 failed\n");
    let report = String::from_utf8(folder.expect(1, "test suite").stdout).unwrap();
    for part in
        ["far: output 't1' is wrong", "expected f32[1], found f32[2]", "not supported: Root", "1 passed, 3 failed"]
    {
        assert_contains(&report, part);
    }
}

#[test]
fn the_page_of_ops_lists_the_registry() {
    let mut domains = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for op in Registry::standard().ops() {
        let way = match (op.has_lowering(), op.has_kernel()) {
            (true, false) => "Compile",
            (true, true) => "Compile where they can, and otherwise run on the host",
            (false, _) => "Run on the host",
        };
        domains.entry(&*op.domain).or_default().entry(way).or_default().push(format!("`{}`", op.name));
    }
    let mut page = "# Supported ops\n\n`luffer ops` prints this list, with the ops of any plugins. The page is generated from the \
        registry by\n`UPDATE_EXPECT=1 cargo test --test it page_of_ops`.\n"
        .to_owned();
    for (domain, ways) in domains {
        page += &if domain.is_empty() { "\n## ONNX\n".into() } else { format!("\n## `{domain}`\n") };
        for (way, mut names) in ways {
            names.sort_by_key(|name| name.replace('`', ""));
            let lines: Vec<_> =
                names.chunk_by(|first, second| first[..2] == second[..2]).map(|group| group.join(" ")).collect();
            page += &format!("\n{way} ({}):\n\n{}\n", names.len(), lines.join("\n"));
        }
    }
    expect_file!["../../docs/ops.md"].assert_eq(&page);
}

#[test]
fn an_index_out_of_range_is_clamped_unless_indices_are_checked() {
    let mut graph = GraphBuilder::new();
    let ids = graph.input("ids", TensorType::new(ElementType::I64, [Dimension::Unknown])).unwrap();
    let table = graph.constant(Tensor::vector(vec![10, 20, 30])).unwrap();
    let found = graph.add(Node::new("Gather", [table, ids]).named("lookup")).unwrap();
    let model = graph.finish("lookup", [found]).unwrap();
    for (mode, dynamic) in [(Mode::Off, false), (Mode::Strict, false), (Mode::Strict, true)] {
        let run = |check_indices, ids: &[i64]| {
            let (mut config, mut options) = (Config::new(mode), SessionOptions::default());
            config.check_indices = check_indices;
            options.dynamic.extend(dynamic.then(|| ("ids".into(), None)));
            Service::new(config)?.session_with(&model, &options)?.run(&[Tensor::vector(ids.to_vec())])
        };
        assert_eq!(run(false, &[-1, 3]).unwrap(), [Tensor::vector(vec![30, 30])]);
        assert_eq!(run(true, &[-3, 2]).unwrap(), [Tensor::vector(vec![10, 30])]);
        let message = run(true, &[-1, 3]).unwrap_err().message;
        ["'lookup'", "index 3 is out of range"].into_iter().for_each(|part| assert_contains(&message, part));
    }
}

#[test]
fn a_missing_input_among_many_is_named_alone() {
    let mut graph = GraphBuilder::new();
    let names: Vec<_> = (0..63).map(|number| format!("past.{number}")).collect();
    let inputs: Vec<_> = names.iter().map(|name| graph.input(name, TensorType::default()).unwrap()).collect();
    let sum = graph.add(Node::new("Sum", inputs)).unwrap();
    let session = Service::global().unwrap().session(&graph.finish("sum", [sum]).unwrap()).unwrap();
    let given = names.iter().filter(|name| *name != "past.40").map(|name| (&**name, Tensor::scalar(1)));
    assert_eq!(session.run_named(given).unwrap_err().message, "input 'past.40' is missing");

    let folder = Folder::new();
    folder.write("m.onnx", onnx_chain(&[("", "Neg")]));
    let message = folder.fail("run m.onnx --random-inputs --shape length=2 --shape length=3");
    assert_contains(&message, "expected one shape for 'length', found [2] and [3]");
}
