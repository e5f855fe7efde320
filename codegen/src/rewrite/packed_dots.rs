//! Turns a dot of narrow integers into a packed dot, whose operands hold several in each u32, as the instructions want.
//!
//! Every target multiplies pairs of 16-bit integers, and those have room for a byte less its zero point. VNNI
//! multiplies four bytes at once, but only unsigned by signed. Other signs and zero points are then made up for
//! afterwards, exactly: `Σ (a - p)(b - q) = Σ ab - q Σ a - p Σ (b - q)`.

use luffer_hlo::ElementType::{self, I8, I16, I32, U8, U32};
use luffer_hlo::{
    BinaryOp, Builder, Computation, Dims, DotDimensions, Op, Packing, PadDimension, Result, SliceDimension, Value,
};

use super::pack::Packer;

/// Shorter sums gain less than packing costs.
const LEAST_DEPTH: usize = 32;

/// A factor as `bytes - zero`. The zero point is the same all along the sum.
struct Factor {
    bytes: Value,
    zero: Option<Value>,
}

impl Factor {
    fn find(computation: &Computation, value: Value, contracted: usize) -> Option<Self> {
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
        (fits && !mapping.contains(&contracted)).then_some(Self { bytes, zero: Some(zero) })
    }

    /// The bytes as `element`, and their zero point without the contracted dimension.
    fn as_type(&self, b: &Builder, element: ElementType, contracted: usize) -> Result<(Value, Option<Value>)> {
        let shape = b.shape(self.bytes);
        let rest = shape.sizes(&shape.dimensions_except(&[&[contracted]]));
        let zero = self
            .zero
            .map(|zero| b.convert(b.reshape(b.slice_along(zero, contracted, 0..1)?, &rest)?, I32))
            .transpose()?;
        if shape.element == element {
            return Ok((self.bytes, zero));
        }
        let shift = b.broadcast(b.scalar(I32, if element == U8 { 128 } else { -128 })?, &rest, &[])?;
        let flipped = b.xor(b.convert(self.bytes, U8)?, b.scalar(U8, 128)?)?;
        Ok((b.convert(flipped, element)?, Some(zero.map_or(Ok(shift), |zero| b.add(zero, shift))?)))
    }
}

/// `None` if the product is not one of narrow integers.
pub(super) fn dot(
    packer: &Packer,
    dimensions: &DotDimensions,
    element: ElementType,
    [lhs, rhs]: [Value; 2],
) -> Result<Option<Value>> {
    let b = packer.b;
    let (I32, &[left_contracted], &[right_contracted]) =
        (element, &dimensions.lhs_contracting[..], &dimensions.rhs_contracting[..])
    else {
        return Ok(None);
    };
    let depth = b.dims(lhs)[left_contracted];
    if !(LEAST_DEPTH..=i32::MAX as usize).contains(&depth) || b.shape(lhs).count() == 0 || b.shape(rhs).count() == 0 {
        return Ok(None);
    }
    let find = |value, contracted| Factor::find(&b.so_far(), value, contracted);
    let is_short = |value, factor: &Option<Factor>| factor.is_some() || b.element(value) == I16;
    match (find(lhs, left_contracted), find(rhs, right_contracted)) {
        (Some(left), Some(right)) if packer.machine.has_dot_bytes => {
            of_bytes(packer, dimensions, left, right).map(Some)
        }
        (left, right) if is_short(lhs, &left) && is_short(rhs, &right) => {
            let (product, operands) = packed(packer, dimensions, Packing::Halves, [lhs, rhs])?;
            b.apply(product, &operands).map(Some)
        }
        _ => Ok(None),
    }
}

