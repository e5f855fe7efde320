//! Brings a contraction that makes a large tensor next to the one that reads it, since only neighbours can be grouped.
//!
//! An exporter may put attention's projection of the values between the softmax and the matmul that takes both. That
//! projection then moves ahead of the scores, which no longer have to be stored whole.

use crate::flow::{BufferId, Flow};
use crate::machine::Machine;
use crate::plan::{Action, Buffer, Work};

/// How many steps may move, and over how many: a projection with its packing and its views, over a softmax.
const REACH: usize = 12;

/// The storage that a nest touches.
struct Uses {
    reads: Vec<BufferId>,
    writes: Vec<BufferId>,
    is_contraction: bool,
}

impl Uses {
    fn of(step: &Flow<Work>, buffers: &[Buffer]) -> Option<Self> {
        let Flow::Do(Work { action: Action::Nest(nest), buffers: slots, .. }) = step else { return None };
        let storage = |slot: usize| buffers[slots[slot].index()].storage;
        let reads = nest.loads().map(|(access, _)| storage(access.slot)).collect();
        let writes = nest.stores.iter().map(|store| storage(store.to.slot)).collect();
        Some(Self { reads, writes, is_contraction: nest.contraction().is_some() })
    }

    fn commutes(&self, other: &Self) -> bool {
        let disturbs = |x: &Self, y: &Self| x.writes.iter().any(|id| y.reads.contains(id) || y.writes.contains(id));
        !disturbs(self, other) && !disturbs(other, self)
    }
}

pub(super) fn close_gaps(flow: &mut [Flow<Work>], buffers: &[Buffer], machine: &Machine) {
    // A smaller tensor waits in the caches of two cores.
    let least_bytes = 2 * machine.l2_bytes;
    let bytes = |id: &BufferId| buffers[id.index()].shape.bytes();
    for reader in 0..flow.len() {
        let Flow::Do(work) = &flow[reader] else { continue };
        if work.buffers.iter().all(|id| bytes(id) < least_bytes) {
            continue;
        }
        // From the reader backwards, as far as the steps are nests.
        let steps: Vec<Uses> =
            flow[..=reader].iter().rev().take(2 * REACH).map_while(|step| Uses::of(step, buffers)).collect();
        if let Some((gap, chain)) =
            steps.split_first().and_then(|(reader, earlier)| find_gap(reader, earlier, least_bytes, bytes))
        {
            flow[reader - gap - chain..reader].rotate_right(gap);
        }
    }
}

/// How many of the `earlier` steps, latest first, should move, and over how many of those that follow in that list.
fn find_gap(
    reader: &Uses,
    earlier: &[Uses],
    least_bytes: usize,
    bytes: impl Fn(&BufferId) -> usize,
) -> Option<(usize, usize)> {
    let largest = reader.reads.iter().max_by_key(|id| bytes(id)).filter(|id| bytes(id) >= least_bytes)?;
    let written = |step: &Uses| step.writes.iter().map(&bytes).max().unwrap_or(0);
    let (gap, rest) = earlier.split_at(earlier.iter().take(REACH).position(|step| step.writes.contains(largest))?);
    if !reader.is_contraction || gap.is_empty() || gap.iter().any(|step| 4 * written(step) > bytes(largest)) {
        return None;
    }
    let passable = rest.iter().take_while(|step| gap.iter().all(|moved| moved.commutes(step))).count();
    let chain = rest[..passable].iter().rposition(|step| step.is_contraction && written(step) >= bytes(largest))? + 1;
    Some((gap.len(), chain))
}
