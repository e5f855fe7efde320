//! The ops of StableHLO that the format embeds.

use std::sync::Arc;

use luffer_hlo::{
    BinaryOp, Builder, Convolution, ConvolutionLayout, Dims, Direction, DotDimensions, ElementType, IndexDimensions, Op,
};
use luffer_hlo::{PadDimension, Region, Result, Shape, Size, SliceDimension, UnaryOp, Value, Values, Window, invalid};

use super::codes::Activation;
use super::{Site, op};
use crate::helpers::*;
use crate::lower::{self, computed, values};
use crate::tensorflow::BODIES;
use crate::tflite::Operator;
use crate::{Graph, OpDefinition};

#[rustfmt::skip]
const UNARY: [(&str, UnaryOp); 10] = [
    ("STABLEHLO_ABS", UnaryOp::Abs), ("STABLEHLO_CBRT", UnaryOp::Cbrt), ("STABLEHLO_COSINE", UnaryOp::Cos),
    ("STABLEHLO_EXPONENTIAL", UnaryOp::Exp), ("STABLEHLO_FLOOR", UnaryOp::Floor), ("STABLEHLO_LOG", UnaryOp::Log),
    ("STABLEHLO_LOGISTIC", UnaryOp::Logistic), ("STABLEHLO_NEGATE", UnaryOp::Neg), ("STABLEHLO_RSQRT", UnaryOp::Rsqrt),
    ("STABLEHLO_TANH", UnaryOp::Tanh),
];

#[rustfmt::skip]
const BINARY: [(&str, BinaryOp); 11] = [
    ("STABLEHLO_ADD", BinaryOp::Add), ("STABLEHLO_AND", BinaryOp::And), ("STABLEHLO_DIVIDE", BinaryOp::Div),
    ("STABLEHLO_MAXIMUM", BinaryOp::Max), ("STABLEHLO_MINIMUM", BinaryOp::Min), ("STABLEHLO_MULTIPLY", BinaryOp::Mul),
    ("STABLEHLO_OR", BinaryOp::Or), ("STABLEHLO_POWER", BinaryOp::Pow), ("STABLEHLO_REMAINDER", BinaryOp::Rem),
    ("STABLEHLO_SHIFT_LEFT", BinaryOp::Shl), ("STABLEHLO_SUBTRACT", BinaryOp::Sub),
];

pub fn ops() -> Vec<OpDefinition> {
    let stored = |name, lower: fn(&Site) -> Result<Value>| op(name, move |s| s.store(lower(s)?, Activation::None));
    let mut ops = vec![
        op("STABLEHLO_BROADCAST_IN_DIM", |s| s.broadcast(s.input(0)?, &output_dims(s)?, &list(s, 0)?)),
        stored("STABLEHLO_CLAMP", |s| s.clamp(s.real(0)?, s.real(1)?, s.real(2)?)),
        op("STABLEHLO_COMPARE", compare_elements),
        op("STABLEHLO_CONCATENATE", |s| s.concatenate(&s.cx.all_inputs()?, one(s, 0)?)),
        op("STABLEHLO_CONVERT", |s| s.convert(s.input(0)?, s.output()?.numbers()?)),
        stored("STABLEHLO_CONVOLUTION", convolution),
        stored("STABLEHLO_DOT_GENERAL", dot),
        op("STABLEHLO_DYNAMIC_SLICE", |s| s.dynamic_slice(s.input(0)?, &s.cx.all_inputs()?[1..], &list(s, 0)?)),
        op("STABLEHLO_DYNAMIC_UPDATE_SLICE", |s| {
            s.dynamic_update_slice(s.input(0)?, s.input(1)?, &s.cx.all_inputs()?[2..])
        }),
        op("STABLEHLO_GATHER", |s| s.gather(s.input(0)?, s.input(1)?, index_dimensions(s, 0)?, &list(s, 4)?)),
        op("STABLEHLO_IOTA", |s| s.iota(Shape { element: s.output()?.held()?, dims: output_dims(s)? }, one(s, 0)?)),
        op("STABLEHLO_PAD", pad),
        op("STABLEHLO_REDUCE", |s| {
            s.push(Op::Reduce { dimensions: list(s, 0)?, reducer: reducer(s)? }, &with_scalars(s)?)
        }),
        op("STABLEHLO_REDUCE_WINDOW", reduce_window),
        op("STABLEHLO_RESHAPE", |s| s.reshape(s.input(0)?, &output_dims(s)?)),
        op("STABLEHLO_SCATTER", |s| {
            s.push(
                Op::Scatter { dimensions: index_dimensions(s, 1)?.into(), combiner: reducer(s)? },
                &s.cx.all_inputs()?,
            )
        }),
        op("STABLEHLO_SELECT", |s| s.select(s.input(0)?, s.input(1)?, s.input(2)?)),
        op("STABLEHLO_SLICE", slice),
        op("STABLEHLO_SORT", sort),
        op("STABLEHLO_TRANSPOSE", |s| s.transpose(s.input(0)?, &list(s, 0)?)),
    ];
    ops.extend(UNARY.map(|(name, unary)| op(name, move |s| s.store(s.unary(unary, s.real(0)?)?, Activation::None))));
    ops.extend(
        BINARY
            .map(|(name, both)| op(name, move |s| s.store(binary(s, both, s.real(0)?, s.real(1)?)?, Activation::None))),
    );
    ops
}

