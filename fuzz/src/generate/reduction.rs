//! Steps with scalar regions. Every reducer here is associative, so regrouping it changes only rounding.

use luffer_hlo::BinaryOp::{self, *};
use luffer_hlo::{
    Builder, Direction, ElementType, Op, PadDimension, Region, Result, Shape, Value, Values, Window, WindowDimension,
};

use super::{Scope, afford, one};

impl Scope<'_> {
    pub(super) fn reducing_op(&self, element: ElementType) -> BinaryOp {
        match element.integer_range() {
            Some(_) => self.dice.pick(&[Add, Add, Add, Mul, Max, Min, And, Or, Xor]),
            None if element.is_complex() => Add,
            None => self.dice.pick(&[Add, Add, Add, Add, Add, Max, Max, Max, Min, Mul]),
        }
    }

    /// A reducer of `x`, with its inputs and their inits.
    fn reduction(&self, x: Value) -> Result<(Region, Vec<Value>, Vec<Value>)> {
        let b = self.b;
        let shape = self.b.shape(x);
        let element = shape.element;
        let scalar = Shape::scalar(shape.element);
        match self.dice.count(if shape.count() < 40_000 { 0..=9 } else { 2..=9 }) {
            0 if !element.is_complex() => {
                let direction = self.dice.pick(&[Direction::Gt, Direction::Lt]);
                let index = ElementType::I32;
                let positions = b.iota(shape.with_element(index), self.dimension(x)?)?;
                let inits =
                    vec![self.init(if direction == Direction::Gt { Max } else { Min }, element)?, b.scalar(index, 0)?];
                Ok((extreme_and_position(scalar, direction)?, vec![x, positions], inits))
            }
            1 => {
                // The last element that is not zero: the order of the operands matters.
                let last = |b: &Builder, x: &[Value]| Ok([b.term(x[1]).ne(0.0).select(b.term(x[1]), x[0]).value()?]);
                Ok((Builder::region([scalar.clone(), scalar], last)?, vec![x], vec![self.scalar(element)?]))
            }
            2 if self.dice.percent(30) => {
                // Two sums at once, as of a mean and a variance.
                let sums = |b: &Builder, x: &[Value]| Ok([b.add(x[0], x[2])?, b.add(x[3], x[1])?]);
                let inits = vec![self.init(Add, element)?, self.init(Add, element)?];
                Ok((Builder::region(vec![scalar; 4], sums)?, vec![x, self.like(&shape)?], inits))
            }
            _ => {
                let op = self.reducing_op(element);
                Ok((Builder::reducer(op, element)?, vec![x], vec![self.init(op, element)?]))
            }
        }
    }

    /// Usually the identity of `op`.
    fn init(&self, op: BinaryOp, element: ElementType) -> Result<Value> {
        match op {
            _ if self.dice.percent(20) => self.like(&Shape::scalar(element)),
            Max if element != ElementType::Bool => self.b.scalar(element, f64::NEG_INFINITY),
            Min => self.b.scalar(element, f64::INFINITY),
            And => self.b.scalar(element, -1),
            _ => self.b.scalar(element, i32::from(op == Mul)),
        }
    }

    fn pooling_window(&self, x: Value) -> Window {
        let usual = self.dice.percent(50);
        let mut taps = 1;
        let along = |size| {
            let moves = taps < 10 && self.dice.percent(60);
            let dimension = if moves { self.window_dimension(size, usual) } else { WindowDimension::of_size(1) };
            taps *= dimension.size;
            dimension
        };
        self.b.dims(x).into_iter().map(along).collect()
    }
}

/// `argmax` and `argmin` as JAX writes them: NaN wins, then the lower position.
fn extreme_and_position(scalar: Shape, direction: Direction) -> Result<Region> {
    let pair = [scalar, Shape::scalar(ElementType::I32)];
    Builder::region([pair.clone(), pair].concat(), |b, parameters| {
        let [x, i, y, j] = [0, 1, 2, 3].map(|position| b.term(parameters[position]));
        let wins = x.compare(direction, y) | x.is_nan();
        Ok([wins.select(x, y).value()?, (wins | x.eq(y) & i.lt(j)).select(i, j).value()?])
    })
}

