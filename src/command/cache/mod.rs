//! `luffer cache`.

mod combinations;
mod list;
mod maintain;
mod report;
mod show;
mod stats;
mod warm;
mod words;

use std::io;

use luffer::{Error, Result};
use luffer_hlo::invalid;
use luffer_jit::disk::{Fault, Folder, Listed, Summary};
use serde::Serialize;

use crate::command::settings::Settings;

/// Inspect, fill and trim the disk cache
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
        let path = self.settings.cache_dir.clone().or_else(Folder::default_path);
        let path = path.ok_or_else(|| invalid!("there is no home folder to keep the cache in; give --cache-dir"))?;
        let cache = Cache { folder: Folder::new(&path), json: self.json, settings: self.settings };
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

/// What the subcommands share.
struct Cache {
    folder: Folder,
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
    fn read(listed: &Listed) -> Option<Self> {
        let (mut summary, error) = match listed.summary() {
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
    fn failure(&self, error: io::Error) -> Error {
        invalid!("the cache folder {}: {error}", self.folder.path().display())
    }

    fn list(&self) -> Result<Vec<Listed>> {
        self.folder.list().map_err(|error| self.failure(error))
    }

    /// The most recently used comes first.
    fn rows(&self) -> Result<Vec<Row>> {
        Ok(self.list()?.iter().rev().filter_map(Row::read).collect())
    }

    /// Prints `report` as JSON if that was asked for, and otherwise prints for people.
    fn print(&self, report: &impl Serialize, for_people: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.json {
            return for_people();
        }
        say!("{}", serde_json::to_string(report).expect("every map has strings for keys"))
    }
}
