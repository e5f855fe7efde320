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

pub use clif::cranelift_ir;
pub(crate) use clif::isa;
use cranelift_codegen::binemit::Reloc;
pub use disassemble::disassemble;
pub use link::link;
pub use load::LoadedCode;
use luffer_hlo::{Error, ErrorKind};

use crate::kernel::FunctionId;

/// The position-independent code of one function.
pub struct Emitted {
    pub bytes: Vec<u8>,
    /// How many bytes come before the constant pool.
    pub instructions: usize,
}

/// A place in a function's code that names another function.
struct Reference {
    offset: usize,
    kind: Reloc,
    addend: i64,
    callee: FunctionId,
}

pub(crate) fn internal(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, message)
}
