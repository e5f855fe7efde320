//! Outputs that become the inputs of the next run.

mod growing;
mod ties;

use std::fmt;
use std::sync::Arc;

pub(crate) use growing::{Growing, append_in_place};
use luffer_device::RunOptions;
use luffer_graph::Dimension;
use luffer_hlo::{Result, Shape, Tensor, ensure, invalid};
use luffer_runtime::Allocator;
use ties::Tie;

use crate::session::{by_name, check_count};
use crate::{Port, Session};

/// What a session's runs hand on to each other, such as a decoder's keys and values. [`Session::state`] makes one.
///
/// A tensor to which the model appends is kept with room to spare, so a step costs what it appends. A clone goes its
/// own way, and copies nothing until both have run. A run that fails leaves the state as it was.
///
/// A model may instead update a cache of fixed size. That happens in place if the session
/// [donates](crate::SessionOptions::donated) the input, and a run that fails then loses the state.
#[derive(Clone)]
pub struct State {
    layout: Arc<Layout>,
    /// For each tie; `None` until it is set or first given.
    values: Vec<Option<Tensor>>,
    is_lost: bool,
}

struct Layout {
    session: Session,
    ties: Vec<Tie>,
    /// For each of the session's inputs, its tie.
    sources: Vec<Option<usize>>,
    /// The positions among the session's of the outputs that are not tied.
    returned: Vec<usize>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Session {
    /// A new state, in which each `(output, input)` pair is tied. A `*` in both names stands for any text, as in
    /// `("present.*", "past_key_values.*")`.
    pub fn state(&self, ties: &[(&str, &str)]) -> Result<State> {
        let ties = ties::resolve(ties, self.outputs(), self.inputs())?;
        let mut sources = vec![None; self.inputs().len()];
        ties.iter().enumerate().for_each(|(number, tie)| sources[tie.input] = Some(number));
        let is_returned = |&output: &usize| ties.iter().all(|tie| tie.output != output);
        let returned: Vec<_> = (0..self.outputs().len()).filter(is_returned).collect();
        let untied = self.inputs().iter().zip(&sources).filter(|(_, source)| source.is_none());
        let inputs = untied.map(|(port, _)| port.clone()).collect();
        let outputs = returned.iter().map(|&output| self.outputs()[output].clone()).collect();
        let values = vec![None; ties.len()];
        let layout = Layout { session: self.clone(), ties, sources, returned, inputs, outputs };
        Ok(State { layout: Arc::new(layout), values, is_lost: false })
    }
}

impl State {
    /// The session that it runs.
    pub fn session(&self) -> &Session {
        &self.layout.session
    }

    /// What [`run`](Self::run) takes, in order: the session's inputs that are not tied.
    pub fn inputs(&self) -> &[Port] {
        &self.layout.inputs
    }

    /// What [`run`](Self::run) gives, in order: the session's outputs that are not tied.
    pub fn outputs(&self) -> &[Port] {
        &self.layout.outputs
    }

    /// Runs the session, and keeps the tied outputs. An empty one leaves what was there, as merged decoders expect.
    ///
    /// A tied input starts as zeros. Where the model leaves a size open, that is the size of the same name among the
    /// given inputs, or else 0.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_with(inputs.to_vec(), &RunOptions::default())
    }

