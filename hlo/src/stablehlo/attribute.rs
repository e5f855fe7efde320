//! Attributes, and typed ways to read them.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::ir::Name;
use super::nesting::check_depth;
use super::sdy::{Annotation, Mesh};
use crate::error::check_limit;
use crate::{Dims, ElementType, Error, Result, Shape, Tensor, ensure, invalid, narrow};

pub(super) type Integers = SmallVec<[i64; 4]>;

/// The longest list of integers that an op can need: a pair for each dimension.
pub(super) const MAX_INTEGERS: usize = 2 * Shape::MAX_RANK;

/// A file can refer to one attribute many times, so whatever may be large is shared.
#[derive(Clone, Debug)]
pub(super) enum Attribute {
    /// Also a boolean. An unsigned number keeps its bits.
    Integer(i64, ElementType),
    Float(f64, ElementType),
    /// A keyword, a case of an enumeration or a symbol.
    Word(Name),
    String(Arc<[u8]>),
    Integers(Integers),
    /// `depth` counts the levels of lists and dictionaries. References can stack more than a reader recurses over.
    List {
        items: Arc<[Attribute]>,
        depth: usize,
    },
    Dictionary {
        entries: Arc<Attributes>,
        depth: usize,
    },
    Dense(Arc<Dense>),
    Mesh(Arc<Mesh>),
    Sharding(Arc<Annotation>),
    /// What no lowering reads.
    Opaque,
}

/// A constant tensor.
#[derive(Debug)]
pub(super) struct Dense {
    pub shape: Shape,
    /// Has that shape, or is the scalar that fills it.
    pub data: Tensor,
}

impl Dense {
    /// From little-endian elements, one element for a splat, or booleans packed eight to a byte.
    pub fn from_bytes(shape: Shape, mut bytes: Vec<u8>) -> Result<Self> {
        let (element, count) = (shape.element, shape.count());
        if element == ElementType::Bool && bytes.len() == count.div_ceil(8) && !matches!(bytes[..], [0 | 0xff]) {
            bytes = (0..count).map(|bit| bytes[bit / 8] >> (bit % 8) & 1).collect();
        }
        narrow::from_host(element, &mut bytes);
        let stored = if bytes.len() == element.bytes() && count != 1 { Shape::scalar(element) } else { shape.clone() };
        Ok(Self { data: Tensor::new(stored, bytes)?, shape })
    }
}

impl Attribute {
    pub fn of_integer(integer: i64) -> Self {
        Self::Integer(integer, ElementType::I64)
    }

    pub fn of_items(items: Vec<Self>) -> Result<Self> {
        Ok(Self::List { depth: Self::depth_around(items.iter())?, items: items.into() })
    }

    pub fn of_entries(entries: Attributes) -> Result<Self> {
        let depth = Self::depth_around(entries.0.iter().map(|(_, value)| value))?;
        Ok(Self::Dictionary { depth, entries: entries.into() })
    }

