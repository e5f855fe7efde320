//! Tensors with room to grow, which is how a state's caches are appended to in place.
//!
//! A growing tensor is an ordinary [`Tensor`] of its true shape, so it passes through plans and control flow on the
//! host like any other. Its elements lie in a corner of a larger buffer, and are gathered only if someone asks for its
//! bytes.
//!
//! Appending changes no element that is there, so the tensors before and after an append share one buffer, as Go's
//! slices do. Only the longest may be appended to in place; any other is copied first. That makes a clone of a state
//! free, and leaves a state whole when a step fails.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use luffer_hlo::size::Append;
use luffer_hlo::{Dims, Result, Shape, Storage, Tensor, row_major_strides};
use luffer_runtime::{Allocator, catch_panic};
use parking_lot::Mutex;

pub(crate) struct Growing {
    shape: Shape,
    /// `None` until it is first appended to.
    buffer: Option<Arc<Mutex<Buffer>>>,
    dense: OnceLock<Tensor>,
}

struct Buffer {
    whole: Tensor,
    /// The sizes of the tensor that may be appended to; `None` while one is.
    longest: Option<Dims>,
}

impl Storage for Growing {
    fn bytes(&self) -> &[u8] {
        let gather = || self.gather(Tensor::new(self.shape.clone(), vec![0_u8; self.shape.bytes()]).expect("it fits"));
        self.dense.get_or_init(gather).bytes()
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.dense.get_mut().filter(|_| self.buffer.is_none())?.bytes_mut()
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Growing {
    /// The same tensor, marked as one whose appends should happen in place.
    pub fn mark(tensor: Tensor) -> Tensor {
        if Self::of(&tensor).is_some() {
            return tensor;
        }
        let shape = tensor.shape().clone();
        Tensor::deferred(shape.clone(), Self { shape, buffer: None, dense: tensor.into() })
    }

    pub fn of(tensor: &Tensor) -> Option<&Self> {
        tensor.storage_as::<Self>().filter(|growing| growing.shape == *tensor.shape())
    }

    /// The tensor without its mark or its room.
    pub fn plain(tensor: &Tensor, allocator: &Arc<Allocator>) -> Result<Tensor> {
        let Some(growing) = Self::of(tensor) else { return Ok(tensor.clone()) };
        growing.dense.get().cloned().map_or_else(|| Ok(growing.gather(allocator.tensor(&growing.shape)?)), Ok)
    }

    /// Where the bytes of the tensor that was marked are.
    pub fn address(&self) -> Option<usize> {
        self.dense.get().map(|dense| dense.bytes().as_ptr().addr())
    }

    /// Copies the elements to the corner of `target`.
    fn gather(&self, mut target: Tensor) -> Tensor {
        match &self.buffer {
            Some(buffer) => copy_corner(&self.shape.dims, &buffer.lock().whole, &mut target),
            None => copy_corner(&self.shape.dims, self.dense.get().expect("it has no other form"), &mut target),
        }
        target
    }
}

/// The sole right to write beyond a tensor's elements.
struct Claim {
    buffer: Arc<Mutex<Buffer>>,
    /// The sizes of the buffer's longest tensor, once the claim ends.
    dims: Dims,
}

impl Claim {
    fn new(tensor: &Tensor, capacity: &Shape, allocator: &Arc<Allocator>) -> Result<Self> {
        let marked = Growing::mark(tensor.clone());
        let growing = Growing::of(&marked).expect("it is marked");
        let dims = growing.shape.dims.clone();
        if let Some(shared) = &growing.buffer {
            let mut buffer = shared.lock();
            if buffer.whole.shape() == capacity && buffer.longest.take_if(|longest| *longest == dims).is_some() {
                return Ok(Self { buffer: shared.clone(), dims });
            }
        }
        let whole = growing.gather(allocator.tensor(capacity)?);
        Ok(Self { buffer: Arc::new(Mutex::new(Buffer { whole, longest: None })), dims })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.buffer.lock().longest = Some(std::mem::take(&mut self.dims));
    }
}

/// Calls `run` with the whole buffer in place of each input that is appended to, and gives growing tensors as those
/// results. `capacities` are the inputs', and `dims` gives the true sizes of a result.
pub(crate) fn append_in_place(
    appends: &[Append],
    inputs: &[Tensor],
    capacities: &[Shape],
    allocator: &Arc<Allocator>,
    dims: impl Fn(usize) -> Dims,
    run: impl FnOnce(&mut [Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    // All that takes a lock comes first. So a thread that holds several buffers waits only for threads that hold one.
    let claim = |append: &Append| Claim::new(&inputs[append.parameter], &capacities[append.parameter], allocator);
    let mut claims = appends.iter().map(claim).collect::<Result<Vec<_>>>()?;
    let mut is_appended = vec![false; inputs.len()];
    appends.iter().for_each(|append| is_appended[append.parameter] = true);
    let argument = |(input, is_appended): (&Tensor, bool)| match is_appended {
        true => Ok(input.clone()),
        false => Growing::plain(input, allocator),
    };
    let mut arguments = inputs.iter().zip(is_appended).map(argument).collect::<Result<Vec<_>>>()?;

    let mut buffers: Vec<_> = claims.iter().map(|claim| claim.buffer.lock()).collect();
    let mut exchange = |arguments: &mut [Tensor]| {
        for (buffer, append) in buffers.iter_mut().zip(appends) {
            std::mem::swap(&mut buffer.whole, &mut arguments[append.parameter]);
        }
    };
    exchange(&mut arguments);
    let outcome = catch_panic(|| run(&mut arguments));
    exchange(&mut arguments);
    let mut results = outcome?;
    for (buffer, &Append { result, .. }) in buffers.iter_mut().zip(appends) {
        buffer.whole = results[result].clone();
    }
    drop(buffers);

    for (claim, &Append { result, .. }) in claims.iter_mut().zip(appends) {
        claim.dims = dims(result);
        let shape = results[result].shape().with_dims(&claim.dims);
        let growing = Growing { shape: shape.clone(), buffer: Some(claim.buffer.clone()), dense: OnceLock::new() };
        results[result] = Tensor::deferred(shape, growing);
    }
    Ok(results)
}

/// Copies the first `dims` elements along each dimension. Nothing may share `to`.
fn copy_corner(dims: &[usize], from: &Tensor, to: &mut Tensor) {
    if dims.contains(&0) {
        return;
    }
    let element = from.element().bytes();
    // Inner dimensions that both tensors have whole make one run with the next.
    let outer = (0..dims.len()).rfind(|&axis| dims[axis] != from.dims()[axis] || dims[axis] != to.dims()[axis]);
    let (outer, inner) = dims.split_at(outer.unwrap_or(0));
    let run = inner.iter().product::<usize>() * element;
    let strides = [from.dims(), to.dims()].map(row_major_strides);
    let rows = row_major_strides(outer);
    let (from, to) = (from.bytes(), to.bytes_mut().expect("nothing shares it"));
    for row in 0..outer.iter().product() {
        let index = |axis: usize| row / rows[axis] % outer[axis];
        let start = |strides: &Dims| (0..outer.len()).map(|axis| index(axis) * strides[axis]).sum::<usize>() * element;
        to[start(&strides[1])..][..run].copy_from_slice(&from[start(&strides[0])..][..run]);
    }
}

#[cfg(test)]
mod tests {
    use luffer_hlo::{ElementType, invalid};

    use super::*;

    /// Appends a column of `value` to two rows, in a buffer of four columns. It also gives that buffer's address.
    fn append(tensor: &Tensor, value: u8) -> Result<(Tensor, usize)> {
        let (length, mut address) = (tensor.dims()[1], 0);
        let results = append_in_place(
            &[Append { parameter: 0, result: 0 }],
            std::slice::from_ref(tensor),
            &[Shape::new(ElementType::U8, &[2, 4])],
            &Arc::default(),
            |_| Dims::from_slice(&[2, length + 1]),
            |arguments| {
                let bytes = arguments[0].bytes_mut().unwrap();
                address = bytes.as_ptr().addr();
                bytes.chunks_mut(4).for_each(|row| row[length..].fill(value));
                if value == 0 { Err(invalid!("it failed")) } else { Ok(arguments.to_vec()) }
            },
        );
        Ok((results?.remove(0), address))
    }

    #[test]
    fn only_the_longest_tensor_is_appended_to_in_place() {
        let (trunk, home) = append(&Tensor::from_vec(&[2, 1], vec![1_u8, 2]).unwrap(), 3).unwrap();
        append(&trunk, 0).unwrap_err();
        let [(first, first_home), (second, second_home)] = [4, 5].map(|value| append(&trunk, value).unwrap());
        assert_eq!([first_home == home, second_home == home], [true, false]);
        assert_eq!(trunk.bytes(), [1, 3, 2, 3]);
        assert_eq!([first.bytes(), second.bytes()], [[1, 3, 4, 2, 3, 4], [1, 3, 5, 2, 3, 5]]);
    }
}
