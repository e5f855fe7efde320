//! From protobuf to a [`Program`], in which names have become edges.

mod functions;

use std::sync::Arc;

use bytes::Bytes;
use luffer_hlo::{ElementType, Result, Shape, ensure, invalid, unsupported};
use prost::Message;
use rustc_hash::FxHashMap;

use super::ops::{self, MAX_OUTPUTS, Outputs};
use super::program::{Edge, FORWARD, Id, Node, PARAMETER, Program};
use super::{DOMAIN, proto, values};
use crate::budget::Budget;
use crate::helpers::check_limit;
use crate::{Attribute, Registry, file};

/// What a node takes from the budget, and what each of its inputs, outputs and attributes does.
const NODE_BYTES: usize = 2048;
const ENTRY_BYTES: usize = 256;

/// Up to this version of the format, an empty shape on a placeholder stands for any shape.
const LAST_LEGACY_VERSION: i32 = 21;

/// `nodes` stand in for the graph's own.
pub fn import<'a>(
    graph: &'a proto::Graph,
    nodes: &'a [proto::Node],
    file_size: usize,
    registry: &'a Registry,
) -> Result<Program<'a>> {
    ensure!(!nodes.is_empty(), "truncated, or not a GraphDef: it holds no nodes");
    let functions = graph.library.function.iter().map(|proto| (&*proto.signature.name, Function::new(proto)));
    let mut importer = Importer {
        program: Program::default(),
        functions: functions.collect(),
        registry,
        budget: Budget::for_file(file_size),
        is_legacy: graph.versions.producer <= LAST_LEGACY_VERSION,
    };
    let mut scope = Scope::default();
    importer.add(nodes, &mut scope)?;
    let mut is_read = vec![false; nodes.len()];
    importer.program.nodes.iter().flat_map(Node::sources).for_each(|id| is_read[id] = true);
    importer.expand(nodes, &scope)?;

    // A placeholder or constant that nothing reads does no harm, whatever its type.
    let mut program = importer.program;
    let is_harmless = |id: Id| program[id].op != FORWARD && program.unusable(Edge::first(id)).is_some();
    let unread: Vec<Id> = (0..nodes.len()).filter(|&id| !is_read[id] && !is_harmless(id)).collect();
    let placeholders = (0..nodes.len()).filter(|&id| program[id].op == "Placeholder" && !is_harmless(id));
    program.roots = placeholders.chain(unread.iter().copied()).collect();
    program.unread = unread;
    Ok(program)
}

struct Importer<'a> {
    program: Program<'a>,
    functions: FxHashMap<&'a str, Function<'a>>,
    registry: &'a Registry,
    budget: Budget,
    is_legacy: bool,
}

struct Function<'a> {
    proto: &'a proto::Function,
    /// The position of each output, by its name.
    ports: FxHashMap<&'a str, usize>,
}

impl<'a> Function<'a> {
    fn new(proto: &'a proto::Function) -> Self {
        Self { proto, ports: proto.signature.output_arg.iter().map(|output| &*output.name).zip(0..).collect() }
    }
}

/// The top level, or one instance of a function.
#[derive(Default)]
struct Scope<'a> {
    /// The name of the calling node; `None` at the top level.
    caller: Option<Arc<str>>,
    nesting: usize,
    owner: Option<Id>,
    arguments: FxHashMap<&'a str, Edge>,
    /// The values of the function's own attributes.
    attributes: FxHashMap<&'a str, &'a proto::Value>,
    nodes: FxHashMap<&'a str, (Id, &'a proto::Node)>,
}

