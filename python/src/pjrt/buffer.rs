//! Arrays, which may still be waiting for the run that computes them.

use std::sync::{Arc, OnceLock};

use luffer::{Result, Shape, Tensor};
use luffer_hlo::narrow::{from_host, to_host};
use luffer_hlo::{Dims, ensure, invalid, row_major_strides, unsupported};
use parking_lot::Mutex;

use super::abi::{Out, Span, TOKEN_TYPE, Versioned, element_type, functions, slice, type_number};
use super::client::Client;
use super::event::Event;
use super::memory::Memory;
use super::topology::Device;

pub struct Buffer {
    /// `None` for a token.
    shape: Option<Shape>,
    memory: &'static Memory,
    state: Mutex<State>,
}

struct State {
    /// `None` once the buffer is deleted or donated.
    contents: Option<Contents>,
    /// One for each view that NumPy holds. They keep the memory alive, and keep runs from overwriting it.
    external: Vec<Tensor>,
}

#[derive(Clone)]
pub enum Contents {
    Ready(Tensor),
    /// The slot is filled before the event is ready, unless the run fails.
    Promised(Arc<OnceLock<Tensor>>, Event),
}

impl Contents {
    pub fn is_ready(&self) -> bool {
        if let Self::Promised(_, event) = self { event.is_ready() } else { true }
    }

    /// The run that it is waiting for.
    pub fn pending(&self) -> Option<luffer::device::Event> {
        if let Self::Promised(_, Event(event)) = self { event.clone().filter(|event| !event.is_ready()) } else { None }
    }

    /// Waits for the tensor. It is unshared if this was the last way to it.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Ready(tensor) => Ok(tensor),
            Self::Promised(slot, event) => {
                event.wait()?;
                Ok(Arc::unwrap_or_clone(slot).into_inner().expect("a run that succeeds fills its slots"))
            }
        }
    }
}

impl Buffer {
    pub fn new(shape: Option<Shape>, memory: &'static Memory, contents: Contents) -> Box<Self> {
        Box::new(Self { shape, memory, state: Mutex::new(State { contents: Some(contents), external: Vec::new() }) })
    }

    pub fn token(memory: &'static Memory) -> Box<Self> {
        Self::new(None, memory, Contents::Ready(Tensor::vector(Vec::<u8>::new())))
    }

    pub fn contents(&self) -> Result<Contents> {
        self.state.lock().contents.clone().ok_or_else(|| invalid!("the buffer has been deleted or donated"))
    }

    pub fn delete(&self) {
        self.state.lock().contents = None;
    }

    fn tensor(&self) -> Result<Tensor> {
        self.contents()?.into_tensor()
    }

    pub fn dims(&self) -> &[usize] {
        self.shape.as_ref().map_or(&[], |shape| &shape.dims)
    }

    fn bytes(&self) -> usize {
        self.shape.as_ref().map_or(0, Shape::bytes)
    }
}

/// A `PJRT_Buffer_MemoryLayout`, whose union is read as its tiled form.
#[repr(C)]
pub struct Layout {
    tiled: Out<Versioned<Tiled>>,
    kind: u32,
}

#[repr(C)]
struct Tiled {
    minor_to_major: Span<i64>,
    _tiles: [usize; 2],
    tile_count: usize,
}

fn ensure_row_major(layout: Option<&Versioned<Layout>>) -> Result<()> {
    let is_row_major = |Layout { tiled, kind }: &Layout| {
        // SAFETY: the kind says that the tiled form is the one that is set.
        let tiled = (*kind == 0).then(|| &unsafe { tiled.assume_init_ref() }.fields);
        tiled.is_some_and(|tiled| {
            tiled.tile_count == 0 && tiled.minor_to_major.is_sorted_by(|minor, major| minor > major)
        })
    };
    if layout.is_none_or(|layout| is_row_major(&layout.fields)) {
        return Ok(());
    }
    Err(unsupported!("Luffer's arrays are dense and row-major, and another layout was asked for"))
}

/// Fills the dense `target` from elements that lie `strides` bytes apart.
///
/// # Safety
/// Each element of `dims` must be readable.
unsafe fn gather(target: &mut [u8], source: *const u8, dims: &[usize], strides: &[isize]) {
    /// With its size known, an element's copy is one move.
    unsafe fn elements<const N: usize>(target: &mut [u8], source: *const u8, stride: isize) {
        for (element, index) in target.as_chunks_mut::<N>().0.iter_mut().zip(0..) {
            // SAFETY: it is one of the elements.
            *element = unsafe { *source.offset(index * stride).cast() };
        }
    }
    // SAFETY: every address is that of an element, or of a run of adjacent ones.
    unsafe {
        let (Some(&size), Some(&stride)) = (dims.first(), strides.first()) else {
            return target.copy_from_slice(slice(source, target.len()));
        };
        match target.len() / size {
            4 if dims.len() == 1 => elements::<4>(target, source, stride),
            8 if dims.len() == 1 => elements::<8>(target, source, stride),
            bytes => target.chunks_mut(bytes).zip(0..).for_each(|(part, index)| {
                gather(part, source.offset(index * stride), &dims[1..], &strides[1..]);
            }),
        }
    }
}

