//! The search for tests.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use luffer::Result;
use luffer_hlo::{ensure, invalid};

use super::{Runner, onnx, stablehlo};

/// The tests at or under `paths`, each once, in the order of their names.
pub(super) fn tests(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Runner)>> {
    let (mut tests, mut seen) = (Vec::new(), HashSet::new());
    for root in paths {
        let (mut pending, mut is_found) = (vec![root.clone()], false);
        while let Some(path) = pending.pop() {
            let unreadable = |error: io::Error| invalid!("{}: {error}", path.display());
            let runner = runner(&path);
            if runner.is_none() && !path.is_dir() && path != *root {
                continue;
            }
            // Links may lead in circles.
            let is_new = seen.insert(fs::canonicalize(&path).map_err(unreadable)?);
            is_found |= runner.is_some() || !is_new;
            if is_new && runner.is_none() && path.is_dir() {
                let entries = fs::read_dir(&path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
                let mut entries: Vec<_> = entries.map_err(unreadable)?;
                entries.sort();
                pending.extend(entries.into_iter().rev());
            }
            tests.extend(runner.filter(|_| is_new).map(|runner| (path, runner)));
        }
        ensure!(is_found, "{}: expected .mlir or .mlirbc files, or ONNX test folders", root.display());
    }
    Ok(tests)
}

/// How to run `path`, if it is a test.
fn runner(path: &Path) -> Option<Runner> {
    if onnx::is_test(path) { Some(onnx::run) } else { stablehlo::is_test(path).then_some(stablehlo::run) }
}
