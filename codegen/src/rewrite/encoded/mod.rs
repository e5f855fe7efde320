//! Products whose factors are encoded in fewer bits than an f32. Those are packed as they are, and decoded in the tile.
//!
//! | Factors | Become |
//! |---|---|
//! | Both [quantized](factor), with scales that stay the same along the sum | A sum of [integers](integer), scaled afterwards |
//! | Both quantized, block by block along the sum | A float sum of each [block](blocks)'s integer sum |
//! | Floats, and a quantized weight | [Floats](floats) from the [stored codes](stored) |
//! | Floats, and a weight of 16-bit floats | The same, from the [halves](halves) |
//!
//! With few rows, a product takes as long as its weights take to read, and each tile decodes what it loads. With many,
//! a panel is decoded once, and the rows pass over it while it is in the cache. Either way one packed form of a weight
//! serves all signatures.

mod blocks;
mod factor;
mod floats;
mod halves;
mod integer;
mod stored;
mod words;

pub use halves::MAX_HALF_ROWS;
use luffer_hlo::ElementType::{F32, I32};
use luffer_hlo::{Builder, Contraction, Convolution, Dims, DotDimensions, ElementType, Op, Result, Shape, Value};

use self::factor::Quantized;
use super::pack::{Packer, Roles};
use super::views::Views;
use super::{Narrow, winograd};

/// A smaller weight is decoded once and for all, and stays in a cache.
const LEAST_WEIGHT: usize = 1024;

pub(super) struct Encodings<'a> {
    pub packer: Packer<'a>,
    pub narrow_weights: &'a [(usize, Narrow)],
}

impl Encodings<'_> {
    /// `None` if neither factor is encoded in a way that pays.
    pub fn dot(
        &self,
        dimensions: &DotDimensions,
        element: ElementType,
        [lhs, rhs]: [Value; 2],
    ) -> Result<Option<Value>> {
        let b = self.packer.b;
        let roles = Roles::of_dot(dimensions, &b.shape(lhs), &b.shape(rhs));
        let is_empty = [lhs, rhs].iter().any(|&x| b.shape(x).count() == 0);
        if is_empty || !matches!(element, F32 | I32) {
            return Ok(None);
        }
        let large = roles.filter(|roles| element == F32 && self.is_large(rhs, roles));
        if let ([left], [right]) = (&dimensions.lhs_contracting[..], &dimensions.rhs_contracting[..]) {
            let dot = Dot { dimensions, element, operands: [lhs, rhs], contracted: [*left, *right] };
            let Some(right) = self.quantized(rhs)? else { return self.dot_of_halves(&dot, large) };
            if let Some(left) = self.quantized(lhs)? {
                let is_packed = right.bits() < 8 && large.is_some() && self.packer.is_weight;
                if !is_packed && let Some(result) = self.integer_dot(&dot, &left, &right)? {
                    return Ok(Some(result));
                }
                if let Some(roles) = &large
                    && let Some(result) = self.block_dot(&dot, roles, &left, &right)?
                {
                    return Ok(Some(result));
                }
            }
            return match large {
                Some(roles) => self.float_dot(&dot, &roles, &right),
                None => self.short_dot(&dot),
            };
        }
        let widened = large.map(|roles| self.widened(rhs, &roles)).transpose()?.flatten();
        widened.map(|(packer, rhs)| packer.dot(dimensions, element, lhs, rhs)).transpose()
    }

    fn dot_of_halves(&self, dot: &Dot, roles: Option<Roles>) -> Result<Option<Value>> {
        let [lhs, rhs] = dot.operands;
        match roles.map(|roles| self.widened(rhs, &roles)).transpose()?.flatten() {
            Some((packer, rhs)) => packer.dot(dot.dimensions, dot.element, lhs, rhs).map(Some),
            None => self.short_dot(dot),
        }
    }

    pub fn convolution(&self, convolution: &Convolution, [input, filter]: [Value; 2]) -> Result<Option<Value>> {
        let b = self.packer.b;
        let [input_shape, filter_shape] = [input, filter].map(|x| b.shape(x));
        if input_shape.count() == 0 || filter_shape.count() == 0 || !matches!(convolution.element, F32 | I32) {
            return Ok(None);
        }
        let right = self.quantized(filter)?;
        if let Some(right) = &right
            && let Some(left) = self.quantized(input)?
            && let Some(result) = self.integer_convolution(convolution, &left, right)?
        {
            return Ok(Some(result));
        }
        // Where the pixels outweigh the filter, or Winograd's form saves products, decoding it in each call is a loss.
        let roles = Roles::of_convolution(convolution, &input_shape, &filter_shape)?;
        let has_columns = filter_shape.dims[roles.column] > convolution.feature_groups;
        if !(convolution.element == F32 && has_columns && self.is_large(filter, &roles))
            || input_shape.count() > filter_shape.count()
            || winograd::suits(convolution, &filter_shape)
        {
            return Ok(None);
        }
        let decoded = match right {
            Some(right) => self.decoded(&right, convolution.filter.feature, &roles)?,
            None => self.widened(filter, &roles)?,
        };
        decoded.map(|(packer, filter)| packer.convolution(convolution, input, filter)).transpose()
    }

    /// Whether a second factor has enough elements, and columns to fill some lanes.
    fn is_large(&self, x: Value, roles: &Roles) -> bool {
        let shape = self.packer.b.shape(x);
        shape.count() >= LEAST_WEIGHT && shape.dims[roles.column] / roles.groups >= 4
    }

    pub fn is_quantized(&self, x: Value) -> Result<bool> {
        Ok(self.quantized(x)?.is_some())
    }

    fn quantized(&self, x: Value) -> Result<Option<Quantized>> {
        let Some(mut found) = Quantized::find(self.packer.b, x)? else { return Ok(None) };
        if self.narrow(found.codes) == Some(Narrow::SevenBits) {
            found.range = Narrow::seven_bits(self.packer.b.element(found.codes));
        }
        Ok(Some(found))
    }

    /// What is known of the values of the weight that `x` is a view of.
    fn narrow(&self, x: Value) -> Option<Narrow> {
        let base = Views::of(&self.packer.b.so_far(), x).base;
        self.narrow_weights.iter().find(|(weight, _)| *weight == base.index()).map(|&(_, narrow)| narrow)
    }
}

