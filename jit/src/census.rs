//! What a model is made of.

use std::collections::BTreeMap;
use std::sync::Arc;

use luffer_graph::{Attribute, Graph, Origin};
use luffer_hlo::{Computation, Op};
use rustc_hash::FxHashSet;

use crate::Model;
use crate::form::Form;

/// A subgraph, function or region counts once, however often it is used.
#[derive(Default)]
pub struct Census {
    /// How many nodes or instructions each op has.
    pub ops: BTreeMap<String, usize>,
    /// Weights, variables and constants.
    pub weight_bytes: usize,
}

impl Model {
    #[doc(hidden)]
    pub fn census(&self) -> Census {
        let mut census = Census::default();
        match &self.0.form {
            Form::Graph(graph) => walk(graph, |graph| census.add_graph(graph)),
            Form::Hlo(computation) => walk(computation, |computation| census.add_computation(computation)),
            #[cfg(feature = "stablehlo")]
            Form::StableHlo(module) => module.for_each_op(|name, bytes| census.add(name.into(), bytes)),
            // It has no ops before it has a signature.
            Form::Function(_) => {}
        }
        census
    }
}

/// Visits `root`, and once each whatever a visit returns.
fn walk<'a, T>(root: &'a Arc<T>, mut visit: impl FnMut(&'a T) -> Vec<&'a Arc<T>>) {
    let (mut pending, mut seen) = (vec![root], FxHashSet::default());
    while let Some(next) = pending.pop() {
        pending.extend(visit(next).into_iter().filter(|inner| seen.insert(Arc::as_ptr(inner))));
    }
}

impl Census {
    fn add(&mut self, op: String, bytes: usize) {
        *self.ops.entry(op).or_default() += 1;
        self.weight_bytes += bytes;
    }

    fn add_graph<'a>(&mut self, graph: &'a Graph) -> Vec<&'a Arc<Graph>> {
        for tensor in graph.tensors() {
            if let Origin::Weight(value) | Origin::Variable(value) = &tensor.origin {
                self.weight_bytes += value.bytes().len();
            }
        }
        let bytes = |(_, value): &(_, _)| if let Attribute::Tensor(tensor) = value { tensor.bytes().len() } else { 0 };
        graph.nodes().iter().for_each(|node| self.add(node.op.to_string(), node.attributes.iter().map(bytes).sum()));
        graph.nodes().iter().flat_map(|node| node.subgraphs()).collect()
    }

    fn add_computation<'a>(&mut self, computation: &'a Computation) -> Vec<&'a Arc<Computation>> {
        let ops = || computation.instructions().iter().map(|instruction| &instruction.op);
        ops().for_each(|op| {
            self.add(op.name().into(), if let Op::Constant(tensor) = op { tensor.bytes().len() } else { 0 })
        });
        ops().flat_map(Op::regions).collect()
    }
}
