//! A model that is ready to run.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use luffer_device::{Device, Event, Kernel, KernelContext, Launch, Outcome, RunOptions};
use luffer_graph::{Graph, NodeId, Origin, TensorId};
use luffer_hlo::{Result, Tensor, ensure, invalid};
use luffer_runtime::{Busy, enter};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::form::Form;
use crate::names::{abridged, check_names};
use crate::plan::{Plan, Request, Step, Work};
use crate::sizes::Dynamic;
use crate::{Lowered, Model, Port, Service};

/// What a [`Session`] takes, gives and does. Tensors and nodes go by their names in the model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// Tensors to feed, which may be weights or nodes' outputs. The inputs that are still needed follow them.
    pub feeds: Vec<String>,
    /// In place of the model's outputs, unless both this and `targets` are empty.
    pub fetches: Vec<String>,
    /// Nodes to run for their effect on variables.
    pub targets: Vec<String>,
    /// Inputs whose memory an output may take, if [`Session::run_with`] is given the only reference to it.
    pub donated: Vec<String>,
    /// Nodes or ops to keep out of clusters.
    pub uncompiled: Vec<String>,
    /// For nodes that name no device. By default, the service's first.
    pub device: Option<String>,
    /// Sizes that are run-time sizes from the first call on, in any mode: a symbolic dimension, one dimension of an
    /// input as in `x[1]`, or all that an input leaves open. With a maximum, one compile serves every size from 2 up to
    /// it.
    pub dynamic: Vec<(String, Option<usize>)>,
}

macro_rules! list_setters {
    ($($setter:ident $field:ident,)*) => {$(
        #[doc = concat!("Adds to [`", stringify!($field), "`](Self::", stringify!($field), ").")]
        pub fn $setter(mut self, name: impl Into<String>) -> Self {
            self.$field.push(name.into());
            self
        }
    )*};
}

impl SessionOptions {
    list_setters! { feed feeds, fetch fetches, target targets, donate donated, keep_uncompiled uncompiled, }

    /// Adds to [`dynamic`](Self::dynamic).
    pub fn dynamic_size(mut self, name: impl Into<String>, most: Option<usize>) -> Self {
        self.dynamic.push((name.into(), most));
        self
    }

    /// Sets [`device`](Self::device).
    pub fn on_device(self, name: impl Into<String>) -> Self {
        Self { device: Some(name.into()), ..self }
    }
}

