//! Lists of the tests that are expected to fail.

use std::path::Path;

use luffer::Result;
use luffer_hlo::invalid;

/// Lines that each have the end of a path, and then perhaps a reason.
#[derive(Default)]
pub struct KnownFailures(Vec<String>);

impl KnownFailures {
    /// A line that starts with `#` is a comment. One that starts with `?` is of a test that chance decides.
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| invalid!("{}: {error}", path.display()))?;
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        Ok(Self(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()))
    }

    /// Whether the test should pass, if that is certain.
    pub fn should_pass(&self, test: &Path) -> Option<bool> {
        let test = std::path::absolute(test).unwrap_or_else(|_| test.into());
        let listed = self.0.iter().find(|line| {
            let line = line.trim_start_matches(['?', ' ']);
            // A path may hold spaces, so the reason may start at any.
            let ends = line.match_indices(char::is_whitespace).map(|(end, _)| end);
            ends.chain([line.len()]).any(|end| test.ends_with(&line[..end]))
        });
        listed.map_or(Some(true), |line| (!line.starts_with('?')).then_some(false))
    }
}
