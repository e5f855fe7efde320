//! Mapped files, so that loading a model copies no weights.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;
use luffer_hlo::{Result, Shape, Storage, Tensor, ensure, invalid};
use luffer_runtime::PerProcess;
use memmap2::Mmap;

/// The most that is read from what cannot be mapped, such as a pipe.
const MAX_STREAM_BYTES: u64 = 1 << 30;

/// How a model's files are held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// They must not change while their bytes, or tensors made from those, are in use.
    #[default]
    Mapped,
    /// They may change once they have been read.
    Copied,
}

impl Access {
    pub fn read(self, path: &Path) -> Result<Bytes> {
        let read = || {
            let file = File::open(path)?;
            match self {
                _ if !file.metadata()?.is_file() => read_stream(file),
                Self::Mapped => map_file(&file),
                Self::Copied => copy(&file),
            }
        };
        read().map_err(|error| invalid!("cannot read {}: {error}", path.display()))
    }
}

/// A file's bytes. The file must not change while they, or tensors made from them, are in use.
pub fn map(path: &Path) -> Result<Bytes> {
    Access::Mapped.read(path)
}

fn read_stream(stream: File) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    if stream.take(MAX_STREAM_BYTES).read_to_end(&mut bytes)? as u64 == MAX_STREAM_BYTES {
        return Err(io::Error::other(format!("a stream must end within {MAX_STREAM_BYTES} bytes")));
    }
    Ok(bytes.into())
}

fn map_file(file: &File) -> io::Result<Bytes> {
    // SAFETY: The mapping is read-only and only ever seen as plain bytes. That no other process rewrites the file
    // meanwhile is a documented condition of loading a model.
    let map = Arc::new(unsafe { Mmap::map(file) }?);
    mappings().insert(map.as_ptr().addr(), Arc::downgrade(&map));
    Ok(Bytes::from_owner(Mapping(map)))
}

/// A nameless file takes the copy, so that weights which have been prepared can still leave memory. A container may have
/// nowhere to write one.
fn copy(mut file: &File) -> io::Result<Bytes> {
    let version = |file: &File| file.metadata().and_then(|found| Ok((found.len(), found.modified()?)));
    let before = version(file)?;
    let bytes = match tempfile::tempfile().and_then(|mut copy| io::copy(&mut file, &mut copy).map(|_| copy)) {
        Ok(copy) => map_file(&copy)?,
        Err(_) => {
            let mut bytes = Vec::new();
            file.rewind()?;
            file.read_to_end(&mut bytes)?;
            bytes.into()
        }
    };
    if version(file)? == before { Ok(bytes) } else { Err(io::Error::other("it changed while it was being read")) }
}

/// The file at `location` from a model's folder. What lies outside is refused, so that a model cannot read other files
/// into its results.
///
/// Where the model is itself a link, as in the Hugging Face cache, a link may also lead next to the model's target.
pub(crate) fn beside(model: &Path, location: &str) -> Result<PathBuf> {
    let real = |path: &Path| path.canonicalize().map_err(|error| invalid!("cannot read {}: {error}", path.display()));
    let outside = || invalid!("its data is in '{location}', which is outside the model's folder");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let folder = real(&model.with_file_name("."))?;
    let target = real(&folder.join(location))?;
    if !target.starts_with(&folder) && target.parent() != real(model)?.parent() {
        return Err(outside());
    }
    ensure!(target.is_file(), "its data is in '{location}', which is not a file");
    Ok(target)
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

/// Takes a tensor that lies in a mapped file out of resident memory. Reading it brings it back.
pub fn release_pages(tensor: &Tensor) {
    let (start, length) = (tensor.bytes().as_ptr().addr(), tensor.bytes().len());
    let nearest = mappings().range(..=start).next_back().and_then(|(base, map)| Some((start - base, map.upgrade()?)));
    #[cfg(unix)]
    if let Some((offset, map)) = nearest.filter(|(offset, map)| length > 0 && offset + length <= map.len()) {
        // SAFETY: the mapping is of a file and read-only, so its pages come back with the same bytes.
        let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, length) };
    }
}

/// The living mappings, by address.
type Mappings = BTreeMap<usize, Weak<Mmap>>;

fn mappings() -> MutexGuard<'static, Mappings> {
    static MAPPINGS: LazyLock<PerProcess<Mutex<Mappings>>> = LazyLock::new(PerProcess::default);
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        mappings().remove(&self.0.as_ptr().addr());
    }
}

struct Shared(Bytes);

impl Storage for Shared {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}
