//! A set of nodes that lowers to one computation.

use luffer_hlo::size::{Bounded, Request, fixed};
use luffer_hlo::{
    Builder, Computation, ElementType, Error, ErrorKind, Result, Shape, Size, Sizes, Tensor, Value, ensure,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Checks, Operands, fold_or_lower, is_small};
use crate::{Graph, NodeId, Operand, TensorId, Use};

/// What a signature says of one input of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    Shape(Shape),
    /// Required for inputs that are [`Use::Constant`].
    Constant(Tensor),
    /// A tensor with run-time sizes, for [`Cluster::lower_bounded`]. `shape` is their capacity.
    Sized {
        shape: Shape,
        sizes: Sizes,
    },
    /// A small tensor of integers whose elements are sizes, for [`Cluster::lower_bounded`]. It can stand for a
    /// constant.
    Sizes {
        shape: Shape,
        values: Vec<Size>,
    },
}

impl Argument {
    pub fn sized(element: ElementType, sizes: Sizes) -> Self {
        let shape = Shape { element, dims: sizes.iter().map(Size::capacity).collect() };
        if sizes.iter().all(Size::is_constant) { Self::Shape(shape) } else { Self::Sized { shape, sizes } }
    }

    pub fn sizes(&self) -> Sizes {
        if let Self::Sized { sizes, .. } = self { sizes.clone() } else { fixed(&self.shape().dims) }
    }

    /// With run-time sizes, the capacity.
    pub fn shape(&self) -> &Shape {
        match self {
            Self::Shape(shape) | Self::Sized { shape, .. } | Self::Sizes { shape, .. } => shape,
            Self::Constant(tensor) => tensor.shape(),
        }
    }
}

/// A tensor's number within a cluster, so that lowering costs nothing for the rest of the graph.
type Slot = usize;

#[derive(Debug)]
struct Step {
    node: NodeId,
    inputs: SmallVec<[Option<Slot>; 3]>,
    results: SmallVec<[Slot; 2]>,
    /// A result decides a shape, so the node is evaluated during lowering.
    demanded: bool,
}

/// Nodes, analysed once and lowered for each signature.
///
/// The computation takes [`inputs`](Self::inputs), constant ones included, and then [`weights`](Self::weights). It
/// returns [`outputs`](Self::outputs). A variable is an input like any other, and as an output it has its last value.
#[derive(Debug, Default)]
pub struct Cluster {
    steps: Vec<Step>,
    slot_count: usize,
    inputs: Vec<TensorId>,
    input_slots: Vec<Slot>,
    input_uses: Vec<Use>,
    /// Every weight that is read, and whether it is a parameter.
    weight_slots: Vec<(Slot, Tensor, bool)>,
    weights: Vec<TensorId>,
    outputs: Vec<TensorId>,
    output_slots: Vec<Slot>,
    /// The outputs that are halves, and leave as they are stored. Other halves are rounded.
    unrounded: Vec<TensorId>,
    obstacle: Option<String>,
}

impl Cluster {
    /// `nodes` must be in an order in which they can run.
    pub fn new(graph: &Graph, nodes: &[NodeId], outputs: &[TensorId]) -> Self {
        Self::with_inputs(graph, nodes, &[], outputs)
    }

    /// As [`new`](Self::new), with `first_inputs` leading the inputs. They may be fed weights or nodes' outputs.
    pub fn with_inputs(graph: &Graph, nodes: &[NodeId], first_inputs: &[TensorId], outputs: &[TensorId]) -> Self {
        let mut numbering =
            Numbering { graph, cluster: Self::default(), slots: FxHashMap::default(), weights: Vec::new() };
        for &id in first_inputs {
            numbering.input(id);
        }
        for &id in nodes {
            let node = graph.node(id);
            let inputs = node.inputs.iter().map(|input| input.map(|input| numbering.read(input))).collect();
            let mut results: SmallVec<_> = node.written_variable().iter().map(|&id| numbering.read(id)).collect();
            results.extend(node.outputs.iter().map(|&output| numbering.define(output)));
            numbering.cluster.steps.push(Step { node: id, inputs, results, demanded: false });
        }
        let output_slots = outputs.iter().map(|&output| numbering.read(output)).collect();
        let obstacle = nodes.iter().map(|&id| graph.node(id)).find_map(|node| {
            node.obstacle().map(|reason| format!("it holds node '{}' ({}), and {reason}", node.name, node.op))
        });
        let mut cluster = Self { outputs: outputs.to_vec(), output_slots, obstacle, ..numbering.cluster };

        let (uses, computed_with) = cluster.analyse(graph);
        cluster.input_uses = cluster.input_slots.iter().map(|&slot| uses[slot]).collect();
        for (slot, id, tensor) in numbering.weights {
            let is_parameter = computed_with[slot] && !is_small(tensor.shape());
            cluster.weights.extend(is_parameter.then_some(id));
            cluster.weight_slots.push((slot, tensor.clone(), is_parameter));
        }
        cluster
    }

