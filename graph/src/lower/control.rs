//! Lowering subgraphs into calls, conditionals and loops.

use std::sync::Arc;

use luffer_hlo::{
    Builder, ElementType, Error, ErrorKind, Op, Region, Result, Shape, Size, Sizes, Value, Values, ensure, unsupported,
};

use super::{Checks, Operands, is_small};
use crate::helpers::{int, read_row, sizes_from_rank, write_row};
use crate::{Graph, Node, Operand, Use};

/// Adds a subgraph's nodes to `b`, and gives its outputs.
pub fn inline(b: &Builder, graph: &Graph, checks: Checks, inputs: &[Operand]) -> Result<Operands> {
    graph.as_cluster().inline(b, graph, checks, inputs)
}

/// The shapes that a subgraph gives.
pub fn output_shapes(b: &Builder, graph: &Graph, inputs: &[Operand]) -> Result<Vec<Shape>> {
    let mut shapes = Vec::new();
    b.region_like(&passed_values(b, inputs)?, |trial, parameters| {
        let outputs = inline(trial, graph, Checks::default(), &received(inputs, parameters))?;
        shapes.extend(outputs.iter().map(|output| output.shape(trial).clone()));
        Ok([])
    })?;
    Ok(shapes)
}

/// What lowering a subgraph needs of one of its inputs.
pub fn subgraph_use(graph: &Graph, input: usize) -> Use {
    graph.as_cluster().input_uses().get(input).copied().unwrap_or(Use::Data)
}

/// A captured tensor is needed as the subgraphs need it.
pub fn captured_use(node: &Node, index: usize) -> Use {
    let from_end = node.inputs.len() - index;
    let needs = node.subgraphs().map(|graph| subgraph_use(graph, graph.inputs().len().saturating_sub(from_end)));
    needs.max().filter(|_| from_end <= node.captures).unwrap_or(Use::Data)
}

/// The obstacle of a loop whose first subgraph needs a value that changes as a constant.
pub fn varying_shapes(node: &Node) -> Option<String> {
    let varies = |graph: &Arc<Graph>| {
        let uses = graph.as_cluster().input_uses();
        uses[..uses.len().saturating_sub(node.captures)].contains(&Use::Constant)
    };
    node.subgraphs().any(varies).then(|| "a shape in its body depends on a value that changes".into())
}

/// A subgraph that does not fit its inputs is only wrong if it runs, which the host then finds out.
pub fn deferred(error: Error) -> Error {
    if error.kind == ErrorKind::Invalid { Error::new(ErrorKind::Unsupported, error) } else { error }
}

pub fn values(b: &Builder, operands: &[Operand]) -> Result<Vec<Value>> {
    operands.iter().map(|operand| operand.value(b)).collect()
}

pub fn computed(b: &Builder, values: &[Value]) -> Vec<Operand> {
    values.iter().map(|&value| Operand::computed(b, value)).collect()
}

/// Runs the branch that the scalar i32 `index` picks; out of range, the last. The branches' shapes must agree.
pub fn case(b: &Builder, index: Value, branches: &[&Graph], checks: Checks, inputs: &[Operand]) -> Result<Values> {
    let passed = passed_values(b, inputs)?;
    let branch = |graph: &&Graph| {
        b.region_like(&passed, |b, parameters| values(b, &inline(b, graph, checks, &received(inputs, parameters))?))
    };
    let regions: Vec<Region> = branches.iter().map(branch).collect::<Result<_>>()?;
    for pair in regions.windows(2) {
        check_same("a branch", pair[0].result_shapes(), pair[1].result_shapes())?;
    }
    b.push(Op::Case(regions), &[&[index], &passed[..]].concat())
}

/// Repeats `body` on `state` while `condition` holds. Both also get `invariants`, of which what is known stays known.
pub fn while_loop(
    b: &Builder,
    state: &[Value],
    invariants: &[Operand],
    condition: impl FnOnce(&Builder, &[Value], &[Operand]) -> Result<Value>,
    body: impl FnOnce(&Builder, &[Value], &[Operand]) -> Result<Vec<Value>>,
) -> Result<Values> {
    let operands = [state, &passed_values(b, invariants)?].concat();
    let condition = b.region_like(&operands, |b, parameters| {
        let (state, passed) = parameters.split_at(state.len());
        Ok([condition(b, state, &received(invariants, passed))?])
    })?;
    let body = b.region_like(&operands, |b, parameters| {
        let (state, passed) = parameters.split_at(state.len());
        Ok([&body(b, state, &received(invariants, passed))?, passed].concat())
    })?;
    check_same("an iteration", body.parameter_shapes().iter(), body.result_shapes())?;
    let mut results = b.push(Op::While { condition, body }, &operands)?;
    results.truncate(state.len());
    Ok(results)
}

