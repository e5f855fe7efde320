//! The loops of a nest: over its tiles, and within each tile over its fold.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::forward::Stored;
use super::passes::Pass;
use super::prefetch::Rows;
use super::summation::{self, Runs};
use super::tile::Tile;
use crate::flow::BufferId;
use crate::kernel::{Builder, Condition, Value};
use crate::loops::{Id, Nest, Role};
use crate::scalar;

/// One copy of the body in a tile: six bits for its place along each unrolled axis.
pub(super) type Copy = u64;

/// The points along an axis that the current tile covers.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: Value,
    pub length: usize,
    /// Which of them is at hand, along a folded axis whose points run in turn.
    pub turn: usize,
}

impl Span {
    pub fn new(start: Value, length: usize) -> Self {
        Self { start, length, turn: 0 }
    }
}

/// The part of an axis's tiles that a task runs: number `part` of `parts`.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub part: Value,
    pub parts: usize,
}

/// What the nests of a kernel get their buffers from.
pub(super) trait Memory {
    fn pointer(&self, slot: usize) -> Value;
    /// Whether the buffer is on the stack.
    fn is_local(&self, slot: usize) -> bool;
    /// Room for the accumulators of a fold that runs in passes.
    fn kept(&self) -> Value;
    /// At least this many bytes of zeros.
    fn zeros(&self, bytes: usize) -> Value;
    fn stored(&self, slot: usize) -> Option<(&RefCell<Stored>, BufferId)>;
}

pub(super) struct Emitter<'a> {
    pub b: &'a Builder,
    pub nest: &'a Nest,
    pub tile: &'a Tile,
    pub memory: &'a dyn Memory,
    /// Whether the last tile along an axis may step back over points that are done, to stay whole.
    pub may_overlap: bool,
    pub spans: Vec<Span>,
    /// Where each axis's bits are in a [`Copy`].
    shifts: Vec<Option<u32>>,
    /// For each node, the bits of a [`Copy`] that matter to it.
    pub masks: Vec<Copy>,
    pub known: FxHashMap<(Id, Copy), Value>,
    /// The accumulators of the copy at hand.
    pub accumulators: SmallVec<[Value; 2]>,
    /// Vectors that wait for the others that they alternate with in memory, by store and first copy.
    pub waiting: FxHashMap<(usize, Copy), SmallVec<[Value; 4]>>,
    /// The pass at hand, if the fold runs in several.
    pub pass: Option<Pass>,
    /// What the kernel reads next, and is fetched while this nest runs.
    pub upcoming: Option<Rows>,
}

impl<'a> Emitter<'a> {
    /// `block` is the point of the block axis.
    pub fn new(
        b: &'a Builder,
        nest: &'a Nest,
        tile: &'a Tile,
        memory: &'a dyn Memory,
        block: Value,
        in_place: bool,
    ) -> Self {
        let mut next = (0..).step_by(6);
        let shifts: Vec<_> = tile.unroll.iter().map(|&count| (count > 1).then(|| next.next()).flatten()).collect();
        let mask = |axes: u128| {
            shifts
                .iter()
                .enumerate()
                .filter(|(axis, _)| axes >> axis & 1 == 1)
                .filter_map(|(_, shift)| *shift)
                .map(|shift| 63 << shift)
                .sum()
        };
        Self {
            b,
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
            pass: None,
            upcoming: None,
        }
    }

    fn width(&self, axis: usize) -> usize {
        if self.tile.vector == Some(axis) { self.b.lanes } else { 1 }
    }

    /// How far along an axis a copy is from the start of its tile.
    pub fn offset(&self, copy: Copy, axis: usize) -> usize {
        self.spans[axis].turn + self.shifts[axis].map_or(0, |shift| (copy >> shift & 63) as usize * self.width(axis))
    }

    /// The copy at the same place, except that it is the first along `axis`.
    pub fn first_along(&self, copy: Copy, axis: usize) -> Copy {
        self.shifts[axis].map_or(copy, |shift| copy & !(63 << shift))
    }

    /// How many of a copy's lanes are points of the nest.
    pub fn active_lanes(&self, copy: Copy) -> usize {
        self.tile
            .vector
            .map_or(self.b.lanes, |axis| (self.spans[axis].length - self.offset(copy, axis)).min(self.b.lanes))
    }

    /// Each of `copies` at each place along `axis`, as far as its span goes.
    fn spread(&self, copies: &[Copy], axis: usize) -> Vec<Copy> {
        let places = 0..self.spans[axis].length.div_ceil(self.width(axis)) as Copy;
        copies
            .iter()
            .flat_map(|&copy| places.clone().map(move |place| copy | place << self.shifts[axis].unwrap_or(0)))
            .collect()
    }

    /// The whole tiles along an axis, and the points that are left for a smaller one.
    pub fn tiles(nest: &Nest, tile: &Tile, axis: usize, lanes: usize, may_overlap: bool) -> (usize, usize) {
        let (extent, step) = (nest.axes[axis].extent, tile.step(axis, lanes));
        // Where overlapping would repeat much of the work, a smaller tile is worth its code.
        let wasted = extent.next_multiple_of(step) - extent;
        let overlaps = may_overlap
            && extent > step
            && nest.axes[axis].role == Role::Parallel
            && (wasted < lanes || wasted * 8 <= extent);
        if overlaps { (extent.div_ceil(step), 0) } else { (extent / step, extent % step) }
    }

