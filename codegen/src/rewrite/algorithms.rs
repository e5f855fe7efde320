//! Algorithm selection: one sweep that offers each contraction, reduction and scatter to the rewrites that suit it.

use std::cell::RefCell;

use luffer_hlo::passes::Pipeline;
use luffer_hlo::{
    BinaryOp, Builder, Computation, Convolution, Dims, DotDimensions, ElementType, Instruction, Op, Result, Value,
    Values,
};
use rustc_hash::FxHashSet;

use super::encoded::Encodings;
use super::pack::{Mode, Packer};
use super::swap::{Swap, Swaps};
use super::weights::Mass;
use super::{MAX_HALF_ROWS, Narrow, regions, requantize, sliding, split_reductions, split_scatters, weights, winograd};
use crate::machine::Machine;

/// What tidies up after encoded products: it shrinks the work on their scales, and shares that on their operands.
const TIDYING: [&str; 7] = ["broadcasts", "sink-broadcasts", "fold", "views", "algebra", "cse", "dce"];

/// `None` if there is nothing to change. `weights` are the parameters whose packing is done once for many runs.
pub(super) fn select(
    old: &Computation,
    weights: &[usize],
    narrow_weights: &[(usize, Narrow)],
    machine: &Machine,
) -> Result<Option<Computation>> {
    let may_change = |instruction: &Instruction| match instruction.op {
        Op::Dot { .. } | Op::Convolution(_) | Op::While { .. } | Op::Case(_) => true,
        Op::ReduceWindow { .. } => sliding::pays(old, instruction),
        _ => split_reductions::parts(old, instruction).is_some() || split_scatters::pays(old, instruction),
    };
    if !old.instructions().iter().any(may_change) {
        return Ok(None);
    }
    let (b, values) = Builder::new(old.parameter_shapes().iter().cloned())?;
    let masses = weights::masses(old, weights);
    let swaps = Swaps::find(old, |rhs| masses[rhs.index()].is_some_and(Mass::is_narrow));
    let mut sweep = Sweep { old, b: &b, machine, masses, narrow_weights, swaps, values, encoded: RefCell::default() };
    for instruction in old.instructions() {
        b.set_source(instruction.source.clone());
        let results = sweep.rewrite(instruction)?;
        sweep.values.extend(results);
    }
    let results = sweep.new_values(old.results());
    let has_encodings = !sweep.encoded.into_inner().is_empty();
    let new = b.finish(results)?;
    Ok(Some(if has_encodings { Pipeline::only(TIDYING)?.run(&new)?.computation } else { new }))
}

struct Sweep<'a> {
    old: &'a Computation,
    b: &'a Builder,
    machine: &'a Machine,
    masses: Vec<Option<Mass>>,
    narrow_weights: &'a [(usize, Narrow)],
    swaps: Swaps,
    /// What each old value has become.
    values: Vec<Value>,
    /// The new results of products with encoded factors, by index.
    encoded: RefCell<FxHashSet<usize>>,
}

