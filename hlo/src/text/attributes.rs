//! Each op's attributes, listed once for both printing and parsing. The names here are part of the stored format.

use smallvec::{Array, SmallVec};

use super::literal::Literal;
use crate::*;

/// Something that has named fields.
pub(super) trait Record: Clone {
    /// The state before any field is read. Optional fields keep it.
    fn blank(&self) -> Self;

    fn fields(&mut self) -> Vec<Field<'_>>;

    /// The fields to print.
    fn literals(&self) -> Vec<(String, Literal)> {
        let (mut own, mut blank) = (self.clone(), self.blank());
        let pairs = own.fields().into_iter().zip(blank.fields());
        let shown = pairs.filter(|(own, blank)| own.required || own.value.literal() != blank.value.literal());
        shown.map(|(own, _)| (own.name.to_owned(), own.value.literal())).collect()
    }
}

pub(super) struct Field<'a> {
    name: &'static str,
    required: bool,
    value: &'a mut dyn Attribute,
}

fn required<'a>(name: &'static str, value: &'a mut dyn Attribute) -> Field<'a> {
    Field { name, required: true, value }
}

fn optional<'a>(name: &'static str, value: &'a mut dyn Attribute) -> Field<'a> {
    Field { name, required: false, value }
}

/// Fills a record's fields, each at most once.
pub(super) struct Unread<'a>(pub Vec<Field<'a>>);

impl Unread<'_> {
    pub fn read(&mut self, name: &str, literal: &Literal) -> Result<()> {
        let Some(position) = self.0.iter().position(|field| field.name == name) else {
            let names: Vec<_> = self.0.iter().map(|field| field.name).collect();
            return Err(invalid!("unknown or repeated attribute `{name}`; those left are {names:?}"));
        };
        self.0.remove(position).value.read(literal).map_err(|error| error.at(name))
    }

    pub fn finish(self) -> Result<()> {
        let missing = self.0.iter().find(|field| field.required);
        missing.map_or(Ok(()), |field| Err(invalid!("expected the attribute `{}`", field.name)))
    }
}

/// The op of the given name, before its attributes are read. Constants have a syntax of their own.
pub(super) fn blank_op(name: &str) -> Option<Op> {
    if let Some(op) = UnaryOp::from_name(name).map(Op::Unary).or(BinaryOp::from_name(name).map(Op::Binary)) {
        return Some(op);
    }
    let (region, dims, element) = (Region::default, Dims::new, ElementType::F32);
    Some(match name {
        "iota" => Op::Iota { shape: Item::blank(), dimension: 0 },
        "size" => Op::Size(Size::ZERO),
        "mask" => Op::Mask { dimension: 0, length: Size::ZERO },
        "compare" => Op::Compare { direction: Direction::Eq, total_order: false },
        "select" => Op::Select,
        "convert" => Op::Convert(element),
        "bitcast" => Op::Bitcast(element),
        "reduce_precision" => Op::ReducePrecision { exponent_bits: 0, mantissa_bits: 0 },
        "decode" => Op::Decode(element),
        "encode" => Op::Encode(element),
        "dot_add" => Op::DotAdd(Packing::Bytes),
        "broadcast" => Op::Broadcast { dims: dims(), mapping: dims() },
        "reshape" => Op::Reshape(dims()),
        "transpose" => Op::Transpose(dims()),
        "reverse" => Op::Reverse(dims()),
        "slice" => Op::Slice(SmallVec::new()),
        "pad" => Op::Pad(SmallVec::new()),
        "concatenate" => Op::Concatenate(0),
        "dynamic_slice" => Op::DynamicSlice(dims()),
        "dynamic_update_slice" => Op::DynamicUpdateSlice,
        "gather" => Op::Gather { dimensions: Box::default(), slice_sizes: dims() },
        "scatter" => Op::Scatter { dimensions: Box::default(), combiner: region() },
        "dot" => Op::Dot { dimensions: Box::default(), element },
        "dot_with" | "convolution_with" => {
            let product = blank_op(name.strip_suffix("_with")?)?;
            Op::Contract(Box::new(Contraction { product, more_lhs: 0, step: region() }))
        }
        "convolution" => {
            let [input, filter, output] = [0; 3].map(ConvolutionLayout::channels_first);
            let (window, feature_groups, batch_groups) = (Window::new(), 1, 1);
            Op::Convolution(Box::new(Convolution {
                window,
                input,
                filter,
                output,
                feature_groups,
                batch_groups,
                element,
            }))
        }
        "reduce" => Op::Reduce { dimensions: dims(), reducer: region() },
        "reduce_window" => Op::ReduceWindow { window: Window::new(), reducer: region() },
        "select_and_scatter" => Op::SelectAndScatter { window: Window::new(), select: region(), scatter: region() },
        "cumulative" => Op::Cumulative { dimension: 0, reverse: false, reducer: region() },
        "sort" => Op::Sort { dimension: 0, comparator: region() },
        "top_k" => Op::TopK(0),
        "while" => Op::While { condition: region(), body: region() },
        "case" => Op::Case(Vec::new()),
        "call" => Op::Call(region()),
        "barrier" => Op::Barrier,
        "cholesky" => Op::Cholesky { lower: false },
        "triangular_solve" => {
            let form = MatrixForm::Plain;
            Op::TriangularSolve(TriangularSolve { left_side: false, lower: false, unit_diagonal: false, form })
        }
        "fft" => Op::Fft { kind: FftKind::Forward, lengths: dims() },
        "custom_call" => {
            let call =
                CustomCall { target: String::new(), config: Vec::new(), results: Vec::new(), has_effects: false };
            Op::CustomCall(Box::new(call))
        }
        _ => return None,
    })
}

