//! The compiler from HLO to native code.

mod artifact;
pub mod emit;
pub mod kernel;
mod options;
mod target;

pub use artifact::{Argument, Artifact, Code, PlannedBuffer, Step, Symbol};
pub use emit::{LoadedCode, disassemble};
pub use options::Options;
pub use target::Target;
