//! Gives products, reductions and scatters the forms that run fastest.

use luffer_hlo::{Builder, Computation, Dims, DotDimensions, Instruction, Op, Region, Result, Value, Values};

use super::pack::Packer;
use super::{reductions, scatters, weights, winograd, words};
use crate::{Argument, Target};

/// `None` if there is nothing to change. `weights` are the parameters whose packing is done once for many runs.
pub(super) fn shape(old: &Computation, weights: &[usize], target: Target) -> Result<Option<Computation>> {
    let may_change = |instruction: &Instruction| match instruction.op {
        Op::Dot { .. } | Op::Convolution(_) => true,
        Op::While { .. } | Op::Case(_) => true,
        _ => reductions::parts(old, instruction).is_some() || scatters::is_worth_splitting(old, instruction),
    };
    if !old.instructions().iter().any(may_change) {
        return Ok(None);
    }
    let (fixed, uses) = (weights::masses(old, weights), old.use_counts());
    let (b, mut values) = Builder::new(old.parameter_shapes().iter().cloned())?;
    let packer = |second: Value| Packer { b: &b, target, is_free: fixed[second.index()].is_some_and(|mass| mass > 0) };
    let dot = |values: &[Value], dimensions: &DotDimensions, element, [lhs, rhs]: [Value; 2]| {
        let (packer, lhs, rhs) = (packer(rhs), values[lhs.index()], values[rhs.index()]);
        words::dot(&packer, dimensions, element, [lhs, rhs])?
            .map_or_else(|| packer.dot(dimensions, element, lhs, rhs), Ok)
    };
    let mut is_swapped = vec![false; old.value_count()];
    for swap in old.instructions().iter().filter_map(|instruction| Swap::find(old, &uses, instruction)) {
        is_swapped[swap.product.index()] = true;
    }
    for instruction in old.instructions() {
        b.set_source(instruction.source.clone());
        let operands: Values = instruction.operands.iter().map(|operand| values[operand.index()]).collect();
        let pair = || [instruction.operands[0], instruction.operands[1]];
        let result = match (&instruction.op, Swap::find(old, &uses, instruction)) {
            (_, Some(swap)) => b.transpose(
                dot(&values, &swap.dimensions, old.shape(swap.product).element, swap.operands)?,
                &swap.order,
            )?,
            // Its one user makes it, so nothing reads this entry.
            (Op::Dot { .. }, _) if is_swapped[instruction.result().index()] => operands[0],
            (Op::Dot { dimensions, element }, _) => dot(&values, dimensions, *element, pair())?,
            (Op::Convolution(convolution), _) => {
                let (packer, input, filter) = (packer(pair()[1]), operands[0], operands[1]);
                winograd::convolve(&packer, convolution, input, filter)?
                    .map_or_else(|| packer.convolution(convolution, input, filter), Ok)?
            }
            (op, _) if scatters::is_worth_splitting(old, instruction) => scatters::split(&b, op, &operands)?,
            (op, _) => match reductions::parts(old, instruction) {
                Some(parts) => reductions::split(&b, op, &operands, parts)?,
                None => {
                    values.extend(within_regions(&b, op.clone(), operands, target)?);
                    continue;
                }
            },
        };
        values.push(result);
    }
    b.finish(old.results().iter().map(|result| values[result.index()])).map(Some)
}

/// A transposed product, as the product of its operands in the other order. That one writes whole vectors.
struct Swap {
    product: Value,
    dimensions: DotDimensions,
    operands: [Value; 2],
    /// The transposition that is left.
    order: Dims,
}

impl Swap {
    fn find(computation: &Computation, uses: &[u32], instruction: &Instruction) -> Option<Self> {
        let (Op::Transpose(order), &[product]) = (&instruction.op, &instruction.operands[..]) else { return None };
        let Instruction { op: Op::Dot { dimensions, .. }, operands, .. } = computation.definition(product)? else {
            return None;
        };
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = DotDimensions::clone(dimensions);
        let (batch, rows) =
            (lhs_batch.len(), computation.shape(operands[0]).rank() - lhs_batch.len() - lhs_contracting.len());
        let columns = order.len() - batch - rows;
        (uses[product.index()] == 1 && (batch..batch + rows).contains(order.last()?)).then_some(())?;
        let moved = |&old: &usize| {
            if old < batch {
                old
            } else if old < batch + rows {
                old + columns
            } else {
                old - rows
            }
        };
        let dimensions = DotDimensions {
            lhs_batch: rhs_batch,
            rhs_batch: lhs_batch,
            lhs_contracting: rhs_contracting,
            rhs_contracting: lhs_contracting,
        };
        Some(Self {
            product,
            dimensions,
            operands: [operands[1], operands[0]],
            order: order.iter().map(moved).collect(),
        })
    }
}

/// Adds an instruction with its regions shaped. What a loop never changes is packed before it, like a weight.
fn within_regions(b: &Builder, mut op: Op, mut operands: Values, target: Target) -> Result<Values> {
    let count = operands.len();
    match &mut op {
        Op::Case(branches) => {
            for branch in branches {
                *branch = shape(branch, &[], target)?.map_or_else(|| branch.clone(), Region::new);
            }
        }
        Op::While { condition, body } => {
            let invariants: Vec<usize> = (0..count).filter(|&part| body.results()[part].index() == part).collect();
            let Some(shaped) = shape(body, &invariants, target)? else { return b.push(op, &operands) };
            let (step, arguments) = weights::separate(shaped, &invariants)?;
            for argument in arguments {
                let Argument::Prepared { computation, weights } = argument else { continue };
                let sources: Values = weights.iter().map(|&part| operands[part]).collect();
                operands.extend(b.inline(&computation, &sources)?);
            }
            let state = || step.parameter_shapes().iter().cloned();
            *condition = Builder::region(state(), |b, state| b.inline(condition, &state[..count]))?;
            *body = Builder::region(state(), |b, state| {
                Ok(b.inline(&step, state)?.into_iter().chain(state[count..].to_vec()))
            })?;
            return Ok(b.push(op, &operands)?[..count].into());
        }
        _ => {}
    }
    b.push(op, &operands)
}
