//! A signature with run-time sizes: how it is lowered, and which calls it serves.

use luffer_graph::{Argument, Checks};
use luffer_hlo::size::{Append, Boundary, Bounded, Extent, Guard, Pin};
use luffer_hlo::{Computation, Result, Size, Tensor};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Source;
use super::heat::Heat;
use super::variation::{Place, Proposal, lengths};
use crate::state::Growing;

/// The value of each symbol.
pub(super) type Values = SmallVec<[usize; 4]>;

pub(super) struct Range {
    pub boundary: Boundary,
    guards: Vec<Guard>,
    /// Where each symbol is read.
    places: Vec<Place>,
    /// Whether it serves the calls of states, rather than the others.
    is_for_state: bool,
    pub appends: Vec<Append>,
    pub heat: Mutex<Heat>,
}

/// What a proposal has become.
pub(super) struct Settled {
    pub range: Range,
    pub arguments: Box<[Argument]>,
    pub computation: Computation,
    pub pins: Vec<Pin>,
}

pub(super) fn has_state(inputs: &[Tensor]) -> bool {
    inputs.iter().any(|input| Growing::of(input).is_some())
}

impl Range {
    /// `inputs` are those of the call that the proposal was made for.
    pub fn lower(source: &Source, checks: Checks, proposal: &Proposal, inputs: &[Tensor]) -> Result<Settled> {
        let checks = Checks { appends: has_state(inputs), ..checks };
        let mut bounded = source.lower_bounded(&proposal.arguments, &proposal.request, checks)?;
        let appends = bounded.append_in_place(|input| inputs.get(input).and_then(Growing::of).is_some())?;
        let Bounded { computation, boundary, guards, pins } = bounded;

        let narrowed = |size: &Size| size.substitute(|symbol| boundary.symbols[symbol.index as usize].into());
        let settle = |(argument, extent): (&Argument, &Extent)| match argument {
            Argument::Sized { shape, .. } => Argument::sized(shape.element, extent.sizes.clone()),
            Argument::Sizes { shape, values } => {
                Argument::Sizes { shape: shape.clone(), values: values.iter().map(narrowed).collect() }
            }
            Argument::Shape(_) | Argument::Constant(_) => argument.clone(),
        };
        let arguments = proposal.arguments.iter().zip(&boundary.parameters).map(settle).collect();
        let places = proposal.places.iter().map(|places| places[0]).collect();
        let range = Self { boundary, guards, places, is_for_state: has_state(inputs), appends, heat: Mutex::default() };
        Ok(Settled { range, arguments, computation, pins })
    }

    /// Whether any size is left to run time.
    pub fn is_open(&self) -> bool {
        self.boundary.symbols.iter().any(|symbol| symbol.least < symbol.most)
    }

    /// The symbols' values, if it serves the call. `arguments` are its signature's.
    pub fn admit(&self, arguments: &[Argument], inputs: &[Tensor], has_state: bool) -> Option<Values> {
        let mut values = Values::new();
        for (place, symbol) in self.places.iter().zip(&self.boundary.symbols) {
            values.push(place.read(inputs).filter(|&value| symbol.admits(value))?);
        }
        let evaluate = |size: &Size| size.evaluate(&values);
        let fits = |(input, argument): (&Tensor, &Argument)| match argument {
            Argument::Shape(shape) => input.shape() == shape,
            Argument::Constant(tensor) => input == tensor,
            Argument::Sized { shape, sizes } => {
                input.element() == shape.element
                    && sizes.iter().map(evaluate).eq(input.dims().iter().map(|&n| n as i64))
            }
            Argument::Sizes { shape, values } => {
                input.shape() == shape && values.iter().map(evaluate).eq(lengths(input).into_iter().flatten())
            }
        };
        let serves = self.is_for_state == has_state
            && self.guards.iter().all(|guard| guard.holds(&values))
            && inputs.iter().zip(arguments).all(fits);
        serves.then_some(values)
    }

    /// The name of each symbol.
    pub fn names(&self, source: &Source) -> Vec<String> {
        self.places.iter().map(|place| place.name(source)).collect()
    }

    pub fn guards(&self) -> &[Guard] {
        &self.guards
    }
}
