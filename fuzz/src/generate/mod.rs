//! Random well-typed programs.
//!
//! A program grows by steps, each of which applies an op or an idiom to a recent value. Every program has a style: a
//! few kinds of step, types and sizes. That makes its values meet far more often than uniform choices would.

mod contraction;
mod control;
mod dice;
mod elementwise;
pub(crate) mod encoded;
mod indexing;
mod movement;
mod reduction;

use std::cell::RefCell;

pub use dice::Dice;
use luffer_hlo::ElementType::{self, *};
use luffer_hlo::{Builder, Computation, Dims, PadDimension, Result, Shape, SliceDimension, Tensor, Value, Values};

use crate::program::{Role, pruned};

/// Builds on a value. An error means that the step does not suit it.
type Step = fn(&Scope, Value) -> Result<Values>;

/// Each step, with the percentage of styles that have it.
const STEPS: &[(Step, usize)] = &[
    (elementwise::arithmetic, 100),
    (elementwise::unary, 40),
    (elementwise::binary, 50),
    (elementwise::choice, 35),
    (elementwise::conversion, 30),
    (elementwise::iota, 15),
    (movement::broadcast, 25),
    (movement::reshape, 35),
    (movement::transpose, 35),
    (movement::reverse, 20),
    (movement::slice, 30),
    (movement::pad, 25),
    (movement::concatenate, 25),
    (movement::stack, 8),
    (movement::stencil, 8),
    (indexing::dynamic_slice, 15),
    (indexing::dynamic_update_slice, 20),
    (indexing::gather, 15),
    (indexing::scatter, 15),
    (indexing::guarded_update, 8),
    (indexing::sparse_sum, 8),
    (contraction::dot, 30),
    (contraction::convolution, 25),
    (contraction::layer, 3),
    (encoded::dense_layer, 10),
    (encoded::convolution, 6),
    (encoded::bytes, 3),
    (encoded::lookup, 1),
    (encoded::recoded, 2),
    (contraction::linear_algebra, 3),
    (contraction::fft, 3),
    (reduction::reduce, 30),
    (reduction::long_sum, 8),
    (reduction::normalize, 20),
    (reduction::reduce_window, 15),
    (reduction::sliding_window, 5),
    (reduction::select_and_scatter, 6),
    (reduction::cumulative, 8),
    (reduction::sort, 8),
    (control::while_loop, 20),
    (control::case, 10),
    (control::opaque, 8),
];

struct Style {
    dice: Dice,
    steps: Vec<Step>,
    elements: Vec<ElementType>,
    sizes: Vec<usize>,
    /// Roughly the most elements in a tensor.
    budget: usize,
    /// The percentage of tensors that hold more than small integers.
    wild: usize,
}

impl Style {
    fn new(seed: u64, large: bool) -> Self {
        let dice = Dice::new(seed);
        let (sizes, budget): (&[usize], _) = match dice.count(if large { 94..=99 } else { 0..=99 }) {
            0..35 => (&[1, 2, 2, 3, 3, 4, 5, 6], 200),
            35..38 => (&[0, 1, 2, 3, 17], 200),
            38..94 => (&[1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 129], 2500),
            94..98 => (&[2, 3, 4, 8, 10, 12, 16, 20, 32, 36, 64, 80, 128, 200, 512], 30_000),
            _ => (&[1, 3, 6, 14, 16, 28, 49, 64, 67, 96, 128, 130, 256, 385, 1030, 4099, 70_001], 120_000),
        };
        let element = |_| match dice.count(0..=19) {
            0..10 => F32,
            10..12 => I32,
            12..17 => dice.pick(&[Bool, I8, U8, I16, U16, U32, I64, U64, F64, F64]),
            17 => dice.pick(&[F16, Bf16, C64]),
            _ => dice.pick(ElementType::ALL),
        };
        Self {
            steps: STEPS.iter().filter(|(_, chance)| dice.percent(*chance)).map(|(step, _)| *step).collect(),
            elements: (0..dice.count(1..=3)).map(element).collect(),
            sizes: (0..dice.count(2..=5)).map(|_| dice.pick(sizes)).collect(),
            budget,
            wild: dice.pick(&[0, 0, 30, 80]),
            dice,
        }
    }
}

/// The program of a seed. It has no parameters: see [`Role`]. Unless all are to be `large`, few are.
pub fn generate(seed: u64, large: bool) -> Result<Computation> {
    in_style(Style::new(seed, large))
}

