//! What it would take to compute a value again at each of its uses, rather than store it.

use luffer_hlo::{Computation, ElementType, Value};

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
    /// The same, for one that would fuse only if some bytes on the way are not stored.
    follows_reduction: bool,
    /// Whether the value is bytes, and either of those holds.
    pub is_requantized: bool,
}

impl Price {
    const FREE: Self =
        Self { cost: 0, loads: 0, ends_reduction: false, follows_reduction: false, is_requantized: false };
    const LOAD: Self = Self { loads: 1, ..Self::FREE };

    pub fn is_cheap(self) -> bool {
        self.cost <= MAX_REPEATED_COST && self.loads <= 1 && !self.ends_reduction
    }

    fn plus(self, other: Self) -> Self {
        Self {
            cost: self.cost.saturating_add(other.cost),
            loads: self.loads.saturating_add(other.loads),
            ends_reduction: self.ends_reduction || other.ends_reduction,
            follows_reduction: self.follows_reduction || other.follows_reduction,
            is_requantized: false,
        }
    }
}

/// An operand counts at its own price if it is likely to fuse as well, and as a load otherwise.
pub(super) fn of_values(computation: &Computation, kinds: &[Kind], use_counts: &[u32]) -> Vec<Price> {
    let count = |value| computation.shape(value).count();
    let is_byte = |value| matches!(computation.shape(value).element, ElementType::I8 | ElementType::U8);
    let mut prices = vec![Price::LOAD; computation.parameter_shapes().len()];
    for (instruction, &kind) in computation.instructions().iter().zip(kinds) {
        let of_operand = |&operand: &Value| match prices[operand.index()] {
            _ if count(operand).saturating_mul(MAX_REUSE) <= count(instruction.result()) => Price::FREE,
            price if price.is_requantized && !is_byte(instruction.result()) => {
                Price { follows_reduction: true, ..Price::LOAD }
            }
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
        let is_after_sums = price.ends_reduction || price.follows_reduction;
        prices.extend(
            instruction
                .results
                .iter()
                .map(|&result| Price { is_requantized: is_after_sums && is_byte(result), ..price }),
        );
    }
    prices
}
