//! The tiles of nests that are no contractions: enough instances to hide latencies, and to settle guards.

use super::*;
use crate::generate::nest::MAX_UNROLLED_AXES;

/// A step of this many instructions, over all its instances, no longer waits for its accumulators.
const BUSY_STEP: usize = 32;
/// A loop of this many instructions no longer shows the cost of counting.
const BUSY_LOOP: usize = 16;
/// A nest of so many points repays a larger body for the sake of interleaving.
const LONG_NEST: usize = 4096;
const LONG_BODY_COST: usize = 1000;

impl Chooser<'_> {
    pub(super) fn interleaving(&self) -> Interleaving {
        Interleaving {
            in_reduction: self.chains(|node| node.axes & self.reduced != 0),
            in_epilogue: self.chains(|node| node.axes & self.reduced == 0),
        }
    }

    /// How many instances of the nodes that `is_counted` picks should advance side by side.
    fn chains(&self, is_counted: impl Fn(&Node) -> bool) -> usize {
        let nest = self.nest;
        let Some(vector) = self.vector.filter(|_| !self.stores_stepwise()) else { return 1 };
        let is_arithmetic = |node: &&Node| has(node.axes, vector) && matches!(node.expr, Expr::Apply(..));
        let chain = nest.nodes.iter().filter(is_arithmetic).filter(|node| is_counted(node));
        let cost: usize = chain.map(|node| nest.cost(node)).sum();
        let room = if nest.points(AxisSet::MAX) >= LONG_NEST { LONG_BODY_COST } else { BODY_COST };
        if cost < self.machine.long_chain { 1 } else { (room / cost).clamp(1, SHORT) }
    }

    /// The instances along the vector axis, at most `most`, that waste the fewest lanes.
    pub(super) fn vectors_up_to(&self, most: usize) -> usize {
        let Some(axis) = self.vector else { return 1 };
        let vectors = self.extent(axis).div_ceil(self.machine.lanes);
        // Each tile costs a quarter of a vector more, for its loop.
        let time = |count: usize| vectors.div_ceil(count) * (4 * count + 1);
        (1..=most.clamp(1, vectors)).min_by_key(|&count| time(count)).unwrap_or(1)
    }

    /// Unrolls a whole axis, if it is short and the tile then has at most `instances`.
    fn unroll_whole(&self, tile: &mut Tile, axis: usize, longest: usize, instances: usize) {
        let has_room = tile.unroll.iter().filter(|&&count| count > 1).count() < MAX_UNROLLED_AXES - 1;
        let fits = self.extent(axis) <= longest && tile.instances() * self.extent(axis) <= instances;
        if tile.unroll[axis] == 1 && fits && has_room {
            tile.unroll[axis] = self.extent(axis);
        }
    }

    /// Enough sums in flight to hide the latency of each.
    pub(super) fn tile_reduction(&self, tile: &mut Tile) {
        let nest = self.nest;
        let in_flight = self.machine.sums_in_flight;
        // Half of the registers are left for the terms.
        let for_registers = self.machine.vectors(self.accumulator()) / 2 / nest.accumulators.len().max(1);
        let room = for_registers.min(BODY_COST / self.body_cost(AxisSet::MAX)).max(1);
        let sums = if tile.transposed.is_some() { 1 } else { BUSY_STEP / self.step_cost() };
        let Interleaving { in_reduction, in_epilogue } = tile.interleaving;
        let wanted = sums.max(in_reduction).max(in_epilogue).min(in_flight).min(room);

        // A scatter has no sums to keep in flight, and its few batches are better left to the threads.
        let store_guards = nest.stores.iter().filter_map(|store| store.to.guard);
        let guarded = store_guards.fold(0, |axes, guard| axes | nest[guard].axes);
        let other_axes = || self.other_axes().filter(|&axis| !has(guarded, axis));
        other_axes().for_each(|axis| self.unroll_whole(tile, axis, SHORT, room));
        if let Some(axis) = self.vector {
            // Partial sums have to be added up again, so each should take several terms.
            let partial_sums = (self.extent(axis) / self.machine.lanes / SHORT).min(in_flight / 2);
            let most = if has(self.reduced, axis) { partial_sums } else { in_flight };
            let instances = tile.instances();
            // Each tile of a scatter goes through all indices again, so there are as few as two threads can share.
            let tiles = if self.other_axes().next().is_some() { 1 } else { 2 };
            let whole = if nest.accumulators.is_empty() { self.extent(axis) / self.machine.lanes / tiles } else { 0 };
            let wanted = wanted.max(whole);
            tile.unroll[axis] = self.vectors_up_to(wanted.div_ceil(instances).min(most).min(room / instances));
        }
        if let Some(axis) = other_axes().find(|&axis| tile.unroll[axis] == 1) {
            let most = (wanted.min(in_flight / 2) / tile.instances()).max(1);
            let wastes_little =
                |&count: &usize| self.extent(axis).is_multiple_of(count) || self.extent(axis) > 8 * count;
            tile.unroll[axis] = (1..=most).rfind(wastes_little).unwrap_or(1);
        }
    }

    pub(super) fn tile_map(&self, tile: &mut Tile) {
        // Unrolling settles the guards along a short axis.
        let guards = self.nest.nodes.iter().filter(|node| matches!(node.expr, Expr::Within(..)));
        let guarded = guards.fold(0, |axes, node| axes | node.axes);
        for axis in self.other_axes().filter(|&axis| has(guarded, axis)) {
            self.unroll_whole(tile, axis, SHORT, 2 * SHORT);
        }
        if let Some(vector) = self.vector.filter(|_| tile.transposed.is_none()) {
            let chains = if guarded == 0 { tile.interleaving.in_epilogue } else { 1 };
            tile.unroll[vector] = self.vectors_up_to((BUSY_LOOP / self.body_cost(1 << vector)).clamp(chains, SHORT));
            self.read_across(tile, vector);
        }
        if tile.transposed.is_none() && guarded == 0 {
            self.use_whole_lines(tile);
        }
        let room = (BODY_COST / self.body_cost(AxisSet::MAX)).max(SHORT);
        let room = if tile.transposed.is_some() { room / self.machine.lanes } else { room };
        self.other_axes().for_each(|axis| self.unroll_whole(tile, axis, SHORT, room.min(SHORT * SHORT)));
    }

    /// A tile with too few sums to hide their latency splits them.
    pub(super) fn split_sums(&self, tile: &mut Tile) {
        let splits = (SHORT / tile.instances()).min(BUSY_STEP / self.step_cost());
        if let Some(axis) = self.nest.axes_with(Role::Reduction).next_back()
            && self.extent(axis) >= SHORT * SHORT
            && self.nest.combiner.is_some()
            && tile.partial.is_none()
            && splits > 1
        {
            tile.partial = Some(axis);
            tile.unroll[axis] = splits;
        }
    }

    pub(super) fn unroll_short_reductions(&self, tile: &mut Tile) {
        // Where addresses cost instructions, sharing them between steps is worth more code.
        let room = if self.machine.has_full_addresses { BODY_COST / 2 } else { BODY_COST };
        for axis in self.nest.axes_with(Role::Reduction).rev().filter(|&axis| Some(axis) != self.vector) {
            self.unroll_whole(tile, axis, 2 * SHORT, room / self.step_cost());
        }
    }
}
