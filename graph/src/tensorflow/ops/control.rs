//! Functional control flow. A node compiles if its shapes stay the same throughout; otherwise the host runs its bodies.

use std::sync::Arc;

use luffer_hlo::{Builder, ElementType, Result, Tensor, Value, Values, ensure, invalid};

use super::list::is_unshaped;
use super::{Op, op, scalar};
use crate::helpers::check_count;
use crate::lower::{self, IntoOperands, Operands, captured_use, computed, deferred, values, varying_shapes};
use crate::{Attributes, Call, Context, Graph, Node, Operand};

/// The attribute that holds a node's subgraphs: a loop's condition and step, or the branches, the one for false first.
pub const BODIES: &str = "bodies";

pub fn ops() -> Vec<Op> {
    let branching = |name| op(name, lower_branch).with(|definition| definition.kernel(run_branch)).uses(captured_use);
    vec![
        op("NoOp", |_| Ok(Operands::new())).outputs(&[]),
        branching("If"),
        branching("Case"),
        op("While", lower_while)
            .with(|definition| definition.kernel(run_while).unless(varying_shapes))
            .uses(captured_use),
    ]
}

/// A scalar holds if it is not zero, and any other tensor if it has elements.
fn holds(flag: &Tensor) -> Result<bool> {
    if flag.dims().is_empty() {
        Ok(flag.convert(ElementType::Bool)?.bytes() != [0])
    } else {
        Ok(flag.shape().count() > 0)
    }
}

fn truth(b: &Builder, flag: &Operand) -> Result<Value> {
    match flag.shape(b) {
        shape if shape.rank() == 0 => b.convert(flag.value(b)?, ElementType::Bool),
        shape => b.scalar(ElementType::Bool, u8::from(shape.count() > 0)),
    }
}

/// An index out of range picks the last branch.
fn chosen<'a>(node: &Node, attrs: &Attributes<'a>, selector: &Tensor) -> Result<&'a Arc<Graph>> {
    let branches: &[Arc<Graph>] = attrs.require(BODIES)?;
    let index =
        if node.op.name == "If" { holds(selector)?.into() } else { selector.reshape(&[])?.to_i64s()[0] as usize };
    branches.get(index).or(branches.last()).ok_or_else(|| invalid!("expected at least one branch"))
}

fn lower_branch(cx: &Context) -> Result<Operands> {
    let captures = cx.operands_from(1)?;
    if let Some(selector) = cx.known(0) {
        return lower::inline(cx, chosen(cx.node, &cx.attrs, selector)?, cx.checks, &captures);
    }
    let selector = if cx.node.op.name == "If" { truth(cx, cx.operand(0)?)? } else { scalar(cx, 0)? };
    let branches: Vec<&Graph> = cx.attrs.require::<&[Arc<Graph>]>(BODIES)?.iter().map(|graph| &**graph).collect();
    let results =
        lower::case(cx, cx.convert(selector, ElementType::I32)?, &branches, cx.checks, &captures).map_err(deferred)?;
    Ok(results.into_operands(cx))
}

fn run_branch(call: &Call) -> Result<Vec<Tensor>> {
    call.runner.run(chosen(call.node, &call.attrs, call.input(0)?)?, &call.inputs_from(1)?)
}

fn loop_bodies<'a>(attrs: &Attributes<'a>, state: usize) -> Result<[&'a Arc<Graph>; 2]> {
    let [condition, step] = attrs.require::<&[Arc<Graph>]>(BODIES)? else {
        return Err(invalid!("expected a condition and a step"));
    };
    ensure!(!condition.outputs().is_empty(), "expected a result of the condition");
    check_count("results of the step", state, step.outputs().len())?;
    Ok([condition, step])
}

fn lower_while(cx: &Context) -> Result<Values> {
    let [condition, step] = loop_bodies(&cx.attrs, cx.input_count())?;
    let captures = cx.operands_from(cx.input_count())?;
    let apply = |graph: &Graph, b: &Builder, state: &[Value], captures: &[Operand]| {
        lower::inline(b, graph, cx.checks, &[&computed(b, state), captures].concat()).map_err(deferred)
    };
    let mut state = cx.all_inputs()?;
    if state.iter().any(|&value| is_unshaped(&cx.capacity(value))) {
        // A list learns the shape of its elements from what a step puts in it.
        let next =
            lower::output_shapes(cx, step, &[computed(cx, &state), captures.clone()].concat()).map_err(deferred)?;
        for (value, next) in state.iter_mut().zip(next) {
            let first = cx.shape(*value);
            if is_unshaped(&first) && next.dims.first() == first.dims.first() {
                *value = cx.full(&next, 0)?;
            }
        }
    }
    let more = |b: &Builder, state: &[Value], captures: &[Operand]| truth(b, &apply(condition, b, state, captures)?[0]);
    lower::while_loop(cx, &state, &captures, more, |b, state, captures| values(b, &apply(step, b, state, captures)?))
}

fn run_while(call: &Call) -> Result<Vec<Tensor>> {
    let state = call.inputs.len() - call.node.captures;
    let ([condition, step], mut inputs) = (loop_bodies(&call.attrs, state)?, call.inputs_from(0)?);
    while holds(&call.runner.run(condition, &inputs)?[0])? {
        let next = call.runner.run(step, &inputs)?;
        inputs.splice(..state, next);
    }
    inputs.truncate(state);
    Ok(inputs)
}
