//! Runs a program in each way that Luffer can, and holds the results to the oracle's.

use std::fmt;
use std::sync::Arc;

use luffer_codegen::{Argument, Artifact, LoadedCode, Options, Target, narrow};
use luffer_hlo::eval::{Plain, evaluate};
use luffer_hlo::size::Bounded;
use luffer_hlo::{Builder, Computation, Op, PadDimension, Result, Shape, Tensor, ensure, passes, verify};
use luffer_runtime::abi::ALIGNMENT;
use luffer_runtime::{Context, CustomCalls, Input, Interface, Program, Runtime};

use crate::oracle::Ball;
use crate::program::{COPY, Call, Run};
use crate::sandbox::{Guarded, Side};

/// Far more than any program here needs, unless padding or holes are stored.
const MAX_WORKSPACE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The evaluator, after the passes.
    Optimized,
    /// Generated code, which is only compiled if this CPU cannot run it.
    Compiled(Target),
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Optimized => f.write_str("passes"),
            Self::Compiled(target) => target.fmt(f),
        }
    }
}

/// The surroundings of runs. Threads start only when compiled code first asks for them.
pub struct Machine {
    serial: Runtime,
    parallel: Runtime,
    custom_calls: CustomCalls,
}

impl Machine {
    pub fn new() -> Self {
        let mut custom_calls = CustomCalls::default();
        custom_calls.register(COPY, Arc::new(|_, operands| Ok(operands.to_vec())));
        Self { serial: Runtime::new(1), parallel: Runtime::new(3), custom_calls }
    }

    pub fn context(&self) -> Context<'_> {
        Context { custom_calls: &self.custom_calls, ..self.serial.context() }
    }

    pub fn check(&self, stage: Stage, call: &Call) -> Result<()> {
        let Stage::Compiled(target) = stage else {
            let optimized = passes::optimize(&call.computation)?;
            verify(&optimized)?;
            let boundary = call.boundary.clone().unwrap_or_default();
            let bounded = Bounded { computation: optimized, boundary, guards: Vec::new(), pins: Vec::new() };
            return each_run(call, |Run { sizes, arguments, expected }| match call.boundary {
                Some(_) => admit(expected, &bounded.evaluate(sizes, arguments, &self.context())?),
                None => admit(expected, &evaluate(&bounded.computation, arguments, &self.context())?),
            });
        };
        let narrow = |&weight: &usize| Some((weight, narrow(&call.runs[0].arguments[weight])?));
        let options = Options {
            weights: call.weights.clone(),
            narrow_weights: call.weights.iter().filter_map(narrow).collect(),
            donations: call.donations.clone(),
            boundary: call.boundary.clone(),
            // Both ways of factoring and transforming get their share of programs.
            has_library: call.computation.instructions().len().is_multiple_of(2),
            verify: true,
            ..Options::new(target)
        };
        let artifact = luffer_codegen::compile(&call.computation, &options)?;
        ensure!(
            artifact.workspace_bytes <= MAX_WORKSPACE_BYTES,
            "the workspace has {} bytes",
            artifact.workspace_bytes
        );
        if !target.runs_here() {
            return Ok(());
        }
        each_run(call, |run| {
            let serial = self.run(&artifact, run, &self.serial, Side::End)?;
            admit(&run.expected, &serial)?;
            if call.boundary.is_none() {
                views_agree(&call.computation, &serial)?;
            }
            let parallel = self.run(&artifact, run, &self.parallel, Side::Start)?;
            let same_bits: Vec<_> = serial.into_iter().map(Ball::given).collect();
            admit(&same_bits, &parallel).map_err(|error| error.at("3 threads against 1"))
        })
    }

    /// The two sides also differ in what fresh memory holds, and in whether donated arguments are given up.
    fn run(&self, artifact: &Artifact, run: &Run, runtime: &Runtime, side: Side) -> Result<Vec<Tensor>> {
        let (litter, donates) = if matches!(side, Side::End) { (0xff, true) } else { (0x45, false) };
        let fresh = |length| {
            let mut memory = Guarded::new(length, side);
            memory.as_mut_slice().fill(litter);
            memory
        };
        let guarded = |tensor: &Tensor| {
            let mut memory = Guarded::new(tensor.bytes().len(), side);
            memory.as_mut_slice().copy_from_slice(tensor.bytes());
            Tensor::new(tensor.shape().clone(), memory)
        };
        let input = |argument: &Argument| match argument {
            Argument::Parameter(index) => Ok(Input::Parameter(*index)),
            Argument::Sizes => Ok(Input::Sizes),
            Argument::Constant(tensor) => guarded(tensor).map(Input::Bound),
            Argument::Prepared { computation, weights } => {
                let weights: Vec<_> = weights.iter().map(|&weight| run.arguments[weight].clone()).collect();
                guarded(&evaluate(computation, &weights, &self.context())?[0]).map(Input::Bound)
            }
        };
        let interface = Interface {
            parameters: artifact.parameters.clone(),
            inputs: artifact.arguments.iter().map(input).collect::<Result<_>>()?,
            results: artifact.results.clone(),
            boundary: artifact.boundary.clone(),
            donations: artifact.donations.clone(),
            workspace_bytes: artifact.workspace_bytes,
            library_calls: artifact.library_calls.clone(),
        };
        let code = LoadedCode::load(&artifact.code)?;
        // SAFETY: the interface is the artifact's own, and the caller saw that this CPU runs its target.
        let program = unsafe { Program::new(code.entry(), code, interface) };

        let mut given = run.arguments.clone();
        for (position, extent) in artifact.boundary.iter().flat_map(|boundary| boundary.parameters.iter().enumerate()) {
            if !extent.is_dense {
                given[position] = resized(&given[position], &artifact.parameters[position].dims)?;
            }
        }
        let mut arguments = given.iter().map(guarded).collect::<Result<Vec<_>>>()?;
        let _shared = (!donates).then(|| arguments.clone());
        let mut scratch = fresh(program.scratch_bytes().next_multiple_of(ALIGNMENT));
        let allocate = |shape: &Shape| Tensor::new(shape.clone(), fresh(shape.bytes()));
        let context = Context { runtime, ..self.context() };
        let results = program.run_in(scratch.as_mut_slice(), context, &run.sizes, &mut arguments, None, allocate)?;
        for (index, (before, after)) in given.iter().zip(&arguments).enumerate() {
            let is_given_up = donates && artifact.donations.iter().any(|&(donor, _)| donor == index);
            ensure!(is_given_up || before == after, "argument {index} was overwritten");
        }
        let Some(boundary) = &artifact.boundary else { return Ok(results) };
        results
            .iter()
            .zip(&boundary.results)
            .map(|(result, extent)| resized(result, &extent.dims(&run.sizes)))
            .collect()
    }
}

