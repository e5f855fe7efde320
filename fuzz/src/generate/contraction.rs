//! Products, convolutions and linear algebra.

use luffer_hlo::ElementType::{self, *};
use luffer_hlo::{
    BinaryOp, Builder, Contraction, Packing, TriangularSolve, Value, Values, Window, WindowDimension, ensure,
};
use luffer_hlo::{Convolution, ConvolutionLayout, Dims, DotDimensions, FftKind, MatrixForm, Op, Result, Shape, Tensor};

use super::{Scope, afford, one};
use crate::program::Role;

impl Scope<'_> {
    fn accumulator(&self, element: ElementType) -> ElementType {
        match element {
            I8 | U8 | I16 if self.dice.percent(70) => I32,
            F16 | Bf16 if self.dice.percent(50) => F32,
            _ => element,
        }
    }

    /// The reference takes far longer over a product that is not of floats.
    fn if_affordable(&self, product: Value, depth: usize) -> Result<Values> {
        let shape = self.b.shape(product);
        let most = self.style.budget * if shape.element.is_float() { 500 } else { 30 };
        afford(shape.count() * depth, most)?;
        one(Ok(product))
    }

    /// How a window moves along `size` elements: usually as in a network, otherwise in any way.
    pub(super) fn window_dimension(&self, size: usize, usual: bool) -> WindowDimension {
        let dice = self.dice;
        let taps = dice.pick(&[1, 2, 3, 3, 3, 4, 5, 7]).min(size + 1);
        let plain = WindowDimension { stride: dice.pick(&[1, 1, 1, 2, 2, 3]), ..WindowDimension::of_size(taps) };
        if usual {
            let padding = if taps > size || dice.percent(70) { taps as i64 - 1 } else { 0 };
            return WindowDimension { low: padding / 2, high: padding - padding / 2, ..plain };
        }
        let edge = || dice.pick(&[-2, -1, 0, 0, 1, 1, 2, 3, 6]);
        let dilation = || dice.pick(&[1, 1, 1, 2, 3]);
        let any =
            WindowDimension { low: edge(), high: edge(), lhs_dilation: dilation(), rhs_dilation: dilation(), ..plain };
        if dice.percent(3) {
            let far = dice.far();
            let spread = (taps - 1) * far;
            let dilated = size.saturating_sub(1) * far;
            return dice.pick(&[
                WindowDimension { stride: far, low: far as i64, high: 2 * far as i64, ..any },
                WindowDimension { rhs_dilation: far, low: spread as i64, ..plain },
                WindowDimension { lhs_dilation: far, stride: far, high: taps as i64, ..plain },
                WindowDimension { lhs_dilation: far, high: 7 - dilated as i64, ..plain },
            ]);
        }
        let is_empty = any.output_size(size) == Ok(0);
        if is_empty && dice.percent(90) { self.window_dimension(size, true) } else { any }
    }

    fn layout(&self, spatial: usize, usual: [fn(usize) -> ConvolutionLayout; 2]) -> ConvolutionLayout {
        let order: Dims = self.dice.shuffled(0..spatial + 2);
        let any = ConvolutionLayout { batch: order[0], feature: order[1], spatial: order[2..].into() };
        self.dice.pick(&[usual[0](spatial), usual[1](spatial), any])
    }

    fn divisor(&self, size: usize) -> usize {
        self.dice.pick(&(1..=size.max(1)).filter(|&divisor| size.is_multiple_of(divisor)).collect::<Vec<_>>())
    }
}

