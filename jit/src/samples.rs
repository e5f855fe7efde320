//! Made-up inputs, for timing a model and for compiling it ahead of its first request.

use std::collections::BTreeMap;
use std::sync::Arc;

use luffer_graph::Dimension;
use luffer_hlo::{Dims, ElementType, Result, Shape, Tensor, ensure, invalid};
use luffer_runtime::Allocator;

use crate::Port;
use crate::names::abridged;

pub struct Samples<'a> {
    /// Those of inputs, and the sizes of symbolic dimensions.
    pub shapes: &'a [(String, Dims)],
    /// Whether an input may be made up at all.
    pub is_allowed: bool,
}

impl Samples<'_> {
    /// A tensor for each port: the one that is given, or a random one.
    pub fn complete(&self, ports: &[Port], given: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        let symbols = self.symbols(ports, &given)?;
        let mut random = fastrand::Rng::with_seed(0);
        let make_up = |(tensor, port): (Option<Tensor>, &Port)| match tensor {
            Some(tensor) => Ok(tensor),
            None if port.declared.is_optional => Ok(Tensor::absent()),
            None if self.is_allowed && port.declared.element == Some(ElementType::Sequence) => Ok(Tensor::sequence([])),
            None if self.is_allowed => random_tensor(self.shape_of(port, &symbols)?, &mut random),
            None => Err(invalid!(
                "input '{}' ({}) is missing; give it with --input, or use --random-inputs",
                port.name,
                port.declared
            )),
        };
        given.into_iter().zip(ports).map(make_up).collect()
    }

    fn dims_of(&self, name: &str) -> Option<&Dims> {
        self.shapes.iter().find(|(key, _)| key == name).map(|(_, dims)| dims)
    }

    /// The size of each symbolic dimension that an input or `--shape` settles.
    fn symbols<'a>(&self, ports: &'a [Port], tensors: &[Option<Tensor>]) -> Result<BTreeMap<&'a str, Option<usize>>> {
        let mut symbols = BTreeMap::new();
        for (port, tensor) in ports.iter().zip(tensors) {
            let dims = tensor.as_ref().map(Tensor::dims).or_else(|| Some(self.dims_of(&port.name)?));
            for (position, dimension) in port.declared.dims.iter().flatten().enumerate() {
                if let Dimension::Symbol(symbol) = dimension {
                    let size = dims.and_then(|dims| dims.get(position)).or_else(|| self.dims_of(symbol)?.first());
                    let known: &mut Option<usize> = symbols.entry(&**symbol).or_default();
                    *known = known.or(size.copied());
                }
            }
        }
        for (name, sizes) in self.shapes.iter().filter(|(name, _)| ports.iter().all(|port| port.name != *name)) {
            ensure!(symbols.contains_key(&**name), "--shape: no input or dimension is named '{name}'; {}", list(ports));
            ensure!(sizes.len() == 1, "--shape: expected one size for the dimension '{name}', found {sizes:?}");
        }
        Ok(symbols)
    }

    fn shape_of(&self, port: &Port, symbols: &BTreeMap<&str, Option<usize>>) -> Result<Shape> {
        let Port { name, declared, .. } = port;
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => Some(*size),
            Dimension::Symbol(symbol) => symbols[&**symbol],
            _ => None,
        };
        let dims = self.dims_of(name).cloned().or_else(|| declared.dims.as_ref()?.iter().map(size).collect());
        let example = || vec!["1"; declared.dims.as_ref().map_or(2, Vec::len)].join("x");
        let open = || invalid!("input '{name}' is {declared}; give its sizes, as in --shape {name}={}", example());
        let element =
            declared.element.ok_or_else(|| invalid!("input '{name}' has no declared type; give it with --input"))?;
        Ok(Shape { element, dims: dims.ok_or_else(open)? })
    }
}

/// What a model takes, for a message.
pub fn list(ports: &[Port]) -> String {
    let described = ports.iter().map(|port| format!("'{}' ({})", port.name, port.declared));
    format!("the model takes {}", if ports.is_empty() { "nothing".into() } else { abridged(described) })
}

/// Floats lie in [-1, 1). Integers are 0 or 1, which suits indices and masks alike. Strings are empty.
fn random_tensor(shape: Shape, random: &mut fastrand::Rng) -> Result<Tensor> {
    const CHUNK: usize = 4096;
    if shape.element == ElementType::String {
        shape.with_element(ElementType::U8).check_limits()?;
        return Tensor::from_strings(&shape.dims, std::iter::repeat_n("", shape.count()));
    }
    shape.check_limits()?;
    let element = shape.element;
    let mut next = || if element.integer_range().is_some() { random.u8(0..2).into() } else { 2.0 * random.f64() - 1.0 };
    let mut buffer = Arc::new(Allocator::default()).allocate_lasting(shape.bytes())?;
    for chunk in buffer.as_mut_slice().chunks_mut(CHUNK * element.bytes()) {
        let values = Tensor::vector((0..chunk.len() / element.real().bytes()).map(|_| next()).collect::<Vec<f64>>());
        chunk.copy_from_slice(values.convert(element.real())?.bytes());
    }
    Tensor::new(shape, buffer)
}
