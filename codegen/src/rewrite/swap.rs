//! A transposed matmul is the matmul of its operands in the other order: `(AB)ᵀ = BᵀAᵀ`. That one writes whole vectors.

use luffer_hlo::{Computation, Dims, DotDimensions, Instruction, Op, Value};
use rustc_hash::FxHashMap;

/// What replaces a dot and the transposition that is its only user.
pub(super) struct Swap {
    pub dimensions: DotDimensions,
    pub operands: [Value; 2],
    /// The transposition that is left.
    pub order: Dims,
}

/// By the result of the dot.
pub(super) struct Swaps(FxHashMap<Value, Swap>);

impl Swaps {
    /// A second factor that `stays` where it is keeps its dot as it is.
    pub fn find(computation: &Computation, stays: impl Fn(Value) -> bool) -> Self {
        let use_counts = computation.use_counts();
        let swap = |instruction: &Instruction| match (&instruction.op, &instruction.operands[..]) {
            (Op::Transpose(order), &[dot]) if use_counts[dot.index()] == 1 => {
                let Instruction { op: Op::Dot { dimensions, .. }, operands, .. } = computation.definition(dot)? else {
                    return None;
                };
                let swap = Swap::new(computation, dimensions, [operands[0], operands[1]], order);
                // It pays if the transposition puts one of the dot's rows innermost.
                let rows = computation.shape(operands[0]).rank() - dimensions.lhs_contracting.len();
                let pays = (dimensions.lhs_batch.len()..rows).contains(order.last()?);
                (pays && !stays(operands[1])).then_some((dot, swap))
            }
            _ => None,
        };
        Self(computation.instructions().iter().filter_map(swap).collect())
    }

    pub fn of(&self, dot: Value) -> Option<&Swap> {
        self.0.get(&dot)
    }
}

impl Swap {
    /// For a dot whose result is transposed by `order`.
    pub fn new(computation: &Computation, dimensions: &DotDimensions, operands: [Value; 2], order: &[usize]) -> Self {
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dimensions.clone();
        let rows = lhs_batch.len()..computation.shape(operands[0]).rank() - lhs_contracting.len();
        let columns = rows.end..order.len();
        let moved = |&old: &usize| match old {
            _ if rows.contains(&old) => old + columns.len(),
            _ if columns.contains(&old) => old - rows.len(),
            _ => old,
        };
        let dimensions = DotDimensions {
            lhs_batch: rhs_batch,
            rhs_batch: lhs_batch,
            lhs_contracting: rhs_contracting,
            rhs_contracting: lhs_contracting,
        };
        Self { dimensions, operands: [operands[1], operands[0]], order: order.iter().map(moved).collect() }
    }
}
