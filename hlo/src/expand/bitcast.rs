//! Bitcasts that pack or unpack parts of bytes, as shifts.

use super::rules::Rule;
use crate::ElementType::{self, Bool, U8};
use crate::{BinaryOp, Builder, Dims, Op, Result, Term, Value};

pub(super) const RULE: Rule = Rule {
    applies: |op, from, to| {
        let (narrow, wide) = (from.bits().min(to.bits()), from.bits().max(to.bits()));
        matches!(op, Op::Bitcast(_)) && narrow < 8 && narrow < wide && wide.is_multiple_of(narrow)
    },
    expand,
};

fn expand(b: &Builder, op: &Op, operands: &[Value]) -> Result<Value> {
    let (&Op::Bitcast(to), &[x]) = (op, operands) else { return b.apply(op.clone(), operands) };
    let from = b.element(x);
    let word = unsigned(from.bits().max(to.bits()).max(8));
    let bits = b.term(x).bitcast(unsigned(from.bits())).convert(word);
    let places = |parts: Value, width: usize| Ok(b.term(b.iota(b.shape(parts), b.rank(parts) - 1)?) * width as i64);
    let regrouped: Term = if from.bits() > to.bits() {
        let mut dims = b.dims(x);
        let mapping: Dims = (0..dims.len()).collect();
        dims.push(from.bits() / to.bits());
        let copies = b.broadcast(bits.value()?, &dims, &mapping)?;
        let places: Result<Term> = places(copies, to.bits());
        (b.term(copies) >> places?) & ((1 << to.bits()) - 1)
    } else {
        let parts = (bits << places(bits.value()?, from.bits())?).value()?;
        b.term(b.reduce(BinaryOp::Or, parts, b.scalar(word, 0)?, &[b.rank(x) - 1])?)
    };
    regrouped.convert(unsigned(to.bits())).bitcast(to).value()
}

/// The type that shows this many bits as a number.
fn unsigned(bits: usize) -> ElementType {
    ElementType::integer(false, bits).unwrap_or(if bits == 1 { Bool } else { U8 })
}
