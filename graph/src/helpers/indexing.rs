//! Gathers and scatters. Reads clamp an index that is out of range, and writes skip it.

use luffer_hlo::{
    BinaryOp, Builder, Dims, ElementType, IndexDimensions, Op, Result, Shape, Size, Sizes, Value, ensure,
};

use super::{
    broadcast_to, is_negative, pinned, positions, rank_from, sizes_from_rank, spliced, to_sizes, unsqueezed_sizes,
};

/// Makes negative indices count from the end. `sizes` has one entry, or one for each index along the last axis.
pub fn wrap_indices(b: &Builder, indices: Value, sizes: &[impl Clone + Into<Size>]) -> Result<Value> {
    ensure!(b.element(indices).is_integer(), "expected integer indices, found {}", b.shape(indices));
    let indices = b.convert(indices, ElementType::I64)?;
    let sizes =
        b.tensor_of_sizes(ElementType::I64, &[sizes.len()][..usize::from(sizes.len() != 1)], &to_sizes(sizes))?;
    let wrapped = b.add(indices, broadcast_to(b, sizes, &b.sizes(indices))?)?;
    b.select(is_negative(b, indices)?, wrapped, indices)
}

/// The slice of `x` at a scalar index along its first axis.
pub fn read_row(b: &Builder, x: Value, index: Value) -> Result<Value> {
    let sizes = sizes_from_rank(b, x, 1)?;
    b.reshape_sized(b.dynamic_slice_sized(x, &row_start(b, x, index)?, &spliced(&sizes, 0, &[Size::ONE]))?, &sizes[1..])
}

/// `x` with `row` at a scalar index along its first axis.
pub fn write_row(b: &Builder, x: Value, index: Value, row: Value) -> Result<Value> {
    b.dynamic_update_slice(x, b.reshape_sized(row, &unsqueezed_sizes(&b.sizes(row), &[0])?)?, &row_start(b, x, index)?)
}

fn row_start(b: &Builder, x: Value, index: Value) -> Result<Vec<Value>> {
    let mut starts = vec![super::number(b, index, 0)?; rank_from(b, x, 1)?];
    starts[0] = index;
    Ok(starts)
}

/// The size of a slice of one element, which is empty if there is none.
fn one_of(b: &Builder, size: &Size) -> Size {
    i64::from(b.is_at_least(size, 1)).into()
}

/// NumPy's `take`. The first `batch` dimensions of `x` and `indices` correspond.
pub fn take(b: &Builder, x: Value, indices: Value, axis: usize, batch: usize) -> Result<Value> {
    let mut slice_sizes = sizes_from_rank(b, x, axis + 1)?;
    let index_rank = b.rank(indices);
    ensure!(batch <= axis.min(index_rank), "{batch} batch dimensions reach beyond the axis or the indices");
    slice_sizes[axis] = one_of(b, &slice_sizes[axis]);
    slice_sizes[..batch].iter_mut().for_each(|size| *size = one_of(b, size));
    let after = axis + index_rank - batch;
    let dimensions = IndexDimensions {
        window: (batch..axis).chain(after..after + slice_sizes.len() - axis - 1).collect(),
        collapsed: Dims::from_slice(&[axis]),
        operand_batch: (0..batch).collect(),
        indices_batch: (0..batch).collect(),
        index_map: Dims::from_slice(&[axis]),
        index_vector: index_rank,
    };
    b.gather_sized(x, indices, dimensions, &slice_sizes)
}

