//! From a [`Program`] to a [`Graph`].
//!
//! A subgraph takes its parameters, then the variables that it writes, those that it only reads, and the values that it
//! captures. It gives its results, then the new values of the variables that it writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use luffer_hlo::{Error, ErrorKind, Result, Tensor, ensure, invalid, unsupported};
use rustc_hash::{FxHashMap, FxHashSet};

use super::program::{Body, Edge, FORWARD, Id, Node, PARAMETER, Program};
use super::variables::{Variable, Variables};
use super::{DOMAIN, ops};
use crate::helpers::{check_limit, random_key_op};
use crate::{Graph, GraphBuilder, NodeId, Registry, TensorId, TensorType};

/// A loop that fills a list is lowered twice, so nesting multiplies the work.
const MAX_LOOP_DEPTH: usize = 12;

/// How often each node may be visited, on average. Each body around it visits it, and bodies may share nodes.
const VISITS_PER_NODE: usize = 256;

/// Every node that waits for another copies its finishers, so more than these are joined into one.
const MAX_FINISHERS: usize = 64;

pub fn emit(program: &Program, variables: &Variables, registry: &Registry) -> Result<Graph> {
    let mut emitter = Emitter::new(program, variables, registry);
    let mut level = Level::default();
    for (number, Variable { name, initial, is_weight }) in variables.list.iter().enumerate() {
        let define = if *is_weight { GraphBuilder::weight } else { GraphBuilder::variable };
        level.variables.insert(number, define(&mut level.builder, name, initial.clone())?);
    }
    emitter.nodes(&mut level, &program.sorted(program.roots.iter().copied(), |_| true)?)?;
    let fetched = program.unread.iter().filter(|&&id| !matches!(program[id].op, "Placeholder" | "VarHandleOp"));
    let edges = fetched.flat_map(|&node| (0..program[node].outputs).map(move |port| Edge { node, port }));
    let outputs = emitter.tensors(&level, edges)?;
    level.builder.finish(outputs)
}

/// A graph that computes only these values, which need no inputs and no variables.
pub fn emit_values(program: &Program, values: &[Edge], registry: &Registry) -> Result<Graph> {
    let (variables, mut level) = (Variables::default(), Level::default());
    let mut emitter = Emitter::new(program, &variables, registry);
    emitter.nodes(&mut level, &program.sorted(values.iter().map(|edge| edge.node), |_| true)?)?;
    let outputs = emitter.tensors(&level, values.iter().copied())?;
    level.builder.finish(outputs)
}

struct Emitter<'p, 'a> {
    program: &'p Program<'a>,
    variables: &'p Variables,
    registry: &'p Registry,
    /// Without effects, control inputs mean nothing.
    has_effects: bool,
    visits_left: usize,
}

/// A graph that is being built.
#[derive(Default)]
struct Level {
    builder: GraphBuilder,
    owner: Option<Id>,
    tensors: FxHashMap<Edge, TensorId>,
    /// The variables themselves in the outermost graph, and their latest values in a subgraph.
    variables: FxHashMap<usize, TensorId>,
    /// The graph's nodes that must finish for a program's node to have finished.
    finishers: FxHashMap<Id, Vec<NodeId>>,
    /// Those of the node that is being emitted: its control inputs at first, and then what was last added for it.
    after: Vec<NodeId>,
}

/// What a node's bodies take from around them.
#[derive(Default)]
struct Surroundings {
    written: BTreeSet<usize>,
    read: BTreeSet<usize>,
    captures: Vec<Edge>,
    controls: Vec<Id>,
}

/// Nodes.
impl<'p, 'a> Emitter<'p, 'a> {
    fn new(program: &'p Program<'a>, variables: &'p Variables, registry: &'p Registry) -> Self {
        let is_effect = |node: &Node| ops::writes_variable(node.op) || node.is_users();
        let has_effects = program.nodes.iter().any(is_effect);
        let size: usize = program.nodes.iter().map(|node| node.outputs.max(1)).sum();
        Self { program, variables, registry, has_effects, visits_left: VISITS_PER_NODE * size }
    }

    fn tensors(&self, level: &Level, edges: impl IntoIterator<Item = Edge>) -> Result<Vec<TensorId>> {
        let missing = |edge @ Edge { node, port }| match &self.program[node] {
            _ if let Some(fault) = self.program.unusable(edge) => fault,
            node if port >= node.outputs => invalid!("node '{}' ({}) has no output {port}", node.name, node.op),
            node => invalid!("node '{}' is read outside its loop or branch", node.name),
        };
        edges.into_iter().map(|edge| level.tensors.get(&edge).copied().ok_or_else(|| missing(edge))).collect()
    }

