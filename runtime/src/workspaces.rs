//! The scratch memory that a device's calls share.

use std::sync::Arc;

use luffer_hlo::{Result, Storage};
use parking_lot::Mutex;

use crate::sweep::Kept;
use crate::{Allocator, Buffer};

/// A smaller workspace is kept for good.
const SWEPT_BYTES: usize = 1 << 20;

/// One for each call that has lately run at the same time as the others.
#[derive(Default)]
pub(crate) struct Workspaces(Mutex<Vec<Kept<Buffer>>>);

impl Workspaces {
    /// Lends `body` at least `bytes` of aligned memory.
    pub fn lend<R>(&self, allocator: &Arc<Allocator>, bytes: usize, body: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        let pooled = self.0.lock().pop();
        let mut workspace = match pooled.filter(|workspace| workspace.value.bytes().len() >= bytes) {
            Some(workspace) => workspace,
            None => Kept::new(allocator.allocate_lasting(bytes)?),
        };
        // A much smaller call may borrow it, but is no reason to keep it.
        if bytes >= workspace.value.bytes().len() / 2 {
            workspace.mark_needed();
        }
        workspace.value.reuse();
        let result = body(workspace.value.as_mut_slice());
        self.0.lock().push(workspace);
        Ok(result)
    }

    pub fn sweep(&self) {
        let is_unwanted = |kept: &mut Kept<Buffer>| kept.value.bytes().len() >= SWEPT_BYTES && !kept.survives_sweep();
        // Unmapping takes long, so it waits until the lock is free.
        let _unwanted: Vec<_> = self.0.lock().extract_if(.., is_unwanted).collect();
    }
}
