//! Builds one nest: the element of a value at a position, through everything that is fused into it.

use std::rc::Rc;

use luffer_hlo::{
    BinaryOp, Computation, ElementType, IndexDimensions, Instruction, Op, Result, Value, row_major_strides, unsupported,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Action, Origin, Place, Work};
use crate::flow::BufferId;
use crate::loops::{Access, Expr, Id, Index, NestBuilder, Role};
use crate::scalar::{self, ScalarOp, Scalars};

/// A position in a tensor. Where `guard` fails it may lie outside, and the element found there is not used.
#[derive(Clone)]
pub(super) struct Point {
    pub at: Rc<[Index]>,
    pub guard: Option<Id>,
    /// The same for equal points.
    number: u32,
}

pub(super) struct Lowering<'a> {
    pub b: NestBuilder,
    pub computation: &'a Computation,
    places: &'a [Option<Place>],
    use_counts: &'a [u32],
    slots: Vec<BufferId>,
    origin: Origin,
    points: FxHashMap<(Rc<[Index]>, Option<Id>), u32>,
    known: FxHashMap<(Value, u32), Id>,
}

impl<'a> Lowering<'a> {
    pub fn new(computation: &'a Computation, places: &'a [Option<Place>], use_counts: &'a [u32]) -> Self {
        let (b, slots, origin, points, known) = Default::default();
        Self { b, computation, places, use_counts, slots, origin, points, known }
    }

    pub fn finish(self) -> Work {
        Work { action: Action::Nest(self.b.finish()), buffers: self.slots, origin: self.origin }
    }

    /// Notes that the nest does this instruction's work.
    pub fn credit(&mut self, instruction: &Instruction) {
        self.origin.push((instruction.op.name(), instruction.source.clone()));
    }

    pub fn point(&mut self, at: impl Into<Rc<[Index]>>, guard: Option<Id>) -> Point {
        let at = at.into();
        let next = self.points.len() as u32;
        let guard = guard.filter(|&guard| self.b.truth(guard) != Some(true));
        Point { number: *self.points.entry((at.clone(), guard)).or_insert(next), at, guard }
    }

    pub fn access(&mut self, place: &Place, at: &[Index], guard: Option<Id>) -> Access {
        let slot = self.slots.iter().position(|&buffer| buffer == place.buffer).unwrap_or_else(|| {
            self.slots.push(place.buffer);
            self.slots.len() - 1
        });
        let Some(sizes) = &place.dense else { return Access { slot, at: self.b.position(at, &place.strides), guard } };
        // Horner's rule, in which the fixed part of a stride stays a factor that tiles can see.
        let mut position = Index::default();
        for (index, size) in at.iter().zip(sizes) {
            position = self.b.scaled(&position, size) + index;
        }
        Access { slot, at: self.b.recombine(position), guard }
    }

    /// The element of a stored tensor of `count` elements.
    pub fn load(&mut self, element: ElementType, place: &Place, count: usize, point: &Point) -> Id {
        let mut access = self.access(place, &point.at, point.guard);
        match &place.dense {
            Some(sizes) => {
                for (index, size) in point.at.iter().zip(sizes).filter(|(_, size)| !size.is_constant()) {
                    let exists = self.b.below(index, size);
                    access.guard = Some(self.both(access.guard, exists));
                }
            }
            None => {
                let (least, greatest) = self.b.range(&access.at);
                let may_leave = least < 0 || greatest >= count as i64;
                access.guard = access.guard.filter(|&guard| may_leave || self.bounds_window(guard));
            }
        }
        self.b.load(element, access)
    }

    /// Whether a guard ends a window at a run-time size. Tested at each load, it would be in the innermost loop.
    fn bounds_window(&self, guard: Id) -> bool {
        let node = &self.b[guard];
        match &node.expr {
            Expr::Within(index, _) => self.b.has_size(index) && node.axes & self.b.axis_set(Role::Reduction) != 0,
            Expr::Apply(ScalarOp::Binary(BinaryOp::And), operands) => operands.iter().any(|&x| self.bounds_window(x)),
            _ => false,
        }
    }

