//! Activity analysis: which values vary with those that a gradient is taken for.

use rustc_hash::FxHashSet;

use crate::builder::{Action, Step};
use crate::{ElementType, Op, Value};

pub(super) struct Activity {
    varied: FxHashSet<Value>,
}

impl Activity {
    pub fn of(
        steps: &[Step],
        sources: impl IntoIterator<Item = Value>,
        element: &dyn Fn(Value) -> ElementType,
    ) -> Self {
        let mut varied: FxHashSet<Value> = sources.into_iter().collect();
        // Integers carry no gradient. But a float that is put together from the bits of one that varies is no constant,
        // so it is marked, and its rule refuses it.
        let mut bits = FxHashSet::default();
        for Step { action, operands, results, .. } in
            steps.iter().filter(|step| !matches!(step.action, Action::Custom(_, None)))
        {
            let is_bitcast = matches!(action, Action::Apply(Op::Bitcast(_)));
            let reads = |values: &FxHashSet<Value>| operands.iter().any(|x| values.contains(x));
            let (reads_varied, reads_bits) = (reads(&varied), reads(&bits));
            for &result in results {
                if element(result).is_inexact() && (reads_varied || is_bitcast && reads_bits) {
                    varied.insert(result);
                } else if element(result).is_integer() && (reads_bits || is_bitcast && reads_varied) {
                    bits.insert(result);
                }
            }
        }
        Self { varied }
    }

    pub fn varies(&self, x: Value) -> bool {
        self.varied.contains(&x)
    }
}
