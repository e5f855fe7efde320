//! What it would take to compute a value again at each of its uses, rather than store it.

use luffer_hlo::{Computation, Value};

use super::Kind;
use super::uses::MAX_REUSE;

/// The most instructions that are repeated to avoid storing a value. A store and a load that miss the L1 cache take
/// about as long.
pub(super) const MAX_REPEATED_COST: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Price {
    /// Instructions for each element.
    pub cost: usize,
    /// Of tensors as large as the value.
    loads: usize,
    /// Whether a reduction would fuse into the value, if that were stored.
    pub ends_reduction: bool,
}

impl Price {
    const FREE: Self = Self { cost: 0, loads: 0, ends_reduction: false };
    const LOAD: Self = Self { loads: 1, ..Self::FREE };

    pub fn is_cheap(self) -> bool {
        self.cost <= MAX_REPEATED_COST && self.loads <= 1 && !self.ends_reduction
    }

    fn plus(self, other: Self) -> Self {
        Self {
            cost: self.cost.saturating_add(other.cost),
            loads: self.loads.saturating_add(other.loads),
            ends_reduction: self.ends_reduction || other.ends_reduction,
        }
    }
}

/// An operand counts at its own price if it is likely to fuse as well, and as a load otherwise.
pub(super) fn of_values(computation: &Computation, kinds: &[Kind], use_counts: &[u32]) -> Vec<Price> {
    let count = |value| computation.shape(value).count();
    let mut prices = vec![Price::LOAD; computation.parameter_shapes().len()];
    for (instruction, &kind) in computation.instructions().iter().zip(kinds) {
        let of_operand = |&operand: &Value| match prices[operand.index()] {
            _ if count(operand).saturating_mul(MAX_REUSE) <= count(instruction.result()) => Price::FREE,
            price if price.is_cheap() || use_counts[operand.index()] == 1 => price,
            _ => Price::LOAD,
        };
        let with_operands = |own: Price| instruction.operands.iter().map(of_operand).fold(own, Price::plus);
        let price = match kind {
            Kind::Leaf => Price::FREE,
            Kind::View => with_operands(Price::FREE),
            Kind::Pointwise(cost) => with_operands(Price { cost, ..Price::FREE }),
            Kind::Reduction => Price { ends_reduction: true, ..Price::LOAD },
            Kind::Opaque => Price::LOAD,
        };
        prices.extend(instruction.results.iter().map(|_| price));
    }
    prices
}
