//! Sequences and maps, which the protocol lacks. One travels as a vector of strings: each item of a sequence, or the one
//! map, in JSON. A map is an object, and a tensor is `{"shape": […], "data": […]}`.

use std::collections::BTreeMap;

use luffer::{ElementType, Shape, Tensor, TensorType};
use serde::Deserialize;
use serde_json::value::{RawValue, Serializer};
use serde_json::{Map, Value, json};

use super::json::{flat, read_data};
use crate::refusal::{Result, refusal};

pub fn encode(value: &Tensor) -> Result<Tensor> {
    let items: Vec<_> = match value.items() {
        Ok(items) => items.collect(),
        Err(_) if value.element() == ElementType::Map => vec![value],
        Err(_) => return Ok(value.clone()),
    };
    let texts = items.iter().map(|item| Ok(to_json(item)?.to_string())).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::from_strings(&[texts.len()], texts)?)
}

fn to_json(value: &Tensor) -> Result<Value> {
    let data = |tensor| match flat(tensor, Serializer) {
        Ok(Value::Array(values)) => Ok(values),
        _ => Err(refusal!(Unsupported, "{} cannot be sent in a container", tensor.shape())),
    };
    let Ok((keys, values)) = value.entries() else { return Ok(json!({ "shape": value.dims(), "data": data(value)? })) };
    let keys = data(keys)?.into_iter().map(|key| key.as_str().map_or_else(|| key.to_string(), String::from));
    Ok(keys.zip(data(values)?).collect::<Map<_, _>>().into())
}

pub fn decode(sent: Tensor, declared: &TensorType) -> Result<Tensor> {
    match &declared.parts[..] {
        [] => Ok(sent),
        [item] => {
            Ok(Tensor::sequence(sent.strings()?.iter().map(|text| from_json(text, item)).collect::<Result<Vec<_>>>()?))
        }
        _ => match sent.strings()? {
            [text] => from_json(text, declared),
            _ => Err(refusal!(Invalid, "expected one string for {declared}, found {}", sent.shape())),
        },
    }
}

#[derive(Deserialize)]
struct Item<'a> {
    shape: Vec<usize>,
    #[serde(borrow)]
    data: &'a RawValue,
}

fn from_json(text: &str, declared: &TensorType) -> Result<Tensor> {
    let malformed = |error: serde_json::Error| refusal!(Invalid, "expected {declared} in JSON: {error}");
    let shape = |declared: &TensorType, dims: &[usize]| Shape::new(declared.element.unwrap_or(ElementType::F32), dims);
    let [keys, values] = &declared.parts[..] else {
        let item: Item = serde_json::from_str(text).map_err(malformed)?;
        return read_data(shape(declared, &item.shape), item.data.get());
    };
    let entries: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(malformed)?;
    let dims = [entries.len()];
    let listed = serde_json::to_string(&Vec::from_iter(entries.values())).map_err(malformed)?;
    let keys = match keys.element {
        Some(ElementType::String) => Tensor::from_strings(&dims, entries.keys())?,
        _ => {
            let number = |key: &String| {
                key.parse::<i64>().map_err(|_| refusal!(Invalid, "expected an integer as a key, found {key:?}"))
            };
            Tensor::vector(entries.keys().map(number).collect::<Result<_>>()?).convert(shape(keys, &dims).element)?
        }
    };
    Ok(Tensor::map(keys, read_data(shape(values, &dims), &listed)?)?)
}
