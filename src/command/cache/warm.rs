//! `luffer cache warm`.

use std::path::PathBuf;

use luffer::{Mode, Result, Service};
use luffer_hlo::ensure;
use luffer_jit::warm::{Choices, Warmed, named_shapes};
use serde_json::json;

use super::Cache;
use crate::command::inputs::{InputArgs, fit_all};
use crate::command::job::{FETCH_HELP, JobArgs, ModelArgs, Opened, SizeArgs};
use crate::command::progress::Progress;
use crate::command::terminal::{count, printable};

/// Compile a model for many shapes or ranges, by running it once on each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer cache warm model.onnx --shape input_ids=1x16,1x32,1x64
  luffer cache warm model.onnx --shape batch=1..8 --shape length=16..128:16
  luffer cache warm model.onnx --dynamic length --shape batch=1 --shape length=1..2048")]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The shapes of an input, or the sizes of a symbolic dimension: a list such as 1x16,2x64, in which a size may be
    /// a range with its end, such as 1..8 or 16..128:16; may repeat
    #[arg(long, value_name = "NAME=SHAPES", value_parser = named_shapes)]
    shape: Vec<(String, Vec<Choices>)>,
    /// Inputs whose values matter; the others are random
    #[arg(long, short, value_name = "[NAME=]FILE")]
    input: Vec<PathBuf>,
    #[arg(long, value_name = "NAME", help = FETCH_HELP)]
    fetch: Vec<String>,
    #[command(flatten)]
    sizes: SizeArgs,
}

impl Args {
    pub(super) fn run(self, cache: &Cache) -> Result<()> {
        let settings = &cache.settings;
        ensure!(
            cache.is_writable() && (cache.is_remote() || !settings.no_cache),
            "a cache that is off or read-only cannot be filled"
        );
        let mut config = settings.config()?;
        config.mode = Mode::Strict;
        // What the folder had already would not reach the remote level.
        config.cache_dir = (!cache.is_remote()).then(|| settings.cache_folder()).transpose()?;
        let service = Service::new(config)?;
        let inputs = InputArgs { input: self.input, ..InputArgs::default() };
        let job = JobArgs { model: self.model, inputs, fetch: self.fetch, uncompiled: Vec::new(), sizes: self.sizes };
        let Opened { session, mut given, .. } = job.open(&service)?;

        let given = fit_all(session.inputs(), &mut given)?;
        let mut progress = None;
        let advance = |total| progress.get_or_insert_with(|| Progress::bar("Compiling", total)).advance();
        let Warmed { shapes, rejected } = session.warm_with(&self.shape, &given, advance)?;
        service.wait_for_compiles();
        drop(progress);

        let stats = service.stats();
        let (stored, present) =
            (stats.total.disk_writes + stats.remote.writes, stats.total.disk_hits + stats.total.remote_hits);
        ensure!(stored >= stats.total.compiles, "not all of the code could be stored in {}", cache.level.name());
        let report = json!({ "shapes": shapes, "stored": stored, "present": present, "rejected": rejected.len() });
        cache.print(&report, || {
            let [shapes, stored] = [(shapes, "shape"), (stored as usize, "signature")].map(|(n, noun)| count(n, noun));
            say!("{shapes}: compiled and stored {stored}; {present} already there")?;
            let Some(first) = rejected.first() else { return Ok(()) };
            say!("The model rejects {}, such as {}", count(rejected.len(), "combination"), printable(&first.message))
        })
    }
}
