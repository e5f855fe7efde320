//! The HLO primitives. The StableHLO specification defines each one that has a namesake there.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Computation, Dims, ElementType, Shape, Size, Tensor, Window};

/// A nested computation. It reads only its parameters, never the values around it.
pub type Region = Arc<Computation>;

/// What an instruction does. Elementwise ops take operands of equal dimensions: broadcasts are explicit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(Tensor),
    Iota {
        shape: Shape,
        dimension: usize,
    },
    /// A run-time size, as a scalar i64.
    Size(Size),
    /// `(operand, scalar)`. The elements from `length` on along `dimension` become the scalar.
    Mask {
        dimension: usize,
        length: Size,
    },

    Unary(UnaryOp),
    Binary(BinaryOp),
    /// With `total_order`, floats compare as IEEE 754's totalOrder.
    Compare {
        direction: Direction,
        total_order: bool,
    },
    /// `(predicate, on_true, on_false)`.
    Select,
    Convert(ElementType),
    /// Between widths, the narrower type has one more dimension, low bits first.
    /// A 6-bit float may also be viewed as the `u8` that stores it, and back.
    Bitcast(ElementType),
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    /// The f32 that a u16 stands for, as the bits of an f16 or a bf16.
    Decode(ElementType),
    /// Rounds an f32 to an f16 or a bf16, and gives its bits as a u16.
    Encode(ElementType),
    /// `(u32, u32, i32 sum)`. Adds the products of the integers that are packed in the first two to the sum.
    DotAdd(Packing),

    /// Operand dimension `i` becomes result dimension `mapping[i]`, and has its size or size 1.
    Broadcast {
        dims: Dims,
        mapping: Dims,
    },
    Reshape(Dims),
    /// Result dimension `i` is operand dimension `permutation[i]`.
    Transpose(Dims),
    Reverse(Dims),
    Slice(SmallVec<[SliceDimension; 2]>),
    /// `(operand, scalar)`.
    Pad(SmallVec<[PadDimension; 2]>),
    Concatenate(usize),
    /// `(operand, a scalar start per dimension…)`, giving these sizes. Starts are clamped.
    DynamicSlice(Dims),
    /// `(operand, update, a scalar start per dimension…)`. Starts are clamped.
    DynamicUpdateSlice,
    /// `(operand, indices)`. Starts are clamped.
    Gather {
        dimensions: Box<IndexDimensions>,
        slice_sizes: Dims,
    },
    /// `(operands…, indices, updates…)`; `combiner` takes `(current…, updates…)`.
    ///
    /// Update windows apply in row-major order of their indices. Each element that falls outside is skipped.
    Scatter {
        dimensions: Box<IndexDimensions>,
        combiner: Region,
    },

    /// `(lhs, rhs)`, each converted to `element`. The result has the batch, lhs and rhs dimensions, in that order.
    Dot {
        dimensions: Box<DotDimensions>,
        element: ElementType,
    },
    /// `(input, filter)`, each converted to the convolution's `element`.
    Convolution(Box<Convolution>),
    /// A `Dot` or a `Convolution` whose factors are decoded as they are read.
    Contract(Box<Contraction>),
    /// `(inputs…, scalar inits…)`; `reducer` takes `(accumulators…, elements…)`. Each init is used once.
    Reduce {
        dimensions: Dims,
        reducer: Region,
    },
    /// As `Reduce`, over each window. Padding and holes hold the init.
    ReduceWindow {
        window: Window,
        reducer: Region,
    },
    /// `(operand, source, scalar init)`. Padding is never selected.
    SelectAndScatter {
        window: Window,
        select: Region,
        scatter: Region,
    },
    /// An inclusive scan: `out[0] = in[0]`, `out[i] = reducer(out[i - 1], in[i])`; from the far end if `reverse`.
    Cumulative {
        dimension: usize,
        reverse: bool,
        reducer: Region,
    },
    /// Always stable. `comparator` takes two elements of each operand in turn, and says whether the first goes first.
    Sort {
        dimension: usize,
        comparator: Region,
    },
    /// The `k` largest of the last dimension in total order, and their i32 positions. Ties go to the lower position.
    TopK(usize),

    /// `condition` and `body` take the operands' shapes, and `body` returns them.
    While {
        condition: Region,
        body: Region,
    },
    /// `(i32 index, arguments…)`. Every branch takes all arguments; an index out of range picks the last.
    Case(Vec<Region>),
    Call(Region),
    /// Returns its operands, and no pass looks through it.
    Barrier,

    /// The other triangle of the result is zero; a matrix that is not positive definite gives NaN.
    Cholesky {
        lower: bool,
    },
    /// `(a, b)`.
    TriangularSolve(TriangularSolve),
    Fft {
        kind: FftKind,
        lengths: Dims,
    },
    CustomCall(Box<CustomCall>),
}

