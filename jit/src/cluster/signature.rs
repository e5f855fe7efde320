//! What compiled code is specialised on: types, shapes, and the values of arguments that must be constant.

use std::hash::{Hash, Hasher};

use luffer_graph::Argument;
use luffer_hlo::{Shape, Tensor};
use rustc_hash::FxHasher;

#[derive(Clone, Hash)]
pub(super) struct Signature {
    pub arguments: Box<[Argument]>,
    /// Whether the code times its steps.
    pub profiled: bool,
}

/// A call's view of its signature, which is hashed and compared without allocating.
pub(super) struct Request<'a, T = Tensor> {
    pub inputs: &'a [T],
    pub constant: &'a [bool],
    pub profiled: bool,
}

impl<T> Copy for Request<'_, T> {}

impl<T> Clone for Request<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// An argument of a call, or the shape of one that is yet to come.
pub(super) trait Input {
    fn shape(&self) -> &Shape;
    fn bytes(&self) -> &[u8];
}

impl Input for Tensor {
    fn shape(&self) -> &Shape {
        self.shape()
    }

    fn bytes(&self) -> &[u8] {
        self.bytes()
    }
}

impl Input for Shape {
    fn shape(&self) -> &Shape {
        self
    }

    fn bytes(&self) -> &[u8] {
        unreachable!("only clusters without constant inputs are compiled from shapes")
    }
}

impl<T: Input> Request<'_, T> {
    pub fn hash(self) -> u64 {
        let mut hasher = FxHasher::with_seed(self.profiled.into());
        for (input, &constant) in self.inputs.iter().zip(self.constant) {
            input.shape().element.hash(&mut hasher);
            input.shape().dims.iter().for_each(|&size| hasher.write_usize(size));
            if constant {
                hasher.write(input.bytes());
            }
        }
        hasher.finish()
    }

    pub fn matches(self, signature: &Signature) -> bool {
        let same = |(input, argument): (&T, &Argument)| match argument {
            Argument::Shape(shape) => input.shape() == shape,
            Argument::Constant(tensor) => input.shape() == tensor.shape() && input.bytes() == tensor.bytes(),
            Argument::Sized { .. } | Argument::Sizes { .. } => false,
        };
        self.profiled == signature.profiled && self.inputs.iter().zip(&signature.arguments).all(same)
    }
}

impl<T: Input> From<Request<'_, T>> for Signature {
    fn from(request: Request<T>) -> Self {
        let argument = |(input, &is_constant): (&T, &bool)| {
            if is_constant { constant(input.shape(), input.bytes()) } else { Argument::Shape(input.shape().clone()) }
        };
        Self {
            arguments: request.inputs.iter().zip(request.constant).map(argument).collect(),
            profiled: request.profiled,
        }
    }
}

/// A copy, since the caller's tensor may be a view of memory that it takes back.
pub(super) fn constant(shape: &Shape, bytes: &[u8]) -> Argument {
    Argument::Constant(Tensor::new(shape.clone(), bytes.to_vec()).expect("a copy has the same size"))
}

impl Signature {
    pub fn bytes(&self) -> usize {
        let value =
            |argument: &Argument| if let Argument::Constant(tensor) = argument { tensor.bytes().len() } else { 0 };
        size_of_val(&*self.arguments) + self.arguments.iter().map(value).sum::<usize>()
    }
}
