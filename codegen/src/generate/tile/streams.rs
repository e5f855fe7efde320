//! Orders in which a large matrix is read row by row, although the work runs down its columns.

use super::*;
use crate::generate::summation::Runs;

/// Rows that are this many bytes apart are not one stream to a prefetcher.
const FAR: usize = 1024;
/// A tensor of this many bytes comes from beyond the second cache.
const LARGE: usize = 512 << 10;
/// What the accumulators of a strip may take of the first cache.
const STRIP_BYTES: usize = 16 << 10;

impl Chooser<'_> {
    /// Gives the tile passes, if its fold walks down the columns of a large matrix and few tiles share each column.
    pub(super) fn run_in_passes(&self, tile: &mut Tile) -> Option<()> {
        let (nest, lanes) = (self.nest, self.target.lanes());
        let vector = self.vector.filter(|&axis| !has(self.folded, axis) && tile.transposed.is_none())?;
        let fold = nest.axes_with(Role::Folded).next().filter(|&axis| self.folded == 1 << axis)?;
        let folded_loads = nest.loads().filter(|(_, node)| has(node.axes, fold));
        let (access, matrix) = folded_loads.max_by_key(|(_, node)| nest.points(node.axes))?;
        let (size, apart) = (matrix.element.bytes(), nest.stride(&access.at, fold)?.unsigned_abs() as usize);
        let walks = nest.stride(&access.at, vector) == Some(1) && apart.min(self.extent(vector)) * size >= FAR;
        let is_large = (self.extent(vector) * size).saturating_mul(self.extent(fold)) >= LARGE;
        let sharing: Vec<usize> = self.other_axes().filter(|&axis| !has(matrix.axes, axis)).collect();
        let steps = if sharing.is_empty() { 8 } else { 16 };
        let is_scatter = nest.accumulators.is_empty();
        (walks && is_large && !is_scatter && self.extent(fold) >= 4 * steps).then_some(())?;

        // An even number of strips, as wide as the cache allows.
        let is_compensated = Runs::of(nest, tile, &[fold], lanes).is_some();
        let step = tile.step(vector, lanes);
        let tile_bytes = tile.kept_bytes(nest, &sharing, lanes) << usize::from(is_compensated);
        let (tiles, most) = (self.extent(vector).div_ceil(step), (STRIP_BYTES / tile_bytes).min(4 * FAR / size / step));
        let strips = tiles.div_ceil(most.max(1)).next_multiple_of(2).min(tiles);
        let fits = tile_bytes <= 256 * step && tiles.div_ceil(strips) * tile_bytes <= Passes::MAX_BYTES;
        tile.passes = Some(fits.then_some(Passes { steps, strips, is_compensated })?);
        tile.order.sort_by_key(|axis| (sharing.contains(axis), *axis == vector));
        Some(())
    }

    /// Where the stores run down the columns of a large matrix that is read, takes a few of its rows at a time instead.
    pub(super) fn read_across(&self, tile: &mut Tile, vector: usize) -> Option<()> {
        let (nest, &[.., across, down, last]) = (self.nest, &tile.order[..]) else { return None };
        let (access, node) = nest.loads().max_by_key(|(_, node)| nest.points(node.axes))?;
        let bytes = |axis| Some(nest.stride(&access.at, axis)?.unsigned_abs() as usize * node.element.bytes());
        let is_large = nest.points(node.axes).saturating_mul(node.element.bytes()) >= LARGE / 4;
        let is_short = last == vector && tile.step(vector, self.target.lanes()) >= self.extent(vector);
        let continues = bytes(across)? == bytes(vector)? * self.extent(vector);
        (is_large && is_short && continues && bytes(down)? >= FAR && self.body_cost(0) <= SHORT).then_some(())?;
        let level = tile.order.len() - 3;
        tile.order.swap(level, level + 1);
        tile.unroll[down] = self.extent(down).min(2 * SHORT);
        Some(())
    }
}
