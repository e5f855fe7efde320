//! Lists of the tests that are expected to fail.

use std::path::{Path, PathBuf};

use luffer::Result;
use luffer_hlo::invalid;

/// The ends of their paths.
#[derive(Default)]
pub struct KnownFailures(Vec<PathBuf>);

impl KnownFailures {
    /// Each line has a path and then a reason; `#` starts a comment.
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| invalid!("{}: {error}", path.display()))?;
        let names = text.lines().filter_map(|line| line.split_whitespace().next());
        Ok(Self(names.filter(|name| !name.starts_with('#')).map(PathBuf::from).collect()))
    }

    pub fn contains(&self, test: &Path) -> bool {
        let test = std::path::absolute(test).unwrap_or_else(|_| test.into());
        self.0.iter().any(|end| test.ends_with(end))
    }
}
