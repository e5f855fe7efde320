//! One step of a program with run-time sizes. Each builds on a recent value, and an error means that it does not suit
//! it.

use luffer_hlo::ElementType::{Bool, I32, I64};
use luffer_hlo::*;

use crate::generate::Dice;
use crate::generate::encoded::Encoder;

pub(super) struct Scope<'a> {
    pub b: &'a Builder,
    pub dice: &'a Dice,
    pub pool: &'a [Value],
    pub palette: &'a [Size],
    pub budget: usize,
}

type Step = fn(&Scope, Value) -> Result<Value>;

const STEPS: &[Step] = &[
    arithmetic,
    arithmetic,
    choice,
    conversion,
    broadcast,
    transpose,
    reverse,
    reshape,
    reshape,
    slice,
    pad,
    concatenate,
    concatenate,
    dynamic_slice,
    update_slice,
    gather,
    scatter,
    dot,
    dot,
    dot,
    attention,
    encoded,
    convolution,
    convolution,
    window,
    reduce,
    reduce,
    normalize,
    arg_max,
    cumulative,
    rank,
    control,
];

impl Scope<'_> {
    pub fn step(&self) -> Result<Value> {
        let x = if self.dice.percent(75) { self.pool[self.pool.len() - 1] } else { self.dice.pick(self.pool) };
        let value = self.dice.pick(STEPS)(self, x)?;
        ensure!(self.b.rank(value) < 6, "the rank is too high");
        self.afford(&self.b.sizes(value), 1)?;
        Ok(value)
    }

    fn afford(&self, sizes: &[Size], budgets: usize) -> Result<()> {
        let count = sizes.iter().map(Size::capacity).fold(1, usize::saturating_mul);
        ensure!(count <= self.budget.saturating_mul(3 * budgets), "{count} elements are over the budget");
        Ok(())
    }

    fn size(&self) -> Size {
        self.dice.pick(self.palette)
    }

    fn dimension(&self, x: Value) -> Result<usize> {
        ensure!(self.b.rank(x) > 0, "a scalar has no dimension");
        Ok(self.dice.count(0..=self.b.rank(x) - 1))
    }

    fn number(&self, like: Value) -> Result<Value> {
        self.b.scalar(self.b.element(like), self.dice.signed(0..=3))
    }

    /// Small integers that follow from their positions.
    fn pattern(&self, element: ElementType, sizes: &[Size]) -> Result<Value> {
        let b = self.b;
        self.afford(sizes, 1)?;
        let mut sum = b.term(b.broadcast_sized(b.scalar(I32, self.dice.signed(0..=6))?, sizes, &[])?);
        for dimension in 0..sizes.len() {
            sum = sum + b.term(b.iota_sized(I32, sizes, dimension)?) * self.dice.signed(1..=5);
        }
        b.apply(Op::Barrier, &[(sum % 7 - 3).convert(element).value()?])
    }

    /// A value of these sizes: an old one, cropped and padded, or a new one.
    fn like(&self, element: ElementType, sizes: &[Size]) -> Result<Value> {
        let b = self.b;
        let old = self.dice.pick(self.pool);
        if b.rank(old) != sizes.len() || self.dice.percent(35) {
            return self.pattern(element, sizes);
        }
        let fit = |x: Value, (dimension, size): (usize, &Size)| {
            let fitted = b.pad_sized(x, self.number(x)?, dimension, Size::ZERO, size - &b.sizes(x)[dimension])?;
            self.afford(&b.sizes(fitted), 4).map(|()| fitted)
        };
        sizes.iter().enumerate().try_fold(b.convert(old, element)?, fit)
    }

    fn beside(&self, x: Value) -> Result<Value> {
        self.like(self.b.element(x), &self.b.sizes(x))
    }

    /// `x`'s sizes with one replaced.
    fn sizes_with(&self, x: Value, dimension: usize, size: Size) -> Sizes {
        let mut sizes = self.b.sizes(x);
        sizes[dimension] = size;
        sizes
    }

    fn starts(&self, rank: usize) -> Result<Vec<Value>> {
        let start = |_| match self.dice.count(0..=2) {
            0 => self.b.size(self.dice.signed(-1..=3)),
            1 => self.b.size(self.size()),
            _ => self.b.apply(Op::Barrier, &[self.b.size(self.dice.signed(-1..=40))?]),
        };
        (0..rank).map(start).collect()
    }

    fn window(&self) -> WindowDimension {
        let dice = self.dice;
        let [stride, lhs_dilation, rhs_dilation] =
            [30, 10, 10].map(|chance| if dice.percent(chance) { dice.count(2..=3) } else { 1 });
        let [low, high] = [(); 2].map(|()| dice.pick(&[0, 0, 1, 1, 1, 2, -1]));
        WindowDimension {
            stride,
            low,
            high,
            lhs_dilation,
            rhs_dilation,
            ..WindowDimension::of_size(dice.pick(&[1, 2, 3, 3, 3]))
        }
    }

    fn reducer(&self, x: Value) -> BinaryOp {
        match self.b.element(x) {
            Bool => self.dice.pick(&[BinaryOp::And, BinaryOp::Or, BinaryOp::Xor]),
            element if element.is_complex() => BinaryOp::Add,
            _ => self.dice.pick(&[BinaryOp::Add, BinaryOp::Add, BinaryOp::Max, BinaryOp::Min]),
        }
    }
}

