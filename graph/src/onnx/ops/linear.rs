//! Matrix products and determinants.

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{Dims, DotDimensions, ElementType, Op, Result, Value};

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

pub fn gemm(cx: &Context) -> Result<Value> {
    cx.attrs.ignore(&["broadcast"]);
    let [lhs, rhs] = cx.inputs()?;
    let alpha = cx.attrs.or("alpha", 1_f32)?;
    let beta = cx.attrs.or("beta", 1_f32)?;
    if cx.version() < 29 {
        sizes_of::<2>(cx, lhs)?;
    }
    sizes_of::<2>(cx, rhs)?;
    let last = rank_from(cx, lhs, 1)? - 1;
    let dimensions = DotDimensions {
        lhs_contracting: Dims::from_slice(&[last.saturating_sub(cx.attrs.or("transA", false)?.into())]),
        rhs_contracting: Dims::from_slice(&[usize::from(cx.attrs.or("transB", false)?)]),
        ..DotDimensions::default()
    };
    let element = cx.element(lhs);
    // A product of narrow floats may be out of their range until it is scaled.
    let accumulated = if element.is_narrow_float() && alpha != 1.0 { ElementType::F32 } else { element };
    let product = cx.apply(Op::Dot { dimensions: Box::new(dimensions), element: accumulated }, &[lhs, rhs])?;
    let is_whole = alpha.fract() == 0.0 && beta.fract() == 0.0;
    let mut y = times(cx, if is_whole { product } else { widen(cx, product)? }, alpha)?;
    if let Some(addend) = cx.optional(2)?.filter(|_| beta != 0.0) {
        let addend = times(cx, cx.convert(addend, cx.element(y))?, beta)?;
        y = cx.add(y, broadcast_to(cx, addend, &cx.sizes(y))?)?;
    }
    cx.convert(y, element)
}

fn grouped_matmul(cx: &Context) -> Result<Value> {
    let [x, weights, groups] = cx.inputs()?;
    dims_of::<3>(cx, weights).and(dims_of::<2>(cx, groups))?;
    cx.check_indices(2, &Bounds::new(&cx.dims(weights)[..1]))?;
    let equation = if cx.attrs.or("transB", false)? { "mk,msnk->msn" } else { "mk,mskn->msn" };
    let product = einsum(cx, equation, &[x, take(cx, weights, groups, 0, 0)?])?;
    cx.optional(3)?.map_or(Ok(product), |bias| cx.add(product, take(cx, bias, groups, 0, 0)?))
}
