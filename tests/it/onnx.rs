//! ONNX test folders, and the page of supported ops.

use std::collections::BTreeMap;

use expect_test::expect_file;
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