/// The packed dot of two factors, and its operands.
fn packed(
    packer: &Packer,
    dimensions: &DotDimensions,
    packing: Packing,
    [x, y]: [Value; 2],
) -> Result<(Op, [Value; 2])> {
    let b = packer.b;
    let [left_part, right_part] = packing.parts();
    let left = join(b, b.convert(x, left_part)?, dimensions.lhs_contracting[0])?;
    let right = join(b, b.convert(y, right_part)?, dimensions.rhs_contracting[0])?;
    let right = packer.second_operand(dimensions, I32, &b.shape(left), right)?;
    Ok((Op::PackedDot { dimensions: Box::new(dimensions.clone()), packing }, [left, right]))
}

fn of_bytes(packer: &Packer, dimensions: &DotDimensions, left: Factor, right: Factor) -> Result<Value> {
    let b = packer.b;
    let left_contracted = dimensions.lhs_contracting[0];
    let right_contracted = dimensions.rhs_contracting[0];
    let (x, p) = left.as_type(b, U8, left_contracted)?;
    let (y, q) = right.as_type(b, I8, right_contracted)?;
    let depth = b.dims(x)[left_contracted];
    let (product, operands) = packed(packer, dimensions, Packing::Bytes, [x, y])?;

    // The sums come first, so that the product is next to the corrections that fuse with it.
    let sum = |bytes, contracted| b.sum(b.convert(bytes, I32)?, &[contracted]);
    let centred = |sum| q.map_or(Ok(sum), |q| b.sub(sum, b.mul(q, b.scalar(I32, depth as i32)?)?));
    let corrections =
        [q.map(|q| Ok([sum(x, left_contracted)?, q])), p.map(|p| Ok([p, centred(sum(y, right_contracted)?)?]))];
    let corrections: Vec<[Value; 2]> = corrections.into_iter().flatten().collect::<Result<_>>()?;
    let mut total = b.apply(product, &operands)?;
    let dims = b.dims(total);
    let batch = dimensions.lhs_batch.len();
    let spread = |value, batches: &Dims, contracted: usize, first_free: usize| {
        let mut free = first_free..;
        let place = |dimension| batches.iter().position(|&listed| listed == dimension).or_else(|| free.next());
        let mapping: Dims =
            (0..=b.rank(value)).filter(|&dimension| dimension != contracted).filter_map(place).collect();
        b.broadcast(value, &dims, &mapping)
    };
    for [of_rows, of_columns] in corrections {
        let of_rows = spread(of_rows, &dimensions.lhs_batch, left_contracted, batch)?;
        total =
            b.sub(total, b.mul(of_rows, spread(of_columns, &dimensions.rhs_batch, right_contracted, b.rank(x) - 1)?)?)?;
    }
    Ok(total)
}

/// Joins neighbours along a dimension in u32s, low bits first.
fn join(b: &Builder, parts: Value, dimension: usize) -> Result<Value> {
    let mut dims = b.dims(parts);
    let bits = b.element(parts).bits();
    let count = 4 / b.element(parts).bytes();
    let mut padding = vec![PadDimension::default(); dims.len()];
    padding[dimension].high = (dims[dimension].next_multiple_of(count) - dims[dimension]) as i64;
    let padded = b.pad(parts, b.scalar(b.element(parts), 0)?, &padding)?;
    if dimension + 1 == dims.len() {
        dims[dimension] = dims[dimension].div_ceil(count);
        dims.push(count);
        return b.bitcast(b.reshape(padded, &dims)?, U32);
    }
    let unsigned = ElementType::integer(false, bits).expect("each width has an unsigned type");
    let part = |place: usize| {
        let mut ranges: Vec<_> =
            b.dims(padded).into_iter().map(|limit| SliceDimension { start: 0, limit, stride: 1 }).collect();
        (ranges[dimension].start, ranges[dimension].stride) = (place, count);
        let widened = b.convert(b.convert(b.slice(padded, &ranges)?, unsigned)?, U32)?;
        b.shl(widened, b.scalar(U32, bits as u32 * place as u32)?)
    };
    (1..count).try_fold(part(0)?, |joined, place| b.or(joined, part(place)?))
}
