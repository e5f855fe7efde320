//! Building with [run-time sizes](crate::size).
//!
//! A table beside the computation has the sizes of each value that has any. The value's own dimensions are always the
//! capacities of those, so equal sizes mean equal shapes. Every method here also takes constants, and then builds just
//! what its static twin does.

mod contents;
mod indexing;
mod movement;
mod reshape;
mod rules;

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::size::{Assumptions, RegionSizes, Relation};
use crate::*;

pub(super) struct Table {
    assumptions: Assumptions,
    sizes: RefCell<FxHashMap<usize, Sizes>>,
}

/// The sizes as numbers, if none is a run-time one.
fn as_dims(sizes: &[Size]) -> Option<Dims> {
    sizes.iter().map(|size| usize::try_from(size.as_constant()?).ok()).collect()
}

fn capacities(sizes: &[Size]) -> Dims {
    sizes.iter().map(Size::capacity).collect()
}

/// What a caller may ask about sizes.
impl Builder {
    /// The sizes of a value of this builder, of which some may be known only at run time.
    pub fn sizes(&self, value: Value) -> Sizes {
        let own = || self.inspect(value, |shape| size::fixed(&shape.dims));
        self.run_time_sizes(value).unwrap_or_else(|| own().expect(super::OWN))
    }

    /// A size, as a scalar i64.
    pub fn size(&self, size: impl Into<Size>) -> Result<Value> {
        let size = size.into();
        self.apply(size.as_constant().map_or(Op::Size(size), |known| Op::Constant(Tensor::scalar(known))), &[])
    }

    #[doc(hidden)]
    pub fn run_time_sizes(&self, value: Value) -> Option<Sizes> {
        self.sized.as_ref()?.sizes.borrow().get(&value.index()).cloned()
    }

    #[doc(hidden)]
    pub fn has_run_time_size(&self, value: Value) -> bool {
        self.sized.as_ref().is_some_and(|table| table.sizes.borrow().contains_key(&value.index()))
    }

    /// Whether any size may be a run-time one.
    #[doc(hidden)]
    pub fn is_bounded(&self) -> bool {
        self.sized.is_some()
    }

    /// The shape in the computation, which is the capacity of any run-time sizes.
    #[doc(hidden)]
    pub fn capacity(&self, value: Value) -> Shape {
        self.inspect(value, Shape::clone).expect(super::OWN)
    }

    /// Whether `x >= y`. The program will admit only sizes that give the same answer.
    #[doc(hidden)]
    pub fn is_at_least(&self, x: impl Into<Size>, y: impl Into<Size>) -> bool {
        let difference = x.into() - y;
        let decide = || self.assumptions().is_not_negative(&difference, &self.source.borrow());
        difference.as_constant().map_or_else(decide, |known| known >= 0)
    }

    /// Whether `x == y`, likewise.
    #[doc(hidden)]
    pub fn are_equal(&self, x: impl Into<Size>, y: impl Into<Size>) -> bool {
        let difference = x.into() - y;
        let decide = || self.assumptions().is_zero(&difference, &self.source.borrow());
        difference.as_constant().map_or_else(decide, |known| known == 0)
    }

    /// Whether `x == y` can hold, where anything else is an error. The program will admit only sizes for which it does.
    #[doc(hidden)]
    pub fn require_equal(&self, x: impl Into<Size>, y: impl Into<Size>) -> bool {
        self.require(x.into() - y, Relation::Zero)
    }

    /// The same for `x >= y`.
    #[doc(hidden)]
    pub fn require_at_least(&self, x: impl Into<Size>, y: impl Into<Size>) -> bool {
        self.require(x.into() - y, Relation::NotNegative)
    }

    fn require(&self, size: Size, relation: Relation) -> bool {
        let assume = |table: &Table| table.assumptions.require(&size, relation, &self.source.borrow());
        size.proves(relation).unwrap_or_else(|| self.sized.as_ref().is_some_and(assume))
    }

    /// The size as a number. Its symbols cannot then be run-time sizes.
    #[doc(hidden)]
    pub fn pin(&self, size: &Size) -> i64 {
        size.as_constant().unwrap_or_else(|| {
            self.assumptions().pin(size.symbols(), &self.source.borrow());
            self.assumptions().example(size)
        })
    }

    /// A size that takes few values, such as a remainder, as a number. The program will admit only sizes that give it.
    #[doc(hidden)]
    pub fn settle(&self, size: &Size) -> i64 {
        let value = size.as_constant().unwrap_or_else(|| self.assumptions().example(size));
        self.require_equal(size, value);
        value
    }

    pub(super) fn pin_sizes_of(&self, value: Value) {
        self.run_time_sizes(value).iter().flatten().for_each(|size| _ = self.pin(size));
    }

