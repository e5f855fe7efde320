//! Computations: instructions in an order in which they can run, over numbered values.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::builder::Maker;
use crate::error::check_limit;
use crate::{BinaryOp, Op, Result, Shape, Tensor};

/// A tensor within one computation. Parameters come first, then each instruction's results in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value {
    index: u32,
    pub(crate) maker: Maker,
}

pub type Values = SmallVec<[Value; 4]>;

impl Value {
    pub(crate) fn at(index: usize) -> Self {
        Self { index: index as u32, maker: Maker::ANY }
    }

    pub(crate) fn made_by(self, maker: Maker) -> Self {
        Self { maker, ..self }
    }

    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index)
    }
}

/// The node or line that an instruction came from. All sources are equal, which keeps them out of cache keys.
#[derive(Clone, Debug, Default)]
pub struct Source(Option<Arc<str>>);

impl Source {
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self(Some(name.into()))
    }

    pub fn name(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Op,
    pub operands: Values,
    pub results: Values,
    pub source: Source,
}

impl Instruction {
    /// The first result, which for most ops is the only one.
    pub fn result(&self) -> Value {
        self.results[0]
    }
}

/// A function from tensors to tensors. Only a [`Builder`](crate::Builder) makes one, and it never changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Computation {
    pub(crate) parameter_count: usize,
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) results: Vec<Value>,
    pub(crate) shapes: Vec<Shape>,
    /// For each value after the parameters, the position of its instruction.
    pub(crate) definitions: Vec<u32>,
    pub(crate) has_effects: bool,
    /// How many levels of regions lie within.
    pub(crate) depth: usize,
}

impl Computation {
    #[doc(hidden)]
    pub const MAX_DEPTH: usize = 100;
    #[doc(hidden)]
    pub const MAX_INSTRUCTIONS: usize = 4_000_000;
    /// Towards that limit, an op counts once more for each so many values that it takes or gives.
    pub(crate) const VALUES_PER_OP: usize = 8;

    #[doc(hidden)]
    pub fn parameters(&self) -> impl ExactSizeIterator<Item = Value> + use<> {
        (0..self.parameter_count).map(Value::at)
    }

    /// What it takes.
    pub fn parameter_shapes(&self) -> &[Shape] {
        &self.shapes[..self.parameter_count]
    }

    #[doc(hidden)]
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    #[doc(hidden)]
    pub fn results(&self) -> &[Value] {
        &self.results
    }

    /// What it gives.
    pub fn result_shapes(&self) -> impl ExactSizeIterator<Item = &Shape> {
        self.results.iter().map(|&result| self.shape(result))
    }

    #[doc(hidden)]
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (0..self.shapes.len()).map(Value::at)
    }

    #[doc(hidden)]
    pub fn value_count(&self) -> usize {
        self.shapes.len()
    }

    #[doc(hidden)]
    pub fn shape(&self, value: Value) -> &Shape {
        &self.shapes[value.index()]
    }

    /// The shapes of the results of one of its instructions.
    pub(crate) fn shapes_made_by(&self, instruction: &Instruction) -> &[Shape] {
        let first = instruction.results.first().map_or(0, |result| result.index());
        &self.shapes[first..][..instruction.results.len()]
    }

    /// The position of the instruction that makes `value`; `None` for a parameter.
    #[doc(hidden)]
    pub fn position(&self, value: Value) -> Option<usize> {
        Some(self.definitions[value.index().checked_sub(self.parameter_count)?] as usize)
    }

    /// The instruction that makes `value`; `None` for a parameter.
    #[doc(hidden)]
    pub fn definition(&self, value: Value) -> Option<&Instruction> {
        self.position(value).map(|position| &self.instructions[position])
    }

    #[doc(hidden)]
    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        match &self.definition(value)?.op {
            Op::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn has_effects(&self) -> bool {
        self.has_effects
    }

    /// This computation, and each distinct region within it.
    #[doc(hidden)]
    pub fn nested(&self) -> impl Iterator<Item = &Self> {
        let (mut pending, mut seen) = (vec![self], FxHashSet::default());
        std::iter::from_fn(move || {
            let computation = pending.pop()?;
            let regions = computation.instructions.iter().flat_map(|instruction| instruction.op.regions());
            pending.extend(regions.filter(|region| seen.insert(Arc::as_ptr(region))).map(|region| &**region));
            Some(computation)
        })
    }

    /// Checks the limit on instructions, counting a region once for each use, as passes and generated code repeat it.
    pub(crate) fn check_unfolded_size(&self) -> Result<()> {
        check_limit(
            "instructions after inlining",
            self.unfolded_size(&mut FxHashMap::default()),
            Self::MAX_INSTRUCTIONS,
        )
    }

    fn unfolded_size(&self, known: &mut FxHashMap<*const Self, usize>) -> usize {
        let mut size = (self.parameter_count + self.results.len()) / Self::VALUES_PER_OP;
        for Instruction { op, operands, results, .. } in &self.instructions {
            size = size.saturating_add(1 + (operands.len() + results.len()) / Self::VALUES_PER_OP);
            for region in op.regions() {
                let inner = known.get(&Arc::as_ptr(region)).copied().unwrap_or_else(|| region.unfolded_size(known));
                known.insert(Arc::as_ptr(region), inner);
                size = size.saturating_add(inner);
            }
        }
        size
    }

    /// How often each value is an operand or a result.
    #[doc(hidden)]
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.value_count()];
        let operands = self.instructions.iter().flat_map(|instruction| &instruction.operands);
        operands.chain(&self.results).for_each(|value| counts[value.index()] += 1);
        counts
    }

    /// The op, if this computation only applies one binary op to its two parameters, in order or commuted.
    #[doc(hidden)]
    pub fn as_binary(&self) -> Option<BinaryOp> {
        let (&[result], [first, _], false) = (self.results(), self.parameter_shapes(), self.has_effects) else {
            return None;
        };
        let Instruction { op: Op::Binary(op), operands, .. } = self.definition(result)? else { return None };
        match [operands[0].index, operands[1].index] {
            [0, 1] => Some(*op),
            [1, 0] if op.commutes(first.element) => Some(*op),
            _ => None,
        }
    }
}
