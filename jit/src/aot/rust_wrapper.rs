//! The safe Rust wrapper, which serves as a module's file or within `include!`.

use luffer_hlo::{ElementKind, ElementType};

use super::function::{Function, Parameter, initial_state_symbol};

pub(super) fn text(name: &str, functions: &[Function]) -> String {
    let workspace = functions.iter().map(|function| function.export.workspace_bytes()).max().unwrap_or(0);
    let entry = |Function { export, .. }: &Function| {
        let parameters =
            "inputs: *const *const u8, outputs: *const *mut u8, workspace: *mut u8, threads: *const Threads";
        format!("    fn {}({parameters}) -> i32;\n", export.symbol)
    };
    let initial = |(index, variable): (usize, &Parameter)| {
        let (element, count) = (rust_type(variable.shape.element), variable.shape.count());
        let (description, symbol) = (variable.describe(), initial_state_symbol(name, index));
        format!(
            "    /// The first value of {description}.
    #[link_name = \"{symbol}\"]
    pub safe static INITIAL_STATE_{index}: [{element}; {count}];\n"
        )
    };
    let externs: String =
        functions.iter().map(entry).chain(functions[0].state.iter().enumerate().map(initial)).collect();
    let (common, methods) = (include_str!("common.rs.in"), functions.iter().map(method).collect::<Vec<_>>().join("\n"));
    format!(
        "\
// Written by Luffer. Link the object file or the library that came with it.

const WORKSPACE_BYTES: usize = {workspace};

#[allow(dead_code, improper_ctypes)]
unsafe extern \"C\" {{
{externs}}}

#[allow(dead_code, non_snake_case, clippy::too_many_arguments)]
impl Model {{
{methods}}}

{common}"
    )
}

fn method(Function { signature, inputs, outputs, state, export, .. }: &Function) -> String {
    let [mut documentation, mut parameters, mut checks] = [const { String::new() }; _];
    let mut pointers = [Vec::new(), Vec::new()];
    for (kind, list) in [("input", inputs), ("output", outputs), ("state", state)] {
        let (is_written, mutable) = if kind == "input" { (false, "") } else { (true, "mut ") };
        for (index, parameter) in list.iter().enumerate() {
            let (name, count) = (format!("{kind}_{index}"), parameter.shape.count());
            documentation += &format!("    /// - `{name}` is {}\n", parameter.describe());
            parameters += &format!("        {name}: &{mutable}[{}],\n", rust_type(parameter.shape.element));
            checks += &format!("        Self::check(\"{name}\", {count}, {name}.len())?;\n");
            pointers[usize::from(is_written)].push(format!("{name}.as_{}ptr().cast()", mutable.replace(' ', "_")));
        }
    }
    let (symbol, [inputs, outputs]) = (&export.symbol, pointers.map(|pointers| pointers.join(", ")));
    let name = signature.as_ref().map_or("run".into(), |signature| format!("run_{signature}"));
    format!(
        "    /// Runs the model. Tensors are dense and row-major.
    ///
{documentation}    pub fn {name}(
        &mut self,
{parameters}    ) -> std::result::Result<(), Error> {{
{checks}        // SAFETY: each slice has its tensor's size, and those that are written are borrowed exclusively.
        unsafe {{ self.call({symbol}, &[{inputs}], &[{outputs}]) }}
    }}
"
    )
}

/// Floats that Rust lacks travel as their bits, and narrow integers in a byte.
fn rust_type(element: ElementType) -> String {
    let bits = 8 * element.bytes();
    match element.kind() {
        ElementKind::Bool => "bool".into(),
        ElementKind::Signed => format!("i{bits}"),
        ElementKind::Float if !element.is_narrow_float() => format!("f{bits}"),
        ElementKind::Unsigned | ElementKind::Float => format!("u{bits}"),
        ElementKind::Complex => format!("[{}; 2]", element.real()),
    }
}
