//! Reductions and scans. Their dimensions are moved to the front, so that each step combines two whole rows.

use super::Library;
use super::buffer::writable;
use super::elementwise::{CHUNK, accumulate};
use super::movement::{broadcast, transpose, transpose_back};
use super::region::Reducer;
use super::sums;
use crate::summation::{SHORT_RUN, is_float_sum};
use crate::{BinaryOp, Builder, Computation, ElementType, Result, Tensor};

/// Runs `reduction` on the operands and the reducer, in f32 if they make a plain sum or product of narrow floats.
pub(super) fn accumulating_wide(
    operands: &[Tensor],
    reducer: &Computation,
    reduction: impl Fn(&[Tensor], &Computation) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let element = operands[0].element();
    match reducer.as_binary() {
        Some(op @ (BinaryOp::Add | BinaryOp::Mul)) if element.is_narrow_float() => {
            let wide = operands.iter().map(|operand| operand.convert(ElementType::F32)).collect::<Result<Vec<_>>>()?;
            Ok(vec![reduction(&wide, &*Builder::reducer(op, ElementType::F32)?)?[0].convert(element)?])
        }
        _ => reduction(operands, reducer),
    }
}

pub(super) fn reduce(
    operands: &[Tensor],
    dimensions: &[usize],
    reducer: &Computation,
    library: &dyn Library,
) -> Result<Vec<Tensor>> {
    accumulating_wide(operands, reducer, |operands, reducer| {
        let (inputs, inits) = operands.split_at(operands.len() / 2);
        let shape = inputs[0].shape();
        let kept = shape.dimensions_except(&[dimensions]);
        let permutation = [shape.dimensions_except(&[&kept]), kept.clone()].concat();
        let mut rows = inputs.iter().map(|input| transpose(input, &permutation)).collect::<Result<Vec<_>>>()?;
        let mut results =
            inits.iter().map(|init| broadcast(init, &shape.sizes(&kept), &[])).collect::<Result<Vec<_>>>()?;
        let lanes = results[0].shape().count();
        let mut count = shape.count() / lanes;

        let mut reducer = Reducer::new(reducer, library);
        if let Reducer::Binary(op, element) = reducer
            && allows_any_order(op, element)
        {
            // Pairwise summation.
            while count > SHORT_RUN {
                let (pairs, row) = (count / 2, lanes * element.bytes());
                count -= pairs;
                let (low, high) = writable(&mut rows[0])?.split_at_mut(count * row);
                accumulate::<CHUNK>(op, element, &mut low[..pairs * row], &high[..pairs * row]);
            }
        }
        let mut targets = results.iter_mut().map(writable).collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = rows.iter().map(Tensor::bytes).collect();
        (0..count).try_for_each(|row| reducer.combine(&mut targets, 0, &sources, row * lanes, lanes))?;
        Ok(results)
    })
}

fn allows_any_order(op: BinaryOp, element: ElementType) -> bool {
    use BinaryOp::*;
    match op {
        Add | And | Or | Xor => true,
        Max | Min => !element.is_complex(),
        Mul => element.is_integer(),
        _ => false,
    }
}

pub(super) fn cumulative(
    operands: &[Tensor],
    dimension: usize,
    reverse: bool,
    reducer: &Computation,
    library: &dyn Library,
) -> Result<Vec<Tensor>> {
    if is_float_sum(reducer) && operands[0].dims()[dimension] > SHORT_RUN {
        return Ok(vec![sums::running(&operands[0], dimension, reverse)?]);
    }
    accumulating_wide(operands, reducer, |operands, reducer| scan(operands, dimension, reverse, reducer, library))
}

fn scan(
    operands: &[Tensor],
    dimension: usize,
    reverse: bool,
    reducer: &Computation,
    library: &dyn Library,
) -> Result<Vec<Tensor>> {
    let shape = operands[0].shape();
    let permutation = [&[dimension], &shape.dimensions_except(&[&[dimension]])[..]].concat();
    let rows = operands.iter().map(|operand| transpose(operand, &permutation)).collect::<Result<Vec<_>>>()?;
    let (count, mut results) = (shape.dims[dimension], rows.clone());
    let lanes = shape.count() / count;

    let mut reducer = Reducer::new(reducer, library);
    let mut targets = results.iter_mut().map(writable).collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = rows.iter().map(Tensor::bytes).collect();
    for step in 1..count {
        let (previous, row) = if reverse { (count - step, count - step - 1) } else { (step - 1, step) };
        for target in &mut targets {
            let bytes = target.len() / count;
            target.copy_within(previous * bytes..(previous + 1) * bytes, row * bytes);
        }
        reducer.combine(&mut targets, row * lanes, &sources, row * lanes, lanes)?;
    }
    results.iter().map(|result| transpose_back(result, &permutation)).collect()
}
