//! Inputs: from files as people save them, or random.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use luffer::files::{self, Array};
use luffer::{Dimension, Dims, ElementType, Model, Port, Result, Session, Shape, Tensor};
use luffer_hlo::{ensure, invalid};
use luffer_jit::names::abridged;
use luffer_runtime::Allocator;

use crate::command::compare::reals;
use crate::command::parse;

#[derive(clap::Args, Default)]
pub struct InputArgs {
    /// Arrays by name (.npz, .safetensors), or one array (.npy, an ONNX tensor .pb); may repeat
    #[arg(long, short, value_name = "[NAME=]FILE")]
    pub input: Vec<PathBuf>,
    /// Make up the inputs that are not given
    #[arg(long)]
    pub random_inputs: bool,
    /// The shape of a random input, or the size of a symbolic dimension; may repeat
    #[arg(long, value_name = "NAME=1x128", value_parser = parse::named_dims)]
    pub shape: Vec<(String, Dims)>,
}

impl InputArgs {
    pub fn read(&self) -> Result<Vec<Array>> {
        let mut all = Vec::new();
        for (name, path) in self.input.iter().map(|argument| split_name(argument)) {
            let mut arrays = files::read(path)?;
            if let Some(name) = name {
                if arrays.len() != 1 {
                    arrays.retain(|array| array.name.as_deref() == Some(name));
                }
                ensure!(arrays.len() == 1, "{}: expected one array, or one named '{name}'", path.display());
                arrays[0].name = Some(name.into());
            }
            all.extend(arrays);
        }
        Ok(all)
    }

    /// A tensor for each of the session's inputs.
    pub fn complete(&self, session: &Session, given: &mut Vec<(String, Array)>) -> Result<Vec<Tensor>> {
        let ports = session.inputs();
        let mut tensors = Vec::new();
        for port in ports {
            let array = given.iter().position(|(name, _)| *name == port.name).map(|at| given.remove(at).1);
            let fitted = array.map(|array| fit(array, port)).transpose();
            tensors.push(fitted.map_err(|error| error.at(format_args!("input '{}'", port.name)))?);
        }
        let symbols = self.symbols(ports, &tensors)?;
        let mut random = fastrand::Rng::with_seed(0);
        let make_up = |(tensor, port): (Option<Tensor>, &Port)| match tensor {
            Some(tensor) => Ok(tensor),
            None if self.random_inputs => random_tensor(self.shape_of(port, &symbols)?, &mut random),
            None => Err(invalid!(
                "input '{}' ({}) is missing; give it with --input, or use --random-inputs",
                port.name,
                port.declared
            )),
        };
        tensors.into_iter().zip(ports).map(make_up).collect()
    }

    fn dims_of(&self, name: &str) -> Option<&Dims> {
        self.shape.iter().find(|(key, _)| key == name).map(|(_, dims)| dims)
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
        for (name, sizes) in self.shape.iter().filter(|(name, _)| ports.iter().all(|port| port.name != *name)) {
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

/// Arrays under the names of the model's tensors, its inputs first. Those without a name take the free inputs in order.
pub fn name_all(arrays: Vec<Array>, model: &Model) -> Result<Vec<(String, Array)>> {
    let ports = model.inputs();
    let taken: Vec<_> = arrays.iter().filter_map(|array| array.name.clone()).collect();
    let mut free = ports.iter().map(|port| port.name.clone()).filter(|name| !taken.contains(name));
    let mut named = BTreeMap::new();
    for array in arrays {
        let name = array.name.clone().or_else(|| free.next());
        let name = name.ok_or_else(|| invalid!("there are more arrays than inputs; {}", list(ports)))?;
        let position = ports.iter().position(|port| port.name == name);
        let is_interior = || model.graph().is_some_and(|graph| graph.find(&name).is_ok());
        if position.is_none() && !is_interior() {
            // What was meant is likely among those that are not given.
            let (present, absent): (Vec<_>, Vec<_>) =
                ports.iter().cloned().partition(|port| taken.contains(&port.name));
            return Err(invalid!("no input is named '{name}'; {}", list(&[absent, present].concat())));
        }
        let earlier = named.insert((position.unwrap_or(usize::MAX), name.clone()), array);
        ensure!(earlier.is_none(), "input '{name}' is given twice");
    }
    Ok(named.into_iter().map(|((_, name), array)| (name, array)).collect())
}

fn list(ports: &[Port]) -> String {
    let described = ports.iter().map(|port| format!("'{}' ({})", port.name, port.declared));
    format!("the model takes {}", if ports.is_empty() { "nothing".into() } else { abridged(described) })
}

/// Refuses two shapes for one name, of which only one could count.
pub fn check_shapes<T: PartialEq>(shapes: &[(String, T)], spell: fn(&T) -> String) -> Result<()> {
    let mut seen = BTreeMap::new();
    for (name, dims) in shapes {
        let earlier = seen.insert(name, dims).unwrap_or(dims);
        ensure!(
            earlier == dims,
            "--shape: expected one shape for '{name}', found {} and {}",
            spell(earlier),
            spell(dims)
        );
    }
    Ok(())
}

/// Both names and paths may hold `=`, so it prefers the split whose file exists.
fn split_name(argument: &Path) -> (Option<&str>, &Path) {
    let Some(text) = argument.to_str().filter(|_| !argument.exists()) else { return (None, argument) };
    let splits = || text.match_indices('=').map(|(at, _)| (Some(&text[..at]), Path::new(&text[at + 1..])));
    splits().find(|(_, path)| path.exists()).or_else(|| splits().next()).unwrap_or((None, argument))
}

/// Converts between types of one kind, as long as every value fits.
fn fit(array: Array, port: &Port) -> Result<Tensor> {
    let Some(wanted) = port.declared.element else { return Ok(array.tensor) };
    let tensor = array.typed(wanted)?;
    let found = tensor.element();
    let alike = [ElementType::is_integer, ElementType::is_float, ElementType::is_complex];
    if found == wanted || !alike.iter().any(|is| is(found) && is(wanted)) {
        return Ok(tensor);
    }
    let converted = tensor.convert(wanted)?;
    let (before, after) = (reals(&tensor)?, reals(&converted)?);
    let is_lost = |(before, after): (&f64, &f64)| match wanted.is_integer() {
        true => before != after,
        false => before.is_finite() != after.is_finite(),
    };
    if let Some((value, _)) = before.iter().zip(&after).find(|&pair| is_lost(pair)) {
        return Err(invalid!("expected {wanted}, found {found} with the value {value:?}, which does not fit"));
    }
    tell!("note: input '{}' was converted from {found} to {wanted}", port.name);
    Ok(converted)
}

/// Floats lie in [-1, 1). Integers are 0 or 1, which suits indices and masks alike.
fn random_tensor(shape: Shape, random: &mut fastrand::Rng) -> Result<Tensor> {
    const CHUNK: usize = 4096;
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
