//! A bound on what reading a model may take.

use luffer_hlo::{Error, ErrorKind, Result};

/// The memory that a reader may still take. Short constants and repeated calls make much out of few bytes.
pub struct Budget(usize);

impl Budget {
    pub fn for_file(size: usize) -> Self {
        Self((1 << 30) + 32 * size)
    }

    /// For a further file of the model.
    pub fn allow_for(&mut self, size: usize) {
        self.0 += 32 * size;
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let message = "the model's constants and calls expand to more than the limit of 1 GiB plus 32 times its size";
        self.0 = self.0.checked_sub(bytes).ok_or_else(|| Error::new(ErrorKind::Limit, message))?;
        Ok(())
    }
}
