//! What an op's lowering is given.

use std::ops::Deref;

use luffer_hlo::bounds::Bounds;
use luffer_hlo::{Builder, ElementType, Result, Shape, Size, Sizes, Tensor, Value, ensure, invalid};

use super::is_small;
use crate::helpers::check_limit;
use crate::{Attributes, Checks, Node, Operand};

/// The longest list of sizes, axes or scales. A few bytes of a model can stand for a constant of any length.
const MAX_LIST: usize = 1 << 16;

/// A node's inputs and attributes. It is also the HLO builder, through `Deref`.
pub struct Context<'a> {
    builder: &'a Builder,
    pub checks: Checks,
    pub node: &'a Node,
    pub attrs: Attributes<'a>,
    inputs: &'a [Option<Operand>],
}

impl Deref for Context<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl<'a> Context<'a> {
    pub(super) fn new(builder: &'a Builder, checks: Checks, node: &'a Node, inputs: &'a [Option<Operand>]) -> Self {
        Self { builder, checks, node, attrs: node.attrs(), inputs }
    }

    pub fn version(&self) -> u32 {
        self.node.version
    }

    /// Counts inputs that are left out, and no captures.
    pub fn input_count(&self) -> usize {
        self.inputs.len() - self.node.captures
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn optional_operand(&self, index: usize) -> Option<&'a Operand> {
        self.inputs[..self.input_count()].get(index)?.as_ref()
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.optional_operand(index).is_some()
    }

    pub fn operand(&self, index: usize) -> Result<&'a Operand> {
        self.optional_operand(index).ok_or_else(|| invalid!("input {index} is missing"))
    }

    /// The inputs from `first` on, captures included.
    pub fn operands_from(&self, first: usize) -> Result<Vec<Operand>> {
        let present = |index: usize| self.inputs[index].clone().ok_or_else(|| invalid!("input {index} is missing"));
        (first..self.inputs.len()).map(present).collect()
    }

    /// Asking makes the input's run-time sizes fixed ones.
    pub fn input_shape(&self, index: usize) -> Result<&'a Shape> {
        Ok(self.operand(index)?.shape(self))
    }

    pub fn input_sizes(&self, index: usize) -> Result<Sizes> {
        self.operand(index).map(Operand::sizes)
    }

    pub fn input_rank(&self, index: usize) -> Result<usize> {
        self.operand(index).map(Operand::rank)
    }

    pub fn input_element(&self, index: usize) -> Result<ElementType> {
        self.operand(index).map(Operand::element)
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        self.operand(index)?.value(self)
    }

    pub fn optional(&self, index: usize) -> Result<Option<Value>> {
        self.optional_operand(index).map(|operand| operand.value(self)).transpose()
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        let mut values = [self.input(0)?; N];
        for (index, value) in values.iter_mut().enumerate().skip(1) {
            *value = self.input(index)?;
        }
        Ok(values)
    }

    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.input_count()).map(|index| self.input(index)).collect()
    }

    /// An input's value, if it happens to be known.
    pub fn known(&self, index: usize) -> Option<&'a Tensor> {
        self.optional_operand(index)?.known()
    }

    /// Makes an index out of range in an input an error, if [`Checks::indices`] asks for that.
    pub fn check_indices(&self, index: usize, bounds: &Bounds) -> Result<()> {
        if !self.checks.indices {
            return Ok(());
        }
        let indices = self.operand(index)?;
        match indices.known() {
            // A computation must not depend on the values of a weight that is its parameter.
            Some(known) if is_small(known.shape()) || indices.value.is_none() => bounds.check(self, known),
            _ => bounds.check_when_run(self, indices.value(self)?, &self.node.place()),
        }
    }

    /// The value of an input that the op marks as [`Use::Constant`](crate::Use::Constant).
    pub fn constant_input(&self, index: usize) -> Result<&'a Tensor> {
        let operand = self.operand(index)?;
        if operand.known.is_none() && self.is_bounded() {
            self.pin_sources_of(operand.value(self)?);
        }
        operand.known().ok_or_else(|| invalid!("input {index} must be known at compile time"))
    }

    /// As [`ints`](Self::ints), for an op that can take run-time sizes among them.
    pub fn size_list(&self, index: usize) -> Result<Vec<Size>> {
        let operand = self.operand(index)?;
        match operand.contents.clone().filter(|_| operand.element().is_integer()) {
            Some(contents) => Ok(contents),
            None => Ok(self.ints(index)?.into_iter().map(Size::from).collect()),
        }
    }

    pub fn one_size(&self, index: usize) -> Result<Size> {
        only(self.size_list(index)?, index)
    }

    /// The elements of an input of any type, if they are whole numbers that depend on run-time sizes.
    pub fn contents(&self, index: usize) -> Option<&'a [Size]> {
        self.optional_operand(index)?.contents.as_deref()
    }

    /// The elements of a constant input of integers or booleans.
    pub fn ints(&self, index: usize) -> Result<Vec<i64>> {
        self.ints_up_to(index, MAX_LIST)
    }

    /// As [`ints`](Self::ints), for a list that may rightly be longer than one of sizes.
    pub fn ints_up_to(&self, index: usize, limit: usize) -> Result<Vec<i64>> {
        let tensor = self.list(index, limit)?;
        let integral = tensor.element().integer_range().is_some();
        ensure!(integral, "expected integers as input {index}, found {}", tensor.shape());
        Ok(tensor.to_i64s())
    }

    pub fn optional_ints(&self, index: usize) -> Result<Option<Vec<i64>>> {
        self.has_input(index).then(|| self.ints(index)).transpose()
    }

    /// The one element of a constant input.
    pub fn int(&self, index: usize) -> Result<i64> {
        only(self.ints(index)?, index)
    }

    pub fn floats(&self, index: usize) -> Result<Vec<f64>> {
        Ok(self.list(index, MAX_LIST)?.to_f64s())
    }

    pub fn float(&self, index: usize) -> Result<f64> {
        only(self.floats(index)?, index)
    }

    fn list(&self, index: usize, limit: usize) -> Result<&'a Tensor> {
        let tensor = self.constant_input(index)?;
        check_limit("a length", tensor.shape().count(), limit)
            .map_err(|error| error.at(format_args!("input {index}")))?;
        Ok(tensor)
    }
}

fn only<T>(mut values: Vec<T>, index: usize) -> Result<T> {
    ensure!(values.len() == 1, "expected one element in input {index}, found {}", values.len());
    Ok(values.remove(0))
}