/// For an op with a function of scalars: the option that names its subgraph, and how many it takes.
pub fn body_of(name: &str, operator: &Operator) -> Option<(usize, usize)> {
    let fields =
        [("STABLEHLO_REDUCE", 1), ("STABLEHLO_REDUCE_WINDOW", 5), ("STABLEHLO_SCATTER", 6), ("STABLEHLO_SORT", 2)];
    fields.iter().find(|(op, _)| *op == name).map(|&(_, field)| (field, 2 * operator.outputs.len()))
}

fn list(s: &Site, field: usize) -> Result<Dims> {
    sizes(&s.options.list(field)?)
}

fn one(s: &Site, field: usize) -> Result<usize> {
    size(s.options.get(field)?)
}

fn output_dims(s: &Site) -> Result<Dims> {
    s.output()?.declared()?.fixed_dims().ok_or_else(|| invalid!("expected an output of fixed sizes"))
}

/// A list of `length` entries, or else the default so often.
fn filled(s: &Site, field: usize, length: usize, default: i64) -> Result<Vec<i64>> {
    let list = Some(s.options.list(field)?).filter(|list| !list.is_empty()).unwrap_or_else(|| vec![default; length]);
    check_count("entries in an option", length, list.len()).map(|()| list)
}

/// From the options for its strides, its padding and its two dilations.
fn window(s: &Site, taps: &[usize], [strides, padding, lhs, rhs]: [usize; 4]) -> Result<Window> {
    let [strides, lhs, rhs] = [strides, lhs, rhs].map(|field| filled(s, field, taps.len(), 1));
    xla_window(taps, &strides?, &filled(s, padding, 2 * taps.len(), 0)?, [&lhs?, &rhs?])
}

fn compare_elements(s: &Site) -> Result<Value> {
    use Direction::*;
    let code = s.options.get::<u32>(0)?;
    let direction = *[Eq, Ne, Ge, Gt, Le, Lt].get(code as usize).ok_or_else(|| invalid!("{code} is no comparison"))?;
    s.apply(Op::Compare { direction, total_order: s.options.int(1)? == 2 }, &[s.real(0)?, s.real(1)?])
}

fn convolution(s: &Site) -> Result<Value> {
    let (x, weights) = (s.real(0)?, s.real(1)?);
    let layout = |batch, feature, spatial| -> Result<_> {
        Ok(ConvolutionLayout {
            batch: one(s, batch)?,
            feature: one(s, feature)?,
            spatial: axes(&s.options.list(spatial)?, s.rank(weights))?,
        })
    };
    let filter = layout(9, 8, 10)?;
    let mut window = window(s, &s.shape(weights).sizes(&filter.spatial), [0, 1, 2, 3])?;
    window.iter_mut().zip(s.options.bytes(4)?).for_each(|(dimension, flag)| dimension.reversed = flag != 0);
    let [feature_groups, batch_groups] = [one(s, 14)?.max(1), one(s, 15)?.max(1)];
    let (input, output) = (layout(5, 6, 7)?, layout(11, 12, 13)?);
    s.convolution(
        x,
        weights,
        Convolution { window, input, filter, output, feature_groups, batch_groups, element: product_type(s)? },
    )
}

