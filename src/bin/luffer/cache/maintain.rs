//! `luffer cache verify`, `prune` and `clear`.

use std::time::Duration;

use luffer_hlo::ensure;
use luffer_jit::disk::{BUILD, Entry};
use serde_json::json;

use super::*;
use crate::terminal::{size, table};

/// Remove damaged entries, and then the least recently used until the rest fit --cache-limit
#[derive(clap::Args)]
pub struct PruneArgs {
    /// Also remove entries that have not been used for this long, such as 12h or 30d
    #[arg(long, value_name = "TIME", value_parser = duration)]
    unused_for: Option<Duration>,
    /// Also remove entries that another build of Luffer made
    #[arg(long)]
    other_builds: bool,
}

fn duration(text: &str) -> Result<Duration> {
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let seconds = units.into_iter().find_map(|(name, unit)| Some(text.strip_suffix(name)?.parse::<f64>().ok()? * unit));
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| invalid!("expected a number and one of s, m, h and d, such as 30d"))
}

/// What is wrong with an entry. One of a later format is sound if its checksum holds.
fn fault(listed: &Listed) -> Option<Fault> {
    let check = || {
        let entry = Entry::read(&listed.path)?;
        if entry.header.id != listed.id {
            return Err(Fault::Damaged(format!("it is entry {:?} under another name", entry.header.id)));
        }
        Ok(())
    };
    check().err().filter(|fault| !matches!(fault, Fault::Foreign(_)) && !has_vanished(fault))
}

pub(super) fn verify(cache: &Cache) -> Result<()> {
    let listed = cache.list()?;
    let faults: Vec<_> = listed.iter().filter_map(|it| Some([it.id.clone(), fault(it)?.to_string()])).collect();
    let damaged: Vec<_> = faults.iter().map(|[id, error]| json!({ "id": id, "error": error })).collect();
    cache.print(&json!({ "entries": listed.len(), "damaged": damaged }), || {
        table(faults.clone())?;
        say!("{} checked, {} damaged", entries(listed.len()), faults.len())
    })?;
    ensure!(faults.is_empty(), "the cache has damaged entries; `luffer cache prune` removes them");
    Ok(())
}

impl PruneArgs {
    pub(super) fn run(self, cache: &Cache) -> Result<()> {
        // Reading every entry takes long, so it is done before the folder is locked.
        let is_unwanted = |listed: &Listed| {
            self.unused_for.is_some_and(|most| listed.last_used.elapsed().is_ok_and(|unused| unused >= most))
                || self.other_builds && listed.summary().is_ok_and(|summary| summary.header.build != BUILD)
                || matches!(fault(listed), Some(Fault::Damaged(_)))
        };
        let unwanted: std::collections::HashSet<_> =
            cache.list()?.into_iter().filter(is_unwanted).map(|it| it.id).collect();
        remove(cache, cache.settings.cache_limit(), |listed| unwanted.contains(&listed.id))
    }
}

pub(super) fn remove(cache: &Cache, limit: u64, is_unwanted: impl Fn(&Listed) -> bool) -> Result<()> {
    ensure!(!cache.settings.cache_read_only, "the cache is set to be read-only");
    let removed = cache.folder.prune(limit, is_unwanted).map_err(|error| cache.failure(error))?;
    let bytes: u64 = removed.iter().map(|listed| listed.bytes).sum();
    cache.print(&json!({ "removed": removed.len(), "bytes": bytes }), || {
        say!("Removed {}, {}", entries(removed.len()), size(bytes as usize))
    })
}
