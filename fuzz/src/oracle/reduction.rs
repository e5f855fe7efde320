//! Errors of ops that combine many elements. One bound serves the whole result.

use luffer_hlo::summation::SHORT_RUN;
use luffer_hlo::{BinaryOp, Computation, Convolution, ElementType, Op, Tensor, WindowDimension};

use super::elementwise::product;
use super::{Ball, Limits, UNKNOWN, magnitudes, parts};

/// What is known of all the finite numbers in some tensors.
struct Summary {
    largest: f64,
    radius: f64,
    /// A power of two that divides them all.
    grain: f64,
    all_finite: bool,
}

impl Summary {
    fn of<'a>(balls: impl IntoIterator<Item = &'a Ball>) -> Self {
        let mut summary = Self { largest: 0.0, radius: 0.0, grain: f64::MAX, all_finite: true };
        for ball in balls {
            for x in parts(&ball.center) {
                summary.all_finite &= x.is_finite();
                if x.is_finite() && x != 0.0 {
                    let size = x.abs();
                    let bits = x.abs().to_bits();
                    let lowest_bit = if bits << 12 == 0 { size } else { size - f64::from_bits(bits & (bits - 1)) };
                    (summary.largest, summary.grain) = (summary.largest.max(size), summary.grain.min(lowest_bit));
                }
            }
            if !ball.is_exact() {
                summary.radius = ball.radii().into_iter().fold(summary.radius, f64::max);
            }
        }
        summary
    }
}

pub(super) fn bound(op: &Op, x: &[Ball], center: Tensor) -> Ball {
    let all_exact = x.iter().all(Ball::is_exact);
    let taps = |window: &[WindowDimension]| window.iter().map(|dimension| dimension.size).product::<usize>();
    let shape = x[0].center.shape();
    let is_ordered = |comparator: Option<&Computation>| {
        let is_partial = |op: &Op| matches!(op, Op::Compare { total_order: false, .. });
        let is_total = comparator.is_none_or(|region| !region.instructions().iter().any(|inner| is_partial(&inner.op)));
        x.iter().all(|x| is_total && x.untouched || !x.has_nan())
    };
    let errors = match op {
        Op::Sort { comparator, .. } if all_exact && is_ordered(Some(comparator)) => Some((0.0, 0.0)),
        Op::TopK(_) if all_exact && is_ordered(None) => Some((0.0, 0.0)),
        Op::Sort { .. } | Op::TopK(_) => None,
        _ if !center.element().real().is_float() => all_exact.then_some((0.0, 0.0)),
        Op::Dot { dimensions, element } => {
            products(x, shape.sizes(&dimensions.lhs_contracting).iter().product(), *element)
        }
        Op::Convolution(convolution) => return convolved(convolution, x, center),
        Op::Reduce { dimensions, reducer } => {
            reduced(reducer, x, 1 + shape.sizes(dimensions).iter().product::<usize>())
        }
        Op::ReduceWindow { window, reducer } => reduced(reducer, x, 1 + taps(window)),
        Op::Cumulative { dimension, reducer, .. } => reduced(reducer, x, shape.dims[*dimension]),
        Op::SelectAndScatter { window, scatter, .. } if x[0].is_exact() => {
            combined(scatter, &x[1..], Terms::in_order(1 + taps(window)), shape.element)
        }
        Op::Scatter { combiner, dimensions } if x[x.len() / 2].is_exact() => {
            let indices = x[x.len() / 2].center.shape();
            let mut data = x.to_vec();
            data.remove(x.len() / 2);
            let windows: usize =
                indices.sizes(&indices.dimensions_except(&[&[dimensions.index_vector]])).iter().product();
            combined(combiner, &data, Terms::in_order(1 + windows), shape.element)
        }
        Op::Fft { lengths, .. } => {
            let input = Summary::of(x);
            let terms = 4.0 * lengths.iter().product::<usize>() as f64;
            let limits = limits(shape.element);
            let size = terms * input.largest;
            let is_tame = input.all_finite && terms * size < limits.greatest;
            is_tame.then_some((terms * input.radius, 8.0 * limits.epsilon * size + terms * limits.least))
        }
        Op::Cholesky { .. } | Op::TriangularSolve(_) if all_exact && is_dominant(&x[0].center) => {
            let input = Summary::of(x);
            let limits = limits(shape.element);
            let n = shape.dims[shape.rank() - 1] as f64;
            let is_tame = input.all_finite && 8.0 * input.largest < limits.greatest && !shape.element.is_narrow_float();
            is_tame.then_some((0.0, 8.0 * n * (limits.epsilon * input.largest + limits.least)))
        }
        _ => None,
    };
    uniform(center, errors)
}

fn uniform(center: Tensor, errors: Option<(f64, f64)>) -> Ball {
    match errors {
        Some((0.0, 0.0)) => Ball::exact(center),
        _ => Ball::rounded(center, |_| errors.unwrap_or((UNKNOWN, 0.0))),
    }
}

