//! Host values: strings, sequences, maps and empty optionals. They travel as tensors without bytes, so that whatever
//! passes tensors passes them too. No HLO value has their types.

use std::any::Any;
use std::fmt::{self, Formatter};

use rpds::VectorSync;

use crate::{ElementType, Result, Shape, Storage, Tensor, ensure, invalid};

#[derive(PartialEq)]
pub(crate) enum Host {
    Strings(Vec<String>),
    /// Persistent, so that a loop which appends takes linear time.
    Items(VectorSync<Tensor>),
    Entries([Tensor; 2]),
    Absent,
}

impl Storage for Host {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Tensor {
    /// Takes `strings` in row-major order.
    pub fn from_strings(dims: &[usize], strings: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let shape = Shape::new(ElementType::String, dims);
        let strings = Vec::from_iter(strings.into_iter().map(Into::into));
        shape.check_size()?;
        ensure!(
            strings.len() == shape.count(),
            "expected {} strings for {shape}, found {}",
            shape.count(),
            strings.len()
        );
        Ok(Self::deferred(shape, Host::Strings(strings)))
    }

    /// The elements, which must be strings.
    pub fn strings(&self) -> Result<&[String]> {
        match self.storage_as() {
            Some(Host::Strings(strings)) => Ok(strings),
            _ => Err(invalid!("expected strings, found {}", self.shape())),
        }
    }

    /// A sequence. Its one size is its length.
    pub fn sequence(items: impl IntoIterator<Item = Self>) -> Self {
        Self::of_items(items.into_iter().collect())
    }

    /// The items of a sequence.
    pub fn items(&self) -> Result<impl ExactSizeIterator<Item = &Self>> {
        Ok(self.list()?.iter())
    }

    #[doc(hidden)]
    pub fn item(&self, position: usize) -> Result<&Self> {
        self.list()?.get(position).ok_or_else(|| invalid!("position {position} is outside {}", self.shape()))
    }

    /// A sequence with one more item.
    #[doc(hidden)]
    pub fn appended(&self, item: Self) -> Result<Self> {
        Ok(Self::of_items(self.list()?.push_back(item)))
    }

    /// A map, of a vector of keys and a vector of as many values. Its one size is that number.
    pub fn map(keys: Self, values: Self) -> Result<Self> {
        let is_key = keys.element().is_integer() || keys.element() == ElementType::String;
        ensure!(
            is_key && keys.dims().len() == 1,
            "expected a vector of integers or strings as keys, found {}",
            keys.shape()
        );
        ensure!(keys.dims() == values.dims(), "expected {} values, found {}", keys.dims()[0], values.shape());
        Ok(Self::deferred(keys.shape().with_element(ElementType::Map), Host::Entries([keys, values])))
    }

    /// The keys and the values of a map.
    pub fn entries(&self) -> Result<(&Self, &Self)> {
        match self.storage_as() {
            Some(Host::Entries([keys, values])) => Ok((keys, values)),
            _ => Err(invalid!("expected a map, found {}", self.shape())),
        }
    }

    /// An optional value that is empty. One that holds a value is that value.
    pub fn absent() -> Self {
        Self::deferred(Shape::scalar(ElementType::Absent), Host::Absent)
    }

    fn of_items(items: VectorSync<Self>) -> Self {
        Self::deferred(Shape::new(ElementType::Sequence, &[items.len()]), Host::Items(items))
    }

    fn list(&self) -> Result<&VectorSync<Self>> {
        match self.storage_as() {
            Some(Host::Items(items)) => Ok(items),
            _ => Err(invalid!("expected a sequence, found {}", self.shape())),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = match self {
            Self::Strings(strings) => strings.iter().map(|text| format!("{text:?}")).collect(),
            Self::Items(items) => items.iter().map(Tensor::to_string).collect(),
            Self::Entries([keys, values]) => vec![format!("{keys}: {values}")],
            Self::Absent => Vec::new(),
        };
        write!(f, "{{{}}}", parts.join(", "))
    }
}
