//! What lowering knows of a tensor.

use std::sync::Arc;

use luffer_hlo::invalid;
use luffer_hlo::size::fixed;
use luffer_hlo::{Builder, Dims, ElementType, Error, ErrorKind, Result, Shape, Size, Sizes, Tensor, Value, Values};
use smallvec::{SmallVec, smallvec};

use super::is_small;
use crate::Use;
use crate::helpers::to_sizes;

/// A tensor during lowering: an HLO value, a value that is already known, or both, as a large weight is.
#[derive(Clone, Debug)]
pub struct Operand {
    /// The capacity of any run-time sizes.
    pub(super) shape: Shape,
    pub(super) sizes: Option<Sizes>,
    pub(super) value: Option<Value>,
    pub(super) known: Option<Tensor>,
    /// The elements of a small tensor that is known in terms of run-time sizes.
    pub(super) contents: Option<Vec<Size>>,
    /// Those of a sequence, which so leaves no trace in the computation.
    pub(super) items: Option<Arc<[Operand]>>,
}

pub type Operands = SmallVec<[Operand; 1]>;

impl Operand {
    pub fn computed(b: &Builder, value: Value) -> Self {
        Self {
            shape: b.capacity(value),
            sizes: b.run_time_sizes(value),
            value: Some(value),
            known: None,
            contents: None,
            items: None,
        }
    }

    pub fn sequence(items: Vec<Self>) -> Self {
        let shape = Shape::new(ElementType::Sequence, &[items.len()]);
        Self { items: Some(items.into()), ..Self::of_shape(shape) }
    }

    fn of_shape(shape: Shape) -> Self {
        Self { shape, sizes: None, value: None, known: None, contents: None, items: None }
    }

    /// The items of a sequence.
    pub fn items(&self) -> Result<Arc<[Self]>> {
        match (&self.items, &self.known) {
            (Some(items), _) => Ok(items.clone()),
            (_, Some(known)) => Ok(known.items()?.cloned().map(Self::from).collect()),
            _ => Err(invalid!("expected a sequence, found {}", self.shape)),
        }
    }

    /// As [`known`](Self::known), also for a sequence whose items all are.
    pub(super) fn known_throughout(&self) -> Option<Tensor> {
        let Some(items) = &self.items else { return self.known.clone() };
        items.iter().map(Self::known_throughout).collect::<Option<Vec<_>>>().map(Tensor::sequence)
    }

    /// A small tensor whose elements are sizes.
    pub fn of_sizes(element: ElementType, dims: &[usize], contents: &[Size]) -> Result<Self> {
        if let Some(known) = contents.iter().map(Size::as_constant).collect::<Option<Vec<_>>>() {
            return Ok(Tensor::from_vec(dims, known)?.convert(element)?.into());
        }
        let shape = Shape::new(element, dims);
        Ok(Self { contents: Some(contents.into()), ..Self::of_shape(shape) })
    }

    /// Asking makes its run-time sizes fixed ones.
    pub fn shape(&self, b: &Builder) -> &Shape {
        self.sizes.iter().flatten().for_each(|size| _ = b.pin(size));
        &self.shape
    }

    pub fn element(&self) -> ElementType {
        self.shape.element
    }

    pub fn rank(&self) -> usize {
        self.shape.rank()
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes.clone().unwrap_or_else(|| fixed(&self.shape.dims))
    }

    pub fn known(&self) -> Option<&Tensor> {
        self.known.as_ref()
    }

    /// Whether it depends on run-time sizes in a way that lowering can see.
    pub(super) fn is_symbolic(&self) -> bool {
        self.sizes.is_some() || self.contents.is_some()
    }

    pub fn value(&self, b: &Builder) -> Result<Value> {
        self.shape.check_limits()?;
        match (self.value, &self.known, &self.contents) {
            (Some(value), ..) => Ok(value),
            (_, Some(tensor), _) => b.constant(tensor.clone()),
            (.., Some(contents)) => b.tensor_of_sizes(self.element(), &self.shape.dims, contents),
            _ => Err(Error::new(ErrorKind::Internal, "the op reads an input that it marks as shape-only")),
        }
    }

    /// The same tensor, as another value.
    pub(crate) fn held_in(&self, value: Value) -> Self {
        Self { value: Some(value), ..self.clone() }
    }

    pub(crate) fn stop_gradient(self, b: &Builder) -> Result<Self> {
        let items = self.items.map(|items| items.iter().map(|item| item.clone().stop_gradient(b)).collect());
        Ok(Self { value: self.value.map(|x| b.stop_gradient(x)).transpose()?, items: items.transpose()?, ..self })
    }

    /// The same elements under other dimensions. What was known stays known.
    pub fn reshape(&self, b: &Builder, sizes: &[impl Clone + Into<Size>]) -> Result<Self> {
        let sizes = to_sizes(sizes);
        let dims = sizes.iter().map(|size| usize::try_from(size.as_constant()?).ok()).collect::<Option<Dims>>();
        let Some(dims) = dims.filter(|_| self.sizes.is_none()) else {
            return Ok(Self::computed(b, b.reshape_sized(self.value(b)?, &sizes)?));
        };
        let shape = self.shape.with_dims(&dims);
        shape.check_limits()?;
        let value = self.value.map(|value| b.reshape(value, &dims)).transpose()?;
        let known = self.known.as_ref().map(|tensor| tensor.reshape(&dims)).transpose()?;
        Ok(Self { value, known, contents: self.contents.clone(), ..Self::of_shape(shape) })
    }

    /// A half as f16 or f32, for a reader that needs this much of it. A large weight stays stored as it is.
    pub(super) fn half_as(&self, b: &Builder, element: ElementType, usage: Use) -> Result<Self> {
        if !matches!(self.shape.element, ElementType::F16 | ElementType::F32) {
            return Ok(self.clone());
        }
        Ok(match &self.known {
            _ if usage == Use::Shape => {
                let shape = self.shape.with_element(ElementType::F16);
                Self { sizes: self.sizes.clone(), ..Self::of_shape(shape) }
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
        let shape = tensor.shape().clone();
        Self { known: Some(tensor), ..Self::of_shape(shape) }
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
