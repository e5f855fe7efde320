//! Rules of reductions, windows and scans. Sums and extremes have their own. Any other reducer is laid out as a tree of
//! elementwise ops, which have theirs.

use super::contraction::{cropped_like, transposed};
use super::movement::{total, unpad};
use super::{Backward, Cotangents};
use crate::scan::Scan;
use crate::*;

pub(super) fn reduce(cx: &Backward, dimensions: &[usize], reducer: &Region) -> Result<Cotangents> {
    let x = cx.inputs[0];
    let kept = cx.capacity(x).dimensions_except(&[dimensions]);
    let spread = |result: Term| cx.broadcast_like(result.value()?, x, &kept);
    match reducer.as_binary() {
        Some(BinaryOp::Add) => {
            let g = cx.cotangent(0)?;
            cx.each(|position| if position == 0 { spread(cx.term(g)) } else { total(cx, g) })
        }
        // Equals share the gradient.
        Some(BinaryOp::Max | BinaryOp::Min) => {
            let [x, y, g] = cx.terms()?;
            let (wins, init_wins) = (x.eq(spread(y)?), y.eq(cx.inputs[1]));
            let winners = wins.convert(ElementType::I32).then(|b, wins| b.sum(wins, dimensions));
            let winners = if cx.wanted[1] { winners + init_wins.convert(ElementType::I32) } else { winners };
            let share = g / winners.max(1).convert(g.element());
            cx.each(|position| match position {
                0 => wins.select(cx.term(spread(share)?), 0.0).value(),
                _ => total(cx, init_wins.select(share, 0.0).value()?),
            })
        }
        _ => cx.through(|operands| reduce_in_tree(cx, operands, dimensions, reducer)),
    }
}

fn each_of(values: &[Value], map: impl Fn(Value) -> Result<Value>) -> Result<Values> {
    values.iter().map(|&x| map(x)).collect()
}

/// Halves the elements again and again, by reducing each pair of neighbours.
fn reduce_in_tree(b: &Builder, operands: &[Value], dimensions: &[usize], reducer: &Region) -> Result<Values> {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    let sizes = b.sizes(inputs[0]);
    let kept = b.capacity(inputs[0]).dimensions_except(&[dimensions]);
    let result: Sizes = kept.iter().map(|&dimension| sizes[dimension].clone()).collect();
    let reduced = b.capacity(inputs[0]).dimensions_except(&[&kept]);
    let mut count = reduced.iter().map(|&dimension| b.pin(&sizes[dimension]) as usize).product::<usize>();
    let inits = each_of(inits, |init| b.broadcast_sized(init, &result, &[]))?;
    if count == 0 {
        return Ok(inits);
    }
    let flat: Sizes = [count.into()].into_iter().chain(result.clone()).collect();
    let mut rows = each_of(inputs, |x| b.reshape_sized(b.transpose(x, &[&reduced[..], &kept].concat())?, &flat))?;
    while count > 1 {
        let halved = reduce_pairs(b, reducer, &rows, 0, count)?;
        let rest = every(b, &rows, 0, count - count % 2, count % 2, 1)?;
        rows =
            halved.iter().zip(rest).map(|(&halved, rest)| b.concatenate(&[halved, rest], 0)).collect::<Result<_>>()?;
        count = count.div_ceil(2);
    }
    elementwise(b, reducer, &inits, &each_of(&rows, |row| b.reshape_sized(row, &result))?)
}

/// `count` elements of each along `dimension`: every `stride`th from `start`.
fn every(b: &Builder, values: &[Value], dimension: usize, start: usize, count: usize, stride: usize) -> Result<Values> {
    each_of(values, |x| b.slice_sized(x, dimension, start.into(), count.into(), stride))
}

fn reduce_pairs(b: &Builder, reducer: &Region, values: &[Value], dimension: usize, length: usize) -> Result<Values> {
    let [evens, odds] = [0, 1].map(|start| every(b, values, dimension, start, length / 2, 2));
    elementwise(b, reducer, &evens?, &odds?)
}

