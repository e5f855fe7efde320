//! From tensors to maps, and back.

use luffer_hlo::{ElementType, Result, Tensor, ensure};
use rustc_hash::FxHashMap;

use super::{class_labels, required_table};
use crate::helpers::*;
use crate::onnx::ops::{host_op, strings};
use crate::{Call, Kind, Node, OpDefinition};

pub fn ops() -> Vec<OpDefinition> {
    let cast = |node: &Node, _: &[Kind], _| {
        if node.attrs().get("cast_to") == Ok(Some("TO_STRING")) { Kind::TEXT } else { Kind::NUMBERS }
    };
    vec![
        host_op("ZipMap", |_, _, _| Kind::CONTAINER, zip),
        host_op("DictVectorizer", strings::MOVED, vectorize),
        host_op("CastMap", cast, cast_map),
    ]
}

fn zip(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let labels = class_labels(&call.attrs)?;
    let is_row = matches!(*x.dims(), [count] | [_, count] if labels.dims() == [count]);
    ensure!(is_row, "expected rows of {} scores, found {}", labels.dims()[0], x.shape());
    let map = |row: &[f32]| Tensor::map(labels.clone(), Tensor::vector(row.to_vec()));
    Ok(vec![Tensor::sequence(x.values::<f32>()?.chunks(labels.dims()[0]).map(map).collect::<Result<Vec<_>>>()?)])
}

/// A row with the value at each position, or `filler` where there is none.
fn row(values: &Tensor, positions: impl ExactSizeIterator<Item = Option<usize>>, filler: &str) -> Result<Vec<Tensor>> {
    let dims = [1, positions.len()];
    let width = values.element().bytes();
    if let Ok(strings) = values.strings() {
        return Ok(vec![Tensor::from_strings(&dims, positions.map(|at| at.map_or(filler, |at| &strings[at])))?]);
    }
    let zero = vec![0; width];
    let bytes = positions.flat_map(|at| at.map_or(&zero[..], |at| &values.bytes()[at * width..][..width]));
    Ok(vec![Tensor::new(values.shape().with_dims(&dims), bytes.copied().collect::<Vec<_>>())?])
}

fn vectorize(call: &Call) -> Result<Vec<Tensor>> {
    let (keys, values) = call.input(0)?.entries()?;
    let vocabulary = required_table(&call.attrs, &["string_vocabulary", "int64_vocabulary"])?;
    ensure!(
        keys.element() == vocabulary.element(),
        "expected keys of {}, found {}",
        vocabulary.element(),
        keys.element()
    );
    let [keys, vocabulary] = [keys, &vocabulary].map(|keys| strings::convert(keys, ElementType::String));
    let (keys, vocabulary) = (keys?, vocabulary?);
    let positions: FxHashMap<_, _> = keys.strings()?.iter().zip(0..).collect();
    row(values, vocabulary.strings()?.iter().map(|word| positions.get(word).copied()), "")
}

fn cast_map(call: &Call) -> Result<Vec<Tensor>> {
    let (keys, values) = call.input(0)?.entries()?;
    let types = [("TO_FLOAT", ElementType::F32), ("TO_STRING", ElementType::String), ("TO_INT64", ElementType::I64)];
    let values = strings::convert(values, call.attrs.choice("cast_to", &types)?)?;
    let positions: std::collections::BTreeMap<i64, usize> = keys.values()?.iter().copied().zip(0..).collect();
    let length = check_limit("max_map", call.attrs.or("max_map", 1)?, 1 << 26)?;
    match call.attrs.choice("map_form", &[("DENSE", false), ("SPARSE", true)])? {
        true => row(&values, (0..length).map(|key| positions.get(&(key as i64)).copied()), "0.f"),
        false => row(&values, positions.into_values().map(Some), ""),
    }
}
