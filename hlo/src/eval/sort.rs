//! Sorting and top-k, by way of a permutation.

use std::cmp::Reverse;

use super::Library;
use super::buffer::{build, filled};
use super::elementwise::order_key;
use super::movement::{pick, transpose, transpose_back};
use super::region::ScalarRegion;
use crate::{Computation, Result, Shape, Tensor};

fn permuted(x: &Tensor, positions: &[usize], shape: &Shape) -> Result<Tensor> {
    build(shape, |output| pick(x.bytes(), positions, &x.bytes()[..x.element().bytes()], output))
}

pub(super) fn sort(
    operands: &[Tensor],
    dimension: usize,
    comparator: &Computation,
    library: &dyn Library,
) -> Result<Vec<Tensor>> {
    let shape = operands[0].shape();
    let permutation = [&shape.dimensions_except(&[&[dimension]])[..], &[dimension]].concat();
    let rows = operands.iter().map(|operand| transpose(operand, &permutation)).collect::<Result<Vec<_>>>()?;
    let arrays: Vec<_> = rows.iter().map(Tensor::bytes).collect();
    let mut comparator = ScalarRegion::new(comparator, library);
    let mut goes_first = |first, second| {
        for (index, array) in arrays.iter().enumerate() {
            comparator.set(2 * index, array, first);
            comparator.set(2 * index + 1, array, second);
        }
        comparator.test()
    };

    let (mut order, mut spare) = (filled(shape.count(), 0)?, filled(shape.dims[dimension], 0)?);
    order.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
    order.chunks_mut(spare.len()).try_for_each(|row| merge_sort(row, &mut spare, &mut goes_first))?;
    rows.iter().map(|rows| transpose_back(&permuted(rows, &order, rows.shape())?, &permutation)).collect()
}

/// The standard library's sorts may panic on a comparator that is no strict order, such as `<` among NaNs.
fn merge_sort(
    order: &mut [usize],
    spare: &mut [usize],
    goes_first: &mut impl FnMut(usize, usize) -> Result<bool>,
) -> Result<()> {
    let mut length = 1;
    while length < order.len() {
        for (runs, merged) in order.chunks(2 * length).zip(spare.chunks_mut(2 * length)) {
            let (mut left, mut right) = runs.split_at(length.min(runs.len()));
            for slot in merged {
                let overtakes = left.is_empty() || !right.is_empty() && goes_first(right[0], left[0])?;
                let run = if overtakes { &mut right } else { &mut left };
                (*slot, *run) = (run[0], &run[1..]);
            }
        }
        order.copy_from_slice(spare);
        length *= 2;
    }
    Ok(())
}

pub(super) fn top_k(x: &Tensor, k: usize, shapes: &[Shape]) -> Result<Vec<Tensor>> {
    let (element, length) = (x.element(), x.dims()[x.dims().len() - 1]);
    let (mut ranked, mut best) = (filled(length, (Reverse(0), 0))?, filled(shapes[0].count(), 0)?);
    let mut elements = x.bytes().chunks(element.bytes()).map(|bytes| Reverse(order_key(element, bytes))).zip(0..);
    for best in best.chunks_mut(k) {
        ranked.iter_mut().zip(&mut elements).for_each(|(slot, entry)| *slot = entry);
        ranked.select_nth_unstable(k - 1);
        ranked[..k].sort_unstable();
        best.iter_mut().zip(&ranked).for_each(|(slot, &(_, position))| *slot = position);
    }
    let positions = build(&shapes[1], |output| super::number::write(&best, output, |at| (at % length) as i32))?;
    Ok(vec![permuted(x, &best, &shapes[0])?, positions])
}
