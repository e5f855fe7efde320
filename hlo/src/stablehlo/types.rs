//! The types of StableHLO values.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Dims, ElementType, Result, Shape, invalid};

/// A tensor's type. A quantized tensor has its storage type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorType {
    pub element: ElementType,
    /// `None` is a symbolic dimension.
    pub dims: SmallVec<[Option<usize>; 4]>,
}

impl TensorType {
    /// The shape, unless a dimension is symbolic.
    pub fn shape(&self) -> Option<Shape> {
        Some(Shape { element: self.element, dims: self.dims.iter().copied().collect::<Option<Dims>>()? })
    }

    pub fn admits(&self, shape: &Shape) -> bool {
        self.element == shape.element
            && self.dims.len() == shape.rank()
            && self.dims.iter().zip(&shape.dims).all(|(declared, size)| declared.is_none_or(|fixed| fixed == *size))
    }

    pub fn static_shape(&self) -> Result<Shape> {
        let shape = self.shape().ok_or_else(|| invalid!("expected a static shape, found {self}"))?;
        shape.check_limits()?;
        Ok(shape)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.dims.iter().map(|size| size.map_or("?".into(), |size| size.to_string())).collect();
        write!(f, "{}[{}]", self.element, sizes.join(","))
    }
}

/// A stored integer `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Quantization {
    pub expressed: ElementType,
    /// The dimension along which scales and zero points vary; without one, there is one of each.
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
    /// The least and greatest stored value.
    pub range: (i64, i64),
}

#[derive(Debug, PartialEq)]
pub(super) enum Type {
    Tensor(TensorType, Option<Arc<Quantization>>),
    Tuple(Vec<Arc<Type>>),
    Token,
}

impl Type {
    /// Tuples share their members, so a short file could otherwise describe a huge one.
    const MAX_TUPLE_SIZE: usize = 100_000;
    const MAX_TUPLE_DEPTH: usize = 32;

    pub fn tuple(members: Vec<Arc<Type>>) -> Result<Self> {
        let tuple = Self::Tuple(members);
        let mut budget = Self::MAX_TUPLE_SIZE;
        if !tuple.fits(&mut budget, Self::MAX_TUPLE_DEPTH) {
            return Err(super::ir::over_limit(format_args!(
                "{} members and {} levels in a tuple",
                Self::MAX_TUPLE_SIZE,
                Self::MAX_TUPLE_DEPTH
            )));
        }
        Ok(tuple)
    }

    fn fits(&self, budget: &mut usize, depth: usize) -> bool {
        let Self::Tuple(members) = self else { return true };
        let Some(left) = budget.checked_sub(members.len()).filter(|_| depth > 0) else { return false };
        *budget = left;
        members.iter().all(|member| member.fits(budget, depth - 1))
    }

    pub fn tensor(&self) -> Result<&TensorType> {
        match self {
            Self::Tensor(tensor, _) => Ok(tensor),
            _ => Err(invalid!("expected a tensor, found {self}")),
        }
    }

    pub fn quantization(&self) -> Option<&Quantization> {
        match self {
            Self::Tensor(_, quantization) => quantization.as_deref(),
            _ => None,
        }
    }

    pub fn flatten_into(&self, tensors: &mut Vec<TensorType>) {
        match self {
            Self::Tensor(tensor, _) => tensors.push(tensor.clone()),
            Self::Tuple(members) => members.iter().for_each(|member| member.flatten_into(tensors)),
            Self::Token => {}
        }
    }

    pub fn tensor_count(&self) -> usize {
        match self {
            Self::Tensor(..) => 1,
            Self::Tuple(members) => members.iter().map(|member| member.tensor_count()).sum(),
            Self::Token => 0,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor, None) => tensor.fmt(f),
            Self::Tensor(tensor, Some(_)) => write!(f, "quantized {tensor}"),
            Self::Tuple(members) => write!(f, "a tuple of {}", members.len()),
            Self::Token => f.write_str("a token"),
        }
    }
}
