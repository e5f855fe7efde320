//! StableHLO files that contain checks.

use std::path::Path;

use luffer::{Model, Result};
use luffer_graph::file;
use luffer_hlo::ensure;
use luffer_hlo::stablehlo::{Test, Verdict};

use super::{Harness, Pass};

pub fn is_test(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    (extension == "mlir" || extension == "mlirbc") && !path.is_dir()
}

pub fn run(path: &Path, harness: &Harness) -> Result<Pass> {
    let tests = Test::read_all(&file::map(path)?)?;
    ensure!(!tests.is_empty(), "expected @main, or public functions without arguments");
    let mut verdict = Verdict::AsWritten;
    for test in &tests {
        let session = harness.service.session(&Model::from_computation("test", test.computation.clone()))?;
        let outputs = session.run_with(test.inputs.clone(), &harness.options)?;
        verdict = verdict.max(test.judge(&outputs, harness.allow_rounding)?);
    }
    Ok(match verdict {
        _ if tests.iter().all(|test| test.check_count() == 0) => Pass::Unchecked,
        Verdict::AsWritten => Pass::AsWritten,
        Verdict::WithinRounding => Pass::WithinRounding,
    })
}
