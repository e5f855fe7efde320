//! The whole pipeline, from HLO to an artifact.

use std::fmt::Write;

use luffer_hlo::{Computation, ElementType, Result, Shape, Tensor};

use crate::flow::Flow;
use crate::generate::{self, Driver, Generated, Location};
use crate::kernel::Function;
use crate::plan::Home;
use crate::schedule::{Callee, Launch, Routine, Schedule, Workspace};
use crate::{Argument, Artifact, Code, Options, PlannedBuffer, Step, emit, plan, rewrite, schedule, threads};

pub fn compile(computation: &Computation, options: &Options) -> Result<Artifact> {
    let (functions, artifact) = generate(computation, schedule(computation, options)?, options)?;
    Ok(Artifact { code: emit::link(&functions, options)?, ..artifact })
}

/// A form that a program has on its way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// After every rewrite.
    Hlo,
    /// The fused nests of each kernel.
    Loops,
    Kernel,
    /// Of the functions that Cranelift compiles.
    Cranelift,
    Assembly,
}

/// The program at a stage, as text for people.
pub fn dump(computation: &Computation, options: &Options, stage: Stage) -> Result<String> {
    let functions = || Ok(generate(computation, schedule(computation, options)?, options)?.0);
    match stage {
        Stage::Hlo => Ok(rewrite::rewrite(computation, options)?.0.to_string()),
        Stage::Loops => Ok(describe_loops(&schedule(computation, options)?)),
        Stage::Kernel => {
            functions().map(|functions| functions.iter().map(|function| format!("{function}\n")).collect())
        }
        Stage::Cranelift => Ok(emit::cranelift_ir(&functions()?, options.target)),
        Stage::Assembly => Ok(emit::disassemble(&compile(computation, options)?.code, options.target)),
    }
}

fn schedule(computation: &Computation, options: &Options) -> Result<Schedule> {
    let (rewritten, arguments) = rewrite::rewrite(computation, options)?;
    Ok(schedule::schedule(plan::plan(&rewritten, arguments, &options.donations)?, options.target.lanes()))
}

/// The functions, and an artifact that lacks only their code.
fn generate(computation: &Computation, schedule: Schedule, options: &Options) -> Result<(Vec<Function>, Artifact)> {
    let (target, launches) = (options.target, launches(&schedule));
    let names = names(&schedule, &launches);
    let costs: Vec<usize> = schedule.routines.iter().map(generate::cost).collect();
    let routine =
        |(): &mut (), number: usize| generate::routine(names[number].clone(), &schedule.routines[number], target);
    let routines: Vec<Generated> = threads::map(&costs, || (), routine).into_iter().collect::<Result<_>>()?;

    let workspace = Workspace::new(&schedule);
    let (locations, mut arguments) = locate(&schedule, &workspace);
    let driver =
        Driver { target, routines: &routines, locations: &locations, zeros: arguments.len(), profile: options.profile };
    let (entry, chunks) = driver.generate(&schedule.flow);
    if let Some(bytes @ 1..) = routines.iter().map(|routine| routine.extras.zero_bytes).max() {
        arguments.push(Argument::Constant(Tensor::new(Shape::new(ElementType::U8, &[bytes]), vec![0_u8; bytes])?));
    }

    let step = |launch: &&Launch| {
        let (kernel, routine) = match launch.callee {
            Callee::Routine(number) => (names[number].clone(), Some(&routines[number])),
            Callee::Library(number) => (schedule.library_calls[number].op.name().into(), None),
        };
        let emitter = routine.map(|routine| emit::emitter(&routine.function));
        let tasks = routine.map_or(1, |routine| routine.tasks);
        let (ops, sources) =
            (launch.origin.iter().map(|(op, _)| *op), launch.origin.iter().filter_map(|(_, source)| source.name()));
        Step { kernel, emitter, ops: distinct(ops), sources: distinct(sources), tasks }
    };
    let planned = |(place, buffer): (Option<_>, &plan::Buffer)| {
        place.map(|(offset, live)| PlannedBuffer { shape: buffer.shape.clone(), offset, live })
    };
    let artifact = Artifact {
        target,
        code: Code::default(),
        parameters: computation.parameter_shapes().to_vec(),
        arguments,
        results: computation.result_shapes().cloned().collect(),
        donations: options.donations.clone(),
        workspace_bytes: workspace.bytes,
        steps: launches.iter().map(step).collect(),
        buffers: workspace.places.into_iter().zip(&schedule.buffers).filter_map(planned).collect(),
        library_calls: schedule.library_calls,
    };
    Ok((
        [entry].into_iter().chain(routines.into_iter().map(|routine| routine.function)).chain(chunks).collect(),
        artifact,
    ))
}