fn arithmetic(s: &Scope, x: Value) -> Result<Value> {
    let other = if s.dice.percent(20) { s.b.convert(s.b.size(s.size())?, s.b.element(x))? } else { s.beside(x)? };
    s.b.binary(s.dice.pick(&[BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Max]), x, other)
}

fn choice(s: &Scope, x: Value) -> Result<Value> {
    s.b.select(s.b.ne(x, s.beside(x)?)?, x, s.beside(x)?)
}

fn conversion(s: &Scope, x: Value) -> Result<Value> {
    use ElementType::*;
    let element = s.dice.pick(&[F32, F32, F32, I32, F64, I8, U16, Bool, F16]);
    if s.b.element(x).is_integer() && s.dice.percent(30) {
        s.b.bitcast(x, s.dice.pick(&[U8, U32]))
    } else {
        s.b.convert(x, element)
    }
}

fn broadcast(s: &Scope, x: Value) -> Result<Value> {
    let mut sizes = s.b.sizes(x);
    let new = s.dice.count(0..=sizes.len());
    sizes.insert(new, s.size());
    s.b.broadcast_sized(x, &sizes, &(0..sizes.len()).filter(|&d| d != new).collect::<Dims>())
}

fn transpose(s: &Scope, x: Value) -> Result<Value> {
    s.b.transpose(x, &s.dice.shuffled::<_, Dims>(0..s.b.rank(x)))
}

fn reverse(s: &Scope, x: Value) -> Result<Value> {
    s.b.reverse(x, &s.dice.subset(0..s.b.rank(x)))
}

/// The same factors in any order, of which some neighbours are merged.
fn reshape(s: &Scope, x: Value) -> Result<Value> {
    let own = s.b.sizes(x);
    let mut sizes = Sizes::new();
    for dimension in s.dice.often_shuffled(0..own.len()) {
        match sizes.last_mut().filter(|_| s.dice.percent(40)) {
            Some(last) => *last = &*last * &own[dimension],
            None => sizes.push(own[dimension].clone()),
        }
    }
    if s.dice.percent(30) {
        sizes.insert(s.dice.count(0..=sizes.len()), Size::ONE);
    }
    let reshaped = s.b.reshape_sized(x, &sizes)?;
    if s.dice.percent(30) { s.b.reshape_sized(arithmetic(s, reshaped)?, &own) } else { Ok(reshaped) }
}

fn slice(s: &Scope, x: Value) -> Result<Value> {
    let dimension = s.dimension(x)?;
    let size = s.b.sizes(x)[dimension].clone();
    let [start, end] = [(); 2].map(|()| {
        let few = s.dice.signed(0..=2);
        s.dice.pick(&[few.into(), &size - few, s.size(), size.div_floor(2)]).max(0).min(&size)
    });
    let stride = s.dice.pick(&[1, 1, 1, 2, 3]);
    let (start, end) = s.dice.pick(&[(start.clone(), end.clone()), (Size::ZERO, end), (start, size)]);
    s.b.slice_sized(x, dimension, start.clone(), (end - start).max(0).div_ceil(stride as i64), stride)
}

