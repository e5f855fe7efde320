//! Tensors on their way in and out, and what a model declares of them.

use std::ffi::CString;

use luffer_core::{self as luffer, Dimension, ElementType, Model, Result, Shape, Storage, Tensor};
use luffer_hlo::{ensure, invalid, narrow};

use crate::abi::{Text, c_string, items, required};

#[repr(C)]
pub struct Port {
    name: Text,
    element: Text,
    rank: i64,
    dims: *const i64,
}

/// Each beside what it points to.
pub struct Ports(Vec<(Port, [Option<CString>; 2], Vec<i64>)>);

impl Ports {
    pub fn new(ports: &[luffer::Port]) -> Self {
        let port = |luffer::Port { name, declared, .. }: &luffer::Port| {
            let texts = [Some(c_string(name)), declared.element.map(|element| c_string(element.name()))];
            let size = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size as i64 } else { -1 };
            let dims: Vec<i64> = declared.dims.iter().flatten().map(size).collect();
            let rank = declared.dims.as_ref().map_or(-1, |dims| dims.len() as i64);
            let [name, element] = texts.each_ref().map(|text| Text::of(text.as_ref()));
            (Port { name, element, rank, dims: dims.as_ptr() }, texts, dims)
        };
        Self(ports.iter().map(port).collect())
    }

    pub fn get(&self, index: usize) -> Option<&Port> {
        self.0.get(index).map(|(port, ..)| port)
    }
}

/// Only C makes one, or [`Results`] from a tensor that it keeps.
#[repr(C)]
pub struct Array {
    element: Text,
    rank: usize,
    dims: *const usize,
    data: *mut u8,
}

impl Array {
    fn shape(&self) -> Result<Shape> {
        let name = required("a type", self.element.read()?)?;
        let element =
            ElementType::from_name(name).ok_or_else(|| invalid!("expected a type such as f32, found '{name}'"))?;
        ensure!(self.rank <= Shape::MAX_RANK, "rank {} is above the limit of {}", self.rank, Shape::MAX_RANK);
        // SAFETY: it has a size for each dimension.
        let shape = Shape::new(element, unsafe { items("sizes", self.dims, self.rank) }?);
        shape.check_limits()?;
        ensure!(!self.data.is_null() || shape.bytes() == 0, "expected the elements of {shape}, found NULL");
        Ok(shape)
    }
}

/// The caller's memory, for the length of one call.
struct Lent {
    address: usize,
    length: usize,
}

impl Storage for Lent {
    fn bytes(&self) -> &[u8] {
        // SAFETY: `lending` leaves no tensor over it once the call returns.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.length) }
    }
}

/// Gives `run` the arrays as tensors, and a test for their addresses. It must keep none that passes that.
pub fn lending(
    arrays: &[Array],
    model: &Model,
    run: impl FnOnce(Vec<Tensor>, &dyn Fn(usize) -> bool) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let (mut inputs, mut lent) = (Vec::new(), Vec::new());
    for (position, array) in arrays.iter().enumerate() {
        let shape = array.shape().map_err(|error| error.at(format_args!("input {position}")))?;
        let (address, length) = (array.data.expose_provenance(), shape.bytes());
        // A variable may keep what it is given, and C's booleans and narrow elements need putting in order.
        if length == 0 || model.has_variables() || shape.element.bits() < 8 {
            let mut bytes = if length == 0 { Vec::new() } else { Lent { address, length }.bytes().to_vec() };
            narrow::from_host(shape.element, &mut bytes);
            inputs.push(Tensor::new(shape, bytes)?);
        } else {
            lent.push(address..address + length);
            inputs.push(Tensor::new(shape, Lent { address, length })?);
        }
    }
    let is_lent = |address: usize| lent.iter().any(|range| range.contains(&address));
    let own = |output: Tensor| {
        output.shape().check_limits()?;
        if !is_lent(output.bytes().as_ptr().addr()) && output.element().bits() >= 8 {
            return Ok(output);
        }
        let mut bytes = output.bytes().to_vec();
        narrow::to_host(output.element(), &mut bytes);
        Tensor::new(output.shape().clone(), bytes)
    };
    run(inputs, &is_lent)?.into_iter().map(own).collect()
}

pub fn copy_out(results: &[Tensor], ports: &[luffer::Port], arrays: &[Array]) -> Result<()> {
    for ((result, port), array) in results.iter().zip(ports).zip(arrays) {
        let found = array.shape().map_err(|error| error.at(format_args!("output '{}'", port.name)))?;
        ensure!(found == *result.shape(), "output '{}' is {}, and its buffer {found}", port.name, result.shape());
    }
    for (result, array) in results.iter().zip(arrays).filter(|(result, _)| !result.bytes().is_empty()) {
        // SAFETY: the buffer has the result's shape, and the result is Luffer's own memory.
        unsafe { array.data.copy_from_nonoverlapping(result.bytes().as_ptr(), result.bytes().len()) };
    }
    Ok(())
}

/// Each beside what it points to.
pub struct Results(Vec<(Array, CString, Vec<usize>, Tensor)>);

impl Results {
    pub fn new(tensors: Vec<Tensor>) -> Result<Self> {
        let result = |tensor: Tensor| {
            // C reads elements where they are, and a weight may lie anywhere in its file.
            let is_aligned = tensor.bytes().as_ptr().addr().is_multiple_of(tensor.element().real().bytes());
            let tensor =
                if is_aligned { tensor } else { Tensor::new(tensor.shape().clone(), tensor.bytes().to_vec())? };
            let (name, dims) = (c_string(tensor.element().name()), tensor.dims().to_vec());
            let data = tensor.bytes().as_ptr().cast_mut();
            Ok((
                Array { element: Text::of(Some(&name)), rank: dims.len(), dims: dims.as_ptr(), data },
                name,
                dims,
                tensor,
            ))
        };
        tensors.into_iter().map(result).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, index: usize) -> Option<&Array> {
        self.0.get(index).map(|(array, ..)| array)
    }
}
