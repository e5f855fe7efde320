//! Which of a cluster's sizes vary, and so which ranges are worth compiling for.
//!
//! A size is taken at run time once it has been seen to change, as in `torch.compile`, or if it is declared. Sizes
//! share a symbol if they have the same name or axis, and have always been equal. Nothing here is relied on: a call is
//! checked against every size of a range before it runs there.

use std::hash::{BuildHasher, Hash};
use std::ops::RangeInclusive;

use luffer_graph::Argument;
use luffer_hlo::size::{Request, Symbol};
use luffer_hlo::{ElementType, Shape, Size, Tensor};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Source;
use super::signature::constant;
use crate::partition::SHAPE_ELEMENTS;
use crate::sizes::{class, class_of_growing, is_batch};

/// Where a call has a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Dimension {
        input: usize,
        axis: usize,
    },
    /// An element of a small input that decides a shape.
    Value {
        input: usize,
        index: usize,
    },
}

impl Place {
    /// `None` if these inputs have no size there.
    pub fn read(self, inputs: &[Tensor]) -> Option<usize> {
        match self {
            Self::Dimension { input, axis } => inputs[input].dims().get(axis).copied(),
            Self::Value { input, index } => usize::try_from(*lengths(&inputs[input])?.get(index)?).ok(),
        }
    }

    pub fn input(self) -> usize {
        let (Self::Dimension { input, .. } | Self::Value { input, .. }) = self;
        input
    }

    pub fn axis(self) -> Option<usize> {
        if let Self::Dimension { axis, .. } = self { Some(axis) } else { None }
    }

    pub fn name(self, source: &Source) -> String {
        let port = &source.inputs[self.input()];
        self.axis().map_or_else(|| port.name.clone(), |axis| port.name_of(axis))
    }
}

/// The elements of a tensor that is small enough to be a shape.
pub(super) fn lengths(tensor: &Tensor) -> Option<SmallVec<[i64; SHAPE_ELEMENTS]>> {
    match tensor.element() {
        _ if tensor.shape().count() > SHAPE_ELEMENTS => None,
        ElementType::I64 => Some(SmallVec::from_slice(&tensor.view())),
        ElementType::I32 => Some(tensor.view::<i32>().iter().copied().map(i64::from).collect()),
        _ => None,
    }
}

/// Which sizes are taken at run time, beside those that are declared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Changed,
    /// Those that have changed and that cannot be declared, because no caller passes them.
    ChangedWithin,
    /// Every dimension that the model leaves open.
    Open,
}

#[derive(Default)]
pub(super) struct Variation {
    tracks: FxHashMap<Place, Track>,
    /// The sizes that must be exact, each with the top of the range in which that was found.
    pinned: FxHashSet<(Place, usize)>,
    /// Whether some input has been seen to gather what earlier calls gave.
    accumulates: bool,
}

#[derive(Clone, Copy)]
enum Change {
    Any,
    Grows,
}

#[derive(Clone, Copy)]
struct Track {
    latest: usize,
    has_changed: bool,
    has_shrunk: bool,
    /// A hash of all its values.
    past: u64,
}

impl Track {
    /// Whether a dimension that has never shrunk now grows from nothing, or by one.
    fn accumulates(self, place: Place, inputs: &[Tensor]) -> bool {
        let is_inner = place.axis().is_some_and(|axis| axis > 0);
        let is_next = |size: usize| size == self.latest + 1 || self.latest == 0 && size > 0;
        is_inner && !self.has_shrunk && place.read(inputs).is_some_and(is_next)
    }
}

