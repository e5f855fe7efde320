//! Greedy producer-consumer fusion, with multi-output fusion, as in XLA. It decides which values are stored. Every
//! other is computed where it is used, inside its consumers' loops.
//!
//! One sweep goes from the results back to the parameters, so all of a value's [uses](uses) are known when its own fate
//! is decided. A value that fuses passes its uses on to its operands. One that is stored starts a nest, whose uses
//! those are. For `e = exp(dot(x, w) + bias)`, `s = sum(e)` and `y = e / broadcast(s)`:
//!
//! | Value | Its uses | So it |
//! |---|---|---|
//! | `y` | A result | is stored, by nest 0 |
//! | `broadcast(s)` | Nest 0 | fuses, as every view does |
//! | `s` | Nest 0, once for each column | is stored, by nest 1 |
//! | `e` | Nests 0 and 1 | is stored, by nest 2, since its [price](price) is too high to pay twice |
//! | The sum with `bias` | Nest 2, once for each element | fuses |
//! | `dot(x, w)` | Nest 2, once for each element and in order | fuses, and takes the nest's one reduction |
//!
//! A value that must be stored may still need no nest of its own. It becomes a *side output* of a later nest of the
//! same dimensions, if that is the first to read it or reads the same tensors.
//!
//! The sweep visits each instruction once and keeps a bounded number of uses for each, so it ends in linear time.

mod price;
mod uses;

use luffer_hlo::{Computation, ElementType, Instruction, Op, Value};
use rustc_hash::FxHashMap;

use self::price::{MAX_REPEATED_COST, Price};
use self::uses::{MAX_DEPTH, MAX_REUSE, Path, Paths, Reach, Use, Uses};
use super::reductions;
use crate::rewrite::{MAX_HALF_ROWS, overwritten_operands, viewed};
use crate::scalar::{ScalarOp, is_native};

/// Each takes a general register for its pointer, of which x86-64 has 16.
const MAX_SIDE_OUTPUTS: usize = 12;
/// A fused concatenation tests each element against every part, unless its axis is short enough to be unrolled.
const MAX_FUSED_PARTS: usize = 4;
/// Winograd's transforms have 16 parts that share their work.
const MAX_JOINED_PARTS: usize = 16;
/// A part of a tensor is worth storing, to spare a copy of the whole, if that is at least this many times as large.
const PARTS_IN_A_COPY: usize = 2;

pub(super) struct Fusion {
    pub stored: Vec<bool>,
    /// The stored values whose layout is not free.
    pub row_major: Vec<bool>,
    pub use_counts: Vec<u32>,
    /// For a value with a nest, the others that this stores, latest first.
    side_outputs: FxHashMap<Value, Vec<Value>>,
    is_side_output: Vec<bool>,
    joins: FxHashMap<Value, Join>,
}

impl Fusion {
    pub fn has_own_work(&self, value: Value) -> bool {
        self.stored[value.index()] && !self.is_side_output[value.index()]
    }

    /// What else the nest of `value` stores, in the computation's order.
    pub fn side_outputs(&self, value: Value) -> impl Iterator<Item = Value> {
        self.side_outputs.get(&value).into_iter().flatten().rev().copied()
    }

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
    /// Needs no loop of its own, and costs this many instructions an element.
    Pointwise(usize),
    /// Needs a loop for each element. A nest has room for one.
    Reduction,
    /// Writes its own results.
    Opaque,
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
        Op::Iota { .. } | Op::Size(_) => Kind::Leaf,
        Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Reverse(_) | Op::Slice(_) => Kind::View,
        // The loops that read a mask usually stop at its length, and nothing is left of it.
        Op::DynamicSlice(_) | Op::Mask { .. } => Kind::View,
        // A test and a select.
        Op::Pad(_) | Op::Concatenate(_) => Kind::Pointwise(2),
        Op::Gather { .. } => Kind::Pointwise(MAX_REPEATED_COST + 1),
        op => match (ScalarOp::of(op), reductions::steps(computation, instruction)) {
            (Some(op), _) => Kind::Pointwise(op.cost(ElementType::F32)),
            (_, Some(_)) if instruction.results.len() > 1 => Kind::Opaque,
            (_, Some(steps)) if steps <= reductions::most_unrolled(op) => Kind::Pointwise(MAX_REPEATED_COST + steps),
            (_, Some(_)) => Kind::Reduction,
            (None, None) => Kind::Opaque,
        },
    }
}