    /// Emits those of the sorted nodes that belong to the level.
    fn nodes(&mut self, level: &mut Level, order: &[Id]) -> Result<()> {
        for &id in order {
            let node = &self.program[id];
            if node.owner != level.owner || level.tensors.contains_key(&Edge::first(id)) {
                continue;
            }
            // Such a value, as the message of a dropped check is, matters only if something computes with it.
            if node.outputs > 0
                && (0..node.outputs).all(|port| self.program.unusable(Edge { node: id, port }).is_some())
            {
                continue;
            }
            level.after.clear();
            self.wait_for(level, &node.controls);
            let outputs = self.node(level, id).map_err(|error| node.blame_if_innermost(error))?;
            level.tensors.extend(outputs.iter().enumerate().map(|(port, &tensor)| (Edge { node: id, port }, tensor)));
            if node.is_public && node.op != "VarHandleOp" && !outputs.is_empty() {
                level.builder.alias(&format!("{}:0", node.name), outputs[0])?;
            }
            if self.keeps_order(level) {
                self.record_finishers(level, id, &outputs)?;
            }
        }
        Ok(())
    }

    /// In a subgraph variables are plain values, so only the outermost graph has control inputs.
    fn keeps_order(&self, level: &Level) -> bool {
        self.has_effects && level.owner.is_none()
    }

    fn record_finishers(&self, level: &mut Level, id: Id, outputs: &[TensorId]) -> Result<()> {
        level.after.extend(outputs.iter().filter_map(|&tensor| level.builder.so_far().producer(tensor)));
        level.after.dedup();
        if level.after.len() > MAX_FINISHERS {
            self.join(level, &self.program[id])?;
        }
        level.finishers.insert(id, std::mem::take(&mut level.after));
        Ok(())
    }

    /// Puts one node in the place of all those in `after`.
    fn join(&self, level: &mut Level, node: &Node) -> Result<()> {
        level.add(crate::Node::new(self.registry.find(DOMAIN, "NoOp")?, node.name.clone(), []), &[""; 0]).map(drop)
    }

    fn wait_for(&self, level: &mut Level, controls: &[Id]) {
        if self.keeps_order(level) {
            level.after.extend(controls.iter().filter_map(|id| level.finishers.get(id)).flatten());
            level.after.sort_unstable();
            level.after.dedup();
        }
    }

    fn node(&mut self, level: &mut Level, id: Id) -> Result<Vec<TensorId>> {
        let node = &self.program[id];
        node.fault.clone().map_or(Ok(()), Err)?;
        let inputs = self.tensors(level, node.inputs.iter().copied())?;
        let names: Vec<String> = (0..node.outputs).map(|port| public_name(node, port)).collect();
        match node.op {
            "Placeholder" => {
                ensure!(node.is_public, "a function cannot hold a placeholder");
                let dims = node.attrs().get::<&TensorType>("shape")?.and_then(|shape| shape.dims.clone());
                let declared =
                    TensorType { element: Some(node.attrs().require("dtype")?), dims, ..TensorType::default() };
                let is_spare = self.program.unread.binary_search(&id).is_ok();
                let define = if is_spare { GraphBuilder::spare_input } else { GraphBuilder::input };
                Ok(vec![define(&mut level.builder, &node.name, declared)?])
            }
            "Const" => {
                let value = node.attrs().require::<&Tensor>("value")?.clone();
                if level.after.is_empty() {
                    return Ok(vec![level.builder.weight(&names[0], value)?]);
                }
                let weight = level.builder.weight("", value)?;
                self.forward(level, node, &[weight], &names)
            }
            // A handle carries only its dependencies: which variable a node uses is known.
            "VarHandleOp" => Ok(vec![level.builder.weight("", Tensor::scalar(0_i32))?]),
            "NoOp" if level.after.is_empty() && !node.is_public => Ok(Vec::new()),
            FORWARD => self.forward(level, node, &inputs, &names),
            PARAMETER => Err(invalid!("a loop's variable is read outside the loop")),
            _ if !node.bodies.is_empty() => self.control_flow(level, id, inputs, &names),
            _ if self.variables.used_by.contains_key(&id) => self.access(level, id, inputs, &names),
            _ => {
                let mut emitted = self.counterpart(node, inputs)?;
                if ops::needs_random_key(node.op) {
                    let source =
                        crate::Node::new(random_key_op(ops::seed(&node.attrs())?), format!("{}/key", node.name), []);
                    emitted.inputs.push(Some(level.add(source, &[""])?[0]));
                    emitted.captures = 1;
                }
                level.add(emitted, &names)
            }
        }
    }

    fn counterpart(&self, node: &Node, inputs: Vec<TensorId>) -> Result<crate::Node> {
        let op = node.definition.clone().map_or_else(|| self.registry.find(DOMAIN, node.op), Ok)?;
        let emitted = crate::Node::new(op, node.name.clone(), inputs);
        Ok(crate::Node { attributes: node.attributes.clone(), ..emitted })
    }

