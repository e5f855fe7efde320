//! A TensorFlow graph while it is being reshaped.
//!
//! All nodes live in one list. A node within a loop or a branch names the node that *owns* it, and reads values from
//! outside simply by pointing at them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use luffer_hlo::{Error, ErrorKind, Result, Shape, Tensor, invalid};
use rustc_hash::FxHashMap;

use crate::{Attribute, Attributes, Graph, OpDefinition};

/// A node's position in the list.
pub type Id = usize;

/// One output of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub node: Id,
    pub port: usize,
}

impl Edge {
    pub fn first(node: Id) -> Self {
        Self { node, port: 0 }
    }
}

/// The op whose every output is the input at the same position.
pub const FORWARD: &str = "IdentityN";

/// The op of a value that a body is given.
pub const PARAMETER: &str = "_Parameter";

#[derive(Clone, Debug, Default)]
pub struct Node<'a> {
    pub name: Arc<str>,
    pub op: &'a str,
    /// For an op of another domain, which has no state.
    pub definition: Option<Arc<OpDefinition>>,
    pub attributes: Vec<(String, Attribute)>,
    pub inputs: Vec<Edge>,
    pub controls: Vec<Id>,
    pub outputs: usize,
    /// `While` has its condition and its step, which share their parameters. `If` has its else branch first.
    pub bodies: Vec<Body>,
    pub owner: Option<Id>,
    /// Whether users can feed and fetch it by name.
    pub is_public: bool,
    /// What is wrong with it, which matters only if something needs it.
    pub fault: Option<Error>,
}

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub parameters: Vec<Id>,
    pub results: Vec<Edge>,
    /// Nodes that run although no result may need them.
    pub effects: Vec<Id>,
}

impl Body {
    pub fn roots(&self) -> impl Iterator<Item = Id> {
        self.results.iter().map(|edge| edge.node).chain(self.effects.iter().copied())
    }
}

impl<'a> Node<'a> {
    pub fn attrs(&self) -> Attributes<'_> {
        Attributes::new(&self.attributes)
    }

    /// Whether its op is a user's, which may do anything.
    pub fn is_users(&self) -> bool {
        self.definition.is_none() && !super::ops::is_built_in(self.op)
    }

    /// The nodes at the other end of its inputs, control inputs included.
    pub fn sources(&self) -> impl Iterator<Item = Id> {
        self.inputs.iter().map(|edge| edge.node).chain(self.controls.iter().copied())
    }

    /// Its sources, and the roots of its bodies.
    fn dependencies(&self) -> impl Iterator<Item = Id> {
        self.sources().chain(self.bodies.iter().flat_map(Body::roots))
    }

    /// Turns it into a node that only passes these values on.
    pub fn forward(&mut self, inputs: Vec<Edge>) {
        (self.op, self.outputs, self.inputs) = (FORWARD, inputs.len(), inputs);
        self.attributes.clear();
    }

    /// A node without inputs that lives where this one does.
    pub fn sibling(&self, op: &'a str, outputs: usize) -> Self {
        Self { name: self.name.clone(), op, outputs, owner: self.owner, ..Self::default() }
    }

    pub fn blame(&self, error: Error) -> Error {
        error.at(format_args!("node '{}' ({})", self.name, self.op))
    }

    /// Leaves alone an error that names a node already, whose name holds those of its callers.
    pub fn blame_if_innermost(&self, error: Error) -> Error {
        if error.message.starts_with("node '") { error } else { self.blame(error) }
    }
}

#[derive(Debug, Default)]
pub struct Program<'a> {
    pub nodes: Vec<Node<'a>>,
    /// The file's nodes that are kept, with all that they depend on.
    pub roots: Vec<Id>,
    /// The file's nodes that nothing reads, in order.
    pub unread: Vec<Id>,
}

