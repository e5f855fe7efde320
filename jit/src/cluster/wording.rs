//! Signatures, for people. One that is too long for a line is said by the sizes that its model leaves open.

use luffer_graph::Argument;
use luffer_hlo::Size;

use super::Signature;
use crate::Port;
use crate::names::abridged;
use crate::sizes::{NamedSize, span};

/// The most characters that are still read input by input.
const LINE: usize = 100;

impl Signature {
    /// Every input, as in `ids: i64[1,33..128], axes: i64[1] = [2]`.
    pub fn describe(&self, ports: &[Port]) -> String {
        let parts = ports.iter().zip(&self.arguments).map(|(port, it)| format!("{}: {}", port.name, show(it)));
        parts.chain(self.profiled.then(|| "profiled".into())).collect::<Vec<_>>().join(", ")
    }

    /// The description if it is short, and otherwise such as `batch = 1, length = 33..128`.
    pub fn summarize(&self, ports: &[Port]) -> String {
        let whole = self.describe(ports);
        if whole.len() <= LINE {
            return whole;
        }
        let constants = ports.iter().zip(&self.arguments);
        let constants = constants.filter_map(|(port, it)| Some(format!("{} = {}", port.name, values(it)?)));
        let parts: Vec<_> = self.sizes(ports).iter().map(NamedSize::to_string).chain(constants).collect();
        let inputs = ports.iter().zip(&self.arguments).map(|(port, it)| format!("{}: {}", port.name, show(it)));
        let summary = if parts.is_empty() { abridged(inputs) } else { abridged(parts.iter()) };
        summary + if self.profiled { ", profiled" } else { "" }
    }

    /// The dimensions that the model leaves open. A symbol comes once, unless the inputs disagree on it.
    pub fn sizes(&self, ports: &[Port]) -> Vec<NamedSize> {
        let mut sizes: Vec<NamedSize> = Vec::new();
        for (port, argument) in ports.iter().zip(&self.arguments) {
            for (axis, (least, most)) in dimensions(argument).into_iter().enumerate() {
                let size = NamedSize { name: port.name_of(axis), least: least as usize, most: most as usize };
                match sizes.iter().find(|other| other.name == size.name) {
                    _ if !port.is_open(axis) => {}
                    None => sizes.push(size),
                    Some(other) if *other == size => {}
                    Some(_) => sizes.push(NamedSize { name: format!("{}[{axis}]", port.name), ..size }),
                }
            }
        }
        sizes
    }

    /// How it differs from an earlier signature: by the input if one has changed, and otherwise by the sizes.
    pub fn difference(&self, earlier: &Self, ports: &[Port]) -> String {
        let pairs = ports.iter().zip(self.arguments.iter().zip(&earlier.arguments));
        let changed: Vec<_> = pairs.filter(|(_, (now, was))| now != was && show(now) != show(was)).collect();
        let mut parts = Vec::new();
        for &(port, (now, was)) in &changed {
            let sizes = [now, was].map(dimensions);
            let is_alike = now.shape().element == was.shape().element && sizes[0].len() == sizes[1].len();
            let axes = (0..sizes[0].len()).filter(|&axis| is_alike && sizes[0][axis] != sizes[1][axis]);
            let is_named = axes.clone().all(|axis| port.symbol(axis).is_some());
            if axes.clone().count() == 0 || !is_named || changed.len() == 1 && self.describe(ports).len() <= LINE {
                parts.push(format!("{}: {}, was {}", port.name, show(now), show(was)));
                continue;
            }
            for axis in axes {
                let [now, was] = [&sizes[0], &sizes[1]].map(|sizes| span(sizes[axis].0, sizes[axis].1));
                let part = format!("{} = {now}, was {was}", port.name_of(axis));
                if !parts.contains(&part) {
                    parts.push(part);
                }
            }
        }
        const SHOWN: usize = 4;
        if parts.len() > SHOWN {
            parts[SHOWN] = format!("and {} more", parts.len() - SHOWN);
            parts.truncate(SHOWN + 1);
        }
        if self.profiled != earlier.profiled {
            parts.push(if self.profiled { "profiled" } else { "no longer profiled" }.into());
        }
        if parts.is_empty() {
            // Long constants are shown only in part, and ranges without their conditions.
            let pairs = ports.iter().zip(self.arguments.iter().zip(&earlier.arguments));
            let other =
                pairs.filter(|(_, (now, was))| now != was).map(|(port, _)| format!("{}: other values", port.name));
            return other.take(1).next().unwrap_or_else(|| "other conditions on the same ranges".into());
        }
        parts.join("; ")
    }
}

/// The least and the most of each.
fn dimensions(argument: &Argument) -> Vec<(i64, i64)> {
    match argument {
        Argument::Sized { sizes, .. } => sizes.iter().map(bounds).collect(),
        _ => argument.shape().dims.iter().map(|&size| (size as i64, size as i64)).collect(),
    }
}

fn bounds(size: &Size) -> (i64, i64) {
    let (least, most) = size.bounds();
    (least.max(0), most.max(0))
}

fn show(argument: &Argument) -> String {
    let dims: Vec<_> = dimensions(argument).into_iter().map(|(least, most)| span(least, most)).collect();
    let shape = format!("{}[{}]", argument.shape().element, dims.join(","));
    values(argument).map_or_else(|| shape.clone(), |values| format!("{shape} = {values}"))
}

/// The first elements, if they are part of the signature.
fn values(argument: &Argument) -> Option<String> {
    const SHOWN: usize = 8;
    let mut values: Vec<_> = match argument {
        Argument::Shape(_) | Argument::Sized { .. } => return None,
        Argument::Sizes { values, .. } => {
            values.iter().map(Size::bounds).map(|(least, most)| span(least, most)).collect()
        }
        Argument::Constant(tensor) => match tensor.element().integer_range() {
            Some(_) => tensor.to_i64s().iter().take(SHOWN).map(i64::to_string).collect(),
            None => tensor.to_f64s().iter().take(SHOWN).map(f64::to_string).collect(),
        },
    };
    values.extend((argument.shape().count() > SHOWN).then(|| "…".into()));
    Some(format!("[{}]", values.join(", ")))
}