    /// Passes values on, each by a node of its own if it needs one, so that what is asked of one is not asked of all.
    fn forward(&self, level: &mut Level, node: &Node, values: &[TensorId], names: &[String]) -> Result<Vec<TensorId>> {
        if level.after.len() > 1 && names.len() > 1 || names.is_empty() && !level.after.is_empty() {
            self.join(level, node)?;
        }
        let (after, mut outputs) = (level.after.clone(), Vec::new());
        for (&value, name) in values.iter().zip(names) {
            if name.is_empty() && after.is_empty() {
                outputs.push(value);
            } else {
                level.after.clone_from(&after);
                let identity = crate::Node::new(self.registry.find(DOMAIN, "Identity")?, node.name.clone(), [value]);
                outputs.extend(level.add(identity, &[name])?);
            }
        }
        Ok(outputs)
    }
}

/// Variables.
impl Emitter<'_, '_> {
    /// An op on a variable is lowered with its value as the first input. One that writes gives the new value.
    fn access(&self, level: &mut Level, id: Id, mut inputs: Vec<TensorId>, names: &[String]) -> Result<Vec<TensorId>> {
        let (node, variable) = (&self.program[id], self.variables.used_by[&id]);
        if node.op == "ReadVariableOp" && self.variables.list[variable].is_weight {
            let weight = level.variables[&variable];
            return self.forward(level, node, &[weight], names);
        }
        self.wait_for(level, &[node.inputs[0].node]);
        // Where there is an op that does it all, runs on other threads cannot come between the read and the write.
        let whole = self.registry.get("luffer", node.op.trim_end_matches("Op")).filter(|_| level.owner.is_none());
        if let Some(op) = whole {
            inputs[0] = level.variables[&variable];
            return level.add(crate::Node::new(op.clone(), node.name.clone(), inputs), names);
        }
        inputs[0] = self.read(level, node, variable)?;
        if !ops::writes_variable(node.op) {
            return level.add(self.counterpart(node, inputs)?, names);
        }
        let value = level.add(self.counterpart(node, inputs)?, &[""])?[0];
        self.write(level, node, variable, value)?;
        Ok(Vec::new())
    }

    fn read(&self, level: &mut Level, node: &Node, variable: usize) -> Result<TensorId> {
        let held = level.variables[&variable];
        if level.owner.is_some() || self.variables.list[variable].is_weight {
            return Ok(held);
        }
        let read = crate::Node::new(self.registry.find("luffer", "ReadVariable")?, node.name.clone(), [held]);
        Ok(level.add(read, &[""])?[0])
    }

    fn write(&self, level: &mut Level, node: &Node, variable: usize, value: TensorId) -> Result<()> {
        if level.owner.is_some() {
            level.variables.insert(variable, value);
            return Ok(());
        }
        let op = self.registry.find("luffer", "AssignVariable")?;
        let inputs = [level.variables[&variable], value];
        level.add(crate::Node::new(op, node.name.clone(), inputs), &[""; 0]).map(drop)
    }
}

/// Bodies.
impl Emitter<'_, '_> {
    fn control_flow(
        &mut self,
        level: &mut Level,
        id: Id,
        given: Vec<TensorId>,
        names: &[String],
    ) -> Result<Vec<TensorId>> {
        let (program, node) = (self.program, &self.program[id]);
        let is_loop = node.op == "While";
        let loops = program.owners(id).filter(|&owner| program[owner].op == "While").count();
        check_limit("a depth of loops", loops + usize::from(is_loop), MAX_LOOP_DEPTH)?;
        let orders = node.bodies.iter().map(|body| program.sorted(body.roots(), |inner| program.is_within(inner, id)));
        let orders = orders.collect::<Result<Vec<_>>>()?;
        let around = self.surroundings(id, &orders)?;
        if is_loop && orders[0].iter().any(|&inner| ops::writes_variable(program[inner].op)) {
            return Err(unsupported!("its condition writes a variable, which is not supported"));
        }

        // A loop's invariants are captures, and no part of its state.
        let is_carried = |port: &usize| !is_loop || program[node.bodies[1].parameters[*port]].op == PARAMETER;
        let carried: Vec<usize> = (0..node.outputs).filter(is_carried).collect();
        let mut graphs = Vec::new();
        for (position, (body, order)) in node.bodies.iter().zip(&orders).enumerate() {
            let results =
                if is_loop && position == 1 { &carried[..] } else { &(0..body.results.len()).collect::<Vec<_>>() };
            graphs.push(Arc::new(self.subgraph(id, body, results, order, &around)?));
        }

        self.wait_for(level, &around.controls);
        let mut inputs = if is_loop { carried.iter().map(|&port| given[port]).collect() } else { given.clone() };
        let own_inputs = inputs.len() + if is_loop { around.written.len() } else { 0 };
        for &variable in around.written.iter().chain(&around.read) {
            inputs.push(self.read(level, node, variable)?);
        }
        inputs.extend(self.tensors(level, around.captures.iter().copied())?);
        let captures = inputs.len() - own_inputs;
        let emitted = crate::Node { captures, ..self.counterpart(node, inputs)? }.with_attribute(ops::BODIES, graphs);

        // An output that a write to a variable must precede goes through a further node.
        let is_direct = around.written.is_empty() || level.owner.is_some();
        let mut direct: Vec<&str> = carried.iter().map(|&port| if is_direct { &*names[port] } else { "" }).collect();
        direct.resize(carried.len() + around.written.len(), "");
        let mut computed = level.add(emitted, &direct)?;
        for (&variable, value) in around.written.iter().zip(computed.split_off(carried.len())) {
            self.write(level, node, variable, value)?;
        }
        let after = level.after.clone();
        let mut computed = computed.into_iter();
        let mut outputs = Vec::new();
        for port in 0..node.outputs {
            let value = is_carried(&port).then(|| computed.next()).flatten();
            if let Some(value) = value.filter(|_| is_direct) {
                outputs.push(value);
                continue;
            }
            level.after = if self.keeps_order(level) { after.clone() } else { Vec::new() };
            let value = value.unwrap_or_else(|| given[port]);
            outputs.extend(self.forward(level, node, &[value], &names[port..=port])?);
        }
        level.after = after;
        Ok(outputs)
    }

