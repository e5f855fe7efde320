//! A record of the calls that built part of a computation, from which it is [differentiated](crate::gradient).
//!
//! The instructions themselves would not do. They have lost the run-time sizes, and they do not say which of them stand
//! for a function with a gradient of its own.

use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::gradient::{CallRules, Rule};
use crate::*;

#[derive(Clone)]
pub(crate) struct Step {
    pub action: Action,
    pub operands: Values,
    pub results: Values,
    pub source: Source,
}

#[derive(Clone)]
pub(crate) enum Action {
    Apply(Op),
    Iota(ElementType, Sizes, usize),
    Broadcast(Sizes, Dims),
    Reshape(Sizes),
    Slice {
        dimension: usize,
        start: Size,
        count: Size,
        stride: usize,
    },
    Pad {
        dimension: usize,
        low: Size,
        high: Size,
    },
    DynamicSlice(Sizes),
    Gather(Box<IndexDimensions>, Sizes),
    /// A function with a rule in place of that of its steps. With none, it is constant to differentiation.
    Custom(Arc<Tape>, Option<Rule>),
}

/// A function, as steps.
pub(crate) struct Tape {
    pub parameters: Values,
    pub steps: Vec<Step>,
    pub results: Values,
}

#[derive(Default)]
pub(super) struct Recorder {
    /// `None` while nothing is recorded.
    steps: Option<Vec<Step>>,
    /// The values that gradients are taken for. Even a constant is then a variable.
    sources: FxHashSet<Value>,
    shared: Option<Arc<Mutex<Shared>>>,
}

/// What a builder has in common with those of its regions.
#[derive(Default)]
struct Shared {
    /// By address. Holding each region keeps its address its own.
    tapes: FxHashMap<usize, (Region, Arc<Tape>)>,
    calls: CallRules,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().expect("nothing panics while it holds the tapes")
}

impl Builder {
    /// Whether what is added now will be differentiated.
    #[doc(hidden)]
    pub fn is_recording(&self) -> bool {
        self.recorder.borrow().steps.is_some()
    }

    /// Supplies the gradients of custom calls.
    #[doc(hidden)]
    pub fn set_call_rules(&self, calls: &CallRules) {
        lock(self.recorder.borrow_mut().shared.get_or_insert_default()).calls = calls.clone();
    }

    pub(crate) fn call_rule(&self, target: &str) -> Option<Rule> {
        lock(self.recorder.borrow().shared.as_ref()?).calls.get(target).cloned()
    }

    /// Runs `build`, and gives its steps too. They also stay on any tape that was running.
    pub(crate) fn record<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<(T, Vec<Step>)> {
        let (built, steps) = self.record_apart(build)?;
        self.recorder.borrow_mut().steps.iter_mut().for_each(|outer| outer.extend_from_slice(&steps));
        Ok((built, steps))
    }

    fn record_apart<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<(T, Vec<Step>)> {
        self.recorder.borrow_mut().shared.get_or_insert_default();
        let outer = self.recorder.borrow_mut().steps.replace(Vec::new());
        let built = build();
        let steps = std::mem::replace(&mut self.recorder.borrow_mut().steps, outer);
        Ok((built?, steps.expect("each recording restores the one around it")))
    }

    /// Runs `build`, and records all that it does as one step.
    pub(super) fn step(
        &self,
        action: impl FnOnce() -> Action,
        operands: &[Value],
        build: impl FnOnce() -> Result<Values>,
    ) -> Result<Values> {
        let Some(mut steps) = self.recorder.borrow_mut().steps.take() else { return build() };
        let results = build();
        if let Some(results) = results.as_ref().ok().filter(|results| !results.iter().any(|x| operands.contains(x))) {
            let source = self.source.borrow().clone();
            steps.push(Step { action: action(), operands: operands.into(), results: results.clone(), source });
        }
        self.recorder.borrow_mut().steps = Some(steps);
        results
    }

    /// The same for one result.
    pub(super) fn single_step(
        &self,
        action: impl FnOnce() -> Action,
        operands: &[Value],
        build: impl FnOnce() -> Result<Value>,
    ) -> Result<Value> {
        Ok(self.step(action, operands, || Ok(Values::from_slice(&[build()?])))?[0])
    }

    /// Records `function` of `inputs` as one step with its own rule.
    pub(crate) fn custom_step(
        &self,
        inputs: &[Value],
        function: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
        rule: Option<Rule>,
    ) -> Result<Vec<Value>> {
        let ((parameters, results), steps) = self.record_apart(|| {
            let parameters = inputs.iter().map(|&x| self.copy(x)).collect::<Result<Values>>()?;
            let results = function(&parameters)?.into_iter().map(|x| self.copy(x)).collect::<Result<Values>>()?;
            Ok((parameters, results))
        })?;
        let made: FxHashSet<Value> = steps.iter().flat_map(|step| &step.results).copied().collect();
        let steps = steps[inputs.len()..].to_vec();
        let is_closed = steps.iter().flat_map(|step| &step.operands).all(|x| made.contains(x));
        ensure!(is_closed, "a function with a gradient of its own must take all that it reads as inputs");
        let action = Action::Custom(Arc::new(Tape { parameters, steps, results: results.clone() }), rule);
        let step = Step { action, operands: inputs.into(), results: results.clone(), source: self.source() };
        self.recorder.borrow_mut().steps.iter_mut().for_each(|steps| steps.push(step.clone()));
        Ok(results.into_vec())
    }

