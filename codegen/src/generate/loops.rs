//! The loops over a nest's tiles.

use super::nest::{Emitter, Span};
use super::sharing::Share;
use super::values::quotient;
use crate::kernel::{Binary, Builder, Condition, Value};
use crate::loops::Role;

impl Emitter<'_> {
    /// The whole tiles along an axis, and the points that are left for a smaller one.
    pub fn tiles(&self, axis: usize) -> (usize, usize) {
        let lanes = self.b.lanes;
        let extent = self.nest.axes[axis].extent;
        let step = self.tile.step(axis, lanes);
        // Where overlapping would repeat much of the work, a smaller tile is worth its code.
        let wasted = extent.next_multiple_of(step) - extent;
        let overlaps = self.may_overlap
            && extent > step
            && self.nest.axes[axis].role == Role::Parallel
            && (wasted < lanes || wasted * 8 <= extent);
        if overlaps { (extent.div_ceil(step), 0) } else { (extent / step, extent % step) }
    }

    pub fn most_trips(&self, axis: usize) -> usize {
        self.nest.axes[axis].extent.div_ceil(self.tile.step(axis, self.b.lanes))
    }

    /// The trips of the loops over some axes, taken as one. Each counts at its longest, whatever the others are at.
    pub fn trips(&mut self, axes: &[usize]) -> Value {
        let b = self.b;
        axes.iter().fold(b.index(1), |trips, &axis| {
            let step = self.tile.step(axis, b.lanes);
            let most = self.nest.axes[axis].extent + step;
            let points = self.points_along(axis, &self.tile.order);
            let own = points.map(|points| quotient(b, b.add(points, b.index(step - 1)), step, most));
            b.mul(trips, own.unwrap_or(b.index(self.most_trips(axis))))
        })
    }

    /// The loops over the parallel axes from `level` inwards.
    pub fn loops(&mut self, level: usize, share: Option<Share>) {
        let b = self.b;
        let order = &self.tile.order[level..];
        let Some(&axis) = order.first() else { return self.tile_body() };
        let inner = self.trips(&order[1..share.map_or(1, |share| share.loops)]);
        let range = match share {
            Some(Share { start, end, loops }) => {
                let most: usize = order[..loops].iter().map(|&axis| self.most_trips(axis)).product();
                [start, b.add(end, b.sub(inner, b.index(1)))].map(|trip| match b.as_integer(inner) {
                    Some(inner) => quotient(b, trip, inner as usize, 2 * most),
                    None => b.binary(Binary::DivUnsigned, trip, inner),
                })
            }
            None => [b.index(0), b.index(self.most_trips(axis))],
        };
        // What is left of the share within one trip of this loop.
        let within = |trip: Value| {
            let Share { start, end, loops } = share.filter(|share| share.loops > 1)?;
            let before = b.mul(trip, inner);
            let start = b.max(b.sub(start, before), b.index(0));
            Some(Share { start, end: b.min(b.sub(end, before), inner), loops: loops - 1 })
        };
        match self.tile.blocking.filter(|_| self.tile.vector == Some(axis)) {
            Some(blocking) => self.in_chunks(blocking, range, |this, strip| this.along(level, strip, |_| None)),
            None => match self.points_along(axis, &order[1..]) {
                Some(points) => self.along_limited(level, range, points, within),
                None => self.along(level, range, within),
            },
        }
    }

    /// The loop over a range of the tiles of one axis, and the loops within it.
    fn along(&mut self, level: usize, range: [Value; 2], within: impl Fn(Value) -> Option<Share>) {
        let b = self.b;
        let axis = self.tile.order[level];
        let chunk = self.chunk;
        let extent = self.nest.axes[axis].extent;
        let step = self.tile.step(axis, b.lanes);
        let (whole, rest) = self.tiles(axis);
        let [start, end] = range.map(|trip| b.mul(trip, b.index(step)));
        let mut run = |at, span| {
            let bytes = || self.tile.kept_bytes(self.nest, &self.tile.order[level + 1..], b.lanes) / step;
            self.chunk = chunk.map(|chunk| chunk.moved(b, b.sub(at, start), bytes()));
            self.spans[axis] = span;
            self.loops(level + 1, within(quotient(b, at, step, extent)));
        };
        let last = b.index(whole * step);
        match whole {
            0 => {}
            // The first tile keeps its constant position.
            1 => b.when(covers(b, [start, end], b.index(0)), || run(b.index(0), Span::new(b.index(0), step))),
            _ => b.repeat((start, if rest > 0 { b.min(end, last) } else { end }, step), |at| {
                run(at, Span::new(if whole * step > extent { b.min(at, b.index(extent - step)) } else { at }, step))
            }),
        }
        if rest > 0 {
            b.when(covers(b, [start, end], last), || run(last, Span::new(last, rest)));
        }
        self.chunk = chunk;
    }

    /// The same along an axis of so many `points`. See [`super::limits`].
    fn along_limited(
        &mut self,
        level: usize,
        range: [Value; 2],
        points: Value,
        within: impl Fn(Value) -> Option<Share>,
    ) {
        let b = self.b;
        let axis = self.tile.order[level];
        let extent = self.nest.axes[axis].extent;
        let step = self.tile.step(axis, b.lanes);
        let width = self.width(axis);
        let [start, end] = range.map(|trip| b.mul(trip, b.index(step)));
        let fills_tiles = self.fills_tiles(axis);
        let steps_back = self.may_overlap && width == 1 && extent >= step && !fills_tiles;
        let has_tail = !(fills_tiles || steps_back && self.has_whole_tile(axis));
        let whole_end = match has_tail {
            false => points,
            true if steps_back => b.select(b.compare(Condition::Lt, points, b.index(step)), b.index(0), points),
            true => self.whole_tiles_end(axis, points),
        };
        let mut run = |at, span| {
            self.spans[axis] = span;
            self.loops(level + 1, within(quotient(b, at, step, extent)));
        };
        if extent >= step {
            b.repeat((start, b.min(end, whole_end), step), |at| {
                run(at, Span::new(if steps_back { b.min(at, b.sub(points, b.index(step))) } else { at }, step))
            });
        }
        if has_tail {
            b.repeat((b.max(start, whole_end), b.min(end, points), width), |at| {
                run(at, Span::of_tail(b, at, width, points))
            });
        }
        self.spans[axis] = Span::new(b.index(0), 1);
    }
}

fn covers(b: &Builder, [start, end]: [Value; 2], at: Value) -> Value {
    b.and(b.compare(Condition::Le, start, at), b.compare(Condition::Lt, at, end))
}
