//! The order in which a stored value's dimensions lie in memory: the one that its own nest finds easiest to write.
//!
//! A contraction puts its columns innermost, which turns an NCHW network into NHWC at its first convolution. Everything
//! else follows the largest tensor that it reads, which keeps it so.

use std::cmp::Reverse;
use std::ops::Range;

use luffer_hlo::{Dims, row_major_strides};

use crate::loops::{Expr, Index, Nest, Role};

/// The dimensions, outermost first. `at` has the nest's axis for each.
pub(super) fn choose(nest: &Nest, at: &[Index]) -> Dims {
    let axis = |dimension: usize| match at[dimension].atoms().next().map(|atom| &nest[atom].expr) {
        Some(&Expr::Axis(axis)) => Some(axis),
        _ => None,
    };
    let mut order: Dims = (0..at.len()).collect();
    let parallel = nest.axis_set(Role::Parallel);
    let columns = nest.contraction().and_then(|[first, second]| {
        let is_column = |axis| {
            nest.least_stride(&second.at, axis) == 1 && matches!(nest.stride(&first.at, axis), None | Some(0 | 1))
        };
        (0..at.len()).rfind(|&dimension| axis(dimension).is_some_and(is_column))
    });
    let spanning = nest.loads().filter(|(access, _)| nest.axes_of(&access.at) & parallel == parallel);
    if let Some(column) = columns {
        order.sort_by_key(|&dimension| dimension == column);
    } else if let Some((guide, _)) = spanning.min_by_key(|(_, node)| Reverse(nest.points(node.axes))) {
        order.sort_by_key(|&dimension| {
            Reverse(axis(dimension).map_or(u64::MAX, |axis| nest.least_stride(&guide.at, axis)))
        });
    }
    order
}

pub(super) fn strides(dims: &[usize], order: &[usize]) -> Dims {
    let ordered = row_major_strides(&order.iter().map(|&dimension| dims[dimension]).collect::<Dims>());
    let mut strides = ordered.clone();
    order.iter().zip(ordered).for_each(|(&dimension, stride)| strides[dimension] = stride);
    strides
}

/// The shortest runs of dimensions that have as many elements before a reshape as after. There must be some elements.
pub(crate) fn reshape_runs(dims: &[usize], new_dims: &[usize]) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let size = |dims: &[usize]| dims.iter().product::<usize>();
    let mut old = 0..0;
    let mut new = 0..0;
    std::iter::from_fn(move || {
        if new.end == new_dims.len() {
            return None;
        }
        old = old.end..old.end;
        new = new.end..new.end + 1;
        while size(&dims[old.clone()]) != size(&new_dims[new.clone()]) {
            if size(&dims[old.clone()]) < size(&new_dims[new.clone()]) { old.end += 1 } else { new.end += 1 }
        }
        Some((old.clone(), new.clone()))
    })
}
