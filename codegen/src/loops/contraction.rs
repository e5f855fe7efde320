//! What tiling needs to know of a reduction that is a sum of products.

use super::*;

impl Nest {
    /// The two factors, if the reduction is a sum of products.
    pub fn factors(&self) -> Option<[Id; 2]> {
        match &self[self.accumulators.first().filter(|_| self.combiner.is_some())?.next].expr {
            _ if self.decoded.is_some() => self.decoded,
            Expr::Apply(ScalarOp::MulAdd, operands) => Some([operands[0], operands[1]]),
            _ => None,
        }
    }

    /// The load that a value is, converted or padded.
    pub fn source(&self, value: Id) -> Option<&Access> {
        match &self[value].expr {
            Expr::Load(access) => Some(access),
            Expr::Apply(ScalarOp::Convert | ScalarOp::Bitcast | ScalarOp::Decode(_), operands) => {
                self.source(operands[0])
            }
            Expr::Apply(ScalarOp::Select, operands) if matches!(self[operands[2]].expr, Expr::Constant(_)) => {
                self.source(operands[1])
            }
            _ => None,
        }
    }

    /// What the two factors read, if the reduction is a contraction of tensors in memory.
    pub fn contraction(&self) -> Option<[&Access; 2]> {
        let [first, second] = self.factors()?;
        Some([self.source(first)?, self.source(second)?])
    }

    /// The multiply-adds of a decoding step, in order.
    pub fn products(&self) -> Vec<Id> {
        let reduced = if self.decoded.is_some() { self.axis_set(Role::Reduction) } else { 0 };
        let is_product = |&id: &Id| match &self[id].expr {
            Expr::Apply(ScalarOp::MulAdd | ScalarOp::DotAdd(_), operands) => {
                operands[..2].iter().all(|&factor| self[factor].axes & reduced != 0)
            }
            _ => false,
        };
        self.ids().filter(is_product).collect()
    }

    /// Whether a step adds up some products on their own, in a register beside the accumulator.
    pub fn has_inner_sum(&self) -> bool {
        let [first, _, ..] = self.products()[..] else { return false };
        let needed = self.needed_by([first]);
        !self.ids().any(|id| needed[id.index()] && matches!(self[id].expr, Expr::Running(_)))
    }
}
