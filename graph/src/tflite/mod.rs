//! The reader of TFLite's flatbuffers, and the lowering of its ops.
//!
//! A model becomes a TensorFlow program, so that both share their variables, their control flow and the ops that are the
//! same under two names. Only the others, and those on quantized tensors, are defined here.

mod aliases;
mod flatbuffer;
mod names;
mod operators;
mod ops;
mod reader;
mod schema;
mod sparse;

use std::path::Path;

use bytes::Bytes;
use luffer_hlo::Result;
pub(crate) use ops::all as ops;
pub use schema::Operator;

use crate::{Graph, Opening, file};

/// The domain in which the reader looks up its own ops, and custom ones.
pub const DOMAIN: &str = "tflite";

/// Reads a model file. Its weights stay in the mapped file.
pub fn load(path: &Path, opening: Opening) -> Result<Graph> {
    read(opening.access.read(path)?, opening).map_err(|error| error.at(path.display()))
}

pub fn read(bytes: Bytes, opening: Opening) -> Result<Graph> {
    file::check_not_pointer(&bytes)?;
    reader::read(&schema::Model::new(bytes)?, opening)
}
