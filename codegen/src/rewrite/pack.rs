//! Lays a product's second operand out in panels, which its register tiles read from start to end.
//!
//! The operand becomes a view of a `Barrier` of its packed form. Later stages see only strides.

use std::ops::Range;

use luffer_hlo::{
    Builder, Convolution, Dims, DotDimensions, ElementType, Op, PadDimension, Result, Shape, Value, WindowDimension,
};

use crate::Target;

/// A panel of this size stays in the second cache beside the rows that pass over it, and the next panel.
const PANEL_BYTES: usize = 384 << 10;
/// What a part of a long sum with few results reads.
const PART_BYTES: usize = 256 << 10;
/// The fewest steps of such a part. Fewer would not repay storing its results.
const LEAST_PART: usize = 192;
/// A smaller first operand stays near, whichever way it is read.
const TURNED_BYTES: usize = 128 << 10;
/// The most parts of a long sum that are products of their own.
const MAX_CHAINED: usize = 4;

pub(super) struct Packer<'a> {
    pub b: &'a Builder,
    pub target: Target,
    /// Whether the operand is a weight, which is packed once for all calls.
    pub is_free: bool,
}

/// The roles of an operand's dimensions. Those not named stay outermost.
#[derive(Clone)]
struct Roles {
    folded: Dims,
    column: usize,
    /// No panel spans two groups of columns.
    groups: usize,
    /// How many times the product reads each element.
    rows: usize,
}

