//! Matrix products and determinants.

use luffer_hlo::{BinaryOp, Builder, Dims, DotDimensions, Result, Value, compose};

use super::op;
use crate::helpers::*;
use crate::{Context, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    vec![
        op("MatMul", |cx| matmul(cx, cx.input(0)?, cx.input(1)?)),
        op("Gemm", gemm),
        op("GroupedMatMul", grouped_matmul),
        op("Einsum", |cx| einsum(cx, cx.attrs.require("equation")?, &cx.all_inputs()?)),
        op("Det", |cx| widened(cx, cx.input(0)?, |x| determinant(cx, x))),
    ]
}

fn gemm(cx: &Context) -> Result<Value> {
    cx.attrs.ignore(&["broadcast"]);
    let ([lhs, rhs], alpha, beta) = (cx.inputs()?, cx.attrs.or("alpha", 1_f32)?, cx.attrs.or("beta", 1_f32)?);
    dims_of::<2>(cx, lhs).and(dims_of::<2>(cx, rhs))?;
    let dimensions = DotDimensions {
        lhs_contracting: Dims::from_slice(&[usize::from(!cx.attrs.or("transA", false)?)]),
        rhs_contracting: Dims::from_slice(&[usize::from(cx.attrs.or("transB", false)?)]),
        ..DotDimensions::default()
    };
    let finish = |product| {
        let scaled = times(cx, product, alpha)?;
        let Some(addend) = cx.optional(2)?.filter(|_| beta != 0.0) else { return Ok(scaled) };
        let addend = times(cx, cx.convert(addend, cx.element(scaled))?, beta)?;
        cx.add(scaled, broadcast_to(cx, addend, &cx.dims(scaled))?)
    };
    let product = cx.dot(lhs, rhs, dimensions)?;
    if alpha.fract() == 0.0 && beta.fract() == 0.0 { finish(product) } else { widened(cx, product, finish) }
}

fn grouped_matmul(cx: &Context) -> Result<Value> {
    let [x, weights, groups] = cx.inputs()?;
    dims_of::<3>(cx, weights).and(dims_of::<2>(cx, groups))?;
    let equation = if cx.attrs.or("transB", false)? { "mk,msnk->msn" } else { "mk,mskn->msn" };
    let product = einsum(cx, equation, &[x, take(cx, weights, groups, 0, 0)?])?;
    cx.optional(3)?.map_or(Ok(product), |bias| cx.add(product, take(cx, bias, groups, 0, 0)?))
}

/// The product of the diagonal of an LU factorisation, negated for each swap of rows.
fn determinant(b: &Builder, x: Value) -> Result<Value> {
    let dims = dims_from_rank(b, x, 2)?;
    let rows = dims.len() - 2;
    check_count("columns", dims[rows], dims[rows + 1])?;
    let (factors, pivots) = compose::lu(b, x)?;
    let diagonal = einsum(b, "...ii->...i", &[factors])?;
    let in_place = b.eq(pivots, b.iota(b.shape(pivots), rows)?)?;
    reduce(b, BinaryOp::Mul, b.select(in_place, diagonal, b.neg(diagonal)?)?, &[rows])
}
