//! What a model declares about a tensor before any value is seen.

use std::fmt;
use std::sync::Arc;

use luffer_hlo::{Dims, ElementType, Result, Shape, Tensor, ensure};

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
    /// Of a sequence, the type of its items. Of a map, those of its vectors of keys and of values.
    pub parts: Vec<TensorType>,
    /// Whether [`Tensor::absent`] may stand in its place.
    pub is_optional: bool,
}

impl TensorType {
    /// A type whose element type and rank are known.
    pub fn new(element: ElementType, dims: impl IntoIterator<Item = Dimension>) -> Self {
        Self { element: Some(element), dims: Some(dims.into_iter().collect()), ..Self::default() }
    }

    /// The type of a sequence of any length.
    pub fn sequence(item: Self) -> Self {
        Self { parts: vec![item], ..Self::new(ElementType::Sequence, [Dimension::Unknown]) }
    }

    /// The type of a map.
    pub fn map(keys: ElementType, values: ElementType) -> Self {
        let vector = |element| Self::new(element, [Dimension::Unknown]);
        Self { parts: vec![vector(keys), vector(values)], ..vector(ElementType::Map) }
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
        self.is_optional && shape.element == ElementType::Absent
            || self.element.is_none_or(|element| element == shape.element)
                && self.dims.as_ref().is_none_or(|d| d.len() == shape.rank() && d.iter().zip(&shape.dims).all(fits))
    }

    /// As [`accepts`](Self::accepts), with what a container holds too. The error says where they differ.
    #[doc(hidden)]
    pub fn check(&self, value: &Tensor) -> Result<()> {
        ensure!(self.accepts(value.shape()), "expected {self}, found {}", value.shape());
        match (value.element(), &self.parts[..]) {
            (ElementType::Sequence, [item]) => {
                // Exporters declare the sizes of one item for all.
                let item = Self { dims: None, ..item.clone() };
                let check =
                    |(position, found)| item.check(found).map_err(|error| error.at(format_args!("item {position}")));
                value.items()?.enumerate().try_for_each(check)
            }
            (ElementType::Map, [keys, values]) => {
                let found = value.entries()?;
                keys.check(found.0).map_err(|error| error.at("its keys"))?;
                values.check(found.1).map_err(|error| error.at("its values"))
            }
            _ => Ok(()),
        }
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
        let name = |declared: &Self| declared.element.map_or("?", ElementType::name);
        match &self.parts[..] {
            _ if self.is_optional => return write!(f, "optional<{}>", Self { is_optional: false, ..self.clone() }),
            [item] => return write!(f, "sequence<{item}>"),
            [keys, values] => return write!(f, "map<{},{}>", name(keys), name(values)),
            _ => f.write_str(name(self))?,
        }
        match &self.dims {
            Some(dims) => write!(f, "[{}]", dims.iter().map(Dimension::to_string).collect::<Vec<_>>().join(",")),
            None => f.write_str("[...]"),
        }
    }
}