impl Record for Op {
    fn blank(&self) -> Self {
        blank_op(self.name()).unwrap_or_else(|| self.clone())
    }

    fn fields(&mut self) -> Vec<Field<'_>> {
        match self {
            Op::Constant(_) | Op::Unary(_) | Op::Binary(_) | Op::Select | Op::DynamicUpdateSlice | Op::Barrier => {
                vec![]
            }
            Op::Iota { shape, dimension } => vec![required("shape", shape), required("dimension", dimension)],
            Op::Size(size) => vec![required("value", size)],
            Op::Mask { dimension, length } => vec![required("dimension", dimension), required("length", length)],
            Op::Compare { direction, total_order } => {
                vec![required("direction", direction), optional("total_order", total_order)]
            }
            Op::Convert(element) | Op::Bitcast(element) => vec![required("to", element)],
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                vec![required("exponent_bits", exponent_bits), required("mantissa_bits", mantissa_bits)]
            }
            Op::Decode(format) | Op::Encode(format) => vec![required("format", format)],
            Op::DotAdd(packing) => vec![required("packing", packing)],
            Op::Broadcast { dims, mapping } => vec![required("to", dims), optional("mapping", mapping)],
            Op::Reshape(dims) => vec![required("to", dims)],
            Op::Transpose(permutation) => vec![required("permutation", permutation)],
            Op::Reverse(dimensions) => vec![required("dimensions", dimensions)],
            Op::Slice(ranges) => vec![required("ranges", ranges)],
            Op::Pad(padding) => vec![required("padding", padding)],
            Op::Concatenate(dimension) => vec![required("dimension", dimension)],
            Op::DynamicSlice(sizes) => vec![required("sizes", sizes)],
            Op::Gather { dimensions, slice_sizes } => index_fields(dimensions, required("sizes", slice_sizes)),
            Op::Scatter { dimensions, combiner } => index_fields(dimensions, required("combiner", combiner)),
            Op::Dot { dimensions, element } => vec![
                optional("lhs_batch", &mut dimensions.lhs_batch),
                optional("rhs_batch", &mut dimensions.rhs_batch),
                optional("lhs_contracting", &mut dimensions.lhs_contracting),
                optional("rhs_contracting", &mut dimensions.rhs_contracting),
                required("element", element),
            ],
            Op::Contract(contraction) => {
                let Contraction { product, more_lhs, step } = &mut **contraction;
                product.fields().into_iter().chain([optional("more_lhs", more_lhs), required("step", step)]).collect()
            }
            Op::Convolution(convolution) => vec![
                required("window", &mut convolution.window),
                required("input", &mut convolution.input),
                required("filter", &mut convolution.filter),
                required("output", &mut convolution.output),
                optional("feature_groups", &mut convolution.feature_groups),
                optional("batch_groups", &mut convolution.batch_groups),
                required("element", &mut convolution.element),
            ],
            Op::Reduce { dimensions, reducer } => {
                vec![required("dimensions", dimensions), required("reducer", reducer)]
            }
            Op::ReduceWindow { window, reducer } => vec![required("window", window), required("reducer", reducer)],
            Op::SelectAndScatter { window, select, scatter } => {
                vec![required("window", window), required("select", select), required("scatter", scatter)]
            }
            Op::Cumulative { dimension, reverse, reducer } => {
                vec![required("dimension", dimension), optional("reversed", reverse), required("reducer", reducer)]
            }
            Op::Sort { dimension, comparator } => {
                vec![required("dimension", dimension), required("comparator", comparator)]
            }
            Op::TopK(k) => vec![required("k", k)],
            Op::While { condition, body } => vec![required("condition", condition), required("body", body)],
            Op::Case(branches) => vec![required("branches", branches)],
            Op::Call(callee) => vec![required("callee", callee)],
            Op::Cholesky { lower } => vec![required("lower", lower)],
            Op::TriangularSolve(solve) => vec![
                required("left_side", &mut solve.left_side),
                required("lower", &mut solve.lower),
                optional("unit_diagonal", &mut solve.unit_diagonal),
                optional("form", &mut solve.form),
            ],
            Op::Fft { kind, lengths } => vec![required("kind", kind), required("lengths", lengths)],
            Op::CustomCall(call) => vec![
                required("target", &mut call.target),
                optional("config", &mut call.config),
                optional("results", &mut call.results),
                optional("has_effects", &mut call.has_effects),
            ],
        }
    }
}

