//! Making a plan: clustering a graph, and wiring the parts together.

use std::sync::Arc;

use luffer_device::{Device, Kernel};
use luffer_graph::{Cluster, Graph, Node, NodeId, Origin, TensorId};
use luffer_hlo::{Result, invalid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::fallback::Splittable;
use super::node::NodeKernel;
use super::{Destination, Operand, Plan, Step, Work};
use crate::cluster::{ClusterKernel, Source};
use crate::model::nodes_within;
use crate::partition::{Candidate, Part, partition};
use crate::sizes::Dynamic;
use crate::{Model, Service};

/// What a plan for a graph is to do.
#[derive(Clone)]
pub(crate) struct Request {
    pub service: Service,
    pub model: Model,
    /// For nodes that name none.
    pub device: usize,
    /// Those that the fetches and targets need, in order.
    pub nodes: Vec<NodeId>,
    pub feeds: Vec<TensorId>,
    pub fetches: Vec<TensorId>,
    /// The fetches that are halves, and go to further nodes rather than to the user.
    pub unrounded: FxHashSet<TensorId>,
    pub donated: FxHashSet<TensorId>,
    /// Further nodes to keep out of clusters, and why.
    pub excluded: FxHashMap<NodeId, String>,
    pub dynamic: Dynamic,
    /// Whether the model is a subgraph, whose inputs come from control flow.
    pub is_body: bool,
    /// The weights that the session feeds, which are therefore no weights to a subgraph either.
    pub replaced: FxHashSet<TensorId>,
}

impl Request {
    pub fn new(service: &Service, model: &Model, device: usize) -> Self {
        let (service, model) = (service.clone(), model.clone());
        let (nodes, feeds, fetches, unrounded, donated, excluded, dynamic, replaced) = Default::default();
        let is_body = false;
        Self { service, model, device, nodes, feeds, fetches, unrounded, donated, excluded, dynamic, is_body, replaced }
    }

    /// A request for part of the same work, on a device: it has no nodes, feeds or fetches yet.
    pub fn part(&self, device: usize) -> Self {
        let Self { service, model, dynamic, is_body, replaced, .. } = self;
        Self {
            dynamic: dynamic.clone(),
            is_body: *is_body,
            replaced: replaced.clone(),
            ..Self::new(service, model, device)
        }
    }

    pub fn graph(&self) -> &Graph {
        self.model.graph().expect("only graphs are clustered")
    }

    fn candidate(&self, id: NodeId) -> Result<Candidate> {
        let (node, devices) = (self.graph().node(id), self.service.devices());
        let device = match &node.device {
            Some(name) => self.service.device_number(name).map_err(|error| node.blame(error))?,
            None => self.device,
        };
        let obstacle = self.excluded.get(&id).cloned().or_else(|| self.obstacle(node, &*devices[device]));
        Ok(Candidate { id, device, obstacle })
    }

    fn obstacle(&self, node: &Node, device: &dyn Device) -> Option<String> {
        let by_choice = |node: &Node| match node.opted_out {
            true => Some("it opted out"),
            false => NodeKernel::is_registered(&self.service, node, device).then_some("a registered kernel runs it"),
        };
        let holding = |inner: &Node| Some(format!("it holds node '{}', and {}", inner.name, by_choice(inner)?));
        by_choice(node).map(String::from).or_else(|| node.obstacle()).or_else(|| nodes_within(node).find_map(holding))
    }
}

impl Plan {
    /// The plan of an HLO program, which is one cluster.
    pub fn of_program(request: &Request, fetches: &[usize], donated: &[usize]) -> Self {
        let Request { service, model, device, .. } = request;
        let cluster = ClusterKernel::shared(service, Source::of_program(request, donated));
        let (inputs, slot_count) = (model.inputs().len(), model.inputs().len() + model.outputs().len());
        let slot = |slot| Operand::Slot { slot, is_last: false };
        let step = Step {
            work: Work::Cluster(cluster.clone(), None),
            device: service.devices()[*device].clone(),
            kernel: cluster,
            inputs: (0..inputs).map(slot).collect(),
            results: (inputs..slot_count).map(Destination::Slot).collect(),
            after: Vec::new(),
            overlaps: false,
        };
        Self::new(vec![step], inputs, slot_count, fetches.iter().map(|fetch| slot(inputs + fetch)).collect())
    }

    pub fn of_graph(request: &Request) -> Result<Self> {
        let fed: FxHashSet<_> = request.feeds.iter().copied().collect();
        let candidates = request.nodes.iter().map(|&id| request.candidate(id)).collect::<Result<_>>()?;
        let parts = partition(request.graph(), candidates, &fed, &request.service.0.config);
        let mut wiring = Wiring::new(request, &parts);
        let mut steps =
            parts.into_iter().enumerate().map(|(at, part)| wiring.step(at, part)).collect::<Result<Vec<_>>>()?;
        let outputs = request.fetches.iter().map(|&id| wiring.operand(id)).collect::<Result<_>>()?;

        // Two clusters on one device would only fight over its threads.
        for position in 1..steps.len() {
            let [step, next] = steps.get_disjoint_mut([position - 1, position]).expect("they are neighbours");
            let may_wait = step.overlaps || !Arc::ptr_eq(&step.device, &next.device);
            step.overlaps = may_wait && !next.after.contains(&(position - 1)) && step.variables().next().is_none();
        }
        if let Some(last) = steps.last_mut() {
            last.overlaps = false;
        }
        let rounds = |id: &TensorId| request.graph().tensor(*id).is_half && !request.unrounded.contains(id);
        let halves = (0..request.fetches.len()).filter(|&output| rounds(&request.fetches[output])).collect();
        Ok(Self { halves, ..Self::new(steps, request.feeds.len(), wiring.writers.len(), outputs) })
    }

    fn new(mut steps: Vec<Step>, input_count: usize, slot_count: usize, mut outputs: Vec<Operand>) -> Self {
        let mut is_read = vec![false; slot_count];
        for operand in steps.iter_mut().flat_map(|step| &mut step.inputs).chain(&mut outputs).rev() {
            if let Operand::Slot { slot, is_last } = operand {
                *is_last = !std::mem::replace(&mut is_read[*slot], true);
            }
        }
        for result in steps.iter_mut().flat_map(|step| &mut step.results) {
            if matches!(result, Destination::Slot(slot) if !is_read[*slot]) {
                *result = Destination::Unread;
            }
        }
        let are = |operands: &[Operand], slots: std::ops::Range<usize>| {
            let slot = |operand: &Operand| if let Operand::Slot { slot, .. } = operand { Some(*slot) } else { None };
            operands.iter().map(slot).eq(slots.map(Some))
        };
        let is_direct = matches!(&steps[..], [step] if are(&step.inputs, 0..input_count)
            && are(&outputs, input_count..input_count + step.results.len()));
        Self { steps, slot_count, outputs, halves: Vec::new(), is_direct }
    }
}

/// Gives slots to tensors as the parts meet them.
struct Wiring<'a> {
    request: &'a Request,
    graph: &'a Graph,
    /// For each node of the graph, the part that holds it.
    homes: Vec<usize>,
    /// The tensors that leave their part, each with its rank among that part's results: fetches first, in order.
    exports: FxHashMap<TensorId, usize>,
    /// The halves among them that nodes are yet to read.
    unrounded: FxHashSet<TensorId>,
    /// Where each tensor is by now. A variable is here only if it is fed.
    slots: FxHashMap<TensorId, usize>,
    /// For each slot, the step that writes it.
    writers: Vec<Option<usize>>,
}

