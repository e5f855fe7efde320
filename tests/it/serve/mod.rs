//! `luffer serve`, through REST. gRPC, TLS and S3 are tested with their real clients, in `python/tests/test_serve.py`.

pub mod client;

use client::{Answer, Server, request, with};
use serde_json::{Value, json};

use crate::support::{Folder, assert_contains, onnx_chain};

/// Adds a number to a matrix of any size.
pub fn adding(number: u32) -> String {
    format!(
        "func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {{
           %n = stablehlo.constant dense<{number}.0> : tensor<f32>
           %y = chlo.broadcast_add %x, %n : (tensor<?x?xf32>, tensor<f32>) -> tensor<?x?xf32>
           return %y : tensor<?x?xf32>
         }}"
    )
}

/// Counts up to its input, which can take for ever.
const COUNTING: &str = "func.func @main(%n: tensor<f64>) -> tensor<f64> {
    %zero = stablehlo.constant dense<0.0> : tensor<f64>
    %r = stablehlo.while(%i = %zero) : tensor<f64> cond {
      %more = stablehlo.compare LT, %i, %n : (tensor<f64>, tensor<f64>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1.0> : tensor<f64>
      %next = stablehlo.add %i, %one : tensor<f64>
      stablehlo.return %next : tensor<f64>
    }
    return %r : tensor<f64>
}";

fn row(values: &[f32]) -> Value {
    request("FP32", &[1, values.len()], json!(values))
}

fn count_to(end: f64) -> Value {
    request("FP64", &[], json!([end]))
}

#[test]
fn tensors_travel_as_json_and_as_bytes() {
    let folder = Folder::new();
    let types = [("BOOL", "bool", json!([true, false])), ("INT8", "i8", json!([-128, 127]))];
    let types = types.into_iter().chain([
        ("UINT64", "u64", json!([u64::MAX, 0])),
        ("INT64", "i64", json!([i64::MIN, (1_i64 << 53) + 1])),
        ("FP16", "f16", json!([0.5, "-Infinity"])),
        ("FP32", "f32", json!([0.1, "NaN"])),
        ("FP64", "f64", json!([0.1234567890123456, 5e-324])),
    ]);
    types.clone().for_each(|(name, own, _)| {
        _ = folder.write(&format!("{name}.hlo"), format!("hlo 1 @main(%x: {own}[2]) {{ return %x }}"))
    });
    let server = Server::start(folder.write("add.mlir", adding(1)), ".");
    for (name, _, data) in types {
        assert_eq!(server.infer(name, request(name, &[2], data.clone())).data(), data);
    }
    let nested = request("FP32", &[2, 2], json!([[1, 2], [3, 4.5]]));
    assert_eq!(server.infer("add", format!("\u{feff}{nested}")).data(), json!([2.0, 3.0, 4.0, 5.5]));

    let input =
        json!({ "name": "arr_0", "datatype": "FP32", "shape": [1, 1], "parameters": { "binary_data_size": 4 } });
    let head = json!({ "id": "7", "inputs": [input], "parameters": { "binary_data_output": true } }).to_string();
    let (header, body) =
        (format!("Inference-Header-Content-Length: {}\r\n", head.len()), [head.as_bytes(), &2_f32.to_le_bytes()]);
    let answer = Answer::read(server.send("POST /v2/models/add/versions/1/infer", &header, &body.concat()));
    assert!(answer.body.ends_with(&3_f32.to_le_bytes()) && answer.text().contains(r#""id":"7""#));
    assert_contains(&answer.head, &format!("inference-header-content-length: {}\r", answer.body.len() - 4));
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    const LOOKUP: &str = r#"
        node { name: "arr_0" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
        node { name: "t" op: "Const" attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: 1 } } } }
        node { name: "pick" op: "Gather" input: "t" input: "arr_0" }"#;
    const FILL: &str = r#"
        node { name: "arr_0" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
        node { name: "one" op: "Const" attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 1 } } } }
        node { name: "ones" op: "Fill" input: "arr_0" input: "one" }"#;
    let folder = Folder::new();
    folder
        .write("add.mlir", adding(1))
        .write("lookup.pbtxt", LOOKUP)
        .write("fill.pbtxt", FILL)
        .write("broken.onnx", "?");
    for mode in ["strict", "off"] {
        let server = Server::start(
            &folder,
            &format!(". --mode {mode} --max-request-bytes 64K --max-elements 100 --max-memory 1M"),
        );
        for (model, body, status, cause) in [
            ("add", json!({}), 400, "missing field `inputs`"),
            ("add", json!({ "inputs": [] }), 400, "input 'arr_0' is missing"),
            ("add", request("FP32", &[1, 2], json!([1])), 400, "expected 2 values for f32[1,2], found 1"),
            ("add", request("FP32", &[1, 1], json!([1, 2])), 400, "found more"),
            ("add", request("FP32", &[1, 1], json!([1e39])), 400, "1e39 is no value of FP32"),
            ("add", request("FP64", &[1, 1], json!([1])), 400, "expected f32[?,?], found f64[1,1]"),
            ("add", request("FLOAT", &[1, 1], json!([1])), 400, "found 'FLOAT'"),
            ("add", request("FP32", &[0, 101], json!([])), 413, "limit of 100 elements"),
            ("add", json!("x".repeat(8 << 20)), 413, "limit of 64000 bytes"),
            ("add", with(row(&[1.0]), json!({ "sequence_id": 3 })), 400, "sequence_start"),
            ("lookup", request("INT32", &[1], json!([0.5])), 400, "0.5 is no value of INT32"),
            ("lookup", request("INT32", &[1], json!([2])), 400, "pick"),
            ("fill", request("INT32", &[2], json!([9999, 9999])), 413, "the limit is 1.0 MB"),
            ("broken", row(&[1.0]), 503, "not an ONNX model"),
            ("absent", row(&[1.0]), 404, "no model is named 'absent'"),
            ("add/versions/2", row(&[1.0]), 404, "no version '2'"),
        ] {
            server.infer(model, body).assert_refused(status, cause);
        }
        server.ask("POST /v2/repository/models/add/unload", "").assert_refused(403, "--allow-loading");
        server.ask("GET /v2/models/add/infer", "").assert_refused(405, "method");
        assert_eq!(server.infer("add", row(&[1.0])).data(), json!([2.0]));
        server.wait_for("buffered_bytes", 0.0);
    }
    assert_contains(&folder.fail("serve broken.onnx --http 0 --grpc 0"), "error: cannot load 'broken'");
}

