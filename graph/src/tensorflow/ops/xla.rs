//! The ops that stand for one HLO instruction, or for a whole module.

use std::sync::Arc;

use luffer_hlo::{Builder, Convolution, ConvolutionLayout, DotDimensions, PadDimension, Region, Result, Shape, Value};
use luffer_hlo::{ElementType, Tensor, Values, Window, invalid, stablehlo};
use prost::Message;

use super::{BODIES, Op, op, scalar};
use crate::helpers::*;
use crate::lower::{self, computed, values};
use crate::tensorflow::proto::{ConvolutionNumbers, DotNumbers};
use crate::{Context, Graph};

pub fn ops() -> Vec<Op> {
    let taking = |mut op: Op, functions| {
        op.traits.scalar_functions = functions;
        op
    };
    vec![
        op("XlaConv", convolution).constants(&[2, 3, 4, 5, 6]),
        op("XlaConvV2", convolution).constants(&[2, 3, 4, 5, 6]),
        op("XlaCallModule", call_module).counted_by("Tout"),
        op("XlaDot", dot),
        op("XlaDotV2", dot),
        op("XlaEinsum", |cx| einsum(cx, cx.attrs.require("equation")?, &cx.all_inputs()?)),
        op("XlaPad", pad).constants(&[2, 3, 4]),
        op("XlaDynamicSlice", |cx| cx.dynamic_slice(cx.input(0)?, &starts(cx, 1)?, &sizes(&cx.ints(2)?)?))
            .constants(&[2]),
        op("XlaDynamicUpdateSlice", |cx| cx.dynamic_update_slice(cx.input(0)?, cx.input(1)?, &starts(cx, 2)?)),
        taking(op("XlaReduce", reduce_dimensions), &["reducer"]),
        taking(op("XlaReduceWindow", reduce_window).constants(&[2, 3, 4, 5, 6]), &["computation"]),
        taking(op("XlaSelectAndScatter", select_and_scatter).constants(&[1, 2, 3]), &["select", "scatter"]),
    ]
}

/// StableHLO, as `jax2tf` embeds it. A module for several platforms first takes the position of the one that it runs on.
fn call_module(cx: &Context) -> Result<Values> {
    cx.attrs.ignore(&[
        "version",
        "dim_args_spec",
        "disabled_checks",
        "has_token_input_output",
        "use_shardy_partitioner",
    ]);
    let module = stablehlo::Module::read(cx.attrs.require::<&Tensor>("module")?.bytes())?;
    let mut arguments = cx.all_inputs()?;
    if let platforms @ [_, _, ..] = cx.attrs.or::<&[String]>("platforms", &[])? {
        let position = platforms.iter().position(|platform| platform == "CPU").unwrap_or(0);
        let element = module.parameters()?.first().map_or(ElementType::I32, |first| first.element);
        arguments.insert(0, cx.scalar(element, position as i64)?);
    }
    cx.inline(&module.lower(&arguments.iter().map(|&argument| cx.shape(argument)).collect::<Vec<_>>())?, &arguments)
}

/// The numbers are small, so their serialised form is ASCII and survives as a string.
fn dimension_numbers<M: Message + Default>(cx: &Context) -> Result<M> {
    let bytes = cx.attrs.require::<&str>("dimension_numbers")?.as_bytes();
    M::decode(bytes).map_err(|error| invalid!("attribute 'dimension_numbers': {error}"))
}

/// From the constant inputs with the given positions. Dilations may be absent, or empty.
fn window(
    cx: &Context,
    sizes: &[usize],
    [strides, padding]: [usize; 2],
    dilations: Option<[usize; 2]>,
) -> Result<Window> {
    let list = |what, input: Option<usize>, length: usize, default: i64| {
        let given = input.map(|input| cx.ints(input)).transpose()?.filter(|list| !list.is_empty());
        let list = given.unwrap_or_else(|| vec![default; length]);
        check_count(what, length, list.len()).map(|()| list)
    };
    let strides = list("strides", Some(strides), sizes.len(), 1)?;
    let padding = list("paddings", Some(padding), 2 * sizes.len(), 0)?;
    let [lhs, rhs] = [0, 1].map(|side| list("dilations", dilations.map(|inputs| inputs[side]), sizes.len(), 1));
    xla_window(sizes, &strides, &padding, [&lhs?, &rhs?])
}

