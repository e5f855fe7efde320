//! The bodies of REST: JSON, which Triton's binary tensors may follow.

use std::fmt;

use bytes::Bytes;
use luffer::{Shape, Tensor};
use serde::de::{self, DeserializeSeed, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::tensor::{self, Filling, Scalar, Shapes};
use super::{Request, Response, SequenceId, Step, check_count, check_extensions, timeout};
use crate::refusal::{Result, refusal};

#[derive(Deserialize)]
struct Body<'a> {
    id: Option<String>,
    parameters: Option<Box<Parameters>>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<Output>>,
}

#[derive(Deserialize)]
struct Input<'a> {
    name: String,
    shape: Vec<i64>,
    datatype: String,
    parameters: Option<Box<Parameters>>,
    /// The type that says how to read it may come after it.
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    parameters: Option<Box<Parameters>>,
}

/// Those of a request, an input or an output. Any others are ignored.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    sequence_id: Option<SequenceId>,
    sequence_start: bool,
    sequence_end: bool,
    timeout: Option<u64>,
    binary_data_output: bool,
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    classification: u64,
    shared_memory_region: Option<IgnoredAny>,
}

impl Parameters {
    fn checked(parameters: Option<Box<Self>>) -> Result<Self> {
        let parameters = parameters.map_or_else(Self::default, |parameters| *parameters);
        check_extensions(|name| match name {
            "classification" => parameters.classification > 0,
            _ => parameters.shared_memory_region.is_some(),
        })?;
        Ok(parameters)
    }
}

/// Which outputs are wanted as binary tensors.
pub struct Binary {
    by_default: bool,
    by_position: Vec<bool>,
}

impl Binary {
    fn has(&self, position: usize) -> bool {
        *self.by_position.get(position).unwrap_or(&self.by_default)
    }

    /// About how long the JSON of a response is.
    pub fn text_bytes(&self, response: &Response) -> usize {
        let as_text = response.outputs.iter().enumerate().filter(|&(position, _)| !self.has(position));
        as_text.map(|(_, (_, tensor))| 3 * tensor.shape().bytes()).sum()
    }
}

/// `json_bytes` is the header `Inference-Header-Content-Length`.
pub fn decode(mut bytes: Bytes, json_bytes: Option<usize>, max_elements: usize) -> Result<(Request, Binary)> {
    let (length, found) = (json_bytes.unwrap_or(bytes.len()), bytes.len());
    if length > found {
        return Err(refusal!(Invalid, "expected {length} bytes of JSON, found a body of {found}"));
    }
    let json = bytes.split_to(length);
    let body: Body = serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json))
        .map_err(|error| refusal!(Invalid, "the request is malformed: {error}"))?;
    let outputs = body.outputs.unwrap_or_default();
    let parameters = Parameters::checked(body.parameters)?;
    check_count("inputs", body.inputs.len())?;
    check_count("outputs", outputs.len())?;

    let mut request = Request {
        id: body.id.unwrap_or_default(),
        sequence: Step::new(parameters.sequence_id, parameters.sequence_start, parameters.sequence_end)?,
        timeout: timeout(parameters.timeout),
        ..Request::default()
    };
    let mut shapes = Shapes::new(max_elements);
    for Input { name, shape, datatype, parameters, data } in body.inputs {
        let read = || read_input(shapes.admit(&datatype, &shape)?, &Parameters::checked(parameters)?, data, &mut bytes);
        let tensor = read().map_err(|refusal| refusal.at(format_args!("input '{name}'")))?;
        request.inputs.push((name, tensor));
    }
    if !bytes.is_empty() {
        return Err(refusal!(Invalid, "{} bytes after the JSON belong to no input", bytes.len()));
    }
    let mut binary = Binary { by_default: parameters.binary_data_output, by_position: Vec::new() };
    for Output { name, parameters } in outputs {
        binary.by_position.push(Parameters::checked(parameters)?.binary_data.unwrap_or(binary.by_default));
        request.outputs.push(name);
    }
    Ok((request, binary))
}