fn comparison(direction: Direction, total_order: bool) -> Op {
    Op::Compare { direction, total_order }
}

pub(super) fn reduce(s: &Scope, x: Value) -> Result<Values> {
    let (reducer, inputs, inits) = s.reduction(x)?;
    let dimensions = if s.dice.percent(50) { [s.dimension(x)?][..].into() } else { s.dice.subset(0..s.b.rank(x)) };
    s.b.push(Op::Reduce { dimensions: s.dice.often_shuffled(dimensions), reducer }, &[inputs, inits].concat())
}

/// A sum of many numbers near one mean, where rounding errors all go the same way.
pub(super) fn long_sum(s: &Scope, x: Value) -> Result<Values> {
    let Scope { b, dice, .. } = *s;
    let element = s.b.element(x);
    luffer_hlo::ensure!(element.real().is_float() && s.depth == 0, "only float sums lose anything");
    let across = dice.pick(&[1, 1, 2, 3, 4, 17, 64, 300]);
    let length = dice.count(1..=dice.pick(&[100, 1000, 1000, 4 * s.style.budget]) * 8 / (across + 7));
    let (dims, along): (&[usize], &[usize]) = match dice.count(0..=3) {
        0 => (&[across, length], &[1]),
        1 => (&[length / 5 + 1, across, 5], &[0, 2]),
        _ => (&[length, across], &[0]),
    };
    let mut terms = s.given(dice.near_mean(&Shape::new(element, dims))?)?;
    if dice.percent(25) {
        terms = b.mul(terms, terms)?;
    }
    let reducer = Builder::reducer(Add, element)?;
    let zero = b.scalar(element, 0)?;
    match dice.count(0..=3) {
        0 => b.push(Op::Cumulative { dimension: along[0], reverse: dice.percent(30), reducer }, &[terms]),
        1 => {
            let size = |d: usize| if along.contains(&d) { dims[d] - dice.count(0..=3.min(dims[d] - 1)) } else { 1 };
            one(b.reduce_window(Add, terms, zero, (0..dims.len()).map(|d| WindowDimension::of_size(size(d))).collect()))
        }
        _ => one(b.reduce(Add, terms, zero, along)),
    }
}

/// Combines `x` with a reduction of itself, as softmax and normalisation do.
pub(super) fn normalize(s: &Scope, x: Value) -> Result<Values> {
    let b = s.b;
    let shape = s.b.shape(x);
    let dimensions =
        if s.dice.percent(60) { (s.dimension(x)?..shape.rank()).collect() } else { s.dice.subset(0..shape.rank()) };
    let spread = |op, x| {
        let reduced = b.reduce(op, x, s.init(op, shape.element)?, &dimensions)?;
        b.broadcast(reduced, &shape.dims, &shape.dimensions_except(&[&dimensions]))
    };
    let centred = b.sub(x, spread(if shape.element.is_complex() { Add } else { s.dice.pick(&[Add, Max]) }, x)?)?;
    one(match s.dice.count(0..=3) {
        0 => b.exp(centred).and_then(|exp| b.div(exp, spread(Add, exp)?)),
        1 => b.add(centred, spread(Add, b.mul(centred, centred)?)?),
        _ => Ok(centred),
    })
}

pub(super) fn reduce_window(s: &Scope, x: Value) -> Result<Values> {
    let (reducer, inputs, inits) = s.reduction(x)?;
    let mut window = s.pooling_window(x);
    let dimension = s.dimension(x)?;
    let size = s.b.dims(x)[dimension];
    if size < 140 && s.dice.percent(15) {
        // A scan, as JAX writes it.
        window.fill(WindowDimension::of_size(1));
        let (low, high) = s.dice.pick(&[(size as i64 - 1, 0), (0, size as i64 - 1)]);
        window[dimension] = WindowDimension { low, high, ..WindowDimension::of_size(size) };
    }
    let taps: usize = window.iter().map(|dimension| dimension.size).product();
    afford(s.b.shape(x).count() * taps * reducer.instructions().len().pow(2), 1_000_000)?;
    s.b.push(Op::ReduceWindow { window, reducer }, &[inputs, inits].concat())
}