impl Packer<'_> {
    pub fn dot(&self, dimensions: &DotDimensions, element: ElementType, lhs: Value, rhs: Value) -> Result<Value> {
        let b = self.b;
        let whole = |dimensions: &DotDimensions, lhs, rhs| {
            let lhs = self.first_operand(dimensions, element, lhs, &b.shape(rhs))?;
            let rhs = self.second_operand(dimensions, element, &b.shape(lhs), rhs)?;
            b.apply(Op::Dot { dimensions: Box::new(dimensions.clone()), element }, &[lhs, rhs])
        };
        let (left, right) = (b.shape(lhs), b.shape(rhs));
        let folded = dimensions.lhs_contracting.iter().zip(&dimensions.rhs_contracting);
        let Some((&left_axis, &right_axis)) = folded.into_iter().find(|(axis, _)| left.dims[**axis] > 1) else {
            return whole(dimensions, lhs, rhs);
        };
        let (size, depth) = (left.dims[left_axis], left.sizes(&dimensions.lhs_contracting).iter().product::<usize>());
        let free = |shape: &Shape, batch: &Dims| {
            shape.count() / depth.max(1) / shape.sizes(batch).iter().product::<usize>().max(1)
        };
        let (rows, columns) = (free(&left, &dimensions.lhs_batch), free(&right, &dimensions.rhs_batch));
        let parts = if self.is_free || rows > 1 { self.depth_parts(depth, columns, element) } else { 1 };
        // A long sum with few results, as a weight's gradient is, is cut until a part of both operands fits the cache.
        let step_bytes = (rows + columns) * element.bytes();
        let is_narrow = !self.is_free && element.is_float() && step_bytes <= PART_BYTES / LEAST_PART;
        let narrow_parts = Some(depth.saturating_mul(step_bytes).div_ceil(PART_BYTES))
            .filter(|&parts| is_narrow && parts > MAX_CHAINED);
        let parts = narrow_parts.unwrap_or(parts).min(size);
        if parts <= MAX_CHAINED {
            return self.chain(size, parts, |range| {
                whole(dimensions, b.slice_along(lhs, left_axis, range.clone())?, b.slice_along(rhs, right_axis, range)?)
            });
        }
        // Many parts become a batch of products, which the threads can share, and a sum of those.
        let parts = (parts..2 * parts).find(|&even| size.is_multiple_of(even)).unwrap_or(parts);
        let (chunk, mut batched) = (size / parts, dimensions.clone());
        let split = |x, axis: usize, batch: &mut Dims, folded: &mut Dims| {
            let mut dims = b.dims(x);
            dims[axis] = chunk;
            dims.insert(axis, parts);
            batch.iter_mut().chain(folded).for_each(|dimension| *dimension += usize::from(*dimension >= axis));
            batch.insert(0, axis);
            b.reshape(b.slice_along(x, axis, 0..chunk * parts)?, &dims)
        };
        let left = split(lhs, left_axis, &mut batched.lhs_batch, &mut batched.lhs_contracting)?;
        let right = split(rhs, right_axis, &mut batched.rhs_batch, &mut batched.rhs_contracting)?;
        let (sum, rest) = (b.sum(whole(&batched, left, right)?, &[0])?, chunk * parts..size);
        if rest.is_empty() {
            return Ok(sum);
        }
        b.add(
            sum,
            whole(dimensions, b.slice_along(lhs, left_axis, rest.clone())?, b.slice_along(rhs, right_axis, rest)?)?,
        )
    }

    /// Into how many parts a sum is cut, so that a panel of each stays in the cache.
    fn depth_parts(&self, depth: usize, columns: usize, element: ElementType) -> usize {
        let bytes = depth.saturating_mul(self.panel_width(columns, element).min(columns) * element.bytes());
        if element.is_float() && bytes > PANEL_BYTES + PANEL_BYTES / 8 { bytes.div_ceil(PANEL_BYTES) } else { 1 }
    }

    /// The sum of `product` over each part of `0..size`. Each addition fuses into the later product.
    fn chain(&self, size: usize, parts: usize, product: impl Fn(Range<usize>) -> Result<Value>) -> Result<Value> {
        let part = |number: usize| product(size * number / parts..size * (number + 1) / parts);
        (1..parts).try_fold(part(0)?, |sum, number| self.b.add(sum, part(number)?))
    }

    /// `lhs`, turned so that each row is dense if many panels pass over it. Otherwise each step would read another line.
    fn first_operand(
        &self,
        dimensions: &DotDimensions,
        element: ElementType,
        lhs: Value,
        right: &Shape,
    ) -> Result<Value> {
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions;
        let (b, left) = (self.b, self.b.shape(lhs));
        let columns: usize = right.sizes(&right.dimensions_except(&[rhs_batch, rhs_contracting])).iter().product();
        let bytes = left.bytes() / left.sizes(lhs_batch).iter().product::<usize>().max(1);
        let free = left.dimensions_except(&[lhs_batch, lhs_contracting]);
        let is_turned = free.iter().any(|&dimension| left.dims[dimension] >= 32 && self.is_minor(lhs, dimension));
        if !is_turned || bytes < TURNED_BYTES || columns < 8 * self.panel_width(columns, element) {
            return Ok(lhs);
        }
        let order: Dims = lhs_batch.iter().chain(&free).chain(lhs_contracting).copied().collect();
        b.transpose(b.apply(Op::Barrier, &[b.transpose(lhs, &order)?])?, &inverse(&order))
    }

    /// `rhs`, packed if that pays.
    pub fn second_operand(
        &self,
        dimensions: &DotDimensions,
        element: ElementType,
        left: &Shape,
        rhs: Value,
    ) -> Result<Value> {
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions;
        let right = self.b.shape(rhs);
        let rows = left.sizes(&left.dimensions_except(&[lhs_batch, lhs_contracting])).iter().product();
        let free = right.dimensions_except(&[rhs_batch, rhs_contracting]);
        match free.iter().rfind(|&&dimension| right.dims[dimension] > 1) {
            Some(&column) => {
                self.pack(rhs, element, Roles { folded: rhs_contracting.clone(), column, groups: 1, rows })
            }
            None => Ok(rhs),
        }
    }

    pub fn convolution(&self, convolution: &Convolution, mut input: Value, filter: Value) -> Result<Value> {
        let (b, mut convolution) = (self.b, convolution.clone());
        let (input_shape, filter_shape) = (b.shape(input), b.shape(filter));
        let mut rows = input_shape.dims[convolution.input.batch];
        for (window, &dimension) in convolution.window.iter().zip(&convolution.input.spatial) {
            rows *= window.output_size(input_shape.dims[dimension])?;
        }
        let (layout, groups) = (convolution.filter.clone(), convolution.feature_groups);
        let (features, columns) = (filter_shape.dims[layout.feature], filter_shape.dims[layout.batch] / groups);
        let taps: usize = filter_shape.sizes(&layout.spatial).iter().product();

        // A tile tests for padding once per tap. Where few products follow each test, a padded copy costs less.
        let is_padded = convolution.window.iter().any(|window| window.low > 0 || window.high > 0);
        let is_modest = |(window, &dimension): (&WindowDimension, &usize)| {
            (window.low.max(0) + window.high.max(0)) as usize <= 2 * (input_shape.dims[dimension] + window.size)
        };
        let is_padded = is_padded && convolution.window.iter().zip(&convolution.input.spatial).all(is_modest);
        if is_padded && columns > 1 && (features < 16 || taps > 49) {
            let mut padding = vec![PadDimension::default(); input_shape.rank()];
            for (window, &dimension) in convolution.window.iter_mut().zip(&convolution.input.spatial) {
                padding[dimension] = PadDimension { low: window.low.max(0), high: window.high.max(0), interior: 0 };
                (window.low, window.high) = (window.low.min(0), window.high.min(0));
            }
            input = b.pad(input, b.scalar(input_shape.element, 0)?, &padding)?;
        }
        let folded = layout.spatial.iter().copied().chain([layout.feature]).collect();
        // The columns of a depthwise convolution are its groups.
        let roles = Roles { folded, column: layout.batch, groups: if columns == 1 { 1 } else { groups }, rows };
        if columns == 1 && groups > 1 {
            let filter =
                if self.is_minor(filter, layout.batch) { filter } else { self.in_panels(filter, &roles, groups)? };
            return b.convolution(input, filter, convolution);
        }
        let parts = if groups == 1 { self.depth_parts(taps * features, columns, convolution.element) } else { 1 };
        self.chain(features, parts.min(features).clamp(1, 2 * MAX_CHAINED), |range| {
            let (input, filter) = match groups {
                1 => (
                    b.slice_along(input, convolution.input.feature, range.clone())?,
                    b.slice_along(filter, layout.feature, range)?,
                ),
                _ => (input, filter),
            };
            b.convolution(input, self.pack(filter, convolution.element, roles.clone())?, convolution.clone())
        })
    }
    fn pack(&self, x: Value, element: ElementType, roles: Roles) -> Result<Value> {
        let shape = self.b.shape(x);
        let (columns, depth) =
            (shape.dims[roles.column] / roles.groups, shape.sizes(&roles.folded).iter().product::<usize>());
        // Too few columns to fill a vector are each made dense, for lanes that run along the sum.
        let width = if columns < 4 { 1 } else { self.panel_width(columns, element) };
        let pays = match self.is_minor(x, roles.column) {
            _ if depth <= 4 || shape.count() == 0 => false,
            is_minor if columns < 4 => is_minor && columns > 1 && depth >= 32 && (self.is_free || roles.rows >= 24),
            // Packing also aligns the vectors.
            true if self.is_free => shape.count() >= 1024,
            true if columns * roles.groups <= width || depth * columns * element.bytes() <= 16 << 10 => false,
            _ if self.is_free => true,
            true => roles.rows >= 24,
            false => roles.rows >= 6,
        };
        if pays { self.in_panels(x, &roles, width) } else { Ok(x) }
    }

    /// Whether neighbours along a dimension are likely to be neighbours in memory.
    fn is_minor(&self, mut x: Value, mut dimension: usize) -> bool {
        let computation = self.b.so_far();
        while let Some(instruction) = computation.definition(x) {
            match &instruction.op {
                Op::Transpose(permutation) => dimension = permutation[dimension],
                Op::Reverse(_) | Op::Slice(_) | Op::Convert(_) => {}
                _ => break,
            }
            x = instruction.operands[0];
        }
        computation.shape(x).dims[dimension + 1..].iter().all(|&size| size == 1)
    }

    /// The columns of one register tile. They divide the whole if a good tile allows it.
    fn panel_width(&self, columns: usize, element: ElementType) -> usize {
        let lanes = self.target.lanes();
        let most = self.target.vector_registers() / if element.bytes() == 8 { 16 } else { 8 };
        let vectors = columns.div_ceil(lanes);
        let even =
            (most.div_ceil(2)..=most).rev().find(|&count| vectors.is_multiple_of(count) && (count > 2 || vectors < 16));
        lanes * if vectors <= most { vectors } else { even.filter(|&count| count > 1).unwrap_or(most) }
    }

    fn in_panels(&self, x: Value, roles: &Roles, width: usize) -> Result<Value> {
        let (b, shape) = (self.b, self.b.shape(x));
        let outer = shape.dimensions_except(&[&roles.folded, &[roles.column]]);
        let order: Dims = outer.iter().chain(&roles.folded).chain([&roles.column]).copied().collect();
        let size = |dimensions: &[usize]| shape.sizes(dimensions).iter().product::<usize>();
        let (batch, depth, columns) = (size(&outer), size(&roles.folded), shape.dims[roles.column] / roles.groups);
        let panels = columns.div_ceil(width);
        let mut padding = [PadDimension::default(); 4];
        padding[3].high = (panels * width - columns) as i64;

        let matrix = b.reshape(b.transpose(x, &order)?, &[batch, depth, roles.groups, columns])?;
        let padded = b.pad(matrix, b.scalar(shape.element, 0)?, &padding)?;
        let packed = b.transpose(b.reshape(padded, &[batch, depth, roles.groups * panels, width])?, &[0, 2, 1, 3])?;
        let packed = b.apply(Op::Barrier, &[packed])?;

        let padded = b.reshape(b.transpose(packed, &[0, 2, 1, 3])?, &b.dims(padded))?;
        b.transpose(b.reshape(b.slice_along(padded, 3, 0..columns)?, &shape.sizes(&order))?, &inverse(&order))
    }
}

/// The transposition that undoes another.
pub(super) fn inverse(order: &[usize]) -> Dims {
    let mut inverse = Dims::from_slice(order);
    order.iter().enumerate().for_each(|(place, &dimension)| inverse[dimension] = place);
    inverse
}
