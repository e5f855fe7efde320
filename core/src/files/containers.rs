//! Sequences and maps in files, which hold only arrays.

use luffer_hlo::invalid;
use std::collections::BTreeMap;

use super::Array;
use crate::{ElementType, Port, Result, Tensor, TensorType};

/// The arrays within a value, each with its name.
pub fn parts<'a>(name: &str, value: &'a Tensor) -> Vec<(String, &'a Tensor)> {
    if let Ok(items) = value.items() {
        return items.enumerate().flat_map(|(position, item)| parts(&format!("{name}/{position}"), item)).collect();
    }
    match value.entries() {
        Ok((keys, values)) => vec![(format!("{name}/keys"), keys), (format!("{name}/values"), values)],
        Err(_) if value.element() == ElementType::Absent => Vec::new(),
        Err(_) => vec![(name.into(), value)],
    }
}

/// Replaces the [`parts`] of each port that is a container by the whole.
pub fn assemble(mut arrays: Vec<Array>, ports: &[Port]) -> Result<Vec<Array>> {
    for Port { name, declared, .. } in ports.iter().filter(|port| !port.declared.parts.is_empty()) {
        let prefix = format!("{name}/");
        let is_part = |array: &mut Array| array.name.as_ref().is_some_and(|name| name.starts_with(&prefix));
        let mut parts =
            arrays.extract_if(.., is_part).map(|part| (part.name.unwrap_or_default(), part.tensor)).collect();
        let whole = take(&mut parts, name, declared)?;
        if let Some(stray) = parts.keys().next() {
            return Err(invalid!("array '{stray}' has no place in {declared}"));
        }
        arrays.extend(whole.map(|tensor| Array { name: Some(name.clone()), tensor, is_raw: false }));
    }
    Ok(arrays)
}

fn take(parts: &mut BTreeMap<String, Tensor>, name: &str, declared: &TensorType) -> Result<Option<Tensor>> {
    match &declared.parts[..] {
        [] => Ok(parts.remove(name)),
        [item] => {
            let items = (0..).map_while(|position| take(parts, &format!("{name}/{position}"), item).transpose());
            let items = items.collect::<Result<Vec<_>>>()?;
            Ok((!items.is_empty()).then(|| Tensor::sequence(items)))
        }
        _ => match ["keys", "values"].map(|part| parts.remove(&format!("{name}/{part}"))) {
            [Some(keys), Some(values)] => Tensor::map(keys, values).map(Some),
            [None, None] => Ok(None),
            _ => Err(invalid!("expected both '{name}/keys' and '{name}/values'")),
        },
    }
}
