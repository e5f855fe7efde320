//! One method per common op.

use crate::*;

macro_rules! unary {
    ($($method:ident $op:ident),*) => {
        $(#[doc = concat!("`", stringify!($method), "` of each element.")]
        pub fn $method(&self, x: Value) -> Result<Value> { self.unary(UnaryOp::$op, x) })*
    };
}

macro_rules! binary {
    ($general:ident $kind:ident: $($method:ident $op:ident),*) => {
        $(#[doc = concat!("`", stringify!($method), "` of each pair of elements.")]
        pub fn $method(&self, x: Value, y: Value) -> Result<Value> { self.$general($kind::$op, x, y) })*
    };
}

/// Constants.
impl Builder {
    /// A tensor that is part of the computation.
    pub fn constant(&self, tensor: Tensor) -> Result<Value> {
        self.apply(Op::Constant(tensor), &[])
    }

    /// A scalar of any type, converted from `value`.
    pub fn scalar<T: Element>(&self, element: ElementType, value: T) -> Result<Value> {
        self.convert(self.constant(Tensor::scalar(value))?, element)
    }

    /// `value` in every element.
    pub fn full<T: Element>(&self, shape: &Shape, value: T) -> Result<Value> {
        self.broadcast(self.scalar(shape.element, value)?, &shape.dims, &[])
    }

    /// `value` in every element of the shape of `like`.
    pub fn full_like<T: Element>(&self, like: Value, value: T) -> Result<Value> {
        self.broadcast_like(self.scalar(self.element(self.own(like)?), value)?, like, &[])
    }

    /// Each element's index along `dimension`.
    pub fn iota(&self, shape: Shape, dimension: usize) -> Result<Value> {
        self.apply(Op::Iota { shape, dimension }, &[])
    }
}

/// Elementwise ops. A scalar operand is broadcast to the others' dimensions.
impl Builder {
    unary!(abs Abs, neg Neg, sign Sign, not Not, floor Floor, ceil Ceil, round_even RoundEven, is_finite IsFinite);
    unary!(sqrt Sqrt, rsqrt Rsqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p, logistic Logistic, tanh Tanh);
    unary!(sin Sin, cos Cos, tan Tan, erf Erf, real Real, imag Imag);
    binary!(binary BinaryOp: add Add, sub Sub, mul Mul, div Div, rem Rem, pow Pow, max Max, min Min, atan2 Atan2);
    binary!(binary BinaryOp: and And, or Or, xor Xor, shl Shl, shr_logical ShrLogical, shr_arithmetic ShrArithmetic);
    binary!(binary BinaryOp: complex Complex);
    binary!(compare Direction: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    fn elementwise<const N: usize>(&self, op: Op, mut operands: [Value; N]) -> Result<Value> {
        operands.iter().try_for_each(|&operand| self.own(operand).map(drop))?;
        if let Some(&array) = operands.iter().find(|&&operand| self.rank(operand) > 0) {
            for operand in operands.iter_mut().filter(|operand| self.rank(**operand) == 0) {
                *operand = self.broadcast_like(*operand, array, &[])?;
            }
        }
        self.apply(op, &operands)
    }

    #[doc(hidden)]
    pub fn unary(&self, op: UnaryOp, x: Value) -> Result<Value> {
        self.apply(Op::Unary(op), &[x])
    }

    /// Applies `op` to each pair of elements.
    pub fn binary(&self, op: BinaryOp, x: Value, y: Value) -> Result<Value> {
        self.elementwise(Op::Binary(op), [x, y])
    }

    /// Compares each pair of elements. NaN is unordered.
    #[doc(hidden)]
    pub fn compare(&self, direction: Direction, x: Value, y: Value) -> Result<Value> {
        self.elementwise(Op::Compare { direction, total_order: false }, [x, y])
    }

    /// Picks each element by `predicate`.
    pub fn select(&self, predicate: Value, on_true: Value, on_false: Value) -> Result<Value> {
        self.elementwise(Op::Select, [predicate, on_true, on_false])
    }

    /// Keeps each element between `low` and `high`.
    pub fn clamp(&self, low: Value, x: Value, high: Value) -> Result<Value> {
        self.min(self.max(x, low)?, high)
    }

    /// The values in another type.
    pub fn convert(&self, x: Value, element: ElementType) -> Result<Value> {
        if self.element(self.own(x)?) == element { Ok(x) } else { self.apply(Op::Convert(element), &[x]) }
    }

    /// The bits as another type. Between widths, the narrower type has one more dimension.
    pub fn bitcast(&self, x: Value, element: ElementType) -> Result<Value> {
        if self.element(self.own(x)?) == element { Ok(x) } else { self.apply(Op::Bitcast(element), &[x]) }
    }
}

/// Ops that move elements. One that would change nothing adds no instruction.
impl Builder {
    /// Repeats `x` to fill `dims`. Its dimension `i` becomes `mapping[i]`.
    pub fn broadcast(&self, x: Value, dims: &[usize], mapping: &[usize]) -> Result<Value> {
        if self.dims(self.own(x)?)[..] == *dims && mapping.iter().copied().eq(0..dims.len()) {
            return Ok(x);
        }
        self.apply(Op::Broadcast { dims: dims.into(), mapping: mapping.into() }, &[x])
    }

    /// As [`broadcast`](Self::broadcast), to the sizes of `like`.
    #[doc(hidden)]
    pub fn broadcast_like(&self, x: Value, like: Value, mapping: &[usize]) -> Result<Value> {
        if self.has_run_time_size(like) {
            return self.broadcast_sized(x, &self.sizes(like), mapping);
        }
        self.broadcast(x, &self.dims(self.own(like)?), mapping)
    }