/// Windows that overlap much, sometimes behind a pad.
pub(super) fn sliding_window(s: &Scope, mut x: Value) -> Result<Values> {
    let op = s.reducing_op(s.b.element(x));
    let init = s.init(op, s.b.element(x))?;
    if s.dice.percent(30) {
        let amounts = |_| PadDimension { low: s.dice.signed(0..=5), high: s.dice.signed(-1..=3), interior: 0 };
        x = s.b.pad(x, init, &(0..s.b.rank(x)).map(amounts).collect::<Vec<_>>())?;
    }
    let along = |whole: usize| {
        let size = if s.dice.percent(70) { s.dice.count(1..=whole.max(1)) } else { 1 };
        let padding = || s.dice.pick(&[0, size as i64 / 2, size as i64 - 1]);
        let stride = s.dice.pick(&[1, 1, 1, 2]);
        WindowDimension { low: padding(), high: padding(), stride, ..WindowDimension::of_size(size) }
    };
    let window: Window = s.b.dims(x).into_iter().map(along).collect();
    afford(s.b.shape(x).count() * window.iter().map(|dimension| dimension.size).product::<usize>(), 500_000)?;
    one(s.b.reduce_window(op, x, init, window))
}

pub(super) fn select_and_scatter(s: &Scope, x: Value) -> Result<Values> {
    let element = s.b.element(x);
    let window = s.pooling_window(x);
    afford(s.b.shape(x).count(), 20_000)?;
    let init = s.scalar(element)?;
    let source = s.like(&s.b.shape(s.b.reduce_window(Add, x, init, window.clone())?))?;
    let compare = comparison(s.dice.pick(&[Direction::Ge, Direction::Ge, Direction::Gt, Direction::Le]), false);
    let select = Builder::region(vec![Shape::scalar(element); 2], |b, x| b.push(compare, x))?;
    let scatter = Builder::reducer(s.dice.pick(&[Add, s.reducing_op(element)]), element)?;
    s.b.push(Op::SelectAndScatter { window, select, scatter }, &[x, source, init])
}

pub(super) fn cumulative(s: &Scope, x: Value) -> Result<Values> {
    let (reducer, inputs, _) = s.reduction(x)?;
    s.b.push(Op::Cumulative { dimension: s.dimension(x)?, reverse: s.dice.percent(30), reducer }, &inputs)
}

pub(super) fn sort(s: &Scope, x: Value) -> Result<Values> {
    let dimension = s.dimension(x)?;
    let shape = s.b.shape(x);
    if s.dice.percent(30) {
        return s.b.push(Op::TopK(s.dice.count(0..=shape.dims[shape.rank() - 1].min(40))), &[x]);
    }
    afford(shape.count(), 10_000)?;
    let mut operands = vec![x];
    while s.dice.percent(40) {
        operands.push(s.like(&shape.with_element(s.element()))?);
    }
    let direction = s.dice.pick(&[Direction::Lt, Direction::Gt]);
    let keys = s.dice.count(1..=operands.len());
    let total_order = s.dice.percent(60);
    let parameters = operands.iter().flat_map(|&operand| vec![Shape::scalar(s.b.element(operand)); 2]);
    let comparator = Builder::region(parameters, |b, x| {
        let compare = |direction, key: usize| {
            b.apply(comparison(direction, total_order && b.element(x[2 * key]).is_float()), &x[2 * key..][..2])
        };
        let earlier = |later, key| b.or(compare(direction, key)?, b.and(compare(Direction::Eq, key)?, later)?);
        Ok([(0..keys - 1).rev().try_fold(compare(direction, keys - 1)?, earlier)?])
    })?;
    s.b.push(Op::Sort { dimension, comparator }, &operands)
}