/// Defines a field-less enum whose variants have names in the text form.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($variant:ident $text:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($variant),* }

        impl $name {
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            #[doc(hidden)]
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }

            #[doc(hidden)]
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($text => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

named! {
    UnaryOp {
        Abs "abs", Neg "neg", Sign "sign", Not "not", Popcount "popcount", LeadingZeros "leading_zeros",
        Floor "floor", Ceil "ceil", RoundEven "round_even", RoundAway "round_away", IsFinite "is_finite",
        Sqrt "sqrt", Rsqrt "rsqrt", Cbrt "cbrt", Exp "exp", Expm1 "expm1", Log "log", Log1p "log1p",
        Logistic "logistic", Tanh "tanh", Sin "sin", Cos "cos", Tan "tan", Erf "erf", Real "real", Imag "imag",
    }
}

named! {
    /// An elementwise op on two operands.
    #[non_exhaustive]
    BinaryOp {
        Add "add", Sub "sub", Mul "mul", Div "div", Rem "rem", Pow "pow", Max "max", Min "min", Atan2 "atan2",
        And "and", Or "or", Xor "xor", Shl "shl", ShrLogical "shr_logical", ShrArithmetic "shr_arithmetic",
        Complex "complex",
    }
}

impl BinaryOp {
    /// Whether taking in an operand a second time changes nothing.
    #[doc(hidden)]
    pub fn is_idempotent(self, element: ElementType) -> bool {
        matches!(self, Self::Max | Self::Min | Self::And | Self::Or) && !element.is_complex()
    }

    /// The scalar that leaves every sum, product or parity as it is.
    #[doc(hidden)]
    pub fn neutral(self, element: ElementType) -> Option<Tensor> {
        let number: f64 = match self {
            Self::Add | Self::Xor if element != ElementType::F8E8M0Fnu => -0.0,
            // A complex infinity times one is NaN.
            Self::Mul if !element.is_complex() => 1.0,
            _ => return None,
        };
        Tensor::scalar(number).convert(element).ok()
    }

    /// Whether operands of this type may change places.
    pub(crate) fn commutes(self, element: ElementType) -> bool {
        match self {
            Self::Add | Self::Mul | Self::And | Self::Or | Self::Xor => true,
            // Of two complex numbers that are equal or unordered, these pick the second.
            Self::Max | Self::Min => !element.is_complex(),
            _ => false,
        }
    }
}

named! {
    /// A comparison.
    Direction { Eq "eq", Ne "ne", Lt "lt", Le "le", Gt "gt", Ge "ge" }
}

named! {
    FftKind { Forward "fft", Inverse "ifft", RealForward "rfft", RealInverse "irfft" }
}

named! {
    /// What happens to a triangular solve's matrix before it is used.
    MatrixForm { Plain "plain", Transposed "transposed", Adjoint "adjoint" }
}

named! {
    /// What each u32 of a [`Op::DotAdd`]'s factors holds, low bits first. These are the processors' instructions.
    ///
    /// | Packing | Factors | The sum gains |
    /// |---|---|---|
    /// | `Bytes` | Four u8, four i8 | The four products |
    /// | `SignedBytes` | Four i8, four i8 | The four products |
    /// | `Halves` | Two i16, two i16 | The two products |
    /// | `Pairs` | Four u8, four i8 | In each i16 half, that half's two products, saturated |
    Packing { Bytes "bytes", SignedBytes "signed_bytes", Halves "halves", Pairs "pairs" }
}

impl Packing {
    /// What [`Op::DotAdd`] gives. Sums wrap.
    pub fn dot_add(self, x: u32, y: u32, sum: u32) -> u32 {
        let signed = |word: u32, byte: u32| i32::from((word >> (8 * byte)) as i8);
        let first =
            |byte: u32| if self == Self::SignedBytes { signed(x, byte) } else { (x >> (8 * byte) & 0xff) as i32 };
        let half = |word: u32, half: u32| (word >> (16 * half)) as i16;
        let [low, high] = [0, 1].map(|at| match self {
            Self::Halves => i32::from(half(x, at)) * i32::from(half(y, at)),
            _ => first(2 * at) * signed(y, 2 * at) + first(2 * at + 1) * signed(y, 2 * at + 1),
        });
        let pair = |at, products: i32| half(sum, at).wrapping_add(products.clamp(-0x8000, 0x7fff) as i16) as u16;
        match self {
            Self::Pairs => u32::from(pair(0, low)) | u32::from(pair(1, high)) << 16,
            _ => sum.wrapping_add_signed(low).wrapping_add_signed(high),
        }
    }
}

/// A sum of products in which each factor is spread over several tensors, such as codes and their scales.
///
/// The operands are `(lhs, rhs, tensors with the dimensions of lhs…, tensors with those of rhs…)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    /// The `Dot` or `Convolution` that says which elements meet, and the type of their sum. Padding holds zeros.
    pub product: Op,
    /// How many more operands go with `lhs`.
    pub more_lhs: usize,
    /// Takes a sum and an element of each operand, and adds their term to it. The sum starts at zero.
    pub step: Region,
}

