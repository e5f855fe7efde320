//! Turning a computation on whole tensors into that of one process.
//!
//! Shardings flow forward from the parameters and the constraints. Across processes, each op then works on tiles where
//! its [rule](super::rules) allows, and gathers its operands where not: `x[rows/2, k] · w[k, n]` needs no message, and
//! `x[m, k/2] · w[k/2, n]` an all-reduce. Within one process the cores are shared anyway, so ops work on whole tensors,
//! and the shardings only say how the results are handed out.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use super::scope::Scope;
use super::{Devices, Sharding, Split, are_independent, firsts, numbered};
use crate::*;

/// Custom calls by which a reader speaks to the partitioner. Each names one of its [`Constraint`]s by number.
pub(crate) mod marker {
    /// Gives its operand back.
    pub const CONSTRAIN: &str = "luffer_constrain";
    /// Gives the distinct tiles that this process has.
    pub const TO_TILES: &str = "luffer_to_tiles";
    /// Takes the tile of each lane.
    pub const FROM_TILES: &str = "luffer_from_tiles";
    pub const ALL: [&str; 3] = [CONSTRAIN, TO_TILES, FROM_TILES];

    pub fn is_constraint(op: &crate::Op) -> bool {
        matches!(op, crate::Op::CustomCall(call) if call.target == CONSTRAIN)
    }
}

/// A sharding, in which the `open` dimensions that it does not cut may take whatever reaches them.
#[derive(Clone, Debug)]
pub(crate) struct Constraint {
    pub sharding: Sharding,
    pub open: Vec<bool>,
}

impl Constraint {
    pub fn none(rank: usize) -> Self {
        Self { sharding: Sharding::replicated(rank), open: vec![true; rank] }
    }

    pub(super) fn meet(&self, found: &Sharding, shape: &Shape) -> Sharding {
        let mut met = Sharding { unreduced: self.sharding.unreduced.clone(), ..Sharding::replicated(shape.rank()) };
        let offered = found.splits.iter().enumerate().filter(|&(dimension, _)| self.open[dimension]);
        self.sharding.splits.iter().enumerate().chain(offered).for_each(|(at, split)| met.offer(at, split, shape));
        met
    }
}

impl Sharding {
    /// Cuts one more dimension, if that can be.
    fn offer(&mut self, dimension: usize, split: &Option<Split>, shape: &Shape) {
        let fits = |split: &&Split| {
            shape.dims[dimension].is_multiple_of(split.count)
                && are_independent(&Vec::from_iter(self.all_splits().chain([*split])))
        };
        if self.splits[dimension].is_none() {
            self.splits[dimension] = split.as_ref().filter(fits).cloned();
        }
    }
}

/// How a parameter or a result is spread.
#[derive(Clone, Debug)]
pub struct Layout {
    pub sharding: Sharding,
    pub tile: Shape,
    /// For each lane, the parameter or the result of the process's computation that is its tile.
    pub slots: Vec<usize>,
}

pub struct Partitioned {
    pub computation: Computation,
    pub parameters: Vec<Layout>,
    pub results: Vec<Layout>,
    /// Whether any process runs an [`Exchange`](super::Exchange).
    pub has_exchanges: bool,
    /// Whether any part of it is written for each device.
    pub has_lanes: bool,
    /// Whether each process has effects that should happen once in all.
    pub repeats_effects: bool,
    /// The ops that gather an operand from other processes.
    pub gathers: Vec<String>,
}

/// A tensor of the whole computation, within that of the process.
#[derive(Clone)]
pub(super) struct Placed {
    /// What propagation says of it.
    pub label: Sharding,
    /// What its lanes hold.
    pub held: Sharding,
    pub lanes: Vec<Value>,
    /// What a manual computation gave each lane. JAX lets its users see that, even where copies differ.
    pub given: Option<Vec<Value>>,
}

pub(crate) struct Partitioner<'a> {
    pub devices: &'a Devices,
    pub constraints: &'a [Constraint],
    pub has_exchanges: &'a Cell<bool>,
    pub gathers: RefCell<Vec<String>>,
}

