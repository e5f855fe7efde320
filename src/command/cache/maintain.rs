//! `luffer cache verify`, `prune` and `clear`.

use std::collections::HashSet;
use std::time::Duration;

use luffer::Result;
use luffer_hlo::ensure;
use luffer_jit::disk::{BUILD, Fault, Level, Listed};
use serde_json::json;

use super::words::entries;
use super::{Cache, has_vanished};
use crate::command::parse;
use crate::command::progress::Progress;
use crate::command::terminal::{size, table};

/// Remove damaged entries, and then the least recently used until the rest fit --cache-limit
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer cache prune --cache-limit 200M
  luffer cache prune --unused-for 30d --other-builds")]
pub struct PruneArgs {
    /// Also remove entries that have not been used for this long, such as 12h or 30d
    #[arg(long, value_name = "TIME", value_parser = parse::period)]
    unused_for: Option<Duration>,
    /// Also remove entries that another build of Luffer made
    #[arg(long)]
    other_builds: bool,
}

/// What is wrong with an entry. One of a later format is sound if its checksum holds.
fn fault(level: &dyn Level, listed: &Listed) -> Option<Fault> {
    let check = || {
        let entry = level.entry(listed)?;
        if entry.header.id != listed.id {
            return Err(Fault::Damaged(format!("it is entry {:?} under another name", entry.header.id)));
        }
        Ok(())
    };
    check().err().filter(|fault| !matches!(fault, Fault::Foreign(_)) && !has_vanished(fault))
}

pub(super) fn verify(cache: &Cache) -> Result<()> {
    let listed = cache.list()?;
    let faults = cache.examine(&listed, |level, listed| Some([listed.id.clone(), fault(level, listed)?.to_string()]));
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
        let listed = cache.list()?;
        let verdicts = cache.examine(&listed, |level, listed| {
            let is_stale = self.unused_for.is_some_and(|most| listed.last_used.elapsed().is_ok_and(|age| age >= most))
                || self.other_builds && level.summary(listed).is_ok_and(|summary| summary.header.build != BUILD);
            let is_damaged = matches!(fault(level, listed), Some(Fault::Damaged(_)));
            (is_stale || is_damaged).then(|| (listed.id.clone(), is_damaged))
        });
        let damaged = verdicts.iter().filter(|(_, is_damaged)| *is_damaged).count();
        ensure!(
            !cache.is_remote() || damaged == 0 || damaged < listed.len(),
            "no entry is authentic, so LUFFER_CACHE_KEY is probably wrong; `luffer cache clear` removes them all"
        );
        let unwanted: HashSet<_> = verdicts.into_iter().map(|(id, _)| id).collect();
        remove(cache, cache.settings.cache_limit(), |listed| unwanted.contains(&listed.id))
    }
}

pub(super) fn remove(cache: &Cache, limit: u64, is_unwanted: impl Fn(&Listed) -> bool) -> Result<()> {
    ensure!(cache.is_writable(), "the cache is set to be read-only");
    let progress = Progress::spinner("Removing");
    let removed = cache.level.prune(limit, &is_unwanted).map_err(|error| cache.failure(error))?;
    drop(progress);
    let bytes: u64 = removed.iter().map(|listed| listed.bytes).sum();
    cache.print(&json!({ "removed": removed.len(), "bytes": bytes }), || {
        say!("Removed {}, {}", entries(removed.len()), size(bytes as usize))
    })
}