fn each_run(call: &Call, check: impl Fn(&Run) -> Result<()>) -> Result<()> {
    call.runs.iter().try_for_each(|run| match &run.sizes[..] {
        [] => check(run),
        sizes => check(run).map_err(|error| error.at(format_args!("at {sizes:?}"))),
    })
}

/// Cropped, or padded with all bits set, which makes NaN of a float.
fn resized(tensor: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let element = tensor.element();
    let litter = Tensor::new(Shape::scalar(element), vec![element.stored_byte(0xff); element.bytes()])?;
    let padding = tensor
        .dims()
        .iter()
        .zip(dims)
        .map(|(&from, &to)| PadDimension { high: to as i64 - from as i64, ..Default::default() });
    let pad = |b: &Builder, x: &[_]| Ok([b.pad(x[0], b.constant(litter)?, &padding.collect::<Vec<_>>())?]);
    Ok(evaluate(&*Builder::region([tensor.shape().clone()], pad)?, std::slice::from_ref(tensor), &Plain)?.remove(0))
}

fn admit(expected: &[Ball], found: &[Tensor]) -> Result<()> {
    ensure!(expected.len() == found.len(), "expected {} results, found {}", expected.len(), found.len());
    let mut results = expected.iter().zip(found).enumerate();
    results.try_for_each(|(index, (ball, found))| {
        ball.admit(found).map_err(|error| error.at(format_args!("result {index}")))
    })
}

/// A value has the same bits at every use, even where the oracle allows it a choice.
fn views_agree(computation: &Computation, found: &[Tensor]) -> Result<()> {
    let views = || {
        computation.results().iter().zip(found).filter_map(|(&result, x)| Some((computation.definition(result)?, x)))
    };
    for (reversal, reversed) in views().filter(|(view, _)| matches!(view.op, Op::Reverse(_))) {
        let twins =
            views().filter(|(view, _)| matches!(view.op, Op::Transpose(_)) && view.operands == reversal.operands);
        for (transposition, transposed) in twins {
            let views = |b: &Builder, x: &[_]| b.push(transposition.op.clone(), &b.push(reversal.op.clone(), x)?);
            let views = Builder::region([reversed.shape().clone()], views)?;
            let expected = evaluate(&views, std::slice::from_ref(reversed), &Plain)?.remove(0);
            Ball::given(expected).admit(transposed).map_err(|error| error.at("two uses of one value"))?;
        }
    }
    Ok(())
}
