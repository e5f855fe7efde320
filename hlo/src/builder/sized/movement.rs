//! Ops that move elements by a pattern that depends on run-time sizes.

use super::{as_dims, capacities};
use crate::builder::Action;
use crate::*;

impl Builder {
    /// As [`iota`](Self::iota), with run-time sizes.
    pub fn iota_sized(&self, element: ElementType, sizes: &[Size], dimension: usize) -> Result<Value> {
        self.check_sizes(sizes)?;
        let iota = || self.with_sizes(self.iota(Shape { element, dims: capacities(sizes) }, dimension)?, sizes);
        self.single_step(|| Action::Iota(element, sizes.into(), dimension), &[], iota)
    }

    /// As [`broadcast`](Self::broadcast), with run-time sizes.
    pub fn broadcast_sized(&self, x: Value, sizes: &[Size], mapping: &[usize]) -> Result<Value> {
        if let Some(dims) = as_dims(sizes).filter(|_| !self.has_run_time_size(x)) {
            return self.broadcast(x, &dims, mapping);
        }
        let action = || Action::Broadcast(sizes.into(), mapping.into());
        self.single_step(action, &[x], || self.broadcast_bounded(x, sizes, mapping))
    }

    fn broadcast_bounded(&self, mut x: Value, sizes: &[Size], mapping: &[usize]) -> Result<Value> {
        self.check_sizes(sizes)?;
        let own = self.sizes(self.own(x)?);
        if own[..] == *sizes && mapping.iter().copied().eq(0..sizes.len()) {
            return Ok(x);
        }
        for (dimension, (size, target)) in own.iter().zip(mapping.iter().map(|&target| sizes.get(target))).enumerate() {
            if let Some(target) = target.filter(|&target| target != size) {
                x = self.conform(x, dimension, &if self.are_equal(size, 1) { Size::ONE } else { target.clone() })?;
            }
        }
        self.with_sizes(self.raw(Op::Broadcast { dims: capacities(sizes), mapping: mapping.into() }, &[x])?, sizes)
    }

    pub(super) fn check_sizes(&self, sizes: &[Size]) -> Result<()> {
        ensure!(sizes.iter().all(|size| self.require_at_least(size, 0)), "expected sizes, found {sizes:?}");
        Ok(())
    }

    /// `count` elements along one dimension: every `stride`th from `start`.
    pub fn slice_sized(&self, x: Value, dimension: usize, start: Size, count: Size, stride: usize) -> Result<Value> {
        let size = self.size_of(x, dimension)?;
        let span = ((&count - 1) * stride + 1).max(0);
        let fits = stride > 0
            && self.require_at_least(&start, 0)
            && self.require_at_least(&count, 0)
            && self.require_at_least(&size, &start + &span);
        ensure!(fits, "{count} elements from {start}, {stride} apart, do not fit size {size}");
        if start == Size::ZERO && count == size {
            return Ok(x);
        }
        let mut sizes = self.sizes(x);
        sizes[dimension] = count.clone();
        let slice = || self.with_sizes(self.window_at(x, dimension, &start, span.capacity(), stride)?, &sizes);
        self.single_step(|| Action::Slice { dimension, start: start.clone(), count, stride }, &[x], slice)
    }

    /// Every `stride`th of `span` elements from `start`, in a new value without sizes. They may reach beyond `x`.
    fn window_at(&self, mut x: Value, dimension: usize, start: &Size, span: usize, stride: usize) -> Result<Value> {
        let mut dims = self.capacity(x).dims;
        if start.capacity() + span > dims[dimension] {
            dims[dimension] = start.capacity() + span;
            x = self.resized(x, &dims)?;
        }
        let first = match start.as_constant() {
            Some(first) => first as usize,
            None => {
                dims[dimension] = span;
                let operands = [&[x], &self.starts_along(dims.len(), dimension, start)?[..]].concat();
                x = self.raw(Op::DynamicSlice(dims.clone()), &operands)?;
                0
            }
        };
        let mut ranges: Vec<_> = dims.iter().map(|&limit| SliceDimension { start: 0, limit, stride: 1 }).collect();
        ranges[dimension] = SliceDimension { start: first, limit: first + span, stride };
        self.raw(Op::Slice(ranges.into()), &[x])
    }

    fn starts_along(&self, rank: usize, dimension: usize, start: &Size) -> Result<Vec<Value>> {
        let mut starts = vec![self.size(0)?; rank];
        starts[dimension] = self.size(start)?;
        Ok(starts)
    }

    pub(super) fn slice_ranges(&self, x: Value, ranges: &[SliceDimension]) -> Result<Value> {
        ensure!(ranges.len() == self.rank(x), "expected {} ranges, found {}", self.rank(x), ranges.len());
        ranges.iter().enumerate().try_fold(x, |x, (dimension, &SliceDimension { start, limit, stride })| {
            let size = self.size_of(x, dimension)?;
            let fits = start <= limit && stride > 0 && self.require_at_least(&size, limit);
            ensure!(fits, "range {start}:{limit}:{stride} does not fit size {size}");
            self.slice_sized(x, dimension, start.into(), (limit - start).div_ceil(stride).into(), stride)
        })
    }

