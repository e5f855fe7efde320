//! Fetches a product's next panel while the tiles of this one run.
//!
//! A panel is read from memory by its first row of tiles, and from the cache by the others. Without this, the first waits
//! for memory while the others leave it idle.

use super::nest::Emitter;
use super::values::Term;
use crate::kernel::{Access, Statement};
use crate::loops::{Expr, Role};

const LINE: i64 = 64;
/// A smaller factor is likely to be in the cache still.
const LEAST_BYTES: usize = 128 << 10;
/// With more rows of tiles than this, the first does not matter.
const MAX_TILES: i64 = 48;

impl Emitter<'_> {
    /// At one step of the fold.
    pub fn prefetch(&mut self) -> Option<()> {
        let (b, nest, tile, [_, second]) = (self.b, self.nest, self.tile, self.nest.product()?);
        let (node, varies) =
            (nest.loads().find(|(access, _)| std::ptr::eq(*access, second))?.1, nest.axes_of(&second.at));
        let (size, vector) =
            (node.element.bytes() as i64, tile.vector.filter(|&axis| nest.axes[axis].role == Role::Parallel)?);
        let loops = || tile.order.iter().copied().filter(|&axis| axis != vector);
        let panels = loops().rfind(|axis| varies >> axis & 1 == 1)?;
        let rows: Vec<usize> = loops().skip_while(|&axis| axis != panels).skip(1).collect();
        let (panel, steps) = (nest.stride(&second.at, panels)?, nest.points(nest.axis_set(Role::Folded)) as i64);
        let height: i64 = rows.iter().map(|&axis| nest.axes[axis].extent as i64).product();
        let tiles = height / rows.iter().map(|&axis| tile.unroll[axis] as i64).product::<i64>();
        let is_dense = panel >= steps && panel / steps <= tile.step(vector, b.lanes) as i64;
        (is_dense && (2..=MAX_TILES).contains(&tiles) && nest.points(varies) * size as usize >= LEAST_BYTES)
            .then_some(())?;

        // Each row of tiles fetches its share of the panel, a little at each step.
        let (parts, slowdown) = (self.parts(&second.at, 0), 1 << tiles.min(16).ilog2());
        let is_folded =
            |term: &Term| matches!(nest[term.atom].expr, Expr::Axis(axis) if nest.axes[axis].role == Role::Folded);
        let in_bytes =
            |term: &Term| Term { factor: term.factor * size / if is_folded(term) { slowdown } else { 1 }, ..*term };
        let (mut terms, mut weight): (Vec<Term>, _) = (parts.terms.iter().map(in_bytes).collect(), panel * size);
        for &axis in &rows {
            weight /= nest.axes[axis].extent as i64;
            terms.push(Term { value: self.spans[axis].start, factor: weight, offset: 0, ..*parts.terms.first()? });
        }
        terms.sort_by_key(|term| b.depth(term.value));
        let address = self.address(self.memory.pointer(second.slot), &terms, (parts.constant + panel) * size, 1, true);
        for line in 0..(panel / steps * size / slowdown + LINE - 1) / LINE {
            b.push(Statement::Prefetch(Access { offset: address.offset + (line * LINE) as i32, ..address }));
        }
        Some(())
    }
}
