//! Determinants, by LU factorisation.

use luffer_hlo::{BinaryOp, Builder, Result, Value, compose, ensure};

use super::{dims_from_rank, einsum, reduce};

/// The last axis of square matrices, and their size.
pub fn square(b: &Builder, x: Value) -> Result<(usize, usize)> {
    let dims = dims_from_rank(b, x, 2)?;
    let last = dims.len() - 1;
    ensure!(dims[last - 1] == dims[last], "expected square matrices, found {}", b.shape(x));
    Ok((last, dims[last]))
}

/// The numbers whose product is the determinant, and their axis: the pivots, each negated if it swapped two rows.
pub fn determinant_factors(b: &Builder, x: Value) -> Result<(Value, usize)> {
    let axis = square(b, x)?.0 - 1;
    let (factors, swaps) = compose::lu(b, x)?;
    let pivots = einsum(b, "...ii->...i", &[factors])?;
    let in_place = b.eq(swaps, b.iota(b.shape(swaps), axis)?)?;
    Ok((b.select(in_place, pivots, b.neg(pivots)?)?, axis))
}

pub fn determinant(b: &Builder, x: Value) -> Result<Value> {
    let (factors, axis) = determinant_factors(b, x)?;
    reduce(b, BinaryOp::Mul, factors, &[axis])
}