impl<'a> Program<'a> {
    pub fn push(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn ids(&self) -> std::ops::Range<Id> {
        0..self.nodes.len()
    }

    pub fn push_constant(&mut self, beside: Id, value: Tensor) -> Edge {
        let node = Node { attributes: vec![("value".into(), value.into())], ..self[beside].sibling("Const", 1) };
        Edge::first(self.push(node))
    }

    /// Adds the parameters that the bodies of `owner` take.
    pub fn push_parameters(&mut self, owner: Id, count: usize) -> Vec<Id> {
        let parameter = Node { owner: Some(owner), ..self[owner].sibling(PARAMETER, 1) };
        (0..count).map(|_| self.push(parameter.clone())).collect()
    }

    /// Follows a value back through nodes that pass it on unchanged. It gives up on a very long chain, or a cycle.
    pub fn origin(&self, mut edge: Edge) -> Edge {
        for _ in 0..1000 {
            let node = &self[edge.node];
            let is_invariant = |step: &Body| step.parameters.get(edge.port).is_some_and(|&id| self[id].op == FORWARD);
            let passes_on = node.op == FORWARD || node.op == "While" && node.bodies.last().is_some_and(is_invariant);
            match node.inputs.get(edge.port) {
                Some(&input) if passes_on => edge = input,
                _ => break,
            }
        }
        edge
    }

    /// The node that computes a value.
    pub fn producer(&self, edge: Edge) -> &Node<'a> {
        &self[self.origin(edge).node]
    }

    pub fn constant(&self, edge: Edge) -> Option<&Tensor> {
        let node = self.producer(edge);
        node.attrs().get("value").ok().flatten().filter(|_| node.op == "Const")
    }

    /// The integers of a constant that is no longer than a list of sizes.
    pub fn short_list(&self, edge: Edge) -> Option<Vec<i64>> {
        self.constant(edge).filter(|list| list.shape().count() <= Shape::MAX_RANK).map(Tensor::to_i64s)
    }

    /// What is wrong with a value that comes from a constant or a placeholder, as it is if that holds strings.
    pub fn unusable(&self, edge: Edge) -> Option<Error> {
        let source = self.producer(edge);
        Some(source.blame(source.fault.clone().filter(|_| matches!(source.op, "Const" | "Placeholder"))?))
    }

    /// The owners of a node, from the innermost out.
    pub fn owners(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(self[id].owner, |&owner| self[owner].owner)
    }

    pub fn is_within(&self, id: Id, owner: Id) -> bool {
        self.owners(id).any(|other| other == owner)
    }

    pub fn check_depth(depth: usize) -> Result<()> {
        if depth > Graph::MAX_DEPTH {
            let message = format_args!("loops and conditionals nest deeper than the limit of {}", Graph::MAX_DEPTH);
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(())
    }

    /// The nodes that `roots` depend on, in no particular order.
    pub fn reachable(&self, roots: &[Id]) -> Vec<Id> {
        let (mut seen, mut pending) = (vec![false; self.nodes.len()], roots.to_vec());
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut seen[id], true) {
                pending.extend(self[id].dependencies());
            }
        }
        self.ids().filter(|&id| seen[id]).collect()
    }

    /// `roots` and the nodes that they depend on, each after its dependencies. The search keeps to `is_included`.
    pub fn sorted(&self, roots: impl IntoIterator<Item = Id>, is_included: impl Fn(Id) -> bool) -> Result<Vec<Id>> {
        enum Visit {
            Enter(Id),
            Leave(Id),
        }
        let mut pending: Vec<_> = roots.into_iter().map(Visit::Enter).collect();
        pending.reverse();
        let (mut order, mut is_finished) = (Vec::new(), FxHashMap::default());
        while let Some(visit) = pending.pop() {
            match visit {
                Visit::Leave(id) => {
                    is_finished.insert(id, true);
                    order.push(id);
                }
                Visit::Enter(id) if !is_included(id) => {}
                Visit::Enter(id) => match is_finished.get(&id) {
                    Some(true) => {}
                    Some(false) => return Err(self[id].blame(invalid!("it depends on itself"))),
                    None => {
                        is_finished.insert(id, false);
                        pending.push(Visit::Leave(id));
                        let first = pending.len();
                        pending.extend(self[id].dependencies().map(Visit::Enter));
                        pending[first..].reverse();
                    }
                },
            }
        }
        Ok(order)
    }
}

impl<'a> Index<Id> for Program<'a> {
    type Output = Node<'a>;

    fn index(&self, id: Id) -> &Node<'a> {
        &self.nodes[id]
    }
}

impl IndexMut<Id> for Program<'_> {
    fn index_mut(&mut self, id: Id) -> &mut Self::Output {
        &mut self.nodes[id]
    }
}
