//! Removes copies, by merging two buffers where they never hold different values that are both needed.
//!
//! Planning gives every stored value a buffer of its own, and copies for each update, loop variable and result. This is
//! what makes them happen in place.

use std::ops::RangeInclusive;

use luffer_hlo::ElementType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::*;
use crate::flow::Mapped;
use crate::loops::{Access, NestBuilder, Role};

impl Work {
    pub(super) fn copy(from: BufferId, to: BufferId) -> Self {
        Self { action: Action::Copy, buffers: vec![from, to], origin: vec![("copy", Source::default())] }
    }
}

impl Planner {
    fn find(&self, mut buffer: BufferId) -> BufferId {
        while self.merged[buffer.index()] != buffer {
            buffer = self.merged[buffer.index()];
        }
        buffer
    }

    fn storage(&self, buffer: BufferId) -> BufferId {
        self.buffers[self.find(buffer).index()].storage
    }

    /// Ends a region with its `returns`, each `(from, to)`. Its own buffers are `first_own` and those after.
    pub(super) fn coalesce(
        &mut self,
        mut flow: Vec<Flow<Work>>,
        mut returns: Vec<(BufferId, BufferId)>,
        first_own: BufferId,
    ) -> Vec<Flow<Work>> {
        let mut lives: FxHashMap<BufferId, RangeInclusive<usize>> = FxHashMap::default();
        let mut touch = |buffer, time| {
            let life = lives.entry(self.storage(buffer)).or_insert(time..=time);
            *life = *life.start()..=time;
        };
        flow.iter().enumerate().for_each(|(time, step)| step.for_each_buffer(|buffer| touch(buffer, time)));
        returns.iter().for_each(|&(from, _)| touch(from, flow.len()));
        returns.retain(|(from, to)| from != to);
        let overwritten: FxHashSet<BufferId> = returns.iter().map(|&(_, to)| to).collect();
        let is_own = |this: &Self, buffer: BufferId| {
            buffer >= first_own && matches!(this.buffers[buffer.index()].home, Home::Temporary)
        };

        // A copy of something that is never used again takes its memory.
        for (time, step) in flow.iter().enumerate() {
            let Flow::Do(Work { action: Action::Copy, buffers, .. }) = step else { continue };
            let from = self.find(buffers[0]);
            let to = self.find(buffers[1]);
            if (is_own(self, from) || overwritten.contains(&from)) && *lives[&from].end() == time {
                self.merged[to.index()] = from;
                lives.insert(from, *lives[&from].start()..=*lives[&to].end());
            }
        }
        // A result is written straight to its target, if nothing needs what is there by then.
        for &(from, to) in &returns {
            let from = self.find(from);
            let Some(&born) = is_own(self, from).then(|| lives[&from].start()) else { continue };
            let is_vacant = |last: usize| {
                last < born || last == born && flow.get(born).is_some_and(|step| self.runs_in_place(step, to, from))
            };
            if lives.get(&to).is_none_or(|life| is_vacant(*life.end())) {
                self.merged[from.index()] = to;
            }
        }
        // The other returns happen at once, so one whose source another overwrites goes through a spare buffer.
        returns.retain(|&(from, to)| self.find(from) != to);
        let overwritten: FxHashSet<BufferId> = returns.iter().map(|&(_, to)| to).collect();
        for (from, to) in &mut returns {
            if self.storage(*from) != *to && overwritten.contains(&self.storage(*from)) {
                let spare = self.temporary(&self.buffers[from.index()].shape.clone()).buffer;
                flow.push(Flow::Do(Work::copy(std::mem::replace(from, spare), spare)));
            }
        }
        flow.extend(returns.into_iter().map(|(from, to)| Flow::Do(Work::copy(from, to))));
        flow
    }

    /// Whether a step reads each element of `old` only to write the same element of `new`.
    fn runs_in_place(&self, step: &Flow<Work>, old: BufferId, new: BufferId) -> bool {
        let Flow::Do(Work { action, buffers, .. }) = step else { return false };
        let Action::Nest(nest) = action else { return matches!(action, Action::Copy) };
        let mut writes = nest.stores.iter().filter(|store| self.find(buffers[store.to.slot]) == new);
        let (Some(store), None) = (writes.next(), writes.next()) else { return false };
        let mut reads = nest.loads().filter(|(access, _)| self.storage(buffers[access.slot]) == old);
        let width = nest[store.value].element.bytes();
        !store.stepwise && reads.all(|(access, node)| access.at == store.to.at && node.element.bytes() == width)
    }

    pub(super) fn finish(self, flow: Vec<Flow<Work>>) -> Plan {
        Plan { flow: self.resolve(flow), buffers: self.buffers }
    }

    /// Names merged buffers by their one name, and turns the copies that are left into nests.
    fn resolve(&self, flow: Vec<Flow<Work>>) -> Vec<Flow<Work>> {
        let resolve = |flow: Flow<Work>| match flow.map_lists(|list| self.resolve(list)) {
            Mapped::Control(control) => Some(control.map_selector(|selector| self.find(selector))),
            Mapped::Step(mut work) => {
                work.buffers.iter_mut().for_each(|buffer| *buffer = self.find(*buffer));
                if let Action::Copy = work.action {
                    let shape = &self.buffers[work.buffers[0].index()].shape;
                    if self.storage(work.buffers[0]) == self.storage(work.buffers[1]) || shape.count() == 0 {
                        return None;
                    }
                    work.action = Action::Nest(copy_nest(shape));
                }
                Some(Flow::Do(work))
            }
        };
        flow.into_iter().filter_map(resolve).collect()
    }
}

fn copy_nest(shape: &Shape) -> Nest {
    let element = match shape.bytes() {
        _ if crate::scalar::is_native(shape.element) && shape.element.bytes() >= 4 => shape.element,
        bytes if bytes.is_multiple_of(4) => ElementType::U32,
        _ => ElementType::U8,
    };
    let mut b = NestBuilder::default();
    let at = b.axis(shape.bytes() / element.bytes(), Role::Parallel);
    let value = b.load(element, Access { slot: 0, at: at.clone(), guard: None });
    b.store(Access { slot: 1, at, guard: None }, value, false);
    b.finish()
}
