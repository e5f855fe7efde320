//! One tile of a nest: its instances, the loops of its reduction, and its stores.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::blocking::Chunk;
use super::forward::Stored;
use super::prefetch::Rows;
use super::summation::{self, Runs};
use super::tile::Tile;
use crate::flow::BufferId;
use crate::kernel::{Builder, Value};
use crate::loops::{AxisSet, Id, Nest, Role, has};
use crate::machine::Machine;
use crate::scalar;

/// Names an instance of the body in a tile, by a few bits for its place along each unrolled axis.
pub(super) type UnrollIndex = u64;
const PLACE_BITS: u32 = 6;
const PLACE_MASK: UnrollIndex = (1 << PLACE_BITS) - 1;
pub(super) const MAX_UNROLLED_AXES: usize = (UnrollIndex::BITS / PLACE_BITS) as usize;

/// The points along an axis that the current tile covers.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: Value,
    pub length: usize,
    /// Which of them is at hand, along a reduction axis whose points run in turn.
    pub turn: usize,
    /// How many lanes are points, in the one vector of a tile that a limit cuts short.
    pub lanes: Option<Value>,
}

impl Span {
    pub fn new(start: Value, length: usize) -> Self {
        Self { start, length, turn: 0, lanes: None }
    }

    /// One point, or one vector of `width` lanes, of those from `start` to before `end`.
    pub fn of_tail(b: &Builder, start: Value, width: usize, end: Value) -> Self {
        Self { lanes: (width > 1).then(|| b.min(b.sub(end, start), b.index(width))), ..Self::new(start, width) }
    }
}

/// What the nests of a kernel get their buffers from.
pub(super) trait Memory {
    fn pointer(&self, slot: usize) -> Value;
    /// Whether the buffer is on the stack.
    fn is_local(&self, slot: usize) -> bool;
    /// Room for the accumulators of a blocked reduction.
    fn kept(&self) -> Value;
    /// At least this many bytes of zeros.
    fn zeros(&self, bytes: usize) -> Value;
    fn stored(&self, slot: usize) -> Option<(&RefCell<Stored>, BufferId)>;
    /// The values of the symbols.
    fn sizes(&self) -> Value;
    /// Room for two vectors.
    fn spare(&self) -> Value;
}

pub(super) struct Emitter<'a> {
    pub b: &'a Builder,
    pub machine: &'a Machine,
    pub nest: &'a Nest,
    pub tile: &'a Tile,
    pub memory: &'a dyn Memory,
    /// Whether the last tile along an axis may step back over points that are done, to stay whole.
    pub may_overlap: bool,
    pub spans: Vec<Span>,
    /// Where each axis's bits are in an [`UnrollIndex`].
    shifts: Vec<Option<u32>>,
    /// For each node, the bits of an [`UnrollIndex`] that matter to it.
    pub masks: Vec<UnrollIndex>,
    pub known: FxHashMap<(Id, UnrollIndex), Value>,
    /// The accumulators of the instance at hand.
    pub accumulators: SmallVec<[Value; 2]>,
    /// Vectors that wait for the others that they alternate with in memory, by store and first instance.
    pub waiting: FxHashMap<(usize, UnrollIndex), SmallVec<[Value; 4]>>,
    /// The chunk at hand, if the reduction runs in several.
    pub chunk: Option<Chunk>,
    /// What the kernel reads next, and is fetched while this nest runs.
    pub upcoming: Option<Rows>,
}

impl<'a> Emitter<'a> {
    /// `block` is the point of the block axis.
    pub fn new(
        b: &'a Builder,
        machine: &'a Machine,
        nest: &'a Nest,
        tile: &'a Tile,
        memory: &'a dyn Memory,
        block: Value,
        in_place: bool,
    ) -> Self {
        let mut next = (0..).step_by(PLACE_BITS as usize);
        let shifts: Vec<_> = tile.unroll.iter().map(|&count| (count > 1).then(|| next.next()).flatten()).collect();
        let mask = |axes: AxisSet| {
            shifts
                .iter()
                .enumerate()
                .filter(|&(axis, _)| has(axes, axis))
                .filter_map(|(_, shift)| *shift)
                .map(|shift| PLACE_MASK << shift)
                .sum()
        };
        Self {
            b,
            machine,
            nest,
            tile,
            memory,
            may_overlap: !in_place,
            spans: nest
                .axes
                .iter()
                .map(|axis| Span::new(if axis.role == Role::Block { block } else { b.index(0) }, 1))
                .collect(),
            masks: nest.nodes.iter().map(|node| mask(node.axes)).collect(),
            shifts,
            known: FxHashMap::default(),
            accumulators: SmallVec::new(),
            waiting: FxHashMap::default(),
            chunk: None,
            upcoming: None,
        }
    }

    pub fn width(&self, axis: usize) -> usize {
        if self.tile.vector == Some(axis) { self.b.lanes } else { 1 }
    }

