//! Sizes that are known only at run time.
//!
//! A *bounded* program is an ordinary computation at its capacities, in which whatever lies beyond a dimension's length
//! is unspecified. The builder keeps the lengths beside the shapes, and masks such elements wherever they could reach a
//! result, so passes need not know of sizes.

mod algebra;
mod boundary;
mod bounded;
mod bounds;
mod specialize;
#[cfg(test)]
mod tests;
mod text;

pub use algebra::{Arithmetic, Size, Sizes, Symbol};
pub use boundary::{Boundary, Extent};
pub use bounded::{Bounded, Guard, Pin, Relation, Request};
pub use specialize::specialize;