fn convolved(convolution: &Convolution, x: &[Ball], center: Tensor) -> Ball {
    let (input, filter) = (Summary::of(&x[..1]), Summary::of(&x[1..]));
    let features = x[1].center.dims()[convolution.filter.feature];
    let terms = features * convolution.window.iter().map(|dimension| dimension.size).product::<usize>();
    // Winograd's form adds and subtracts neighbouring pixels, and quarters weights.
    let may_transform = terms == 9 * features && features >= 16;
    // Padding and holes may be skipped, or multiplied by the filter.
    let is_finite = filter.all_finite && (input.all_finite || !may_transform);
    let errors =
        products(x, if may_transform { 64 * features } else { terms }, convolution.element).filter(|_| is_finite);
    let limits = limits(convolution.element);
    let slack = (terms as f64 + 2.0).powi(2) * (limits.epsilon * input.largest * filter.largest + limits.least);
    Ball { slack, ..uniform(center, errors) }
}

fn limits(element: ElementType) -> Limits {
    Limits::of(element.real().float_format().expect("the element is a float"))
}

/// The type in which contractions, and plain sums and products, accumulate.
fn widened(element: ElementType) -> ElementType {
    if element.is_narrow_float() { ElementType::F32 } else { element }
}

/// How many terms a sum has, and how many roundings may each lose half a unit in the last place of the whole.
#[derive(Clone, Copy)]
struct Terms {
    count: usize,
    roundings: usize,
}

impl Terms {
    /// Both the evaluator and the code under test may round at each term.
    fn in_order(count: usize) -> Self {
        Self { count, roundings: 2 * count }
    }

    /// Up to two short runs in compiled code and one in the evaluator, whose partial sums are on average half of the
    /// whole; and the few additions that combine the runs.
    fn in_runs(count: usize) -> Self {
        Self { count, roundings: (2 * count).min(2 * SHORT_RUN) }
    }
}

/// The inherited and the own error of a sum. It is exact if every partial sum is.
fn sum(each: Summary, terms: Terms, accumulator: ElementType) -> Option<(f64, f64)> {
    let limits = limits(accumulator);
    let count = terms.count as f64;
    let share = terms.roundings as f64 * limits.epsilon / 2.0;
    let size = count * (each.largest + each.radius);
    let inherited = count * each.radius;
    let is_exact = inherited == 0.0 && size * limits.epsilon <= each.grain && each.grain >= limits.least;
    let own = if is_exact { 0.0 } else { share * size + count * limits.least };
    (size + own < limits.greatest && (is_exact || share < 0.5)).then_some((inherited, own))
}

fn products(operands: &[Ball], terms: usize, element: ElementType) -> Option<(f64, f64)> {
    let [x, y] = [0, 1].map(|side| Summary::of(&operands[side..=side]));
    let each = Summary {
        largest: x.largest * y.largest,
        radius: product(x.largest, x.radius, y.largest, y.radius),
        grain: x.grain * y.grain,
        all_finite: x.all_finite && y.all_finite,
    };
    if element.is_complex() && !each.all_finite {
        return None;
    }
    sum(each, Terms::in_order(terms * if element.is_complex() { 2 } else { 1 }), widened(element))
}

/// Of a reduction, a window or a scan.
fn reduced(reducer: &Computation, data: &[Ball], terms: usize) -> Option<(f64, f64)> {
    combined(reducer, data, Terms::in_runs(terms), widened(data[0].center.element()))
}

fn combined(reducer: &Computation, data: &[Ball], terms: Terms, accumulator: ElementType) -> Option<(f64, f64)> {
    let is_variadic = reducer.results().len() > 1 && !reducer.instructions().is_empty();
    match reducer.as_binary() {
        Some(BinaryOp::Add) => sum(Summary::of(data), terms, accumulator),
        Some(BinaryOp::Max | BinaryOp::Min) => Some((Summary::of(data).radius, 0.0)),
        Some(BinaryOp::Mul) => {
            let each = Summary::of(data);
            let limits = limits(accumulator);
            let terms = terms.count as f64;
            let size = each.largest.max(1.0).powf(terms);
            let grain = each.grain.min(1.0).powf(terms);
            let is_exact = size * limits.epsilon <= grain && grain >= limits.least && size < limits.greatest;
            (each.radius == 0.0 && is_exact).then_some((0.0, 0.0))
        }
        // The generated variadic reducers that do arithmetic add each operand up apart.
        None if reducer.instructions().iter().all(|inner| inner.op == Op::Binary(BinaryOp::Add)) && is_variadic => {
            sum(Summary::of(data), terms, accumulator)
        }
        _ => data.iter().all(Ball::is_exact).then_some((0.0, 0.0)),
    }
}

/// Whether diagonals are at least 1, and the rest of any row or column sums to less than a half.
fn is_dominant(matrices: &Tensor) -> bool {
    let n = matrices.dims()[matrices.dims().len() - 1];
    let suits = |(index, size): (usize, f64)| {
        if (index % (n * n)).is_multiple_of(n + 1) { size >= 1.0 } else { size * (n as f64) < 0.5 }
    };
    magnitudes(matrices).into_iter().enumerate().all(suits)
}
