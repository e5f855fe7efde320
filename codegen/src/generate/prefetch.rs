//! Fetches what a contraction needs next while its reduction runs.
//!
//! Without this, a panel's first row of tiles, or its packing, waits for memory, and the other rows leave memory idle.
//!
//! With one row of tiles, memory is all that matters. A core that reads one page after another has few lines in flight,
//! so the lines are asked for from several pages at once. On Sapphire Rapids that reads 1.6 times as fast.

use super::nest::{Emitter, Span, UnrollIndex};
use super::values::quotient;
use crate::kernel::{Access, Binary, Statement, Value};
use crate::loops::{self, AxisSet, Expr, Role, gcd, has};

/// With more rows of tiles than this, the first does not matter.
const MAX_TILES: usize = 48;
/// A shorter reduction is over before a line has come.
const LEAST_STEPS: usize = 32;
/// The most lines that one iteration of a loop asks for.
const MAX_LINES: usize = 4;
/// Progress is counted in fractions of a line, with this many bits.
const FRACTION: usize = 20;
/// How many runs of memory are fetched side by side, and the length of each. Both are measured.
const STREAMS: usize = 4;
const STREAM_BYTES: usize = 4 << 10;
/// With more iterations than this for each line, one stream keeps up.
const STREAMED_TRIPS: usize = 2;

/// `count` runs of `bytes` each, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    start: Value,
    count: usize,
    bytes: usize,
    stride: usize,
}

impl<'a> Emitter<'a> {
    /// Whether the elements of `size` bytes that some axes span are unlikely to be in the cache still.
    fn is_large(&self, axes: AxisSet, size: usize) -> bool {
        self.nest.points(axes).saturating_mul(size) >= self.machine.l2_bytes / 4
    }

    /// The address of an access where the loops are now, and at the start of the `rewound` ones.
    fn origin(&mut self, access: &loops::Access, size: usize, rewound: &[usize]) -> Value {
        let b = self.b;
        let spans = self.spans.clone();
        rewound.iter().for_each(|&axis| self.spans[axis] = Span::new(b.index(0), 1));
        let parts = self.parts(&access.at, 0);
        self.spans = spans;
        let found = self.address(self.memory.pointer(access.slot), &parts.terms, parts.constant, size as i64, false);
        b.add(found.base, b.index(found.offset))
    }

    /// What the nest's largest load covers in this emitter's block, if that is rows. It reads nothing.
    pub fn footprint(&mut self) -> Option<Rows> {
        let nest = self.nest;
        let block = self.nest.axis_set(Role::Block);
        let moving = nest.loads().filter(|(access, node)| node.axes & block != 0 && !self.memory.is_local(access.slot));
        let (access, node) = moving.max_by_key(|(_, node)| nest.points(node.axes))?;
        let size = node.element.bytes();
        // A position that comes from memory would be read for a block that may not exist.
        let is_plain = nest.nodes.iter().all(|node| !matches!(node.expr, Expr::Clamped(..)));
        if !is_plain || !self.is_large(node.axes, size) {
            return None;
        }
        let mut axes = Vec::new();
        for (number, axis) in nest.axes.iter().enumerate().filter(|(_, axis)| axis.role != Role::Block) {
            let stride = usize::try_from(nest.stride(&access.at, number)?).ok()?;
            axes.extend((stride > 0).then_some((stride * size, axis.extent)));
        }
        axes.sort_unstable();
        let mut rows = Rows { start: self.origin(access, size, &[]), count: 1, bytes: size, stride: 0 };
        for (stride, extent) in axes {
            match rows.count {
                1 if stride <= rows.bytes.max(self.machine.line_bytes) => rows.bytes += stride * (extent - 1),
                1 => (rows.count, rows.stride) = (extent, stride),
                _ if stride == rows.count * rows.stride => rows.count *= extent,
                _ => return None,
            }
        }
        Some(rows)
    }

    /// At one iteration of the innermost loop of the reduction.
    pub fn prefetch(&mut self) {
        if let Some(rows) = self.upcoming {
            self.fetch(rows, &self.tile.order);
        } else if let Some((panel, axes)) = self.next_panel() {
            self.fetch(panel, &axes);
        } else {
            self.stream();
        }
    }

