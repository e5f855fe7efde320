//! Reverse-mode differentiation.
//!
//! A function is built once, while the builder records its steps. One sweep back over those adds each step's *rule*,
//! which turns the *cotangents* of its results (the gradient of the objective with respect to them) into those of its
//! operands. For `y = x * x + x`, the sum hands `ȳ` to both its operands, and the product adds `ȳ * x` twice.
//!
//! Rules use the builder's ordinary methods. So they take run-time sizes, and can be differentiated in turn. Where the
//! derivative is not unique they follow JAX, as they do in leaving complex cotangents unconjugated.

mod activity;
mod contraction;
mod control;
mod elementwise;
mod indexing;
mod linear;
mod movement;
mod reduction;
mod rules;
#[cfg(test)]
mod tests;
mod trips;

use std::ops::Deref;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::activity::Activity;
use crate::builder::Step;
use crate::{Builder, Result, Term, Value, Values, ensure};

/// One for each input; `None` is zero.
pub type Cotangents = Vec<Option<Value>>;

pub type Rule = Arc<dyn Fn(&Backward) -> Result<Cotangents> + Send + Sync>;

/// By the target of a custom call.
pub type CallRules = FxHashMap<String, Rule>;

/// What a gradient is computed from. It is also the builder to add that with, through `Deref`.
pub struct Backward<'a> {
    builder: &'a Builder,
    inputs: &'a [Value],
    outputs: &'a [Value],
    cotangents: &'a [Option<Value>],
    /// Whether each input's cotangent leads anywhere.
    wanted: &'a [bool],
    config: &'a [u8],
}

impl Deref for Backward<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl<'a> Backward<'a> {
    #[doc(hidden)]
    pub fn new(
        builder: &'a Builder,
        [inputs, outputs]: [&'a [Value]; 2],
        cotangents: &'a [Option<Value>],
        wanted: &'a [bool],
    ) -> Self {
        Self { builder, inputs, outputs, cotangents, wanted, config: &[] }
    }

    /// What the function took.
    pub fn inputs(&self) -> &[Value] {
        self.inputs
    }

    /// What it gave.
    pub fn outputs(&self) -> &[Value] {
        self.outputs
    }

    /// The gradient of the objective with respect to an output.
    pub fn cotangent(&self, output: usize) -> Result<Value> {
        ensure!(output < self.outputs.len(), "there is no output {output} among {}", self.outputs.len());
        self.cotangents[output].map_or_else(|| self.full_like(self.outputs[output], 0), Ok)
    }

    /// The configuration bytes of a custom call.
    pub fn config(&self) -> &[u8] {
        self.config
    }

    /// Runs a rule that is not Luffer's own, and checks what it gives.
    #[doc(hidden)]
    pub fn ask(&self, rule: &dyn Fn(&Backward) -> Result<Cotangents>) -> Result<Cotangents> {
        let cotangents = rule(self)?;
        let (expected, found) = (self.inputs.len(), cotangents.len());
        ensure!(expected == found, "expected a gradient or `None` for each of {expected} inputs, found {found}");
        for (position, (&x, &cotangent)) in self.inputs.iter().zip(&cotangents).enumerate() {
            if let Some(cotangent) = cotangent {
                self.check_like(x, cotangent).map_err(|error| error.at(format_args!("input {position}")))?;
            }
        }
        Ok(cotangents)
    }

    /// The first input, the first output and its cotangent.
    fn terms(&self) -> Result<[Term<'a>; 3]> {
        Ok([self.inputs[0], self.outputs[0], self.cotangent(0)?].map(|value| self.builder.term(value)))
    }

    /// Asks `rule` for the cotangent of each input that is wanted.
    fn each(&self, mut rule: impl FnMut(usize) -> Result<Value>) -> Result<Cotangents> {
        (0..self.inputs.len()).map(|position| self.wanted[position].then(|| rule(position)).transpose()).collect()
    }

    /// The rule of an op that equals `function`, whose own steps have rules.
    fn through(&self, function: impl FnOnce(&[Value]) -> Result<Values>) -> Result<Cotangents> {
        self.pull_back(self.inputs, self.wanted, |x| {
            Ok(function(x)?.into_iter().zip(self.cotangents.to_vec()).collect())
        })
    }
}

impl Builder {
    /// The gradient of the sum of what `function` gives, with respect to each of `inputs`.
    ///
    /// `function` gets stand-ins for those, and may read other values of this builder as constants. Calls may nest.
    pub fn gradients(&self, inputs: &[Value], function: impl FnOnce(&[Value]) -> Result<Value>) -> Result<Vec<Value>> {
        inputs.iter().try_for_each(|&x| self.check_differentiable(x))?;
        let cotangents = self.pull_back(inputs, &vec![true; inputs.len()], |x| {
            let objective = function(x)?;
            Ok(vec![(objective, Some(self.seed(objective)?))])
        })?;
        inputs.iter().zip(cotangents).map(|(&x, cotangent)| self.or_zeros(cotangent, x)).collect()
    }

