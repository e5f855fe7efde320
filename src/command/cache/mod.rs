//! `luffer cache`.

mod list;
mod maintain;
mod report;
mod show;
mod stats;
mod warm;
mod words;

use std::{io, thread};

use luffer::{Error, Result};
use luffer_hlo::invalid;
use luffer_jit::disk::{Fault, Folder, Level, Listed, Remote, Summary};
use serde::Serialize;

use crate::command::progress::Progress;
use crate::command::settings::Settings;

/// Inspect, fill and trim the disk cache, or with --cache-remote that one
#[derive(clap::Args)]
#[command(mut_args(|argument| argument.global(true)), after_help = "Examples:
  luffer cache warm model.onnx --shape input_ids=1x16..128:16
  luffer cache ls --sort hits --filter 1,128
  luffer cache show 3fa9 --assembly
  luffer cache prune --unused-for 30d")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Subcommand)]
enum Command {
    Ls(list::Args),
    Show(show::Args),
    Diff(show::DiffArgs),
    /// Print the hit rate, the time saved, and the clusters with most signatures
    #[command(after_help = "Examples:
  luffer cache stats
  luffer cache stats --cache-dir /opt/cache --json")]
    Stats,
    /// Check every entry; the exit status is 1 if any is damaged
    #[command(after_help = "Examples:
  luffer cache verify
  luffer cache verify --cache-dir /opt/cache --json")]
    Verify,
    Prune(maintain::PruneArgs),
    /// Remove every entry
    #[command(after_help = "Examples:
  luffer cache clear
  luffer cache clear --cache-dir /opt/cache")]
    Clear,
    Warm(warm::Args),
    Report(report::Args),
}

impl Args {
    pub fn run(self) -> Result<()> {
        let level: Box<dyn Level> = match Remote::new(&self.settings.config()?)? {
            Some(remote) => Box::new(remote),
            None => Box::new(Folder::new(&self.settings.cache_folder()?)),
        };
        let cache = Cache { level, json: self.json, settings: self.settings };
        match self.command {
            Command::Ls(args) => args.run(&cache),
            Command::Show(args) => args.run(&cache),
            Command::Diff(args) => args.run(&cache),
            Command::Stats => stats::run(&cache),
            Command::Verify => maintain::verify(&cache),
            Command::Prune(args) => args.run(&cache),
            Command::Clear => maintain::remove(&cache, 0, |_| true),
            Command::Warm(args) => args.run(&cache),
            Command::Report(args) => args.run(&cache),
        }
    }
}

/// What `luffer cache ls --json` prints for a folder.
pub fn listing(folder: &std::path::Path) -> Result<String> {
    let level = Folder::new(folder);
    let listed = level.list().map_err(|error| invalid!("the cache folder {}: {error}", level.name()))?;
    let rows: Vec<_> = listed.iter().rev().filter_map(|listed| Row::read(&level, listed)).collect();
    Ok(serde_json::to_string(&rows).expect("every map has strings for keys"))
}

/// What the subcommands share.
struct Cache {
    level: Box<dyn Level>,
    json: bool,
    settings: Settings,
}

/// An entry as it is listed.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    summary: Summary,
    /// Why its header says nothing.
    error: Option<String>,
}

impl Row {
    /// `None` if another process has just removed the entry.
    fn read(level: &dyn Level, listed: &Listed) -> Option<Self> {
        let (mut summary, error) = match level.summary(listed) {
            Ok(summary) => (summary, None),
            Err(fault) if has_vanished(&fault) => return None,
            Err(fault) => (Summary { bytes: listed.bytes, ..Summary::default() }, Some(fault.to_string())),
        };
        summary.header.id.clone_from(&listed.id);
        Some(Self { summary, error })
    }
}

fn has_vanished(fault: &Fault) -> bool {
    matches!(fault, Fault::Unreadable(error) if error.kind() == io::ErrorKind::NotFound)
}

impl Cache {
    fn is_remote(&self) -> bool {
        self.settings.cache_remote.is_some()
    }

    fn is_writable(&self) -> bool {
        !(self.settings.cache_read_only || self.is_remote() && self.settings.cache_remote_read_only)
    }

    fn failure(&self, error: io::Error) -> Error {
        invalid!(
            "the {} {}: {error}",
            if self.is_remote() { "remote cache" } else { "cache folder" },
            self.level.name()
        )
    }

    fn list(&self) -> Result<Vec<Listed>> {
        self.level.list().map_err(|error| self.failure(error))
    }

    /// What `find` gives for these entries, in their order. It may have to read each of them whole.
    fn examine<T: Send>(&self, listed: &[Listed], find: impl Fn(&dyn Level, &Listed) -> Option<T> + Sync) -> Vec<T> {
        let level = &*self.level;
        let progress = Progress::bar("Reading", listed.len());
        let read = |share: &[Listed]| -> Vec<T> {
            share.iter().map(|listed| find(level, listed)).inspect(|_| progress.advance()).flatten().collect()
        };
        thread::scope(|scope| {
            let shares = listed.chunks(listed.len().div_ceil(level.concurrency()).max(1));
            let readers: Vec<_> = shares.map(|share| scope.spawn(|| read(share))).collect();
            readers.into_iter().flat_map(|reader| reader.join().expect("reading does not panic")).collect()
        })
    }

    /// The most recently used comes first.
    fn rows(&self) -> Result<Vec<Row>> {
        Ok(self.examine(&self.list()?, Row::read).into_iter().rev().collect())
    }

    /// Prints `report` as JSON if that was asked for, and otherwise prints for people.
    fn print(&self, report: &impl Serialize, for_people: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.json {
            return for_people();
        }
        say!("{}", serde_json::to_string(report).expect("every map has strings for keys"))
    }
}