/// Addresses slices of `x` by the coordinates along the last axis of `indices`, after `batch` common dimensions.
fn coordinate_dimensions(b: &Builder, x: Value, indices: Value, batch: usize) -> Result<IndexDimensions> {
    let index_dims = sizes_from_rank(b, indices, batch + 1)?;
    let index_vector = index_dims.len() - 1;
    let addressed = batch + pinned(b, &index_dims[index_vector]);
    let sliced = rank_from(b, x, addressed)? - addressed;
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
pub fn addressed_sizes(b: &Builder, x: Value, indices: Value, batch: usize) -> Result<Sizes> {
    Ok(coordinate_dimensions(b, x, indices, batch)?.index_map.iter().map(|&axis| b.sizes(x)[axis].clone()).collect())
}

/// The slices of `x` at the coordinates along the last axis of `indices`.
pub fn gather_nd(b: &Builder, x: Value, indices: Value, batch: usize) -> Result<Value> {
    let dimensions = coordinate_dimensions(b, x, indices, batch)?;
    let mut slice_sizes = b.sizes(x);
    slice_sizes[..batch + dimensions.collapsed.len()].iter_mut().for_each(|size| *size = one_of(b, size));
    b.gather_sized(x, indices, dimensions, &slice_sizes)
}

/// The inverse of [`gather_nd`]. Updates replace what is there, or are combined with it.
pub fn scatter_nd(b: &Builder, x: Value, indices: Value, updates: Value, combine: Option<BinaryOp>) -> Result<Value> {
    let dimensions = Box::new(coordinate_dimensions(b, x, indices, 0)?);
    // HLO would also update a part of each slice.
    let slice = &b.sizes(x)[dimensions.collapsed.len()..];
    let mut pairs = slice.iter().rev().zip(b.sizes(updates).into_iter().rev());
    let fits = slice.len() <= b.rank(updates) && pairs.all(|(size, given)| b.require_equal(size, given));
    ensure!(fits, "expected updates to slices of {slice:?}, found {}", b.shape(updates));
    let combiner = match combine {
        Some(op) => Builder::reducer(op, b.element(x))?,
        None => Builder::region(vec![Shape::scalar(b.element(x)); 2], |_, x| Ok([x[1]]))?,
    };
    b.apply(Op::Scatter { dimensions, combiner }, &[x, indices, updates])
}

/// Stacks values of equal shape along a new axis.
pub fn stack(b: &Builder, parts: &[Value], axis: usize) -> Result<Value> {
    let raise = |&part: &Value| b.reshape_sized(part, &unsqueezed_sizes(&b.sizes(part), &[axis as i64])?);
    b.concatenate(&parts.iter().map(raise).collect::<Result<Vec<_>>>()?, axis)
}

/// For each element of `indices`, its own coordinates with the one along `axis` replaced by its value.
pub fn element_coordinates(b: &Builder, indices: Value, axis: usize) -> Result<Value> {
    let dims = sizes_from_rank(b, indices, axis + 1)?;
    let coordinate = |d| if d == axis { b.convert(indices, ElementType::I64) } else { positions(b, &dims, d) };
    stack(b, &(0..dims.len()).map(coordinate).collect::<Result<Vec<_>>>()?, dims.len())
}

/// NumPy's `take_along_axis`. `indices` may be smaller than `x` along the other axes.
pub fn take_along(b: &Builder, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let mut x = x;
    let dims = sizes_from_rank(b, indices, axis + 1)?;
    super::check_count("dimensions of the indices", b.rank(x), dims.len())?;
    let others = b.capacity(x).dimensions_except(&[&[axis]]);
    for &other in &others {
        x = b.slice_sized(x, other, Size::ZERO, dims[other].clone(), 1)?;
    }
    let dimensions = IndexDimensions {
        window: Dims::new(),
        collapsed: Dims::from_slice(&[axis]),
        operand_batch: others.clone(),
        indices_batch: others,
        index_map: Dims::from_slice(&[axis]),
        index_vector: dims.len(),
    };
    b.gather_sized(x, indices, dimensions, &b.sizes(x).iter().map(|size| one_of(b, size)).collect::<Sizes>())
}

/// A mask with a new axis of size `depth`, true where the position along it equals the index.
pub fn one_hot(b: &Builder, indices: Value, depth: impl Into<Size>, axis: usize) -> Result<Value> {
    let dims = spliced(&unsqueezed_sizes(&b.sizes(indices), &[axis as i64])?, axis, &[depth.into()]);
    let classes = positions(b, &dims, axis)?;
    b.eq(super::spread(b, b.convert(indices, ElementType::I64)?, classes, &[axis])?, classes)
}
