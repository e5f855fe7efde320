//! Rules of factorisations, solves and Fourier transforms.

use super::{Backward, Cotangents};
use crate::compose::conjugate;
use crate::*;

fn transpose(b: &Builder, x: Value) -> Result<Value> {
    let mut order: Dims = (0..b.rank(x)).collect();
    order.swap(b.rank(x) - 2, b.rank(x) - 1);
    b.transpose(x, &order)
}

fn matmul(b: &Builder, lhs: Value, rhs: Value) -> Result<Value> {
    let rows = b.rank(lhs) - 2;
    let batch: Dims = (0..rows).collect();
    let [lhs_contracting, rhs_contracting] = [rows + 1, rows].map(|dimension| Dims::from_slice(&[dimension]));
    b.dot(lhs, rhs, DotDimensions { lhs_batch: batch.clone(), rhs_batch: batch, lhs_contracting, rhs_contracting })
}

/// One triangle of each matrix, with its diagonal scaled.
fn triangle(b: &Builder, x: Value, lower: bool, diagonal: f64) -> Result<Value> {
    let [row, column] = [2, 1].map(|from_end| b.iota_sized(ElementType::I32, &b.sizes(x), b.rank(x) - from_end));
    let row = b.term(row?);
    let column = column?;
    let x = b.term(x);
    let is_within = if lower { row.gt(column) } else { row.lt(column) };
    is_within.select(x, row.eq(column).select(x * diagonal, 0.0)).value()
}

/// Murray, "Differentiation of the Cholesky decomposition": `S = L⁻ᴴ Φ(Lᴴ L̄) L⁻¹`, where `Φ` takes the lower triangle
/// with half the diagonal. Only that triangle is read, so it gets `Φ(S + Sᴴ)`.
pub(super) fn cholesky(cx: &Backward, lower: bool) -> Result<Cotangents> {
    let as_lower = |x: Value| if lower { Ok(x) } else { transpose(cx, x) };
    let adjoint = |x: Value| conjugate(cx, transpose(cx, x)?);
    let l = as_lower(cx.outputs[0])?;
    let g = conjugate(cx, as_lower(cx.cotangent(0)?)?)?;
    let solve = |left_side, form, x| {
        cx.apply(Op::TriangularSolve(TriangularSolve { left_side, lower: true, unit_diagonal: false, form }), &[l, x])
    };
    let inner = triangle(cx, matmul(cx, adjoint(l)?, g)?, true, 0.5)?;
    let s = solve(true, MatrixForm::Adjoint, solve(false, MatrixForm::Plain, inner)?)?;
    cx.each(|_| as_lower(conjugate(cx, triangle(cx, cx.add(s, adjoint(s)?)?, true, 0.5)?)?))
}

/// For `M X = B`, `B̄ = M⁻ᵀ X̄` and `M̄ = -B̄ Xᵀ`.
pub(super) fn triangular_solve(cx: &Backward, solve: TriangularSolve) -> Result<Cotangents> {
    let a = cx.inputs[0];
    let (matrix, form) = match solve.form {
        MatrixForm::Plain => (a, MatrixForm::Transposed),
        MatrixForm::Transposed => (a, MatrixForm::Plain),
        MatrixForm::Adjoint => (conjugate(cx, a)?, MatrixForm::Plain),
    };
    let of_b = cx.apply(Op::TriangularSolve(TriangularSolve { form, ..solve }), &[matrix, cx.cotangent(0)?])?;
    cx.each(|position| {
        if position == 1 {
            return Ok(of_b);
        }
        let x = transpose(cx, cx.outputs[0])?;
        let of_matrix = cx.neg(if solve.left_side { matmul(cx, of_b, x)? } else { matmul(cx, x, of_b)? })?;
        let of_a = match solve.form {
            MatrixForm::Plain => of_matrix,
            MatrixForm::Transposed => transpose(cx, of_matrix)?,
            MatrixForm::Adjoint => conjugate(cx, transpose(cx, of_matrix)?)?,
        };
        triangle(cx, of_a, solve.lower, if solve.unit_diagonal { 0.0 } else { 1.0 })
    })
}

/// The transform's matrix is symmetric, so it is its own transpose. The real kinds keep half of a spectrum.
pub(super) fn fft(cx: &Backward, kind: FftKind, lengths: &Dims) -> Result<Cotangents> {
    let transform = |kind, x| cx.apply(Op::Fft { kind, lengths: lengths.clone() }, &[x]);
    let g = cx.cotangent(0)?;
    let last = cx.rank(g) - 1;
    let length = lengths[lengths.len() - 1] as i64;
    cx.each(|_| match kind {
        FftKind::Forward | FftKind::Inverse => transform(kind, g),
        FftKind::RealForward => {
            let missing = Size::from(length) - &cx.sizes(g)[last];
            let whole = cx.pad_sized(g, cx.scalar(cx.element(g), 0)?, last, Size::ZERO, missing)?;
            cx.real(transform(FftKind::Forward, whole)?)
        }
        FftKind::RealInverse => {
            let spectrum = cx.term(transform(FftKind::RealForward, g)?);
            let frequency = spectrum.then(|b, x| b.iota_sized(ElementType::I64, &b.sizes(x), last));
            // Every other frequency also stands for its mirror image.
            let is_alone = frequency.eq(0) | (frequency * 2).eq(length);
            let scaled = spectrum.then(conjugate) / lengths.iter().product::<usize>() as f64;
            is_alone.select(scaled, scaled + scaled).value()
        }
    })
}
