//! Adding gradients to a graph.
//!
//! The derivatives themselves are [HLO's](luffer_hlo::gradient). The nodes between the chosen tensors and the objective
//! become the body of one new node, a *segment*, which lowers them again and pulls a cotangent back through them. The
//! passes then merge that forward half with the graph's own.
//!
//! A node that has no lowering ends a segment, and its registered gradient stands between two: `f → Kernel → g` gains
//! `segment(g) → Kernel's gradient → segment(f)`.

mod nodes;
mod path;
mod segment;
mod training;

use std::sync::Arc;

use luffer_hlo::gradient::{Backward, CallRules, Cotangents};
use luffer_hlo::{Result, ensure, invalid, unsupported};
use rustc_hash::{FxHashMap, FxHashSet};

use self::path::Path;
pub(crate) use self::segment::lower_with_gradient;
pub use self::training::{Loss, Optimizer, STATE_PREFIX};
use crate::{Graph, GraphBuilder, Node, NodeId, OpDefinition, Origin, Registry, TensorId, Use};

pub type NodeRule = Arc<dyn Fn(&Node, &Backward) -> Result<Cotangents> + Send + Sync>;

/// How an op is differentiated.
#[derive(Clone, Default)]
pub enum Gradient {
    /// Through its lowering, if it has one.
    #[default]
    Derived,
    /// It is not differentiable: its outputs count as constants.
    Stopped,
    Rule(NodeRule),
    /// By the op of this name in its domain, which takes its inputs, outputs and cotangents, and gives each input's.
    Op(String),
}

impl OpDefinition {
    /// How it is differentiated, in a word; `None` if it cannot be.
    pub fn gradient_kind(&self) -> Option<&'static str> {
        match self.gradient {
            Gradient::Derived => self.has_lowering().then_some("derived"),
            Gradient::Stopped => Some("stopped"),
            Gradient::Rule(_) | Gradient::Op(_) => Some("registered"),
        }
    }
}

/// What differentiation looks up.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub ops: &'a Registry,
    pub calls: &'a CallRules,
}

impl Graph {
    /// The tensor of this name, or else the inputs and weights that match it as a pattern, in which `*` stands for any
    /// text. A weight also goes by the name of a node that reads it.
    ///
    /// A pattern passes over what no training changes: integers, scalars, and what decides a shape.
    pub fn matching(&self, pattern: &str) -> Result<Vec<TensorId>> {
        if let Some(&id) = self.names.get(pattern) {
            return Ok(vec![id]);
        }
        let mut uses = vec![Use::Shape; self.tensors.len()];
        self.nodes.iter().flat_map(Node::uses).for_each(|(id, usage)| uses[id.index()] = uses[id.index()].max(usage));
        // PyTorch's exporter numbers the matrices, and keeps the layers' names for the nodes.
        let readers = self.nodes.iter().filter(|node| matches(pattern, &node.name));
        let read = readers.flat_map(|node| node.inputs.iter().flatten().copied());
        let read: FxHashSet<_> = read.filter(|&id| !matches!(self.tensor(id).origin, Origin::Input)).collect();
        let is_chosen = |id: &TensorId| {
            let tensor = self.tensor(*id);
            let can_vary = match &tensor.origin {
                Origin::Input => tensor.declared.element.is_some_and(|element| element.is_inexact()),
                Origin::Weight(x) | Origin::Variable(x) => x.element().is_inexact() && !x.dims().is_empty(),
                Origin::Node(_) => false,
            };
            let is_named = !tensor.name.is_empty() && (matches(pattern, &tensor.name) || read.contains(id));
            can_vary && uses[id.index()] == Use::Data && is_named
        };
        let chosen: Vec<_> = (0..self.tensors.len()).map(TensorId::from_index).filter(is_chosen).collect();
        ensure!(!chosen.is_empty(), "no input or weight of floats is named '{pattern}'");
        Ok(chosen)
    }
}

/// Whether `name` is `pattern` with some text in place of each `*`.
pub fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let after_first = pieces.next().and_then(|first| name.strip_prefix(first));
    let Some(last) = pieces.next_back() else { return after_first == Some("") };
    let rest = after_first.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)));
    rest.is_some_and(|rest| rest.ends_with(last))
}

/// `grad:NAME`, with one more `grad:` each time that the name is taken.
pub fn gradient_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let names = std::iter::successors(Some(format!("grad:{name}")), |name| Some(format!("grad:{name}")));
    names.into_iter().find(|name| !is_taken(name)).expect("a graph has only so many names")
}

