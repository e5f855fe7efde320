//! A nest in a group: how blocks can cut it, and what that would cost it.

use std::cmp::Reverse;

use crate::flow::BufferId;
use crate::loops::{Access, AxisSet, Expr, Index, Nest, Role, has};
use crate::machine::Machine;
use crate::plan::{Action, Buffer, Work};

/// Two register tiles. With fewer rows in a block, loading the second factor takes longer than multiplying by it.
const LEAST_ROWS: usize = 12;
/// Blocks may cut the axis that fills the vectors into whole tiles of this many elements…
const WHOLE_TILE: usize = 64;
/// …or into parts so long that their ragged ends do not matter.
const LONG_ROW: usize = 256;

pub(super) struct Member<'a> {
    buffers: &'a [Buffer],
    /// Without its action, which is the nest.
    work: Work,
    pub nest: Nest,
    pub cycles: usize,
    /// The axes that blocks cut, outermost first.
    pub leading: Vec<usize>,
    /// The number of blocks must divide this, for this member and those before it.
    pub limit: usize,
    /// Whether it reads what an earlier member writes.
    pub is_consumer: bool,
}

/// A load or a store, with what it touches.
pub(super) struct Touch<'a> {
    pub access: &'a Access,
    pub storage: BufferId,
    /// Of the whole buffer.
    pub elements: usize,
    pub writes: bool,
}

impl<'a> Member<'a> {
    pub fn new(work: Work, nest: Nest, buffers: &'a [Buffer], machine: &Machine) -> Self {
        let nest = nest.without_divisions().coalesced();
        Self { buffers, work, cycles: nest.cycles(machine), nest, leading: Vec::new(), limit: 0, is_consumer: false }
    }

    pub fn in_blocks(self, blocks: usize) -> Self {
        Self { nest: self.nest.blocked(&self.leading, blocks), ..self }
    }

    pub fn into_work(self) -> Work {
        Work { action: Action::Nest(self.nest), ..self.work }
    }

    fn buffer(&self, access: &Access) -> &Buffer {
        &self.buffers[self.work.buffers[access.slot].index()]
    }