/// Applies a reducer of scalars to whole arrays.
fn elementwise(b: &Builder, reducer: &Region, first: &[Value], second: &[Value]) -> Result<Values> {
    let reducer = passes::optimize(reducer)?;
    let mut values = [first, second].concat();
    for Instruction { op, operands, results, .. } in reducer.instructions() {
        let is_scalar = results.len() == 1 && reducer.shape(results[0]).rank() == 0;
        values.push(match op {
            Op::Constant(_) if is_scalar => b.broadcast_like(b.apply(op.clone(), &[])?, first[0], &[])?,
            _ if is_scalar && (op.is_elementwise() || matches!(op, Op::Bitcast(_))) => {
                b.apply(op.clone(), &operands.iter().map(|operand| values[operand.index()]).collect::<Values>())?
            }
            _ => return Err(unsupported!("a reducer that holds `{}` has none", op.name())),
        });
    }
    Ok(reducer.results().iter().map(|result| values[result.index()]).collect())
}

pub(super) fn cumulative(cx: &Backward, dimension: usize, reverse: bool, reducer: &Region) -> Result<Cotangents> {
    if reducer.as_binary() == Some(BinaryOp::Add) {
        let back = Op::Cumulative { dimension, reverse: !reverse, reducer: reducer.clone() };
        return cx.each(|_| cx.apply(back.clone(), &[cx.cotangent(0)?]));
    }
    let flip = |values: &[Value]| each_of(values, |x| cx.reverse(x, &[dimension][..reverse.into()]));
    cx.through(|inputs| flip(&scan_in_tree(cx, &flip(inputs)?, dimension, reducer)?))
}

/// Ladner and Fischer's scan. That of the pairs `ab, cd` gives the odd places `ab, abcd`, and one more step from each
/// gives the even ones `a, abc`.
fn scan_in_tree(b: &Builder, inputs: &[Value], dimension: usize, reducer: &Region) -> Result<Values> {
    let length = b.pin(&b.sizes(inputs[0])[dimension]) as usize;
    if length < 2 {
        return Ok(inputs.into());
    }
    let odds = scan_in_tree(b, &reduce_pairs(b, reducer, inputs, dimension, length)?, dimension, reducer)?;
    let later = (length - 1) / 2;
    let before = every(b, &odds, dimension, 0, later, 1)?;
    let evens = elementwise(b, reducer, &before, &every(b, inputs, dimension, 2, later, 2)?)?;
    let is_even = (b.term(b.iota_sized(ElementType::I32, &b.sizes(inputs[0]), dimension)?) & 1).eq(0).value()?;
    let spaced = |x: Value, low: i64| {
        let mut padding = vec![PadDimension::default(); b.rank(x)];
        padding[dimension] = PadDimension { low, high: (length as i64 - 1 - low) % 2, interior: 1 };
        b.pad(x, b.scalar(b.element(x), 0)?, &padding)
    };
    let interleave = |position: usize| {
        let evens = b.concatenate(&[b.slice_along(inputs[position], dimension, 0..1)?, evens[position]], dimension)?;
        b.select(is_even, spaced(evens, 0)?, spaced(odds[position], 1)?)
    };
    (0..inputs.len()).map(interleave).collect()
}

pub(super) fn reduce_window(cx: &Backward, window: &Window, reducer: &Region) -> Result<Cotangents> {
    let x = cx.inputs[0];
    let init = cx.inputs[cx.inputs.len() / 2];
    let binary = reducer.as_binary().filter(|_| !cx.wanted[1] && !window.iter().any(|dimension| dimension.size == 0));
    let known = known_scalar(cx, init).filter(|_| cx.inputs.len() == 2 && !cx.wanted[1] && !cx.has_run_time_size(x));
    if let Some(scan) = known.as_ref().and_then(|init| Scan::recognize(window, &cx.dims(x), reducer, init)) {
        return cx.through(|x| Ok(Values::from_slice(&[scan.build(cx, x[0], x[1])?])));
    }
    match binary {
        Some(BinaryOp::Add) => {
            let g = cx.padded_to_capacity(cx.cotangent(0)?, 0..window.len())?;
            let (inputs, outputs) = (cx.capacity(x).dims, cx.dims(g));
            let back = (0..window.len()).map(|at| transposed(&window[at], inputs[at], outputs[at])).collect();
            let sums = cx.reduce_window(BinaryOp::Add, g, cx.scalar(cx.element(g), 0)?, back)?;
            cx.each(|_| cropped_like(cx, sums, x))
        }
        Some(op @ (BinaryOp::Max | BinaryOp::Min)) if !cx.element(x).is_complex() => {
            let unbeatable = if op == BinaryOp::Max { f64::NEG_INFINITY } else { f64::INFINITY };
            let [_, y, g] = cx.terms()?;
            let may_win = known_scalar(cx, init).is_none_or(|init| init.to_f64s() != [unbeatable]);
            let g = if may_win { y.eq(init).select(0.0, g) } else { g };
            cx.each(|_| to_first_extremes(cx, window, op, g.value()?))
        }
        _ => cx.through(|operands| reduce_taps(cx, operands, window, reducer)),
    }
}