    /// The loops over the parallel axes from `level` inwards.
    pub fn loops(&mut self, level: usize, shares: &[Share]) {
        let Some(&axis) = self.tile.order.get(level) else { return self.tile_body() };
        let share = shares.get(level).copied().unwrap_or(Share { part: self.b.index(0), parts: 1 });
        match self.tile.passes.filter(|_| self.tile.vector == Some(axis)) {
            Some(passes) => self.in_passes(passes, share, |this, strip| this.along(level, strip, &[])),
            None => self.along(level, share, shares),
        }
    }

    /// The loop over a share of the tiles of one axis, and the loops within it.
    fn along(&mut self, level: usize, Share { part, parts }: Share, shares: &[Share]) {
        let (b, axis, pass) = (self.b, self.tile.order[level], self.pass);
        let (extent, step) = (self.nest.axes[axis].extent, self.tile.step(axis, b.lanes));
        let (whole, rest) = Self::tiles(self.nest, self.tile, axis, b.lanes, self.may_overlap);
        let count = whole + usize::from(rest > 0);
        let bound =
            |part| b.mul(super::values::quotient(b, b.mul(part, b.index(count)), parts, count * parts), b.index(step));
        let (start, end) = (bound(part), bound(b.add(part, b.index(1))));
        let mut run = |at, span| {
            let bytes = || self.tile.kept_bytes(self.nest, &self.tile.order[level + 1..], b.lanes) / step;
            self.pass = pass.map(|pass| pass.moved(b, b.sub(at, start), bytes()));
            self.spans[axis] = span;
            self.loops(level + 1, shares);
        };
        if whole > 0 {
            let end = if rest > 0 { b.min(end, b.index(whole * step)) } else { end };
            b.repeat((start, end, step), |at| {
                run(at, Span::new(if whole * step > extent { b.min(at, b.index(extent - step)) } else { at }, step))
            });
        }
        if rest > 0 {
            let at = b.index(whole * step);
            b.when(b.compare(Condition::Eq, part, b.index(parts - 1)), || run(at, Span::new(at, rest)));
        }
        self.pass = pass;
    }

    fn tile_body(&mut self) {
        let mut axes = self.tile.order.clone();
        axes.sort_by_key(|&axis| (Some(axis) == self.tile.transposed, Some(axis) == self.tile.vector));
        let copies = axes.iter().fold(vec![0], |copies, &axis| self.spread(&copies, axis));
        match self.pass {
            Some(pass) => self.resume(pass, &copies),
            None => {
                self.prefetch_epilogue(&copies);
                let totals = self.fold(&copies);
                self.finish(&copies, &totals);
            }
        }
    }

    /// What follows the fold, from the totals of each copy in turn.
    pub fn finish(&mut self, copies: &[Copy], totals: &[Value]) {
        let (b, nest, count) = (self.b, self.nest, self.nest.accumulators.len());
        let numbered: Vec<_> = copies.iter().copied().enumerate().collect();
        self.known.clear();
        for strands in numbered.chunks(self.tile.strands) {
            b.interleave(strands, |&(number, copy)| {
                self.accumulators = totals[number * count..][..count].into();
                nest.stores.iter().filter(|store| !store.stepwise).for_each(|store| _ = self.value(store.value, copy));
            });
            for &(number, copy) in strands {
                self.accumulators = totals[number * count..][..count].into();
                self.stores(copy, false);
            }
        }
    }

    /// What the accumulators of each copy in turn start as.
    pub fn initial(&mut self, copies: &[Copy]) -> Vec<Value> {
        let mut initial = Vec::new();
        self.known.clear();
        for &copy in copies {
            initial.extend(self.nest.accumulators.iter().map(|accumulator| self.value(accumulator.initial, copy)));
        }
        initial
    }

    /// Runs the fold, and gives the totals of each copy in turn.
    fn fold(&mut self, copies: &[Copy]) -> Vec<Value> {
        let (b, nest, initial) = (self.b, self.nest, self.initial(copies));
        let mut axes: Vec<usize> = nest.axes_with(Role::Folded).collect();
        let widen = |value| if self.tile.vector.is_some() { b.splat(value) } else { value };
        let Some(partial) = self.tile.partial else {
            let initial = initial.into_iter().map(widen).collect();
            return self.accumulate(&axes, copies, initial);
        };
        axes.sort_by_key(|&axis| axis == partial);
        let element = nest[nest.accumulators[0].next].element;
        let combiner =
            nest.combiner.and_then(|op| scalar::combiner(op, element)).expect("only such folds have partial sums");
        let (identity, count) = (widen(scalar::identity(b, combiner, element)), self.tile.unroll[partial]);
        let sums = self.accumulate(&axes, copies, vec![identity; copies.len() * count]);
        let total = |(sums, initial): (&[Value], Value)| {
            let sum = sums[1..].iter().fold(sums[0], |sum, &other| b.binary(combiner, sum, other));
            let sum = if self.tile.vector == Some(partial) { b.horizontal(combiner, sum) } else { sum };
            scalar::wrap(b, element, b.binary(combiner, initial, sum))
        };
        sums.chunks(count).zip(initial).map(total).collect()
    }

