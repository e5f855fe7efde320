//! Tile-and-fuse, by greedy grouping as in PolyMage: neighbouring nests form one kernel if they can run block by block.
//!
//! If block `i` of every nest touches only slice `i` of each buffer that they share, a task can take one block through
//! all of them. What passes between them then stays in its core's cache, and the threads meet once, not after each
//! nest.
//!
//! A softmax over `f32[512,1000]` is three nests: the rows' maxima, the exponentials with their sums, and the
//! quotients. Each writes, and the next reads, row `r` at row `r` alone, so any divisor of 512 is a legal number of
//! blocks. The rows of all buffers take 6 MB, and a block should fit the L1 cache, so there are 256 blocks of two rows.
//! A fourth nest that summed the columns would read every slice in each of its blocks. It would bring the limit down to
//! one, and so closes the group. Attention runs head by head in the same way, and a matmul panel by panel behind its
//! packing.
//!
//! Each nest joins the open group in turn. When the group has no good number of blocks any more, some of its members
//! are emitted, and the rest are added again. That ends, since at least one is emitted each time. A group is small, so
//! each nest is added a bounded number of times.

mod member;

use std::mem::{replace, take};

use rustc_hash::FxHashSet;

use self::member::Member;
use super::order::close_gaps;
use crate::flow::{BufferId, Flow, Mapped};
use crate::loops::gcd;
use crate::machine::Machine;
use crate::plan::{Action, Buffer, Work};

/// Joining is quadratic in this. A transformer's attention, with its packings, has about ten.
const MAX_MEMBERS: usize = 16;
/// So many blocks share out evenly enough among any few threads.
const MANY_BLOCKS: usize = 16;
const LEAST_BLOCKS: usize = 4;

pub enum Unit {
    /// Too small to share between threads.
    Serial(Work),
    Alone(Work),
    /// Nests whose block axis has this many points.
    Blocks(Vec<Work>, usize),
}

pub fn group(mut flow: Vec<Flow<Work>>, buffers: &[Buffer], machine: &Machine) -> Vec<Flow<Unit>> {
    close_gaps(&mut flow, buffers, machine);
    let mut group = Group { buffers, machine, members: Vec::new(), units: Vec::new(), scattered: FxHashSet::default() };
    for step in flow {
        let unit = match step.map_lists(|list| self::group(list, buffers, machine)) {
            Mapped::Control(control) => control,
            Mapped::Step(mut work) => match replace(&mut work.action, Action::Copy) {
                Action::Nest(nest) => {
                    group.add(Member::new(work, nest, buffers, machine));
                    continue;
                }
                action => Flow::Do(Unit::Alone(Work { action, ..work })),
            },
        };
        group.close_all();
        group.units.push(unit);
    }
    group.close_all();
    group.units
}

struct Group<'a> {
    buffers: &'a [Buffer],
    machine: &'a Machine,
    /// Those of the open group.
    members: Vec<Member<'a>>,
    /// What has been emitted.
    units: Vec<Flow<Unit>>,
    /// What several threads have written, and so lies in several caches.
    scattered: FxHashSet<BufferId>,
}

impl<'a> Group<'a> {
    fn add(&mut self, mut member: Member<'a>) {
        // Not even a full group of such nests would be worth threads.
        if self.members.is_empty() && member.cycles < self.machine.parallel_cycles / MAX_MEMBERS {
            return self.units.push(Flow::Do(Unit::Serial(member.into_work())));
        }
        self.link(&mut member);
        self.members.push(member);
        if self.members.len() == 1 || self.members.len() <= MAX_MEMBERS && self.blocks().is_some() {
            return;
        }
        let pending = if self.starts_with_side_producer() {
            let producer = self.members.remove(0);
            self.emit_alone(producer);
            take(&mut self.members)
        } else {
            let newest = self.members.pop();
            self.close().into_iter().chain(newest).collect()
        };
        pending.into_iter().for_each(|member| self.add(member));
    }

