//! Control flow. A node compiles if its shapes stay the same throughout; otherwise the host runs its subgraphs.

use std::sync::Arc;

use luffer_hlo::{Builder, Dims, ElementType, Result, Shape, Tensor, Value, Values};
use luffer_hlo::{ensure, invalid, unsupported};

use super::{filled_list, op, scalar_input};
use crate::helpers::*;
use crate::lower::{self, IntoOperands, Operands, captured_use, computed, deferred, values, varying_shapes};
use crate::{Attributes, Call, Checks, Context, Dimension, Graph, Halves, Kind, Node, OpDefinition, Operand, Use};

pub fn ops() -> Vec<OpDefinition> {
    // As in ONNX Runtime, halves are rounded on their way into a subgraph and out of it.
    let ops = [
        op("If", lower_if).kernel(run_if).uses(captured_use).half_if(body_gives_half::<0>).kinds(body_gives::<0>),
        op("Loop", |cx| if cx.node.gives_container { unroll(cx) } else { Ok(lower_loop(cx)?.into_operands(cx)) })
            .kernel(run_loop)
            .uses(loop_use)
            .unless(varying_shapes)
            .half_if(body_gives_half::<1>)
            .kinds(body_gives::<1>),
        op("Scan", lower_scan)
            .kernel(run_scan)
            .uses(captured_use)
            .unless(varying_shapes)
            .half_if(body_gives_half::<0>)
            .kinds(body_gives::<0>),
    ];
    ops.map(|op| op.halves(Halves::Rounded)).into()
}

/// The rule for outputs that are the subgraphs' from the `FIRST` on.
fn body_gives_half<const FIRST: usize>(node: &Node, output: usize) -> bool {
    node.subgraphs().any(|graph| graph.outputs().get(FIRST + output).is_some_and(|&id| graph.tensor(id).is_half))
}

/// The same for kinds.
pub fn body_gives<const FIRST: usize>(node: &Node, _: &[Kind], output: usize) -> Kind {
    let kinds = node.subgraphs().filter_map(|graph| Some(graph.tensor(*graph.outputs().get(FIRST + output)?).kind));
    kinds.fold(Kind::NUMBERS, Kind::or)
}

fn holds(flag: &Tensor) -> Result<bool> {
    Ok(only_number("a condition", flag)? != 0)
}

pub fn only_number(what: &str, tensor: &Tensor) -> Result<i64> {
    let is_number = tensor.shape().count() == 1 && !tensor.element().is_host();
    ensure!(is_number, "expected one element as {what}, found {}", tensor.shape());
    Ok(tensor.to_i64s()[0])
}

/// For a false condition, then for a true one.
fn branches<'a>(attrs: &Attributes<'a>) -> Result<[&'a Arc<Graph>; 2]> {
    let [otherwise, then]: [&Arc<Graph>; 2] = [attrs.require("else_branch")?, attrs.require("then_branch")?];
    check_count("outputs in each branch", then.outputs().len(), otherwise.outputs().len())?;
    Ok([otherwise, then])
}

fn lower_if(cx: &Context) -> Result<Operands> {
    let (branches, captures) = (branches(&cx.attrs)?, cx.operands_from(1)?);
    if let Some(known) = cx.known(0) {
        return lower::inline(cx, branches[usize::from(holds(known)?)], cx.checks, &captures);
    }
    let index = cx.convert(scalar_input(cx, 0)?, ElementType::I32)?;
    Ok(lower::case(cx, index, &branches.map(|graph| &**graph), cx.checks, &captures)
        .map_err(deferred)?
        .into_operands(cx))
}

fn run_if(call: &Call) -> Result<Vec<Tensor>> {
    call.runner.run(branches(&call.attrs)?[usize::from(holds(call.input(0)?)?)], &call.inputs_from(1)?)
}

/// A loop's body, which takes `(iteration, condition, state…, captures…)` and gives `(condition, state…, rows…)`.
struct LoopBody<'a> {
    graph: &'a Arc<Graph>,
    state: usize,
}

impl<'a> LoopBody<'a> {
    fn of(node: &Node, attrs: &Attributes<'a>) -> Result<Self> {
        let graph: &Arc<Graph> = attrs.require("body")?;
        let state = (node.inputs.len() - node.captures).saturating_sub(2);
        check_count("inputs to the body", 2 + state + node.captures, graph.inputs().len())?;
        ensure!(graph.outputs().len() > state, "expected a condition and {state} more outputs of the body");
        Ok(Self { graph, state })
    }

