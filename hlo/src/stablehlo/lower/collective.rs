//! Collectives, as the only process sees them.

use smallvec::smallvec;

use super::Site;
use crate::{ElementType, Result, Value, Values, unsupported};

impl Site<'_> {
    pub(super) fn collective(&self, name: &str) -> Result<Values> {
        let b = self.b;
        if matches!(name, "replica_id" | "partition_id") {
            return Ok(smallvec![b.scalar(ElementType::U32, 0)?]);
        }
        let is_permutation = name == "collective_permute";
        let listed = self.attributes.dense(if is_permutation { "source_target_pairs" } else { "replica_groups" })?;
        if listed.shape.count() > 1 + usize::from(is_permutation) || listed.data.bytes().iter().any(|&byte| byte != 0) {
            return Err(unsupported!("collectives over more than one process are not supported"));
        }
        let is_left_out = is_permutation && listed.shape.count() == 0;
        let result = |(position, &x): (usize, &Value)| match is_left_out {
            true => b.full_like(x, 0),
            // A reduction may promote its operand.
            false => b.convert(x, self.result_type(position)?.element),
        };
        self.operands.iter().enumerate().map(result).collect()
    }
}
