//! Snapshots of everything that users may rely on. `UPDATE_EXPECT=1` may add to them, but must take nothing away.
//!
//! Python's is `python/tests/test_surface.py`, and that of gRPC's methods is in `test_serve.py` beside it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use expect_test::expect_file;
use luffer::Tensor;
use luffer::aot::Build;
use luffer::graph::Node;
use serde_json::Value;

use crate::graphs::{Sketch, floats};
use crate::support::{Folder, assert_contains, onnx_chain};

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Each piece of `text` that lies between the two marks.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn subcommands_and_flags() {
    let (folder, mut pending, mut surface) = (Folder::new(), vec![String::new()], BTreeSet::new());
    while let Some(path) = pending.pop() {
        let help = folder.succeed(&format!("{path} -h"));
        assert_contains(&help, "Examples:\n");
        let subcommands = between(&help, "Commands:\n", "\n\n").flat_map(str::lines);
        let names = subcommands.filter_map(|line| line.split_whitespace().next());
        pending.extend(names.filter(|&name| name != "help").map(|name| format!("{path} {name}")));
        surface.extend(arguments(&help).into_iter().map(|argument| format!("luffer{path}: {argument}")));
    }
    expect_file!["../surface/command.txt"].assert_eq(&lines(surface));
    assert_contains(&folder.succeed("completions bash"), "--random-inputs");
}

/// Each argument in a help text, with its variable, its default and its possible values.
fn arguments(help: &str) -> Vec<String> {
    let mut paragraphs: Vec<String> = Vec::new();
    for line in help.lines().filter(|line| line.starts_with("  ") && !line.starts_with("  luffer")) {
        let is_continued = line.starts_with("       ");
        match paragraphs.last_mut() {
            Some(paragraph) if is_continued => *paragraph += line,
            _ => paragraphs.push(line.trim().into()),
        }
    }
    let describe = |paragraph: &String| {
        let (name, about) = (paragraph.split("  ").next().unwrap(), squeezed(paragraph));
        let marks = ["[env: ", "[default: ", "[possible values: "];
        let notes =
            marks.map(|mark| between(&about, mark, "]").map(|note| format!(" {mark}{note}]")).collect::<String>());
        name.to_owned() + &notes.concat()
    };
    paragraphs.iter().filter(|paragraph| paragraph.starts_with(['-', '<', '['])).map(describe).collect()
}

