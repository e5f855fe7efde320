//! A program with its weights and variables, in whichever form it came.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use luffer_device::Variable;
use luffer_graph::file::Access;
use luffer_graph::{Graph, Node, Opening, Origin, TensorId, TensorType};
use luffer_hlo::{Builder, Computation, Result, Value, invalid};
use luffer_runtime::{Busy, enter};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Extensions;
use crate::form::{Form, Function};
use crate::prepare::PreparedWeights;

/// A graph or an HLO program. Its clones and all its sessions share its weights and its variables.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    /// Unique in the process.
    pub id: u64,
    pub name: String,
    pub form: Form,
    pub variables: FxHashMap<TensorId, Variable>,
    pub prepared: Arc<PreparedWeights>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// An input or an output. Those of HLO programs are named `arr_0`, `arr_1` and so on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    pub name: String,
    /// What the model says of it.
    pub declared: TensorType,
}

/// How [`Service::open_with`](crate::Service::open_with) reads a model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// What statistics call it, in place of the file's name.
    pub name: Option<String>,
    /// Work on a private copy of its files, so that they may be overwritten while the model lives.
    pub copy: bool,
    /// Which signature of a SavedModel or a TFLite model to read. By default `serving_default`, or the only one.
    pub signature: Option<String>,
    /// Which graph of a SavedModel to read. By default that tagged `serve`, or the only one.
    pub tags: Vec<String>,
    /// Whether the first graph and signature will do, where none is the default.
    #[doc(hidden)]
    pub takes_any: bool,
}

impl OpenOptions {
    fn opening<'a>(&'a self, extensions: &'a Extensions) -> Opening<'a> {
        Opening {
            registry: extensions.ops(),
            access: if self.copy { Access::Copied } else { Access::Mapped },
            signature: self.signature.as_deref(),
            tags: &self.tags,
            takes_any: self.takes_any,
        }
    }
}

