//! Recognises the windows with which JAX writes `cumsum` and its kin.

use crate::{BinaryOp, Computation, ElementType, Tensor, WindowDimension};

/// A `ReduceWindow` of `x` that is a `Cumulative` of `op(init, x)`. It rounds as a cumulative op on every path.
pub(crate) struct Scan {
    pub op: BinaryOp,
    pub dimension: usize,
    pub reverse: bool,
}

impl Scan {
    pub fn recognize(window: &[WindowDimension], dims: &[usize], reducer: &Computation, init: &Tensor) -> Option<Self> {
        let mut moving = window.iter().enumerate().filter(|(_, dimension)| !dimension.is_trivial());
        let (Some((dimension, &found)), None) = (moving.next(), moving.next()) else { return None };
        let (whole, rest) = (WindowDimension::of_size(dims[dimension]), dims[dimension] as i64 - 1);
        let reverse = found == WindowDimension { high: rest, ..whole };
        let op = reducer.as_binary().filter(|_| reverse || found == WindowDimension { low: rest, ..whole })?;

        // The two forms apply the init a different number of times, which must not matter.
        let real = !init.element().is_complex();
        let repeatable = match op {
            BinaryOp::Max | BinaryOp::Min | BinaryOp::And | BinaryOp::Or => real,
            BinaryOp::Add | BinaryOp::Xor => {
                init.bytes().iter().all(|&byte| byte == 0) && init.element() != ElementType::F8E8M0Fnu
            }
            BinaryOp::Mul => real && init.to_f64s() == [1.0],
            _ => false,
        };
        repeatable.then_some(Self { op, dimension, reverse })
    }
}
