//! The LAPACK calls of JAX. Some become HLO, which needs no runtime; the runtime has the rest.

use smallvec::smallvec;

use super::Site;
use crate::stablehlo::attribute::Attribute;
use crate::{MatrixForm, Op, Result, TriangularSolve, Value, Values, compose};

/// Up to so many elements in a matrix, QR and LU are loops of primitives. The runtime's are blocked.
const MAX_COMPOSED_QR: usize = 64 * 64;
const MAX_COMPOSED_LU: usize = 16 * 16;

impl Site<'_> {
    /// `target` is `lapack_`, a letter for the element type, and a name. Further operands give symbolic result shapes.
    pub(super) fn lapack(&self, target: &str) -> Result<Values> {
        let (b, a) = (self.b, self.operand(0)?);
        let options = self.dictionary("mhlo.backend_config").or(self.dictionary("backend_config"));
        let option = |name: &str| options.clone()?.integer(name, None).map(|letter| letter as u8);
        let elements: usize = b.dims(a).iter().rev().take(2).product();
        let is_small = elements <= MAX_COMPOSED_QR;
        match target.get("lapack_x".len()..) {
            Some("potrf_ffi") => self.potrf(a, option("uplo")? == b'L'),
            Some("geqrf_ffi") if is_small => compose::qr(b, a).map(|(factors, scales)| smallvec![factors, scales]),
            Some("orgqr_ffi" | "ungqr_ffi") if is_small => {
                Ok(smallvec![compose::householder_product(b, a, self.operand(1)?)?])
            }
            Some("getrf_ffi") if elements <= MAX_COMPOSED_LU => compose::getrf(b, a),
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
                    (name, Attribute::Integer(number, _)) => Some(format!("{name}={number}")),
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
        Ok(smallvec![b.select(in_triangle, factor, a)?, compose::first_on_diagonal(b, b.ne(factor, factor)?)?])
    }
}
