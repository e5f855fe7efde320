//! Tensors as `luffer._arrays` passes them: a buffer of bytes, the name of a type, and sizes.

use std::ffi::c_int;
use std::ops::Range;

use luffer::{ElementType, Port, Result, Shape, Storage, Tensor};
use luffer_hlo::narrow::{from_host, is_canonical, to_host};
use luffer_hlo::{ensure, invalid};
use pyo3::buffer::PyBuffer;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::raise;

pub type Given = (PyBuffer<u8>, String, Vec<usize>);
pub type Returned = (Memory, &'static str, Vec<usize>);

/// A tensor for each of `ports`. Those that are `donated` may be overwritten, unless another shares their memory.
pub fn borrow_all(arrays: Vec<Given>, ports: &[Port], donated: &[String]) -> PyResult<Vec<Tensor>> {
    let extent = |(buffer, ..): &Given| buffer.buf_ptr().addr()..buffer.buf_ptr().addr() + buffer.len_bytes();
    let extents: Vec<_> = arrays.iter().map(extent).collect();
    let sharers = |own: &Range<usize>| extents.iter().filter(|it| it.start < own.end && own.start < it.end).count();
    let lend = |(position, array): (usize, Given)| {
        let name = ports.get(position).map(|port| &port.name);
        let is_donated = name.is_some_and(|name| donated.contains(name)) && sharers(&extents[position]) == 1;
        lend(array, is_donated).map_err(|error| raise(error.at(format_args!("input '{}'", name.map_or("", |it| it)))))
    };
    arrays.into_iter().enumerate().map(lend).collect()
}

/// A tensor over the array's own memory, which it keeps alive.
pub fn borrow(array: Given) -> Result<Tensor> {
    lend(array, false)
}

fn lend((buffer, element, dims): Given, is_donated: bool) -> Result<Tensor> {
    let element = ElementType::from_name(&element).ok_or_else(|| invalid!("arrays of {element} are not supported"))?;
    ensure!(buffer.is_c_contiguous(), "expected a contiguous buffer");
    let is_writable = is_donated && !buffer.readonly() && buffer.len_bytes() > 0;
    let (shape, borrowed) = (Shape::new(element, &dims), Borrowed { buffer, is_writable });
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
    if tensor.bytes_mut().is_none() {
        tensor = Tensor::vector(tensor.bytes().to_vec());
    }
    let bytes = tensor.bytes_mut().expect("nothing shares it");
    to_host(element, bytes);
    let (address, length) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
    (Memory { address, length, _owner: tensor }, element.name(), dims)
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
