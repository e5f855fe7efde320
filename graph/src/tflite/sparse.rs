//! Sparse constants, which are made dense as they are read.
//!
//! Their format is a tree with a level for each dimension, in a given order, and then one for each dimension of a block.
//! A dense level has every child; a compressed one lists the children of each node, as CSR does.

use luffer_hlo::{Result, Shape, Tensor, ensure, invalid, row_major_strides};

use super::flatbuffer::Table;
use crate::budget::Budget;
use crate::helpers::{axes, check_count, divide, size};

pub fn densify(shape: Shape, sparsity: &Table, values: &[u8], budget: &mut Budget) -> Result<Tensor> {
    let blocked = axes(&sparsity.ints(1)?, shape.rank())?;
    let order = axes(&sparsity.ints(0)?, shape.rank() + blocked.len())?;
    check_count("levels", shape.rank() + blocked.len(), sparsity.count(2)?)?;
    let levels = sparsity.tables(2)?;
    check_count("dimensions in its order", levels.len(), order.len())?;
    let mut sizes = shape.dims.clone();
    let mut strides = row_major_strides(&shape.dims);
    for (block, &axis) in blocked.iter().enumerate() {
        let level = order.iter().position(|&dimension| dimension == shape.rank() + block).expect("the order has all");
        let length = size(levels[level].int(1)?)?;
        sizes[axis] = divide("elements", sizes[axis], length)?;
        sizes.push(length);
        strides.push(strides[axis]);
        strides[axis] = strides[axis].saturating_mul(length);
    }

    // Where each node of a level begins in the dense tensor.
    let mut starts = vec![0_usize];
    for (level, &dimension) in levels.iter().zip(&order) {
        let (size, stride) = (sizes[dimension], strides[dimension]);
        if !level.flag(0)? {
            budget.spend(starts.len().saturating_mul(8 * size))?;
            starts = starts.iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect();
            continue;
        }
        let (segments, indices) = (numbers(level, 2)?, numbers(level, 4)?);
        budget.spend(8 * (segments.len() + 2 * indices.len()))?;
        let fits =
            segments.len() == starts.len() + 1 && segments.is_sorted() && segments.last() == Some(&indices.len());
        ensure!(fits && indices.iter().all(|&index| index < size), "its sparse indices do not fit {shape}");
        let children = |(start, ends): (&usize, &[usize])| {
            Vec::from_iter(indices[ends[0]..ends[1]].iter().map(|index| start + index * stride))
        };
        starts = starts.iter().zip(segments.windows(2)).flat_map(children).collect();
    }
    let (mut dense, width) = (vec![0; shape.bytes()], shape.element.bytes());
    ensure!(values.len() >= starts.len() * width, "expected {} values, found {}", starts.len(), values.len() / width);
    starts
        .iter()
        .zip(values.chunks(width))
        .for_each(|(start, value)| dense[start * width..][..width].copy_from_slice(value));
    Tensor::new(shape, dense)
}

/// A union of vectors of three widths.
fn numbers(level: &Table, field: usize) -> Result<Vec<usize>> {
    let vector = level.table(field + 1)?;
    Ok(match level.get::<u8>(field)? {
        1 => vector.list::<u32>(0)?.into_iter().map(|number| number as usize).collect(),
        2 => vector.list::<u16>(0)?.into_iter().map(usize::from).collect(),
        3 => vector.list::<u8>(0)?.into_iter().map(usize::from).collect(),
        _ => return Err(invalid!("a compressed level has no indices")),
    })
}