    pub fn touches(&self) -> impl Iterator<Item = Touch<'_>> {
        let loads = self.nest.loads().count();
        self.nest.accesses().enumerate().map(move |(number, (access, node))| {
            let Buffer { shape, storage, .. } = self.buffer(access);
            Touch { access, storage: *storage, elements: shape.bytes() / node.element.bytes(), writes: number >= loads }
        })
    }

    /// The size of what it writes and `consumer` touches.
    pub fn bytes_given_to(&self, consumer: &Self) -> usize {
        let is_used = |storage| consumer.touches().any(|touch| touch.storage == storage);
        let given = self.touches().filter(|touch| touch.writes && is_used(touch.storage));
        given.map(|touch| self.buffer(touch.access).shape.bytes()).sum()
    }

    pub fn bytes_written(&self) -> usize {
        self.touches().filter(|touch| touch.writes).map(|touch| self.buffer(touch.access).shape.bytes()).sum()
    }

    /// How many times as long as its least run-time size the first leading axis is.
    pub fn sparseness(&self) -> usize {
        self.leading.first().map_or(1, |&axis| (self.nest.axes[axis].extent / self.nest.least_points(axis)).min(4))
    }

    /// How many of the blocks have work when run-time sizes are small: at their least, or a quarter of their most.
    pub fn busy_blocks(&self, blocks: usize) -> usize {
        let Some(cuts) = self.nest.cuts(&self.leading, blocks) else { return 0 };
        let busy = |(&axis, cut): (&usize, usize)| {
            let extent = self.nest.axes[axis].extent;
            self.nest.least_points(axis).max(extent / 4).div_ceil(extent / cut)
        };
        self.leading.iter().zip(cuts).map(busy).product()
    }

    /// The buffers that blocks move through.
    pub fn sliced_buffers(&self) -> impl Iterator<Item = BufferId> {
        let moves =
            |access: &Access| self.leading.first().is_some_and(|&axis| has(self.nest.axes_of(&access.at), axis));
        self.touches().filter(move |touch| moves(touch.access)).map(|touch| touch.storage)
    }

    /// Into how many slices at most the leading axes cut a buffer, with the access staying in its own.
    pub fn slices(&self, touch: &Touch) -> usize {
        let mut rest = touch.access.at.clone();
        let mut slice = touch.elements as i64;
        for &axis in &self.leading {
            let term = rest.terms.iter().find(|(atom, _)| self.nest[*atom].expr == Expr::Axis(axis));
            let Some(&(atom, stride)) = term else { break };
            rest.add_scaled(&Index::of(atom), -stride);
            let (least, greatest) = self.nest.range(&rest);
            let fills_slice = stride.checked_mul(self.nest.axes[axis].extent as i64) == Some(slice);
            if !fills_slice || least < 0 || greatest >= stride {
                break;
            }
            slice = stride;
        }
        touch.elements / slice.max(1) as usize
    }

    /// The parallel axes that move `access`, from the longest step to the shortest.
    pub fn axes_along(&self, access: &Access) -> Vec<usize> {
        let stride = |axis| self.nest.least_stride(&access.at, axis);
        let mut axes: Vec<usize> = self.nest.axes_with(Role::Parallel).filter(|&axis| stride(axis) > 0).collect();
        axes.sort_by_key(|&axis| Reverse(stride(axis)));
        axes
    }

    /// Whether it is a contraction whose tiles use what they load several times.
    pub fn is_tiled(&self) -> bool {
        self.nest.contraction().is_some_and(|[x, y]| self.nest.axes_of(&x.at) != self.nest.axes_of(&y.at))
    }

    pub fn can_be_cut(&self, blocks: usize) -> bool {
        self.nest.cuts(&self.leading, blocks).is_some()
    }

    /// Whether the nest stays as fast when it is cut into this many blocks.
    pub fn stays_fast(&self, blocks: usize, machine: &Machine) -> bool {
        let Some(cuts) = self.nest.cuts(&self.leading, blocks) else { return false };
        !(self.is_tiled() && self.rereads_factor(&cuts, machine)) && self.fills_vectors(&cuts, blocks)
    }

    /// Whether blocks would each read the same factor of a contraction for too little work, or from beyond the cache.
    fn rereads_factor(&self, cuts: &[usize], machine: &Machine) -> bool {
        let nest = &self.nest;
        let Some(factors) = nest.contraction() else { return false };
        let [first_axes, second_axes] = factors.map(|access| nest.axes_of(&access.at));
        let [first_bytes, second_bytes] = factors.map(|access| self.buffer(access).shape.bytes());
        let cut_axes: AxisSet = self.leading[..cuts.len()].iter().fold(0, |set, axis| set | 1 << axis);
        let rows = first_axes & !second_axes & nest.axis_set(Role::Parallel);
        let row_blocks: usize =
            self.leading.iter().zip(cuts).filter(|(axis, _)| has(rows, **axis)).map(|(_, cut)| cut).product();

        let has_few_rows = nest.points(rows) / row_blocks < LEAST_ROWS;
        let shares_large_second = second_axes & cut_axes == 0 && second_bytes > machine.l2_bytes / 2;
        let shares_large_first = first_axes & cut_axes == 0 && first_bytes > second_bytes.max(machine.l2_bytes);
        row_blocks > 1 && (has_few_rows || shares_large_second) || shares_large_first
    }

    fn fills_vectors(&self, cuts: &[usize], blocks: usize) -> bool {
        let nest = &self.nest;
        // A block of a few short rows leaves no axis to fill a vector.
        let across = nest.points(nest.axis_set(Role::Parallel)) / blocks;
        let along = nest.points(nest.axis_set(Role::Reduction));
        if across < 8 && (along < 32 || nest.combiner.is_none()) {
            return false;
        }
        let last_cut = self.leading[cuts.len() - 1];
        let left = nest.axes[last_cut].extent / cuts[cuts.len() - 1];
        let widest = nest.accesses().max_by_key(|(_, node)| nest.points(node.axes));
        let cuts_vectors = widest.is_some_and(|(access, _)| nest.least_stride(&access.at, last_cut) == 1);
        !cuts_vectors || left >= LONG_ROW || left.is_multiple_of(WHOLE_TILE)
    }
}
