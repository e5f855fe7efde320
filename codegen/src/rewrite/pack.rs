//! Packing, as in Goto's GEMM: lays a contraction's second factor out in panels as wide as a register tile, which the
//! tiles read from start to end. A `[384,1536]` factor becomes `[24,384,64]` on AVX-512. A sum whose panel would not
//! stay in the cache is cut into parts.
//!
//! The factor becomes a view of a `Barrier` of its packed form. Later stages see only strides.

use std::ops::Range;

use luffer_hlo::{
    Builder, Convolution, Dims, DotDimensions, ElementType, Op, PadDimension, Result, Shape, Value, WindowDimension,
};

use super::masks;
use crate::machine::Machine;

/// The fewest steps of a part of a long sum. Fewer would not repay storing its results.
const LEAST_PART: usize = 192;
/// The longest block that quantized weights usually have.
const CUT_GRANULE: usize = 128;
/// The most parts of a long sum that are contractions of their own, each with its own code.
const MAX_CHAINED: usize = 4;
/// Packing in each call costs about as much as running so many rows of the contraction. Both are measured: where the
/// columns are dense already and packing only brings them together, and where it also spares gathers.
const ROWS_TO_PACK_DENSE: usize = 24;
const ROWS_TO_PACK_STRIDED: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Packer<'a> {
    pub b: &'a Builder,
    pub machine: &'a Machine,
    /// Whether the second factor is a weight, which is packed once for all calls.
    pub is_weight: bool,
    pub mode: Mode,
}

/// When the second factor is packed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    IfItPays,
    /// It has to be computed anyway.
    Always,
    /// It is in panels already.
    Never,
}

/// The roles of a second factor's dimensions. Those not named stay outermost.
#[derive(Clone)]
pub(super) struct Roles {
    contracted: Dims,
    pub column: usize,
    /// No panel spans two groups of columns.
    pub groups: usize,
    /// How many times the contraction reads each element.
    pub rows: usize,
}

impl Roles {
    /// `None` if there is one column.
    pub fn of_dot(dimensions: &DotDimensions, left: &Shape, right: &Shape) -> Option<Self> {
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions;
        let rows = left.sizes(&left.dimensions_except(&[lhs_batch, lhs_contracting])).iter().product();
        let free = right.dimensions_except(&[rhs_batch, rhs_contracting]);
        let last_over = |size| free.iter().copied().rfind(|&dimension| right.dims[dimension] > size);
        // A few colours or coordinates do not fill a vector, where the dimension before them may.
        let column = last_over(1).filter(|&last| right.dims[last] > 4).or(last_over(31)).or(last_over(1))?;
        Some(Self { contracted: rhs_contracting.clone(), column, groups: 1, rows })
    }

    pub fn of_convolution(convolution: &Convolution, input: &Shape, filter: &Shape) -> Result<Self> {
        let Convolution { window, filter: layout, feature_groups, .. } = convolution;
        let mut rows = input.dims[convolution.input.batch];
        for (window, &dimension) in window.iter().zip(&convolution.input.spatial) {
            rows *= window.output_size(input.dims[dimension])?;
        }
        let contracted = layout.spatial.iter().copied().chain([layout.feature]).collect();
        // The columns of a depthwise convolution are its groups.
        let groups = if filter.dims[layout.batch] == *feature_groups { 1 } else { *feature_groups };
        Ok(Self { contracted, column: layout.batch, groups, rows })
    }
}

