//! What compiled code is specialised on: types, shapes, and the values of arguments that must be constant.

use std::hash::{Hash, Hasher};

use luffer_graph::Argument;
use luffer_hlo::{Shape, Tensor};
use rustc_hash::FxHasher;

#[derive(Clone)]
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
        let argument = |(input, &constant): (&T, &bool)| {
            let shape = input.shape().clone();
            if !constant {
                return Argument::Shape(shape);
            }
            // A copy, since the caller's tensor may be a view of memory that it takes back.
            Argument::Constant(Tensor::new(shape, input.bytes().to_vec()).expect("a copy has the same size"))
        };
        Self {
            arguments: request.inputs.iter().zip(request.constant).map(argument).collect(),
            profiled: request.profiled,
        }
    }
}

impl Signature {
    pub fn describe(&self, names: &[String]) -> String {
        let parts = names.iter().zip(&self.arguments).map(|(name, argument)| format!("{name}: {}", show(argument)));
        parts.chain(self.profiled.then(|| "profiled".into())).collect::<Vec<_>>().join(", ")
    }

    /// How it differs from an earlier signature.
    pub fn difference(&self, earlier: &Self, names: &[String]) -> String {
        let pairs = names.iter().zip(self.arguments.iter().zip(&earlier.arguments));
        let changed = pairs.filter(|(_, (now, was))| now != was);
        let parts = changed.map(|(name, (now, was))| format!("{name}: {}, was {}", show(now), show(was)));
        let profiling = if self.profiled { "profiled" } else { "no longer profiled" };
        parts.chain((self.profiled != earlier.profiled).then(|| profiling.into())).collect::<Vec<_>>().join("; ")
    }

    pub fn bytes(&self) -> usize {
        let value =
            |argument: &Argument| if let Argument::Constant(tensor) = argument { tensor.bytes().len() } else { 0 };
        size_of_val(&*self.arguments) + self.arguments.iter().map(value).sum::<usize>()
    }
}

fn show(argument: &Argument) -> String {
    const SHOWN: usize = 8;
    let Argument::Constant(tensor) = argument else { return argument.shape().to_string() };
    let mut values: Vec<_> = match tensor.element().integer_range() {
        Some(_) => tensor.to_i64s().iter().take(SHOWN).map(i64::to_string).collect(),
        None => tensor.to_f64s().iter().take(SHOWN).map(f64::to_string).collect(),
    };
    values.extend((tensor.shape().count() > SHOWN).then(|| "…".into()));
    format!("{} = [{}]", tensor.shape(), values.join(", "))
}