/// A small program of f64s that are all different, whose derivatives can be had from differences.
pub fn generate_smooth(seed: u64) -> Result<Computation> {
    let dice = Dice::smooth(seed);
    let elements = vec![dice.pick(&[F64, F64, F64, F64, C128]), F64];
    let sizes = (0..4).map(|_| dice.pick(&[1, 2, 2, 3, 3, 4, 5, 6, 7, 9])).collect();
    in_style(Style { dice, elements, sizes, budget: 200, wild: 0, ..Style::new(!seed, false) })
}

fn in_style(style: Style) -> Result<Computation> {
    let (builder, _) = Builder::new([])?;
    let scope = Scope::new(&style, &builder, &[], 0);
    let first =
        scope.input(&Shape::new(scope.element(), &scope.dims(style.dice.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 4, 4]))))?;
    scope.pool.borrow_mut().push(first);
    scope.grow(style.dice.count(1..=if style.budget > 100_000 { 7 } else { 12 }));

    let pool = scope.pool.into_inner();
    let uses = builder.so_far().use_counts();
    let mut results: Vec<_> = pool.iter().copied().filter(|value| uses[value.index()] == 0).collect();
    while results.is_empty() || style.dice.percent(20) {
        results.push(style.dice.pick(&pool));
    }
    if style.dice.percent(20) {
        // Two uses of one value, which the compiler may well compute twice.
        let x = results.swap_remove(0);
        results.push(builder.reverse(x, &style.dice.subset(0..builder.rank(x)))?);
        results.push(builder.transpose(x, &style.dice.often_shuffled(0..builder.rank(x)))?);
    }
    pruned(&builder.finish(results)?)
}

/// The whole program or one of its regions, while it grows.
struct Scope<'a> {
    style: &'a Style,
    dice: &'a Dice,
    b: &'a Builder,
    /// The values that steps build on, oldest first.
    pool: RefCell<Vec<Value>>,
    /// How many regions lie around this one.
    depth: usize,
}

impl<'a> Scope<'a> {
    fn new(style: &'a Style, b: &'a Builder, parameters: &[Value], depth: usize) -> Self {
        Self { style, dice: &style.dice, b, pool: RefCell::new(parameters.to_vec()), depth }
    }

    fn grow(&self, steps: usize) {
        let attempt = |_: &usize| {
            let x = if self.dice.percent(75) { self.latest() } else { self.dice.pick(&self.pool.borrow()) };
            let Ok(results) = self.dice.pick(&self.style.steps)(self, x) else { return false };
            let is_modest =
                |&value: &Value| self.b.shape(value).count() <= 3 * self.style.budget && self.b.rank(value) < 7;
            results.iter().all(is_modest).then(|| self.pool.borrow_mut().extend(results)).is_some()
        };
        (0..4 * steps).filter(attempt).take(steps).count();
    }

    fn latest(&self) -> Value {
        *self.pool.borrow().last().expect("a scope starts with a value")
    }

    /// Some value of the pool whose shape is wanted.
    fn find(&self, wanted: impl Fn(&Shape) -> bool) -> Option<Value> {
        let found: Vec<_> = self.pool.borrow().iter().copied().filter(|&x| wanted(self.b.so_far().shape(x))).collect();
        (!found.is_empty()).then(|| self.dice.pick(&found))
    }

    fn element(&self) -> ElementType {
        self.dice.pick(&self.style.elements)
    }

    /// A size by which a tensor of `count` elements can grow within the budget.
    fn size_beside(&self, count: usize) -> usize {
        let mut tries = (0..3).map(|_| self.dice.pick(&self.style.sizes)).chain([self.dice.count(1..=2)]);
        tries.find(|size| size * count.max(1) <= self.style.budget).unwrap_or(1)
    }

    fn dims(&self, rank: usize) -> Dims {
        let mut dims = Dims::new();
        (0..rank).for_each(|_| dims.push(self.size_beside(dims.iter().map(|&size| size.max(1)).product())));
        self.dice.shuffled(dims)
    }

    /// Brings in a tensor: in a region as a constant, otherwise in any role.
    fn given(&self, tensor: Tensor) -> Result<Value> {
        use Role::*;
        let role =
            self.dice.pick(&[Argument, Argument, Argument, Argument, Donated, Donated, Weight, Weight, Constant]);
        if self.depth == 0 { role } else { Constant }.introduce(self.b, tensor)
    }

    fn input(&self, shape: &Shape) -> Result<Value> {
        afford(shape.count(), 4 * self.style.budget)?;
        self.given(self.dice.tensor(shape, self.style.wild)?)
    }

