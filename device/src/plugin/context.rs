//! Luffer's side of a call into a plugin.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::slice;
use std::sync::{Arc, LazyLock};

use luffer_hlo::{ElementType, Error, Result, Shape, Tensor, ensure, invalid};

use super::abi::{self, Api, Text};
use super::register::{register_gradient, register_kernel, register_op};
use crate::{AttributeValue, Completion, KernelRegistry, NodeInfo, Resources};

pub static API: Api = Api {
    size: size_of::<Api>(),
    register_op,
    register_kernel,
    fail,
    ints,
    floats,
    string,
    input,
    add_output,
    finish,
    register_gradient,
};

#[derive(Default)]
pub struct Context {
    /// Only while the plugin starts.
    pub registry: Option<KernelRegistry>,
    pub node: Arc<NodeInfo>,
    /// They point into shapes and tensors that outlive the call.
    inputs: Vec<abi::Tensor>,
    pub output_shapes: Vec<Shape>,
    run: Option<Run>,
    error: Option<Error>,
}

struct Run {
    resources: Resources,
    _inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    done: Completion,
}

impl Context {
    /// For a constructor or a shape function. `inputs` must outlive it.
    pub fn of_shapes(node: Arc<NodeInfo>, inputs: &[Shape]) -> Self {
        Self { node, inputs: inputs.iter().map(|shape| view(shape, null())).collect(), ..Self::default() }
    }

    /// For a run, which lasts until [`finish`] is given the result.
    pub fn of_run(node: Arc<NodeInfo>, resources: Resources, inputs: Vec<Tensor>, done: Completion) -> *mut Self {
        let inputs: Vec<_> = inputs.into_iter().map(aligned).collect();
        let views = inputs.iter().map(|input| view(input.shape(), data(input))).collect();
        let run = Some(Run { resources, _inputs: inputs, outputs: Vec::new(), done });
        Box::into_raw(Box::new(Self { node, inputs: views, run, ..Self::default() }))
    }

    pub fn check(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// Keeps the first error.
    pub fn attempt<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        action(self).map_err(|error| _ = self.error.get_or_insert(error)).ok()
    }

    fn attribute<T>(
        &self,
        name: Text,
        count: Option<&mut usize>,
        values: impl FnOnce(&AttributeValue) -> Option<&[T]>,
    ) -> *const T {
        let values = name.read().and_then(|name| self.node.attribute(&name)).and_then(values);
        if let Some(count) = count {
            *count = values.map_or(0, <[T]>::len);
        }
        values.map_or(null(), <[T]>::as_ptr)
    }
}

fn view(shape: &Shape, data: *const u8) -> abi::Tensor {
    // A plugin sees their types and sizes, and no bytes.
    const HOST: [ElementType; 4] = [ElementType::String, ElementType::Sequence, ElementType::Map, ElementType::Absent];
    static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
        ElementType::ALL.iter().chain(&HOST).map(|element| CString::new(element.name()).unwrap()).collect()
    });
    let element = NAMES[shape.element as usize].as_ptr();
    abi::Tensor { element, rank: shape.rank(), dims: shape.dims.as_ptr(), data }
}

/// Safe code can implement `Storage`, so what it gave before is not relied on.
fn data(tensor: &Tensor) -> *const u8 {
    let bytes = tensor.bytes();
    let is_aligned = bytes.as_ptr().addr().is_multiple_of(tensor.element().real().bytes().max(1));
    assert!(is_aligned && bytes.len() == tensor.shape().bytes(), "a tensor's storage has changed its bytes");
    bytes.as_ptr()
}

/// Weights in a mapped file may start at any byte.
fn aligned(tensor: Tensor) -> Tensor {
    let (shape, bytes) = (tensor.shape().clone(), tensor.bytes());
    let copy = match shape.element.real().bytes().max(1) {
        width if bytes.as_ptr().addr().is_multiple_of(width) => return tensor,
        2 => Tensor::new(shape, tensor.view::<u16>().into_owned()),
        4 => Tensor::new(shape, tensor.view::<u32>().into_owned()),
        _ => Tensor::new(shape, tensor.view::<u64>().into_owned()),
    };
    copy.expect("a copy has the same size")
}

extern "C" fn fail(context: &mut Context, message: Text) {
    context.error.get_or_insert(invalid!("{}", message.read().unwrap_or_else(|| "the plugin failed".into())));
}

extern "C" fn ints(context: &mut Context, name: Text, count: Option<&mut usize>) -> *const i64 {
    context.attribute(name, count, |attribute| match attribute {
        AttributeValue::Int(value) => Some(slice::from_ref(value)),
        AttributeValue::Ints(values) => Some(values),
        _ => None,
    })
}

extern "C" fn floats(context: &mut Context, name: Text, count: Option<&mut usize>) -> *const f32 {
    context.attribute(name, count, |attribute| match attribute {
        AttributeValue::Float(value) => Some(slice::from_ref(value)),
        AttributeValue::Floats(values) => Some(values),
        _ => None,
    })
}

extern "C" fn string(context: &mut Context, name: Text, length: Option<&mut usize>) -> *const u8 {
    context.attribute(name, length, |attribute| match attribute {
        AttributeValue::String(text) => Some(text.as_bytes()),
        _ => None,
    })
}

extern "C" fn input(context: &Context, index: usize) -> *const abi::Tensor {
    context.inputs.get(index).map_or(null(), std::ptr::from_ref)
}

unsafe extern "C" fn add_output(context: &mut Context, element: Text, rank: usize, dims: *const usize) -> *mut u8 {
    let memory = context.attempt(|context| {
        ensure!(rank <= Shape::MAX_RANK && (rank == 0 || !dims.is_null()), "an output has no valid dimensions");
        // SAFETY: the header asks for `rank` dimensions.
        let dims = if rank == 0 { &[] } else { unsafe { slice::from_raw_parts(dims, rank) } };
        let shape = Shape::new(abi::element_type(&element.read().unwrap_or_default())?, dims);
        let Some(run) = &mut context.run else {
            context.output_shapes.push(shape);
            return Ok(null_mut());
        };
        let output = run.outputs.push_mut(run.resources.allocate(&shape)?);
        Ok(output.bytes_mut().expect("a new tensor is not shared").as_mut_ptr())
    });
    memory.unwrap_or(null_mut())
}

/// # Safety
/// `context` came from [`Context::of_run`], and is not used again.
pub unsafe extern "C" fn finish(context: *mut Context) {
    // SAFETY: the caller's promise.
    let mut context = unsafe { Box::from_raw(context) };
    if let Some(Run { outputs, done, .. }) = context.run.take() {
        done.finish(context.check().map(|()| outputs));
    }
}
