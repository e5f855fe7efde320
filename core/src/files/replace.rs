//! Files that appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Cursor, Seek, Write};
use std::path::Path;

use luffer_hlo::invalid;

use crate::Result;

/// Where a file's content goes.
#[doc(hidden)]
pub trait Sink: Write + Seek {}

impl<T: Write + Seek> Sink for T {}

/// Puts what `content` writes at `path`, once it is complete.
#[doc(hidden)]
pub fn replace(path: &Path, content: impl FnOnce(&mut dyn Sink) -> io::Result<()>) -> Result<()> {
    // Renaming would put a file in the place of a device or a pipe.
    let is_special = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    let outcome = if is_special { write_through(path, content) } else { write_and_rename(path, content) };
    outcome.map_err(|error| invalid!("cannot write {}: {error}", path.display()))
}

fn write_through(path: &Path, content: impl FnOnce(&mut dyn Sink) -> io::Result<()>) -> io::Result<()> {
    let (mut target, mut buffer) = (File::create(path)?, Cursor::new(Vec::new()));
    content(&mut buffer)?;
    target.write_all(buffer.get_ref())
}

fn write_and_rename(path: &Path, content: impl FnOnce(&mut dyn Sink) -> io::Result<()>) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    // `tempfile` itself would make the file private.
    let create = |path: &Path| File::create_new(path);
    let mut draft = tempfile::Builder::new().prefix(".luffer-").make_in(path.parent().unwrap_or(&path), create)?;
    if let Ok(earlier) = path.metadata() {
        // Not every filesystem has permissions.
        let _ = draft.as_file().set_permissions(earlier.permissions());
    }
    let mut out = BufWriter::new(draft.as_file_mut());
    content(&mut out)?;
    out.into_inner()?;
    draft.persist(path)?;
    Ok(())
}
