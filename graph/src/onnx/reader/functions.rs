//! Inlining the model's own functions, and checking beforehand all that the model expands to.

use std::collections::BTreeSet;
use std::sync::Arc;

use luffer_hlo::{Error, ErrorKind, Result, ensure, unsupported};

use super::{Call, ENTRY_BYTES, Named, Reader, Scope, blame, domain, opsets, own_name};
use crate::helpers::check_limit;
use crate::onnx::ops::advice;
use crate::onnx::proto;
use crate::{Attributes, Node, Registry};

/// Calls within calls multiply, so a small file could otherwise stand for any number of nodes.
const MAX_INLINED_NODES: usize = 1_000_000;

/// How deep subgraphs and calls may nest together.
const MAX_NESTING: usize = 64;

impl<'a> Reader<'a> {
    pub(super) fn callee(&self, node: &'a proto::Node) -> Option<&'a proto::Function> {
        self.functions.get(&(domain(&node.domain), &*node.op_type, &*node.overload)).copied()
    }

    /// Visits every node as inlining will, and refuses the model with all the ops that it lacks.
    pub(super) fn check_supported(&self, graph: &'a proto::Graph) -> Result<()> {
        let mut missing = Vec::new();
        let mut inlined = 0;
        let mut pending = vec![(&graph.node, 0, false)];
        while let Some((nodes, depth, in_function)) = pending.pop() {
            inlined += if in_function { nodes.len() } else { 0 };
            if depth > MAX_NESTING || inlined > MAX_INLINED_NODES {
                let limits = format_args!("nest deeper than {MAX_NESTING} or expand to over {MAX_INLINED_NODES} nodes");
                return Err(Error::new(ErrorKind::Limit, format_args!("the model's functions and subgraphs {limits}")));
            }
            for node in nodes {
                check_limit("a number of attributes", node.attribute.len(), Attributes::MAX_COUNT)
                    .map_err(|error| blame(node, own_name(node), error))?;
                pending.extend(node.subgraphs().map(|graph| (&graph.node, depth + 1, in_function)));
                match self.callee(node) {
                    Some(function) => pending.push((&function.node, depth + 1, true)),
                    None if self.registry.get(domain(&node.domain), &node.op_type).is_none() => missing.push(node),
                    None => {}
                }
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let mut refusal = Registry::refusal(missing.iter().map(|node| match domain(&node.domain) {
            "" => node.op_type.clone(),
            domain => format!("{domain}.{}", node.op_type),
        }));
        let remedies: BTreeSet<_> = missing.iter().filter_map(|node| advice(&node.domain, &node.op_type)).collect();
        remedies.into_iter().for_each(|remedy| refusal.message += &format!(". {remedy}"));
        Err(refusal)
    }

    pub(super) fn inline(
        &mut self,
        node: &'a proto::Node,
        name: Arc<str>,
        function: &'a proto::Function,
    ) -> Result<()> {
        for (what, given, most) in
            [("inputs", &node.input, &function.input), ("outputs", &node.output, &function.output)]
        {
            ensure!(given.len() <= most.len(), "expected at most {} {what}, found {}", most.len(), given.len());
        }
        self.budget.spend(signature_bytes(function))?;
        let attributes = self.call_attributes(node, function)?;
        let mut scope = Scope { is_function: true, ..Scope::default() };
        for (position, parameter) in function.input.iter().enumerate() {
            scope.names.insert(parameter, self.find(node.input.get(position).map_or("", String::as_str))?);
        }
        self.scopes.push(scope);
        self.calls.push(Call { name: name.clone(), opsets: opsets(&function.opset_import), attributes });
        self.nodes(&function.node)?;
        let wanted = function.output.iter().zip(&node.output).filter(|(_, outer)| !outer.is_empty());
        let results = wanted.map(|(inner, outer)| Ok((self.require(inner)?, outer))).collect::<Result<Vec<_>>>()?;
        self.calls.pop();
        self.scopes.pop();
        for (id, outer) in results {
            self.add(Node::new(self.registry.find("", "Identity")?, name.clone(), [id]), std::slice::from_ref(outer))?;
        }
        Ok(())
    }

    /// The attributes that a call gives, and then the function's defaults.
    fn call_attributes(&self, node: &'a proto::Node, function: &'a proto::Function) -> Result<Named<'a>> {
        check_limit(
            "a number of attributes",
            function.attribute.len() + function.defaults.len(),
            Attributes::MAX_COUNT,
        )?;
        let defaults = function.defaults.iter().map(|default| (default.name.as_str(), default));
        let declared = function.attribute.iter().map(String::as_str).chain(defaults.clone().map(|(name, _)| name));
        let mut attributes = self.attributes(node);
        for (name, _) in &attributes {
            ensure!(declared.clone().any(|other| other == *name), "the function has no attribute '{name}'");
        }
        attributes.extend(defaults);
        // Such a graph could name itself, and `check_supported` does not see it.
        if let Some((name, _)) = attributes.iter().find(|(_, attribute)| attribute.graph.is_some()) {
            return Err(unsupported!("attribute '{name}' passes a graph to a function, which is not supported"));
        }
        Ok(attributes)
    }

    /// A node's attributes, with references to those of the call resolved. One that the call lacks is left out.
    pub(super) fn attributes(&self, node: &'a proto::Node) -> Named<'a> {
        let given = self.calls.last().map_or(&[][..], |call| &call.attributes);
        let resolved = |attribute: &'a proto::Attribute| match attribute.reference.as_str() {
            "" => Some(attribute),
            reference => given.iter().find(|(name, _)| *name == reference).map(|(_, value)| *value),
        };
        node.attribute.iter().filter_map(|attribute| Some((attribute.name.as_str(), resolved(attribute)?))).collect()
    }

    /// What lies outside all functions is read once, so the file's size bounds it.
    pub(super) fn spend_if_inlined(&mut self, bytes: impl FnOnce() -> usize) -> Result<()> {
        if self.calls.is_empty() { Ok(()) } else { self.budget.spend(bytes()) }
    }
}

/// What a call takes from the budget, apart from the function's nodes.
fn signature_bytes(function: &proto::Function) -> usize {
    let names = function.input.iter().chain(&function.output).chain(&function.attribute);
    let defaults = function.defaults.iter().map(|default| &default.name);
    let domains = function.opset_import.iter().map(|opset| &opset.domain);
    names.chain(defaults).chain(domains).map(|name| ENTRY_BYTES + name.len()).sum()
}