/// A dot over one dimension of each operand.
struct Dot<'a> {
    dimensions: &'a DotDimensions,
    element: ElementType,
    operands: [Value; 2],
    contracted: [usize; 2],
}

impl Dot<'_> {
    fn product(&self, element: ElementType) -> Op {
        Op::Dot { dimensions: Box::new(self.dimensions.clone()), element }
    }

    fn depth(&self, b: &Builder) -> usize {
        b.dims(self.operands[0])[self.contracted[0]]
    }

    /// Spreads over a result what one side has at the start of the sum, such as the scale of each column.
    fn spread(&self, b: &Builder, side: usize, x: Value, result: &[usize]) -> Result<Value> {
        let batch = [&self.dimensions.lhs_batch, &self.dimensions.rhs_batch][side];
        let mut free = [batch.len(), b.rank(self.operands[0]) - 1][side]..;
        let kept = b.shape(x).dimensions_except(&[&[self.contracted[side]]]);
        let place = |dimension| batch.iter().position(|listed| listed == dimension).or_else(|| free.next());
        let mapping: Dims = kept.iter().filter_map(place).collect();
        let first = b.reshape(b.slice_along(x, self.contracted[side], 0..1)?, &b.shape(x).sizes(&kept))?;
        b.broadcast(first, result, &mapping)
    }
}

/// The contraction of `product` whose step takes the sum, and the elements of each side's tensors.
fn contract(
    b: &Builder,
    product: Op,
    [lhs, rhs]: [&[Value]; 2],
    step: impl FnOnce(&Builder, Value, &[Value], &[Value]) -> Result<Value>,
) -> Result<Value> {
    let operands = [&[lhs[0], rhs[0]], &lhs[1..], &rhs[1..]].concat();
    let sum = match &product {
        Op::Convolution(convolution) => convolution.element,
        Op::Dot { element, .. } => *element,
        _ => unreachable!("only products are contracted"),
    };
    let elements = [sum].into_iter().chain(operands.iter().map(|&x| b.element(x)));
    let step = Builder::region(elements.map(Shape::scalar), |b, x| {
        let (more_lhs, more_rhs) = x[3..].split_at(lhs.len() - 1);
        Ok([step(b, x[0], &[&x[1..2], more_lhs].concat(), &[&x[2..3], more_rhs].concat())?])
    })?;
    b.apply(Op::Contract(Box::new(Contraction { product, more_lhs: lhs.len() - 1, step })), &operands)
}
