//! Clusters that lower only for some signatures, as one does whose `If` has branches of different shapes.

use std::sync::{Arc, OnceLock};

use luffer_device::{Kernel, KernelContext, Outcome};
use luffer_hlo::{ErrorKind, Result, Tensor};
use luffer_runtime::enter;

use super::{Plan, Request};
use crate::cluster::ClusterKernel;

/// Runs a cluster whole if it lowers, and otherwise in pieces around the nodes that have host kernels.
pub(super) struct Splittable {
    whole: Arc<ClusterKernel>,
    request: Request,
    pieces: OnceLock<Result<Plan>>,
}

impl Splittable {
    /// `request` has only its service, model and device.
    pub fn new(request: Request, whole: Arc<ClusterKernel>) -> Self {
        Self { whole, request, pieces: OnceLock::new() }
    }

    fn split(&self) -> Result<Plan> {
        let cluster = self.whole.source.nodes.as_ref().expect("it is part of a graph");
        let suspects = cluster.nodes().filter(|&id| self.request.graph().node(id).op.has_kernel());
        Plan::of_graph(&Request {
            nodes: cluster.nodes().collect(),
            feeds: cluster.inputs().to_vec(),
            fetches: cluster.outputs().to_vec(),
            unrounded: cluster.unrounded().iter().copied().collect(),
            excluded: suspects.map(|id| (id, "it may not lower".into())).collect(),
            ..self.request.clone()
        })
    }
}

impl Kernel for Splittable {
    fn compute(&self, context: KernelContext, inputs: &mut [Tensor]) -> Outcome {
        enter(|| match self.whole.compute(context, inputs) {
            Err(error) if error.kind == ErrorKind::Unsupported && self.whole.failed_to_lower(context, inputs) => {
                let pieces = self.pieces.get_or_init(|| self.split()).as_ref().map_err(Clone::clone)?;
                pieces.run(&mut inputs.to_vec(), context.options)
            }
            outcome => outcome,
        })
    }
}
