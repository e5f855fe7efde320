//! Runs the scalar regions of reductions, scatters and sorts without making tensors.

use super::Library;
use super::buffer::build;
use super::elementwise::{self, CHUNK};
use crate::{BinaryOp, Computation, ElementType, Op, Result, Value};

/// Room for an element of any type.
type Register = [u8; 16];

/// A region from scalars to scalars, with a register for each of its values.
pub(super) struct ScalarRegion<'a> {
    region: &'a Computation,
    library: &'a dyn Library,
    registers: Vec<Register>,
    /// Whether every instruction works on registers. Otherwise each call goes through the whole evaluator.
    direct: bool,
}

impl<'a> ScalarRegion<'a> {
    pub fn new(region: &'a Computation, library: &'a dyn Library) -> Self {
        let direct = region.instructions().iter().all(|instruction| {
            let op = &instruction.op;
            (op.is_elementwise() || matches!(op, Op::Constant(_))) && region.shape(instruction.result()).rank() == 0
        });
        Self { region, library, registers: vec![Register::default(); region.value_count()], direct }
    }

    fn element(&self, index: usize) -> ElementType {
        self.region.shapes[index].element
    }

    fn get(&self, value: Value) -> &[u8] {
        &self.registers[value.index()][..self.element(value.index()).bytes()]
    }

    /// Sets register `index`, which for a parameter is its number, to an element of `array`.
    pub fn set(&mut self, index: usize, array: &[u8], position: usize) {
        let width = self.element(index).bytes();
        self.registers[index][..width].copy_from_slice(&array[position * width..][..width]);
    }

    fn run(&mut self) -> Result<()> {
        let region = self.region;
        if !self.direct {
            let argument = |value| build(region.shape(value), |bytes| bytes.copy_from_slice(self.get(value)));
            let results = super::run(region, region.parameters().map(argument).collect::<Result<_>>()?, self.library)?;
            region.results().iter().zip(results).for_each(|(value, result)| self.set(value.index(), result.bytes(), 0));
            return Ok(());
        }
        for instruction in region.instructions() {
            let (result, operands) = (instruction.result().index(), &instruction.operands[..]);
            if let Op::Constant(tensor) = &instruction.op {
                self.set(result, tensor.bytes(), 0);
                continue;
            }
            let mut inputs: [&[u8]; 3] = [&[]; 3];
            inputs.iter_mut().zip(operands).for_each(|(input, &operand)| *input = self.get(operand));
            let (from, to) = (self.element(operands[operands.len() - 1].index()), self.element(result));
            let mut output = Register::default();
            elementwise::apply::<1>(&instruction.op, from, to, &inputs[..operands.len()], &mut output[..to.bytes()]);
            self.registers[result] = output;
        }
        Ok(())
    }

    /// Runs a region, and gives the bytes of its first result.
    pub fn result(&mut self) -> Result<&[u8]> {
        self.run()?;
        Ok(self.get(self.region.results()[0]))
    }

    /// Runs a region that returns a boolean.
    pub fn test(&mut self) -> Result<bool> {
        Ok(self.result()? != [0])
    }
}

/// A region that takes `(accumulators…, elements…)`.
pub(super) enum Reducer<'a> {
    Binary(BinaryOp, ElementType),
    General(ScalarRegion<'a>),
}

impl<'a> Reducer<'a> {
    pub fn new(region: &'a Computation, library: &'a dyn Library) -> Self {
        match region.as_binary() {
            Some(op) => Self::Binary(op, region.parameter_shapes()[0].element),
            None => Self::General(ScalarRegion::new(region, library)),
        }
    }

    /// Folds the `count` elements of `sources` at `from` into the `count` accumulators of `targets` at `to`.
    pub fn combine(
        &mut self,
        targets: &mut [&mut [u8]],
        to: usize,
        sources: &[&[u8]],
        from: usize,
        count: usize,
    ) -> Result<()> {
        match self {
            Self::Binary(op, element) => {
                let width = element.bytes();
                let accumulate =
                    if count < 8 { elementwise::accumulate::<1> } else { elementwise::accumulate::<CHUNK> };
                let (x, y) = (&mut targets[0][to * width..], &sources[0][from * width..]);
                accumulate(*op, *element, &mut x[..count * width], &y[..count * width]);
            }
            Self::General(scalar) => {
                for lane in 0..count {
                    for (index, (target, source)) in targets.iter().zip(sources).enumerate() {
                        scalar.set(index, target, to + lane);
                        scalar.set(sources.len() + index, source, from + lane);
                    }
                    scalar.run()?;
                    for (target, &result) in targets.iter_mut().zip(scalar.region.results()) {
                        let result = scalar.get(result);
                        target[(to + lane) * result.len()..][..result.len()].copy_from_slice(result);
                    }
                }
            }
        }
        Ok(())
    }
}
