//! Rebuilds loops and conditionals of `Switch`, `Merge`, `Enter` and `Exit` nodes into `While`, `If` and `Case`.
//!
//! Each `Enter` opens a loop and each other `Switch` a conditional, and every value has a *context*: the region, and
//! the branch, in which it exists. Regions whose values meet in one node are the same region.

use luffer_hlo::{Result, Tensor, ensure, invalid, unsupported};
use rustc_hash::FxHashMap;

use super::program::{Body, Edge, Id, Node, PARAMETER, Program};
use crate::Graph;
use crate::helpers::check_count;

pub fn rebuild_control_flow(program: &mut Program) -> Result<()> {
    // Without the edges that close loops, the graph has an order.
    let order = program.sorted(program.ids(), |id| program[id].op != "NextIteration")?;
    let closing: Vec<Id> = program.ids().filter(|&id| program[id].op == "NextIteration").collect();
    let mut analysis = Analysis { places: vec![Place::default(); program.nodes.len()], program, regions: Vec::new() };
    for &id in order.iter().chain(&closing) {
        analysis.place(id).map_err(|error| analysis.program[id].blame(error))?;
    }
    analysis.rebuild()
}

/// A region's number, and a branch of it.
type Context = Option<(usize, usize)>;

struct Region {
    kind: Kind,
    /// The `Switch` or `Enter` that opened it.
    first: Id,
    parent: Context,
    depth: usize,
    /// A region that is the same as this one. Following these links ends at the one that stands for all.
    same_as: usize,
}

#[derive(PartialEq)]
enum Kind {
    Loop { frame: String },
    Conditional { selector: Edge, branches: usize },
}

#[derive(Clone, Default)]
struct Place {
    /// Where the node runs.
    context: Context,
    role: Role,
}

/// What a node is to the region of the given number.
#[derive(Clone, Copy, Default)]
enum Role {
    #[default]
    Plain,
    Switch(usize),
    Merge(usize),
    Enter(usize),
    /// The `Merge` at which a value of a loop arrives from outside or from the last iteration.
    State(usize),
    Condition(usize),
    Exit(usize),
}

struct Analysis<'p, 'a> {
    program: &'p mut Program<'a>,
    places: Vec<Place>,
    regions: Vec<Region>,
}

/// Finding the regions.
impl Analysis<'_, '_> {
    fn leader(&mut self, mut region: usize) -> usize {
        while self.regions[region].same_as != region {
            self.regions[region].same_as = self.regions[self.regions[region].same_as].same_as;
            region = self.regions[region].same_as;
        }
        region
    }

    fn depth(&self, context: Context) -> usize {
        context.map_or(0, |(region, _)| self.regions[region].depth)
    }

    fn open(&mut self, kind: Kind, first: Id, parent: Context) -> Result<usize> {
        let (depth, same_as) = (self.depth(parent) + 1, self.regions.len());
        Program::check_depth(depth)?;
        self.regions.push(Region { kind, first, parent, depth, same_as });
        Ok(same_as)
    }

    /// The context of a node's output, or with `None` of its control output, as `reader` sees it.
    fn context(&self, node: Id, port: Option<usize>, reader: Id) -> Context {
        match (self.places[node].role, port) {
            _ if self.program[node].owner != self.program[reader].owner => None,
            (Role::Switch(region), Some(port)) => Some((region, port)),
            (Role::Enter(region), _) => Some((region, 0)),
            _ => self.places[node].context,
        }
    }

    /// The inner of two contexts, of which one must lie within the other.
    fn join(&mut self, first: Context, second: Context) -> Result<Context> {
        let (inner, mut other) =
            if self.depth(first) >= self.depth(second) { (first, second) } else { (second, first) };
        let mut own = inner;
        while let (Some((left, left_branch)), Some((right, right_branch))) = (own, other) {
            own = self.regions[left].parent;
            if self.regions[left].depth == self.regions[right].depth {
                if left_branch != right_branch || self.regions[left].kind != self.regions[right].kind {
                    return Err(unsupported!("its inputs come from branches or loops that do not nest"));
                }
                let (left, right) = (self.leader(left), self.leader(right));
                self.regions[left.max(right)].same_as = left.min(right);
                other = self.regions[right].parent;
            }
        }
        Ok(inner)
    }

