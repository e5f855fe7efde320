//! Files that appear only once all of them are complete.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use luffer_codegen::object::Platform;
use luffer_hlo::{Error, Result, Tensor, ensure, invalid};
use tempfile::TempDir;

pub(super) struct Staged<'a> {
    folder: &'a Path,
    /// Within `folder`, so that renaming is all that is left to do.
    staging: TempDir,
    names: Vec<String>,
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| invalid!("cannot write {}: {error}", path.display())
}

impl<'a> Staged<'a> {
    pub fn new(folder: &'a Path) -> Result<Self> {
        let staging = fs::create_dir_all(folder).and_then(|()| TempDir::with_prefix_in(".luffer-", folder));
        Ok(Self { folder, staging: staging.map_err(cannot_write(folder))?, names: Vec::new() })
    }

    pub fn add(&mut self, name: String, contents: &[Tensor]) -> Result<()> {
        self.stage(&name, contents)?;
        self.names.push(name);
        Ok(())
    }

    fn stage(&self, name: &str, contents: &[Tensor]) -> Result<()> {
        let write = |mut file: fs::File| contents.iter().try_for_each(|piece| file.write_all(piece.bytes()));
        fs::File::create(self.staging.path().join(name)).and_then(write).map_err(cannot_write(&self.folder.join(name)))
    }

    pub fn add_shared_library(&mut self, name: String, object: &[Tensor], platform: &Platform) -> Result<()> {
        self.stage("model.o", object)?;
        let compiler = std::env::var("CC").unwrap_or_else(|_| platform.c_compiler());
        let mut words = compiler.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).args(["-shared", "-nostdlib", &format!("-Wl,-soname,{name}"), "-o"]);
        let output = command.args([&name, "model.o"].map(|name| self.staging.path().join(name))).output();
        let output = output.map_err(|error| invalid!("cannot run `{compiler}` to link {name}: {error}"))?;
        ensure!(
            output.status.success(),
            "`{compiler}` failed to link {name}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        self.names.push(name);
        Ok(())
    }

    pub fn publish(self) -> Result<Vec<PathBuf>> {
        let paths: Vec<_> = self.names.iter().map(|name| self.folder.join(name)).collect();
        if let Some(path) = paths.iter().find(|path| path.is_dir()) {
            return Err(cannot_write(path)(io::ErrorKind::IsADirectory.into()));
        }
        for (name, path) in self.names.iter().zip(&paths) {
            fs::rename(self.staging.path().join(name), path).map_err(cannot_write(path))?;
        }
        Ok(paths)
    }
}
