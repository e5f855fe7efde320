//! The forms that a model comes in: how each is read, and how it is lowered.

use std::path::Path;
use std::sync::Arc;

use luffer_graph::{Argument, Checks, Cluster, Graph, Opening, TensorType, onnx, tensorflow, tflite};
use luffer_hlo::size::{Bounded, Request};
use luffer_hlo::{Builder, Region, Result, Value, ensure, invalid, stablehlo, text, unsupported};
use luffer_runtime::catch_panic;

pub(crate) enum Form {
    Graph(Arc<Graph>),
    StableHlo(stablehlo::Module),
    Hlo(Region),
    Function(Function),
}

type Build = dyn Fn(&Builder, &[Value]) -> Result<Vec<Value>> + Send + Sync;

/// What [`Model::from_function`](crate::Model::from_function) was given.
pub(crate) struct Function {
    pub inputs: Vec<TensorType>,
    pub outputs: usize,
    pub build: Box<Build>,
}

impl Function {
    fn apply(&self, b: &Builder, parameters: &[Value]) -> Result<Vec<Value>> {
        let results = catch_panic(|| (self.build)(b, parameters))?;
        let (expected, found) = (self.outputs, results.len());
        ensure!(expected == found, "expected {expected} outputs from the function, found {found}");
        Ok(results)
    }
}

impl Form {
    pub fn open(path: &Path, opening: Opening) -> Result<Self> {
        let form = Self::load(path, opening)?;
        form.chosen(opening).map_err(|error| error.at(path.display()))
    }

    /// As [`open`](Self::open), for a file's contents.
    pub fn from_bytes(bytes: Vec<u8>, extension: &str, opening: Opening) -> Result<Self> {
        let graph = match extension.to_ascii_lowercase().as_str() {
            "onnx" => onnx::read(bytes.into(), opening.registry),
            "tflite" | "lite" => tflite::read(bytes.into(), opening),
            "pb" => tensorflow::read(bytes.into(), opening.registry),
            "pbtxt" => tensorflow::read_text(&String::from_utf8_lossy(&bytes), opening.registry),
            extension => return Self::read(&bytes, extension)?.chosen(opening),
        };
        Self::Graph(Arc::new(graph?)).chosen(opening)
    }

    fn chosen(self, opening: Opening) -> Result<Self> {
        let has_signatures = matches!(&self, Self::Graph(graph) if !graph.signatures().is_empty());
        let chooses = opening.signature.is_some() || !opening.tags.is_empty();
        ensure!(has_signatures || !chooses, "the model has no signatures to choose from");
        Ok(self)
    }

    fn load(path: &Path, opening: Opening) -> Result<Self> {
        match path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase().as_str() {
            "onnx" => Ok(Self::Graph(Arc::new(onnx::load(path, opening)?))),
            "tflite" | "lite" => Ok(Self::Graph(Arc::new(tflite::load(path, opening)?))),
            _ if tensorflow::is_model(path) => Ok(Self::Graph(Arc::new(tensorflow::load(path, opening)?))),
            extension => Self::read(&opening.access.read(path)?, extension).map_err(|error| error.at(path.display())),
        }
    }

    pub fn read(bytes: &[u8], extension: &str) -> Result<Self> {
        let unknown = || {
            invalid!(
                "expected a model: .onnx, .tflite, a SavedModel's folder, .pb, .pbtxt, .mlir, .mlirbc, or HLO text that starts with `hlo 1`"
            )
        };
        if extension == "mlirbc" || stablehlo::is_bytecode(bytes) {
            return stablehlo::Module::read(bytes).map(Self::StableHlo);
        }
        let source = match str::from_utf8(bytes) {
            Ok(source) => source.trim_start_matches('\u{feff}'),
            Err(error) if matches!(extension, "mlir" | "hlo") => return Err(invalid!("expected text: {error}")),
            Err(_) => return Err(unknown()),
        };
        match extension {
            _ if extension == "hlo" || text::has_version_line(source) => Ok(Self::Hlo(text::parse(source)?.into())),
            "mlir" => stablehlo::Module::parse(source).map(Self::StableHlo),
            _ => Err(unknown()),
        }
    }

    /// Of a graph, only `nodes` are lowered. Other forms are lowered whole.
    pub fn lower(&self, nodes: Option<&Cluster>, arguments: &[Argument], checks: Checks) -> Result<Region> {
        let shapes = || arguments.iter().map(|argument| argument.shape().clone());
        match self {
            Self::Graph(graph) => nodes.expect("a graph has nodes").lower(graph, checks, arguments).map(Arc::new),
            Self::StableHlo(module) => module.lower(&shapes().collect::<Vec<_>>()).map(Arc::new),
            Self::Hlo(computation) => Ok(computation.clone()),
            Self::Function(function) => Builder::region(shapes(), |b, parameters| function.apply(b, parameters)),
        }
    }

    /// Adds a program to a computation that is being built.
    pub fn lower_onto(&self, b: &Builder, arguments: &[Value]) -> Result<Vec<Value>> {
        match self {
            Self::Graph(_) => Err(invalid!("expected an HLO program, found a graph")),
            Self::StableHlo(module) => module.lower_onto(b, arguments),
            Self::Hlo(computation) => Ok(b.inline(computation, arguments)?.into_vec()),
            Self::Function(function) => function.apply(b, arguments),
        }
    }

    /// As [`lower`](Self::lower), for arguments in terms of the request's symbols.
    pub fn lower_bounded(
        &self,
        nodes: Option<&Cluster>,
        arguments: &[Argument],
        request: &Request,
        checks: Checks,
    ) -> Result<Bounded> {
        let parameters = || arguments.iter().map(|it| (it.shape().element, it.sizes())).collect::<Vec<_>>();
        match self {
            Self::Graph(graph) => nodes.expect("a graph has nodes").lower_bounded(graph, checks, arguments, request),
            Self::StableHlo(module) => module.lower_bounded(&parameters(), request),
            Self::Hlo(_) => Err(unsupported!("the shapes of an HLO computation are fixed")),
            Self::Function(function) => {
                Bounded::build(request, &parameters(), |b, values, _| function.apply(b, values))
            }
        }
    }
}
