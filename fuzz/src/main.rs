//! Checks the passes and generated code against the evaluator, on random programs or on files.

mod check;
mod generate;
mod gradient;
mod oracle;
mod program;
mod sandbox;
mod shrink;
mod sized;

use std::error::Error;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use check::{Machine, Stage};
use clap::Parser;
use generate::Dice;
use luffer_codegen::Target;
use luffer_hlo::{Builder, Computation, text};
use luffer_runtime::catch_panic;
use oracle::{Ball, Oracle};
use program::{Call, Role};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Checks the passes and generated code against the evaluator.
#[derive(Parser)]
struct Arguments {
    /// Ranges of seeds, such as 0..100000, or files of HLO text, whose parameters get random data
    #[arg(required = true)]
    programs: Vec<String>,
    /// What to check: `passes`, a CPU level such as `avx2`, or one with Cranelift alone such as `avx2-128` [default:
    /// all]
    #[arg(long, value_delimiter = ',', value_parser = stage)]
    only: Vec<Stage>,
    /// Makes every program large enough to be tiled and threaded
    #[arg(long)]
    large: bool,
    /// Makes programs with run-time sizes, and runs each at several
    #[arg(long)]
    sized: bool,
    /// Checks the programs' gradients: against central differences, or with --sized against those at fixed sizes
    #[arg(long)]
    gradients: bool,
    /// Shrinks each failing program, and writes it to this folder
    #[arg(long, value_name = "FOLDER")]
    shrink: Option<PathBuf>,
    /// Stops after this many failures
    #[arg(long, default_value_t = 10)]
    failures: usize,
}

fn stages() -> impl Iterator<Item = Stage> {
    [Stage::Optimized].into_iter().chain(Target::all().map(Stage::Compiled))
}

fn stage(name: &str) -> std::result::Result<Stage, String> {
    let names = || stages().map(|stage| stage.to_string()).collect::<Vec<_>>().join(", ");
    stages().find(|stage| stage.to_string() == name).ok_or_else(|| format!("expected one of {}", names()))
}

fn seeds(text: &str) -> Option<Range<u64>> {
    let (start, end) = text.split_once("..")?;
    Some(start.parse().ok()?..end.parse().ok()?)
}

/// The program of a file, with data for its parameters.
fn read(path: &Path, seed: u64, wild: usize) -> Result<Computation> {
    let computation = text::parse(&std::fs::read_to_string(path)?)?;
    let dice = Dice::new(seed);
    let (b, _) = Builder::new([])?;
    let argument = |shape| Role::Argument.introduce(&b, dice.tensor(shape, wild)?);
    let arguments = computation.parameter_shapes().iter().map(argument).collect::<luffer_hlo::Result<Vec<_>>>()?;
    let results = b.inline(&computation, &arguments)?;
    Ok(b.finish(results)?)
}

struct Failure {
    stage: Stage,
    message: String,
}

struct Campaign {
    arguments: Arguments,
    machine: Machine,
    passed: usize,
    failed: usize,
    /// How many results had every element checked exactly, had some only within a bound, and had some unchecked.
    strictness: [usize; 3],
}

impl Campaign {
    fn expect(&self, program: &Computation) -> luffer_hlo::Result<Vec<Ball>> {
        catch_panic(|| Oracle(&self.machine.context()).results(program, Vec::new()))
    }

    /// The child writes a line as each stage ends, so that a crash has a known place.
    fn first_failure(&self, call: &Call, stages: &[Stage]) -> Result<Option<Failure>> {
        let (output, status) = sandbox::isolated(|report| {
            stages.iter().all(|&stage| match catch_panic(|| self.machine.check(stage, call)) {
                Ok(()) => report.write_all(b"\n").is_ok(),
                Err(error) => report.write_all(error.message.as_bytes()).is_ok_and(|()| false),
            })
        })?;
        let message = output.trim_start_matches('\n');
        let stage = stages.get(output.len() - message.len());
        Ok(stage.map(|&stage| Failure {
            stage,
            message: if message.is_empty() { status.to_string() } else { message.into() },
        }))
    }

    /// Counts and reports the outcome.
    fn check(&mut self, name: &str, call: &Call) -> Result<Option<Failure>> {
        for ball in call.runs.iter().flat_map(|run| &run.expected) {
            let widest = ball.radii().into_iter().fold(0.0, f64::max);
            self.strictness[usize::from(widest > 0.0) + usize::from(widest.is_infinite())] += 1;
        }
        let failure = self.first_failure(call, &self.arguments.only)?;
        match &failure {
            Some(Failure { stage, message }) => {
                self.failed += 1;
                println!("{name}: {stage}: {message}");
            }
            None => self.passed += 1,
        }
        Ok(failure)
    }