fn read_input(shape: Shape, parameters: &Parameters, data: Option<&RawValue>, rest: &mut Bytes) -> Result<Tensor> {
    match (data, parameters.binary_data_size) {
        (Some(data), None) => read_data(shape, data.get()),
        (None, Some(size)) if size <= rest.len() => tensor::from_raw(shape, rest.split_to(size)),
        (None, Some(size)) => Err(refusal!(Invalid, "expected {size} bytes of binary data, found {}", rest.len())),
        _ => Err(refusal!(Invalid, "expected either `data` or the parameter `binary_data_size`")),
    }
}

pub fn read_data(shape: Shape, json: &str) -> Result<Tensor> {
    let mut filling = Filling::new(shape)?;
    let read = Flattened(&mut filling).deserialize(&mut serde_json::Deserializer::from_str(json));
    read.map_err(|error| refusal!(Invalid, "{error} of its data")).and_then(|()| filling.finish())
}

/// Reads lists, nested or flat, in row-major order.
struct Flattened<'a>(&'a mut Filling);

impl Flattened<'_> {
    fn push<E: de::Error>(self, value: Scalar) -> Result<(), E> {
        self.0.push(value).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Flattened<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Flattened<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Flattened(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.push(Scalar::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.push(Scalar::Integer(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.push(Scalar::Integer(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.push(Scalar::Double(value))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        if self.0.takes_text() {
            return self.0.push_text(text.as_bytes()).map_err(E::custom);
        }
        match NOT_FINITE.iter().find(|(name, _)| *name == text) {
            Some(&(_, value)) => self.push(Scalar::Double(value)),
            None => Err(E::invalid_type(de::Unexpected::Other("text"), &"a number")),
        }
    }
}

/// JSON has no such numbers, so they are strings, as in protobuf's JSON.
const NOT_FINITE: [(&str, f64); 3] = [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];

impl Serialize for Scalar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Bool(value) => serializer.serialize_bool(value),
            Self::Integer(value) if value < 0 => serializer.serialize_i64(value as i64),
            Self::Integer(value) => serializer.serialize_u64(value as u64),
            Self::Single(value) if value.is_finite() => serializer.serialize_f32(value),
            Self::Single(value) => Self::Double(value.into()).serialize(serializer),
            Self::Double(value) if value.is_finite() => serializer.serialize_f64(value),
            Self::Double(value) => {
                serializer.serialize_str(NOT_FINITE.iter().find(|known| known.1 == value).unwrap_or(&NOT_FINITE[0]).0)
            }
        }
    }
}

#[derive(Serialize)]
struct Answer<'a> {
    model_name: &'a str,
    model_version: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    id: &'a str,
    outputs: Vec<Described<'a>>,
}

#[derive(Serialize)]
struct Described<'a> {
    name: &'a str,
    datatype: String,
    shape: &'a [usize],
    #[serde(flatten)]
    content: Content<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content<'a> {
    Data(#[serde(serialize_with = "flat")] &'a Tensor),
    Parameters { binary_data_size: usize },
}

pub fn flat<S: Serializer>(tensor: &Tensor, serializer: S) -> Result<S::Ok, S::Error> {
    if let Ok(strings) = tensor.strings() {
        return serializer.collect_seq(strings);
    }
    serializer.collect_seq(tensor::scalars(tensor).map_err(serde::ser::Error::custom)?)
}

/// The body, and the length of its JSON if binary tensors follow that.
pub fn encode(response: &Response, binary: &Binary) -> Result<(Vec<u8>, Option<usize>)> {
    let (mut outputs, mut tail) = (Vec::new(), Vec::new());
    for (position, (name, tensor)) in response.outputs.iter().enumerate() {
        let content = match binary.has(position) {
            true => Content::Parameters { binary_data_size: tail.push_mut(tensor::to_raw(tensor.clone())).len() },
            false => Content::Data(tensor),
        };
        outputs.push(Described { name, datatype: tensor::datatype(tensor.element()), shape: tensor.dims(), content });
    }
    let model_version = response.version.to_string();
    let answer = Answer { model_name: &response.model, model_version, id: &response.id, outputs };
    let mut body = serde_json::to_vec(&answer).map_err(|error| refusal!(Unsupported, "{error}"))?;
    let json_bytes = (!tail.is_empty()).then_some(body.len());
    body.reserve_exact(tail.iter().map(Bytes::len).sum());
    tail.iter().for_each(|bytes| body.extend_from_slice(bytes));
    Ok((body, json_bytes))
}
