//! Bounds on evaluation while a model is read or lowered, when no caller can cancel it.

use std::cell::Cell;

use luffer_hlo::eval::{Gemm, Library, Plain};
use luffer_hlo::{Computation, CustomCall, FftKind, Instruction, Op, Result, Tensor, Value, Window, unsupported};

use crate::helpers::product;

/// The most [`work`] that a shape may depend on.
const MAX_WORK: usize = 1 << 26;

/// The most instructions that the loops of one node may run.
const MAX_LOOP_STEPS: usize = 100_000;

/// The most elements that any one instruction gives, each counted as often as it has terms to add up.
pub(super) fn work(computation: &Computation) -> usize {
    let heaviest = |own: &Computation| own.instructions().iter().map(|instruction| work_of(own, instruction)).max();
    computation.nested().filter_map(heaviest).max().unwrap_or(0)
}

fn work_of(computation: &Computation, Instruction { op, operands, results, .. }: &Instruction) -> usize {
    let count = |&value: &Value| computation.shape(value).count();
    let taps = |window: &Window| window.iter().map(|dimension| dimension.size).fold(1, usize::saturating_mul);
    let terms = match op {
        // These share bytes that are already there.
        Op::Constant(_) | Op::Reshape(_) => return 0,
        Op::Dot { dimensions, .. } => product(&computation.shape(operands[0]).sizes(&dimensions.lhs_contracting)),
        Op::Convolution(convolution) => {
            count(&operands[1]) / computation.shape(operands[1]).dims[convolution.filter.batch].max(1)
        }
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => taps(window),
        _ => 1,
    };
    results.iter().map(count).max().unwrap_or(0).saturating_mul(terms.max(1))
}

/// The evaluator's library during lowering. Its errors leave control flow to the host.
pub(super) struct Limited {
    steps_left: Cell<usize>,
}

impl Limited {
    pub fn for_computation(computation: &Computation) -> Result<Self> {
        let work = work(computation);
        if work > MAX_WORK {
            return Err(unsupported!("a shape depends on {work} operations, which is above the limit of {MAX_WORK}"));
        }
        let in_loops = MAX_LOOP_STEPS.min(MAX_WORK / work.max(1));
        Ok(Self { steps_left: Cell::new(computation.instructions().len() + in_loops) })
    }
}

impl Library for Limited {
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

    /// The evaluator asks before each instruction.
    fn check_cancelled(&self) -> Result<()> {
        let left = self.steps_left.get().checked_sub(1);
        self.steps_left.set(left.ok_or_else(|| unsupported!("a shape depends on a long loop, so it cannot compile"))?);
        Ok(())
    }
}