fn index_fields<'a>(dimensions: &'a mut IndexDimensions, last: Field<'a>) -> Vec<Field<'a>> {
    vec![
        optional("window", &mut dimensions.window),
        optional("collapsed", &mut dimensions.collapsed),
        optional("operand_batch", &mut dimensions.operand_batch),
        optional("indices_batch", &mut dimensions.indices_batch),
        required("index_map", &mut dimensions.index_map),
        required("index_vector", &mut dimensions.index_vector),
        last,
    ]
}

impl Record for WindowDimension {
    fn blank(&self) -> Self {
        Item::blank()
    }

    fn fields(&mut self) -> Vec<Field<'_>> {
        vec![
            optional("size", &mut self.size),
            optional("stride", &mut self.stride),
            optional("low", &mut self.low),
            optional("high", &mut self.high),
            optional("lhs_dilation", &mut self.lhs_dilation),
            optional("rhs_dilation", &mut self.rhs_dilation),
            optional("reversed", &mut self.reversed),
        ]
    }
}

impl Record for PadDimension {
    fn blank(&self) -> Self {
        Self::default()
    }

    fn fields(&mut self) -> Vec<Field<'_>> {
        vec![optional("low", &mut self.low), optional("high", &mut self.high), optional("interior", &mut self.interior)]
    }
}

impl Record for ConvolutionLayout {
    fn blank(&self) -> Self {
        Self::channels_first(0)
    }

    fn fields(&mut self) -> Vec<Field<'_>> {
        let Self { batch, feature, spatial } = self;
        vec![required("batch", batch), required("feature", feature), required("spatial", spatial)]
    }
}

/// A value that is written as a literal.
trait Attribute {
    fn literal(&self) -> Literal;
    fn read(&mut self, literal: &Literal) -> Result<()>;
}

/// Implements `Attribute`: what to call the type, how to write it, and which literal gives which value.
macro_rules! attributes {
    ($($type:ty: $what:literal, $write:expr, $pattern:pat => $read:expr;)*) => {$(
        impl Attribute for $type {
            fn literal(&self) -> Literal {
                $write(self)
            }

            fn read(&mut self, literal: &Literal) -> Result<()> {
                let value = if let $pattern = literal { $read } else { None };
                *self = value.ok_or_else(|| invalid!("expected {}, found {}", $what, literal.display(&|_| 0)))?;
                Ok(())
            }
        }
    )*};
}

