//! Lays a product's second operand out in panels, which its register tiles read from start to end.
//!
//! The operand becomes a view of a `Barrier` of its packed form. Later stages see only strides.

use luffer_hlo::{Builder, Convolution, Dims, DotDimensions, ElementType, Op, PadDimension, Result, Value};

use crate::Target;

pub(super) struct Packer<'a> {
    pub b: &'a Builder,
    pub target: Target,
    /// Whether the operand is a weight, which is packed once for all calls.
    pub is_free: bool,
}

/// The roles of an operand's dimensions. Those not named stay outermost.
struct Roles {
    folded: Dims,
    column: usize,
    /// No panel spans two groups of columns.
    groups: usize,
    /// How many times the product reads each element.
    rows: usize,
}

impl Packer<'_> {
    pub fn dot(&self, dimensions: &DotDimensions, element: ElementType, lhs: Value, mut rhs: Value) -> Result<Value> {
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions;
        let (left, right) = (self.b.shape(lhs), self.b.shape(rhs));
        let rows = left.sizes(&left.dimensions_except(&[lhs_batch, lhs_contracting])).iter().product();
        let free = right.dimensions_except(&[rhs_batch, rhs_contracting]);
        if let Some(&column) = free.iter().rfind(|&&dimension| right.dims[dimension] > 1) {
            rhs = self.pack(rhs, element, Roles { folded: rhs_contracting.clone(), column, groups: 1, rows })?;
        }
        self.b.apply(Op::Dot { dimensions: Box::new(dimensions.clone()), element }, &[lhs, rhs])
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
        let filter = match columns {
            1 if groups > 1 && self.is_minor(filter, layout.batch) => filter,
            1 if groups > 1 => self.in_panels(filter, &roles, groups)?,
            _ => self.pack(filter, convolution.element, roles)?,
        };
        b.convolution(input, filter, convolution)
    }

    fn pack(&self, x: Value, element: ElementType, roles: Roles) -> Result<Value> {
        let shape = self.b.shape(x);
        let (columns, depth) =
            (shape.dims[roles.column] / roles.groups, shape.sizes(&roles.folded).iter().product::<usize>());
        let width = self.panel_width(columns, element);
        let pays = match self.is_minor(x, roles.column) {
            _ if columns < 4 || depth <= 4 || shape.count() == 0 => false,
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
        let mut inverse = order.clone();
        order.iter().enumerate().for_each(|(place, &dimension)| inverse[dimension] = place);
        b.transpose(b.reshape(b.slice_along(padded, 3, 0..columns)?, &shape.sizes(&order))?, &inverse)
    }
}
