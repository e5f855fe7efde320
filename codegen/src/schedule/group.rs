//! Groups neighbouring nests that can run block by block.
//!
//! If block `i` of every nest touches only slice `i` of each buffer that they share, a task can take one block through
//! all of them. What passes between them then stays in its core's cache, and the threads meet once, not after each nest.
//! This is how softmax runs row by row, attention head by head, and a product panel by panel behind its packing.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::order::close_gaps;
use crate::flow::{BufferId, Flow};
use crate::loops::{Access, Expr, Index, Nest, Role, gcd};
use crate::plan::{Action, Buffer, Work};

/// Less work than this is done before another thread would have helped.
pub const PARALLEL_CYCLES: usize = 16_000;
const MAX_MEMBERS: usize = 16;
/// What one block should touch at most: in the first cache, or the second where a product needs room for its tiles.
const STREAMED_BYTES: usize = 32 << 10;
const TILED_BYTES: usize = 320 << 10;

pub enum Unit {
    Serial(Work),
    Alone(Work),
    Blocks(Vec<Work>, usize),
}

pub fn group(mut flow: Vec<Flow<Work>>, buffers: &[Buffer], lanes: usize) -> Vec<Flow<Unit>> {
    close_gaps(&mut flow, buffers);
    let mut group = Group { buffers, members: Vec::new(), units: Vec::new(), shared: FxHashSet::default() };
    for step in flow {
        match step.map_lists(|list| self::group(list, buffers, lanes)) {
            Err(mut work @ Work { action: Action::Nest(_), .. }) => {
                let Action::Nest(nest) = std::mem::replace(&mut work.action, Action::Copy) else { continue };
                let nest = nest.without_divisions().coalesced();
                group.add(Member {
                    cycles: nest.cycles(lanes),
                    nest,
                    work,
                    leading: Vec::new(),
                    limit: 0,
                    is_linked: false,
                });
            }
            other => {
                group.close_all();
                group.units.push(other.unwrap_or_else(|work| Flow::Do(Unit::Alone(work))));
            }
        }
    }
    group.close_all();
    group.units
}

struct Member {
    work: Work,
    nest: Nest,
    cycles: usize,
    /// The axes that blocks cut, outermost first.
    leading: Vec<usize>,
    /// The number of blocks must divide this, for this member and those before it.
    limit: usize,
    /// Whether it reads what an earlier member writes.
    is_linked: bool,
}

struct Group<'a> {
    buffers: &'a [Buffer],
    members: Vec<Member>,
    units: Vec<Flow<Unit>>,
    /// What several threads have written, and so lies in several caches.
    shared: FxHashSet<BufferId>,
}

impl Member {
    /// Every access, with its buffer's storage, its elements, and whether it writes.
    fn accesses<'a>(&'a self, buffers: &'a [Buffer]) -> impl Iterator<Item = (&'a Access, BufferId, usize, bool)> {
        let loads = self.nest.loads().count();
        self.nest.accesses().enumerate().map(move |(number, (access, node))| {
            let buffer = &buffers[self.work.buffers[access.slot].index()];
            (access, buffer.storage, buffer.shape.bytes() / node.element.bytes(), number >= loads)
        })
    }

    /// Into how many slices at most the leading axes cut a buffer of `elements`, with `access` staying in its own.
    fn slices(&self, access: &Access, elements: usize) -> usize {
        let (mut rest, mut slice) = (access.at.clone(), elements as i64);
        for &axis in &self.leading {
            let term = rest.terms.iter().find(|(atom, _)| self.nest[*atom].expr == Expr::Axis(axis));
            let Some(&(atom, stride)) = term else { break };
            rest.add_scaled(&Index::of(atom), -stride);
            let (least, greatest) = self.nest.range(&rest);
            if stride.checked_mul(self.nest.axes[axis].extent as i64) != Some(slice) || least < 0 || greatest >= stride
            {
                break;
            }
            slice = stride;
        }
        elements / slice.max(1) as usize
    }

    /// The parallel axes that move `access`, from the longest step to the shortest.
    fn axes_along(&self, access: &Access) -> Vec<usize> {
        let stride = |axis| self.nest.least_stride(&access.at, axis);
        let mut axes: Vec<usize> = self.nest.axes_with(Role::Parallel).filter(|&axis| stride(axis) > 0).collect();
        axes.sort_by_key(|&axis| Reverse(stride(axis)));
        axes
    }

    fn bytes(&self, access: &Access, buffers: &[Buffer]) -> usize {
        buffers[self.work.buffers[access.slot].index()].shape.bytes()
    }

    /// Whether it is a product whose tiles use what they load several times.
    fn is_tiled(&self) -> bool {
        self.nest.product().is_some_and(|[x, y]| self.nest.axes_of(&x.at) != self.nest.axes_of(&y.at))
    }

    /// Whether the nest stays as fast when it is cut into this many blocks.
    fn tolerates(&self, blocks: usize, is_minor_part: bool, buffers: &[Buffer]) -> bool {
        let Some(cuts) = self.nest.cuts(&self.leading, blocks) else { return false };
        let (nest, axis) = (&self.nest, self.leading[cuts.len() - 1]);
        let left = nest.axes[axis].extent / cuts[cuts.len() - 1];
        let cut = self.leading[..cuts.len()].iter().fold(0, |set, axis| set | 1 << axis);
        if let Some([first, second]) = nest.product() {
            let [first_axes, second_axes] = [first, second].map(|access| nest.axes_of(&access.at));
            let rows = first_axes & !second_axes & nest.axis_set(Role::Parallel);
            let rows_cut: usize = self
                .leading
                .iter()
                .zip(&cuts)
                .filter(|(axis, _)| rows >> **axis & 1 == 1)
                .map(|(_, cut)| cut)
                .product();
            let (first_bytes, second_bytes) = (self.bytes(first, buffers), self.bytes(second, buffers));
            let rereads_second = rows_cut > 1
                && (nest.points(rows) / rows_cut < 12 || second_axes & cut == 0 && second_bytes > 256 << 10);
            let rereads_first = first_axes & cut == 0 && first_bytes > second_bytes.max(512 << 10);
            if first_axes != second_axes && (rereads_second || rereads_first) && !is_minor_part {
                return false;
            }
        }
        // A block of a few short rows leaves no axis to fill a vector.
        let (across, along) =
            (nest.points(nest.axis_set(Role::Parallel)) / blocks, nest.points(nest.axis_set(Role::Folded)));
        if across < 8 && (along < 32 || nest.combiner.is_none()) && !is_minor_part {
            return false;
        }
        let widest = nest.accesses().max_by_key(|(_, node)| nest.points(node.axes));
        let cuts_vectors = widest.is_some_and(|(access, _)| nest.least_stride(&access.at, axis) == 1);
        is_minor_part || !cuts_vectors || left >= 256 || left.is_multiple_of(64)
    }
}

