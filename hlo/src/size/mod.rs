//! Sizes that are known only at run time.
//!
//! A *bounded* program is an ordinary computation at its capacities, in which whatever lies beyond a dimension's length
//! is unspecified. The builder keeps the lengths beside the shapes, and masks such elements wherever they could reach a
//! result, so passes need not know of sizes.

mod algebra;
mod append;
mod assumptions;
mod boundary;
mod bounded;
mod bounds;
mod interpret;
mod specialize;
#[cfg(test)]
mod tests;
mod text;

pub use algebra::{Size, Sizes, Symbol};
pub use append::Append;
pub use assumptions::Bindings;
pub(crate) use assumptions::{Assumptions, RegionSizes};
pub use boundary::{Boundary, Extent};
pub(crate) use bounded::padding;
pub use bounded::{Bounded, Guard, Pin, Relation, Request};
pub use interpret::Arithmetic;
pub use specialize::specialize;

/// Dimensions as sizes.
pub fn fixed(dims: &[usize]) -> Sizes {
    dims.iter().map(|&size| size.into()).collect()
}
