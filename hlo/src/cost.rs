//! How much arithmetic and memory a computation asks for, as XLA's cost analysis counts them: a multiply-add is two
//! operations, a loop's body counts once, and of branches the dearest.

use crate::{Computation, Instruction, Op, UnaryOp};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub flops: f64,
    /// Evaluations of `exp` and the like, which are not among the flops.
    pub transcendentals: f64,
    /// Of parameters, results, and what an op that is no view or elementwise reads and writes in between.
    pub bytes: f64,
}

impl Cost {
    pub fn of(computation: &Computation) -> Self {
        let mut is_stored = vec![false; computation.value_count()];
        computation.parameters().chain(computation.results().to_vec()).for_each(|x| is_stored[x.index()] = true);
        let mut total = Self::default();
        for instruction in computation.instructions() {
            let (cost, is_fused) = of_instruction(computation, instruction);
            total = total.plus(cost, 1.0);
            instruction.operands.iter().chain(&instruction.results).for_each(|x| is_stored[x.index()] |= !is_fused);
        }
        let stored = computation.values().filter(|value| is_stored[value.index()]);
        Self { bytes: total.bytes + stored.map(|value| computation.shape(value).bytes() as f64).sum::<f64>(), ..total }
    }

    fn plus(self, other: Self, times: f64) -> Self {
        Self {
            flops: self.flops + times * other.flops,
            transcendentals: self.transcendentals + times * other.transcendentals,
            bytes: self.bytes + times * other.bytes,
        }
    }
}

/// Also says whether the op needs no memory of its own.
fn of_instruction(computation: &Computation, Instruction { op, operands, results, .. }: &Instruction) -> (Cost, bool) {
    use UnaryOp::*;
    let count = |value| computation.shape(value).count() as f64;
    let written = results.first().copied().map_or(0.0, count);
    let flops = |flops| Cost { flops, ..Cost::default() };
    let repeated = |region, times: f64| Cost::default().plus(Cost { bytes: 0.0, ..Cost::of(region) }, times.max(0.0));
    let order = || computation.shape(operands[0]).dims.last().map_or(0.0, |&n| n as f64);
    let sorting = |length: f64| flops(count(operands[0]) * length.max(1.0).log2().ceil());
    let cost = match op {
        Op::Unary(Exp | Expm1 | Log | Log1p | Logistic | Tanh | Sin | Cos | Tan | Erf | Sqrt | Rsqrt | Cbrt) => {
            return (Cost { transcendentals: written, ..Cost::default() }, true);
        }
        _ if op.is_elementwise() => return (flops(written), true),
        Op::Dot { dimensions, .. } => {
            let depth: usize = computation.shape(operands[0]).sizes(&dimensions.lhs_contracting).iter().product();
            flops(2.0 * written * depth as f64)
        }
        Op::Convolution(convolution) => {
            let features = computation.shape(operands[1]).dims[convolution.filter.batch].max(1);
            flops(2.0 * written * count(operands[1]) / features as f64)
        }
        Op::Reduce { reducer, .. } => repeated(reducer, count(operands[0]) - written),
        Op::Cumulative { reducer, .. } => repeated(reducer, written),
        Op::ReduceWindow { window, reducer } | Op::SelectAndScatter { window, select: reducer, .. } => {
            let places = if let Op::SelectAndScatter { .. } = op { count(operands[1]) } else { written };
            repeated(reducer, places * (window.iter().map(|along| along.size as f64).product::<f64>() - 1.0))
        }
        Op::Scatter { combiner, .. } => repeated(combiner, count(operands[operands.len() - 1])),
        Op::Sort { dimension, .. } => sorting(computation.shape(operands[0]).dims[*dimension] as f64),
        Op::TopK(_) => sorting(order()),
        Op::Fft { lengths, .. } => {
            flops(5.0 * written * lengths.iter().map(|&n| (n.max(1) as f64).log2()).sum::<f64>())
        }
        Op::Cholesky { .. } => flops(written * order() / 3.0),
        Op::TriangularSolve(_) => flops(written * order()),
        Op::While { condition, body } => Cost::of(condition).plus(Cost::of(body), 1.0),
        Op::Call(callee) => Cost::of(callee),
        Op::Case(branches) => branches
            .iter()
            .map(|branch| Cost::of(branch))
            .max_by(|x, y| x.flops.total_cmp(&y.flops))
            .unwrap_or_default(),
        Op::CustomCall(_) | Op::Contract(_) => Cost::default(),
        _ => return (Cost::default(), true),
    };
    (cost, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_counts_its_products_its_functions_and_its_arrays() {
        let layer = "hlo 1 @main(%x: f32[2,3], %w: f32[3,4]) {
            %y = dot(%x, %w) lhs_contracting=[1] rhs_contracting=[0] element=f32
            %z = add(%y, %y)
            %t = tanh(%z)
            return %t
        }";
        let expected = Cost { flops: 48.0 + 8.0, transcendentals: 8.0, bytes: 4.0 * (6.0 + 12.0 + 8.0 + 8.0) };
        assert_eq!(Cost::of(&crate::text::parse(layer).unwrap()), expected);
    }

    #[test]
    fn a_sort_counts_along_its_own_dimension() {
        let columns = "hlo 1
            @less(%a: f32[], %b: f32[]) {
              %c = compare(%a, %b) direction=lt total_order=true
              return %c
            }
            @main(%x: f32[8,1]) {
              %y = sort(%x) dimension=0 comparator=@less
              return %y
            }";
        assert_eq!(Cost::of(&crate::text::parse(columns).unwrap()).flops, 8.0 * 3.0);
    }
}