impl Group<'_> {
    fn add(&mut self, mut member: Member) {
        if self.members.is_empty() && member.cycles < PARALLEL_CYCLES / 16 {
            return self.units.push(Flow::Do(Unit::Serial(Work { action: Action::Nest(member.nest), ..member.work })));
        }
        self.link(&mut member);
        self.members.push(member);
        if self.members.len() > 1 && (self.members.len() > MAX_MEMBERS || self.blocks().is_none()) {
            let others = if self.has_passenger() {
                let passenger = self.members.remove(0);
                self.push_alone(passenger);
                std::mem::take(&mut self.members)
            } else {
                let member = self.members.pop();
                self.close().into_iter().chain(member).collect()
            };
            others.into_iter().for_each(|member| self.add(member));
        }
    }

    /// Whether the first member feeds only the last, which takes far more from a product among the others.
    fn has_passenger(&self) -> bool {
        let [first, chain @ .., last] = &self.members[..] else { return false };
        let Some(previous) = chain.last() else { return false };
        let passed = |from: &Member, to: &Member| {
            let is_used = |storage| to.accesses(self.buffers).any(|(_, other, ..)| other == storage);
            let given = from.accesses(self.buffers).filter(|&(_, storage, _, writes)| writes && is_used(storage));
            given.map(|(access, ..)| from.bytes(access, self.buffers)).sum::<usize>()
        };
        (1..=passed(previous, last) / 4).contains(&passed(first, last))
            && chain.iter().all(|other| passed(first, other) == 0)
            && chain.iter().any(Member::is_tiled)
    }

    /// Finds how the member would have to be cut to join.
    fn link(&self, member: &mut Member) {
        let earlier =
            || self.members.iter().flat_map(|other| other.accesses(self.buffers).map(move |access| (other, access)));
        let is_written = |storage| earlier().any(|(_, (_, other, _, writes))| writes && other == storage);
        let fed =
            member.accesses(self.buffers).filter(|&(_, storage, ..)| is_written(storage)).max_by_key(|access| access.2);
        let guide = fed.map(|(access, ..)| access).or(member.nest.stores.last().map(|store| &store.to));
        (member.is_linked, member.leading) =
            (fed.is_some(), guide.map_or(Vec::new(), |access| member.axes_along(access)));

        let whole: usize = member.leading.iter().map(|&axis| member.nest.axes[axis].extent).product();
        let mut limit = gcd(self.members.last().map_or(0, |last| last.limit) as i64, whole as i64);
        for (access, storage, elements, writes) in member.accesses(self.buffers) {
            let is_written = writes || is_written(storage);
            for (other, (other_access, _, other_elements, _)) in
                earlier().filter(|(_, other)| is_written && other.1 == storage)
            {
                limit = gcd(
                    limit,
                    gcd(member.slices(access, elements) as i64, other.slices(other_access, other_elements) as i64),
                );
            }
        }
        member.limit = limit as usize;
    }

    /// The size of the buffers of which each block touches its own slice.
    fn moving_bytes(&self) -> usize {
        let mut moving = FxHashSet::default();
        for member in &self.members {
            let moves = |access: &Access| {
                member.leading.first().is_some_and(|&axis| member.nest.axes_of(&access.at) >> axis & 1 == 1)
            };
            moving.extend(
                member.accesses(self.buffers).filter(|(access, ..)| moves(access)).map(|(_, storage, ..)| storage),
            );
        }
        moving.into_iter().map(|buffer| self.buffers[buffer.index()].shape.bytes()).sum()
    }

    /// Takes the packings out of a chain of products whose blocks are far too large, as those of long attention are.
    /// A packing cannot be cut by rows, and what is left can.
    fn take_packings(&mut self) -> Vec<Member> {
        let products = self.members.iter().filter(|member| member.is_tiled()).count();
        if products < 2 || self.blocks().is_none_or(|blocks| self.moving_bytes() / blocks <= 4 * TILED_BYTES) {
            return Vec::new();
        }
        let (mut packings, mut touched) = (Vec::new(), FxHashSet::default());
        for member in std::mem::take(&mut self.members) {
            let overwrites =
                member.accesses(self.buffers).any(|(_, storage, _, writes)| writes && touched.contains(&storage));
            if member.is_linked || overwrites || !member.nest.accumulators.is_empty() {
                touched.extend(member.accesses(self.buffers).map(|(_, storage, ..)| storage));
                self.members.push(member);
            } else {
                packings.push(member);
            }
        }
        packings
    }

    /// The best number of blocks for the members, if there is a good one.
    fn blocks(&self) -> Option<usize> {
        let limit = self.members.last()?.limit;
        let cycles = self.members.iter().map(|member| member.cycles).fold(0, usize::saturating_add);
        let room = if self.members.iter().any(Member::is_tiled) { TILED_BYTES } else { STREAMED_BYTES };
        let wanted = self.moving_bytes().div_ceil(room).max((cycles / PARALLEL_CYCLES).min(16));

        let small = (1..=limit.isqrt().min(4096)).filter(|&divisor| limit.is_multiple_of(divisor));
        let mut divisors: Vec<usize> = small.flat_map(|divisor| [divisor, limit / divisor]).collect();
        // The nearest above what is wanted, or else the nearest below.
        divisors.sort_unstable_by_key(|&blocks| (blocks < wanted, blocks.abs_diff(wanted)));
        let shares_evenly = |blocks: usize| blocks >= 15 || blocks >= 4 && blocks.is_multiple_of(2);
        let suits = |blocks| {
            self.members.iter().all(|member| member.tolerates(blocks, member.cycles < cycles / 32, self.buffers))
        };
        divisors.into_iter().find(|&blocks| shares_evenly(blocks) && suits(blocks))
    }

    /// Less work is worth sharing if one thread would have to fetch its operands from the caches of the others.
    fn is_threaded(&self, members: &[Member], cycles: usize) -> bool {
        let mut accesses = members.iter().flat_map(|member| member.accesses(self.buffers));
        let is_spread = |storage: BufferId| {
            self.shared.contains(&storage) && self.buffers[storage.index()].shape.bytes() >= STREAMED_BYTES
        };
        cycles >= PARALLEL_CYCLES
            || cycles >= PARALLEL_CYCLES / 4 && accesses.any(|(_, storage, ..)| is_spread(storage))
    }

    fn note_writes(&mut self, member: &Member) {
        let writes = member.accesses(self.buffers).filter(|&(.., writes)| writes);
        self.shared.extend(writes.map(|(_, storage, ..)| storage));
    }

    /// Ends the group after its last linked member, and gives back those that follow.
    fn close(&mut self) -> Vec<Member> {
        let length = self.members.iter().rposition(|member| member.is_linked).map_or(1, |last| last + 1);
        let rest = self.members.split_off(length.min(self.members.len()));
        let packings = self.take_packings();
        if !packings.is_empty() {
            packings.into_iter().for_each(|member| self.push_alone(member));
            return self.members.drain(..).chain(rest).collect();
        }
        let cycles = self.members.iter().map(|member| member.cycles).fold(0, usize::saturating_add);
        let is_threaded = self.is_threaded(&self.members, cycles);
        let blocks = (self.members.len() > 1 && is_threaded).then(|| self.blocks()).flatten();
        let members = std::mem::take(&mut self.members);
        if let Some(blocks) = blocks {
            members.iter().for_each(|member| self.note_writes(member));
            let block = |member: Member| Work {
                action: Action::Nest(member.nest.blocked(&member.leading, blocks)),
                ..member.work
            };
            self.units.push(Flow::Do(Unit::Blocks(members.into_iter().map(block).collect(), blocks)));
            return rest;
        }
        members.into_iter().for_each(|member| self.push_alone(member));
        rest
    }

    fn push_alone(&mut self, member: Member) {
        let is_threaded = self.is_threaded(std::slice::from_ref(&member), member.cycles);
        if is_threaded {
            self.note_writes(&member);
        }
        let work = Work { action: Action::Nest(member.nest), ..member.work };
        self.units.push(Flow::Do(if is_threaded { Unit::Alone(work) } else { Unit::Serial(work) }));
    }

    fn close_all(&mut self) {
        while !self.members.is_empty() {
            self.close().into_iter().for_each(|member| self.add(member));
        }
    }
}