functions! {
    fn from_host_buffer(
        _client: usize,
        data: *const u8,
        element: u32,
        dims: Span<usize>,
        strides: Span<isize>,
        _semantics: u32,
        device: Option<&'static Device>,
        memory: Option<&'static Memory>,
        layout: Option<&'call Versioned<Layout>>,
        done: Out<Box<Event>>,
        buffer: Out<Box<Buffer>>,
    ) {
        ensure_row_major(*layout)?;
        let memory = memory.or(device.map(|device| device.memories[0])).ok_or_else(|| invalid!("expected a device"))?;
        if *element == TOKEN_TYPE {
            buffer.write(Buffer::token(memory));
        } else {
            let shape = Shape::new(element_type(*element)?, dims);
            let mut tensor = Client::get()?.resources().allocate(&shape)?;
            let bytes = tensor.bytes_mut().expect("a new tensor is not shared");
            // The last dimensions, for as long as they are dense, are copied in one piece.
            let dense: Dims = row_major_strides(dims).iter().map(|stride| stride * shape.element.bytes()).collect();
            let is_scattered = |&axis: &usize| dims[axis] > 1 && strides[axis] != dense[axis] as isize;
            let rank = (0..strides.len()).rfind(is_scattered).map_or(0, |axis| axis + 1);
            if !bytes.is_empty() {
                // SAFETY: the caller's array has these sizes and strides.
                unsafe { gather(bytes, *data, &dims[..rank], &strides[..rank]) };
            }
            from_host(shape.element, bytes);
            buffer.write(Buffer::new(Some(shape), memory, Contents::Ready(tensor)));
        }
        done.write(Box::default())
    }

    fn to_host_buffer(
        buffer: &'call Buffer,
        layout: Option<&'call Versioned<Layout>>,
        target: *mut u8,
        room: usize,
        done: Out<Option<Box<Event>>>,
    ) {
        ensure_row_major(*layout)?;
        let length = buffer.bytes();
        if target.is_null() {
            *room = length;
            done.write(Some(Box::default()));
            return Ok(());
        }
        ensure!(*room >= length, "expected room for {length} bytes, found {room}");
        let (contents, target) = (buffer.contents()?, target.expose_provenance());
        let event = if let Contents::Promised(_, Event(event)) = &contents { event.clone() } else { None };
        let copy = move || {
            let tensor = contents.into_tensor()?;
            // SAFETY: the caller keeps its memory for us until `done` is ready.
            let target = unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(target), length) };
            target.copy_from_slice(&tensor.bytes()[..length]);
            to_host(tensor.element(), target);
            Ok(Vec::new())
        };
        let (copied, completion) = luffer::device::Event::pending();
        match event {
            Some(event) => event.on_ready(|_| completion.finish(copy())),
            None => completion.finish(copy()),
        }
        done.write(Some(Box::new(Event(Some(copied)))))
    }

    /// Nothing changes a tensor that is shared, so the copy needs no memory of its own.
    fn copy(buffer: &'call Buffer, device: &'static Device, copy: Out<Box<Buffer>>) {
        copy.write(Buffer::new(buffer.shape.clone(), device.memories[0], buffer.contents()?))
    }

    fn copy_to_memory(buffer: &'call Buffer, memory: &'static Memory, copy: Out<Box<Buffer>>) {
        copy.write(Buffer::new(buffer.shape.clone(), memory, buffer.contents()?))
    }

    fn memory(buffer: &'call Buffer, memory: Out<&'static Memory>) {
        memory.write(buffer.memory)
    }

    fn device(buffer: &'call Buffer, device: Out<&'static Device>) {
        device.write(buffer.memory.device())
    }

    fn destroy(buffer: Option<Box<Buffer>>) {
        buffer.take()
    }

    fn delete(buffer: &'call Buffer) {
        buffer.delete()
    }

    fn is_deleted(buffer: &'call Buffer, is_deleted: Out<bool>) {
        is_deleted.write(buffer.state.lock().contents.is_none())
    }

    fn element(buffer: &'call Buffer, element: Out<u32>) {
        element.write(buffer.shape.as_ref().map_or(Ok(TOKEN_TYPE), |shape| type_number(shape.element))?)
    }

    fn dimensions(buffer: &'call Buffer, dims: Out<Span<usize>>) {
        dims.write(Span::of(buffer.dims()))
    }

    fn size(buffer: &'call Buffer, bytes: Out<usize>) {
        bytes.write(buffer.bytes())
    }

    fn ready_event(buffer: &'call Buffer, event: Out<Box<Event>>) {
        event.write(Box::new(match buffer.contents() {
            Ok(Contents::Ready(_)) => Event::default(),
            Ok(Contents::Promised(_, event)) => event,
            Err(error) => Event::failed(error),
        }))
    }

    fn address(buffer: &'call Buffer, address: Out<*const u8>) {
        let viewed = buffer.state.lock().external.first().cloned();
        address.write(viewed.map_or_else(|| buffer.tensor(), Ok)?.bytes().as_ptr())
    }

    fn add_external_reference(buffer: &'call Buffer) {
        let tensor = buffer.tensor()?;
        buffer.state.lock().external.push(tensor)
    }

    fn remove_external_reference(buffer: &'call Buffer) {
        ensure!(buffer.state.lock().external.pop().is_some(), "the buffer has no external reference")
    }
}
