//! The node that pulls cotangents back through other nodes. It takes all that those read, then their outputs' cotangents.

use std::sync::Arc;

use luffer_hlo::gradient::CallRules;
use luffer_hlo::{Builder, Result, Value, unsupported};
use rustc_hash::FxHashMap;

use super::Gradient;
use super::path::Path;
use crate::lower::{IntoOperands, Operands, inline, subgraph_use, values};
use crate::{Context, Graph, GraphBuilder, Kind, Node, NodeId, OpDefinition, Operand, TensorId, TensorType, Use};

/// What a gradient does at one input of a segment.
enum Role {
    Constant,
    Varies,
    /// It varies, but this node needs its value while lowering. That is sound for integers alone.
    Decides(String),
}

/// The node, as yet without cotangents, and the tensors that it gives cotangents for.
pub(super) fn node(
    graph: &Graph,
    nodes: &[NodeId],
    outputs: &[TensorId],
    path: &Path,
    calls: &CallRules,
) -> Result<(Node, Vec<TensorId>)> {
    let mut body = GraphBuilder::new();
    let mut inner = FxHashMap::default();
    let (mut inputs, mut roles) = (Vec::new(), Vec::new());
    for node in nodes.iter().map(|&id| graph.node(id)) {
        let placed = Node { control_inputs: Vec::new(), device: None, kernel_label: None, ..node.clone() };
        let mut copy = Node { opted_out: false, ..placed };
        for (index, input) in copy.inputs.iter_mut().enumerate() {
            let Some(outer) = *input else { continue };
            let decides = path.varies(outer) && node.op.input_use(node, index) == Use::Constant;
            *input = inner.get(&outer).copied().filter(|_| !decides);
            if input.is_some() {
                continue;
            }
            let id = *input.insert(body.input("", TensorType::default())?);
            body.mark_kind(id, graph.tensor(outer).kind);
            inner.extend((!decides).then_some((outer, id)));
            inputs.push(outer);
            roles.push(match path.varies(outer) {
                _ if decides => Role::Decides(node.place()),
                true => Role::Varies,
                false => Role::Constant,
            });
        }
        let made = body.add_for_outputs(copy, &vec![""; node.outputs.len()])?;
        inner.extend(node.outputs.iter().copied().zip(made));
    }
    let body = body.finish(outputs.iter().map(|output| inner[output]))?;
    let varied = inputs.iter().zip(&roles).filter(|(_, role)| !matches!(role, Role::Constant));
    let varied = varied.map(|(&id, _)| id).collect();

    let calls = calls.clone();
    let op = OpDefinition::new("luffer", "Gradient")
        .lowering(move |cx| lower(cx, &roles, &calls))
        .uses(|node, index| node.subgraphs().next().map_or(Use::Data, |body| subgraph_use(body, index)))
        .kinds(|_, _, _| Kind::NUMBERS);
    let name = format!("grad:{}", graph.node(nodes[0]).name);
    Ok((Node::new(Arc::new(op), name, inputs).with_attribute("body", Arc::new(body)), varied))
}

fn lower(cx: &Context, roles: &[Role], calls: &CallRules) -> Result<Vec<Value>> {
    let body: &Arc<Graph> = cx.attrs.require("body")?;
    let mut inputs = cx.operands_from(0)?;
    let seeds = values(cx, &inputs.split_off(roles.len()))?;
    let mut varied = Vec::new();
    for (position, role) in roles.iter().enumerate() {
        match role {
            Role::Decides(place) if inputs[position].element().is_inexact() => {
                return Err(unsupported!("{place} takes a float as a constant, so no gradient passes to it"));
            }
            Role::Varies | Role::Decides(_) => varied.push(position),
            Role::Constant => {}
        }
    }
    let sources = varied.iter().map(|&position| inputs[position].value(cx)).collect::<Result<Vec<_>>>()?;
    cx.set_call_rules(calls);
    let cotangents = cx.pull_back(&sources, &vec![true; sources.len()], |sources| {
        for (&position, &x) in varied.iter().zip(sources).filter(|&(_, &x)| cx.element(x).is_inexact()) {
            inputs[position] = Operand::computed(cx, x);
        }
        let outputs = values(cx, &inline(cx, body, cx.checks, &inputs)?)?;
        // A half may be stored in either of its types.
        outputs.into_iter().zip(seeds).map(|(y, seed)| Ok((y, Some(cx.convert(seed, cx.element(y))?)))).collect()
    })?;
    sources.into_iter().zip(cotangents).map(|(x, cotangent)| cx.or_zeros(cotangent, x)).collect()
}

/// Lowers a node that will be differentiated, under the gradient that is registered for its op.
pub(crate) fn lower_with_gradient(
    b: &Builder,
    node: &Node,
    inputs: &[Option<Operand>],
    lower: impl FnOnce(&[Option<Operand>]) -> Result<Operands>,
) -> Result<Operands> {
    let forward = match &node.op.gradient {
        Gradient::Derived => return lower(inputs),
        Gradient::Stopped => return lower(inputs)?.into_iter().map(|result| result.stop_gradient(b)).collect(),
        Gradient::Rule(_) | Gradient::Op(_) => node.clone(),
    };
    let present = inputs.iter().flatten().map(|input| input.value(b)).collect::<Result<Vec<_>>>()?;
    let function = |x: &[Value]| {
        let mut x = x.iter().copied();
        let inputs: Vec<_> = inputs.iter().map(|input| Some(input.as_ref()?.held_in(x.next()?))).collect();
        values(b, &lower(&inputs)?)
    };
    let outputs = b.with_gradient(&present, function, move |cx| match &forward.op.gradient {
        Gradient::Rule(rule) => rule(&forward, cx),
        _ => Err(unsupported!("a gradient that is an op cannot stand within a loop or a branch")),
    });
    Ok(outputs?.into_operands(b))
}
