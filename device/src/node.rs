//! What a kernel may know of the node that it was created for.

use luffer_hlo::{Result, Tensor, invalid};

/// An attribute of a node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum AttributeValue {
    Int(i64),
    Float(f32),
    String(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Tensor(Tensor),
}

macro_rules! conversions {
    ($($rust:ty => $variant:ident),*) => {$(
        impl From<$rust> for AttributeValue {
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(i64 => Int, f32 => Float, &str => String, Vec<i64> => Ints, Vec<f32> => Floats, Tensor => Tensor);

/// A node, as a kernel's constructor and a shape function see it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NodeInfo {
    pub name: String,
    /// With the defaults that the op's schema gives.
    pub attributes: Vec<(String, AttributeValue)>,
    pub output_count: usize,
}

macro_rules! getters {
    ($($getter:ident -> $rust:ty, $expected:literal, $pattern:pat => $value:expr;)*) => {$(
        #[doc = concat!("The attribute `name`, which must be ", $expected, ".")]
        pub fn $getter(&self, name: &str) -> Result<$rust> {
            match self.attribute(name) {
                Some($pattern) => Ok($value),
                Some(other) => Err(invalid!("expected attribute '{name}' to be {}, found {other:?}", $expected)),
                None => Err(invalid!("attribute '{name}' is missing")),
            }
        }
    )*};
}

impl NodeInfo {
    /// The attribute `name`, whatever its type.
    pub fn attribute(&self, name: &str) -> Option<&AttributeValue> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    getters! {
        int -> i64, "an integer", AttributeValue::Int(value) => *value;
        float -> f32, "a float", AttributeValue::Float(value) => *value;
        string -> &str, "a string", AttributeValue::String(text) => text;
        ints -> &[i64], "a list of integers", AttributeValue::Ints(list) => list;
        floats -> &[f32], "a list of floats", AttributeValue::Floats(list) => list;
        tensor -> &Tensor, "a tensor", AttributeValue::Tensor(tensor) => tensor;
    }
}