/// What the body of a [`scan`] is given.
pub struct Step<'a> {
    /// The step's number, a scalar i64.
    pub index: Value,
    pub state: &'a [Value],
    /// This step's slice of each sequence.
    pub slices: &'a [Value],
    pub invariants: &'a [Operand],
}

/// Runs `body` `steps` times, over the first axis of `sequences`.
///
/// The body gives the next state and then any outputs. The results are the last state and the stacked outputs.
pub fn scan(
    b: &Builder,
    steps: impl Into<Size>,
    state: &[Value],
    sequences: &[Value],
    invariants: &[Operand],
    body: impl FnOnce(&Builder, Step) -> Result<Vec<Value>>,
) -> Result<Values> {
    let passed = passed_values(b, invariants)?;
    let steps = steps.into();
    let like = |&value: &Value| (b.element(value), b.sizes(value));
    let mut parameters = vec![(ElementType::I64, Sizes::new())];
    parameters.extend(state.iter().map(like));
    for &sequence in sequences {
        let sizes = sizes_from_rank(b, sequence, 1)?;
        ensure!(b.require_equal(&sizes[0], &steps), "expected {steps} steps in each sequence, found {}", sizes[0]);
        parameters.push((b.element(sequence), sizes[1..].into()));
    }
    parameters.extend(passed.iter().map(like));
    let body = b.sized_region(&parameters, |b, parameters| {
        let (state, rest) = parameters[1..].split_at(state.len());
        let (slices, passed) = rest.split_at(sequences.len());
        body(b, Step { index: parameters[0], state, slices, invariants: &received(invariants, passed) })
    })?;
    ensure!(
        body.results().len() >= state.len(),
        "expected {} state outputs, found {}",
        state.len(),
        body.results().len()
    );
    check_same("an iteration", body.parameter_shapes()[1..=state.len()].iter(), body.result_shapes())?;

    let mut carried = [&[int(b, 0)?], state].concat();
    for (output, sizes) in body.result_shapes().zip(b.result_sizes(&body)).skip(state.len()) {
        let stacked: Sizes = [steps.clone()].into_iter().chain(sizes).collect();
        carried.push(b.broadcast_sized(b.scalar(output.element, 0)?, &stacked, &[])?);
    }
    if b.are_equal(&steps, 0) {
        return Ok(carried[1..].into());
    }
    let fixed = computed(b, &[sequences, &passed].concat());
    let more = |b: &Builder, carried: &[Value], _: &[Operand]| b.lt(carried[0], b.size(&steps)?);
    let results = while_loop(b, &carried, &fixed, more, |b, carried, fixed| {
        let (index, (current, stacks)) = (carried[0], carried.split_at(1 + state.len()));
        let mut arguments = current.to_vec();
        for (position, operand) in fixed.iter().enumerate() {
            let value = operand.value(b)?;
            arguments.push(if position < sequences.len() { read_row(b, value, index)? } else { value });
        }
        // The instructions of a bounded body do not say their sizes, but a call of it does.
        let results =
            if b.is_bounded() { b.push(Op::Call(body.clone()), &arguments)? } else { b.inline(&body, &arguments)? };
        let mut next = [&[b.add(index, int(b, 1)?)?], &results[..state.len()]].concat();
        for (&stack, &output) in stacks.iter().zip(&results[state.len()..]) {
            next.push(write_row(b, stack, index, output)?);
        }
        Ok(next)
    })?;
    Ok(results[1..].into())
}

/// Whether a region gets the operand as a parameter. It makes small known ones itself.
fn is_passed(operand: &Operand) -> bool {
    if operand.known.is_some() { !is_small(&operand.shape) } else { operand.value.is_some() }
}

fn passed_values(b: &Builder, operands: &[Operand]) -> Result<Vec<Value>> {
    let mut passed = Vec::new();
    for operand in operands {
        match &operand.items {
            Some(items) => passed.extend(passed_values(b, items)?),
            None if is_passed(operand) => passed.push(operand.value(b)?),
            None => {}
        }
    }
    Ok(passed)
}

/// `operands` as seen from within a region.
fn received(operands: &[Operand], parameters: &[Value]) -> Vec<Operand> {
    let mut parameters = parameters.iter();
    operands.iter().map(|operand| receive(operand, &mut parameters)).collect()
}

fn receive(operand: &Operand, parameters: &mut std::slice::Iter<Value>) -> Operand {
    let value = if is_passed(operand) { parameters.next().copied() } else { None };
    let items = operand.items.as_ref().map(|items| items.iter().map(|item| receive(item, parameters)).collect());
    Operand { value, items, ..operand.clone() }
}

fn check_same<'a>(
    what: &str,
    expected: impl Iterator<Item = &'a Shape>,
    found: impl Iterator<Item = &'a Shape>,
) -> Result<()> {
    match expected.zip(found).find(|(expected, found)| expected != found) {
        Some((expected, found)) => {
            Err(unsupported!("{what} gives {found} in place of {expected}, so it cannot compile"))
        }
        None => Ok(()),
    }
}