    /// A failure is not shrunk, only written.
    fn test_sized(&mut self, name: &str, seed: u64) -> Result<()> {
        let Arguments { large, gradients, .. } = self.arguments;
        let call = match catch_panic(|| sized::generate(seed, large, gradients, |exact| self.expect(exact))) {
            Ok(call) => call,
            Err(error) => {
                self.failed += 1;
                println!("{name}: building: {error}");
                return Ok(());
            }
        };
        if let (Some(_), Some(folder), Some(boundary)) =
            (self.check(name, &call)?, &self.arguments.shrink, &call.boundary)
        {
            std::fs::create_dir_all(folder)?;
            std::fs::write(folder.join(name).with_extension("hlo"), format!("// {boundary}\n{}", call.computation))?;
        }
        Ok(())
    }

    /// A gradient that is right goes on to be compiled.
    fn test_gradient(&mut self, name: &str, seed: u64) -> Result<()> {
        let program = generate::generate_smooth(seed)?;
        let check = |program: &Computation| catch_panic(|| gradient::check(program, seed, &self.machine.context()));
        let error = match check(&program) {
            Ok(gradient) => return gradient.map_or(Ok(()), |gradient| self.test(name, gradient)),
            Err(error) => error,
        };
        println!("{name}: {error}");
        if let Some(folder) = &self.arguments.shrink {
            let program = shrink::shrink(program, &Oracle(&self.machine.context()), |smaller| check(smaller).is_err());
            std::fs::create_dir_all(folder)?;
            std::fs::write(folder.join(name).with_extension("hlo"), program.to_string())?;
        }
        self.failed += 1;
        Ok(())
    }

    fn test(&mut self, name: &str, program: Computation) -> Result<()> {
        let expected = self.expect(&program).map_err(|error| error.at(name))?;
        let Some(Failure { stage, mut message }) = self.check(name, &Call::new(&program, expected)?)? else {
            return Ok(());
        };
        let Some(folder) = &self.arguments.shrink else { return Ok(()) };
        let program = shrink::shrink(program, &Oracle(&self.machine.context()), |smaller| {
            let call = self.expect(smaller).and_then(|expected| Call::new(smaller, expected));
            let failure = call.ok().and_then(|call| self.first_failure(&call, &[stage]).ok()?);
            failure.map(|failure| message = failure.message).is_some()
        });
        let path = folder.join(Path::new(name).file_name().unwrap_or_default()).with_extension("hlo");
        std::fs::create_dir_all(folder)?;
        std::fs::write(&path, format!("// {stage}: {}\n{program}", message.replace('\n', "\n// ")))?;
        println!("  shrunk to {} instructions in {}", program.instructions().len(), path.display());
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        for name in self.arguments.programs.clone() {
            let range = seeds(&name);
            let failed_before = self.failed;
            for seed in range.clone().unwrap_or(0..3) {
                if self.failed >= self.arguments.failures || range.is_none() && self.failed > failed_before {
                    break;
                }
                match range {
                    Some(_) if self.arguments.sized => self.test_sized(&format!("seed-{seed}"), seed)?,
                    Some(_) if self.arguments.gradients => self.test_gradient(&format!("seed-{seed}"), seed)?,
                    Some(_) => self.test(&format!("seed-{seed}"), generate::generate(seed, self.arguments.large)?)?,
                    None => self.test(
                        &name,
                        read(name.as_ref(), seed, 50 * seed as usize).map_err(|error| format!("{name}: {error}"))?,
                    )?,
                }
            }
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    let mut arguments = Arguments::parse();
    if arguments.only.is_empty() {
        arguments.only = stages().collect();
    }
    if arguments.shrink.is_some() {
        // Shrinking would repeat a panic's message hundreds of times.
        std::panic::set_hook(Box::new(|_| {}));
    }
    let mut campaign = Campaign { arguments, machine: Machine::new(), passed: 0, failed: 0, strictness: [0; 3] };
    let outcome = campaign.run().inspect_err(|error| eprintln!("error: {error}"));
    let Campaign { arguments, passed, failed, strictness: [exact, bounded, open], .. } = campaign;
    for stage in arguments.only {
        if matches!(stage, Stage::Compiled(target) if !target.runs_here()) {
            println!("{stage}: compiled but not run, since this CPU cannot");
        }
    }
    println!("results: {exact} exact, {bounded} within a bound, {open} with elements that rounding may decide");
    println!("{passed} passed, {failed} failed");
    if outcome.is_ok() && failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
