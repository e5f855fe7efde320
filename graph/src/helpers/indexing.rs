//! Gathers and scatters. Reads clamp an index that is out of range, and writes skip it.

use luffer_hlo::{BinaryOp, Builder, Dims, ElementType, IndexDimensions, Op, Result, Shape, Value, ensure};

use super::{broadcast_to, dims_from_rank, dims_tensor, is_negative, positions, spliced};

/// Makes negative indices count from the end. `sizes` has one entry, or one for each index along the last axis.
pub fn wrap_indices(b: &Builder, indices: Value, sizes: &[usize]) -> Result<Value> {
    ensure!(b.element(indices).is_integer(), "expected integer indices, found {}", b.shape(indices));
    let indices = b.convert(indices, ElementType::I64)?;
    let sizes = if sizes.len() == 1 { dims_tensor(sizes).reshape(&[])? } else { dims_tensor(sizes) };
    let wrapped = b.add(indices, broadcast_to(b, b.constant(sizes)?, &b.dims(indices))?)?;
    b.select(is_negative(b, indices)?, wrapped, indices)
}

/// The slice of `x` at a scalar index along its first axis.
pub fn read_row(b: &Builder, x: Value, index: Value) -> Result<Value> {
    let dims = dims_from_rank(b, x, 1)?;
    b.reshape(b.dynamic_slice(x, &row_start(b, x, index)?, &spliced(&dims, 0, &[1]))?, &dims[1..])
}

/// `x` with `row` at a scalar index along its first axis.
pub fn write_row(b: &Builder, x: Value, index: Value, row: Value) -> Result<Value> {
    b.dynamic_update_slice(x, b.reshape(row, &[&[1], &b.dims(row)[..]].concat())?, &row_start(b, x, index)?)
}

fn row_start(b: &Builder, x: Value, index: Value) -> Result<Vec<Value>> {
    let mut starts = vec![super::number(b, index, 0)?; dims_from_rank(b, x, 1)?.len()];
    starts[0] = index;
    Ok(starts)
}

/// NumPy's `take`. The first `batch` dimensions of `x` and `indices` correspond.
pub fn take(b: &Builder, x: Value, indices: Value, axis: usize, batch: usize) -> Result<Value> {
    let (mut slice_sizes, index_rank) = (dims_from_rank(b, x, axis + 1)?, b.rank(indices));
    ensure!(batch <= axis.min(index_rank), "{batch} batch dimensions reach beyond the axis or the indices");
    slice_sizes[axis] = slice_sizes[axis].min(1);
    slice_sizes[..batch].iter_mut().for_each(|size| *size = (*size).min(1));
    let after = axis + index_rank - batch;
    let dimensions = IndexDimensions {
        window: (batch..axis).chain(after..after + slice_sizes.len() - axis - 1).collect(),
        collapsed: Dims::from_slice(&[axis]),
        operand_batch: (0..batch).collect(),
        indices_batch: (0..batch).collect(),
        index_map: Dims::from_slice(&[axis]),
        index_vector: index_rank,
    };
    b.gather(x, indices, dimensions, &slice_sizes)
}

/// Addresses slices of `x` by the coordinates along the last axis of `indices`, after `batch` common dimensions.
fn coordinate_dimensions(b: &Builder, x: Value, indices: Value, batch: usize) -> Result<IndexDimensions> {
    let index_dims = dims_from_rank(b, indices, batch + 1)?;
    let index_vector = index_dims.len() - 1;
    let addressed = batch + index_dims[index_vector];
    let sliced = dims_from_rank(b, x, addressed)?.len() - addressed;
    Ok(IndexDimensions {
        window: (index_vector..index_vector + sliced).collect(),
        collapsed: (batch..addressed).collect(),
        operand_batch: (0..batch).collect(),
        indices_batch: (0..batch).collect(),
        index_map: (batch..addressed).collect(),
        index_vector,
    })
}

