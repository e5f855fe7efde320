//! A subgraph of control flow that the host runs.

use luffer_graph::{Graph, Node, Origin, TensorId, TensorInfo};
use luffer_hlo::{Result, Tensor};

use super::{Plan, Request};

/// Its plan has the weights that it captures as weights of its own, so that they are prepared once.
pub(super) struct Body {
    pub plan: Plan,
    /// For each of the subgraph's inputs, whether the plan takes it.
    is_fed: Vec<bool>,
}

impl Body {
    /// `outer` is for the graph that holds `node`.
    pub fn new(outer: &Request, node: &Node, subgraph: &Graph) -> Result<Self> {
        let captured = |&id: &TensorId| match outer.graph().tensor(id) {
            tensor if outer.replaced.contains(&id) => TensorInfo { origin: Origin::Input, ..tensor.clone() },
            tensor => tensor.clone(),
        };
        let captures = node.inputs[node.inputs.len() - node.captures..].iter().flatten().map(captured);
        let graph = subgraph.capturing(&captures.collect::<Vec<_>>());
        let is_fed = subgraph.inputs().iter().map(|&id| graph.weight(id).is_none()).collect();
        let model = outer.model.of_subgraph(&format!("{}:{}", outer.model.name(), node.name), graph);
        let graph = model.graph().expect("it is made of one");
        let plan = Plan::of_graph(&Request {
            nodes: graph.needed_nodes(graph.outputs(), &[], |_| false),
            feeds: graph.inputs().to_vec(),
            fetches: graph.outputs().to_vec(),
            dynamic: outer.dynamic.clone(),
            is_body: true,
            ..Request::new(&outer.service, &model, outer.device)
        })?;
        Ok(Self { plan, is_fed })
    }

    /// What the plan takes, of the subgraph's inputs.
    pub fn feeds(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        inputs.iter().zip(&self.is_fed).filter(|(_, is_fed)| **is_fed).map(|(input, _)| input.clone()).collect()
    }
}