fn pad(s: &Scope, x: Value) -> Result<Value> {
    let few = || s.dice.signed(-1..=3);
    if s.dice.percent(50) {
        let amounts = |_| PadDimension { low: few(), high: few(), interior: s.dice.pick(&[0, 0, 0, 1]) };
        return s.b.pad(x, s.number(x)?, &(0..s.b.rank(x)).map(amounts).collect::<Vec<_>>());
    }
    let [low, high] = [(); 2].map(|()| s.dice.pick(&[few().into(), s.size(), s.size() - 2]));
    s.b.pad_sized(x, s.number(x)?, s.dimension(x)?, low, high)
}

fn concatenate(s: &Scope, x: Value) -> Result<Value> {
    let dimension = s.dimension(x)?;
    let part = |_| s.like(s.b.element(x), &s.sizes_with(x, dimension, s.size()));
    let mut parts = (0..s.dice.pick(&[1, 1, 2])).map(part).collect::<Result<Vec<_>>>()?;
    parts.insert(s.dice.pick(&[0, 0, 1]), x);
    s.b.concatenate(&parts, dimension)
}

fn part_of(s: &Scope, x: Value) -> Sizes {
    s.b.sizes(x)
        .into_iter()
        .map(|size| s.dice.pick(&[size.clone(), size.clone(), Size::ONE, size.min(s.size())]))
        .collect()
}

fn dynamic_slice(s: &Scope, x: Value) -> Result<Value> {
    s.b.dynamic_slice_sized(x, &s.starts(s.b.rank(x))?, &part_of(s, x))
}

fn update_slice(s: &Scope, x: Value) -> Result<Value> {
    s.b.dynamic_update_slice(x, s.like(s.b.element(x), &part_of(s, x))?, &s.starts(s.b.rank(x))?)
}

/// Indices into one dimension of `x`, which stand in its place among the windows.
fn lookup(s: &Scope, x: Value) -> Result<(usize, Value, IndexDimensions)> {
    let dimension = s.dimension(x)?;
    let indices = (s.b.term(s.pattern(s.dice.pick(&[I32, I64]), &[s.size()])?) * s.dice.signed(1..=9) + 2).value()?;
    let dimensions = IndexDimensions {
        window: (0..s.b.rank(x)).filter(|&other| other != dimension).collect(),
        collapsed: Dims::from_slice(&[dimension]),
        index_map: Dims::from_slice(&[dimension]),
        index_vector: 1,
        ..IndexDimensions::default()
    };
    Ok((dimension, indices, dimensions))
}

fn gather(s: &Scope, x: Value) -> Result<Value> {
    let (dimension, indices, dimensions) = lookup(s, x)?;
    s.b.gather_sized(x, indices, dimensions, &s.sizes_with(x, dimension, Size::ONE))
}

fn scatter(s: &Scope, x: Value) -> Result<Value> {
    let (dimension, indices, dimensions) = lookup(s, x)?;
    let updates = s.like(s.b.element(x), &s.sizes_with(x, dimension, s.b.sizes(indices)[0].clone()))?;
    s.b.scatter(x, indices, updates, dimensions, Builder::reducer(s.reducer(x), s.b.element(x))?)
}

fn dot(s: &Scope, x: Value) -> Result<Value> {
    let own = s.b.sizes(x);
    let order = s.dice.often_shuffled(0..own.len());
    let (rest, contracting) = order.split_at(own.len() - s.dice.pick(&[1, 1, 1, 2]).min(own.len()));
    let batch = &rest[..s.dice.pick(&[0, 0, 1, 2]).min(rest.len())];
    let columns = s.size();
    s.afford(&[&own[..], std::slice::from_ref(&columns)].concat(), 30)?;
    let roles: Sizes = batch.iter().chain(contracting).map(|&d| own[d].clone()).chain([columns]).collect();
    let places = s.dice.often_shuffled(0..roles.len());
    let mut sizes = roles.clone();
    places.iter().zip(roles).for_each(|(&place, size)| sizes[place] = size);
    let dimensions = DotDimensions {
        lhs_batch: batch.into(),
        rhs_batch: places[..batch.len()].into(),
        lhs_contracting: contracting.into(),
        rhs_contracting: places[batch.len()..][..contracting.len()].into(),
    };
    s.b.dot(x, s.like(s.b.element(x), &sizes)?, dimensions)
}

