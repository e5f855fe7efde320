//! Inference requests and their answers, as bytes in either encoding. Nothing here knows of models or sockets.

pub mod containers;
pub mod json;
pub(crate) mod messages;
pub mod protobuf;
pub(crate) mod tensor;

use std::time::Duration;

use luffer::Tensor;

use crate::refusal::{Result, refusal};

/// The most inputs, and the most outputs, that a request may name.
const MAX_TENSORS: usize = 4096;

#[derive(Debug, Default)]
pub struct Request {
    pub id: String,
    pub inputs: Vec<(String, Tensor)>,
    /// Empty for all.
    pub outputs: Vec<String>,
    pub sequence: Option<Step>,
    pub timeout: Option<Duration>,
}

/// A request's place in a sequence.
#[derive(Debug)]
pub struct Step {
    pub id: SequenceId,
    pub is_start: bool,
    pub is_end: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(untagged, expecting = "expected a number that is not negative, or a string, as the sequence_id")]
pub enum SequenceId {
    Number(u64),
    Text(String),
}

pub struct Response {
    pub model: String,
    pub version: u64,
    pub id: String,
    pub outputs: Vec<(String, Tensor)>,
}

impl Step {
    /// Zero and the empty string stand for no sequence.
    fn new(id: Option<SequenceId>, is_start: bool, is_end: bool) -> Result<Option<Self>> {
        const MAX_ID_BYTES: usize = 256;
        match id.filter(|id| ![SequenceId::Number(0), SequenceId::Text(String::new())].contains(id)) {
            Some(SequenceId::Text(text)) if text.len() > MAX_ID_BYTES => {
                Err(refusal!(TooLarge, "expected a sequence_id of at most {MAX_ID_BYTES} bytes, found {}", text.len()))
            }
            None if is_start || is_end => Err(refusal!(Invalid, "a sequence's start or end needs a sequence_id")),
            id => Ok(id.map(|id| Self { id, is_start, is_end })),
        }
    }
}

/// Triton's `timeout` is in microseconds, and zero is none.
fn timeout(micros: Option<u64>) -> Option<Duration> {
    micros.filter(|&micros| micros > 0).map(Duration::from_micros)
}

fn check_count(what: &str, count: usize) -> Result<()> {
    if count > MAX_TENSORS {
        return Err(refusal!(TooLarge, "expected at most {MAX_TENSORS} {what}, found {count}"));
    }
    Ok(())
}

/// Refuses the parameters of Triton's extensions that would change what an answer means.
fn check_extensions(has: impl Fn(&str) -> bool) -> Result<()> {
    match ["classification", "shared_memory_region"].into_iter().find(|name| has(name)) {
        Some(name) => Err(refusal!(Unsupported, "the parameter `{name}` is not supported")),
        None => Ok(()),
    }
}
