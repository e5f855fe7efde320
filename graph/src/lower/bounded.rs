//! The evaluator's library during lowering, where no caller can cancel a loop.

use std::cell::Cell;

use luffer_hlo::eval::{Gemm, Library, Plain};
use luffer_hlo::{CustomCall, FftKind, Result, Tensor, unsupported};

/// A node whose loops go on for longer is left to the host.
const MAX_ITERATIONS: usize = 10_000;

#[derive(Default)]
pub(super) struct Bounded {
    iterations: Cell<usize>,
}

impl Library for Bounded {
    fn gemm_f32(&self, gemm: Gemm<'_, f32>) {
        Plain.gemm_f32(gemm);
    }

    fn gemm_f64(&self, gemm: Gemm<'_, f64>) {
        Plain.gemm_f64(gemm);
    }

    fn fft(&self, kind: FftKind, lengths: &[usize], operand: &Tensor) -> Result<Tensor> {
        Plain.fft(kind, lengths, operand)
    }

    fn custom_call(&self, call: &CustomCall, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        Plain.custom_call(call, operands)
    }

    fn check_cancelled(&self) -> Result<()> {
        if self.iterations.replace(self.iterations.get() + 1) < MAX_ITERATIONS {
            return Ok(());
        }
        Err(unsupported!("a shape depends on a loop of more than {MAX_ITERATIONS} iterations, so it cannot compile"))
    }
}
