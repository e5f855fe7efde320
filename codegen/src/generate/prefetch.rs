//! Fetches what a product needs next while its fold runs.
//!
//! Without this, a panel's first row of tiles, or its packing, waits for memory, and the other rows leave memory idle.

use super::nest::{Copy, Emitter, Span};
use super::values::quotient;
use crate::kernel::{Access, Statement, Value};
use crate::loops::{self, Expr, Role};

const LINE: usize = 64;
/// A smaller tensor is likely to be in the cache still.
const LEAST_BYTES: usize = 128 << 10;
/// With more rows of tiles than this, the first does not matter.
const MAX_TILES: usize = 48;
/// A shorter fold is over before a line has come.
const LEAST_STEPS: usize = 32;
/// The most lines that one pass of a loop asks for.
const MAX_LINES: usize = 4;
/// Progress is counted in fractions of a line, with this many bits.
const FRACTION: usize = 20;

/// `count` runs of `bytes` each, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    start: Value,
    count: usize,
    bytes: usize,
    stride: usize,
}

impl Emitter<'_> {
    /// The address of an access where the loops are now, and at the start of the `rewound` ones.
    fn origin(&mut self, access: &loops::Access, size: usize, rewound: &[usize]) -> Value {
        let (b, spans) = (self.b, self.spans.clone());
        rewound.iter().for_each(|&axis| self.spans[axis] = Span::new(b.index(0), 1));
        let parts = self.parts(&access.at, 0);
        self.spans = spans;
        let found = self.address(self.memory.pointer(access.slot), &parts.terms, parts.constant, size as i64, false);
        b.add(found.base, b.index(found.offset))
    }

    /// What the nest's largest load covers in this emitter's block, if that is rows. It reads nothing.
    pub fn footprint(&mut self) -> Option<Rows> {
        let (nest, block) = (self.nest, self.nest.axis_set(Role::Block));
        let moving = nest.loads().filter(|(access, node)| node.axes & block != 0 && !self.memory.is_local(access.slot));
        let (access, node) = moving.max_by_key(|(_, node)| nest.points(node.axes))?;
        let size = node.element.bytes();
        // A position that comes from memory would be read for a block that may not exist.
        let is_plain = nest.nodes.iter().all(|node| !matches!(node.expr, Expr::Clamped(..)));
        (is_plain && nest.points(node.axes).saturating_mul(size) >= LEAST_BYTES).then_some(())?;
        let mut axes = Vec::new();
        for (number, axis) in nest.axes.iter().enumerate().filter(|(_, axis)| axis.role != Role::Block) {
            let stride = usize::try_from(nest.stride(&access.at, number)?).ok()?;
            axes.extend((stride > 0).then_some((stride * size, axis.extent)));
        }
        axes.sort_unstable();
        let mut rows = Rows { start: self.origin(access, size, &[]), count: 1, bytes: size, stride: 0 };
        for (stride, extent) in axes {
            match rows.count {
                1 if stride <= rows.bytes.max(LINE) => rows.bytes += stride * (extent - 1),
                1 => (rows.count, rows.stride) = (extent, stride),
                _ if stride == rows.count * rows.stride => rows.count *= extent,
                _ => return None,
            }
        }
        Some(rows)
    }

    /// At one pass of the innermost loop of the fold.
    pub fn prefetch(&mut self) {
        if let Some(rows) = self.upcoming {
            self.fetch(rows, &self.tile.order);
        } else if let Some((panel, axes)) = self.next_panel() {
            self.fetch(panel, &axes);
        }
    }

    /// Before a product's fold, asks for the lines that the tile reads and writes after it.
    pub fn prefetch_epilogue(&mut self, copies: &[Copy]) {
        let (nest, folded) = (self.nest, self.nest.axis_set(Role::Folded));
        let Some(vector) = self.tile.vector.filter(|_| nest.product().is_some() && nest.points(folded) >= LEAST_STEPS)
        else {
            return;
        };
        for (access, node) in nest.accesses().filter(|(access, _)| access.guard.is_none()) {
            let (axes, size) = (nest.axes_of(&access.at), node.element.bytes());
            let is_large = nest.points(axes).saturating_mul(size) >= LEAST_BYTES;
            if axes & folded != 0
                || !is_large
                || nest.stride(&access.at, vector) != Some(1)
                || self.memory.is_local(access.slot)
            {
                continue;
            }
            // The last vector of each line, since a row that starts within a line shares that with the tile before.
            for &copy in copies {
                let (end, length) = (self.offset(copy, vector) + self.active_lanes(copy), self.spans[vector].length);
                if end == length || (end * size).is_multiple_of(LINE) {
                    let parts = self.parts(&access.at, copy);
                    let last = parts.constant + self.active_lanes(copy) as i64 - 1;
                    let pointer = self.memory.pointer(access.slot);
                    self.b.push(Statement::Prefetch(self.address(pointer, &parts.terms, last, size as i64, true)));
                }
            }
        }
    }

    /// The next panel of a product's second factor, and the axes that run over this one.
    fn next_panel(&mut self) -> Option<(Rows, Vec<usize>)> {
        let (b, nest, tile, [_, second]) = (self.b, self.nest, self.tile, self.nest.product()?);
        let size = nest.loads().find(|(access, _)| std::ptr::eq(*access, second))?.1.element.bytes();
        let (varies, vector) =
            (nest.axes_of(&second.at), tile.vector.filter(|&axis| nest.axes[axis].role == Role::Parallel)?);
        let loops = || tile.order.iter().copied().filter(|&axis| axis != vector);
        let panels = loops().rfind(|axis| varies >> axis & 1 == 1)?;
        let rows: Vec<usize> = loops().skip_while(|&axis| axis != panels).skip(1).collect();
        let (panel, steps) =
            (usize::try_from(nest.stride(&second.at, panels)?).ok()?, nest.points(nest.axis_set(Role::Folded)));
        let is_dense = panel >= steps && panel / steps <= tile.step(vector, b.lanes);
        let tiles: usize = rows.iter().map(|&axis| nest.axes[axis].extent / tile.unroll[axis]).product();
        let is_large = nest.points(varies).saturating_mul(size) >= LEAST_BYTES;
        (is_dense && is_large && (2..=MAX_TILES).contains(&tiles)).then_some(())?;
        let within: Vec<usize> = nest.axes_with(Role::Folded).chain([vector]).collect();
        let start = b.add(self.origin(second, size, &within), b.index(panel * size));
        Some((Rows { start, count: 1, bytes: panel * size, stride: 0 }, rows))
    }

    /// Asks for the lines whose turn it is, if all are spread evenly over the loops of `axes` and of the fold.
    fn fetch(&self, rows: Rows, axes: &[usize]) {
        let (b, lines) = (self.b, rows.bytes.div_ceil(LINE));
        let axes = axes.iter().copied().chain(self.nest.axes_with(Role::Folded));
        let passes = |axis: usize| self.nest.axes[axis].extent.div_ceil(self.tile.step(axis, b.lanes));
        let all_passes = axes.clone().map(passes).fold(1, usize::saturating_mul);
        let total = (rows.count * lines).min(all_passes.saturating_mul(MAX_LINES)).min(1 << 20);
        let (mut progress, mut share) = (b.index(0), total << FRACTION);
        for axis in axes {
            share /= passes(axis);
            progress = b.add(progress, b.mul(self.spans[axis].start, b.index(share / self.tile.step(axis, b.lanes))));
        }
        let first = b.shr_logical(progress, b.index(FRACTION));
        for later in 0..total.div_ceil(all_passes) {
            let row = if rows.count > 1 {
                quotient(b, b.add(first, b.index(later)), lines, total + MAX_LINES)
            } else {
                b.index(0)
            };
            let gaps = b.mul(row, b.index(rows.stride as i64 - (lines * LINE) as i64));
            // A run that starts within a line shares that line with the run before it, so count from its end.
            let offset = (later * LINE + (rows.bytes - 1) % LINE) as i32;
            let index = Some((b.add(b.mul(first, b.index(LINE)), gaps), 1));
            b.push(Statement::Prefetch(Access { index, ..Access::at(rows.start, offset) }));
        }
    }
}