    /// While one window of a factor that is read only once goes by, asks for the next in several streams.
    fn stream(&mut self) -> Option<()> {
        let Self { b, nest, tile, .. } = *self;
        let (second, size) = self.second_factor()?;
        let varies = nest.axes_of(&second.at);
        let vector = tile.vector.filter(|&axis| nest.axes[axis].role == Role::Parallel)?;
        let steps = nest.axes_with(Role::Reduction).next_back()?;
        let width = tile.step(vector, b.lanes) * self.words_in_step(second);
        let lines = width * tile.unroll[steps] * size / self.machine.line_bytes;
        let is_one_tile =
            |axis: usize| if has(varies, axis) { tile.unroll[axis] == 1 } else { self.most_trips(axis) == 1 };
        let is_read_once = tile.order.iter().all(|&axis| axis == vector || is_one_tile(axis));
        let is_dense =
            nest.stride(&second.at, steps) == Some(width as i64) && nest.stride(&second.at, vector) == Some(1);
        let is_long = self.is_large(varies, size * self.words_in_step(second)) && !self.memory.is_local(second.slot);
        if !(is_read_once && is_dense && is_long && lines >= 2 && tile.blocking.is_none()) {
            return None;
        }
        let streams = gcd(lines as i64, STREAMS as i64) as usize;
        let window = streams * STREAM_BYTES;
        let here = self.origin(second, size, &[]);
        let within = b.shr_logical(b.and(here, b.index(window - 1)), b.index(streams.ilog2() as usize));
        let base = b.add(b.and(here, b.index(-(window as i64))), within);
        for line in 0..lines {
            let offset = window + line % streams * STREAM_BYTES + line / streams * self.machine.line_bytes;
            b.push(Statement::Prefetch(Access::at(base, offset as i32)));
        }
        Some(())
    }

    /// How many elements of each column a step takes from a factor.
    fn words_in_step(&self, factor: &loops::Access) -> usize {
        self.nest.loads().filter(|(access, _)| access.slot == factor.slot && access.at.terms == factor.at.terms).count()
    }

    /// With the size of its elements.
    fn second_factor(&self) -> Option<(&'a loops::Access, usize)> {
        let [_, second] = self.nest.contraction()?;
        Some((second, self.nest.loads().find(|(access, _)| std::ptr::eq(*access, second))?.1.element.bytes()))
    }

    /// Before a contraction's reduction, asks for the lines that the tile reads and writes after it.
    pub fn prefetch_epilogue(&mut self, instances: &[UnrollIndex]) {
        let nest = self.nest;
        let reduced = self.nest.axis_set(Role::Reduction);
        let Some(vector) =
            self.tile.vector.filter(|_| nest.contraction().is_some() && nest.points(reduced) >= LEAST_STEPS)
        else {
            return;
        };
        for (access, node) in nest.accesses().filter(|(access, _)| access.guard.is_none()) {
            let axes = nest.axes_of(&access.at);
            let size = node.element.bytes();
            let is_large = self.is_large(axes, size);
            if axes & reduced != 0
                || !is_large
                || nest.stride(&access.at, vector) != Some(1)
                || self.memory.is_local(access.slot)
            {
                continue;
            }
            // The last vector of each line, since a row that starts within a line shares that with the tile before.
            for &instance in instances {
                let end = self.offset(instance, vector) + self.active_lanes(instance);
                let length = self.spans[vector].length;
                if end == length || (end * size).is_multiple_of(self.machine.line_bytes) {
                    let parts = self.parts(&access.at, instance);
                    let last = parts.constant + self.active_lanes(instance) as i64 - 1;
                    let pointer = self.memory.pointer(access.slot);
                    self.b.push(Statement::Prefetch(self.address(pointer, &parts.terms, last, size as i64, true)));
                }
            }
        }
    }