/// A nest that has been decided on.
struct Root {
    /// It runs no sooner than the instruction here.
    position: usize,
    /// Nor any later than the one here.
    latest: usize,
    has_reduction: bool,
    /// What it stores, if it can have side outputs.
    output: Option<Value>,
}

/// The earliest instruction so far that reads a value.
#[derive(Clone, Copy)]
struct FirstRead {
    position: usize,
    /// How many uses it makes of the value.
    count: usize,
}

/// A nest that reads `source` while it updates `target` in place.
struct Update {
    target: Value,
    source: Value,
    nest: usize,
}

struct Sweep<'a> {
    computation: &'a Computation,
    fusion: Fusion,
    prices: Vec<Price>,
    uses: Vec<Uses>,
    paths: Paths,
    first_reads: Vec<FirstRead>,
    nests: Vec<Root>,
    updates: Vec<Update>,
    /// Where each tensor that may be updated in place last is.
    overwrites: FxHashMap<Value, usize>,
    /// Of the instruction at hand.
    position: usize,
}

pub(super) fn decide(computation: &Computation) -> Fusion {
    let count = computation.value_count();
    let use_counts = computation.use_counts();
    let instructions = computation.instructions();
    let kinds: Vec<Kind> = instructions.iter().map(|instruction| kind(computation, instruction)).collect();
    let mut sweep = Sweep {
        computation,
        prices: price::of_values(computation, &kinds, &use_counts),
        fusion: Fusion {
            stored: vec![false; count],
            row_major: vec![false; count],
            use_counts,
            side_outputs: FxHashMap::default(),
            is_side_output: vec![false; count],
            joins: FxHashMap::default(),
        },
        uses: vec![Uses::new(); count],
        paths: Paths::default(),
        first_reads: vec![FirstRead { position: usize::MAX, count: 0 }; count],
        nests: Vec::new(),
        updates: Vec::new(),
        overwrites: FxHashMap::default(),
        position: instructions.len(),
    };
    for &result in computation.results() {
        sweep.store_row_major(result);
    }
    for (instruction, kind) in instructions.iter().zip(kinds).rev() {
        sweep.position -= 1;
        sweep.visit(instruction, kind);
    }
    // An update that reads its own target is finished before the target changes, which then needs no copy.
    for &Update { target, source, nest } in &sweep.updates {
        sweep.fusion.stored[source.index()] |= sweep.uses[target.index()].iter().any(|usage| usage.nest == nest);
    }
    sweep.fusion
}

