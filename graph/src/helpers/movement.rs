//! Ops that move elements by a fixed pattern.

use luffer_hlo::{Builder, Dims, ElementType, PadDimension, Result, Shape, Size, Sizes, Value, ensure};

use super::{
    along, check_count, floor_mod, int, pinned, positions, rank_from, sizes_from_rank, spliced, take, take_along,
    to_sizes,
};

pub fn move_axis(b: &Builder, x: Value, from: usize, to: usize) -> Result<Value> {
    let mut permutation: Dims = (0..rank_from(b, x, from.max(to) + 1)?).collect();
    permutation.remove(from);
    permutation.insert(to, from);
    b.transpose(x, &permutation)
}

/// The position that a slice's bound names, which counts from the end if it is negative.
pub fn from_end(b: &Builder, bound: Size, size: &Size) -> Size {
    // Models spell "to the end" as the greatest integer.
    let far = 2 * Shape::MAX_ELEMENTS as i64;
    let bound = bound.as_constant().map_or(bound, |bound| bound.clamp(-far, far).into());
    if b.is_at_least(&bound, 0) { bound } else { bound + size }
}

/// A position between 0 and `size`. Guards keep it plain, so that sizes made from it are seen to equal others.
pub fn clamped(b: &Builder, position: Size, size: &Size) -> Size {
    match position {
        _ if !b.is_at_least(&position, 0) => Size::ZERO,
        _ if b.is_at_least(size, &position) => position,
        _ => size.clone(),
    }
}

/// Python's `x[start:end:step]` along one axis.
pub fn slice_like_python(b: &Builder, x: Value, axis: usize, bounds: [impl Into<Size>; 2], step: i64) -> Result<Value> {
    ensure!(step != 0, "a slice's step must not be 0");
    let size = sizes_from_rank(b, x, axis + 1)?[axis].clone();
    let [start, end] = bounds.map(|bound| {
        let position = from_end(b, bound.into(), &size);
        clamped(b, if step > 0 { position } else { &size - 1 - position }, &size)
    });
    let x = if step > 0 { x } else { b.reverse(x, &[axis])? };
    let stride = step.unsigned_abs().min(size.capacity().max(1) as u64) as usize;
    let span = if b.is_at_least(&end, &start) { end - &start } else { Size::ZERO };
    b.slice_sized(x, axis, start, span.div_ceil(stride as i64), stride)
}

/// The slice at one position along an axis, without that axis.
pub fn pick(b: &Builder, x: Value, axis: usize, position: usize) -> Result<Value> {
    let slice = b.slice_along(x, axis, position..position + 1)?;
    b.reshape_sized(slice, &spliced(&b.sizes(x), axis, &[]))
}

/// Consecutive parts of the given sizes, which must cover the axis.
pub fn split(b: &Builder, x: Value, axis: usize, sizes: &[impl Clone + Into<Size>]) -> Result<Vec<Value>> {
    let sizes = to_sizes(sizes);
    let total = &sizes_from_rank(b, x, axis + 1)?[axis];
    ensure!(b.require_equal(sizes.iter().sum::<Size>(), total), "parts of {sizes:?} do not add up to {total}");
    let mut end = Size::ZERO;
    let part = |size: Size| {
        end = &end + &size;
        b.slice_sized(x, axis, &end - &size, size, 1)
    };
    sizes.into_iter().map(part).collect()
}

/// NumPy's `tile`, with one count for each dimension.
pub fn tile(b: &Builder, x: Value, counts: &[impl Clone + Into<Size>]) -> Result<Value> {
    let sizes = b.sizes(x);
    check_count("repeats", sizes.len(), counts.len())?;
    let pairs: Sizes = to_sizes(counts).into_iter().zip(sizes).flat_map(|(count, size)| [count, size]).collect();
    let copies = b.broadcast_sized(x, &pairs, &(0..counts.len()).map(|axis| 2 * axis + 1).collect::<Dims>())?;
    b.reshape_sized(copies, &pairs.chunks(2).map(|pair| pair.iter().product()).collect::<Sizes>())
}

/// Repeats each element `count` times along an axis.
pub fn repeat(b: &Builder, x: Value, axis: usize, count: usize) -> Result<Value> {
    let sizes = sizes_from_rank(b, x, axis + 1)?;
    if count == 1 {
        return Ok(x);
    }
    let mapping: Dims = (0..=sizes.len()).filter(|&target| target != axis + 1).collect();
    let copies = b.broadcast_sized(x, &spliced(&sizes, axis, &[sizes[axis].clone(), count.into()]), &mapping)?;
    b.reshape_sized(copies, &spliced(&sizes, axis, &[&sizes[axis] * count]))
}

