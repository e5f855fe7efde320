//! What each op is, and the table in which readers look ops up.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use luffer_hlo::{Error, Result, Tensor, unsupported};
use rustc_hash::FxHashMap;

use crate::gradient::Gradient;
use crate::kind::{HostValues, KindRule};
use crate::lower::{IntoOperands, Operands};
use crate::{Call, Context, GraphBuilder, Halves, Node, TensorId};

/// What a lowering needs of an input, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// Only its element type and dimensions.
    Shape,
    /// Its value, when the computation runs.
    Data,
    /// Its value, during lowering: it decides a shape.
    Constant,
}

type Lowering = dyn Fn(&Context) -> Result<Operands> + Send + Sync;
type Kernel = dyn Fn(&Call) -> Result<Vec<Tensor>> + Send + Sync;
/// Adds what stands for a node, and gives its outputs, which have the given names.
type Expansion = dyn Fn(&mut GraphBuilder, Node, &[&str]) -> Result<Vec<TensorId>> + Send + Sync;

/// An op. With neither a lowering nor a host kernel, it runs only on a kernel that is registered with a device.
#[derive(Clone)]
pub struct OpDefinition {
    /// Empty for ONNX's default domain.
    pub domain: Cow<'static, str>,
    pub name: Cow<'static, str>,
    /// The first input is a variable, and the lowering's first result is its new value. The node's outputs follow.
    pub writes_variable: bool,
    /// Equal inputs may give different outputs.
    pub stateful: bool,
    pub(crate) lowering: Option<Arc<Lowering>>,
    pub(crate) kernel: Option<Arc<Kernel>>,
    pub(crate) expansion: Option<Arc<Expansion>>,
    pub(crate) gradient: Gradient,
    pub(crate) host_values: HostValues,
    pub(crate) halves: Halves,
    /// Whether a node's output is a half; `None` if only the model can say.
    pub(crate) half_rule: Option<fn(&Node, usize) -> bool>,
    constant_inputs: Cow<'static, [usize]>,
    shape_inputs: Cow<'static, [usize]>,
    use_rule: Option<fn(&Node, usize) -> Use>,
    obstacle_rule: Option<fn(&Node) -> Option<String>>,
}

impl OpDefinition {
    pub fn new(domain: impl Into<Cow<'static, str>>, name: impl Into<Cow<'static, str>>) -> Self {
        Self {
            domain: domain.into(),
            name: name.into(),
            writes_variable: false,
            stateful: false,
            lowering: None,
            kernel: None,
            expansion: None,
            gradient: Gradient::Derived,
            host_values: HostValues::Refused,
            halves: Halves::Rounded,
            half_rule: None,
            constant_inputs: Cow::Borrowed(&[]),
            shape_inputs: Cow::Borrowed(&[]),
            use_rule: None,
            obstacle_rule: None,
        }
    }

    /// Defines the op by the HLO that it adds. Results beyond the node's outputs are dropped.
    pub fn lowering<R: IntoOperands>(mut self, lower: impl Fn(&Context) -> Result<R> + Send + Sync + 'static) -> Self {
        self.lowering = Some(Arc::new(move |cx| lower(cx).map(|results| results.into_operands(cx))));
        self
    }

    /// Defines the op by code that runs on the host, for nodes that cannot be lowered.
    pub fn kernel(mut self, compute: impl Fn(&Call) -> Result<Vec<Tensor>> + Send + Sync + 'static) -> Self {
        self.kernel = Some(Arc::new(compute));
        self
    }

    /// Has other nodes take a node's place as it is added: for tables that should be read once and become weights, or for
    /// an op that is another on strings.
    pub(crate) fn expansion(
        mut self,
        expand: impl Fn(&mut GraphBuilder, Node, &[&str]) -> Result<Vec<TensorId>> + Send + Sync + 'static,
    ) -> Self {
        self.expansion = Some(Arc::new(expand));
        self
    }

    pub fn gradient(self, gradient: Gradient) -> Self {
        Self { gradient, ..self }
    }

    /// Lets it take and give host values.
    pub(crate) fn kinds(self, rule: KindRule) -> Self {
        Self { host_values: HostValues::Taken(rule), ..self }
    }

    /// Lets it take strings, as numbers that stand for them.
    pub(crate) fn interning(self, rule: KindRule) -> Self {
        Self { host_values: HostValues::Interned(rule), ..self }
    }

    /// Marks inputs as [`Use::Constant`].
    pub fn constants(self, inputs: impl Into<Cow<'static, [usize]>>) -> Self {
        Self { constant_inputs: inputs.into(), ..self }
    }

    /// Marks inputs as [`Use::Shape`].
    pub fn shapes(self, inputs: impl Into<Cow<'static, [usize]>>) -> Self {
        Self { shape_inputs: inputs.into(), ..self }
    }

