//! Which reader takes a file. A build may leave any of them out.

// Without a reader of graphs, nothing takes the options for opening one.
#![cfg_attr(not(all(feature = "onnx", feature = "tflite")), allow(unused))]

use std::path::Path;
use std::sync::Arc;

use luffer_graph::{Graph, Opening};
use luffer_hlo::{Error, Result, ensure, invalid, text};

use super::Form;

/// Calls a reader if its Cargo feature is on.
macro_rules! with_reader {
    ($feature:literal, $read:expr) => {{
        #[cfg(feature = $feature)]
        let result = $read;
        #[cfg(not(feature = $feature))]
        let result = Err(luffer_hlo::left_out("this model", $feature));
        result
    }};
}

impl Form {
    pub fn open(path: &Path, opening: Opening) -> Result<Self> {
        let at_path = |error: Error| error.at(path.display());
        let form = match path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase().as_str() {
            "onnx" => Self::graph(with_reader!("onnx", luffer_graph::onnx::load(path, opening))),
            "tflite" | "lite" => Self::graph(with_reader!("tflite", luffer_graph::tflite::load(path, opening))),
            extension if is_tensorflow(path, extension) => {
                Self::graph(with_reader!("tensorflow", luffer_graph::tensorflow::load(path, opening)))
            }
            extension => Self::read(&opening.access.read(path)?, extension).map_err(at_path),
        };
        form?.chosen(opening).map_err(at_path)
    }

    /// As [`open`](Self::open), for a file's contents.
    pub fn from_bytes(bytes: Vec<u8>, extension: &str, opening: Opening) -> Result<Self> {
        let registry = opening.registry;
        let graph = match extension.to_ascii_lowercase().as_str() {
            "onnx" => with_reader!("onnx", luffer_graph::onnx::read(bytes.into(), registry)),
            "tflite" | "lite" => with_reader!("tflite", luffer_graph::tflite::read(bytes.into(), opening)),
            "pb" => with_reader!("tensorflow", luffer_graph::tensorflow::read(bytes.into(), registry)),
            "pbtxt" => {
                let source = String::from_utf8_lossy(&bytes);
                with_reader!("tensorflow", luffer_graph::tensorflow::read_text(&source, registry))
            }
            extension => return Self::read(&bytes, extension)?.chosen(opening),
        };
        Self::graph(graph)?.chosen(opening)
    }

    /// Reads what is no graph: StableHLO, or HLO text.
    pub fn read(bytes: &[u8], extension: &str) -> Result<Self> {
        let unknown = || {
            invalid!(
                "expected a model: .onnx, .tflite, a SavedModel's folder, .pb, .pbtxt, .mlir, .mlirbc, or HLO text that starts with `hlo 1`"
            )
        };
        let is_bytecode: Result<_> = with_reader!("stablehlo", Ok(luffer_hlo::stablehlo::is_bytecode(bytes)));
        if extension == "mlirbc" || is_bytecode.unwrap_or(false) {
            return Self::read_stablehlo(bytes);
        }
        let source = match str::from_utf8(bytes) {
            Ok(source) => source.trim_start_matches('\u{feff}'),
            Err(error) if matches!(extension, "mlir" | "hlo") => return Err(invalid!("expected text: {error}")),
            Err(_) => return Err(unknown()),
        };
        match extension {
            _ if extension == "hlo" || text::has_version_line(source) => Ok(Self::Hlo(text::parse(source)?.into())),
            "mlir" => with_reader!("stablehlo", luffer_hlo::stablehlo::Module::parse(source).map(Self::StableHlo)),
            _ => Err(unknown()),
        }
    }

    pub fn read_stablehlo(bytes: &[u8]) -> Result<Self> {
        with_reader!("stablehlo", luffer_hlo::stablehlo::Module::read(bytes).map(Self::StableHlo))
    }

    fn graph(graph: Result<Graph>) -> Result<Self> {
        graph.map(Arc::new).map(Self::Graph)
    }

    fn chosen(self, opening: Opening) -> Result<Self> {
        let has_signatures = matches!(&self, Self::Graph(graph) if !graph.signatures().is_empty());
        let chooses = opening.signature.is_some() || !opening.tags.is_empty();
        ensure!(has_signatures || !chooses, "the model has no signatures to choose from");
        Ok(self)
    }
}

/// Keras's files are among them, since that reader says how to export one.
fn is_tensorflow(path: &Path, extension: &str) -> bool {
    match extension {
        "pb" | "pbtxt" | "graphdef" => true,
        "keras" | "h5" | "hdf5" if path.exists() => true,
        _ => ["saved_model.pb", "saved_model.pbtxt"].iter().any(|name| path.join(name).is_file()),
    }
}
