//! The compiler from HLO to native code. `compile.rs` lists its stages.

include!(concat!(env!("OUT_DIR"), "/test_each_target.rs"));

mod artifact;
mod compile;
mod describe;
mod emit;
mod flow;
mod generate;
mod kernel;
mod loops;
mod machine;
pub mod object;
mod options;
mod plan;
mod rewrite;
mod scalar;
mod schedule;
mod sort;
mod target;
mod threads;

pub use artifact::{Argument, Artifact, Code, Emitter, PlannedBuffer, Step, Symbol, Tasks};
pub use compile::{Stage, compile, dump};
pub use emit::{LoadedCode, disassemble};
pub use options::Options;
pub use rewrite::{Narrow, narrow, narrowable};
pub use target::{Level, Target};
