//! What a cluster computes, before any signature is known.

use std::sync::Arc;

use luffer_codegen::Options;
use luffer_graph::{Argument, Checks, Cluster, NodeId, TensorId, Use};
use luffer_hlo::size::{self, Bounded};
use luffer_hlo::{Computation, Instruction, Op, Region, Result, Shape, Tensor};

use super::{Range, Signature};
use crate::form::Form;
use crate::plan::Request;
use crate::prepare::Weights;
use crate::sizes::Dynamic;
use crate::{Model, Port, Service};

pub(crate) struct Source {
    pub key: Arc<ClusterKey>,
    pub name: String,
    pub model: Model,
    pub inputs: Vec<Port>,
    /// For each input, whether a session's caller passes it.
    pub is_fed: Vec<bool>,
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
    pub dynamic: Dynamic,
}

/// A cluster at one signature, as the compiler gets it.
#[derive(Clone)]
pub struct Lowered {
    pub name: String,
    pub signature: String,
    /// The signature in a line.
    pub summary: String,
    /// Takes the cluster's inputs, then the weights.
    pub computation: Region,
    pub weights: Vec<Tensor>,
    pub options: Options,
}

impl Source {
    pub fn of_program(Request { model, dynamic, .. }: &Request, donated: &[usize]) -> Self {
        let donors = donated.iter().map(|&input| (input, None)).collect();
        Self {
            key: Arc::new(ClusterKey { model: model.0.id, donors, dynamic: dynamic.clone(), ..ClusterKey::default() }),
            name: model.name().into(),
            model: model.clone(),
            inputs: model.inputs().to_vec(),
            is_fed: vec![true; model.inputs().len()],
            constant: vec![false; model.inputs().len()],
            weights: Vec::new(),
            nodes: None,
            can_split: false,
        }
    }

    pub fn of_nodes(request: &Request, cluster: Cluster, donors: Vec<(usize, Option<usize>)>) -> Self {
        let model = &request.model;
        let graph = request.graph();
        let dynamic = request.dynamic.clone();
        let nodes: Vec<_> = cluster.nodes().collect();
        let (inputs, outputs) = (cluster.inputs().to_vec(), cluster.outputs().to_vec());
        let unrounded = cluster.unrounded().to_vec();
        Self {
            name: format!("{}:{}", model.name(), graph.node(nodes[0]).name),
            model: model.clone(),
            inputs: inputs.iter().map(|&id| Port::of(graph, id)).collect(),
            is_fed: inputs.iter().map(|id| !request.is_body && graph.inputs().contains(id)).collect(),
            constant: cluster.input_uses().iter().map(|&usage| usage == Use::Constant).collect(),
            weights: cluster.weights().iter().filter_map(|&id| graph.weight(id)).cloned().collect(),
            can_split: nodes.iter().any(|&id| graph.node(id).op.has_kernel()),
            key: Arc::new(ClusterKey { model: model.0.id, nodes, inputs, outputs, unrounded, donors, dynamic }),
            nodes: Some(cluster),
        }
    }

    pub(super) fn lower(&self, signature: &Signature, checks: Checks) -> Result<Region> {
        self.model.0.form.lower(self.nodes.as_ref(), &signature.arguments, checks)
    }

    pub fn lower_bounded(&self, arguments: &[Argument], request: &size::Request, checks: Checks) -> Result<Bounded> {
        self.model.0.form.lower_bounded(self.nodes.as_ref(), arguments, request, checks)
    }

    /// No signature holds a host value.
    pub(super) fn check_numbers(&self, inputs: &[Tensor]) -> Result<()> {
        let check = |(port, input): (&Port, &Tensor)| {
            input.shape().check_limits().map_err(|error| error.at(format_args!("'{}' in {}", port.name, self.name)))
        };
        self.inputs.iter().zip(inputs).try_for_each(check)
    }

    /// Whether its inputs can have more than one shape.
    pub fn takes_sizes(&self) -> bool {
        !matches!(self.model.0.form, Form::Hlo(_))
    }

    pub(super) fn options(
        &self,
        service: &Service,
        computation: &Computation,
        range: Option<&Range>,
        profile: bool,
    ) -> Options {
        let parameters = computation.parameter_shapes();
        let boundary = range.map(|range| range.boundary.clone());
        let appends = range.iter().flat_map(|range| &range.appends);
        let mut donations: Vec<_> = appends.map(|append| (append.parameter, append.result)).collect();
        // The strides of a tensor that is dense at a run-time size are not the compiler's, so it is never overwritten.
        let is_static = |input: usize, result: usize| {
            boundary.as_ref().is_none_or(|it| it.parameters[input].is_static() && it.results[result].is_static())
        };
        let mut free: Vec<Option<&Shape>> = computation.result_shapes().map(Some).collect();
        for &(input, result) in &self.key.donors {
            if donations.iter().any(|&(donor, _)| donor == input) {
                continue;
            }
            let fits = |&result: &usize| free[result] == Some(&parameters[input]) && is_static(input, result);
            if let Some(result) = result.map_or(0..free.len(), |result| result..result + 1).find(fits) {
                free[result] = None;
                donations.push((input, result));
            }
        }
        let weights = (self.inputs.len()..parameters.len()).collect();
        let pool = service.devices()[0].resources().runtime().pool();
        let narrow_weights = self.model.0.prepared.narrow(computation, &self.weights, service.0.target, pool);
        Options { weights, narrow_weights, donations, profile, boundary, ..Options::new(service.0.target) }
    }

    pub fn weights(&self) -> Weights<'_> {
        Weights { model: self.model.name(), tensors: &self.weights }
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