impl<'a> Wiring<'a> {
    fn new(request: &'a Request, parts: &[Part]) -> Self {
        let graph = request.graph();
        let mut homes = vec![usize::MAX; graph.nodes().len()];
        for (position, part) in parts.iter().enumerate() {
            part.nodes.iter().for_each(|id| homes[id.index()] = position);
        }
        let crossing = request.nodes.iter().flat_map(|&reader| {
            let homes = &homes;
            let is_foreign = move |&&id: &&TensorId| {
                graph.producer(id).is_some_and(|node| homes[node.index()] != homes[reader.index()])
            };
            graph.node(reader).inputs.iter().flatten().filter(is_foreign)
        });
        let slots: FxHashMap<_, _> = request.feeds.iter().copied().zip(0..).collect();
        let halves = crossing.clone().filter(|&&id| graph.tensor(id).is_half);
        let unrounded = halves.chain(&request.unrounded).copied().collect();
        let mut exports = FxHashMap::default();
        for (rank, &id) in request.fetches.iter().chain(crossing).filter(|id| !slots.contains_key(id)).enumerate() {
            exports.entry(id).or_insert(rank);
        }
        Self { request, graph, homes, exports, unrounded, slots, writers: vec![None; request.feeds.len()] }
    }

    fn step(&mut self, position: usize, part: Part) -> Result<Step> {
        let service = &self.request.service;
        let (graph, device) = (self.graph, service.devices()[part.device].clone());
        let nodes = || part.nodes.iter().map(|&id| graph.node(id));
        let mut written: Vec<_> = nodes().filter_map(Node::written_variable).collect();
        written.sort();
        written.dedup();

        let (work, kernel, inputs, outputs, overlaps): (_, Arc<dyn Kernel>, Vec<_>, Vec<_>, _) = match part.obstacle {
            Some(reason) => {
                let (id, node) = (part.nodes[0], graph.node(part.nodes[0]));
                let kernel = Arc::new(NodeKernel::new(self.request.part(part.device), id)?);
                let (inputs, is_users) = (node.inputs.iter().flatten().copied().collect(), kernel.is_users());
                (Work::Node(kernel.clone(), reason), kernel, inputs, [&written[..], &node.outputs].concat(), is_users)
            }
            None => {
                let cluster = self.cluster(&part.nodes, &written);
                let (inputs, outputs) = (cluster.inputs().to_vec(), cluster.outputs().to_vec());
                let donors = self.donors(&inputs, &written);
                let cluster = ClusterKernel::shared(service, Source::of_nodes(self.request, cluster, donors));
                let splittable = || Arc::new(Splittable::new(self.request.part(part.device), cluster.clone()));
                let splittable = cluster.source.can_split.then(splittable);
                let kernel: Arc<dyn Kernel> = match &splittable {
                    Some(splittable) => splittable.clone(),
                    None => cluster.clone(),
                };
                (Work::Cluster(cluster, splittable), kernel, inputs, outputs, false)
            }
        };

        let controls = nodes().flat_map(|node| &node.control_inputs).map(|id| self.homes[id.index()]);
        let sources = inputs.iter().filter_map(|id| self.writers[*self.slots.get(id)?]);
        let mut after: Vec<_> = controls.chain(sources).filter(|&earlier| earlier < position).collect();
        after.sort_unstable();
        after.dedup();
        let operands = inputs.iter().map(|&id| self.operand(id)).collect::<Result<_>>()?;
        let results = outputs.iter().map(|&id| self.destination(id, position, &inputs)).collect();
        Ok(Step { work, device, kernel, inputs: operands, results, after, overlaps })
    }