impl GraphBuilder {
    /// Adds the gradient of the sum of `objective` with respect to each of `sources`, as they are now.
    pub fn gradients(&mut self, objective: TensorId, sources: &[TensorId], rules: Rules) -> Result<Vec<TensorId>> {
        let path = Path::new(self.so_far(), objective, sources)?;
        let name = format!("grad:{}", self.so_far().tensor(objective).name);
        let mut sweep = Sweep { builder: self, rules, cotangents: FxHashMap::default() };
        let seed = sweep.builder.unnamed(nodes::seed(&name, objective))?;
        sweep.cotangents.insert(objective, vec![seed]);
        for stage in path.stages.iter().rev() {
            stage.opaque.iter().rev().try_for_each(|&id| sweep.through_node(id, &path))?;
            sweep.through_segment(&stage.segment, &path)?;
        }
        let finish = |&source: &TensorId| {
            let graph = sweep.builder.so_far();
            let name = gradient_name(&graph.tensor(source).name, |name| graph.names.contains_key(name));
            let declared = graph.weight(source).map_or(graph.tensor(source).declared.clone(), |it| it.shape().into());
            let is_half = graph.tensor(source).is_half;
            let parts = sweep.cotangents.get(&source).map_or(&[][..], Vec::as_slice);
            let gradient = sweep.builder.apply(nodes::gradient(&name, source, parts))?;
            sweep.builder.mark_half(gradient, is_half);
            sweep.builder.declare(gradient, declared).map(|()| gradient)
        };
        sources.iter().map(finish).collect()
    }

    fn unnamed(&mut self, node: Node) -> Result<TensorId> {
        Ok(self.add_for_outputs(node, &[""])?[0])
    }
}

struct Sweep<'a> {
    builder: &'a mut GraphBuilder,
    rules: Rules<'a>,
    /// What each tensor's readers have handed back so far.
    cotangents: FxHashMap<TensorId, Vec<TensorId>>,
}

impl Sweep<'_> {
    fn cotangent(&mut self, name: &str, id: TensorId) -> Result<TensorId> {
        match self.cotangents.get(&id).map_or(&[][..], Vec::as_slice) {
            &[only] => Ok(only),
            parts => self.builder.unnamed(nodes::sum(name, id, parts)),
        }
    }

    /// Adds a node that gives a cotangent for each of `inputs`.
    fn hand_back(&mut self, node: Node, inputs: impl Iterator<Item = Option<TensorId>>) -> Result<()> {
        let inputs: Vec<_> = inputs.collect();
        for (input, cotangent) in inputs.iter().zip(self.builder.expand(node, &vec![""; inputs.len()])?) {
            input.iter().for_each(|&input| self.cotangents.entry(input).or_default().push(cotangent));
        }
        Ok(())
    }

    fn through_segment(&mut self, nodes: &[NodeId], path: &Path) -> Result<()> {
        let graph = self.builder.so_far();
        let made = nodes.iter().flat_map(|&id| &graph.node(id).outputs);
        let outputs: Vec<_> = made.filter(|id| self.cotangents.contains_key(id)).copied().collect();
        if outputs.is_empty() {
            return Ok(());
        }
        let (mut node, varied) = segment::node(graph, nodes, &outputs, path, self.rules.calls)?;
        for output in outputs {
            node.inputs.push(Some(self.cotangent(&node.name, output)?));
        }
        self.hand_back(node, varied.into_iter().map(Some))
    }

    fn through_node(&mut self, id: NodeId, path: &Path) -> Result<()> {
        let forward = self.builder.so_far().node(id).clone();
        let name = format!("grad:{}", forward.name);
        let inputs: Vec<_> = forward.inputs.iter().flatten().copied().collect();
        let cotangents = forward.outputs.iter().map(|&output| self.cotangent(&name, output));
        let operands = [&inputs[..], &forward.outputs, &cotangents.collect::<Result<Vec<_>>>()?].concat();
        let node = match &forward.op.gradient {
            Gradient::Rule(rule) => nodes::rule(&name, &forward, rule.clone(), operands),
            Gradient::Op(op) => {
                let op = self.rules.ops.find(&forward.op.domain, op).map_err(|error| forward.blame(error))?;
                let Node { attributes, version, device, .. } = forward;
                Node { attributes, version, device, ..Node::new(op, name, operands) }
            }
            Gradient::Derived | Gradient::Stopped => {
                let obstacle = forward.obstacle().ok_or_else(|| invalid!("expected a node without a lowering"))?;
                return Err(forward.blame(unsupported!("no gradient is registered for it, and {obstacle}")));
            }
        };
        self.hand_back(node, inputs.into_iter().map(|input| path.varies(input).then_some(input)))
    }
}
