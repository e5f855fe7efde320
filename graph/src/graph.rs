//! The dataflow graph.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use luffer_hlo::{Result, Tensor, invalid};
use rustc_hash::FxHashMap;

use crate::{Cluster, Kind, Node, Signature, TensorType};

macro_rules! ids {
    ($($(#[$meta:meta])* $name:ident),*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);

        impl $name {
            pub fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A node's position. Nodes only depend on earlier ones.
    NodeId,
    TensorId
}

/// Where a tensor's value comes from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The caller feeds it.
    Input,
    Weight(Tensor),
    /// State that outlives a run, with its first value. Nodes read and write it in the order of their ids.
    Variable(Tensor),
    Node(NodeId),
}

#[derive(Clone, Debug)]
pub struct TensorInfo {
    /// Empty for an optional output that nothing can read.
    pub name: Arc<str>,
    pub origin: Origin,
    /// Binding for inputs; for the rest, only what the model says.
    pub declared: TensorType,
    /// If it is a float, it is f16 to the model, and may be stored unrounded as f32. See [`Halves`](crate::Halves).
    pub is_half: bool,
    pub kind: Kind,
}

/// Nodes over named tensors. Only a [`GraphBuilder`](crate::GraphBuilder) makes one, and it never changes.
#[derive(Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) tensors: Vec<TensorInfo>,
    pub(crate) names: FxHashMap<Arc<str>, TensorId>,
    pub(crate) inputs: Vec<TensorId>,
    pub(crate) outputs: Vec<TensorId>,
    /// How many levels of subgraphs lie within.
    pub(crate) depth: usize,
    pub(crate) weight_files: Vec<PathBuf>,
    pub(crate) signatures: Vec<Signature>,
    pub(crate) metadata: Vec<(String, String)>,
    whole: OnceLock<Cluster>,
}

impl Graph {
    pub const MAX_DEPTH: usize = 32;

    /// The files beside the model's own that its weights lie in.
    pub fn weight_files(&self) -> &[PathBuf] {
        &self.weight_files
    }

    pub fn metadata(&self) -> &[(String, String)] {
        &self.metadata
    }

    /// All that its file has. It is one of them.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// In an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node_ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.nodes.len()).map(NodeId::from_index)
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    pub fn tensor(&self, id: TensorId) -> &TensorInfo {
        &self.tensors[id.index()]
    }

    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// The tensor with this name or alias.
    pub fn find(&self, name: &str) -> Result<TensorId> {
        self.names.get(name).copied().ok_or_else(|| invalid!("no tensor is named '{name}'"))
    }

    /// As [`find`](Self::find), but an output comes before an input of the same name.
    pub fn find_result(&self, name: &str) -> Result<TensorId> {
        let id = self.find(name)?;
        let mut outputs = self.outputs.iter().copied().filter(|_| matches!(self.tensor(id).origin, Origin::Input));
        Ok(outputs.find(|&output| *self.tensor(output).name == *name).unwrap_or(id))
    }

    pub fn producer(&self, id: TensorId) -> Option<NodeId> {
        if let Origin::Node(node) = self.tensor(id).origin { Some(node) } else { None }
    }

    pub fn weight(&self, id: TensorId) -> Option<&Tensor> {
        if let Origin::Weight(tensor) = &self.tensor(id).origin { Some(tensor) } else { None }
    }

    /// The nodes that `fetches` and `targets` depend on, in order. The search stops at tensors that are fed.
    pub fn needed_nodes(
        &self,
        fetches: &[TensorId],
        targets: &[NodeId],
        fed: impl Fn(TensorId) -> bool,
    ) -> Vec<NodeId> {
        let mut needed = vec![false; self.nodes.len()];
        let source = |&id: &TensorId| self.producer(id).filter(|_| !fed(id));
        fetches.iter().filter_map(source).chain(targets.iter().copied()).for_each(|id| needed[id.index()] = true);
        for (position, node) in self.nodes.iter().enumerate().rev() {
            if needed[position] {
                let earlier =
                    node.inputs.iter().flatten().filter_map(source).chain(node.control_inputs.iter().copied());
                earlier.for_each(|id| needed[id.index()] = true);
            }
        }
        self.node_ids().filter(|id| needed[id.index()]).collect()
    }

    /// A copy of a subgraph whose last inputs are like these tensors of the graph around it. Weights stay weights.
    pub fn capturing(&self, captures: &[TensorInfo]) -> Self {
        let mut tensors = self.tensors.clone();
        for (id, outer) in self.inputs.iter().rev().zip(captures.iter().rev()) {
            let inner = &mut tensors[id.index()];
            inner.name = outer.name.clone();
            match outer.origin {
                Origin::Weight(_) => inner.origin = outer.origin.clone(),
                Origin::Input => inner.declared = outer.declared.clone(),
                Origin::Variable(_) | Origin::Node(_) => {}
            }
        }
        let is_input = |id: &TensorId| matches!(tensors[id.index()].origin, Origin::Input);
        Self { inputs: self.inputs.iter().copied().filter(is_input).collect(), tensors, ..self.copy() }
    }

    /// A copy that may still change.
    pub(crate) fn copy(&self) -> Self {
        Self {
            nodes: self.nodes.clone(),
            tensors: self.tensors.clone(),
            names: self.names.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            depth: self.depth,
            weight_files: self.weight_files.clone(),
            signatures: self.signatures.clone(),
            metadata: self.metadata.clone(),
            whole: OnceLock::new(),
        }
    }

    /// The graph as one cluster from its inputs to its outputs, which is how subgraphs are lowered.
    pub fn as_cluster(&self) -> &Cluster {
        self.whole.get_or_init(|| {
            let nodes = self.needed_nodes(&self.outputs, &[], |_| false);
            Cluster::with_inputs(self, &nodes, &self.inputs, &self.outputs)
        })
    }
}
