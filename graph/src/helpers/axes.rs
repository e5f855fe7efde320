//! Axes and sizes as models write them: signed, and not to be trusted.

use luffer_hlo::{Builder, Dims, Error, ErrorKind, Result, Shape, Tensor, Value, ensure, invalid};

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

/// The dimensions of a value that must have rank `N`.
pub fn dims_of<const N: usize>(b: &Builder, x: Value) -> Result<[usize; N]> {
    b.dims(x)[..].try_into().map_err(|_| invalid!("expected rank {N}, found {}", b.shape(x)))
}

/// The dimensions of a value that must have at least the given rank.
pub fn dims_from_rank(b: &Builder, x: Value, rank: usize) -> Result<Dims> {
    ensure!(b.rank(x) >= rank, "expected rank {rank} or more, found {}", b.shape(x));
    Ok(b.dims(x))
}

pub fn check_count(what: &str, expected: usize, found: usize) -> Result<()> {
    ensure!(expected == found, "expected {expected} {what}, found {found}");
    Ok(())
}

/// Sizes as a vector of i64.
pub fn dims_tensor(dims: &[usize]) -> Tensor {
    Tensor::vector(dims.iter().map(|&size| size as i64).collect())
}

/// The target of a reshape of `from`, in which one size may be -1. Beside a size of 0, it takes what the others leave.
pub fn reshaped_dims(from: &Shape, target: &[i64]) -> Result<Dims> {
    let free = target.iter().position(|&entry| entry == -1);
    let given = |(position, &entry)| if Some(position) == free { Ok(1) } else { size(entry) };
    let mut dims = target.iter().enumerate().map(given).collect::<Result<Dims>>()?;
    if let Some(free) = free {
        let span = |dims: &[usize]| product(&dims.iter().map(|&size| size.max(1)).collect::<Dims>());
        dims[free] = if dims.contains(&0) { span(&from.dims) / span(&dims) } else { from.count() / product(&dims) };
    }
    ensure!(product(&dims) == from.count(), "cannot reshape {from} to {target:?}");
    Ok(dims)
}

/// `shape`'s dimensions without the given ones, which must have size 1 and may repeat; by default, without all of size 1.
pub fn squeezed_dims(shape: &Shape, removed: Option<&[i64]>) -> Result<Dims> {
    let Some(removed) = removed else { return Ok(shape.dims.iter().copied().filter(|&size| size != 1).collect()) };
    let removed = removed.iter().map(|&entry| axis(entry, shape.rank())).collect::<Result<Dims>>()?;
    ensure!(removed.iter().all(|&axis| shape.dims[axis] == 1), "cannot squeeze axes {removed:?} of {shape}");
    Ok(shape.sizes(&shape.dimensions_except(&[&removed])))
}

/// `dims` with sizes of 1 at the given axes of the result.
pub fn unsqueezed_dims(dims: &[usize], added: &[i64]) -> Result<Dims> {
    let mut added = axes(added, check_limit("a rank", dims.len() + added.len(), Shape::MAX_RANK)?)?;
    added.sort_unstable();
    let mut dims = Dims::from_slice(dims);
    added.iter().for_each(|&axis| dims.insert(axis, 1));
    Ok(dims)
}

/// `dims` with one of them replaced by any number.
pub fn spliced(dims: &[usize], axis: usize, replacement: &[usize]) -> Dims {
    dims[..axis].iter().chain(replacement).chain(&dims[axis + 1..]).copied().collect()
}
