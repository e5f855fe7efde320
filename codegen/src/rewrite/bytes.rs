//! Products of 8-bit integers, four to a word, which is what the dot-product instructions take.
//!
//! Those multiply unsigned by signed bytes. Other signs and zero points are made up for afterwards, exactly:
//! `Σ (a - p)(b - q) = Σ ab - q Σ a - p Σ (b - q)`.

use luffer_hlo::ElementType::{self, I8, I32, U8, U32};
use luffer_hlo::{
    BinaryOp, Builder, Computation, Dims, DotDimensions, Op, PadDimension, Result, SliceDimension, Value,
};

use super::pack::Packer;

/// Shorter sums gain less than the corrections cost.
const LEAST_DEPTH: usize = 32;

/// A factor as `bytes - zero`. The zero point is the same all along the sum.
struct Factor {
    bytes: Value,
    zero: Option<Value>,
}

impl Factor {
    fn find(computation: &Computation, value: Value, folded: usize) -> Option<Self> {
        let producer =
            |value| computation.definition(value).map(|instruction| (&instruction.op, &instruction.operands[..]));
        let is_byte = |value| matches!(computation.shape(value).element, I8 | U8);
        let element = computation.shape(value).element;
        let widened = |value| match producer(value)? {
            (Op::Convert(_), &[bytes]) if element.is_signed() && element.bits() > 8 && is_byte(bytes) => Some(bytes),
            _ => None,
        };
        if let Some(bytes) = is_byte(value).then_some(value).or_else(|| widened(value)) {
            return Some(Self { bytes, zero: None });
        }
        let (Op::Binary(BinaryOp::Sub), &[wide, zero]) = producer(value)? else { return None };
        let (Op::Broadcast { mapping, .. }, &[point]) = producer(zero)? else { return None };
        // The difference must not have wrapped.
        let is_small = |tensor: &luffer_hlo::Tensor| tensor.to_f64s().iter().all(|number| number.abs() < 256.0);
        let bytes = widened(wide)?;
        let fits = widened(point).is_some() || computation.constant(point).is_some_and(is_small);
        (fits && !mapping.contains(&folded)).then_some(Self { bytes, zero: Some(zero) })
    }

    /// The bytes as `element`, and their zero point without the folded dimension.
    fn as_type(&self, b: &Builder, element: ElementType, folded: usize) -> Result<(Value, Option<Value>)> {
        let shape = b.shape(self.bytes);
        let rest = shape.sizes(&shape.dimensions_except(&[&[folded]]));
        let zero =
            self.zero.map(|zero| b.convert(b.reshape(b.slice_along(zero, folded, 0..1)?, &rest)?, I32)).transpose()?;
        if shape.element == element {
            return Ok((self.bytes, zero));
        }
        let shift = b.broadcast(b.scalar(I32, if element == U8 { 128 } else { -128 })?, &rest, &[])?;
        let flipped = b.xor(b.convert(self.bytes, U8)?, b.scalar(U8, 128)?)?;
        Ok((b.convert(flipped, element)?, Some(zero.map_or(Ok(shift), |zero| b.add(zero, shift))?)))
    }
}

/// `None` if the product is not one of bytes.
pub(super) fn dot(
    packer: &Packer,
    dimensions: &DotDimensions,
    element: ElementType,
    [lhs, rhs]: [Value; 2],
) -> Result<Option<Value>> {
    let b = packer.b;
    let (I32, &[left_folded], &[right_folded]) =
        (element, &dimensions.lhs_contracting[..], &dimensions.rhs_contracting[..])
    else {
        return Ok(None);
    };
    let find = |value, folded| Factor::find(&b.so_far(), value, folded);
    let (depth, Some(left), Some(right)) = (b.dims(lhs)[left_folded], find(lhs, left_folded), find(rhs, right_folded))
    else {
        return Ok(None);
    };
    if !(LEAST_DEPTH..=i32::MAX as usize).contains(&depth) || b.shape(lhs).count() == 0 || b.shape(rhs).count() == 0 {
        return Ok(None);
    }
    let ((x, p), (y, q)) = (left.as_type(b, U8, left_folded)?, right.as_type(b, I8, right_folded)?);
    let (left_words, right_words) = (words(b, x, left_folded)?, words(b, y, right_folded)?);
    let right_words = packer.second_operand(dimensions, I32, &b.shape(left_words), right_words)?;
    let mut in_words = dimensions.clone();
    in_words.lhs_contracting.push(b.rank(x));
    in_words.rhs_contracting.push(b.rank(y));
    let operands = [b.bitcast(left_words, U8)?, b.bitcast(right_words, I8)?];

    // The sums come first, so that the product is next to its packing and to the corrections that fuse with it.
    let sum = |bytes, folded| b.sum(b.convert(bytes, I32)?, &[folded]);
    let centred = |sum| q.map_or(Ok(sum), |q| b.sub(sum, b.mul(q, b.scalar(I32, depth as i32)?)?));
    let corrections = [q.map(|q| Ok([sum(x, left_folded)?, q])), p.map(|p| Ok([p, centred(sum(y, right_folded)?)?]))];
    let corrections: Vec<[Value; 2]> = corrections.into_iter().flatten().collect::<Result<_>>()?;
    let mut total = b.apply(Op::Dot { dimensions: Box::new(in_words), element }, &operands)?;
    let (dims, batch) = (b.dims(total), dimensions.lhs_batch.len());
    let spread = |value, batches: &Dims, folded: usize, first_free: usize| {
        let mut free = first_free..;
        let place = |dimension| batches.iter().position(|&listed| listed == dimension).or_else(|| free.next());
        let mapping: Dims = (0..=b.rank(value)).filter(|&dimension| dimension != folded).filter_map(place).collect();
        b.broadcast(value, &dims, &mapping)
    };
    for [of_rows, of_columns] in corrections {
        let of_rows = spread(of_rows, &dimensions.lhs_batch, left_folded, batch)?;
        total =
            b.sub(total, b.mul(of_rows, spread(of_columns, &dimensions.rhs_batch, right_folded, b.rank(x) - 1)?)?)?;
    }
    Ok(Some(total))
}

/// Joins each four bytes along a dimension in a word, low bits first.
fn words(b: &Builder, bytes: Value, dimension: usize) -> Result<Value> {
    let mut dims = b.dims(bytes);
    let mut padding = vec![PadDimension::default(); dims.len()];
    padding[dimension].high = (dims[dimension].next_multiple_of(4) - dims[dimension]) as i64;
    let padded = b.pad(bytes, b.scalar(b.element(bytes), 0)?, &padding)?;
    if dimension + 1 == dims.len() {
        dims[dimension] = dims[dimension].div_ceil(4);
        dims.push(4);
        return b.bitcast(b.reshape(padded, &dims)?, U32);
    }
    let byte = |place: usize| {
        let mut ranges: Vec<_> =
            b.dims(padded).into_iter().map(|limit| SliceDimension { start: 0, limit, stride: 1 }).collect();
        (ranges[dimension].start, ranges[dimension].stride) = (place, 4);
        b.shl(b.convert(b.convert(b.slice(padded, &ranges)?, U8)?, U32)?, b.scalar(U32, 8 * place as u32)?)
    };
    (1..4).try_fold(byte(0)?, |word, place| b.or(word, byte(place)?))
}
