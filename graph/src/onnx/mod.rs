//! The ONNX reader, and the lowering of ONNX's ops.

mod external;
mod ops;
mod order;
mod proto;
mod reader;
mod tensor;
#[cfg(test)]
mod tests;

use std::path::Path;

use bytes::Bytes;
use luffer_hlo::{Error, Result, Tensor, invalid};
pub(crate) use ops::all as ops;
use prost::Message;

use self::external::ExternalFiles;
use crate::budget::Budget;
use crate::{Graph, Kind, Opening, Registry, TensorType, file};

/// The newest version of the default domain whose semantics are known.
const NEWEST_OPSET: u32 = 29;

/// Reads a model file. Its weights stay in the mapped file, or in the files beside it that it names.
pub fn load(path: &Path, Opening { registry, access, .. }: Opening) -> Result<Graph> {
    read_model(access.read(path)?, ExternalFiles::beside(path, access), registry)
        .map_err(|error| error.at(path.display()))
}

/// Reads a model that holds all its weights. They share `bytes`.
pub fn read(bytes: Bytes, registry: &Registry) -> Result<Graph> {
    read_model(bytes, ExternalFiles::default(), registry)
}

/// Reads a file that holds one value: a `TensorProto`, a `SequenceProto` or an `OptionalProto`. Only its type tells which.
pub fn load_value(path: &Path, declared: &TensorType) -> Result<Tensor> {
    let read = |bytes: Bytes| {
        if !Kind::of(declared).is_container {
            return Ok(read_tensor(bytes)?.1);
        }
        let container = proto::Container::decode(bytes).map_err(|error| invalid!("not an ONNX {declared}: {error}"))?;
        let mut items = tensor::items(&container)?;
        Ok(if declared.is_optional { items.pop().unwrap_or_else(Tensor::absent) } else { Tensor::sequence(items) })
    };
    read(file::map(path)?).map_err(|error: Error| error.at(path.display()))
}

pub fn read_tensor(bytes: Bytes) -> Result<(String, Tensor)> {
    let proto = proto::Tensor::decode(bytes).map_err(|error| invalid!("not an ONNX tensor: {error}"))?;
    let tensor = tensor::dense(&proto, &mut ExternalFiles::default())?;
    Ok((proto.name, tensor))
}

fn read_model(bytes: Bytes, files: ExternalFiles, registry: &Registry) -> Result<Graph> {
    file::check_not_pointer(&bytes)?;
    let budget = Budget::for_file(bytes.len());
    let model = proto::Model::decode(bytes).map_err(|error| invalid!("truncated, or not an ONNX model: {error}"))?;
    reader::read(&model, files, budget, registry)
}