    /// How far along an axis an instance is from the start of its tile.
    pub fn offset(&self, instance: UnrollIndex, axis: usize) -> usize {
        self.spans[axis].turn
            + self.shifts[axis].map_or(0, |shift| (instance >> shift & PLACE_MASK) as usize * self.width(axis))
    }

    /// The instance at the same place, except that it is the first along `axis`.
    pub fn first_along(&self, instance: UnrollIndex, axis: usize) -> UnrollIndex {
        self.shifts[axis].map_or(instance, |shift| instance & !(PLACE_MASK << shift))
    }

    /// How many of an instance's lanes are points of the nest.
    pub fn active_lanes(&self, instance: UnrollIndex) -> usize {
        self.tile
            .vector
            .map_or(self.b.lanes, |axis| (self.spans[axis].length - self.offset(instance, axis)).min(self.b.lanes))
    }

    /// Each of `instances` at each place along `axis`, as far as its span goes.
    fn spread(&self, instances: &[UnrollIndex], axis: usize) -> Vec<UnrollIndex> {
        let places = 0..self.spans[axis].length.div_ceil(self.width(axis)) as UnrollIndex;
        instances
            .iter()
            .flat_map(|&instance| places.clone().map(move |place| instance | place << self.shifts[axis].unwrap_or(0)))
            .collect()
    }

    pub fn tile_body(&mut self) {
        self.known.clear();
        let mut axes = self.tile.order.clone();
        axes.sort_by_key(|&axis| (Some(axis) == self.tile.transposed, Some(axis) == self.tile.vector));
        let instances = axes.iter().fold(vec![0], |instances, &axis| self.spread(&instances, axis));
        match self.chunk {
            Some(chunk) => self.resume(chunk, &instances),
            None => {
                self.prefetch_epilogue(&instances);
                let totals = self.reduce(&instances);
                self.finish(&instances, &totals);
            }
        }
    }

    /// What follows the reduction, from the totals of each instance in turn.
    pub fn finish(&mut self, instances: &[UnrollIndex], totals: &[Value]) {
        let b = self.b;
        let nest = self.nest;
        let count = self.nest.accumulators.len();
        let numbered: Vec<_> = instances.iter().copied().enumerate().collect();
        self.known.clear();
        for together in numbered.chunks(self.tile.interleaving.in_epilogue) {
            b.interleave(together, |&(number, instance)| {
                self.accumulators = totals[number * count..][..count].into();
                nest.stores
                    .iter()
                    .filter(|store| !store.stepwise)
                    .for_each(|store| _ = self.value(store.value, instance));
            });
            for &(number, instance) in together {
                self.accumulators = totals[number * count..][..count].into();
                self.stores(instance, false);
            }
        }
    }

    /// What the accumulators of each instance in turn start as.
    pub fn initial(&mut self, instances: &[UnrollIndex]) -> Vec<Value> {
        let mut initial = Vec::new();
        self.known.clear();
        for &instance in instances {
            initial.extend(self.nest.accumulators.iter().map(|accumulator| self.value(accumulator.initial, instance)));
        }
        initial
    }

    /// Runs the reduction, and gives the totals of each instance in turn.
    fn reduce(&mut self, instances: &[UnrollIndex]) -> Vec<Value> {
        let b = self.b;
        let nest = self.nest;
        let initial = self.initial(instances);
        let mut axes: Vec<usize> = nest.axes_with(Role::Reduction).collect();
        let widen = |value| if self.tile.vector.is_some() { b.splat(value) } else { value };
        let Some(partial) = self.tile.partial else {
            let initial = initial.into_iter().map(widen).collect();
            return self.accumulate(&axes, instances, initial);
        };
        axes.sort_by_key(|&axis| axis == partial);
        let element = nest[nest.accumulators[0].next].element;
        let combiner =
            nest.combiner.and_then(|op| scalar::combiner(op, element)).expect("only such reductions have partial sums");
        let identity = widen(scalar::identity(b, combiner, element));
        let count = self.tile.unroll[partial];
        let sums = self.accumulate(&axes, instances, vec![identity; instances.len() * count]);
        let total = |(sums, initial): (&[Value], Value)| {
            let sum = sums[1..].iter().fold(sums[0], |sum, &other| b.binary(combiner, sum, other));
            let sum = if self.tile.vector == Some(partial) { b.horizontal(combiner, sum) } else { sum };
            scalar::wrap(b, element, b.binary(combiner, initial, sum))
        };
        sums.chunks(count).zip(initial).map(total).collect()
    }

    /// The loops over all reduced `axes`, with compensation if they make a long sum.
    fn accumulate(&mut self, axes: &[usize], instances: &[UnrollIndex], initial: Vec<Value>) -> Vec<Value> {
        let b = self.b;
        match Runs::of(self.nest, self.tile, axes, b.lanes) {
            None => self.steps(axes, None, instances, initial),
            runs => summation::totals(b, &self.steps(axes, runs, instances, summation::start(b, initial))),
        }
    }