impl<'a> Scope<'a> {
    fn resolve(&self, value: &'a proto::Value) -> Result<&'a proto::Value> {
        let Some(name) = &value.placeholder else { return Ok(value) };
        self.attributes.get(&**name).copied().ok_or_else(|| invalid!("the call gives no attribute '{name}'"))
    }

    fn attribute(&self, node: &'a proto::Node, name: &str) -> Result<&'a proto::Value> {
        let found = node.attr.iter().rfind(|attribute| attribute.key == name);
        self.resolve(&found.ok_or_else(|| invalid!("attribute '{name}' is missing"))?.value)
    }

    fn callee(&self, node: &'a proto::Node, name: &str) -> Result<&'a proto::Callee> {
        self.attribute(node, name)?
            .func
            .as_ref()
            .ok_or_else(|| invalid!("expected attribute '{name}' to be a function"))
    }

    fn node(&self, name: &str) -> Result<(Id, &'a proto::Node)> {
        self.nodes.get(name).copied().ok_or_else(|| invalid!("no node is named '{name}'"))
    }
}

/// The name under which an op is known here.
fn canonical(op: &str) -> &str {
    match op {
        "Identity" | "RefIdentity" | "Snapshot" | "GuaranteeConst" => FORWARD,
        "StatelessIf" | "StatelessWhile" | "StatelessCase" => &op["Stateless".len()..],
        "StatefulPartitionedCall" => "PartitionedCall",
        "PlaceholderV2" => "Placeholder",
        "HostConst" => "Const",
        _ => op,
    }
}

fn is_read(op: &str, attribute: &str) -> bool {
    !(attribute.starts_with('_') || ops::is_built_in(op) && ops::is_inert(op, attribute))
}

fn read_value(op: &str, attribute: &str, value: &proto::Value, budget: &mut Budget) -> Result<Attribute> {
    match &value.s {
        // It is no text.
        Some(bytes) if (op, attribute) == ("XlaCallModule", "module") => {
            file::tensor(Shape::new(ElementType::U8, &[bytes.len()]), bytes.clone()).map(Into::into)
        }
        _ => values::attribute(value, budget),
    }
}

/// The attributes of a `NodeDef` that another format embeds.
pub fn embedded_attributes(node: Bytes, budget: &mut Budget) -> Result<Vec<(String, Attribute)>> {
    let proto::Node { op, attr, .. } =
        Message::decode(node).map_err(|error| invalid!("expected a NodeDef: {error}"))?;
    let read =
        |proto::Attribute { key, value }: &proto::Attribute| Ok((key.clone(), read_value(&op, key, value, budget)?));
    attr.iter().filter(|attribute| is_read(&op, &attribute.key)).map(read).collect()
}

/// Nodes and edges.
impl<'a> Importer<'a> {
    /// The function that a node calls by having its name as an op. An op of that name comes first.
    fn called(&self, op: &str) -> Option<&Function<'a>> {
        self.functions.get(op).filter(|_| !ops::is_built_in(op) && self.registry.get(DOMAIN, op).is_none())
    }

    fn add(&mut self, protos: &'a [proto::Node], scope: &mut Scope<'a>) -> Result<()> {
        let first = self.program.nodes.len();
        for proto in protos {
            let node = self.node(proto, scope)?;
            let is_new = scope.nodes.insert(&proto.name, (self.program.push(node), proto)).is_none();
            ensure!(is_new, "two nodes are named '{}'", proto.name);
        }
        for (id, proto) in (first..).zip(protos) {
            self.connect(id, proto, scope).map_err(|error| self.program[id].blame(error))?;
        }
        Ok(())
    }

    fn node(&mut self, proto: &'a proto::Node, scope: &Scope<'a>) -> Result<Node<'a>> {
        let name =
            scope.caller.as_ref().map_or_else(|| proto.name.clone(), |caller| format!("{caller}/{}", proto.name));
        let mut node = Node { name: name.into(), op: canonical(&proto.op), owner: scope.owner, ..Node::default() };
        node.is_public = scope.caller.is_none();
        let inputs = proto.input.iter().filter(|input| !input.starts_with('^')).count();
        ensure!(
            !proto.name.is_empty() && node.op != PARAMETER,
            "expected a name and an op, found '{}' ({})",
            proto.name,
            node.op
        );
        node.fault = self.read_attributes(&mut node, proto, scope).err();
        if node.op == "Const" && node.attributes.iter().any(|(_, value)| matches!(value, Attribute::Strings(_))) {
            node.fault.get_or_insert_with(|| unsupported!("strings are not supported"));
        }
        node.outputs = match ops::outputs(node.op) {
            _ if matches!(node.op, FORWARD | "ShapeN" | "While") => inputs,
            Outputs::Named(names) => names.len(),
            Outputs::Counted(attribute) => {
                let count = scope.attribute(proto, attribute).and_then(|value| {
                    let listed = value.list.as_ref().map(|list| list.r#type.len());
                    let count = value.i.and_then(|count| usize::try_from(count).ok()).or(listed);
                    let count = count.ok_or_else(|| invalid!("expected attribute '{attribute}' to be a count"))?;
                    check_limit("an output count", count, MAX_OUTPUTS)
                });
                count.map_err(|error| node.blame(error))?
            }
        };
        let entries = proto.input.len() + proto.attr.len() + node.outputs;
        let texts = proto.input.iter().chain(proto.attr.iter().map(|attribute| &attribute.key)).chain([&proto.op]);
        let text = texts.map(String::len).sum::<usize>() + node.name.len() * (1 + node.outputs);
        self.budget.spend(NODE_BYTES + entries * ENTRY_BYTES + text)?;
        Ok(node)
    }

    fn read_attributes(&mut self, node: &mut Node<'a>, proto: &'a proto::Node, scope: &Scope<'a>) -> Result<()> {
        if node.op == "PartitionedCall" || self.called(node.op).is_some() {
            return Ok(());
        }
        let op = node.op;
        let mut fault = Ok(());
        for proto::Attribute { key, value } in proto.attr.iter().filter(|attribute| is_read(op, &attribute.key)) {
            let mut value = match scope.resolve(value).and_then(|value| read_value(op, key, value, &mut self.budget)) {
                Ok(value) => value,
                Err(error) => {
                    fault = fault.and(Err(error.at(format_args!("attribute '{key}'"))));
                    continue;
                }
            };
            if let (Attribute::Type(declared), "Placeholder", true) = (&mut value, &*proto.op, self.is_legacy) {
                declared.dims.take_if(|dims| dims.is_empty());
            }
            node.attributes.push((key.clone(), value));
        }
        fault
    }

    fn connect(&mut self, id: Id, proto: &'a proto::Node, scope: &Scope<'a>) -> Result<()> {
        for input in &proto.input {
            match input.strip_prefix('^') {
                Some(name) if scope.arguments.contains_key(name) => {}
                Some(name) => self.program[id].controls.push(scope.node(name)?.0),
                None => {
                    let edge = self.edge(input, scope)?;
                    self.program[id].inputs.push(edge);
                }
            }
        }
        Ok(())
    }

    /// Resolves `node` or `node:port`; within a function, `argument` or `node:output:index`.
    fn edge(&mut self, text: &str, scope: &Scope<'a>) -> Result<Edge> {
        let parts: Vec<&str> = text.splitn(3, ':').collect();
        if let Some(&argument) = scope.arguments.get(parts[0]).filter(|_| parts.len() < 3) {
            return Ok(argument);
        }
        let (id, proto) = scope.node(parts[0])?;
        let op = self.program[id].op;
        let named = |name: &str| match (self.called(op), ops::outputs(op)) {
            (Some(function), _) => function.ports.get(name).copied(),
            (None, Outputs::Named(names @ [_, _, ..])) => names.iter().position(|other| *other == name),
            _ => Some(0),
        };
        let port = match parts[1..] {
            [] => Some(0),
            [port] => port.parse().ok().or_else(|| named(port).filter(|_| scope.caller.is_some())),
            [name, index, ..] => index.parse::<u16>().ok().and_then(|index| Some(named(name)? + usize::from(index))),
        };
        let port =
            port.filter(|&port| port < MAX_OUTPUTS).ok_or_else(|| invalid!("{} has no output '{text}'", proto.op))?;
        // A user's op has as many outputs as the graph reads.
        let added = (port + 1).saturating_sub(self.program[id].outputs);
        if !ops::is_built_in(op) {
            self.budget.spend(added * (ENTRY_BYTES + self.program[id].name.len()))?;
            self.program[id].outputs += added;
        }
        Ok(Edge { node: id, port })
    }
}