    fn stacks_rows(&self) -> bool {
        self.graph.outputs().len() > 1 + self.state
    }

    /// Some bodies take the iteration or the condition as a vector of one element.
    fn dims_of_input(&self, index: usize) -> Dims {
        Dims::from_elem(1, self.graph.tensor(self.graph.inputs()[index]).declared.dims.as_ref().map_or(0, Vec::len))
    }

    fn inline(
        &self,
        b: &Builder,
        checks: Checks,
        iteration: Value,
        state: &[Value],
        captures: &[Operand],
    ) -> Result<Operands> {
        let iteration = Operand::computed(b, iteration).reshape(b, &self.dims_of_input(0))?;
        let first = [iteration, Tensor::from_bools(&self.dims_of_input(1), [true])?.into()];
        lower::inline(b, self.graph, checks, &[&first[..], &computed(b, state), captures].concat()).map_err(deferred)
    }
}

/// With rows to stack, the trip count and the condition decide a shape.
fn loop_use(node: &Node, index: usize) -> Use {
    let is_control = index < 2.min(node.inputs.len() - node.captures);
    let decides_shape = is_control && LoopBody::of(node, &node.attrs()).is_ok_and(|body| body.stacks_rows());
    if decides_shape { Use::Constant } else { captured_use(node, index) }
}

/// A loop that carries a sequence changes its type at each pass, so it compiles only as that many copies of its body.
fn unroll(cx: &Context) -> Result<Operands> {
    const MAX_TRIPS: i64 = 256;
    let body = LoopBody::of(cx.node, &cx.attrs)?;
    let open = || unsupported!("it carries a sequence, so it cannot compile");
    let is_known = cx.known(0).is_some() || cx.contents(0).is_some();
    let trips =
        Some(is_known.then(|| cx.int(0)).ok_or_else(open)??).filter(|&trips| trips <= MAX_TRIPS).ok_or_else(open)?;
    if body.stacks_rows() {
        return Err(open());
    }
    let always = Operand::from(Tensor::from_bools(&body.dims_of_input(1), [true])?);
    let mut more = cx.optional_operand(1).unwrap_or(&always).clone();
    let mut inputs = [vec![always; 2], cx.operands_from(cx.input_count() - body.state)?].concat();
    for iteration in 0..trips {
        if !holds(more.known().ok_or_else(open)?)? {
            break;
        }
        inputs[0] = Tensor::from_vec(&body.dims_of_input(0), vec![iteration])?.into();
        let results = lower::inline(cx, body.graph, cx.checks, &inputs).map_err(deferred)?;
        inputs[2..][..body.state].clone_from_slice(&results[1..]);
        more = results[0].clone();
    }
    Ok(inputs[2..][..body.state].into())
}

fn lower_loop(cx: &Context) -> Result<Values> {
    let (body, captures) = (LoopBody::of(cx.node, &cx.attrs)?, cx.operands_from(cx.input_count())?);
    let state = (0..body.state).map(|index| cx.input(2 + index)).collect::<Result<Vec<_>>>()?;
    if body.stacks_rows() {
        let unknown = || unsupported!("the number of iterations depends on data, so it cannot compile");
        let starts = !cx.has_input(1) || holds(cx.constant_input(1)?)?;
        let trips = cx.has_input(0).then(|| cx.one_size(0)).ok_or_else(unknown)??;
        return lower::scan(cx, if starts { trips.max(0) } else { 0.into() }, &state, &[], &captures, |b, step| {
            let results = body.inline(b, cx.checks, step.index, step.state, step.invariants)?;
            if results[0].known().map_or(Ok(false), holds)? { values(b, &results[1..]) } else { Err(unknown()) }
        });
    }
    let trips = if cx.has_input(0) { scalar_input(cx, 0)? } else { int(cx, i64::MAX)? };
    let starts = if cx.has_input(1) { scalar_input(cx, 1)? } else { cx.scalar(ElementType::Bool, 1)? };
    let more = |b: &Builder, carried: &[Value], _: &[Operand]| b.and(b.lt(carried[0], carried[1])?, carried[2]);
    let carried = [&[int(cx, 0)?, trips, starts], &state[..]].concat();
    let results = lower::while_loop(cx, &carried, &captures, more, |b, carried, captures| {
        let results = values(b, &body.inline(b, cx.checks, carried[0], &carried[3..], captures)?)?;
        Ok([&[plus(b, carried[0], 1)?, carried[1], b.reshape(results[0], &[])?], &results[1..]].concat())
    })?;
    Ok(results[3..].into())
}

