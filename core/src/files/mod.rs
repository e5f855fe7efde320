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

#[doc(hidden)]
pub mod containers;
mod npy;
mod npz;
mod replace;
mod safetensors;
mod variables;

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

#[cfg(feature = "tensorflow")]
#[doc(hidden)]
pub use luffer_graph::Tree as TextProto;
use luffer_graph::file;
use luffer_hlo::{ensure, invalid, narrow};
use luffer_runtime::Allocator;
#[doc(hidden)]
pub use replace::{Sink, replace};
pub use variables::{load_variables, save_variables};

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
        _ if safetensors::has_header(&bytes) => safetensors::read(&bytes),
        _ if npz::MAGIC.iter().any(|magic| bytes.starts_with(magic)) => npz::read(&bytes),
        #[cfg(not(feature = "onnx"))]
        "pb" => Err(luffer_hlo::left_out("a TensorProto", "onnx")),
        #[cfg(feature = "onnx")]
        "pb" => luffer_graph::onnx::read_tensor(bytes).and_then(|(name, tensor)| {
            let is_text = tensor.element() == ElementType::String;
            let tensor = if is_text { tensor } else { fill(tensor.shape().clone(), &mut tensor.bytes())? };
            Ok(vec![Array { name: (!name.is_empty()).then_some(name), tensor, is_raw: false }])
        }),
        // These are damaged, and their readers say how.
        "safetensors" => safetensors::read(&bytes),
        "npz" => npz::read(&bytes),
        _ => Err(invalid!("expected tensors as .npz, .npy, .safetensors or an ONNX TensorProto (.pb)")),
    };
    arrays.map_err(|error| error.at(path.display()))
}

/// Writes `.npz`, `.safetensors` or `.npy` (of one array). The file appears whole or not at all.
///
/// A path without an extension, such as a pipe's, gets `.npz`. A sequence `x` is saved as its items `x/0`, `x/1` and so
/// on, a map as `x/keys` and `x/values`, and an empty optional not at all.
pub fn write(path: impl AsRef<Path>, arrays: &[(&str, &Tensor)]) -> Result<()> {
    let (path, parts) =
        (path.as_ref(), Vec::from_iter(arrays.iter().flat_map(|&(name, value)| containers::parts(name, value))));
    let arrays = &Vec::from_iter(parts.iter().map(|(name, tensor)| (&**name, *tensor)))[..];
    replace(path, |out| match (extension(path).as_str(), arrays) {
        ("safetensors", _) => safetensors::write(out, arrays),
        ("npy", [(_, tensor)]) => npy::write(out, tensor),
        ("npy", _) => Err(io::Error::other(format!("a .npy file holds one array, not {}; use .npz", arrays.len()))),
        ("npz" | "", _) => npz::write(out, arrays),
        _ => Err(io::Error::other("expected a name that ends in .npz, .safetensors or .npy")),
    })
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
