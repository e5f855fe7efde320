//! Reduction blocking: a reduction down the columns of a large matrix, a few rows at a time.
//!
//! A tile that ran its whole reduction would read a cache line from each row, and no prefetcher follows that. So a
//! *chunk* takes every tile of a strip a few steps further, and keeps their accumulators on the stack. The steps keep
//! their order.

use luffer_hlo::ElementType;

use super::nest::{Emitter, Span, UnrollIndex};
use super::summation;
use super::tile::ReductionBlocking;
use crate::kernel::{Access, Builder, Condition, Value};
use crate::loops::Role;
use crate::scalar;

#[derive(Clone, Copy)]
pub(super) struct Chunk {
    /// Its first step.
    first: Value,
    steps: usize,
    /// Where the tiles at hand keep their accumulators.
    kept: Value,
}

impl Chunk {
    pub fn moved(self, b: &Builder, points: Value, bytes: usize) -> Self {
        Self { kept: b.add(self.kept, b.mul(points, b.index(bytes))), ..self }
    }
}

impl Emitter<'_> {
    fn reduction_axis(&self) -> usize {
        self.nest.axes_with(Role::Reduction).next().expect("only a reduction is blocked")
    }

    fn reduction_length(&mut self) -> Value {
        let axis = self.reduction_axis();
        self.points_along(axis, &[]).unwrap_or(self.b.index(self.nest.axes[axis].extent))
    }

    /// Runs `tiles` on each strip of a range of the vector axis's tiles, once for each chunk.
    pub fn in_chunks(
        &mut self,
        ReductionBlocking { steps, strips, .. }: ReductionBlocking,
        [start, end]: [Value; 2],
        tiles: impl Fn(&mut Self, [Value; 2]),
    ) {
        let b = self.b;
        let kept = self.memory.kept();
        let width = self.most_trips(self.tile.vector.expect("strips lie along the vectors")).div_ceil(strips);
        // Even an empty reduction has a chunk, which stores its results.
        let length = b.max(self.reduction_length(), b.index(1));
        b.repeat((start, end, width), |strip| {
            b.repeat((b.index(0), length, steps), |first| {
                self.chunk = Some(Chunk { first, steps, kept });
                tiles(self, [strip, b.min(b.add(strip, b.index(width)), end)]);
            })
        });
        self.chunk = None;
    }

    /// Takes one tile through a chunk.
    pub fn resume(&mut self, Chunk { first, steps, kept }: Chunk, instances: &[UnrollIndex]) {
        let b = self.b;
        let axis = self.reduction_axis();
        let mut offset = 0;
        let place = |element: ElementType| {
            offset += element.bytes() * b.lanes;
            (element, Access::at(kept, (offset - element.bytes() * b.lanes) as i32))
        };
        let is_compensated = self.tile.blocking.is_some_and(|blocking| blocking.is_compensated);
        let kept_instances = 0..instances.len() << usize::from(is_compensated);
        let places: Vec<_> = kept_instances.flat_map(|_| self.nest.accumulator_elements()).map(place).collect();
        let running = b.branch(
            b.compare(Condition::Eq, first, b.index(0)),
            || {
                let initial = self.initial(instances).into_iter().map(|value| b.splat(value)).collect();
                if is_compensated { summation::start(b, initial) } else { initial }
            },
            || places.iter().map(|&(element, place)| scalar::load_in_order(b, element, true, place)).collect(),
        );
        let extent = self.reduction_length();
        let end = b.min(b.add(first, b.index(steps)), extent);
        let mut advance = |running: &[Value]| {
            b.fold((first, end, 1), running, |step, running| {
                self.spans[axis] = Span::new(step, 1);
                self.step(instances, running.to_vec())
            })
        };
        let running = if is_compensated { summation::add_run(b, &running, advance) } else { advance(&running) };
        let keep = || {
            places.iter().zip(&running).for_each(|(&(element, place), &value)| scalar::store(b, element, place, value));
            Vec::new()
        };
        let finish = || {
            self.finish(instances, &if is_compensated { summation::totals(b, &running) } else { running.clone() });
            Vec::new()
        };
        b.branch(b.compare(Condition::Lt, end, extent), keep, finish);
    }
}