impl Sweep<'_> {
    fn new_values(&self, old: &[Value]) -> Values {
        old.iter().map(|value| self.values[value.index()]).collect()
    }

    fn rewrite(&self, instruction: &Instruction) -> Result<Values> {
        let Self { old, b, .. } = *self;
        let op = &instruction.op;
        let operands = self.new_values(&instruction.operands);
        let result = match op {
            Op::Transpose(_) if let Some(swap) = self.swaps.of(instruction.operands[0]) => {
                let element = old.shape(instruction.result()).element;
                b.transpose(self.dot(&swap.dimensions, element, &swap.operands)?, &swap.order)?
            }
            // Its one user makes it, so nothing reads this entry.
            Op::Dot { .. } if self.swaps.of(instruction.result()).is_some() => operands[0],
            Op::Dot { dimensions, element } => match self.encoded_first(dimensions, instruction)? {
                Some(swap) => b.transpose(self.dot(&swap.dimensions, *element, &swap.operands)?, &swap.order)?,
                None => self.dot(dimensions, *element, &instruction.operands)?,
            },
            Op::Convolution(convolution) => self.convolution(convolution, &instruction.operands)?,
            Op::Binary(BinaryOp::Div) if let Some(quotient) = self.requantized(&operands)? => quotient,
            Op::While { condition, body } => {
                let weights = self.weights_among(&instruction.operands);
                return regions::while_loop(b, condition, body, operands, &weights, self.machine);
            }
            Op::Case(branches) => {
                let weights = self.weights_among(&instruction.operands[1..]);
                return regions::case(b, branches, operands, &weights, self.machine);
            }
            _ if sliding::pays(old, instruction) => sliding::separate(b, op, &operands)?,
            _ if split_scatters::pays(old, instruction) => split_scatters::split(b, old, instruction, &operands)?,
            _ if let Some(parts) = split_reductions::parts(old, instruction) => {
                split_reductions::split(b, op, &operands, parts)?
            }
            _ => return b.push(op.clone(), &operands),
        };
        Ok(Values::from_slice(&[result]))
    }

    /// Only a second factor is decoded in the tile, so a first one that would gain from that changes places.
    fn encoded_first(&self, dimensions: &DotDimensions, dot: &Instruction) -> Result<Option<Swap>> {
        let [lhs, rhs] = [dot.operands[0], dot.operands[1]];
        let right = self.old.shape(rhs);
        let columns = right.sizes(&right.dimensions_except(&[&dimensions.rhs_batch, &dimensions.rhs_contracting]));
        let is_quantized = |x: Value| self.encodings(x).is_quantized(self.values[x.index()]);
        let gains = match self.masses[lhs.index()] {
            _ if self.is_weight(rhs) => false,
            Some(mass) => mass.is_narrow(),
            None => columns.iter().product::<usize>() <= MAX_HALF_ROWS && is_quantized(lhs)? && !is_quantized(rhs)?,
        };
        let order: Dims = (0..self.old.shape(dot.result()).rank()).collect();
        Ok(gains.then(|| Swap::new(self.old, dimensions, [lhs, rhs], &order)))
    }

    /// These take old operands.
    fn dot(&self, dimensions: &DotDimensions, element: ElementType, operands: &[Value]) -> Result<Value> {
        let encodings = self.encodings(operands[1]);
        let [lhs, rhs] = [0, 1].map(|side| self.values[operands[side].index()]);
        let encoded = self.unless_fixed(operands, || encodings.dot(dimensions, element, [lhs, rhs]))?;
        encoded.map_or_else(|| encodings.packer.dot(dimensions, element, lhs, rhs), Ok)
    }

    fn convolution(&self, convolution: &Convolution, operands: &[Value]) -> Result<Value> {
        let encodings = self.encodings(operands[1]);
        let [input, filter] = [0, 1].map(|side| self.values[operands[side].index()]);
        if let Some(result) = self.unless_fixed(operands, || encodings.convolution(convolution, [input, filter]))? {
            return Ok(result);
        }
        let transformed = winograd::convolve(&encodings.packer, convolution, input, filter)?;
        transformed.map_or_else(|| encodings.packer.convolution(convolution, input, filter), Ok)
    }

    /// Tries the encoded form of a product, unless the whole product is work on weights.
    fn unless_fixed(
        &self,
        operands: &[Value],
        encode: impl FnOnce() -> Result<Option<Value>>,
    ) -> Result<Option<Value>> {
        let result = if operands.iter().all(|x| self.masses[x.index()].is_some()) { None } else { encode()? };
        self.encoded.borrow_mut().extend(result.map(Value::index));
        Ok(result)
    }

    fn requantized(&self, operands: &[Value]) -> Result<Option<Value>> {
        let encoded = self.encoded.borrow();
        requantize::quotient(self.b, operands[0], operands[1], &|x| encoded.contains(&x.index()))
    }

    fn encodings(&self, second_factor: Value) -> Encodings<'_> {
        let packer =
            Packer { b: self.b, machine: self.machine, is_weight: self.is_weight(second_factor), mode: Mode::IfItPays };
        Encodings { packer, narrow_weights: self.narrow_weights }
    }

    fn is_weight(&self, old: Value) -> bool {
        self.masses[old.index()].is_some_and(|mass| mass.count > 0)
    }

    fn weights_among(&self, old: &[Value]) -> Vec<usize> {
        (0..old.len()).filter(|&position| self.is_weight(old[position])).collect()
    }
}
