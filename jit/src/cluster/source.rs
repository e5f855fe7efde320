//! What a cluster computes, before any signature is known.

use std::sync::Arc;

use luffer_codegen::{Options, Target};
use luffer_graph::{Checks, Cluster, NodeId, TensorId, Use};
use luffer_hlo::{Computation, Instruction, Op, Region, Result, Shape, Tensor};

use super::Signature;
use crate::Model;
use crate::model::Form;
use crate::prepare::Weights;

pub(crate) struct Source {
    pub key: Arc<ClusterKey>,
    pub name: String,
    pub model: Model,
    /// The names of the inputs.
    pub inputs: Vec<String>,
    /// For each input, whether its value joins the signature.
    pub constant: Vec<bool>,
    /// The parameters after the inputs.
    pub weights: Vec<Tensor>,
    /// `None` for a whole HLO program.
    pub nodes: Option<Cluster>,
    /// Some node has a host kernel, on which it can run if it turns out not to lower.
    pub can_split: bool,
}

/// Equal for two clusters exactly if they can share their code.
#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct ClusterKey {
    model: u64,
    nodes: Vec<NodeId>,
    inputs: Vec<TensorId>,
    outputs: Vec<TensorId>,
    unrounded: Vec<TensorId>,
    /// Inputs that may be overwritten: by the given result, or else by the first of their shape.
    donors: Vec<(usize, Option<usize>)>,
}

/// A cluster at one signature, as the compiler gets it.
#[derive(Clone)]
pub struct Lowered {
    pub name: String,
    pub signature: String,
    /// Takes the cluster's inputs, then the weights.
    pub computation: Region,
    pub weights: Vec<Tensor>,
    pub options: Options,
}

impl Source {
    pub fn of_program(model: &Model, donated: &[usize]) -> Self {
        let donors = donated.iter().map(|&input| (input, None)).collect();
        Self {
            key: Arc::new(ClusterKey { model: model.0.id, donors, ..ClusterKey::default() }),
            name: model.name().into(),
            model: model.clone(),
            inputs: model.inputs().iter().map(|port| port.name.clone()).collect(),
            constant: vec![false; model.inputs().len()],
            weights: Vec::new(),
            nodes: None,
            can_split: false,
        }
    }

    pub fn of_nodes(model: &Model, cluster: Cluster, donors: Vec<(usize, Option<usize>)>) -> Self {
        let graph = model.graph().expect("only graphs have nodes");
        let nodes: Vec<_> = cluster.nodes().collect();
        let (inputs, outputs) = (cluster.inputs().to_vec(), cluster.outputs().to_vec());
        let unrounded = cluster.unrounded().to_vec();
        Self {
            name: format!("{}:{}", model.name(), graph.node(nodes[0]).name),
            model: model.clone(),
            inputs: inputs.iter().map(|&id| graph.tensor(id).name.to_string()).collect(),
            constant: cluster.input_uses().iter().map(|&usage| usage == Use::Constant).collect(),
            weights: cluster.weights().iter().filter_map(|&id| graph.weight(id)).cloned().collect(),
            can_split: nodes.iter().any(|&id| graph.node(id).op.has_kernel()),
            key: Arc::new(ClusterKey { model: model.0.id, nodes, inputs, outputs, unrounded, donors }),
            nodes: Some(cluster),
        }
    }

    pub(super) fn lower(&self, signature: &Signature, checks: Checks) -> Result<Region> {
        match (&self.model.0.form, &self.nodes) {
            (Form::Hlo(computation), _) => Ok(computation.clone()),
            (Form::StableHlo(module), _) => {
                let shapes: Vec<_> = signature.arguments.iter().map(|argument| argument.shape().clone()).collect();
                module.lower(&shapes).map(Arc::new)
            }
            (Form::Graph(graph), nodes) => {
                let cluster = nodes.as_ref().expect("a graph's cluster has nodes");
                cluster.lower(graph, checks, &signature.arguments).map(Arc::new)
            }
        }
    }

    pub fn options(&self, target: Target, computation: &Computation, profile: bool) -> Options {
        let parameters = computation.parameter_shapes();
        let mut free: Vec<Option<&Shape>> = computation.result_shapes().map(Some).collect();
        let mut donations = Vec::new();
        for &(input, result) in &self.key.donors {
            let fits = |result: &usize| free[*result] == Some(&parameters[input]);
            if let Some(result) = result.map_or(0..free.len(), |result| result..result + 1).find(fits) {
                free[result] = None;
                donations.push((input, result));
            }
        }
        let weights = (self.inputs.len()..parameters.len()).collect();
        Options { weights, donations, profile, ..Options::new(target) }
    }

    pub fn weights(&self) -> Weights<'_> {
        Weights {
            model: self.model.name(),
            ids: self.nodes.as_ref().map_or(&[], Cluster::weights),
            tensors: &self.weights,
        }
    }

    /// About how much memory a result of [`lower`](Self::lower) takes beyond what the model holds.
    pub fn bytes_of(&self, computation: &Computation) -> usize {
        let mut bytes = 0;
        for computation in computation.nested().take_while(|_| !matches!(self.model.0.form, Form::Hlo(_))) {
            // Vectors that grew by doubling are half as large again, on average.
            bytes += (size_of_val(computation.instructions()) + computation.value_count() * size_of::<Shape>()) * 3 / 2;
            for Instruction { op, .. } in computation.instructions() {
                bytes += if let Op::Constant(tensor) = op { tensor.bytes().len() } else { 0 };
            }
        }
        bytes
    }
}