/// The path and the type of every leaf.
fn collect(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    match value {
        Value::Object(object) => {
            for (key, value) in object {
                collect(&format!("{path}.{}", if path == "info .ops" { "NAME" } else { key }), value, fields);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect(&format!("{path}[]"), item, fields)),
        Value::String(_) => _ = fields.insert(format!("{path}: string")),
        Value::Number(_) => _ = fields.insert(format!("{path}: number")),
        Value::Bool(_) => _ = fields.insert(format!("{path}: boolean")),
        Value::Null => _ = fields.insert(format!("{path}: null")),
    }
}

#[test]
fn json_fields() {
    let (folder, mut fields) = (Folder::new(), BTreeSet::new());
    folder.write("m.onnx", onnx_chain(&[("", "Exp"), ("", "NonZero")]));
    folder.write("m.mlir", include_str!("../../examples/feed_forward.mlir"));
    folder.write("sized.pbtxt", SIZED_BY_AN_INPUT).save("size.npy", &[("", &Tensor::vector(vec![2]))]);
    folder.save("wrong.npy", &[("", &Tensor::vector(vec![-2]))]);
    folder.write("pool.pbtxt", POOL_AND_FFT).write("branch.pbtxt", BRANCH).write("open.mlir", OPEN_VECTOR);
    folder.write("saved_model.pbtxt", SAVED_MODEL);
    folder.build_plugin("examples/plugin/ops.c", "ops.so");
    let mut ask = |command: &str, arguments: &str| -> Value {
        let output = folder.command(&format!("{command} {arguments} --json")).output().unwrap();
        let report = serde_json::from_slice(&output.stdout);
        let report = report.unwrap_or_else(|_| panic!("{command}: {}", String::from_utf8_lossy(&output.stderr)));
        collect(&format!("{command} "), &report, &mut fields);
        report
    };
    ask("info", "m.onnx");
    ask("info", "saved_model.pbtxt");
    ask("bench", "m.onnx --random-inputs --shape t0=9 --duration 0 --profile");
    for arguments in ["m.onnx --shape t0=9", "sized.pbtxt -i size.npy", "sized.pbtxt -i wrong.npy"] {
        ask("explain", arguments);
    }
    for arguments in ["", "--fetch pool"] {
        ask("explain", &format!("pool.pbtxt --shape x=2x20x3x4 {arguments}"));
    }
    ask("explain", "branch.pbtxt --uncompiled If");
    ask("ops", "--plugin ./ops.so");

    ask("cache warm", "m.onnx --shape t0=9");
    ask("cache warm", "m.mlir");
    let entries = ask("cache ls", "--sort size");
    let [a, b] = [0, 1].map(|at| entries[at]["id"].as_str().unwrap());
    ask("cache show", a);
    ask("cache diff", &format!("{a} {b}"));
    ask("cache report", "-o r.html");
    folder.write(&format!(".cache/luffer/{b}.luffer"), "damaged");
    for command in ["cache ls", "cache stats", "cache verify", "cache prune", "cache clear"] {
        ask(command, "");
    }

    ask("cache warm", "open.mlir --shape arr_0=2,3,4 --mode strict");
    let entries = ask("cache ls", "");
    let [a, b] = [0, 1].map(|at| entries[at]["id"].as_str().unwrap());
    ask("cache diff", &format!("{a} {b}"));
    ask("cache stats", "");
    expect_file!["../surface/json.txt"].assert_eq(&lines(fields));
}

/// Each route with its status and the fields of its answer, the metrics' names and labels, and a model's settings.
#[cfg(feature = "server")]
#[test]
fn server_routes() {
    use crate::serve::client::{Server, request};
    let (folder, mut surface) = (Folder::new(), BTreeSet::new());
    folder.write("m.mlir", crate::serve::adding(1)).write("m.toml", "max_batch = 2");
    let server = Server::start(&folder, "m.mlir --allow-loading");
    let mut infer = request("FP32", &[1, 1], 1.into());
    infer["id"] = "1".into();
    let of_a_model = ["POST /infer", "GET ", "GET /ready", "GET /config", "GET /stats"]
        .into_iter()
        .flat_map(|call| ["", "/versions/1"].map(|version| call.replace(' ', &format!(" /v2/models/m{version}"))));
    let others = "GET /v2, GET /v2/health/live, GET /v2/health/ready, GET /v2/models, GET /v2/models/stats, GET /cache, \
        POST /v2/repository/index, POST /v2/repository/models/m/load, GET /v2/models/absent, GET /";
    for route in of_a_model.chain(others.split(", ").map(String::from)) {
        let answer = server.ask(&route, if route.ends_with("infer") { infer.to_string() } else { String::new() });
        surface.insert(format!("{route}: {}", answer.status));
        serde_json::from_slice(&answer.body).iter().for_each(|body| collect(&format!("{route} "), body, &mut surface));
    }
    let metrics = server.ask("GET /metrics", "").text();
    let samples = metrics.lines().filter(|line| !line.starts_with('#') && !line.contains("_bucket"));
    surface.extend(samples.map(|line| format!("GET /metrics {}", line.rsplit_once(' ').unwrap().0)));
    let unload = "POST /v2/repository/models/m/unload";
    surface.insert(format!("{unload}: {}", server.ask(unload, "").status));

    let refusal = folder.write("m.toml", "unknown = 1").fail("serve m.mlir --http 0 --grpc 0 --no-cache");
    let settings = between(&refusal, "expected one of ", "\\n").next().unwrap();
    surface.extend(settings.split(", ").map(|name| format!("setting {}", name.trim_matches('`'))));
    expect_file!["../surface/server.txt"].assert_eq(&lines(surface));
}

const SIZED_BY_AN_INPUT: &str = r#"
    node { name: "size" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
    node { name: "one" op: "Const" attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 1 } } } }
    node { name: "ones" op: "Fill" input: "size" input: "one" }"#;

/// The pool puts a condition on a size, and the transform needs them all exact.
const POOL_AND_FFT: &str = r#"
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "pool" op: "MaxPool" input: "x" attr { key: "padding" value { s: "SAME" } }
           attr { key: "ksize" value { list { i: [1, 3, 1, 1] } } }
           attr { key: "strides" value { list { i: [1, 2, 1, 1] } } } }
    node { name: "length" op: "Const"
           attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: 4 } } } }
    node { name: "spectrum" op: "RFFT" input: "pool" input: "length" }"#;

const BRANCH: &str = r#"
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "if" op: "If" input: "x" input: "x"
           attr { key: "then_branch" value { func { name: "f" } } }
           attr { key: "else_branch" value { func { name: "f" } } } }
    library { function {
        signature { name: "f" input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT } }
        node_def { name: "y" op: "Neg" input: "x" } ret { key: "y" value: "y:y:0" } } }"#;