    /// `function` of `inputs`, with `rule` as its gradient. It must read no other values.
    pub fn with_gradient(
        &self,
        inputs: &[Value],
        function: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
        rule: impl Fn(&Backward) -> Result<Vec<Option<Value>>> + Send + Sync + 'static,
    ) -> Result<Vec<Value>> {
        if self.is_recording() { self.custom_step(inputs, function, Some(Arc::new(rule))) } else { function(inputs) }
    }

    /// `x`, as a constant to differentiation.
    pub fn stop_gradient(&self, x: Value) -> Result<Value> {
        if self.is_recording() { Ok(self.custom_step(&[x], |x| Ok(x.to_vec()), None)?[0]) } else { Ok(x) }
    }

    /// An elementwise function, whose `slope` follows from its argument and its result.
    #[doc(hidden)]
    pub fn with_slope(
        &self,
        x: Value,
        function: impl FnOnce(Value) -> Result<Value>,
        slope: impl for<'b> Fn(Term<'b>, Term<'b>) -> Term<'b> + Send + Sync + 'static,
    ) -> Result<Value> {
        let rule = move |cx: &Backward| {
            let [x, y, g] = cx.terms()?;
            cx.each(|_| (g * slope(x, y)).value())
        };
        Ok(self.with_gradient(&[x], |x| Ok(vec![function(x[0])?]), rule)?[0])
    }

    /// The cotangent of an objective.
    #[doc(hidden)]
    pub fn seed(&self, objective: Value) -> Result<Value> {
        let element = self.checked_element(objective)?;
        ensure!(element.is_float(), "expected floats to take the gradient of, found {element}");
        self.full_like(objective, 1)
    }

    #[doc(hidden)]
    pub fn check_differentiable(&self, x: Value) -> Result<()> {
        let element = self.checked_element(x)?;
        ensure!(element.is_inexact(), "expected floats to take a gradient for, found {element}");
        Ok(())
    }

    #[doc(hidden)]
    pub fn or_zeros(&self, cotangent: Option<Value>, like: Value) -> Result<Value> {
        cotangent.map_or_else(|| self.full_like(like, 0), Ok)
    }

    /// The cotangents of the `wanted` inputs, where `function` gives its results with theirs.
    #[doc(hidden)]
    pub fn pull_back(
        &self,
        inputs: &[Value],
        wanted: &[bool],
        function: impl FnOnce(&[Value]) -> Result<Vec<(Value, Option<Value>)>>,
    ) -> Result<Cotangents> {
        let is_source = |position: usize| wanted[position] && self.element(inputs[position]).is_inexact();
        let stand_in = |position| if is_source(position) { self.watch(inputs[position]) } else { Ok(inputs[position]) };
        let arguments = (0..inputs.len()).map(stand_in).collect::<Result<Vec<_>>>()?;
        let caller = self.source();
        let (seeds, steps) = self.record(|| function(&arguments))?;

        let sources = (0..inputs.len()).filter(|&position| is_source(position)).map(|position| arguments[position]);
        let activity = Activity::of(&steps, sources, &|x| self.element(x));
        let mut sweep = Sweep { b: self, activity, cotangents: FxHashMap::default() };
        seeds.into_iter().try_for_each(|(result, cotangent)| sweep.add(result, cotangent))?;
        for step in steps.iter().rev() {
            self.set_source(step.source.clone());
            sweep.step_back(step).map_err(|error| rules::blame(error, step, &caller))?;
        }
        self.set_source(caller);
        Ok(arguments.iter().map(|argument| sweep.cotangents.remove(argument)).collect())
    }

    fn check_like(&self, x: Value, cotangent: Value) -> Result<()> {
        let has_type = self.checked_element(cotangent)? == self.element(x) && self.rank(cotangent) == self.rank(x);
        let fits = has_type && self.sizes(x).iter().zip(&self.sizes(cotangent)).all(|(x, y)| self.require_equal(x, y));
        ensure!(fits, "expected a gradient of {}, found {}", self.capacity(x), self.capacity(cotangent));
        Ok(())
    }
}

struct Sweep<'a> {
    b: &'a Builder,
    activity: Activity,
    /// The sum of what each value's readers have handed back so far.
    cotangents: FxHashMap<Value, Value>,
}

impl Sweep<'_> {
    fn is_wanted(&self, x: Value) -> bool {
        self.activity.varies(x) && self.b.capacity(x).count() > 0
    }

    fn add(&mut self, x: Value, cotangent: Option<Value>) -> Result<()> {
        if let Some(cotangent) = cotangent.filter(|_| self.is_wanted(x)) {
            let sum = self.cotangents.get(&x).map_or(Ok(cotangent), |&sum| self.b.add(sum, cotangent))?;
            self.cotangents.insert(x, sum);
        }
        Ok(())
    }

    fn step_back(&mut self, Step { action, operands, results, .. }: &Step) -> Result<()> {
        let cotangents: Cotangents = results.iter().map(|result| self.cotangents.remove(result)).collect();
        if cotangents.iter().all(Option::is_none) {
            return Ok(());
        }
        let wanted: Vec<bool> = operands.iter().map(|&x| self.is_wanted(x)).collect();
        let handed = rules::apply(&Backward::new(self.b, [operands, results], &cotangents, &wanted), action)?;
        operands.iter().zip(handed).try_for_each(|(&x, cotangent)| self.add(x, cotangent))
    }
}
