//! How nests use a value: which of its elements they ask for, and how often.

use luffer_hlo::{Instruction, Op, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Kind, Sweep, kind};
use crate::plan::reductions;
use crate::scalar::ScalarOp;

/// The longest chain of instructions in one nest, which bounds the recursion of later stages.
pub(super) const MAX_DEPTH: u16 = 200;
/// Axes this short are unrolled, so a value that repeats along them is still computed once.
pub(super) const MAX_REUSE: usize = 4;
/// A value with more uses is stored, which keeps the sweep linear.
const MAX_USES: usize = 8;

/// How a nest gets at a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// Each point of the nest needs one element, and the two are in nearly the same order.
    Direct,
    Indirect,
    /// As the first or second operand of a contraction, which reads each element many times.
    FirstFactor,
    SecondFactor,
}

/// The instructions between a nest's output and a value that change positions. Two uses by one nest with the same path
/// ask for the same element at each point, so they are one use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Path(u32);

impl Path {
    pub const ROOT: Self = Self(0);
}

/// Hash consing: a path is the number of its last step, so two are equal exactly if all their steps are.
#[derive(Default)]
pub(super) struct Paths(FxHashMap<(Path, Value, usize), Path>);

impl Paths {
    /// `path`, and then from `value` to its operand at a position.
    fn extend(&mut self, path: Path, value: Value, position: usize) -> Path {
        let new = Path(self.0.len() as u32 + 1);
        *self.0.entry((path, value, position)).or_insert(new)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Use {
    pub nest: usize,
    pub path: Path,
    /// How many times each element is asked for.
    pub reuse: usize,
    pub reach: Reach,
    /// How many instructions lie between the nest's output and the value.
    pub depth: u16,
}

pub(super) type Uses = SmallVec<[Use; 2]>;

impl Sweep<'_> {
    pub(super) fn record(&mut self, value: Value, mut new: Use) {
        new.depth += 1;
        // Every path leads to a scalar's one element.
        if self.computation.shape(value).count() == 1 {
            new.path = Path::ROOT;
        }
        let uses = &mut self.uses[value.index()];
        if let Some(same) = uses.iter_mut().find(|old| old.nest == new.nest && old.path == new.path) {
            same.reach = same.reach.max(new.reach);
            same.depth = same.depth.max(new.depth);
            same.reuse = same.reuse.max(new.reuse);
            return;
        }
        if uses.len() < MAX_USES {
            uses.push(new);
        } else {
            self.record_overflow(value, new);
        }
        self.note_read(value, self.nests[new.nest].position);
    }

    /// A value with too many uses to list is stored, unless it costs nothing. A view hands the use straight on.
    fn record_overflow(&mut self, value: Value, extra: Use) {
        match self.computation.definition(value).map(|instruction| (instruction, kind(self.computation, instruction))) {
            Some((_, Kind::Leaf)) => {}
            Some((view, Kind::View)) if extra.depth < MAX_DEPTH => self.pass_on(view, extra),
            _ => self.fusion.stored[value.index()] = true,
        }
    }

    /// Records what one use of an instruction asks of its operands.
    pub(super) fn pass_on(&mut self, instruction: &Instruction, usage: Use) {
        let Instruction { op, operands, .. } = instruction;
        if ScalarOp::of(op).is_some() || matches!(op, Op::Mask { .. }) {
            return operands.iter().for_each(|&operand| self.record(operand, usage));
        }
        let computation = self.computation;
        let value = instruction.result();
        let count = |value| computation.shape(value).count().max(1);
        let steps = reductions::steps(computation, instruction).unwrap_or(1);
        for (position, &operand) in operands.iter().enumerate() {
            let reuse = count(value).saturating_mul(steps).div_ceil(count(operand));
            let (reach, reuse) = match op {
                Op::Reshape(_) => (Reach::Direct, 1),
                Op::Transpose(order) if order.last().is_some_and(|&last| last == order.len() - 1) => (Reach::Direct, 1),
                Op::Dot { .. } | Op::Convolution(_) | Op::Contract(_) if steps > reductions::most_unrolled(op) => {
                    ([Reach::FirstFactor, Reach::SecondFactor][op.side(position)], reuse)
                }
                // Overlapping windows and gathers repeat elements in no order that unrolling would show.
                Op::ReduceWindow { .. } | Op::Convolution(_) | Op::Gather { .. } if position == 0 && reuse > 1 => {
                    (Reach::Indirect, usize::MAX)
                }
                _ => (Reach::Indirect, reuse),
            };
            let path = self.paths.extend(usage.path, value, position);
            let reuse = usage.reuse.saturating_mul(reuse);
            self.record(operand, Use { path, reach: usage.reach.max(reach), reuse, ..usage });
        }
    }
}