impl Contraction {
    /// 0 for an operand that goes with `lhs`, and 1 for one that goes with `rhs`.
    pub fn side(&self, position: usize) -> usize {
        usize::from(position == 1 || position >= 2 + self.more_lhs)
    }
}

/// Every `stride`th element from `start` to before `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceDimension {
    pub start: usize,
    pub limit: usize,
    pub stride: usize,
}

/// Negative `low` and `high` crop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PadDimension {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

/// How gather and scatter address their operand. The *windows* are gather's result or scatter's updates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexDimensions {
    /// Dimensions of the windows that run within a window (`offset_dims`, `update_window_dims`).
    pub window: Dims,
    /// Operand dimensions of size 1 that a window leaves out (`collapsed_slice_dims`, `inserted_window_dims`).
    pub collapsed: Dims,
    pub operand_batch: Dims,
    pub indices_batch: Dims,
    /// The operand dimension that each component of an index starts (`start_index_map`).
    pub index_map: Dims,
    /// The dimension of the indices that holds the components; their rank if there is only one.
    pub index_vector: usize,
}

/// Which dimensions of a product pair up, and which are summed over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotDimensions {
    pub lhs_batch: Dims,
    pub rhs_batch: Dims,
    pub lhs_contracting: Dims,
    pub rhs_contracting: Dims,
}

/// Which dimension of a convolution's input, filter or output has which role.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvolutionLayout {
    /// For the filter: its output features.
    pub batch: usize,
    /// For the filter: its input features.
    pub feature: usize,
    pub spatial: Dims,
}

impl ConvolutionLayout {
    /// NCHW, or OIHW for a filter.
    pub fn channels_first(spatial: usize) -> Self {
        Self { batch: 0, feature: 1, spatial: (2..spatial + 2).collect() }
    }

    /// NHWC.
    pub fn channels_last(spatial: usize) -> Self {
        Self { batch: 0, feature: spatial + 1, spatial: (1..=spatial).collect() }
    }

    /// HWIO.
    pub fn filter_spatial_first(spatial: usize) -> Self {
        Self { batch: spatial + 1, feature: spatial, spatial: (0..spatial).collect() }
    }
}

/// How a filter meets its input, and the type in which they are multiplied.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// One entry per spatial dimension, with the filter's size.
    pub window: Window,
    pub input: ConvolutionLayout,
    pub filter: ConvolutionLayout,
    pub output: ConvolutionLayout,
    pub feature_groups: usize,
    pub batch_groups: usize,
    pub element: ElementType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolve {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub form: MatrixForm,
}