/// A call in terms of symbols.
#[derive(Default)]
pub(super) struct Proposal {
    pub arguments: Vec<Argument>,
    /// Its example is the call itself.
    pub request: Request,
    /// For each symbol, every place that has it.
    pub places: Vec<Vec<Place>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Kinship<'a> {
    Name(&'a str),
    Axis(usize),
    Alone(Place),
}

impl Variation {
    /// Notes a call that no code serves, and gives the ranges around it; `None` if all its sizes stay exact.
    pub fn propose(&mut self, source: &Source, inputs: &[Tensor], choice: Choice) -> Option<Proposal> {
        let mut proposal = Proposal::default();
        let mut symbols = FxHashMap::default();
        self.accumulates |= self.tracks.iter().any(|(&place, track)| track.accumulates(place, inputs));
        let mut size_at = |place: Place, size: usize| {
            let Track { has_changed, has_shrunk, past, .. } = self.note(place, size);
            let change =
                has_changed.then_some(if self.accumulates && !has_shrunk { Change::Grows } else { Change::Any });
            let range = range_at(source, inputs, place, size, change, choice);
            let Some(range) = range.filter(|range| !self.pinned.contains(&(place, *range.end()))) else {
                return Size::from(size);
            };
            let kinship = match place {
                Place::Dimension { input, axis } => {
                    source.inputs[input].symbol(axis).map_or(Kinship::Axis(axis), Kinship::Name)
                }
                Place::Value { .. } => Kinship::Alone(place),
            };
            let symbol: Symbol =
                *symbols.entry((kinship, past, size)).or_insert_with(|| proposal.add_symbol(range, size));
            proposal.places[symbol.index as usize].push(place);
            Size::from(symbol)
        };
        let mut arguments = Vec::new();
        for (input, tensor) in inputs.iter().enumerate() {
            let shape = tensor.shape();
            if !source.constant[input] {
                let dimension = |(axis, &size): (usize, &usize)| size_at(Place::Dimension { input, axis }, size);
                arguments.push(Argument::sized(shape.element, shape.dims.iter().enumerate().map(dimension).collect()));
                continue;
            }
            let value = |(index, value): (usize, i64)| match usize::try_from(value) {
                Ok(size) => size_at(Place::Value { input, index }, size),
                Err(_) => value.into(),
            };
            let values: Vec<_> = lengths(tensor).into_iter().flatten().enumerate().map(value).collect();
            arguments.push(match values.iter().all(Size::is_constant) {
                true => constant(shape, tensor.bytes()),
                false => Argument::Sizes { shape: shape.clone(), values },
            });
        }
        (!proposal.places.is_empty()).then_some(Proposal { arguments, ..proposal })
    }

    fn note(&mut self, place: Place, size: usize) -> Track {
        let first = Track { latest: size, has_changed: false, has_shrunk: false, past: 0 };
        let track = self.tracks.entry(place).or_insert(first);
        *track = Track {
            latest: size,
            has_changed: track.has_changed || track.latest != size,
            has_shrunk: track.has_shrunk || size < track.latest,
            past: hash((track.past, size)),
        };
        *track
    }

    /// Keeps a symbol of a proposal exact from now on, within its range.
    pub fn pin(&mut self, proposal: &Proposal, symbol: usize) {
        let most = proposal.request.symbols[symbol].most as usize;
        self.pinned.extend(proposal.places[symbol].iter().map(|&place| (place, most)));
    }
}

impl Proposal {
    fn add_symbol(&mut self, range: RangeInclusive<usize>, example: usize) -> Symbol {
        let symbol =
            Symbol { index: self.places.len() as u32, least: *range.start() as i64, most: *range.end() as i64 };
        self.request.symbols.push(symbol);
        self.request.example.push(example);
        self.places.push(Vec::new());
        symbol
    }
}

/// The range for the size at a place; `None` if it stays exact.
fn range_at(
    source: &Source,
    inputs: &[Tensor],
    place: Place,
    size: usize,
    change: Option<Change>,
    choice: Choice,
) -> Option<RangeInclusive<usize>> {
    let (input, axis) = (place.input(), place.axis());
    let port = &source.inputs[input];
    let is_batch = axis.is_some_and(|axis| is_batch(axis, inputs[input].dims().len()));
    let is_chosen = match choice {
        Choice::Changed => change.is_some(),
        Choice::ChangedWithin => change.is_some() && !source.is_fed[input],
        Choice::Open => axis.is_some_and(|axis| port.is_open(axis)),
    };
    let declared = source.key.dynamic.range(port, axis, size, is_batch);
    let usual = match change {
        Some(Change::Grows) if !is_batch => class_of_growing(size),
        _ => class(size, is_batch),
    };
    let range = declared.or(is_chosen.then_some(usual))?;
    (range.start() < range.end() && *range.end() <= Shape::MAX_ELEMENTS).then_some(range)
}

pub(super) fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
