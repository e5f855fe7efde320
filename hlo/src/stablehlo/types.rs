//! The types of StableHLO values.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::check_limit;
use crate::{Dims, ElementType, Result, Shape, Tensor, invalid};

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

    /// As [`admits`](Self::admits), for a value that may have run-time sizes.
    pub(super) fn admits_value(&self, b: &crate::Builder, value: crate::Value) -> bool {
        let Some(sizes) = b.run_time_sizes(value) else { return self.admits(b.so_far().shape(value)) };
        let fits = |(declared, size): (&Option<usize>, _)| declared.is_none_or(|fixed| b.require_equal(size, fixed));
        self.element == b.element(value) && self.dims.len() == sizes.len() && self.dims.iter().zip(sizes).all(fits)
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Quantization {
    pub expressed: ElementType,
    /// The dimension along which scales and zero points vary; without one, there is one of each.
    pub axis: Option<usize>,
    /// A vector of f64.
    pub scales: Tensor,
    /// A vector of i64.
    pub zero_points: Tensor,
    /// The least and greatest stored value.
    pub range: (i64, i64),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Type {
    Tensor(TensorType, Option<Arc<Quantization>>),
    Tuple(Tuple),
    Token,
}

/// Tuples share their members, so a short file can describe a huge one. The counts spare walking it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Tuple {
    /// The members at all levels.
    size: usize,
    depth: usize,
    tensor_count: usize,
    pub members: Vec<Arc<Type>>,
}

impl Type {
    const MAX_TUPLE_SIZE: usize = 100_000;
    const MAX_TUPLE_DEPTH: usize = 32;

    pub fn of_tensor(tensor: TensorType, quantization: Option<Quantization>) -> Result<Self> {
        check_limit("dimensions", tensor.dims.len(), Shape::MAX_RANK)?;
        Ok(Self::Tensor(tensor, quantization.map(Arc::new)))
    }

    pub fn of_members(members: Vec<Arc<Type>>) -> Result<Self> {
        let size = members.iter().map(|member| member.size()).sum();
        let depth = 1 + members.iter().filter_map(|member| Some(member.tuple()?.depth)).max().unwrap_or(0);
        check_limit("members in a tuple", size, Self::MAX_TUPLE_SIZE)?;
        check_limit("levels in a tuple", depth, Self::MAX_TUPLE_DEPTH)?;
        let tensor_count = members.iter().map(|member| member.tensor_count()).sum();
        Ok(Self::Tuple(Tuple { size, depth, tensor_count, members }))
    }

    /// Counts itself, and a tuple's members at all levels.
    pub fn size(&self) -> usize {
        1 + self.tuple().map_or(0, |tuple| tuple.size)
    }

    pub fn is_symbolic(&self) -> bool {
        matches!(self, Self::Tensor(tensor, _) if tensor.dims.contains(&None))
    }

    pub fn tuple(&self) -> Option<&Tuple> {
        if let Self::Tuple(tuple) = self { Some(tuple) } else { None }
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
            Self::Tuple(tuple) => tuple.members.iter().for_each(|member| member.flatten_into(tensors)),
            Self::Token => {}
        }
    }

    pub fn tensor_count(&self) -> usize {
        match self {
            Self::Tensor(..) => 1,
            Self::Tuple(tuple) => tuple.tensor_count,
            Self::Token => 0,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor, None) => tensor.fmt(f),
            Self::Tensor(tensor, Some(_)) => write!(f, "quantized {tensor}"),
            Self::Tuple(tuple) => write!(f, "a tuple of {}", tuple.members.len()),
            Self::Token => f.write_str("a token"),
        }
    }
}
