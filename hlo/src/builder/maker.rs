//! Which builder a value came from. A region's closure can capture its parent's values, and an index alone would then
//! stand for some other tensor.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// All makers are equal, which keeps them out of comparisons and cache keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Maker(u32);

impl Maker {
    /// The maker of values that come from a computation, which only Luffer's own code sees.
    pub const ANY: Self = Self(0);

    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        // Odd, so that wrapping never gives `ANY`.
        Self(NEXT.fetch_add(2, Relaxed) + 1)
    }

    pub fn accepts(self, other: Self) -> bool {
        other.0 == self.0 || other.0 == Self::ANY.0
    }
}

impl PartialEq for Maker {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Maker {}

impl PartialOrd for Maker {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Maker {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl Hash for Maker {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
