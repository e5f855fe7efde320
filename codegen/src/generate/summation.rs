//! Blocked Kahan summation, which keeps the error of a float sum from growing with its length.
//!
//! An accumulator takes a short run of terms as usual. The run then moves into a second accumulator, the sum, and what
//! that addition rounded away starts the next run. In three digits, a run of 14 takes a sum of 1000 to 1010, and the
//! next run starts at 4. So the innermost loop is the same as without it, and each run costs six more instructions.

use luffer_hlo::BinaryOp;
use luffer_hlo::summation::SHORT_RUN;

use super::tile::Tile;
use crate::kernel::{Builder, Condition, Unary, Value};
use crate::loops::Nest;

/// A contraction may sum as BLAS does, and its tile has no registers to spare. Only the longest are compensated.
const CONTRACTION_RUN: usize = 8192;

/// Where runs end: after so many trips of the loop over an axis.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub axis: usize,
    pub trips: usize,
}

impl Runs {
    /// `None` if the loops over `axes`, outermost first, make no float sum that is worth compensating.
    pub fn of(nest: &Nest, tile: &Tile, axes: &[usize], lanes: usize) -> Option<Self> {
        let is_sum = nest.combiner == Some(BinaryOp::Add) && nest.accumulator_elements().all(|sum| sum.is_float());
        let longest = if nest.sums_like_blas { CONTRACTION_RUN } else { SHORT_RUN };
        // How many of an axis's points go to different accumulators.
        let spread = |axis: usize| if tile.partial == Some(axis) { tile.step(axis, lanes) } else { 1 };
        let terms = |axis: usize| nest.axes[axis].extent.div_ceil(spread(axis));
        if !is_sum || axes.iter().map(|&axis| terms(axis)).fold(1, usize::saturating_mul) <= 2 * longest {
            return None;
        }
        let mut within = 1_usize;
        for &axis in axes.iter().rev() {
            if within.saturating_mul(terms(axis)) > longest {
                let per_trip = within * tile.step(axis, lanes) / spread(axis);
                return Some(Self { axis, trips: (longest / per_trip).max(1) });
            }
            within *= terms(axis);
        }
        None
    }
}

/// The state of compensated accumulators: their runs, and then their sums.
pub(super) fn start(b: &Builder, runs: Vec<Value>) -> Vec<Value> {
    let sums = runs.iter().map(|&run| b.widen_like(b.float(run, -0.0), run));
    runs.iter().copied().chain(sums).collect()
}

/// The state after `extend` has added a run of terms.
pub(super) fn add_run(b: &Builder, state: &[Value], extend: impl FnOnce(&[Value]) -> Vec<Value>) -> Vec<Value> {
    let (runs, sums) = state.split_at(state.len() / 2);
    let end_run = |(run, &sum): (Value, &Value)| {
        let total = b.add(sum, run);
        let lost = b.sub(run, b.sub(total, sum));
        // An infinite sum would lose NaN.
        let is_finite = b.compare(Condition::Lt, b.unary(Unary::Abs, lost), b.float(lost, f64::INFINITY));
        (b.select(is_finite, lost, b.float(lost, 0.0)), total)
    };
    let (runs, sums): (Vec<_>, Vec<_>) = extend(runs).into_iter().zip(sums).map(end_run).unzip();
    [runs, sums].concat()
}

pub(super) fn totals(b: &Builder, state: &[Value]) -> Vec<Value> {
    let (runs, sums) = state.split_at(state.len() / 2);
    runs.iter().zip(sums).map(|(&run, &sum)| b.add(sum, run)).collect()
}
