//! The kernel of a node that stayed out of clusters: a registered one, or else what its op has built in.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use luffer_device::{Completion, Device, Kernel, KernelContext, KernelDefinition, NodeInfo};
use luffer_device::{OpName, OpSchema, Outcome, Profile, RunOptions};
use luffer_graph::{Graph, Interpreter, Node, NodeId, Runner};
use luffer_hlo::{Result, Shape, Tensor, ensure, unsupported};
use luffer_runtime::{catch_panic, enter};
use parking_lot::Mutex;

use super::body::Body;
use super::{Plan, Request};
use crate::extensions::node_info;
use crate::{Model, Service};

pub(crate) struct NodeKernel {
    site: Site,
    /// It has no nodes, feeds or fetches.
    request: Request,
    info: NodeInfo,
    schema: Option<OpSchema>,
    /// The most preferred first, each created when it is first picked.
    registered: Vec<(KernelDefinition, Instance)>,
    /// For each subgraph.
    bodies: Vec<OnceLock<Result<Body>>>,
}

type Instance = OnceLock<Result<Arc<dyn Kernel>>>;

/// The shapes of a kernel's outputs, if its op has a shape function.
type Promised = Option<Vec<Shape>>;

#[derive(Clone)]
struct Site {
    model: Model,
    id: NodeId,
}

impl NodeKernel {
    pub(super) fn new(request: Request, id: NodeId) -> Result<Self> {
        let (service, device) = (&request.service, request.device);
        let site = Site { model: request.model.clone(), id };
        let node = site.node();
        let definitions = definitions(service, node, &*service.devices()[device]);
        let registered: Vec<_> = definitions.map(|definition| (definition.clone(), OnceLock::new())).collect();
        let schema = service.extensions().kernels.schema(&op_name(node)).cloned();
        let describe = || {
            if !registered.is_empty() {
                return node_info(node, schema.as_ref());
            }
            let (kind, label) = (service.devices()[device].kind(), node.kernel_label.as_deref());
            match label {
                None if is_built_in(node) => Ok(NodeInfo::default()),
                None => Err(unsupported!("no kernel is registered for it on a {kind} device")),
                Some(label) => {
                    Err(unsupported!("no kernel labelled '{label}' is registered for it on a {kind} device"))
                }
            }
        };
        let info = describe().map_err(|error| node.blame(error))?;
        let bodies = node.subgraphs().map(|_| OnceLock::new()).collect();
        Ok(Self { site, request, info, schema, registered, bodies })
    }

    pub fn node(&self) -> &Node {
        self.site.node()
    }

    /// Whether the node asks for a registered kernel, or one outranks what its op has built in.
    pub fn is_registered(service: &Service, node: &Node, device: &dyn Device) -> bool {
        let has_any = !service.extensions().kernels.is_empty();
        node.kernel_label.is_some() || (has_any && definitions(service, node, device).next().is_some())
    }

    /// Whether it may take any time, and do nothing meanwhile.
    pub fn is_users(&self) -> bool {
        !self.registered.is_empty()
    }

    /// The registered kernel for these inputs, and the shapes that it must give; `None` for the built-in one.
    ///
    /// Users' kernels see the types that the model declares.
    fn pick(&self, inputs: &mut [Tensor]) -> Result<Option<(&dyn Kernel, Promised)>> {
        let node = self.site.node();
        if self.is_users() {
            node.round_halves(&mut *inputs)?;
        }
        let Some((definition, kernel)) = self.registered.iter().find(|(definition, _)| definition.accepts(inputs))
        else {
            if is_built_in(node) && node.kernel_label.is_none() {
                return Ok(None);
            }
            let types: Vec<_> = inputs.iter().map(|input| input.element().name()).collect();
            return Err(unsupported!("no kernel is registered for inputs of {}", types.join(", ")));
        };
        let shapes = self.schema.as_ref().map(|schema| schema.output_shapes(&self.info, inputs)).transpose()?;
        let kernel = kernel.get_or_init(|| definition.create(&self.info)).as_ref().map_err(Clone::clone)?;
        Ok(Some((&**kernel, shapes.flatten())))
    }

    fn run_built_in(&self, context: KernelContext, inputs: &[Tensor]) -> Outcome {
        let node = self.site.node();
        let service = &self.request.service;
        let inputs = self.with_gaps(inputs);
        // The interpreter knows no registered kernel, so subgraphs must not go to it.
        if node.op.has_kernel() && (node.obstacle().is_some() || !self.bodies.is_empty()) {
            return node.run_kernel(&inputs, &Bodies { kernel: self, context, first_inputs: None });
        }
        Interpreter { library: &service.library(context), checks: service.checks() }.run_node(node, &inputs)
    }

    /// The inputs, with `None` for those that the node leaves out.
    fn with_gaps(&self, inputs: &[Tensor]) -> Vec<Option<Tensor>> {
        let mut present = inputs.iter();
        self.site.node().inputs.iter().map(|input| input.and_then(|_| present.next().cloned())).collect()
    }