/// The sizes of the dimensions of `x` that the coordinates in `indices` address.
pub fn addressed_sizes(b: &Builder, x: Value, indices: Value, batch: usize) -> Result<Dims> {
    Ok(b.shape(x).sizes(&coordinate_dimensions(b, x, indices, batch)?.index_map))
}

/// The slices of `x` at the coordinates along the last axis of `indices`.
pub fn gather_nd(b: &Builder, x: Value, indices: Value, batch: usize) -> Result<Value> {
    let (dimensions, mut slice_sizes) = (coordinate_dimensions(b, x, indices, batch)?, b.dims(x));
    slice_sizes[..batch + dimensions.collapsed.len()].iter_mut().for_each(|size| *size = (*size).min(1));
    b.gather(x, indices, dimensions, &slice_sizes)
}

/// The inverse of [`gather_nd`]. Updates replace what is there, or are combined with it.
pub fn scatter_nd(b: &Builder, x: Value, indices: Value, updates: Value, combine: Option<BinaryOp>) -> Result<Value> {
    let dimensions = Box::new(coordinate_dimensions(b, x, indices, 0)?);
    // HLO would also update a part of each slice.
    let slice = &b.dims(x)[dimensions.collapsed.len()..];
    ensure!(b.dims(updates).ends_with(slice), "expected updates to slices of {slice:?}, found {}", b.shape(updates));
    let combiner = match combine {
        Some(op) => Builder::reducer(op, b.element(x))?,
        None => Builder::region(vec![Shape::scalar(b.element(x)); 2], |_, x| Ok([x[1]]))?,
    };
    b.apply(Op::Scatter { dimensions, combiner }, &[x, indices, updates])
}

/// Stacks values of equal shape along a new axis.
pub fn stack(b: &Builder, parts: &[Value], axis: usize) -> Result<Value> {
    let raise = |&part: &Value| b.reshape(part, &super::unsqueezed_dims(&b.dims(part), &[axis as i64])?);
    b.concatenate(&parts.iter().map(raise).collect::<Result<Vec<_>>>()?, axis)
}

/// For each element of `indices`, its own coordinates with the one along `axis` replaced by its value.
pub fn element_coordinates(b: &Builder, indices: Value, axis: usize) -> Result<Value> {
    let dims = dims_from_rank(b, indices, axis + 1)?;
    let coordinate = |d| if d == axis { b.convert(indices, ElementType::I64) } else { positions(b, &dims, d) };
    stack(b, &(0..dims.len()).map(coordinate).collect::<Result<Vec<_>>>()?, dims.len())
}

/// NumPy's `take_along_axis`. `indices` may be smaller than `x` along the other axes.
pub fn take_along(b: &Builder, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let (mut x, dims) = (x, dims_from_rank(b, indices, axis + 1)?);
    super::check_count("dimensions of the indices", b.rank(x), dims.len())?;
    let others = b.shape(x).dimensions_except(&[&[axis]]);
    for &other in &others {
        x = b.slice_along(x, other, 0..dims[other])?;
    }
    let dimensions = IndexDimensions {
        window: Dims::new(),
        collapsed: Dims::from_slice(&[axis]),
        operand_batch: others.clone(),
        indices_batch: others,
        index_map: Dims::from_slice(&[axis]),
        index_vector: dims.len(),
    };
    b.gather(x, indices, dimensions, &b.dims(x).iter().map(|&size| size.min(1)).collect::<Dims>())
}

/// A mask with a new axis of size `depth`, true where the position along it equals the index.
pub fn one_hot(b: &Builder, indices: Value, depth: usize, axis: usize) -> Result<Value> {
    let dims = spliced(&super::unsqueezed_dims(&b.dims(indices), &[axis as i64])?, axis, &[depth]);
    let classes = positions(b, &dims, axis)?;
    b.eq(super::spread(b, b.convert(indices, ElementType::I64)?, classes, &[axis])?, classes)
}
