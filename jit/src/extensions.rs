//! What users add to the built-in ops.

use std::path::Path;
use std::sync::Arc;

use luffer_device::{AttributeValue, KernelDefinition, KernelRegistry, NodeInfo, OpName, OpSchema};
use luffer_graph::gradient::{Gradient, Rules};
use luffer_graph::{Attribute, Context, Node, OpDefinition, Registry};
use luffer_hlo::gradient::{Backward, CallRules};
use luffer_hlo::{Result, Tensor, Value, unsupported};
use luffer_runtime::{CustomCalls, catch_panic, with_default_float_flags};

use crate::Lowering;

/// Users' ops, kernels, lowerings and custom-call targets. A service takes them through its [`Config`](crate::Config).
#[derive(Clone, Default)]
pub struct Extensions {
    /// `None` until an op is added.
    ops: Option<Registry>,
    pub(crate) kernels: KernelRegistry,
    pub(crate) custom_calls: CustomCalls,
    call_gradients: CallRules,
}

impl Extensions {
    /// Defines an op that kernels implement.
    pub fn add_op(&mut self, schema: OpSchema) -> &mut Self {
        self.kernels.add_schema(schema);
        self.declare_ops()
    }

    /// Adds a kernel, for a new op or a built-in one.
    pub fn add_kernel(&mut self, kernel: KernelDefinition) -> &mut Self {
        self.kernels.add_kernel(kernel);
        self.declare_ops()
    }

