//! Clustering: which nodes compile together.
//!
//! An edge is a *cut* if its ends cannot share a cluster: one of them does not compile, they are on different devices,
//! or it carries data that decides a shape. A node's *stage* is the most times that any path to it leaves a cluster
//! through a cut. The nodes of one stage on one device are a cluster.
//!
//! Every path out of a cluster leads to later stages only, so there is no cycle. Each stage is reached from the one
//! before it through a cut, so no two of them could merge. It takes one pass forward and one back.
//!
//! Control dependencies and the order of a variable's reads and writes are edges like those of data.

use std::collections::BTreeMap;

use luffer_graph::{Graph, NodeId, Origin, TensorId, Use};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::Config;

/// Up to this many elements, an integer input is more likely to be part of a shape than to be data.
pub(crate) const SHAPE_ELEMENTS: usize = 8;

/// A node that has to run.
pub(crate) struct Candidate {
    pub id: NodeId,
    pub device: usize,
    /// Why it cannot be in a cluster.
    pub obstacle: Option<String>,
}

/// A cluster, or a single node that stayed out.
pub(crate) struct Part {
    /// In an order in which they can run.
    pub nodes: Vec<NodeId>,
    pub device: usize,
    /// `None` for a cluster.
    pub obstacle: Option<String>,
}

/// The parts, in an order in which they can run. `candidates` are in the graph's order.
pub(crate) fn partition(
    graph: &Graph,
    candidates: Vec<Candidate>,
    fed: &FxHashSet<TensorId>,
    config: &Config,
) -> Vec<Part> {
    let mut stages = Stages::new(graph, &candidates, fed);
    (0..candidates.len()).for_each(|position| stages.place(position));
    stages.sink_work_on_weights();

    // Single nodes go before their stage's clusters, and level by level, so that independent ones are neighbours.
    let mut ordered: BTreeMap<(u32, bool, usize), Vec<Candidate>> = BTreeMap::new();
    let Stages { placements, .. } = stages;
    for (candidate, Placement { stage, depth, .. }) in candidates.into_iter().zip(placements) {
        let key = if candidate.obstacle.is_some() { (stage, false, depth) } else { (stage, true, candidate.device) };
        ordered.entry(key).or_default().push(candidate);
    }
    let mut parts = Vec::new();
    for ((_, compiles, _), group) in ordered {
        let single = |node: &Candidate, obstacle| Part { nodes: vec![node.id], device: node.device, obstacle };
        if !compiles {
            parts.extend(group.iter().map(|node| single(node, node.obstacle.clone())));
            continue;
        }
        // Even pieces, so that a split leaves no remnant below the minimum if it can help it.
        let pieces = group.len().div_ceil(config.max_cluster_size);
        for piece in (0..pieces).map(|index| &group[group.len() * index / pieces..group.len() * (index + 1) / pieces]) {
            let (size, least) = (piece.len(), config.min_cluster_size);
            if size >= least {
                parts.push(Part { nodes: piece.iter().map(|node| node.id).collect(), ..single(&piece[0], None) });
            } else {
                let reason = format!("its cluster would have {size} of the minimum of {least} nodes");
                parts.extend(piece.iter().map(|node| single(node, Some(reason.clone()))));
            }
        }
    }
    parts
}

/// How soon a tensor's value is known, from sooner to later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Knowledge {
    /// It follows from weights.
    Weights,
    /// It follows from a signature.
    Signature,
    /// It follows from a signature that has the values of some small integer inputs.
    SmallInputs,
    Data,
}

struct Placement {
    stage: u32,
    /// The longest path to the node.
    depth: usize,
    outputs: Knowledge,
    /// Earlier candidates, and whether the edge from each is a cut.
    edges: SmallVec<[(usize, bool); 3]>,
}

#[derive(Default)]
struct Accesses {
    writer: Option<usize>,
    readers_since: Vec<usize>,
}

struct Stages<'a> {
    graph: &'a Graph,
    candidates: &'a [Candidate],
    fed: &'a FxHashSet<TensorId>,
    /// For each node of the graph, its place among the candidates.
    positions: Vec<Option<usize>>,
    /// Tensors that some node needs as constants.
    pinned: FxHashSet<TensorId>,
    variables: FxHashMap<TensorId, Accesses>,
    placements: Vec<Placement>,
}

impl<'a> Stages<'a> {
    fn new(graph: &'a Graph, candidates: &'a [Candidate], fed: &'a FxHashSet<TensorId>) -> Self {
        let mut positions = vec![None; graph.nodes().len()];
        candidates.iter().enumerate().for_each(|(position, node)| positions[node.id.index()] = Some(position));
        let compiled = candidates.iter().filter(|node| node.obstacle.is_none());
        let uses = compiled.flat_map(|node| graph.node(node.id).uses());
        let pinned = uses.filter(|&(_, usage)| usage == Use::Constant).map(|(id, _)| id).collect();
        Self { graph, candidates, fed, positions, pinned, variables: FxHashMap::default(), placements: Vec::new() }
    }