    /// As [`run`](Self::run), with inputs by name.
    pub fn run_named<'a>(&mut self, inputs: impl IntoIterator<Item = (&'a str, Tensor)>) -> Result<Vec<Tensor>> {
        self.run_with(by_name(self.inputs(), inputs)?, &RunOptions::default())
    }

    /// As [`run`](Self::run), with cancellation or a profile. Donated inputs may be overwritten.
    pub fn run_with(&mut self, inputs: Vec<Tensor>, options: &RunOptions) -> Result<Vec<Tensor>> {
        let Layout { session, ties, sources, returned, .. } = &*self.layout;
        check_count(self.inputs(), inputs.len())?;
        ensure!(!self.is_lost, "a run that failed has overwritten this state, which must be reset");
        let current = |(value, tie): (&Option<Tensor>, &Tie)| match value {
            Some(value) => Ok(value.clone()),
            None => self.first_value(&session.inputs()[tie.input], &inputs).map(Growing::mark),
        };
        let mut current: Vec<_> =
            self.values.iter().zip(ties).map(|tied| current(tied).map(Some)).collect::<Result<_>>()?;
        let mut given = inputs.into_iter();
        let argument = |source: &Option<usize>| source.map_or_else(|| given.next(), |tie| current[tie].clone());
        let arguments: Vec<_> = sources.iter().filter_map(argument).collect();
        session.0.check(&arguments)?;
        let donated = &session.0.options.donated;
        for (tie, _) in ties.iter().enumerate().filter(|(_, tie)| donated.contains(&session.inputs()[tie.input].name)) {
            (self.values[tie], current[tie], self.is_lost) = (None, None, true);
        }
        let results = session.run_with(arguments, options)?;

        let outputs = returned.iter().map(|&output| Growing::plain(&results[output], self.allocator()));
        let outputs = outputs.collect::<Result<_>>()?;
        for ((value, tie), current) in self.values.iter_mut().zip(ties).zip(current) {
            let result = &results[tie.output];
            let kept = current.filter(|current| result.shape().count() == 0 && current.shape().count() > 0);
            *value = kept.or_else(|| Some(Growing::mark(result.clone())));
        }
        self.is_lost = false;
        Ok(outputs)
    }

    /// What the tied input of this name will be given; `None` if it is yet to start.
    pub fn get(&self, input: &str) -> Result<Option<Tensor>> {
        self.values[self.tie_of(input)?].as_ref().map(|value| Growing::plain(value, self.allocator())).transpose()
    }

    /// Sets what the tied input of this name will be given.
    pub fn set(&mut self, input: &str, value: Tensor) -> Result<()> {
        let tie = self.tie_of(input)?;
        let declared = &self.layout.session.inputs()[self.layout.ties[tie].input].declared;
        ensure!(declared.accepts(value.shape()), "input '{input}': expected {declared}, found {}", value.shape());
        ensure!(!value.element().is_host(), "input '{input}': a state holds only numbers, found {}", value.shape());
        self.values[tie] = Some(Growing::mark(value));
        Ok(())
    }

    /// Makes it as new.
    pub fn reset(&mut self) {
        self.values.fill(None);
        self.is_lost = false;
    }

    /// Copies whatever it holds of memory that `is_lent` knows by its address, and that its owner may go on to change.
    #[doc(hidden)]
    pub fn disown(&mut self, is_lent: impl Fn(usize) -> bool) -> Result<()> {
        for value in self.values.iter_mut().flatten() {
            if Growing::of(value).is_some_and(|growing| growing.address().is_some_and(&is_lent)) {
                *value = Growing::mark(Tensor::new(value.shape().clone(), value.bytes().to_vec())?);
            }
        }
        Ok(())
    }

    fn tie_of(&self, input: &str) -> Result<usize> {
        let Layout { session, ties, .. } = &*self.layout;
        let found = ties.iter().position(|tie| session.inputs()[tie.input].name == input);
        found.ok_or_else(|| invalid!("no tied input is named '{input}'"))
    }

    fn allocator(&self) -> &Arc<Allocator> {
        self.layout.session.0.device.resources().runtime().allocator()
    }

    fn first_value(&self, Port { name, declared }: &Port, given: &[Tensor]) -> Result<Tensor> {
        let (Some(element), Some(dims)) = (declared.element, &declared.dims) else {
            return Err(invalid!("input '{name}' is {declared}, so its first value must be set"));
        };
        let known = self.inputs().iter().zip(given);
        let known = known.flat_map(|(port, tensor)| port.declared.dims.iter().flatten().zip(tensor.dims()));
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => *size,
            Dimension::Symbol(_) => known.clone().find(|(other, _)| *other == dimension).map_or(0, |(_, &size)| size),
            _ => 0,
        };
        let shape = Shape { element, dims: dims.iter().map(size).collect() };
        shape.check_limits()?;
        let mut zeros = self.allocator().tensor(&shape)?;
        zeros.bytes_mut().expect("a new tensor is not shared").fill(0);
        Ok(zeros)
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("State").field(&self.layout.session).field(&self.values).finish()
    }
}