/// A call of a routine outside the module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomCall {
    pub target: String,
    /// Passed to the target as it is.
    pub config: Vec<u8>,
    pub results: Vec<Shape>,
    /// Calls with effects are never removed, merged or reordered among themselves.
    pub has_effects: bool,
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Size(_) => "size",
            Self::Mask { .. } => "mask",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::Convert(_) => "convert",
            Self::Bitcast(_) => "bitcast",
            Self::ReducePrecision { .. } => "reduce_precision",
            Self::Decode(_) => "decode",
            Self::Encode(_) => "encode",
            Self::DotAdd(_) => "dot_add",
            Self::Broadcast { .. } => "broadcast",
            Self::Reshape(_) => "reshape",
            Self::Transpose(_) => "transpose",
            Self::Reverse(_) => "reverse",
            Self::Slice(_) => "slice",
            Self::Pad(_) => "pad",
            Self::Concatenate(_) => "concatenate",
            Self::DynamicSlice(_) => "dynamic_slice",
            Self::DynamicUpdateSlice => "dynamic_update_slice",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Dot { .. } => "dot",
            Self::Contract(contraction) if matches!(contraction.product, Self::Dot { .. }) => "dot_with",
            Self::Contract(_) => "convolution_with",
            Self::Convolution(_) => "convolution",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce_window",
            Self::SelectAndScatter { .. } => "select_and_scatter",
            Self::Cumulative { .. } => "cumulative",
            Self::Sort { .. } => "sort",
            Self::TopK(_) => "top_k",
            Self::While { .. } => "while",
            Self::Case(_) => "case",
            Self::Call(_) => "call",
            Self::Barrier => "barrier",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular_solve",
            Self::Fft { .. } => "fft",
            Self::CustomCall(_) => "custom_call",
        }
    }

    /// Whether each result element depends only on the operands' elements at its own index.
    ///
    /// `Bitcast` is left out, since it is so only between types of one width.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        matches!(self, Unary(_) | Binary(_) | Compare { .. } | Select | Convert(_) | ReducePrecision { .. })
            || matches!(self, Decode(_) | Encode(_) | DotAdd(_))
    }

    /// The op that says how a contraction's operands meet. Any other op is its own.
    pub fn product(&self) -> &Self {
        if let Self::Contract(contraction) = self { &contraction.product } else { self }
    }

    /// Which factor of a product an operand belongs to.
    pub fn side(&self, position: usize) -> usize {
        if let Self::Contract(contraction) = self { contraction.side(position) } else { position }
    }

    pub fn has_effects(&self) -> bool {
        match self {
            Self::CustomCall(call) => call.has_effects,
            _ => self.regions().iter().any(|region| region.has_effects()),
        }
    }

    /// How many levels of regions lie within.
    pub(crate) fn depth(&self) -> usize {
        self.regions().iter().map(|region| region.depth + 1).max().unwrap_or(0)
    }
}

/// Defines a method that lists an op's nested computations, by shared or by mutable reference.
macro_rules! regions {
    ($name:ident $($mutable:ident)?) => {
        impl Op {
            pub fn $name(&$($mutable)? self) -> SmallVec<[&$($mutable)? Region; 2]> {
                match self {
                    Self::Scatter { combiner: region, .. }
                    | Self::Reduce { reducer: region, .. }
                    | Self::ReduceWindow { reducer: region, .. }
                    | Self::Cumulative { reducer: region, .. }
                    | Self::Sort { comparator: region, .. }
                    | Self::Call(region) => SmallVec::from_iter([region]),
                    Self::SelectAndScatter { select: first, scatter: second, .. }
                    | Self::While { condition: first, body: second } => SmallVec::from_iter([first, second]),
                    Self::Contract(contraction) => SmallVec::from_iter([&$($mutable)? contraction.step]),
                    Self::Case(branches) => SmallVec::from_iter(branches),
                    _ => SmallVec::new(),
                }
            }
        }
    };
}

regions!(regions);
regions!(regions_mut mut);
