//! A whole model, compiled for each signature and each CPU level.

use std::cell::RefCell;
use std::sync::Arc;

use luffer_codegen::object::{Binding, Case, Export, Platform, Variant};
use luffer_codegen::{Argument, Level, Options, Target};
use luffer_graph::{Checks, Cluster, Graph, Origin, TensorId, Use};
use luffer_hlo::size::{Boundary, Bounded, Extent, Request, fixed};
use luffer_hlo::{Builder, Computation, ElementType, Error, ErrorKind, Op, Result, Shape, Size, Sizes, Tensor};
use luffer_hlo::{ensure, invalid, unsupported};
use luffer_runtime::{Runtime, ThreadPool};

use super::cover::cover;
use super::function::{Function, Parameter, initial_state_symbol};
use super::shapes::{Settled, Span};
use super::{Build, shapes};
use crate::model::nodes_within;
use crate::prepare::{PreparedWeights, Weights};
use crate::session::position;
use crate::{Backend, Config, CpuLevel, Model, Port, Service};

/// The most inputs of one boolean that a model is split on. Each doubles its code.
const MAX_SWITCHES: usize = 3;

/// Inputs of one boolean, and the value of each.
type Switches = Vec<(usize, bool)>;

/// A model's way from its inputs and then its state, to its outputs and then its state.
pub(super) struct Compiler<'a> {
    build: &'a Build,
    model: &'a Model,
    inputs: Vec<Port>,
    outputs: Vec<String>,
    state: Vec<(String, Tensor)>,
    scope: Scope<'a>,
    /// Each target, and the service that prepares its weights.
    levels: Vec<(Target, Service)>,
    runtime: Runtime,
    /// What all signatures share. `kept` keeps them there.
    prepared: PreparedWeights,
    kept: RefCell<Vec<Arc<Tensor>>>,
}