pub(super) fn dot(s: &Scope, x: Value) -> Result<Values> {
    let dice = s.dice;
    let shape = s.b.shape(x);
    let order = dice.often_shuffled(0..shape.rank());
    let contracted = dice.pick(&[0, 1, 1, 1, 1, 1, 2]).min(shape.rank());
    let (rest, contracting) = order.split_at(shape.rank() - contracted);
    let batch = &rest[..dice.pick(&[0, 0, 0, 1, 1, 2]).min(rest.len())];

    let mut sizes = [shape.sizes(batch), shape.sizes(contracting)].concat();
    let depth: usize = shape.sizes(contracting).iter().product();
    let mut largest = sizes.iter().product::<usize>().max(shape.count() / depth.max(1));
    for _ in 0..dice.pick(&[0, 1, 1, 1, 1, 2]) {
        sizes.push(s.size_beside(largest / 2));
        largest *= sizes[sizes.len() - 1];
    }
    let places = dice.often_shuffled(0..sizes.len());
    let mut other = shape.with_dims(&sizes);
    places.iter().zip(&sizes).for_each(|(&place, &size)| other.dims[place] = size);
    let other = s.like(&other)?;

    let mut sides = [(x, batch, contracting), (other, &places[..batch.len()], &places[batch.len()..][..contracted])];
    if dice.percent(30) {
        sides.reverse();
    }
    let [lhs, rhs] = sides;
    let dimensions = Box::new(DotDimensions {
        lhs_batch: lhs.1.into(),
        rhs_batch: rhs.1.into(),
        lhs_contracting: lhs.2.into(),
        rhs_contracting: rhs.2.into(),
    });
    if shape.element.is_integer() && dice.percent(15) {
        let packing = dice.pick(Packing::ALL);
        let step = Builder::region([I32, U32, U32].map(Shape::scalar), |b, x| {
            Ok([b.add(x[0], b.apply(Op::DotAdd(packing), &[x[1], x[2], b.scalar(I32, 0)?])?)?])
        })?;
        let contraction = Contraction { product: Op::Dot { dimensions, element: I32 }, more_lhs: 0, step };
        let operands = [s.b.convert(lhs.0, U32)?, s.b.convert(rhs.0, U32)?];
        return s.if_affordable(s.b.apply(Op::Contract(Box::new(contraction)), &operands)?, 8 * depth);
    }
    s.if_affordable(s.b.apply(Op::Dot { dimensions, element: s.accumulator(shape.element) }, &[lhs.0, rhs.0])?, depth)
}

pub(super) fn convolution(s: &Scope, x: Value) -> Result<Values> {
    use ConvolutionLayout as Layout;
    let dice = s.dice;
    let suits = s.b.rank(x) > 2 || s.b.rank(x) == 2 && dice.percent(10);
    let x = if suits { x } else { s.like(&s.b.shape(x).with_dims(&s.dims(dice.pick(&[3, 4, 4, 5]))))? };
    let shape = s.b.shape(x);
    let spatial = s.b.rank(x) - 2;
    let earlier = s.b.so_far().instructions().iter().rev().find_map(|instruction| match &instruction.op {
        Op::Convolution(earlier) if earlier.window.len() == spatial => Some(earlier.output.clone()),
        _ => None,
    });
    let activations = || s.layout(spatial, [Layout::channels_first, Layout::channels_last]);
    let input = earlier.filter(|_| dice.percent(80)).unwrap_or_else(activations);
    let output = if dice.percent(75) { input.clone() } else { activations() };
    let filter = s.layout(spatial, [Layout::channels_first, Layout::filter_spatial_first]);

    let usual = dice.percent(55);
    let pointwise = dice.percent(15);
    let along = |&dimension: &usize| match pointwise {
        true => WindowDimension::of_size(1),
        false => {
            WindowDimension { reversed: !usual && dice.percent(25), ..s.window_dimension(shape.dims[dimension], usual) }
        }
    };
    let window: Window = input.spatial.iter().map(along).collect();
    let features = shape.dims[input.feature];
    let (feature_groups, batch_groups) = match dice.count(0..=9) {
        0 | 1 => (features.max(1), 1),
        2 | 3 => (s.divisor(features), 1),
        4 => (1, s.divisor(shape.dims[input.batch])),
        _ => (1, 1),
    };
    let groups = feature_groups * batch_groups;
    let depth = features / feature_groups * window.iter().map(|dimension| dimension.size).product::<usize>();
    let is_depthwise = groups > 1 && groups == features && dice.percent(70);
    let outputs = if is_depthwise { 1 } else { s.size_beside(groups * depth.max(shape.count() / features.max(1)) / 2) };

    let mut weights = shape.clone();
    (weights.dims[filter.batch], weights.dims[filter.feature]) = (groups * outputs, features / feature_groups);
    filter.spatial.iter().zip(&window).for_each(|(&dimension, window)| weights.dims[dimension] = window.size);
    let element = s.accumulator(shape.element);
    let convolution = Convolution { window, input, filter, output, feature_groups, batch_groups, element };
    s.if_affordable(s.b.convolution(x, s.like(&weights)?, convolution)?, depth)
}