    pub(super) fn reverse_sized(&self, x: Value, dimensions: &[usize]) -> Result<Value> {
        let sizes = self.sizes(x);
        let mut reversed = self.raw(Op::Reverse(dimensions.into()), &[self.masked_with_zeros(x)?])?;
        for &dimension in dimensions.iter().filter(|&&dimension| !sizes[dimension].is_constant()) {
            let capacity = sizes[dimension].capacity();
            reversed = self.window_at(reversed, dimension, &(Size::from(capacity) - &sizes[dimension]), capacity, 1)?;
        }
        self.with_sizes(reversed, &sizes)
    }

    pub(super) fn pad_fixed(&self, x: Value, filler: Value, padding: &[PadDimension]) -> Result<Value> {
        let grown = (0..self.rank(x)).filter(|&d| padding.get(d).is_some_and(|amounts| amounts.high > 0));
        let padded = self.raw(Op::Pad(padding.into()), &[self.masked(x, grown, filler)?, filler])?;
        let padded_size = |(size, &PadDimension { low, high, interior }): (Size, &PadDimension)| {
            (&size - 1).max(0) * interior + size + low + high
        };
        let sizes: Sizes = self.sizes(x).into_iter().zip(padding).map(padded_size).collect();
        self.check_sizes(&sizes)?;
        self.with_sizes(padded, &sizes)
    }

    /// Puts the scalar `filler` before and after the elements along one dimension. Negative amounts crop.
    pub fn pad_sized(&self, x: Value, filler: Value, dimension: usize, low: Size, high: Size) -> Result<Value> {
        let size = self.size_of(x, dimension)? + &low + &high;
        if let (Some(low), Some(high)) = (low.as_constant(), high.as_constant()) {
            let mut padding = vec![PadDimension::default(); self.rank(x)];
            padding[dimension] = PadDimension { low, high, interior: 0 };
            return self.pad(x, filler, &padding);
        }
        let action = || Action::Pad { dimension, low: low.clone(), high };
        self.single_step(action, &[x, filler], || self.pad_bounded(x, filler, dimension, &low, size))
    }

    fn pad_bounded(&self, x: Value, filler: Value, dimension: usize, low: &Size, size: Size) -> Result<Value> {
        let mut padding = vec![PadDimension::default(); self.rank(x)];
        let mut sizes = self.sizes(x);
        sizes[dimension] = size;
        self.check_sizes(&sizes)?;
        // The most padding that there can be, of which a window is taken.
        let most = low.bounds().1.max(0);
        let start = Size::from(most) - low;
        let span = sizes[dimension].capacity();
        let high = (start.capacity() + span) as i64 - most - self.capacity(x).dims[dimension] as i64;
        padding[dimension] = PadDimension { low: most, high: high.max(0), interior: 0 };
        let padded = self.raw(Op::Pad(padding.into()), &[self.masked(x, [dimension], filler)?, filler])?;
        self.with_sizes(self.window_at(padded, dimension, &start, span, 1)?, &sizes)
    }

    /// Parts that start at a run-time position are written over the end of those before them.
    pub(super) fn concatenate_sized(&self, parts: &[Value], dimension: usize) -> Result<Value> {
        let mut sizes = self.sizes(parts[0]);
        let mut filled = Vec::new();
        for &part in parts {
            let size = self.size_of(part, dimension)?;
            ensure!(self.element(part) == self.element(parts[0]), "expected parts of {}", self.element(parts[0]));
            *sizes.get_mut(dimension).expect("the first part has this dimension") = size.clone();
            let part = self.conform_all(part, &sizes)?;
            filled.extend((size != Size::ZERO).then_some((part, size)));
        }
        sizes[dimension] = filled.iter().map(|(_, size)| size).sum();
        let fixed = filled.iter().take_while(|(_, size)| size.is_constant()).count();
        let (first, rest) = filled.split_at(filled.len().min(fixed + 1));
        let mut joined = match first {
            [] => return Ok(parts[0]),
            [(only, _)] if rest.is_empty() => return Ok(*only),
            [(only, _)] => *only,
            _ => self.raw(Op::Concatenate(dimension), &first.iter().map(|&(part, _)| part).collect::<Values>())?,
        };
        if !rest.is_empty() {
            let mut dims = capacities(&sizes);
            dims[dimension] = filled.iter().map(|(_, size)| size.capacity()).sum();
            joined = self.resized(joined, &dims)?;
        }
        let mut start: Size = first.iter().map(|(_, size)| size).sum();
        for (part, size) in rest {
            let starts = self.starts_along(sizes.len(), dimension, &start)?;
            joined = self.raw(Op::DynamicUpdateSlice, &[&[joined, *part], &starts[..]].concat())?;
            start = start + size;
        }
        self.with_sizes(joined, &sizes)
    }
}
