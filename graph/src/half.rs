//! Keeping f16 values in f32 between ops, as ONNX Runtime does on CPUs. Models rely on it: a layer norm that is written
//! in pieces squares its input, which overflows f16 from 256 up.
//!
//! A reader marks the tensors that are f16 to the model, if they are floats at all. Such a *half* is stored as f16 or,
//! unrounded, as f32, and each reader of it converts it to the one that it wants. In `y = Sqrt(Mul(x, w))`, the input
//! `x` and the weight `w` are f16, `Mul` widens them, `Sqrt` takes the product as it is, and `y` is rounded if it is
//! fetched. So the graph gains no node, and it can be cut anywhere.

use luffer_hlo::{ElementType, Result, Tensor};

use crate::{Node, Use};

/// How an op takes its inputs that are halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halves {
    /// As f16, which is what the model declares.
    Rounded,
    /// As f32.
    Widened,
    /// As they are stored, since it only moves elements: a lookup must not convert its whole table. If some are stored
    /// as f32, it widens the others.
    Stored,
}

impl Node {
    /// Whether an input is a half.
    pub fn reads_half(&self, index: usize) -> bool {
        self.half_inputs.get(index) == Some(&true)
    }

    /// The type in which the op takes its halves, given the position and stored type of each input.
    pub(crate) fn type_of_halves(&self, inputs: impl Iterator<Item = (usize, ElementType)> + Clone) -> ElementType {
        let mut read = inputs.filter(|&(index, _)| self.op.input_use(self, index) != Use::Shape);
        // The reader did not know this input's type, so it may have left the outputs unmarked.
        let has_unmarked = read.clone().any(|(index, stored)| stored == ElementType::F16 && !self.reads_half(index));
        let widens = match self.op.halves {
            Halves::Rounded => false,
            Halves::Widened => true,
            Halves::Stored => read.any(|(index, stored)| stored == ElementType::F32 && self.reads_half(index)),
        };
        if widens && !has_unmarked { ElementType::F32 } else { ElementType::F16 }
    }

    /// Gives the inputs that are present their declared types.
    pub fn round_halves<'a>(&self, inputs: impl IntoIterator<Item = &'a mut Tensor>) -> Result<()> {
        let present = (0..self.inputs.len()).filter(|&index| self.inputs[index].is_some());
        present.zip(inputs).filter(|&(index, _)| self.reads_half(index)).try_for_each(|(_, half)| round_half(half))
    }
}

/// Gives a half its declared type.
pub fn round_half(half: &mut Tensor) -> Result<()> {
    if half.element() == ElementType::F32 {
        *half = half.convert(ElementType::F16)?;
    }
    Ok(())
}
