//! What a caller allows one run: memory, and compile work.

use std::time::Instant;

use luffer_device::{CompileQuota, RunOptions};
use luffer_hlo::{Error, ErrorKind, Result};

use crate::words::size;

pub(super) fn check_memory(options: &RunOptions, needed: impl FnOnce() -> usize) -> Result<()> {
    match options.memory_limit.map(|limit| (needed(), limit)) {
        Some((needed, limit)) if needed > limit => {
            let message = format!("the run needs {} of memory, and the limit is {}", size(needed), size(limit));
            Err(Error::new(ErrorKind::Limit, message))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_quota(options: &RunOptions) -> Result<()> {
    options.compile_quota.as_ref().map_or(Ok(()), CompileQuota::check)
}

/// Does `work` if the run's quota has room, and charges it.
pub(super) fn on_quota<T>(options: &RunOptions, work: impl FnOnce() -> T) -> Result<T> {
    check_quota(options).map(|()| charged(options, work))
}

pub(super) fn charged<T>(options: &RunOptions, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    options.compile_quota.iter().for_each(|quota| quota.charge(start.elapsed()));
    result
}