    /// The same elements under other sizes.
    pub fn reshape(&self, x: Value, dims: &[usize]) -> Result<Value> {
        if self.dims(self.own(x)?)[..] == *dims { Ok(x) } else { self.apply(Op::Reshape(dims.into()), &[x]) }
    }

    /// Result dimension `i` is dimension `permutation[i]` of `x`.
    pub fn transpose(&self, x: Value, permutation: &[usize]) -> Result<Value> {
        if permutation.iter().copied().eq(0..self.rank(self.own(x)?)) {
            return Ok(x);
        }
        self.apply(Op::Transpose(permutation.into()), &[x])
    }

    /// Reverses the order along each of `dimensions`.
    pub fn reverse(&self, x: Value, dimensions: &[usize]) -> Result<Value> {
        if dimensions.is_empty() { Ok(x) } else { self.apply(Op::Reverse(dimensions.into()), &[x]) }
    }

    /// Takes a range of each dimension.
    pub fn slice(&self, x: Value, ranges: &[SliceDimension]) -> Result<Value> {
        if !self.has_run_time_size(x) && ranges.iter().copied().eq(self.whole(self.own(x)?)) {
            Ok(x)
        } else {
            self.apply(Op::Slice(ranges.into()), &[x])
        }
    }

    /// Slices one dimension, and keeps the others whole.
    pub fn slice_along(&self, x: Value, dimension: usize, range: std::ops::Range<usize>) -> Result<Value> {
        if self.has_run_time_size(x) {
            ensure!(range.start <= range.end, "the range {range:?} ends before it starts");
            return self.slice_sized(x, dimension, range.start.into(), range.len().into(), 1);
        }
        let mut ranges: Vec<_> = self.whole(self.own(x)?).collect();
        ensure!(dimension < ranges.len(), "cannot slice dimension {dimension} of {}", self.shape(x));
        ranges[dimension] = SliceDimension { start: range.start, limit: range.end, stride: 1 };
        self.slice(x, &ranges)
    }

    fn whole(&self, x: Value) -> impl Iterator<Item = SliceDimension> {
        self.dims(x).into_iter().map(|limit| SliceDimension { start: 0, limit, stride: 1 })
    }

    /// Puts the scalar `filler` around and between the elements.
    pub fn pad(&self, x: Value, filler: Value, padding: &[PadDimension]) -> Result<Value> {
        if padding.len() == self.rank(self.own(x)?) && padding.iter().all(|amounts| *amounts == PadDimension::default())
        {
            return Ok(x);
        }
        self.apply(Op::Pad(padding.into()), &[x, filler])
    }

    /// Joins `parts` along `dimension`.
    pub fn concatenate(&self, parts: &[Value], dimension: usize) -> Result<Value> {
        match *parts {
            [only] if dimension < self.rank(self.own(only)?) => Ok(only),
            _ => self.apply(Op::Concatenate(dimension), parts),
        }
    }

    /// A block of `sizes` from scalar `starts`, which are clamped.
    pub fn dynamic_slice(&self, x: Value, starts: &[Value], sizes: &[usize]) -> Result<Value> {
        self.apply(Op::DynamicSlice(sizes.into()), &[&[x], starts].concat())
    }

    /// `x` with `update` at scalar `starts`, which are clamped.
    pub fn dynamic_update_slice(&self, x: Value, update: Value, starts: &[Value]) -> Result<Value> {
        self.apply(Op::DynamicUpdateSlice, &[&[x, update], starts].concat())
    }

    /// A block of `slice_sizes` for each index. Starts are clamped.
    pub fn gather(
        &self,
        x: Value,
        indices: Value,
        dimensions: IndexDimensions,
        slice_sizes: &[usize],
    ) -> Result<Value> {
        self.apply(Op::Gather { dimensions: Box::new(dimensions), slice_sizes: slice_sizes.into() }, &[x, indices])
    }
}

/// Contractions and reductions.
impl Builder {
    /// A product in the element type of `lhs`.
    pub fn dot(&self, lhs: Value, rhs: Value, dimensions: DotDimensions) -> Result<Value> {
        self.apply(Op::Dot { dimensions: Box::new(dimensions), element: self.element(self.own(lhs)?) }, &[lhs, rhs])
    }

    /// Slides `filter` over `input`.
    pub fn convolution(&self, input: Value, filter: Value, convolution: Convolution) -> Result<Value> {
        self.apply(Op::Convolution(Box::new(convolution)), &[input, filter])
    }

    /// The computation that applies `op` to two scalars.
    pub fn reducer(op: BinaryOp, element: ElementType) -> Result<Region> {
        Self::region([Shape::scalar(element), Shape::scalar(element)], |b, x| Ok([b.binary(op, x[0], x[1])?]))
    }

    /// Folds `dimensions` away with `op`, from the scalar `init`.
    pub fn reduce(&self, op: BinaryOp, x: Value, init: Value, dimensions: &[usize]) -> Result<Value> {
        let reducer = Self::reducer(op, self.element(self.own(x)?))?;
        self.apply(Op::Reduce { dimensions: dimensions.into(), reducer }, &[x, init])
    }

    /// Adds up along `dimensions`.
    pub fn sum(&self, x: Value, dimensions: &[usize]) -> Result<Value> {
        self.reduce(BinaryOp::Add, x, self.scalar(self.element(self.own(x)?), 0)?, dimensions)
    }

    /// Folds each window with `op`. Padding and holes hold `init`.
    pub fn reduce_window(&self, op: BinaryOp, x: Value, init: Value, window: Window) -> Result<Value> {
        self.apply(Op::ReduceWindow { window, reducer: Self::reducer(op, self.element(self.own(x)?))? }, &[x, init])
    }
}
