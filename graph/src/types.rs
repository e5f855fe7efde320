//! What a model declares about a tensor before any value is seen.

use std::fmt;
use std::sync::Arc;

use luffer_hlo::{Dims, ElementType, Shape};

/// What a model declares about the size of one dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    Fixed(usize),
    /// A size with a name, such as `batch`.
    Symbol(Arc<str>),
    Unknown,
}

/// A shape of which any part may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorType {
    pub element: Option<ElementType>,
    /// `None` if even the rank is unknown.
    pub dims: Option<Vec<Dimension>>,
}

impl TensorType {
    /// A type whose element type and rank are known.
    pub fn new(element: ElementType, dims: impl IntoIterator<Item = Dimension>) -> Self {
        Self { element: Some(element), dims: Some(dims.into_iter().collect()) }
    }

    /// The sizes, if all are fixed.
    #[doc(hidden)]
    pub fn fixed_dims(&self) -> Option<Dims> {
        let fixed = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { Some(*size) } else { None };
        self.dims.as_ref()?.iter().map(fixed).collect()
    }

    /// Whether a tensor of this shape is of this type.
    pub fn accepts(&self, shape: &Shape) -> bool {
        let fits = |(dimension, size): (&Dimension, &usize)| !matches!(dimension, Dimension::Fixed(n) if n != size);
        self.element.is_none_or(|element| element == shape.element)
            && self.dims.as_ref().is_none_or(|d| d.len() == shape.rank() && d.iter().zip(&shape.dims).all(fits))
    }
}

impl From<&Shape> for TensorType {
    fn from(shape: &Shape) -> Self {
        Self::new(shape.element, shape.dims.iter().copied().map(Dimension::Fixed))
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Symbol(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.element.map_or("?", ElementType::name))?;
        match &self.dims {
            Some(dims) => write!(f, "[{}]", dims.iter().map(Dimension::to_string).collect::<Vec<_>>().join(",")),
            None => f.write_str("[...]"),
        }
    }
}