const SAVED_MODEL: &str = r#"
    meta_graphs {
        meta_info_def { tags: "serve" }
        graph_def { node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } } }
        signature_def { key: "serving_default" value {
            inputs { key: "x" value { name: "x:0" dtype: DT_FLOAT } }
            outputs { key: "y" value { name: "x:0" dtype: DT_FLOAT } } } } }"#;

const OPEN_VECTOR: &str = "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }";

/// C without its comments, its blank lines and the bodies of its functions.
fn c_declarations(header: &str) -> String {
    let code: String = between(&format!("*/{header}/*"), "*/", "/*").collect();
    let mut is_in_body = false;
    let is_declaration = |line: &&str| {
        let was_in_body = is_in_body;
        is_in_body = line.starts_with("static inline") || (is_in_body && *line != "}");
        !was_in_body
    };
    lines(code.lines().filter(is_declaration).map(squeezed).filter(|line| !line.is_empty()))
}

#[test]
fn library_header() {
    expect_file!["../surface/c.txt"].assert_eq(&c_declarations(include_str!("../../c/include/luffer.h")));
}

#[test]
fn plugin_header() {
    let header = include_str!("../../device/include/luffer_plugin.h");
    expect_file!["../surface/plugin.txt"].assert_eq(&c_declarations(header));
}

/// The settings file has every key, and the model has an input, an output and a variable.
#[test]
fn ahead_of_time_header_and_wrapper() {
    const SETTINGS: &str = r#"
        name = "f"
        target = "x86_64-unknown-linux-gnu"
        emit = "object"
        cpu = ["baseline"]
        backend = "cranelift"
        fetch = ["sum"]
        shape = { x = [2] }
        signature.other = { x = [1] }"#;
    let mut g = Sketch::new();
    let total = g.graph.variable("total", floats(&[0.0])).unwrap();
    let largest = g.op("largest", "ReduceMax", [g.x]);
    let sum = g.add(Node::new("AssignAddVariable", [total, largest]).in_domain("luffer").named("sum"));
    let folder = Folder::new();
    let build = Build::from_file(folder.write("f.toml", SETTINGS).path("f.toml")).unwrap();
    build.write(&g.finish([sum]), folder.path("")).unwrap();
    let [header, wrapper] = ["f.h", "f.rs"].map(|name| std::fs::read_to_string(folder.path(name)).unwrap());

    // The sizes of workspaces, and all of the pool but its start and stop, may change.
    let (header, mut surface) = (c_declarations(&header), String::new());
    let pool = between(&header, "#include <pthread.h>", "#endif").next().unwrap();
    let is_offered = |line: &&str| line.contains("luffer_pool_start(") || line.contains("luffer_pool_stop(");
    for line in header.replace(pool, &format!("\n{}", lines(pool.lines().filter(is_offered).map(String::from)))).lines()
    {
        surface +=
            if line.contains("WORKSPACE_BYTES") { line.trim_end_matches(char::is_numeric).trim_end() } else { line };
        surface += "\n";
    }
    expect_file!["../surface/aot-c.txt"].assert_eq(&surface);

    folder.write("surface.rs", wrapper);
    expect_file!["../surface/aot-rust.txt"].assert_eq(&documented_items(&folder, "f", []));
}

/// What a range of sizes adds to the header and the wrapper, and the fields of `NAME_description`.
#[test]
fn ahead_of_time_sizes_and_description() {
    let folder = Folder::new();
    folder.write("m.mlir", OPEN_VECTOR);
    folder.succeed("compile m.mlir --name f --shape arr_0=2..8 --cpu baseline --target x86_64-unknown-linux-gnu");
    let read = |name| String::from_utf8_lossy(&std::fs::read(folder.path(name)).unwrap()).into_owned();

    let header = c_declarations(&read("f.h"));
    let mut surface = between(&header, "int f_run(", "#ifdef").next().unwrap().split_once('\n').unwrap().1.to_owned();
    folder.write("surface.rs", read("f.rs"));
    let items = documented_items(&folder, "f", []);
    surface += &lines(items.lines().filter(|line| line.starts_with("f::Model: pub ")).map(String::from));

    let object = read("f.o");
    let description = object[object.find(r#"{"functions""#).unwrap()..].split('\0').next().unwrap();
    let mut fields = BTreeSet::new();
    collect("f_description ", &serde_json::from_str(description).unwrap(), &mut fields);
    expect_file!["../surface/aot-sized.txt"].assert_eq(&(surface + &lines(fields)));
}

/// Those that the command and the Python package read as they run, with or without a flag.
#[test]
fn environment_variables() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pending = Vec::from(
        ["src", "jit/src", "codegen/src/emit", "python/src", "python/luffer"].map(|folder| root.join(folder)),
    );
    let mut names = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(entries(&path));
        } else if name(&path).ends_with(".rs") || name(&path).ends_with(".py") {
            let source = std::fs::read_to_string(&path).unwrap().replace("env!(\"", "");
            let found = between(&source, "\"LUFFER_", "\"").filter(|name| !name.contains(' '));
            names.extend(found.map(|name| format!("LUFFER_{name}")));
        }
    }
    expect_file!["../surface/variables.txt"].assert_eq(&lines(names));
}

