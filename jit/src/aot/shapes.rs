//! The shapes of a model's inputs, from what it declares and what the build adds.

use luffer_graph::Dimension;
use luffer_hlo::{Result, Shape, ensure, invalid};

use crate::names::abridged;
use crate::{Model, Port};

/// Sizes by the name of an input, or of a symbolic dimension.
pub(super) type Shapes = Vec<(String, Vec<usize>)>;

/// The shape of each input. A size that is given for one input also settles the dimensions that share its symbol.
///
/// Later layers, and later entries of a layer, override earlier ones.
pub(super) fn settle(model: &Model, inputs: &[Port], layers: [&[(String, Vec<usize>)]; 2]) -> Result<Vec<Shape>> {
    let mut settled: Vec<_> = inputs.iter().map(|port| port.declared.clone()).collect();
    for layer in layers {
        let mut explicit = Vec::new();
        for (name, sizes) in layer {
            // A graph's tensor may go by an alias.
            let name =
                model.graph().and_then(|graph| Some(&*graph.tensor(graph.find(name).ok()?).name)).unwrap_or(name);
            let mut ports = inputs.iter().chain(model.inputs());
            let symbols: Vec<_> = match ports.clone().find(|port| port.name == name) {
                Some(port) => symbols(port).filter_map(|(axis, symbol)| Some((symbol, *sizes.get(axis)?))).collect(),
                None if ports.any(|port| symbols(port).any(|(_, symbol)| symbol == name)) => {
                    ensure!(sizes.len() == 1, "expected one size for the dimension '{name}', found {sizes:?}");
                    vec![(name, sizes[0])]
                }
                None => {
                    let taken = abridged(inputs.iter().map(|port| format!("'{}' ({})", port.name, port.declared)));
                    return Err(invalid!("no input or dimension is named '{name}'; the model takes {taken}"));
                }
            };
            for (port, settled) in inputs.iter().zip(&mut settled) {
                for (axis, symbol) in self::symbols(port) {
                    let size = symbols.iter().find(|(other, _)| *other == symbol);
                    if let Some((dimension, &(_, size))) =
                        settled.dims.as_mut().and_then(|dims| dims.get_mut(axis)).zip(size)
                    {
                        *dimension = Dimension::Fixed(size);
                    }
                }
            }
            explicit.extend(inputs.iter().position(|port| port.name == name).map(|input| (input, sizes)));
        }
        for (input, sizes) in explicit {
            settled[input].dims = Some(sizes.iter().copied().map(Dimension::Fixed).collect());
        }
    }
    let shape = |(Port { name, declared }, settled): (&Port, luffer_graph::TensorType)| {
        let element = declared.element.ok_or_else(|| invalid!("input '{name}' has no declared type"))?;
        let example = vec!["1"; declared.dims.as_ref().map_or(2, Vec::len)].join("x");
        let open = || invalid!("input '{name}' is {declared}; give its sizes, as in --shape {name}={example}");
        let shape = Shape { element, dims: settled.fixed_dims().ok_or_else(open)? };
        ensure!(declared.accepts(&shape), "input '{name}': expected {declared}, found {shape}");
        shape.check_limits().map(|()| shape)
    };
    inputs.iter().zip(settled).map(shape).collect()
}

/// Each symbolic dimension's position and name.
fn symbols(port: &Port) -> impl Iterator<Item = (usize, &str)> {
    port.declared.dims.iter().flatten().enumerate().filter_map(|(axis, dimension)| match dimension {
        Dimension::Symbol(symbol) => Some((axis, &**symbol)),
        _ => None,
    })
}
