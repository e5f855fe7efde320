//! Orders in which a large matrix is read row by row, although the work runs down its columns.

use super::*;
use crate::generate::summation::Runs;

/// The rows that a chunk reads side by side, each a stream to the prefetcher. Tiles that share them take twice as many,
/// since they have more accumulators to put away after each chunk.
const CHUNK_STEPS: usize = 8;
/// Hardware prefetchers stop at the end of a page, so a wider strip gains nothing.
const PAGE_BYTES: usize = 4096;
/// With more bytes of accumulators for each column, so many tiles share a column that reading it hardly shows.
const MAX_COLUMN_BYTES: usize = 256;

impl Chooser<'_> {
    /// Blocks the reduction, if it walks down the columns of a large matrix and few tiles share each column.
    pub(super) fn block_reduction(&self, tile: &mut Tile) {
        let Self { nest, machine, .. } = *self;
        let Some(vector) = self.vector.filter(|_| tile.partial.is_none() && tile.transposed.is_none()) else { return };
        let Some(down) = nest.axes_with(Role::Reduction).next().filter(|&axis| self.reduced == 1 << axis) else {
            return;
        };
        let reduced_loads = nest.loads().filter(|(_, node)| has(node.axes, down));
        let Some((access, matrix)) = reduced_loads.max_by_key(|(_, node)| nest.points(node.axes)) else { return };
        let Some(row_stride) = nest.stride(&access.at, down) else { return };

        let size = matrix.element.bytes();
        let gap = (row_stride.unsigned_abs() as usize).min(self.extent(vector)) * size;
        let walks = nest.stride(&access.at, vector) == Some(1) && gap >= machine.stream_gap_bytes;
        let is_large = (self.extent(vector) * size).saturating_mul(self.extent(down)) >= machine.l2_bytes;
        let sharing: Vec<usize> = self.other_axes().filter(|&axis| !has(matrix.axes, axis)).collect();
        let steps = if sharing.is_empty() { CHUNK_STEPS } else { 2 * CHUNK_STEPS };
        let is_scatter = nest.accumulators.is_empty();
        // The accumulators' places on the stack are those of whole tiles.
        let is_ragged = nest.limited() & !self.reduced != 0;
        if !walks || is_ragged || !is_large || is_scatter || self.extent(down) < SHORT * steps {
            return;
        }

        // The accumulators go to memory after each chunk anyway, and narrower tiles can go to more threads.
        let widest_tile = tile.unroll[vector];
        tile.unroll[vector] = widest_tile.min(SHORT);
        // An even number of strips, whose accumulators take half of the L1 cache.
        let is_compensated = Runs::of(nest, tile, &[down], machine.lanes).is_some();
        let step = tile.step(vector, machine.lanes);
        let tile_bytes = tile.kept_bytes(nest, &sharing, machine.lanes) << usize::from(is_compensated);
        let tiles = self.extent(vector).div_ceil(step);
        let widest = (machine.l1_bytes / 2 / tile_bytes).min(PAGE_BYTES / size / step);
        let strips = tiles.div_ceil(widest.max(1)).next_multiple_of(2).min(tiles);
        let fits_stack = tiles.div_ceil(strips) * tile_bytes <= ReductionBlocking::MAX_BYTES;
        if fits_stack && tile_bytes <= MAX_COLUMN_BYTES * step {
            tile.blocking = Some(ReductionBlocking { steps, strips, is_compensated });
            tile.order.sort_by_key(|axis| (sharing.contains(axis), *axis == vector));
        } else {
            tile.unroll[vector] = widest_tile;
        }
    }

    /// Where the stores run down the columns of a large matrix that is read, takes a few of its rows at a time instead.
    pub(super) fn read_across(&self, tile: &mut Tile, vector: usize) {
        let Self { nest, machine, .. } = *self;
        let &[.., across, down, last] = &tile.order[..] else { return };
        let Some((access, node)) = nest.loads().max_by_key(|(_, node)| nest.points(node.axes)) else { return };
        let bytes =
            |axis| nest.stride(&access.at, axis).map(|stride| stride.unsigned_abs() as usize * node.element.bytes());
        let [Some(across_bytes), Some(down_bytes), Some(lane_bytes)] = [across, down, vector].map(bytes) else {
            return;
        };

        let is_large = nest.points(node.axes).saturating_mul(node.element.bytes()) >= machine.l2_bytes / 4;
        let is_short = last == vector && tile.step(vector, machine.lanes) >= self.extent(vector);
        let continues = across_bytes == lane_bytes * self.extent(vector);
        let only_moves = self.body_cost(AxisSet::MAX) <= SHORT;
        if is_large && is_short && continues && down_bytes >= machine.stream_gap_bytes && only_moves {
            let level = tile.order.len() - 3;
            tile.order.swap(level, level + 1);
            tile.unroll[down] = self.extent(down).min(CHUNK_STEPS);
        }
    }

    /// A transposition that is not done in registers takes squares, so that it is done with each line at one visit.
    pub(super) fn use_whole_lines(&self, tile: &mut Tile) {
        let Self { nest, machine, .. } = *self;
        let Some(down) = self.vector.or(tile.order.last().copied()) else { return };
        let Some((access, node)) = nest.loads().max_by_key(|(_, node)| nest.points(node.axes)) else { return };
        let bytes = node.element.bytes();
        let is_far = nest
            .stride(&access.at, down)
            .is_some_and(|stride| stride.unsigned_abs() as usize * bytes >= machine.line_bytes);
        let is_large = nest.points(node.axes).saturating_mul(bytes) >= machine.l2_bytes / 4;
        let is_dense = |&axis: &usize| nest.stride(&access.at, axis) == Some(1) && self.extent(axis) >= CHUNK_STEPS;
        let Some(across) = self.other_axes().find(is_dense).filter(|_| is_far && is_large) else { return };
        if tile.unroll[across] == 1 && self.body_cost(AxisSet::MAX) * CHUNK_STEPS * CHUNK_STEPS <= BODY_COST {
            tile.unroll[across] = CHUNK_STEPS;
            tile.unroll[down] = if self.vector.is_some() { 1 } else { CHUNK_STEPS.min(self.extent(down)) };
        }
    }
}