/// The value of a scalar that is a constant, or one converted.
fn known_scalar(b: &Builder, x: Value) -> Option<Tensor> {
    let instruction = b.so_far().definition(x).cloned()?;
    match instruction.op {
        Op::Constant(tensor) => Some(tensor),
        Op::Convert(element) => known_scalar(b, instruction.operands[0])?.convert(element).ok(),
        _ => None,
    }
}

/// Hands each window's cotangent to the first of its extremes.
fn to_first_extremes(cx: &Backward, window: &Window, op: BinaryOp, g: Value) -> Result<Value> {
    let x = cx.inputs[0];
    let element = cx.element(g);
    let (direction, loser) =
        if op == BinaryOp::Max { (Direction::Ge, f64::NEG_INFINITY) } else { (Direction::Le, f64::INFINITY) };
    // Holes, and what lies beyond a run-time size, become elements that lose.
    let loser = cx.scalar(element, loser)?;
    let holes: Vec<_> =
        window.iter().map(|it| PadDimension { low: 0, high: 0, interior: it.lhs_dilation - 1 }).collect();
    let dilated = cx.pad(x, loser, &holes)?;
    let (mut whole, mut g) = (dilated, g);
    let window: Window = window.iter().map(|&dimension| WindowDimension { lhs_dilation: 1, ..dimension }).collect();
    for (dimension, size) in cx.sizes(dilated).into_iter().enumerate() {
        whole = cx.pad_sized(whole, loser, dimension, Size::ZERO, Size::from(size.capacity()) - &size)?;
        let missing = Size::from(window[dimension].output_size(size.capacity())?) - &cx.sizes(g)[dimension];
        g = cx.pad_sized(g, cx.scalar(element, 0)?, dimension, Size::ZERO, missing)?;
    }
    let select = Builder::region([element; 2].map(Shape::scalar), |b, x| Ok([b.compare(direction, x[0], x[1])?]))?;
    let op = Op::SelectAndScatter { window, select, scatter: Builder::reducer(BinaryOp::Add, element)? };
    let scattered = cx.apply(op, &[whole, g, cx.scalar(element, 0)?])?;
    unpad(cx, cropped_like(cx, scattered, dilated)?, x, &holes)
}

/// Gathers each window's elements into dimensions of their own, and reduces those.
fn reduce_taps(b: &Builder, operands: &[Value], window: &Window, reducer: &Region) -> Result<Values> {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    let padding = window.iter().map(|it| PadDimension { low: it.low, high: it.high, interior: it.lhs_dilation - 1 });
    let padding: Vec<_> = padding.collect();
    let dims = b.dims(inputs[0]);
    let mut taps: Values =
        inputs.iter().zip(inits).map(|(&x, &init)| b.pad(x, init, &padding)).collect::<Result<_>>()?;
    for (at, dimension) in window.iter().enumerate() {
        let shape = Shape::new(ElementType::I64, &[dimension.output_size(dims[at])?, dimension.size]);
        let [place, tap] = [0, 1].map(|along| b.iota(shape.clone(), along));
        let positions = b.term(place?) * dimension.stride as i64 + b.term(tap?) * dimension.rhs_dilation as i64;
        let along = Dims::from_slice(&[2 * at]);
        let dimensions = IndexDimensions {
            window: (0..=b.rank(taps[0])).filter(|other| other / 2 != at).collect(),
            collapsed: along.clone(),
            index_map: along,
            index_vector: 2,
            ..IndexDimensions::default()
        };
        let mut slice_sizes = b.dims(taps[0]);
        slice_sizes[2 * at] = slice_sizes[2 * at].min(1);
        taps = each_of(&taps, |x| b.gather(x, positions.value()?, dimensions.clone(), &slice_sizes))?;
    }
    let dimensions = (0..window.len()).map(|at| 2 * at + 1).collect();
    b.push(Op::Reduce { dimensions, reducer: reducer.clone() }, &[&taps, inits].concat())
}

pub(super) fn select_and_scatter(cx: &Backward, op: &Op) -> Result<Cotangents> {
    cx.through(|operands| Ok(Values::from_slice(&[expand::select_then_scatter(cx, op, operands)?])))
}
