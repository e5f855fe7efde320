//! Slices.

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{Builder, Dims, PadDimension, Result, Size, Sizes, Value, ensure, invalid};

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
    let x = cx.input(0)?;
    let given = cx.size_list(2)?;
    let rank = cx.rank(x);
    check_count("sizes", rank, given.len())?;
    check_count("starts", rank, cx.input_shape(1)?.count())?;
    if cx.known(1).is_none() && cx.contents(1).is_none() {
        let starts = (0..rank).map(|axis| pick(cx, cx.input(1)?, 0, axis));
        return cx.dynamic_slice_sized(x, &starts.collect::<Result<Vec<_>>>()?, &checked_sizes(cx, &given)?);
    }
    let mut ranges = checked_sizes(cx, &cx.size_list(1)?)?.into_iter().zip(given).enumerate();
    ranges.try_fold(x, |x, (axis, (start, given))| {
        let count = if cx.are_equal(&given, -1) { &cx.sizes(x)[axis] - &start } else { given };
        cx.slice_sized(x, axis, start, count, 1)
    })
}

/// `count` elements, every `stride`th from `start`.
struct Range {
    start: Size,
    count: Size,
    stride: usize,
}

/// What a strided slice takes from each dimension of its input.
#[derive(Default)]
struct Selection {
    /// In ascending order, whichever way the slice runs.
    ranges: Vec<Range>,
    reversed: Dims,
    /// Dimensions that are taken whole at first, and the inputs that then index them.
    indexed: Vec<(usize, usize)>,
    /// With new axes added and indexed ones dropped.
    result: Sizes,
}

impl Selection {
    fn of(cx: &Context, input: &[Size]) -> Result<Self> {
        let (begin, end, strides) = (cx.size_list(1)?, cx.size_list(2)?, cx.ints(3)?);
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
                input[axis..][..implied].iter().for_each(|size| selection.take(cx, size, None, None, 1));
                continue;
            }
            ensure!(has(new_axes) || strides[entry] != 0, "a slice's step must not be 0");
            if has(new_axes) {
                selection.result.push(Size::ONE);
            } else if !has(shrunk) {
                let [first, last] =
                    [(from_start, &begin), (to_end, &end)].map(|(open, bounds)| (!has(open)).then(|| &bounds[entry]));
                selection.take(cx, &input[axis], first, last, strides[entry]);
            } else if let Some(position) = dynamic.iter().position(|&other| other == entry as i64) {
                selection.index(cx, &input[axis], 4 + position)?;
            } else {
                selection.pick(cx, &input[axis], &begin[entry])?;
            }
        }
        input[selection.ranges.len()..].iter().for_each(|size| selection.take(cx, size, None, None, 1));
        Ok(selection)
    }

    /// Python's `begin:end:step`.
    fn take(&mut self, b: &Builder, size: &Size, begin: Option<&Size>, end: Option<&Size>, step: i64) {
        let resolve = |bound: &Size| clamped(b, from_end(b, bound.clone(), size) + i64::from(step < 0), size);
        let (low, high) = if step < 0 { (end, begin) } else { (begin, end) };
        let (low, high) = (low.map_or(Size::ZERO, resolve), high.map_or(size.clone(), resolve));
        let stride = step.unsigned_abs().min(size.capacity().max(1) as u64) as usize;
        let count = if b.is_at_least(&high, &low) { (&high - &low).div_ceil(stride as i64) } else { Size::ZERO };
        let start = if step < 0 { high - (&count * stride - (stride - 1)).max(0) } else { low };
        self.reversed.extend((step < 0).then_some(self.ranges.len()));
        self.result.push(count.clone());
        self.ranges.push(Range { start, count, stride });
    }

    fn pick(&mut self, b: &Builder, size: &Size, index: &Size) -> Result<()> {
        let start = from_end(b, index.clone(), size);
        let is_valid = b.require_at_least(&start, 0) && b.require_at_least(size - 1, &start);
        ensure!(is_valid, "index {index} is out of range for a dimension of size {size}");
        self.ranges.push(Range { start, count: Size::ONE, stride: 1 });
        Ok(())
    }

    fn index(&mut self, cx: &Context, size: &Size, input: usize) -> Result<()> {
        if cx.known(input).is_some() || cx.contents(input).is_some() {
            return self.pick(cx, size, &cx.one_size(input)?);
        }
        self.indexed.push((self.ranges.len(), input));
        self.ranges.push(Range { start: Size::ZERO, count: size.clone(), stride: 1 });
        Ok(())
    }

    /// Puts the slice's values where they are in a tensor of the input's sizes, with `filler` around them.
    fn spread(&self, b: &Builder, values: Value, filler: Value, input: &[Size]) -> Result<Value> {
        let counts: Sizes = self.ranges.iter().map(|range| range.count.clone()).collect();
        let values = b.reverse(b.reshape_sized(broadcast_to(b, values, &self.result)?, &counts)?, &self.reversed)?;
        let gaps =
            self.ranges.iter().map(|range| PadDimension { interior: range.stride - 1, ..PadDimension::default() });
        let spaced = b.pad(values, filler, &gaps.collect::<Vec<_>>())?;
        let after = |((range, whole), own): ((&Range, &Size), Size)| whole - &range.start - own;
        let after: Sizes = self.ranges.iter().zip(input).zip(b.sizes(spaced)).map(after).collect();
        pad_constant(
            b,
            spaced,
            filler,
            self.ranges.iter().zip(&after).map(|(range, after)| [&range.start, after]).enumerate(),
        )
    }
}

fn strided_slice(cx: &Context) -> Result<Value> {
    let selection = Selection::of(cx, &cx.input_sizes(0)?)?;
    let mut x = cx.input(0)?;
    for (axis, Range { start, count, stride }) in selection.ranges.into_iter().enumerate() {
        x = cx.slice_sized(x, axis, start, count, stride)?;
    }
    if !selection.indexed.is_empty() {
        let (mut sizes, mut starts) = (cx.sizes(x), vec![int(cx, 0)?; cx.rank(x)]);
        for &(axis, input) in &selection.indexed {
            let size = [std::mem::replace(&mut sizes[axis], Size::ONE)];
            cx.check_indices(input, &Bounds::wrapping(&size))?;
            starts[axis] = wrap_indices(cx, super::scalar(cx, input)?, &size)?;
        }
        x = cx.dynamic_slice_sized(x, &starts, &sizes)?;
    }
    cx.reshape_sized(cx.reverse(x, &selection.reversed)?, &selection.result)
}

fn strided_slice_gradient(cx: &Context) -> Result<Value> {
    let input = checked_sizes(cx, &cx.size_list(0)?)?;
    let gradient = cx.input(4)?;
    Selection::of(cx, &input)?.spread(cx, gradient, number(cx, gradient, 0)?, &input)
}

pub fn update_strided_slice(cx: &Context) -> Result<Value> {
    let x = cx.input(0)?;
    let input = &cx.input_sizes(0)?;
    let selection = Selection::of(cx, input)?;
    let flag = |flag: u8| cx.scalar(luffer_hlo::ElementType::Bool, flag);
    let is_updated = selection.spread(cx, flag(1)?, flag(0)?, input)?;
    cx.select(is_updated, selection.spread(cx, cx.input(4)?, number(cx, x, 0)?, input)?, x)
}
