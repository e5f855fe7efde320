//! Ops whose positions are data. They clamp or skip by the capacity, so the true sizes are applied to the indices
//! first.

use super::{as_dims, capacities};
use crate::builder::Action;
use crate::*;

impl Builder {
    /// As [`dynamic_slice`](Self::dynamic_slice), with run-time sizes.
    pub fn dynamic_slice_sized(&self, x: Value, starts: &[Value], sizes: &[Size]) -> Result<Value> {
        if let Some(dims) = as_dims(sizes).filter(|_| !self.has_run_time_size(x)) {
            return self.dynamic_slice(x, starts, &dims);
        }
        let slice = || {
            let (x, room) = self.with_room_for(x, sizes)?;
            let operands = [&[x], &self.clamped_starts(starts, &room)?[..]].concat();
            self.with_sizes(self.raw(Op::DynamicSlice(capacities(sizes)), &operands)?, sizes)
        };
        self.single_step(|| Action::DynamicSlice(sizes.into()), &[&[x], starts].concat(), slice)
    }

    /// `x` with the capacity for a slice of `sizes` at any valid start, and the greatest of those in each dimension.
    fn with_room_for(&self, x: Value, sizes: &[Size]) -> Result<(Value, Sizes)> {
        let own = self.sizes(self.own(x)?);
        self.check_sizes(sizes)?;
        let fits =
            own.len() == sizes.len() && own.iter().zip(sizes).all(|(own, size)| self.require_at_least(own, size));
        ensure!(fits, "a slice of {sizes:?} does not fit {own:?}");
        let room: Sizes = own.iter().zip(sizes).map(|(own, size)| own - size).collect();
        let dims: Dims = room.iter().zip(sizes).map(|(room, size)| room.capacity() + size.capacity()).collect();
        let is_given = self.so_far().definition(x).is_none();
        let x = if is_given { x } else { self.masked_with_zeros(x)? };
        Ok((if self.capacity(x).dims == dims { x } else { self.resized(x, &dims)? }, room))
    }

    fn clamped_starts(&self, starts: &[Value], room: &[Size]) -> Result<Vec<Value>> {
        ensure!(starts.len() == room.len(), "expected {} starts, found {}", room.len(), starts.len());
        let clamp = |(&start, room): (&Value, &Size)| match room.as_constant() {
            Some(0) => self.size(0),
            Some(_) => Ok(start),
            None => self.min(self.as_position(start)?, self.size(room)?),
        };
        starts.iter().zip(room).map(clamp).collect()
    }

    /// Indices as i64. One too large for that stays beyond any size.
    fn as_position(&self, indices: Value) -> Result<Value> {
        ensure!(self.element(indices).is_integer(), "expected integer indices, found {}", self.element(indices));
        let is_wide = self.element(indices) == ElementType::U64;
        let indices = if is_wide { self.min(indices, self.scalar(ElementType::U64, i64::MAX)?)? } else { indices };
        self.convert(indices, ElementType::I64)
    }

    pub(super) fn update_slice_sized(&self, x: Value, update: Value, starts: &[Value]) -> Result<Value> {
        let sizes = self.sizes(x);
        let added = self.sizes(update);
        let fits = sizes.len() == added.len() && sizes.iter().zip(&added).all(|(x, y)| self.require_at_least(x, y));
        ensure!(fits, "a slice of {added:?} does not fit {sizes:?}");
        let room: Sizes = sizes.iter().zip(&added).map(|(own, size)| own - size).collect();
        let starts = self.clamped_starts(starts, &room)?;
        // What lies beyond a shorter update must not replace anything.
        let partial: Dims = (0..room.len()).filter(|&d| !added[d].is_constant() && room[d] != Size::ZERO).collect();
        let (x, update) = if partial.is_empty() {
            (x, self.masked_with_zeros(update)?)
        } else {
            let (x, _) = self.with_room_for(x, &added)?;
            let old = self.raw(Op::DynamicSlice(capacities(&added)), &[&[x], &starts[..]].concat())?;
            let [yes, no] = [1, 0].map(|flag| self.scalar(ElementType::Bool, flag));
            let is_within = self.masked(self.broadcast_sized(yes?, &added, &[])?, partial, no?)?;
            (x, self.raw(Op::Select, &[is_within, self.masked_with_zeros(update)?, old])?)
        };
        self.with_sizes(self.raw(Op::DynamicUpdateSlice, &[&[x, update], &starts[..]].concat())?, &sizes)
    }