/// Two contractions around a reduction of rows, which run block by block.
fn attention(s: &Scope, x: Value) -> Result<Value> {
    let b = s.b;
    ensure!(b.rank(x) >= 2, "expected matrices");
    let last = b.rank(x) - 1;
    let sizes = s.sizes_with(x, last - 1, s.size());
    s.afford(&[&b.sizes(x)[..], &sizes[last - 1..last]].concat(), 30)?;
    let [keys, values] = [(); 2].map(|()| s.like(b.element(x), &sizes));
    let along = |rhs: usize| DotDimensions {
        lhs_batch: (0..last - 1).collect(),
        rhs_batch: (0..last - 1).collect(),
        lhs_contracting: Dims::from_slice(&[last]),
        rhs_contracting: Dims::from_slice(&[rhs]),
    };
    b.dot(less_reduced(s, b.dot(x, keys?, along(last))?, last)?, values?, along(last - 1))
}

fn convolution(s: &Scope, x: Value) -> Result<Value> {
    let b = s.b;
    ensure!(b.rank(x) > 0, "expected an image");
    let spatial = s.dice.count(1..=2).min(b.rank(x));
    let batch = s.dice.pick(&[Size::ONE, s.size()]);
    let pixels = &b.sizes(x)[b.rank(x) - spatial..];
    let [features, columns] = [(); 2].map(|()| s.dice.pick(&[1, 3, 4, 16, 32]));
    let layout = s.dice.pick(&[ConvolutionLayout::channels_first(spatial), ConvolutionLayout::channels_last(spatial)]);
    let mut sizes = Sizes::from_elem(batch, spatial + 2);
    sizes[layout.feature] = features.into();
    layout.spatial.iter().zip(pixels).for_each(|(&dimension, size)| sizes[dimension] = size.clone());
    s.afford(&[&sizes[..], &[columns.into()]].concat(), 10)?;
    let image = s.like(b.element(x), &sizes)?;
    let window: Window = (0..spatial).map(|_| s.window()).collect();
    let feature_groups = if features == columns && s.dice.percent(30) { features } else { 1 };
    let dims: Dims = [columns, features / feature_groups].into_iter().chain(window.iter().map(|it| it.size)).collect();
    let filter = b.constant(s.dice.tensor(&Shape { element: b.element(x), dims }, 0)?)?;
    let convolution = Convolution {
        window,
        input: layout.clone(),
        filter: ConvolutionLayout::channels_first(spatial),
        output: layout,
        feature_groups,
        batch_groups: 1,
        element: b.element(x),
    };
    b.convolution(image, filter, convolution)
}

/// A product or a convolution with an encoded weight, of floats that may be quantized too.
fn encoded(s: &Scope, _: Value) -> Result<Value> {
    let Scope { b, dice, .. } = *s;
    let [features, columns] = [(); 2].map(|()| dice.pick(&[8, 32, 36, 64]));
    let sizes = [dice.pick(&[Size::ONE, s.size()]), s.size(), features.into()];
    s.afford(&sizes, 1)?;
    let encoder = Encoder { b, dice, introduce: &|tensor| b.constant(tensor) };
    let x = s.like(ElementType::F32, &sizes)?;
    let x = if dice.percent(60) { encoder.activations(x)? } else { x };
    if dice.percent(50) {
        let weight = encoder.weight(&[features, columns], [0, 1], dice.pick(&[0, 0, 16, 32]))?;
        let dimensions =
            DotDimensions { lhs_contracting: [2][..].into(), rhs_contracting: [0][..].into(), ..Default::default() };
        return b.dot(x, weight, dimensions);
    }
    let window = s.window();
    let layout = ConvolutionLayout::channels_last(1);
    let feature_groups = if features == columns && dice.percent(50) { features } else { 1 };
    let weight = encoder.weight(&[columns, features / feature_groups, window.size], [1, 0], 0)?;
    let input = layout.clone();
    let filter = ConvolutionLayout::channels_first(1);
    let output = layout;
    let window = Window::from_elem(window, 1);
    b.convolution(
        x,
        weight,
        Convolution { window, input, filter, output, feature_groups, batch_groups: 1, element: ElementType::F32 },
    )
}