    /// Whether the first member feeds only the last, which takes far more from a contraction among the others. It is
    /// then better to leave out the first than the last. Such is the packing of attention's values, before the scores.
    fn starts_with_side_producer(&self) -> bool {
        let [first, chain @ .., last] = &self.members[..] else { return false };
        let Some(previous) = chain.last() else { return false };
        (1..=previous.bytes_given_to(last) / 4).contains(&first.bytes_given_to(last))
            && chain.iter().all(|other| first.bytes_given_to(other) == 0)
            && chain.iter().any(Member::is_tiled)
    }

    /// Finds how the member would have to be cut to join: along what it reads from the group, or else what it writes.
    fn link(&self, member: &mut Member) {
        let earlier = || self.members.iter().flat_map(|other| other.touches().map(move |touch| (other, touch)));
        let is_written = |storage| earlier().any(|(_, touch)| touch.writes && touch.storage == storage);
        let fed = member.touches().filter(|touch| is_written(touch.storage)).max_by_key(|touch| touch.elements);
        let is_consumer = fed.is_some();
        let guide = fed.map(|touch| touch.access).or(member.nest.stores.last().map(|store| &store.to));
        member.leading = guide.map_or(Vec::new(), |access| member.axes_along(access));
        member.is_consumer = is_consumer;

        let points: usize = member.leading.iter().map(|&axis| member.nest.axes[axis].extent).product();
        let common = |x: usize, y: usize| gcd(x as i64, y as i64) as usize;
        let mut limit = common(self.members.last().map_or(0, |last| last.limit), points);
        for touch in member.touches().filter(|touch| touch.writes || is_written(touch.storage)) {
            for (other, other_touch) in earlier().filter(|(_, other)| other.storage == touch.storage) {
                limit = common(limit, common(member.slices(&touch), other.slices(&other_touch)));
            }
        }
        member.limit = limit;
    }

    fn cycles(&self) -> usize {
        self.members.iter().map(|member| member.cycles).fold(0, usize::saturating_add)
    }

    /// The size of the buffers of which each block touches its own slice.
    fn sliced_bytes(&self) -> usize {
        let sliced: FxHashSet<BufferId> = self.members.iter().flat_map(Member::sliced_buffers).collect();
        sliced.into_iter().map(|buffer| self.buffers[buffer.index()].shape.bytes()).sum()
    }

    /// What a block with a contraction may touch. It needs room for whole tiles, and the rest of the L2 cache holds the
    /// factor that all blocks share.
    fn tiled_block_bytes(&self) -> usize {
        self.machine.l2_bytes * 5 / 8
    }

    /// The best number of blocks for the members, if there is a good one.
    fn blocks(&self) -> Option<usize> {
        let limit = self.members.last()?.limit;
        let cycles = self.cycles();
        let is_tiled = self.members.iter().any(Member::is_tiled);
        let block_bytes = if is_tiled { self.tiled_block_bytes() } else { self.machine.l1_bytes };
        let for_cache = self.sliced_bytes().div_ceil(block_bytes);
        // Blocks beyond a run-time size have no work.
        let last = self.members.last()?;
        let busy = |blocks: usize| last.busy_blocks(blocks);
        let for_threads = (cycles / self.machine.parallel_cycles).min(MANY_BLOCKS * last.sparseness());
        let wanted = for_cache.max(for_threads);

        let small = (1..=limit.isqrt().min(4096)).filter(|&divisor| limit.is_multiple_of(divisor));
        let mut divisors: Vec<usize> = small.flat_map(|divisor| [divisor, limit / divisor]).collect();
        // The nearest above what is wanted, or else the nearest below.
        divisors.sort_unstable_by_key(|&blocks| (blocks < wanted, blocks.abs_diff(wanted)));
        let shares_evenly =
            |blocks: usize| blocks >= MANY_BLOCKS - 1 || blocks >= LEAST_BLOCKS && blocks.is_multiple_of(2);
        let suits = |blocks: usize, member: &Member| {
            // A member with a thirty-second of the work may become a few times slower.
            let is_negligible = member.cycles < cycles / 32;
            member.can_be_cut(blocks) && (is_negligible || member.stays_fast(blocks, self.machine))
        };
        let suits_all = |blocks| self.members.iter().all(|member| suits(blocks, member));
        divisors.into_iter().find(|&blocks| shares_evenly(blocks) && busy(blocks) >= LEAST_BLOCKS && suits_all(blocks))
    }