impl Sweep<'_> {
    fn visit(&mut self, instruction: &Instruction, kind: Kind) {
        let Instruction { op, results, .. } = instruction;
        let is_used = |value: &Value| self.fusion.stored[value.index()] || !self.uses[value.index()].is_empty();
        if !results.iter().any(is_used) && !op.has_effects() {
            return;
        }
        for target in overwritten_operands(instruction) {
            self.overwrites.entry(viewed(self.computation, target)).or_insert(self.position);
        }
        let is_pinned = self.is_needed_after_overwrite(instruction);
        if kind != Kind::Opaque && !is_pinned && self.fuses(instruction, kind) {
            for usage in self.uses[instruction.result().index()].clone() {
                self.fuse(instruction, kind, usage);
            }
            return;
        }
        for result in results {
            self.fusion.stored[result.index()] = true;
            // Whether to pack a second factor was decided on the understanding that it is row-major.
            let is_second_factor = self.uses[result.index()].iter().any(|usage| usage.reach == Reach::SecondFactor);
            self.fusion.row_major[result.index()] |= is_second_factor;
        }
        match self.nest_to_share(instruction, kind).filter(|_| !is_pinned) {
            Some((usage, output)) => {
                self.fusion.side_outputs.entry(output).or_default().push(results[0]);
                self.fusion.is_side_output[results[0].index()] = true;
                self.fuse(instruction, kind, usage);
            }
            None => self.start_work(instruction, kind),
        }
    }

    /// Whether it reads part of a tensor for a nest that runs after that has been updated. It must then read at once.
    fn is_needed_after_overwrite(&self, Instruction { op, operands, results, .. }: &Instruction) -> bool {
        if !matches!(op, Op::DynamicSlice(_) | Op::Slice(_) | Op::Gather { .. }) {
            return false;
        }
        let count = |value| self.computation.shape(value).count();
        let Some(&overwrite) = self.overwrites.get(&viewed(self.computation, operands[0])) else { return false };
        let is_later = |usage: &Use| self.nests[usage.nest].latest > overwrite;
        count(results[0]) <= count(operands[0]) / PARTS_IN_A_COPY && self.uses[results[0].index()].iter().any(is_later)
    }

    fn fuse(&mut self, instruction: &Instruction, kind: Kind, usage: Use) {
        self.nests[usage.nest].has_reduction |= kind == Kind::Reduction;
        self.pass_on(instruction, usage);
    }

    fn fuses(&self, instruction: &Instruction, kind: Kind) -> bool {
        let value = instruction.result();
        let uses = &self.uses[value.index()];
        if self.fusion.stored[value.index()] || uses.iter().any(|usage| usage.depth >= MAX_DEPTH) {
            return false;
        }
        let price = self.prices[value.index()];
        let reach = uses.iter().map(|usage| usage.reach).max().unwrap_or(Reach::Direct);
        let is_factor = reach >= Reach::FirstFactor;
        let is_scalar = self.computation.shape(value).count() == 1;
        let is_computed_once = matches!(uses[..], [only] if only.reuse <= MAX_REUSE || is_scalar);
        let has_reduction = |usage: &Use| self.nests[usage.nest].has_reduction;
        match (kind, &instruction.op) {
            (Kind::Opaque, _) => false,
            // Merging transposed dimensions would split the contraction's axes.
            (_, Op::Reshape(_)) if reach == Reach::FirstFactor => {
                let producer = self.computation.definition(instruction.operands[0]);
                !producer.is_some_and(|producer| matches!(producer.op, Op::Transpose(_)))
            }
            (Kind::Leaf | Kind::View, _) => true,
            // A tile widens what it loads, and does nothing else to a factor.
            (_, Op::Convert(_)) if is_factor => price.is_cheap() && price.cost == 1,
            (_, Op::Decode(_)) if is_factor => {
                price.is_cheap() && price.cost == 1 && uses.iter().all(|usage| usage.reuse <= MAX_HALF_ROWS)
            }
            // Bytes are stored in place of the sums that they are rounded from.
            (Kind::Pointwise(_), _) if price.is_requantized && reach != Reach::Direct => false,
            (Kind::Pointwise(_), _) if is_factor => is_scalar && is_computed_once,
            (_, Op::Concatenate(_)) => {
                let is_reduced = uses.iter().any(|usage| has_reduction(usage) && usage.reach != Reach::Direct);
                let has_few_parts = instruction.operands.len() <= MAX_FUSED_PARTS;
                is_computed_once && has_few_parts && !price.ends_reduction && !is_reduced
            }
            (Kind::Pointwise(_), _) => is_computed_once || price.is_cheap(),
            (Kind::Reduction, _) => matches!(&uses[..], [only] if reach == Reach::Direct && !has_reduction(only)),
        }
    }

    /// A use by a nest that could store the instruction's result as a side output, and that nest's own output.
    fn nest_to_share(&self, instruction: &Instruction, kind: Kind) -> Option<(Use, Value)> {
        let value = *instruction.results.first()?;
        let shape = self.computation.shape(value);
        let first = self.first_reads[value.index()];
        let position = |usage: &Use| self.nests[usage.nest].position;
        let as_consumer =
            self.uses[value.index()].iter().filter(|usage| first.count == 1 && position(usage) == first.position);
        // A sibling reads one of the same tensors. It must run before the value is needed.
        let takes_siblings =
            instruction.op.is_elementwise() && !self.prices[value.index()].ends_reduction && shape.count() > 1;
        let of_operands = instruction.operands.iter().flat_map(|operand| &self.uses[operand.index()]);
        let as_sibling = of_operands.filter(|usage| takes_siblings && position(usage) < first.position);

        as_consumer.chain(as_sibling).find_map(|&usage| {
            let nest = &self.nests[usage.nest];
            let output = nest.output.filter(|&output| self.computation.shape(output).dims == shape.dims)?;
            let has_room = self.fusion.side_outputs(output).count() < MAX_SIDE_OUTPUTS && usage.depth < MAX_DEPTH;
            let is_aligned = usage.path == Path::ROOT && usage.reach == Reach::Direct;
            let fits = match kind {
                Kind::Pointwise(_) => !matches!(instruction.op, Op::Concatenate(_)),
                Kind::Reduction => !nest.has_reduction,
                Kind::Leaf | Kind::View | Kind::Opaque => false,
            };
            (fits && has_room && is_aligned).then_some((usage, output))
        })
    }

    /// Records what the work that stores an instruction's results asks of its operands.
    fn start_work(&mut self, instruction: &Instruction, kind: Kind) {
        let Instruction { op, operands, results, .. } = instruction;
        let is_one_nest =
            kind != Kind::Opaque || matches!(op, Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Cumulative { .. });
        match op {
            Op::Concatenate(dimension) => self.start_concatenation(instruction, *dimension),
            Op::DynamicUpdateSlice | Op::Scatter { .. } => self.start_update(instruction),
            Op::SelectAndScatter { .. } => {
                operands[..2].iter().for_each(|&operand| self.store(operand));
                let root = self.start_nest(Reach::Indirect);
                self.record(operands[2], root);
            }
            Op::Sort { dimension, .. } if dimension + 1 != self.computation.shape(operands[0]).rank() => {
                operands.iter().for_each(|&operand| self.store(operand))
            }
            _ if is_one_nest => {
                let root = self.start_nest(Reach::Direct);
                self.nests[root.nest].has_reduction = matches!(kind, Kind::Reduction | Kind::Opaque);
                self.nests[root.nest].output = op.is_elementwise().then_some(results[0]);
                self.pass_on(instruction, root);
            }
            _ => operands.iter().for_each(|&operand| self.store_row_major(operand)),
        }
    }

    fn start_concatenation(&mut self, instruction: &Instruction, dimension: usize) {
        let value = instruction.result();
        let parts = &instruction.operands;
        let shape = |value| self.computation.shape(value);
        let is_even = parts.len() <= MAX_JOINED_PARTS && parts.iter().all(|&part| shape(part) == shape(parts[0]));
        let join = match shape(value).dims[dimension..].iter().product::<usize>() {
            _ if self.prices[value.index()].ends_reduction => Join::Apart,
            ..=MAX_FUSED_PARTS => Join::Interleaved,
            _ if is_even => Join::Together,
            _ => Join::Apart,
        };
        self.fusion.joins.insert(value, join);
        let shared = self.start_nest(Reach::Direct);
        if join == Join::Interleaved {
            return self.pass_on(instruction, shared);
        }
        for &part in parts {
            let root = if join == Join::Together { shared } else { self.start_nest(Reach::Direct) };
            self.record(part, root);
        }
    }

    fn start_update(&mut self, Instruction { op, operands, results, .. }: &Instruction) {
        let computation = self.computation;
        let (targets, sources) = operands.split_at(results.len());
        for &target in targets {
            let root = self.start_nest(Reach::Direct);
            self.fusion.row_major[target.index()] = true;
            self.record(target, root);
        }
        for (position, &source) in sources.iter().enumerate() {
            let is_slice = *op == Op::DynamicUpdateSlice && position == 0;
            let root = self.start_nest(if is_slice { Reach::Direct } else { Reach::Indirect });
            // The source may yet be stored by a nest of its own.
            self.nests[root.nest].position = self.computation.position(source).unwrap_or(self.position);
            self.record(source, root);
            self.updates.extend(targets.iter().map(|&target| Update {
                target: viewed(computation, target),
                source,
                nest: root.nest,
            }));
        }
    }

    /// The use that a new nest makes of what it stores.
    fn start_nest(&mut self, reach: Reach) -> Use {
        self.nests.push(Root { position: self.position, latest: self.position, has_reduction: false, output: None });
        Use { nest: self.nests.len() - 1, path: Path::ROOT, reuse: 1, reach, depth: 0 }
    }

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
        let first = &mut self.first_reads[value.index()];
        if position < first.position {
            *first = FirstRead { position, count: 0 };
        }
        first.count += usize::from(position == first.position);
    }
}
