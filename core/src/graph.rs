//! Dataflow graphs, built by hand from ONNX's ops and your own.
//!
//! ```
//! use luffer::graph::{GraphBuilder, Node};
//! use luffer::{ElementType, Service, Shape, Tensor};
//!
//! let mut graph = GraphBuilder::new();
//! let step = graph.input("step", &Shape::scalar(ElementType::I64))?;
//! let total = graph.variable("total", Tensor::scalar(0_i64))?;
//! let sum = graph.add(Node::new("AssignAddVariable", [total, step]).in_domain("luffer"))?;
//! let session = Service::global()?.session(&graph.finish("counter", [sum])?)?;
//!
//! session.run(&[Tensor::scalar(2_i64)])?;
//! assert_eq!(session.run(&[Tensor::scalar(3_i64)])?, [Tensor::scalar(5_i64)]);
//! # Ok::<(), luffer::Error>(())
//! ```

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use luffer_graph::{Attribute, TensorId};
use luffer_hlo::{ensure, invalid, unsupported};

use crate::kernel::{AttributeValue, Extensions};
use crate::{Model, Result, Tensor, TensorType};

/// A tensor of the graph that is being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    builder: u64,
    id: TensorId,
}

/// One application of an op, with the semantics of its newest version.
#[derive(Clone, Debug)]
#[must_use]
pub struct Node {
    domain: String,
    op: String,
    name: Option<String>,
    inputs: Vec<Option<Edge>>,
    captures: Vec<Edge>,
    attributes: Vec<(String, AttributeValue)>,
    subgraphs: Vec<(String, Model)>,
    after: Vec<Edge>,
    device: Option<String>,
    label: Option<String>,
    uncompiled: bool,
}

impl Node {
    /// A node of ONNX's default domain. `None` stands for an optional input that is left out.
    pub fn new(op: &str, inputs: impl IntoIterator<Item = impl Into<Option<Edge>>>) -> Self {
        Self {
            domain: String::new(),
            op: op.into(),
            name: None,
            inputs: inputs.into_iter().map(Into::into).collect(),
            captures: Vec::new(),
            attributes: Vec::new(),
            subgraphs: Vec::new(),
            after: Vec::new(),
            device: None,
            label: None,
            uncompiled: false,
        }
    }

    /// Looks the op up in another domain. That of `ReadVariable` and `Assign{,Add,Sub}Variable` is `luffer`.
    pub fn in_domain(self, domain: &str) -> Self {
        Self { domain: domain.into(), ..self }
    }

    /// Names the node and its first output. Further outputs are `name:1` and so on.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets an attribute.
    pub fn attribute(mut self, name: &str, value: impl Into<AttributeValue>) -> Self {
        self.attributes.push((name.into(), value.into()));
        self
    }

    /// Sets an attribute that is a graph, such as the `body` of a `Loop`.
    pub fn subgraph(mut self, name: &str, graph: &Model) -> Self {
        self.subgraphs.push((name.into(), graph.clone()));
        self
    }

    /// Passes tensors to each of the node's subgraphs, as their last inputs.
    pub fn capturing(mut self, tensors: impl IntoIterator<Item = Edge>) -> Self {
        self.captures.extend(tensors);
        self
    }

    /// Adds a control dependency on the node that gives `output`.
    pub fn after(mut self, output: Edge) -> Self {
        self.after.push(output);
        self
    }

    /// Places the node on the device of this name.
    pub fn on_device(self, name: &str) -> Self {
        Self { device: Some(name.into()), ..self }
    }

    /// Asks for the registered kernel with this label.
    pub fn with_label(self, label: &str) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Keeps the node out of clusters.
    pub fn uncompiled(self) -> Self {
        Self { uncompiled: true, ..self }
    }
}

/// Makes a [`Model`] node by node. A variable's reads and writes happen in the order in which they are added.
pub struct GraphBuilder {
    id: u64,
    graph: luffer_graph::GraphBuilder,
    extensions: Extensions,
}

impl GraphBuilder {
    /// A builder that knows the built-in ops.
    pub fn new() -> Self {
        Self::with_extensions(&Extensions::default())
    }

