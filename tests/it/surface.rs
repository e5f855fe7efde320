//! Snapshots of everything that users may rely on. Lines may be added, with `UPDATE_EXPECT=1`, but never changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use expect_test::expect_file;
use serde_json::Value;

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
        if path.matches(' ').count() <= 1 {
            assert_contains(&help, "Examples:\n");
        }
        let subcommands = between(&help, "Commands:\n", "\n\n").flat_map(str::lines);
        let names = subcommands.filter_map(|line| line.split_whitespace().next());
        pending.extend(names.filter(|&name| name != "help").map(|name| format!("{path} {name}")));
        let is_argument = |line: &&str| line.starts_with(['-', '<', '[']) && !line.contains(':');
        let arguments = help.lines().filter_map(|line| line.trim().split("  ").next()).filter(is_argument);
        let help = squeezed(&help);
        let notes = between(&help, "[env: ", "=").chain(between(&help, "[possible values: ", "]"));
        surface.extend(arguments.chain(notes).map(|part| format!("luffer{path}: {part}")));
    }
    expect_file!["../surface/command.txt"].assert_eq(&lines(surface));
    assert_contains(&folder.succeed("completions bash"), "--random-inputs");
}

#[test]
fn json_fields() {
    fn collect(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
        match value {
            Value::Object(_) if path == "info .ops" => _ = fields.insert(format!("{path}.NAME")),
            Value::Object(object) => {
                object.iter().for_each(|(key, value)| collect(&format!("{path}.{key}"), value, fields))
            }
            Value::Array(items) if !items.is_empty() => {
                items.iter().for_each(|item| collect(&format!("{path}[]"), item, fields))
            }
            Value::Array(_) => _ = fields.insert(format!("{path}[]")),
            _ => _ = fields.insert(path.into()),
        }
    }
    let (folder, mut fields) = (Folder::new(), BTreeSet::new());
    folder.write("m.onnx", onnx_chain(&[("", "Exp"), ("", "NonZero")]));
    let bench = "m.onnx --random-inputs --shape t0=9 --duration 0 --profile";
    for (name, arguments) in [("info", "m.onnx"), ("bench", bench), ("explain", "m.onnx --shape t0=9"), ("ops", "")] {
        let report = serde_json::from_str(&folder.succeed(&format!("{name} {arguments} --json"))).unwrap();
        collect(&format!("{name} "), &report, &mut fields);
    }
    let cache = |name: &str, arguments: &str| -> Value {
        serde_json::from_str(&folder.succeed(&format!("cache {name} {arguments} --json"))).unwrap()
    };
    collect("cache warm ", &cache("warm", "m.onnx --shape t0=8,9"), &mut fields);
    let [a, b] = [0, 1].map(|at| cache("ls", "")[at]["id"].as_str().unwrap().to_owned());
    let both = format!("{a} {b}");
    let inquiries = [("ls", ""), ("show", &a), ("diff", &both), ("stats", ""), ("verify", ""), ("report", "-o r.html")];
    for (name, arguments) in inquiries.into_iter().chain([("prune", ""), ("clear", "")]) {
        collect(&format!("cache {name} "), &cache(name, arguments), &mut fields);
    }
    expect_file!["../surface/json.txt"].assert_eq(&lines(fields));
}

#[test]
fn plugin_header() {
    let header = format!("*/{}/*", include_str!("../../device/include/luffer_plugin.h"));
    let code: String = between(&header, "*/", "/*").collect();
    expect_file!["../surface/plugin.txt"].assert_eq(&lines(code.lines().map(squeezed).filter(|line| !line.is_empty())));
}

/// Reads what rustdoc shows of the crate, which covers re-exports and macros, and leaves out what is hidden.
#[test]
fn rust_items() {
    let (folder, mut surface) = (Folder::new(), BTreeSet::new());
    let libraries = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let is_luffer = |path: &PathBuf| name(path).starts_with("libluffer-") && name(path).ends_with(".rlib");
    let newest = entries(&libraries).filter(is_luffer).max_by_key(|path| path.metadata().unwrap().modified().unwrap());
    folder.write("surface.rs", "#[doc(inline)] pub use luffer::*;");
    let mut rustdoc = Command::new(Path::new(env!("CARGO")).with_file_name("rustdoc"));
    rustdoc.current_dir(folder.path("")).args(["surface.rs", "--edition=2024", "-L"]).arg(libraries);
    assert!(rustdoc.arg(format!("--extern=luffer={}", newest.unwrap().display())).status().unwrap().success());

    let mut pending = vec![(String::from("luffer"), folder.path("doc/surface"))];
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
    expect_file!["../surface/rust.txt"].assert_eq(&lines(surface));
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    directory.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

/// An item's own declaration, its inherent members, and the public traits that it implements.
fn declarations(page: &str) -> Vec<String> {
    let text = |html: &str| {
        let text: String = between(&format!(">{html}<"), ">", "<").collect();
        text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").replace('ⓘ', "")
    };
    let headers = |section, open| between(page, section, "<h2 ").flat_map(move |part| between(part, open, "</h"));
    let members = headers(r#"<h2 id="implementations""#, r#"<h4 class="code-header">"#);
    let traits = headers(r#"<h2 id="trait-implementations""#, r#"<h3 class="code-header">"#);
    let mut found: Vec<_> =
        members.chain(traits.filter(|header| header.contains(r#"class="trait""#))).map(text).collect();

    let own = between(page, "item-decl\"><code>", "</code></pre>").next().unwrap();
    let own =
        text(&between(own, "<summary", "</summary>").fold(own.to_owned(), |rest, toggle| rest.replace(toggle, ">")));
    // A field, a variant or a trait's method takes one line.
    let own = own.replace("(\n", "(").replace("\n        ", " ").replace("\n    )", ")");
    found
        .extend(own.lines().filter(|line| !matches!(line.trim(), "" | "}") && !line.contains("// ")).map(String::from));
    found.iter().map(|line| squeezed(line).replace("( ", "(").replace(", )", ")").replace(",)", ")")).collect()
}
