//! Lists of the tests that are expected to fail.

use std::path::Path;

use luffer::Result;
use luffer_hlo::invalid;

/// Lines that each have the end of a path, and then perhaps a reason.
#[derive(Default)]
pub struct KnownFailures(Vec<String>);

impl KnownFailures {
    /// A line that starts with `#` is a comment.
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| invalid!("{}: {error}", path.display()))?;
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        Ok(Self(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()))
    }

    pub fn contains(&self, test: &Path) -> bool {
        let test = std::path::absolute(test).unwrap_or_else(|_| test.into());
        self.0.iter().any(|line| {
            // A path may hold spaces, so the reason may start at any.
            let ends = line.match_indices(char::is_whitespace).map(|(end, _)| end);
            ends.chain([line.len()]).any(|end| test.ends_with(&line[..end]))
        })
    }
}
