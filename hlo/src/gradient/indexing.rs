//! Rules of ops whose positions are data. Gathering and scattering are each other's transposes, but for what they do
//! with an index out of range: one clamps it, and the other skips it.

use super::{Backward, Cotangents};
use crate::ElementType::{Bool, I32, I64, U64};
use crate::*;

pub(super) fn dynamic_slice(cx: &Backward) -> Result<Cotangents> {
    cx.each(|_| cx.dynamic_update_slice(cx.full_like(cx.inputs[0], 0)?, cx.cotangent(0)?, &cx.inputs[1..]))
}

pub(super) fn dynamic_update_slice(cx: &Backward) -> Result<Cotangents> {
    let g = cx.cotangent(0)?;
    let update = cx.inputs[1];
    let starts = &cx.inputs[2..];
    cx.each(|position| match position {
        0 => cx.dynamic_update_slice(g, cx.full_like(update, 0)?, starts),
        _ => cx.dynamic_slice_sized(g, starts, &cx.sizes(update)),
    })
}

/// The indices of a gather or a scatter, with the extent of its windows.
struct Addressing<'a> {
    b: &'a Builder,
    dimensions: &'a IndexDimensions,
    indices: Value,
    operand: Sizes,
    /// A window's size along each dimension of the operand.
    slice_sizes: Sizes,
}

impl<'a> Addressing<'a> {
    fn new(b: &'a Builder, dimensions: &'a IndexDimensions, [x, indices, windows]: [Value; 3]) -> Self {
        let (operand, windows) = (b.sizes(x), b.sizes(windows));
        let mut slice_sizes = Sizes::from_elem(Size::ONE, operand.len());
        let spanned = b.capacity(x).dimensions_except(&[&dimensions.collapsed, &dimensions.operand_batch]);
        for (dimension, &within) in spanned.into_iter().zip(&dimensions.window) {
            slice_sizes[dimension] = windows[within].clone();
        }
        Self { b, dimensions, indices, operand, slice_sizes }
    }

    /// The indices, in a signed type that holds every position.
    fn positions(&self) -> Term<'a> {
        let indices = self.b.term(self.indices);
        match indices.element() {
            I32 if self.operand.iter().all(|size| size.capacity() < 1 << 30) => indices,
            U64 => indices.min(i64::MAX).convert(I64),
            _ => indices.convert(I64),
        }
    }

    /// Beside each component of an index, the bound for the dimension that it starts.
    fn bounds(&self, positions: Term<'a>, bound: impl Fn(usize) -> Size) -> Result<Value> {
        let Self { b, dimensions: IndexDimensions { index_map, index_vector, .. }, .. } = *self;
        let rank = usize::from(*index_vector < b.rank(self.indices));
        let bounds: Sizes = index_map.iter().map(|&dimension| bound(dimension)).collect();
        let bounds = b.tensor_of_sizes(positions.element(), &[bounds.len()][..rank], &bounds)?;
        b.broadcast_like(bounds, self.indices, &[*index_vector][..rank])
    }

    fn scatter(&self, x: Value, updates: Value, combiner: Region) -> Result<Value> {
        self.b.scatter(x, self.indices, updates, self.dimensions.clone(), combiner)
    }

    fn scatter_with(&self, op: BinaryOp, x: Value, updates: Value) -> Result<Value> {
        self.scatter(x, updates, Builder::reducer(op, self.b.element(x))?)
    }

    /// The dimensions of the windows that are not within a window.
    fn batch_dimensions(&self, windows: Value) -> Dims {
        self.b.capacity(windows).dimensions_except(&[&self.dimensions.window])
    }

    /// For each update, the element of `x` that a scatter would meet with it, or zero if it would skip it.
    fn read(&self, x: Value) -> Result<Value> {
        let Self { b, dimensions, slice_sizes, .. } = self;
        let zero = b.scalar(b.element(x), 0)?;
        // A margin lets a window hang over the edge.
        let margin = |dimension: usize| &slice_sizes[dimension] - 1;
        let widen = |x, &dimension: &usize| b.pad_sized(x, zero, dimension, margin(dimension), margin(dimension));
        let widened = dimensions.index_map.iter().try_fold(x, widen)?;
        let positions = self.positions();
        let margins = b.term(self.bounds(positions, margin)?);
        let starts = (positions + margins).value()?;
        let gathered = b.gather_sized(widened, starts, (*dimensions).clone(), slice_sizes)?;

        let ends = self.bounds(positions, |dimension| self.operand[dimension].clone())?;
        let mut touches = (positions.ge(-margins) & positions.lt(ends)).value()?;
        if dimensions.index_vector < b.rank(touches) {
            touches = b.reduce(BinaryOp::And, touches, b.scalar(Bool, 1)?, &[dimensions.index_vector])?;
        }
        b.select(b.broadcast_like(touches, gathered, &self.batch_dimensions(gathered))?, gathered, zero)
    }
}

pub(super) fn gather(cx: &Backward, dimensions: &IndexDimensions) -> Result<Cotangents> {
    let (x, g) = (cx.inputs[0], cx.cotangent(0)?);
    let given = Addressing::new(cx, dimensions, [x, cx.inputs[1], g]);
    let positions = given.positions();
    let room = given.bounds(positions, |dimension| &given.operand[dimension] - &given.slice_sizes[dimension])?;
    let clamped = Addressing { indices: positions.max(0).min(room).value()?, ..given };
    cx.each(|_| clamped.scatter_with(BinaryOp::Add, cx.full_like(x, 0)?, g))
}

