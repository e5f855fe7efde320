//! Which tensors are no numbers. That is settled as a graph is built, since it decides which nodes can be in clusters.

use std::collections::BTreeMap;

use luffer_hlo::{ElementType, Result, Tensor};
use rustc_hash::FxHashMap;

use crate::helpers::check_limit;
use crate::{Node, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kind {
    /// Its elements, or those of its items, are strings.
    pub is_text: bool,
    /// It may be a sequence, a map or an empty optional.
    pub is_container: bool,
}

impl Kind {
    pub const NUMBERS: Self = Self { is_text: false, is_container: false };
    pub const TEXT: Self = Self { is_text: true, is_container: false };
    pub const CONTAINER: Self = Self { is_text: false, is_container: true };

    pub fn of(declared: &TensorType) -> Self {
        let is_text = declared.element == Some(ElementType::String);
        let own = Self { is_text, is_container: declared.is_optional || !declared.parts.is_empty() };
        declared.parts.last().map_or(own, |inner| own.or(Self::of(inner)))
    }

    /// The kind of a tensor that may be either.
    pub fn or(self, other: Self) -> Self {
        Self { is_text: self.is_text || other.is_text, is_container: self.is_container || other.is_container }
    }
}

/// The kind of a node's output, from its position and the kinds of the node's inputs.
pub type KindRule = fn(&Node, &[Kind], usize) -> Kind;

/// What an op does with inputs that are no numbers.
#[derive(Clone, Copy)]
pub enum HostValues {
    Refused,
    /// It only moves or compares elements, so it runs on [`Interned`] strings.
    Interned(KindRule),
    Taken(KindRule),
}

/// Numbers for the strings of some tensors. They order as the strings do, and the empty string is 0, so that an op which
/// fills with zeros fills with that.
pub struct Interned<'a> {
    strings: Vec<&'a str>,
    numbers: FxHashMap<&'a str, u64>,
}

impl<'a> Interned<'a> {
    pub fn new(tensors: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let all = tensors.into_iter().filter_map(|tensor| tensor.strings().ok()).flatten().map(String::as_str);
        let mut numbers: FxHashMap<_, _> = all.chain([""]).map(|text| (text, 0)).collect();
        let ordered: BTreeMap<_, _> = numbers.iter_mut().map(|(&text, number)| (text, number)).collect();
        let assign = |(rank, (text, number)): (u64, (_, &mut u64))| {
            *number = rank;
            text
        };
        Self { strings: (0..).zip(ordered).map(assign).collect(), numbers }
    }

    /// A tensor of numbers stays as it is.
    pub fn encode(&self, tensor: &Tensor) -> Result<Tensor> {
        let Ok(strings) = tensor.strings() else { return Ok(tensor.clone()) };
        Tensor::from_vec(tensor.dims(), strings.iter().map(|text| self.numbers[&**text]).collect())
    }

    pub fn decode(&self, numbers: &Tensor) -> Result<Tensor> {
        let text = |&number: &u64| self.strings.get(number as usize).copied();
        let values = numbers.values::<u64>()?;
        check_text_size(values.iter().filter_map(text).map(str::len))?;
        Tensor::from_strings(numbers.dims(), values.iter().filter_map(text))
    }
}

/// Takes the lengths of the strings that an op is about to make. Each copy has memory of its own, so a small
/// input can stand for any amount.
pub fn check_text_size(lengths: impl Iterator<Item = usize>) -> Result<()> {
    const MAX_BYTES: usize = 1 << 32;
    let bytes = lengths.map(|length| length + size_of::<String>()).fold(0, usize::saturating_add);
    check_limit("a number of bytes of strings", bytes, MAX_BYTES).map(drop)
}

#[cfg(test)]
mod tests {
    use luffer_hlo::ErrorKind;

    use super::*;

    #[test]
    fn many_copies_of_a_long_string_are_refused() {
        let long = Tensor::from_strings(&[], ["a".repeat(1 << 20)]).unwrap();
        let copies = |count| Interned::new([&long]).decode(&Tensor::vector(vec![1_u64; count]));
        assert_eq!(copies(2).unwrap().strings().unwrap()[1].len(), 1 << 20);
        assert_eq!(copies(1 << 20).unwrap_err().kind, ErrorKind::Limit);
    }
}