    /// Its first outputs are the variables that it writes.
    fn cluster(&self, nodes: &[NodeId], written: &[TensorId]) -> Cluster {
        let members = || nodes.iter().map(|&id| self.graph.node(id));
        let is_fed = |id: &&TensorId| self.slots.get(id).is_some_and(|&slot| slot < self.request.feeds.len());
        let mut fed: Vec<_> = members().flat_map(|node| node.inputs.iter().flatten()).filter(is_fed).copied().collect();
        fed.sort_by_key(|id| self.slots[id]);
        fed.dedup();
        let outputs = members().flat_map(|node| &node.outputs).copied();
        let mut exported: Vec<_> = outputs.filter(|id| self.exports.contains_key(id)).collect();
        exported.sort_by_key(|id| self.exports[id]);
        let unrounded = exported.iter().copied().filter(|id| self.unrounded.contains(id)).collect();
        Cluster::with_inputs(self.graph, nodes, &fed, &[written, &exported].concat()).leaving_unrounded(unrounded)
    }

    fn donors(&self, inputs: &[TensorId], written: &[TensorId]) -> Vec<(usize, Option<usize>)> {
        let inputs = || inputs.iter().enumerate();
        let updated = inputs().filter_map(|(input, id)| Some((input, Some(written.binary_search(id).ok()?))));
        let is_donated = |id| self.request.donated.contains(id) && written.binary_search(id).is_err();
        updated.chain(inputs().filter(|(_, id)| is_donated(id)).map(|(input, _)| (input, None))).collect()
    }

    fn operand(&self, id: TensorId) -> Result<Operand> {
        let tensor = self.graph.tensor(id);
        match (self.slots.get(&id), &tensor.origin) {
            (Some(&slot), _) => Ok(Operand::Slot { slot, is_last: false }),
            (None, Origin::Weight(weight)) => Ok(Operand::Weight(weight.clone())),
            (None, Origin::Variable(_)) => Ok(Operand::Variable(self.request.model.0.variables[&id].clone())),
            (None, Origin::Input | Origin::Node(_)) => {
                Err(invalid!("input '{}' is needed, and is not fed", tensor.name))
            }
        }
    }

    fn destination(&mut self, id: TensorId, step: usize, inputs: &[TensorId]) -> Destination {
        match (self.request.model.0.variables.get(&id), self.slots.contains_key(&id)) {
            (Some(variable), false) => {
                let input = inputs.iter().position(|&input| input == id).expect("a written variable is an input");
                Destination::Variable(variable.clone(), input)
            }
            // The value that is fed stands.
            (None, true) => Destination::Unread,
            _ => {
                self.slots.insert(id, self.writers.len());
                self.writers.push(Some(step));
                Destination::Slot(self.writers.len() - 1)
            }
        }
    }
}
