//! The reader of TensorFlow's `GraphDef`, and the lowering of TensorFlow's ops.
//!
//! A graph passes through a [`Program`], in which every function is instantiated and all control flow is functional,
//! on its way to a [`Graph`]. [`convert`] lists the steps.

mod dataflow;
mod emit;
mod import;
mod ops;
mod program;
mod proto;
mod rewrite;
mod values;
mod variables;

use std::path::Path;

use bytes::Bytes;
use luffer_hlo::{Error, Result, invalid, unsupported};
pub(crate) use ops::definitions as ops;
use prost::Message;

use self::program::Program;
pub(crate) use self::values::type_code;
use crate::{Graph, Opening, Registry, file, textproto};

/// The domain in which the reader looks ops up.
pub const DOMAIN: &str = "tensorflow";

const HOW_TO_FREEZE: &str = "\
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
    frozen = convert_variables_to_constants_v2(function)
    tf.io.write_graph(frozen.graph, \".\", \"frozen.pb\", as_text=False)";

/// Whether the path is for [`load`]: a `GraphDef`, or a model that must be frozen into one.
pub fn is_model(path: &Path) -> bool {
    matches!(extension(path).as_str(), "pb" | "pbtxt" | "graphdef") || how_to_open(path).is_some()
}

/// Reads a frozen graph, binary or text. The weights of a binary one stay in the mapped file.
pub fn load(path: &Path, Opening { registry, access, .. }: Opening) -> Result<Graph> {
    if let Some((kind, opening)) = how_to_open(path) {
        return Err(not_frozen(kind, opening).at(path.display()));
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
        Ok(saved) if saved.schema_version == 1 && !saved.meta_graphs.is_empty() => {
            not_frozen(SAVED_MODEL.0, SAVED_MODEL.1)
        }
        _ => invalid!("truncated, or not a GraphDef: {error}"),
    })?;
    convert(&graph, size, registry)
}

/// Reads a `GraphDef` in protobuf's text format.
pub fn read_text(source: &str, registry: &Registry) -> Result<Graph> {
    file::check_not_pointer(source.as_bytes())?;
    convert(&textproto::parse(source)?, source.len(), registry)
}

fn convert(graph: &proto::Graph, file_size: usize, registry: &Registry) -> Result<Graph> {
    let mut program = import::import(graph, file_size, registry)?;
    check_supported(&program, registry)?;
    dataflow::rebuild_control_flow(&mut program)?;
    rewrite::hoist_weights(&mut program);
    rewrite::bypass_loop_invariants(&mut program);
    rewrite::fold_atrous_convolutions(&mut program);
    rewrite::free_slice_starts(&mut program);
    let variables = variables::find(&program, registry)?;
    emit::emit(&program, &variables, registry)
}

/// Refuses a program with all the ops that it lacks.
fn check_supported(program: &Program, registry: &Registry) -> Result<()> {
    let used = program.reachable(&program.roots).into_iter().map(|id| program[id].op);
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

const SAVED_MODEL: (&str, &str) =
    ("a SavedModel", "model = tf.saved_model.load(FOLDER)\n    function = model.signatures[\"serving_default\"]");

const KERAS_MODEL: (&str, &str) = (
    "a Keras model",
    "model = tf.keras.models.load_model(FILE)\n    \
     specs = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs]\n    \
     function = tf.function(lambda *x: model(x if len(x) > 1 else x[0])).get_concrete_function(*specs)",
);

/// For a model that is not a `GraphDef`: what it is, and the Python that gets its function.
fn how_to_open(path: &Path) -> Option<(&'static str, &'static str)> {
    let is_saved_model = |name: &&str| path.file_name().is_some_and(|own| own == *name) || path.join(name).is_file();
    if ["saved_model.pb", "saved_model.pbtxt"].iter().any(is_saved_model) {
        return Some(SAVED_MODEL);
    }
    (matches!(extension(path).as_str(), "keras" | "h5" | "hdf5") && path.exists()).then_some(KERAS_MODEL)
}

fn not_frozen(kind: &str, opening: &str) -> Error {
    unsupported!(
        "this is {kind}, and Luffer reads frozen graphs. Freeze it in Python:\n\n    {opening}\n    {HOW_TO_FREEZE}"
    )
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
