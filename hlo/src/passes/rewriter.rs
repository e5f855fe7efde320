//! The sweep: a builder that offers each op to the passes before adding it, and never adds the same op twice.
//!
//! Methods give `None` on an error, which the [`Context`] keeps. That leaves `?` free to mean "no rewrite".

use std::hash::{Hash, Hasher};
use std::mem;

use rustc_hash::{FxHashMap, FxHasher};
use smallvec::{SmallVec, smallvec};

use super::{Action, CSE, INLINE, PASSES, Pipeline, dead_code};
use crate::infer::Shapes;
use crate::{Computation, Error, Instruction, Op, Region, Result, Shape, Source, Value, Values};

/// How deep rewrites may nest. Beyond it ops are added as they are, so no operand chain can exhaust the stack.
const MAX_NESTING: usize = 12;
/// Larger constants are told apart by their address, and never read.
const MAX_HASHED_BYTES: usize = 1024;

/// What the sweeps over a computation and its regions share.
pub(super) struct Context {
    pipeline: Pipeline,
    rewrites: Vec<&'static str>,
    /// Each region seen, by address, with its optimised form. Holding the region keeps the address its own.
    regions: FxHashMap<*const Computation, (Region, Region)>,
    /// How many instructions unrolling has copied.
    pub unrolled: usize,
    error: Option<Error>,
}

impl Context {
    pub fn new(pipeline: Pipeline) -> Self {
        Self { pipeline, rewrites: Vec::new(), regions: FxHashMap::default(), unrolled: 0, error: None }
    }

    pub fn finish(self) -> Result<Vec<&'static str>> {
        self.error.map_or(Ok(self.rewrites), Err)
    }

    fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.error.get_or_insert(error)).ok()
    }

    pub fn allows(&self, pass: usize) -> bool {
        self.pipeline.enabled[pass] && self.rewrites.len() < self.pipeline.limit
    }

    pub fn record(&mut self, pass: usize) {
        self.rewrites.push(PASSES[pass].name);
    }

    pub fn optimize(&mut self, computation: &Computation) -> Option<Computation> {
        let mut rewriter = Rewriter::new(self, computation.parameter_shapes(), computation.instructions().len());
        let results = rewriter.replay(computation, &computation.parameters().collect::<Values>())?;
        Some(rewriter.finish(&results))
    }

    fn optimize_region(&mut self, region: &Region) -> Option<Region> {
        if let Some((_, optimized)) = self.regions.get(&Region::as_ptr(region)) {
            return Some(optimized.clone());
        }
        let optimized = self.optimize(region)?;
        let optimized = self.adopt(optimized);
        self.regions.insert(Region::as_ptr(region), (region.clone(), optimized.clone()));
        Some(optimized)
    }

    /// Makes a region of the outcome of a sweep, which needs no other.
    pub fn adopt(&mut self, optimized: Computation) -> Region {
        let region = Region::new(optimized);
        self.regions.insert(Region::as_ptr(&region), (region.clone(), region.clone()));
        region
    }
}

/// An op that is about to be added.
pub(super) struct Node<'a> {
    pub op: &'a Op,
    pub operands: &'a [Value],
    pub shapes: &'a [Shape],
}

impl Node<'_> {
    /// The shape of the only result.
    pub fn shape(&self) -> &Shape {
        &self.shapes[0]
    }
}

pub(super) struct Rewriter<'a> {
    pub context: &'a mut Context,
    /// What has been built so far.
    pub built: Computation,
    /// The positions of instructions, by their [`fingerprint`].
    seen: FxHashMap<u64, SmallVec<[u32; 4]>>,
    source: Source,
    nesting: usize,
}

impl<'a> Rewriter<'a> {
    pub fn new(context: &'a mut Context, parameters: &[Shape], capacity: usize) -> Self {
        let mut built = Computation { parameter_count: parameters.len(), ..Computation::default() };
        built.instructions.reserve(capacity);
        built.shapes.reserve(parameters.len() + capacity);
        built.shapes.extend_from_slice(parameters);
        let seen = FxHashMap::with_capacity_and_hasher(capacity, Default::default());
        Self { context, built, seen, source: Source::default(), nesting: 0 }
    }

    pub fn finish(mut self, results: &[Value]) -> Computation {
        self.built.results = results.to_vec();
        dead_code::eliminate(self.context, self.built)
    }

    pub fn shape(&self, value: Value) -> &Shape {
        self.built.shape(value)
    }

