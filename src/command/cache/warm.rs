//! `luffer cache warm`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use luffer::{Dimension, Dims, Mode, Port, Result, Service};
use luffer_hlo::{ensure, invalid};

use super::Cache;
use crate::command::inputs::InputArgs;
use crate::command::job::{FETCH_HELP, JobArgs, MODEL_HELP, Opened};
use crate::command::progress::Progress;
use crate::command::terminal::count;

const MAX_COMBINATIONS: usize = 10_000;

/// Compile a model for many shapes, by running it once on each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  luffer cache warm model.onnx --shape input_ids=1x16,1x32,1x64
  luffer cache warm model.onnx --shape batch=1..8 --shape length=16..128:16")]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,
    /// The shapes of an input, or the sizes of a symbolic dimension: a list such as 1x16,2x64, in which a size may be
    /// a range with its end, such as 1..8 or 16..128:16; may repeat
    #[arg(long, value_name = "NAME=SHAPES", value_parser = named_shapes)]
    shape: Vec<(String, Vec<Dims>)>,
    /// Inputs whose values matter; the others are random
    #[arg(long, short, value_name = "[NAME=]FILE")]
    input: Vec<PathBuf>,
    #[arg(long, value_name = "NAME", help = FETCH_HELP)]
    fetch: Vec<String>,
}

/// Every way to take one of each.
fn product<T: Clone>(lists: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
    let count = lists.iter().fold(1, |count, list| list.len().saturating_mul(count));
    ensure!(count <= MAX_COMBINATIONS, "expected at most {MAX_COMBINATIONS} combinations of sizes");
    Ok(lists.iter().fold(vec![Vec::new()], |starts, list| {
        starts.iter().flat_map(|start| list.iter().map(|last| [start, std::slice::from_ref(last)].concat())).collect()
    }))
}

fn sizes(text: &str) -> Option<Vec<usize>> {
    let (range, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = range.split_once("..").unwrap_or((range, range));
    let (first, last, step): (usize, usize, usize) = (first.parse().ok()?, last.parse().ok()?, step.parse().ok()?);
    (first <= last && step > 0).then(|| (first..=last).step_by(step).take(MAX_COMBINATIONS + 1).collect())
}

fn named_shapes(text: &str) -> Result<(String, Vec<Dims>)> {
    let malformed = || invalid!("expected NAME=SHAPES, such as input_ids=1x16,1x32 or input_ids=1..4x16..128:16");
    let (name, list) = text.rsplit_once('=').ok_or_else(malformed)?;
    let mut shapes = Vec::new();
    for shape in list.split(',') {
        let dimensions = shape.split('x').map(sizes).collect::<Option<_>>().ok_or_else(malformed)?;
        shapes.extend(product(dimensions)?.into_iter().map(Dims::from));
    }
    Ok((name.into(), shapes))
}

/// Whether the shapes give no symbolic dimension two sizes.
fn agree(shapes: &[(String, Dims)], ports: &[Port]) -> bool {
    let mut sizes = BTreeMap::new();
    shapes.iter().all(|(name, dims)| {
        let Some(port) = ports.iter().find(|port| port.name == *name) else {
            return *sizes.entry(name.as_str()).or_insert(dims[0]) == dims[0];
        };
        port.declared.dims.iter().flatten().zip(dims).all(|(dimension, &size)| match dimension {
            Dimension::Symbol(symbol) => *sizes.entry(symbol).or_insert(size) == size,
            _ => true,
        })
    })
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
        let mut job = JobArgs { model: self.model, inputs, fetch: self.fetch, uncompiled: Vec::new() };
        let Opened { session, given, .. } = job.open(&service)?;

        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, shapes) in &self.shape {
            by_name.entry(name).or_default().extend(shapes.iter().map(|dims| (name.clone(), dims.clone())));
        }
        let mut combinations = product(by_name.into_values().collect())?;
        combinations.retain(|shapes| agree(shapes, session.inputs()));
        ensure!(!combinations.is_empty(), "each combination of these shapes gives some dimension two sizes");

        let progress = Progress::bar("Compiling", combinations.len());
        for shapes in &combinations {
            job.inputs.shape.clone_from(shapes);
            let outcome = job.inputs.complete(&session, &mut given.clone()).and_then(|inputs| session.run(&inputs));
            outcome.map_err(|error| if shapes.is_empty() { error } else { error.at(describe(shapes)) })?;
            progress.advance();
        }
        drop(progress);

        let (shapes, counts) = (combinations.len(), service.stats().total);
        let (stored, present) = (counts.disk_writes, counts.disk_hits);
        ensure!(stored >= counts.compiles, "not all of the code could be stored in {}", cache.folder.path().display());
        cache.print(&serde_json::json!({ "shapes": shapes, "stored": stored, "present": present }), || {
            let [shapes, stored] = [(shapes, "shape"), (stored as usize, "signature")].map(|(n, noun)| count(n, noun));
            say!("{shapes}: compiled and stored {stored}; {present} already there")
        })
    }
}
