//! Outputs: saved, or checked against a file.

use std::path::{Path, PathBuf};

use luffer::{Result, Session, Tensor, files};
use luffer_hlo::{ensure, invalid};

use crate::command::{compare, parse};

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Save the outputs as .npz, .safetensors or .npy
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Fail unless the outputs match the arrays in this file
    #[arg(long, value_name = "FILE")]
    pub expect: Option<PathBuf>,
    /// For --expect: the largest error in a float, as a share of its array's largest finite magnitude
    #[arg(long, default_value_t = 1e-4, value_name = "SHARE", value_parser = parse::share)]
    pub tolerance: f64,
}

impl OutputArgs {
    pub fn deliver(&self, session: &Session, outputs: &[Tensor]) -> Result<()> {
        let named = by_name(session, outputs);
        if let Some(path) = &self.output {
            files::write(path, &named)?;
        }
        self.expect.as_ref().map_or(Ok(()), |path| self.check(path, &named))
    }

    fn check(&self, path: &Path, outputs: &[(&str, &Tensor)]) -> Result<()> {
        let arrays = files::read(path)?;
        ensure!(!arrays.is_empty(), "{} holds no array to compare with", path.display());
        let outputs: Vec<_> = outputs.iter().flat_map(|&(name, value)| files::containers::parts(name, value)).collect();
        for array in arrays {
            let name = array.name.as_deref();
            let found = outputs.iter().find(|(key, _)| name.map_or(outputs.len() == 1, |name| name == key));
            let (name, found) = found.ok_or_else(|| {
                let names: Vec<_> = outputs.iter().map(|(name, _)| &**name).collect();
                invalid!("{}: '{}' is none of the outputs ({})", path.display(), name.unwrap_or(""), names.join(", "))
            })?;
            let expected = array.typed(found.element());
            let outcome = expected.and_then(|expected| compare::agree(&expected, found, self.tolerance));
            outcome.map_err(|error| error.at(format_args!("output '{name}' differs from {}", path.display())))?;
        }
        Ok(())
    }
}

/// A tensor that is fetched twice appears once.
pub fn by_name<'a>(session: &'a Session, outputs: &'a [Tensor]) -> Vec<(&'a str, &'a Tensor)> {
    let mut seen = std::collections::HashSet::new();
    session.outputs().iter().map(|port| &*port.name).zip(outputs).filter(|(name, _)| seen.insert(*name)).collect()
}
