//! Resource variables: which one each node uses, and what it holds before the first run.

use std::sync::Arc;

use luffer_hlo::{Result, Shape, Tensor, invalid, unsupported};
use rustc_hash::{FxHashMap, FxHashSet};

use super::program::{Edge, Id, Node, Program};
use super::{emit, ops};
use crate::helpers::check_limit;
use crate::host::run_initializers;
use crate::{Registry, TensorType};

/// Bounds the zeros that stand in for variables which every run assigns first.
const MAX_UNINITIALIZED_BYTES: usize = 1 << 30;

/// What each of them counts as at least, because each takes a pass over the program.
const MIN_UNINITIALIZED_BYTES: usize = 1 << 18;

#[derive(Default)]
pub struct Variables {
    pub list: Vec<Variable>,
    /// For each node that uses a variable, its position in the list.
    pub used_by: FxHashMap<Id, usize>,
}

pub struct Variable {
    pub name: Arc<str>,
    pub initial: Tensor,
    /// Its value is stored, and nothing writes it.
    pub is_weight: bool,
}

/// The value that a model stores for a variable, by the name of its handle.
pub type Stored<'a> = dyn FnMut(&str) -> Result<Option<Tensor>> + 'a;

/// A variable starts with its stored value, or else with the first value that the graph assigns to it from constants alone, which is its initializer.
/// One without such a value must be assigned before it is read.
pub fn find(program: &Program, stored: &mut Stored, registry: &Registry) -> Result<Variables> {
    let order = program.sorted(program.roots.iter().copied(), |_| true)?;
    let mut handles = Vec::new();
    let mut numbers = FxHashMap::default();
    let mut used_by = FxHashMap::default();
    for &id in order.iter().filter(|&&id| ops::uses_variable(program[id].op)) {
        let handle = program[id].inputs.first().map(|&edge| program.producer(edge));
        let handle = handle.filter(|handle| handle.op == "VarHandleOp").ok_or_else(|| {
            program[id].blame(unsupported!("its variable is not one that the graph defines; freeze the graph"))
        })?;
        let number = *numbers.entry(identity(handle)?).or_insert(handles.len());
        handles.extend((number == handles.len()).then_some(handle));
        used_by.insert(id, number);
    }
    if handles.is_empty() {
        return Ok(Variables::default());
    }

    let initializers = initializers(program, &order, &used_by, handles.len());
    let edges: Vec<Edge> = initializers.iter().flatten().copied().collect();
    let mut values = evaluate(program, &edges, registry)?.into_iter();
    let writers = used_by.iter().filter(|&(&id, _)| ops::writes_variable(program[id].op));
    let written: FxHashSet<usize> = writers.map(|(_, &number)| number).collect();
    let (mut list, mut zeros) = (Vec::new(), 0);
    for (number, handle) in handles.into_iter().enumerate() {
        let kept = stored(&handle.name).map_err(|error| handle.blame(error))?;
        let is_weight = kept.is_some() && !written.contains(&number);
        let initial = match kept.or(initializers[number].and_then(|_| values.next())) {
            Some(value) => value,
            None => {
                check_assigned_first(program, &order, |id| used_by.get(&id) == Some(&number))?;
                let shape = declared_shape(handle).map_err(|error| handle.blame(error))?;
                zeros += shape.bytes().max(MIN_UNINITIALIZED_BYTES);
                check_limit("a size of unset variables", zeros, MAX_UNINITIALIZED_BYTES)?;
                Tensor::new(shape.clone(), vec![0_u8; shape.bytes()])?
            }
        };
        list.push(Variable {
            name: if handle.is_public { handle.name.clone() } else { "".into() },
            initial,
            is_weight,
        });
    }
    Ok(Variables { list, used_by })
}

/// Values that need no inputs and no variables.
pub fn evaluate(program: &Program, values: &[Edge], registry: &Registry) -> Result<Vec<Tensor>> {
    run_initializers(&emit::emit_values(program, values, registry)?)
}

/// Handles with one container and shared name are of one variable.
fn identity<'a>(handle: &'a Node) -> Result<(&'a str, &'a str)> {
    /// The shared name with which TensorFlow asks for a variable that is not shared.
    const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
    let shared = handle.attrs().get("shared_name")?.filter(|name| !matches!(*name, "" | ANONYMOUS));
    Ok((handle.attrs().or("container", "")?, shared.unwrap_or(&handle.name)))
}

fn declared_shape(handle: &Node) -> Result<Shape> {
    let attrs = handle.attrs();
    let dims = attrs.require::<&TensorType>("shape")?.fixed_dims();
    let shape =
        Shape { element: attrs.require("dtype")?, dims: dims.ok_or_else(|| unsupported!("its shape is not fixed"))? };
    shape.check_limits()?;
    Ok(shape)
}

/// For each variable, the value of its first `AssignVariableOp` in the file, if that runs first and needs no input.
fn initializers(program: &Program, order: &[Id], used_by: &FxHashMap<Id, usize>, count: usize) -> Vec<Option<Edge>> {
    let mut is_fixed = vec![false; program.nodes.len()];
    for &id in order {
        let node = &program[id];
        let is_pure = node.op != "Placeholder" && !used_by.contains_key(&id) && !node.is_users();
        is_fixed[id] =
            is_pure && node.bodies.is_empty() && node.owner.is_none() && node.sources().all(|id| is_fixed[id]);
    }
    let mut initializers = vec![None; count];
    for id in program.ids().rev().filter(|&id| program[id].op == "AssignVariableOp" && program[id].owner.is_none()) {
        if let (Some(&number), &[_, value]) = (used_by.get(&id), &program[id].inputs[..])
            && program[id].sources().all(|source| is_fixed[source])
        {
            initializers[number] = Some(value);
        }
    }
    initializers
}

fn check_assigned_first(program: &Program, order: &[Id], uses_it: impl Fn(Id) -> bool) -> Result<()> {
    let mut follows_assignment = vec![false; program.nodes.len()];
    for &id in order {
        // A node in a body also follows all that its owners follow.
        let mut earlier = [id].into_iter().chain(program.owners(id)).flat_map(|id| program[id].sources());
        let is_assigned = earlier.any(|source| follows_assignment[source]);
        follows_assignment[id] = is_assigned || uses_it(id) && program[id].op == "AssignVariableOp";
        if uses_it(id) && !follows_assignment[id] {
            return Err(program[id].blame(invalid!("the graph gives its variable no value; freeze the graph")));
        }
    }
    Ok(())
}
