//! Lowering nodes to HLO.
//!
//! Whatever decides a shape is computed here, while lowering. A [`Cluster`] finds those nodes once, by a backward
//! analysis; each lowering then runs them on the evaluator, and the rest become instructions. With run-time sizes, they
//! are evaluated symbolically instead.

mod cluster;
mod context;
mod control;
mod limited;
mod operand;

use std::borrow::Cow;

pub use cluster::{Argument, Cluster};
pub use context::Context;
pub use control::*;
use luffer_hlo::eval::{self, Library};
use luffer_hlo::{Builder, Computation, Op, Result, Shape, Source, Tensor, ensure, unsupported};
pub use operand::{IntoOperands, Operand, Operands};
use smallvec::SmallVec;

use self::limited::{Limited, work};
use crate::gradient::lower_with_gradient;
use crate::helpers::check_limit;
use crate::{Interpreter, Node, Use};

/// Whether a tensor is so small that it becomes a constant, which passes can see, rather than a parameter.
pub(crate) fn is_small(shape: &Shape) -> bool {
    shape.count() <= 32
}

/// What a lowering depends on beside its node and its inputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checks {
    /// An index out of range in a gather or a scatter is an error, rather than clamped or skipped.
    pub indices: bool,
    /// Some inputs are a state, which grows in place if an output is their concatenation with something.
    pub appends: bool,
}

type Inputs = SmallVec<[Option<Operand>; 4]>;

/// Adds a node's instructions to `b`. The results are its outputs, after the variable's new value if it writes one.
fn lower_node(b: &Builder, checks: Checks, node: &Node, inputs: &[Option<Operand>]) -> Result<Operands> {
    let lowering = node.op.lowering.as_ref().ok_or_else(|| unsupported!("it has no lowering to HLO"))?;
    node.check_numbers(inputs.iter().flatten().map(|input| &input.shape))?;
    b.set_source(Source::new(node.name.clone()));
    let inputs = convert_halves(b, node, inputs)?;
    let lower = |inputs: &[Option<Operand>]| {
        let cx = Context::new(b, checks, node, inputs);
        let mut results = lowering(&cx)?;
        cx.attrs.check_all_read()?;
        let (asked, given) = (node.outputs.len() + usize::from(node.op.writes_variable), results.len());
        ensure!(asked <= given, "expected at most {given} outputs, found {asked}");
        results.truncate(asked);
        Ok(results)
    };
    if b.is_recording() { lower_with_gradient(b, node, &inputs, lower) } else { lower(&inputs) }
}

/// The inputs, with the halves among them in the type that the op takes.
fn convert_halves<'a>(b: &Builder, node: &Node, inputs: &'a [Option<Operand>]) -> Result<Cow<'a, [Option<Operand>]>> {
    if node.half_inputs.is_empty() {
        return Ok(inputs.into());
    }
    let stored = inputs.iter().enumerate().filter_map(|(index, input)| Some((index, input.as_ref()?.shape.element)));
    let element = node.type_of_halves(stored);
    let convert = |(index, input): (usize, &Option<Operand>)| match input {
        Some(half) if node.reads_half(index) => half.half_as(b, element, node.op.input_use(node, index)).map(Some),
        _ => Ok(input.clone()),
    };
    inputs.iter().enumerate().map(convert).collect()
}

/// A node that was lowered on its own, from inputs that are known.
struct Detached {
    /// Gives, in order, the results that the lowering did not know at once.
    computation: Computation,
    known: SmallVec<[Option<Tensor>; 2]>,
}

impl Detached {
    fn lower(checks: Checks, node: &Node, mut inputs: Inputs) -> Result<Self> {
        inputs.iter_mut().flatten().for_each(|input| input.value = None);
        let (b, _) = Builder::new([])?;
        let results = lower_node(&b, checks, node, &inputs)?;
        let pending = results.iter().filter(|result| result.known.is_none()).map(|result| result.value(&b));
        let pending = pending.collect::<Result<Vec<_>>>()?;
        Ok(Self { computation: b.finish(pending)?, known: results.into_iter().map(|result| result.known).collect() })
    }