attributes! {
    usize: "a count", Literal::word, Literal::Word(word) => word.parse().ok();
    u32: "a count", Literal::word, Literal::Word(word) => word.parse().ok();
    i64: "an integer", Literal::word, Literal::Word(word) => word.parse().ok();
    bool: "true or false", Literal::word, Literal::Word(word) => word.parse().ok();
    ElementType: "an element type", Literal::word, Literal::Word(word) => Self::from_name(word);
    Direction: "eq, ne, lt, le, gt or ge", |x: &Self| Literal::word(x.name()),
        Literal::Word(word) => Self::from_name(word);
    FftKind: "fft, ifft, rfft or irfft", |x: &Self| Literal::word(x.name()),
        Literal::Word(word) => Self::from_name(word);
    Packing: "bytes, signed_bytes, halves or pairs", |x: &Self| Literal::word(x.name()),
        Literal::Word(word) => Self::from_name(word);
    MatrixForm: "plain, transposed or adjoint", |x: &Self| Literal::word(x.name()),
        Literal::Word(word) => Self::from_name(word);
    SliceDimension: "start:limit or start:limit:stride", write_range, Literal::Word(word) => read_range(word);
    Shape: "a shape", |x: &Self| Literal::Shape(x.clone()), Literal::Shape(shape) => Some(shape.clone());
    Region: "a region", |x: &Self| Literal::Region(x.clone()), Literal::Region(region) => Some(region.clone());
    Vec<u8>: "a string", |x: &Self| Literal::String(x.clone()), Literal::String(bytes) => Some(bytes.clone());
    String: "UTF-8", |x: &Self| Literal::String(x.clone().into()),
        Literal::String(bytes) => Self::from_utf8(bytes.clone()).ok();
    Size: "a size", |x: &Self| Literal::String(format!("{x:#}").into()),
        Literal::String(bytes) => Some(String::from_utf8_lossy(bytes).parse()?);
    WindowDimension: "{…}", write_record, Literal::Record(fields) => Some(read_record(Item::blank(), fields)?);
    PadDimension: "{…}", write_record, Literal::Record(fields) => Some(read_record(Item::blank(), fields)?);
    ConvolutionLayout: "{…}", write_record, Literal::Record(f) => Some(read_record(Self::channels_first(0), f)?);
    Vec<Region>: "a list", |x: &Self| write_list(x), Literal::List(items) => Some(read_list(items)?);
    Vec<Shape>: "a list", |x: &Self| write_list(x), Literal::List(items) => Some(read_list(items)?);
}

impl<A: Array<Item: Item>> Attribute for SmallVec<A> {
    fn literal(&self) -> Literal {
        write_list(self)
    }

    fn read(&mut self, literal: &Literal) -> Result<()> {
        let Literal::List(items) = literal else {
            return Err(invalid!("expected a list, found {}", literal.display(&|_| 0)));
        };
        read_list(items).map(|items| *self = items.into_iter().collect())
    }
}

/// An attribute that lists hold.
trait Item: Attribute {
    fn blank() -> Self;
}

macro_rules! items {
    ($($type:ty = $blank:expr,)*) => { $(impl Item for $type { fn blank() -> Self { $blank } })* };
}

items! {
    usize = 0,
    Region = Self::default(),
    Shape = Self::scalar(ElementType::F32),
    SliceDimension = Self { start: 0, limit: 0, stride: 1 },
    PadDimension = Self::default(),
    WindowDimension = Self::of_size(1),
}

fn write_list(items: &[impl Attribute]) -> Literal {
    Literal::List(items.iter().map(Attribute::literal).collect())
}

fn read_list<T: Item>(literals: &[Literal]) -> Result<Vec<T>> {
    let read = |literal| {
        let mut item = T::blank();
        item.read(literal).map(|()| item)
    };
    literals.iter().map(read).collect()
}

fn write_record(record: &impl Record) -> Literal {
    Literal::Record(record.literals())
}

fn read_record<T: Record>(mut record: T, fields: &[(String, Literal)]) -> Result<T> {
    let mut unread = Unread(record.fields());
    fields.iter().try_for_each(|(name, literal)| unread.read(name, literal))?;
    unread.finish().map(|()| record)
}

fn write_range(&SliceDimension { start, limit, stride }: &SliceDimension) -> Literal {
    Literal::Word(if stride == 1 { format!("{start}:{limit}") } else { format!("{start}:{limit}:{stride}") })
}

fn read_range(word: &str) -> Option<SliceDimension> {
    let (start, rest) = word.split_once(':')?;
    let (limit, stride) = rest.split_once(':').unwrap_or((rest, "1"));
    Some(SliceDimension { start: start.parse().ok()?, limit: limit.parse().ok()?, stride: stride.parse().ok()? })
}
