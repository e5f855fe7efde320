//! From a model's subgraphs and tensors to a TensorFlow program. Calls are inlined, and other subgraphs become bodies.
//!
//! An f16 tensor is held as f32, so only constants, casts and outputs round.

use std::sync::Arc;

use luffer_hlo::{ElementType, Error, ErrorKind, Result, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::schema::{Entry, Model, Ports, Spec, Subgraph, TABLE_BYTES};
use crate::budget::Budget;
use crate::helpers::check_count;
use crate::tensorflow::program::{Body, Edge, FORWARD, Id, Node, Program};
use crate::{Attribute, Graph, Opening, Registry, Signature, TensorType, tensorflow};

/// How deep subgraphs may nest. It also stops those that call themselves.
const MAX_NESTING: usize = 32;

pub fn read(model: &Model, opening: Opening) -> Result<Graph> {
    let mut budget = Budget::for_file(model.file.len());
    let mut entries = model.signatures(&mut budget)?;
    let signatures = entries.iter().map(|entry| describe(model, entry, &mut budget)).collect::<Result<Vec<_>>>()?;
    let entry = match Vec::from_iter(signatures.iter().map(|signature| &*signature.name))[..] {
        [] => model.unnamed_entry(&mut budget)?,
        ref names => entries.swap_remove(opening.choose(names)?),
    };
    let signature = describe(model, &entry, &mut budget)?;

    let mut reader = Reader {
        model,
        registry: opening.registry,
        budget,
        program: Program::default(),
        names: FxHashSet::default(),
        missing: Vec::new(),
        handles: FxHashMap::default(),
        stored: FxHashMap::default(),
        initializers: Vec::new(),
    };
    let inputs = reader.main(&entry)?;
    if !reader.missing.is_empty() {
        return Err(Registry::refusal(reader.missing));
    }
    let Reader { program, registry, mut stored, initializers, .. } = reader;
    let (variables, values): (Vec<_>, Vec<_>) = initializers.into_iter().unzip();
    stored.extend(variables.into_iter().zip(tensorflow::evaluate(&program, &values, registry)?));
    let mut graph = tensorflow::convert(program, &mut |name| Ok(stored.get(name).cloned()), registry)?
        .with_ports(&signature, &inputs)?;
    graph.signatures = signatures;
    Ok(graph)
}

/// Ports that lack a name of their own get that of their tensor's number.
fn describe(model: &Model, entry: &Entry, budget: &mut Budget) -> Result<Signature> {
    let subgraph = model.subgraph(entry.subgraph)?;
    let mut list = |ports: &Ports| -> Result<Vec<(String, TensorType)>> {
        let mut seen = FxHashSet::default();
        let port = |(name, index): &(String, i64)| {
            let name =
                if !name.is_empty() && seen.insert(name.clone()) { name.clone() } else { format!("{name}#{index}") };
            Ok((name, subgraph.spec(*index, budget)?.declared()?))
        };
        ports.iter().map(port).collect()
    };
    Ok(Signature {
        name: entry.name.clone(),
        tags: Vec::new(),
        inputs: list(&entry.inputs)?,
        outputs: list(&entry.outputs)?,
    })
}

pub struct Reader<'a> {
    pub model: &'a Model,
    pub registry: &'a Registry,
    pub budget: Budget,
    pub program: Program<'a>,
    /// Those that tensors have in the graph.
    names: FxHashSet<String>,
    /// The ops that are not supported.
    pub missing: Vec<String>,
    handles: FxHashMap<Arc<str>, Edge>,
    /// The first values of variables, and what computes those of others.
    stored: FxHashMap<Arc<str>, Tensor>,
    pub initializers: Vec<(Arc<str>, Edge)>,
}