/// A model with fixed feeds and fetches. Any number of threads may run it at once, and clones share everything.
#[derive(Clone)]
pub struct Session(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub service: Service,
    pub model: Model,
    pub plan: Plan,
    pub device: Arc<dyn Device>,
    pub options: SessionOptions,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Session {
    /// Opens a model on [`Service::global`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Service::global()?.session(&Model::open(path)?)
    }

    pub(crate) fn new(service: &Service, model: &Model, options: &SessionOptions) -> Result<Self> {
        let _busy = Busy::begin()?;
        let device = options.device.as_deref().map_or(Ok(0), |name| service.device_number(name))?;
        let dynamic = Dynamic::new(&options.dynamic, model.inputs())?;
        let request = Request { dynamic, ..Request::new(service, model, device) };
        let (plan, inputs, outputs) = match &model.0.form {
            Form::Graph(graph) => plan_graph(request, graph, options)?,
            #[cfg(feature = "stablehlo")]
            Form::StableHlo(module) => plan_program(request, module.donated()?, options)?,
            Form::Hlo(_) | Form::Function(_) => plan_program(request, Vec::new(), options)?,
        };
        let (service, model, device) = (service.clone(), model.clone(), service.devices()[device].clone());
        Ok(Self(Arc::new(Contents { service, model, plan, device, options: options.clone(), inputs, outputs })))
    }

    /// A session that takes the same inputs and gives these tensors. It shares this one's prepared weights.
    pub fn fetching(&self, fetches: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let feeds = self.inputs().iter().map(|port| port.name.clone()).collect();
        let fetches: Vec<_> = fetches.into_iter().map(Into::into).collect();
        ensure!(!fetches.is_empty(), "expected at least one output");
        self.service().session_with(self.model(), &SessionOptions { feeds, fetches, ..self.0.options.clone() })
    }

    /// What [`run`](Self::run) takes, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// What [`run`](Self::run) gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.0.model
    }

    /// The service that it runs on.
    pub fn service(&self) -> &Service {
        &self.0.service
    }

    /// Runs the model. The inputs stay as they are.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.run(&mut inputs.iter().cloned().collect::<SmallVec<[_; 4]>>(), &RunOptions::default())
    }

    /// As [`run`](Self::run), with inputs by name.
    pub fn run_named<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Tensor)>) -> Result<Vec<Tensor>> {
        self.run_with(by_name(self.inputs(), inputs)?, &RunOptions::default())
    }

    /// As [`run`](Self::run), with cancellation or a profile. Donated inputs may be overwritten.
    pub fn run_with(&self, mut inputs: Vec<Tensor>, options: &RunOptions) -> Result<Vec<Tensor>> {
        self.0.run(&mut inputs, options)
    }

    /// As [`run_with`](Self::run_with), on a thread of the session's device.
    pub fn run_async(&self, inputs: Vec<Tensor>, options: &RunOptions) -> Event {
        let busy = match Busy::begin() {
            Ok(busy) => busy,
            Err(error) => return Event::ready(Err(error)),
        };
        let mut launch = Launch::new(self.kernel(), inputs);
        launch.options = options.clone();
        // A run that is still queued is as lost to a forked child as one that has begun.
        self.0.device.compute_async(launch, Box::new(move |_| drop(busy)))
    }

    /// The whole session as a kernel, for a [`Stream`](luffer_device::Stream).
    pub fn kernel(&self) -> Arc<dyn Kernel> {
        self.0.clone()
    }

    /// Compiles an HLO computation before its first run, and returns the bytes of its code and of its workspace.
    #[doc(hidden)]
    pub fn compile_ahead(&self) -> Result<[usize; 2]> {
        match (&self.model().0.form, &self.0.plan.steps[..]) {
            (Form::Hlo(computation), [Step { work: Work::Cluster(cluster, _), device, .. }]) => {
                enter(|| cluster.compile_ahead(computation.parameter_shapes(), device.resources()))
            }
            _ => Err(invalid!("only an HLO computation has a signature before its first run")),
        }
    }

    /// What each cluster would compile for these inputs. It runs what is needed to learn that.
    #[doc(hidden)]
    pub fn lower(&self, inputs: &[Tensor]) -> Result<Vec<Lowered>> {
        self.0.check(inputs)?;
        enter(|| self.0.plan.lower(inputs))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.model()).finish()
    }
}

impl Contents {
    fn run(&self, inputs: &mut [Tensor], options: &RunOptions) -> Outcome {
        let _busy = Busy::begin()?;
        self.check(inputs)?;
        self.plan.run(inputs, options)
    }

    pub fn check(&self, inputs: &[Tensor]) -> Result<()> {
        check_count(&self.inputs, inputs.len())?;
        for (Port { name, declared }, found) in self.inputs.iter().zip(inputs) {
            declared.check(found).map_err(|error| error.at(format_args!("input '{name}'")))?;
        }
        Ok(())
    }
}

impl Kernel for Contents {
    fn compute(&self, context: KernelContext, inputs: &mut [Tensor]) -> Outcome {
        self.run(inputs, context.options)
    }
}

type Planned = (Plan, Vec<Port>, Vec<Port>);

fn plan_program(request: Request, mut donated: Vec<usize>, options: &SessionOptions) -> Result<Planned> {
    let model = &request.model;
    let SessionOptions { feeds, fetches, targets, uncompiled, .. } = options;
    ensure!(targets.is_empty() && uncompiled.is_empty(), "an HLO program has no nodes to run or to keep uncompiled");
    let positions = |what, ports, names: &[String]| -> Result<Vec<_>> {
        names.iter().map(|name| position(what, ports, name)).collect()
    };
    let in_order = positions("input", model.inputs(), feeds)?.into_iter().eq(0..feeds.len());
    ensure!(in_order, "an HLO program takes its inputs in their own order");
    donated.extend(positions("input", model.inputs(), &options.donated)?);
    donated.sort_unstable();
    donated.dedup();
    let mut fetches = positions("output", model.outputs(), fetches)?;
    if fetches.is_empty() {
        fetches.extend(0..model.outputs().len());
    }
    let outputs = fetches.iter().map(|&fetch| model.outputs()[fetch].clone()).collect();
    Ok((Plan::of_program(&request, &fetches, &donated), model.inputs().to_vec(), outputs))
}

