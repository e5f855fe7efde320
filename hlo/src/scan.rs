//! Recognises the windows with which JAX writes `cumsum` and its kin.

use crate::eval::{Plain, evaluate};
use crate::{BinaryOp, Builder, Dims, ElementType, Op, PadDimension, Region, Result, Tensor, Value, WindowDimension};

/// How many elements a scan by an unknown reducer takes in turn. Its rounding errors add up only within such a run.
const RUN: usize = 32;

/// A `ReduceWindow` that grows along one dimension. It rounds as its cumulative form does on every path.
pub(crate) struct Scan {
    reducer: Region,
    dimension: usize,
    reverse: bool,
}

impl Scan {
    pub fn recognize(window: &[WindowDimension], dims: &[usize], reducer: &Region, init: &Tensor) -> Option<Self> {
        let mut moving = window.iter().enumerate().filter(|(_, dimension)| !dimension.is_trivial());
        let (Some((dimension, &found)), None) = (moving.next(), moving.next()) else { return None };
        let (whole, rest) = (WindowDimension::of_size(dims[dimension]), dims[dimension] as i64 - 1);
        let reverse = found == WindowDimension { high: rest, ..whole };
        let grows = reverse || found == WindowDimension { low: rest, ..whole };

        // The two forms apply the init a different number of times, which must not matter.
        let is_real = !init.element().is_complex();
        let is_repeatable = || match reducer.as_binary() {
            Some(BinaryOp::Max | BinaryOp::Min | BinaryOp::And | BinaryOp::Or) => is_real,
            Some(BinaryOp::Add | BinaryOp::Xor) => {
                init.has_only_zero_bits() && init.element() != ElementType::F8E8M0Fnu
            }
            Some(BinaryOp::Mul) if is_real => init.to_f64s() == [1.0],
            Some(BinaryOp::Mul) | None => !dims.contains(&0) && seems_identity(reducer, init),
            Some(_) => false,
        };
        (grows && is_repeatable()).then(|| Self { reducer: reducer.clone(), dimension, reverse })
    }

    /// The window's result, in time that is linear in the length.
    pub fn build(&self, b: &Builder, x: Value, init: Value) -> Result<Value> {
        let Self { ref reducer, dimension, reverse } = *self;
        if let Some(op) = reducer.as_binary().filter(|&op| op != BinaryOp::Mul || !b.element(x).is_complex()) {
            let seeded = b.binary(op, b.broadcast(init, &b.dims(x), &[])?, x)?;
            return b.apply(Op::Cumulative { dimension, reverse, reducer: reducer.clone() }, &[seeded]);
        }
        if !reverse {
            return in_runs(b, reducer, dimension, x, init);
        }
        let swapped =
            Builder::region(reducer.parameter_shapes().iter().cloned(), |b, x| b.inline(reducer, &[x[1], x[0]]))?;
        let suffixes = b.reverse(in_runs(b, &swapped, dimension, b.reverse(x, &[dimension])?, init)?, &[dimension])?;
        let alone = b.reshape(suffixes, &[&[1], &b.dims(x)[..]].concat())?;
        b.apply(Op::Reduce { dimensions: Dims::from_slice(&[0]), reducer: reducer.clone() }, &[alone, init])
    }
}

/// StableHLO requires the init to be an identity, and lets it be used any number of times. One that plainly is not
/// keeps the literal meaning.
fn seems_identity(reducer: &Region, init: &Tensor) -> bool {
    let mut instructions = reducer.nested().flat_map(|region| region.instructions());
    let is_plain = instructions.all(|it| !matches!(it.op, Op::While { .. } | Op::CustomCall(_)));
    let is_kept = |x: Tensor| evaluate(reducer, &[x.clone(), init.clone()], &Plain).is_ok_and(|kept| kept == [x]);
    let samples = [1, 2, 3].into_iter().filter_map(|sample| Tensor::scalar(sample).convert(init.element()).ok());
    is_plain && samples.chain([init.clone()]).all(is_kept)
}

/// A blocked scan: each run starts from the total of those before it, which is the same scan of the runs' own totals.
fn in_runs(b: &Builder, reducer: &Region, dimension: usize, x: Value, init: Value) -> Result<Value> {
    let dims = b.dims(x);
    let length = dims[dimension];
    let padded = |x, dimension: usize, low, high| {
        let mut padding = vec![PadDimension::default(); b.rank(x)];
        padding[dimension] = PadDimension { low, high, interior: 0 };
        b.pad(x, init, &padding)
    };
    let scan = |x, dimension| b.apply(Op::Cumulative { dimension, reverse: false, reducer: reducer.clone() }, &[x]);
    if length <= RUN {
        return b.slice_along(scan(padded(x, dimension, 1, 0)?, dimension)?, dimension, 1..length + 1);
    }
    let runs = length.div_ceil(RUN);
    let within = dimension + 1;
    let with = |sizes: &[usize]| [&dims[..dimension], sizes, &dims[within..]].concat();
    let rows = b.reshape(padded(x, dimension, 0, (runs * RUN - length) as i64)?, &with(&[runs, RUN]))?;
    let totals = b.reshape(b.slice_along(scan(rows, within)?, within, RUN - 1..RUN)?, &with(&[runs]))?;
    let before = padded(in_runs(b, reducer, dimension, totals, init)?, dimension, 1, -1)?;
    let seeded = b.concatenate(&[b.reshape(before, &with(&[runs, 1]))?, rows], within)?;
    let all = b.slice_along(scan(seeded, within)?, within, 1..RUN + 1)?;
    b.slice_along(b.reshape(all, &with(&[runs * RUN]))?, dimension, 0..length)
}
