//! From names to tensors and weights. What a subgraph reads from the graphs around it becomes its last inputs.

use luffer_hlo::{Result, Tensor, ensure, invalid};

use super::{Binding, Reader};
use crate::lower::is_small;
use crate::onnx::{proto, tensor};
use crate::{Node, TensorId};

impl<'a> Reader<'a> {
    /// The name that a tensor gets in the graph.
    pub(super) fn public(&self, name: &'a str) -> &'a str {
        if self.scopes.last().is_some_and(|scope| scope.is_function) { "" } else { name }
    }

    pub(super) fn bind(&mut self, name: &'a str, id: TensorId) -> Result<()> {
        let binding = Some((self.levels.len() - 1, id));
        let names = &mut self.scopes.last_mut().expect("a graph is being read").names;
        ensure!(name.is_empty() || names.insert(name, binding).is_none(), "two tensors are named '{name}'");
        Ok(())
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Binding>> {
        if name.is_empty() {
            return Ok(None);
        }
        let visible = &self.scopes[self.scopes.iter().rposition(|scope| scope.is_function).unwrap_or(0)..];
        let found = visible.iter().rev().find_map(|scope| scope.names.get(name).copied());
        found.ok_or_else(|| invalid!("nothing defines '{name}', or it depends on itself"))
    }

    /// The innermost graph's tensor for a name; `None` for an input that is left out.
    pub(super) fn resolve(&mut self, name: &str) -> Result<Option<TensorId>> {
        self.find(name)?.map(|binding| self.capture(binding)).transpose()
    }

    pub(super) fn require(&mut self, name: &str) -> Result<TensorId> {
        self.resolve(name)?.ok_or_else(|| invalid!("output '{name}' has no value"))
    }

    /// Passes a tensor down to the innermost graph. Small weights are copied instead, which keeps them known.
    fn capture(&mut self, (home, mut id): Binding) -> Result<TensorId> {
        let weight = self.levels[home].fixed_weight(id).filter(|weight| is_small(weight.shape())).cloned();
        let marks = self.levels[home].marks(id);
        for level in &mut self.levels[home + 1..] {
            let inner = match (level.local.get(&id), &weight) {
                (Some(&inner), _) => inner,
                (None, Some(weight)) => level.builder.weight("", weight.clone())?,
                (None, None) => {
                    level.captures.push(id);
                    level.captured_input(marks)?
                }
            };
            level.local.insert(id, inner);
            id = inner;
        }
        Ok(id)
    }

    /// A subgraph's large weights go to the outermost graph, where they are parameters rather than constants.
    fn add_weight(&mut self, name: &'a str, value: Tensor) -> Result<TensorId> {
        if self.levels.len() == 1 || is_small(value.shape()) {
            let public = self.public(name);
            return self.builder().weight(public, value);
        }
        let id = self.levels[0].builder.weight("", value)?;
        self.capture((0, id))
    }

    pub(super) fn weight(&mut self, name: &'a str, value: Tensor) -> Result<()> {
        let id = self.add_weight(name, value)?;
        self.bind(name, id)
    }

    /// A large weight with several integers in a byte stays as it is in the file, behind a node that unpacks it.
    pub(super) fn initializer(&mut self, weight: &'a proto::Tensor, is_default: bool) -> Result<()> {
        let packed = if is_default { None } else { tensor::packed(weight, &mut self.files)? };
        let Some((bytes, shape)) = packed else {
            let value = tensor::dense(weight, &mut self.files)?;
            return self.weight(&weight.name, value);
        };
        let node = Node::new(tensor::unpacking(shape), weight.name.as_str(), [self.add_weight("", bytes)?]);
        self.add(node, std::slice::from_ref(&weight.name))
    }
}
