//! Building graphs. A node can only name what is already there, so a graph has no cycles.

use std::sync::Arc;

use luffer_hlo::{ElementType, Error, ErrorKind, Result, Tensor, ensure};
use rustc_hash::FxHashSet;

use crate::kind::HostValues;
use crate::{Attributes, Graph, Kind, Node, NodeId, Origin, TensorId, TensorInfo, TensorType};

#[derive(Debug, Default)]
pub struct GraphBuilder {
    graph: Graph,
    marks_halves: bool,
}

impl GraphBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    /// For a graph whose f16 values stay in f32 between ops. See [`Halves`](crate::Halves).
    pub fn marking_halves() -> Self {
        Self { marks_halves: true, ..Self::default() }
    }

    /// Goes on from a finished graph, whose variables start from these values. New nodes take halves as they are stored.
    pub fn extending(graph: &Graph, values: impl IntoIterator<Item = (TensorId, Tensor)>) -> Self {
        let mut graph = graph.copy();
        values.into_iter().for_each(|(id, value)| graph.tensors[id.index()].origin = Origin::Variable(value));
        Self { graph, marks_halves: false }
    }

    pub(crate) fn tensor_mut(&mut self, id: TensorId) -> &mut TensorInfo {
        &mut self.graph.tensors[id.index()]
    }

    pub fn so_far(&self) -> &Graph {
        &self.graph
    }

    pub fn find(&self, name: &str) -> Option<TensorId> {
        self.graph.names.get(name).copied()
    }

    pub fn input(&mut self, name: &str, declared: TensorType) -> Result<TensorId> {
        let id = self.define(name, Origin::Input, declared)?;
        self.graph.inputs.push(id);
        Ok(id)
    }

    /// An input that nothing reads. A caller may feed it, but it is not among the graph's inputs.
    pub fn spare_input(&mut self, name: &str, declared: TensorType) -> Result<TensorId> {
        self.define(name, Origin::Input, declared)
    }

    /// A constant tensor. Its name may be empty.
    pub fn weight(&mut self, name: &str, value: Tensor) -> Result<TensorId> {
        self.define(name, Origin::Weight(value), TensorType::default())
    }

    pub fn variable(&mut self, name: &str, initial: Tensor) -> Result<TensorId> {
        let declared = initial.shape().into();
        self.define(name, Origin::Variable(initial), declared)
    }

    /// As [`add`](Self::add), or adds what the node's op expands to. It gives the outputs.
    pub fn expand(&mut self, node: Node, outputs: &[impl AsRef<str>]) -> Result<Vec<TensorId>> {
        let op = node.op.clone();
        let Some(expand) = &op.expansion else { return self.add_for_outputs(node, outputs) };
        self.check(&node).and_then(|()| self.check_new_names(outputs)).map_err(|error| node.blame(error))?;
        expand(self, node, &outputs.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    pub(crate) fn add_for_outputs(&mut self, node: Node, outputs: &[impl AsRef<str>]) -> Result<Vec<TensorId>> {
        self.add(node, outputs).map(|id| self.graph.node(id).outputs.to_vec())
    }

    /// Adds a node whose outputs have the given names. A name may be empty.
    pub fn add(&mut self, mut node: Node, outputs: &[impl AsRef<str>]) -> Result<NodeId> {
        self.check(&node).map_err(|error| node.blame(error))?;
        self.check_new_names(outputs).map_err(|error| node.blame(error))?;
        let id = NodeId::from_index(self.graph.nodes.len());
        let define = |name: &str| self.define(name, Origin::Node(id), TensorType::default());
        node.outputs = outputs.iter().map(AsRef::as_ref).map(define).collect::<Result<_>>()?;
        if self.marks_halves {
            self.propagate_halves(&mut node);
        }
        self.propagate_kinds(&mut node);
        self.graph.depth = node.subgraphs().map(|graph| graph.depth + 1).fold(self.graph.depth, usize::max);
        self.graph.nodes.push(node);
        Ok(id)
    }

    /// Adds a node with one output, which takes the node's name.
    pub fn apply(&mut self, node: Node) -> Result<TensorId> {
        let name = node.name.clone();
        let id = self.add(node, &[name])?;
        Ok(self.graph.node(id).outputs[0])
    }

    /// Gives a tensor a further name.
    pub fn alias(&mut self, name: &str, id: TensorId) -> Result<()> {
        self.check_tensor(id)?;
        self.check_unused(name)?;
        self.graph.names.insert(name.into(), id);
        Ok(())
    }

    /// Names a tensor that was added without a name.
    pub(crate) fn name(&mut self, id: TensorId, name: &str) -> Result<()> {
        self.graph.tensors[id.index()].name = name.into();
        if name.is_empty() { Ok(()) } else { self.alias(name, id) }
    }

    /// Records what the model says of a tensor's type.
    pub fn declare(&mut self, id: TensorId, declared: TensorType) -> Result<()> {
        self.check_tensor(id)?;
        self.graph.tensors[id.index()].declared = declared;
        Ok(())
    }

    /// Marks a half that neither its own type nor its op's rule shows to be one. It must come before any node reads it.
    pub(crate) fn mark_half(&mut self, id: TensorId, is_half: bool) {
        self.graph.tensors[id.index()].is_half |= is_half;
    }

    /// The same for a kind.
    pub(crate) fn mark_kind(&mut self, id: TensorId, kind: Kind) {
        let own = &mut self.graph.tensors[id.index()].kind;
        *own = own.or(kind);
    }

    pub(crate) fn input_kinds(&self, node: &Node) -> Vec<Kind> {
        node.inputs.iter().map(|input| input.map_or(Kind::NUMBERS, |id| self.graph.tensor(id).kind)).collect()
    }

    pub fn finish(mut self, outputs: impl IntoIterator<Item = TensorId>) -> Result<Graph> {
        self.graph.outputs = outputs.into_iter().collect();
        self.graph.outputs.iter().try_for_each(|&id| self.check_tensor(id))?;
        Ok(self.graph)
    }

    fn define(&mut self, name: &str, origin: Origin, declared: TensorType) -> Result<TensorId> {
        self.check_unused(name)?;
        let (id, name) = (TensorId::from_index(self.graph.tensors.len()), Arc::<str>::from(name));
        if !name.is_empty() {
            self.graph.names.insert(name.clone(), id);
        }
        let element = if let Origin::Weight(value) = &origin { Some(value.element()) } else { declared.element };
        let is_half = self.marks_halves && element == Some(ElementType::F16);
        let kind =
            if element == Some(ElementType::String) { Kind::TEXT } else { Kind::NUMBERS }.or(Kind::of(&declared));
        self.graph.tensors.push(TensorInfo { name, origin, declared, is_half, kind });
        Ok(id)
    }

    fn propagate_halves(&mut self, node: &mut Node) {
        let is_half = |input: &Option<TensorId>| input.is_some_and(|id| self.graph.tensor(id).is_half);
        if node.inputs.iter().any(is_half) {
            node.half_inputs = node.inputs.iter().map(is_half).collect();
        }
        for (index, &output) in node.outputs.iter().enumerate() {
            self.mark_half(output, node.op.half_rule.is_some_and(|rule| rule(node, index)));
        }
    }

    fn propagate_kinds(&mut self, node: &mut Node) {
        let (HostValues::Interned(rule) | HostValues::Taken(rule)) = node.op.host_values else { return };
        let inputs = self.input_kinds(node);
        node.reads_text = inputs.iter().any(|kind| kind.is_text);
        for index in 0..node.outputs.len() {
            let kind = rule(node, &inputs, index);
            node.gives_container |= kind.is_container;
            self.mark_kind(node.outputs[index], kind);
        }
    }

    fn check_unused(&self, name: &str) -> Result<()> {
        ensure!(self.find(name).is_none(), "two tensors are named '{name}'");
        Ok(())
    }

    /// Comes before any is defined, so that a node that is refused leaves no output behind.
    fn check_new_names(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let mut seen = FxHashSet::default();
        for name in names.iter().map(AsRef::as_ref).filter(|name| !name.is_empty()) {
            self.check_unused(name)?;
            ensure!(names.len() == 1 || seen.insert(name), "two tensors are named '{name}'");
        }
        Ok(())
    }

    fn check_tensor(&self, id: TensorId) -> Result<()> {
        ensure!(id.index() < self.graph.tensors.len(), "a tensor belongs to another graph");
        Ok(())
    }

    fn check(&self, node: &Node) -> Result<()> {
        node.inputs.iter().flatten().try_for_each(|&id| self.check_tensor(id))?;
        let earlier = node.control_inputs.iter().all(|id| id.index() < self.graph.nodes.len());
        ensure!(earlier, "a control input belongs to another graph");
        ensure!(node.captures <= node.inputs.len(), "more captures than inputs");
        ensure!(node.attributes.len() <= Attributes::MAX_COUNT, "more than {} attributes", Attributes::MAX_COUNT);
        if node.op.writes_variable {
            let origin = node.written_variable().map(|id| &self.graph.tensor(id).origin);
            ensure!(matches!(origin, Some(Origin::Variable(_))), "expected a variable as the first input");
        }
        for subgraph in node.subgraphs() {
            let stateless = !subgraph.tensors.iter().any(|info| matches!(info.origin, Origin::Variable(_)));
            ensure!(stateless, "a subgraph cannot hold variables; pass their values as inputs");
            if subgraph.depth >= Graph::MAX_DEPTH {
                let message = format_args!("subgraphs nest deeper than the limit of {}", Graph::MAX_DEPTH);
                return Err(Error::new(ErrorKind::Limit, message));
            }
        }
        Ok(())
    }
}