    /// Spares these outputs their rounding, because later nodes read them.
    pub fn leaving_unrounded(self, unrounded: Vec<TensorId>) -> Self {
        Self { unrounded, ..self }
    }

    pub fn unrounded(&self) -> &[TensorId] {
        &self.unrounded
    }

    /// Finds, from the last node back, the most that is needed of each slot, and whether instructions read it.
    fn analyse(&mut self, graph: &Graph) -> (Vec<Use>, Vec<bool>) {
        let mut uses = vec![Use::Shape; self.slot_count];
        let mut computed_with = vec![false; self.slot_count];
        for &slot in &self.output_slots {
            (uses[slot], computed_with[slot]) = (Use::Data, true);
        }
        for step in self.steps.iter_mut().rev() {
            step.demanded = step.results.iter().any(|&slot| uses[slot] == Use::Constant);
            for (&slot, (_, usage)) in step.inputs.iter().flatten().zip(graph.node(step.node).uses()) {
                let usage = if step.demanded && usage == Use::Data { Use::Constant } else { usage };
                uses[slot] = uses[slot].max(usage);
                computed_with[slot] |= usage == Use::Data;
            }
        }
        (uses, computed_with)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.steps.iter().map(|step| step.node)
    }

    /// The tensors that come from outside, weights aside.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// What lowering needs of each of the inputs.
    pub fn input_uses(&self) -> &[Use] {
        &self.input_uses
    }

    /// The weights that are parameters. Small ones are constants instead.
    pub fn weights(&self) -> &[TensorId] {
        &self.weights
    }

    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// Why some node cannot be lowered.
    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    /// `graph` is the one that the cluster was made from, and `arguments` has an entry for each input.
    pub fn lower(&self, graph: &Graph, checks: Checks, arguments: &[Argument]) -> Result<Computation> {
        let shapes =
            arguments.iter().map(Argument::shape).chain(self.weight_parameters().map(|(_, weight)| weight.shape()));
        let (b, parameters) = Builder::new(shapes.cloned())?;
        let results = self.lower_onto(&b, graph, checks, arguments, &parameters, &Size::clone)?;
        b.finish(results)
    }

    /// As [`lower`](Self::lower), for arguments in terms of the request's symbols.
    ///
    /// An error of any kind means only that these ranges cannot be had: the exact shapes may still lower.
    pub fn lower_bounded(
        &self,
        graph: &Graph,
        checks: Checks,
        arguments: &[Argument],
        request: &Request,
    ) -> Result<Bounded> {
        let inputs = arguments.iter().map(|argument| (argument.shape().element, argument.sizes()));
        let weights = self.weight_parameters().map(|(_, weight)| (weight.element(), fixed(weight.dims())));
        Bounded::build(request, &inputs.chain(weights).collect::<Vec<_>>(), |b, parameters, bindings| {
            self.lower_onto(b, graph, checks, arguments, parameters, &|size| bindings.apply(size))
        })
    }

    /// Each with its slot.
    fn weight_parameters(&self) -> impl Iterator<Item = (Slot, &Tensor)> {
        self.weight_slots.iter().filter(|(.., is_parameter)| *is_parameter).map(|(slot, weight, _)| (*slot, weight))
    }

