//! Reductions, scans and ranking.

use luffer_hlo::gradient::Backward;
use luffer_hlo::{
    BinaryOp, Builder, Dims, Direction, ElementType, Op, PadDimension, Region, Result, Shape, Size, Sizes, Value,
    ensure,
};

use super::{highest, keep_where, lowest, move_axis, number, pad_along, plus, positions, take_along, widened};

/// The scalar that `op` leaves any value unchanged with.
pub fn identity(b: &Builder, op: BinaryOp, element: ElementType) -> Result<Value> {
    match op {
        BinaryOp::Max => lowest(b, element),
        BinaryOp::Min => highest(b, element),
        BinaryOp::Mul => b.scalar(element, 1),
        BinaryOp::And => b.scalar(element, -1),
        _ => b.scalar(element, 0),
    }
}

/// Reduces with add, mul, max, min, and, or or xor. The axes are dropped.
pub fn reduce(b: &Builder, op: BinaryOp, x: Value, axes: &[usize]) -> Result<Value> {
    if axes.is_empty() {
        return Ok(x);
    }
    let mut axes = Dims::from_slice(axes);
    axes.sort_unstable();
    b.reduce(op, x, identity(b, op, b.element(x))?, &axes)
}

pub fn sum(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    reduce(b, BinaryOp::Add, x, axes)
}

/// The sum is taken in a wide type, since it may overflow where the mean does not.
pub fn mean(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let element = b.element(x);
    let wide = match element {
        _ if element.is_signed() => ElementType::I64,
        _ if element.is_unsigned() => ElementType::U64,
        _ => super::working_type(element),
    };
    let total = sum(b, b.convert(x, wide)?, axes)?;
    let sizes = b.sizes(x);
    let count: Size = axes.iter().map(|&axis| &sizes[axis]).product();
    let count = match count.as_constant() {
        Some(known) => number(b, total, known as f64)?,
        None => b.convert(b.size(count)?, wide)?,
    };
    b.convert(b.div(total, count)?, element)
}

/// The `p`-norm of whatever groups of elements `add_up` sums.
pub fn norm(b: &Builder, x: Value, p: f64, add_up: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    widened(b, x, |x| match p {
        1.0 => add_up(b.abs(x)?),
        2.0 => b.sqrt(add_up(b.mul(x, x)?)?),
        _ => b.pow(add_up(b.pow(b.abs(x)?, number(b, x, p)?)?)?, number(b, x, p.recip())?),
    })
}

pub fn log_sum_exp(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    widened(b, x, |x| {
        let greatest = b.stop_gradient(reduce(b, BinaryOp::Max, x, axes)?)?;
        let shift = keep_where(b, b.is_finite(greatest)?, greatest)?;
        b.add(b.log(sum(b, b.exp(b.sub(x, spread(b, shift, x, axes)?)?)?, axes)?)?, shift)
    })
}

/// Broadcasts the result of reducing `like` over `axes` back to its dimensions.
pub fn spread(b: &Builder, reduced: Value, like: Value, axes: &[usize]) -> Result<Value> {
    b.broadcast_like(reduced, like, &b.capacity(like).dimensions_except(&[axes]))
}

/// Gives the result of reducing `like` over `axes` those axes back, with size 1.
pub fn keep_dims(b: &Builder, reduced: Value, like: Value, axes: &[usize]) -> Result<Value> {
    let kept = |(axis, size)| if axes.contains(&axis) { Size::ONE } else { size };
    b.reshape_sized(reduced, &b.sizes(like).into_iter().enumerate().map(kept).collect::<Sizes>())
}

pub fn softmax(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let softmax = |x: &[Value]| {
        let powers = b.exp(less_greatest(b, x[0], axes)?)?;
        Ok(vec![b.div(powers, spread(b, sum(b, powers, axes)?, powers, axes)?)?])
    };
    // It needs only the result, so the powers are not kept.
    let summed = axes.to_vec();
    let rule = move |cx: &Backward| {
        let (y, g) = (cx.outputs()[0], cx.cotangent(0)?);
        Ok(vec![Some(cx.mul(y, cx.sub(g, spread(cx, sum(cx, cx.mul(g, y)?, &summed)?, y, &summed)?)?)?)])
    };
    widened(b, x, |x| Ok(b.with_gradient(&[x], softmax, rule)?[0]))
}