#[test]
fn rust_items() {
    let folder = Folder::new();
    let libraries = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let is_luffer = |path: &PathBuf| name(path).starts_with("libluffer-") && name(path).ends_with(".rlib");
    let newest = entries(&libraries).filter(is_luffer).max_by_key(|path| path.metadata().unwrap().modified().unwrap());
    folder.write("surface.rs", "#[doc(inline)] pub use luffer::*;");
    let flags = [format!("-L{}", libraries.display()), format!("--extern=luffer={}", newest.unwrap().display())];
    expect_file!["../surface/rust.txt"].assert_eq(&documented_items(&folder, "luffer", flags));
}

/// What rustdoc shows of the folder's `surface.rs`. That covers re-exports and macros, and leaves out what is hidden.
fn documented_items<const N: usize>(folder: &Folder, root: &str, flags: [String; N]) -> String {
    let mut rustdoc = Command::new(Path::new(env!("CARGO")).with_file_name("rustdoc"));
    rustdoc.current_dir(folder.path("")).args(["surface.rs", "--edition=2024"]).args(flags);
    assert!(rustdoc.status().unwrap().success());

    let (mut surface, mut pending) = (BTreeSet::new(), vec![(root.to_owned(), folder.path("doc/surface"))]);
    while let Some((module, directory)) = pending.pop() {
        for path in entries(&directory) {
            match name(&path).split('.').collect::<Vec<_>>()[..] {
                [inner] => pending.push((format!("{module}::{inner}"), path.clone())),
                [_, item, "html"] => {
                    let page = std::fs::read_to_string(&path).unwrap();
                    surface.extend(declarations(&page).iter().map(|line| format!("{module}::{item}: {line}")));
                }
                _ => {}
            }
        }
    }
    lines(surface)
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    directory.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

/// An item's own declaration, its inherent members, the traits that it implements, and a trait's implementors.
fn declarations(page: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut take = |section: &str, level: &str, is_offered: fn(&str) -> bool| {
        let Some((_, rest)) = page.split_once(&format!(r#"<h2 id="{section}""#)) else { return };
        let section = rest.split(r#"class="section-header""#).nth(1).unwrap();
        let open = format!(r#"<{level} class="code-header">"#);
        found.extend(between(section, &open, "</h").filter(|header| is_offered(header)).map(plain_text));
    };
    take("implementations", "h4", |_| true);
    // Rustdoc has no link for a trait of an inner crate.
    take("trait-implementations", "h3", |header| header.contains(r#"class="trait""#) && !header.contains("Structural"));
    take("trait-implementations", "h4", |header| header.starts_with("type "));
    take("synthetic-implementations", "h3", |header| {
        [" Send for", " Sync for"].iter().any(|it| plain_text(header).contains(it))
    });
    // Any other implementor has a page of its own, or is internal.
    for section in ["foreign-impls", "implementors"] {
        take(section, "h3", |header| header.starts_with("impl&lt;") || header.contains(">Element<"));
    }

    let own = between(page, "item-decl\"><code>", "</code></pre>").next().unwrap();
    let own = between(own, "<summary", "</summary>").fold(own.to_owned(), |rest, toggle| rest.replace(toggle, ">"));
    let own = plain_text(&own);
    // A field, a variant or a trait's method takes one line.
    match own.split_once("{\n") {
        Some((head, body)) => {
            let body = body.replace("\n        ", " ").replace("\n    )", ")").replace("\n    }", " }");
            let members = body.lines().filter(|line| !matches!(line.trim(), "" | "}") && !line.contains("// "));
            found.extend([head].into_iter().chain(members).map(String::from));
        }
        None => found.push(own),
    }
    found.iter().map(|line| squeezed(line).replace("( ", "(").replace(", )", ")").replace(",)", ")")).collect()
}

fn plain_text(html: &str) -> String {
    let text: String = between(&format!(">{html}<").replace("<div", " <div"), ">", "<").collect();
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").replace('ⓘ', "")
}