fn plan_graph(mut request: Request, graph: &Graph, options: &SessionOptions) -> Result<Planned> {
    let find_all = |names: &[String]| names.iter().map(|name| graph.find(name)).collect::<Result<Vec<_>>>();
    let ports = |names: &[String], ids: &[TensorId]| -> Vec<Port> {
        let mut ports: Vec<_> = ids.iter().map(|&id| Port::of(graph, id)).collect();
        ports.iter_mut().zip(names).for_each(|(port, name)| port.name.clone_from(name));
        ports
    };
    request.feeds = find_all(&options.feeds)?;
    let fed: FxHashSet<_> = request.feeds.iter().copied().collect();
    ensure!(fed.len() == request.feeds.len(), "a tensor is fed twice");
    request.replaced = fed.iter().copied().filter(|&id| graph.weight(id).is_some()).collect();
    let is_default = options.fetches.is_empty() && options.targets.is_empty();
    request.fetches = if is_default {
        graph.outputs().to_vec()
    } else {
        options.fetches.iter().map(|name| graph.find_result(name)).collect::<Result<_>>()?
    };
    request.donated = find_all(&options.donated)?.into_iter().collect();
    let targets = options.targets.iter().map(|name| nodes_named(graph, name, false)).collect::<Result<Vec<_>>>()?;
    request.nodes = graph.needed_nodes(&request.fetches, &targets.concat(), |id| fed.contains(&id));
    for name in &options.uncompiled {
        request.excluded.extend(nodes_named(graph, name, true)?.into_iter().map(|id| (id, "it opted out".into())));
    }

    let read = request.nodes.iter().flat_map(|&id| graph.node(id).inputs.iter().flatten()).chain(&request.fetches);
    let needed: FxHashSet<_> = read.filter(|&&id| matches!(graph.tensor(id).origin, Origin::Input)).copied().collect();
    // With nothing chosen, the session takes what the model says that it takes.
    let takes = |id: &TensorId| !fed.contains(id) && (needed.contains(id) || (is_default && fed.is_empty()));
    request.feeds.extend(graph.inputs().iter().copied().filter(takes));

    let mut inputs = ports(&options.feeds, &request.feeds);
    for (port, &id) in inputs.iter_mut().zip(&request.feeds) {
        // What a model says of the shapes within it is often stale.
        port.declared.dims.take_if(|_| graph.producer(id).is_some());
    }
    Ok((Plan::of_graph(&request)?, inputs, ports(&options.fetches, &request.fetches)))
}

fn nodes_named(graph: &Graph, name: &str, or_op: bool) -> Result<Vec<NodeId>> {
    let is_named = |&id: &NodeId| *graph.node(id).name == *name || (or_op && graph.node(id).op.name == name);
    let nodes: Vec<_> = graph.node_ids().filter(is_named).collect();
    ensure!(!nodes.is_empty(), "no node{} is named '{name}'", if or_op { " or op in the model" } else { "" });
    Ok(nodes)
}

/// A tensor for each port, in order.
pub(crate) fn by_name<'a>(ports: &[Port], inputs: impl IntoIterator<Item = (&'a str, Tensor)>) -> Result<Vec<Tensor>> {
    let mut given = vec![None; ports.len()];
    let mut unknown = Vec::new();
    for (name, tensor) in inputs {
        match ports.iter().position(|port| port.name == name) {
            Some(position) => ensure!(given[position].replace(tensor).is_none(), "input '{name}' is given twice"),
            None => unknown.push(name),
        }
    }
    for (_, tensor) in ports.iter().zip(&mut given).filter(|(port, _)| port.declared.is_optional) {
        tensor.get_or_insert_with(Tensor::absent);
    }
    let missing = ports.iter().zip(&given).filter(|(_, tensor)| tensor.is_none());
    check_names(&unknown, &missing.map(|(port, _)| &*port.name).collect::<Vec<_>>())?;
    Ok(given.into_iter().flatten().collect())
}

pub(crate) fn check_count(ports: &[Port], found: usize) -> Result<()> {
    ensure!(ports.len() == found, "expected {} inputs ({}), found {found}", ports.len(), names(ports));
    Ok(())
}

pub(crate) fn position(what: &str, ports: &[Port], name: &str) -> Result<usize> {
    let found = ports.iter().position(|port| port.name == name);
    found.ok_or_else(|| invalid!("no {what} is named '{name}'; expected {}", names(ports)))
}

fn names(ports: &[Port]) -> String {
    abridged(ports.iter().map(|port| &port.name))
}
