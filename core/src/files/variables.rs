//! Checkpoints of a model's variables.

use std::collections::BTreeMap;
use std::path::Path;

use luffer_graph::gradient::STATE_PREFIX;
use luffer_hlo::{ensure, invalid};

use super::{fill, read, write};
use crate::{Model, Result};

/// Writes every variable under its name, as [`write`] does: whole or not at all.
pub fn save_variables(model: &Model, path: impl AsRef<Path>) -> Result<()> {
    let names = model.variable_names();
    ensure!(!names.is_empty(), "the model has no variables to save");
    let values = names.iter().map(|name| model.variable(name)?.read()).collect::<Result<Vec<_>>>()?;
    write(path, &names.into_iter().zip(&values).collect::<Vec<_>>())
}

/// Gives the variables the values in a file. If any is missing, unknown or of another shape, none changes.
///
/// An optimizer's own, whose names start with `train:`, may be missing from either.
pub fn load_variables(model: &Model, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let named = read(path)?.into_iter().map(|array| (array.name.clone().unwrap_or_default(), array));
    let mut arrays: BTreeMap<_, _> = named.collect();
    let mut assignments = Vec::new();
    let mut check = || {
        for name in model.variable_names() {
            let Some(array) = arrays.remove(name) else {
                ensure!(name.starts_with(STATE_PREFIX), "variable '{name}' is missing");
                continue;
            };
            let variable = model.variable(name)?;
            let expected = variable.read()?.shape().clone();
            let value = array.typed(expected.element).map_err(|error| error.at(format_args!("'{name}'")))?;
            ensure!(*value.shape() == expected, "expected {expected} as '{name}', found {}", value.shape());
            // A copy, so that the file may change.
            assignments.push((variable, fill(expected, &mut value.bytes())?));
        }
        let unknown = arrays.keys().find(|name| !name.starts_with(STATE_PREFIX));
        unknown.map_or(Ok(()), |name| Err(invalid!("no variable is named '{name}'")))
    };
    check().map_err(|error| error.at(path.display()))?;
    assignments.into_iter().try_for_each(|(variable, value)| variable.assign(value))
}