#[test]
fn versions_change_under_requests() {
    let folder = Folder::new();
    ["models/add/1", "models/add/2"].iter().for_each(|path| std::fs::create_dir_all(folder.path(path)).unwrap());
    folder.write("models/add/1/model.mlir", adding(1)).write("outside.mlir", adding(9));
    let server = Server::start(folder.write("models/add/2/model.mlir", adding(2)), "models --allow-loading");
    let ask = |model: &str| server.infer(model, row(&[0.0])).data()[0].as_f64().unwrap();
    let load = |model: &str| server.ask(&format!("POST /v2/repository/models/{model}/load"), "");
    assert_eq!([ask("add"), ask("add/versions/1")], [2.0, 1.0]);

    std::thread::scope(|scope| {
        let asking = scope.spawn(|| {
            let answers: Vec<_> =
                std::iter::repeat_with(|| ask("add")).take(100_000).take_while(|&it| it < 8.0).collect();
            assert!(answers.is_sorted());
        });
        for number in 3..=8 {
            folder.write("models/add/2/model.mlir", adding(number));
            load("add").json();
        }
        asking.join().unwrap();
    });
    folder.write("models/add/2/model.mlir", "func");
    load("add").assert_refused(400, "model.mlir");
    assert_eq!(ask("add"), 8.0);

    load("..%2Foutside").assert_refused(404, "'../outside'");
    server
        .ask("POST /v2/repository/models/add/load", json!({ "parameters": { "config": "{}" } }))
        .assert_refused(400, "`config`");
    server.ask("POST /v2/repository/models/add/unload", "").json();
    server.infer("add", row(&[0.0])).assert_refused(503, "unloaded");
    folder.write("models/new.mlir", adding(5));
    server.signal("HUP");
    server.wait_for("model_ready", 1.0);
    assert_eq!(ask("new"), 5.0);
}