    fn depth_around<'a>(parts: impl Iterator<Item = &'a Self>) -> Result<usize> {
        let depths = parts.map(|part| match part {
            Self::List { depth, .. } | Self::Dictionary { depth, .. } => *depth,
            _ => 0,
        });
        let depth = 1 + depths.max().unwrap_or(0);
        check_depth(depth).map(|()| depth)
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Integer(..) => "an integer",
            Self::Float(..) => "a float",
            Self::Word(_) | Self::String(_) => "a word",
            Self::Integers(_) | Self::List { .. } => "a list",
            Self::Dictionary { .. } => "a dictionary",
            Self::Dense(_) => "a tensor",
            Self::Mesh(_) | Self::Sharding(_) | Self::Opaque => "an attribute of another kind",
        }
    }

    /// The integers of a list, of a list of lists, or of a tensor.
    pub fn integers(&self) -> Option<Integers> {
        match self {
            Self::Integers(integers) => Some(integers.clone()),
            Self::List { items, .. } if items.len() <= MAX_INTEGERS => {
                items.iter().try_fold(Integers::new(), |mut all, row| {
                    match row {
                        Self::Integer(integer, _) => all.push(*integer),
                        Self::Integers(integers) => all.extend_from_slice(integers),
                        _ => return None,
                    }
                    (all.len() <= MAX_INTEGERS).then_some(all)
                })
            }
            Self::Dense(dense) if dense.shape.count() <= MAX_INTEGERS => {
                dense.shape.element.integer_range()?;
                let stored = dense.data.to_i64s();
                Some(if let [splat] = stored[..] { smallvec![splat; dense.shape.count()] } else { stored[..].into() })
            }
            _ => None,
        }
    }

    pub fn word(&self) -> Option<&str> {
        match self {
            Self::Word(word) => Some(word),
            Self::String(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn list(&self) -> Option<&[Self]> {
        if let Self::List { items, .. } = self { Some(items) } else { None }
    }

    pub fn sharding(&self) -> Option<&Annotation> {
        if let Self::Sharding(annotation) = self { Some(annotation) } else { None }
    }

    pub fn dictionary(&self) -> Option<&Attributes> {
        if let Self::Dictionary { entries, .. } = self { Some(entries) } else { None }
    }
}

/// An op's attributes under their generic names. Dimension numbers are spread into their fields, as in VHLO.
#[derive(Clone, Debug, Default)]
pub(super) struct Attributes(pub Vec<(Name, Attribute)>);

impl Attributes {
    /// Ops can share one dictionary in a file, and each gets a copy.
    const MAX_COUNT: usize = 256;

    pub fn check_limit(&self) -> Result<()> {
        check_limit("attributes of an op", self.0.len(), Self::MAX_COUNT)
    }

    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|(key, _)| **key == *name).map(|(_, attribute)| attribute)
    }

    /// Reads an attribute through `view`; one that is absent has the default, if there is one.
    fn read<'a, T>(
        &'a self,
        name: &str,
        expected: &str,
        default: Option<T>,
        view: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<T> {
        let mismatch = |found: &str| -> Error { invalid!("expected {expected} for `{name}`, found {found}") };
        match self.get(name) {
            Some(attribute) => view(attribute).ok_or_else(|| mismatch(attribute.kind())),
            None => default.ok_or_else(|| mismatch("no such attribute")),
        }
    }

    pub fn integer(&self, name: &str, default: Option<i64>) -> Result<i64> {
        self.read(
            name,
            "an integer",
            default,
            |found| if let Attribute::Integer(n, _) = found { Some(*n) } else { None },
        )
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.integer(name, Some(0))? != 0)
    }

    pub fn size(&self, name: &str, default: Option<i64>) -> Result<usize> {
        Ok(sizes(name, &[self.integer(name, default)?])?[0])
    }

    pub fn float(&self, name: &str, default: Option<f64>) -> Result<f64> {
        self.read(name, "a number", default, |found| match found {
            Attribute::Float(float, _) => Some(*float),
            Attribute::Integer(integer, _) => Some(*integer as f64),
            _ => None,
        })
    }

    pub fn word<'a>(&'a self, name: &str, default: Option<&'a str>) -> Result<&'a str> {
        self.read(name, "a word", default, Attribute::word)
    }

    /// An absent list is empty.
    pub fn integers(&self, name: &str) -> Result<Integers> {
        self.read(name, "a short list of integers", Some(Integers::new()), Attribute::integers)
    }

    pub fn sizes(&self, name: &str) -> Result<Dims> {
        sizes(name, &self.integers(name)?)
    }

    /// A list of `count` integers, which are all `default` if it is absent or empty.
    pub fn integers_or(&self, name: &str, count: usize, default: i64) -> Result<Integers> {
        let found = self.integers(name)?;
        ensure!(found.is_empty() || found.len() == count, "expected {count} numbers in `{name}`, found {found:?}");
        Ok(if found.is_empty() { smallvec![default; count] } else { found })
    }

    pub fn dense(&self, name: &str) -> Result<&Dense> {
        self.read(name, "a tensor", None, |found| match found {
            Attribute::Dense(dense) => Some(&**dense),
            _ => None,
        })
    }
}

pub(super) fn sizes(what: &str, integers: &[i64]) -> Result<Dims> {
    ensure!(integers.iter().all(|&integer| integer >= 0), "expected `{what}` not to be negative, found {integers:?}");
    Ok(integers.iter().map(|&integer| integer as usize).collect())
}