impl Packer<'_> {
    pub fn dot(&self, dimensions: &DotDimensions, element: ElementType, lhs: Value, rhs: Value) -> Result<Value> {
        let b = self.b;
        let whole = |dimensions: &DotDimensions, lhs, rhs| {
            let lhs = self.first_operand(dimensions, element, lhs, &b.shape(rhs))?;
            let rhs = self.second_operand(dimensions, element, &b.shape(lhs), rhs)?;
            b.apply(Op::Dot { dimensions: Box::new(dimensions.clone()), element }, &[lhs, rhs])
        };
        let left = b.shape(lhs);
        let right = b.shape(rhs);
        let contracted = dimensions.lhs_contracting.iter().zip(&dimensions.rhs_contracting);
        let Some((&left_axis, &right_axis)) = contracted.into_iter().find(|(axis, _)| left.dims[**axis] > 1) else {
            return whole(dimensions, lhs, rhs);
        };
        let size = left.dims[left_axis];
        let depth = left.sizes(&dimensions.lhs_contracting).iter().product::<usize>();
        let free = |shape: &Shape, batch: &Dims| {
            shape.count() / depth.max(1) / shape.sizes(batch).iter().product::<usize>().max(1)
        };
        let rows = free(&left, &dimensions.lhs_batch);
        let columns = free(&right, &dimensions.rhs_batch);
        let parts = if self.is_weight || rows > 1 { self.depth_parts(depth, columns, element) } else { 1 };
        // A long sum with few results, as a weight's gradient is, is cut until a part of both operands fits the cache.
        let part_bytes = self.machine.l2_bytes / 2;
        let step_bytes = (rows + columns) * element.bytes();
        let is_narrow = !self.is_weight && element.is_float() && step_bytes <= part_bytes / LEAST_PART;
        let narrow_parts = Some(depth.saturating_mul(step_bytes).div_ceil(part_bytes))
            .filter(|&parts| is_narrow && parts > MAX_CHAINED);
        let mut parts = narrow_parts.unwrap_or(parts).min(size);
        // A batch of parts would run to the capacity.
        if masks::is_masked(b, lhs, &[left_axis]) {
            parts = parts.min(MAX_CHAINED);
        }
        if parts <= MAX_CHAINED {
            return self.chain(size, parts, |range| {
                let left = masks::slice_along(b, lhs, left_axis, range.clone())?;
                whole(dimensions, left, masks::slice_along(b, rhs, right_axis, range)?)
            });
        }
        // Many parts become a batch of contractions, which the threads can share, and a sum of those.
        let parts = (parts..2 * parts).find(|&even| size.is_multiple_of(even)).unwrap_or(parts);
        let chunk = size / parts;
        let mut batched = dimensions.clone();
        let split = |x, axis: usize, batch: &mut Dims, contracted: &mut Dims| {
            let mut dims = b.dims(x);
            dims[axis] = chunk;
            dims.insert(axis, parts);
            batch.iter_mut().chain(contracted).for_each(|dimension| *dimension += usize::from(*dimension >= axis));
            batch.insert(0, axis);
            b.reshape(b.slice_along(x, axis, 0..chunk * parts)?, &dims)
        };
        let left = split(lhs, left_axis, &mut batched.lhs_batch, &mut batched.lhs_contracting)?;
        let right = split(rhs, right_axis, &mut batched.rhs_batch, &mut batched.rhs_contracting)?;
        let sum = b.sum(whole(&batched, left, right)?, &[0])?;
        let rest = chunk * parts..size;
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
        // The rest of the cache is for the rows that pass over the panel, and for the next panel.
        let panel_bytes = self.machine.l2_bytes * 3 / 4;
        let bytes = depth.saturating_mul(self.panel_width(columns, element).min(columns) * element.bytes());
        if element.is_float() && bytes > panel_bytes + panel_bytes / 8 { bytes.div_ceil(panel_bytes) } else { 1 }
    }

    /// The sum of `contract` over each part of `0..size`. Each addition fuses into the later contraction.
    fn chain(&self, size: usize, parts: usize, contract: impl Fn(Range<usize>) -> Result<Value>) -> Result<Value> {
        // Long parts start where a quantized weight's blocks do.
        let granule = if size / parts >= 4 * CUT_GRANULE { CUT_GRANULE } else { 1 };
        let cut = |number: usize| if number == parts { size } else { size * number / parts / granule * granule };
        let part = |number: usize| contract(cut(number)..cut(number + 1));
        (1..parts).try_fold(part(0)?, |sum, number| self.b.add(sum, part(number)?))
    }

    /// `lhs`, transposed so that each row is dense if many panels pass over it. Otherwise each step would read another
    /// line.
    fn first_operand(
        &self,
        dimensions: &DotDimensions,
        element: ElementType,
        lhs: Value,
        right: &Shape,
    ) -> Result<Value> {
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions;
        let b = self.b;
        let left = self.b.shape(lhs);
        let columns: usize = right.sizes(&right.dimensions_except(&[rhs_batch, rhs_contracting])).iter().product();
        let bytes = left.bytes() / left.sizes(lhs_batch).iter().product::<usize>().max(1);
        let free = left.dimensions_except(&[lhs_batch, lhs_contracting]);
        let is_transposed = free.iter().any(|&dimension| left.dims[dimension] >= 32 && self.is_minor(lhs, dimension));
        let stays_cached = bytes < self.machine.l2_bytes / 4;
        if !is_transposed || stays_cached || columns < 8 * self.panel_width(columns, element) {
            return Ok(lhs);
        }
        let order: Dims = lhs_batch.iter().chain(&free).chain(lhs_contracting).copied().collect();
        masks::restore(b, b.transpose(b.apply(Op::Barrier, &[b.transpose(lhs, &order)?])?, &inverse(&order))?, lhs)
    }

    /// `rhs`, packed if that pays.
    pub fn second_operand(
        &self,
        dimensions: &DotDimensions,
        element: ElementType,
        left: &Shape,
        rhs: Value,
    ) -> Result<Value> {
        Roles::of_dot(dimensions, left, &self.b.shape(rhs)).map_or(Ok(rhs), |roles| self.pack(rhs, element, &roles))
    }

    pub fn convolution(&self, convolution: &Convolution, input: Value, filter: Value) -> Result<Value> {
        let b = self.b;
        let mut convolution = convolution.clone();
        let shape = b.shape(filter);
        let input = self.padded_input(&mut convolution, input, &shape)?;
        let roles = Roles::of_convolution(&convolution, &b.shape(input), &shape)?;
        if convolution.feature_groups > 1 {
            return b.convolution(input, self.filter(&convolution, filter, &roles)?, convolution);
        }
        let features = shape.dims[convolution.filter.feature];
        let depth = shape.sizes(&roles.contracted).iter().product();
        let parts = self.depth_parts(depth, shape.dims[roles.column], convolution.element);
        self.chain(features, parts.min(features).clamp(1, 2 * MAX_CHAINED), |range| {
            let input = b.slice_along(input, convolution.input.feature, range.clone())?;
            let filter = b.slice_along(filter, convolution.filter.feature, range)?;
            b.convolution(input, self.filter(&convolution, filter, &roles)?, convolution.clone())
        })
    }

    /// A tile tests for padding once per tap. Where few products follow each test, a padded copy costs less.
    pub fn padded_input(&self, convolution: &mut Convolution, input: Value, filter: &Shape) -> Result<Value> {
        let b = self.b;
        let layout = &convolution.filter;
        let taps: usize = filter.sizes(&layout.spatial).iter().product();
        let is_padded = convolution.window.iter().any(|window| window.low > 0 || window.high > 0);
        let has_columns = filter.dims[layout.batch] > convolution.feature_groups;
        let has_short_taps = filter.dims[layout.feature] < 16 || taps > 49;
        if is_padded && has_columns && has_short_taps && has_modest_padding(convolution, &b.shape(input)) {
            return b.pad(input, b.scalar(b.element(input), 0)?, &take_padding(convolution));
        }
        Ok(input)
    }

    /// A filter, packed if that pays.
    pub fn filter(&self, convolution: &Convolution, filter: Value, roles: &Roles) -> Result<Value> {
        let groups = convolution.feature_groups;
        match groups > 1 && self.b.dims(filter)[roles.column] == groups {
            true if self.is_minor(filter, roles.column) => Ok(filter),
            true => self.in_panels(filter, roles, groups),
            false => self.pack(filter, convolution.element, roles),
        }
    }

    fn pack(&self, x: Value, element: ElementType, roles: &Roles) -> Result<Value> {
        let shape = self.b.shape(x);
        let columns = shape.dims[roles.column] / roles.groups;
        let depth = shape.sizes(&roles.contracted).iter().product::<usize>();
        // Too few columns to fill a vector are each made dense, for lanes that run along the sum.
        let width = if columns < 4 { 1 } else { self.panel_width(columns, element) };
        let pays = match self.is_minor(x, roles.column) {
            _ if shape.count() == 0 || self.mode == Mode::Never => false,
            _ if self.mode == Mode::Always => true,
            _ if depth <= 4 => false,
            is_minor if columns < 4 => {
                is_minor && columns > 1 && depth >= 32 && (self.is_weight || roles.rows >= ROWS_TO_PACK_DENSE)
            }
            // Packing also aligns the vectors.
            true if self.is_weight => shape.count() >= 1024,
            true if columns * roles.groups <= width
                || depth * columns * element.bytes() <= self.machine.l1_bytes / 2 =>
            {
                false
            }
            _ if self.is_weight => true,
            true => roles.rows >= ROWS_TO_PACK_DENSE,
            false => roles.rows >= ROWS_TO_PACK_STRIDED,
        };
        if pays { masks::restore(self.b, self.in_panels(x, roles, width)?, x) } else { Ok(x) }
    }

    /// Whether neighbours along a dimension are likely to be neighbours in memory.
    pub fn is_minor(&self, mut x: Value, mut dimension: usize) -> bool {
        let computation = self.b.so_far();
        while let Some(instruction) = computation.definition(x) {
            match &instruction.op {
                Op::Transpose(permutation) => dimension = permutation[dimension],
                Op::Reverse(_) | Op::Slice(_) | Op::Convert(_) | Op::Decode(_) | Op::Mask { .. } => {}
                _ => break,
            }
            x = instruction.operands[0];
        }
        computation.shape(x).dims[dimension + 1..].iter().all(|&size| size == 1)
    }

    pub fn panel_width(&self, columns: usize, element: ElementType) -> usize {
        self.machine.lanes * self.machine.tile_width(columns, element)
    }

    pub fn in_panels(&self, x: Value, roles: &Roles, width: usize) -> Result<Value> {
        let b = self.b;
        let shape = self.b.shape(x);
        let outer = shape.dimensions_except(&[&roles.contracted, &[roles.column]]);
        let order: Dims = outer.iter().chain(&roles.contracted).chain([&roles.column]).copied().collect();
        let size = |dimensions: &[usize]| shape.sizes(dimensions).iter().product::<usize>();
        let batch = size(&outer);
        let depth = size(&roles.contracted);
        let columns = shape.dims[roles.column] / roles.groups;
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

/// Whether a padded copy of the input would not be far larger than it.
pub(super) fn has_modest_padding(convolution: &Convolution, input: &Shape) -> bool {
    let is_modest = |(window, &dimension): (&WindowDimension, &usize)| {
        (window.low.max(0) + window.high.max(0)) as usize <= 2 * (input.dims[dimension] + window.size)
    };
    convolution.window.iter().zip(&convolution.input.spatial).all(is_modest)
}

/// Takes the padding out of a convolution's window, for its input to be padded with.
pub(super) fn take_padding(convolution: &mut Convolution) -> Vec<PadDimension> {
    let mut padding = vec![PadDimension::default(); convolution.window.len() + 2];
    for (window, &dimension) in convolution.window.iter_mut().zip(&convolution.input.spatial) {
        padding[dimension] = PadDimension { low: window.low.max(0), high: window.high.max(0), interior: 0 };
        (window.low, window.high) = (window.low.min(0), window.high.min(0));
    }
    padding
}

/// The transposition that undoes another.
pub(super) fn inverse(order: &[usize]) -> Dims {
    let mut inverse = Dims::from_slice(order);
    order.iter().enumerate().for_each(|(place, &dimension)| inverse[dimension] = place);
    inverse
}
