//! Steps whose positions are data.

use luffer_hlo::ElementType::*;
use luffer_hlo::{BinaryOp, Builder, Dims, IndexDimensions, Op, PadDimension, Result, Shape, Tensor, Value, Values};

use super::{Scope, one};

impl Scope<'_> {
    /// Integers that are mostly from 0 to `most`.
    pub(super) fn indices(&self, dims: &[usize], most: usize) -> Result<Value> {
        let old = self.find(|shape| shape.dims[..] == *dims && shape.element.is_integer());
        if let Some(old) = old.filter(|_| self.dice.percent(50)) {
            return Ok(old);
        }
        let shape = Shape::new(self.dice.pick(&[I32, I32, I32, I32, I64, I64, U32, U64, I8, U8, I16]), dims);
        let index = |_| match self.dice.count(0..=29) {
            0 => self.dice.pick(&[i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into(), 1 << 32]),
            1..4 => self.dice.signed(-3..=most as i64 + 3),
            _ => self.dice.signed(0..=most as i64),
        };
        self.given(Tensor::from_vec(dims, (0..shape.count()).map(index).collect())?.convert(shape.element)?)
    }

    fn block_sizes(&self, x: Value) -> Dims {
        let part = |size: usize| self.dice.pick(&[size, size, size.min(1), self.dice.count(size.min(1)..=size)]);
        self.b.dims(x).into_iter().map(part).collect()
    }

    fn starts(&self, x: Value, sizes: &[usize]) -> Result<Vec<Value>> {
        let start = |(whole, &size): (usize, &usize)| match whole == size && self.dice.percent(80) {
            true => self.b.scalar(I32, 0),
            false => self.indices(&[], whole - size),
        };
        self.b.dims(x).into_iter().zip(sizes).map(start).collect()
    }

    /// The indices, dimension numbers and slice sizes of a gather from `x`.
    fn addressing(&self, x: Value) -> Result<(Value, IndexDimensions, Dims)> {
        let dice = self.dice;
        let shape = self.b.shape(x);
        let mut sizes = self.block_sizes(x);
        let mut dimensions = IndexDimensions::default();
        for dimension in (0..shape.rank()).filter(|&dimension| shape.dims[dimension] > 0) {
            match dice.count(0..=9) {
                0 => dimensions.operand_batch.push(dimension),
                1..5 => dimensions.collapsed.push(dimension),
                _ => continue,
            }
            sizes[dimension] = 1;
        }
        let mapped = |&d: &usize| dice.percent(if sizes[d] < shape.dims[d] { 85 } else { 15 });
        let unbatched = shape.dimensions_except(&[&dimensions.operand_batch]);
        dimensions.index_map = dice.often_shuffled(unbatched.into_iter().filter(mapped));

        // Each dimension of the indices, with the operand's dimension that it is paired with.
        let mut axes: Vec<_> = dimensions.operand_batch.iter().map(|&d| (shape.dims[d], Some(d))).collect();
        for _ in 0..dice.pick(&[0, 1, 1, 1, 2]) {
            let count = sizes.iter().chain(axes.iter().map(|(size, _)| size)).product();
            axes.insert(dice.count(0..=axes.len()), (self.size_beside(count), None));
        }
        let rank = axes.len() + shape.rank() - dimensions.collapsed.len() - dimensions.operand_batch.len();
        let window = rank - axes.len();
        dimensions.window = if dice.percent(50) { (axes.len()..rank).collect() } else { dice.places(window, rank) };
        dimensions.index_vector = if dice.percent(60) { axes.len() } else { dice.count(0..=axes.len()) };
        if dimensions.index_vector < axes.len() || dimensions.index_map.len() != 1 || dice.percent(60) {
            axes.insert(dimensions.index_vector, (dimensions.index_map.len(), None));
        }
        let paired = |&d: &usize| axes.iter().position(|axis| axis.1 == Some(d));
        dimensions.indices_batch = dimensions.operand_batch.iter().filter_map(paired).collect();
        let most = dimensions.index_map.iter().map(|&d| shape.dims[d] - sizes[d]).max().unwrap_or(0);
        Ok((self.indices(&axes.iter().map(|axis| axis.0).collect::<Dims>(), most)?, dimensions, sizes))
    }
}

pub(super) fn dynamic_slice(s: &Scope, x: Value) -> Result<Values> {
    let sizes = s.block_sizes(x);
    one(s.b.dynamic_slice(x, &s.starts(x, &sizes)?, &sizes))
}

/// The update often comes from `x` itself, where working in place can go wrong.
pub(super) fn dynamic_update_slice(s: &Scope, x: Value) -> Result<Values> {
    let block = s.b.shape(x).with_dims(&s.block_sizes(x));
    let mut starts = s.starts(x, &block.dims)?;
    if let Some(start) = starts.first_mut().filter(|_| s.dice.percent(10)) {
        *start = s.derived(x, &Shape::scalar(I32))?;
    }
    let changed = |starts: &[Value]| s.b.add(s.b.dynamic_slice(x, starts, &block.dims)?, s.like(&block)?);
    let update = match s.dice.count(0..=7) {
        0 => changed(&starts)?,
        1 => changed(&s.starts(x, &block.dims)?)?,
        2 => s.fit(x, &block)?,
        3 | 4 => s.derived(x, &block)?,
        _ => s.like(&block)?,
    };
    one(s.b.dynamic_update_slice(x, update, &starts))
}