    /// Defines an op by the HLO that `lower` adds, so that it compiles and fuses as built-in ops do.
    ///
    /// `constants` lists the inputs whose values `lower` needs. They join the signature.
    pub fn add_lowering(
        &mut self,
        schema: OpSchema,
        constants: &[usize],
        lower: impl Fn(&Lowering) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> &mut Self {
        let definition = OpDefinition::new(schema.op().domain.clone(), schema.op().name.clone());
        self.kernels.add_schema(schema.clone());
        let lower = move |cx: &Context| {
            let lowering = Lowering::new(cx, node_info(cx.node, Some(&schema))?);
            with_default_float_flags(|| lower(&lowering))
        };
        self.ops_mut().register(definition.lowering(lower).constants(constants.to_vec()));
        self
    }

    /// Adds a routine that HLO can call. It gets the call's configuration bytes and its operands.
    pub fn add_custom_call(
        &mut self,
        target: &str,
        routine: impl Fn(&[u8], &[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> &mut Self {
        self.custom_calls.register(target, Arc::new(move |call, operands| routine(&call.config, operands)));
        self
    }

    /// The same for a routine that needs to know the shapes of its results.
    #[doc(hidden)]
    pub fn add_custom_call_target(&mut self, target: &str, routine: luffer_runtime::CustomCallTarget) -> &mut Self {
        self.custom_calls.register(target, routine);
        self
    }

    /// Gives an op that is already known its gradient, in place of any that it has. It holds for models opened later.
    ///
    /// `rule` adds the HLO for the gradient of each input that the node has, or gives `None` for zeros.
    pub fn add_gradient(
        &mut self,
        domain: &str,
        op: &str,
        rule: impl Fn(&NodeInfo, &Backward) -> Result<Vec<Option<Value>>> + Send + Sync + 'static,
    ) -> Result<&mut Self> {
        let schema = self.kernels.schema(&OpName::new(domain, op)).cloned();
        let rule = move |node: &Node, cx: &Backward| {
            let node = node_info(node, schema.as_ref())?;
            with_default_float_flags(|| catch_panic(|| rule(&node, cx)))
        };
        self.set_gradient(domain, op, Gradient::Rule(Arc::new(rule)))
    }

    /// The same for a gradient that is another op of that domain, such as one with a kernel.
    ///
    /// That gets the node's attributes, and its inputs, outputs and outputs' gradients. It gives each input's gradient.
    pub fn add_gradient_op(&mut self, domain: &str, op: &str, gradient: &str) -> Result<&mut Self> {
        self.ops().find(domain, gradient)?;
        self.set_gradient(domain, op, Gradient::Op(gradient.into()))
    }

    /// Declares an op not differentiable: its outputs count as constants.
    pub fn stop_gradient(&mut self, domain: &str, op: &str) -> Result<&mut Self> {
        self.set_gradient(domain, op, Gradient::Stopped)
    }

    /// Gives a custom call its gradient. One that is not differentiable gives `None` for every input.
    pub fn add_custom_call_gradient(
        &mut self,
        target: &str,
        rule: impl Fn(&Backward) -> Result<Vec<Option<Value>>> + Send + Sync + 'static,
    ) -> &mut Self {
        let rule = move |cx: &Backward| with_default_float_flags(|| catch_panic(|| rule(cx)));
        self.call_gradients.insert(target.into(), Arc::new(rule));
        self
    }

    fn set_gradient(&mut self, domain: &str, op: &str, gradient: Gradient) -> Result<&mut Self> {
        let definition = self.ops().find(domain, op)?;
        if definition.is_only_expanded() {
            return Err(unsupported!("{definition} becomes other ops as it is read, so its gradient is theirs"));
        }
        self.ops_mut().register(OpDefinition::clone(&definition).gradient(gradient));
        Ok(self)
    }

    #[doc(hidden)]
    pub fn gradient_rules(&self) -> Rules<'_> {
        Rules { ops: self.ops(), calls: &self.call_gradients }
    }

    /// Loads a plugin written against `luffer_plugin.h`, or each one in a folder.
    ///
    /// # Safety
    /// The libraries' code runs in this process, and must keep to the header.
    pub unsafe fn load_plugins(&mut self, path: impl AsRef<Path>) -> Result<&mut Self> {
        // A library that was built with `-ffast-math` changes the flags as it loads.
        // SAFETY: the caller vouches for the libraries.
        with_default_float_flags(|| unsafe { self.kernels.load_plugins(path.as_ref()) })?;
        self.declare_ops();
        for (OpName { domain, name }, gradient) in std::mem::take(&mut self.kernels.gradients) {
            match gradient {
                Some(gradient) => self.add_gradient_op(&domain, &name, &gradient),
                None => self.stop_gradient(&domain, &name),
            }
            .map_err(|error| error.at(path.as_ref().display()))?;
        }
        Ok(self)
    }

    /// The built-in ops and the added ones.
    #[doc(hidden)]
    pub fn ops(&self) -> &Registry {
        self.ops.as_ref().unwrap_or_else(|| Registry::standard())
    }

    #[doc(hidden)]
    pub fn kernels(&self) -> &KernelRegistry {
        &self.kernels
    }

    fn ops_mut(&mut self) -> &mut Registry {
        self.ops.get_or_insert_with(|| Registry::standard().clone())
    }

    /// Lets the readers accept each op that only kernels implement. One that would be expanded must reach its kernel whole.
    fn declare_ops(&mut self) -> &mut Self {
        let unknown =
            self.kernels.ops().filter(|op| self.ops().get(&op.domain, &op.name).is_none_or(|it| it.is_only_expanded()));
        let unknown: Vec<_> = unknown.map(|op| OpDefinition::new(op.domain.clone(), op.name.clone())).collect();
        self.ops_mut().extend(unknown);
        self
    }
}

/// A node as users' code sees it.
pub(crate) fn node_info(node: &Node, schema: Option<&OpSchema>) -> Result<NodeInfo> {
    let mut info = NodeInfo::default();
    (info.name, info.output_count) = (node.name.to_string(), node.outputs.len());
    for (name, attribute) in &node.attributes {
        let value = match attribute.clone() {
            Attribute::Int(value) => AttributeValue::Int(value),
            Attribute::Float(value) => AttributeValue::Float(value),
            Attribute::String(text) => AttributeValue::String(text),
            Attribute::Element(element) => AttributeValue::String(element.name().into()),
            Attribute::Ints(list) => AttributeValue::Ints(list),
            Attribute::Floats(list) => AttributeValue::Floats(list),
            Attribute::Tensor(tensor) => AttributeValue::Tensor(tensor),
            _ => return Err(unsupported!("attribute '{name}' has a type that only built-in ops can read")),
        };
        info.attributes.push((name.clone(), value));
    }
    schema.map_or(Ok(()), |schema| schema.complete(&mut info)).map(|()| info)
}