fn convolution(cx: &Context) -> Result<Value> {
    let (numbers, shape): (ConvolutionNumbers, _) = (dimension_numbers(cx)?, cx.input_shape(1)?);
    let layout = |batch, feature, spatial: &[i64]| -> Result<_> {
        Ok(ConvolutionLayout { batch: size(batch)?, feature: size(feature)?, spatial: axes(spatial, shape.rank())? })
    };
    let filter = layout(numbers.filter_output, numbers.filter_input, &numbers.filter_spatial)?;
    let convolution = Convolution {
        window: window(cx, &shape.sizes(&filter.spatial), [2, 3], Some([4, 5]))?,
        input: layout(numbers.input_batch, numbers.input_feature, &numbers.input_spatial)?,
        output: layout(numbers.output_batch, numbers.output_feature, &numbers.output_spatial)?,
        filter,
        feature_groups: factor("a group count", cx.int(6)?)?,
        batch_groups: factor("a group count", cx.attrs.or("batch_group_count", 1)?)?,
        element: cx.attrs.or("preferred_element_type", shape.element)?,
    };
    cx.convolution(cx.input(0)?, cx.input(1)?, convolution)
}

fn dot(cx: &Context) -> Result<Value> {
    let (numbers, operands): (DotNumbers, [Value; 2]) = (dimension_numbers(cx)?, cx.inputs()?);
    let dimensions = Box::new(DotDimensions {
        lhs_batch: sizes(&numbers.lhs_batch)?,
        rhs_batch: sizes(&numbers.rhs_batch)?,
        lhs_contracting: sizes(&numbers.lhs_contracting)?,
        rhs_contracting: sizes(&numbers.rhs_contracting)?,
    });
    let element = cx.attrs.or("preferred_element_type", cx.element(operands[0]))?;
    cx.apply(luffer_hlo::Op::Dot { dimensions, element }, &operands)
}

fn pad(cx: &Context) -> Result<Value> {
    let (low, high, interior) = (cx.ints(2)?, cx.ints(3)?, sizes(&cx.ints(4)?)?);
    check_count("high paddings", low.len(), high.len())?;
    check_count("interior paddings", low.len(), interior.len())?;
    let margin = |axis: usize| PadDimension { low: low[axis], high: high[axis], interior: interior[axis] };
    cx.pad(cx.input(0)?, scalar(cx, 1)?, &(0..low.len()).map(margin).collect::<Vec<_>>())
}

fn starts(cx: &Context, input: usize) -> Result<Vec<Value>> {
    let starts = cx.input(input)?;
    let rank = cx.input_rank(0)?;
    check_count("starts", rank, dims_of::<1>(cx, starts)?[0])?;
    (0..rank).map(|axis| pick(cx, starts, 0, axis)).collect()
}

/// One of the node's functions, of two elements of its first input.
fn function(cx: &Context, position: usize) -> Result<Region> {
    let graph =
        cx.attrs.require::<&[Arc<Graph>]>(BODIES)?.get(position).ok_or_else(|| invalid!("a function is missing"))?;
    let parameters = vec![Shape::scalar(cx.input_element(0)?); 2];
    Builder::region(parameters, |b, x| values(b, &lower::inline(b, graph, cx.checks, &computed(b, x))?))
}

fn reduce_dimensions(cx: &Context) -> Result<Value> {
    let mut dimensions = axes(cx.attrs.require("dimensions_to_reduce")?, cx.input_rank(0)?)?;
    dimensions.sort_unstable();
    cx.apply(luffer_hlo::Op::Reduce { dimensions, reducer: function(cx, 0)? }, &[cx.input(0)?, scalar(cx, 1)?])
}

fn reduce_window(cx: &Context) -> Result<Value> {
    let window = window(cx, &sizes(&cx.ints(2)?)?, [3, 6], Some([4, 5]))?;
    cx.apply(luffer_hlo::Op::ReduceWindow { window, reducer: function(cx, 0)? }, &[cx.input(0)?, scalar(cx, 1)?])
}

fn select_and_scatter(cx: &Context) -> Result<Value> {
    let window = window(cx, &sizes(&cx.ints(1)?)?, [2, 3], None)?;
    let select = function(cx, 0)?;
    let scatter = function(cx, 1)?;
    cx.apply(
        luffer_hlo::Op::SelectAndScatter { window, select, scatter },
        &[cx.input(0)?, cx.input(4)?, scalar(cx, 5)?],
    )
}
