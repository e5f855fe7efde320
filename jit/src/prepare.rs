//! Work on weights alone: done once for a model, and shared by its signatures.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock, Weak};

use luffer_codegen::{Argument, Artifact, Narrow, Options, Target, narrow, narrowable};
use luffer_graph::file;
use luffer_hlo::{Computation, Region, Result, Shape, Tensor, eval};
use luffer_runtime::{Context, ThreadPool};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::Service;
use crate::compile::{Executable, aligned};
use crate::disk::Label;

/// Up to this many elements in all its values, a computation is evaluated sooner than it is compiled.
const EVALUATED_ELEMENTS: usize = 32 << 10;
/// From this size up, a weight that has been prepared is worth a system call to drop from memory.
const RELEASED_BYTES: usize = 16 << 10;

/// The prepared weights of a model and of its subgraphs. Each lives as long as some signature uses it.
#[derive(Default)]
pub(crate) struct PreparedWeights {
    made: Mutex<FxHashMap<Recipe, Weak<Tensor>>>,
    /// What has been found of each weight that has been looked at, by its address and length.
    narrow_types: Mutex<FxHashMap<(usize, usize), Option<Narrow>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Recipe {
    target: Target,
    computation: Region,
    /// By their addresses. Their model keeps them there.
    weights: Vec<usize>,
}

/// The last parameters of a computation.
#[derive(Clone, Copy)]
pub(crate) struct Weights<'a> {
    /// The name of their model.
    pub model: &'a str,
    pub tensors: &'a [Tensor],
}

impl PreparedWeights {
    /// What [`Options::narrow_weights`] is for a computation whose last parameters are `weights`.
    pub fn narrow(
        &self,
        computation: &Computation,
        weights: &[Tensor],
        target: Target,
        pool: &ThreadPool,
    ) -> Vec<(usize, Narrow)> {
        let first = computation.parameter_shapes().len() - weights.len();
        let weight = |parameter: usize| Some((parameter, &weights[parameter.checked_sub(first)?]));
        let candidates: Vec<_> = narrowable(computation, target).into_iter().filter_map(weight).collect();
        let key = |weight: &Tensor| (weight.bytes().as_ptr().addr(), weight.bytes().len());
        let known = || self.narrow_types.lock();
        let unknown: Vec<_> = candidates.iter().filter(|(_, weight)| !known().contains_key(&key(weight))).collect();
        pool.for_each(unknown.len(), &|number| {
            let weight = unknown[number].1;
            let found = narrow(weight);
            known().insert(key(weight), found);
        });
        candidates.iter().filter_map(|&(parameter, weight)| Some((parameter, known()[&key(weight)]?))).collect()
    }

    /// The value of each of the artifact's prepared arguments, and how many of their bytes are new.
    pub fn resolve(
        &self,
        service: &Service,
        context: Context,
        artifact: &Artifact,
        weights: Weights,
    ) -> Result<(Vec<Arc<Tensor>>, usize)> {
        let first = artifact.parameters.len() - weights.tensors.len();
        let mut known = self.made.lock();
        known.retain(|_, tensor| tensor.strong_count() > 0);

        let mut jobs: FxHashMap<Recipe, Job> = FxHashMap::default();
        let mut wanted = Vec::new();
        for argument in &artifact.arguments {
            let Argument::Prepared { computation, weights: parameters } = argument else { continue };
            let inputs = parameters.iter().map(|index| &weights.tensors[index - first]);
            let addresses = inputs.clone().map(|weight| weight.bytes().as_ptr().addr()).collect();
            let recipe = Recipe { target: artifact.target, computation: computation.clone(), weights: addresses };
            let found = known.get(&recipe).and_then(Weak::upgrade);
            if found.is_none() {
                jobs.insert(recipe.clone(), Job::new(computation, inputs.cloned())?);
            }
            wanted.push(found.ok_or(recipe));
        }
        run_all(service, context, weights.model, jobs.values().collect());

        let (mut made, mut new_bytes) = (FxHashMap::default(), 0);
        for (recipe, job) in jobs {
            let tensor = Arc::new(job.result.into_inner().expect("every job has run")?);
            new_bytes += tensor.bytes().len();
            known.insert(recipe.clone(), Arc::downgrade(&tensor));
            made.insert(recipe, tensor);
        }
        let values = wanted.into_iter().map(|found| found.unwrap_or_else(|recipe| made[&recipe].clone()));
        Ok((values.collect(), new_bytes))
    }
}