    fn place(&mut self, id: Id) -> Result<()> {
        let node = &self.program[id];
        let (op, inputs) = (node.op, node.inputs.clone());
        let is_state = op == "Merge" && inputs.iter().any(|input| self.program[input.node].op == "NextIteration");
        let data: Vec<_> = inputs.iter().map(|input| self.context(input.node, Some(input.port), id)).collect();
        let controls: Vec<_> = node.controls.iter().map(|&control| self.context(control, None, id)).collect();
        if op == "Merge" && !is_state {
            return self.place_merge(id, &data);
        }
        let context = data.into_iter().chain(controls).try_fold(None, |context, next| self.join(context, next))?;
        let enclosing_loop = || {
            let region = context.filter(|&(region, _)| matches!(self.regions[region].kind, Kind::Loop { .. }));
            region.map(|(region, _)| region).ok_or_else(|| invalid!("it is not directly within a loop"))
        };
        match op {
            "Switch" | "_SwitchN" | "Merge" => check_count("inputs", 2, inputs.len())?,
            "Enter" | "Exit" | "LoopCond" | "NextIteration" => check_count("inputs", 1, inputs.len())?,
            _ => {}
        }
        let role = match op {
            "Merge" => Role::State(enclosing_loop()?),
            "LoopCond" => Role::Condition(enclosing_loop()?),
            "Exit" => Role::Exit(enclosing_loop()?),
            "Enter" => {
                let frame = self.program[id].attrs().require::<&str>("frame_name")?.to_owned();
                Role::Enter(self.open(Kind::Loop { frame }, id, context)?)
            }
            "Switch" | "_SwitchN" if self.program.producer(inputs[1]).op != "LoopCond" => {
                let (selector, branches) = (self.program.origin(inputs[1]), self.program[id].outputs);
                Role::Switch(self.open(Kind::Conditional { selector, branches }, id, context)?)
            }
            _ => Role::Plain,
        };
        let context = if let Role::Exit(region) = role { self.regions[region].parent } else { context };
        self.places[id] = Place { context, role };
        if matches!(op, "Switch" | "_SwitchN" | "Enter") {
            let node = &mut self.program[id];
            node.forward(vec![inputs[0]; node.outputs]);
            // The selector stays as a last input, which no output passes on.
            node.inputs.extend(inputs.get(1));
            node.is_public = false;
        }
        Ok(())
    }

    /// The end of a conditional, which takes one value from each branch.
    fn place_merge(&mut self, id: Id, inputs: &[Context]) -> Result<()> {
        let mismatch = || unsupported!("expected one input from each branch of one conditional");
        let inputs: Vec<(usize, usize)> = inputs.iter().copied().collect::<Option<_>>().ok_or_else(mismatch)?;
        let (region, _) = *inputs.first().ok_or_else(mismatch)?;
        let mut branches: Vec<usize> = inputs.iter().map(|&(_, branch)| branch).collect();
        branches.sort_unstable();
        let Kind::Conditional { branches: count, .. } = self.regions[region].kind else { return Err(mismatch()) };
        if !branches.into_iter().eq(0..count)
            || inputs.iter().any(|&input| self.depth(Some(input)) != self.regions[region].depth)
        {
            return Err(mismatch());
        }
        for (other, _) in inputs {
            self.join(Some((region, 0)), Some((other, 0)))?;
        }
        self.places[id] = Place { context: self.regions[region].parent, role: Role::Merge(region) };
        Ok(())
    }
}