fn launches(schedule: &Schedule) -> Vec<&Launch> {
    let mut launches = Vec::new();
    schedule.flow.iter().for_each(|flow| flow.for_each_step(|launch| launches.push(launch)));
    launches
}

/// Names each routine after the weightiest op of its first launch.
fn names(schedule: &Schedule, launches: &[&Launch]) -> Vec<String> {
    const WEIGHTY: [&str; 10] = [
        "convolution",
        "dot",
        "sort",
        "top_k",
        "scatter",
        "select_and_scatter",
        "cumulative",
        "reduce_window",
        "reduce",
        "gather",
    ];
    let mut names = vec![String::new(); schedule.routines.len()];
    for launch in launches.iter().rev() {
        let Callee::Routine(number) = launch.callee else { continue };
        let weighty = WEIGHTY.into_iter().find(|&name| launch.origin.iter().any(|&(op, _)| op == name));
        names[number] = format!("{}_{number}", weighty.or(launch.origin.first().map(|&(op, _)| op)).unwrap_or("copy"));
    }
    names
}

/// Where each buffer is, and the arguments of the entry point: only the inputs that it reads.
fn locate(schedule: &Schedule, workspace: &Workspace) -> (Vec<Option<Location>>, Vec<Argument>) {
    let (mut used, mut arguments) = (vec![false; schedule.buffers.len()], Vec::new());
    schedule.flow.iter().for_each(|flow| flow.for_each_buffer(|buffer| used[buffer.index()] = true));
    let location = |(number, buffer): (usize, &plan::Buffer)| match &buffer.home {
        Home::Input(argument) => used[number].then(|| {
            arguments.push(argument.clone());
            Location::Input(arguments.len() - 1)
        }),
        Home::Output(position) => Some(Location::Output(*position)),
        Home::Temporary => workspace.places[number].as_ref().map(|(offset, _)| Location::Workspace(*offset)),
    };
    (schedule.buffers.iter().enumerate().map(location).collect(), arguments)
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut seen = rustc_hash::FxHashSet::default();
    names.filter(|&name| seen.insert(name)).map(String::from).collect()
}

fn describe_loops(schedule: &Schedule) -> String {
    let mut text = String::new();
    for (name, routine) in names(schedule, &launches(schedule)).iter().zip(&schedule.routines) {
        let Routine::Loops(kernel) = routine else { continue };
        _ = writeln!(text, "{name}: {:?}, {:?}", kernel.threading, kernel.slots);
        for flow in &kernel.body {
            flow.visit(&mut |flow| match flow {
                Flow::Do(part) => {
                    _ = writeln!(text, "{:?} {}", part.slots.iter().map(|slot| slot.0).collect::<Vec<_>>(), part.nest)
                }
                Flow::While(flag, [test, body]) => {
                    _ = writeln!(text, "while {}: {} and {} steps", flag.0, test.len(), body.len())
                }
                Flow::Case(index, branches) => _ = writeln!(text, "case {}: {} branches", index.0, branches.len()),
            });
        }
        text.push('\n');
    }
    text
}