struct Job {
    computation: Region,
    inputs: Vec<Tensor>,
    result: OnceLock<Result<Tensor>>,
}

impl Job {
    /// Constant arrays become inputs, or the compiler would ask for the same work to be prepared again.
    fn new(computation: &Computation, weights: impl Iterator<Item = Tensor>) -> Result<Self> {
        let array = |value| computation.constant(value).filter(|tensor| !tensor.dims().is_empty());
        let (computation, constants) = computation.lift(array)?;
        Ok(Self {
            computation: computation.into(),
            inputs: weights.chain(constants).collect(),
            result: OnceLock::new(),
        })
    }
}

/// Runs the jobs on all threads, and compiles each distinct computation once.
fn run_all(service: &Service, context: Context, model: &str, mut jobs: Vec<&Job>) {
    let (pool, allocator) = (context.runtime.pool(), context.runtime.allocator());
    let large = jobs.iter().map(|job| &*job.computation).filter(|computation| is_large(computation));
    let programs: FxHashMap<&Computation, OnceLock<Result<Executable>>> = large.map(|c| (c, OnceLock::new())).collect();
    let run = |job: &Job| {
        let computation = &*job.computation;
        let Some(program) = programs.get(computation) else {
            return aligned(eval::evaluate(computation, &job.inputs, &context)?.remove(0), allocator);
        };
        let compile = || {
            let (artifact, _) =
                service.compile(computation, &Options::new(service.0.target), || label(model, computation))?;
            // Its own constants may need preparing in turn.
            let none = Weights { model, tensors: &[] };
            let (prepared, _) = PreparedWeights::default().resolve(service, context, &artifact, none)?;
            Executable::link(artifact, &[], prepared, allocator)
        };
        let program = &program.get_or_init(compile).as_ref().map_err(Clone::clone)?.program;
        let allocate =
            |shape: &Shape| Tensor::new(shape.clone(), allocator.allocate_lasting(shape.bytes())?.populated());
        Ok(program.run_with(context, &[], &mut job.inputs.clone(), None, allocate)?.remove(0))
    };
    // The threads take the largest job that is left, so that they end together.
    jobs.sort_by_key(|job| Reverse(job.inputs.iter().map(|input| input.bytes().len()).sum::<usize>()));
    let threads = pool.threads().min(jobs.len());
    let queue = Mutex::new(jobs.iter());
    let release = |job: &&Job| {
        job.inputs.iter().filter(|input| input.bytes().len() >= RELEASED_BYTES).for_each(file::release_pages)
    };
    pool.for_each(threads, &|_| {
        while let Some(job) = { queue.lock().next() } {
            job.result.get_or_init(|| run(job));
            release(job);
        }
    });
    // Reading one weight maps its neighbours too.
    jobs.iter().for_each(release);
}

fn is_large(computation: &Computation) -> bool {
    let count = |value| computation.shape(value).count();
    computation.values().map(count).fold(0, usize::saturating_add) > EVALUATED_ELEMENTS
}

fn label(model: &str, computation: &Computation) -> Label {
    let shapes: Vec<_> = computation.parameter_shapes().iter().map(Shape::to_string).collect();
    let signature = format!("{} -> {}", shapes.join(", "), computation.shape(computation.results()[0]));
    let cluster = format!("{model}:(preparing weights)");
    Label { model: model.into(), cluster, signature, ..Label::default() }
}
