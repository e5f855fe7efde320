//! Broadcasts. In their canonical form they add elements, and their operand has no dimension of size 1.

use smallvec::SmallVec;

use super::{Node, Rewriter};
use crate::{Dims, Op, Value, Values};

impl Rewriter<'_> {
    pub fn broadcast(&mut self, x: Value, dims: &[usize], mapping: &[usize]) -> Option<Value> {
        if self.shape(x).dims[..] == *dims && mapping.is_sorted() {
            return Some(x);
        }
        self.apply(Op::Broadcast { dims: dims.into(), mapping: mapping.into() }, &[x])
    }

    /// The operand and the mapping of a broadcast that stretches no dimension of its operand.
    fn as_broadcast(&self, value: Value) -> Option<(Value, Dims)> {
        let (Op::Broadcast { dims, mapping }, &[source]) = self.producer(value)? else { return None };
        let unstretched = mapping.iter().map(|&target| &dims[target]).eq(&self.shape(source).dims);
        unstretched.then(|| (source, mapping.clone()))
    }
}

pub(super) fn simplify(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let (&x, dims) = (node.operands.first()?, &node.shape().dims);
    if let Op::Broadcast { mapping, .. } = node.op {
        return canonicalize(r, x, node, mapping);
    }
    if !matches!(node.op, Op::Reshape(_) | Op::Transpose(_) | Op::Reverse(_) | Op::Slice(_) | Op::DynamicSlice(_)) {
        return None;
    }
    let (mut source, mut mapping) = r.as_broadcast(x)?;
    match node.op {
        Op::Reshape(_) => {
            mapping = mapping.iter().map(|&kept| survivor(&r.shape(x).dims, kept, dims)).collect::<Option<_>>()?;
        }
        Op::Transpose(permutation) => mapping = positions(&mapping, permutation),
        _ if mapping.is_empty() => {}
        Op::Reverse(dimensions) => source = r.apply(Op::Reverse(positions(dimensions, &mapping)), &[source])?,
        Op::Slice(ranges) => source = r.apply(Op::Slice(mapping.iter().map(|&d| ranges[d]).collect()), &[source])?,
        _ => {
            let starts = mapping.iter().map(|&dimension| node.operands[1 + dimension]);
            let operands: Values = [source].into_iter().chain(starts).collect();
            source = r.apply(Op::DynamicSlice(node.shape().sizes(&mapping)), &operands)?;
        }
    }
    r.broadcast(source, dims, &mapping)
}

/// Where each of `items` is in `list`. Those that are not there are left out.
pub(super) fn positions(items: &[usize], list: &[usize]) -> Dims {
    items.iter().filter_map(|item| list.iter().position(|other| other == item)).collect()
}

/// The dimension that `dimension` becomes in a reshape, if it is neither split nor merged.
fn survivor(from: &[usize], dimension: usize, to: &[usize]) -> Option<usize> {
    let before = |dims: &[usize], end: usize| dims[..end].iter().product::<usize>();
    (0..to.len())
        .find(|&end| from[dimension] > 1 && to[end] == from[dimension] && before(to, end) == before(from, dimension))
}

fn canonicalize(r: &mut Rewriter, x: Value, node: &Node, mapping: &[usize]) -> Option<Value> {
    let (from, to) = (r.shape(x), node.shape());
    match r.producer(x) {
        Some((Op::Broadcast { mapping: inner, .. }, &[source])) => {
            let mapping: Dims = inner.iter().map(|&dimension| mapping[dimension]).collect();
            return r.broadcast(source, &to.dims, &mapping);
        }
        Some((&Op::Iota { dimension, .. }, _)) if from.dims[dimension] > 1 => {
            return r.apply(Op::Iota { shape: to.clone(), dimension: mapping[dimension] }, &[]);
        }
        _ => {}
    }
    if from.dims.contains(&1) {
        let (dims, mapping): (Dims, Dims) =
            from.dims.iter().copied().zip(mapping.iter().copied()).filter(|&(size, _)| size != 1).unzip();
        let squeezed = r.reshape(x, &dims)?;
        return r.broadcast(squeezed, &to.dims, &mapping);
    }
    if from.count() != to.count() || to.count() == 0 {
        return None;
    }
    let mut permutation: Dims = (0..mapping.len()).collect();
    permutation.sort_by_key(|&dimension| mapping[dimension]);
    let ordered = if mapping.is_sorted() { x } else { r.apply(Op::Transpose(permutation), &[x])? };
    r.reshape(ordered, &to.dims)
}

/// Applies an elementwise op along only those dimensions in which some operand varies.
pub(super) fn sink(r: &mut Rewriter, node: &Node) -> Option<Value> {
    let shape = node.shape();
    let regroups_nothing = matches!(node.op, Op::Bitcast(_)) && r.shape(node.operands[0]).rank() == shape.rank();
    if !node.op.is_elementwise() && !regroups_nothing {
        return None;
    }
    let sources: SmallVec<[_; 3]> = node.operands.iter().map(|&x| r.as_broadcast(x)).collect::<Option<_>>()?;
    let varying: Dims = (0..shape.rank()).filter(|d| sources.iter().any(|(_, mapping)| mapping.contains(d))).collect();
    let dims = shape.sizes(&varying);
    if dims.iter().product::<usize>() >= shape.count() {
        return None;
    }
    let narrowed = sources.iter().map(|(source, mapping)| r.broadcast(*source, &dims, &positions(mapping, &varying)));
    let operands: Values = narrowed.collect::<Option<_>>()?;
    let result = r.apply(node.op.clone(), &operands)?;
    r.broadcast(result, &shape.dims, &varying)
}