    /// Pins every symbol that a value depends on, so that it can be computed while lowering.
    #[doc(hidden)]
    pub fn pin_sources_of(&self, value: Value) {
        let mut seen = FxHashSet::default();
        let mut pending = Vec::from_iter(self.own(value).ok().filter(|_| self.sized.is_some()));
        while let Some(value) = pending.pop() {
            self.pin_sizes_of(value);
            match self.so_far().definition(value) {
                Some(Instruction { op: Op::Size(size), .. }) => _ = self.pin(size),
                Some(Instruction { operands, .. }) => pending.extend(operands.iter().filter(|&&x| seen.insert(x))),
                None => {}
            }
        }
    }

    fn assumptions(&self) -> &Assumptions {
        &self.sized.as_ref().expect("a run-time size comes from a bounded program's own builder").assumptions
    }
}

/// Starting and ending.
impl Builder {
    pub(crate) fn with_assumptions(
        assumptions: Option<Assumptions>,
        parameters: &[(ElementType, Sizes)],
    ) -> Result<(Self, Vec<Value>)> {
        let shapes = parameters.iter().map(|(element, sizes)| Shape { element: *element, dims: capacities(sizes) });
        let (b, values) = Self::new(shapes)?;
        let b = Self { sized: assumptions.map(|assumptions| Table { assumptions, sizes: RefCell::default() }), ..b };
        values.iter().zip(parameters).for_each(|(&value, (_, sizes))| b.label(value, sizes));
        Ok((b, values))
    }

    pub(crate) fn finish_sized(self, results: Vec<Value>) -> Result<(Computation, Vec<Sizes>)> {
        let sizes = results.iter().map(|&value| Ok(self.sizes(self.own(value)?))).collect::<Result<_>>()?;
        Ok((self.finish(results)?, sizes))
    }

    /// As [`region`](Self::region), with a parameter like each of some values. Those may have run-time sizes.
    pub fn region_like<R: IntoIterator<Item = Value>>(
        &self,
        values: &[Value],
        body: impl FnOnce(&Builder, &[Value]) -> Result<R>,
    ) -> Result<Region> {
        values.iter().try_for_each(|&value| self.own(value).map(drop))?;
        self.sized_region(&values.iter().map(|&x| (self.element(x), self.sizes(x))).collect::<Vec<_>>(), body)
    }

    #[doc(hidden)]
    pub fn sized_region<R: IntoIterator<Item = Value>>(
        &self,
        parameters: &[(ElementType, Sizes)],
        body: impl FnOnce(&Builder, &[Value]) -> Result<R>,
    ) -> Result<Region> {
        let assumptions = self.sized.as_ref().map(|table| table.assumptions.clone());
        let (b, values) = Self::with_assumptions(assumptions.clone(), parameters)?;
        if assumptions.is_some() {
            b.set_source(self.source.borrow().clone());
        }
        self.share_recorder(&b);
        // A mask tells the compiler how much of a result to compute, but would keep an update from being in place.
        let is_update = |x: Value| {
            b.so_far().definition(x).is_none_or(|it| matches!(it.op, Op::DynamicUpdateSlice | Op::Scatter { .. }))
        };
        let cap = |x: Value| if b.has_run_time_size(x) && !is_update(x) { b.masked_with_zeros(x) } else { Ok(x) };
        let results: Vec<Value> = body(&b, &values)?.into_iter().collect();
        let tape = b.take_tape(&values, &results);
        let results = results.into_iter().map(cap).collect::<Result<_>>()?;
        let (computation, results) = b.finish_sized(results)?;
        let region = Region::new(computation);
        if let Some(tape) = tape {
            self.keep_tape(&region, tape);
        }
        if let Some(assumptions) = assumptions {
            let parameters = parameters.iter().map(|(_, sizes)| sizes.clone()).collect();
            assumptions.add_region(&region, RegionSizes { parameters, results });
        }
        Ok(region)
    }

    /// The sizes of a region's results.
    #[doc(hidden)]
    pub fn result_sizes(&self, region: &Region) -> Vec<Sizes> {
        self.region_sizes(region).results
    }

    pub(super) fn is_sized_region(&self, region: &Region) -> bool {
        self.sized.as_ref().is_some_and(|table| table.assumptions.region(region).is_some())
    }

    fn region_sizes(&self, region: &Region) -> RegionSizes {
        let fixed = |shape: &Shape| size::fixed(&shape.dims);
        self.sized.as_ref().and_then(|table| table.assumptions.region(region)).unwrap_or_else(|| RegionSizes {
            parameters: region.parameter_shapes().iter().map(fixed).collect(),
            results: region.result_shapes().map(fixed).collect(),
        })
    }
}

