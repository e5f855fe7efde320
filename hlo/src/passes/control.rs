//! Calls, branches and loops whose course is known.

use super::constants::evaluate_small;
use super::{Node, Rewriter};
use crate::{Computation, Instruction, Op, Tensor, Values};

const MAX_TRIPS: usize = 8;
/// The most that an unrolled loop may weigh. An op that fuses weighs 1.
const MAX_UNROLLED_WEIGHT: usize = 512;
/// The most instructions that unrolling copies in one module, so that it never takes a program past a limit.
const MAX_UNROLLED_IN_ALL: usize = 1 << 18;
/// The weight of an op that needs a kernel of its own.
const KERNEL_WEIGHT: usize = 32;

pub(super) fn inline(r: &mut Rewriter, node: &Node) -> Option<Values> {
    let Op::Call(callee) = node.op else { return None };
    r.inline(callee, node.operands)
}

pub(super) fn choose_branch(r: &mut Rewriter, node: &Node) -> Option<Values> {
    let (Op::Case(branches), &[index, ref arguments @ ..]) = (node.op, node.operands) else { return None };
    let last = branches.len() - 1;
    let chosen = if last == 0 { 0 } else { usize::try_from(r.integer_splat(index)?).map_or(last, |i| i.min(last)) };
    r.inline(&branches[chosen], arguments)
}

/// Whether a loop's body returns each part of the state as it came.
pub(crate) fn unchanged_state(body: &Computation) -> Vec<bool> {
    body.parameters().zip(body.results()).map(|(parameter, &result)| parameter == result).collect()
}

pub(super) fn forward(r: &mut Rewriter, node: &Node) -> Option<Values> {
    let Op::While { body, .. } = node.op else { return None };
    let unchanged = Some(unchanged_state(body)).filter(|unchanged| unchanged.contains(&true))?;
    let results = r.keep(node.op.clone(), node.operands, node.shapes.into())?;
    Some((0..results.len()).map(|part| if unchanged[part] { node.operands[part] } else { results[part] }).collect())
}

pub(super) fn unroll(r: &mut Rewriter, node: &Node) -> Option<Values> {
    let Op::While { condition, body } = node.op else { return None };
    if condition.has_effects() {
        return None;
    }
    let weight = body.instructions().iter().map(|instruction| weight(&instruction.op)).sum::<usize>();
    let most = (MAX_UNROLLED_WEIGHT / weight.max(1)).clamp(1, MAX_TRIPS);

    let mut known: Vec<_> = node.operands.iter().map(|&operand| r.splat(operand).and(r.known(operand))).collect();
    let mut trips = 0;
    while evaluate_known(condition, &known).pop()??.integer(0) != 0 {
        if trips >= most {
            return None;
        }
        (known, trips) = (evaluate_known(body, &known), trips + 1);
    }
    let unrolled = r.context.unrolled + trips.saturating_sub(1) * body.instructions().len();
    r.context.unrolled = Some(unrolled).filter(|&unrolled| unrolled <= MAX_UNROLLED_IN_ALL)?;
    (0..trips).try_fold(Values::from_slice(node.operands), |state, _| r.inline(body, &state))
}

fn weight(op: &Op) -> usize {
    match op {
        Op::Constant(_) | Op::Broadcast { .. } | Op::Reshape(_) => 0,
        Op::While { .. } | Op::Case(_) | Op::Call(_) => MAX_UNROLLED_WEIGHT,
        Op::Iota { .. } | Op::Bitcast(_) | Op::Slice(_) | Op::DynamicSlice(_) | Op::Transpose(_) | Op::Reverse(_) => 1,
        _ if op.is_elementwise() => 1,
        _ => KERNEL_WEIGHT,
    }
}

/// The results that follow from the known arguments by work on single elements.
fn evaluate_known(region: &Computation, arguments: &[Option<Tensor>]) -> Vec<Option<Tensor>> {
    let mut values = arguments.to_vec();
    for instruction @ Instruction { op, operands, results, .. } in region.instructions() {
        let evaluate = || {
            let shapes = region.shapes_made_by(instruction);
            if !shapes.iter().all(|shape| shape.count() == 1) {
                return None;
            }
            let operands = operands.iter().map(|operand| values[operand.index()].clone()).collect::<Option<_>>()?;
            evaluate_small(op, operands, shapes)
        };
        let mut tensors = evaluate().into_iter().flatten();
        values.extend(results.iter().map(|_| tensors.next()));
    }
    region.results().iter().map(|result| values[result.index()].clone()).collect()
}
