//! Ops on resource variables. The first input is the variable's value, and an op that writes gives the new value.

use luffer_hlo::{BinaryOp, Result, Tensor, Value};

use super::indexing::{gather, gather_coordinates, row_indices, scatter_coordinates, scatter_rows};
use super::{Access, Op, op, shape, slice};
use crate::Context;

pub fn ops() -> Vec<Op> {
    use BinaryOp::*;
    let mut ops = vec![
        reading(op("ReadVariableOp", |cx| cx.operand(0).cloned())),
        reading(op("VariableShape", |cx| shape::shape(cx, 0)).shapes(&[0])),
        reading(op("VarIsInitializedOp", |_| Tensor::from_bools(&[], [true])).shapes(&[0])),
        reading(op("ResourceGather", gather)),
        reading(op("ResourceGatherNd", gather_coordinates)),
        writing(op("AssignVariableOp", |cx| cx.operand(1).cloned()).shapes(&[0])),
        writing(op("AssignAddVariableOp", |cx| cx.add(cx.input(0)?, cx.input(1)?))),
        writing(op("AssignSubVariableOp", |cx| cx.sub(cx.input(0)?, cx.input(1)?))),
        writing(op("ResourceStridedSliceAssign", slice::update_strided_slice).constants(&[1, 2, 3])),
        writing(op("ResourceApplyGradientDescent", descend)),
    ];
    for (name, combine) in [
        ("ResourceScatterUpdate", None),
        ("ResourceScatterAdd", Some(Add)),
        ("ResourceScatterSub", Some(Sub)),
        ("ResourceScatterMul", Some(Mul)),
        ("ResourceScatterDiv", Some(Div)),
        ("ResourceScatterMin", Some(Min)),
        ("ResourceScatterMax", Some(Max)),
    ] {
        ops.push(writing(op(name, move |cx| scatter(cx, combine))));
    }
    for (name, combine) in
        [("ResourceScatterNdUpdate", None), ("ResourceScatterNdAdd", Some(Add)), ("ResourceScatterNdSub", Some(Sub))]
    {
        ops.push(writing(op(name, move |cx| scatter_coordinates(cx, combine))));
    }
    ops
}

fn reading(mut op: Op) -> Op {
    op.traits.access = Some(Access::Read);
    op
}

fn writing(mut op: Op) -> Op {
    op.traits.access = Some(Access::Write);
    op.outputs(&[])
}

fn scatter(cx: &Context, combine: Option<BinaryOp>) -> Result<Value> {
    let variable = cx.input(0)?;
    scatter_rows(cx, variable, row_indices(cx, 1, variable)?, cx.input(2)?, combine)
}

fn descend(cx: &Context) -> Result<Value> {
    let [variable, rate, gradient] = cx.inputs()?;
    cx.sub(variable, cx.mul(rate, gradient)?)
}
