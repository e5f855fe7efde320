//! Constants: recognising them, making them, and folding ops on them.

use super::{Node, Rewriter};
use crate::eval::{self, Plain};
use crate::{Element, Op, Shape, Tensor, Value, Values};

/// The most elements that folding reads or makes. Generated code does larger work faster.
const MAX_FOLDED: usize = 256;

impl Rewriter<'_> {
    /// The one element that a constant `value` repeats.
    pub fn splat(&self, value: Value) -> Option<&Tensor> {
        let source = match self.producer(value)? {
            (Op::Broadcast { .. }, &[source]) => source,
            _ => value,
        };
        self.built.constant(source).filter(|tensor| tensor.shape().count() == 1)
    }

    pub fn integer_splat(&self, value: Value) -> Option<i128> {
        self.shape(value).element.integer_range()?;
        Some(self.splat(value)?.integer(0))
    }

    /// The contents of `value`, if it is a constant, or a small iota or broadcast constant.
    pub fn known(&self, value: Value) -> Option<Tensor> {
        let (op, operands) = self.producer(value)?;
        let operands = match op {
            Op::Constant(tensor) => return Some(tensor.clone()),
            _ if self.shape(value).count() > MAX_FOLDED => return None,
            Op::Iota { .. } => Vec::new(),
            Op::Broadcast { .. } => vec![self.built.constant(operands[0])?.clone()],
            _ => return None,
        };
        eval::apply(op, operands, std::slice::from_ref(self.shape(value)), &Plain).ok()?.pop()
    }

    /// A tensor of `shape` that repeats `value`, converted.
    pub fn full<T: Element>(&mut self, shape: &Shape, value: T) -> Option<Value> {
        let scalar = self.apply(Op::Constant(Tensor::scalar(value).convert(shape.element).ok()?), &[])?;
        self.broadcast(scalar, &shape.dims, &[])
    }
}

/// Whether running `op` when the program might not is harmless: it ends, cannot fail and has no effect.
pub(super) fn is_speculable(op: &Op) -> bool {
    let plain = |op: &Op| !matches!(op, Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::Barrier | Op::CustomCall(_));
    let regions = op.regions();
    plain(op)
        && op.depth() <= 1
        && regions.iter().flat_map(|region| region.instructions()).all(|inner| plain(&inner.op))
}

/// Runs `op`, if that takes next to no time.
pub(super) fn evaluate_small(op: &Op, operands: Vec<Tensor>, shapes: &[Shape]) -> Option<Vec<Tensor>> {
    let small = |shape: &Shape| shape.count() <= MAX_FOLDED;
    let cheap = match op {
        Op::Reshape(_) => true,
        Op::Slice(_) | Op::DynamicSlice(_) | Op::Gather { .. } => small(&shapes[0]),
        Op::ReduceWindow { .. } | Op::SelectAndScatter { .. } | Op::Fft { .. } => false,
        _ => shapes.iter().chain(operands.iter().map(Tensor::shape)).all(small) && is_speculable(op),
    };
    cheap.then(|| eval::apply(op, operands, shapes, &Plain).ok())?
}

pub(super) fn fold(r: &mut Rewriter, node: &Node) -> Option<Values> {
    let looks_constant = |&operand: &Value| match r.producer(operand) {
        Some((Op::Broadcast { .. }, &[source])) => r.built.constant(source).is_some(),
        producer => matches!(producer, Some((Op::Constant(_) | Op::Iota { .. }, _))),
    };
    let is_compact = matches!(node.op, Op::Constant(_) | Op::Iota { .. } | Op::Broadcast { .. });
    if is_compact || !node.operands.iter().all(looks_constant) {
        return None;
    }
    let operands = node.operands.iter().map(|&operand| r.known(operand)).collect::<Option<_>>()?;
    let results = evaluate_small(node.op, operands, node.shapes)?;
    results.into_iter().map(|tensor| r.apply(Op::Constant(tensor), &[])).collect()
}

pub(super) fn splat(r: &mut Rewriter, node: &Node) -> Option<Value> {
    match node.op {
        // After expansion nothing may move complex numbers, though folding can still make a constant of them.
        Op::Constant(tensor) if tensor.shape().count() > 1 && !tensor.element().is_complex() && tensor.is_splat() => {
            let first = tensor.bytes()[..tensor.element().bytes()].to_vec();
            let scalar = r.apply(Op::Constant(Tensor::new(Shape::scalar(tensor.element()), first).ok()?), &[])?;
            r.broadcast(scalar, tensor.dims(), &[])
        }
        Op::Iota { shape, dimension } if shape.dims[*dimension] == 1 => r.full(shape, 0),
        _ => None,
    }
}

pub(super) fn empty(r: &mut Rewriter, node: &Node) -> Option<Values> {
    let is_empty = |shape: &Shape| shape.dims.contains(&0);
    if node.shapes.iter().all(is_empty) && !matches!(node.op, Op::Constant(_)) && !node.op.has_effects() {
        let nothing = |shape: &Shape| Tensor::new(shape.clone(), Vec::<u8>::new()).ok();
        return node.shapes.iter().map(|shape| r.apply(Op::Constant(nothing(shape)?), &[])).collect();
    }
    let x = node.operands;
    if !x.iter().any(|&operand| is_empty(r.shape(operand))) {
        return None;
    }
    match node.op {
        Op::Concatenate(_) => {
            let parts: Values = x.iter().copied().filter(|&part| !is_empty(r.shape(part))).collect();
            r.push(node.op.clone(), &parts)
        }
        Op::Dot { .. } | Op::Convolution(_) => Some(Values::from_slice(&[r.full(node.shape(), 0)?])),
        Op::Pad(_) | Op::Reduce { .. } => {
            x[x.len() / 2..].iter().map(|&filler| r.broadcast(filler, &node.shape().dims, &[])).collect()
        }
        Op::DynamicUpdateSlice => Some(x[..1].into()),
        Op::Scatter { .. } if is_empty(r.shape(x[x.len() - 1])) => Some(x[..x.len() / 2].into()),
        _ => None,
    }
}