    /// For an op whose use of an input depends on the node: on its version, input count or subgraphs.
    pub fn uses(self, rule: fn(&Node, usize) -> Use) -> Self {
        Self { use_rule: Some(rule), ..self }
    }

    /// For an op of which only some nodes can be lowered. The rule says why one cannot.
    pub fn unless(self, rule: fn(&Node) -> Option<String>) -> Self {
        Self { obstacle_rule: Some(rule), ..self }
    }

    pub fn halves(self, halves: Halves) -> Self {
        Self { halves, ..self }
    }

    /// Says which outputs are f16 to the model. For one that is no float, either answer will do.
    pub fn half_if(self, rule: fn(&Node, usize) -> bool) -> Self {
        Self { half_rule: Some(rule), ..self }
    }

    pub fn has_lowering(&self) -> bool {
        self.lowering.is_some() || self.is_only_expanded()
    }

    /// Whether no node of a graph has this definition.
    pub fn is_only_expanded(&self) -> bool {
        self.expansion.is_some() && self.lowering.is_none() && self.kernel.is_none()
    }

    pub fn has_kernel(&self) -> bool {
        self.kernel.is_some()
    }

    pub fn input_use(&self, node: &Node, index: usize) -> Use {
        match self.use_rule {
            Some(rule) => rule(node, index),
            None if self.constant_inputs.contains(&index) => Use::Constant,
            None if self.shape_inputs.contains(&index) => Use::Shape,
            None => Use::Data,
        }
    }

    pub(crate) fn obstacle(&self, node: &Node) -> Option<String> {
        let reason = match (&self.lowering, &self.kernel) {
            _ if node.reads_text && matches!(self.host_values, HostValues::Interned(_)) => "it works on strings",
            (Some(_), _) => {
                let inner = node.subgraphs().find_map(|graph| graph.as_cluster().obstacle());
                return inner.map(str::to_owned).or_else(|| self.obstacle_rule?(node));
            }
            (None, _) if self.stateful => "it has state",
            (None, Some(_)) if matches!(self.host_values, HostValues::Taken(_)) => "it works on strings or maps",
            (None, Some(_)) => "the shape of its output depends on data",
            (None, None) => "it has no lowering to HLO",
        };
        Some(reason.into())
    }
}

impl fmt::Display for OpDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.domain, if self.domain.is_empty() { "" } else { "." }, self.name)
    }
}

impl fmt::Debug for OpDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

type Table<T> = FxHashMap<Cow<'static, str>, T>;

/// Ops by domain and name.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    domains: Table<Table<Arc<OpDefinition>>>,
}

impl Registry {
    /// Every built-in op. Clone it to add more.
    pub fn standard() -> &'static Self {
        static STANDARD: LazyLock<Registry> = LazyLock::new(|| {
            let mut registry = Registry::default();
            registry.extend(crate::variables::ops());
            #[cfg(feature = "onnx")]
            registry.extend(crate::onnx::ops());
            #[cfg(feature = "tensorflow")]
            registry.extend(crate::tensorflow::ops());
            #[cfg(feature = "tflite")]
            registry.extend(crate::tflite::ops());
            registry
        });
        &STANDARD
    }

    /// Adds an op, in place of any with its domain and name.
    pub fn register(&mut self, op: OpDefinition) {
        self.domains.entry(op.domain.clone()).or_default().insert(op.name.clone(), Arc::new(op));
    }

    pub fn get(&self, domain: &str, name: &str) -> Option<&Arc<OpDefinition>> {
        self.domains.get(domain)?.get(name)
    }

    pub fn find(&self, domain: &str, name: &str) -> Result<Arc<OpDefinition>> {
        let missing = || unsupported!("op {} is not supported", OpDefinition::new(domain.to_owned(), name.to_owned()));
        self.get(domain, name).cloned().ok_or_else(missing)
    }

    /// The error for a model that holds ops which are not registered. It lists each once, with its number of nodes.
    pub fn refusal(ops: impl IntoIterator<Item = String>) -> Error {
        let mut counts = BTreeMap::<String, usize>::new();
        ops.into_iter().for_each(|op| *counts.entry(op).or_default() += 1);
        let entry = |(op, count)| if count == 1 { op } else { format!("{op} ({count} nodes)") };
        unsupported!(
            "the model has ops that are not supported: {}. To supply one, register its definition with a kernel or a \
             lowering to HLO, from Rust or from a C plugin given with --plugin",
            counts.into_iter().map(entry).collect::<Vec<_>>().join(", ")
        )
    }

    /// In no particular order.
    pub fn ops(&self) -> impl Iterator<Item = &Arc<OpDefinition>> {
        self.domains.values().flat_map(Table::values)
    }
}

impl Extend<OpDefinition> for Registry {
    fn extend<I: IntoIterator<Item = OpDefinition>>(&mut self, ops: I) {
        ops.into_iter().for_each(|op| self.register(op));
    }
}
