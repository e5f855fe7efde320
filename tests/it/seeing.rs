//! `luffer explain`, `ops`, profiles and traces.

use luffer_codegen::Target;
use serde_json::{Value, json};

use crate::support::{Folder, assert_contains, onnx_chain};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("m.onnx", onnx_chain(&[("", "Exp"), ("", "Floor"), ("", "NonZero"), ("", "Neg")]));
    folder
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// The names of a kernel's nodes, sorted.
fn nodes(kernel: &Value) -> String {
    let mut names: Vec<_> = kernel["nodes"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
    names.sort();
    names.join(" ")
}

#[test]
fn explain_gives_clusters_reasons_fusions_and_memory() {
    let folder = folder();
    let bare = folder.succeed("explain m.onnx");
    assert_contains(&bare, "2 clusters, and 1 node outside");
    assert_contains(
        &bare,
        "#1 node 'n3' (NonZero) on cpu:0, after #0\n  stayed out:  the shape of its output depends on data",
    );
    assert_contains(&folder.succeed("explain m.onnx --shape length=100"), "Peak memory");
    assert_contains(&folder.succeed("explain m.onnx --dot"), "p1 -> p2;");

    let report = parse(&folder.succeed("explain m.onnx --shape t0=100 --json"));
    let first = &report["parts"][0];
    assert_eq!((&first["signature"], &first["bytes"]["results"]), (&json!("t0: f32[100]"), &json!(400)));
    assert_eq!(first["fusions"].as_array().unwrap().iter().map(nodes).collect::<Vec<_>>(), ["n1 n2"]);
    assert!(report["peak_bytes"].as_u64().unwrap() > 400);
}

#[test]
fn reports_name_the_back_end_of_each_kernel() {
    let folder = Folder::new();
    folder.write("scalar.hlo", "hlo 1 @main(%x: f32[]) { %y = exp(%x) return %y }");
    folder.write("vector.hlo", "hlo 1 @main(%x: f32[100]) { %y = exp(%x) return %y }");
    let widest = if Target::native().is_wide() { "wide" } else { "cranelift" };
    for (arguments, expected) in
        [("scalar.hlo", "cranelift"), ("vector.hlo", widest), ("vector.hlo --backend cranelift", "cranelift")]
    {
        let report = parse(&folder.succeed(&format!("explain {arguments} --json")));
        assert_eq!(report["parts"][0]["fusions"][0]["backend"], expected);
        assert_contains(&folder.succeed(&format!("explain {arguments}")), &format!("exp_0  {expected}"));

        let listing = folder.succeed(&format!("opt {arguments} --emit cranelift"));
        assert_contains(&listing, "; entry\nfunction ");
        assert_eq!(listing.contains("; exp_0\nfunction "), expected == "cranelift", "{listing}");

        folder.succeed("cache clear");
        folder.succeed(&format!("cache warm {arguments}"));
        let id = parse(&folder.succeed("cache ls --json"))[0]["id"].as_str().unwrap().to_owned();
        assert_eq!(parse(&folder.succeed(&format!("cache show {id} --json")))["steps"][0]["backend"], expected);
        assert_contains(&folder.succeed(&format!("cache show {id}")), &format!("exp_0  {expected}"));
    }
}

#[test]
fn names_stay_text_in_dot() {
    let folder = folder();
    std::fs::rename(folder.path("m.onnx"), folder.path("a\"];b\\.onnx")).unwrap();
    assert_contains(&folder.succeed("explain a\"];b\\.onnx --dot"), r#"label="cluster 'a\"];b\\:n1'"#);
}

#[test]
fn profiles_and_traces_use_the_names_of_nodes() {
    let (folder, bench) = (folder(), "bench m.onnx --random-inputs --shape t0=100 --mode strict --duration 0.01");
    let report = parse(&folder.succeed(&format!("{bench} --profile --json --trace trace.json")));
    let kernels = report["profile"]["kernels"].as_array().unwrap();
    let mut names: Vec<_> = kernels.iter().map(nodes).collect();
    names.sort();
    assert_eq!(names, ["n1 n2", "n3", "n4"]);
    let events = &parse(&std::fs::read_to_string(folder.path("trace.json")).unwrap())["traceEvents"];
    assert_eq!((&events[1]["name"], &events[2]["name"]), (&json!("n3"), &json!("n4")));
    assert!(events[1]["ts"].as_f64() < events[2]["ts"].as_f64());
    assert_contains(&folder.succeed(&format!("{bench} --profile")), " n3\n");
}

#[test]
fn perf_gets_the_names_of_kernels() {
    let folder = folder();
    let report = parse(&folder.succeed("explain m.onnx --shape t0=100 --json"));
    let mut command = folder.command("run m.onnx --random-inputs --shape t0=100 --mode strict --output out.npz");
    let mut child = command.env("LUFFER_PERF_MAP", "1").spawn().unwrap();
    assert!(child.wait().unwrap().success());
    let path = format!("/tmp/perf-{}.map", child.id());
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert_contains(&map, report["parts"][0]["fusions"][0]["kernel"].as_str().unwrap());
}

#[test]
fn ops_says_what_compiles() {
    let ops = parse(&Folder::new().succeed("ops --json"));
    let compiles = |name: &str| &ops.as_array().unwrap().iter().find(|op| op["name"] == name).unwrap()["compiles"];
    assert_eq!((compiles("Conv"), compiles("NonZero")), (&json!(true), &json!(false)));
}