/// Giving each region its node.
impl Analysis<'_, '_> {
    fn rebuild(mut self) -> Result<()> {
        let mut owners: Vec<Id> = Vec::new();
        for region in 0..self.regions.len() {
            let leader = self.leader(region);
            let owner = if leader < region { owners[leader] } else { self.add_owner(region, &owners) };
            owners.push(owner);
        }
        let mut is_position_read = vec![false; self.places.len()];
        let edges = self
            .program
            .nodes
            .iter()
            .flat_map(|node| node.inputs.iter().chain(node.bodies.iter().flat_map(|body| &body.results)));
        edges.filter(|edge| edge.port == 1).for_each(|edge| is_position_read[edge.node] = true);

        let (mut exits, mut state_edges) = (Vec::new(), FxHashMap::default());
        for (id, &with_position) in is_position_read[..self.places.len()].iter().enumerate() {
            let joined = match self.places[id].role {
                Role::Merge(region) => self.merge(id, owners[region], with_position),
                Role::State(region) => {
                    let owner = owners[region];
                    state_edges.insert(id, Edge { node: owner, port: self.program[owner].outputs });
                    self.state(id, owner)
                }
                Role::Condition(region) => {
                    self.program[owners[region]].bodies[0].results.push(Edge::first(id));
                    Ok(())
                }
                Role::Exit(region) => {
                    exits.push((id, owners[region]));
                    Ok(())
                }
                _ => Ok(()),
            };
            joined.map_err(|error| self.program[id].blame(error))?;
        }
        for (id, owner) in exits {
            let state = self.program.origin(self.program[id].inputs[0]).node;
            let last = state_edges.get(&state).copied().filter(|edge| edge.node == owner);
            let last = last.ok_or_else(|| self.program[id].blame(unsupported!("it takes no variable of its loop")))?;
            self.program[id].forward(vec![last]);
            self.program[id].controls.clear();
        }
        for (node, place) in self.program.nodes.iter_mut().zip(&self.places) {
            if matches!(node.op, "LoopCond" | "NextIteration") {
                node.forward(node.inputs.clone());
            }
            if let Some((region, _)) = place.context {
                (node.owner, node.is_public) = (Some(owners[region]), false);
            }
        }
        self.check(&owners)
    }

    fn add_owner(&mut self, region: usize, owners: &[Id]) -> Id {
        let Region { kind, first, parent, .. } = &self.regions[region];
        let opening = &self.program[*first];
        let (op, bodies, inputs) = match *kind {
            Kind::Loop { .. } => ("While", 2, Vec::new()),
            Kind::Conditional { branches, .. } => ("Case", branches, vec![opening.inputs[branches]]),
        };
        let owner = parent.map(|(parent, _)| owners[parent]).or(opening.owner);
        let node = Node { inputs, bodies: vec![Body::default(); bodies], owner, ..opening.sibling(op, 0) };
        self.program.push(node)
    }

    fn merge(&mut self, id: Id, owner: Id, with_position: bool) -> Result<()> {
        let inputs = self.program[id].inputs.clone();
        for (position, input) in inputs.into_iter().enumerate() {
            let (_, branch) =
                self.context(input.node, Some(input.port), id).ok_or_else(|| invalid!("it is in no branch"))?;
            let position = with_position.then(|| self.program.push_constant(owner, Tensor::scalar(position as i32)));
            self.program[owner].bodies[branch].results.extend([input].into_iter().chain(position));
        }
        let (first, end) = (self.program[owner].outputs, self.program[owner].bodies[0].results.len());
        self.program[owner].outputs = end;
        self.program[id].forward((first..end).map(|port| Edge { node: owner, port }).collect());
        Ok(())
    }

    fn state(&mut self, id: Id, owner: Id) -> Result<()> {
        let mut inputs = std::mem::take(&mut self.program[id].inputs);
        inputs.sort_by_key(|input| self.program[input.node].op == "NextIteration");
        ensure!(matches!(self.places[inputs[0].node].role, Role::Enter(_)), "expected an Enter as an input");
        let controls = std::mem::take(&mut self.program[id].controls);
        (self.program[id].op, self.program[id].outputs) = (PARAMETER, 1);
        let node = &mut self.program[owner];
        node.inputs.push(inputs[0]);
        node.outputs += 1;
        node.bodies.iter_mut().for_each(|body| body.parameters.push(id));
        node.bodies[1].results.push(inputs[1]);
        node.bodies[1].effects.extend(controls);
        Ok(())
    }

    fn check(&mut self, owners: &[Id]) -> Result<()> {
        for node in owners.iter().map(|&owner| &self.program[owner]).filter(|node| node.op == "While") {
            // A frame may also be a mere container, which nothing leaves.
            if node.outputs > 0 {
                check_count("LoopCond in its loop", 1, node.bodies[0].results.len())
                    .map_err(|error| node.blame(error))?;
            }
        }
        // A node that nothing reads is no output if it exists only within a region.
        let Program { nodes, roots, unread } = &mut *self.program;
        roots.retain(|&id| nodes[id].is_public);
        unread.retain(|&id| nodes[id].is_public);
        let depth = |id| self.program.owners(id).take(Graph::MAX_DEPTH + 1).count();
        self.program.ids().map(depth).try_for_each(Program::check_depth)
    }
}