    fn lower_onto(
        &self,
        b: &Builder,
        graph: &Graph,
        checks: Checks,
        arguments: &[Argument],
        parameters: &[Value],
        bind: &dyn Fn(&Size) -> Size,
    ) -> Result<Vec<Value>> {
        let input = |(argument, &parameter): (&Argument, &Value)| match argument {
            Argument::Constant(tensor) if is_small(tensor.shape()) => Ok(tensor.clone().into()),
            Argument::Constant(tensor) => Ok(Operand { value: Some(parameter), ..tensor.clone().into() }),
            Argument::Sizes { shape, values } => {
                Operand::of_sizes(shape.element, &shape.dims, &values.iter().map(bind).collect::<Sizes>())
            }
            Argument::Shape(_) | Argument::Sized { .. } => Ok(Operand::computed(b, parameter)),
        };
        let inputs = arguments.iter().zip(parameters).map(input).collect::<Result<Vec<_>>>()?;
        let mut slots = self.fill_slots(inputs.into_iter())?;
        for ((slot, weight), &parameter) in self.weight_parameters().zip(&parameters[arguments.len()..]) {
            slots[slot] = Some(Operand { value: Some(parameter), ..weight.clone().into() });
        }
        self.run(b, graph, checks, slots)?.iter().map(|result| result.value(b)).collect()
    }

    /// Adds the nodes to a computation that is being built. Weights become constants.
    pub(super) fn inline(&self, b: &Builder, graph: &Graph, checks: Checks, inputs: &[Operand]) -> Result<Operands> {
        self.run(b, graph, checks, self.fill_slots(inputs.iter().cloned())?)
    }

    fn fill_slots(&self, inputs: impl ExactSizeIterator<Item = Operand>) -> Result<Vec<Option<Operand>>> {
        ensure!(inputs.len() == self.inputs.len(), "expected {} inputs, found {}", self.inputs.len(), inputs.len());
        let mut slots = vec![None; self.slot_count];
        self.input_slots.iter().zip(inputs).for_each(|(&slot, input)| slots[slot] = Some(input));
        self.weight_slots.iter().for_each(|(slot, tensor, _)| slots[*slot] = Some(tensor.clone().into()));
        Ok(slots)
    }

    fn run(&self, b: &Builder, graph: &Graph, checks: Checks, mut slots: Vec<Option<Operand>>) -> Result<Operands> {
        for step in &self.steps {
            let node = graph.node(step.node);
            let inputs = step.inputs.iter().map(|slot| slots[(*slot)?].clone()).collect();
            let results = fold_or_lower(b, checks, node, inputs, step.demanded).map_err(|error| node.blame(error))?;
            step.results.iter().zip(results).for_each(|(&slot, result)| slots[slot] = Some(result));
        }
        let missing = || Error::new(ErrorKind::Internal, "an output of a cluster was never computed");
        let output = |(&slot, id): (&Slot, &TensorId)| {
            let stored = slots[slot].clone().ok_or_else(missing)?;
            let rounds = graph.tensor(*id).is_half && !self.unrounded.contains(id);
            if rounds { stored.half_as(b, ElementType::F16, Use::Data) } else { Ok(stored) }
        };
        self.output_slots.iter().zip(&self.outputs).map(output).collect()
    }
}

/// Gives slots to tensors as a cluster's nodes meet them.
struct Numbering<'a> {
    graph: &'a Graph,
    cluster: Cluster,
    slots: FxHashMap<TensorId, Slot>,
    weights: Vec<(Slot, TensorId, &'a Tensor)>,
}

impl Numbering<'_> {
    /// A new slot. A tensor that is fed keeps the slot that it has, so what its node computes goes unread.
    fn define(&mut self, id: TensorId) -> Slot {
        let slot = self.cluster.slot_count;
        self.cluster.slot_count += 1;
        self.slots.entry(id).or_insert(slot);
        slot
    }

    fn input(&mut self, id: TensorId) -> Slot {
        let slot = self.define(id);
        self.cluster.inputs.push(id);
        self.cluster.input_slots.push(slot);
        slot
    }

    fn read(&mut self, id: TensorId) -> Slot {
        if let Some(&slot) = self.slots.get(&id) {
            return slot;
        }
        let Some(tensor) = self.graph.weight(id) else { return self.input(id) };
        let slot = self.define(id);
        self.weights.push((slot, id, tensor));
        slot
    }
}
