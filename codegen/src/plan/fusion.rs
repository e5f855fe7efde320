//! Decides which values are stored. Every other is computed where it is used, inside its users' loops.
//!
//! One sweep from the results back to the parameters tells each value how it is used, before its own fate is decided.

use luffer_hlo::{Computation, Instruction, Op, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::folds;
use crate::scalar::{ScalarOp, is_native};

/// The longest chain of instructions in one nest, which bounds the recursion of later stages.
const MAX_DEPTH: u16 = 200;
/// Axes this short are unrolled, so a value that repeats along them is still computed once.
const MAX_REUSE: usize = 4;
/// The most instructions that are repeated to avoid storing a value.
const MAX_REPEATED_COST: usize = 6;
const MAX_USES: usize = 8;
const MAX_GUESTS: usize = 12;
const MAX_FUSED_PARTS: usize = 4;
const MAX_JOINED_PARTS: usize = 16;

pub(super) struct Fusion {
    pub stored: Vec<bool>,
    /// The stored values whose layout is not free.
    pub row_major: Vec<bool>,
    /// The stored values that a later one's nest stores too. It is the first to need them, and at its own position.
    pub guests: FxHashMap<Value, Vec<Value>>,
    pub is_guest: Vec<bool>,
    joins: FxHashMap<Value, Join>,
    pub use_counts: Vec<u32>,
}

impl Fusion {
    /// How a stored concatenation is written. One that is stored only for an update's sake was planned as fused.
    pub fn join(&self, concatenation: Value) -> Join {
        self.joins.get(&concatenation).copied().unwrap_or(Join::Interleaved)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Join {
    /// By a nest for each part.
    Apart,
    /// By one nest with a store for each part. They have one shape, and may share their work.
    Together,
    /// As any fused value, since the parts alternate in memory.
    Interleaved,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Comes from nothing but its position.
    Leaf,
    /// Only changes positions.
    View,
    /// Needs no loop of its own, and costs this much an element.
    Pointwise(usize),
    /// Needs a loop for each element. A nest has room for one.
    Fold,
    /// Writes its own results.
    Opaque,
}

/// How a nest gets at a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// Each point of the nest needs one element, and the two are in nearly the same order.
    Direct,
    Indirect,
    /// As the first or second operand of a product, which reads each element many times.
    FirstFactor,
    SecondFactor,
}

#[derive(Clone, Copy)]
struct Use {
    nest: usize,
    /// Equal for the uses that ask for the same element at the same point of the nest.
    path: u64,
    /// How many times each element is asked for.
    reuse: usize,
    reach: Reach,
    depth: u16,
}

impl Use {
    /// The use of an operand at other positions than the instruction's own.
    fn through(self, value: Value, reach: Reach, reuse: usize) -> Self {
        let path = (self.path.rotate_left(23) ^ (value.index() as u64 + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { path, reach: self.reach.max(reach), reuse: self.reuse.saturating_mul(reuse.max(1)), ..self }
    }
}

type Uses = SmallVec<[Use; 2]>;

/// What it would take to compute a value again at each use.
#[derive(Clone, Copy)]
struct Price {
    cost: usize,
    /// Of tensors as large as the value.
    loads: usize,
    /// Whether a fold would fuse into the value, if that were stored.
    ends_fold: bool,
}

impl Price {
    const FREE: Self = Self { cost: 0, loads: 0, ends_fold: false };
    const LOAD: Self = Self { loads: 1, ..Self::FREE };

    fn is_cheap(self) -> bool {
        self.cost <= MAX_REPEATED_COST && self.loads <= 1 && !self.ends_fold
    }
}

/// Whether the instruction gives the bytes of its operands another type or name.
pub(super) fn is_alias(computation: &Computation, instruction: &Instruction) -> bool {
    let elements = || [instruction.operands[0], instruction.result()].map(|value| computation.shape(value).element);
    match instruction.op {
        Op::Barrier => true,
        Op::Convert(_) => !elements().into_iter().all(is_native),
        Op::Bitcast(to) => !elements().into_iter().all(|element| is_native(element) && element.bits() == to.bits()),
        _ => false,
    }
}

fn kind(computation: &Computation, instruction: &Instruction) -> Kind {
    match &instruction.op {
        _ if is_alias(computation, instruction) => Kind::Opaque,
        Op::Constant(tensor) if tensor.shape().count() == 1 && is_native(tensor.element()) => Kind::Leaf,
        Op::Iota { .. } => Kind::Leaf,
        Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Reverse(_) | Op::Slice(_) => Kind::View,
        Op::DynamicSlice(_) => Kind::View,
        Op::Pad(_) | Op::Concatenate(_) => Kind::Pointwise(2),
        Op::Gather { .. } => Kind::Pointwise(MAX_REPEATED_COST + 1),
        op => match (ScalarOp::of(op), folds::steps(computation, instruction)) {
            (Some(op), _) => Kind::Pointwise(op.cost(luffer_hlo::ElementType::F32)),
            (_, Some(_)) if instruction.results.len() > 1 => Kind::Opaque,
            (_, Some(steps)) if steps <= folds::MAX_UNROLLED => Kind::Pointwise(MAX_REPEATED_COST + steps),
            (_, Some(_)) => Kind::Fold,
            (None, None) => Kind::Opaque,
        },
    }
}

/// A nest that has been decided on.
struct Root {
    /// It runs no sooner than the instruction here.
    position: usize,
    has_fold: bool,
    /// What it stores, if it could store other values of those dimensions too.
    host: Option<Value>,
}

struct Sweep<'a> {
    computation: &'a Computation,
    fusion: Fusion,
    prices: Vec<Price>,
    uses: Vec<Uses>,
    /// For each value, the position of the first instruction that needs it, and how many uses that makes of it.
    first_reads: Vec<(usize, usize)>,
    nests: Vec<Root>,
    /// Of the instruction at hand.
    position: usize,
    /// `(target, source, nest)`: the nest reads the source while it updates the target in place.
    updates: Vec<(Value, Value, usize)>,
}

pub(super) fn decide(computation: &Computation) -> Fusion {
    let (count, use_counts) = (computation.value_count(), computation.use_counts());
    let kinds: Vec<Kind> =
        computation.instructions().iter().map(|instruction| kind(computation, instruction)).collect();
    let mut sweep = Sweep {
        computation,
        prices: prices(computation, &kinds, &use_counts),
        fusion: Fusion {
            stored: vec![false; count],
            row_major: vec![false; count],
            joins: FxHashMap::default(),
            guests: FxHashMap::default(),
            is_guest: vec![false; count],
            use_counts,
        },
        uses: vec![Uses::new(); count],
        first_reads: vec![(usize::MAX, 0); count],
        nests: Vec::new(),
        position: kinds.len(),
        updates: Vec::new(),
    };
    computation.results().iter().for_each(|&result| sweep.store_row_major(result));
    computation.instructions().iter().zip(kinds).rev().for_each(|(instruction, kind)| sweep.visit(instruction, kind));
    // An update that reads its own target is finished before the target changes, which then needs no copy.
    for &(target, source, nest) in &sweep.updates {
        sweep.fusion.stored[source.index()] |= sweep.uses[target.index()].iter().any(|found| found.nest == nest);
    }
    sweep.fusion
}

fn prices(computation: &Computation, kinds: &[Kind], use_counts: &[u32]) -> Vec<Price> {
    let mut prices = vec![Price::LOAD; computation.parameter_shapes().len()];
    for (instruction, &kind) in computation.instructions().iter().zip(kinds) {
        let count = |value| computation.shape(value).count();
        let add_operand = |sum: Price, &operand: &Value| {
            let price = match prices[operand.index()] {
                _ if count(operand).saturating_mul(MAX_REUSE) <= count(instruction.result()) => Price::FREE,
                price if price.is_cheap() || use_counts[operand.index()] == 1 => price,
                _ => Price::LOAD,
            };
            let (cost, loads) = (sum.cost.saturating_add(price.cost), sum.loads.saturating_add(price.loads));
            Price { cost, loads, ends_fold: sum.ends_fold || price.ends_fold }
        };
        let price = match kind {
            Kind::Leaf => Price::FREE,
            Kind::View => instruction.operands.iter().fold(Price::FREE, add_operand),
            Kind::Pointwise(cost) => instruction.operands.iter().fold(Price { cost, ..Price::FREE }, add_operand),
            Kind::Fold => Price { ends_fold: true, ..Price::LOAD },
            Kind::Opaque => Price::LOAD,
        };
        prices.extend(instruction.results.iter().map(|_| price));
    }
    prices
}

impl Sweep<'_> {
    /// For a reader that is no nest.
    fn store(&mut self, value: Value) {
        self.fusion.stored[value.index()] = true;
        self.note_read(value, self.position);
    }

    fn store_row_major(&mut self, value: Value) {
        self.store(value);
        self.fusion.row_major[value.index()] = true;
    }

    fn note_read(&mut self, value: Value, position: usize) {
        let (first, count) = &mut self.first_reads[value.index()];
        if position <= *first {
            (*first, *count) = (position, if position == *first { *count + 1 } else { 1 });
        }
    }

    /// The use that a new nest makes of what it stores.
    fn root(&mut self, reach: Reach) -> Use {
        self.nests.push(Root { position: self.position, has_fold: false, host: None });
        Use { nest: self.nests.len() - 1, path: 0, reuse: 1, reach, depth: 0 }
    }

    fn record(&mut self, value: Value, mut new: Use) {
        new.depth += 1;
        if self.computation.shape(value).count() == 1 {
            new.path = 0;
        }
        let uses = &mut self.uses[value.index()];
        match uses.iter().position(|old| (old.nest, old.path) == (new.nest, new.path)) {
            Some(same) => {
                let Use { reach, depth, reuse, .. } = uses[same];
                uses[same] = Use {
                    reach: reach.max(new.reach),
                    depth: depth.max(new.depth),
                    reuse: reuse.max(new.reuse),
                    ..new
                };
                return;
            }
            None if uses.len() < MAX_USES => uses.push(new),
            None => self.fusion.stored[value.index()] |= !self.is_view_or_leaf(value, new),
        }
        self.note_read(value, self.nests[new.nest].position);
    }

    /// Whether a value with too many uses to list may still fuse. If so, `extra` is passed on to what it views.
    fn is_view_or_leaf(&mut self, value: Value, extra: Use) -> bool {
        let Some(instruction) = self.computation.definition(value) else { return false };
        let kind = kind(self.computation, instruction);
        if kind == Kind::View && extra.depth < MAX_DEPTH {
            self.pass_on(instruction, extra);
            return true;
        }
        kind == Kind::Leaf
    }

    fn fuses(&self, instruction: &Instruction, kind: Kind) -> bool {
        let value = instruction.result();
        let (uses, price) = (&self.uses[value.index()], self.prices[value.index()]);
        let reach = uses.iter().map(|found| found.reach).max().unwrap_or(Reach::Direct);
        let is_scalar = self.computation.shape(value).count() == 1;
        let is_computed_once = matches!(uses[..], [only] if only.reuse <= MAX_REUSE || is_scalar);
        let operand = || self.computation.definition(instruction.operands[0]).map(|operand| &operand.op);
        match (kind, &instruction.op) {
            _ if self.fusion.stored[value.index()] || uses.iter().any(|found| found.depth >= MAX_DEPTH) => false,
            (Kind::Opaque, _) => false,
            // Merging transposed dimensions would split the product's axes.
            (_, Op::Reshape(_)) if reach == Reach::FirstFactor => !matches!(operand(), Some(Op::Transpose(_))),
            (Kind::Leaf | Kind::View, _) => true,
            (_, Op::Convert(_)) if reach >= Reach::FirstFactor => price.is_cheap() && price.cost == 1,
            (Kind::Pointwise(_), _) if reach >= Reach::FirstFactor => is_scalar && is_computed_once,
            (_, Op::Concatenate(_)) => {
                let is_folded =
                    uses.iter().any(|found| self.nests[found.nest].has_fold && found.reach != Reach::Direct);
                is_computed_once && instruction.operands.len() <= MAX_FUSED_PARTS && !price.ends_fold && !is_folded
            }
            (Kind::Pointwise(_), _) => is_computed_once || price.is_cheap(),
            (Kind::Fold, _) => matches!(uses[..], [only] if reach == Reach::Direct && !self.nests[only.nest].has_fold),
        }
    }

    /// The use by a nest that could store the instruction's result beside its own, and that nest's value.
    fn host(&self, instruction: &Instruction, kind: Kind) -> Option<(Use, Value)> {
        let value = *instruction.results.first()?;
        let (first, reads) = self.first_reads[value.index()];
        let suitable = |found: &Use| {
            let Root { has_fold, host, .. } = self.nests[found.nest];
            let host = host.filter(|&host| self.computation.shape(host).dims == self.computation.shape(value).dims)?;
            let has_room = self.fusion.guests.get(&host).is_none_or(|guests| guests.len() < MAX_GUESTS);
            let fits = match kind {
                Kind::Pointwise(_) => !matches!(instruction.op, Op::Concatenate(_)),
                Kind::Fold => !has_fold,
                Kind::Leaf | Kind::View | Kind::Opaque => false,
            };
            (fits && has_room && found.depth < MAX_DEPTH && found.path == 0 && found.reach == Reach::Direct)
                .then_some((*found, host))
        };
        let position = |found: &Use| self.nests[found.nest].position;
        let first_reader = self.uses[value.index()].iter().filter(|found| reads == 1 && position(found) == first);
        // Failing that, a nest that reads one of the same tensors, and runs before the value is needed.
        let shares = instruction.op.is_elementwise()
            && !self.prices[value.index()].ends_fold
            && self.computation.shape(value).count() > 1;
        let siblings = instruction.operands.iter().flat_map(|operand| &self.uses[operand.index()]);
        first_reader.chain(siblings.filter(|found| shares && position(found) < first)).find_map(suitable)
    }

    fn visit(&mut self, instruction: &Instruction, kind: Kind) {
        self.position -= 1;
        let Instruction { op, operands, results, .. } = instruction;
        let is_used = |value: &Value| self.fusion.stored[value.index()] || !self.uses[value.index()].is_empty();
        if !results.iter().any(is_used) && !op.has_effects() {
            return;
        }
        if kind != Kind::Opaque && self.fuses(instruction, kind) {
            for found in self.uses[instruction.result().index()].clone() {
                self.nests[found.nest].has_fold |= kind == Kind::Fold;
                self.pass_on(instruction, found);
            }
            return;
        }
        results.iter().for_each(|result| self.fusion.stored[result.index()] = true);
        // Whether to pack a second factor was decided on the understanding that it is row-major.
        for result in results {
            self.fusion.row_major[result.index()] |=
                self.uses[result.index()].iter().any(|found| found.reach == Reach::SecondFactor);
        }
        if let Some((found, host)) = self.host(instruction, kind) {
            self.fusion.guests.entry(host).or_default().push(results[0]);
            self.fusion.is_guest[results[0].index()] = true;
            self.nests[found.nest].has_fold |= kind == Kind::Fold;
            return self.pass_on(instruction, found);
        }
        match op {
            Op::Concatenate(dimension) => self.visit_concatenation(instruction, *dimension),
            Op::DynamicUpdateSlice | Op::Scatter { .. } => self.visit_update(instruction),
            Op::SelectAndScatter { .. } => {
                operands[..2].iter().for_each(|&operand| self.store(operand));
                let root = self.root(Reach::Indirect);
                self.record(operands[2], root);
            }
            Op::Sort { dimension, .. } if dimension + 1 != self.computation.shape(operands[0]).rank() => {
                operands.iter().for_each(|&operand| self.store(operand))
            }
            _ if kind != Kind::Opaque
                || matches!(op, Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Cumulative { .. }) =>
            {
                let root = self.root(Reach::Direct);
                self.nests[root.nest].has_fold = matches!(kind, Kind::Fold | Kind::Opaque);
                self.nests[root.nest].host = op.is_elementwise().then_some(results[0]);
                self.pass_on(instruction, root);
            }
            _ => operands.iter().for_each(|&operand| self.store_row_major(operand)),
        }
    }

    fn visit_concatenation(&mut self, instruction: &Instruction, dimension: usize) {
        let (value, parts, shape) =
            (instruction.result(), &instruction.operands, |value| self.computation.shape(value));
        let is_even = parts.len() <= MAX_JOINED_PARTS && parts.iter().all(|&part| shape(part) == shape(parts[0]));
        let join = match shape(value).dims[dimension..].iter().product::<usize>() {
            _ if self.prices[value.index()].ends_fold => Join::Apart,
            ..=MAX_FUSED_PARTS => Join::Interleaved,
            _ if is_even => Join::Together,
            _ => Join::Apart,
        };
        self.fusion.joins.insert(value, join);
        let shared = self.root(Reach::Direct);
        if join == Join::Interleaved {
            return self.pass_on(instruction, shared);
        }
        for &part in parts {
            let root = if join == Join::Together { shared } else { self.root(Reach::Direct) };
            self.record(part, root);
        }
    }

    fn visit_update(&mut self, Instruction { op, operands, results, .. }: &Instruction) {
        let (targets, sources) = operands.split_at(results.len());
        for &target in targets {
            let root = self.root(Reach::Direct);
            self.fusion.row_major[target.index()] = true;
            self.record(target, root);
        }
        for (position, &source) in sources.iter().enumerate() {
            let is_slice = *op == Op::DynamicUpdateSlice && position == 0;
            let root = self.root(if is_slice { Reach::Direct } else { Reach::Indirect });
            // The source may yet be stored by a nest of its own.
            self.nests[root.nest].position = self.computation.position(source).unwrap_or(self.position);
            self.record(source, root);
            self.updates.extend(targets.iter().map(|&target| (target, source, root.nest)));
        }
    }

    /// Records what one use of an instruction asks of its operands.
    fn pass_on(&mut self, instruction: &Instruction, found: Use) {
        let (computation, value) = (self.computation, instruction.result());
        let count = |value| computation.shape(value).count().max(1);
        let steps = folds::steps(computation, instruction).unwrap_or(1);
        let keeps_rows = match &instruction.op {
            Op::Transpose(order) => order.last() == Some(&(order.len() - 1)),
            op => matches!(op, Op::Reshape(_)),
        };
        let words = folds::words(computation, instruction).map(|(_, words)| words);
        for (position, &operand) in words.as_ref().map_or(&instruction.operands[..], |words| words).iter().enumerate() {
            let reuse = count(value).saturating_mul(steps).div_ceil(count(operand));
            let passed = match &instruction.op {
                _ if keeps_rows => found.through(value, Reach::Direct, 1),
                Op::Dot { .. } | Op::Convolution(_) if steps > folds::MAX_UNROLLED => {
                    found.through(value, [Reach::FirstFactor, Reach::SecondFactor][position], reuse)
                }
                // Overlapping windows and gathers repeat elements in no order that unrolling would show.
                Op::ReduceWindow { .. } | Op::Convolution(_) | Op::Gather { .. } if position == 0 && reuse > 1 => {
                    found.through(value, Reach::Indirect, usize::MAX)
                }
                op if ScalarOp::of(op).is_some() => found,
                // Each part has its own offset, even if two are the same value.
                _ => Use { path: found.path.wrapping_add(position as u64), ..found }.through(
                    value,
                    Reach::Indirect,
                    reuse,
                ),
            };
            self.record(operand, passed);
        }
    }
}
