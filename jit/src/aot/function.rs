//! One signature of a whole model, compiled for each CPU level.

use std::fmt::Write;
use std::sync::Arc;

use luffer_codegen::object::{Binding, Export, Platform, Variant};
use luffer_codegen::{Argument, Level, Options, Target};
use luffer_graph::{Checks, Cluster, Graph, Origin, TensorId, Use};
use luffer_hlo::{Builder, Computation, Error, ErrorKind, Op, Region, Result, Shape, Tensor, invalid, unsupported};
use luffer_runtime::{Runtime, ThreadPool};

use super::{Build, shapes};
use crate::model::{Form, nodes_within};
use crate::prepare::{PreparedWeights, Weights};
use crate::session::position;
use crate::{Backend, Config, CpuLevel, Model, Port, Service};

pub(super) struct Function {
    /// `None` for the build's first.
    pub signature: Option<String>,
    /// What its symbol and its macros start with.
    pub prefix: String,
    pub inputs: Vec<Parameter>,
    pub outputs: Vec<Parameter>,
    /// Variables, which follow the outputs and are read as well as written.
    pub state: Vec<Parameter>,
    pub export: Export,
}

pub(super) struct Parameter {
    name: String,
    pub shape: Shape,
}

impl Parameter {
    /// Its name and shape, in characters that mean nothing to a comment in C or Rust.
    pub fn describe(&self) -> String {
        let mut text = String::from("`");
        for byte in self.name.bytes() {
            let is_plain = byte.is_ascii_alphanumeric() || b" _-+=.,:;/()[]{}<>#$%&@!~^|'\"".contains(&byte);
            let _ = if is_plain { text.write_char(byte.into()) } else { write!(text, "\\x{byte:02x}") };
        }
        format!("{text}`: `{}`", self.shape)
    }
}

/// The symbol of a variable's first value.
pub(super) fn initial_state_symbol(name: &str, index: usize) -> String {
    format!("{name}_initial_state_{index}")
}

/// A model's way from its inputs and then its state, to its outputs and then its state.
pub(super) struct Compiler<'a> {
    build: &'a Build,
    model: &'a Model,
    inputs: Vec<Port>,
    outputs: Vec<String>,
    state: Vec<(String, Tensor)>,
    extent: Extent<'a>,
    /// Each target, and the service that prepares its weights.
    levels: Vec<(Target, Service)>,
    runtime: Runtime,
}

enum Extent<'a> {
    Nodes(&'a Graph, Box<Cluster>),
    /// These results of an HLO program.
    Results(Vec<usize>),
}

impl<'a> Compiler<'a> {
    pub fn new(build: &'a Build, model: &'a Model, platform: &Platform) -> Result<Self> {
        let mut compiler = Self {
            build,
            model,
            inputs: model.inputs().to_vec(),
            outputs: build.fetches.clone(),
            state: Vec::new(),
            extent: Extent::Results(Vec::new()),
            levels: levels(&build.cpus, build.backend, platform)?,
            runtime: Runtime::new(ThreadPool::available_threads()),
        };
        if build.fetches.is_empty() {
            compiler.outputs.extend(model.outputs().iter().map(|port| port.name.clone()));
        }
        compiler.extent = match model.graph() {
            Some(graph) => Extent::Nodes(graph, compiler.cluster(graph)?.into()),
            None => {
                let positions = compiler.outputs.iter().map(|name| position("output", model.outputs(), name));
                Extent::Results(positions.collect::<Result<_>>()?)
            }
        };
        Ok(compiler)
    }

