//! Users' ops and kernels.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use luffer_hlo::{ElementType, Result, Shape, Tensor, ensure, invalid};

use crate::{AttributeValue, Kernel, NodeInfo};

/// An op's domain, which is empty for ONNX's default one, and its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpName {
    pub domain: String,
    pub name: String,
}

impl OpName {
    /// The op `name` in `domain`.
    pub fn new(domain: &str, name: &str) -> Self {
        Self { domain: domain.into(), name: name.into() }
    }
}

impl fmt::Display for OpName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.domain.is_empty() { f.write_str(&self.name) } else { write!(f, "{}.{}", self.domain, self.name) }
    }
}

type ShapeFunction = dyn Fn(&NodeInfo, &[Shape]) -> Result<Vec<Shape>> + Send + Sync;
type Constructor = dyn Fn(&NodeInfo) -> Result<Arc<dyn Kernel>> + Send + Sync;

/// The definition of an op: the attributes that its nodes may have, and the shapes that its kernels must give.
#[derive(Clone)]
pub struct OpSchema {
    op: OpName,
    attributes: Vec<(String, Option<AttributeValue>)>,
    shapes: Option<Arc<ShapeFunction>>,
}

impl OpSchema {
    /// An op without attributes, whose outputs may have any shape.
    pub fn new(domain: &str, name: &str) -> Self {
        Self { op: OpName::new(domain, name), attributes: Vec::new(), shapes: None }
    }

    /// Adds an attribute, which is required unless it has a default.
    pub fn attribute(mut self, name: &str, default: Option<AttributeValue>) -> Self {
        self.attributes.push((name.into(), default));
        self
    }

    /// Sets the function from the inputs' shapes to the outputs'. It runs before each kernel, and may refuse inputs.
    pub fn shapes(self, function: impl Fn(&NodeInfo, &[Shape]) -> Result<Vec<Shape>> + Send + Sync + 'static) -> Self {
        Self { shapes: Some(Arc::new(function)), ..self }
    }

    #[doc(hidden)]
    pub fn op(&self) -> &OpName {
        &self.op
    }

    /// Refuses unknown and missing attributes, and fills in defaults.
    #[doc(hidden)]
    pub fn complete(&self, node: &mut NodeInfo) -> Result<()> {
        for (name, _) in &node.attributes {
            ensure!(self.attributes.iter().any(|(known, _)| known == name), "the op has no attribute '{name}'");
        }
        for (name, default) in &self.attributes {
            if node.attribute(name).is_none() {
                let default = default.clone().ok_or_else(|| invalid!("attribute '{name}' is missing"))?;
                node.attributes.push((name.clone(), default));
            }
        }
        Ok(())
    }

    /// `None` without a shape function.
    #[doc(hidden)]
    pub fn output_shapes(&self, node: &NodeInfo, inputs: &[Tensor]) -> Result<Option<Vec<Shape>>> {
        let shapes = || inputs.iter().map(|input| input.shape().clone()).collect::<Vec<_>>();
        self.shapes.as_ref().map(|function| function(node, &shapes())).transpose()
    }
}

/// How to create a kernel, and for which nodes it is meant.
#[derive(Clone)]
pub struct KernelDefinition {
    op: OpName,
    /// The [`kind`](crate::Device::kind) of device.
    #[doc(hidden)]
    pub device: String,
    /// Inputs, by position, with the types that each may have.
    #[doc(hidden)]
    pub constraints: Vec<(usize, Vec<ElementType>)>,
    #[doc(hidden)]
    pub label: Option<String>,
    #[doc(hidden)]
    pub priority: i32,
    create: Arc<Constructor>,
}

impl KernelDefinition {
    /// A CPU kernel for all types. `create` runs once for each node in each session, before the node's first run.
    pub fn new<K: Kernel + 'static>(
        domain: &str,
        op: &str,
        create: impl Fn(&NodeInfo) -> Result<K> + Send + Sync + 'static,
    ) -> Self {
        let op = OpName::new(domain, op);
        let create: Arc<Constructor> = Arc::new(move |node| Ok(Arc::new(create(node)?)));
        Self { op, device: "cpu".into(), constraints: Vec::new(), label: None, priority: 0, create }
    }

    /// Sets the [`kind`](crate::Device::kind) of device.
    pub fn on_device(self, kind: &str) -> Self {
        Self { device: kind.into(), ..self }
    }

    /// Limits the types of an input.
    pub fn with_types(mut self, input: usize, types: &[ElementType]) -> Self {
        self.constraints.push((input, types.to_vec()));
        self
    }

    /// Makes the kernel serve exactly the nodes with this label.
    pub fn with_label(self, label: &str) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// The highest priority wins, and of equals the last. A built-in op wins at 0, the default, and below.
    pub fn with_priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    #[doc(hidden)]
    pub fn accepts(&self, inputs: &[Tensor]) -> bool {
        let holds = |(input, types): &(usize, Vec<_>)| inputs.get(*input).is_none_or(|x| types.contains(&x.element()));
        self.constraints.iter().all(holds)
    }

    #[doc(hidden)]
    pub fn create(&self, node: &NodeInfo) -> Result<Arc<dyn Kernel>> {
        (self.create)(node)
    }
}

/// Schemas and kernels by op.
#[derive(Clone, Default)]
pub struct KernelRegistry {
    schemas: BTreeMap<OpName, OpSchema>,
    /// The most preferred first.
    kernels: BTreeMap<OpName, Vec<KernelDefinition>>,
    /// The gradient ops that plugins have named, and are yet to be looked up. `None` stops the gradient.
    pub gradients: Vec<(OpName, Option<String>)>,
}

impl KernelRegistry {
    pub fn add_schema(&mut self, schema: OpSchema) {
        self.schemas.insert(schema.op.clone(), schema);
    }

    pub fn add_kernel(&mut self, kernel: KernelDefinition) {
        let kernels = self.kernels.entry(kernel.op.clone()).or_default();
        kernels.insert(kernels.partition_point(|other| other.priority > kernel.priority), kernel);
    }

    /// Each op that has a schema or a kernel, perhaps twice.
    pub fn ops(&self) -> impl Iterator<Item = &OpName> {
        self.schemas.keys().chain(self.kernels.keys())
    }

    pub fn is_empty(&self) -> bool {
        self.schemas.is_empty() && self.kernels.is_empty()
    }

    pub fn schema(&self, op: &OpName) -> Option<&OpSchema> {
        self.schemas.get(op)
    }

    /// The most preferred first.
    pub fn kernels(&self, op: &OpName) -> &[KernelDefinition] {
        self.kernels.get(op).map_or(&[], Vec::as_slice)
    }
}
