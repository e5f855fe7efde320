//! The register tile of a contraction, and the order of its loops.

use luffer_hlo::Packing;

use super::*;
use crate::scalar::ScalarOp;

/// The tallest tile: where a row is a broadcast from one base pointer, where each row needs a general register of its
/// own, and where each is a stream of vectors.
const MAX_ROWS: usize = 12;
const MAX_ROWS_WITH_POINTERS: usize = 8;
const MAX_STREAMED_ROWS: usize = 4;
/// Each row of a flattened tile divides to find its place, which takes about as long as so many steps.
const DIVISION_STEPS: usize = 6;

/// How many rows a tile has, and the time that all tiles take for one step, in eighths of a cycle.
struct Height {
    rows: usize,
    time: usize,
}

/// The vector registers that a tile needs.
struct Registers {
    for_instance: usize,
    for_column: usize,
    spare: usize,
}

impl<'a> Chooser<'a> {
    pub(super) fn tile_contraction(&self, tile: &mut Tile, row: usize) {
        let nest = self.nest;
        let factors = self.factors().expect("only a contraction has rows");
        let [first, second] = factors.map(|access| nest.axes_of(&access.at));
        match (self.vector, self.other_axes().find(|&axis| has(second & !first, axis))) {
            // Where the lanes run along the sum, several columns share each vector of a row.
            (Some(_), Some(column)) if tile.partial.is_some() => {
                let most = self.machine.vectors(self.accumulator()) / (MAX_STREAMED_ROWS + 1);
                tile.unroll[column] = self.extent(column).min(most).max(1)
            }
            (Some(_), _) if tile.transposed.is_some() => {}
            (Some(axis), _) => tile.unroll[axis] = self.width(),
            (None, _) => {}
        }
        tile.unroll[row] = self.height(&[row], self.needs_pointers(row)).rows;

        // The factor that the inner loops run over again and again should be the one that fits in the cache.
        let batches = first & second & !self.reduced | nest.axis_set(Role::Block);
        let [first_size, second_size] = [first, second].map(|axes| nest.points(axes & !batches));
        let columns_outside =
            second_size.saturating_mul(size_of::<f32>()) > self.machine.l2_bytes / 2 || second_size > first_size;
        let rows = self.rows();
        let level = |axis: usize| match rows.contains(&axis) {
            false if has(first, axis) && Some(axis) != self.vector => 0,
            is_row => 1 + usize::from(is_row == columns_outside),
        };
        tile.order.sort_by_key(|&axis| level(axis));
    }

    /// A step of a small tile is so few instructions that counting the steps shows, so a loop takes several at once.
    pub(super) fn unroll_steps(&self, tile: &mut Tile) {
        if let Some(axis) = self.nest.axes_with(Role::Reduction).next_back().filter(|&axis| tile.unroll[axis] == 1)
            && self.nest.contraction().is_some()
            && self.nest.products().len() <= 1
            && tile.partial.is_none()
            && self.extent(axis) >= SHORT * SHORT
            && (tile.instances() <= 2 * self.machine.sums_in_flight || !self.machine.has_full_addresses)
            // A shorter contraction is not worth the code.
            && self.nest.cycles(self.machine) >= self.machine.parallel_cycles / 2
        {
            tile.unroll[axis] = SHORT;
        }
    }

    /// The two factors of a contraction, the one that each row repeats last.
    fn factors(&self) -> Option<[&'a Access; 2]> {
        let [first, second] = self.nest.contraction()?;
        let is_swapped = self.is_vector(first) && !self.is_vector(second);
        Some(if is_swapped { [second, first] } else { [first, second] })
    }

    fn is_vector(&self, access: &Access) -> bool {
        self.vector.is_some_and(|axis| has(self.nest.axes_of(&access.at), axis))
    }

    /// The axes of a contraction along which its second factor stays the same.
    pub(super) fn rows(&self) -> Vec<usize> {
        let Some([_, second]) = self.factors() else { return Vec::new() };
        let is_row = |&axis: &usize| Some(axis) != self.vector && !has(self.nest.axes_of(&second.at), axis);
        self.nest.axes_with(Role::Parallel).filter(is_row).collect()
    }

    /// In vectors. Over a packed factor the vector axis spans one panel, so the tile is as wide as that.
    fn width(&self) -> usize {
        self.vector.map_or(1, |axis| self.machine.tile_width(self.extent(axis), self.accumulator()))
    }