    fn body(&self, position: usize) -> Result<&Body> {
        let graph = self.node().subgraphs().nth(position).expect("the node has this subgraph");
        self.bodies[position]
            .get_or_init(|| Body::new(&self.request, self.node(), graph))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The plan of each subgraph, and its first inputs if it runs when the node is given `inputs`.
    pub fn bodies(&self, inputs: Option<&[Tensor]>) -> Vec<(Result<&Plan>, Option<Vec<Tensor>>)> {
        let first_inputs = Mutex::new(vec![None; self.bodies.len()]);
        if let Some(inputs) = inputs.filter(|_| !self.bodies.is_empty() && self.node().op.has_kernel()) {
            let resources = self.request.service.devices()[self.request.device].resources();
            let options = RunOptions::default();
            let context = KernelContext::new(resources, &options);
            // A subgraph that fails says why when it is explained.
            let _ = self.node().run_kernel(
                &self.with_gaps(inputs),
                &Bodies { kernel: self, context, first_inputs: Some(&first_inputs) },
            );
        }
        let plans = (0..self.bodies.len()).map(|position| self.body(position).map(|body| &body.plan));
        plans.zip(first_inputs.into_inner()).collect()
    }
}

impl Kernel for NodeKernel {
    fn compute(&self, context: KernelContext, inputs: &mut [Tensor]) -> Outcome {
        let (site, start) = (&self.site, Instant::now());
        context.resources.runtime().release_unused_memory(start);
        let outcome = enter(|| match catch_panic(|| self.pick(inputs)).map_err(|error| site.node().blame(error))? {
            Some((kernel, shapes)) => site.check(catch_panic(|| kernel.compute(context, inputs)), shapes),
            None => self.run_built_in(context, inputs),
        });
        // The kernels in its subgraphs have rows of their own.
        site.record(context.options.profile.as_ref().filter(|_| self.bodies.is_empty()), start);
        outcome
    }

    fn compute_async(&self, context: KernelContext, mut inputs: Vec<Tensor>, done: Completion) {
        let Ok(Some((kernel, shapes))) = catch_panic(|| self.pick(&mut inputs)) else {
            return done.finish(context.run(self, &mut inputs));
        };
        let (site, start, RunOptions { profile, .. }) = (self.site.clone(), Instant::now(), context.options.clone());
        let checked = Completion::new(move |outcome| {
            site.record(profile.as_ref(), start);
            done.finish(site.check(outcome, shapes));
        });
        kernel.compute_async(context, inputs, checked);
    }
}

impl Site {
    fn node(&self) -> &Node {
        self.model.graph().expect("only graphs have nodes").node(self.id)
    }

    /// Holds a registered kernel to its node and its op's shape function.
    fn check(&self, outcome: Outcome, shapes: Promised) -> Outcome {
        let node = self.node();
        let checked = outcome.and_then(|mut results| {
            let (expected, found) = (node.outputs.len() + usize::from(node.op.writes_variable), results.len());
            ensure!(expected <= found, "expected {expected} outputs from the kernel, found {found}");
            for (index, (expected, found)) in shapes.iter().flatten().zip(results.iter().map(Tensor::shape)).enumerate()
            {
                ensure!(expected == found, "expected {expected} as output {index} of the kernel, found {found}");
            }
            results.truncate(expected);
            Ok(results)
        });
        checked.map_err(|error| node.blame(error))
    }

    fn record(&self, profile: Option<&Profile>, start: Instant) {
        let Some(profile) = profile else { return };
        profile.add_call(&format!("{}/{}", self.model.0.id, self.id.index()), start, |row| {
            (row.nodes, row.ops) = (vec![self.node().name.to_string()], vec![self.node().op.to_string()]);
            row.kernel = "host".into();
        });
    }
}

/// Runs the subgraphs of control flow on the host as plans of their own, so that their nodes still compile.
struct Bodies<'a> {
    kernel: &'a NodeKernel,
    context: KernelContext<'a>,
    /// Where to note what each plan is first given.
    first_inputs: Option<&'a Mutex<Vec<Option<Vec<Tensor>>>>>,
}

impl Runner for Bodies<'_> {
    fn run(&self, graph: &Arc<Graph>, inputs: &[Tensor]) -> Outcome {
        let Self { kernel, context, first_inputs } = *self;
        context.check_cancelled()?;
        let (expected, found) = (graph.inputs().len(), inputs.len());
        ensure!(expected == found, "expected {expected} inputs to a subgraph, found {found}");
        let Some(position) = kernel.site.node().subgraphs().position(|own| Arc::ptr_eq(own, graph)) else {
            let service = &kernel.request.service;
            return Interpreter { library: &service.library(context), checks: service.checks() }.run(graph, inputs);
        };
        let body = kernel.body(position)?;
        let mut feeds = body.feeds(inputs);
        if let Some(first_inputs) = first_inputs {
            first_inputs.lock()[position].get_or_insert_with(|| feeds.clone());
        }
        body.plan.run(&mut feeds, context.options)
    }
}

fn is_built_in(node: &Node) -> bool {
    node.op.has_lowering() || node.op.has_kernel()
}

fn op_name(node: &Node) -> OpName {
    OpName::new(&node.op.domain, &node.op.name)
}

/// The registered kernels that may run the node, the most preferred first.
fn definitions<'a>(
    service: &'a Service,
    node: &Node,
    device: &dyn Device,
) -> impl Iterator<Item = &'a KernelDefinition> {
    let outranks = |kernel: &KernelDefinition| kernel.priority > 0 || kernel.label.is_some() || !is_built_in(node);
    service.extensions().kernels.kernels(&op_name(node)).iter().filter(move |kernel| {
        kernel.device == device.kind() && kernel.label.as_deref() == node.kernel_label.as_deref() && outranks(kernel)
    })
}
