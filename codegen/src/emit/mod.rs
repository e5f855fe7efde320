//! From kernel functions to machine code: the two emitters, the linker and the loader.

mod clif;
mod disassemble;
mod link;
mod load;
mod reciprocal;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod wide;

pub(crate) use clif::isa;
use cranelift_codegen::binemit::Reloc;
pub use disassemble::disassemble;
pub use link::link;
pub use load::LoadedCode;
use luffer_hlo::{Error, ErrorKind};

use crate::kernel::{Function, FunctionId};
use crate::{Emitter, Target};

/// The emitter that takes a function.
pub fn emitter(function: &Function) -> Emitter {
    if function.is_wide() { Emitter::Wide } else { Emitter::Cranelift }
}

/// The functions that Cranelift takes, as it receives them, and a comment in place of each of the others.
pub fn cranelift_ir(functions: &[Function], target: Target) -> String {
    let describe = |function: &Function| match emitter(function) {
        Emitter::Cranelift => format!("; {}\n{}\n", function.name, clif::text(function, target)),
        Emitter::Wide => {
            format!("; {} has {}-bit vectors, so the wide emitter takes it\n\n", function.name, 32 * function.lanes)
        }
    };
    functions.iter().map(describe).collect()
}

/// The position-independent code of one function.
struct Emitted {
    bytes: Vec<u8>,
    /// How many bytes come before the constant pool.
    instructions: usize,
    references: Vec<Reference>,
    /// All that a call of it takes, without its own calls: its frame, spills, saved registers and return address.
    stack_bytes: usize,
}

/// A place in a function's code that the linker fills in.
struct Reference {
    offset: usize,
    kind: Reloc,
    addend: i64,
    to: Referent,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Referent {
    Function(FunctionId),
    /// The start of the function's own data.
    Data,
}

pub(crate) fn internal(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, message)
}
