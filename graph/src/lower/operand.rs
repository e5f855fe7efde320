//! What lowering knows of a tensor.

use luffer_hlo::{Builder, ElementType, Error, ErrorKind, Result, Shape, Tensor, Value, Values};
use smallvec::{SmallVec, smallvec};

use super::is_small;
use crate::Use;

/// A tensor during lowering: an HLO value, a value that is already known, or both, as a large weight is.
#[derive(Clone, Debug)]
pub struct Operand {
    pub(super) shape: Shape,
    pub(super) value: Option<Value>,
    pub(super) known: Option<Tensor>,
}

pub type Operands = SmallVec<[Operand; 1]>;

impl Operand {
    pub fn computed(b: &Builder, value: Value) -> Self {
        Self { shape: b.shape(value), value: Some(value), known: None }
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn known(&self) -> Option<&Tensor> {
        self.known.as_ref()
    }

    pub fn value(&self, b: &Builder) -> Result<Value> {
        match (self.value, &self.known) {
            (Some(value), _) => Ok(value),
            (None, Some(tensor)) => b.constant(tensor.clone()),
            (None, None) => Err(Error::new(ErrorKind::Internal, "the op reads an input that it marks as shape-only")),
        }
    }

    /// The same elements under other dimensions. What was known stays known.
    pub fn reshape(&self, b: &Builder, dims: &[usize]) -> Result<Self> {
        let shape = self.shape.with_dims(dims);
        shape.check_limits()?;
        let value = self.value.map(|value| b.reshape(value, dims)).transpose()?;
        Ok(Self { shape, value, known: self.known.as_ref().map(|tensor| tensor.reshape(dims)).transpose()? })
    }

    /// A half as f16 or f32, for a reader that needs this much of it. A large weight stays stored as it is.
    pub(super) fn half_as(&self, b: &Builder, element: ElementType, usage: Use) -> Result<Self> {
        if !matches!(self.shape.element, ElementType::F16 | ElementType::F32) {
            return Ok(self.clone());
        }
        Ok(match &self.known {
            _ if usage == Use::Shape => {
                Self { shape: self.shape.with_element(ElementType::F16), value: None, known: None }
            }
            _ if self.shape.element == element => self.clone(),
            Some(tensor) if is_small(&self.shape) => tensor.convert(element)?.into(),
            Some(tensor) if usage == Use::Constant => {
                let value = self.value.map(|value| b.convert(value, element)).transpose()?;
                Self { value, ..tensor.convert(element)?.into() }
            }
            _ => Self::computed(b, b.convert(self.value(b)?, element)?),
        })
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self { shape: tensor.shape().clone(), value: None, known: Some(tensor) }
    }
}

/// What a lowering may return.
pub trait IntoOperands {
    fn into_operands(self, b: &Builder) -> Operands;
}

impl IntoOperands for Value {
    fn into_operands(self, b: &Builder) -> Operands {
        smallvec![Operand::computed(b, self)]
    }
}

impl IntoOperands for Operand {
    fn into_operands(self, _: &Builder) -> Operands {
        smallvec![self]
    }
}

impl IntoOperands for Tensor {
    fn into_operands(self, _: &Builder) -> Operands {
        smallvec![self.into()]
    }
}

impl IntoOperands for Operands {
    fn into_operands(self, _: &Builder) -> Operands {
        self
    }
}

impl IntoOperands for Values {
    fn into_operands(self, b: &Builder) -> Operands {
        self.into_iter().map(|value| Operand::computed(b, value)).collect()
    }
}

impl<T: IntoOperands> IntoOperands for Vec<T> {
    fn into_operands(self, b: &Builder) -> Operands {
        self.into_iter().flat_map(|result| result.into_operands(b)).collect()
    }
}

impl<const N: usize> IntoOperands for [Value; N] {
    fn into_operands(self, b: &Builder) -> Operands {
        Values::from_slice(&self).into_operands(b)
    }
}
