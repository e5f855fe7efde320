//! ONNX test folders: `model.onnx`, and folders `test_data_set_N` of `input_N.pb` and `output_N.pb`.

use std::path::{Path, PathBuf};

use luffer::{Port, Result, Tensor, TensorType};
use luffer_graph::onnx::load_value;
use luffer_hlo::ensure;

use super::{Harness, Pass};
use crate::command::compare::agree_within;

/// The tolerances of ONNX's own test runner.
const RELATIVE: f64 = 1e-3;
const ABSOLUTE: f64 = 1e-7;

pub fn is_test(path: &Path) -> bool {
    path.join("model.onnx").is_file()
}

pub fn run(folder: &Path, harness: &Harness) -> Result<Pass> {
    let session = harness.service.session(&harness.service.open(folder.join("model.onnx"))?)?;
    let sets = numbered(folder, "test_data_set", "");
    ensure!(!sets.is_empty(), "expected a folder test_data_set_0 beside the model");
    for set in sets {
        let found = session.run_with(tensors(&set, "input", session.inputs())?, &harness.options)?;
        let expected = tensors(&set, "output", session.outputs())?;
        let (files, outputs) = (expected.len(), found.len());
        ensure!(files == outputs, "{}: expected {outputs} output files, found {files}", set.display());
        for ((expected, found), port) in expected.iter().zip(&found).zip(session.outputs()) {
            let outcome = agree_within(expected, found, |value| ABSOLUTE + RELATIVE * value.abs());
            outcome.map_err(|error| error.at(format_args!("output '{}' is wrong", port.name)))?;
        }
    }
    Ok(Pass::AsWritten)
}

fn numbered(folder: &Path, stem: &str, extension: &str) -> Vec<PathBuf> {
    (0..).map(|number| folder.join(format!("{stem}_{number}{extension}"))).take_while(|path| path.exists()).collect()
}

fn tensors(set: &Path, stem: &str, ports: &[Port]) -> Result<Vec<Tensor>> {
    let open = TensorType::default();
    let types = ports.iter().map(|port| &port.declared).chain(std::iter::repeat(&open));
    numbered(set, stem, ".pb").iter().zip(types).map(|(path, declared)| load_value(path, declared)).collect()
}
