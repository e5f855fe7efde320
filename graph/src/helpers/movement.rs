//! Ops that move elements by a fixed pattern.

use luffer_hlo::{Builder, Dims, ElementType, PadDimension, Result, SliceDimension, Value, ensure};

use super::{along, check_count, dims_from_rank, floor_mod, int, positions, spliced, take, take_along};

pub fn move_axis(b: &Builder, x: Value, from: usize, to: usize) -> Result<Value> {
    let mut permutation: Dims = (0..dims_from_rank(b, x, from.max(to) + 1)?.len()).collect();
    permutation.remove(from);
    permutation.insert(to, from);
    b.transpose(x, &permutation)
}

/// Python's `x[start:end:step]` along one axis.
pub fn slice_like_python(b: &Builder, x: Value, axis: usize, [start, end, step]: [i64; 3]) -> Result<Value> {
    ensure!(step != 0, "a slice's step must not be 0");
    let dims = dims_from_rank(b, x, axis + 1)?;
    let size = dims[axis] as i64;
    let resolve = |bound: i64| if bound < 0 { bound + size } else { bound };
    let (x, start, end) = match step > 0 {
        true => (x, resolve(start), resolve(end)),
        false => {
            (b.reverse(x, &[axis])?, (size - 1).saturating_sub(resolve(start)), (size - 1).saturating_sub(resolve(end)))
        }
    };
    let (start, stride) = (start.clamp(0, size), step.unsigned_abs().min(size.max(1) as u64) as usize);
    let mut ranges: Vec<_> = dims.iter().map(|&limit| SliceDimension { start: 0, limit, stride: 1 }).collect();
    ranges[axis] = SliceDimension { start: start as usize, limit: end.clamp(start, size) as usize, stride };
    b.slice(x, &ranges)
}

/// The slice at one position along an axis, without that axis.
pub fn pick(b: &Builder, x: Value, axis: usize, position: usize) -> Result<Value> {
    let slice = b.slice_along(x, axis, position..position + 1)?;
    b.reshape(slice, &spliced(&b.dims(x), axis, &[]))
}

/// Consecutive parts of the given sizes, which must cover the axis.
pub fn split(b: &Builder, x: Value, axis: usize, sizes: &[usize]) -> Result<Vec<Value>> {
    let (total, mut end) = (dims_from_rank(b, x, axis + 1)?[axis], 0);
    let covered = sizes.iter().copied().fold(0, usize::saturating_add);
    ensure!(covered == total, "parts of {sizes:?} do not add up to {total}");
    let part = |size: &usize| {
        end += size;
        b.slice_along(x, axis, end - size..end)
    };
    sizes.iter().map(part).collect()
}

/// NumPy's `tile`, with one count for each dimension.
pub fn tile(b: &Builder, x: Value, counts: &[usize]) -> Result<Value> {
    let dims = b.dims(x);
    check_count("repeats", dims.len(), counts.len())?;
    let pairs: Dims = counts.iter().zip(&dims).flat_map(|(&count, &size)| [count, size]).collect();
    let copies = b.broadcast(x, &pairs, &(0..dims.len()).map(|axis| 2 * axis + 1).collect::<Dims>())?;
    b.reshape(copies, &pairs.chunks(2).map(super::product).collect::<Dims>())
}

/// Repeats each element `count` times along an axis.
pub fn repeat(b: &Builder, x: Value, axis: usize, count: usize) -> Result<Value> {
    let dims = dims_from_rank(b, x, axis + 1)?;
    if count == 1 {
        return Ok(x);
    }
    let mapping: Dims = (0..=dims.len()).filter(|&target| target != axis + 1).collect();
    let copies = b.broadcast(x, &spliced(&dims, axis, &[dims[axis], count]), &mapping)?;
    b.reshape(copies, &spliced(&dims, axis, &[dims[axis] * count]))
}

/// Reshapes to `parts`, transposes, and reshapes to `dims`: how blocks move between space, depth and batch.
pub fn regroup(b: &Builder, x: Value, parts: &[usize], permutation: &[usize], dims: &[usize]) -> Result<Value> {
    b.reshape(b.transpose(b.reshape(x, parts)?, permutation)?, dims)
}

pub fn pad_along(b: &Builder, x: Value, filler: Value, axis: usize, amounts: PadDimension) -> Result<Value> {
    let mut padding = vec![PadDimension::default(); dims_from_rank(b, x, axis + 1)?.len()];
    padding[axis] = amounts;
    b.pad(x, filler, &padding)
}

/// Crops the end of an axis, or pads it with zeros.
pub fn with_size(b: &Builder, x: Value, axis: usize, size: usize) -> Result<Value> {
    let high = size as i64 - dims_from_rank(b, x, axis + 1)?[axis] as i64;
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
pub fn border_positions(b: &Builder, offsets: Value, size: usize, border: Border) -> Result<Value> {
    let size = size as i64;
    let folded = |period: i64, mirror: i64| {
        let phase = floor_mod(b, offsets, int(b, period.max(1))?)?;
        b.min(phase, b.sub(int(b, mirror)?, phase)?)
    };
    match border {
        Border::Edge => b.clamp(int(b, 0)?, offsets, int(b, size - 1)?),
        Border::Reflect => folded(2 * size - 2, 2 * size - 2),
        Border::Symmetric => folded(2 * size, 2 * size - 1),
        Border::Wrap => floor_mod(b, offsets, int(b, size)?),
    }
}

/// Pads one axis with the input's own elements. Negative amounts crop first.
pub fn pad_border(b: &Builder, x: Value, axis: usize, low: i64, high: i64, border: Border) -> Result<Value> {
    let cropping = PadDimension { low: low.min(0), high: high.min(0), interior: 0 };
    let x = pad_along(b, x, super::number(b, x, 0)?, axis, cropping)?;
    let (size, low, high) = (b.dims(x)[axis], super::size(low.max(0))?, super::size(high.max(0))?);
    if low + high == 0 {
        return Ok(x);
    }
    ensure!(size > 0, "cannot pad {} along axis {axis}, which is empty", b.shape(x));
    let margin = |start: i64, count: usize| {
        let offsets = b.add(positions(b, &[count], 0)?, int(b, start)?)?;
        take(b, x, border_positions(b, offsets, size, border)?, axis, 0)
    };
    b.concatenate(&[margin(-(low as i64), low)?, x, margin(size as i64, high)?], axis)
}

/// Reverses, for each entry along `batch`, as many leading elements along `time` as `lengths` says.
pub fn reverse_sequences(b: &Builder, x: Value, lengths: Value, batch: usize, time: usize) -> Result<Value> {
    ensure!(batch != time, "the batch and time axes are both {time}");
    let lengths = along(b, b.convert(lengths, ElementType::I64)?, x, batch)?;
    let steps = positions(b, &b.dims(x), time)?;
    let mirrored = b.sub(b.sub(lengths, steps)?, int(b, 1)?)?;
    take_along(b, x, b.select(b.lt(steps, lengths)?, mirrored, steps)?, time)
}

/// Column less row, as i64, for each element of matrices with the given dimensions.
pub fn diagonal_offsets(b: &Builder, dims: &[usize]) -> Result<Value> {
    ensure!(dims.len() >= 2, "expected matrices, found dimensions {dims:?}");
    b.sub(positions(b, dims, dims.len() - 1)?, positions(b, dims, dims.len() - 2)?)
}
