//! A fold down the columns of a large matrix, a few rows at a time.
//!
//! A tile that ran its whole fold would read a cache line from each row, and no prefetcher follows that. So a pass takes
//! every tile of a strip a few steps further, and keeps their accumulators on the stack. The steps keep their order.

use luffer_hlo::ElementType;

use super::nest::{Copy, Emitter, Share, Span};
use super::tile::Passes;
use crate::kernel::{Access, Builder, Condition, Value};
use crate::loops::Role;
use crate::scalar;

#[derive(Clone, Copy)]
pub(super) struct Pass {
    /// Its first step.
    first: Value,
    steps: usize,
    /// Where the tiles at hand keep their accumulators.
    kept: Value,
}

impl Pass {
    pub fn moved(self, b: &Builder, points: Value, bytes: usize) -> Self {
        Self { kept: b.add(self.kept, b.mul(points, b.index(bytes))), ..self }
    }
}

impl Emitter<'_> {
    fn folded_axis(&self) -> usize {
        self.nest.axes_with(Role::Folded).next().expect("only a fold runs in passes")
    }

    fn accumulator_elements(&self) -> impl Iterator<Item = ElementType> + Clone {
        self.nest.accumulators.iter().map(|accumulator| self.nest[accumulator.next].element)
    }

    /// The bytes of the accumulators of all tiles of the loops from `level` inwards.
    pub fn kept_bytes(&self, level: usize) -> usize {
        let points = |&axis: &usize| self.nest.axes[axis].extent.div_ceil(self.tile.step(axis, self.b.lanes));
        let vectors: usize = self.accumulator_elements().map(|element| element.bytes() * self.b.lanes).sum();
        self.tile.order[level..].iter().map(points).product::<usize>() * self.tile.copies() * vectors
    }

    /// Runs `tiles` on the task's strips of the vector axis, once for each pass.
    pub fn in_passes(&mut self, Passes { steps, strips }: Passes, share: Share, tiles: impl Fn(&mut Self, Share)) {
        let (b, vector) = (self.b, self.tile.vector.expect("passes are along the vector axis"));
        let level = self.tile.order.iter().position(|&axis| axis == vector).expect("that axis is parallel");
        let count = self.nest.axes[vector].extent.div_ceil(self.tile.step(vector, b.lanes));
        let kept = b.allocate(count.div_ceil(strips) * self.kept_bytes(level + 1));
        let mut run = |part| {
            b.repeat((b.index(0), b.index(self.nest.axes[self.folded_axis()].extent), steps), |first| {
                self.pass = Some(Pass { first, steps, kept });
                tiles(self, Share { part, parts: strips });
            })
        };
        if share.parts == strips {
            run(share.part)
        } else {
            b.repeat((b.index(0), b.index(strips), 1), run)
        }
        self.pass = None;
    }

    /// Takes one tile through a pass.
    pub fn resume(&mut self, Pass { first, steps, kept }: Pass, copies: &[Copy]) {
        let (b, axis) = (self.b, self.folded_axis());
        let mut offset = 0;
        let place = |element: ElementType| {
            offset += element.bytes() * b.lanes;
            (element, Access::at(kept, (offset - element.bytes() * b.lanes) as i32))
        };
        let places: Vec<_> = copies.iter().flat_map(|_| self.accumulator_elements()).map(place).collect();
        let running = b.branch(
            b.compare(Condition::Eq, first, b.index(0)),
            || self.initial(copies).into_iter().map(|value| b.splat(value)).collect(),
            || places.iter().map(|&(element, place)| scalar::load_in_order(b, element, true, place)).collect(),
        );
        let extent = b.index(self.nest.axes[axis].extent);
        let end = b.min(b.add(first, b.index(steps)), extent);
        let running = b.fold((first, end, 1), &running, |step, running| {
            self.spans[axis] = Span::new(step, 1);
            self.step(copies, running.to_vec())
        });
        let keep = || {
            places.iter().zip(&running).for_each(|(&(element, place), &value)| scalar::store(b, element, place, value));
            Vec::new()
        };
        let finish = || {
            self.finish(copies, &running);
            Vec::new()
        };
        b.branch(b.compare(Condition::Lt, end, extent), keep, finish);
    }
}
