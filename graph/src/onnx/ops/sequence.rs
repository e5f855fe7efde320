//! Sequences and optionals. Lowering sees a sequence as its items, so one of known length leaves nothing behind. Any
//! other is a host value, for which each op also has a kernel.

use std::sync::Arc;

use luffer_hlo::{Builder, ElementType, Result, Tensor, Value, ensure, invalid, unsupported};

use super::control::{body_gives, only_number};
use super::strings::NUMBERS;
use super::{element_attribute, evaluated, host_op};
use crate::helpers::*;
use crate::kind::{Interned, KindRule};
use crate::lower::{self, IntoOperands, captured_use};
use crate::{Attributes, Call, Context, Graph, GraphBuilder, Kind, Node, OpDefinition, Operand, TensorId};

/// The most items that lowering makes out of one tensor. Each adds instructions.
const MAX_PARTS: usize = 1024;

pub fn ops() -> Vec<OpDefinition> {
    let container: KindRule = |_, inputs, _| inputs.iter().copied().fold(Kind::CONTAINER, Kind::or);
    let item: KindRule = |node, inputs, _| Kind { is_container: false, ..same(node, inputs, 0) };
    let is_present =
        |element: Option<ElementType>| Tensor::from_bools(&[], [element.is_some_and(|it| it != ElementType::Absent)]);
    vec![
        both(
            "SequenceEmpty",
            container,
            |cx| element_attribute(cx, "dtype", ElementType::F32).map(|_| Operand::sequence(Vec::new())),
            empty,
        ),
        both(
            "SequenceConstruct",
            container,
            |cx| cx.operands_from(0).map(Operand::sequence),
            |call| call.inputs_from(0).map(Tensor::sequence),
        ),
        both(
            "SequenceLength",
            NUMBERS,
            |cx| Ok(Tensor::scalar(cx.operand(0)?.items()?.len() as i64)),
            |call| Ok(Tensor::scalar(call.input(0)?.items()?.len() as i64)),
        )
        .shapes(&[0]),
        both("SequenceAt", item, lower_at, at),
        both("SequenceInsert", container, lower_insert, insert),
        both("SequenceErase", container, lower_erase, erase),
        both("SplitToSequence", container, lower_split, split_on_host).constants(&[1]),
        both("ConcatFromSequence", item, lower_join, join_on_host),
        host_op("SequenceMap", |node, inputs, output| body_gives::<0>(node, inputs, output).or(Kind::CONTAINER), map)
            .lowering(lower_map)
            .uses(captured_use)
            .unless(lower::varying_shapes),
        both(
            "Optional",
            container,
            |cx| optional(&cx.attrs, cx.optional_operand(0)),
            |call| optional(&call.attrs, call.optional(0)),
        ),
        both(
            "OptionalGetElement",
            same,
            |cx| held(cx.operand(0)?, Operand::element),
            |call| held(call.input(0)?, Tensor::element),
        ),
        both(
            "OptionalHasElement",
            NUMBERS,
            move |cx| is_present(cx.optional_operand(0).map(Operand::element)),
            move |call| is_present(call.optional(0).map(Tensor::element)),
        )
        .shapes(&[0]),
    ]
}

fn both<R: IntoOperands>(
    name: &'static str,
    kinds: KindRule,
    lower: impl Fn(&Context) -> Result<R> + Send + Sync + 'static,
    kernel: impl Fn(&Call) -> Result<Tensor> + Send + Sync + 'static,
) -> OpDefinition {
    host_op(name, kinds, move |call| Ok(vec![kernel(call)?])).lowering(lower)
}

fn same(_: &Node, inputs: &[Kind], _: usize) -> Kind {
    inputs.first().copied().unwrap_or_default()
}

/// `Identity` has a kernel only for host values, since a kernel makes a node's cluster one that may have to be split.
pub fn identity(builder: &mut GraphBuilder, mut node: Node, outputs: &[&str]) -> Result<Vec<TensorId>> {
    let on_host = || host_op("Identity", same, |call| call.inputs_from(0));
    match same(&node, &builder.input_kinds(&node), 0) {
        Kind::NUMBERS => {}
        Kind { is_text: true, .. } => node.op = Arc::new(on_host()),
        _ => node.op = Arc::new(on_host().lowering(|cx| cx.operand(0).cloned())),
    }
    builder.add_for_outputs(node, outputs)
}

fn empty(call: &Call) -> Result<Tensor> {
    call.attrs.ignore(&["dtype"]);
    Ok(Tensor::sequence([]))
}

