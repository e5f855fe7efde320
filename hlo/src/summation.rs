//! What the evaluator and compiled code agree on, so that the error of a sum does not grow with its length.

use crate::{BinaryOp, Builder, Computation, ElementType, Instruction, Op, Region, Shape, Value};

/// So many terms may be added in order, in their own type. Equal terms, the worst case, then lose about 4 units in the
/// last place. A longer sum combines such runs pairwise, in a wider type, or with compensation.
pub const SHORT_RUN: usize = 32;

/// Whether a reducer adds floats, real or complex.
pub fn is_float_sum(reducer: &Computation) -> bool {
    reducer.as_binary() == Some(BinaryOp::Add) && reducer.parameter_shapes()[0].element.real().is_float()
}

/// The widest type of a float's kind.
pub(crate) fn widest(element: ElementType) -> ElementType {
    if element.is_complex() { ElementType::C128 } else { ElementType::F64 }
}

/// The wider type in which a scatter sums, if it adds many updates to each element. Converting those costs little then.
pub(crate) fn scatter_accumulator(operand: &Shape, updates: &Shape, combiner: &Computation) -> Option<ElementType> {
    let wide = widest(operand.element);
    let is_crowded = updates.count() > 2 * SHORT_RUN * operand.count();
    (is_crowded && operand.element != wide && is_float_sum(combiner)).then_some(wide)
}

/// An op for each result of a variadic reduction, window or scan whose accumulators never meet, if one is a float sum.
/// Of `n` results, number `k` takes the operands `k`, and `n + k` if there is one.
pub(crate) fn separate(op: &Op) -> Option<Vec<Op>> {
    let (Op::Reduce { reducer, .. } | Op::ReduceWindow { reducer, .. } | Op::Cumulative { reducer, .. }) = op else {
        return None;
    };
    let count = reducer.results().len();
    if count == 1 || reducer.has_effects() {
        return None;
    }
    let own_reducer = |(number, &result): (usize, &Value)| {
        let Instruction { op: Op::Binary(op), operands, .. } = reducer.definition(result)? else { return None };
        let element = reducer.shape(result).element;
        let found = [operands[0].index(), operands[1].index()];
        let is_own = found == [number, count + number] || found == [count + number, number] && op.commutes(element);
        if is_own && *op != BinaryOp::Complex { Builder::reducer(*op, element).ok() } else { None }
    };
    let reducers: Vec<Region> = reducer.results().iter().enumerate().map(own_reducer).collect::<Option<_>>()?;
    let with_reducer = |reducer: &Region| {
        let mut op = op.clone();
        *op.regions_mut()[0] = reducer.clone();
        op
    };
    reducers.iter().any(|reducer| is_float_sum(reducer)).then(|| reducers.iter().map(with_reducer).collect())
}
