//! Luffer's own text form of HLO. Text with a given version line opens in every later release.
//!
//! ```text
//! hlo 1
//!
//! @sum(%a: f32[], %b: f32[]) {
//!   %c = add(%a, %b)
//!   return %c
//! }
//!
//! @main(%x: f32[4,3]) {
//!   %zero = constant f32[] {0.0}  // a comment
//!   %rows = reduce(%x, %zero) dimensions=[1] reducer=@sum source="total" -> f32[4]
//!   return %rows
//! }
//! ```
//!
//! A region is defined before its use. Result shapes may be left out, and are checked if given. `attributes.rs` lists
//! each op's attributes, and `tensor.rs` describes constants.

mod attributes;
mod literal;
mod parse;
mod print;
mod scanner;
mod tensor;
#[cfg(test)]
mod tests;

pub use parse::{has_version_line, parse, parse_op, parse_shape, parse_tensor};
pub use print::print_op;

const VERSION: u32 = 1;
