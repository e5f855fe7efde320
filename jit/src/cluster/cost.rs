//! Rough costs of a computation that has neither run nor been compiled. Measurements replace them after that.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use luffer_hlo::{Computation, ElementType, Instruction, Op};

// Seconds, measured on a Zen 5 core. Only their ratios matter.
const EVALUATE_INSTRUCTION: f64 = 0.2e-6;
const EVALUATE_ELEMENT: f64 = 1e-9;
/// Packing one element of a product's operand.
const EVALUATE_PACKING: f64 = 0.5e-9;
/// One call of a reducer or comparator that the evaluator has no loop for.
const EVALUATE_REGION: f64 = 20e-9;
const EVALUATE_MULTIPLY_ADD: f64 = 0.025e-9;
/// Reading or writing one element of a float that the processor lacks.
const EVALUATE_NARROW_FLOAT: f64 = 3e-9;
const COMPILE_MODULE: f64 = 400e-6;
const COMPILE_INSTRUCTION: f64 = 10e-6;
const PREPARE_BYTE: f64 = 0.25e-9;
/// What packing costs more for a weight, which comes from memory and not from a cache.
const FETCH_BYTE: f64 = 0.35e-9;
/// Mapping a weight's pages again, after its prepared form has taken their place.
const PAGE_IN_BYTE: f64 = 1e-9;
/// Loading from the disk cache, as a share of compiling.
const LOAD_SHARE: f64 = 0.1;

pub(super) struct Estimate {
    pub uncompiled_seconds: f64,
    pub compile_seconds: f64,
}

impl Estimate {
    pub const ALREADY_COMPILED: Self = Self { uncompiled_seconds: f64::INFINITY, compile_seconds: 0.0 };
}

/// How many times as long as estimated a cluster's last uncompiled run took. Its other signatures will be as far off.
pub(super) struct Correction(AtomicU64);

impl Default for Correction {
    fn default() -> Self {
        Self(AtomicU64::new(1_f64.to_bits()))
    }
}

impl Correction {
    /// An estimate that `is_upper_bound` can only prove too low.
    pub fn learn(&self, estimated_seconds: f64, measured: Duration, is_upper_bound: bool) {
        let factor = measured.as_secs_f64() / estimated_seconds;
        if factor.is_normal() && (!is_upper_bound || factor > 1.0) {
            self.0.store(factor.to_bits(), Relaxed);
        }
    }

    pub fn apply(&self, estimate: Estimate) -> Estimate {
        Estimate { uncompiled_seconds: estimate.uncompiled_seconds * f64::from_bits(self.0.load(Relaxed)), ..estimate }
    }
}

/// How many of a computation's last parameters are weights.
#[derive(Clone, Copy)]
pub(super) enum Weights {
    /// Compiling would also have to prepare them.
    Unprepared(usize),
    /// The evaluator would have to bring their originals back.
    Prepared(usize),
}

pub(super) fn estimate(computation: &Computation, weights: Weights, threads: usize, is_on_disk: bool) -> Estimate {
    let instructions = computation.instructions();
    let costs = instructions.iter().map(|instruction| evaluation(computation, instruction, threads));
    let compile_seconds =
        (COMPILE_MODULE + COMPILE_INSTRUCTION * instructions.len() as f64) * if is_on_disk { LOAD_SHARE } else { 1.0 };
    let mut estimate = Estimate { uncompiled_seconds: costs.sum(), compile_seconds };
    let (Weights::Unprepared(count) | Weights::Prepared(count)) = weights;
    let bytes = bytes_to_prepare(computation, count) as f64;
    estimate.uncompiled_seconds += FETCH_BYTE * bytes;
    match weights {
        Weights::Unprepared(_) => estimate.compile_seconds += PREPARE_BYTE * bytes,
        Weights::Prepared(_) => estimate.uncompiled_seconds += PAGE_IN_BYTE * bytes,
    }
    estimate
}

/// Tables that are only looked up stay as they are.
fn bytes_to_prepare(computation: &Computation, weights: usize) -> usize {
    let mut uses = computation.use_counts();
    let lookups = computation.instructions().iter().filter(|instruction| matches!(instruction.op, Op::Gather { .. }));
    lookups.for_each(|lookup| uses[lookup.operands[0].index()] -= 1);
    let shapes = computation.parameter_shapes().iter().zip(uses).rev().take(weights);
    shapes.filter(|&(_, uses)| uses > 0).map(|(shape, _)| shape.bytes()).sum()
}

