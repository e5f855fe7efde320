//! The header, for C99 and C++.

use luffer_codegen::object::{Platform, Refusal};
use luffer_runtime::abi::{ALIGNMENT, STACK_BYTES};

use super::function::{Function, Parameter, initial_state_symbol, quoted};

// `common.h` and `common.rs.in` spell these out.
const _: () = {
    assert!(Refusal::UnsupportedCpu as i32 == 3 && Refusal::NoWorkspace as i32 == 4);
    assert!(Refusal::SizeOutOfRange as i32 == 5 && STACK_BYTES == 640 * 1024);
};

pub(super) fn text(name: &str, platform: &Platform, functions: &[Function]) -> String {
    let first = &functions[0];
    let levels: Vec<_> = first.export.cases[0].variants.iter().map(|variant| variant.target.level().name()).collect();
    let (levels, common, upper) = (levels.join(", "), include_str!("common.h"), name.to_uppercase());
    let initial = |(index, variable): (usize, &Parameter)| {
        let (symbol, bytes) = (initial_state_symbol(name, index), variable.shape.bytes().max(1));
        format!(
            "/* The first value of {}. */\nextern const unsigned char {symbol}[{bytes}];\n\n",
            first.describe(variable)
        )
    };
    let state = first.state.iter().enumerate().map(initial);
    let declarations: String = functions.iter().map(declaration).chain(state).collect();
    format!(
        "\
/* Written by Luffer for {platform} ({levels}). */

{common}
#ifndef LUFFER_MODEL_{name}
#define LUFFER_MODEL_{name}

#ifdef __cplusplus
extern \"C\" {{
#endif

/* The alignment at which buffers are quickest. */
#define {upper}_ALIGNMENT {ALIGNMENT}

/* What this header says of names, types and sizes, as JSON. */
extern const char {name}_description[];

{declarations}#ifdef __cplusplus
}}
#endif
#endif
"
    )
}

fn declaration(function: &Function) -> String {
    let Function { inputs, outputs, state, export, .. } = function;
    let (prefix, upper, workspace) = (&export.prefix, export.prefix.to_uppercase(), export.workspace_bytes());
    let sized = if export.has_cases() { sized_declarations(function) } else { String::new() };
    let (mut macros, mut arguments) = (String::new(), String::new());
    let kinds = [("input", [inputs.as_slice(), &[]]), ("output", [outputs, state])];
    for (kind, [plain, state]) in kinds {
        let macro_name = format!("{upper}_{}", kind.to_uppercase());
        macros += &format!("#define {macro_name}_COUNT {}\n", plain.len() + state.len());
        for (index, parameter) in plain.iter().chain(state).enumerate() {
            let role = if index < plain.len() { "" } else { ", state that is read and then updated" };
            macros += &format!("#define {macro_name}_{index}_BYTES {}\n", parameter.shape.bytes());
            arguments += &format!(" *   {kind}s[{index}] is {}{role}\n", function.describe(parameter));
        }
    }
    format!(
        "\
{macros}#define {upper}_WORKSPACE_BYTES {workspace}

/* Runs the model, and returns 0 or one of the LUFFER_RUN codes.
 *
{arguments} *
 * Tensors are dense and row-major, and an output overlaps nothing else. `workspace` is {upper}_WORKSPACE_BYTES of
 * scratch memory. `threads` may be NULL. Calls may overlap if each has its own workspace and outputs. */
int {prefix}_run(const void *const *inputs, void *const *outputs, void *workspace, const luffer_threads *threads);

{sized}"
    )
}

fn sized_declarations(function: &Function) -> String {
    let (prefix, upper) = (&function.export.prefix, function.export.prefix.to_uppercase());
    let (mut macros, mut sizes) = (String::new(), String::new());
    for (index, (range, name)) in function.ranges.iter().zip(function.size_names()).enumerate() {
        let (least, most) = (range.sizes.start(), range.sizes.end());
        macros += &format!("#define {upper}_SIZE_{name} {index}\n");
        macros += &format!("#define {upper}_LEAST_{name} {least}\n#define {upper}_MOST_{name} {most}\n");
        sizes += &format!(" *   sizes[{index}] is {}, from {least} to {most}\n", quoted(&range.name));
    }
    macros += &format!("#define {upper}_SIZES {}\n", function.ranges.len());
    for (index, output) in function.outputs.iter().enumerate() {
        macros += &format!("#define {upper}_OUTPUT_{index}_RANK {}\n", output.shape.rank());
    }
    let dims: usize = function.outputs.iter().map(|output| output.shape.rank()).sum();
    let switches: Vec<_> = function.switches().map(|input| format!("inputs[{input}]")).collect();
    let read = match switches.is_empty() {
        true => "`inputs` is not read, and may be NULL".into(),
        false => format!("Of `inputs`, it reads only {}", switches.join(" and ")),
    };
    format!(
        "\
{macros}#define {upper}_OUTPUT_DIMS {dims}

/* As {prefix}_run, which stands for the greatest sizes. The _BYTES macros suffice for all.
 *
{sizes} *
 * Buffers are dense at the given sizes. Sizes that are out of range, or that the model rejects, give
 * LUFFER_RUN_SIZE_OUT_OF_RANGE, and nothing is written. */
int {prefix}_run_sized(const size_t *sizes, const void *const *inputs, void *const *outputs, void *workspace,
    const luffer_threads *threads);

/* Writes the {upper}_OUTPUT_DIMS dimensions that the outputs have at these sizes, one output after another, and returns
 * as {prefix}_run_sized would. {read}. */
int {prefix}_output_dims(const size_t *sizes, const void *const *inputs, size_t *dims);

"
    )
}
