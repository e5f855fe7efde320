//! Dots and convolutions: folding views into their attributes.

use super::{Node, Rewriter};
use crate::{Convolution, ConvolutionLayout, Dims, ElementType, Op, PadDimension, Value};

pub(super) fn absorb(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Dot { .. } | Op::Convolution(_), &[lhs, rhs]) = (node.op, node.operands) else { return None };
    let mut op = node.op.clone();
    let operands = match &mut op {
        Op::Dot { dimensions, .. } => [
            dot_transpose(r, lhs, &mut dimensions.lhs_batch, &mut dimensions.lhs_contracting),
            dot_transpose(r, rhs, &mut dimensions.rhs_batch, &mut dimensions.rhs_contracting),
        ],
        Op::Convolution(convolution) => [
            layout_transpose(r, lhs, &mut convolution.input).or_else(|| input_pad(r, lhs, convolution)),
            layout_transpose(r, rhs, &mut convolution.filter).or_else(|| filter_reverse(r, rhs, convolution)),
        ],
        _ => return None,
    };
    (operands != [None; 2]).then(|| r.apply(op, &[operands[0].unwrap_or(lhs), operands[1].unwrap_or(rhs)]))?
}

// Each of the following either changes the attributes and gives the new operand, or does neither.

fn dot_transpose(r: &Rewriter, x: Value, batch: &mut Dims, contracting: &mut Dims) -> Option<Value> {
    let (Op::Transpose(permutation), &[source]) = r.producer(x)? else { return None };
    // The free dimensions reach the result in the operand's order.
    if !r.shape(x).dimensions_except(&[batch, contracting]).is_sorted_by_key(|&free| permutation[free]) {
        return None;
    }
    batch.iter_mut().chain(contracting).for_each(|dimension| *dimension = permutation[*dimension]);
    Some(source)
}

fn layout_transpose(r: &Rewriter, x: Value, layout: &mut ConvolutionLayout) -> Option<Value> {
    let (Op::Transpose(permutation), &[source]) = r.producer(x)? else { return None };
    let dimensions = [&mut layout.batch, &mut layout.feature].into_iter().chain(&mut layout.spatial);
    dimensions.for_each(|dimension| *dimension = permutation[*dimension]);
    Some(source)
}

fn filter_reverse(r: &Rewriter, filter: Value, convolution: &mut Convolution) -> Option<Value> {
    let (Op::Reverse(dimensions), &[source]) = r.producer(filter)? else { return None };
    let spatial = &convolution.filter.spatial;
    if !dimensions.iter().all(|dimension| spatial.contains(dimension)) {
        return None;
    }
    convolution.window.iter_mut().zip(spatial).for_each(|(window, d)| window.reversed ^= dimensions.contains(d));
    Some(source)
}

fn input_pad(r: &Rewriter, input: Value, convolution: &mut Convolution) -> Option<Value> {
    let (Op::Pad(padding), &[source, filler]) = r.producer(input)? else { return None };
    let Convolution { window, input: layout, element, .. } = convolution;
    let untouched = |dimension: usize| padding[dimension] == PadDimension::default();
    let merges = window.iter().zip(&layout.spatial).all(|(window, &dimension)| {
        untouched(dimension) || window.lhs_dilation == 1 && padding[dimension].low.min(padding[dimension].high) >= 0
    });
    let filler = r.splat(filler)?;
    let is_zero = filler.has_only_zero_bits() && ![filler.element(), *element].contains(&ElementType::F8E8M0Fnu);
    if !(merges && is_zero && untouched(layout.batch) && untouched(layout.feature)) {
        return None;
    }
    for (window, &dimension) in window.iter_mut().zip(&layout.spatial) {
        window.low += padding[dimension].low;
        window.high += padding[dimension].high;
        if r.shape(source).dims[dimension] > 1 {
            window.lhs_dilation += padding[dimension].interior;
        }
    }
    Some(source)
}
