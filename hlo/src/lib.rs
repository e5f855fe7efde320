//! The HLO intermediate representation, its readers, passes and evaluator.
//!
//! This crate knows nothing of files, threads or machine code.

#![forbid(unsafe_code)]

pub mod bounds;
mod builder;
pub mod compose;
mod computation;
pub mod cost;
mod element;
mod error;
pub mod eval;
pub mod expand;
#[cfg(feature = "stablehlo")]
pub mod ffi;
mod float_format;
pub mod gradient;
mod host;
pub mod infer;
mod lift;
pub mod narrow;
mod op;
pub mod passes;
mod scan;
mod shape;
#[cfg(feature = "stablehlo")]
pub mod sharding;
pub mod size;
#[cfg(feature = "stablehlo")]
pub mod stablehlo;
pub mod summation;
mod tensor;
pub mod text;
mod verify;
mod window;

pub use builder::{Builder, Operand, Term};
pub use computation::{Computation, Instruction, Source, Value, Values};
pub use element::{Element, ElementKind, ElementType};
pub use error::{Error, ErrorKind, Result, left_out, out_of_memory, reserved};
pub use float_format::{FloatFormat, NonFinite};
pub use op::*;
pub use shape::{Dims, Shape, row_major_strides};
pub use size::{Size, Sizes};
pub use tensor::{Storage, Tensor};
pub use verify::verify;
pub use window::{Window, WindowDimension};