fn window(s: &Scope, x: Value) -> Result<Value> {
    let window = (0..s.b.rank(x)).map(|_| if s.dice.percent(60) { s.window() } else { WindowDimension::of_size(1) });
    s.b.reduce_window(s.reducer(x), x, s.number(x)?, window.collect())
}

fn reduce(s: &Scope, x: Value) -> Result<Value> {
    s.b.reduce(s.reducer(x), x, s.number(x)?, &s.dice.subset(0..s.b.rank(x)))
}

fn less_reduced(s: &Scope, x: Value, dimension: usize) -> Result<Value> {
    let reduced = s.b.reduce(s.reducer(x), x, s.number(x)?, &[dimension])?;
    s.b.sub(x, s.b.broadcast_like(reduced, x, &(0..s.b.rank(x)).filter(|&d| d != dimension).collect::<Dims>())?)
}

fn normalize(s: &Scope, x: Value) -> Result<Value> {
    less_reduced(s, x, s.dimension(x)?)
}

/// A reducer that is no single op.
fn arg_max(s: &Scope, x: Value) -> Result<Value> {
    let b = s.b;
    let dimension = s.dimension(x)?;
    let reducer = Builder::region(vec![Shape::scalar(I32); 4], |b, x| {
        let keeps = b.or(b.gt(x[0], x[2])?, b.and(b.eq(x[0], x[2])?, b.lt(x[1], x[3])?)?)?;
        Ok([b.select(keeps, x[0], x[2])?, b.select(keeps, x[1], x[3])?])
    })?;
    let operands =
        [b.convert(x, I32)?, b.iota_sized(I32, &b.sizes(x), dimension)?, b.scalar(I32, -9)?, b.scalar(I32, -1)?];
    Ok(b.push(Op::Reduce { dimensions: Dims::from_slice(&[dimension]), reducer }, &operands)?[1])
}

fn cumulative(s: &Scope, x: Value) -> Result<Value> {
    let reducer = Builder::reducer(s.reducer(x), s.b.element(x))?;
    s.b.apply(Op::Cumulative { dimension: s.dimension(x)?, reverse: s.dice.percent(40), reducer }, &[x])
}

fn rank(s: &Scope, x: Value) -> Result<Value> {
    let dimension = s.dimension(x)?;
    if s.dice.percent(60) {
        return Ok(s.dice.pick(&s.b.push(Op::TopK(s.dice.count(1..=2)), &[x])?));
    }
    let comparator = Builder::region(vec![Shape::scalar(I32); 2], |b, x| Ok([b.lt(x[0], x[1])?]))?;
    Ok(s.b.sort(&[s.b.convert(x, I32)?], dimension, comparator)?[0])
}

/// A branch, or a loop whose trip count is a size.
fn control(s: &Scope, x: Value) -> Result<Value> {
    let b = s.b;
    let state = [b.size(0)?, x, s.beside(x)?];
    let change = |b: &Builder, state: &[Value]| {
        let inner = Scope { b, pool: &state[1..], ..*s };
        s.dice.pick(&[arithmetic as Step, normalize, update_slice, |_, x| Ok(x)])(&inner, state[1])
    };
    if s.dice.percent(50) {
        let branches = [(); 2].map(|()| b.region_like(&state, |b, state| Ok([change(b, state)?])));
        let index = b.convert(b.size(s.size() - 3)?, I32)?;
        return Ok(b.case(index, branches.into_iter().collect::<Result<_>>()?, &state)?[0]);
    }
    let condition = b.region_like(&state, |b, state| Ok([b.lt(state[0], b.size(s.size().min(3))?)?]))?;
    let body = b.region_like(&state, |b, state| Ok([b.add(state[0], b.size(1)?)?, change(b, state)?, state[2]]))?;
    Ok(b.while_loop(&state, condition, body)?[1])
}