    /// Settles the inputs and the state, and returns the nodes between them and the outputs.
    fn cluster(&mut self, graph: &Graph) -> Result<Cluster> {
        let fetches = &self.build.fetches;
        let mut results = fetches.iter().map(|name| graph.find(name)).collect::<Result<Vec<_>>>()?;
        if fetches.is_empty() {
            results = graph.outputs().to_vec();
        }
        let nodes = graph.needed_nodes(&results, &[], |_| false);
        let mut read = Cluster::with_inputs(graph, &nodes, &[], &results).inputs().to_vec();
        read.sort();

        let mut parameters = graph.inputs().to_vec();
        parameters.retain(|id| fetches.is_empty() || read.binary_search(id).is_ok());
        self.inputs = parameters.iter().map(|&id| Port::of(graph, id)).collect();
        for id in read {
            let Origin::Variable(initial) = &graph.tensor(id).origin else { continue };
            self.state.push((graph.tensor(id).name.to_string(), initial.clone()));
            parameters.push(id);
            results.push(id);
        }

        let cluster = Cluster::with_inputs(graph, &nodes, &parameters, &results);
        if let Some(obstacle) = cluster.obstacle() {
            return Err(unsupported!("the model cannot be compiled as a whole: {obstacle}"));
        }
        let nodes = nodes.iter().map(|&id| graph.node(id));
        if let Some(node) = nodes.clone().chain(nodes.flat_map(nodes_within)).find(|node| node.kernel_label.is_some()) {
            return Err(node.blame(unsupported!("it asks for a registered kernel, which an object file lacks")));
        }
        match cluster.input_uses().iter().position(|&usage| usage == Use::Constant) {
            Some(input) => Err(shape_from_data(graph, &cluster, cluster.inputs()[input])),
            None => Ok(cluster),
        }
    }

    pub fn initial_state(&self) -> Vec<(String, Tensor)> {
        let named =
            |(index, (_, value)): (_, &(_, Tensor))| (initial_state_symbol(&self.build.name, index), value.clone());
        self.state.iter().enumerate().map(named).collect()
    }

    pub fn function(&self, signature: Option<&String>, shapes: &[(String, Vec<usize>)]) -> Result<Function> {
        let shapes = shapes::settle(self.model, &self.inputs, [&self.build.shapes, shapes])?;
        let inputs = self.inputs.iter().zip(shapes).map(|(port, shape)| Parameter { name: port.name.clone(), shape });
        let inputs: Vec<_> = inputs.collect();
        let state =
            self.state.iter().map(|(name, value)| Parameter { name: name.clone(), shape: value.shape().clone() });
        let state: Vec<_> = state.collect();
        let computation = self.lower(inputs.iter().chain(&state).map(|parameter| parameter.shape.clone()).collect())?;
        let outputs = self.outputs.iter().zip(computation.result_shapes());
        let outputs = outputs.map(|(name, shape)| Parameter { name: name.clone(), shape: shape.clone() }).collect();

        let name = &self.build.name;
        let prefix = signature.map_or_else(|| name.clone(), |signature| format!("{name}_{signature}"));
        let variants = self.levels.iter().map(|(target, service)| self.variant(&computation, *target, service));
        let export = Export { symbol: format!("{prefix}_run"), variants: variants.collect::<Result<_>>()? };
        Ok(Function { signature: signature.cloned(), prefix, inputs, outputs, state, export })
    }

    fn lower(&self, shapes: Vec<Shape>) -> Result<Region> {
        let (whole, fetches) = match (&self.extent, &self.model.0.form) {
            (Extent::Nodes(graph, cluster), _) => {
                let arguments: Vec<_> = shapes.into_iter().map(luffer_graph::Argument::Shape).collect();
                return cluster.lower(graph, Checks::default(), &arguments).map(Arc::new);
            }
            (Extent::Results(fetches), Form::StableHlo(module)) => (Arc::new(module.lower(&shapes)?), fetches),
            (Extent::Results(fetches), Form::Hlo(computation)) => (computation.clone(), fetches),
            (Extent::Results(_), Form::Graph(_)) => unreachable!("a graph's extent is its nodes"),
        };
        if fetches.iter().copied().eq(0..whole.results().len()) {
            return Ok(whole);
        }
        let (b, parameters) = Builder::new(shapes)?;
        let results = b.inline(&whole, &parameters)?;
        b.finish(fetches.iter().map(|&fetch| results[fetch]).collect::<Vec<_>>()).map(Arc::new)
    }

