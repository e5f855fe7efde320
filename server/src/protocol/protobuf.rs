//! The messages of gRPC's `ModelInfer`.

use std::collections::BTreeMap;

use bytes::Bytes;
use luffer::{Shape, Tensor};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message, Oneof};

use super::tensor::{self, Filling, Scalar, Shapes};
use super::{MAX_TENSORS, Request, Response, SequenceId, Step, check_count, check_extensions, timeout};
use crate::refusal::{Result, refusal};

#[derive(Message)]
struct InferRequest {
    #[prost(string, tag = "1")]
    model_name: String,
    #[prost(string, tag = "2")]
    model_version: String,
    #[prost(string, tag = "3")]
    id: String,
    #[prost(btree_map = "string, message", tag = "4")]
    parameters: BTreeMap<String, Parameter>,
    #[prost(message, repeated, tag = "5")]
    inputs: Vec<InferTensor>,
    #[prost(message, repeated, tag = "6")]
    outputs: Vec<RequestedOutput>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    raw_input_contents: Vec<Bytes>,
}

#[derive(Message)]
pub struct InferResponse {
    #[prost(string, tag = "1")]
    model_name: String,
    #[prost(string, tag = "2")]
    model_version: String,
    #[prost(string, tag = "3")]
    id: String,
    #[prost(message, repeated, tag = "5")]
    outputs: Vec<InferTensor>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    raw_output_contents: Vec<Bytes>,
}

#[derive(Message)]
struct InferTensor {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    datatype: String,
    #[prost(int64, repeated, tag = "3")]
    shape: Vec<i64>,
    #[prost(btree_map = "string, message", tag = "4")]
    parameters: BTreeMap<String, Parameter>,
    #[prost(message, optional, tag = "5")]
    contents: Option<Contents>,
}

#[derive(Message)]
struct RequestedOutput {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(btree_map = "string, message", tag = "2")]
    parameters: BTreeMap<String, Parameter>,
}

#[derive(Message)]
struct Contents {
    #[prost(bool, repeated, tag = "1")]
    bools: Vec<bool>,
    #[prost(int32, repeated, tag = "2")]
    ints: Vec<i32>,
    #[prost(int64, repeated, tag = "3")]
    longs: Vec<i64>,
    #[prost(uint32, repeated, tag = "4")]
    uints: Vec<u32>,
    #[prost(uint64, repeated, tag = "5")]
    ulongs: Vec<u64>,
    #[prost(float, repeated, tag = "6")]
    singles: Vec<f32>,
    #[prost(double, repeated, tag = "7")]
    doubles: Vec<f64>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    strings: Vec<Bytes>,
}

#[derive(PartialEq, Message)]
struct Parameter {
    #[prost(oneof = "Choice", tags = "1, 2, 3, 5")]
    choice: Option<Choice>,
}

#[derive(PartialEq, Oneof)]
enum Choice {
    #[prost(bool, tag = "1")]
    Bool(bool),
    #[prost(int64, tag = "2")]
    Signed(i64),
    #[prost(string, tag = "3")]
    Text(String),
    #[prost(uint64, tag = "5")]
    Unsigned(u64),
}

/// A request whose tensors are yet to be read.
pub struct Envelope(InferRequest);

impl Envelope {
    pub fn decode(bytes: Bytes) -> Result<Self> {
        let malformed = |error: DecodeError| refusal!(Invalid, "the request is malformed: {error}");
        // An empty input takes two bytes here and hundreds once decoded, so they are counted first.
        if count_fields(&bytes).map_err(malformed)? > 4 * MAX_TENSORS {
            return Err(refusal!(TooLarge, "expected at most {MAX_TENSORS} inputs, outputs and parameters"));
        }
        InferRequest::decode(bytes).map(Self).map_err(malformed)
    }

    /// The model's name and version, and the request's id.
    pub fn address(&self) -> [String; 3] {
        [&self.0.model_name, &self.0.model_version, &self.0.id].map(String::clone)
    }

