//! The safe Rust wrapper, which serves as a module's file or within `include!`.

use luffer_hlo::{ElementKind, ElementType, Result, ensure};

use super::function::{Function, Parameter, initial_state_symbol, quoted};

pub(super) fn text(name: &str, functions: &[Function]) -> String {
    let workspace = functions.iter().map(|function| function.export.workspace_bytes()).max().unwrap_or(0);
    let entry = |Function { export, .. }: &Function| {
        let run = "inputs: *const *const u8, outputs: *const *mut u8, workspace: *mut u8, threads: *const Threads";
        let parameters = [
            run.into(),
            format!("sizes: *const usize, {run}"),
            "sizes: *const usize, inputs: *const *const u8, dims: *mut usize".into(),
        ];
        let declare = |(symbol, parameters)| format!("    fn {symbol}({parameters}) -> i32;\n");
        export.symbols().zip(parameters).map(declare).collect::<String>()
    };
    let initial = |(index, variable): (usize, &Parameter)| {
        let (element, count) = (rust_type(variable.shape.element), variable.shape.count());
        let (description, symbol) = (functions[0].describe(variable), initial_state_symbol(name, index));
        format!(
            "    /// The first value of {description}.
    #[link_name = \"{symbol}\"]
    pub safe static INITIAL_STATE_{index}: [{element}; {count}];\n"
        )
    };
    let externs: String =
        functions.iter().map(entry).chain(functions[0].state.iter().enumerate().map(initial)).collect();
    let common = include_str!("common.rs.in");
    let methods = functions.iter().map(methods).collect::<Vec<_>>().join("\n");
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

/// A signature's methods end in its name, so one must not be called as another's sized run is.
pub(super) fn check_names(functions: &[Function]) -> Result<()> {
    for sized in functions.iter().filter(|function| function.export.has_cases()) {
        let taken = format!("{}_sized", named(sized, "run"));
        let is_free = functions.iter().all(|function| named(function, "run") != taken);
        ensure!(is_free, "two functions would be named '{taken}'; give the signature another name");
    }
    Ok(())
}

fn named(function: &Function, stem: &str) -> String {
    function.signature.as_ref().map_or(stem.into(), |signature| format!("{stem}_{signature}"))
}

fn methods(function: &Function) -> String {
    let Pieces { documentation, parameters, checks, pointers } = Pieces::new(function, false);
    let (name, prefix) = (named(function, "run"), &function.export.prefix);
    let sized = if function.export.has_cases() { output_dims(function) + &run_sized(function) } else { String::new() };
    format!(
        "    /// Runs the model. Tensors are dense and row-major.
    ///
{documentation}    pub fn {name}(
        &mut self,
{parameters}    ) -> std::result::Result<(), Error> {{
{checks}        // SAFETY: each slice has its tensor's size, and those that are written are borrowed exclusively.
        self.call(|workspace, threads| unsafe {{ {prefix}_run({pointers}, workspace, threads) }})
    }}
{sized}"
    )
}

fn run_sized(function: &Function) -> String {
    let Pieces { documentation, parameters, checks, pointers } = Pieces::new(function, true);
    let (name, dims, prefix) = (named(function, "run"), named(function, "output_dims"), &function.export.prefix);
    let count = function.ranges.len();
    let is_switch = |input: usize| format!("        Self::check(\"input_{input}\", 1, input_{input}.len())?;\n");
    let switch_checks: String = function.switches().map(is_switch).collect();
    let switches: String = function.switches().map(|input| format!(", input_{input}[0]")).collect();
    format!(
        "
    /// As [`{name}`](Self::{name}), at the given sizes. An output may be longer than its tensor.
    ///
{documentation}    pub fn {name}_sized(
        &mut self,
        sizes: [usize; {count}],
{parameters}    ) -> std::result::Result<(), Error> {{
{switch_checks}        let needed = Self::{dims}(sizes{switches})?.map(|dims| dims.iter().product::<usize>());
{checks}        // SAFETY: each slice holds its tensor, and those that are written are borrowed exclusively.
        self.call(|workspace, threads| unsafe {{ {prefix}_run_sized(sizes.as_ptr(), {pointers}, workspace, threads) }})
    }}
"
    )
}

/// The method that gives the outputs' dimensions, after a constant for the position of each size.
fn output_dims(function: &Function) -> String {
    let mut constants = String::new();
    for (index, (range, name)) in function.ranges.iter().zip(function.size_names()).enumerate() {
        let least = range.sizes.start();
        let most = range.sizes.end();
        let stem = named(function, "size").to_uppercase();
        constants += &format!("\n    /// The position of {}, which is from {least} to {most}.\n", quoted(&range.name));
        constants += &format!("    pub const {stem}_{name}: usize = {index};\n");
    }
    let (name, prefix) = (named(function, "output_dims"), &function.export.prefix);
    let (count, outputs) = (function.ranges.len(), function.outputs.len());
    let switches: String = function.switches().map(|input| format!(", input_{input}: bool")).collect();
    let pointer = |input: usize| match function.switches().any(|switch| switch == input) {
        true => format!("(&raw const input_{input}).cast()"),
        false => "std::ptr::null()".into(),
    };
    let inputs = (0..function.inputs.len()).map(pointer).collect::<Vec<_>>().join(", ");
    let mut total = 0;
    let cut = |output: &Parameter| {
        total += output.shape.rank();
        format!("dims[{}..{total}].to_vec()", total - output.shape.rank())
    };
    let cuts = function.outputs.iter().map(cut).collect::<Vec<_>>().join(", ");
    format!(
        "{constants}
    /// The dimensions of each output, at these sizes.
    pub fn {name}(sizes: [usize; {count}]{switches}) -> std::result::Result<[Vec<usize>; {outputs}], Error> {{
        let mut dims = [0; {total}];
        // SAFETY: it reads the sizes and the inputs that are not null, and writes so many dimensions.
        Self::outcome(unsafe {{ {prefix}_output_dims(sizes.as_ptr(), [{inputs}].as_ptr(), dims.as_mut_ptr()) }})?;
        Ok([{cuts}])
    }}
"
    )
}

/// What a method that runs a function says for each of its tensors.
#[derive(Default)]
struct Pieces {
    documentation: String,
    parameters: String,
    checks: String,
    /// The tables of inputs and of outputs.
    pointers: String,
}

impl Pieces {
    fn new(function: &Function, is_sized: bool) -> Self {
        let sizes: Vec<_> = (0..function.ranges.len()).map(|index| format!("sizes[{index}]")).collect();
        let mut pieces = Self::default();
        let mut pointers = [Vec::new(), Vec::new()];
        for (kind, list) in [("input", &function.inputs), ("output", &function.outputs), ("state", &function.state)] {
            let (is_written, mutable) = if kind == "input" { (false, "") } else { (true, "mut ") };
            for (index, parameter) in list.iter().enumerate() {
                let name = format!("{kind}_{index}");
                let (expected, found) = match &parameter.sizes {
                    _ if !is_sized => (parameter.shape.count().to_string(), format!("{name}.len()")),
                    Some(own) if kind != "output" => {
                        let factors: Vec<_> = own.iter().map(|size| size.named(&sizes).to_string()).collect();
                        (
                            format!(
                                "[{}].iter().product()",
                                if own.is_empty() { "1".into() } else { factors.join(", ") }
                            ),
                            format!("{name}.len()"),
                        )
                    }
                    _ => (format!("needed[{index}]"), format!("{name}.len().min(needed[{index}])")),
                };
                pieces.documentation += &format!("    /// - `{name}` is {}\n", function.describe(parameter));
                pieces.parameters += &format!("        {name}: &{mutable}[{}],\n", rust_type(parameter.shape.element));
                pieces.checks += &format!("        Self::check(\"{name}\", {expected}, {found})?;\n");
                let pointer = format!("{name}.as_{}ptr().cast()", mutable.replace(' ', "_"));
                pointers[usize::from(is_written)].push(pointer);
            }
        }
        pieces.pointers = pointers.map(|pointers| format!("[{}].as_ptr()", pointers.join(", "))).join(", ");
        pieces
    }
}

/// Floats that Rust lacks travel as their bits, and narrow integers in a byte.
fn rust_type(element: ElementType) -> String {
    let bits = 8 * element.bytes();
    match element.kind() {
        ElementKind::Bool => "bool".into(),
        ElementKind::Signed => format!("i{bits}"),
        ElementKind::Float if !element.is_narrow_float() => format!("f{bits}"),
        ElementKind::Unsigned | ElementKind::Float | ElementKind::Host => format!("u{bits}"),
        ElementKind::Complex => format!("[{}; 2]", element.real()),
    }
}
