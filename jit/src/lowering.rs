//! What a user's lowering is given.

use std::ops::Deref;

use luffer_device::NodeInfo;
use luffer_graph::Context;
use luffer_hlo::{Builder, Result, Tensor, Value};

/// A node that is being lowered to HLO. It is also the builder to add that HLO with, through `Deref`.
pub struct Lowering<'a> {
    context: &'a Context<'a>,
    node: NodeInfo,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(context: &'a Context<'a>, node: NodeInfo) -> Self {
        node.attributes.iter().for_each(|(name, _)| context.attrs.ignore(&[name]));
        Self { context, node }
    }

    /// Its name and attributes.
    pub fn node(&self) -> &NodeInfo {
        &self.node
    }

    /// How many inputs it has.
    pub fn input_count(&self) -> usize {
        self.context.input_count()
    }

    /// An input, or an error if it is left out.
    pub fn input(&self, index: usize) -> Result<Value> {
        self.context.input(index)
    }

    /// The value of an input that the lowering was registered as needing.
    pub fn constant_input(&self, index: usize) -> Result<&Tensor> {
        self.context.constant_input(index)
    }
}

impl Deref for Lowering<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.context
    }
}
