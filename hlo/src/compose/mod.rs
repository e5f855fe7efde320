//! Ops that are composed from primitives, for every reader to share.
//!
//! Narrow floats are computed in f32 and rounded once. The stated error bounds hold for f32 and f64.

mod bits;
mod elementary;
mod formula;
mod fused;
mod gamma;
mod linear;
mod random;
#[rustfmt::skip]
mod series;
mod special;
#[cfg(test)]
mod tests;

pub use bits::{multiply_high, next_after};
pub use elementary::{acos, acosh, asin, asinh, atan, atanh, conjugate, cosh, exp2, log2, sinh, square};
pub use fused::multiply_add;
pub use gamma::{digamma, lgamma, polygamma, zeta};
pub use linear::{first_on_diagonal, getrf, householder_product, lu, matrix_indices, qr};
pub use random::{Generator, normal, random_bits, uniform};
pub use special::{bessel_i1e, erf_inv, erfc};

use crate::{Builder, ElementType, Op, Result, Value, Values};

/// Runs `body` on `state` `count` times. It gets the number of the round as an i32 scalar, and gives the next state.
pub fn repeat<R: IntoIterator<Item = Value>>(
    b: &Builder,
    count: usize,
    state: &[Value],
    body: impl FnOnce(&Builder, Value, &[Value]) -> Result<R>,
) -> Result<Values> {
    if count == 0 {
        return Ok(state.into());
    }
    let count = i32::try_from(count).map_err(|_| crate::unsupported!("cannot loop {count} times"))?;
    let operands = [&[b.scalar(ElementType::I32, 0)?], state].concat();
    let shapes: Vec<_> = operands.iter().map(|&x| (b.element(x), crate::size::fixed(&b.dims(x)))).collect();
    // Regions of `b` share its tape, so the body keeps its gradient rules.
    let condition = b.sized_region(&shapes, |b, x| Ok([b.lt(x[0], b.full_like(x[0], count)?)?]))?;
    let body = b.sized_region(&shapes, |b, x| {
        let next = body(b, x[0], &x[1..])?;
        Ok([b.add(x[0], b.full_like(x[0], 1)?)?].into_iter().chain(next))
    })?;
    Ok(b.push(Op::While { condition, body }, &operands)?[1..].into())
}
