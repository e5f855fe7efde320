//! One application of an op.

use std::sync::Arc;

use luffer_hlo::Error;
use smallvec::SmallVec;

use crate::{Attribute, Attributes, Graph, NodeId, OpDefinition, TensorId, Use};

#[derive(Clone, Debug)]
pub struct Node {
    pub name: Arc<str>,
    pub op: Arc<OpDefinition>,
    /// The version of the op's domain whose semantics apply.
    pub version: u32,
    pub attributes: Vec<(String, Attribute)>,
    /// `None` stands for an optional input that is left out.
    pub inputs: SmallVec<[Option<TensorId>; 3]>,
    /// How many of the last `inputs` are tensors that subgraphs capture. Each subgraph takes all as its last inputs.
    pub captures: usize,
    /// Filled in by [`GraphBuilder::add`](crate::GraphBuilder::add).
    pub outputs: SmallVec<[TensorId; 2]>,
    /// Whether each input is a half; empty if none is. Filled in likewise.
    pub(crate) half_inputs: Vec<bool>,
    /// Whether any input is text, and whether any output may be a container. Filled in likewise.
    pub(crate) reads_text: bool,
    pub(crate) gives_container: bool,
    /// Nodes that must finish first, although no data comes from them.
    pub control_inputs: Vec<NodeId>,
    /// `None` leaves the choice to the session.
    pub device: Option<Arc<str>>,
    /// Picks among the kernels that are registered for the op.
    pub kernel_label: Option<Arc<str>>,
    /// Keeps the node out of compiled clusters.
    pub opted_out: bool,
}

impl Node {
    pub const LATEST_VERSION: u32 = u32::MAX;

    pub fn new(op: Arc<OpDefinition>, name: impl Into<Arc<str>>, inputs: impl IntoIterator<Item = TensorId>) -> Self {
        Self {
            name: name.into(),
            op,
            version: Self::LATEST_VERSION,
            attributes: Vec::new(),
            inputs: inputs.into_iter().map(Some).collect(),
            captures: 0,
            outputs: SmallVec::new(),
            half_inputs: Vec::new(),
            reads_text: false,
            gives_container: false,
            control_inputs: Vec::new(),
            device: None,
            kernel_label: None,
            opted_out: false,
        }
    }

    pub fn with_attribute(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.attributes.retain(|(key, _)| key != name);
        self.attributes.push((name.into(), value.into()));
        self
    }

    pub fn attrs(&self) -> Attributes<'_> {
        Attributes::new(&self.attributes)
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Arc<Graph>> {
        self.attributes.iter().flat_map(|(_, attribute)| attribute.graphs())
    }

    /// Each input that is present, and what the lowering needs of it.
    pub fn uses(&self) -> impl Iterator<Item = (TensorId, Use)> {
        let present = self.inputs.iter().enumerate().filter_map(|(index, input)| Some((index, (*input)?)));
        present.map(|(index, input)| (input, self.op.input_use(self, index)))
    }

    /// The variable to which the node gives a new value.
    pub fn written_variable(&self) -> Option<TensorId> {
        if self.op.writes_variable { *self.inputs.first()? } else { None }
    }

    /// Why the node cannot be lowered to HLO; `None` if it can.
    pub fn obstacle(&self) -> Option<String> {
        self.op.obstacle(self)
    }

    /// Puts the node's name and op before an error's message.
    pub fn blame(&self, error: Error) -> Error {
        error.at(self.place())
    }

    pub(crate) fn place(&self) -> String {
        format!("node '{}' ({})", self.name, self.op)
    }
}