fn run_loop(call: &Call) -> Result<Vec<Tensor>> {
    let body = LoopBody::of(call.node, &call.attrs)?;
    let trips = call.optional(0).map_or(Ok(i64::MAX), |trips| only_number("a trip count", trips))?;
    let mut more = call.optional(1).map_or(Ok(true), holds)?;
    let mut stacks = Stacks::new(body.graph, 1 + body.state);
    let mut inputs = vec![Tensor::from_bools(&body.dims_of_input(1), [true])?; 2];
    inputs.extend(call.inputs_from(call.inputs.len() - call.node.captures - body.state)?);
    for iteration in 0..trips {
        if !more {
            break;
        }
        inputs[0] = Tensor::from_vec(&body.dims_of_input(0), vec![iteration])?;
        let results = stacks.take_rows(call.runner.run(body.graph, &inputs)?);
        more = holds(&results[0])?;
        inputs[2..][..body.state].clone_from_slice(&results[1..]);
    }
    let stacked = (0..stacks.rows.len()).map(|output| stacks.stacked(output, 0));
    inputs.drain(2..2 + body.state).map(Ok).chain(stacked).collect()
}

/// The rows that a body gives on the host, after its first `carried` outputs.
struct Stacks<'a> {
    body: &'a Graph,
    carried: usize,
    rows: Vec<Vec<Tensor>>,
}

impl<'a> Stacks<'a> {
    fn new(body: &'a Graph, carried: usize) -> Self {
        Self { body, carried, rows: vec![Vec::new(); body.outputs().len() - carried] }
    }

    /// Keeps one iteration's rows, and gives back the rest.
    fn take_rows(&mut self, mut results: Vec<Tensor>) -> Vec<Tensor> {
        self.rows.iter_mut().zip(results.drain(self.carried..)).for_each(|(rows, row)| rows.push(row));
        results
    }

    /// Without rows, the shape is what the body declares.
    fn stacked(&self, output: usize, along: i64) -> Result<Tensor> {
        if let Some(first) = self.rows[output].first() {
            return stack_tensors(&self.rows[output], axis(along, first.dims().len() + 1)?);
        }
        let declared = &self.body.tensor(self.body.outputs()[self.carried + output]).declared;
        let element =
            declared.element.ok_or_else(|| invalid!("the body never ran, and declares no type for its rows"))?;
        let fixed = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { 0 };
        let mut dims: Dims = declared.dims.iter().flatten().map(fixed).collect();
        dims.insert(axis(along, dims.len() + 1)?, 0);
        Tensor::new(Shape { element, dims }, Vec::<u8>::new())
    }
}

/// How a scanned input or output is traversed.
#[derive(Clone, Copy)]
struct Traversal {
    axis: i64,
    backward: bool,
}

/// A scan's body, which takes `(state…, slices…, captures…)` and gives `(state…, rows…)`.
struct ScanBody<'a> {
    graph: &'a Arc<Graph>,
    state: usize,
    inputs: Vec<Traversal>,
    outputs: Vec<Traversal>,
}

impl<'a> ScanBody<'a> {
    fn of(node: &Node, attrs: &Attributes<'a>) -> Result<Self> {
        let graph: &Arc<Graph> = attrs.require("body")?;
        let scanned: usize = attrs.require("num_scan_inputs")?;
        let given = (node.inputs.len() - node.captures).saturating_sub(usize::from(node.version < 9));
        ensure!((1..=given).contains(&scanned), "expected 1 to {given} inputs to scan, found {scanned}");
        check_count("inputs to the body", given + node.captures, graph.inputs().len())?;
        let state = given - scanned;
        let rows =
            graph.outputs().len().checked_sub(state).ok_or_else(|| invalid!("expected {state} outputs of the body"))?;
        let traversals = |axes, directions, count| -> Result<Vec<_>> {
            let axes = filled_list(attrs, axes, count, 0)?;
            let directions = filled_list(attrs, directions, count, 0)?;
            let traversal = |(axis, direction)| Traversal { axis, backward: direction != 0 };
            Ok(axes.into_iter().zip(directions).map(traversal).collect())
        };
        let directions = if node.version < 9 { "directions" } else { "scan_input_directions" };
        let inputs = traversals("scan_input_axes", directions, scanned)?;
        Ok(Self { graph, state, inputs, outputs: traversals("scan_output_axes", "scan_output_directions", rows)? })
    }

