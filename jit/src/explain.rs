//! What a session is made of, and why.

use luffer_codegen::Artifact;
use luffer_graph::NodeId;
use luffer_hlo::{Result, Tensor};
use luffer_runtime::enter;

use crate::Session;
use crate::plan::{Step, Work};

/// A cluster, or a node that stayed out of all.
pub struct Part {
    pub name: String,
    pub device: String,
    /// The name and the op of each node. An HLO program has none.
    pub nodes: Vec<(String, String)>,
    /// The earlier parts that it waits for.
    pub after: Vec<usize>,
    /// Why it is not a cluster.
    pub obstacle: Option<String>,
    /// The inputs whose values join a cluster's signature.
    pub constant_inputs: Vec<String>,
    /// A cluster's signature and code, if the session was given inputs.
    pub compiled: Option<Result<(String, Artifact)>>,
}

impl Session {
    /// The parts, in the order in which they start. With inputs, it runs what it must to learn each signature.
    #[doc(hidden)]
    pub fn explain(&self, inputs: Option<&[Tensor]>) -> Result<Vec<Part>> {
        enter(|| self.parts(inputs))
    }

    fn parts(&self, inputs: Option<&[Tensor]>) -> Result<Vec<Part>> {
        let lowered = inputs.map(|inputs| self.0.check(inputs).map(|()| self.0.plan.lower(inputs))).transpose()?;
        let mut compiled = lowered.into_iter().flatten().map(|lowered| {
            let lowered = lowered?;
            Ok((lowered.signature, luffer_codegen::compile(&lowered.computation, &lowered.options)?))
        });
        let describe = |id: NodeId| {
            let node = self.model().graph().expect("only graphs have nodes").node(id);
            (node.name.to_string(), node.op.to_string())
        };
        let part = |step: &Step| {
            let (name, nodes, obstacle, constant_inputs, compiled) = match &step.work {
                Work::Node(id, reason) => {
                    (describe(*id).0, vec![describe(*id)], Some(reason.clone()), Vec::new(), None)
                }
                Work::Cluster(cluster) => {
                    let source = &cluster.source;
                    let nodes = source.nodes.iter().flat_map(|cluster| cluster.nodes()).map(describe).collect();
                    let constants = source.inputs.iter().zip(&source.constant).filter(|(_, constant)| **constant);
                    (
                        source.name.clone(),
                        nodes,
                        None,
                        constants.map(|(name, _)| name.clone()).collect(),
                        compiled.next(),
                    )
                }
            };
            let (device, after) = (step.device.name().into(), step.after.clone());
            Part { name, device, nodes, after, obstacle, constant_inputs, compiled }
        };
        Ok(self.0.plan.steps.iter().map(part).collect())
    }
}
