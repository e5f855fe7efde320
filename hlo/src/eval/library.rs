//! What the evaluator takes from outside this crate.

use crate::{CustomCall, FftKind, Result, Tensor, bounds, unsupported};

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

impl<T: Copy + Default> Gemm<'_, T> {
    /// Sums each element's products in order; `accumulate` takes the sum and two factors.
    pub(super) fn by_loops(self, mut accumulate: impl FnMut(T, T, T) -> T) {
        self.c.fill(T::default());
        for (row, sums) in self.c.chunks_exact_mut(self.columns.max(1)).enumerate() {
            for step in 0..self.depth {
                let a = self.a[row * self.a_strides[0] + step * self.a_strides[1]];
                for (column, sum) in sums.iter_mut().enumerate() {
                    *sum = accumulate(*sum, a, self.b[step * self.b_strides[0] + column * self.b_strides[1]]);
                }
            }
        }
    }
}

/// The routines that the evaluator does not have itself.
pub trait Library {
    fn gemm_f32(&self, gemm: Gemm<'_, f32>);
    fn gemm_f64(&self, gemm: Gemm<'_, f64>);
    fn fft(&self, kind: FftKind, lengths: &[usize], operand: &Tensor) -> Result<Tensor>;
    fn custom_call(&self, call: &CustomCall, operands: &[Tensor]) -> Result<Vec<Tensor>>;

    /// Polled before each instruction and each round of a loop; an error ends the run.
    fn check_cancelled(&self) -> Result<()>;
}

/// A library of plain loops, without FFT or custom calls.
pub struct Plain;

impl Library for Plain {
    fn gemm_f32(&self, gemm: Gemm<'_, f32>) {
        gemm.by_loops(|sum, a, b| sum + a * b);
    }

    fn gemm_f64(&self, gemm: Gemm<'_, f64>) {
        gemm.by_loops(|sum, a, b| sum + a * b);
    }

    fn fft(&self, kind: FftKind, _: &[usize], _: &Tensor) -> Result<Tensor> {
        Err(unsupported!("{} needs the runtime library", kind.name()))
    }

    fn custom_call(&self, call: &CustomCall, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let lacking = || unsupported!("custom call {:?} needs the runtime library", call.target);
        Err(bounds::failure(call, operands).unwrap_or_else(lacking))
    }

    fn check_cancelled(&self) -> Result<()> {
        Ok(())
    }
}