    pub fn open(self, max_elements: usize) -> Result<Request> {
        let InferRequest { id, parameters, inputs, outputs, raw_input_contents: raw, .. } = self.0;
        check_count("inputs", inputs.len())?;
        check_count("outputs", outputs.len())?;
        if !raw.is_empty() && raw.len() != inputs.len() {
            return Err(refusal!(Invalid, "expected {} raw_input_contents, found {}", inputs.len(), raw.len()));
        }
        let mut all = inputs.iter().map(|it| &it.parameters).chain(outputs.iter().map(|it| &it.parameters));
        all.try_for_each(|parameters| check_extensions(|name| parameters.contains_key(name)))?;

        let parameters = Parameters(parameters);
        let sequence_id = match parameters.get("sequence_id") {
            Some(Choice::Text(text)) => Some(SequenceId::Text(text.clone())),
            _ => parameters.number("sequence_id")?.map(SequenceId::Number),
        };
        let mut request = Request {
            id,
            inputs: Vec::new(),
            outputs: outputs.into_iter().map(|output| output.name).collect(),
            sequence: Step::new(sequence_id, parameters.flag("sequence_start")?, parameters.flag("sequence_end")?)?,
            timeout: timeout(parameters.number("timeout")?),
        };
        let mut shapes = Shapes::new(max_elements);
        let mut raw = raw.into_iter();
        for InferTensor { name, datatype, shape, contents, .. } in inputs {
            let tensor = shapes.admit(&datatype, &shape).and_then(|shape| read_input(shape, contents, raw.next()));
            let tensor = tensor.map_err(|refusal| refusal.at(format_args!("input '{name}'")))?;
            request.inputs.push((name, tensor));
        }
        Ok(request)
    }
}

fn count_fields(mut bytes: &[u8]) -> Result<usize, DecodeError> {
    let mut count = 0;
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes)?;
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default())?;
        count += 1;
    }
    Ok(count)
}

struct Parameters(BTreeMap<String, Parameter>);

impl Parameters {
    fn get(&self, name: &str) -> Option<&Choice> {
        self.0.get(name)?.choice.as_ref()
    }

    fn flag(&self, name: &str) -> Result<bool> {
        match self.get(name) {
            None => Ok(false),
            Some(&Choice::Bool(value)) => Ok(value),
            Some(other) => Err(refusal!(Invalid, "expected a boolean as `{name}`, found {other:?}")),
        }
    }

    fn number(&self, name: &str) -> Result<Option<u64>> {
        match self.get(name) {
            None => Ok(None),
            Some(&Choice::Unsigned(value)) => Ok(Some(value)),
            Some(&Choice::Signed(value @ 0..)) => Ok(Some(value as u64)),
            Some(other) => {
                Err(refusal!(Invalid, "expected a number that is not negative as `{name}`, found {other:?}"))
            }
        }
    }
}

fn read_input(shape: Shape, contents: Option<Contents>, raw: Option<Bytes>) -> Result<Tensor> {
    let Contents { bools, ints, longs, uints, ulongs, singles, doubles, strings } = contents.unwrap_or_default();
    let signed = ints.into_iter().map(i128::from).chain(longs.into_iter().map(i128::from));
    let unsigned = uints.into_iter().map(i128::from).chain(ulongs.into_iter().map(i128::from));
    let floats = singles.into_iter().map(Scalar::Single).chain(doubles.into_iter().map(Scalar::Double));
    let mut values =
        bools.into_iter().map(Scalar::Bool).chain(signed.chain(unsigned).map(Scalar::Integer)).chain(floats);
    match raw {
        Some(_) if values.next().is_some() || !strings.is_empty() => {
            Err(refusal!(Invalid, "it has both contents and raw_input_contents"))
        }
        Some(bytes) => tensor::from_raw(shape, bytes),
        None => {
            let mut filling = Filling::new(shape)?;
            values.try_for_each(|value| filling.push(value))?;
            strings.iter().try_for_each(|text| filling.push_text(text))?;
            filling.finish()
        }
    }
}

impl InferResponse {
    /// One that says only which request it is for.
    pub fn empty([model_name, model_version, id]: [String; 3]) -> Self {
        Self { model_name, model_version, id, ..Self::default() }
    }
}

impl From<Response> for InferResponse {
    fn from(Response { model, version, id, outputs }: Response) -> Self {
        let mut response = Self::empty([model, version.to_string(), id]);
        for (name, tensor) in outputs {
            let shape = tensor.dims().iter().map(|&size| size as i64).collect();
            let datatype = tensor::datatype(tensor.element());
            response.outputs.push(InferTensor { name, datatype, shape, ..InferTensor::default() });
            response.raw_output_contents.push(tensor::to_raw(tensor));
        }
        response
    }
}
