//! The nodes that a gradient passes through.

use luffer_hlo::{Result, unsupported};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Gradient;
use crate::{Graph, Node, NodeId, TensorId, Use};

pub(super) struct Path {
    /// Each reads only what earlier ones give.
    pub stages: Vec<Stage>,
    /// For each tensor that varies with a source, the first stage that can read it.
    levels: FxHashMap<TensorId, usize>,
}

#[derive(Clone, Default)]
pub(super) struct Stage {
    pub segment: Vec<NodeId>,
    /// Nodes that no segment can hold. They may read this stage's.
    pub opaque: Vec<NodeId>,
}

fn is_opaque(node: &Node) -> bool {
    matches!(node.op.gradient, Gradient::Op(_)) || node.obstacle().is_some()
}

impl Path {
    pub fn new(graph: &Graph, objective: TensorId, sources: &[TensorId]) -> Result<Self> {
        let mut path = Self { stages: Vec::new(), levels: sources.iter().map(|&id| (id, 0)).collect() };
        let mut varied = Vec::new();
        let mut last_writers = FxHashMap::default();
        for id in graph.node_ids() {
            let node = graph.node(id);
            let read = node.uses().filter(|&(_, usage)| usage != Use::Shape);
            let level = read.filter_map(|(input, _)| path.levels.get(&input).copied()).max();
            let level = level.filter(|_| !matches!(node.op.gradient, Gradient::Stopped));
            last_writers.extend(node.written_variable().map(|variable| (variable, (id, level.is_some()))));
            let Some(level) = level else { continue };
            varied.push((id, level));
            for &result in node.outputs.iter().chain(&node.written_variable()) {
                // A source's cotangent must leave its readers' segment.
                let is_source = path.levels.contains_key(&result);
                path.levels.insert(result, level + usize::from(is_source || is_opaque(node)));
            }
        }

        let mut reached = FxHashSet::from_iter([objective]);
        for &(id, level) in varied.iter().rev() {
            let node = graph.node(id);
            if !node.outputs.iter().any(|output| reached.contains(output)) {
                continue;
            }
            for (input, _) in node.uses().filter(|&(_, usage)| usage != Use::Shape) {
                if last_writers.get(&input).is_some_and(|&(writer, varies)| writer >= id || varies) {
                    let name = &graph.tensor(input).name;
                    return Err(node.blame(unsupported!("no gradient passes through '{name}', which the model writes")));
                }
                reached.insert(input);
            }
            path.stages.resize(path.stages.len().max(level + 1), Stage::default());
            let Stage { segment, opaque } = &mut path.stages[level];
            if is_opaque(node) { opaque } else { segment }.push(id);
        }
        for stage in &mut path.stages {
            stage.segment.reverse();
            stage.opaque.reverse();
        }
        Ok(path)
    }

    pub fn varies(&self, id: TensorId) -> bool {
        self.levels.contains_key(&id)
    }
}
