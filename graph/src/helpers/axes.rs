//! Axes and sizes as models write them: signed, and not to be trusted.

use luffer_hlo::{Builder, Dims, Error, ErrorKind, Result, Shape, Size, Sizes, Tensor, Value, ensure, invalid};
use smallvec::SmallVec;

/// An axis that may count from the back.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&resolved), "axis {axis} is out of range for rank {rank}");
    Ok(resolved as usize)
}

/// Distinct axes, in the given order.
pub fn axes(list: &[i64], rank: usize) -> Result<Dims> {
    let mut resolved = Dims::new();
    for &entry in list {
        let entry = axis(entry, rank)?;
        ensure!(!resolved.contains(&entry), "expected distinct axes, found {list:?}");
        resolved.push(entry);
    }
    Ok(resolved)
}

/// The position of one among `count` of `what`.
pub fn checked_index(what: &str, given: i64, count: usize) -> Result<usize> {
    ensure!((0..count as i64).contains(&given), "{what} {given} is not among the {count}");
    Ok(given as usize)
}

pub fn size(size: i64) -> Result<usize> {
    let size = usize::try_from(size).map_err(|_| invalid!("expected a size, found {size}"))?;
    check_limit("a size", size, Shape::MAX_ELEMENTS)
}

pub fn sizes(list: &[i64]) -> Result<Dims> {
    list.iter().copied().map(size).collect()
}

/// A stride, dilation, block size or the like: positive, and small enough to multiply a size by.
pub fn factor(what: &str, factor: i64) -> Result<usize> {
    ensure!(factor > 0, "expected {what} above 0, found {factor}");
    check_limit(what, factor as usize, 1 << 22)
}

pub fn check_limit(what: &str, amount: usize, limit: usize) -> Result<usize> {
    if amount > limit {
        return Err(Error::new(ErrorKind::Limit, format_args!("{what} of {amount} is above the limit of {limit}")));
    }
    Ok(amount)
}

/// The product of sizes. It saturates, so that a shape made from it is refused.
pub fn product(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size))
}

/// `total / parts`, which must be exact.
pub fn divide(what: &str, total: usize, parts: usize) -> Result<usize> {
    ensure!(parts > 0 && total.is_multiple_of(parts), "{total} {what} do not split into {parts} parts");
    Ok(total / parts)
}

/// As [`divide`], for a run-time size.
pub fn divide_size(b: &Builder, what: &str, total: &Size, parts: usize) -> Result<Size> {
    let each = total.div_floor(parts.max(1) as i64);
    ensure!(parts > 0 && b.require_equal(&each * parts, total), "{total} {what} do not split into {parts} parts");
    Ok(each)
}

/// The dimensions of a value that must have rank `N`.
pub fn dims_of<const N: usize>(b: &Builder, x: Value) -> Result<[usize; N]> {
    b.dims(x)[..].try_into().map_err(|_| invalid!("expected rank {N}, found {}", b.shape(x)))
}

/// The dimensions of a value that must have at least the given rank.
pub fn dims_from_rank(b: &Builder, x: Value, rank: usize) -> Result<Dims> {
    rank_from(b, x, rank).map(|_| b.dims(x))
}

pub fn check_count(what: &str, expected: usize, found: usize) -> Result<()> {
    ensure!(expected == found, "expected {expected} {what}, found {found}");
    Ok(())
}

/// Sizes as a vector of i64.
pub fn dims_tensor(dims: &[usize]) -> Tensor {
    Tensor::vector(dims.iter().map(|&size| size as i64).collect())
}

/// Numbers or run-time sizes, as the latter.
pub fn to_sizes(list: &[impl Clone + Into<Size>]) -> Sizes {
    list.iter().cloned().map(Into::into).collect()
}

/// As [`sizes`], for a list that may hold run-time sizes.
pub fn checked_sizes(b: &Builder, list: &[Size]) -> Result<Sizes> {
    for entry in list {
        entry.as_constant().map(size).transpose()?;
        ensure!(b.require_at_least(entry, 0), "expected a size, found {entry}");
    }
    Ok(list.into())
}

/// As [`dims_of`], with run-time sizes.
pub fn sizes_of<const N: usize>(b: &Builder, x: Value) -> Result<[Size; N]> {
    b.sizes(x).into_vec().try_into().map_err(|_| invalid!("expected rank {N}, found {}", b.shape(x)))
}

/// As [`dims_from_rank`], with run-time sizes.
pub fn sizes_from_rank(b: &Builder, x: Value, rank: usize) -> Result<Sizes> {
    rank_from(b, x, rank).map(|_| b.sizes(x))
}

/// The rank of a value that must have at least the given one.
pub fn rank_from(b: &Builder, x: Value, rank: usize) -> Result<usize> {
    ensure!(b.rank(x) >= rank, "expected rank {rank} or more, found {}", b.shape(x));
    Ok(b.rank(x))
}

/// A size for an op that cannot take it at run time.
pub fn pinned(b: &Builder, size: &Size) -> usize {
    b.pin(size).max(0) as usize
}

/// The target of a reshape of `from`, in which one size may be -1. Beside a size of 0, it takes what the others leave.
pub fn reshaped_sizes(b: &Builder, from: &[Size], target: &[Size]) -> Result<Sizes> {
    let free = target.iter().position(|entry| b.are_equal(entry, -1));
    let mut sizes = Sizes::from(target);
    free.inspect(|&free| sizes[free] = Size::ONE);
    checked_sizes(b, &sizes)?;
    let count: Size = from.iter().product();
    if let Some(free) = free {
        let filled = |sizes: &[Size]| sizes.iter().filter(|size| !b.are_equal(*size, 0)).product::<Size>();
        let given = filled(&sizes);
        let all = if sizes.iter().any(|size| b.are_equal(size, 0)) { filled(from) } else { count.clone() };
        sizes[free] = all.div_exact(&given).unwrap_or_else(|| all.div_floor(b.pin(&given).max(1)));
    }
    ensure!(b.require_equal(sizes.iter().product::<Size>(), count), "cannot reshape {from:?} to {target:?}");
    Ok(sizes)
}

/// `sizes` without the given ones, which must be 1 and may repeat; by default, without all that are 1.
pub fn squeezed_sizes(b: &Builder, sizes: &[Size], removed: Option<&[i64]>) -> Result<Sizes> {
    let Some(removed) = removed else {
        return Ok(sizes.iter().filter(|size| !b.are_equal(*size, 1)).cloned().collect());
    };
    let removed = removed.iter().map(|&entry| axis(entry, sizes.len())).collect::<Result<Dims>>()?;
    ensure!(
        removed.iter().all(|&axis| b.require_equal(&sizes[axis], 1)),
        "cannot squeeze axes {removed:?} of {sizes:?}"
    );
    Ok((0..sizes.len()).filter(|axis| !removed.contains(axis)).map(|axis| sizes[axis].clone()).collect())
}

/// `sizes` with a 1 at each of the given axes of the result.
pub fn unsqueezed_sizes(sizes: &[Size], added: &[i64]) -> Result<Sizes> {
    let mut added = axes(added, check_limit("a rank", sizes.len() + added.len(), Shape::MAX_RANK)?)?;
    added.sort_unstable();
    let mut sizes = Sizes::from(sizes);
    added.iter().for_each(|&axis| sizes.insert(axis, Size::ONE));
    Ok(sizes)
}

/// `dims` with one of them replaced by any number.
pub fn spliced<T: Clone>(dims: &[T], axis: usize, replacement: &[T]) -> SmallVec<[T; 4]> {
    dims[..axis].iter().chain(replacement).chain(&dims[axis + 1..]).cloned().collect()
}
