//! Shape rules of ops that move elements by a fixed pattern.

use super::{check_dimensions, check_equal, check_length};
use crate::{PadDimension, Result, Shape, SliceDimension, ensure, invalid};

pub(super) fn broadcast(operand: &Shape, dims: &[usize], mapping: &[usize]) -> Result<Shape> {
    check_length("mapped dimensions", operand.rank(), mapping.len())?;
    check_dimensions("mapped dimensions", mapping, dims.len())?;
    let fits = operand.dims.iter().zip(mapping).all(|(&size, &target)| size == 1 || size == dims[target]);
    ensure!(fits, "cannot broadcast to {dims:?} along {mapping:?}");
    Ok(operand.with_dims(dims))
}

pub(super) fn reshape(operand: &Shape, dims: &[usize]) -> Result<Shape> {
    let shape = operand.with_dims(dims);
    ensure!(
        shape.count() == operand.count(),
        "expected {} elements, found {} in {shape}",
        operand.count(),
        shape.count()
    );
    Ok(shape)
}

pub(super) fn transpose(operand: &Shape, permutation: &[usize]) -> Result<Shape> {
    check_length("permuted dimensions", operand.rank(), permutation.len())?;
    check_dimensions("a permutation", permutation, operand.rank())?;
    Ok(operand.with_dims(&operand.sizes(permutation)))
}

pub(super) fn slice(operand: &Shape, ranges: &[SliceDimension]) -> Result<Shape> {
    check_length("ranges", operand.rank(), ranges.len())?;
    let mut shape = operand.clone();
    for (size, &SliceDimension { start, limit, stride }) in shape.dims.iter_mut().zip(ranges) {
        ensure!(
            start <= limit && limit <= *size && stride > 0,
            "range {start}:{limit}:{stride} does not fit size {size}"
        );
        *size = (limit - start).div_ceil(stride);
    }
    Ok(shape)
}

pub(super) fn pad([operand, filler]: [&Shape; 2], padding: &[PadDimension]) -> Result<Shape> {
    check_equal("padding value", &Shape::scalar(operand.element), filler)?;
    check_length("paddings", operand.rank(), padding.len())?;
    let mut shape = operand.clone();
    for (size, &PadDimension { low, high, interior }) in shape.dims.iter_mut().zip(padding) {
        let holes = size.saturating_sub(1) as i128 * interior as i128;
        let amounts = [i128::from(low), i128::from(high), holes];
        let bounded = amounts.iter().all(|amount| amount.unsigned_abs() <= Shape::MAX_ELEMENTS as u128);
        let padded = usize::try_from(*size as i128 + amounts.iter().sum::<i128>()).ok().filter(|_| bounded);
        *size = padded.ok_or_else(|| invalid!("padding ({low}, {high}, {interior}) does not fit size {size}"))?;
    }
    Ok(shape)
}

pub(super) fn mask([operand, filler]: [&Shape; 2], dimension: usize) -> Result<Shape> {
    check_equal("filler", &Shape::scalar(operand.element), filler)?;
    check_dimensions("dimension", &[dimension], operand.rank())?;
    Ok(operand.clone())
}

pub(super) fn concatenate(operands: &[&Shape], dimension: usize) -> Result<Shape> {
    let mut shape = (*operands.first().ok_or_else(|| invalid!("expected at least one operand"))?).clone();
    check_dimensions("dimension", &[dimension], shape.rank())?;
    let mut total = 0_usize;
    for operand in operands {
        shape.dims[dimension] = operand.dims.get(dimension).copied().unwrap_or(0);
        check_equal("operand", &shape, operand)?;
        total = total.saturating_add(shape.dims[dimension]);
    }
    shape.dims[dimension] = total;
    Ok(shape)
}