    pub fn store(&mut self, place: &Place, at: &[Index], value: Id) {
        let to = self.access(place, at, None);
        self.b.store(to, value, false);
    }

    pub fn both(&mut self, guard: Option<Id>, condition: Id) -> Id {
        guard.map_or(condition, |guard| self.b.and(guard, condition))
    }

    pub fn element(&mut self, value: Value, mut at: Vec<Index>, guard: Option<Id>) -> Result<Id> {
        // Any other position along a dimension of size 1 is one that a guard rules out.
        let dims = &self.computation.shape(value).dims;
        at.iter_mut().zip(dims).filter(|(_, size)| **size == 1).for_each(|(index, _)| *index = Index::default());
        let point = self.point(at, guard);
        self.value(value, &point)
    }

    /// The one element of a value.
    pub fn scalar(&mut self, value: Value) -> Result<Id> {
        self.element(value, vec![Index::default(); self.computation.shape(value).rank()], None)
    }

    pub fn value(&mut self, value: Value, point: &Point) -> Result<Id> {
        let shape = self.computation.shape(value);
        if let Some(&id) = self.known.get(&(value, point.number)) {
            return Ok(id);
        }
        let id = match (&self.places[value.index()], self.computation.definition(value)) {
            _ if shape.count() == 0 => self.b.constant(shape.element, 0),
            _ if shape.element.is_complex() => return Err(unsupported!("{shape} in generated code")),
            _ if shape.count() == 1 && point.guard.is_some() => self.scalar(value)?,
            (Some(place), _) => self.load(shape.element, place, shape.count(), point),
            (None, Some(instruction)) => self.compute(instruction, point)?,
            (None, None) => unreachable!("every parameter has a place"),
        };
        self.known.insert((value, point.number), id);
        Ok(id)
    }

    /// Whether a value is no more than a view of a stored one, or of its conversion.
    fn is_loaded(&self, mut value: Value) -> bool {
        use Op::*;
        while self.places[value.index()].is_none() {
            let Some(Instruction { op, operands, .. }) = self.computation.definition(value) else { return false };
            let is_view = matches!(op, Broadcast { .. } | Reshape(_) | Transpose(_) | Reverse(_) | Slice(_));
            if !is_view && !matches!(op, DynamicSlice(_) | Mask { .. } | Pad(_) | Convert(_)) {
                return false;
            }
            value = operands[0];
        }
        true
    }

    /// The two factors of a product that may be fused into the sum that is its only use.
    pub fn factors(&mut self, value: Value, point: &Point) -> Result<Option<[Id; 2]>> {
        let is_private = self.use_counts[value.index()] == 1 && self.places[value.index()].is_none();
        match self.computation.definition(value) {
            Some(Instruction { op: Op::Mask { dimension, length }, operands, .. }) if is_private => {
                let inside = self.b.below(&point.at[*dimension], length);
                if self.b.truth(inside) == Some(true) { self.factors(operands[0], point) } else { Ok(None) }
            }
            Some(product @ Instruction { op: Op::Binary(BinaryOp::Mul), operands, .. })
                if is_private && self.computation.shape(value).element.is_float() =>
            {
                self.credit(product);
                Ok(Some([self.value(operands[0], point)?, self.value(operands[1], point)?]))
            }
            _ => Ok(None),
        }
    }

    fn compute(&mut self, instruction: &'a Instruction, point: &Point) -> Result<Id> {
        let Instruction { op, operands, .. } = instruction;
        let element = self.computation.shape(instruction.result()).element;
        self.credit(instruction);
        let Some(scalar_op) = ScalarOp::of(op) else { return self.arrange(instruction, point) };
        if *op == Op::Binary(BinaryOp::Add) {
            for (product, addend) in [(operands[0], operands[1]), (operands[1], operands[0])] {
                if let Some([x, y]) = self.factors(product, point)? {
                    let addend = self.value(addend, point)?;
                    return Ok(self.b.op(ScalarOp::MulAdd, element, &[x, y, addend]));
                }
            }
        }
        let mut ids = SmallVec::<[Id; 3]>::new();
        for &operand in operands {
            ids.push(self.value(operand, point)?);
        }
        Ok(self.b.op(scalar_op, element, &ids))
    }

