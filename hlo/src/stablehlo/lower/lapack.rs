//! The LAPACK calls of JAX. Some become HLO, which needs no runtime; the runtime has the rest.

use smallvec::smallvec;

use super::Site;
use crate::stablehlo::attribute::Attribute;
use crate::{ElementType, MatrixForm, Op, Result, TriangularSolve, Value, Values, compose};

/// Up to so many elements in a matrix, LU and QR are loops of primitives. The runtime's are blocked.
const MAX_COMPOSED_ELEMENTS: usize = 64 * 64;

impl Site<'_> {
    /// `target` is `lapack_`, a letter for the element type, and a name. Further operands give symbolic result shapes.
    pub(super) fn lapack(&self, target: &str) -> Result<Values> {
        let (b, a) = (self.b, self.operand(0)?);
        let options = self.dictionary("mhlo.backend_config").or(self.dictionary("backend_config"));
        let option = |name: &str| options.clone()?.integer(name, None).map(|letter| letter as u8);
        let is_small = b.dims(a).iter().rev().take(2).product::<usize>() <= MAX_COMPOSED_ELEMENTS;
        match target.get("lapack_x".len()..) {
            Some("potrf_ffi") => self.potrf(a, option("uplo")? == b'L'),
            Some("geqrf_ffi") if is_small => compose::qr(b, a).map(|(factors, scales)| smallvec![factors, scales]),
            Some("orgqr_ffi" | "ungqr_ffi") if is_small => {
                Ok(smallvec![compose::householder_product(b, a, self.operand(1)?)?])
            }
            Some("getrf_ffi") if is_small => {
                let (factors, pivots) = compose::lu(b, a)?;
                let is_zero = b.eq(factors, b.full_like(factors, 0)?)?;
                Ok(smallvec![factors, b.add(pivots, b.full_like(pivots, 1)?)?, self.first_on_diagonal(is_zero)?])
            }
            Some("trsm_ffi") => {
                let form = match option("trans_x")? {
                    b'N' => MatrixForm::Plain,
                    b'T' => MatrixForm::Transposed,
                    _ => MatrixForm::Adjoint,
                };
                let (left_side, lower, unit_diagonal) =
                    (option("side")? == b'L', option("uplo")? == b'L', option("diag")? == b'U');
                let mut rhs = self.operand(1)?;
                if let Some(&alpha) = self.operands.get(2).filter(|&&alpha| b.element(alpha) == b.element(a)) {
                    rhs = b.mul(rhs, alpha)?;
                }
                b.push(Op::TriangularSolve(TriangularSolve { left_side, lower, unit_diagonal, form }), &[a, rhs])
            }
            _ => {
                let options = options.map_or(&[][..], |options| &options.0).iter().filter_map(|option| match option {
                    (name, Attribute::Integer(number)) => Some(format!("{name}={number}")),
                    _ => None,
                });
                self.runtime_call(target, options.collect::<Vec<_>>().join(" ").into_bytes())
            }
        }
    }

    /// LAPACK leaves the other triangle as it was.
    fn potrf(&self, a: Value, lower: bool) -> Result<Values> {
        let b = self.b;
        let factor = b.apply(Op::Cholesky { lower }, &[a])?;
        let (rows, columns) = compose::matrix_indices(b, a)?;
        let in_triangle = if lower { b.ge(rows, columns)? } else { b.le(rows, columns)? };
        Ok(smallvec![b.select(in_triangle, factor, a)?, self.first_on_diagonal(b.ne(factor, factor)?)?])
    }

    /// LAPACK's `info`: for each matrix, the first set place on its diagonal, counted from 1, or 0.
    fn first_on_diagonal(&self, flags: Value) -> Result<Value> {
        let (b, rank) = (self.b, self.b.rank(flags));
        let (rows, columns) = compose::matrix_indices(b, flags)?;
        let [none, zero, one] = [i32::MAX, 0, 1].map(|n| b.scalar(ElementType::I32, n));
        let none = none?;
        let places = b.select(b.and(flags, b.eq(rows, columns)?)?, b.add(rows, one?)?, none)?;
        let first = b.reduce(crate::BinaryOp::Min, places, none, &[rank - 2, rank - 1])?;
        b.select(b.eq(first, none)?, zero?, first)
    }
}
