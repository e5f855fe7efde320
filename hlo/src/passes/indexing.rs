//! Ops whose positions are data, where the positions are known or there is only one.

use super::{Node, Rewriter};
use crate::{BinaryOp, Computation, Dims, ElementType, IndexDimensions, Op, Shape, Value, Values};

/// How many ops are looked through for the range of an index.
const MAX_LEVELS: usize = 6;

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
        (Op::Scatter { dimensions, combiner }, &[x, indices, updates])
            if let Some(last) = dimensions.index_map.len().checked_sub(1).filter(|&last| last > 0)
                && component_range(r, indices, dimensions.index_vector, last, MAX_LEVELS) == Some((0, 0)) =>
        {
            // Windows that no index moves along a dimension never meet along it.
            let mut sizes = r.shape(indices).dims.clone();
            sizes[dimensions.index_vector] = last;
            let indices = r.block(indices, &Dims::from_elem(0, sizes.len()), &sizes)?;
            let fewer = IndexDimensions { index_map: dimensions.index_map[..last].into(), ..*dimensions.clone() };
            r.apply(Op::Scatter { dimensions: Box::new(fewer), combiner: combiner.clone() }, &[x, indices, updates])
        }
        (Op::Scatter { dimensions, combiner }, &[x, indices, update]) if is_single(r, indices, dimensions) => {
            scatter_one(r, [x, indices, update], dimensions, combiner)
        }
        _ => None,
    }
}

/// Bounds on the integers at one position along a dimension, as JAX joins and clamps them.
fn component_range(r: &Rewriter, x: Value, dimension: usize, at: usize, levels: usize) -> Option<(i128, i128)> {
    let inner = |x, dimension, at| component_range(r, x, dimension, at, levels - 1);
    if let Some(constant) = r.integer_splat(x) {
        return Some((constant, constant));
    }
    match r.producer(x).filter(|_| levels > 0)? {
        (Op::Constant(vector), _) if vector.dims().len() == 1 => Some((vector.integer(at), vector.integer(at))),
        (Op::Broadcast { mapping, .. }, &[source]) => {
            let from = mapping.iter().position(|&to| to == dimension)?;
            inner(source, from, at.min(r.shape(source).dims[from] - 1))
        }
        (&Op::Concatenate(along), parts) if along == dimension => {
            let mut end = 0;
            let &part = parts.iter().find(|&&part| {
                end += r.shape(part).dims[dimension];
                end > at
            })?;
            inner(part, dimension, at + r.shape(part).dims[dimension] - end)
        }
        (&Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max)), &[x, y]) => {
            let whole = r.shape(x).element.integer_range()?;
            let [x, y] = [x, y].map(|side| inner(side, dimension, at).unwrap_or(whole));
            let pick = if op == BinaryOp::Min { i128::min } else { i128::max };
            Some((pick(x.0, y.0), pick(x.1, y.1)))
        }
        _ => None,
    }
}

/// Whether `indices` holds just one index vector.
fn is_single(r: &Rewriter, indices: Value, dimensions: &IndexDimensions) -> bool {
    let dims = &r.shape(indices).dims;
    (0..dims.len()).all(|dimension| dimension == dimensions.index_vector || dims[dimension] == 1)
}

pub(super) fn overwrites(combiner: &Computation) -> bool {
    combiner.results() == [Value::at(1)] && !combiner.has_effects()
}

fn gather_one(r: &mut Rewriter, x: Value, indices: Value, index_map: &[usize], sizes: &[usize]) -> Option<Value> {
    if sizes.contains(&0) {
        return None;
    }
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
    let combine = combiner.as_binary();
    if !overwrites(combiner) && combine.is_none() {
        return None;
    }
    let (shape, vector) = (r.shape(x), r.known(indices)?);
    let (mut starts, mut sizes) = (Dims::from_elem(0, shape.rank()), Dims::from_elem(1, shape.rank()));
    for (component, &dimension) in dimensions.index_map.iter().enumerate() {
        starts[dimension] = vector.integer(component).try_into().ok()?;
    }
    let kept = shape.dimensions_except(&[&dimensions.collapsed, &dimensions.operand_batch]);
    kept.iter().zip(&dimensions.window).for_each(|(&kept, &within)| sizes[kept] = r.shape(update).dims[within]);
    if !(0..shape.rank()).all(|d| starts[d].saturating_add(sizes[d]) <= shape.dims[d]) {
        return None;
    }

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
