//! Reshapes with run-time sizes.
//!
//! Dimensions merge and split in runs. Where only the outermost of a run has a run-time size, the elements are a prefix
//! of the capacity, and a static reshape does: `[n, 12, 32]` to `[12 * n, 32]`. Any other run has gaps, as `[4, n]`
//! does at the end of each row. One gather closes the old gaps, and another opens the new ones.

use std::ops::Range;

use super::{as_dims, capacities};
use crate::builder::Action;
use crate::*;

impl Builder {
    /// As [`reshape`](Self::reshape), with run-time sizes.
    pub fn reshape_sized(&self, x: Value, sizes: &[Size]) -> Result<Value> {
        if let Some(dims) = as_dims(sizes).filter(|_| !self.has_run_time_size(x)) {
            return self.reshape(x, &dims);
        }
        self.single_step(|| Action::Reshape(sizes.into()), &[x], || self.reshape_bounded(x, sizes))
    }

    fn reshape_bounded(&self, x: Value, sizes: &[Size]) -> Result<Value> {
        self.check_sizes(sizes)?;
        let own = self.sizes(self.own(x)?);
        if own[..] == *sizes {
            return Ok(x);
        }
        let [from, to] = [&own[..], sizes].map(|sizes| sizes.iter().product::<Size>());
        ensure!(self.require_equal(&from, &to), "cannot reshape {own:?} to {sizes:?}");
        if from == Size::ZERO || to == Size::ZERO {
            return self.broadcast_sized(self.scalar(self.element(x), 0)?, sizes, &[]);
        }
        let runs = runs(&own, sizes);
        let merged = |sizes: &[Size], run: &Range<usize>| capacities(&sizes[run.clone()]).iter().product::<usize>();
        let has_gaps = |sizes: &[Size]| {
            sizes.iter().skip_while(|size| **size == Size::ONE).skip(1).any(|size| !size.is_constant())
        };
        let is_view = |(old, new): &(Range<usize>, Range<usize>)| {
            !has_gaps(&own[old.clone()]) && !has_gaps(&sizes[new.clone()]) && merged(&own, old) == merged(sizes, new)
        };
        let mut x = x;
        if !runs.iter().all(is_view) {
            let mut dims: Dims = runs.iter().map(|(old, _)| merged(&own, old)).collect();
            x = self.raw(Op::Reshape(dims.clone()), &[self.masked_with_zeros(x)?])?;
            for (axis, (old, new)) in runs.iter().enumerate() {
                let (old, new) = (&own[old.clone()], &sizes[new.clone()]);
                if has_gaps(old) {
                    x = self.take_along_run(x, axis, self.packed_positions(old)?)?;
                }
                if has_gaps(new) {
                    x = self.take_along_run(x, axis, self.spread_positions(new)?)?;
                }
                dims[axis] = capacities(new).iter().product();
                x = self.resized(x, &dims)?;
            }
        }
        self.with_sizes(self.raw(Op::Reshape(capacities(sizes)), &[x])?, sizes)
    }

    /// For each element of a run in order, where it lies in the run's capacity.
    fn packed_positions(&self, run: &[Size]) -> Result<Value> {
        let dims = capacities(run);
        let mut rest = self.term(self.iota(Shape::new(ElementType::I64, &[dims.iter().product()]), 0)?);
        let mut position = rest.constant(0);
        for (size, stride) in run.iter().zip(row_major_strides(&dims)).skip(1).rev() {
            let size = self.size(size)?;
            position = position + rest % size * stride as i64;
            rest = rest / size;
        }
        (position + rest * row_major_strides(&dims)[0] as i64).value()
    }

    /// For each place in a run's capacity, which element in order lies there.
    fn spread_positions(&self, run: &[Size]) -> Result<Value> {
        let shape = Shape { element: ElementType::I64, dims: capacities(run) };
        let mut position = self.term(self.iota(shape.clone(), 0)?);
        for (dimension, size) in run.iter().enumerate().skip(1) {
            position = position * self.size(size)? + self.iota(shape.clone(), dimension)?;
        }
        self.reshape(position.value()?, &[shape.count()])
    }

    fn take_along_run(&self, x: Value, axis: usize, positions: Value) -> Result<Value> {
        let mut slice_sizes = self.capacity(x).dims;
        slice_sizes[axis] = slice_sizes[axis].min(1);
        let dimensions = Box::new(IndexDimensions {
            window: (0..slice_sizes.len()).filter(|&other| other != axis).collect(),
            collapsed: Dims::from_slice(&[axis]),
            index_map: Dims::from_slice(&[axis]),
            index_vector: 1,
            ..IndexDimensions::default()
        });
        self.raw(Op::Gather { dimensions, slice_sizes }, &[x, positions])
    }
}

/// The shortest runs of old and new dimensions that are seen to have as many elements. The last takes what is left.
fn runs(old: &[Size], new: &[Size]) -> Vec<(Range<usize>, Range<usize>)> {
    let mut runs = Vec::new();
    let mut from = 0..0;
    let mut to = 0..0;
    while from.end < old.len() || to.end < new.len() {
        let [has, wants] = [&old[from.clone()], &new[to.clone()]].map(|run| run.iter().product::<Size>());
        if has == wants && !(from.is_empty() && to.is_empty()) {
            runs.push((from.clone(), to.clone()));
            from.start = from.end;
            to.start = to.end;
        } else if to.end == new.len() || from.end < old.len() && wants.div_exact(&has).is_some() {
            from.end += 1;
        } else {
            to.end += 1;
        }
    }
    runs.push((from, to));
    runs
}
