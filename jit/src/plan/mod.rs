//! Running a session's kernels, each on its device.
//!
//! Steps start in order. One that can overlap with the next goes through `compute_async`, and is waited for by the
//! first step that needs it; every other step runs on the caller's thread.

mod body;
mod build;
mod fallback;
mod node;

use std::sync::{Arc, LazyLock};

pub(crate) use build::Request;
use fallback::Splittable;
use luffer_device::{Device, Event, Kernel, Launch, Outcome, RunOptions, Variable, Workers};
use luffer_graph::round_half;
use luffer_hlo::{Result, Tensor};
use node::NodeKernel;
use smallvec::SmallVec;

use crate::Lowered;
use crate::cluster::ClusterKernel;

pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// The inputs have the first slots.
    slot_count: usize,
    outputs: Vec<Operand>,
    /// The outputs to round, if their steps have not.
    halves: Vec<usize>,
    /// The one step takes the plan's inputs and gives its outputs, both in order.
    is_direct: bool,
}

pub(crate) struct Step {
    pub work: Work,
    pub device: Arc<dyn Device>,
    kernel: Arc<dyn Kernel>,
    inputs: Vec<Operand>,
    results: Vec<Destination>,
    /// The earlier steps that must have ended.
    pub after: Vec<usize>,
    overlaps: bool,
}

pub(crate) enum Work {
    /// With what runs it in pieces, if it may not lower.
    Cluster(Arc<ClusterKernel>, Option<Arc<Splittable>>),
    /// A node that stayed out of clusters, and why.
    Node(Arc<NodeKernel>, String),
}

#[derive(Clone)]
enum Operand {
    /// The last reader takes the tensor away, which frees it or lets a kernel overwrite it.
    Slot {
        slot: usize,
        is_last: bool,
    },
    Weight(Tensor),
    Variable(Variable),
}

enum Destination {
    Slot(usize),
    Unread,
    /// The variable that is also the step's input at this position.
    Variable(Variable, usize),
}

/// Stands in for a value that has been moved.
static HOLE: LazyLock<Tensor> = LazyLock::new(|| Tensor::vector(Vec::<u8>::new()));

impl Plan {
    /// Takes the inputs if it can use their memory, and leaves other tensors in their place.
    pub fn run(&self, inputs: &mut [Tensor], options: &RunOptions) -> Outcome {
        let mut outputs = self.run_steps(inputs, options)?;
        self.halves.iter().try_for_each(|&half| round_half(&mut outputs[half]))?;
        Ok(outputs)
    }

    fn run_steps(&self, inputs: &mut [Tensor], options: &RunOptions) -> Outcome {
        if self.is_direct {
            return self.steps[0].device.compute(&*self.steps[0].kernel, inputs, options);
        }
        let mut frame = Frame::new(self, inputs);
        let issued =
            self.steps.iter().enumerate().try_for_each(|(position, step)| frame.issue(position, step, options));
        // Even after an error, no kernel outlives the run.
        let mut outcome = issued;
        while let Some(&(position, _)) = frame.running.first() {
            outcome = outcome.and(frame.join(position));
        }
        outcome.map(|()| frame.read(&self.outputs))
    }

    /// Runs every step, and changes no variable.
    pub fn rehearse(&self, mut inputs: Vec<Tensor>, options: &RunOptions) -> Result<()> {
        let mut frame = Frame::new(self, &mut inputs);
        self.steps.iter().try_for_each(|step| {
            let results = step.device.compute(&*step.kernel, &mut frame.read(&step.inputs), options)?;
            frame.store(step, results);
            Ok(())
        })
    }

    /// What each cluster would compile for these inputs.
    pub fn lower(&self, inputs: &[Tensor]) -> Result<Vec<Lowered>> {
        let last = self.steps.iter().rposition(|step| matches!(step.work, Work::Cluster(..)));
        let mut lowered = Vec::new();
        self.walk(inputs, last.map_or(0, |last| last + 1), |step, inputs| {
            if let Work::Cluster(cluster, _) = &step.work {
                lowered.push(inputs.and_then(|inputs| cluster.lower(inputs)));
            }
        });
        lowered.into_iter().collect()
    }