#[test]
fn a_file_may_be_overwritten_while_it_is_served() {
    fn field(number: u8, content: &[u8]) -> Vec<u8> {
        let length = content.len();
        [&[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8 | 0x80, (length >> 14) as u8], content].concat()
    }
    // A second graph, which protobuf merges with the first: the model's input becomes a weight of 8,192 ones.
    let weight =
        [&[0x08, 0x80, 0x40, 0x10, 1], &field(8, b"t0")[..], &field(9, &1_f32.to_le_bytes().repeat(8192))].concat();
    let folder = Folder::new();
    folder.write("m.onnx", [onnx_chain(&[("", "Neg")]), field(7, &field(5, &weight))].concat());
    let server = Server::start(&folder, "m.onnx --mode off");
    for content in [vec![0xff; 40_000], Vec::new()] {
        folder.write("m.onnx", content);
        assert_eq!(server.infer("m", json!({ "inputs": [] })).data(), json!(vec![-1.0; 8192]));
    }
}

#[test]
fn requests_whose_other_sizes_agree_run_as_one() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("add/1")).unwrap();
    folder.write("add/config.pbtxt", "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 600000000 }");
    folder.write("add/1/model.mlir", adding(1)).write("quick.mlir", adding(1));
    let server = Server::start(folder.write("quick.toml", "\u{feff}max_batch = 8\r\nmax_wait_ms = 5\r\n"), ".");
    let rows = [&[1.0][..], &[2.0, 2.0], &[3.0], &[4.0, 4.0], &[5.0], &[6.0, 6.0]];
    let pending = rows.map(|values| server.begin("add", &row(values)));
    for (values, stream) in rows.into_iter().zip(pending) {
        assert_eq!(Answer::read(stream).data(), json!(values.iter().map(|x| x + 1.0).collect::<Vec<_>>()));
    }
    let stats = &server.ask("GET /v2/models/add/stats", "").json()["model_stats"][0];
    assert_eq!([&stats["inference_count"], &stats["execution_count"]], [6, 2]);
    assert_eq!(server.infer("quick", row(&[1.0])).data(), json!([2.0]));
}

#[test]
fn sequences_keep_their_own_state() {
    let folder = Folder::new();
    folder.write("sum.hlo", "hlo 1 @main(%x: f32[1,1], %s: f32[1,1]) { %y = add(%x, %s) return %y, %y }");
    folder
        .write("brief.hlo", "hlo 1 @main(%x: f32[1,1]) { return %x }")
        .write("brief.toml", "sequence_idle_seconds = 0.01");
    let server = Server::start(folder.write("sum.toml", "state.arr_1 = 'arr_1'"), ". --max-sequences 2");
    let step = |model, id: Value, value, [start, end]: [bool; 2]| {
        server.infer(
            model,
            with(row(&[value]), json!({ "sequence_id": id, "sequence_start": start, "sequence_end": end })),
        )
    };
    step("brief", json!(1), 0.0, [true, false]).json();
    server.wait_for("sequences", 0.0);
    assert_eq!(step("sum", json!(1), 1.0, [true, false]).data(), json!([1.0]));
    assert_eq!(step("sum", json!("b"), 10.0, [true, false]).data(), json!([10.0]));
    step("sum", json!(3), 0.0, [true, false]).assert_refused(429, "limit of 2 sequences");
    assert_eq!(step("sum", json!(1), 2.0, [false, true]).data(), json!([3.0]));
    assert_eq!(step("sum", json!("b"), 10.0, [false, false]).data(), json!([20.0]));
    step("sum", json!(1), 2.0, [false, false]).assert_refused(400, "has ended");
    assert_eq!(server.infer("sum", row(&[7.0])).data(), json!([7.0]));
}

#[test]
fn a_start_that_times_out_begins_no_sequence() {
    let folder = Folder::new();
    let server = Server::start(folder.write("count.mlir", COUNTING), ". --mode strict");
    let start = json!({ "sequence_id": 1, "sequence_start": true, "timeout": 50_000 });
    server.infer("count", with(count_to(1e300), start)).assert_refused(504, "deadline");
    server.infer("count", with(count_to(1.0), json!({ "sequence_id": 1 }))).assert_refused(400, "has not started");
}

