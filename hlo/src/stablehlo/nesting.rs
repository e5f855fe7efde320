//! The limit on nesting. The readers, the lowering and `drop` recurse over regions, calls, attributes and types.

use crate::Result;
use crate::error::check_limit;

const MAX_DEPTH: usize = 128;

pub(super) fn check_depth(depth: usize) -> Result<()> {
    check_limit("levels of nesting", depth, MAX_DEPTH)
}

/// A reader that counts how deep it is.
pub(super) trait Nesting {
    fn depth(&mut self) -> &mut usize;

    /// Runs `inner` one level deeper.
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        check_depth(*self.depth() + 1)?;
        *self.depth() += 1;
        let result = inner(self);
        *self.depth() -= 1;
        result
    }
}
