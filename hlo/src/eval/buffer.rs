//! Memory for results. Running out of it is an error.

use crate::{Result, Shape, Storage, Tensor, reserved};

pub(super) fn filled<T: Clone>(count: usize, value: T) -> Result<Vec<T>> {
    let mut values = reserved(count)?;
    values.resize(count, value);
    Ok(values)
}

/// Bytes that are aligned for every element type.
struct Aligned {
    words: Vec<[u64; 4]>,
    length: usize,
}

impl Storage for Aligned {
    fn bytes(&self) -> &[u8] {
        &self.words.bytes()[..self.length]
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.words.bytes_mut()?[..self.length])
    }
}

/// A tensor whose bytes are all zero.
pub(super) fn zeros(shape: &Shape) -> Result<Tensor> {
    let length = shape.bytes();
    Tensor::new(shape.clone(), Aligned { words: filled(length.div_ceil(size_of::<[u64; 4]>()), [0; 4])?, length })
}

/// A tensor that `fill` writes, starting from zero bytes.
pub(super) fn build(shape: &Shape, fill: impl FnOnce(&mut [u8])) -> Result<Tensor> {
    let mut tensor = zeros(shape)?;
    fill(writable(&mut tensor)?);
    Ok(tensor)
}

/// The tensor's bytes, which are copied first if they are shared or read-only.
pub(super) fn writable(tensor: &mut Tensor) -> Result<&mut [u8]> {
    if tensor.bytes_mut().is_none() {
        let shared = std::mem::replace(tensor, zeros(tensor.shape())?);
        tensor.bytes_mut().expect("new bytes are not shared").copy_from_slice(shared.bytes());
    }
    Ok(tensor.bytes_mut().expect("shared bytes were copied"))
}

/// Runs `$body` with the constant `$name` set to an element's width in bytes.
macro_rules! with_width {
    ($width:expr, $name:ident => $body:expr) => {
        with_width!($width, $name => $body; 1 2 4 8 16)
    };
    ($width:expr, $name:ident => $body:expr; $($each:literal)*) => {
        match $width {
            $($each => { const $name: usize = $each; $body })*
            other => unreachable!("no element has {other} bytes"),
        }
    };
}

pub(super) use with_width;