enum Scope<'a> {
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
            scope: Scope::Results(Vec::new()),
            levels: levels(&build.cpus, build.backend, platform)?,
            runtime: Runtime::new(ThreadPool::available_threads()),
            prepared: PreparedWeights::default(),
            kept: RefCell::default(),
        };
        if build.fetches.is_empty() {
            compiler.outputs.extend(model.outputs().iter().map(|port| port.name.clone()));
        }
        compiler.scope = match model.graph() {
            Some(graph) => Scope::Nodes(graph, compiler.cluster(graph)?.into()),
            None => {
                let positions = compiler.outputs.iter().map(|name| position("output", model.outputs(), name));
                Scope::Results(positions.collect::<Result<_>>()?)
            }
        };
        Ok(compiler)
    }

    /// Settles the inputs and the state, and returns the nodes between them and the outputs.
    fn cluster(&mut self, graph: &Graph) -> Result<Cluster> {
        let fetches = &self.build.fetches;
        let mut results = fetches.iter().map(|name| graph.find_result(name)).collect::<Result<Vec<_>>>()?;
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

    pub fn function(&self, signature: Option<&String>, shapes: &[(String, Vec<Span>)]) -> Result<Function> {
        let settled = shapes::settle(self.model, &self.inputs, [&self.build.shapes, shapes])?;
        let programs = self.programs(&settled)?;
        let cases = programs.into_iter().map(|(switches, program)| self.case(switches, program));
        let (cases, results): (Vec<_>, Vec<_>) = cases.collect::<Result<_>>()?;

        let input = |(port, (element, sizes)): (&Port, (ElementType, Sizes))| {
            let shape = Shape { element, dims: sizes.iter().map(Size::capacity).collect() };
            Parameter { name: port.name.clone(), shape, sizes: Some(sizes) }
        };
        let variable = |(name, value): &(String, Tensor)| Parameter {
            name: name.clone(),
            shape: value.shape().clone(),
            sizes: Some(fixed(value.dims())),
        };
        let outputs = (0..self.outputs.len()).map(|output| self.output(output, &cases, &results));
        let name = &self.build.name;
        let Settled { ranges, inputs } = settled;
        Ok(Function {
            signature: signature.cloned(),
            inputs: self.inputs.iter().zip(inputs).map(input).collect(),
            outputs: outputs.collect::<Result<_>>()?,
            state: self.state.iter().map(variable).collect(),
            export: Export {
                prefix: signature.map_or_else(|| name.clone(), |signature| format!("{name}_{signature}")),
                sizes: ranges.iter().enumerate().map(|(index, range)| range.symbol(index)).collect(),
                cases,
            },
            ranges,
        })
    }

    /// An output as large as any case gives it. `results` has each case's shapes.
    fn output(&self, output: usize, cases: &[Case], results: &[Vec<Shape>]) -> Result<Parameter> {
        let name = self.outputs[output].clone();
        let mut shape = results[0][output].clone();
        for other in results.iter().map(|results| &results[output]) {
            let is_alike = other.element == shape.element && other.rank() == shape.rank();
            ensure!(is_alike, "output '{name}' is {shape} in some calls and {other} in others");
            shape.dims.iter_mut().zip(&other.dims).for_each(|(most, &size)| *most = size.max(*most));
        }
        let sizes = Some(fixed(&shape.dims)).filter(|sizes| cases.iter().all(|case| case.outputs[output] == *sizes));
        Ok(Parameter { name, shape, sizes })
    }

    /// A model that does not lower, as a merged decoder does not, is tried for each value of its boolean inputs.
    fn programs(&self, settled: &Settled) -> Result<Vec<(Switches, Bounded)>> {
        let covered = |switches: Switches| -> Result<Vec<_>> {
            let programs = cover(&settled.ranges, &|request| self.lower(settled, &switches, request))?;
            Ok(programs.into_iter().map(|program| (switches.clone(), program)).collect())
        };
        let is_flag =
            |(element, sizes): &(_, Sizes)| *element == ElementType::Bool && sizes.iter().all(|it| *it == Size::ONE);
        let flags: Vec<_> = (0..settled.inputs.len()).filter(|&input| is_flag(&settled.inputs[input])).collect();
        let can_split = (1..=MAX_SWITCHES).contains(&flags.len()) && self.model.graph().is_some();
        let error = match covered(Vec::new()) {
            Err(error) if error.kind == ErrorKind::Unsupported && can_split => error,
            outcome => return outcome,
        };
        let mut programs = Vec::new();
        for bits in 0..1 << flags.len() {
            match covered(flags.iter().enumerate().map(|(bit, &input)| (input, bits >> bit & 1 == 1)).collect()) {
                // These sizes may suit only one of the branches.
                Err(error) if error.kind == ErrorKind::Invalid => {}
                found => programs.extend(found?),
            }
        }
        if programs.is_empty() { Err(error) } else { Ok(programs) }
    }

    fn lower(&self, settled: &Settled, switches: &Switches, request: &Request) -> Result<Bounded> {
        let within = |size: &Size| size.substitute(|symbol| request.symbols[symbol.index as usize].into());
        let input =
            |(element, sizes): &(_, Sizes)| luffer_graph::Argument::sized(*element, sizes.iter().map(within).collect());
        let state = self.state.iter().map(|(_, value)| luffer_graph::Argument::Shape(value.shape().clone()));
        let mut arguments: Vec<_> = settled.inputs.iter().map(input).chain(state).collect();
        for &(input, value) in switches {
            let flag = Tensor::from_bools(&arguments[input].shape().dims, [value])?;
            arguments[input] = luffer_graph::Argument::Constant(flag);
        }
        let nodes = if let Scope::Nodes(_, cluster) = &self.scope { Some(&**cluster) } else { None };
        let form = &self.model.0.form;
        let mut program = match request.symbols.iter().all(|symbol| symbol.least == symbol.most) {
            true => exact(Arc::unwrap_or_clone(form.lower(nodes, &arguments, Checks::default())?), request),
            false => form.lower_bounded(nodes, &arguments, request, Checks::default())?,
        };
        if let Scope::Results(fetches) = &self.scope
            && !fetches.iter().copied().eq(0..program.boundary.results.len())
        {
            let (b, parameters) = Builder::new(program.computation.parameter_shapes().iter().cloned())?;
            let results = b.inline(&program.computation, &parameters)?;
            program.computation = b.finish(fetches.iter().map(|&fetch| results[fetch]).collect::<Vec<_>>())?;
            program.boundary.results = fetches.iter().map(|&fetch| program.boundary.results[fetch].clone()).collect();
        }
        Ok(program)
    }

    /// The case, and the shapes of its results.
    fn case(&self, switches: Switches, program: Bounded) -> Result<(Case, Vec<Shape>)> {
        let Bounded { computation, boundary, guards, .. } = program;
        let mut state = boundary.results[self.outputs.len()..].iter().zip(&self.state);
        if let Some((_, (name, _))) = state.find(|(extent, _)| !extent.is_static()) {
            return Err(unsupported!("the shape of variable '{name}' would depend on the sizes of a call"));
        }
        let open = Some(&boundary).filter(|it| it.symbols.iter().any(|symbol| symbol.least < symbol.most));
        let variants = self.levels.iter().map(|(target, service)| self.variant(&computation, open, *target, service));
        let variants = variants.collect::<Result<_>>()?;
        let outputs = boundary.results.into_iter().take(self.outputs.len()).map(|extent| extent.sizes).collect();
        let case = Case { ranges: boundary.symbols, guards, switches, outputs, variants };
        Ok((case, computation.result_shapes().cloned().collect()))
    }

    fn variant(
        &self,
        computation: &Computation,
        boundary: Option<&Boundary>,
        target: Target,
        service: &Service,
    ) -> Result<Variant> {
        let tensors: Vec<_> = match &self.scope {
            Scope::Nodes(graph, cluster) => {
                cluster.weights().iter().filter_map(|&id| graph.weight(id)).cloned().collect()
            }
            Scope::Results(_) => Vec::new(),
        };
        let (first_state, first_weight) = (self.inputs.len(), self.inputs.len() + self.state.len());
        let options = Options {
            weights: (first_weight..first_weight + tensors.len()).collect(),
            donations: (first_state..first_weight).zip(self.outputs.len()..).collect(),
            boundary: boundary.cloned(),
            has_library: false,
            ..Options::new(target)
        };
        let artifact = luffer_codegen::compile(computation, &options)?;
        if let Some(call) = artifact.library_calls.first() {
            return Err(needs_library(computation, &call.op));
        }
        if !options.donations.iter().all(|donation| artifact.donations.contains(donation)) {
            return Err(Error::new(ErrorKind::Internal, "the code cannot update a variable in place"));
        }
        let weights = Weights { model: self.model.name(), tensors: &tensors };
        let (prepared, _) = self.prepared.resolve(service, self.runtime.context(), &artifact, weights)?;
        self.kept.borrow_mut().extend(prepared.iter().cloned());
        let mut prepared = prepared.into_iter();
        let bind = |argument| match argument {
            Argument::Parameter(index) if index < first_state => Binding::Input(index),
            Argument::Parameter(index) if index < first_weight => {
                Binding::Output(index - first_state + self.outputs.len())
            }
            Argument::Parameter(index) => Binding::Data(tensors[index - first_weight].clone()),
            Argument::Sizes => Binding::Sizes,
            Argument::Constant(tensor) => Binding::Data(tensor),
            Argument::Prepared { .. } => Binding::Data(Tensor::clone(&prepared.next().expect("each one is prepared"))),
        };
        let inputs = artifact.arguments.into_iter().map(bind).collect();
        Ok(Variant { target, code: artifact.code, inputs, workspace_bytes: artifact.workspace_bytes })
    }
}

/// A computation of fixed shapes, as the program for ranges that have one size each.
fn exact(computation: Computation, request: &Request) -> Bounded {
    let extent = |shape: &Shape| Extent::dense(shape.dims.iter().copied());
    let boundary = Boundary {
        symbols: request.symbols.clone(),
        parameters: computation.parameter_shapes().iter().map(extent).collect(),
        results: computation.result_shapes().map(extent).collect(),
    };
    Bounded { computation, boundary, guards: Vec::new(), pins: Vec::new() }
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
            (CpuLevel::Avx2Vnni, Level::Baseline) => Level::Avx2Vnni,
            (CpuLevel::Avx512Vnni, Level::Baseline) => Level::Avx512Vnni,
            (CpuLevel::DotProd | CpuLevel::I8mm, Level::Neon) if cpus.len() > 1 => {
                return Err(invalid!("an object for {platform} has one CPU level"));
            }
            (CpuLevel::DotProd, Level::Neon) => Level::NeonDotProd,
            (CpuLevel::I8mm, Level::Neon) => Level::NeonI8mm,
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
        "a shape depends on the values of '{}', and an object's shapes follow from its inputs' shapes",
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
