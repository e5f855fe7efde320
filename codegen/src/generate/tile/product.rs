//! The register tile of a product, and the order of its loops.

use super::*;

/// A product that takes fewer cycles is not worth the code of several steps.
const UNROLLED_CYCLES: usize = 8000;

impl<'a> Chooser<'a> {
    pub(super) fn tile_product(&self, tile: &mut Tile, row: usize) {
        let nest = self.nest;
        let [first, second] = self.factors().expect("only a product has rows").map(|access| nest.axes_of(&access.at));
        match (self.vector, self.other_axes().find(|&axis| has(second & !first, axis))) {
            // Where the lanes run along the sum, several columns share each vector of a row.
            (Some(_), Some(column)) if tile.partial.is_some() => {
                tile.unroll[column] = self.extent(column).min(self.registers() / 5).max(1)
            }
            (Some(_), _) if tile.transposed.is_some() => {}
            (Some(axis), _) => tile.unroll[axis] = self.columns(self.registers() / 8),
            (None, _) => {}
        }
        tile.unroll[row] = self.height(self.extent(row), self.needs_pointers(row)).0;
        // The factor that the inner loops run over again and again should be the one that fits in the cache.
        let rows = self.rows();
        let unshared = !(first & second & !self.folded) & !nest.axis_set(Role::Block);
        let (first_size, second_size) = (nest.points(first & unshared), nest.points(second & unshared));
        let columns_outside = second_size > (256 << 10) / 4 || second_size > first_size;
        tile.order.sort_by_key(|&axis| match (rows.contains(&axis), has(first, axis) && Some(axis) != self.vector) {
            (false, true) => 0,
            (is_row, _) => 1 + usize::from(is_row == columns_outside),
        });
    }

    /// A step of a small tile is so few instructions that counting the steps shows, so a loop takes several at once.
    pub(super) fn unroll_steps(&self, tile: &mut Tile) {
        if let Some(axis) = self.nest.axes_with(Role::Folded).next_back().filter(|&axis| tile.unroll[axis] == 1)
            && self.nest.product().is_some()
            && tile.partial.is_none()
            && self.extent(axis) >= 4 * SHORT
            && tile.copies() <= 16
            && self.nest.cycles(self.target.lanes()) >= UNROLLED_CYCLES
        {
            tile.unroll[axis] = SHORT;
        }
    }

    /// The two factors of a product, the one that each row repeats last.
    fn factors(&self) -> Option<[&'a Access; 2]> {
        let [first, second] = self.nest.product()?;
        let is_swapped = self
            .vector
            .is_some_and(|axis| has(self.nest.axes_of(&first.at), axis) && !has(self.nest.axes_of(&second.at), axis));
        Some(if is_swapped { [second, first] } else { [first, second] })
    }

    /// The axes of a product along which its second factor stays the same.
    pub(super) fn rows(&self) -> Vec<usize> {
        let Some([_, second]) = self.factors() else { return Vec::new() };
        let is_row = |&axis: &usize| Some(axis) != self.vector && !has(self.nest.axes_of(&second.at), axis);
        self.nest.axes_with(Role::Parallel).filter(is_row).collect()
    }

    /// The height of the fastest tile over `extent` rows, and the time that it takes.
    fn height(&self, extent: usize, has_pointers: bool) -> (usize, usize) {
        let columns = self.columns(self.registers() / 8);
        let is_streamed =
            |[first, _]: [&Access; 2]| self.vector.is_some_and(|axis| has(self.nest.axes_of(&first.at), axis));
        // One register holds a row's factor, and another each product, unless that is added at once.
        let is_float = self.nest.accumulator_elements().all(ElementType::is_float);
        let spare = if self.target.has_vnni() || self.target.has_fma() && is_float { 1 } else { 2 };
        let most = match self.factors() {
            Some(factors) if is_streamed(factors) => 4,
            _ if has_pointers => 8,
            _ => 12,
        };
        // Eight sums in flight just hide the latency of two multipliers, and leave no slack for a late load.
        let time =
            |rows: usize| extent.div_ceil(rows) * (4 * (rows * columns).max(rows + columns).max(10) + columns + 2);
        let most = ((self.registers() - columns - spare) / columns).min(most).min(extent).max(1);
        (1..=most).map(|rows| (rows, time(rows))).min_by_key(|&(_, time)| time).expect("a tile may have one row")
    }

    fn needs_pointers(&self, row: usize) -> bool {
        self.factors().is_some_and(|[first, _]| first.guard.is_some() || self.nest.stride(&first.at, row).is_none())
    }

    /// The row axes of a product, if tiles that run across them all waste much less than tiles along one.
    pub(super) fn rows_to_flatten(&self) -> Option<Vec<usize>> {
        let rows = self.rows();
        let (&last, [_, ..]) = rows.split_last()? else { return None };
        let all: usize = rows.iter().map(|&axis| self.extent(axis)).product();
        let along_one = self.height(self.extent(last), self.needs_pointers(last)).1 * (all / self.extent(last));
        // Each row of a flat tile divides to find its place.
        let steps = self.nest.points(self.folded);
        let across = self.height(all, true).1.saturating_mul(steps + 6);
        (across < along_one.saturating_mul(steps) / 100 * 97).then_some(rows)
    }
}
