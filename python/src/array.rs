//! Tensors as `luffer._arrays` passes them: a buffer of bytes, the name of a type, and sizes. Host values have their
//! parts in place of the bytes.

use std::ffi::c_int;
use std::ops::Range;

use luffer::{ElementType, Port, Result, Shape, Storage, Tensor};
use luffer_hlo::narrow::{from_host, is_canonical, to_host};
use luffer_hlo::{ensure, invalid};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyList};
use pyo3::{IntoPyObjectExt, ffi};

use crate::raise;

pub type Given = (Content, String, Vec<usize>);

#[derive(FromPyObject)]
pub enum Content {
    Bytes(PyBuffer<u8>),
    Parts(Vec<Given>),
    Strings(Vec<String>),
}

pub enum Returned {
    Numbers(Memory, &'static str, Vec<usize>),
    Sequence(Vec<Returned>),
    Other(Tensor),
}

/// A tensor for each of `ports`. Those that are `donated` may be overwritten, unless another shares their memory.
pub fn borrow_all(arrays: Vec<Given>, ports: &[Port], donated: &[String]) -> PyResult<Vec<Tensor>> {
    let extents: Vec<_> = arrays.iter().filter(|_| !donated.is_empty()).map(extents).collect();
    let sharers =
        |own: &Range<usize>| extents.iter().flatten().filter(|it| it.start < own.end && own.start < it.end).count();
    let lend = |(position, array): (usize, Given)| {
        let name = ports.get(position).map(|port| &port.name);
        let is_donated =
            name.is_some_and(|name| donated.contains(name)) && extents[position].iter().all(|own| sharers(own) == 1);
        lend(array, is_donated).map_err(|error| raise(error.at(format_args!("input '{}'", name.map_or("", |it| it)))))
    };
    arrays.into_iter().enumerate().map(lend).collect()
}

/// Copies the inputs of a model with variables. One may keep what it is given, and must not change with the array.
pub fn copy_for_variables(inputs: Vec<Tensor>, model: &luffer::Model) -> PyResult<Vec<Tensor>> {
    if !model.has_variables() {
        return Ok(inputs);
    }
    let own = |input: Tensor| if input.element().is_host() { Ok(input) } else { duplicate(&input) };
    inputs.into_iter().map(own).collect::<Result<_>>().map_err(raise)
}

fn extents((content, ..): &Given) -> Vec<Range<usize>> {
    match content {
        Content::Bytes(buffer) => {
            std::iter::once(buffer.buf_ptr().addr()..buffer.buf_ptr().addr() + buffer.len_bytes()).collect()
        }
        Content::Parts(parts) => parts.iter().flat_map(extents).collect(),
        Content::Strings(_) => Vec::new(),
    }
}

/// A tensor over the array's own memory, which it keeps alive.
pub fn borrow(array: Given) -> Result<Tensor> {
    lend(array, false)
}

fn lend((content, element, dims): Given, is_donated: bool) -> Result<Tensor> {
    let buffer = match content {
        Content::Bytes(buffer) => buffer,
        Content::Strings(strings) => return Tensor::from_strings(&dims, strings),
        Content::Parts(parts) => {
            let parts = parts.into_iter().map(borrow).collect::<Result<Vec<_>>>()?;
            return match (&*element, &parts[..]) {
                ("string", []) => Tensor::from_strings(&dims, [""; 0]),
                ("map", [keys, values]) => Tensor::map(keys.clone(), values.clone()),
                ("absent", []) => Ok(Tensor::absent()),
                _ => Ok(Tensor::sequence(parts)),
            };
        }
    };
    let element = ElementType::from_name(&element).ok_or_else(|| invalid!("arrays of {element} are not supported"))?;
    ensure!(buffer.is_c_contiguous(), "expected a contiguous buffer");
    let is_writable = is_donated && !buffer.readonly() && buffer.len_bytes() > 0;
    let shape = Shape::new(element, &dims);
    let borrowed = Borrowed { buffer, is_writable };
    if is_canonical(element, borrowed.bytes()) {
        return Tensor::new(shape, borrowed);
    }
    let mut bytes = borrowed.bytes().to_vec();
    from_host(element, &mut bytes);
    Tensor::new(shape, bytes)
}

/// An array over the tensor's memory, or over a copy if something else can reach that.
pub fn give(mut tensor: Tensor) -> Returned {
    let (element, dims) = (tensor.element(), tensor.dims().to_vec());
    if let Ok(items) = tensor.items() {
        return Returned::Sequence(items.cloned().map(give).collect());
    }
    if element.is_host() {
        return Returned::Other(tensor);
    }
    if tensor.bytes_mut().is_none() {
        tensor = Tensor::vector(tensor.bytes().to_vec());
    }
    let bytes = tensor.bytes_mut().expect("nothing shares it");
    to_host(element, bytes);
    let (address, length) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
    Returned::Numbers(Memory { address, length, _owner: tensor }, element.name(), dims)
}

/// Sequences are lists, maps are dicts, and an empty optional is `None`.
impl<'py> IntoPyObject<'py> for Returned {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let elements = |vector: &Tensor| match vector.strings() {
            Ok(strings) => PyList::new(py, strings),
            Err(_) if vector.element().is_float() => PyList::new(py, vector.to_f64s()),
            Err(_) => PyList::new(py, vector.to_i64s()),
        };
        match self {
            Self::Numbers(memory, element, dims) => (memory, element, dims).into_bound_py_any(py),
            Self::Sequence(items) => items.into_bound_py_any(py),
            Self::Other(value) => match (value.strings(), value.entries()) {
                (Ok(strings), _) => (strings, value.element().name(), value.dims()).into_bound_py_any(py),
                (_, Ok((keys, values))) => {
                    elements(keys)?.iter().zip(elements(values)?).into_py_dict(py)?.into_bound_py_any(py)
                }
                _ => Ok(py.None().into_bound(py)),
            },
        }
    }
}

struct Borrowed {
    buffer: PyBuffer<u8>,
    is_writable: bool,
}

impl Storage for Borrowed {
    fn bytes(&self) -> &[u8] {
        match self.buffer.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is contiguous and stays exported. Callers are told not to change it during a run.
            length => unsafe { std::slice::from_raw_parts(self.buffer.buf_ptr().cast(), length) },
        }
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as above. The caller has given the array up, and no other input of the run overlaps it.
        self.is_writable
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.buffer.buf_ptr().cast(), self.buffer.len_bytes()) })
    }
}

/// A tensor's bytes, which now belong to Python.
#[pyclass(frozen, module = "luffer._native")]
pub struct Memory {
    address: usize,
    length: usize,
    _owner: Tensor,
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let (start, length) = (std::ptr::with_exposed_provenance_mut(this.get().address), this.get().length);
        // SAFETY: the view keeps this object alive, and Rust no longer reads or writes the bytes.
        let status = unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, length as isize, 0, flags) };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}

/// A tensor that outlives the call, so that the array may change.
pub fn copy(given: Given) -> Result<Tensor> {
    duplicate(&borrow(given)?)
}

fn duplicate(tensor: &Tensor) -> Result<Tensor> {
    Tensor::new(tensor.shape().clone(), tensor.bytes().to_vec())
}