pub fn log_softmax(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    widened(b, x, |x| {
        let shifted = less_greatest(b, x, axes)?;
        b.sub(shifted, spread(b, b.log(sum(b, b.exp(shifted)?, axes)?)?, x, axes)?)
    })
}

fn less_greatest(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    b.sub(x, spread(b, b.stop_gradient(reduce(b, BinaryOp::Max, x, axes)?)?, x, axes)?)
}

/// Of two (value, i64 position) pairs, keeps the value that `wins`, a NaN above all, and the first of equals.
pub(super) fn extreme_reducer(element: ElementType, wins: Direction) -> Result<Region> {
    let pair = [Shape::scalar(element), Shape::scalar(ElementType::I64)];
    Builder::region([pair.clone(), pair].concat(), |b, x| {
        let (best, best_position, next, next_position) = (x[0], x[1], x[2], x[3]);
        let better = b.or(b.compare(wins, best, next)?, b.ne(best, best)?)?;
        let keeps = b.or(better, b.and(b.eq(best, next)?, b.lt(best_position, next_position)?)?)?;
        Ok([b.select(keeps, best, next)?, b.select(keeps, best_position, next_position)?])
    })
}

/// The i64 position of the first greatest element along an axis, or of the first least.
pub fn arg_extreme(b: &Builder, x: Value, axis: usize, greatest: bool) -> Result<Value> {
    let element = b.element(x);
    let sizes = b.sizes(x);
    let is_filled = sizes.get(axis).is_some_and(|size| b.require_at_least(size, 1));
    ensure!(is_filled, "{} has no elements along axis {axis}", b.shape(x));
    let (op, wins) = if greatest { (BinaryOp::Max, Direction::Gt) } else { (BinaryOp::Min, Direction::Lt) };
    let operands = [x, positions(b, &sizes, axis)?, identity(b, op, element)?, highest(b, ElementType::I64)?];
    let reducer = extreme_reducer(element, wins)?;
    Ok(b.push(Op::Reduce { dimensions: Dims::from_slice(&[axis]), reducer }, &operands)?[1])
}

/// The `k` greatest or least along an axis, in order, and their i32 positions. Of equals, the first comes first.
pub fn top_k(b: &Builder, x: Value, k: usize, axis: usize, greatest: bool) -> Result<[Value; 2]> {
    let last = b.rank(x).saturating_sub(1);
    let rows = move_axis(b, x, axis, last)?;
    let keys = match (b.element(x).is_float(), greatest) {
        // HLO ranks -0 below +0. Adding zero gives both one sign, so that they tie.
        (true, true) => plus(b, rows, 0)?,
        (true, false) => plus(b, b.neg(rows)?, 0)?,
        (false, true) => rows,
        (false, false) => b.not(rows)?,
    };
    let positions = b.push(Op::TopK(k), &[keys])?[1];
    Ok([move_axis(b, take_along(b, rows, positions, last)?, last, axis)?, move_axis(b, positions, last, axis)?])
}

/// Which way a running reduction goes.
#[derive(Clone, Copy)]
pub struct Running {
    pub axis: usize,
    /// Each element is left out of its own result.
    pub exclusive: bool,
    pub reverse: bool,
}

impl Running {
    pub fn reduce(self, b: &Builder, op: BinaryOp, x: Value) -> Result<Value> {
        self.fold(b, x, Builder::reducer(op, b.element(x))?, op)
    }

    pub fn log_sum_exp(self, b: &Builder, x: Value) -> Result<Value> {
        widened(b, x, |x| {
            let reducer = Builder::region(vec![Shape::scalar(b.element(x)); 2], |b, pair| {
                let (low, high) = (b.term(pair[0]).min(pair[1]), b.term(pair[0]).max(pair[1]));
                Ok([high.is_finite().select(high + (low - high).exp().log1p(), high).value()?])
            })?;
            self.fold(b, x, reducer, BinaryOp::Max)
        })
    }

    /// `reducer` has the same [`identity`] as `op`.
    fn fold(self, b: &Builder, x: Value, reducer: Region, op: BinaryOp) -> Result<Value> {
        let Self { axis, exclusive, reverse } = self;
        let scanned = b.apply(Op::Cumulative { dimension: axis, reverse, reducer }, &[x])?;
        if !exclusive || b.sizes(x).iter().any(|size| b.are_equal(size, 0)) {
            return Ok(scanned);
        }
        let low = if reverse { -1 } else { 1 };
        pad_along(b, scanned, identity(b, op, b.element(x))?, axis, PadDimension { low, high: -low, interior: 0 })
    }
}
