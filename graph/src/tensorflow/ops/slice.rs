//! Slices.

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{Builder, Dims, PadDimension, Result, SliceDimension, Value, ensure, invalid};

use super::{Op, op};
use crate::helpers::*;
use crate::{Context, Node, Use};

/// Set by the reader on a `Slice` whose sizes do not depend on where it starts.
pub const SIZE_IS_GIVEN: &str = "_size_is_given";

/// Set by the reader on a `StridedSlice`: the entries whose indices are the node's last inputs.
pub const DYNAMIC_INDICES: &str = "_dynamic_indices";

/// The most entries that a strided slice may have: one for each bit of its masks.
pub const MAX_ENTRIES: usize = 32;

pub fn ops() -> Vec<Op> {
    vec![
        op("Slice", slice).uses(slice_use),
        op("StridedSlice", strided_slice).constants(&[1, 2, 3]),
        op("StridedSliceGrad", strided_slice_gradient).constants(&[0, 1, 2, 3]),
        op("TensorStridedSliceUpdate", update_strided_slice).constants(&[1, 2, 3]),
    ]
}

fn slice_use(node: &Node, index: usize) -> Use {
    if index == 0 || index == 1 && node.attrs().raw(SIZE_IS_GIVEN).is_some() { Use::Data } else { Use::Constant }
}

fn slice(cx: &Context) -> Result<Value> {
    cx.attrs.ignore(&[SIZE_IS_GIVEN]);
    let (x, shape, given) = (cx.input(0)?, cx.input_shape(0)?, cx.ints(2)?);
    check_count("sizes", shape.rank(), given.len())?;
    check_count("starts", shape.rank(), cx.input_shape(1)?.count())?;
    if cx.known(1).is_none() {
        let starts = (0..shape.rank()).map(|axis| pick(cx, cx.input(1)?, 0, axis));
        return cx.dynamic_slice(x, &starts.collect::<Result<Vec<_>>>()?, &sizes(&given)?);
    }
    let range = |((start, given), &whole): ((usize, i64), &usize)| {
        Ok(SliceDimension { start, limit: if given == -1 { whole } else { start + size(given)? }, stride: 1 })
    };
    cx.slice(x, &sizes(&cx.ints(1)?)?.into_iter().zip(given).zip(&shape.dims).map(range).collect::<Result<Vec<_>>>()?)
}

/// What a strided slice takes from each dimension of its input.
#[derive(Default)]
struct Selection {
    /// In ascending order, whichever way the slice runs.
    ranges: Vec<SliceDimension>,
    reversed: Dims,
    /// Dimensions that are taken whole at first, and the inputs that then index them.
    indexed: Vec<(usize, usize)>,
    /// With new axes added and indexed ones dropped.
    result: Dims,
}

impl Selection {
    fn of(cx: &Context, input: &[usize]) -> Result<Self> {
        let (begin, end, strides) = (cx.ints(1)?, cx.ints(2)?, cx.ints(3)?);
        check_count("ends", check_limit("a slice's length", begin.len(), MAX_ENTRIES)?, end.len())?;
        check_count("strides", begin.len(), strides.len())?;
        let mask = |name| cx.attrs.or(name, 0_i64).map(|mask| mask & ((1 << begin.len()) - 1));
        let from_start = mask("begin_mask")?;
        let to_end = mask("end_mask")?;
        let ellipsis = mask("ellipsis_mask")?;
        let shrunk = mask("shrink_axis_mask")?;
        let new_axes = mask("new_axis_mask")? & !ellipsis;
        let dynamic = cx.attrs.or::<&[i64]>(DYNAMIC_INDICES, &[])?;
        ensure!(ellipsis.count_ones() <= 1, "expected at most one ellipsis");
        let explicit = begin.len() - (ellipsis | new_axes).count_ones() as usize;
        let implied =
            input.len().checked_sub(explicit).ok_or_else(|| invalid!("cannot take {explicit} indices of {input:?}"))?;

        let mut selection = Self::default();
        for entry in 0..begin.len() {
            let (has, axis) = (|mask: i64| mask >> entry & 1 == 1, selection.ranges.len());
            if has(ellipsis) {
                input[axis..][..implied].iter().for_each(|&size| selection.take(size, None, None, 1));
                continue;
            }
            ensure!(has(new_axes) || strides[entry] != 0, "a slice's step must not be 0");
            if has(new_axes) {
                selection.result.push(1);
            } else if !has(shrunk) {
                let [first, last] =
                    [(from_start, &begin), (to_end, &end)].map(|(open, bounds)| (!has(open)).then(|| bounds[entry]));
                selection.take(input[axis], first, last, strides[entry]);
            } else if let Some(position) = dynamic.iter().position(|&other| other == entry as i64) {
                selection.index(cx, input[axis], 4 + position)?;
            } else {
                selection.pick(input[axis], begin[entry])?;
            }
        }
        input[selection.ranges.len()..].iter().for_each(|&size| selection.take(size, None, None, 1));
        Ok(selection)
    }

