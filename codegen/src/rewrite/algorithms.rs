//! Algorithm selection: one sweep that offers each contraction, reduction and scatter to the rewrites that suit it.

use luffer_hlo::{Builder, Computation, DotDimensions, ElementType, Instruction, Op, Result, Value, Values};

use super::pack::Packer;
use super::swap::Swaps;
use super::{narrow, packed_dots, regions, split_reductions, split_scatters, weights, winograd};
use crate::machine::Machine;

/// `None` if there is nothing to change. `weights` are the parameters whose packing is done once for many runs.
pub(super) fn select(
    old: &Computation,
    weights: &[usize],
    narrow_weights: &[(usize, ElementType)],
    machine: &Machine,
) -> Result<Option<Computation>> {
    let may_change = |instruction: &Instruction| match instruction.op {
        Op::Dot { .. } | Op::Convolution(_) | Op::While { .. } | Op::Case(_) => true,
        _ => split_reductions::parts(old, instruction).is_some() || split_scatters::pays(old, instruction),
    };
    if !old.instructions().iter().any(may_change) {
        return Ok(None);
    }
    let (b, values) = Builder::new(old.parameter_shapes().iter().cloned())?;
    let masses = weights::masses(old, weights);
    let mut sweep = Sweep { old, b: &b, machine, masses, narrow_weights, swaps: Swaps::find(old), values };
    for instruction in old.instructions() {
        b.set_source(instruction.source.clone());
        let results = sweep.rewrite(instruction)?;
        sweep.values.extend(results);
    }
    let results = sweep.new_values(old.results());
    b.finish(results).map(Some)
}

struct Sweep<'a> {
    old: &'a Computation,
    b: &'a Builder,
    machine: &'a Machine,
    masses: Vec<Option<usize>>,
    narrow_weights: &'a [(usize, ElementType)],
    swaps: Swaps,
    /// What each old value has become.
    values: Vec<Value>,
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
            Op::Dot { dimensions, element } => self.dot(dimensions, *element, &instruction.operands)?,
            Op::Convolution(convolution) => {
                let packer = self.packer(instruction.operands[1]);
                match winograd::convolve(&packer, convolution, operands[0], operands[1])? {
                    Some(result) => result,
                    None => packer.convolution(convolution, operands[0], operands[1])?,
                }
            }
            Op::While { condition, body } => {
                let weights = self.weights_among(&instruction.operands);
                return regions::while_loop(b, condition, body, operands, &weights, self.machine);
            }
            Op::Case(branches) => {
                let weights = self.weights_among(&instruction.operands[1..]);
                return regions::case(b, branches, operands, &weights, self.machine);
            }
            _ if split_scatters::pays(old, instruction) => split_scatters::split(b, op, &operands)?,
            _ if let Some(parts) = split_reductions::parts(old, instruction) => {
                split_reductions::split(b, op, &operands, parts)?
            }
            _ => return b.push(op.clone(), &operands),
        };
        Ok(Values::from_slice(&[result]))
    }

    /// Takes old operands.
    fn dot(&self, dimensions: &DotDimensions, element: ElementType, operands: &[Value]) -> Result<Value> {
        let packer = self.packer(operands[1]);
        let [lhs, rhs] = [0, 1].map(|side| self.values[operands[side].index()]);
        match packed_dots::dot(&packer, dimensions, element, [lhs, rhs])? {
            Some(result) => Ok(result),
            None => packer.dot(dimensions, element, lhs, rhs),
        }
    }

    fn packer(&self, second_factor: Value) -> Packer<'_> {
        let parameter = narrow::viewed_parameter(self.old, second_factor);
        let narrow = self.narrow_weights.iter().find(|(weight, _)| Some(*weight) == parameter);
        let narrow =
            narrow.map(|&(_, element)| element).filter(|&element| narrow::widens_quickly(element, self.machine));
        Packer { b: self.b, machine: self.machine, is_weight: self.is_weight(second_factor), narrow }
    }

    fn is_weight(&self, old: Value) -> bool {
        self.masses[old.index()].is_some_and(|mass| mass > 0)
    }

    fn weights_among(&self, old: &[Value]) -> Vec<usize> {
        (0..old.len()).filter(|&position| self.is_weight(old[position])).collect()
    }
}
