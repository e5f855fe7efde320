//! The sizes of a model's inputs, from what it declares and what the build adds.

use std::ops::RangeInclusive;

use luffer_graph::Dimension;
use luffer_hlo::size::Symbol;
use luffer_hlo::{ElementType, Result, Shape, Size, Sizes, ensure, invalid};

use crate::names::abridged;
use crate::sizes::{is_batch, spell_spans};
use crate::{Model, Port};

/// The sizes that a dimension may have.
pub(super) type Span = RangeInclusive<usize>;

/// Sizes by the name of an input, or of a symbolic dimension.
pub(super) type Shapes = Vec<(String, Vec<Span>)>;

/// A size that each call gives.
pub(super) struct Range {
    /// The dimension's symbol, or else its input's name and its axis, as in `x_1`.
    pub name: String,
    pub sizes: Span,
    pub is_batch: bool,
}

/// A function's inputs, in terms of its ranges.
pub(super) struct Settled {
    pub ranges: Vec<Range>,
    pub inputs: Vec<(ElementType, Sizes)>,
}

impl Range {
    pub fn symbol(&self, index: usize) -> Symbol {
        Symbol { index: index as u32, least: *self.sizes.start() as i64, most: *self.sizes.end() as i64 }
    }
}

/// A size that is given for one input also settles the dimensions that share its symbol.
///
/// Later layers, and later entries of a layer, override earlier ones.
pub(super) fn settle(model: &Model, inputs: &[Port], layers: [&[(String, Vec<Span>)]; 2]) -> Result<Settled> {
    let fixed = |dimension: &Dimension| if let &Dimension::Fixed(size) = dimension { Some(size..=size) } else { None };
    let declared = |port: &Port| Some(port.declared.dims.as_ref()?.iter().map(fixed).collect());
    let mut spans: Vec<Option<Vec<Option<Span>>>> = inputs.iter().map(declared).collect();
    for layer in layers {
        let mut explicit = Vec::new();
        for (name, sizes) in layer {
            // A graph's tensor may go by an alias.
            let name =
                model.graph().and_then(|graph| Some(&*graph.tensor(graph.find(name).ok()?).name)).unwrap_or(name);
            let given = symbols_given(model, inputs, name, sizes)?;
            for (port, spans) in inputs.iter().zip(&mut spans) {
                for (axis, symbol) in symbols(port) {
                    let size = given.iter().find(|(other, _)| *other == symbol);
                    if let Some((span, &(_, size))) = spans.as_mut().and_then(|spans| spans.get_mut(axis)).zip(size) {
                        *span = Some(size.clone());
                    }
                }
            }
            explicit.extend(inputs.iter().position(|port| port.name == name).map(|input| (input, sizes)));
        }
        for (input, sizes) in explicit {
            spans[input] = Some(sizes.iter().cloned().map(Some).collect());
        }
    }
    let mut settled = Settled { ranges: Vec::new(), inputs: Vec::new() };
    for (port, spans) in inputs.iter().zip(spans) {
        settled.add(port, spans.and_then(|spans| spans.into_iter().collect()))?;
    }
    Ok(settled)
}

/// The symbolic dimensions that one entry settles.
fn symbols_given<'a>(
    model: &'a Model,
    inputs: &'a [Port],
    name: &'a str,
    sizes: &'a [Span],
) -> Result<Vec<(&'a str, &'a Span)>> {
    let mut ports = inputs.iter().chain(model.inputs());
    match ports.clone().find(|port| port.name == name) {
        Some(port) => Ok(symbols(port).filter_map(|(axis, symbol)| Some((symbol, sizes.get(axis)?))).collect()),
        None if ports.any(|port| symbols(port).any(|(_, symbol)| symbol == name)) => {
            ensure!(
                sizes.len() == 1,
                "expected one size for the dimension '{name}', found [{}]",
                spell_spans(sizes, ", ")
            );
            Ok(vec![(name, &sizes[0])])
        }
        None => {
            let taken = abridged(inputs.iter().map(|port| format!("'{}' ({})", port.name, port.declared)));
            Err(invalid!("no input or dimension is named '{name}'; the model takes {taken}"))
        }
    }
}

impl Settled {
    fn add(&mut self, port: &Port, spans: Option<Vec<Span>>) -> Result<()> {
        let Port { name, declared } = port;
        let element = declared.element.ok_or_else(|| invalid!("input '{name}' has no declared type"))?;
        let example = vec!["1"; declared.dims.as_ref().map_or(2, Vec::len)].join("x");
        let open = || invalid!("input '{name}' is {declared}; give its sizes, as in --shape {name}={example}");
        let spans = spans.ok_or_else(open)?;
        for end in [Span::start, Span::end] {
            let shape = Shape { element, dims: spans.iter().map(|span| *end(span)).collect() };
            let is_valid = declared.accepts(&shape) && !spans.iter().any(Span::is_empty);
            ensure!(is_valid, "input '{name}': expected {declared}, found {element}[{}]", spell_spans(&spans, ","));
            shape.check_limits()?;
        }
        let sizes = (0..spans.len()).map(|axis| self.size(port, &spans, axis)).collect();
        self.inputs.push((element, sizes));
        Ok(())
    }

    fn size(&mut self, port: &Port, spans: &[Span], axis: usize) -> Size {
        let sizes = spans[axis].clone();
        if sizes.start() == sizes.end() {
            return (*sizes.start()).into();
        }
        // Inputs that disagree on a symbol's range do not share it.
        let is_free = |name: &&str| self.ranges.iter().all(|range| range.name != *name || range.sizes == sizes);
        let name = port.symbol(axis).filter(is_free).map_or_else(|| format!("{}_{axis}", port.name), String::from);
        let known = self.ranges.iter().position(|range| range.name == name && range.sizes == sizes);
        let index = known.unwrap_or_else(|| {
            self.ranges.push(Range { name, sizes, is_batch: is_batch(axis, spans.len()) });
            self.ranges.len() - 1
        });
        self.ranges[index].symbol(index).into()
    }
}

/// Each symbolic dimension's position and name.
fn symbols(port: &Port) -> impl Iterator<Item = (usize, &str)> {
    (0..port.declared.dims.as_ref().map_or(0, Vec::len)).filter_map(|axis| Some((axis, port.symbol(axis)?)))
}