    /// Takes the packings out of a chain of contractions whose blocks are far too large, as those of long attention
    /// are. A packing cannot be cut by rows, and what is left can. The same goes for a small contraction that makes a
    /// factor.
    fn take_packings(&mut self) -> Vec<Member<'a>> {
        let contractions = self.members.iter().filter(|member| member.is_tiled()).count();
        let is_far_too_large = |blocks| self.sliced_bytes() / blocks > 4 * self.tiled_block_bytes();
        if contractions < 2 || !self.blocks().is_some_and(is_far_too_large) {
            return Vec::new();
        }
        let mut packings = Vec::new();
        let mut touched = FxHashSet::default();
        let largest = self.members.iter().map(Member::bytes_written).max().unwrap_or(0);
        for member in take(&mut self.members) {
            let overwrites = member.touches().any(|touch| touch.writes && touched.contains(&touch.storage));
            let is_aside = member.nest.accumulators.is_empty() || member.bytes_written() <= largest / 4;
            if member.is_consumer || overwrites || !is_aside {
                touched.extend(member.touches().map(|touch| touch.storage));
                self.members.push(member);
            } else {
                packings.push(member);
            }
        }
        packings
    }

    /// Less work is worth sharing if one thread would have to fetch its operands from the caches of the others.
    fn is_threaded(&self, members: &[Member], cycles: usize) -> bool {
        let is_large = |storage: BufferId| self.buffers[storage.index()].shape.bytes() >= self.machine.l1_bytes;
        let mut storages = members.iter().flat_map(Member::touches).map(|touch| touch.storage);
        let is_afar = |storage| self.scattered.contains(&storage) && is_large(storage);
        let enough = self.machine.parallel_cycles;
        cycles >= enough || cycles >= enough / 4 && storages.any(is_afar)
    }

    fn note_writes(&mut self, member: &Member) {
        self.scattered.extend(member.touches().filter(|touch| touch.writes).map(|touch| touch.storage));
    }

    /// Emits the group up to its last consumer, and gives back the members that are left.
    fn close(&mut self) -> Vec<Member<'a>> {
        let length = self.members.iter().rposition(|member| member.is_consumer).map_or(1, |last| last + 1);
        let rest = self.members.split_off(length.min(self.members.len()));
        let packings = self.take_packings();
        if !packings.is_empty() {
            packings.into_iter().for_each(|member| self.emit_alone(member));
            return self.members.drain(..).chain(rest).collect();
        }
        let is_worth_blocks = self.members.len() > 1 && self.is_threaded(&self.members, self.cycles());
        let blocks = if is_worth_blocks { self.blocks() } else { None };
        let members = take(&mut self.members);
        match blocks {
            Some(blocks) => {
                members.iter().for_each(|member| self.note_writes(member));
                let works = members.into_iter().map(|member| member.in_blocks(blocks).into_work()).collect();
                self.units.push(Flow::Do(Unit::Blocks(works, blocks)));
            }
            None => members.into_iter().for_each(|member| self.emit_alone(member)),
        }
        rest
    }

    fn emit_alone(&mut self, member: Member) {
        let unit = if self.is_threaded(std::slice::from_ref(&member), member.cycles) {
            self.note_writes(&member);
            Unit::Alone(member.into_work())
        } else {
            Unit::Serial(member.into_work())
        };
        self.units.push(Flow::Do(unit));
    }

    fn close_all(&mut self) {
        while !self.members.is_empty() {
            self.close().into_iter().for_each(|member| self.add(member));
        }
    }
}
