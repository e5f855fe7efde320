//! The reader of TensorFlow's `GraphDef` and SavedModel, and the lowering of TensorFlow's ops.
//!
//! A graph passes through a [`Program`], in which every function is instantiated and all control flow is functional,
//! on its way to a [`Graph`]. [`convert`] lists the steps.

mod bundle;
mod dataflow;
mod emit;
mod import;
mod ops;
pub(crate) mod program;
mod proto;
mod references;
mod rewrite;
mod saved_model;
mod table;
mod values;
mod variables;

use std::path::Path;

use bytes::Bytes;
use luffer_hlo::{Result, invalid, unsupported};
pub(crate) use ops::definitions as ops;
use prost::Message;

pub(crate) use self::import::embedded_attributes;
pub(crate) use self::ops::{BODIES, uses_variable};
use self::program::Program;
pub(crate) use self::values::type_code;
pub(crate) use self::variables::{Stored, evaluate};
use crate::{Graph, Opening, Registry, file, textproto};

/// The domain in which the reader looks ops up.
pub const DOMAIN: &str = "tensorflow";

/// Reads a SavedModel, or a frozen graph, binary or text. Weights that are not text stay in the mapped files.
pub fn load(path: &Path, opening @ Opening { registry, access, .. }: Opening) -> Result<Graph> {
    if let Some(file) = saved_model::file_of(path) {
        return saved_model::load(&file, opening).map_err(|error| error.at(path.display()));
    }
    if is_keras(path) {
        let remedy = "keras.saving.load_model(FILE).export(FOLDER)";
        return Err(
            unsupported!("this is a Keras model. Export it as a SavedModel in Python: {remedy}").at(path.display())
        );
    }
    let bytes = access.read(path)?;
    let graph = match str::from_utf8(&bytes) {
        Ok(source) if extension(path) == "pbtxt" || textproto::looks_like_graph(source) => read_text(source, registry),
        Err(error) if extension(path) == "pbtxt" => Err(invalid!("expected a GraphDef as text: {error}")),
        _ => read(bytes, registry),
    };
    graph.map_err(|error| error.at(path.display()))
}

/// Reads a binary `GraphDef`. Its weights share `bytes`.
pub fn read(bytes: Bytes, registry: &Registry) -> Result<Graph> {
    file::check_not_pointer(&bytes)?;
    let size = bytes.len();
    let graph = proto::Graph::decode(bytes.clone()).map_err(|error| match proto::SavedModel::decode(bytes) {
        Ok(saved) if saved.saved_model_schema_version == 1 && !saved.meta_graphs.is_empty() => {
            invalid!("this is a SavedModel's graph; name it saved_model.pb, beside its folder of variables")
        }
        _ => invalid!("truncated, or not a GraphDef: {error}"),
    })?;
    read_frozen(&graph, size, registry)
}

/// Reads a `GraphDef` in protobuf's text format.
pub fn read_text(source: &str, registry: &Registry) -> Result<Graph> {
    file::check_not_pointer(source.as_bytes())?;
    read_frozen(&textproto::parse(source)?, source.len(), registry)
}

/// Reads a SavedModel whose files are in memory. It has one shard.
pub fn read_saved(model: Bytes, index: Bytes, shard: Bytes, registry: &Registry) -> Result<Graph> {
    let mut read = |name: &str| Ok(if name.ends_with(".index") { index.clone() } else { shard.clone() });
    saved_model::read(model, false, &mut read, Opening { registry, takes_any: true, ..Opening::default() })
}

fn read_frozen(graph: &proto::Graph, file_size: usize, registry: &Registry) -> Result<Graph> {
    convert(import::import(graph, &graph.node, file_size, registry)?, &mut |_| Ok(None), registry)
}

pub(crate) fn convert(mut program: Program, stored: &mut Stored, registry: &Registry) -> Result<Graph> {
    check_supported(&program, registry)?;
    dataflow::rebuild_control_flow(&mut program)?;
    rewrite::hoist_weights(&mut program);
    rewrite::bypass_loop_invariants(&mut program);
    rewrite::fold_atrous_convolutions(&mut program);
    rewrite::free_slice_starts(&mut program);
    let variables = variables::find(&program, stored, registry)?;
    emit::emit(&program, &variables, registry)
}

/// Refuses a program with all the ops that it lacks.
fn check_supported(program: &Program, registry: &Registry) -> Result<()> {
    let used = program
        .reachable(&program.roots)
        .into_iter()
        .filter(|&id| program[id].definition.is_none())
        .map(|id| program[id].op);
    let missing: Vec<_> =
        used.filter(|op| !ops::STRUCTURAL.contains(op) && registry.get(DOMAIN, op).is_none()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let mut refusal = Registry::refusal(missing.iter().map(|op| op.to_string()));
    if missing.iter().any(|op| matches!(*op, "Variable" | "VariableV2" | "RestoreV2")) {
        refusal.message += ". The graph keeps its weights in a checkpoint: freeze it with \
            tf.compat.v1.graph_util.convert_variables_to_constants";
    }
    Err(refusal)
}

fn is_keras(path: &Path) -> bool {
    matches!(extension(path).as_str(), "keras" | "h5" | "hdf5") && path.exists()
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
