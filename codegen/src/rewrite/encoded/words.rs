//! Words: the u32s in which the dot instructions take neighbours along a sum.

use luffer_hlo::ElementType::{self, I32, U32};
use luffer_hlo::{Builder, Dims, Op, Packing, PadDimension, Result, SliceDimension, Value};

use crate::machine::Machine;
use crate::rewrite::pack::inverse;

/// Pads a dimension with zeros, to a multiple of `granule`.
pub(super) fn rounded_up(b: &Builder, x: Value, dimension: usize, granule: usize) -> Result<Value> {
    let size = b.dims(x)[dimension];
    let mut padding = vec![PadDimension::default(); b.rank(x)];
    padding[dimension].high = (size.next_multiple_of(granule) - size) as i64;
    if size.is_multiple_of(granule) { Ok(x) } else { b.pad(x, b.scalar(b.element(x), 0)?, &padding) }
}

/// Every `stride`th element along a dimension.
pub(super) fn strided(b: &Builder, x: Value, dimension: usize, start: usize, stride: usize) -> Result<Value> {
    let mut ranges: Vec<_> = b.dims(x).into_iter().map(|limit| SliceDimension { start: 0, limit, stride: 1 }).collect();
    (ranges[dimension].start, ranges[dimension].stride) = (start, stride);
    b.slice(x, &ranges)
}

/// Deals a dimension out to so many tensors in turn.
pub(super) fn dealt(b: &Builder, x: Value, dimension: usize, ways: usize) -> Result<Vec<Value>> {
    let whole = rounded_up(b, x, dimension, ways)?;
    (0..ways).map(|start| strided(b, whole, dimension, start, ways)).collect()
}

/// The sum of `parts`, each so many bits above the one before.
pub(super) fn stacked(b: &Builder, parts: &[Value], bits: usize) -> Result<Value> {
    let raised = |(place, &part): (usize, &Value)| b.term(part) << (bits * place) as i64;
    parts.iter().enumerate().map(raised).reduce(|word, part| word | part).expect("a word has a part").value()
}

/// Joins neighbours along a dimension, low bits first. If they are likely to be neighbours in memory, that is a view.
pub(super) fn joined(b: &Builder, parts: Value, dimension: usize, are_adjacent: bool) -> Result<Value> {
    let element = b.element(parts);
    let rank = b.rank(parts);
    let count = 4 / element.bytes();
    if !are_adjacent {
        let unsigned = ElementType::integer(false, element.bits()).expect("each width has an unsigned type");
        let widened = |part| b.convert(b.convert(part, unsigned)?, U32);
        let parts = dealt(b, parts, dimension, count)?.into_iter().map(widened).collect::<Result<Vec<_>>>()?;
        return stacked(b, &parts, element.bits());
    }
    let order: Dims = (0..rank).filter(|&other| other != dimension).chain([dimension]).collect();
    let rows = b.transpose(rounded_up(b, parts, dimension, count)?, &order)?;
    let mut dims = b.dims(rows);
    dims[rank - 1] /= count;
    dims.push(count);
    b.transpose(b.bitcast(b.reshape(rows, &dims)?, U32)?, &inverse(&order))
}

/// How a machine best multiplies words of unsigned bytes by words of signed ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ByteDot(pub Packing);

impl ByteDot {
    /// `largest` bounds the magnitude of each product.
    pub fn new(machine: &Machine, largest: i64) -> Self {
        let pairs_fit = machine.has_pair_dot && 2 * largest <= i16::MAX.into();
        Self(machine.byte_dot.unwrap_or(if pairs_fit { Packing::Pairs } else { Packing::Bytes }))
    }

    /// Adds the products of some pairs of words to `sum`. Sums of pairs stay in 16 bits for as long as they fit.
    pub fn add(self, b: &Builder, sum: Value, factors: &[[Value; 2]], largest: i64) -> Result<Value> {
        let dot_add = |packing, sum, [x, y]: [Value; 2]| b.apply(Op::DotAdd(packing), &[x, y, sum]);
        let chain = |sum, factors: &[[Value; 2]]| factors.iter().try_fold(sum, |sum, &both| dot_add(self.0, sum, both));
        if self.0 != Packing::Pairs {
            return chain(sum, factors);
        }
        factors.chunks(i16::MAX as usize / (2 * largest.max(1)) as usize).try_fold(sum, |sum, factors| {
            let pairs = b.bitcast(chain(b.scalar(I32, 0)?, factors)?, U32)?;
            dot_add(Packing::Halves, sum, [pairs, b.scalar(U32, 0x0001_0001)?])
        })
    }
}