fn evaluation(computation: &Computation, instruction: &Instruction, threads: usize) -> f64 {
    let Instruction { op, operands, results, .. } = instruction;
    let count = |value| computation.shape(value).count() as f64;
    let written: f64 = results.iter().copied().map(count).sum();
    let read: f64 = operands.iter().copied().map(count).sum();
    let element = results.first().map_or(ElementType::F32, |&result| computation.shape(result).element);
    let product = |depth: f64| {
        // Only f32 and f64 are multiplied as they are. Integers go through f64, and complex numbers through plain
        // loops.
        let (conversions, slowdown) = match element {
            ElementType::F32 => (0.0, 1.0),
            ElementType::F64 => (0.0, 2.0),
            _ if element.is_complex() => (1.0, 40.0),
            _ => (2.0, 2.0),
        };
        (EVALUATE_PACKING + conversions * EVALUATE_ELEMENT) * read
            + slowdown * EVALUATE_MULTIPLY_ADD * written * depth / threads as f64
    };
    let computes = op.is_elementwise() || matches!(op, Op::Dot { .. } | Op::Convolution(_) | Op::Reduce { .. });
    let narrow_floats =
        operands.iter().chain(results).filter(|&&value| computes && computation.shape(value).element.is_narrow_float());
    let converting = EVALUATE_NARROW_FLOAT * narrow_floats.copied().map(count).sum::<f64>();
    let folding = |region: &Computation| if region.as_binary().is_some() { EVALUATE_ELEMENT } else { EVALUATE_REGION };
    let work = match op {
        Op::Constant(_) | Op::Reshape(_) | Op::Barrier => return EVALUATE_INSTRUCTION,
        // A bounds check.
        Op::Case(_) if results.is_empty() => return EVALUATE_INSTRUCTION,
        // Nothing bounds what these cost uncompiled.
        Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::Contract(_) => f64::INFINITY,
        Op::Dot { dimensions, .. } => {
            product(computation.shape(operands[0]).sizes(&dimensions.lhs_contracting).iter().product::<usize>() as f64)
        }
        Op::Convolution(convolution) => {
            let filter = computation.shape(operands[1]);
            2.0 * product(count(operands[1]) / filter.dims[convolution.filter.batch].max(1) as f64)
        }
        Op::Reduce { reducer, .. } | Op::Cumulative { reducer, .. } => folding(reducer) * read,
        Op::ReduceWindow { window, reducer } => {
            folding(reducer) * written * window.iter().map(|dimension| dimension.size as f64).product::<f64>()
        }
        Op::Scatter { .. } | Op::SelectAndScatter { .. } | Op::TopK(_) => EVALUATE_REGION * read,
        Op::Sort { .. } => EVALUATE_REGION * read * read.max(2.0).log2(),
        Op::Cholesky { .. } | Op::TriangularSolve(_) => {
            EVALUATE_ELEMENT * written * computation.shape(operands[0]).dims.last().map_or(1.0, |&size| size as f64)
        }
        _ => 0.0,
    };
    EVALUATE_INSTRUCTION + EVALUATE_ELEMENT * written + converting + work
}

#[cfg(test)]
mod tests {
    use luffer_hlo::text;

    #[test]
    fn tables_and_inputs_need_no_preparing() {
        let source = "hlo 1
            @main(%ids: i32[4], %table: f32[1000], %scale: f32[4]) {
              %rows = gather(%table, %ids) collapsed=[0] index_map=[0] index_vector=1 sizes=[1]
              %scaled = mul(%rows, %scale)
              return %scaled
            }";
        assert_eq!(super::bytes_to_prepare(&text::parse(source).unwrap(), 2), 16);
    }

    #[test]
    fn halves_cost_more_and_a_measured_run_corrects_the_next_estimate() {
        let estimate = |element: &str| {
            let source = format!("hlo 1 @main(%x: {element}[100000]) {{ %y = add(%x, %x) return %y }}");
            super::estimate(&text::parse(&source).unwrap(), super::Weights::Unprepared(0), 1, false)
        };
        let (halves, floats) = (estimate("f16").uncompiled_seconds, estimate("f32").uncompiled_seconds);
        assert!(halves > 5.0 * floats);
        let correction = super::Correction::default();
        correction.learn(0.25, std::time::Duration::from_secs(2), false);
        correction.learn(4.0, std::time::Duration::from_secs(2), true);
        correction.learn(f64::INFINITY, std::time::Duration::from_secs(2), false);
        assert_eq!(correction.apply(estimate("f32")).uncompiled_seconds, 8.0 * floats);
    }
}
