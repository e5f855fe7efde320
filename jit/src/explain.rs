//! What a session is made of, and why.

use luffer_codegen::Artifact;
use luffer_graph::Node;
use luffer_hlo::{ErrorKind, Result, Tensor};
use luffer_runtime::enter;

use crate::cluster::ClusterKernel;
use crate::plan::{Plan, Step, Work};
use crate::{Outlook, Session};

/// A cluster, or a node that stayed out of all.
#[derive(Default)]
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
    /// A cluster's code, if it was given inputs.
    pub compiled: Option<Result<Compiled>>,
    /// The parts of each of a node's subgraphs, or the pieces of a cluster that does not compile whole, with a title.
    pub within: Vec<(String, Vec<Part>)>,
}

pub struct Compiled {
    pub signature: String,
    /// The signature in a line.
    pub summary: String,
    pub artifact: Artifact,
    pub sizes: Outlook,
}

impl Session {
    /// The parts, in the order in which they start. With inputs, it runs what it must to learn each signature.
    #[doc(hidden)]
    pub fn explain(&self, inputs: Option<&[Tensor]>) -> Result<Vec<Part>> {
        inputs.map(|inputs| self.0.check(inputs)).transpose()?;
        enter(|| parts(&self.0.plan, inputs))
    }
}

fn parts(plan: &Plan, inputs: Option<&[Tensor]>) -> Result<Vec<Part>> {
    let Some(inputs) = inputs else { return plan.steps.iter().map(|step| part(step, None)).collect() };
    let mut parts = Vec::new();
    plan.walk(inputs, plan.steps.len(), |step, inputs| parts.push(part(step, Some(inputs))));
    parts.into_iter().collect()
}

fn part(step: &Step, inputs: Option<Result<&[Tensor]>>) -> Result<Part> {
    let describe = |node: &Node| (node.name.to_string(), node.op.to_string());
    let given = inputs.clone().and_then(Result::ok);
    let mut part = Part { device: step.device.name().into(), after: step.after.clone(), ..Part::default() };
    match &step.work {
        Work::Node(kernel, reason) => {
            part.nodes = vec![describe(kernel.node())];
            part.name = kernel.node().name.to_string();
            part.obstacle = Some(reason.clone());
            for (title, (plan, inputs)) in subgraph_titles(kernel.node()).zip(kernel.bodies(given)) {
                part.within.push((title, parts(plan?, inputs.as_deref())?));
            }
        }
        Work::Cluster(cluster, splittable) => {
            let source = &cluster.source;
            let nodes = source.model.graph().zip(source.nodes.as_ref());
            part.nodes = nodes.iter().flat_map(|(graph, it)| it.nodes().map(|id| describe(graph.node(id)))).collect();
            part.name = source.name.clone();
            let constants = source.inputs.iter().zip(&source.constant).filter(|(_, constant)| **constant);
            part.constant_inputs = constants.map(|(port, _)| port.name.clone()).collect();
            part.compiled = inputs.map(|inputs| compile(cluster, inputs?));
            let is_split = matches!(&part.compiled, Some(Err(error)) if error.kind == ErrorKind::Unsupported);
            if let Some(splittable) = splittable.as_ref().filter(|_| is_split && given.is_some()) {
                part.within.push(("pieces".into(), parts(splittable.pieces()?, given)?));
            }
        }
    }
    Ok(part)
}

fn compile(cluster: &ClusterKernel, inputs: &[Tensor]) -> Result<Compiled> {
    let lowered = cluster.lower(inputs)?;
    let artifact = luffer_codegen::compile(&lowered.computation, &lowered.options)?;
    Ok(Compiled { signature: lowered.signature, summary: lowered.summary, artifact, sizes: cluster.outlook(inputs) })
}

/// The name of the attribute that holds each, with its position if that holds several.
fn subgraph_titles(node: &Node) -> impl Iterator<Item = String> {
    node.attributes.iter().flat_map(|(name, attribute)| {
        let count = attribute.graphs().len();
        (0..count).map(move |position| if count == 1 { name.clone() } else { format!("{name}[{position}]") })
    })
}
