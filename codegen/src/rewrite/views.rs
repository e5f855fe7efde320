//! Looking through the ops that only move elements.

use luffer_hlo::{Builder, Computation, Instruction, Op, Result, Value};

use crate::loops::gcd;
use crate::plan::reshape_runs;

/// No search goes deeper, which keeps a sweep linear.
const MAX_LEVELS: usize = 8;

/// A value as some views of another.
pub(super) struct Views {
    pub base: Value,
    /// The last first.
    ops: Vec<Op>,
}

impl Views {
    pub fn of(computation: &Computation, mut base: Value) -> Self {
        let mut ops = Vec::new();
        while let Some(Instruction { op, operands, .. }) = computation.definition(base)
            && matches!(op, Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_) | Op::Broadcast { .. })
            && ops.len() < MAX_LEVELS
        {
            ops.push(op.clone());
            base = operands[0];
        }
        Self { base, ops }
    }

    /// The same views of a value with the dimensions of the base.
    pub fn apply(&self, b: &Builder, base: Value) -> Result<Value> {
        self.ops.iter().rev().try_fold(base, |x, op| b.apply(op.clone(), &[x]))
    }
}

/// The one number that a constant repeats.
pub(super) fn number(computation: &Computation, value: Value) -> Option<f64> {
    let tensor = computation.constant(Views::of(computation, value).base)?;
    (tensor.shape().count() == 1).then(|| tensor.to_f64s()[0])
}

/// The one element that a value repeats, as a scalar.
pub(super) fn scalar(b: &Builder, value: Value) -> Result<Option<Value>> {
    let base = Views::of(&b.so_far(), value).base;
    (b.shape(base).count() == 1).then(|| b.reshape(base, &[])).transpose()
}

/// Along a dimension, a value changes only at multiples of this. 0 means that it never does, as `gcd` expects.
///
/// Scales of `[64, 4]` that are broadcast to `[64, 4, 32]` and reshaped to `[64, 128]` have a period of 32 along the
/// last dimension.
pub(super) fn period(computation: &Computation, value: Value, dimension: usize) -> usize {
    period_within(computation, value, dimension, MAX_LEVELS)
}

pub(super) fn common_period(x: usize, y: usize) -> usize {
    gcd(x as i64, y as i64) as usize
}

fn period_within(computation: &Computation, value: Value, dimension: usize, levels: usize) -> usize {
    let dims = &computation.shape(value).dims;
    let Some(Instruction { op, operands, .. }) =
        computation.definition(value).filter(|_| levels > 0 && dims[dimension] > 1)
    else {
        return usize::from(dims[dimension] > 1);
    };
    let of = |operand, dimension| period_within(computation, operand, dimension, levels - 1);
    let found = match op {
        Op::Broadcast { mapping, .. } => {
            mapping.iter().position(|&to| to == dimension).map_or(0, |from| of(operands[0], from))
        }
        Op::Mask { dimension: masked, .. } if *masked != dimension => of(operands[0], dimension),
        Op::Transpose(order) => of(operands[0], order[dimension]),
        Op::Slice(ranges) => match of(operands[0], dimension) {
            0 => 0,
            period if ranges[dimension].stride == 1 => common_period(period, ranges[dimension].start),
            _ => 1,
        },
        Op::Reshape(_) => {
            let from = &computation.shape(operands[0]).dims;
            let (old, new) =
                reshape_runs(from, dims).find(|(_, new)| new.contains(&dimension)).expect("the runs cover all");
            // The period of the run's elements in one row, from the innermost dimension that they change along.
            let changing = old.clone().rev().map(|d| (d, of(operands[0], d))).find(|&(_, period)| period > 0);
            let Some((last, period)) = changing else { return 0 };
            let period = if last == old.start { period } else { common_period(period, from[last]) };
            let flat = period * from[last + 1..old.end].iter().product::<usize>();
            let inner: usize = dims[dimension + 1..new.end].iter().product();
            match flat.is_multiple_of(inner) {
                true if dimension == new.start => flat / inner,
                true => common_period(flat / inner, dims[dimension]),
                false => 1,
            }
        }
        _ if op.is_elementwise() && operands.len() <= 2 => {
            operands.iter().map(|&x| of(x, dimension)).fold(0, common_period)
        }
        _ => 1,
    };
    if found >= dims[dimension] { 0 } else { found }
}

#[cfg(test)]
mod tests {
    use luffer_hlo::text;

    #[test]
    fn periods_follow_views() {
        let periods = |views: &str| {
            let source = format!(
                "hlo 1 @main(%s: f32[6,4]) {{ %x = broadcast(%s) to=[6,4,32] mapping=[0,1] {views} return %y }}"
            );
            let computation = text::parse(&source).unwrap();
            let result = computation.results()[0];
            Vec::from_iter((0..computation.shape(result).rank()).map(|d| super::period(&computation, result, d)))
        };
        assert_eq!(periods("%y = neg(%x)"), [1, 1, 0]);
        assert_eq!(periods("%y = reshape(%x) to=[6,128]"), [1, 32]);
        assert_eq!(periods("%y = reshape(%x) to=[6,2,64]"), [1, 1, 32]);
        assert_eq!(periods("%y = reshape(%x) to=[16,48]"), [1, 16]);
        assert_eq!(periods("%r = reshape(%x) to=[6,128] %y = slice(%r) ranges=[0:6,8:100]"), [1, 8]);
        assert_eq!(periods("%t = transpose(%x) permutation=[2,1,0] %y = reshape(%t) to=[128,6]"), [1, 1]);
    }
}