    /// As [`gather`](Self::gather), with run-time sizes.
    pub fn gather_sized(
        &self,
        x: Value,
        indices: Value,
        dimensions: IndexDimensions,
        slice_sizes: &[Size],
    ) -> Result<Value> {
        let is_static = !self.has_run_time_size(x) && !self.has_run_time_size(indices);
        if let Some(dims) = as_dims(slice_sizes).filter(|_| is_static) {
            return self.gather(x, indices, dimensions, &dims);
        }
        let action = || Action::Gather(Box::new(dimensions.clone()), slice_sizes.into());
        self.single_step(action, &[x, indices], || self.gather_bounded(x, indices, dimensions.clone(), slice_sizes))
    }

    fn gather_bounded(
        &self,
        mut x: Value,
        mut indices: Value,
        dimensions: IndexDimensions,
        slice_sizes: &[Size],
    ) -> Result<Value> {
        let IndexDimensions { window, collapsed, operand_batch, indices_batch, index_map, index_vector } = &dimensions;
        let mut batch = self.index_batch(indices, *index_vector)?;
        for (&own, &other) in operand_batch.iter().zip(indices_batch) {
            x = self.conform(x, own, &self.size_of(indices, other)?)?;
        }
        let (x, room) = self.with_room_for(x, slice_sizes)?;
        let limit =
            |&dimension: &usize| room.get(dimension).cloned().ok_or_else(|| invalid!("no dimension {dimension}"));
        let limits = index_map.iter().map(limit).collect::<Result<Sizes>>()?;
        if !limits.iter().all(Size::is_constant) {
            let has_components = *index_vector < self.rank(indices);
            let limits = self.tensor_of_sizes(ElementType::I64, &[limits.len()][..has_components.into()], &limits)?;
            let limits = self.broadcast_like(limits, indices, &[*index_vector][..has_components.into()])?;
            indices = self.min(self.as_position(indices)?, limits)?;
        }
        let spanned = (0..room.len()).filter(|d| !collapsed.contains(d) && !operand_batch.contains(d));
        let spans: Vec<(usize, usize)> = window.iter().copied().zip(spanned).collect();
        let op = Op::Gather { dimensions: Box::new(dimensions), slice_sizes: capacities(slice_sizes) };
        let gathered = self.raw(op, &[x, indices])?;
        spans.into_iter().for_each(|(position, dimension)| batch.insert(position, slice_sizes[dimension].clone()));
        self.with_sizes(gathered, &batch)
    }

    /// The sizes of the indices, less their vector.
    fn index_batch(&self, indices: Value, index_vector: usize) -> Result<Sizes> {
        let mut sizes = self.sizes(self.own(indices)?);
        if index_vector < sizes.len() {
            self.pin(&sizes.remove(index_vector));
        }
        Ok(sizes)
    }

    /// Indices beyond their sizes point nowhere. An update beyond the operand's sizes lands where nothing reads it.
    pub(super) fn scatter_operands(&self, operands: &[Value], dimensions: &IndexDimensions) -> Result<(Values, Sizes)> {
        let IndexDimensions { window, collapsed, operand_batch, indices_batch, index_map, index_vector } = dimensions;
        let count = operands.len() / 2;
        let (targets, sizes) = self.conformed(&operands[..count])?;
        let mut indices = operands[count];
        for (&own, &other) in operand_batch.iter().zip(indices_batch) {
            indices = self.conform(indices, other, &self.size_of(targets[0], own)?)?;
        }
        let (mut updates, given) = self.conformed(&operands[count + 1..])?;
        let outside = (0..given.len()).filter(|dimension| !window.contains(dimension));
        for (dimension, size) in outside.zip(self.index_batch(indices, *index_vector)?) {
            updates = updates.iter().map(|&update| self.conform(update, dimension, &size)).collect::<Result<_>>()?;
        }
        let spanned = (0..sizes.len()).filter(|d| !collapsed.contains(d) && !operand_batch.contains(d));
        for (&within, dimension) in window.iter().zip(spanned) {
            let size = self.size_of(updates[0], within)?;
            ensure!(self.require_at_least(&sizes[dimension], &size), "an update of {size} does not fit {sizes:?}");
            if size != sizes[dimension] || index_map.contains(&dimension) {
                self.pin(&size);
            }
        }
        if index_map.is_empty() {
            self.pin_dimensions(indices, 0..self.rank(indices))?;
        }
        if self.has_run_time_size(indices) {
            let nowhere = self.size(-(Shape::MAX_ELEMENTS as i64))?;
            indices = self.masked(self.as_position(indices)?, 0..self.rank(indices), nowhere)?;
        }
        let updates = updates.iter().map(|&update| self.masked_with_zeros(update));
        Ok((targets.into_iter().map(Ok).chain([Ok(indices)]).chain(updates).collect::<Result<_>>()?, sizes))
    }
}
