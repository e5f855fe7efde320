//! What compiled code takes and gives, and whether a call fits that.

use std::borrow::Cow;

use luffer_hlo::size::{Boundary, Extent};
use luffer_hlo::{Result, Shape, Tensor, ensure};

use crate::abi::LibraryCall;

/// What an entry point takes and gives.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// The arguments of each call.
    pub parameters: Vec<Shape>,
    pub inputs: Vec<Input>,
    pub results: Vec<Shape>,
    /// With run-time sizes, the true ones. The shapes above are then capacities.
    pub boundary: Option<Boundary>,
    /// `(parameter, result)`: the code finds the parameter in the result's memory.
    pub donations: Vec<(usize, usize)>,
    pub workspace_bytes: usize,
    pub library_calls: Vec<LibraryCall>,
}

impl Interface {
    /// The shape of the tensor that is passed as a parameter, for these values of the symbols.
    fn parameter(&self, index: usize, sizes: &[usize]) -> Cow<'_, Shape> {
        passed(&self.parameters[index], self.boundary.as_ref().map(|boundary| &boundary.parameters[index]), sizes)
    }

    pub(super) fn result(&self, index: usize, sizes: &[usize]) -> Cow<'_, Shape> {
        passed(&self.results[index], self.boundary.as_ref().map(|boundary| &boundary.results[index]), sizes)
    }

    pub(super) fn check(&self, sizes: &[usize], arguments: &[Tensor]) -> Result<()> {
        if let Some(boundary) = &self.boundary {
            ensure!(boundary.admits(sizes), "the sizes {sizes:?} are outside the program's ranges");
        }
        let parameters = &self.parameters;
        ensure!(
            arguments.len() == parameters.len(),
            "expected {} arguments, found {}",
            parameters.len(),
            arguments.len()
        );
        for (index, found) in arguments.iter().map(Tensor::shape).enumerate() {
            let expected = &*self.parameter(index, sizes);
            ensure!(expected == found, "argument {index}: expected {expected}, found {found}");
        }
        Ok(())
    }
}

/// A tensor that is not dense is passed at its capacity.
#[inline(always)]
fn passed<'a>(capacity: &'a Shape, extent: Option<&Extent>, sizes: &[usize]) -> Cow<'a, Shape> {
    match extent {
        Some(extent) if extent.is_dense => Cow::Owned(Shape { element: capacity.element, dims: extent.dims(sizes) }),
        _ => Cow::Borrowed(capacity),
    }
}

/// Where one input of the entry point comes from.
#[derive(Clone, Debug)]
pub enum Input {
    Parameter(usize),
    Bound(Tensor),
    /// The values of the boundary's symbols.
    Sizes,
}
