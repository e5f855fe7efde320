//! The evaluator: runs a computation without compiling it.

use crate::{CustomCall, FftKind, Result, Tensor};

/// A row-major `c = a · b`, with `a` and `b` read through (row, column) strides in elements.
pub struct Gemm<'a, T> {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub a: &'a [T],
    pub a_strides: [usize; 2],
    pub b: &'a [T],
    pub b_strides: [usize; 2],
    pub c: &'a mut [T],
}

/// What the evaluator takes from outside this crate.
pub trait Library {
    fn gemm_f32(&self, gemm: Gemm<'_, f32>);
    fn gemm_f64(&self, gemm: Gemm<'_, f64>);
    fn fft(&self, kind: FftKind, lengths: &[usize], operand: &Tensor) -> Result<Tensor>;
    fn custom_call(&self, call: &CustomCall, operands: &[Tensor]) -> Result<Vec<Tensor>>;

    /// Polled once per loop iteration; an error ends the run.
    fn check_cancelled(&self) -> Result<()>;
}
