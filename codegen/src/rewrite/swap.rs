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
    pub fn find(computation: &Computation) -> Self {
        let use_counts = computation.use_counts();
        let swap = |instruction: &Instruction| match (&instruction.op, &instruction.operands[..]) {
            (Op::Transpose(order), &[dot]) if use_counts[dot.index()] == 1 => {
                Some((dot, Swap::new(computation, computation.definition(dot)?, order)?))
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
    /// `None` unless `order` puts one of the dot's rows innermost.
    fn new(computation: &Computation, dot: &Instruction, order: &[usize]) -> Option<Self> {
        let Instruction { op: Op::Dot { dimensions, .. }, operands, .. } = dot else { return None };
        let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = DotDimensions::clone(dimensions);
        let rows = lhs_batch.len()..computation.shape(operands[0]).rank() - lhs_contracting.len();
        if !rows.contains(order.last()?) {
            return None;
        }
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
        Some(Self { dimensions, operands: [operands[1], operands[0]], order: order.iter().map(moved).collect() })
    }
}