/// The item that `given` names, or else the last. With `is_gap`, the place before an item, or else the end.
fn position(given: Option<&Tensor>, length: usize, is_gap: bool) -> Result<usize> {
    let (length, end) = (length as i64, length as i64 + i64::from(is_gap));
    let given = given.map_or(Ok(end - 1), |given| only_number("a position", given))?;
    ensure!((-length..end).contains(&given), "position {given} is out of range for a sequence of {length}");
    Ok(if given < 0 { given + length } else { given } as usize)
}

fn known_position<'a>(cx: &Context<'a>, index: usize) -> Result<Option<&'a Tensor>> {
    let open = || unsupported!("its position depends on data, so it cannot compile");
    cx.optional_operand(index).map(|given| given.known().ok_or_else(open)).transpose()
}

fn lower_at(cx: &Context) -> Result<Operand> {
    let items = cx.operand(0)?.items()?;
    Ok(items[position(known_position(cx, 1)?, items.len(), false)?].clone())
}

fn at(call: &Call) -> Result<Tensor> {
    let sequence = call.input(0)?;
    sequence.item(position(call.optional(1), sequence.items()?.len(), false)?).cloned()
}

fn lower_insert(cx: &Context) -> Result<Operand> {
    let mut items = cx.operand(0)?.items()?.to_vec();
    items.insert(position(known_position(cx, 2)?, items.len(), true)?, cx.operand(1)?.clone());
    Ok(Operand::sequence(items))
}

fn insert(call: &Call) -> Result<Tensor> {
    let (sequence, item) = (call.input(0)?, call.input(1)?.clone());
    let length = sequence.items()?.len();
    let place = position(call.optional(2), length, true)?;
    if place == length {
        return sequence.appended(item);
    }
    let mut items: Vec<_> = sequence.items()?.cloned().collect();
    items.insert(place, item);
    Ok(Tensor::sequence(items))
}

fn lower_erase(cx: &Context) -> Result<Operand> {
    let mut items = cx.operand(0)?.items()?.to_vec();
    items.remove(position(known_position(cx, 1)?, items.len(), false)?);
    Ok(Operand::sequence(items))
}

fn erase(call: &Call) -> Result<Tensor> {
    let mut items: Vec<_> = call.input(0)?.items()?.cloned().collect();
    items.remove(position(call.optional(1), items.len(), false)?);
    Ok(Tensor::sequence(items))
}

/// How `SplitToSequence` cuts a tensor.
struct Cuts {
    axis: usize,
    lengths: Vec<usize>,
    keeps_axis: bool,
}

impl Cuts {
    /// `size` gives the tensor's size along an axis.
    fn new(attrs: &Attributes, split: Option<&Tensor>, rank: usize, size: impl FnOnce(usize) -> usize) -> Result<Self> {
        let axis = axis(attrs.or("axis", 0)?, rank)?;
        let total = size(axis);
        let keeps_axis = attrs.or("keepdims", true)? || split.is_some();
        let lengths = match split {
            Some(list) if !list.dims().is_empty() => sizes(&list.to_i64s())?.to_vec(),
            _ => {
                let each = split.map_or(Ok(1), |each| only_number("a length", each))?;
                ensure!(each > 0, "expected a length above 0, found {each}");
                check_limit("a number of parts", total / each as usize, 1 << 24)?;
                (0..total).step_by(each as usize).map(|start| (total - start).min(each as usize)).collect()
            }
        };
        let sum = lengths.iter().copied().fold(0, usize::saturating_add);
        ensure!(sum == total, "expected parts that add up to {total}, found {sum}");
        Ok(Self { axis, lengths, keeps_axis })
    }
}

fn lower_split(cx: &Context) -> Result<Operand> {
    let x = cx.input(0)?;
    let given = cx.has_input(1).then(|| cx.constant_input(1)).transpose()?;
    let Cuts { axis, lengths, keeps_axis } =
        Cuts::new(&cx.attrs, given, cx.rank(x), |axis| pinned(cx, &cx.sizes(x)[axis]))?;
    if lengths.len() > MAX_PARTS {
        return Err(unsupported!("it gives more than {MAX_PARTS} parts, so it cannot compile"));
    }
    let item = |part: Value| Ok(Operand::computed(cx, if keeps_axis { part } else { pick(cx, part, axis, 0)? }));
    split(cx, x, axis, &lengths)?.into_iter().map(item).collect::<Result<_>>().map(Operand::sequence)
}