    /// Any value of this shape: an old one, a view of an old one, or a new one.
    fn like(&self, shape: &Shape) -> Result<Value> {
        let old = match self.dice.count(0..=19) {
            0..7 => self.find(|found| found.dims == shape.dims),
            7 => self.find(|found| found.count() == shape.count()),
            8 => self.find(|found| found.rank() == shape.rank()),
            9 | 10 => {
                let scalar = self.dice.tensor(&Shape::scalar(shape.element), self.style.wild)?;
                return self.b.broadcast(self.b.constant(scalar)?, &shape.dims, &[]);
            }
            11..15 if shape.rank() > 0 => {
                let kept = self.dice.places(self.dice.count(0..=shape.rank() - 1), shape.rank());
                return self.b.broadcast(self.like(&shape.with_dims(&shape.sizes(&kept)))?, &shape.dims, &kept);
            }
            _ => None,
        };
        old.map_or_else(|| self.input(shape), |old| self.fit(old, shape))
    }

    /// Converts, reshapes, crops and pads `x` until it has `shape`.
    fn fit(&self, x: Value, shape: &Shape) -> Result<Value> {
        let b = self.b;
        let from = self.b.shape(x);
        let x = b.convert(x, shape.element)?;
        if from.count() == shape.count() {
            return b.reshape(x, &shape.dims);
        }
        if from.count() == 1 {
            return b.broadcast(b.reshape(x, &[])?, &shape.dims, &[]);
        }
        if from.rank() != shape.rank() {
            let flat = self.fit(b.reshape(x, &[from.count()])?, &shape.with_dims(&[shape.count()]))?;
            return b.reshape(flat, &shape.dims);
        }
        let mut ranges = Vec::new();
        let mut padding = Vec::new();
        for (&has, &wants) in from.dims.iter().zip(&shape.dims) {
            let start = self.dice.count(0..=has.saturating_sub(wants));
            let lacking = wants.saturating_sub(has) as i64;
            let low = self.dice.signed(0..=lacking);
            ranges.push(SliceDimension { start, limit: start + has.min(wants), stride: 1 });
            padding.push(PadDimension { low, high: lacking - low, interior: 0 });
        }
        b.pad(b.slice(x, &ranges)?, self.scalar(shape.element)?, &padding)
    }

    /// A value of `shape` that a random step makes from parts of `x`, with no view or conversion after that step. What
    /// [`Self::fit`] gives always ends in one of those, which would keep an op's operands from being anything else.
    fn derived(&self, x: Value, shape: &Shape) -> Result<Value> {
        if shape.rank() > 0 && self.dice.percent(50) {
            let dimension = self.dice.count(0..=shape.rank() - 1);
            let mut parts = [shape.clone(), shape.clone()];
            parts[0].dims[dimension] = self.dice.count(0..=shape.dims[dimension]);
            parts[1].dims[dimension] -= parts[0].dims[dimension];
            return self.b.concatenate(&[self.fit(x, &parts[0])?, self.fit(x, &parts[1])?], dimension);
        }
        let fitted = self.fit(x, shape)?;
        let attempt = |_| self.dice.pick(&self.style.steps)(self, fitted).ok();
        Ok((0..4).filter_map(attempt).flatten().find(|&value| self.b.shape(value) == *shape).unwrap_or(fitted))
    }

    /// A padding value or an init: usually zero.
    fn scalar(&self, element: ElementType) -> Result<Value> {
        if self.dice.percent(50) { self.b.scalar(element, 0) } else { self.like(&Shape::scalar(element)) }
    }

    fn dimension(&self, x: Value) -> Result<usize> {
        luffer_hlo::ensure!(self.b.rank(x) > 0, "a scalar has no dimension");
        Ok(self.dice.count(0..=self.b.rank(x) - 1))
    }
}

/// Gives up a step that would take the evaluator too long.
fn afford(work: usize, limit: usize) -> Result<()> {
    luffer_hlo::ensure!(work <= limit, "{work} is over the budget of {limit}");
    Ok(())
}

fn one(value: Result<Value>) -> Result<Values> {
    Ok(Values::from_slice(&[value?]))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use luffer_hlo::{BinaryOp, UnaryOp, text};

    use super::*;

    #[test]
    fn every_op_is_generated() {
        let sample = text::parse(include_str!("../../../hlo/src/text/every_op.hlo")).unwrap();
        let mut missing: BTreeSet<_> = sample.instructions().iter().map(|instruction| instruction.op.name()).collect();
        missing.extend(UnaryOp::ALL.iter().map(|op| op.name()).chain(BinaryOp::ALL.iter().map(|op| op.name())));
        for seed in (0..20_000).filter(|&seed| Style::new(seed, false).budget < 1000) {
            for instruction in generate(seed, false).unwrap().instructions() {
                missing.remove(instruction.op.name());
            }
            if missing.is_empty() {
                return;
            }
        }
        panic!("never generated: {missing:?}");
    }
}