impl Model {
    /// Reads an ONNX or TFLite model, a SavedModel, a frozen TensorFlow graph, StableHLO or HLO text, of built-in ops.
    ///
    /// Weights stay in the mapped file, which must not change while the model lives. [`OpenOptions::copy`] lifts that.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), &OpenOptions::default(), &Extensions::default())
    }

    pub(crate) fn open_with(path: &Path, options: &OpenOptions, extensions: &Extensions) -> Result<Self> {
        let _busy = Busy::begin()?;
        let name = options.name.as_deref().map_or(path.file_stem().unwrap_or_default().to_string_lossy(), Into::into);
        enter(|| {
            Self::new(&name, Form::open(path, options.opening(extensions))?).map_err(|error| error.at(path.display()))
        })
    }

    pub(crate) fn open_bytes(
        bytes: Vec<u8>,
        format: &str,
        options: &OpenOptions,
        extensions: &Extensions,
    ) -> Result<Self> {
        let _busy = Busy::begin()?;
        let name = options.name.as_deref().unwrap_or("model");
        enter(|| Self::new(name, Form::from_bytes(bytes, format, options.opening(extensions))?))
    }

    /// Reads StableHLO text, or Luffer's own HLO text. `name` appears in statistics.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        enter(|| Self::new(name, Form::read(text.as_bytes(), "mlir")?))
    }

    /// Reads StableHLO: a portable artifact, or text. `name` appears in statistics.
    pub fn from_stablehlo(name: &str, bytes: &[u8]) -> Result<Self> {
        enter(|| Self::new(name, Form::read_stablehlo(bytes)?))
    }

    /// A model of one HLO computation. `name` appears in statistics.
    pub fn from_computation(name: &str, computation: impl Into<Arc<Computation>>) -> Self {
        Self::new(name, Form::Hlo(computation.into())).expect("a computation has a signature")
    }

    /// A model of HLO that `build` makes for each signature, so that its inputs may have dimensions that are not fixed.
    ///
    /// `build` gets a parameter for each input, and gives that many `outputs`. If it reads dimensions with
    /// [`Builder::sizes`], one compile serves a range of them. [`Builder::dims`] and [`Builder::shape`] make them
    /// exact.
    pub fn from_function(
        name: &str,
        inputs: impl IntoIterator<Item = TensorType>,
        outputs: usize,
        build: impl Fn(&Builder, &[Value]) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Self {
        let function = Function { inputs: inputs.into_iter().collect(), outputs, build: Box::new(build) };
        Self::new(name, Form::Function(function)).expect("a function has a signature")
    }

    /// A model of one of this model's subgraphs, which shares its prepared weights.
    pub(crate) fn of_subgraph(&self, name: &str, graph: Graph) -> Self {
        let mut model = Self::from_graph(name, graph);
        Arc::get_mut(&mut model.0).expect("it is new").prepared = self.0.prepared.clone();
        model
    }

    /// Names the outputs of a program that is new.
    pub(crate) fn with_outputs(mut self, outputs: Vec<Port>) -> Self {
        Arc::get_mut(&mut self.0).expect("it is new").outputs = outputs;
        self
    }

    #[doc(hidden)]
    pub fn from_graph(name: &str, graph: impl Into<Arc<Graph>>) -> Self {
        Self::new(name, Form::Graph(graph.into())).expect("a graph has a signature")
    }

    fn new(name: &str, form: Form) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut variables = FxHashMap::default();
        let [inputs, outputs] = match &form {
            Form::Graph(graph) => {
                for (index, tensor) in graph.tensors().iter().enumerate() {
                    if let Origin::Variable(initial) = &tensor.origin {
                        variables.insert(TensorId::from_index(index), Variable::new(initial.clone()));
                    }
                }
                [graph.inputs(), graph.outputs()].map(|ids| ids.iter().map(|&id| Port::of(graph, id)).collect())
            }
            #[cfg(feature = "stablehlo")]
            Form::StableHlo(module) => {
                [module.parameters()?, module.results()?].map(|types| Port::numbered(types.iter().map(declared_type)))
            }
            Form::Function(Function { inputs, outputs, .. }) => [
                Port::numbered(inputs.iter().cloned()),
                Port::numbered(std::iter::repeat_n(TensorType::default(), *outputs)),
            ],
            Form::Hlo(computation) => [
                Port::numbered(computation.parameter_shapes().iter().map(TensorType::from)),
                Port::numbered(computation.result_shapes().map(TensorType::from)),
            ],
        };
        let (id, name, prepared) = (NEXT_ID.fetch_add(1, Relaxed), name.into(), Arc::default());
        Ok(Self(Arc::new(Contents { id, name, form, variables, prepared, inputs, outputs })))
    }

    /// The file's name without its extension, or the name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Every input, whether or not an output needs it.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// What a session fetches by default.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// The keys and values that an ONNX model's author gave it, such as its labels.
    pub fn metadata(&self) -> &[(String, String)] {
        self.graph().map_or(&[], |graph| graph.metadata())
    }

    #[doc(hidden)]
    pub fn has_variables(&self) -> bool {
        !self.0.variables.is_empty()
    }

    /// The names of its variables.
    pub fn variable_names(&self) -> Vec<&str> {
        let tensors = self.graph().into_iter().flat_map(|graph| graph.tensors());
        let variables = tensors.filter(|tensor| matches!(tensor.origin, Origin::Variable(_)));
        variables.map(|tensor| &*tensor.name).filter(|name| !name.is_empty()).collect()
    }

    /// The variable of this name.
    pub fn variable(&self, name: &str) -> Result<Variable> {
        let variable = self.graph().and_then(|graph| self.0.variables.get(&graph.find(name).ok()?));
        variable.cloned().ok_or_else(|| invalid!("no variable is named '{name}'"))
    }

    #[doc(hidden)]
    pub fn graph(&self) -> Option<&Arc<Graph>> {
        if let Form::Graph(graph) = &self.0.form { Some(graph) } else { None }
    }
}

impl Port {
    pub(crate) fn of(graph: &Graph, id: TensorId) -> Self {
        let tensor = graph.tensor(id);
        let declared = graph.weight(id).map_or_else(|| tensor.declared.clone(), |weight| weight.shape().into());
        Self { name: tensor.name.to_string(), declared }
    }

    fn numbered(types: impl Iterator<Item = TensorType>) -> Vec<Self> {
        types.enumerate().map(|(position, declared)| Self { name: format!("arr_{position}"), declared }).collect()
    }
}

/// The nodes of a node's subgraphs, at any depth. A subgraph is visited once, however often it is used.
pub(crate) fn nodes_within(node: &Node) -> impl Iterator<Item = &Node> {
    let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
    let walk = std::iter::successors(Some(node), move |&node| {
        let unseen = node.subgraphs().filter(|graph| seen.insert(Arc::as_ptr(graph)));
        pending.extend(unseen.flat_map(|graph| graph.nodes().iter().rev()));
        pending.pop()
    });
    walk.skip(1)
}

#[cfg(feature = "stablehlo")]
fn declared_type(tensor: &luffer_hlo::stablehlo::TensorType) -> TensorType {
    use luffer_graph::Dimension;
    TensorType::new(tensor.element, tensor.dims.iter().map(|size| size.map_or(Dimension::Unknown, Dimension::Fixed)))
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.name()).finish()
    }
}
