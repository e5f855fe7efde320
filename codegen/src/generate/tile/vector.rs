//! Which axis fills the vectors: the one that takes the fewest instructions.

use super::*;

impl Chooser<'_> {
    pub(super) fn can_fill_vectors(&self, axis: usize) -> bool {
        let nest = self.nest;
        // Positions that differ between lanes are computed in 32 bits.
        let is_narrow = |index: &crate::loops::Index| {
            let (least, greatest) = nest.range(index);
            !has(nest.axes_of(index), axis) || least > -(1 << 30) && greatest < 1 << 30
        };
        let fits = |access: &Access| nest.stride(&access.at, axis) == Some(1) || is_narrow(&access.at);
        let node_fits = |node: &Node| match &node.expr {
            Expr::Load(access) => fits(access),
            other => other.index().is_none_or(is_narrow),
        };
        (!has(self.folded, axis) || nest.combiner.is_some())
            && nest.nodes.iter().all(node_fits)
            && nest
                .stores
                .iter()
                .all(|store| fits(&store.to) && store.to.guard.is_none_or(|guard| !has(nest[guard].axes, axis)))
    }

    /// An axis along which a load that is scattered along `vector` is dense, if squares of the two can be transposed.
    pub(super) fn transposable(&self, access: &Access, node: &Node, vector: usize) -> Option<usize> {
        let nest = self.nest;
        let is_dense =
            |&axis: &usize| nest.stride(&access.at, axis) == Some(1) && self.extent(axis) >= self.target.lanes() / 2;
        let is_strided = nest.stride(&access.at, vector).is_some_and(|stride| stride > SHORT as i64);
        (is_strided && access.guard.is_none() && node.element.bytes() == 4).then_some(())?;
        let axis = match nest.axes_with(Role::Folded).next_back() {
            None => nest.axes_with(Role::Parallel).find(is_dense),
            Some(innermost) => {
                Some(innermost).filter(|axis| is_dense(axis) && !has(self.folded, vector) && !self.stores_stepwise())
            }
        };
        axis.filter(|_| self.body_cost(self.folded) <= BODY_COST / 8)
    }

    /// Roughly the instructions that the whole nest takes, in halves.
    pub(super) fn cost(&self, vector: Option<usize>) -> usize {
        let (nest, lanes) = (self.nest, self.target.lanes());
        let parallel = nest.axis_set(Role::Parallel);
        let runs = |axes: AxisSet| {
            // What no parallel axis but the vector one moves is outside the other loops.
            let around = match axes & !nest.axis_set(Role::Block) {
                axes if axes & self.folded != 0 => parallel | self.folded,
                0 => 0,
                _ => parallel,
            };
            match vector.filter(|&axis| has(around, axis)) {
                Some(axis) => nest.points(around) / self.extent(axis) * self.extent(axis).div_ceil(lanes),
                None => nest.points(around),
            }
        };
        let access_cost = |access: &Access, node: &Node, is_store: bool| {
            let Some(axis) = vector.filter(|&axis| has(nest.axes_of(&access.at), axis)) else { return 1 };
            let (is_masked, gather) = (self.extent(axis) < lanes, 8 * self.extent(axis).min(lanes));
            match (nest.stride(&access.at, axis), is_store) {
                // A masked store does not forward to the load that soon follows.
                (Some(1), true) if is_masked => 6,
                (Some(1), _) => 2 + usize::from(is_masked),
                (_, true) => 2 * gather,
                _ if self.transposable(access, node, axis).is_some() => 12,
                (Some(stride @ -1..=SHUFFLED_STRIDE), _) if can_shuffle(node.element) => {
                    4 * stride.unsigned_abs() as usize
                }
                _ => gather,
            }
        };
        let node_cost = |node: &Node| match &node.expr {
            Expr::Load(access) => access_cost(access, node, false),
            _ => 2 * nest.cost(node),
        };
        let loads = nest.nodes.iter().map(|node| runs(node.axes).saturating_mul(node_cost(node)));
        let stores = nest.stores.iter().map(|store| {
            runs(nest.axes_of(&store.to.at) | nest[store.value].axes).saturating_mul(
                vector
                    .and_then(|axis| interleaved_axis(nest, store, axis))
                    .map_or_else(|| access_cost(&store.to, &nest[store.value], true), |_| 6),
            )
        });
        let horizontal =
            vector.filter(|&axis| has(self.folded, axis)).map_or(0, |_| nest.points(parallel).saturating_mul(16));
        loads.chain(stores).fold(horizontal, usize::saturating_add)
    }
}
