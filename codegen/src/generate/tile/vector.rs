//! Which axis fills the vectors: the one that takes the fewest instructions.

use super::*;
use crate::loops::Index;

// Costs are in halves of an instruction, and come from the instruction tables of Zen 3 and Skylake.
const ARITHMETIC: usize = 2;
const BROADCAST: usize = 1;
const DENSE: usize = 2;
const MASKED_LOAD: usize = 3;
/// It does not forward to the load that soon follows.
const MASKED_STORE: usize = 6;
const ALTERNATING_STORE: usize = 6;
/// For each vector that a strided load spans.
const SHUFFLED: usize = 4;
/// A vector's share of a square.
const TRANSPOSED: usize = 12;
const GATHERED_LANE: usize = 8;
const SCATTERED_LANE: usize = 16;
/// Adding up the lanes of a vector.
const HORIZONTAL: usize = 16;

impl Chooser<'_> {
    pub(super) fn vector_axis(&self) -> Option<usize> {
        let nest = self.nest;
        if is_tiny(nest) && self.body_cost(AxisSet::MAX) <= BODY_COST / SHORT {
            return None;
        }
        // Of equals, the first wins: scalars, then the innermost axis.
        let axes = nest.axes_with(Role::Parallel).rev().chain(nest.axes_with(Role::Reduction).rev());
        let candidates = axes.filter(|&axis| self.can_fill_vectors(axis)).map(Some);
        [None].into_iter().chain(candidates).min_by_key(|&vector| self.cost(vector)).flatten()
    }

    fn can_fill_vectors(&self, axis: usize) -> bool {
        let nest = self.nest;
        // Positions that differ between lanes are computed in 32 bits.
        let is_narrow = |index: &Index| {
            let (least, greatest) = nest.range(index);
            !has(nest.axes_of(index), axis) || least > -(1 << 30) && greatest < 1 << 30
        };
        let fits = |access: &Access| nest.stride(&access.at, axis) == Some(1) || is_narrow(&access.at);
        let node_fits = |node: &Node| match &node.expr {
            Expr::Load(access) => fits(access),
            other => other.index().is_none_or(is_narrow),
        };
        let store_fits =
            |store: &Store| fits(&store.to) && store.to.guard.is_none_or(|guard| !has(nest[guard].axes, axis));
        let is_ordered = has(self.reduced, axis) && nest.combiner.is_none();
        !is_ordered && !self.is_coarse(axis) && nest.nodes.iter().all(node_fits) && nest.stores.iter().all(store_fits)
    }

    /// An axis along which a load that is scattered along `vector` is dense, if squares of the two can be transposed.
    pub(super) fn transposable(&self, access: &Access, node: &Node, vector: usize) -> Option<usize> {
        let nest = self.nest;
        let is_strided = nest.stride(&access.at, vector).is_some_and(|stride| stride > SHORT as i64);
        if !is_strided || access.guard.is_some() || node.element.bytes() != 4 {
            return None;
        }
        let is_dense =
            |&axis: &usize| nest.stride(&access.at, axis) == Some(1) && self.extent(axis) >= self.machine.lanes / 2;
        let axis = match nest.axes_with(Role::Reduction).next_back() {
            None => nest.axes_with(Role::Parallel).find(is_dense),
            Some(_) if has(self.reduced, vector) || self.stores_stepwise() => None,
            innermost => innermost.filter(is_dense),
        };
        // The body is repeated for each lane.
        axis.filter(|_| self.step_cost() <= BODY_COST / 8)
    }

    /// Roughly the instructions that the whole nest takes.
    fn cost(&self, vector: Option<usize>) -> usize {
        let nest = self.nest;
        let node_cost = |node: &Node| match &node.expr {
            Expr::Load(access) => self.access_cost(access, node, vector, false),
            _ => ARITHMETIC * nest.cost(node),
        };
        let store_cost = |store: &Store| match vector.and_then(|axis| alternating_axis(nest, store, axis)) {
            Some(_) => ALTERNATING_STORE,
            None => self.access_cost(&store.to, &nest[store.value], vector, true),
        };
        let nodes = nest.nodes.iter().map(|node| (node.axes, node_cost(node)));
        let stores =
            nest.stores.iter().map(|store| (nest.axes_of(&store.to.at) | nest[store.value].axes, store_cost(store)));
        let horizontal_sums = match vector {
            Some(axis) if has(self.reduced, axis) => nest.points(nest.axis_set(Role::Parallel)),
            _ => 0,
        };
        let costs = nodes.chain(stores).map(|(axes, cost)| self.executions(axes, vector).saturating_mul(cost));
        costs.fold(horizontal_sums.saturating_mul(HORIZONTAL), usize::saturating_add)
    }

    /// How often something that varies along `axes` runs.
    fn executions(&self, axes: AxisSet, vector: Option<usize>) -> usize {
        let nest = self.nest;
        let parallel = nest.axis_set(Role::Parallel);
        let loops = match axes & !nest.axis_set(Role::Block) {
            0 => 0,
            axes if axes & self.reduced != 0 => parallel | self.reduced,
            _ => parallel,
        };
        match vector.filter(|&axis| has(loops, axis)) {
            Some(axis) => nest.points(loops) / self.extent(axis) * self.extent(axis).div_ceil(self.machine.lanes),
            None => nest.points(loops),
        }
    }

    fn access_cost(&self, access: &Access, node: &Node, vector: Option<usize>, is_store: bool) -> usize {
        let Some(axis) = vector.filter(|&axis| has(self.nest.axes_of(&access.at), axis)) else { return BROADCAST };
        let active_lanes = self.extent(axis).min(self.machine.lanes);
        match self.nest.stride(&access.at, axis) {
            Some(1) if active_lanes == self.machine.lanes => DENSE,
            Some(1) if is_store => MASKED_STORE,
            Some(1) => MASKED_LOAD,
            _ if is_store => SCATTERED_LANE * active_lanes,
            _ if self.transposable(access, node, axis).is_some() => TRANSPOSED,
            Some(stride @ -1..=SHUFFLED_STRIDE) if can_shuffle(node.element) => {
                SHUFFLED * stride.unsigned_abs() as usize
            }
            _ => GATHERED_LANE * active_lanes,
        }
    }
}