    fn place(&mut self, position: usize) {
        let candidate = &self.candidates[position];
        let node = self.graph.node(candidate.id);
        let mut edges = SmallVec::<[(usize, bool); 3]>::new();
        for (input, usage) in node.uses() {
            let decides_shape = usage == Use::Constant && self.knowledge(input) == Knowledge::Data;
            edges.extend(self.producer(input).map(|producer| (producer, decides_shape)));
            if let Origin::Variable(_) = self.graph.tensor(input).origin {
                self.variables.entry(input).or_default().readers_since.push(position);
            }
        }
        // When a cluster is split again, the nodes that it waited for have run, and are not candidates.
        edges.extend(node.control_inputs.iter().filter_map(|id| Some((self.positions[id.index()]?, false))));
        if let Some(variable) = node.written_variable() {
            let written = Accesses { writer: Some(position), readers_since: Vec::new() };
            let readers = self.variables.insert(variable, written).unwrap_or_default().readers_since;
            edges.extend(readers.into_iter().filter(|&reader| reader != position).map(|reader| (reader, false)));
        }

        let (mut stage, mut depth) = (0, 0);
        for (earlier, is_cut) in &mut edges {
            let other = &self.candidates[*earlier];
            *is_cut |= candidate.obstacle.is_some() || other.device != candidate.device;
            stage = stage.max(self.placements[*earlier].stage + u32::from(*is_cut && other.obstacle.is_none()));
            depth = depth.max(self.placements[*earlier].depth + 1);
        }
        let outputs = self.knowledge_of_outputs(candidate, stage);
        self.placements.push(Placement { stage, depth, outputs, edges });
    }

    fn knowledge_of_outputs(&self, candidate: &Candidate, stage: u32) -> Knowledge {
        let node = self.graph.node(candidate.id);
        let in_stage =
            |producer: usize| self.placements[producer].stage == stage && self.candidates[producer].obstacle.is_none();
        let contribution = |(input, usage)| match self.knowledge(input) {
            Knowledge::Weights => Knowledge::Weights,
            _ if usage != Use::Data => Knowledge::Signature,
            // Its value is in a signature anyway.
            Knowledge::Data if self.pinned.contains(&input) && !self.producer(input).is_some_and(in_stage) => {
                Knowledge::Signature
            }
            known => known,
        };
        let known = node.uses().map(contribution).max().unwrap_or(Knowledge::Weights);
        let is_large =
            |&id: &TensorId| self.graph.weight(id).is_some_and(|weight| weight.shape().count() > SHAPE_ELEMENTS);
        // Small integers that index a table, as tokens do, are data after all.
        let looks_up = known == Knowledge::SmallInputs && node.inputs.iter().flatten().any(is_large);
        let is_opaque = candidate.obstacle.is_some() || node.op.stateful || node.op.writes_variable;
        if is_opaque || looks_up { Knowledge::Data } else { known }
    }

    fn knowledge(&self, id: TensorId) -> Knowledge {
        let tensor = self.graph.tensor(id);
        match &tensor.origin {
            Origin::Weight(_) if !self.fed.contains(&id) => Knowledge::Weights,
            Origin::Node(_) => self.producer(id).map_or(Knowledge::Data, |producer| self.placements[producer].outputs),
            Origin::Input => {
                let few = |dims: luffer_hlo::Dims| dims.len() <= 1 && dims.iter().all(|&size| size <= SHAPE_ELEMENTS);
                let integers = tensor.declared.element.is_some_and(|element| element.is_integer());
                if integers && tensor.declared.fixed_dims().is_some_and(few) {
                    Knowledge::SmallInputs
                } else {
                    Knowledge::Data
                }
            }
            _ => Knowledge::Data,
        }
    }

    /// The candidate that gives a tensor the value that it has now.
    fn producer(&self, id: TensorId) -> Option<usize> {
        match self.graph.producer(id) {
            Some(node) => self.positions[node.index()].filter(|_| !self.fed.contains(&id)),
            None => self.variables.get(&id)?.writer,
        }
    }

    /// Moves each node that reads only weights to its first reader's cluster, where its work is done once.
    fn sink_work_on_weights(&mut self) {
        let mut latest = vec![u32::MAX; self.placements.len()];
        for (position, placement) in self.placements.iter_mut().enumerate().rev() {
            if placement.outputs == Knowledge::Weights && latest[position] != u32::MAX {
                placement.stage = latest[position];
            }
            for &(earlier, is_cut) in &placement.edges {
                latest[earlier] = latest[earlier].min(placement.stage.saturating_sub(is_cut.into()));
            }
        }
    }
}