    /// An element of an instruction that is not elementwise.
    fn arrange(&mut self, instruction: &'a Instruction, point: &Point) -> Result<Id> {
        let Instruction { op, operands, .. } = instruction;
        let at = &point.at[..];
        let shape = self.computation.shape(instruction.result());
        let source = operands.first().map_or(shape, |&operand| self.computation.shape(operand));
        let mut inner = vec![Index::default(); source.rank()];
        match op {
            Op::Constant(tensor) => return Ok(self.b.constant(shape.element, scalar::bits(tensor, 0))),
            Op::Size(size) => {
                let index = self.b.size(size);
                return Ok(self.b.number(&index, ElementType::I64));
            }
            Op::Mask { dimension, length } => {
                let inside = self.b.below(&at[*dimension], length);
                let filler = self.scalar(operands[1])?;
                // Fusion counts on a value being computed once for each point, with the mask or without.
                if !self.is_loaded(operands[0]) {
                    let found = self.value(operands[0], point)?;
                    return Ok(self.b.select(inside, found, filler));
                }
                // Where the point's own guard fails any element will do, and one condition can then join the load.
                let inside = if self.b.truth(inside) == Some(true) { inside } else { self.both(point.guard, inside) };
                let guard = point.guard.filter(|_| self.b.truth(inside) == Some(true));
                return self.padded(operands[0], at.to_vec(), inside, guard, filler);
            }
            Op::Iota { dimension, .. } => {
                let is_short = shape.dims[*dimension] <= i32::MAX as usize;
                let number = self.b.number(&at[*dimension], if is_short { ElementType::I32 } else { ElementType::I64 });
                return Ok(self.b.op(ScalarOp::Convert, shape.element, &[number]));
            }
            Op::Pad(padding) => {
                let spacing = padding.iter().map(|pad| (pad.low, pad.interior + 1));
                let (inner, inside) = self.unpad(at, spacing, &source.dims);
                let filler = self.scalar(operands[1])?;
                return self.padded(operands[0], inner, inside, point.guard, filler);
            }
            Op::Concatenate(dimension) => {
                let mut found = None;
                let mut offset = 0;
                for &part in operands {
                    let mut inner = at.to_vec();
                    let size = self.computation.shape(part).dims[*dimension];
                    inner[*dimension].constant -= offset;
                    offset += size as i64;
                    let inside = self.b.within(&inner[*dimension], size);
                    found = Some(match found {
                        Some(other) => self.padded(part, inner, inside, point.guard, other)?,
                        None => {
                            let guard = self.both(point.guard, inside);
                            self.element(part, inner, Some(guard))?
                        }
                    });
                }
                return Ok(found.expect("a concatenation has a part"));
            }
            _ if source.count() == 0 && super::reductions::steps(self.computation, instruction).is_none() => {}
            Op::Broadcast { mapping, .. } => {
                let kept = (0..source.rank()).filter(|&dimension| source.dims[dimension] != 1);
                kept.for_each(|dimension| inner[dimension] = at[mapping[dimension]].clone());
            }
            Op::Reshape(dims) => inner = self.reshape(at, dims, &source.dims),
            Op::Transpose(order) => {
                order.iter().zip(at).for_each(|(&dimension, index)| inner[dimension] = index.clone())
            }
            Op::Reverse(dimensions) => {
                inner = at.to_vec();
                dimensions.iter().for_each(|&d| inner[d] = &at[d] * -1 + (source.dims[d] as i64 - 1));
            }
            Op::Slice(ranges) => {
                inner = at
                    .iter()
                    .zip(ranges)
                    .map(|(index, range)| index * range.stride as i64 + range.start as i64)
                    .collect()
            }
            Op::DynamicSlice(sizes) => inner = self.offset(at, &operands[1..], &source.dims, sizes)?,
            Op::Gather { dimensions, slice_sizes } => {
                let bounds = |dimension: usize| (0, (source.dims[dimension] - slice_sizes[dimension].max(1)) as i64);
                inner = self.indexed(dimensions, operands[1], source.rank(), point, bounds)?;
            }
            Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Dot { .. } | Op::Contract(_) | Op::Convolution(_) => {
                return Ok(self.reduction(instruction, point)?[0]);
            }
            _ => return Err(unsupported!("`{}` in generated code", op.name())),
        }
        self.element(operands[0], inner, point.guard)
    }