/// One instance of a subgraph.
pub struct Scope {
    index: i64,
    pub subgraph: Subgraph,
    pub owner: Option<Id>,
    nesting: usize,
    pub values: FxHashMap<i64, Edge>,
    /// Operators run in order, so each one that may use a variable waits for the one before.
    pub last_effect: Option<Id>,
    /// That of the operator being read.
    pub name: Arc<str>,
}

/// Nodes and tensors.
impl<'a> Reader<'a> {
    pub fn push(&mut self, scope: &Scope, op: &'a str, inputs: Vec<Edge>, outputs: usize) -> Id {
        self.program.push(Node { name: scope.name.clone(), op, inputs, outputs, owner: scope.owner, ..Node::default() })
    }

    pub fn apply(
        &mut self,
        scope: &Scope,
        op: &'a str,
        inputs: Vec<Edge>,
        attributes: Vec<(String, Attribute)>,
    ) -> Edge {
        let id = self.push(scope, op, inputs, 1);
        self.program[id].attributes = attributes;
        Edge::first(id)
    }

    pub fn constant(&mut self, scope: &Scope, value: Tensor) -> Edge {
        self.apply(scope, "Const", Vec::new(), vec![("value".into(), value.into())])
    }

    /// Converts the value of a tensor that is declared as f16.
    pub fn half_as(&mut self, scope: &Scope, spec: &Spec, value: Edge, element: ElementType) -> Edge {
        let is_half = spec.element == Some(ElementType::F16);
        if is_half { self.apply(scope, "Cast", vec![value], vec![("DstT".into(), element.into())]) } else { value }
    }

    pub fn in_order(&mut self, scope: &mut Scope, id: Id) -> Id {
        self.program[id].controls.extend(scope.last_effect.replace(id));
        id
    }

    /// Lets users feed and fetch a node's one output, unless the name is taken.
    pub fn publish(&mut self, id: Id, name: &str) -> bool {
        let node = &mut self.program[id];
        let spellings = [name.to_owned(), format!("{name}:0")];
        let is_free = !name.is_empty() && spellings.iter().all(|spelling| !self.names.contains(spelling));
        if is_free && node.owner.is_none() && node.outputs == 1 && !node.is_public {
            (node.name, node.is_public) = (name.into(), true);
            self.names.extend(spellings);
        }
        node.is_public
    }

    fn port(&mut self, id: Id, name: &str) -> String {
        let mut name = name.to_owned();
        while !self.publish(id, &name) {
            name += &format!("#{id}");
        }
        name
    }

    pub fn value(&mut self, scope: &mut Scope, index: i64, spec: &Spec) -> Result<Edge> {
        if let Some(&value) = scope.values.get(&index) {
            return Ok(value);
        }
        if spec.is_state {
            let handle = self.state(scope, index, spec)?;
            let read = self.push(scope, "ReadVariableOp", vec![handle], 1);
            return Ok(Edge::first(self.in_order(scope, read)));
        }
        let value = self
            .model
            .constant(spec, &mut self.budget)
            .map_err(|error| error.at(format_args!("tensor '{}'", spec.name)))?;
        let stored = self.constant(scope, value);
        self.publish(stored.node, &spec.name);
        let value = self.half_as(scope, spec, stored, ElementType::F32);
        scope.values.insert(index, value);
        Ok(value)
    }

    pub fn handle(&mut self, name: &str) -> Edge {
        if let Some(&handle) = self.handles.get(name) {
            return handle;
        }
        let id = self.program.push(Node { name: name.into(), op: "VarHandleOp", outputs: 1, ..Node::default() });
        self.publish(id, name);
        *self.handles.entry(name.into()).or_insert(Edge::first(id))
    }

    /// The variable of a recurrent op's state, which starts as zeros.
    pub fn state(&mut self, scope: &Scope, index: i64, spec: &Spec) -> Result<Edge> {
        let name: Arc<str> = format!("state/{}/{index}", scope.index).into();
        if !self.stored.contains_key(&name) {
            let shape = spec.shape()?;
            self.budget.spend(shape.count().saturating_mul(16))?;
            let zeros = vec![spec.quantization.as_ref().map_or(0, |it| it.zeros[0]); shape.count()];
            self.stored.insert(name.clone(), Tensor::from_vec(&shape.dims, zeros)?.convert(spec.held()?)?);
        }
        Ok(self.handle(&name))
    }
}