    /// Another value for the same tensor, so that their gradients can differ. The passes remove it.
    fn copy(&self, x: Value) -> Result<Value> {
        self.apply(Op::Convert(self.element(self.own(x)?)), &[x])
    }

    /// A copy of `x` to take a gradient for.
    pub(crate) fn watch(&self, x: Value) -> Result<Value> {
        let copy = self.copy(x)?;
        self.recorder.borrow_mut().sources.insert(copy);
        Ok(copy)
    }

    pub(super) fn is_watched(&self, x: Value) -> bool {
        self.recorder.borrow().sources.contains(&x)
    }

    /// Makes the builder of a region record as this one does.
    pub(super) fn share_recorder(&self, region: &Self) {
        let Recorder { steps, shared, .. } = &*self.recorder.borrow();
        let steps = steps.as_ref().map(|_| Vec::new());
        region.recorder.replace(Recorder { steps, shared: shared.clone(), ..Recorder::default() });
    }

    /// All that the builder of a region has recorded.
    pub(super) fn take_tape(&self, parameters: &[Value], results: &[Value]) -> Option<Tape> {
        let steps = self.recorder.borrow_mut().steps.take()?;
        Some(Tape { parameters: parameters.into(), steps, results: results.into() })
    }

    pub(super) fn keep_tape(&self, region: &Region, tape: Tape) {
        if let Some(shared) = &self.recorder.borrow().shared {
            lock(shared).tapes.insert(Region::as_ptr(region).addr(), (region.clone(), Arc::new(tape)));
        }
    }

    pub(super) fn kept_tape(&self, region: &Computation) -> Option<Arc<Tape>> {
        Some(lock(self.recorder.borrow().shared.as_ref()?).tapes.get(&std::ptr::from_ref(region).addr())?.1.clone())
    }

    /// The steps of a region: those that were recorded, or else its instructions.
    pub(crate) fn tape_of(&self, region: &Region) -> Result<Arc<Tape>> {
        if let Some(tape) = self.kept_tape(region) {
            return Ok(tape);
        }
        if self.is_sized_region(region) {
            return Err(unsupported!("a region with run-time sizes must be built within the function that is derived"));
        }
        let step = |Instruction { op, operands, results, source }: &Instruction| Step {
            action: Action::Apply(op.clone()),
            operands: operands.clone(),
            results: results.clone(),
            source: source.clone(),
        };
        let steps = region.instructions().iter().map(step).collect();
        Ok(Arc::new(Tape { parameters: region.parameters().collect(), steps, results: region.results().into() }))
    }

    /// Takes the steps again, on `arguments`.
    pub(crate) fn replay(&self, tape: &Tape, arguments: &[Value]) -> Result<Values> {
        let mut copies: FxHashMap<_, _> = tape.parameters.iter().copied().zip(arguments.iter().copied()).collect();
        let copied = |copies: &FxHashMap<Value, Value>, values: &[Value]| -> Values {
            values.iter().map(|value| copies[value]).collect()
        };
        let caller = self.source();
        for Step { action, operands, results, source } in &tape.steps {
            self.set_source(if source.name().is_some() { source } else { &caller }.clone());
            let taken = self.take_step(action, &copied(&copies, operands))?;
            copies.extend(results.iter().copied().zip(taken));
        }
        self.set_source(caller);
        Ok(copied(&copies, &tape.results))
    }

    fn take_step(&self, action: &Action, x: &[Value]) -> Result<Values> {
        let result = match action.clone() {
            Action::Apply(op) => return self.push(op, x),
            Action::Custom(tape, _) if !self.is_recording() => return self.replay(&tape, x),
            Action::Custom(tape, rule) => {
                return self.custom_step(x, |x| Ok(self.replay(&tape, x)?.into_vec()), rule).map(Values::from_vec);
            }
            Action::Iota(element, sizes, dimension) => self.iota_sized(element, &sizes, dimension),
            Action::Broadcast(sizes, mapping) => self.broadcast_sized(x[0], &sizes, &mapping),
            Action::Reshape(sizes) => self.reshape_sized(x[0], &sizes),
            Action::Slice { dimension, start, count, stride } => {
                self.slice_sized(x[0], dimension, start, count, stride)
            }
            Action::Pad { dimension, low, high } => self.pad_sized(x[0], x[1], dimension, low, high),
            Action::DynamicSlice(sizes) => self.dynamic_slice_sized(x[0], &x[1..], &sizes),
            Action::Gather(dimensions, sizes) => self.gather_sized(x[0], x[1], *dimensions, &sizes),
        };
        Ok(Values::from_slice(&[result?]))
    }
}
