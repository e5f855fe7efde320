//! Clusters that lower only for some signatures, as one does whose `If` has branches of different shapes.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use luffer_device::{Kernel, KernelContext, Outcome};
use luffer_hlo::{ErrorKind, Result, Tensor};
use luffer_runtime::enter;

use super::{Plan, Request};
use crate::cluster::ClusterKernel;

/// After so many calls in a row that did not lower, new signatures go straight to the pieces.
const MAX_FAILURES: u32 = 2;

/// Runs a cluster whole if it lowers, and otherwise in pieces around the nodes that have host kernels.
pub(crate) struct Splittable {
    whole: Arc<ClusterKernel>,
    request: Request,
    pieces: OnceLock<Result<Plan>>,
    failures: AtomicU32,
}

impl Splittable {
    /// `request` has no nodes, feeds or fetches.
    pub(super) fn new(request: Request, whole: Arc<ClusterKernel>) -> Self {
        Self { whole, request, pieces: OnceLock::new(), failures: AtomicU32::new(0) }
    }

    pub fn pieces(&self) -> Result<&Plan> {
        self.pieces.get_or_init(|| self.split()).as_ref().map_err(Clone::clone)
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
        enter(|| {
            let has_given_up = self.failures.load(Relaxed) >= MAX_FAILURES;
            let is_numeric = !inputs.iter().any(|input| input.element().is_host());
            if is_numeric && (!has_given_up || self.whole.is_compiled(context, inputs)) {
                match self.whole.compute(context, inputs) {
                    Err(error)
                        if error.kind == ErrorKind::Unsupported && self.whole.failed_to_lower(context, inputs) =>
                    {
                        self.failures.fetch_add(1, Relaxed);
                    }
                    outcome => {
                        self.failures.store(0, Relaxed);
                        return outcome;
                    }
                }
            }
            self.pieces()?.run(&mut inputs.to_vec(), context.options)
        })
    }
}
