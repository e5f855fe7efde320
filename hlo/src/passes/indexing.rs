//! Ops whose positions are data, where the positions are known or there is only one.

use super::{Node, Rewriter};
use crate::{Computation, Dims, ElementType, IndexDimensions, Op, Shape, Value, Values};

pub(super) fn simplify(r: &mut Rewriter, node: &Node) -> Option<Value> {
    match (node.op, node.operands) {
        (Op::DynamicSlice(sizes), &[x, ref starts @ ..]) => {
            let clamped = |((&start, &size), &whole): ((&Value, &usize), &usize)| match whole - size {
                0 => Some(0),
                room => Some(r.integer_splat(start)?.clamp(0, room as i128) as usize),
            };
            let starts: Dims = starts.iter().zip(sizes).zip(&r.shape(x).dims).map(clamped).collect::<Option<_>>()?;
            r.block(x, &starts, sizes)
        }
        (Op::DynamicUpdateSlice, &[_, update, ..]) => (r.shape(update) == node.shape()).then_some(update),
        (Op::Gather { dimensions, slice_sizes }, &[x, indices]) if is_single(r, indices, dimensions) => {
            let window = gather_one(r, x, indices, &dimensions.index_map, slice_sizes)?;
            r.reshape(window, &node.shape().dims)
        }
        (Op::Scatter { dimensions, combiner }, &[x, indices, update]) if is_single(r, indices, dimensions) => {
            scatter_one(r, [x, indices, update], dimensions, combiner)
        }
        _ => None,
    }
}

/// Whether `indices` holds just one index vector.
fn is_single(r: &Rewriter, indices: Value, dimensions: &IndexDimensions) -> bool {
    let dims = &r.shape(indices).dims;
    (0..dims.len()).all(|dimension| dimension == dimensions.index_vector || dims[dimension] == 1)
}

fn gather_one(r: &mut Rewriter, x: Value, indices: Value, index_map: &[usize], sizes: &[usize]) -> Option<Value> {
    (!sizes.contains(&0)).then_some(())?;
    let zero = r.full(&Shape::scalar(r.shape(indices).element), 0)?;
    let vector = r.reshape(indices, &[index_map.len()])?;
    let mut operands = Values::from_elem(zero, 1 + sizes.len());
    operands[0] = x;
    for (component, &dimension) in index_map.iter().enumerate() {
        let start = r.block(vector, &[component], &[1])?;
        operands[1 + dimension] = r.reshape(start, &[])?;
    }
    r.apply(Op::DynamicSlice(sizes.into()), &operands)
}

/// A scatter skips what a dynamic update would shift, so the two agree only on a window that is known to fit.
fn scatter_one(
    r: &mut Rewriter,
    [x, indices, update]: [Value; 3],
    dimensions: &IndexDimensions,
    combiner: &Computation,
) -> Option<Value> {
    let overwrites = combiner.results() == [Value::at(1)] && !combiner.has_effects();
    let combine = combiner.as_binary();
    (overwrites || combine.is_some()).then_some(())?;
    let (shape, vector) = (r.shape(x), r.known(indices)?);
    let (mut starts, mut sizes) = (Dims::from_elem(0, shape.rank()), Dims::from_elem(1, shape.rank()));
    for (component, &dimension) in dimensions.index_map.iter().enumerate() {
        starts[dimension] = vector.integer(component).try_into().ok()?;
    }
    let kept = shape.dimensions_except(&[&dimensions.collapsed, &dimensions.operand_batch]);
    kept.iter().zip(&dimensions.window).for_each(|(&kept, &within)| sizes[kept] = r.shape(update).dims[within]);
    (0..shape.rank()).all(|d| starts[d].saturating_add(sizes[d]) <= shape.dims[d]).then_some(())?;

    let mut update = r.reshape(update, &sizes)?;
    if let Some(op) = combine {
        let current = r.block(x, &starts, &sizes)?;
        update = r.apply(Op::Binary(op), &[current, update])?;
    }
    let index =
        Shape::scalar(if starts.iter().all(|&start| start < 1 << 31) { ElementType::I32 } else { ElementType::I64 });
    let starts: Values = starts.iter().map(|&start| r.full(&index, start as u64)).collect::<Option<_>>()?;
    r.apply(Op::DynamicUpdateSlice, &[&[x, update], &starts[..]].concat())
}