/// Reshapes to `parts`, transposes, and reshapes to `dims`: how blocks move between space, depth and batch.
pub fn regroup<T: Clone + Into<Size>>(
    b: &Builder,
    x: Value,
    parts: &[T],
    permutation: &[usize],
    dims: &[T],
) -> Result<Value> {
    b.reshape_sized(b.transpose(b.reshape_sized(x, &to_sizes(parts))?, permutation)?, &to_sizes(dims))
}

pub fn pad_along(b: &Builder, x: Value, filler: Value, axis: usize, amounts: PadDimension) -> Result<Value> {
    let mut padding = vec![PadDimension::default(); rank_from(b, x, axis + 1)?];
    padding[axis] = amounts;
    b.pad(x, filler, &padding)
}

/// Puts `filler` before and after some axes.
pub fn pad_constant<'a>(
    b: &Builder,
    mut x: Value,
    filler: Value,
    amounts: impl Iterator<Item = (usize, [&'a Size; 2])>,
) -> Result<Value> {
    let mut fixed = vec![PadDimension::default(); b.rank(x)];
    for (axis, [low, high]) in amounts {
        match (low.as_constant(), high.as_constant()) {
            (Some(low), Some(high)) => fixed[axis] = PadDimension { low, high, interior: 0 },
            _ => x = b.pad_sized(x, filler, axis, low.clone(), high.clone())?,
        }
    }
    b.pad(x, filler, &fixed)
}

/// Crops the end of an axis, or pads it with zeros.
pub fn with_size(b: &Builder, x: Value, axis: usize, size: usize) -> Result<Value> {
    let high = size as i64 - pinned(b, &sizes_from_rank(b, x, axis + 1)?[axis]) as i64;
    pad_along(b, x, super::number(b, x, 0)?, axis, PadDimension { high, ..PadDimension::default() })
}

/// How padding takes its values from the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

/// Where along an axis of `size` the elements at any i64 `offsets` come from.
pub fn border_positions(b: &Builder, offsets: Value, size: impl Into<Size>, border: Border) -> Result<Value> {
    let size = &size.into();
    let folded = |period: Size, mirror: Size| {
        let phase = floor_mod(b, offsets, b.size(period.max(1))?)?;
        b.min(phase, b.sub(b.size(mirror)?, phase)?)
    };
    match border {
        Border::Edge => b.clamp(int(b, 0)?, offsets, b.size(size - 1)?),
        Border::Reflect => folded(size * 2 - 2, size * 2 - 2),
        Border::Symmetric => folded(size * 2, size * 2 - 1),
        Border::Wrap => floor_mod(b, offsets, b.size(size)?),
    }
}

/// Pads one axis with the input's own elements. Negative amounts crop first.
pub fn pad_border(b: &Builder, x: Value, axis: usize, low: i64, high: i64, border: Border) -> Result<Value> {
    let cropping = PadDimension { low: low.min(0), high: high.min(0), interior: 0 };
    let x = pad_along(b, x, super::number(b, x, 0)?, axis, cropping)?;
    let size = &b.sizes(x)[axis];
    let [low, high] = [super::size(low.max(0))?, super::size(high.max(0))?];
    if low + high == 0 {
        return Ok(x);
    }
    ensure!(b.require_at_least(size, 1), "cannot pad {} along axis {axis}, which is empty", b.shape(x));
    let margin = |start: Size, count: usize| {
        let offsets = b.add(positions(b, &[count], 0)?, b.size(start)?)?;
        take(b, x, border_positions(b, offsets, size, border)?, axis, 0)
    };
    b.concatenate(&[margin(-Size::from(low), low)?, x, margin(size.clone(), high)?], axis)
}

/// Reverses, for each entry along `batch`, as many leading elements along `time` as `lengths` says.
pub fn reverse_sequences(b: &Builder, x: Value, lengths: Value, batch: usize, time: usize) -> Result<Value> {
    ensure!(batch != time, "the batch and time axes are both {time}");
    let lengths = along(b, b.convert(lengths, ElementType::I64)?, x, batch)?;
    let steps = positions(b, &b.sizes(x), time)?;
    let mirrored = b.sub(b.sub(lengths, steps)?, int(b, 1)?)?;
    take_along(b, x, b.select(b.lt(steps, lengths)?, mirrored, steps)?, time)
}

/// Column less row, as i64, for each element of matrices with the given dimensions.
pub fn diagonal_offsets(b: &Builder, dims: &[impl Clone + Into<Size>]) -> Result<Value> {
    let dims = &to_sizes(dims);
    ensure!(dims.len() >= 2, "expected matrices, found dimensions {dims:?}");
    b.sub(positions(b, dims, dims.len() - 1)?, positions(b, dims, dims.len() - 2)?)
}