fn split_on_host(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let Cuts { axis, lengths, keeps_axis } =
        Cuts::new(&call.attrs, call.optional(1), x.dims().len(), |axis| x.dims()[axis])?;
    let table = Interned::new([x]);
    let numbers = table.encode(x)?;
    let mut end = 0;
    let part = |length: usize| {
        end += length;
        let part = slices(&numbers, axis, &Vec::from_iter(end - length..end))?;
        let part = if x.element() == ElementType::String { table.decode(&part)? } else { part };
        if keeps_axis { Ok(part) } else { part.reshape(&spliced(x.dims(), axis, &[])) }
    };
    lengths.into_iter().map(part).collect::<Result<Vec<_>>>().map(Tensor::sequence)
}

fn join(b: &Builder, attrs: &Attributes, parts: &[Value]) -> Result<Value> {
    let first = *parts.first().ok_or_else(|| invalid!("the sequence is empty"))?;
    let is_new = attrs.or("new_axis", false)?;
    let axis = axis(attrs.require("axis")?, b.rank(first) + usize::from(is_new))?;
    if is_new { stack(b, parts, axis) } else { b.concatenate(parts, axis) }
}

fn lower_join(cx: &Context) -> Result<Value> {
    join(cx, &cx.attrs, &lower::values(cx, &cx.operand(0)?.items()?)?)
}

fn join_on_host(call: &Call) -> Result<Tensor> {
    let items: Vec<_> = call.input(0)?.items()?.cloned().collect();
    let joined = |items: &[Tensor]| evaluated(items, |b, parts| join(b, &call.attrs, parts));
    if items.iter().any(|item| item.element() != ElementType::String) {
        return joined(&items);
    }
    let table = Interned::new(&items);
    table.decode(&joined(&items.iter().map(|item| table.encode(item)).collect::<Result<Vec<_>>>()?)?)
}

/// Calls the body with each item of the inputs that are sequences, and with the others whole.
fn mapped<T: Clone>(
    node: &Node,
    attrs: &Attributes,
    inputs: &[T],
    items: impl Fn(&T) -> Option<Vec<T>>,
    run: impl Fn(&Arc<Graph>, &[T]) -> Result<Vec<T>>,
) -> Result<Vec<Vec<T>>> {
    let body: &Arc<Graph> = attrs.require("body")?;
    let lists: Vec<_> = inputs[..inputs.len() - node.captures].iter().map(items).collect();
    let length =
        lists.first().and_then(Option::as_ref).ok_or_else(|| invalid!("expected a sequence as input 0"))?.len();
    lists.iter().flatten().try_for_each(|list| check_count("items in each sequence", length, list.len()))?;
    let (mut arguments, mut outputs) = (inputs.to_vec(), vec![Vec::new(); body.outputs().len()]);
    for position in 0..length {
        for (argument, list) in arguments.iter_mut().zip(&lists) {
            list.iter().for_each(|list| *argument = list[position].clone());
        }
        outputs.iter_mut().zip(run(body, &arguments)?).for_each(|(output, result)| output.push(result));
    }
    Ok(outputs)
}

fn lower_map(cx: &Context) -> Result<Vec<Operand>> {
    let items = |input: &Operand| Some(input.items().ok()?.to_vec());
    let run = |body: &Arc<Graph>, arguments: &[Operand]| Ok(lower::inline(cx, body, cx.checks, arguments)?.into_vec());
    Ok(mapped(cx.node, &cx.attrs, &cx.operands_from(0)?, items, run)?.into_iter().map(Operand::sequence).collect())
}

fn map(call: &Call) -> Result<Vec<Tensor>> {
    let items = |input: &Tensor| Some(input.items().ok()?.cloned().collect());
    let run = |body: &Arc<Graph>, arguments: &[Tensor]| call.runner.run(body, arguments);
    Ok(mapped(call.node, &call.attrs, &call.inputs_from(0)?, items, run)?.into_iter().map(Tensor::sequence).collect())
}

fn optional<T: Clone + From<Tensor>>(attrs: &Attributes, value: Option<&T>) -> Result<T> {
    attrs.ignore(&["type"]);
    Ok(value.cloned().unwrap_or_else(|| Tensor::absent().into()))
}

fn held<T: Clone>(optional: &T, element: fn(&T) -> ElementType) -> Result<T> {
    ensure!(element(optional) != ElementType::Absent, "the optional value is empty");
    Ok(optional.clone())
}
