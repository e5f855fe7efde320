//! Tensors that are spread over devices, which may belong to several processes.
//!
//! A process runs one ordinary computation for all its devices. In it a sharded tensor is a list of *lanes*, a value
//! for each of those devices. A collective is slices, concatenations and arithmetic on lanes, and whatever lies in
//! another process comes through one custom call, the [`Exchange`].

mod collective;
mod exchange;
pub(crate) mod partition;
mod rules;
mod scope;

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use collective::Groups;
pub use exchange::Exchange;
pub(crate) use exchange::Network;
pub use partition::{Layout, Partitioned};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Dims, Result, Shape, ensure};

/// The devices of a program, as one process sees them.
#[derive(Clone, Debug)]
pub struct Devices {
    /// The process of each.
    processes: Vec<usize>,
    /// Those that have lanes.
    local: Vec<usize>,
}

impl Devices {
    pub const MAX_COUNT: usize = 4096;

    pub fn new(processes: Vec<usize>, own: usize) -> Result<Self> {
        crate::error::check_limit("devices", processes.len(), Self::MAX_COUNT)?;
        let local: Vec<_> = (0..processes.len()).filter(|&device| processes[device] == own).collect();
        ensure!(!local.is_empty(), "process {own} has none of the program's devices");
        Ok(Self { processes, local })
    }

    pub fn in_one_process(count: usize) -> Result<Self> {
        Self::new(vec![0; count.min(Self::MAX_COUNT + 1)], 0)
    }

    pub fn count(&self) -> usize {
        self.processes.len()
    }

    pub fn local(&self) -> &[usize] {
        &self.local
    }

    pub fn are_all_local(&self) -> bool {
        self.local.len() == self.count()
    }

    fn lane_of(&self, device: usize) -> Option<usize> {
        self.local.binary_search(&device).ok()
    }
}

/// A division into equal parts, and the part that each device has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Split {
    pub count: usize,
    pub parts: Arc<[usize]>,
}

/// How a tensor is cut into tiles. Devices with the same tile hold copies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sharding {
    /// For each dimension.
    pub splits: Vec<Option<Split>>,
    /// Along this, devices hold terms that are yet to be summed.
    pub unreduced: Option<Split>,
}

impl Sharding {
    pub fn replicated(rank: usize) -> Self {
        Self { splits: vec![None; rank], unreduced: None }
    }

    pub fn is_replicated(&self) -> bool {
        self.all_splits().next().is_none()
    }

    fn all_splits(&self) -> impl Iterator<Item = &Split> {
        self.splits.iter().chain([&self.unreduced]).flatten()
    }

    /// How many tiles lie along each dimension.
    pub fn counts(&self) -> Dims {
        self.splits.iter().map(|split| split.as_ref().map_or(1, |split| split.count)).collect()
    }

    /// Which of them a device has, and last which term.
    pub fn position(&self, device: usize) -> Dims {
        let splits = self.splits.iter().chain([&self.unreduced]);
        splits.map(|split| split.as_ref().map_or(0, |split| split.parts[device])).collect()
    }

    pub fn tile_shape(&self, whole: &Shape) -> Result<Shape> {
        let counts = self.counts();
        let divides =
            counts.len() == whole.rank() && whole.dims.iter().zip(&counts).all(|(size, count)| size % count == 0);
        ensure!(divides, "cannot cut {whole} into {counts:?} equal tiles");
        Ok(whole.with_dims(&whole.dims.iter().zip(counts).map(|(size, count)| size / count).collect::<Dims>()))
    }

    pub fn whole_shape(&self, tile: &Shape) -> Result<Shape> {
        ensure!(self.splits.len() == tile.rank(), "expected a sharding of rank {} for {tile}", tile.rank());
        let dims = tile.dims.iter().zip(self.counts()).map(|(size, count)| size.saturating_mul(count));
        let whole = tile.with_dims(&dims.collect::<Dims>());
        whole.check_limits().map(|()| whole)
    }

    /// Where a device's tile lies.
    fn ranges(&self, tile: &[usize], device: usize) -> Vec<Range<usize>> {
        tile.iter().zip(self.position(device)).map(|(size, part)| part * size..(part + 1) * size).collect()
    }

    /// For each lane, the number of its tile among the distinct ones of this process.
    pub(crate) fn slots(&self, devices: &Devices) -> Vec<usize> {
        numbered(devices.local.iter().map(|&device| self.position(device)))
    }
}

/// Numbers the items as they first appear: `a b a c` gives `0 1 0 2`.
pub(crate) fn numbered<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<usize> {
    let mut numbers = FxHashMap::default();
    let number = |item| {
        let next = numbers.len();
        *numbers.entry(item).or_insert(next)
    };
    items.into_iter().map(number).collect()
}

/// Of each number that [`numbered`] gave, the first item that has it.
pub(crate) fn firsts<T: Clone>(items: &[T], numbers: &[usize]) -> Vec<T> {
    let mut firsts = Vec::new();
    for (item, &number) in items.iter().zip(numbers) {
        firsts.extend((number == firsts.len()).then(|| item.clone()));
    }
    firsts
}

/// Maps the items, and each distinct one only once. So lanes that hold one value go on doing so.
pub(crate) fn map_distinct<T: Clone + Eq + Hash, U: Clone>(
    items: &[T],
    map: impl FnMut(T) -> Result<U>,
) -> Result<Vec<U>> {
    let numbers = numbered(items);
    let mapped = firsts(items, &numbers).into_iter().map(map).collect::<Result<Vec<_>>>()?;
    Ok(numbers.into_iter().map(|number| mapped[number].clone()).collect())
}

/// Whether some device has each combination of parts, so that the splits can cut one tensor.
pub(crate) fn are_independent(splits: &[&Split]) -> bool {
    let combination = |device: usize| splits.iter().map(|split| split.parts[device]).collect::<Dims>();
    let found: FxHashSet<_> = (0..splits.first().map_or(1, |split| split.parts.len())).map(combination).collect();
    Some(found.len()) == splits.iter().try_fold(1_usize, |product, split| product.checked_mul(split.count))
}