    /// Shows each of the first `count` steps its inputs, or why it has none. It runs all but the last of them, and
    /// changes no variable.
    pub fn walk(&self, inputs: &[Tensor], count: usize, mut visit: impl FnMut(&Step, Result<&[Tensor]>)) {
        let mut frame = Frame::new(self, &mut inputs.to_vec());
        for (position, step) in self.steps[..count].iter().enumerate() {
            let mut inputs = frame.read(&step.inputs);
            visit(step, Ok(&inputs));
            let rest = &self.steps[position + 1..count];
            if rest.is_empty() {
                break;
            }
            match step.device.compute(&*step.kernel, &mut inputs, &RunOptions::default()) {
                Ok(results) => frame.store(step, results),
                Err(error) => return rest.iter().for_each(|step| visit(step, Err(error.clone()))),
            }
        }
    }
}

impl Step {
    fn variables(&self) -> impl Iterator<Item = (usize, &Variable, usize)> {
        self.results.iter().enumerate().filter_map(|(result, destination)| match destination {
            Destination::Variable(variable, input) => Some((result, variable, *input)),
            Destination::Slot(_) | Destination::Unread => None,
        })
    }

    /// Runs the kernel here and now, and updates the variables that it writes as one.
    fn compute(&self, inputs: &mut [Tensor], options: &RunOptions) -> Outcome {
        // All steps list variables in one order, so they cannot deadlock.
        let mut locked: SmallVec<[_; 4]> = self.variables().map(|(_, variable, _)| variable.lock()).collect();
        // The kernel must hold the only reference to a value to update it in place.
        for (value, (.., input)) in locked.iter_mut().zip(self.variables()) {
            inputs[input] = std::mem::replace(value, HOLE.clone());
        }
        let mut outcome = self.device.compute(&*self.kernel, inputs, options);
        for (value, (result, _, input)) in locked.iter_mut().zip(self.variables()) {
            let latest = outcome.as_mut().map_or(&mut inputs[input], |results| &mut results[result]);
            **value = std::mem::replace(latest, HOLE.clone());
            inputs[input] = HOLE.clone();
        }
        outcome
    }
}

/// The state of one run.
struct Frame<'a> {
    plan: &'a Plan,
    slots: SmallVec<[Option<Tensor>; 8]>,
    /// Steps that were started and not yet waited for.
    running: Vec<(usize, Event)>,
}

impl<'a> Frame<'a> {
    fn new(plan: &'a Plan, inputs: &mut [Tensor]) -> Self {
        let mut slots: SmallVec<_> =
            inputs.iter_mut().map(|input| Some(std::mem::replace(input, HOLE.clone()))).collect();
        slots.resize(plan.slot_count, None);
        Self { plan, slots, running: Vec::new() }
    }

    fn issue(&mut self, position: usize, step: &Step, options: &RunOptions) -> Result<()> {
        step.after.iter().try_for_each(|&earlier| self.join(earlier))?;
        if step.overlaps && !Workers::in_job() {
            let mut launch = Launch::new(step.kernel.clone(), self.read(&step.inputs));
            launch.options = options.clone();
            self.running.push((position, step.device.compute_async(launch, Box::new(|_| {}))));
            return Ok(());
        }
        let mut inputs = SmallVec::<[_; 8]>::new();
        for (position, operand) in step.inputs.iter().enumerate() {
            // It is taken under its lock. A reference held meanwhile would make another thread's update copy it.
            let is_updated =
                matches!(operand, Operand::Variable(_)) && step.variables().any(|(.., input)| input == position);
            inputs.push(if is_updated { HOLE.clone() } else { self.operand(operand) });
        }
        let results = step.compute(&mut inputs, options)?;
        self.store(step, results);
        Ok(())
    }

    fn join(&mut self, step: usize) -> Result<()> {
        if let Some(index) = self.running.iter().position(|(running, _)| *running == step) {
            let results = self.running.remove(index).1.wait()?;
            self.store(&self.plan.steps[step], results);
        }
        Ok(())
    }

    fn read(&mut self, operands: &[Operand]) -> Vec<Tensor> {
        operands.iter().map(|operand| self.operand(operand)).collect()
    }

    fn operand(&mut self, operand: &Operand) -> Tensor {
        match operand {
            &Operand::Slot { slot, is_last } => {
                let slot = &mut self.slots[slot];
                if is_last { slot.take() } else { slot.clone() }.expect("a slot is written before it is read")
            }
            Operand::Weight(tensor) => tensor.clone(),
            Operand::Variable(variable) => variable.lock().clone(),
        }
    }

    fn store(&mut self, step: &Step, results: Vec<Tensor>) {
        for (destination, result) in step.results.iter().zip(results) {
            if let &Destination::Slot(slot) = destination {
                self.slots[slot] = Some(result);
            }
        }
    }
}
