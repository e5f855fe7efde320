//! Typed attributes, and a reader that notices which ones an op never looked at.

use std::cell::Cell;
use std::sync::Arc;

use luffer_hlo::{ElementType, Result, Tensor, invalid, unsupported};

#[cfg(feature = "tflite")]
use crate::tflite::Operator;
use crate::{Graph, TensorType};

/// Defines [`Attribute`], with a conversion from each variant's payload.
macro_rules! attributes {
    ($($(#[$only:meta])? $variant:ident($payload:ty) $description:literal,)*) => {
        #[derive(Clone, Debug)]
        pub enum Attribute { $($(#[$only])? $variant($payload),)* }

        impl Attribute {
            fn description(&self) -> &'static str {
                match self { $($(#[$only])? Self::$variant(_) => $description,)* }
            }
        }

        $($(#[$only])? impl From<$payload> for Attribute {
            fn from(payload: $payload) -> Self {
                Self::$variant(payload)
            }
        })*
    };
}

attributes! {
    Int(i64) "an integer",
    Float(f32) "a float",
    String(String) "a string",
    Element(ElementType) "an element type",
    Type(TensorType) "a tensor type",
    Tensor(Tensor) "a tensor",
    Graph(Arc<Graph>) "a graph",
    Ints(Vec<i64>) "a list of integers",
    Floats(Vec<f32>) "a list of floats",
    Strings(Vec<String>) "a list of strings",
    Elements(Vec<ElementType>) "a list of element types",
    Types(Vec<TensorType>) "a list of tensor types",
    Graphs(Vec<Arc<Graph>>) "a list of graphs",
    #[cfg(feature = "tflite")]
    Operator(Arc<Operator>) "a TFLite operator",
}

impl Attribute {
    pub fn graphs(&self) -> &[Arc<Graph>] {
        match self {
            Self::Graph(graph) => std::slice::from_ref(graph),
            Self::Graphs(graphs) => graphs,
            _ => &[],
        }
    }
}

impl From<bool> for Attribute {
    fn from(flag: bool) -> Self {
        Self::Int(flag.into())
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

/// A Rust type as which an attribute can be read.
pub trait FromAttribute<'a>: Sized {
    const EXPECTED: &'static str;

    fn from_attribute(attribute: &'a Attribute) -> Option<Self>;
}

macro_rules! readable {
    ($($rust:ty, $expected:literal: $($pattern:pat $(if $guard:expr)? => $value:expr),*;)*) => {
        $(impl<'a> FromAttribute<'a> for $rust {
            const EXPECTED: &'static str = $expected;

            fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
                use Attribute::*;
                match attribute {
                    $($pattern $(if $guard)? => Some($value),)*
                    _ => None,
                }
            }
        })*
    };
}

// Some formats do not say of what an empty list is a list; their readers give `Ints`.
readable! {
    i64, "an integer": Int(value) => *value;
    usize, "an integer that is not negative": Int(value) if *value >= 0 => *value as usize;
    bool, "an integer": Int(value) => *value != 0;
    f32, "a float": Float(value) => *value;
    &'a str, "a string": String(text) => text.as_str();
    ElementType, "an element type": Element(element) => *element;
    &'a TensorType, "a tensor type": Type(declared) => declared;
    &'a Tensor, "a tensor": Tensor(tensor) => tensor;
    &'a Arc<Graph>, "a graph": Graph(graph) => graph;
    &'a [i64], "a list of integers": Ints(list) => &list[..];
    &'a [f32], "a list of floats": Floats(list) => &list[..], Ints(list) if list.is_empty() => &[];
    &'a [String], "a list of strings": Strings(list) => &list[..], Ints(list) if list.is_empty() => &[];
    &'a [ElementType], "a list of element types": Elements(list) => &list[..], Ints(list) if list.is_empty() => &[];
    &'a [TensorType], "a list of tensor types": Types(list) => &list[..], Ints(list) if list.is_empty() => &[];
    &'a [Arc<Graph>], "a list of graphs": Graphs(list) => &list[..];
}

#[cfg(feature = "tflite")]
readable! {
    &'a Operator, "a TFLite operator": Operator(operator) => &**operator;
}

/// A node's attributes as its lowering or kernel sees them. One that stays unread is an error.
pub struct Attributes<'a> {
    list: &'a [(String, Attribute)],
    /// One bit for each attribute in `list`.
    read: Cell<u128>,
}

impl<'a> Attributes<'a> {
    pub const MAX_COUNT: usize = u128::BITS as usize;

    pub(crate) fn new(list: &'a [(String, Attribute)]) -> Self {
        Self { list, read: Cell::new(0) }
    }

    /// The attribute, whatever its type.
    pub fn raw(&self, name: &str) -> Option<&'a Attribute> {
        let position = self.list.iter().take(Self::MAX_COUNT).position(|(key, _)| key == name)?;
        self.read.set(self.read.get() | 1 << position);
        Some(&self.list[position].1)
    }

    pub fn get<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let mistyped = |found: &Attribute| {
            invalid!("expected attribute '{name}' to be {}, found {}", T::EXPECTED, found.description())
        };
        self.raw(name).map(|attribute| T::from_attribute(attribute).ok_or_else(|| mistyped(attribute))).transpose()
    }

    pub fn or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    pub fn require<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| invalid!("attribute '{name}' is missing"))
    }

    /// What a string attribute picks from `choices`. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let found = self.or(name, choices[0].0)?;
        choices.iter().find(|(text, _)| *text == found).map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(text, _)| *text).collect();
            invalid!("expected attribute '{name}' to be one of {}, found '{found}'", names.join(", "))
        })
    }

    /// Accepts attributes that cannot change the result.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.raw(name);
        }
    }

    pub(crate) fn check_all_read(&self) -> Result<()> {
        match self.list.get(self.read.get().trailing_ones() as usize) {
            Some((name, _)) => Err(unsupported!("attribute '{name}' is not supported")),
            None => Ok(()),
        }
    }
}