    /// The op and the operands that make `value`; `None` for a parameter.
    pub fn producer(&self, value: Value) -> Option<(&Op, &[Value])> {
        self.built.definition(value).map(|instruction| (&instruction.op, &instruction.operands[..]))
    }

    /// Copies `callee` here, and gives its results.
    pub fn inline(&mut self, callee: &Computation, arguments: &[Value]) -> Option<Values> {
        let nesting = mem::take(&mut self.nesting);
        let results = self.replay(callee, arguments);
        self.nesting = nesting;
        results
    }

    fn replay(&mut self, computation: &Computation, arguments: &[Value]) -> Option<Values> {
        let mut copies = Vec::with_capacity(computation.value_count());
        copies.extend_from_slice(arguments);
        for instruction in computation.instructions() {
            let operands: Values = instruction.operands.iter().map(|operand| copies[operand.index()]).collect();
            copies.extend(self.copy(instruction, &operands)?);
        }
        Some(computation.results().iter().map(|result| copies[result.index()]).collect())
    }

    /// Adds an instruction of another computation, on new operands.
    pub fn copy(&mut self, instruction: &Instruction, operands: &[Value]) -> Option<Values> {
        let mut op = instruction.op.clone();
        if !(matches!(op, Op::Call(_)) && self.context.allows(INLINE)) {
            for region in op.regions_mut() {
                *region = self.context.optimize_region(region)?;
            }
        }
        if instruction.source.name().is_none() {
            return self.push(op, operands);
        }
        let outer = mem::replace(&mut self.source, instruction.source.clone());
        let results = self.push(op, operands);
        self.source = outer;
        results
    }

    /// Adds an op, or whatever the passes make of it.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Option<Values> {
        let shapes = self.context.check(self.built.infer(&op, operands))?;
        if self.nesting < MAX_NESTING {
            self.nesting += 1;
            let rewritten = self.rewrite(&Node { op: &op, operands, shapes: &shapes });
            self.nesting -= 1;
            if rewritten.is_some() || self.context.error.is_some() {
                return rewritten;
            }
        }
        self.keep(op, operands, shapes)
    }

    /// As [`Self::push`], for an op with one result.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        Some(self.push(op, operands)?[0])
    }

    fn rewrite(&mut self, node: &Node) -> Option<Values> {
        for (index, pass) in PASSES.iter().enumerate() {
            if !self.context.allows(index) {
                continue;
            }
            // A rewrite is counted before those nested in it, and taken back if it does not apply.
            let entry = self.context.rewrites.len();
            self.context.record(index);
            let results = match pass.action {
                Action::Single(rewrite) if node.shapes.len() == 1 => rewrite(self, node).map(|value| smallvec![value]),
                Action::Multiple(rewrite) => rewrite(self, node),
                _ => None,
            };
            if let Some(results) = results {
                debug_assert!(results.iter().map(|&value| self.shape(value)).eq(node.shapes), "{}", pass.name);
                return Some(results);
            }
            self.context.rewrites.remove(entry);
            if self.context.error.is_some() {
                break;
            }
        }
        None
    }

    /// Adds an op as it is, unless it is there already.
    pub fn keep(&mut self, op: Op, operands: &[Value], shapes: Shapes) -> Option<Values> {
        if self.context.allows(CSE) && !op.has_effects() {
            let candidates = self.seen.entry(fingerprint(&op, operands)).or_default();
            let mut earlier = candidates.iter().map(|&position| &self.built.instructions[position as usize]);
            if let Some(equal) = earlier.find(|other| other.operands[..] == *operands && other.op == op) {
                self.context.record(CSE);
                return Some(equal.results.clone());
            }
            if candidates.len() < candidates.inline_size() {
                candidates.push(self.built.instructions.len() as u32);
            }
        }
        self.context.check(self.built.append(op, operands, shapes, self.source.clone()))
    }
}

/// A hash that takes constant time: it leaves out regions and the contents of large constants.
fn fingerprint(op: &Op, operands: &[Value]) -> u64 {
    let mut hasher = FxHasher::default();
    operands.hash(&mut hasher);
    match op {
        Op::Constant(tensor) if tensor.bytes().len() > MAX_HASHED_BYTES => tensor.bytes().as_ptr().hash(&mut hasher),
        _ if op.regions().is_empty() => op.hash(&mut hasher),
        _ => mem::discriminant(op).hash(&mut hasher),
    }
    hasher.finish()
}
