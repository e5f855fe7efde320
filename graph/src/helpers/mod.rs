//! Pieces of lowerings that the readers share. Nothing here knows of a file format.
//!
//! Each checks its arguments, so an op can pass on what a model says.

mod activation;
mod axes;
mod contraction;
mod determinant;
mod elementwise;
mod indexing;
mod movement;
mod normalize;
mod random;
mod range;
mod reduce;
mod resize;
mod sampling;
mod scatter_mean;
mod selection;
mod window;

pub use activation::*;
pub use axes::*;
pub use contraction::*;
pub use determinant::*;
pub use elementwise::*;
pub use indexing::*;
pub use movement::*;
pub use normalize::*;
pub use random::*;
pub use range::*;
pub use reduce::*;
pub use resize::*;
pub use sampling::*;
pub use scatter_mean::*;
pub use selection::*;
pub use window::*;