    /// The next panel of a contraction's second factor, and the axes that run over this one.
    fn next_panel(&mut self) -> Option<(Rows, Vec<usize>)> {
        let b = self.b;
        let nest = self.nest;
        let tile = self.tile;
        let (second, size) = self.second_factor()?;
        let varies = nest.axes_of(&second.at);
        let vector = tile.vector.filter(|&axis| nest.axes[axis].role == Role::Parallel)?;
        let loops = || tile.order.iter().copied().filter(|&axis| axis != vector);
        let panels = loops().rfind(|&axis| has(varies, axis))?;
        let rows: Vec<usize> = loops().skip_while(|&axis| axis != panels).skip(1).collect();
        let panel = usize::try_from(nest.stride(&second.at, panels)?).ok()?;
        let words = self.words_in_step(second);
        let steps = nest.points(nest.axis_set(Role::Reduction)) * words;
        let is_dense = panel >= steps && panel / steps <= tile.step(vector, b.lanes);
        let most: usize = rows.iter().map(|&axis| nest.axes[axis].extent / tile.unroll[axis]).product();
        let fewest: usize = rows.iter().map(|&axis| nest.least_points(axis) / tile.unroll[axis]).product();
        if !is_dense || !self.is_large(varies, size * words) || most < 2 || fewest > MAX_TILES {
            return None;
        }
        let within: Vec<usize> = nest.axes_with(Role::Reduction).chain([vector]).collect();
        let start = b.add(self.origin(second, size, &within), b.index(panel * size));
        Some((Rows { start, count: 1, bytes: panel * size, stride: 0 }, rows))
    }

    /// Asks for the lines whose turn it is, if all are spread evenly over the loops of `axes` and of the reduction.
    fn fetch(&mut self, rows: Rows, axes: &[usize]) {
        let Self { b, nest, tile, .. } = *self;
        let lines = rows.bytes.div_ceil(self.machine.line_bytes);
        let axes: Vec<usize> = axes.iter().copied().chain(nest.axes_with(Role::Reduction)).collect();
        // Each iteration asks for as many lines as the shortest loops need.
        let fewest = |&axis: &usize| nest.least_points(axis).div_ceil(tile.step(axis, b.lanes));
        let all_trips = axes.iter().map(fewest).fold(1, usize::saturating_mul);
        let total = (rows.count * lines).min(all_trips.saturating_mul(MAX_LINES)).min(1 << 20);
        let mut progress = b.index(0);
        let mut share = b.index(total << FRACTION);
        for axis in axes {
            let trips = if nest.length(axis).is_some() && tile.order.contains(&axis) {
                self.trips(&[axis])
            } else {
                b.index(self.most_trips(axis))
            };
            share = match b.as_integer(trips) {
                Some(trips) => quotient(b, share, trips as usize, usize::MAX),
                None => b.binary(Binary::DivUnsigned, share, b.max(trips, b.index(1))),
            };
            let each_point = quotient(b, share, tile.step(axis, b.lanes), usize::MAX);
            progress = b.add(progress, b.mul(self.spans[axis].start, each_point));
        }
        let first = b.shr_logical(progress, b.index(FRACTION));
        if rows.count == 1 && total == lines && all_trips <= STREAMED_TRIPS * lines {
            return self.fetch_in_streams(rows, first, total.div_ceil(all_trips));
        }
        for later in 0..total.div_ceil(all_trips) {
            let row = if rows.count > 1 {
                quotient(b, b.add(first, b.index(later)), lines, total + MAX_LINES)
            } else {
                b.index(0)
            };
            let gaps = b.mul(row, b.index(rows.stride as i64 - (lines * self.machine.line_bytes) as i64));
            // A run that starts within a line shares that line with the run before it, so count from its end.
            let offset = (later * self.machine.line_bytes + (rows.bytes - 1) % self.machine.line_bytes) as i32;
            let index = Some((b.add(b.mul(first, b.index(self.machine.line_bytes)), gaps), 1));
            b.push(Statement::Prefetch(Access { index, ..Access::at(rows.start, offset) }));
        }
    }

    /// Asks for `count` lines of one run from the `first` on, in an order that takes its parts in turn.
    fn fetch_in_streams(&self, rows: Rows, first: Value, count: usize) {
        let b = self.b;
        let line_bytes = self.machine.line_bytes;
        let part = rows.bytes.div_ceil(STREAMS).next_multiple_of(line_bytes);
        let within = b.mul(b.shr_logical(first, b.index(STREAMS.ilog2() as usize)), b.index(line_bytes));
        let (turn, streams) = if count == 1 { (b.and(first, b.index(STREAMS - 1)), 1) } else { (b.index(0), STREAMS) };
        let index = Some((b.add(within, b.mul(turn, b.index(part))), 1));
        for stream in 0..streams {
            b.push(Statement::Prefetch(Access { index, ..Access::at(rows.start, (stream * part) as i32) }));
        }
    }
}
