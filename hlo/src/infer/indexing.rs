//! Shape rules of ops whose positions are data.

use smallvec::smallvec;

use super::regions::check_reducer;
use super::{Shapes, check_dimensions, check_length, cloned, common_dims};
use crate::{Computation, Dims, ElementType, IndexDimensions, Result, Shape, ensure, invalid};

fn check_fits(operand: &Shape, sizes: &[usize]) -> Result<()> {
    let fits = sizes.len() == operand.rank() && sizes.iter().zip(&operand.dims).all(|(size, limit)| size <= limit);
    ensure!(fits, "a slice of {sizes:?} does not fit {operand}");
    Ok(())
}

fn check_starts(operand: &Shape, starts: &[&Shape]) -> Result<()> {
    check_length("starts", operand.rank(), starts.len())?;
    for start in starts {
        ensure!(start.rank() == 0 && start.element.is_integer(), "expected a scalar integer start, found {start}");
    }
    Ok(())
}

pub(super) fn dynamic_slice(operands: &[&Shape], sizes: &[usize]) -> Result<Shape> {
    let [operand, starts @ ..] = operands else { return Err(invalid!("expected an operand")) };
    check_starts(operand, starts)?;
    check_fits(operand, sizes)?;
    Ok(operand.with_dims(sizes))
}

pub(super) fn dynamic_update_slice(operands: &[&Shape]) -> Result<Shape> {
    let [operand, update, starts @ ..] = operands else { return Err(invalid!("expected an operand and an update")) };
    ensure!(operand.element == update.element, "expected an update of {}, found {update}", operand.element);
    check_starts(operand, starts)?;
    check_fits(operand, &update.dims)?;
    Ok((*operand).clone())
}

/// Checks what gather and scatter have in common, and gives the dimensions of the indices less their vector.
fn index_batch_dims(operand: &Shape, indices: &Shape, dimensions: &IndexDimensions) -> Result<Dims> {
    let IndexDimensions { window, collapsed, operand_batch, indices_batch, index_map, index_vector } = dimensions;
    ensure!(indices.element.is_integer(), "expected integer indices, found {indices}");
    ensure!(*index_vector <= indices.rank(), "index vector dimension {index_vector} is outside {indices}");
    check_length("mapped index components", indices.dims.get(*index_vector).copied().unwrap_or(1), index_map.len())?;
    check_length(
        "window, collapsed and batch dimensions",
        operand.rank(),
        window.len() + collapsed.len() + operand_batch.len(),
    )?;
    check_dimensions("collapsed and batch dimensions", &[&collapsed[..], operand_batch].concat(), operand.rank())?;
    check_dimensions("mapped and batch dimensions", &[&index_map[..], operand_batch].concat(), operand.rank())?;
    check_dimensions("batch dimensions of the indices", indices_batch, indices.rank())?;
    ensure!(!indices_batch.contains(index_vector), "the index vector dimension {index_vector} is a batch dimension");
    let (expected, found) = (operand.sizes(operand_batch), indices.sizes(indices_batch));
    ensure!(expected == found, "expected indices with batch sizes {expected:?}, found {found:?}");
    let batch = indices.sizes(&indices.dimensions_except(&[&[*index_vector]]));
    check_dimensions("window dimensions", window, batch.len() + window.len())?;
    ensure!(window.is_sorted(), "expected sorted window dimensions, found {window:?}");
    Ok(batch)
}

pub(super) fn gather(
    [operand, indices]: [&Shape; 2],
    dimensions: &IndexDimensions,
    slice_sizes: &[usize],
) -> Result<Shape> {
    let mut dims = index_batch_dims(operand, indices, dimensions)?;
    check_fits(operand, slice_sizes)?;
    let dropped = || dimensions.collapsed.iter().chain(&dimensions.operand_batch);
    ensure!(
        dropped().all(|&d| slice_sizes[d] <= 1),
        "expected collapsed and batch slice sizes of 1, found {slice_sizes:?}"
    );
    let kept = operand.dimensions_except(&[&dimensions.collapsed, &dimensions.operand_batch]);
    for (&position, dimension) in dimensions.window.iter().zip(kept) {
        dims.insert(position, slice_sizes[dimension]);
    }
    let shape = operand.with_dims(&dims);
    ensure!(shape.count() == 0 || dropped().all(|&d| slice_sizes[d] == 1), "cannot fill {shape} from empty slices");
    Ok(shape)
}

pub(super) fn scatter(operands: &[&Shape], dimensions: &IndexDimensions, combiner: &Computation) -> Result<Shapes> {
    let count = operands.len() / 2;
    ensure!(
        count > 0 && operands.len() % 2 == 1,
        "expected operands, indices and as many updates, found {} values",
        operands.len()
    );
    let (inputs, indices, updates) = (&operands[..count], operands[count], &operands[count + 1..]);
    common_dims(inputs)?;
    common_dims(updates)?;
    for (input, update) in inputs.iter().zip(updates) {
        ensure!(input.element == update.element, "expected updates of {}, found {update}", input.element);
    }
    let (input, update) = (inputs[0], updates[0]);
    let batch = index_batch_dims(input, indices, dimensions)?;
    check_length("update dimensions", batch.len() + dimensions.window.len(), update.rank())?;
    let found = update.sizes(&update.dimensions_except(&[&dimensions.window]));
    ensure!(batch == found, "expected updates for {batch:?} indices, found {found:?}");
    let room = input.sizes(&input.dimensions_except(&[&dimensions.collapsed, &dimensions.operand_batch]));
    check_fits(&input.with_dims(&room), &update.sizes(&dimensions.window))?;
    check_reducer(combiner, inputs)?;
    Ok(cloned(inputs))
}

pub(super) fn top_k(operand: &Shape, k: usize) -> Result<Shapes> {
    ensure!(!operand.element.is_complex(), "complex numbers have no order");
    let mut values = operand.clone();
    let last = values.dims.last_mut().filter(|size| (k..=i32::MAX as usize).contains(size));
    *last.ok_or_else(|| invalid!("expected a last dimension from {k} to {}", i32::MAX))? = k;
    let positions = values.with_element(ElementType::I32);
    Ok(smallvec![values, positions])
}