/// A layer of an image network: many features over few pixels, then a scale and a bias for each.
pub(super) fn layer(s: &Scope, x: Value) -> Result<Values> {
    let Scope { b, dice, .. } = *s;
    let element = dice.pick(&[F32, F32, F32, F64]);
    let layout = ConvolutionLayout::channels_first(2);
    let ([features, columns], size) = ([(); 2].map(|()| dice.pick(&[16, 32, 32, 33, 40])), dice.pick(&[1, 3, 3]));
    let image = Shape::new(element, &[dice.count(1..=2), features, dice.count(1..=8), dice.count(1..=8)]);
    let x = if b.rank(x) == 4 && b.dims(x)[1] == features { b.convert(x, element)? } else { s.like(&image)? };
    afford(b.shape(x).count(), 10_000)?;
    let weight = |dims: &[usize]| {
        let tensor = dice.tensor(&Shape::new(element, dims), s.style.wild / 2)?;
        if s.depth == 0 { Role::Weight.introduce(b, tensor) } else { s.given(tensor) }
    };
    let along =
        |_| WindowDimension { low: dice.signed(0..=1), high: dice.signed(0..=1), ..WindowDimension::of_size(size) };
    let (window, [input, filter, output]) = ((0..2).map(along).collect(), [(); 3].map(|()| layout.clone()));
    let convolution = Convolution { window, input, filter, output, feature_groups: 1, batch_groups: 1, element };
    let mut y = b.convolution(x, weight(&[columns, features, size, size])?, convolution)?;
    for op in [BinaryOp::Add, BinaryOp::Mul, BinaryOp::Max].into_iter().filter(|_| dice.percent(50)) {
        y = b.binary(op, y, b.broadcast(weight(&[columns])?, &b.dims(y), &[1])?)?;
    }
    one(Ok(y))
}

/// Works on matrices with a dominant diagonal, whose errors have a bound.
pub(super) fn linear_algebra(s: &Scope, x: Value) -> Result<Values> {
    let dice = s.dice;
    let mut shape = s.b.shape(x);
    let rank = s.b.rank(x);
    ensure!(rank >= 2, "expected matrices");
    let left_side = dice.percent(50);
    let n = shape.dims[rank - 1 - usize::from(left_side)];
    shape.dims[rank - 2..].fill(n);
    afford(n * shape.count().max(s.b.shape(x).count()), 300_000)?;
    let entry = |index: usize| match index % (n * n) % (n + 1) {
        0 => dice.count(2..=5) as f64 / 2.0,
        _ => dice.signed(-3..=3) as f64 / (8 * n.next_power_of_two()) as f64,
    };
    let a = s.given(Tensor::from_f64s(shape.clone(), &(0..shape.count()).map(entry).collect::<Vec<_>>())?)?;
    let lower = dice.percent(50);
    let unit_diagonal = dice.percent(30);
    let form = dice.pick(MatrixForm::ALL);
    let a = if dice.percent(40) { s.b.apply(Op::Cholesky { lower }, &[a])? } else { a };
    let solution =
        s.b.apply(Op::TriangularSolve(TriangularSolve { left_side, lower, unit_diagonal, form }), &[a, x])?;
    Ok(Values::from_slice(&[a, solution]))
}

pub(super) fn fft(s: &Scope, x: Value) -> Result<Values> {
    let kind = s.dice.pick(FftKind::ALL);
    let dims = s.b.dims(x);
    let mut lengths = Dims::from_slice(&dims[s.dimension(x)?..]);
    if let (FftKind::RealInverse, Some(last)) = (kind, lengths.last_mut()) {
        *last = (2 * *last).saturating_sub(s.dice.count(1..=2));
    }
    let real = if s.b.element(x).real() == F64 { F64 } else { F32 };
    let element = real.complex().filter(|_| kind != FftKind::RealForward).unwrap_or(real);
    s.b.push(Op::Fft { kind, lengths }, &[s.fit(x, &Shape::new(element, &dims))?])
}