    fn variant(&self, computation: &Computation, target: Target, service: &Service) -> Result<Variant> {
        let (ids, tensors): (&[_], Vec<_>) = match &self.extent {
            Extent::Nodes(graph, cluster) => {
                (cluster.weights(), cluster.weights().iter().filter_map(|&id| graph.weight(id)).cloned().collect())
            }
            Extent::Results(_) => (&[], Vec::new()),
        };
        let (first_state, first_weight) = (self.inputs.len(), self.inputs.len() + self.state.len());
        let options = Options {
            weights: (first_weight..first_weight + tensors.len()).collect(),
            donations: (first_state..first_weight).zip(self.outputs.len()..).collect(),
            ..Options::new(target)
        };
        let artifact = luffer_codegen::compile(computation, &options)?;
        if let Some(call) = artifact.library_calls.first() {
            return Err(needs_library(computation, &call.op));
        }
        if !options.donations.iter().all(|donation| artifact.donations.contains(donation)) {
            return Err(Error::new(ErrorKind::Internal, "the code cannot update a variable in place"));
        }
        let weights = Weights { model: self.model.name(), ids, tensors: &tensors };
        let (prepared, _) = PreparedWeights::default().resolve(service, self.runtime.context(), &artifact, weights)?;
        let mut prepared = prepared.into_iter();
        let bind = |argument| match argument {
            Argument::Parameter(index) if index < first_state => Binding::Input(index),
            Argument::Parameter(index) if index < first_weight => {
                Binding::Output(index - first_state + self.outputs.len())
            }
            Argument::Parameter(index) => Binding::Data(tensors[index - first_weight].clone()),
            Argument::Sizes => unreachable!("the shapes are fixed"),
            Argument::Constant(tensor) => Binding::Data(tensor),
            Argument::Prepared { .. } => Binding::Data(Tensor::clone(&prepared.next().expect("each one is prepared"))),
        };
        let inputs = artifact.arguments.into_iter().map(bind).collect();
        Ok(Variant { target, code: artifact.code, inputs, workspace_bytes: artifact.workspace_bytes })
    }
}

fn levels(cpus: &[CpuLevel], backend: Backend, platform: &Platform) -> Result<Vec<(Target, Service)>> {
    let default = [if platform.has_host_architecture() { CpuLevel::Native } else { CpuLevel::Baseline }];
    let mut levels = Vec::new();
    for &cpu in if cpus.is_empty() { &default } else { cpus } {
        let level = match (cpu, platform.baseline()) {
            (CpuLevel::Baseline, baseline) | (CpuLevel::Native, baseline @ Level::Neon) => baseline,
            (CpuLevel::Native, _) if platform.has_host_architecture() => Level::native(),
            (CpuLevel::Avx2, Level::Baseline) => Level::Avx2,
            (CpuLevel::Avx512, Level::Baseline) => Level::Avx512,
            _ => return Err(invalid!("{platform} has no CPU level '{cpu}'")),
        };
        let target = backend.target(level);
        // Where it can, this machine prepares the weights at that very level, which rounds as the JIT does.
        let cpu = if target.runs_here() { cpu } else { CpuLevel::Native };
        if levels.iter().all(|&(other, _)| other != target) {
            levels.push((target, Service::new(Config { cpu, backend, ..Config::default() })?));
        }
    }
    Ok(levels)
}

/// Blames the first node that needs, while it is lowered, a value that comes from `input`.
fn shape_from_data(graph: &Graph, cluster: &Cluster, input: TensorId) -> Error {
    let error = unsupported!(
        "a shape depends on the values of '{}', and an object's shapes are fixed",
        graph.tensor(input).name
    );
    let mut dependent = rustc_hash::FxHashSet::from_iter([input]);
    for node in cluster.nodes().map(|id| graph.node(id)) {
        match node.uses().filter(|(id, _)| dependent.contains(id)).map(|(_, usage)| usage).max() {
            Some(Use::Constant) => return node.blame(error),
            Some(Use::Data) => dependent.extend(node.outputs.iter().copied()),
            _ => {}
        }
    }
    error
}

/// Blames the first instruction that makes a library call like `call`.
fn needs_library(computation: &Computation, call: &Op) -> Error {
    let routine = |op: &Op| match op {
        Op::CustomCall(custom) => format!("the custom call `{}`", custom.target),
        other => format!("`{}`", other.name()),
    };
    let error = unsupported!("{} needs Luffer's runtime, which an object file lacks", routine(call));
    let mut instructions = computation.nested().flat_map(Computation::instructions);
    let culprit = instructions.find(|instruction| routine(&instruction.op) == routine(call));
    culprit.and_then(|instruction| instruction.source.name()).into_iter().fold(error, Error::at)
}
