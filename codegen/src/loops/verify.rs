//! The loop IR's verifier. Generated code is memory safe only if every nest has these invariants:
//!
//! - **Dominance.** A node's operands come before it. A running accumulator reaches only the next step and the stores
//!   that run at each step; a total, only the stores after the last. Those, and what accumulators start as, vary along
//!   no reduction axis.
//! - **Types.** Each op takes and gives what it is defined for. A guard is a `bool`. An index is a sum of distinct
//!   atoms, in order. An accumulator keeps its type.
//! - **Axes.** Each has at least two points, and a node lists exactly those that it varies along.
//! - **Limits.** Each is a sum of axes of one role with positive factors, and of what varies along the block axis
//!   alone.
//! - **Bounds.** A dividend is never negative. An access either stays within its buffer at every point, or has a guard.

use luffer_hlo::ElementType::{Bool, I32, I64, U32};

use super::*;

/// What is wrong, if anything.
pub type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

pub(crate) use require;

impl Nest {
    /// `bytes` has the size of the buffer in each slot.
    pub fn verify(&self, bytes: &[usize]) -> Verdict {
        require!(self.axes.iter().all(|axis| axis.extent >= 2), "an axis has fewer than two points");
        for id in self.ids() {
            self.verify_node(id).map_err(|fault| format!("{id}: {fault}"))?;
        }
        self.verify_reduction()?;
        self.domain.iter().try_for_each(|limit| self.verify_limit(limit))?;
        self.accesses().try_for_each(|(access, node)| self.verify_access(access, node.element, bytes))
    }

    fn verify_node(&self, id: Id) -> Verdict {
        let Node { expr, element, axes } = &self[id];
        let operands = expr.operands();
        require!(operands.iter().all(|&operand| operand < id), "an operand does not come before it");
        expr.index().map_or(Ok(()), |index| self.verify_index(index))?;

        let outer = self.axis_set(Role::Parallel) | self.axis_set(Role::Block);
        let varies = match *expr {
            Expr::Axis(axis) => {
                require!(axis < self.axes.len(), "there is no axis {axis}");
                1 << axis
            }
            Expr::Running(_) => outer | self.axis_set(Role::Reduction),
            Expr::Total(_) => outer,
            _ => operands.iter().fold(0, |axes, &operand| axes | self[operand].axes),
        };
        require!(*axes == varies, "expected the axes {varies:#b}, found {axes:#b}");

        let is_typed = match expr {
            Expr::Axis(_) | Expr::Size(_) | Expr::Scaled(..) => *element == I64,
            Expr::Quotient(dividend, divisor) | Expr::Remainder(dividend, divisor) => {
                require!(self.range(dividend).0 >= 0 && *divisor > 0, "a division has a negative operand");
                *element == I64
            }
            Expr::SizedQuotient(dividend, ..) | Expr::SizedRemainder(dividend, _) => {
                require!(self.range(dividend).0 >= 0, "a division has a negative operand");
                *element == I64
            }
            Expr::Clamped(value, low, high) => *element == I64 && self[*value].element.is_integer() && low <= high,
            Expr::Number(_) => matches!(element, I32 | I64),
            Expr::Within(..) => *element == Bool,
            Expr::Constant(_) | Expr::Load(_) => !element.is_complex(),
            Expr::Apply(op, _) => {
                is_typed(*op, &operands.iter().map(|&id| self[id].element).collect::<Vec<_>>(), *element)
            }
            Expr::Running(number) | Expr::Total(number) => self.accumulator_elements().nth(*number) == Some(*element),
        };
        require!(is_typed, "the types do not suit {expr:?}");
        Ok(())
    }

    fn verify_index(&self, index: &Index) -> Verdict {
        require!(index.atoms().all(|atom| self[atom].expr.is_atom()), "an index has a term that is no atom");
        require!(index.terms.is_sorted_by(|x, y| x.0 < y.0), "an index has its terms out of order");
        Ok(())
    }

    fn verify_limit(&self, limit: &Limit) -> Verdict {
        self.verify_index(&limit.index)?;
        let is_plain = |&(atom, factor): &(Id, i64)| {
            factor > 0
                && (matches!(self[atom].expr, Expr::Axis(_)) || self[atom].axes & !self.axis_set(Role::Block) == 0)
        };
        require!(limit.index.terms.iter().all(is_plain), "a limit has a term that no loop can stop at");
        let axes = self.axes_of_limit(limit);
        require!(axes.iter().all(|&axis| self.axes[axis].role == self.axes[axes[0]].role), "a limit spans two roles");
        Ok(())
    }

