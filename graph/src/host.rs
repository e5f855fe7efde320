//! Running nodes one at a time on the host: kernels for what HLO cannot express, and the evaluator for the rest.

use std::borrow::Cow;
use std::sync::Arc;

use luffer_hlo::eval::{Library, Plain};
use luffer_hlo::{ElementType, ErrorKind, Result, Shape, Tensor, ensure, invalid, unsupported};

use crate::kind::{HostValues, Interned, KindRule};
use crate::{Attributes, Checks, Graph, Halves, Kind, Node, Origin, TensorId, lower, round_half};

/// Runs the subgraphs of control flow that stays on the host.
pub trait Runner {
    fn run(&self, graph: &Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>>;
}

/// What a host kernel is given.
pub struct Call<'a> {
    pub node: &'a Node,
    pub attrs: Attributes<'a>,
    /// One for each of the node's inputs.
    pub inputs: &'a [Option<Tensor>],
    pub runner: &'a dyn Runner,
}

impl<'a> Call<'a> {
    pub fn optional(&self, index: usize) -> Option<&'a Tensor> {
        self.inputs[..self.inputs.len() - self.node.captures].get(index)?.as_ref()
    }

    pub fn input(&self, index: usize) -> Result<&'a Tensor> {
        self.optional(index).ok_or_else(|| invalid!("input {index} is missing"))
    }

    /// The inputs from `first` on, captures included.
    pub fn inputs_from(&self, first: usize) -> Result<Vec<Tensor>> {
        let present = |index: usize| self.inputs[index].clone().ok_or_else(|| invalid!("input {index} is missing"));
        (first..self.inputs.len()).map(present).collect()
    }
}

impl Node {
    /// Runs the op's host kernel. `inputs` has an entry for each of the node's, and the result for each output.
    pub fn run_kernel(&self, inputs: &[Option<Tensor>], runner: &dyn Runner) -> Result<Vec<Tensor>> {
        let has_strings = || inputs.iter().flatten().any(|input| input.element() == ElementType::String);
        if let HostValues::Interned(rule) = self.op.host_values
            && has_strings()
        {
            return self.run_interned(inputs, rule);
        }
        let run = || {
            self.check_numbers(inputs.iter().flatten().map(Tensor::shape))?;
            let kernel = self.op.kernel.as_ref().ok_or_else(|| unsupported!("no kernel is registered for it"))?;
            ensure!(inputs.len() == self.inputs.len(), "expected {} inputs, found {}", self.inputs.len(), inputs.len());
            let mut inputs = Cow::from(inputs);
            if self.op.halves == Halves::Rounded && !self.half_inputs.is_empty() {
                self.round_halves(inputs.to_mut().iter_mut().flatten())?;
            }
            let call = Call { node: self, attrs: self.attrs(), inputs: &inputs, runner };
            let mut results = kernel(&call)?;
            call.attrs.check_all_read()?;
            let (asked, given) = (self.outputs.len(), results.len());
            ensure!(asked <= given, "expected at most {given} outputs, found {asked}");
            results.truncate(asked);
            Ok(results)
        };
        run().map_err(|error| self.blame(error))
    }

    fn run_interned(&self, inputs: &[Option<Tensor>], rule: KindRule) -> Result<Vec<Tensor>> {
        let table = Interned::new(inputs.iter().flatten());
        let numbers = inputs.iter().map(|input| input.as_ref().map(|input| table.encode(input)).transpose());
        let on_numbers = Self { reads_text: false, ..self.clone() };
        let results = Interpreter::new(&Plain).run_node(&on_numbers, &numbers.collect::<Result<Vec<_>>>()?)?;
        let kind =
            |input: &Option<Tensor>| input.as_ref().map_or(Kind::NUMBERS, |input| Kind::of(&input.shape().into()));
        let kinds: Vec<_> = inputs.iter().map(kind).collect();
        let restore =
            |(index, result)| if rule(self, &kinds, index).is_text { table.decode(&result) } else { Ok(result) };
        results.into_iter().enumerate().map(restore).collect::<Result<_>>().map_err(|error| self.blame(error))
    }

    /// Refuses host values, unless the op takes them.
    pub(crate) fn check_numbers<'a>(&self, mut inputs: impl Iterator<Item = &'a Shape>) -> Result<()> {
        match inputs.find(|shape| shape.element.is_host()) {
            Some(shape) if !matches!(self.op.host_values, HostValues::Taken(_)) => {
                Err(unsupported!("expected numbers, found {shape}"))
            }
            _ => Ok(()),
        }
    }
}

/// Runs a graph node by node, with no clusters and no state: each run sees the variables' first values.
pub struct Interpreter<'a> {
    pub library: &'a dyn Library,
    pub checks: Checks,
}

impl<'a> Interpreter<'a> {
    pub fn new(library: &'a dyn Library) -> Self {
        Self { library, checks: Checks::default() }
    }

    /// The node's outputs, after the variable's new value if it writes one.
    pub fn run_node(&self, node: &Node, inputs: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
        let has_host_values = node.gives_container || inputs.iter().flatten().any(|input| input.element().is_host());
        let takes_them = node.op.has_kernel() || matches!(node.op.host_values, HostValues::Interned(_));
        if node.obstacle().is_some() || has_host_values && takes_them {
            return node.run_kernel(inputs, self);
        }
        match lower::evaluate_node(self.checks, node, inputs, self.library, None) {
            Err(error) if error.kind == ErrorKind::Unsupported && node.op.has_kernel() => node.run_kernel(inputs, self),
            results => results,
        }
    }
}

impl Runner for Interpreter<'_> {
    fn run(&self, graph: &Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.library.check_cancelled()?;
        interpret(graph, inputs, |node, inputs| self.run_node(node, inputs))
    }
}

/// Runs a graph without inputs or subgraphs while a model is read. Nobody can cancel that, so its work is bounded.
pub(crate) fn run_initializers(graph: &Graph) -> Result<Vec<Tensor>> {
    const MAX_WORK: usize = 1 << 28;
    interpret(graph, &[], |node, inputs| match node.obstacle() {
        Some(_) => node.run_kernel(inputs, &Interpreter::new(&Plain)),
        None => lower::evaluate_node(Checks::default(), node, inputs, &Plain, Some(MAX_WORK)),
    })
}

fn interpret(
    graph: &Graph,
    inputs: &[Tensor],
    run_node: impl Fn(&Node, &[Option<Tensor>]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    ensure!(inputs.len() == graph.inputs.len(), "expected {} inputs, found {}", graph.inputs.len(), inputs.len());
    let stored = |origin: &Origin| match origin {
        Origin::Weight(tensor) | Origin::Variable(tensor) => Some(tensor.clone()),
        Origin::Input | Origin::Node(_) => None,
    };
    let mut values: Vec<_> = graph.tensors.iter().map(|info| stored(&info.origin)).collect();
    graph.inputs.iter().zip(inputs).for_each(|(id, tensor)| values[id.index()] = Some(tensor.clone()));
    for node in graph.as_cluster().nodes().map(|id| graph.node(id)) {
        let inputs: Vec<_> = node.inputs.iter().map(|id| values[(*id)?.index()].clone()).collect();
        let results = node.written_variable().into_iter().chain(node.outputs.iter().copied());
        results.zip(run_node(node, &inputs)?).for_each(|(id, tensor)| values[id.index()] = Some(tensor));
    }
    let output = |&id: &TensorId| {
        let mut value = values[id.index()].clone()?;
        Some(if graph.tensor(id).is_half { round_half(&mut value).map(|()| value) } else { Ok(value) })
    };
    graph.outputs.iter().filter_map(output).collect()
}
