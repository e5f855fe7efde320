//! Run-time sizes: what they are called, which of them a user has declared, and the ranges that they are cut into.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use luffer_graph::Dimension;
use luffer_hlo::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::Port;
use crate::names::abridged;

/// The range whose code serves `size`. Sizes 0 and 1 stand alone.
///
/// Tiles and the workspace are chosen for a range's top, so ranges are narrow. Small sizes, whose runs end sooner than
/// a compile, share wider ones. A batch is the first of several dimensions, and each step of it is more work.
pub fn class(size: usize, is_batch: bool) -> RangeInclusive<usize> {
    let small: &[usize] = if is_batch { &[0, 1, 4, 16, 64, 256] } else { &[0, 1, 8, 32, 128, 512] };
    let mut least = 0;
    for &most in small {
        if size <= most {
            return least..=most;
        }
        least = most + 1;
    }
    let most = size.checked_next_power_of_two().unwrap_or(usize::MAX);
    most / 2 + 1..=most
}

/// The same for a size that grows step by step, as a decoder's cache does. It would soon leave a narrow range, and most
/// of a step's work does not depend on it.
pub fn class_of_growing(size: usize) -> RangeInclusive<usize> {
    if (2..=512).contains(&size) { 2..=512 } else { class(size, false) }
}

/// The classes within `range`, in order.
pub fn classes(range: RangeInclusive<usize>, is_batch: bool) -> impl Iterator<Item = RangeInclusive<usize>> {
    let (least, most) = range.into_inner();
    let starting = move |size: usize| (size <= most).then(|| size..=most.min(*class(size, is_batch).end()));
    std::iter::successors(starting(least), move |last| starting(last.end().checked_add(1)?))
}

pub fn is_batch(axis: usize, rank: usize) -> bool {
    axis == 0 && rank > 1
}

impl Port {
    pub(crate) fn dimension(&self, axis: usize) -> &Dimension {
        self.declared.dims.as_ref().and_then(|dims| dims.get(axis)).unwrap_or(&Dimension::Unknown)
    }

    pub(crate) fn is_open(&self, axis: usize) -> bool {
        !matches!(self.dimension(axis), Dimension::Fixed(_))
    }

    pub(crate) fn symbol(&self, axis: usize) -> Option<&str> {
        if let Dimension::Symbol(symbol) = self.dimension(axis) { Some(symbol) } else { None }
    }

    /// The dimension's symbol, or else its place, as in `x[1]`.
    pub(crate) fn name_of(&self, axis: usize) -> String {
        self.symbol(axis).map_or_else(|| format!("{}[{axis}]", self.name), String::from)
    }
}

/// [`SessionOptions::dynamic`](crate::SessionOptions::dynamic), checked against a model's inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dynamic(Vec<(String, Option<usize>)>);

impl Dynamic {
    pub fn new(sizes: &[(String, Option<usize>)], inputs: &[Port]) -> Result<Self> {
        let mut open = Vec::new();
        for port in inputs.iter().filter(|_| !sizes.is_empty()) {
            let axes = (0..port.declared.dims.as_ref().map_or(0, Vec::len)).filter(|&axis| port.is_open(axis));
            for name in axes.map(|axis| port.name_of(axis)) {
                if !open.contains(&name) {
                    open.push(name);
                }
            }
        }
        for (name, _) in sizes {
            let is_own = |port: &Port| {
                port.name == *name || place(name).is_some_and(|(input, axis)| input == port.name && port.is_open(axis))
            };
            let quoted = open.iter().map(|name| format!("'{name}'"));
            let choices = if open.is_empty() { "none".into() } else { abridged(quoted) };
            ensure!(
                open.contains(name) || inputs.iter().any(is_own),
                "no input or open dimension is named '{name}'; the model's open dimensions are {choices}"
            );
        }
        Ok(Self(sizes.to_vec()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The range that serves `size`, if that dimension is declared. Without an axis, it is one of the input's values.
    pub fn range(
        &self,
        port: &Port,
        axis: Option<usize>,
        size: usize,
        is_batch: bool,
    ) -> Option<RangeInclusive<usize>> {
        let means = |name: &str| match axis {
            None => name == port.name,
            Some(axis) if !port.is_open(axis) => false,
            Some(axis) => {
                name == port.name || port.symbol(axis) == Some(name) || place(name) == Some((&port.name, axis))
            }
        };
        let usual = class(size, is_batch);
        Some(match self.0.iter().rfind(|(name, _)| means(name))?.1 {
            Some(most) if (2..=most).contains(&size) => 2..=most,
            Some(most) if size > most => *usual.start().max(&(most + 1))..=*usual.end(),
            _ => usual,
        })
    }
}

/// The input and the axis in a name such as `x[1]`.
fn place(name: &str) -> Option<(&str, usize)> {
    let (input, axis) = name.strip_suffix(']')?.rsplit_once('[')?;
    Some((input, axis.parse().ok()?))
}

/// What a signature says of one size that its model leaves open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedSize {
    pub name: String,
    pub least: usize,
    pub most: usize,
}

impl NamedSize {
    /// Such as `8` or `33..128`.
    pub fn value(&self) -> String {
        span(self.least as i64, self.most as i64)
    }
}

impl Display for NamedSize {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.name, self.value())
    }
}

/// A range with both its ends, as the command line has it.
pub(crate) fn span(least: i64, most: i64) -> String {
    if least == most { least.to_string() } else { format!("{least}..{most}") }
}

pub fn spell_spans(spans: &[RangeInclusive<usize>], separator: &str) -> String {
    spans.iter().map(|sizes| span(*sizes.start() as i64, *sizes.end() as i64)).collect::<Vec<_>>().join(separator)
}

/// A size or a range with both its ends, such as `8` or `1..256`.
pub fn parse_span(text: &str) -> Option<RangeInclusive<usize>> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    Some(least.trim().parse().ok()?..=most.trim().parse().ok()?).filter(|span| !span.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_cover_a_range_once() {
        assert!(classes(0..=1100, false).eq([
            0..=0,
            1..=1,
            2..=8,
            9..=32,
            33..=128,
            129..=512,
            513..=1024,
            1025..=1100
        ]));
        assert!(classes(3..=65, true).eq([3..=4, 5..=16, 17..=64, 65..=65]));
        assert!((0..2000).all(|size| class(size, true).contains(&size) && class(size, false).contains(&size)));
    }
}