    /// A builder that also knows these ops.
    pub fn with_extensions(extensions: &Extensions) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), graph: Default::default(), extensions: extensions.clone() }
    }

    /// A tensor that each run is given.
    pub fn input(&mut self, name: &str, declared: impl Into<TensorType>) -> Result<Edge> {
        self.graph.input(name, declared.into()).map(|id| self.edge(id))
    }

    /// A tensor that never changes.
    pub fn constant(&mut self, value: Tensor) -> Result<Edge> {
        self.graph.weight("", value).map(|id| self.edge(id))
    }

    /// State that outlives a run. [`Model::variable`] reaches it from outside.
    pub fn variable(&mut self, name: &str, initial: Tensor) -> Result<Edge> {
        self.graph.variable(name, initial).map(|id| self.edge(id))
    }

    /// Adds a node, and gives its first output.
    pub fn add(&mut self, node: Node) -> Result<Edge> {
        Ok(self.add_with_outputs(node, 1)?[0])
    }

    /// Adds a node, and gives its first `count` outputs.
    pub fn add_with_outputs(&mut self, node: Node, count: usize) -> Result<Vec<Edge>> {
        let name = node.name.clone().unwrap_or_else(|| format!("{}_{}", node.op, self.graph.so_far().nodes().len()));
        let node = self.resolve(node, &name).map_err(|error| error.at(format_args!("node '{name}'")))?;
        let outputs: Vec<_> =
            (0..count).map(|at| if at == 0 { name.clone() } else { format!("{name}:{at}") }).collect();
        Ok(self.graph.expand(node, &outputs)?.into_iter().map(|id| self.edge(id)).collect())
    }

    /// Adds the gradient of the sum of `objective` with respect to each of `sources`. They are named `grad:NAME`.
    pub fn gradients(&mut self, objective: Edge, sources: impl IntoIterator<Item = Edge>) -> Result<Vec<Edge>> {
        let sources = sources.into_iter().map(|edge| self.own(edge)).collect::<Result<Vec<_>>>()?;
        let gradients = self.graph.gradients(self.own(objective)?, &sources, self.extensions.gradient_rules())?;
        Ok(gradients.into_iter().map(|id| self.edge(id)).collect())
    }

    /// The model, whose sessions fetch `outputs` by default. `name` appears in statistics.
    pub fn finish(self, name: &str, outputs: impl IntoIterator<Item = Edge>) -> Result<Model> {
        let outputs = outputs.into_iter().map(|edge| self.own(edge)).collect::<Result<Vec<_>>>()?;
        Ok(Model::from_graph(name, self.graph.finish(outputs)?))
    }

    fn resolve(&self, node: Node, name: &str) -> Result<luffer_graph::Node> {
        let mut resolved = luffer_graph::Node::new(self.extensions.ops().find(&node.domain, &node.op)?, name, []);
        resolved.captures = node.captures.len();
        for input in node.inputs.into_iter().chain(node.captures.into_iter().map(Some)) {
            resolved.inputs.push(input.map(|edge| self.own(edge)).transpose()?);
        }
        for (name, value) in node.attributes {
            resolved = resolved.with_attribute(&name, attribute(value)?);
        }
        for (name, model) in node.subgraphs {
            let graph = model.graph().ok_or_else(|| invalid!("expected a graph as '{name}', found an HLO program"))?;
            resolved = resolved.with_attribute(&name, graph.clone());
        }
        for edge in node.after {
            resolved.control_inputs.extend(self.graph.so_far().producer(self.own(edge)?));
        }
        (resolved.device, resolved.kernel_label) = (node.device.map(Into::into), node.label.map(Into::into));
        resolved.opted_out = node.uncompiled;
        Ok(resolved)
    }

    fn edge(&self, id: TensorId) -> Edge {
        Edge { builder: self.id, id }
    }

    fn own(&self, edge: Edge) -> Result<TensorId> {
        ensure!(edge.builder == self.id, "a tensor belongs to another graph");
        Ok(edge.id)
    }
}

impl Default for GraphBuilder {
    fn default() -> Self {
        Self::new()
    }
}

fn attribute(value: AttributeValue) -> Result<Attribute> {
    Ok(match value {
        AttributeValue::Int(value) => value.into(),
        AttributeValue::Float(value) => value.into(),
        AttributeValue::String(text) => text.into(),
        AttributeValue::Ints(list) => list.into(),
        AttributeValue::Floats(list) => list.into(),
        AttributeValue::Tensor(tensor) => tensor.into(),
        other => return Err(unsupported!("a graph cannot hold the attribute {other:?}")),
    })
}