#[test]
fn overload_is_refused_and_abandoned_work_is_cancelled() {
    let folder = Folder::new();
    let server = Server::start(
        folder.write("count.mlir", COUNTING).write("add.mlir", adding(1)),
        ". --max-queue 2 --mode strict",
    );
    server.infer("count", with(count_to(1e300), json!({ "timeout": 50_000 }))).assert_refused(504, "deadline");
    server.wait_for("active_runs", 0.0);
    let mut endless = Vec::new();
    for (metric, value) in
        [("active_runs", 1.0), ("active_runs", 2.0), ("queued_requests", 1.0), ("queued_requests", 2.0)]
    {
        endless.push(server.begin("count", &count_to(1e300)));
        server.wait_for(metric, value);
    }
    server.infer("count", count_to(1.0)).assert_refused(429, "2 requests are waiting");
    assert_eq!(server.infer("add", row(&[1.0])).data(), json!([2.0]));
    drop(endless);
    server.wait_for("active_runs", 0.0);
    assert_eq!(server.infer("count", count_to(3.0)).data(), json!([3.0]));
}

#[test]
fn warm_shapes_outlast_the_limit_on_compile_work() {
    let folder = Folder::new();
    folder.write("add.mlir", adding(1)).write("add.toml", "warm = ['arr_0=1x2..20']");
    let server = Server::start(&folder, "add.mlir --max-compile-share 0");
    let compiles = server.metric("compiles_total");
    (2..=20)
        .for_each(|length| assert_eq!(server.infer("add", row(&vec![1.0; length])).data(), json!(vec![2.0; length])));
    server.infer("add", row(&[1.0; 99])).assert_refused(429, "limit on compile work");
    assert_eq!([server.metric("compiles_total"), server.metric("uncompiled_runs_total")], [compiles, 0.0]);
}

#[test]
fn only_probes_pass_without_the_token() {
    let folder = Folder::new();
    let mut server =
        Server::start(folder.write("add.mlir", adding(1)).write("token", "secret\r\n"), "add.mlir --token-file token");
    assert_eq!(server.ask("GET /v2/health/ready", "").json(), json!({ "ready": true }));
    for headers in ["", "Authorization: Bearer secre\r\n", "Authorization: Basic secret\r\n"] {
        server.headers = headers.into();
        ["GET /metrics", "GET /cache", "POST /v2/models/add/infer"]
            .iter()
            .for_each(|route| server.ask(route, "").assert_refused(401, "token"));
    }
    server.headers = "Authorization: Bearer secret\r\n".into();
    assert_eq!(server.infer("add", row(&[1.0])).data(), json!([2.0]));
    assert_contains(&folder.write("token", "\n").fail("serve add.mlir --token-file token"), "expected a token");
}

#[test]
fn sigterm_finishes_what_has_begun() {
    let folder = Folder::new();
    folder.write("add.mlir", adding(1)).write("add.toml", "max_batch = 2\nmax_wait_ms = 1000");
    let mut server = Server::start(&folder, "add.mlir");
    let pending = server.begin("add", &row(&[1.0]));
    server.wait_for("queued_requests", 1.0);
    server.signal("TERM");
    assert_eq!(Answer::read(pending).data(), json!([2.0]));
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn names_stay_text() {
    let folder = Folder::new();
    let server = Server::start(folder.write("<b>\"\n.mlir", adding(1)), ". --log debug");
    assert_eq!(server.infer("%3Cb%3E%22%0A", row(&[1.0])).json()["model_name"], "<b>\"\n");
    server.infer("%3Cb%3E%22%0A", row(&[1.0, 2.0])).json();
    assert_contains(&server.ask("GET /metrics", "").text(), r#"luffer_model_ready{model="<b>\"\n",version="1"} 1"#);
    let page = server.ask("GET /cache", "").text();
    assert!(
        page.contains(r"&lt;b&gt;&quot;\n") && page.contains("the first request") && page.contains("was f32[1,1]"),
        "{page}"
    );
}
