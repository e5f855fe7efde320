//! `luffer cache warm`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use luffer::{Dims, ErrorKind, Mode, Result, Service};
use luffer_hlo::{ensure, invalid};
use luffer_jit::sizes::Dynamic;
use serde_json::json;

use super::Cache;
use super::combinations::{Choices, Combination, combinations, named_shapes};
use crate::command::inputs::InputArgs;
use crate::command::job::{FETCH_HELP, JobArgs, MODEL_HELP, Opened, SizeArgs};
use crate::command::progress::Progress;
use crate::command::terminal::{count, printable};

/// Compile a model for many shapes or ranges, by running it once on each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer cache warm model.onnx --shape input_ids=1x16,1x32,1x64
  luffer cache warm model.onnx --shape batch=1..8 --shape length=16..128:16
  luffer cache warm model.onnx --dynamic length --shape batch=1 --shape length=1..2048")]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,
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

fn describe(shapes: &[(String, Dims)]) -> String {
    let sizes = |dims: &Dims| dims.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
    shapes.iter().map(|(name, dims)| format!("{name}={}", sizes(dims))).collect::<Vec<_>>().join(" ")
}

impl Args {
    pub(super) fn run(self, cache: &Cache) -> Result<()> {
        let settings = &cache.settings;
        ensure!(!settings.no_cache && !settings.cache_read_only, "a cache that is off or read-only cannot be filled");
        let mut config = settings.config()?;
        (config.mode, config.cache_dir) = (Mode::Strict, Some(cache.folder.path().into()));
        let service = Service::new(config)?;
        let inputs = InputArgs { input: self.input, random_inputs: true, ..InputArgs::default() };
        let mut job =
            JobArgs { model: self.model, inputs, fetch: self.fetch, uncompiled: Vec::new(), sizes: self.sizes };
        let Opened { session, given, .. } = job.open(&service)?;

        let dynamic = Dynamic::new(&job.sizes.dynamic, session.inputs())?;
        let combinations = combinations(&self.shape, session.inputs(), &dynamic)?;
        ensure!(!combinations.is_empty(), "each combination of these shapes gives some dimension two sizes");

        let progress = Progress::bar("Compiling", combinations.len());
        let (mut served, mut rejected) = (BTreeSet::new(), Vec::new());
        for Combination { shapes, ranges } in &combinations {
            progress.advance();
            if served.contains(ranges) {
                continue;
            }
            job.inputs.shape.clone_from(shapes);
            let blame = |error: luffer::Error| if shapes.is_empty() { error } else { error.at(describe(shapes)) };
            let inputs = job.inputs.complete(&session, &mut given.clone()).map_err(blame)?;
            match session.run(&inputs).map_err(blame) {
                Ok(_) => _ = served.insert(ranges),
                Err(error) if error.kind == ErrorKind::Invalid => rejected.push(error),
                Err(error) => return Err(error),
            }
        }
        drop(progress);
        if served.is_empty() {
            return Err(rejected.pop().unwrap_or_else(|| invalid!("there is no shape to compile for")));
        }

        let (shapes, counts) = (served.len(), service.stats().total);
        let (stored, present) = (counts.disk_writes, counts.disk_hits);
        ensure!(stored >= counts.compiles, "not all of the code could be stored in {}", cache.folder.path().display());
        let report = json!({ "shapes": shapes, "stored": stored, "present": present, "rejected": rejected.len() });
        cache.print(&report, || {
            let [shapes, stored] = [(shapes, "shape"), (stored as usize, "signature")].map(|(n, noun)| count(n, noun));
            say!("{shapes}: compiled and stored {stored}; {present} already there")?;
            let Some(first) = rejected.first() else { return Ok(()) };
            say!("The model rejects {}, such as {}", count(rejected.len(), "combination"), printable(&first.message))
        })
    }
}