    fn surroundings(&mut self, id: Id, orders: &[Vec<Id>]) -> Result<Surroundings> {
        self.visit(orders.iter().map(Vec::len).sum())?;
        let program = self.program;
        let mut around = Surroundings::default();
        let mut seen = FxHashSet::default();
        for inner in orders.iter().flatten().copied().chain([id]) {
            let node = &program[inner];
            let inputs =
                node.inputs.iter().filter(|_| inner != id).chain(node.bodies.iter().flat_map(|body| &body.results));
            around.captures.extend(inputs.filter(|edge| !program.is_within(edge.node, id) && seen.insert(**edge)));
            around.controls.extend(node.controls.iter().filter(|&&control| !program.is_within(control, id)));
            if let Some(&variable) = self.variables.used_by.get(&inner) {
                (if ops::writes_variable(node.op) { &mut around.written } else { &mut around.read }).insert(variable);
            }
        }
        around.read = &around.read - &around.written;
        // Each body takes all that any of them does.
        self.visit(orders.len() * (around.captures.len() + around.read.len() + around.written.len()))?;
        // The handles come with what their users must wait for.
        around.controls.extend(around.captures.iter().map(|edge| edge.node));
        Ok(around)
    }

    fn visit(&mut self, count: usize) -> Result<()> {
        let too_many = || Error::new(ErrorKind::Limit, "its bodies share too many nodes");
        self.visits_left = self.visits_left.checked_sub(count).ok_or_else(too_many)?;
        Ok(())
    }

    fn subgraph(
        &mut self,
        owner: Id,
        body: &Body,
        results: &[usize],
        order: &[Id],
        around: &Surroundings,
    ) -> Result<Graph> {
        let mut level = Level { owner: Some(owner), ..Level::default() };
        for &parameter in body.parameters.iter().filter(|&&id| self.program[id].op == PARAMETER) {
            level.tensors.insert(Edge::first(parameter), level.builder.input("", TensorType::default())?);
        }
        for &variable in around.written.iter().chain(&around.read) {
            level.variables.insert(variable, level.builder.input("", TensorType::default())?);
        }
        for &edge in &around.captures {
            level.tensors.insert(edge, level.builder.input("", TensorType::default())?);
        }
        self.nodes(&mut level, order)?;
        let mut outputs = self.tensors(&level, results.iter().map(|&position| body.results[position]))?;
        outputs.extend(around.written.iter().map(|variable| level.variables[variable]));
        level.builder.finish(outputs)
    }
}

impl Level {
    /// Adds a node after those in `after`, and gives its outputs.
    fn add(&mut self, mut node: crate::Node, names: &[impl AsRef<str>]) -> Result<Vec<TensorId>> {
        node.control_inputs = std::mem::take(&mut self.after);
        let id = self.builder.add(node, names)?;
        self.after.extend(self.owner.is_none().then_some(id));
        Ok(self.builder.so_far().node(id).outputs.to_vec())
    }
}

fn public_name(node: &Node, port: usize) -> String {
    match port {
        _ if !node.is_public => String::new(),
        0 => node.name.to_string(),
        _ => format!("{}:{port}", node.name),
    }
}
