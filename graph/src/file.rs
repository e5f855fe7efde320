//! Mapped files, so that loading a model copies no weights.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;
use luffer_hlo::{Result, Shape, Storage, Tensor, ensure, invalid};
use memmap2::Mmap;

/// A file's bytes. The file must not change while they, or tensors made from them, are in use.
pub fn map(path: &Path) -> Result<Bytes> {
    let open = || -> io::Result<Bytes> {
        if !path.metadata()?.is_file() {
            return std::fs::read(path).map(Bytes::from);
        }
        // SAFETY: The mapping is read-only and only ever seen as plain bytes. That no other process rewrites the file
        // meanwhile is a documented condition of loading a model.
        unsafe { Mmap::map(&File::open(path)?) }.map(Bytes::from_owner)
    };
    open().map_err(|error| invalid!("cannot read {}: {error}", path.display()))
}

/// A clone of a repository without Git LFS holds such small files in place of its models.
pub(crate) fn check_not_pointer(bytes: &[u8]) -> Result<()> {
    let is_pointer = bytes.starts_with(b"version https://git-lfs");
    ensure!(!is_pointer, "this is a Git LFS pointer, not a model; fetch the model with `git lfs pull`");
    Ok(())
}

/// A tensor that shares `bytes`.
pub fn tensor(shape: Shape, bytes: Bytes) -> Result<Tensor> {
    Tensor::new(shape, Shared(bytes))
}

struct Shared(Bytes);

impl Storage for Shared {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}
