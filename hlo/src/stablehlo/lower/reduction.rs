//! Ops that combine or order elements by a region, and their windows.

use super::Site;
use crate::stablehlo::attribute::{Integers, sizes};
use crate::{Builder, Op, Region, Result, Shape, Value, Values, Window, WindowDimension, ensure, invalid};

const SCATTER_FIELDS: [&str; 5] = [
    "update_window_dims",
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
    "scatter_dims_to_operand_dims",
];

/// A window from its sizes and its `[strides, lhs dilations, rhs dilations, padding pairs]`.
pub(super) fn window(extents: &[usize], [strides, lhs, rhs, padding]: [Integers; 4]) -> Result<Window> {
    let rank = extents.len();
    let fits = [&strides, &lhs, &rhs].iter().all(|list| list.len() == rank) && padding.len() == 2 * rank;
    ensure!(fits, "expected strides, dilations and padding for {rank} dimensions");
    let (strides, lhs, rhs) = (sizes("strides", &strides)?, sizes("dilations", &lhs)?, sizes("dilations", &rhs)?);
    let dimension = |d: usize| WindowDimension {
        stride: strides[d],
        low: padding[2 * d],
        high: padding[2 * d + 1],
        lhs_dilation: lhs[d],
        rhs_dilation: rhs[d],
        ..WindowDimension::of_size(extents[d])
    };
    Ok((0..rank).map(dimension).collect())
}

impl Site<'_> {
    /// The lists that [`window`] takes, given the names of the two dilations.
    pub(super) fn window_lists(&self, rank: usize, [lhs, rhs]: [&str; 2]) -> Result<[Integers; 4]> {
        let ones = |name| self.attributes.integers_or(name, rank, 1);
        Ok([ones("window_strides")?, ones(lhs)?, ones(rhs)?, self.attributes.integers_or("padding", 2 * rank, 0)?])
    }

    fn pooling_window(&self) -> Result<Window> {
        let extents = self.attributes.integers_or("window_dimensions", self.b.rank(self.operand(0)?), 1)?;
        let lists = self.window_lists(extents.len(), ["base_dilations", "window_dilations"])?;
        window(&sizes("window_dimensions", &extents)?, lists)
    }

    /// A reducer may work in wider types than its inputs have. `values` cycle through its results.
    fn promote(&self, values: &[Value], reducer: &Region) -> Result<Values> {
        self.check_scales_are_kept()?;
        let elements: Vec<_> = reducer.result_shapes().map(|shape| shape.element).collect();
        ensure!(!elements.is_empty(), "expected a region that returns a value");
        values.iter().zip(elements.iter().cycle()).map(|(&value, &element)| self.b.convert(value, element)).collect()
    }

    fn only_region(&self) -> Result<Region> {
        self.scalar_region(&self.regions::<1>()?[0])
    }

    pub(super) fn reduce(&self) -> Result<Values> {
        let (reducer, dimensions) = (self.only_region()?, self.attributes.sizes("dimensions")?);
        let operands = self.promote(self.operands, &reducer)?;
        self.b.push(Op::Reduce { dimensions, reducer }, &operands)
    }

    pub(super) fn reduce_window(&self) -> Result<Values> {
        let (reducer, window) = (self.only_region()?, self.pooling_window()?);
        let operands = self.promote(self.operands, &reducer)?;
        self.b.push(Op::ReduceWindow { window, reducer }, &operands)
    }

    pub(super) fn select_and_scatter(&self) -> Result<Values> {
        let [select, scatter] = self.regions()?;
        let (mut select, scatter) = (self.scalar_region(select)?, self.scalar_region(scatter)?);
        let operands = self.promote(&self.operands::<3>()?, &scatter)?;
        let (narrow, wide) = (self.b.element(self.operands[0]), self.b.element(operands[0]));
        if narrow != wide {
            select = Builder::region([wide, wide].map(Shape::scalar), |b, x| {
                b.inline(&select, &[b.convert(x[0], narrow)?, b.convert(x[1], narrow)?])
            })?;
        }
        self.b.push(Op::SelectAndScatter { window: self.pooling_window()?, select, scatter }, &operands)
    }

    pub(super) fn scatter(&self) -> Result<Values> {
        let (combiner, count) = (self.only_region()?, self.operands.len() / 2);
        let mut operands = self.promote(&self.operands[..count], &combiner)?;
        operands.push(self.operand(count)?);
        operands.extend(self.promote(&self.operands[count + 1..], &combiner)?);
        self.b.push(Op::Scatter { dimensions: Box::new(self.index_dimensions(SCATTER_FIELDS)?), combiner }, &operands)
    }

    /// A dimension number that counts from the end if it is negative.
    pub(super) fn wrapped_dimension(&self, name: &str) -> Result<usize> {
        let (dimension, rank) = (self.attributes.integer(name, Some(-1))?, self.b.rank(self.operand(0)?) as i64);
        let wrapped = usize::try_from(if dimension < 0 { dimension + rank } else { dimension });
        wrapped.map_err(|_| invalid!("expected a dimension within rank {rank}, found {dimension}"))
    }

    pub(super) fn sort(&self) -> Result<Values> {
        let dimension = self.wrapped_dimension("dimension")?;
        self.b.push(Op::Sort { dimension, comparator: self.only_region()? }, self.operands)
    }
}
