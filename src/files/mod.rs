//! Tensors in files: NumPy's `.npz` and `.npy`, safetensors, and ONNX's `TensorProto`.
//!
//! ```
//! use luffer::{Tensor, files};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("inputs.npz");
//! let ids = Tensor::vector(vec![101_i64, 2023, 102]);
//! files::write(&path, &[("input_ids", &ids)])?;
//! assert_eq!(files::read(&path)?[0].tensor, ids);
//! # Ok::<(), luffer::Error>(())
//! ```

mod npy;
mod npz;
mod safetensors;

use std::fs::File;
use std::io::{self, BufWriter, Cursor, Read, Write};
use std::path::Path;
use std::sync::Arc;

use luffer_graph::{file, onnx};
use luffer_hlo::{ensure, invalid, narrow};
use luffer_runtime::Allocator;

use crate::{ElementType, Error, Result, Shape, Tensor};

/// A tensor as a file holds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Array {
    /// `None` if the file gives none, as a `.npy` file does.
    pub name: Option<String>,
    /// In row-major order and this machine's byte order.
    pub tensor: Tensor,
    /// Whether the file gives only the elements' width, as NumPy does for the types that it lacks.
    /// The tensor then holds unsigned integers.
    pub is_raw: bool,
}

impl Array {
    /// The tensor. Raw bytes are taken for elements of `element`; any other array keeps its type.
    pub fn typed(self, element: ElementType) -> Result<Tensor> {
        if !self.is_raw {
            return Ok(self.tensor);
        }
        let width = self.tensor.element().bytes();
        ensure!(width == element.bytes(), "expected {element}, found raw elements of {width} bytes");
        let shape = self.tensor.shape().with_element(element);
        if element.bits() >= 8 {
            return self.tensor.reinterpret(shape);
        }
        fill(shape, &mut self.tensor.bytes())
    }
}

/// Reads every array in a file. Its content tells its format, except that a `TensorProto` must end in `.pb`.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<Array>> {
    let path = path.as_ref();
    let bytes = file::map(path)?;
    let arrays = match extension(path).as_str() {
        _ if bytes.starts_with(npy::MAGIC) => npy::read(&mut &bytes[..], bytes.len() as u64).map(|array| vec![array]),
        _ if bytes.starts_with(b"PK") => npz::read(&bytes),
        "pb" => onnx::read_tensor(bytes).and_then(|(name, tensor)| {
            let tensor = fill(tensor.shape().clone(), &mut tensor.bytes())?;
            Ok(vec![Array { name: (!name.is_empty()).then_some(name), tensor, is_raw: false }])
        }),
        extension if extension == "safetensors" || bytes.get(8) == Some(&b'{') => safetensors::read(&bytes),
        _ => Err(invalid!("expected tensors as .npz, .npy, .safetensors or an ONNX TensorProto (.pb)")),
    };
    arrays.map_err(|error| error.at(path.display()))
}

/// Writes `.safetensors`, `.npy` (of one array), or else `.npz`. The file appears whole or not at all.
pub fn write(path: impl AsRef<Path>, arrays: &[(&str, &Tensor)]) -> Result<()> {
    let path = path.as_ref();
    replace(path, |out| match (extension(path).as_str(), arrays) {
        ("safetensors", _) => safetensors::write(out, arrays),
        ("npy", [(_, tensor)]) => npy::write(out, tensor),
        ("npy", _) => Err(io::Error::other(format!("a .npy file holds one array, not {}; use .npz", arrays.len()))),
        _ => npz::write(out, arrays),
    })
}

/// Where a file's content goes.
#[doc(hidden)]
pub trait Sink: Write + io::Seek {}

impl<T: Write + io::Seek> Sink for T {}

/// Writes beside `path`, and then renames.
#[doc(hidden)]
pub fn replace(path: &Path, content: impl FnOnce(&mut dyn Sink) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        // Renaming would put a file in the place of a device or a pipe.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            let (mut target, mut buffer) = (File::create(path)?, Cursor::new(Vec::new()));
            return content(&mut buffer).and_then(|()| target.write_all(buffer.get_ref()));
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let create = |path: &Path| File::create_new(path);
        let mut draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
        let mut out = BufWriter::new(draft.as_file_mut());
        content(&mut out)?;
        out.into_inner()?;
        draft.persist(path).map(drop).map_err(io::Error::from)
    };
    attempt().map_err(|error: io::Error| invalid!("cannot write {}: {error}", path.display()))
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// An aligned tensor of the next bytes of `source`.
fn fill(shape: Shape, source: &mut dyn Read) -> Result<Tensor> {
    shape.check_limits()?;
    let mut buffer = Arc::new(Allocator::default()).allocate_lasting(shape.bytes())?;
    source.read_exact(buffer.as_mut_slice()).map_err(damaged)?;
    narrow::from_host(shape.element, buffer.as_mut_slice());
    Tensor::new(shape, buffer)
}

fn damaged(error: impl std::fmt::Display) -> Error {
    invalid!("truncated or damaged: {error}")
}
