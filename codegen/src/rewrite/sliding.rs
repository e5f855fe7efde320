//! Windows of sums, maxima and minima that overlap much, at a constant cost for each element.
//!
//! A window is taken one dimension at a time. A long one follows van Herk, Gil and Werman: cut the input into blocks
//! one shorter than the window, so that each window is the end of one block and the start of the next. Both are scans,
//! and nothing is subtracted, so a sum is as accurate as before. With windows of 4:
//!
//! ```text
//! blocks     a   b  c | d  e   f   | g …
//! suffixes   abc bc c | def ef f
//! prefixes            | d  de  def | g …
//! windows    abc·d  bc·de  c·def  def·g …
//! ```

use luffer_hlo::{
    BinaryOp, Builder, Computation, Instruction, Op, PadDimension, Result, SliceDimension, Value, WindowDimension,
};

/// Up to this many windows over an element, each is as well reduced on its own.
const MOST_DIRECT_OVERLAP: usize = 25;
/// The same for a window along one dimension. The two scans cost about as much as this many vector operations.
const MOST_UNSCANNED_OVERLAP: usize = 40;

fn overlap(dimension: &WindowDimension) -> usize {
    dimension.size / dimension.stride
}

pub(super) fn pays(computation: &Computation, Instruction { op, operands, results, .. }: &Instruction) -> bool {
    let (Op::ReduceWindow { window, reducer }, &[x, _]) = (op, &operands[..]) else { return false };
    let regroups = matches!(
        reducer.as_binary(),
        Some(BinaryOp::Add | BinaryOp::Max | BinaryOp::Min | BinaryOp::And | BinaryOp::Or)
    );
    let (input, output) = (computation.shape(x), computation.shape(results[0]));
    let is_plain = |(dimension, &size): (&WindowDimension, &usize)| {
        let has_modest_padding = dimension.low.max(dimension.high) <= size as i64;
        dimension.lhs_dilation == 1 && dimension.rhs_dilation == 1 && has_modest_padding
    };
    // Few windows, as of a pool over all of an image, share little.
    let taps = window.iter().fold(1_usize, |taps, dimension| taps.saturating_mul(dimension.size));
    let is_shared = output.count().saturating_mul(taps) / input.count().max(1) > MOST_DIRECT_OVERLAP;
    let is_split = window.iter().filter(|dimension| dimension.size > 1).count() > 1
        || window.iter().any(|dimension| overlap(dimension) > MOST_UNSCANNED_OVERLAP);
    regroups && is_shared && is_split && input.count() > 0 && window.iter().zip(&input.dims).all(is_plain)
}

pub(super) fn separate(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let (Op::ReduceWindow { window, reducer }, &[x, init]) = (op, operands) else {
        return b.apply(op.clone(), operands);
    };
    let combine = reducer.as_binary().expect("only a plain reducer pays");
    // A maximum may meet its init many times, and a sum only once.
    let neutral = if combine == BinaryOp::Add { b.scalar(b.element(x), -0.0)? } else { init };
    let padding: Vec<_> = window.iter().map(|it| PadDimension { low: it.low, high: it.high, interior: 0 }).collect();
    let mut x = b.pad(x, init, &padding)?;
    for (dimension, along) in window.iter().enumerate().filter(|(_, along)| along.size > 1 || along.stride > 1) {
        x = if overlap(along) > MOST_UNSCANNED_OVERLAP {
            by_scans(b, combine, [x, neutral], dimension, along)?
        } else {
            let mut window = vec![WindowDimension::of_size(1); b.rank(x)];
            window[dimension] = WindowDimension { low: 0, high: 0, ..*along };
            b.reduce_window(combine, x, neutral, window.into())?
        };
    }
    b.binary(combine, b.broadcast(init, &b.dims(x), &[])?, x)
}

fn by_scans(
    b: &Builder,
    combine: BinaryOp,
    [x, filler]: [Value; 2],
    dimension: usize,
    window: &WindowDimension,
) -> Result<Value> {
    let dims = b.dims(x);
    let length = dims[dimension];
    let block = window.size - 1;
    let blocks = length.div_ceil(block);
    let with = |sizes: &[usize]| [&dims[..dimension], sizes, &dims[dimension + 1..]].concat();
    let mut padding = vec![PadDimension::default(); dims.len()];
    padding[dimension].high = (blocks * block - length) as i64;
    let rows = b.reshape(b.pad(x, filler, &padding)?, &with(&[blocks, block]))?;
    let scanned = |reverse, start: usize| {
        let reducer = Builder::reducer(combine, b.element(x))?;
        let all = b.apply(Op::Cumulative { dimension: dimension + 1, reverse, reducer }, &[rows])?;
        let mut ranges: Vec<_> = dims.iter().map(|&limit| SliceDimension { start: 0, limit, stride: 1 }).collect();
        ranges[dimension] = SliceDimension { start, limit: start + length - block, stride: window.stride };
        b.slice(b.reshape(all, &with(&[blocks * block]))?, &ranges)
    };
    b.binary(combine, scanned(true, 0)?, scanned(false, block)?)
}
