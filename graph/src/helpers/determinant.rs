//! Determinants, by LU factorisation.

use luffer_hlo::ElementType::F64;
use luffer_hlo::{BinaryOp, Builder, Result, Term, Value, compose, ensure};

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

/// The product of the factors. Where a partial product might leave the range, as that of 1e30, 1e30, 1e-30 and 1e-30
/// does in f32, it is found from their logarithms.
pub fn determinant(b: &Builder, x: Value) -> Result<Value> {
    let (factors, axis) = determinant_factors(b, x)?;
    let element = b.element(factors);
    let along = |op, x: Term| reduce(b, op, x.value()?, &[axis]).map(|result| b.term(result));
    let factors = b.term(factors);
    let logarithms = factors.abs().convert(F64).log();
    let least: f64 = if element.real() == F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let is_in_range = along(BinaryOp::Add, logarithms.abs())?.lt(-least.ln());
    let size = along(BinaryOp::Add, logarithms)?.exp().convert(element);
    is_in_range.select(along(BinaryOp::Mul, factors)?, along(BinaryOp::Mul, factors.sign())? * size).value()
}