    /// Python's `begin:end:step`.
    fn take(&mut self, size: usize, begin: Option<i64>, end: Option<i64>, step: i64) {
        let (size, backward) = (size as i64, i64::from(step < 0));
        let resolve =
            |bound: i64| (if bound < 0 { bound + size } else { bound }).clamp(-backward, size - backward) + backward;
        let (low, high) = if step < 0 { (end, begin) } else { (begin, end) };
        let (low, high) = (low.map_or(0, resolve) as usize, high.map_or(size, resolve) as usize);
        let stride = step.unsigned_abs().min(size.max(1) as u64) as usize;
        let count = high.saturating_sub(low).div_ceil(stride);
        let span = (count * stride).saturating_sub(stride - 1);
        let start = if step < 0 { high - span } else { low };
        self.reversed.extend((step < 0).then_some(self.ranges.len()));
        self.ranges.push(SliceDimension { start, limit: start + span, stride });
        self.result.push(count);
    }

    fn pick(&mut self, size: usize, index: i64) -> Result<()> {
        let start =
            axis(index, size).map_err(|_| invalid!("index {index} is out of range for a dimension of size {size}"))?;
        self.ranges.push(SliceDimension { start, limit: start + 1, stride: 1 });
        Ok(())
    }

    fn index(&mut self, cx: &Context, size: usize, input: usize) -> Result<()> {
        if cx.known(input).is_some() {
            return self.pick(size, cx.int(input)?);
        }
        self.indexed.push((self.ranges.len(), input));
        self.ranges.push(SliceDimension { start: 0, limit: size, stride: 1 });
        Ok(())
    }

    /// Puts the slice's values where they are in a tensor of the input's dimensions, with `filler` around them.
    fn spread(&self, b: &Builder, values: Value, filler: Value, input: &[usize]) -> Result<Value> {
        let count = |range: &SliceDimension| (range.limit - range.start).div_ceil(range.stride);
        let values =
            b.reshape(broadcast_to(b, values, &self.result)?, &self.ranges.iter().map(count).collect::<Dims>())?;
        let margin = |(range, size): (&SliceDimension, &usize)| PadDimension {
            low: range.start as i64,
            high: (size - range.limit) as i64,
            interior: range.stride - 1,
        };
        let margins: Vec<_> = self.ranges.iter().zip(input).map(margin).collect();
        b.pad(b.reverse(values, &self.reversed)?, filler, &margins)
    }
}

fn strided_slice(cx: &Context) -> Result<Value> {
    let selection = Selection::of(cx, &cx.input_shape(0)?.dims)?;
    let mut x = cx.slice(cx.input(0)?, &selection.ranges)?;
    if !selection.indexed.is_empty() {
        let (mut sizes, mut starts) = (cx.dims(x), vec![int(cx, 0)?; cx.rank(x)]);
        for &(axis, input) in &selection.indexed {
            cx.check_indices(input, &Bounds::wrapping(&[sizes[axis]]))?;
            starts[axis] = wrap_indices(cx, super::scalar(cx, input)?, &[std::mem::replace(&mut sizes[axis], 1)])?;
        }
        x = cx.dynamic_slice(x, &starts, &sizes)?;
    }
    cx.reshape(cx.reverse(x, &selection.reversed)?, &selection.result)
}

fn strided_slice_gradient(cx: &Context) -> Result<Value> {
    let (input, gradient) = (sizes(&cx.ints(0)?)?, cx.input(4)?);
    Selection::of(cx, &input)?.spread(cx, gradient, number(cx, gradient, 0)?, &input)
}

pub fn update_strided_slice(cx: &Context) -> Result<Value> {
    let (x, input) = (cx.input(0)?, &cx.input_shape(0)?.dims);
    let selection = Selection::of(cx, input)?;
    let flag = |flag: u8| cx.scalar(luffer_hlo::ElementType::Bool, flag);
    let is_updated = selection.spread(cx, flag(1)?, flag(0)?, input)?;
    cx.select(is_updated, selection.spread(cx, cx.input(4)?, number(cx, x, 0)?, input)?, x)
}