impl Partitioner<'_> {
    pub fn partition(
        self,
        whole: &Computation,
        parameters: &[Sharding],
        results: &[Constraint],
    ) -> Result<Partitioned> {
        let parameters = self.layouts(parameters, whole.parameter_shapes().iter())?;
        let mut layouts = Vec::new();
        let computation = self.lower(
            whole,
            &parameters,
            &Vec::from_iter(parameters.iter().map(|it| it.sharding.clone())),
            |scope| {
                let mut tiles = Vec::new();
                for (&x, constraint) in whole.results().iter().zip(results) {
                    let Placed { label, held, given, .. } = scope.values[x.index()].clone();
                    let sharding = constraint.meet(&label, whole.shape(x));
                    let (lanes, slots) = match given.filter(|_| held == sharding) {
                        Some(given) => (given.clone(), numbered(given)),
                        None => (scope.lanes(x, &sharding)?, sharding.slots(self.devices)),
                    };
                    let tile = sharding.tile_shape(whole.shape(x))?;
                    layouts.push(Layout {
                        sharding,
                        tile,
                        slots: slots.iter().map(|slot| tiles.len() + slot).collect(),
                    });
                    tiles.extend(firsts(&lanes, &slots));
                }
                Ok(tiles)
            },
        )?;
        Ok(Partitioned {
            computation: Region::unwrap_or_clone(computation),
            parameters,
            results: layouts,
            has_exchanges: self.has_exchanges.get(),
            has_lanes: false,
            repeats_effects: false,
            gathers: self.gathers.take(),
        })
    }

    pub(super) fn layouts<'s>(
        &self,
        shardings: &[Sharding],
        shapes: impl Iterator<Item = &'s Shape>,
    ) -> Result<Vec<Layout>> {
        let mut next = 0;
        let layout = |(sharding, shape): (&Sharding, &Shape)| {
            let slots: Vec<_> = sharding.slots(self.devices).into_iter().map(|slot| next + slot).collect();
            next = slots.iter().max().map_or(next, |last| last + 1);
            Ok(Layout { sharding: sharding.clone(), tile: sharding.tile_shape(shape)?, slots })
        };
        shardings.iter().zip(shapes).map(layout).collect()
    }

    /// The process's part of a computation, whose results are what `finish` gives.
    fn lower(
        &self,
        whole: &Computation,
        parameters: &[Layout],
        labels: &[Sharding],
        finish: impl FnOnce(&mut Scope) -> Result<Vec<Value>>,
    ) -> Result<Region> {
        let distinct = |layout: &Layout| firsts(&layout.slots, &numbered(&layout.slots)).len();
        Builder::region(parameters.iter().flat_map(|layout| vec![layout.tile.clone(); distinct(layout)]), |b, tiles| {
            let values = placed(parameters, labels, tiles);
            let terms = |it: &Instruction| {
                let (_, constraint) = self.marker(&it.op).filter(|&(target, _)| target == marker::CONSTRAIN)?;
                let split = constraint.sharding.unreduced.clone()?;
                let mut x = it.operands[0];
                while let Some(earlier) = whole.definition(x).filter(|earlier| marker::is_constraint(&earlier.op)) {
                    x = earlier.operands[0];
                }
                Some((x, split))
            };
            let unreduced = whole.instructions().iter().filter_map(terms).collect();
            let mut scope = Scope { partitioner: self, b, whole, values, copies: FxHashMap::default(), unreduced };
            whole.instructions().iter().try_for_each(|instruction| scope.add(instruction))?;
            finish(&mut scope)
        })
    }

    /// The same for a region. `choose` is told the labels of its results, and says how they are to be held.
    pub(super) fn region(
        &self,
        whole: &Computation,
        parameters: &[Layout],
        labels: &[Sharding],
        choose: impl FnOnce(&[Sharding]) -> Vec<Sharding>,
    ) -> Result<Region> {
        self.lower(whole, parameters, labels, |scope| {
            scope.tiles(whole.results(), &choose(&scope.labels(whole.results())))
        })
    }

    pub(super) fn marker<'o>(&self, op: &'o Op) -> Option<(&'o str, &Constraint)> {
        let Op::CustomCall(call) = op else { return None };
        let number = call.config.first_chunk().filter(|_| marker::ALL.contains(&&*call.target))?;
        Some((&call.target, self.constraints.get(usize::from_le_bytes(*number))?))
    }

    /// How tensors with these labels are held while ops work on them.
    pub(super) fn working(&self, labels: &[Sharding]) -> Vec<Sharding> {
        let held = |label: &Sharding| match self.devices.are_all_local() {
            true => Sharding::replicated(label.splits.len()),
            false => Sharding { unreduced: None, ..label.clone() },
        };
        labels.iter().map(held).collect()
    }
}

pub(super) fn placed(layouts: &[Layout], labels: &[Sharding], tiles: &[Value]) -> Vec<Placed> {
    let place = |(layout, label): (&Layout, &Sharding)| Placed {
        label: label.clone(),
        held: layout.sharding.clone(),
        lanes: layout.slots.iter().map(|&slot| tiles[slot]).collect(),
        given: None,
    };
    layouts.iter().zip(labels).map(place).collect()
}
