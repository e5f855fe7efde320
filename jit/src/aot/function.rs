//! A compiled function, as its header and its wrapper describe it.

use std::fmt::Write;

use luffer_codegen::object::Export;
use luffer_hlo::{Shape, Size, Sizes, Tensor};
use serde_json::{Value, json};

use super::shapes::Range;

pub(super) struct Function {
    /// `None` for the build's first.
    pub signature: Option<String>,
    pub ranges: Vec<Range>,
    pub inputs: Vec<Parameter>,
    pub outputs: Vec<Parameter>,
    /// Variables, which follow the outputs and are read as well as written.
    pub state: Vec<Parameter>,
    pub export: Export,
}

pub(super) struct Parameter {
    pub name: String,
    /// The largest that it can be.
    pub shape: Shape,
    /// In terms of the function's ranges; `None` for an output that is not always as large as its shape.
    pub sizes: Option<Sizes>,
}

impl Function {
    /// For each range, a distinct name in capitals, digits and underscores.
    pub fn size_names(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for Range { name, .. } in &self.ranges {
            let mut name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_").to_uppercase();
            while names.contains(&name) {
                name += &format!("_{}", names.len());
            }
            names.push(name);
        }
        names
    }

    /// The inputs whose one boolean picks a case.
    pub fn switches(&self) -> impl Iterator<Item = usize> {
        self.export.cases[0].switches.iter().map(|&(input, _)| input)
    }

    pub fn describe(&self, parameter: &Parameter) -> String {
        let Parameter { name, shape, sizes } = parameter;
        let Some(sizes) = sizes else { return format!("{}: at most `{shape}`", quoted(name)) };
        let names: Vec<_> = self.ranges.iter().map(|range| &range.name).collect();
        let sizes: Vec<_> = sizes.iter().map(|size| size.named(&names).to_string()).collect();
        format!("{}: {}", quoted(name), quoted(&format!("{}[{}]", shape.element, sizes.join(","))))
    }
}

/// A user's text, in characters that mean nothing to a comment in C or Rust.
pub(super) fn quoted(name: &str) -> String {
    let mut text = String::from("`");
    for byte in name.bytes() {
        let is_plain = byte.is_ascii_alphanumeric() || b" _-+=.,:;/()[]{}<>#$%&@!~^|'\"".contains(&byte);
        let _ = if is_plain { text.write_char(byte.into()) } else { write!(text, "\\x{byte:02x}") };
    }
    text + "`"
}

/// The symbol of a variable's first value.
pub(super) fn initial_state_symbol(name: &str, index: usize) -> String {
    format!("{name}_initial_state_{index}")
}

/// The symbol of a build's description, and that: JSON that ends in a zero, for callers that cannot read the header.
pub(super) fn description(name: &str, functions: &[Function]) -> (String, Tensor) {
    let describe = |function: &Function| {
        let names: Vec<_> = function.ranges.iter().map(|range| &range.name).collect();
        let parameter = |Parameter { name, shape, sizes }: &Parameter| {
            let size =
                |size: &Size| size.as_constant().map_or_else(|| json!(size.named(&names).to_string()), Value::from);
            let sizes = sizes.as_ref().map(|sizes| Value::from_iter(sizes.iter().map(size)));
            json!({ "name": name, "type": shape.element.name(), "dims": shape.dims[..], "sizes": sizes, "bytes": shape.bytes() })
        };
        let list = |parameters: &[Parameter]| Value::from_iter(parameters.iter().map(parameter));
        let range =
            |Range { name, sizes, .. }: &Range| json!({ "name": name, "least": sizes.start(), "most": sizes.end() });
        json!({
            "prefix": function.export.prefix,
            "workspace_bytes": function.export.workspace_bytes(),
            "sizes": Value::from_iter(function.ranges.iter().map(range)),
            "inputs": list(&function.inputs),
            "outputs": list(&function.outputs),
            "state": list(&function.state),
        })
    };
    let text = json!({ "functions": Value::from_iter(functions.iter().map(describe)) }).to_string() + "\0";
    (format!("{name}_description"), Tensor::vector(text.into_bytes()))
}