    /// The position under other dimensions. Only the runs of dimensions that really merge or split are mixed.
    fn reshape(&mut self, at: &[Index], dims: &[usize], new_dims: &[usize]) -> Vec<Index> {
        let mut inner = Vec::with_capacity(new_dims.len());
        for (old, new) in super::layout::reshape_runs(dims, new_dims) {
            let position = self.b.position(&at[old.clone()], &row_major_strides(&dims[old.clone()]));
            inner.extend(self.b.coordinates(position, &new_dims[new.clone()]));
        }
        inner
    }

    /// The position before each dimension was spread out by `(low, step)`, and whether an element is there.
    pub fn unpad(
        &mut self,
        at: &[Index],
        spacing: impl Iterator<Item = (i64, usize)>,
        dims: &[usize],
    ) -> (Vec<Index>, Id) {
        let mut inside = self.b.constant(ElementType::Bool, 1);
        let mut inner = Vec::with_capacity(at.len());
        for ((index, (low, step)), &size) in at.iter().zip(spacing).zip(dims) {
            let (position, hole) = self.b.divide(&(index.clone() + -low), step as i64);
            for condition in [self.b.within(&position, size), self.b.within(&hole, 1)] {
                inside = self.b.and(inside, condition);
            }
            inner.push(position);
        }
        (inner, inside)
    }

    /// The element at `at` where `inside` holds, and `filler` elsewhere.
    pub fn padded(&mut self, value: Value, at: Vec<Index>, inside: Id, guard: Option<Id>, filler: Id) -> Result<Id> {
        if self.b.truth(inside) == Some(false) {
            return Ok(filler);
        }
        let guard = self.both(guard, inside);
        let found = self.element(value, at, Some(guard))?;
        Ok(self.b.select(inside, found, filler))
    }

    /// The position in `dims` of a point in a slice of `sizes`, whose starts are clamped.
    pub fn offset(&mut self, at: &[Index], starts: &[Value], dims: &[usize], sizes: &[usize]) -> Result<Vec<Index>> {
        let shift = |dimension: usize| {
            let start = self.scalar(starts[dimension])?;
            Ok(self.b.clamped(start, 0, (dims[dimension] - sizes[dimension]) as i64) + &at[dimension])
        };
        (0..at.len()).map(shift).collect()
    }

    /// The operand's position for a point in the windows of a gather or scatter. Starts are clamped to `bounds`.
    pub fn indexed(
        &mut self,
        dimensions: &IndexDimensions,
        indices: Value,
        rank: usize,
        point: &Point,
        bounds: impl Fn(usize) -> (i64, i64),
    ) -> Result<Vec<Index>> {
        let IndexDimensions { window, collapsed, operand_batch, indices_batch, index_map, index_vector } = dimensions;
        let outside_window = (0..point.at.len()).filter(|dimension| !window.contains(dimension));
        let mut lookup: Vec<Index> = outside_window.map(|dimension| point.at[dimension].clone()).collect();
        let has_components = *index_vector < self.computation.shape(indices).rank();
        if has_components {
            lookup.insert(*index_vector, Index::default());
        }
        let mut inner = vec![Index::default(); rank];
        let spanned =
            (0..rank).filter(|dimension| !collapsed.contains(dimension) && !operand_batch.contains(dimension));
        spanned.zip(window).for_each(|(dimension, &within)| inner[dimension] = point.at[within].clone());
        operand_batch
            .iter()
            .zip(indices_batch)
            .for_each(|(&dimension, &batch)| inner[dimension] = lookup[batch].clone());
        for (component, &dimension) in index_map.iter().enumerate() {
            if has_components {
                lookup[*index_vector] = (component as i64).into();
            }
            let start = self.element(indices, lookup.clone(), point.guard)?;
            let (low, high) = bounds(dimension);
            inner[dimension].add_scaled(&self.b.clamped(start, low, high), 1);
        }
        Ok(inner)
    }
}