    /// The loops over all folded `axes`, with compensation if they make a long sum.
    fn accumulate(&mut self, axes: &[usize], copies: &[Copy], initial: Vec<Value>) -> Vec<Value> {
        let b = self.b;
        match Runs::of(self.nest, self.tile, axes, b.lanes) {
            None => self.steps(axes, None, copies, initial),
            runs => summation::totals(b, &self.steps(axes, runs, copies, summation::start(b, initial))),
        }
    }

    /// The loops over the folded `axes`. Outside the loop where `runs` end, `running` is the state of compensated sums.
    fn steps(&mut self, axes: &[usize], runs: Option<Runs>, copies: &[Copy], running: Vec<Value>) -> Vec<Value> {
        let Some((&axis, inner)) = axes.split_first() else { return self.step(copies, running) };
        let (b, step, is_partial) = (self.b, self.tile.step(axis, self.b.lanes), self.tile.partial == Some(axis));
        let (whole, rest) = Self::tiles(self.nest, self.tile, axis, b.lanes, false);
        let inner_runs = runs.filter(|runs| runs.axis != axis);
        let mut trip = |start, length: usize, running: &[Value]| {
            (0..if is_partial { length.min(1) } else { length }).fold(running.to_vec(), |running, turn| {
                self.spans[axis] = Span { start, length, turn };
                if inner.is_empty() && turn == 0 {
                    self.prefetch();
                }
                self.steps(inner, inner_runs, copies, running)
            })
        };
        let end = b.index(whole * step);
        let Some(Runs { trips, .. }) = runs.filter(|runs| runs.axis == axis) else {
            let running = b.fold((b.index(0), end, step), &running, |start, running| trip(start, step, running));
            return trip(end, rest, &running);
        };
        let state = b.fold((b.index(0), end, trips * step), &running, |first, state| {
            let last = b.min(b.add(first, b.index(trips * step)), end);
            summation::add_run(b, state, |runs| {
                b.fold((first, last, step), runs, |start, runs| trip(start, step, runs))
            })
        });
        let (runs, sums) = state.split_at(state.len() / 2);
        [&trip(end, rest, runs), sums].concat()
    }

    pub fn step(&mut self, copies: &[Copy], mut running: Vec<Value>) -> Vec<Value> {
        let (b, nest, count) = (self.b, self.nest, self.nest.accumulators.len());
        let (along, is_across_lanes) =
            (self.tile.partial, self.tile.partial.is_some() && self.tile.partial == self.tile.vector);
        self.known.clear();
        if let Some(guard) = nest.stores.iter().find_map(|store| store.to.guard)
            && copies.len() > 1
            && copies.iter().all(|copy| copy & self.masks[guard.index()] == 0)
        {
            // One test serves the whole tile.
            let holds = self.value(guard, 0);
            b.when(holds, || {
                for &copy in copies {
                    self.known.insert((guard, 0), b.boolean(true));
                    self.stores(copy, true);
                }
            });
            return running;
        }
        let sums = along.map_or(1, |axis| self.tile.unroll[axis]);
        let mut numbered = Vec::new();
        for (number, &copy) in copies.iter().enumerate() {
            numbered.extend((number * sums..).zip(along.map_or(vec![copy], |axis| self.spread(&[copy], axis))));
        }
        for strands in numbered.chunks(self.tile.folded_strands) {
            b.interleave(strands, |&(number, copy)| {
                let own = &mut running[number * count..][..count];
                self.accumulators = own[..].into();
                for (value, accumulator) in own.iter_mut().zip(&nest.accumulators) {
                    let next = b.widen_like(self.value(accumulator.next, copy), *value);
                    *value = if is_across_lanes { b.select(self.lane_mask(copy), next, *value) } else { next };
                }
                self.stores(copy, true);
            });
        }
        running
    }

    /// Every value is computed before any is stored, since a store may overwrite what another reads.
    fn stores(&mut self, copy: Copy, stepwise: bool) {
        let (b, nest) = (self.b, self.nest);
        let stores = nest.stores.iter().filter(|store| store.stepwise == stepwise);
        // Only a scatter's stores have a guard, and it is the same for all.
        let guard = stores.clone().find_map(|store| store.to.guard);
        let holds = guard.map_or(b.boolean(true), |guard| self.value(guard, copy));
        b.when(holds, || {
            self.known.extend(guard.map(|guard| ((guard, copy & self.masks[guard.index()]), b.boolean(true))));
            let values: SmallVec<[Value; 2]> = stores.clone().map(|store| self.value(store.value, copy)).collect();
            stores.zip(values).for_each(|(store, value)| self.store(store, copy, value));
        });
        if guard.is_some() {
            self.known.clear();
        }
    }
}
