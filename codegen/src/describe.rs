//! Wraps machine code in an artifact: what it takes and gives, and what people may ask about it.

use luffer_hlo::Computation;
use rustc_hash::FxHashSet;

use crate::generate::Program;
use crate::plan::Buffer;
use crate::schedule::{Callee, Launch, Schedule, Workspace};
use crate::{Artifact, Code, Options, PlannedBuffer, Step, Tasks, emit};

pub fn artifact(
    source: &Computation,
    options: &Options,
    schedule: Schedule,
    workspace: Workspace,
    program: Program,
    code: Code,
) -> Artifact {
    let steps = schedule.launches().into_iter().map(|launch| step(launch, &schedule, &program)).collect();
    let planned = |(place, buffer): (Option<_>, &Buffer)| {
        place.map(|(offset, live)| PlannedBuffer { shape: buffer.shape.clone(), offset, live })
    };
    Artifact {
        target: options.target,
        code,
        parameters: source.parameter_shapes().to_vec(),
        arguments: program.arguments,
        results: source.result_shapes().cloned().collect(),
        boundary: options.boundary.clone(),
        donations: options.donations.clone(),
        workspace_bytes: workspace.bytes,
        steps,
        buffers: workspace.places.into_iter().zip(&schedule.buffers).filter_map(planned).collect(),
        library_calls: schedule.library_calls,
    }
}

fn step(launch: &Launch, schedule: &Schedule, program: &Program) -> Step {
    let ops = distinct(launch.origin.iter().map(|(op, _)| *op));
    let sources = distinct(launch.origin.iter().filter_map(|(_, source)| source.name()));
    match launch.callee {
        Callee::Routine(number) => {
            let function = program.routine(number);
            let emitter = Some(emit::emitter(function));
            Step { kernel: function.name.clone(), emitter, ops, sources, tasks: program.tasks[number] }
        }
        Callee::Library(number) => Step {
            kernel: schedule.library_calls[number].op.name().into(),
            emitter: None,
            ops,
            sources,
            tasks: Tasks::exactly(1),
        },
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut seen = FxHashSet::default();
    names.filter(|&name| seen.insert(name)).map(String::from).collect()
}