    /// Whether evaluating it costs next to nothing.
    fn is_cheap(&self) -> bool {
        let computation = &self.computation;
        let opaque = |op: &Op| match op {
            // Padding lets a window of any size fit a small tensor.
            Op::ReduceWindow { .. } | Op::SelectAndScatter { .. } => work(computation) > 1 << 10,
            _ => matches!(op, Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::Fft { .. } | Op::CustomCall(_)),
        };
        computation.values().all(|value| is_small(computation.shape(value)))
            && !computation.instructions().iter().any(|instruction| opaque(&instruction.op))
    }

    fn evaluate(self, library: &dyn Library) -> Result<impl Iterator<Item = Tensor> + use<>> {
        let idle = self.computation.instructions().is_empty();
        let mut computed = if idle { Vec::new() } else { eval::evaluate(&self.computation, &[], library)? }.into_iter();
        Ok(self.known.into_iter().filter_map(move |known| known.or_else(|| computed.next())))
    }

    fn attach(self, b: &Builder) -> Result<Operands> {
        let mut computed = b.inline(&self.computation, &[])?.into_iter().map(|value| Operand::computed(b, value));
        Ok(self.known.into_iter().filter_map(|known| known.map(Operand::from).or_else(|| computed.next())).collect())
    }
}

/// Computes a node's results now if they are `demanded` or cheap, and otherwise adds its instructions to `b`.
fn fold_or_lower(b: &Builder, checks: Checks, node: &Node, inputs: Inputs, demanded: bool) -> Result<Operands> {
    if node.gives_container || inputs.iter().flatten().any(|input| input.element().is_host()) {
        return lower_with_containers(b, checks, node, &inputs, demanded);
    }
    let at_hand = |input: &Operand| input.known.is_some() && is_small(&input.shape);
    let is_open =
        |(input, (_, usage)): (&Operand, _)| input.is_symbolic() || usage != Use::Shape && input.known.is_none();
    let can_fold = || !b.is_bounded() || !inputs.iter().flatten().zip(node.uses()).any(is_open);
    if !(demanded && can_fold() || inputs.iter().flatten().all(at_hand)) {
        let results = lower_node(b, checks, node, &inputs)?;
        return results.into_iter().map(|result| with_contents(b, result, demanded)).collect();
    }
    let detached = Detached::lower(checks, node, inputs)?;
    let results = if detached.is_cheap() {
        detached.evaluate(&eval::Plain)?
    } else if demanded {
        let library = Limited::for_computation(&detached.computation)?;
        detached.evaluate(&library)?
    } else {
        return detached.attach(b);
    };
    Ok(results.map(Operand::from).collect())
}

/// No computation can give a container, so a node on those is folded by its kernel.
fn lower_with_containers(
    b: &Builder,
    checks: Checks,
    node: &Node,
    inputs: &Inputs,
    demanded: bool,
) -> Result<Operands> {
    let known = |input: &Option<Operand>| input.as_ref().map_or(Some(None), |input| input.known_throughout().map(Some));
    let folds = demanded && node.op.has_kernel() && node.subgraphs().next().is_none();
    if folds && let Some(known) = inputs.iter().map(known).collect::<Option<Vec<_>>>() {
        return Ok(node.run_kernel(&known, &Interpreter::new(&eval::Plain))?.into_iter().map(Operand::from).collect());
    }
    lower_node(b, checks, node, inputs)?.into_iter().map(|result| with_contents(b, result, demanded)).collect()
}

/// A result as its elements, if they follow from run-time sizes. Only one that is `demanded` is worth a guard.
fn with_contents(b: &Builder, result: Operand, demanded: bool) -> Result<Operand> {
    let open = result.value.filter(|_| b.is_bounded() && result.known.is_none());
    match open.and_then(|value| b.contents(value, demanded)) {
        Some(contents) => Operand::of_sizes(result.element(), &result.shape.dims, &contents),
        None => Ok(result),
    }
}

/// Runs one node through its lowering and the evaluator. `max_work` bounds the operations of each instruction.
pub(crate) fn evaluate_node(
    checks: Checks,
    node: &Node,
    inputs: &[Option<Tensor>],
    library: &dyn Library,
    max_work: Option<usize>,
) -> Result<Vec<Tensor>> {
    let run = || {
        let inputs = inputs.iter().map(|input| input.clone().map(Operand::from)).collect();
        let detached = Detached::lower(checks, node, inputs)?;
        if let Some(limit) = max_work {
            check_limit("a number of operations", work(&detached.computation), limit)?;
        }
        Ok(detached.evaluate(library)?.collect())
    };
    run().map_err(|error| node.blame(error))
}