/// The steps that rules are made of.
impl Builder {
    /// Whether an instruction needs more than to be appended. It fails once lowering has to start again.
    pub(super) fn involves_sizes(&self, op: &Op, operands: &[Value]) -> Result<bool> {
        let Some(table) = &self.sized else { return Ok(false) };
        table.assumptions.check()?;
        operands.iter().try_for_each(|&operand| self.own(operand).map(drop))?;
        let is_control = matches!(op, Op::While { .. } | Op::Case(_) | Op::Call(_));
        Ok(is_control || operands.iter().any(|&operand| self.has_run_time_size(operand)))
    }

    fn label(&self, value: Value, sizes: &[Size]) {
        if let Some(table) = self.sized.as_ref().filter(|_| as_dims(sizes).is_none()) {
            table.sizes.borrow_mut().insert(value.index(), sizes.into());
        }
    }

    /// The one result of an instruction as it is.
    fn raw(&self, op: Op, operands: &[Value]) -> Result<Value> {
        self.sized.as_ref().map_or(Ok(()), |table| table.assumptions.check())?;
        Ok(self.append(op, operands)?[0])
    }

    /// Crops or pads the far ends of `x`, whatever its sizes are, into a new value without any.
    fn resized(&self, x: Value, dims: &[usize]) -> Result<Value> {
        let from = self.capacity(x);
        if from.dims.iter().zip(dims).all(|(from, to)| from >= to) {
            let ranges = dims.iter().map(|&limit| SliceDimension { start: 0, limit, stride: 1 });
            return self.raw(Op::Slice(ranges.collect()), &[x]);
        }
        self.raw(Op::Pad(size::padding(&from.dims, dims).into()), &[x, self.scalar(from.element, 0)?])
    }

    /// Gives a value that has just been made its sizes.
    fn with_sizes(&self, fresh: Value, sizes: &[Size]) -> Result<Value> {
        ensure!(
            self.is_bounded() || as_dims(sizes).is_some(),
            "a region with run-time sizes must come from `region_like`"
        );
        let dims = capacities(sizes);
        let value = if self.capacity(fresh).dims == dims { fresh } else { self.resized(fresh, &dims)? };
        self.label(value, sizes);
        Ok(value)
    }

    fn size_of(&self, x: Value, dimension: usize) -> Result<Size> {
        let found = self.sizes(self.own(x)?).get(dimension).cloned();
        found.ok_or_else(|| invalid!("there is no dimension {dimension} in rank {}", self.rank(x)))
    }

    /// `x` with one of its sizes spelled as another, which it must equal.
    fn conform(&self, x: Value, dimension: usize, size: &Size) -> Result<Value> {
        let found = self.size_of(x, dimension)?;
        if found == *size {
            return Ok(x);
        }
        ensure!(self.require_equal(&found, size), "expected size {size} in dimension {dimension}, found {found}");
        let mut sizes = self.sizes(x);
        sizes[dimension] = size.clone();
        self.with_sizes(self.resized(x, &capacities(&sizes))?, &sizes)
    }

    fn conform_all(&self, x: Value, sizes: &[Size]) -> Result<Value> {
        ensure!(self.rank(x) == sizes.len(), "expected sizes {sizes:?}, found {:?}", self.sizes(x));
        sizes.iter().enumerate().try_fold(x, |x, (dimension, size)| self.conform(x, dimension, size))
    }

    /// `x` with `filler` beyond its run-time sizes along some dimensions.
    fn masked(&self, x: Value, dimensions: impl IntoIterator<Item = usize>, filler: Value) -> Result<Value> {
        let sizes = self.sizes(x);
        dimensions.into_iter().try_fold(x, |x, dimension| match self.size_of(x, dimension)? {
            length if length.is_constant() => Ok(x),
            length => self.with_sizes(self.raw(Op::Mask { dimension, length }, &[x, filler])?, &sizes),
        })
    }

    /// Whatever reads this needs no more of `x` than its sizes, so the compiler does not compute more.
    fn masked_with_zeros(&self, x: Value) -> Result<Value> {
        if !self.has_run_time_size(x) {
            return Ok(x);
        }
        self.masked(x, 0..self.rank(x), self.scalar(self.element(x), 0)?)
    }

    /// `x` without run-time sizes along these dimensions, and with zeros beyond them.
    pub(crate) fn padded_to_capacity(&self, x: Value, dimensions: impl IntoIterator<Item = usize>) -> Result<Value> {
        dimensions.into_iter().try_fold(x, |x, dimension| match self.size_of(x, dimension)? {
            size if size.is_constant() => Ok(x),
            size => {
                let zero = self.scalar(self.element(x), 0)?;
                self.pad_sized(x, zero, dimension, Size::ZERO, Size::from(size.capacity()) - size)
            }
        })
    }

    /// For an op that cannot take run-time sizes along these dimensions.
    fn pin_dimensions(&self, x: Value, dimensions: impl IntoIterator<Item = usize>) -> Result<()> {
        dimensions.into_iter().try_for_each(|dimension| self.size_of(x, dimension).map(|size| _ = self.pin(&size)))?;
        self.assumptions().check()
    }
}