fn product_type(s: &Site) -> Result<ElementType> {
    if s.output()?.quantization.is_some() { Ok(ElementType::F32) } else { s.output()?.held() }
}

fn dot(s: &Site) -> Result<Value> {
    let dimensions = DotDimensions {
        lhs_batch: list(s, 0)?,
        rhs_batch: list(s, 1)?,
        lhs_contracting: list(s, 2)?,
        rhs_contracting: list(s, 3)?,
    };
    s.apply(Op::Dot { dimensions: dimensions.into(), element: product_type(s)? }, &[s.real(0)?, s.real(1)?])
}

fn index_dimensions(s: &Site, first: usize) -> Result<IndexDimensions> {
    let (window, collapsed, index_map) = (list(s, first)?, list(s, first + 1)?, list(s, first + 2)?);
    Ok(IndexDimensions { window, collapsed, index_map, index_vector: one(s, first + 3)?, ..IndexDimensions::default() })
}

fn pad(s: &Site) -> Result<Value> {
    let rank = s.rank(s.input(0)?);
    let [low, high, interior] = [filled(s, 0, rank, 0)?, filled(s, 1, rank, 0)?, filled(s, 2, rank, 0)?];
    let margin = |axis: usize| Ok(PadDimension { low: low[axis], high: high[axis], interior: size(interior[axis])? });
    s.pad(s.input(0)?, s.reshape(s.input(1)?, &[])?, &(0..rank).map(margin).collect::<Result<Vec<_>>>()?)
}

fn slice(s: &Site) -> Result<Value> {
    let (starts, limits, strides) = (list(s, 0)?, list(s, 1)?, list(s, 2)?);
    let range = |((&start, &limit), &stride)| SliceDimension { start, limit, stride };
    s.slice(s.input(0)?, &starts.iter().zip(&limits).zip(&strides).map(range).collect::<Vec<_>>())
}

/// The node's function, of an element of each of these inputs.
fn function(s: &Site, slots: impl Iterator<Item = usize>) -> Result<Region> {
    let graph =
        s.cx.attrs.require::<&[Arc<Graph>]>(BODIES)?.first().ok_or_else(|| invalid!("its function is missing"))?;
    let parameters = slots.map(|slot| Ok(Shape::scalar(s.element(s.input(slot)?)))).collect::<Result<Vec<_>>>()?;
    Builder::region(parameters, |b, x| {
        let results = lower::inline(b, graph, s.cx.checks, &computed(b, x))?;
        values(b, &results.iter().map(|result| result.reshape(b, &[] as &[Size])).collect::<Result<Vec<_>>>()?)
    })
}

fn reducer(s: &Site) -> Result<Region> {
    let count = s.operator.outputs.len();
    function(s, (0..count).chain(0..count))
}

/// The inputs, and then the initial values as scalars.
fn with_scalars(s: &Site) -> Result<Vec<Value>> {
    let shaped = |(slot, x)| if slot < s.operator.outputs.len() { Ok(x) } else { s.reshape(x, &[]) };
    s.cx.all_inputs()?.into_iter().enumerate().map(shaped).collect()
}

fn reduce_window(s: &Site) -> Result<Values> {
    s.push(Op::ReduceWindow { window: window(s, &list(s, 0)?, [1, 4, 2, 3])?, reducer: reducer(s)? }, &with_scalars(s)?)
}

fn sort(s: &Site) -> Result<Vec<Value>> {
    let comparator = function(s, (0..s.operator.outputs.len()).flat_map(|slot| [slot; 2]))?;
    s.sort(&s.cx.all_inputs()?, axis(s.options.get(0)?, s.rank(s.input(0)?))?, comparator)
}