pub(super) fn scatter(cx: &Backward, dimensions: &IndexDimensions, combiner: &Region) -> Result<Cotangents> {
    let &[x, indices, updates] = cx.inputs else { return Err(unsupported!("a scatter of several operands has none")) };
    if cx.capacity(updates).count() == 0 {
        return cx.each(|_| cx.cotangent(0));
    }
    let at = Addressing::new(cx, dimensions, [x, indices, updates]);
    let read = |x: Term| at.read(x.value()?).map(|read| cx.term(read));
    let [x, y, g] = cx.terms()?;
    let updates = cx.term(updates);
    let [of_operand, of_updates] = match (combiner.as_binary(), combiner.results()[0].index()) {
        (_, 0) => [g, updates.constant(0)],
        (_, 1) => {
            let numbers = window_numbers(&at, updates.value()?)?;
            let none = cx.broadcast_like(cx.scalar(I64, 0)?, cx.inputs[0], &[])?;
            let last = Builder::region([I64; 2].map(Shape::scalar), |_, x| Ok([x[1]]))?;
            let writers = cx.term(at.scatter(none, numbers, last)?);
            [writers.eq(0).select(g, 0.0), read(writers)?.eq(numbers).select(read(g)?, 0.0)]
        }
        (Some(BinaryOp::Add), _) => [g, read(g)?],
        (Some(BinaryOp::Sub), _) => [g, -read(g)?],
        // Equals share the gradient.
        (Some(BinaryOp::Max | BinaryOp::Min), _) => {
            let [stays, wins] = [x.eq(y), updates.eq(read(y)?)];
            let [first, more] = [stays, wins].map(|flags| flags.convert(I32).value());
            let share = g / cx.term(at.scatter_with(BinaryOp::Add, first?, more?)?).convert(g.element());
            [stays.select(share, 0.0), wins.select(read(share)?, 0.0)]
        }
        // An update's slope is the product of the others, which dividing would lose if it is zero.
        (Some(BinaryOp::Mul), _) => {
            let is_zero = updates.eq(0.0);
            let factors = is_zero.select(1.0, updates);
            let own_zeros = is_zero.convert(I32);
            let product = at.scatter_with(BinaryOp::Mul, cx.inputs[0], factors.value()?)?;
            let none = cx.broadcast_like(cx.scalar(I32, 0)?, product, &[])?;
            let zeros = cx.term(at.scatter_with(BinaryOp::Add, none, own_zeros.value()?)?);
            let scaled = cx.term(at.scatter_with(BinaryOp::Mul, g.value()?, updates.value()?)?);
            [scaled, read(zeros)?.eq(own_zeros).select(read(g * product)? / factors, 0.0)]
        }
        _ => return Err(unsupported!("a scatter has one only if it replaces, adds, multiplies or takes an extreme")),
    };
    cx.each(|position| if position == 0 { of_operand } else { of_updates }.value())
}

/// For each update, a number above zero that only the updates of its window have.
fn window_numbers(at: &Addressing, updates: Value) -> Result<Value> {
    let b = at.b;
    let sizes = at.b.sizes(updates);
    let mut numbers = b.term(b.broadcast_like(b.scalar(I64, 0)?, updates, &[])?);
    for dimension in at.batch_dimensions(updates) {
        numbers = numbers * sizes[dimension].capacity() as i64 + b.iota_sized(I64, &sizes, dimension)?;
    }
    (numbers + 1).value()
}

pub(super) fn sort(cx: &Backward, dimension: usize, comparator: &Region) -> Result<Cotangents> {
    let shapes = comparator.parameter_shapes();
    let ignoring_last = Builder::region([shapes, &[I32; 2].map(Shape::scalar)].concat(), |b, x| {
        b.inline(comparator, &x[..shapes.len()])
    })?;
    let positions = cx.iota_sized(I32, &cx.sizes(cx.inputs[0]), dimension)?;
    let origins = cx.sort(&[cx.inputs, &[positions]].concat(), dimension, ignoring_last)?[cx.inputs.len()];
    cx.each(|position| put_back(cx, position, origins, dimension))
}

pub(super) fn top_k(cx: &Backward) -> Result<Cotangents> {
    cx.each(|_| put_back(cx, 0, cx.outputs[1], cx.rank(cx.inputs[0]) - 1))
}

/// Moves each element of an output's cotangent along `dimension`, to its origin in the input.
fn put_back(cx: &Backward, position: usize, origins: Value, dimension: usize) -> Result<Value> {
    let x = cx.inputs[position];
    let along = Dims::from_slice(&[dimension]);
    let others = cx.capacity(x).dimensions_except(&[&along]);
    let dimensions = IndexDimensions {
        window: Dims::new(),
        collapsed: along.clone(),
        operand_batch: others.clone(),
        indices_batch: others,
        index_map: along,
        index_vector: cx.rank(x),
    };
    let add = Builder::reducer(BinaryOp::Add, cx.element(x))?;
    cx.scatter(cx.full_like(x, 0)?, origins, cx.cotangent(position)?, dimensions, add)
}