    /// `inputs` are the state and then the sequences.
    fn lower(&self, b: &Builder, checks: Checks, inputs: &[Value], captures: &[Operand]) -> Result<Values> {
        let (state, sequences) = inputs.split_at(self.state);
        let oriented = |x, traversal: &Traversal| if traversal.backward { b.reverse(x, &[0]) } else { Ok(x) };
        let arranged = |(&x, traversal): (_, &Traversal)| {
            oriented(move_axis(b, x, axis(traversal.axis, b.rank(x))?, 0)?, traversal)
        };
        let sequences = sequences.iter().zip(&self.inputs).map(arranged).collect::<Result<Vec<_>>>()?;
        let mut results =
            lower::scan(b, &sizes_from_rank(b, sequences[0], 1)?[0], state, &sequences, captures, |b, step| {
                let inputs = [&computed(b, step.state), &computed(b, step.slices), step.invariants].concat();
                values(b, &lower::inline(b, self.graph, checks, &inputs)?)
            })?;
        for (rows, traversal) in results[self.state..].iter_mut().zip(&self.outputs) {
            *rows = move_axis(b, oriented(*rows, traversal)?, 0, axis(traversal.axis, b.rank(*rows))?)?;
        }
        Ok(results)
    }
}

fn lower_scan(cx: &Context) -> Result<Values> {
    let (body, captures) = (ScanBody::of(cx.node, &cx.attrs)?, cx.operands_from(cx.input_count())?);
    if cx.version() >= 9 {
        return body.lower(cx, cx.checks, &cx.all_inputs()?, &captures);
    }
    if cx.has_input(0) {
        return Err(unsupported!("sequence lengths are not supported"));
    }
    // In opset 8, every input has a batch dimension first.
    let inputs = (1..cx.input_count()).map(|index| cx.input(index)).collect::<Result<Vec<_>>>()?;
    let batch = dims_from_rank(cx, inputs[0], 1)?[0];
    lower::scan(cx, batch, &[], &inputs, &captures, |b, sample| {
        Ok(body.lower(b, cx.checks, sample.slices, sample.invariants)?.to_vec())
    })
}

fn run_scan(call: &Call) -> Result<Vec<Tensor>> {
    if call.node.version < 9 {
        return Err(unsupported!("in opset 8, sequence lengths and a body that cannot compile are not supported"));
    }
    let (body, mut inputs) = (ScanBody::of(call.node, &call.attrs)?, call.inputs_from(0)?);
    let locate = |(x, traversal): (&Tensor, &Traversal)| {
        Ok((x.clone(), axis(traversal.axis, x.dims().len())?, traversal.backward))
    };
    let sequences = inputs[body.state..].iter().zip(&body.inputs).map(locate).collect::<Result<Vec<_>>>()?;
    let steps = sequences[0].0.dims()[sequences[0].1];
    let mut stacks = Stacks::new(body.graph, body.state);
    for step in 0..steps {
        for (input, (x, axis, backward)) in inputs[body.state..].iter_mut().zip(&sequences) {
            check_count("steps in each sequence", steps, x.dims()[*axis])?;
            let slice = slices(x, *axis, &[if *backward { steps - 1 - step } else { step }])?;
            *input = slice.reshape(&spliced(x.dims(), *axis, &[]))?;
        }
        let state = stacks.take_rows(call.runner.run(body.graph, &inputs)?);
        inputs[..body.state].clone_from_slice(&state);
    }
    inputs.truncate(body.state);
    for (output, traversal) in body.outputs.iter().enumerate() {
        if traversal.backward {
            stacks.rows[output].reverse();
        }
        inputs.push(stacks.stacked(output, traversal.axis)?);
    }
    Ok(inputs)
}
