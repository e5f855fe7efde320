//! The header, for C99 and C++.

use luffer_codegen::object::{Platform, Refusal};
use luffer_runtime::abi::{ALIGNMENT, STACK_BYTES};

use super::function::{Function, Parameter, initial_state_symbol};

// `common.h` and `common.rs.in` spell these out.
const _: () =
    assert!(Refusal::UnsupportedCpu as i32 == 3 && Refusal::NoWorkspace as i32 == 4 && STACK_BYTES == 640 * 1024);

pub(super) fn text(name: &str, platform: &Platform, functions: &[Function]) -> String {
    let first = &functions[0];
    let levels: Vec<_> = first.export.variants.iter().map(|variant| variant.target.level().name()).collect();
    let (levels, common, upper) = (levels.join(", "), include_str!("common.h"), name.to_uppercase());
    let initial = |(index, variable): (usize, &Parameter)| {
        let (symbol, bytes) = (initial_state_symbol(name, index), variable.shape.bytes().max(1));
        format!("/* The first value of {}. */\nextern const unsigned char {symbol}[{bytes}];\n\n", variable.describe())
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

{declarations}#ifdef __cplusplus
}}
#endif
#endif
"
    )
}

fn declaration(Function { prefix, inputs, outputs, state, export, .. }: &Function) -> String {
    let (upper, symbol, workspace) = (prefix.to_uppercase(), &export.symbol, export.workspace_bytes());
    let (mut macros, mut arguments) = (String::new(), String::new());
    let kinds = [("input", [inputs.as_slice(), &[]]), ("output", [outputs, state])];
    for (kind, [plain, state]) in kinds {
        let macro_name = format!("{upper}_{}", kind.to_uppercase());
        macros += &format!("#define {macro_name}_COUNT {}\n", plain.len() + state.len());
        for (index, parameter) in plain.iter().chain(state).enumerate() {
            let role = if index < plain.len() { "" } else { ", state that is read and then updated" };
            macros += &format!("#define {macro_name}_{index}_BYTES {}\n", parameter.shape.bytes());
            arguments += &format!(" *   {kind}s[{index}] is {}{role}\n", parameter.describe());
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
int {symbol}(const void *const *inputs, void *const *outputs, void *workspace, const luffer_threads *threads);

"
    )
}