/// Subgraphs.
impl Reader<'_> {
    fn scope(&mut self, index: i64, owner: Option<Id>, nesting: usize) -> Result<Scope> {
        if nesting > MAX_NESTING {
            let message = format_args!("subgraph {index} is recursive, or subgraphs nest deeper than {MAX_NESTING}");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let subgraph = self.model.subgraph(index)?;
        let values = FxHashMap::default();
        Ok(Scope { index, subgraph, owner, nesting, values, last_effect: None, name: "".into() })
    }

    /// Reads a signature's subgraph, and gives the names of its placeholders.
    fn main(&mut self, entry: &Entry) -> Result<Vec<String>> {
        let mut scope = self.scope(entry.subgraph, None, 0)?;
        let mut inputs = Vec::new();
        for &(_, index) in &entry.inputs {
            let spec = scope.subgraph.spec(index, &mut self.budget)?;
            let input = self.apply(&scope, "Placeholder", Vec::new(), vec![("dtype".into(), spec.numbers()?.into())]);
            inputs.push(self.port(input.node, &spec.name));
            self.program.roots.push(input.node);
            let value = self.half_as(&scope, &spec, input, ElementType::F32);
            scope.values.insert(index, value);
        }
        self.steps(&mut scope)?;
        for (name, index) in &entry.outputs {
            let spec = scope.subgraph.spec(*index, &mut self.budget)?;
            let value = self.value(&mut scope, *index, &spec)?;
            let value = self.half_as(&scope, &spec, value, ElementType::F16);
            let output = self.push(&scope, FORWARD, vec![value], 1);
            self.program[output].controls.extend(scope.last_effect);
            self.port(output, &format!("output {name}"));
            self.program.unread.push(output);
        }
        self.program.roots.extend(self.program.unread.iter().copied().chain(scope.last_effect));
        Ok(inputs)
    }

    /// Adds a copy of a subgraph's nodes. One that has the owner of `outer` goes on from its last effect.
    pub fn instantiate(&mut self, outer: &Scope, index: i64, owner: Option<Id>, arguments: &[Edge]) -> Result<Body> {
        let mut scope = self.scope(index, owner, outer.nesting + 1)?;
        (scope.name, scope.last_effect) = (outer.name.clone(), outer.last_effect.filter(|_| owner == outer.owner));
        let parameters = scope.subgraph.inputs()?;
        check_count(&format!("inputs for subgraph {index}"), parameters.len(), arguments.len())?;
        self.budget.spend(TABLE_BYTES * (1 + parameters.len()))?;
        scope.values.extend(parameters.into_iter().zip(arguments.iter().copied()));
        self.steps(&mut scope)?;
        let mut results = Vec::new();
        for output in scope.subgraph.outputs()? {
            let spec = scope.subgraph.spec(output, &mut self.budget)?;
            results.push(self.value(&mut scope, output, &spec)?);
        }
        Ok(Body { parameters: Vec::new(), results, effects: Vec::from_iter(scope.last_effect) })
    }

    /// Gives a node bodies that share `count` parameters.
    pub fn attach(&mut self, scope: &Scope, id: Id, subgraphs: &[i64], count: usize) -> Result<()> {
        let parameters = self.program.push_parameters(id, count);
        let arguments: Vec<_> = parameters.iter().copied().map(Edge::first).collect();
        for &index in subgraphs {
            let body = self.instantiate(scope, index, Some(id), &arguments)?;
            self.program[id].bodies.push(Body { parameters: parameters.clone(), ..body });
        }
        Ok(())
    }
}