    fn verify_reduction(&self) -> Verdict {
        let reads = |roots: &[Id], is_banned: fn(&Expr) -> bool| {
            let needed = self.needed_by(roots.iter().copied());
            self.ids().any(|id| needed[id.index()] && is_banned(&self[id].expr))
        };
        let varies = |ids: &[Id]| ids.iter().any(|&id| self[id].axes & self.axis_set(Role::Reduction) != 0);
        let stored =
            |stepwise| self.stores.iter().filter(move |store| store.stepwise == stepwise).flat_map(Store::operands);

        let initial: Vec<Id> = self.accumulators.iter().map(|accumulator| accumulator.initial).collect();
        let in_steps: Vec<Id> =
            self.accumulators.iter().map(|accumulator| accumulator.next).chain(stored(true)).collect();
        let after: Vec<Id> = stored(false).collect();
        let is_accumulator = |expr: &Expr| matches!(expr, Expr::Running(_) | Expr::Total(_));
        require!(!reads(&initial, is_accumulator) && !varies(&initial), "an initial value depends on the reduction");
        require!(!reads(&in_steps, |expr| matches!(expr, Expr::Total(_))), "a step reads a total");
        require!(!varies(&after), "a store after the reduction depends on one of its steps");

        let keeps_type =
            |accumulator: &Accumulator| self[accumulator.initial].element == self[accumulator.next].element;
        require!(self.accumulators.iter().all(keeps_type), "an accumulator changes its type");
        require!(self.combiner.is_none() || self.accumulators.len() == 1, "a combiner needs one accumulator");
        Ok(())
    }

    fn verify_access(&self, access: &Access, element: ElementType, bytes: &[usize]) -> Verdict {
        let slot = access.slot;
        require!(slot < bytes.len(), "there is no buffer b{slot}");
        self.verify_index(&access.at)?;
        if let Some(guard) = access.guard {
            require!(self[guard].element == Bool, "the guard {guard} is no bool");
            return Ok(());
        }
        let (least, greatest) = self.range(&access.at);
        let elements = (bytes[slot] / element.bytes()) as i64;
        require!(
            0 <= least && greatest < elements,
            "b{slot} has {elements} elements, and an access reaches {least}..={greatest}"
        );
        Ok(())
    }
}

fn is_typed(op: ScalarOp, operands: &[ElementType], result: ElementType) -> bool {
    match (op, operands) {
        (ScalarOp::Unary(luffer_hlo::UnaryOp::IsFinite), &[x]) => x.is_float() && result == Bool,
        (ScalarOp::Unary(_), &[x]) => x == result,
        (ScalarOp::Binary(_), &[x, y]) => x == result && y == result,
        (ScalarOp::Compare(_), &[x, y]) => x == y && result == Bool,
        (ScalarOp::Select, &[condition, x, y]) => condition == Bool && x == result && y == result,
        (ScalarOp::Convert, &[_]) => true,
        (ScalarOp::Bitcast, &[x]) => x.bits() == result.bits(),
        (ScalarOp::MulAdd, _) => operands == [result; 3],
        (ScalarOp::Decode(_), &[x]) => x == ElementType::U16 && result == ElementType::F32,
        (ScalarOp::Encode(_), &[x]) => x == ElementType::F32 && result == ElementType::U16,
        (ScalarOp::DotAdd(_), _) => operands == [U32, U32, I32] && result == I32,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use luffer_hlo::ElementType::{F32, F64};

    use super::*;
    use crate::scalar::Scalars;

    /// The sums of the rows of `f32[4,8]`.
    fn row_sums() -> Nest {
        let mut b = NestBuilder::default();
        let row = b.axis(4, Role::Parallel);
        let column = b.axis(8, Role::Reduction);
        let zero = b.constant(F32, 0);
        let running = b.running(&[zero])[0];
        let term = b.load(F32, Access { slot: 0, at: &row * 8 + &column, guard: None });
        let next = b.op(ScalarOp::Binary(BinaryOp::Add), F32, &[running, term]);
        let total = b.reduce(&[zero], &[next], Some(BinaryOp::Add))[0];
        b.store(Access { slot: 1, at: row, guard: None }, total, false);
        b.finish()
    }

    #[track_caller]
    fn rejects(fault: &str, breaking: impl FnOnce(&mut Nest)) {
        let mut nest = row_sums();
        assert_eq!(nest.verify(&[128, 16]), Ok(()));
        breaking(&mut nest);
        let found = nest.verify(&[128, 16]).unwrap_err();
        assert!(found.contains(fault), "{found}");
    }

    #[test]
    fn broken_nests_are_rejected() {
        let [row, term, next] = [Id(0), Id(4), Id(5)];
        rejects("b0 has 32 elements, and an access reaches 0..=32", |nest| nest.axes[1].extent += 1);
        rejects("reaches -1..=2", |nest| nest.stores[0].to.at.constant = -1);
        let backwards = Limit { index: &Index::of(row) * -1, size: 2.into() };
        rejects("no loop can stop at", |nest| nest.domain.push(backwards));
        rejects("no buffer b2", |nest| nest.stores[0].to.slot = 2);
        rejects("is no bool", |nest| nest.stores[0].to.guard = Some(row));
        rejects("types do not suit", |nest| nest.nodes[term.index()].element = F64);
        rejects("does not come before", |nest| nest.nodes.swap(term.index(), next.index()));
        rejects("expected the axes", |nest| nest.nodes[term.index()].axes = 1);
        rejects("depends on one of its steps", |nest| nest.stores[0].value = next);
        rejects("a step reads a total", |nest| nest.stores[0].stepwise = true);
        rejects("an initial value depends", |nest| nest.accumulators[0].initial = term);
    }
}
