//! The small nodes that join segments. No file can name their ops.

use std::sync::Arc;

use luffer_hlo::gradient::Backward;
use luffer_hlo::{Result, Value};

use super::NodeRule;
use crate::lower::IntoOperands;
use crate::{Context, Node, OpDefinition, TensorId};

pub(super) fn op<R: IntoOperands>(
    name: &'static str,
    lower: impl Fn(&Context) -> Result<R> + Send + Sync + 'static,
) -> OpDefinition {
    OpDefinition::new("luffer", name).lowering(lower)
}

/// `value` in every element of the first input, of which only the shape is known.
fn filled(cx: &Context, value: i32) -> Result<Value> {
    cx.broadcast_sized(cx.scalar(cx.input_element(0)?, value)?, &cx.input_sizes(0)?, &[])
}

pub(super) fn seed(name: &str, objective: TensorId) -> Node {
    Node::new(Arc::new(op("Seed", |cx| cx.seed(filled(cx, 1)?)).shapes(&[0])), name, [objective])
}

fn add_parts(cx: &Context) -> Result<Value> {
    let mut parts = (1..cx.input_count()).map(|index| cx.convert(cx.input(index)?, cx.input_element(0)?));
    let first = parts.next().unwrap_or_else(|| filled(cx, 0))?;
    parts.try_fold(first, |sum, part| cx.add(sum, part?))
}

/// The cotangent of `tensor`, from those that its readers handed back.
pub(super) fn sum(name: &str, tensor: TensorId, parts: &[TensorId]) -> Node {
    Node::new(Arc::new(op("Cotangent", add_parts).shapes(&[0])), name, [&[tensor], parts].concat())
}

/// The same for a tensor that a gradient was asked for.
pub(super) fn gradient(name: &str, source: TensorId, parts: &[TensorId]) -> Node {
    let lower = |cx: &Context| add_parts(cx).and_then(|sum| cx.check_differentiable(sum).map(|()| sum));
    Node { op: Arc::new(op("Cotangent", lower).shapes(&[0])), ..sum(name, source, parts) }
}

/// The registered gradient of a node without a lowering. It takes that node's inputs, outputs and cotangents.
pub(super) fn rule(name: &str, forward: &Node, rule: NodeRule, operands: Vec<TensorId>) -> Node {
    let forward = forward.clone();
    let lower = move |cx: &Context| {
        let operands = cx.all_inputs()?;
        let (inputs, rest) = operands.split_at(operands.len() - 2 * forward.outputs.len());
        let (outputs, cotangents) = rest.split_at(forward.outputs.len());
        let cotangents: Vec<_> = cotangents.iter().copied().map(Some).collect();
        let wanted = vec![true; inputs.len()];
        let handed = Backward::new(cx, [inputs, outputs], &cotangents, &wanted).ask(&|cx| rule(&forward, cx))?;
        inputs.iter().zip(handed).map(|(&x, cotangent)| cx.or_zeros(cotangent, x)).collect::<Result<Vec<_>>>()
    };
    Node::new(Arc::new(op("RegisteredGradient", lower)), name, operands)
}
