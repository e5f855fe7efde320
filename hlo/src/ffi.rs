//! A call of a handler of XLA's foreign function interface, as the configuration of a custom call.

use crate::{ElementType, Result, Shape, Tensor, invalid};

/// The target of every such custom call.
pub const TARGET: &str = "xla_ffi";
/// The most elements of an attribute.
pub(crate) const MAX_ELEMENTS: usize = 1 << 24;
/// How deep dictionaries may nest.
const MAX_DEPTH: usize = 100;

#[derive(Debug, PartialEq)]
pub struct Call {
    pub name: String,
    pub attributes: Dictionary,
    /// `(operand, result)`: the handler finds the operand in the result's memory.
    pub aliases: Vec<(usize, usize)>,
}

/// In the order of the names.
pub type Dictionary = Vec<(String, Attribute)>;

#[derive(Debug, PartialEq)]
pub enum Attribute {
    /// A scalar or a vector.
    Numbers(Tensor),
    Text(Vec<u8>),
    Dictionary(Dictionary),
}

impl Call {
    /// A list of fields, each after its length. A number is a field of decimal digits.
    pub fn to_bytes(&self) -> Vec<u8> {
        let aliases =
            self.aliases.iter().flat_map(|&(operand, result)| [operand, result].map(|n| n.to_string().into()));
        joined([self.name.clone().into(), encoded(&self.attributes)].into_iter().chain(aliases))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = || {
            let fields = split(bytes)?;
            let ([name, attributes], aliases) = fields.split_first_chunk()?;
            let alias = |pair: &[&[u8]]| Some((parsed(pair[0])?, parsed(pair.get(1)?)?));
            let aliases = aliases.chunks(2).map(alias).collect::<Option<_>>()?;
            Some(Self { name: parsed(name)?, attributes: decoded(attributes, MAX_DEPTH)?, aliases })
        };
        read().ok_or_else(|| invalid!("expected the description of a foreign call"))
    }
}

/// Each entry is a name, a kind and a content.
fn encoded(dictionary: &Dictionary) -> Vec<u8> {
    joined(dictionary.iter().flat_map(|(name, value)| {
        let (kind, content) = match value {
            Attribute::Numbers(x) => {
                (format!("{}{}", x.element(), if x.dims().is_empty() { "" } else { "[]" }), x.bytes().into())
            }
            Attribute::Text(text) => ("text".into(), text.clone()),
            Attribute::Dictionary(inner) => ("dictionary".into(), encoded(inner)),
        };
        [name.clone().into(), kind.into(), content]
    }))
}

fn decoded(bytes: &[u8], depth: usize) -> Option<Dictionary> {
    let entry = |fields: &[&[u8]]| {
        let &[name, kind, content] = fields else { return None };
        let value = match str::from_utf8(kind).ok()? {
            "text" => Attribute::Text(content.into()),
            "dictionary" => Attribute::Dictionary(decoded(content, depth.checked_sub(1)?)?),
            kind => {
                let element = *ElementType::ALL.iter().find(|it| it.name() == kind.trim_end_matches("[]"))?;
                let dims: &[usize] = if kind.ends_with("[]") { &[content.len() / element.bytes()] } else { &[] };
                Attribute::Numbers(Tensor::new(Shape::new(element, dims), content.to_vec()).ok()?)
            }
        };
        Some((parsed(name)?, value))
    };
    split(bytes)?.chunks(3).map(entry).collect()
}

fn joined(fields: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    fields.flat_map(|field| (field.len() as u64).to_le_bytes().into_iter().chain(field)).collect()
}

fn split(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let length = bytes.split_off(..size_of::<u64>())?.try_into().ok()?;
        fields.push(bytes.split_off(..usize::try_from(u64::from_le_bytes(length)).ok()?)?);
    }
    Some(fields)
}

fn parsed<T: std::str::FromStr>(field: &[u8]) -> Option<T> {
    str::from_utf8(field).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_comes_back_from_its_bytes_and_not_from_fewer() {
        let inner = vec![("sizes".into(), Attribute::Numbers(Tensor::vector(vec![3_i16, -4])))];
        let attributes = vec![
            ("inner".into(), Attribute::Dictionary(inner)),
            ("label".into(), Attribute::Text(vec![0, 0xff])),
            ("scale".into(), Attribute::Numbers(Tensor::scalar(0.5_f32))),
        ];
        let call = Call { name: "scale".into(), attributes, aliases: vec![(1, 0)] };
        let bytes = call.to_bytes();
        assert_eq!(Call::from_bytes(&bytes).unwrap(), call);
        assert!(Call::from_bytes(&bytes[..bytes.len() - 1]).is_err());
    }
}