pub(super) fn gather(s: &Scope, x: Value) -> Result<Values> {
    let (indices, dimensions, sizes) = s.addressing(x)?;
    one(s.b.gather(x, indices, dimensions, &sizes))
}

pub(super) fn scatter(s: &Scope, x: Value) -> Result<Values> {
    let (mut indices, dimensions, sizes) = s.addressing(x)?;
    if s.dice.percent(15) {
        indices = s.derived(x, &s.b.shape(indices))?;
    }
    if dimensions.index_map.len() > 1 && s.dice.percent(30) {
        // The last component is zero, as in a batch of slices.
        let along = dimensions.index_vector;
        let last = dimensions.index_map.len() - 1;
        let zeros = s.b.full_like(s.b.slice_along(indices, along, 0..1)?, 0)?;
        indices = s.b.concatenate(&[s.b.slice_along(indices, along, 0..last)?, zeros], along)?;
        indices = if s.dice.percent(50) { s.b.max(indices, s.b.full_like(indices, 0)?)? } else { indices };
    }
    let gathered = s.b.gather(x, indices, dimensions.clone(), &sizes)?;
    let shape = s.b.shape(gathered);
    let updates = match s.dice.count(0..=4) {
        0 => gathered,
        1 => s.derived(x, &shape)?,
        _ => s.like(&shape)?,
    };
    let mut operands = vec![x, indices, updates];
    let scalar = Shape::scalar(shape.element);
    let combiner = match s.dice.count(0..=9) {
        0..3 => Builder::region([scalar.clone(), scalar], |_, x| Ok([x[1]]))?,
        3 if shape.element.is_integer() => Builder::reducer(BinaryOp::Sub, shape.element)?,
        4 => {
            operands.insert(1, s.like(&s.b.shape(x).with_element(I32))?);
            operands.push(s.like(&shape.with_element(I32))?);
            let pair = [scalar, Shape::scalar(I32)];
            Builder::region([pair.clone(), pair].concat(), |b, x| Ok([x[2], b.sub(x[3], x[1])?]))?
        }
        _ => Builder::reducer(s.reducing_op(shape.element), shape.element)?,
    };
    s.b.push(Op::Scatter { dimensions: Box::new(dimensions), combiner }, &operands)
}

/// One to three updates of `x` in a row.
pub(super) fn updated(s: &Scope, x: Value) -> Result<Value> {
    let steps = [dynamic_update_slice, scatter];
    let update = |x, _| {
        let view = if s.dice.percent(15) { s.b.reshape(x, &[s.b.shape(x).count()])? } else { x };
        let changed = s.dice.pick(&steps)(s, view)?[0];
        if view == x { Ok(changed) } else { s.b.reshape(changed, &s.b.dims(x)) }
    };
    (0..s.dice.pick(&[1, 1, 2, 3])).try_fold(x, update)
}

/// A choice between a tensor and its update, as a whole or along some dimensions. Its old elements may be read after.
pub(super) fn guarded_update(s: &Scope, x: Value) -> Result<Values> {
    let shape = s.b.shape(x);
    let new = updated(s, x)?;
    let kept = if s.dice.percent(50) { Dims::new() } else { s.dice.subset(0..shape.rank()) };
    let predicate = s.b.broadcast(s.like(&Shape::new(Bool, &shape.sizes(&kept)))?, &shape.dims, &kept)?;
    let other = if s.dice.percent(25) { updated(s, x)? } else { x };
    let [on_true, on_false] = s.dice.pick(&[[new, other], [other, new]]);
    let chosen = s.b.select(predicate, on_true, on_false)?;
    let old = if s.dice.percent(40) { dynamic_slice(s, x)? } else { Values::new() };
    Ok(old.into_iter().chain([chosen]).collect())
}

/// `x` plus the gradients of some lookups.
pub(super) fn sparse_sum(s: &Scope, x: Value) -> Result<Values> {
    let b = s.b;
    let shape = s.b.shape(x);
    let zeros = b.full(&shape, 0)?;
    let term = || match s.dice.count(0..=2) {
        0 => Ok(dynamic_update_slice(s, zeros)?[0]),
        1 => {
            let (indices, dimensions, sizes) = s.addressing(x)?;
            let updates = s.like(&b.shape(b.gather(x, indices, dimensions.clone(), &sizes)?))?;
            let combiner = Builder::reducer(BinaryOp::Add, shape.element)?;
            b.apply(Op::Scatter { dimensions: Box::new(dimensions), combiner }, &[zeros, indices, updates])
        }
        _ => {
            let sizes = s.block_sizes(x);
            let around = |(&whole, &size): (&usize, &usize)| {
                let low = s.dice.count(0..=whole - size);
                PadDimension { low: low as i64, high: (whole - size - low) as i64, interior: 0 }
            };
            let padding: Vec<_> = shape.dims.iter().zip(&sizes).map(around).collect();
            b.pad(s.like(&shape.with_dims(&sizes))?, b.scalar(shape.element, 0)?, &padding)
        }
    };
    let terms = if s.dice.percent(30) { b.add(term()?, term()?)? } else { term()? };
    one(if s.dice.percent(50) { b.add(x, terms) } else { b.add(terms, x) })
}
