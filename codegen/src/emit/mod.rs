//! From kernel functions to machine code: the two emitters, the linker and the loader.

mod clif;
mod disassemble;
mod link;
mod load;
#[cfg(test)]
pub(crate) mod testing;

pub use clif::cranelift_ir;
pub use disassemble::disassemble;
pub use link::link;
pub use load::LoadedCode;
use luffer_hlo::{Error, ErrorKind};

/// The position-independent code of one function.
pub struct Emitted {
    pub bytes: Vec<u8>,
    /// How many bytes come before the constant pool.
    pub instructions: usize,
}

fn internal(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, message)
}
