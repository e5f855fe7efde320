//! Inputs: from files as people save them, or random.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use luffer::files::{self, Array};
use luffer::{Dims, ElementType, Model, Port, Result, Session, Tensor};
use luffer_hlo::{ensure, invalid};
use luffer_jit::samples::{Samples, list};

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
        let samples = Samples { shapes: &self.shape, is_allowed: self.random_inputs };
        samples.complete(session.inputs(), fit_all(session.inputs(), given)?)
    }
}

/// Takes the array of each port that has one.
pub fn fit_all(ports: &[Port], given: &mut Vec<(String, Array)>) -> Result<Vec<Option<Tensor>>> {
    let take = |port: &Port| {
        let array = given.iter().position(|(name, _)| *name == port.name).map(|at| given.remove(at).1);
        array.map(|array| fit(array, port)).transpose().map_err(|error| error.at(format_args!("input '{}'", port.name)))
    };
    ports.iter().map(take).collect()
}

/// Arrays under the names of the model's tensors, its inputs first. Those without a name take the free inputs in order.
pub fn name_all(arrays: Vec<Array>, model: &Model) -> Result<Vec<(String, Array)>> {
    let ports = model.inputs();
    let arrays = files::containers::assemble(arrays, ports)?;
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
