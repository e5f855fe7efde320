//! State that outlives a run.

use std::ops::DerefMut;
use std::sync::Arc;

use luffer_hlo::{Result, Tensor, ensure};
use luffer_runtime::Busy;
use parking_lot::Mutex;

/// A tensor that runs read and write. Clones share it.
///
/// Compiled code updates it in place, unless a value from [`read`](Self::read) is still alive: that never changes.
#[derive(Clone, Debug)]
pub struct Variable(Arc<Mutex<Tensor>>);

impl Variable {
    /// A variable that keeps the shape of its first value.
    #[doc(hidden)]
    pub fn new(initial: Tensor) -> Self {
        Self(Arc::new(Mutex::new(initial)))
    }

    /// The value as it is now. This fails only in a process that was forked during a run.
    pub fn read(&self) -> Result<Tensor> {
        let _busy = Busy::begin()?;
        Ok(self.0.lock().clone())
    }

    /// Replaces the value with another of its shape.
    pub fn assign(&self, value: Tensor) -> Result<()> {
        let _busy = Busy::begin()?;
        let mut current = self.0.lock();
        let (expected, found) = (current.shape(), value.shape());
        ensure!(expected == found, "expected a value of the variable's shape {expected}, found {found}");
        *current = value;
        Ok(())
    }

    /// Keeps all other threads out while a kernel updates the value.
    #[doc(hidden)]
    pub fn lock(&self) -> impl DerefMut<Target = Tensor> {
        self.0.lock()
    }
}