    /// The height of the fastest tile over some row axes, taken as one.
    fn height(&self, axes: &[usize], has_pointers: bool) -> Height {
        let Self { nest, machine, .. } = *self;
        let extent: usize = axes.iter().map(|&axis| self.extent(axis)).product();
        let usual: usize = axes.iter().map(|&axis| self.usual_points(axis)).product();
        let is_limited = axes.iter().any(|&axis| has(nest.limited(), axis));
        let width = self.width();
        let tallest = match self.factors() {
            Some([first, _]) if self.is_vector(first) => MAX_STREAMED_ROWS,
            _ if has_pointers => MAX_ROWS_WITH_POINTERS,
            _ => MAX_ROWS,
        };
        let Registers { for_instance, for_column, spare } = self.registers();
        let fitting =
            machine.vectors(self.accumulator()).saturating_sub(width * for_column + spare) / (width * for_instance);
        // A step waits for its multiply-adds, its loads or their latency, which needs some slack for a late load.
        let slots = |rows: usize| (rows * width).max(rows + width).max(machine.sums_in_flight + 2);
        // Up to a run-time size, the last tile repeats half of its rows on average.
        let covered = |rows: usize| if is_limited { usual + rows / 2 } else { extent.next_multiple_of(rows) };
        // A short tile would then win, were it not that each reads the whole panel from the L2 cache.
        let least =
            if is_limited { 8 * width * machine.lanes * size_of::<f32>() / machine.l2_bytes_per_cycle } else { 0 };
        let step = |rows: usize| (4 * slots(rows) + width + 2).max(least);
        let height = |rows: usize| Height { rows, time: covered(rows) * step(rows) / rows };
        let heights = (1..=fitting.min(tallest).min(extent).max(1)).map(height);
        heights.min_by_key(|height| height.time).expect("a tile may have one row")
    }

    /// One register holds a row's factor, and another each product, unless that is added at once.
    fn registers(&self) -> Registers {
        let Self { nest, machine, .. } = *self;
        let products = nest.products();
        let (for_column, spare) = match products.first().map(|&product| &nest[product].expr) {
            Some(Expr::Apply(ScalarOp::DotAdd(Packing::Halves), _)) if machine.byte_dot.is_some() => (1, 1),
            Some(&Expr::Apply(ScalarOp::DotAdd(packing), _)) if machine.byte_dot == Some(packing) => (1, 1),
            // Both factors are taken apart, into even and odd bytes.
            Some(Expr::Apply(ScalarOp::DotAdd(Packing::Bytes), _)) => (2, 3),
            Some(Expr::Apply(ScalarOp::DotAdd(_), _)) => (1, 2),
            _ if machine.has_fma && nest.accumulator_elements().all(ElementType::is_float) => (1, 1),
            _ => (1, 2),
        };
        // A word of codes is kept until its last one is decoded.
        let for_column = for_column + usize::from(products.len() > 1);
        Registers { for_instance: 1 + usize::from(nest.has_inner_sum()), for_column, spare }
    }

    /// What a run-time size costs shows most near the bottom of its range.
    fn usual_points(&self, axis: usize) -> usize {
        (3 * self.nest.least_points(axis) + self.extent(axis)) / 4
    }

    fn needs_pointers(&self, row: usize) -> bool {
        self.factors().is_some_and(|[first, _]| first.guard.is_some() || self.nest.stride(&first.at, row).is_none())
    }

    /// The row axes of a contraction, if tiles that run across them all waste at least 3% less than tiles along one.
    pub(super) fn rows_to_flatten(&self) -> Option<Vec<usize>> {
        let mut rows = self.rows();
        while rows.len() > 1 && !self.nest.can_flatten(&rows) {
            rows.remove(0);
        }
        let &[_, .., last] = &rows[..] else { return None };
        let outer: usize = rows[..rows.len() - 1].iter().map(|&axis| self.usual_points(axis)).product();
        let steps = self.nest.points(self.reduced);
        let along_one = self.height(&[last], self.needs_pointers(last)).time * outer;
        let across = self.height(&rows, true).time.saturating_mul(steps + DIVISION_STEPS);
        (across < along_one.saturating_mul(steps) / 100 * 97).then_some(rows)
    }
}
