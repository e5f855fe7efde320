//! The library's functions: calls are inlined, and other functions become bodies.

use luffer_hlo::{Error, ErrorKind, Result, ensure, invalid, unsupported};
use rustc_hash::FxHashMap;

use super::{ENTRY_BYTES, Importer, Scope};
use crate::helpers::check_count;
use crate::tensorflow::ops;
use crate::tensorflow::program::{Body, Edge, Id, Node};
use crate::tensorflow::proto;

/// How deep calls and bodies may nest together. It also stops recursive functions.
const MAX_NESTING: usize = 64;

impl<'a> Importer<'a> {
    pub(super) fn expand(&mut self, protos: &'a [proto::Node], scope: &Scope<'a>) -> Result<()> {
        for proto in protos {
            let (id, _) = scope.node(&proto.name)?;
            self.expand_node(id, proto, scope).map_err(|error| match error.kind {
                ErrorKind::Limit => error,
                _ => self.program[id].blame_if_innermost(error),
            })?;
        }
        Ok(())
    }

    fn expand_node(&mut self, id: Id, proto: &'a proto::Node, scope: &Scope<'a>) -> Result<()> {
        let op = self.program[id].op;
        match op {
            "PartitionedCall" => {
                let callee = scope.callee(proto, "f")?;
                self.inline(id, &callee.name, &callee.attr, scope)?;
            }
            "If" => {
                self.branch(id, &[scope.callee(proto, "else_branch")?, scope.callee(proto, "then_branch")?], scope)?
            }
            "Case" => {
                let branches = scope.attribute(proto, "branches")?.list.iter().flat_map(|list| &list.func);
                self.branch(id, &branches.collect::<Vec<_>>(), scope)?;
            }
            "While" => {
                let parameters = self.program.push_parameters(id, self.program[id].inputs.len());
                for (name, results) in [("cond", 1), ("body", parameters.len())] {
                    let body = self.body(id, scope.callee(proto, name)?, &parameters, scope)?;
                    check_count(&format!("results of '{name}'"), results, body.results.len())?;
                    self.program[id].bodies.push(body);
                }
            }
            // As in XLA, checks are left out. Their messages are strings, so those go too.
            "Assert" | "PrintV2" => {
                let node = &mut self.program[id];
                node.controls.extend(node.inputs.drain(..).take(usize::from(op == "Assert")).map(|edge| edge.node));
                (node.op, node.outputs) = ("NoOp", 0);
            }
            "Print" | "CheckNumerics" | "CheckNumericsV2" => {
                let value = self.program[id].inputs.iter().copied().take(1).collect();
                self.program[id].forward(value);
            }
            _ if self.called(op).is_some() => {
                self.inline(id, op, &proto.attr, scope)?;
            }
            _ => {
                for name in ops::scalar_functions(op) {
                    let parameters = self.program.push_parameters(id, 2);
                    let body = self.body(id, scope.callee(proto, name)?, &parameters, scope)?;
                    self.program[id].bodies.push(body);
                }
            }
        }
        Ok(())
    }

    /// A node that stands for all of a call's inputs, so that what depends on it runs only where and when they exist.
    fn gate(&mut self, call: Id) -> Id {
        let controls = self.program[call].sources().collect();
        let gate = self.program.push(Node { controls, ..self.program[call].sibling("NoOp", 0) });
        self.program[call].controls = vec![gate];
        gate
    }

    fn inline(&mut self, id: Id, name: &str, attributes: &'a [proto::Attribute], scope: &Scope<'a>) -> Result<()> {
        let gate = self.gate(id);
        let arguments = self.program[id].inputs.clone();
        let body = self.instantiate(id, (name, attributes), &arguments, scope.owner, scope)?;
        for inner in &mut self.program.nodes[gate + 1..] {
            inner.controls.extend((inner.owner == scope.owner && inner.op != "Const").then_some(gate));
        }
        self.program[id].forward(body.results);
        self.program[id].controls.extend(body.effects);
        Ok(())
    }

    fn branch(&mut self, id: Id, callees: &[&'a proto::Callee], scope: &Scope<'a>) -> Result<()> {
        ensure!(!self.program[id].inputs.is_empty() && !callees.is_empty(), "expected a selector and branches");
        self.gate(id);
        let arguments = self.program[id].inputs.split_off(1);
        for callee in callees {
            let body = self.instantiate(id, (&callee.name, &callee.attr), &arguments, Some(id), scope)?;
            let node = &mut self.program[id];
            node.outputs = node.bodies.first().unwrap_or(&body).results.len();
            check_count("results of each branch", node.outputs, body.results.len())?;
            node.bodies.push(body);
        }
        Ok(())
    }

    fn body(&mut self, id: Id, callee: &'a proto::Callee, parameters: &[Id], scope: &Scope<'a>) -> Result<Body> {
        let arguments: Vec<_> = parameters.iter().copied().map(Edge::first).collect();
        let body = self.instantiate(id, (&callee.name, &callee.attr), &arguments, Some(id), scope)?;
        Ok(Body { parameters: parameters.to_vec(), ..body })
    }

    /// Adds a copy of a function's nodes.
    fn instantiate(
        &mut self,
        caller: Id,
        (name, attributes): (&str, &'a [proto::Attribute]),
        arguments: &[Edge],
        owner: Option<Id>,
        outer: &Scope<'a>,
    ) -> Result<Body> {
        let function = self.functions.get(name).ok_or_else(|| invalid!("the library has no function '{name}'"))?.proto;
        let proto::Signature { input_arg, output_arg, .. } = &function.signature;
        if outer.nesting == MAX_NESTING {
            let message = format_args!("function '{name}' is recursive, or calls nest deeper than {MAX_NESTING}");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let entries =
            1 + input_arg.len() + output_arg.len() + attributes.len() + function.ret.len() + function.control_ret.len();
        self.budget.spend(entries * ENTRY_BYTES)?;
        if input_arg.iter().chain(output_arg).any(|arg| !arg.number_attr.is_empty() || !arg.type_list_attr.is_empty()) {
            return Err(unsupported!("function '{name}' takes or gives a list of tensors, which is not supported"));
        }
        check_count(&format!("arguments for function '{name}'"), input_arg.len(), arguments.len())?;
        let given = attributes.iter().map(|attribute| Ok((&*attribute.key, outer.resolve(&attribute.value)?)));
        let mut scope = Scope {
            caller: Some(self.program[caller].name.clone()),
            nesting: outer.nesting + 1,
            owner,
            arguments: input_arg.iter().map(|argument| &*argument.name).zip(arguments.iter().copied()).collect(),
            attributes: given.collect::<Result<_>>()?,
            nodes: FxHashMap::default(),
        };
        let first = self.program.nodes.len();
        self.add(&function.node_def, &mut scope)?;
        let returns: FxHashMap<&str, &str> = function.ret.iter().map(|entry| (&*entry.key, &*entry.value)).collect();
        let mut body = Body::default();
        for proto::Argument { name: output, .. } in output_arg {
            let source = returns.get(&**output).ok_or_else(|| invalid!("function '{name}' returns no '{output}'"))?;
            body.results.push(self.edge(source, &scope)?);
        }
        for entry in &function.control_ret {
            body.effects.push(scope.node(&entry.value)?.0);
        }
        body.effects.extend((first..self.program.nodes.len()).filter(|&id| ops::writes_variable(self.program[id].op)));
        self.expand(&function.node_def, &scope)?;
        Ok(body)
    }
}