    /// The loops over the reduced `axes`. Outside the loop where `runs` end, `running` is the state of compensated sums.
    fn steps(
        &mut self,
        axes: &[usize],
        runs: Option<Runs>,
        instances: &[UnrollIndex],
        running: Vec<Value>,
    ) -> Vec<Value> {
        let Some((&axis, inner)) = axes.split_first() else { return self.step(instances, running) };
        let b = self.b;
        let step = self.tile.step(axis, self.b.lanes);
        let is_partial = self.tile.partial == Some(axis);
        let inner_runs = runs.filter(|runs| runs.axis != axis);
        let limit = self.points_along(axis, inner);
        let (whole, rest) = self.tiles(axis);
        let end = limit.map_or(b.index(whole * step), |points| self.whole_tiles_end(axis, points));
        let has_tail = limit.is_some() && !self.fills_tiles(axis);
        let width = self.width(axis);
        let tail_span = |start, points| Span::of_tail(b, start, width, points);
        let mut trip = |span: Span, running: &[Value]| {
            (0..if is_partial { span.length.min(1) } else { span.length }).fold(running.to_vec(), |running, turn| {
                self.spans[axis] = Span { turn, ..span };
                if inner.is_empty() && turn == 0 {
                    self.prefetch();
                }
                let running = self.steps(inner, inner_runs, instances, running);
                self.spans[axis].lanes = None;
                running
            })
        };
        let mut whole_trips =
            |range, running: &[Value]| b.fold(range, running, |start, running| trip(Span::new(start, step), running));
        let mut state = match runs.filter(|runs| runs.axis == axis) {
            None => whole_trips((b.index(0), end, step), &running),
            Some(Runs { trips, .. }) => b.fold((b.index(0), end, trips * step), &running, |first, state| {
                let last = b.min(b.add(first, b.index(trips * step)), end);
                summation::add_run(b, state, |runs| whole_trips((first, last, step), runs))
            }),
        };
        let sums =
            if runs.is_some_and(|runs| runs.axis == axis) { state.split_off(state.len() / 2) } else { Vec::new() };
        let running = match limit {
            Some(points) if has_tail => {
                b.fold((end, points, width), &state, |start, running| trip(tail_span(start, points), running))
            }
            Some(_) => state,
            None => trip(Span::new(end, rest), &state),
        };
        [running, sums].concat()
    }

    pub fn step(&mut self, instances: &[UnrollIndex], mut running: Vec<Value>) -> Vec<Value> {
        let b = self.b;
        let nest = self.nest;
        let count = self.nest.accumulators.len();
        let along = self.tile.partial;
        let is_across_lanes = self.tile.partial.is_some() && self.tile.partial == self.tile.vector;
        self.known.clear();
        if let Some(guard) = nest.stores.iter().find_map(|store| store.to.guard)
            && instances.len() > 1
            && instances.iter().all(|instance| instance & self.masks[guard.index()] == 0)
        {
            // One test serves the whole tile.
            let holds = self.value(guard, 0);
            b.when(holds, || {
                for &instance in instances {
                    self.known.insert((guard, 0), b.boolean(true));
                    self.stores(instance, true);
                }
            });
            return running;
        }
        let sums = along.map_or(1, |axis| self.tile.unroll[axis]);
        let mut numbered = Vec::new();
        for (number, &instance) in instances.iter().enumerate() {
            numbered.extend((number * sums..).zip(along.map_or(vec![instance], |axis| self.spread(&[instance], axis))));
        }
        // All instances take one product before any takes the next, so that each decoded factor is soon done with.
        for &product in nest.products().iter().rev().skip(1).rev() {
            for &(number, instance) in &numbered {
                self.accumulators = running[number * count..][..count].into();
                self.value(product, instance);
            }
        }
        for together in numbered.chunks(self.tile.interleaving.in_reduction) {
            b.interleave(together, |&(number, instance)| {
                let own = &mut running[number * count..][..count];
                self.accumulators = own[..].into();
                for (value, accumulator) in own.iter_mut().zip(&nest.accumulators) {
                    let next = b.widen_like(self.value(accumulator.next, instance), *value);
                    *value = if is_across_lanes { b.select(self.lane_mask(instance), next, *value) } else { next };
                }
                self.stores(instance, true);
            });
        }
        running
    }

    /// Every value is computed before any is stored, since a store may overwrite what another reads.
    fn stores(&mut self, instance: UnrollIndex, stepwise: bool) {
        let b = self.b;
        let nest = self.nest;
        let stores = nest.stores.iter().filter(|store| store.stepwise == stepwise);
        // Only a scatter's stores have a guard, and it is the same for all.
        let guard = stores.clone().find_map(|store| store.to.guard);
        let holds = guard.map_or(b.boolean(true), |guard| self.value(guard, instance));
        b.when(holds, || {
            self.known.extend(guard.map(|guard| ((guard, instance & self.masks[guard.index()]), b.boolean(true))));
            let values: SmallVec<[Value; 2]> = stores.clone().map(|store| self.value(store.value, instance)).collect();
            stores.zip(values).for_each(|(store, value)| self.store(store, instance, value));
        });
        if guard.is_some() {
            self.known.clear();
        }
    }
}
